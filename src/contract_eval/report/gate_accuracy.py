"""The sentences and table rows on the change in accuracy, with which a gate result opens."""

from collections.abc import Iterator
from typing import NamedTuple

from contract_eval.analysis.formatting import format_count, format_list
from contract_eval.analysis.regression.results import PairResult, QuestionChange
from contract_eval.report.cells import (
    PERCENT,
    PERCENTAGE_POINTS,
    ReportCell,
    make_estimate_cell,
    make_number_cell,
    make_p_value_cell,
)
from contract_eval.report.display_text import format_display_text
from contract_eval.report.gate_text import TextEscaper, format_hypothesis_ids, iter_scope_notes
from contract_eval.stats.estimate import Estimate

QUESTION_TABLE_TITLE = "Change in accuracy by question"
QUESTION_TABLE_CAPTION = (
    "Changes are in percentage points, each with its own 95% confidence interval. Better and worse "
    "mean p < 0.05 after Holm's correction for multiple comparisons, among the edited questions "
    "and among the others."
)
_MAX_DESCRIBED_EDITS = 5
_DISPLAY_PRECISION = 0.001  # a tenth of a percentage point


class QuestionRow(NamedTuple):
    """One question's change in accuracy. `hypothesis` and `question` are unescaped."""

    hypothesis: str
    question: str
    edited: str
    direction: str
    label_count: ReportCell
    old: ReportCell
    new: ReportCell
    change: ReportCell
    p_value: ReportCell


def build_question_row(question: QuestionChange) -> QuestionRow:
    """Return the table row of `question`."""
    return QuestionRow(
        hypothesis=question.hypothesis,
        question=format_display_text(question.question),
        edited=", ".join(question.edits),
        direction=question.direction or "",
        label_count=make_number_cell(question.label_count),
        old=make_number_cell(question.old_accuracy, PERCENT),
        new=make_number_cell(question.new_accuracy, PERCENT),
        change=_make_change_cell(question.change),
        p_value=make_p_value_cell(question.p_value),
    )


def iter_accuracy_findings(pair: PairResult, escape: TextEscaper) -> Iterator[str]:
    """Yield the sentences that say whether the change helped, with ids passed through `escape`."""
    scored_edits = [
        question for question in pair.questions if question.edits and question.label_count
    ]
    for question in scored_edits[:_MAX_DESCRIBED_EDITS]:
        yield _describe_edit(pair, question, escape)
    scored_ids = {question.hypothesis for question in scored_edits}
    if unscored_ids := [id_ for id_ in pair.edits if id_ not in scored_ids]:
        names = format_hypothesis_ids(unscored_ids, escape)
        yield f"Edited, with no gold labels to compare: {names}."
    if pair.accuracy_change.value is not None:
        yield f"Overall accuracy: {_describe_change(pair.accuracy_change)}."
    has_failed_accuracy = any(
        check.name == "accuracy" and check.verdict == "failed" for check in pair.checks
    )
    if has_failed_accuracy and (pair.accuracy_change.high or 0) > 0:
        yield (
            "The accuracy check is about these contracts. The interval is wider, since it is about "
            "other contracts like them."
        )
    if any(map(_is_clipped, pair.questions)):
        yield (
            "Where a question's change is not its new accuracy minus its old, the sample gave more "
            "or less than the answers that moved allow, and the change is the nearest possible."
        )
    if pair.edits:
        yield from _iter_side_effects(pair, escape)
    yield from iter_scope_notes(pair)


def _is_clipped(question: QuestionChange) -> bool:
    """Return whether the change of `question` visibly differs from that of its two accuracies."""
    old, new, change = question.old_accuracy, question.new_accuracy, question.change.value
    if old is None or new is None or change is None:
        return False
    return abs(new - old - change) > _DISPLAY_PRECISION


def _describe_edit(pair: PairResult, question: QuestionChange, escape: TextEscaper) -> str:
    description = (
        f"Edited {escape(question.hypothesis)} ({format_list(question.edits)}): "
        f"{_describe_change(question.change)}, {question.direction or 'not significant'}."
    )
    unlabelled_count = sum(
        change.hypothesis == question.hypothesis and change.gold is None for change in pair.changes
    )
    if question.direction or not unlabelled_count:
        return description
    labels = format_count(unlabelled_count, "more label")
    return f"{description} Judging all its moved decisions needs {labels}."


def _iter_side_effects(pair: PairResult, escape: TextEscaper) -> Iterator[str]:
    tested_questions = [
        question
        for question in pair.questions
        if not question.edits and question.p_value is not None
    ]
    side_effects = []
    for direction in ("worse", "better"):
        ids = [
            question.hypothesis for question in tested_questions if question.direction == direction
        ]
        if ids:
            side_effects.append(f"{format_hypothesis_ids(ids, escape)} got {direction}")
    if tested_questions:
        summary = "; ".join(side_effects) or "none is significant"
        yield f"Side effects on unedited questions: {summary}."


def _describe_change(change: Estimate) -> str:
    cell = _make_change_cell(change)
    return f"{cell.text} points {cell.interval}".rstrip()


def _make_change_cell(change: Estimate) -> ReportCell:
    """Return the cell of `change`. A rounding residue gets no sign."""
    if change.value is not None:
        change = Estimate(round(change.value, 12) + 0.0, change.low, change.high, change.method)
    return make_estimate_cell(change, PERCENTAGE_POINTS)
