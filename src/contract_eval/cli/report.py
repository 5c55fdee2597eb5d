"""Score recorded results, without sending any request."""

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from contract_eval.cli.options import (
    add_label_override_option,
    add_miss_cost_option,
    add_split_option,
)
from contract_eval.cli.process import ExitCode
from contract_eval.errors import InputError

if TYPE_CHECKING:
    from contract_eval.store.source import Source

EXAMPLE = "contract-eval report runs/first --min-accuracy 0.85 --html report.html"
# The options that do not apply to a load test. Each is None unless it is given.
_STUDY_OPTION_NAMES = (
    "figures",
    "tables",
    "labels",
    "reference",
    "paper",
    "miss_costs",
    "split",
    "margin",
    "min_accuracy",
    "min_stability",
    "max_cost",
    "max_latency",
)


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="a run directory or a predictions.jsonl file"
    )

    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print JSON instead of tables")
    group.add_argument(
        "--full", action="store_true", help="print every table instead of only the summary"
    )
    group.add_argument("--html", metavar="FILE", help="write a self-contained HTML page")
    group.add_argument(
        "--figures", metavar="DIR", help="write the main figures as SVG, PDF and PNG"
    )
    group.add_argument(
        "--tables", metavar="DIR", help="write the main tables as Markdown and LaTeX"
    )

    group = parser.add_argument_group("scoring")
    add_label_override_option(group)
    group.add_argument(
        "--reference",
        metavar="NAME",
        help="compare each model with this model, instead of comparing every pair",
    )
    group.add_argument(
        "--paper",
        action=argparse.BooleanOptionalAction,
        help="apply the published study's rules: plain intervals and no unwrapping of responses "
        "(default: the run's own setting)",
    )
    add_miss_cost_option(group)
    add_split_option(group)

    group = parser.add_argument_group("recommendation")
    group.add_argument(
        "--margin",
        metavar="X",
        type=float,
        help="the accuracy that may be traded for a lower cost (default: 0.02, which is 2 "
        "percentage points)",
    )
    group.add_argument(
        "--min-accuracy",
        metavar="X",
        type=float,
        help="the minimum accuracy as a fraction, such as 0.85",
    )
    group.add_argument(
        "--min-stability",
        metavar="X",
        type=float,
        help="the minimum fraction of repeated decisions that have the same answer in every "
        "reply, such as 0.9",
    )
    group.add_argument(
        "--max-cost", metavar="USD", type=float, help="the maximum cost per contract"
    )
    group.add_argument(
        "--max-latency",
        metavar="S",
        type=float,
        help="the maximum median latency per contract, in seconds",
    )


def execute(args: argparse.Namespace) -> ExitCode:
    """Run the command with the parsed `args`."""
    from contract_eval.store.source_loader import open_sources

    sources = open_sources(args.sources, args.split)
    if any(source.manifest.load for source in sources):
        _report_load_test(sources, args)
    else:
        _report_studies(sources, args)
    return ExitCode.SUCCESS


def _report_studies(sources: list[Source], args: argparse.Namespace) -> None:
    from contract_eval.analysis.results import Requirements
    from contract_eval.report.render.terminal import print_document
    from contract_eval.report.study_report import analyze

    report = analyze(
        *sources,
        labels=args.labels,
        miss_costs=dict(args.miss_costs or ()),
        reference=args.reference,
        paper=args.paper,
        margin=Requirements().margin if args.margin is None else args.margin,
        min_accuracy=args.min_accuracy,
        min_stability=args.min_stability,
        max_cost=args.max_cost,
        max_latency=args.max_latency,
    )
    _write_if_requested(args.html, report.write_html)
    _write_if_requested(args.figures, report.save_figures)
    _write_if_requested(args.tables, report.save_tables)
    if args.json:
        print(report.to_json())
    else:
        print_document(report.document(), full=args.full)


def _report_load_test(sources: list[Source], args: argparse.Namespace) -> None:
    from contract_eval.report.load_report import analyze_load

    has_study_option = any(getattr(args, name) is not None for name in _STUDY_OPTION_NAMES)
    if len(sources) > 1 or has_study_option:
        raise InputError("a load test is reported alone, with no option but --json and --html")
    report = analyze_load(sources[0])
    _write_if_requested(args.html, report.write_html)
    print(report.to_json() if args.json else report)


def _write_if_requested(output_path: str | None, write_output: Callable[[str], object]) -> None:
    if output_path is not None:
        write_output(output_path)
        print(f"wrote {output_path}", file=sys.stderr)
