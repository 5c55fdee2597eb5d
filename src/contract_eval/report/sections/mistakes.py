"""The section on mistakes: accuracy by question, confusion matrices, recall and precision."""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from contract_eval.analysis.results import (
    AnalysisResults,
    BaselineResult,
    DataSummary,
    HypothesisResult,
)
from contract_eval.report.cells import (
    PERCENT,
    UNKNOWN_CELL,
    ReportCell,
    make_number_cell,
)
from contract_eval.report.display_text import (
    format_display_text,
    format_question,
    select_by_model,
)
from contract_eval.report.document import (
    Block,
    FindingBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    TemplateBlock,
    build_section,
    build_table,
)
from contract_eval.report.sections.findings import describe_break_even
from contract_eval.report.sections.score_tables import build_recall_table

_MAX_QUESTION_ROWS = 200


class QuestionRow(NamedTuple):
    """A hypothesis, and each model's result on it: None if the model has no scored judgment."""

    hypothesis_id: str
    text: str
    results: list[HypothesisResult | None]


def build_mistakes_section(results: AnalysisResults) -> ReportSection | None:
    """Return the section on the mistakes in `results`, or None if no baseline answer is scored."""
    data = results.data
    baselines = {
        model_name: baseline
        for model_name, baseline in select_by_model(results, lambda model: model.baseline).items()
        if baseline.scored
    }
    if not baselines:
        return None
    all_rows = _list_question_rows(baselines, data)
    rows = all_rows[:_MAX_QUESTION_ROWS]
    caption = _describe_question_table(data, len(all_rows))
    heatmap_context = {"baselines": baselines, "data": data, "rows": rows, "caption": caption}
    blocks: list[Block | None] = [
        FindingBlock(_describe_worst_question(all_rows, len(baselines))),
        TemplateBlock("mistakes.html", heatmap_context),
        _build_questions_table(rows, list(baselines), data, caption),
        _build_confusion_table(baselines, data),
        build_recall_table(results),
    ]
    if break_even := describe_break_even(results):
        blocks.append(FindingBlock(break_even))
    return build_section("errors", "Mistakes", blocks)


def _list_question_rows(
    baselines: Mapping[str, BaselineResult], data: DataSummary
) -> list[QuestionRow]:
    """Return a row for each scored hypothesis of `baselines`, lowest pooled accuracy first."""
    results_by_model = [
        {id_: result for id_, result in baseline.by_hypothesis.items() if result.scored}
        for baseline in baselines.values()
    ]
    rows = [
        QuestionRow(
            hypothesis_id,
            format_display_text(data.hypotheses.get(hypothesis_id, "")),
            [results.get(hypothesis_id) for results in results_by_model],
        )
        for hypothesis_id in dict.fromkeys(id_ for results in results_by_model for id_ in results)
    ]
    return sorted(rows, key=_compute_pooled_accuracy)


def _compute_pooled_accuracy(row: QuestionRow) -> float:
    """Average the models' accuracies in `row`, weighted by their scored judgments."""
    results = [result for result in row.results if result]
    return fmean(
        [result.accuracy.value or 0 for result in results], [result.scored for result in results]
    )


def _describe_worst_question(rows: list[QuestionRow], model_count: int) -> str:
    rows_with_mistakes = (
        row for row in rows if any(result and result.wrong for result in row.results)
    )
    worst_row = next(rows_with_mistakes, None)
    if worst_row is None:
        return "Every baseline answer that has a gold label is correct."
    subject = "The model is" if model_count == 1 else "The models are"
    ending = f": “{worst_row.text}”" if worst_row.text else "."
    return f"{subject} most often wrong on {format_display_text(worst_row.hypothesis_id)}{ending}"


def _describe_question_table(data: DataSummary, row_count: int) -> str:
    sentences = ["Each model's baseline accuracy, with the worst question first."]
    if data.sample:
        sentences.append("Accuracy is weighted to stand for every decision, and counts are not.")
    if data.is_audit_corrected:
        sentences.append("It uses the original gold labels, without the audit's corrections.")
    if not any(data.hypotheses.values()):
        sentences.append("Imported results do not hold the questions' wording.")
    if row_count > _MAX_QUESTION_ROWS:
        sentences.append(
            f"These are the worst {_MAX_QUESTION_ROWS} of {row_count:,}, and `report --json` has "
            "them all."
        )
    return " ".join(sentences)


def _build_questions_table(
    rows: list[QuestionRow], model_names: list[str], data: DataSummary, caption: str
) -> TableBlock | None:
    table_rows: list[RowByHeading] = [
        {
            "Question": format_question(row.hypothesis_id, data),
            **dict(zip(model_names, map(_make_question_cell, row.results), strict=True)),
        }
        for row in rows
    ]
    return build_table(
        table_rows,
        name="questions",
        title="Accuracy by question",
        caption=caption,
        visibility=TableVisibility.TEXT_ONLY,
    )


def _make_question_cell(result: HypothesisResult | None) -> ReportCell:
    if result is None:
        return UNKNOWN_CELL
    cell = make_number_cell(result.accuracy.value, PERCENT)
    return cell._replace(interval=f"({result.correct:,} of {result.scored:,})")


def _build_confusion_table(
    baselines: Mapping[str, BaselineResult], data: DataSummary
) -> TableBlock | None:
    """Return the confusion matrices of `baselines`, without the labels that never occur."""
    confusions = {
        name: baseline.confusion for name, baseline in baselines.items() if baseline.confusion
    }
    answer_labels = [
        label
        for label in data.labels
        if any(
            confusion.support[label] or any(row[label] for row in confusion.counts.values())
            for confusion in confusions.values()
        )
    ]
    has_invalid = any(any(confusion.invalid.values()) for confusion in confusions.values())
    has_pending = any(any(confusion.pending.values()) for confusion in confusions.values())
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            "Gold label": gold_label,
            **{f"“{label}”": make_number_cell(counts[label]) for label in answer_labels},
            "Invalid": make_number_cell(confusion.invalid[gold_label] if has_invalid else None),
            "Pending": make_number_cell(confusion.pending[gold_label] if has_pending else None),
        }
        for model_name, confusion in confusions.items()
        for gold_label, counts in confusion.counts.items()
        if confusion.support[gold_label] or confusion.pending[gold_label]
    ]
    return build_table(
        rows,
        name="confusion",
        title="Confusion matrices",
        caption="Labelled baseline judgments, by gold label (rows) and answer (columns).",
        visibility=TableVisibility.TEXT_ONLY,
    )
