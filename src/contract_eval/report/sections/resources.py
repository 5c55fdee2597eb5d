"""The section on failed attempts, latency and cost."""

from itertools import islice

from contract_eval.analysis.formatting import format_count
from contract_eval.analysis.results import AnalysisResults, FailureCount
from contract_eval.report.cells import (
    PERCENT,
    SECONDS,
    UNKNOWN_CELL,
    make_cost_cell,
    make_number_cell,
)
from contract_eval.report.display_text import select_by_model
from contract_eval.report.document import (
    ChartBlock,
    IntroBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    build_section,
    build_table,
)

_MAX_INLINE_MESSAGES = 3
_MAX_LISTED_MESSAGES = 100  # per cause; messages that hold a request id are all distinct


def build_resources_section(results: AnalysisResults) -> ReportSection:
    """Return the section with the failures, latency charts and trial counts of `results`."""
    blocks = [
        _build_failures_table(results) or IntroBlock("No recorded attempt failed."),
        _build_messages_table(results),
        ChartBlock(["latency*"]),
        _build_trials_table(results),
    ]
    return build_section("time", "Failures and latency", blocks)


def _build_failures_table(results: AnalysisResults) -> TableBlock | None:
    invalid_outcome = "a wrong answer" if results.data.labelled else "an invalid answer"
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            "Cause": f"{failure.cause}: {failure.explanation}",
            "Messages": _format_messages(failure),
            "Counts as": invalid_outcome if failure.kind == "invalid" else "no answer",
            "Attempts": make_number_cell(failure.count),
            "Cost": make_cost_cell(failure.cost),
        }
        for model_name, failures in select_by_model(results, lambda model: model.failures).items()
        for failure in failures
    ]
    caption = "An invalid reply is never asked again. No answer is not held against the model."
    if any(
        failure.cost.unknown_attempts
        for model in results.models.values()
        for failure in model.failures
    ):
        caption += (
            " An attempt's cost is unknown if it reported no usage, or the model has no price. It "
            "may have been billed."
        )
    return build_table(
        rows,
        name="failures",
        title="Failures by cause",
        caption=caption,
        visibility=TableVisibility.EXPANDED,
    )


def _format_messages(failure: FailureCount) -> str:
    """List the most frequent messages of `failure` with their counts, and count the others."""
    listed_messages = islice(failure.messages.items(), _MAX_INLINE_MESSAGES)
    phrases = [f"{message} ({count:,})" for message, count in listed_messages]
    if unlisted_count := len(failure.messages) - len(phrases):
        phrases.append(f"and {format_count(unlisted_count, 'other message')}")
    return "; ".join(phrases)


def _build_messages_table(results: AnalysisResults) -> TableBlock | None:
    """Return the messages of each cause that has more than the failures table lists."""
    rows: list[RowByHeading] = []
    for model_name, failures in select_by_model(results, lambda model: model.failures).items():
        for failure in failures:
            if len(failure.messages) <= _MAX_INLINE_MESSAGES:
                continue
            messages = list(failure.messages.items())
            if unlisted_counts := [count for _, count in messages[_MAX_LISTED_MESSAGES:]]:
                text = f"{format_count(len(unlisted_counts), 'other message')}, all in the JSON"
                messages[_MAX_LISTED_MESSAGES:] = [(text, sum(unlisted_counts))]
            labels = {"Model": model_name, "Cause": failure.cause}
            rows += [
                {**labels, "Message": message, "Attempts": make_number_cell(count)}
                for message, count in messages
            ]
    return build_table(
        rows,
        name="failure-messages",
        title="Failure messages",
        caption=f"The messages of each cause that has more than {_MAX_INLINE_MESSAGES}.",
    )


def _build_trials_table(results: AnalysisResults) -> TableBlock | None:
    rows: list[RowByHeading] = []
    for model_name, model in select_by_model(results, lambda model: model).items():
        for design, summary in model.designs.items():
            progress = summary.progress
            cached_share = summary.tokens.cached_share if summary.tokens else None
            rows.append(
                {
                    "Model": model_name,
                    "Design": design,
                    "Valid": make_number_cell(progress.valid),
                    "Invalid": make_number_cell(progress.invalid),
                    "Pending": (
                        UNKNOWN_CELL if results.complete else make_number_cell(progress.pending)
                    ),
                    "Median latency": make_number_cell(summary.latency_median.value, SECONDS),
                    "Concurrency": make_number_cell(model.setup.concurrency),
                    "Cached input": make_number_cell(cached_share, PERCENT),
                    "Cost": make_cost_cell(summary.cost),
                }
            )
    return build_table(
        rows,
        name="trials",
        title="Trials, latency and cost by design",
        caption=(
            "A trial is one planned request. Concurrency is the most requests in flight at once. "
            "Cost counts every attempt, failed ones included."
        ),
    )
