"""The tables of each model's scores: overall, by label and for calibration."""

from collections.abc import Iterator

from contract_eval.analysis.formatting import format_list, format_percent
from contract_eval.analysis.results import AnalysisResults, BaselineResult, ModelResult, Progress
from contract_eval.designs import Baseline
from contract_eval.report.cells import (
    LOSS,
    PERCENT,
    SCORE,
    SECONDS,
    UNKNOWN_CELL,
    USD,
    NumberFormat,
    ReportCell,
    make_estimate_cell,
    make_fraction_cell,
    make_number_cell,
    make_percentage_formatter,
)
from contract_eval.report.display_text import get_display_names, select_by_model
from contract_eval.report.document import RowByHeading, TableBlock, TableVisibility, build_table

_MODEL_COLUMNS = (
    "Accuracy",
    "Accuracy at worst",
    "Accuracy at best",
    "Loss per contract",
    "Macro-F1",
    "All correct",
    "All correct at best",
    "Unchanged",
    "Cost per contract",
    "Median latency",
    "p95 latency",
    "Coverage",
    "Correct",
)
_COLUMN_DEFINITIONS = {
    "Accuracy at worst": "At worst counts every pending answer as wrong.",
    "Accuracy at best": "At best counts every invalid or pending answer as correct.",
    "All correct": "All correct is the share of repeated decisions that were correct every time.",
    "Unchanged": "Unchanged is the share of repeated decisions that always had one valid label.",
    "p95 latency": "95% of requests are faster than the p95 latency.",
    "Coverage": "Coverage is the share of planned answers that have arrived and are valid.",
}


def apply_paper_precision(number_format: NumberFormat, results: AnalysisResults) -> NumberFormat:
    """Add one decimal to `number_format` if `results` follow the study's rules, as its tables do.

    `number_format` must be `SCORE`, `PERCENT` or `PERCENTAGE_POINTS`.
    """
    if not results.method.paper:
        return number_format
    format_digits = "{:.4f}".format if number_format is SCORE else make_percentage_formatter(2)
    return number_format._replace(format_digits=format_digits)


def make_accuracy_cell(baseline: BaselineResult, results: AnalysisResults) -> ReportCell:
    """Return the accuracy of `baseline` with its interval, in the precision of `results`."""
    cell = make_estimate_cell(baseline.accuracy, apply_paper_precision(PERCENT, results))
    has_pending = baseline.confusion is not None and any(baseline.confusion.pending.values())
    return cell._replace(text=f"≥ {cell.text}") if has_pending and results.method.paper else cell


def build_models_table(results: AnalysisResults) -> TableBlock | None:
    """Return the table of each model's main metrics in `results`, or None if none is known."""
    rows = [
        _build_model_row(display_name, results.models[name], results)
        for name, display_name in get_display_names(results).items()
    ]
    headings = {heading for row in rows for heading, cell in row.items() if cell != UNKNOWN_CELL}
    caption_sentences = _iter_models_caption(results, headings)
    return build_table(
        rows,
        name="models",
        title="Models",
        caption=" ".join(caption_sentences),
        visibility=TableVisibility.EXPANDED,
    )


def _build_model_row(name: str, model: ModelResult, results: AnalysisResults) -> RowByHeading:
    """Return the row of `model`. Every column is present, so that all rows have the same order."""
    row: dict[str, ReportCell | str] = {"Model": name}
    row |= dict.fromkeys(_MODEL_COLUMNS, UNKNOWN_CELL)
    if baseline := model.baseline:
        percent_format = apply_paper_precision(PERCENT, results)
        score_format = apply_paper_precision(SCORE, results)
        row["Accuracy"] = make_accuracy_cell(baseline, results)
        if baseline.correct is not None and not results.data.has_adjusted_rates:
            row["Correct"] = make_fraction_cell(baseline.correct, baseline.scored)
        if has_pending_baseline(results) and not results.method.paper:
            pessimistic_accuracy = baseline.pessimistic_accuracy.value
            row["Accuracy at worst"] = make_number_cell(pessimistic_accuracy, percent_format)
        if any(progress.valid < progress.planned for progress in _list_baseline_progress(results)):
            optimistic_accuracy = baseline.optimistic_accuracy.value
            row["Accuracy at best"] = make_number_cell(optimistic_accuracy, percent_format)
        if results.data.has_costs:
            row["Loss per contract"] = make_estimate_cell(baseline.loss_per_contract, LOSS)
        row["Macro-F1"] = make_estimate_cell(baseline.macro_f1, score_format)
        row["Cost per contract"] = make_estimate_cell(baseline.cost_per_contract, USD)
        row["Median latency"] = make_estimate_cell(baseline.latency_median, SECONDS)
        row["p95 latency"] = make_estimate_cell(baseline.latency_p95, SECONDS)
        progress = model.designs[Baseline.name].progress
        if progress.pending < progress.planned:
            row["Coverage"] = make_number_cell(baseline.coverage.value, PERCENT)
    if stability := model.stability:
        row["All correct"] = make_estimate_cell(stability.all_correct)
        if not results.complete:
            row["All correct at best"] = make_estimate_cell(stability.optimistic_all_correct)
        row["Unchanged"] = make_estimate_cell(stability.unchanged)
    return row


def has_pending_baseline(results: AnalysisResults) -> bool:
    """Return whether any model in `results` has a pending baseline trial."""
    return any(progress.pending for progress in _list_baseline_progress(results))


def _list_baseline_progress(results: AnalysisResults) -> list[Progress]:
    models = results.models.values()
    return [model.designs[Baseline.name].progress for model in models if model.baseline]


def _iter_models_caption(results: AnalysisResults, headings: set[str]) -> Iterator[str]:
    data = results.data
    yield "Brackets hold 95% intervals."
    yield from (text for heading, text in _COLUMN_DEFINITIONS.items() if heading in headings)
    if data.labelled and data.has_costs:
        miss_costs = [f"{label} {cost:g}" for label, cost in data.miss_costs.items() if cost != 1]
        suffix = f" ({', '.join(miss_costs)})" if miss_costs else ""
        yield (
            f"A mistake's loss is its question's weight times its gold label's miss cost{suffix}."
        )
    if results.commonest_label and results.commonest_label.accuracy.value is not None:
        majority_accuracy = format_percent(results.commonest_label.accuracy.value)
        yield (
            "The majority-class baseline, which always gives each question's most frequent gold "
            f"label, has an accuracy of {majority_accuracy}."
        )
    if len(results.models) > 1 and results.frontier:
        display_names = get_display_names(results)
        frontier_names = format_list([display_names[name] for name in results.frontier])
        metric = "loss" if data.has_costs else "accuracy"
        yield (
            f"Pareto frontier (no other model is better on both cost and {metric}): "
            f"{frontier_names}."
        )


def build_recall_table(results: AnalysisResults) -> TableBlock | None:
    """Return the table of recall and precision by label, or None if `results` have neither."""
    baselines = select_by_model(results, lambda model: model.baseline)
    rows: list[RowByHeading] = []
    for label in results.data.labels:
        for model_name, baseline in baselines.items():
            if (confusion := baseline.confusion) is None:
                continue
            recall = baseline.recall[label]
            precision = baseline.precision[label]
            if not (recall.method or precision.method):  # neither could be estimated
                continue
            false_negatives = make_fraction_cell(
                confusion.false_negatives[label], confusion.support[label]
            )
            rows.append(
                {
                    "Label": label,
                    "Model": model_name,
                    "Recall": make_estimate_cell(recall),
                    "Precision": make_estimate_cell(precision),
                    "False negatives": UNKNOWN_CELL
                    if results.data.has_adjusted_rates
                    else false_negatives,
                }
            )
    caption = (
        "Recall is how often the model gave the label where it is the gold label, and precision "
        "how often it is the gold label where the model gave it. A false negative is a wrong or "
        "invalid answer where it is the gold label."
    )
    return build_table(
        rows,
        name="recall",
        title="Recall and precision by label",
        caption=caption,
        visibility=TableVisibility.EXPANDED,
    )


def build_calibration_table(results: AnalysisResults) -> TableBlock | None:
    """Return the table of calibration scores, or None if `results` have no probabilities."""
    calibrations = select_by_model(results, lambda model: model.calibration)
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            "Judgments": make_number_cell(calibration.judgments),
            "Brier score": make_estimate_cell(calibration.brier, SCORE),
            "ECE": make_estimate_cell(calibration.error, SCORE),
        }
        for model_name, calibration in calibrations.items()
    ]
    return build_table(
        rows,
        name="calibration",
        title="Calibration scores",
        caption=(
            "Lower is better. The Brier score is the squared error of the label probabilities, "
            "from 0 to 2. The expected calibration error (ECE) is the mean gap between confidence "
            "and accuracy."
        ),
        visibility=TableVisibility.EXPANDED,
    )


def build_deferral_table(results: AnalysisResults) -> TableBlock | None:
    """Return accuracy by confidence threshold, or None if `results` have no probabilities."""
    calibrations = select_by_model(results, lambda model: model.calibration)
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            "Confidence threshold": make_number_cell(step.threshold, PERCENT),
            "Deferred": make_number_cell(1 - step.coverage, PERCENT),
            "Accuracy on the rest": make_estimate_cell(step.accuracy),
        }
        for model_name, calibration in calibrations.items()
        for step in calibration.deferral
    ]
    return build_table(
        rows,
        name="deferral",
        title="Deferring the least confident",
        caption="A decision whose confidence is below the threshold is deferred to a person.",
    )
