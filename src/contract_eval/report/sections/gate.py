"""The document of a gate result."""

from collections.abc import Iterable, Sequence

from contract_eval.analysis.formatting import format_count, format_model_name
from contract_eval.analysis.regression.results import PairResult, combine_verdicts
from contract_eval.report.cells import ReportCell
from contract_eval.report.display_text import escape_control_characters
from contract_eval.report.document import (
    Block,
    Document,
    FindingBlock,
    IntroBlock,
    ListBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    VerdictBlock,
    build_section,
    build_table,
)
from contract_eval.report.gate_accuracy import (
    QUESTION_TABLE_CAPTION,
    QUESTION_TABLE_TITLE,
    build_question_row,
    iter_accuracy_findings,
)
from contract_eval.report.gate_text import (
    ChangeRow,
    build_change_row,
    build_gate_metric_rows,
    describe_side,
    iter_gate_notes,
)

_MAX_LISTED_CHANGES = 2000


def build_gate_document(pairs: Sequence[PairResult]) -> Document:
    """Return a document with the verdict, and then one section for each of `pairs`."""
    summary_blocks: list[Block | None] = [_build_verdict(pairs)]
    for index, pair in enumerate(pairs):
        title_suffix = f": {_format_new_model(pair)}" if len(pairs) > 1 else ""
        findings = " ".join(iter_accuracy_findings(pair, escape_control_characters))
        if findings:
            prefix = f"{_format_new_model(pair)}. " if len(pairs) > 1 else ""
            summary_blocks.append(FindingBlock(prefix + findings))
        summary_blocks.append(_build_question_table(pair, index, title_suffix))
    summary_blocks.append(_build_checks_table(pairs))
    sections = [build_section("summary", "Summary", summary_blocks)]
    sections += [_build_pair_section(pair, index) for index, pair in enumerate(pairs)]
    decision_count = sum(pair.decisions for pair in pairs)
    return Document(
        title="An old run against a new one",
        tags=[format_count(decision_count, "shared decision")],
        alerts=[],
        sections=sections,
    )


def _build_verdict(pairs: Sequence[PairResult]) -> VerdictBlock:
    verdict = combine_verdicts(pairs)
    reasons = [
        f"{_format_new_model(pair)}, {check.name}: {check.reason}."
        for pair in pairs
        for check in pair.checks
        if check.verdict == verdict
    ]
    if verdict == "failed":
        return VerdictBlock(
            headline="The gate failed",
            text=reasons[0],
            status="✕ Failed",
            is_success=False,
            details=reasons[1:],
        )
    if verdict == "inconclusive":
        return VerdictBlock(
            headline="The gate is inconclusive",
            text=reasons[0],
            status="? Inconclusive",
            details=reasons[1:],
        )
    return VerdictBlock(
        headline="The new run is not shown to be worse",
        text="Every check held.",
        status="✓ Passed",
        is_success=True,
    )


def _build_question_table(pair: PairResult, index: int, title_suffix: str) -> TableBlock | None:
    rows: list[RowByHeading] = [
        {
            "Question": ": ".join(filter(None, [row.hypothesis, row.question])),
            "Edited": row.edited,
            "Result": row.direction,
            "Labels": row.label_count,
            "Old accuracy": row.old,
            "New accuracy": row.new,
            "Change": row.change,
            "Adjusted p": row.p_value,
        }
        for row in map(build_question_row, pair.questions)
    ]
    return build_table(
        rows,
        name=f"questions-{index}",
        title=QUESTION_TABLE_TITLE + title_suffix,
        caption=QUESTION_TABLE_CAPTION,
        visibility=TableVisibility.EXPANDED,
    )


def _build_checks_table(pairs: Sequence[PairResult]) -> TableBlock:
    rows = [
        (_format_new_model(pair), check.name, check.verdict, check.reason)
        for pair in pairs
        for check in pair.checks
    ]
    header = ("New model", "Check", "Verdict", "Reason")
    return _build_text_table(header, rows, name="checks", title="Checks")


def _build_pair_section(pair: PairResult, index: int) -> ReportSection:
    side_descriptions = {
        "Old": describe_side(pair.old, escape_control_characters),
        "New": describe_side(pair.new, escape_control_characters),
    }
    metrics_table = _build_text_table(
        ("Metric", "Old", "New"),
        build_gate_metric_rows(pair),
        name=f"figures-{index}",
        title="Metrics",
    )
    blocks = [
        IntroBlock(definitions=side_descriptions),
        ListBlock("Findings", list(iter_gate_notes(pair, escape_control_characters))),
        metrics_table,
        _build_changes_table(pair, index),
    ]
    return build_section(f"pair-{index}", _format_new_model(pair), blocks)


def _build_changes_table(pair: PairResult, index: int) -> TableBlock | None:
    if not pair.changes:
        return None
    caption = "Each label is followed by the number of replies that gave it."
    if len(pair.changes) > _MAX_LISTED_CHANGES:
        caption += f" These are the first {_MAX_LISTED_CHANGES:,} of {len(pair.changes):,}."
    return _build_text_table(
        [field.capitalize() for field in ChangeRow._fields],
        map(build_change_row, pair.changes[:_MAX_LISTED_CHANGES]),
        name=f"changes-{index}",
        title="Changed decisions",
        caption=caption,
    )


def _format_new_model(pair: PairResult) -> str:
    return escape_control_characters(format_model_name(pair.new.model, pair.new.simulated))


def _build_text_table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    *,
    name: str,
    title: str,
    caption: str = "",
) -> TableBlock:
    """Return a table in which every column holds text."""
    return TableBlock(
        name=name,
        title=title,
        caption=caption,
        header=header,
        rows=[[ReportCell(escape_control_characters(text)) for text in row] for row in rows],
        label_column_count=len(header),
        visibility=TableVisibility.EXPANDED,
    )
