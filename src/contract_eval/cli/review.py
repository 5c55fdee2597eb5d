"""Label a run's decisions, audit its gold labels, or look at its wrong answers."""

import argparse
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

from contract_eval.cli.options import add_split_option
from contract_eval.cli.process import ExitCode

if TYPE_CHECKING:
    from pathlib import Path

    from contract_eval.review.report_refresh import ReportRefresher
    from contract_eval.review.server import PageRoutes
    from contract_eval.review.service import ReviewService
    from contract_eval.store.source import Source

EXAMPLE = "contract-eval review runs/first --reviewer legal"


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("run", metavar="RUN", help="a run directory")

    group = parser.add_argument_group("labelling")
    mode_group = group.add_mutually_exclusive_group()
    mode_group.add_argument(
        "--errors",
        action="store_true",
        help="show each wrong answer beside its contract, by model and question",
    )
    mode_group.add_argument(
        "--audit",
        action="store_true",
        help="check existing gold labels, first those that the models agree against",
    )
    add_split_option(group)
    group.add_argument(
        "--reviewer",
        metavar="NAME",
        help="the reviewer's name (default: the login name, or the imported file's name)",
    )
    group.add_argument(
        "--data", metavar="SOURCE", help="the location of the contracts, if they have moved"
    )
    group.add_argument(
        "--no-browser", action="store_true", help="print the page's URL without opening a browser"
    )

    group = parser.add_argument_group("offline labelling")
    group.add_argument(
        "--export", metavar="FILE", help="write an .xlsx or .csv file to label offline, and exit"
    )
    group.add_argument(
        "--import",
        dest="import_path",
        metavar="FILE",
        help="import the labels from an exported file, and exit",
    )
    group.add_argument(
        "--keep-labels",
        action="extend",
        nargs="+",
        default=[],
        metavar="ID",
        help="with --import, accept the labels of these questions although their wording changed",
    )


def execute(args: argparse.Namespace) -> ExitCode:
    """Run the command with the parsed `args`."""
    from contract_eval.data.files import expand_path
    from contract_eval.data.label_tables import is_audit_sheet
    from contract_eval.data.sheet_reference import ReviewKind
    from contract_eval.errors import InputError
    from contract_eval.review.service import ReviewService

    if args.keep_labels and not args.import_path:
        raise InputError("--keep-labels requires --import")
    if args.errors:
        if args.import_path or args.export:
            raise InputError(
                "--errors cannot be combined with --import or --export; "
                "contract-eval export writes every answer with its gold label"
            )
        _serve_errors_page(args)
        return ExitCode.SUCCESS
    is_audit = args.audit or (args.import_path and is_audit_sheet(expand_path(args.import_path)))
    kind = ReviewKind.AUDIT if is_audit else ReviewKind.LABELS
    service = ReviewService(args.run, args.data, kind=kind, split=args.split)
    if args.import_path:
        _import_labels(service, args.import_path, args.reviewer, args.keep_labels)
        report = _create_report_refresher(service)
        if report.path.exists():
            _finish_report(report)
    if args.export:
        _export_decisions(service, args.export)
    if not (args.import_path or args.export):
        _serve_labelling_page(service, args)
        split_option = f" --split {args.split}" if args.split else ""
        command = f"contract-eval report {args.run}{split_option}"
        print(f"The labels are saved. Next: {command}", file=sys.stderr)
    return ExitCode.SUCCESS


def _import_labels(
    service: ReviewService, input_path: str, reviewer: str | None, keep_labels: list[str]
) -> None:
    from contract_eval.data.files import expand_path
    from contract_eval.review.sheet_import import import_review

    result = import_review(service, expand_path(input_path), reviewer, keep_labels)
    status = service.get_status()
    print(f"{result.describe()} {status.label_count:,} are labelled. {status.message}")
    for warning in result.warnings:
        print(warning)
    for annotations in status.conflicts:
        votes = ", ".join(
            f"{annotation.reviewer!r} says {annotation.label!r}" for annotation in annotations
        )
        print(f"Conflict on {annotations[0].contract!r}, {annotations[0].hypothesis!r}: {votes}")
    if status.conflicts:
        print("To correct an earlier file, import it again with that --reviewer.")
    if status.pair_count:
        print(
            f"Reviewers agree on {status.agreeing_pair_count:,} of {status.pair_count:,} pairs of "
            "labels."
        )


def _export_decisions(service: ReviewService, output_path: str) -> None:
    from contract_eval.analysis.formatting import format_count
    from contract_eval.data.files import expand_path
    from contract_eval.review.sheet_export import export_review
    from contract_eval.review.workbook import CONTRACT_TEXT_WARNING

    decision_count = export_review(service, expand_path(output_path))
    _print_unavailable_texts(service.contract_texts)
    print(
        f"Wrote {format_count(decision_count, 'decision')} to {output_path}. "
        f"{CONTRACT_TEXT_WARNING}"
    )


def _print_unavailable_texts(contract_texts: dict[str, str]) -> None:
    from contract_eval.review.contract_texts import describe_unavailable_texts

    if message := describe_unavailable_texts(contract_texts):
        print(f"Listed without text: {message}.", file=sys.stderr)


def _get_login_name() -> str:
    import getpass

    try:
        return getpass.getuser()
    except OSError, KeyError:  # a container's user may have no name
        return "unnamed"


def _create_report_refresher(service: ReviewService) -> ReportRefresher:
    from contract_eval.cli.run_output import REPORT_PAGE_FILENAME
    from contract_eval.review.report_refresh import ReportRefresher

    def write_report(path: Path) -> None:
        from contract_eval.report.study_report import analyze

        # The directory is opened again, so the page omits the holdout whatever --split says.
        analyze(path.parent).write_html(path)

    return ReportRefresher(service.run.path / REPORT_PAGE_FILENAME, write_report)


def _finish_report(report: ReportRefresher) -> None:
    """Bring the report page up to date, and print why if that fails."""
    report.refresh()
    if report.error:
        print(f"The report page was not updated: {report.error}", file=sys.stderr)


def _serve_labelling_page(service: ReviewService, args: argparse.Namespace) -> None:
    from contract_eval.analysis.formatting import format_count
    from contract_eval.review.labelling_routes import LabellingRoutes

    _print_unavailable_texts(service.contract_texts)
    description = format_count(len(service.contract_texts), "contract")
    report = _create_report_refresher(service)
    reviewer = (args.reviewer or "").strip() or None
    routes = LabellingRoutes(service, report, reviewer, _get_login_name())
    _serve_page(routes, service.run, service.kind.name.lower(), description, args)
    _finish_report(report)


def _serve_errors_page(args: argparse.Namespace) -> None:
    from contract_eval.analysis.formatting import format_count
    from contract_eval.review.error_routes import ErrorRoutes
    from contract_eval.review.wrong_answers import ErrorIndex

    index = ErrorIndex(args.run, args.data, split=args.split)
    _print_unavailable_texts(index.contract_texts)
    description = format_count(len(index.keys), "wrong answer")
    _serve_page(ErrorRoutes(index), index.run, "errors", description, args)


def _serve_page(
    routes: PageRoutes, run: Source, mode: str, description: str, args: argparse.Namespace
) -> None:
    """Serve `routes` until Ctrl-C, at the address that `run` keeps for `mode`."""
    import asyncio
    import threading
    import webbrowser

    from contract_eval.review.listener import create_listener
    from contract_eval.review.server import serve_application
    from contract_eval.store.splits import get_split

    def on_ready(url: str) -> None:
        print(url, flush=True)
        print(f"Open for review: {description}. Ctrl-C ends it.", file=sys.stderr)
        if not args.no_browser:  # in a thread, because `webbrowser.open` can block
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    split = get_split(run)
    scope = mode if split in (None, "dev") else f"{mode}:{split}"
    listener, token = create_listener(run.path, scope, args.reviewer)
    with suppress(KeyboardInterrupt):
        asyncio.run(serve_application(routes.build_application(), listener, token, on_ready))
