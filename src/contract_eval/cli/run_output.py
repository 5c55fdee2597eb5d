"""The output of a command that has sent requests: the report, its HTML page and the stops."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from contract_eval.cli.process import CLOSED_OUTPUT_ERRNOS, ExitCode
from contract_eval.errors import InputError
from contract_eval.stops import StopReason

if TYPE_CHECKING:
    from contract_eval.store.run import Run

REPORT_PAGE_FILENAME = "report.html"
_DEFAULT_RESUME_HINT = "The same command resumes."
_BUDGET_RESUME_HINT = "To resume, repeat the command with a higher --budget."


def show_run(
    run: Run, *, as_json: bool = False, resume_hint: str = _DEFAULT_RESUME_HINT
) -> ExitCode:
    """Analyze the study `run`, write its page, print its report, and return the exit code.

    Args:
        run: The run that the command has just executed.
        as_json: Print the report as JSON instead of as tables.
        resume_hint: The line to print if a model stopped early.
    """
    from contract_eval.engine.process import raise_gc_threshold
    from contract_eval.report.render.terminal import print_document
    from contract_eval.report.study_report import analyze

    # The analysis imports large modules, whose objects trigger collections that free nothing.
    with raise_gc_threshold(0):
        report = analyze(run)

        # A budget stop's own message has the amounts of that moment, before other models ended.
        for model_name, stop_reason in run.stop_reasons.items():
            if stop_reason is StopReason.BUDGET_EXHAUSTED:
                final_message = report.models[model_name].stopped
                run.stopped[model_name] = final_message or run.stopped[model_name]

        def print_report() -> None:
            if as_json:
                print(report.to_json())
            else:
                print_document(report.document(), full=False)

        return write_run_output(run, report.write_html, print_report, resume_hint)


def write_run_output(
    run: Run,
    write_page: Callable[[Path], object],
    print_report: Callable[[], None],
    resume_hint: str = _DEFAULT_RESUME_HINT,
) -> ExitCode:
    """Write the page of `run`, print its report and its stops, and return the exit code.

    The page is written first, so that it exists even if stdout has been closed.

    Args:
        run: The run that the command has just executed.
        write_page: Writes the HTML page to the path that it receives.
        print_report: Prints the report to stdout.
        resume_hint: The line to print if a model stopped early.
    """
    page_path = run.path / REPORT_PAGE_FILENAME
    try:
        write_page(page_path)
        page_message = f"Report page: {page_path}"
    except InputError as error:  # the answers are stored, so the command has not failed
        page_message = f"The report page was not written: {error}"
    try:
        print_report()
        print(end="", flush=True)
    except OSError as error:
        if error.errno not in CLOSED_OUTPUT_ERRNOS:
            print(f"The report was not printed: {error.strerror}", file=sys.stderr)
            return ExitCode.STOPPED_EARLY
    if run.review_sheet:
        print(f"Review sheet: {run.review_sheet}", file=sys.stderr)
        print(f"To label in a browser: contract-eval review {run.path}", file=sys.stderr)
    print(page_message, file=sys.stderr)
    if not run.stopped:
        return ExitCode.SUCCESS
    for model_name, stop_message in run.stopped.items():
        print(f"Stopped early, {model_name!r}: {stop_message!r}", file=sys.stderr)
    is_over_budget = StopReason.BUDGET_EXHAUSTED in run.stop_reasons.values()
    print(_BUDGET_RESUME_HINT if is_over_budget else resume_hint, file=sys.stderr)
    return ExitCode.STOPPED_EARLY
