"""The summary section of a study: the recommendation, one chart and one table."""

from collections.abc import Iterator

from contract_eval.analysis.formatting import format_count, format_decimal, format_percent
from contract_eval.analysis.results import (
    AnalysisResults,
    BaselineResult,
    DataSummary,
    ModelResult,
    StabilityResult,
)
from contract_eval.designs import Baseline
from contract_eval.report.cells import (
    LOSS,
    PERCENT,
    SECONDS,
    UNKNOWN_CELL,
    NumberFormat,
    ReportCell,
    make_fraction_cell,
    make_number_cell,
)
from contract_eval.report.display_text import format_label, get_display_names
from contract_eval.report.document import (
    Block,
    ChartBlock,
    ExplorerLink,
    FindingBlock,
    ListBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    VerdictBlock,
    build_section,
    build_table,
)
from contract_eval.report.sections.designs import iter_design_sections
from contract_eval.report.sections.prompts import build_accuracy_grid
from contract_eval.report.sections.score_tables import has_pending_baseline, make_accuracy_cell

# The kinds of `Note` that could change which model a user chooses.
CAVEAT_NOTE_KINDS = (
    "simulated",
    "batched",
    "no_schema",
    "no_logprobs",
    "not_representative",
    "sampled",
    "some_labels",
    "plans_differ",
    "removed",
    "split",
    "reused",
    "files",
    "audited",
    "duplicates",
    "overridden",
    "labels_left_behind",
    "version_changed",
    "drift",
    "invalid_replies",
    "cost_unknown",
)
_MAX_LABEL_COLUMNS = 2
_PRIOR_CASE_COUNT = 10  # keeps a label with one or two cases from taking a column
_LABEL_MEANINGS = {
    "entailment": "Entailment: the contract says so.",
    "contradiction": "Contradiction: the contract says otherwise.",
}
_LABELLING_HINT = "label a sample: `review RUN` opens a page for that, and says when it is enough."


def _format_rounded_usd(usd: float) -> str:
    """Format `usd` to the cent, or to one significant digit if it is less than a cent."""
    return format_decimal(usd, 1) if 0 < usd < 0.01 else f"{usd:,.2f}"


_ROUNDED_USD = NumberFormat(_format_rounded_usd, prefix="$")


def build_summary_section(results: AnalysisResults) -> ReportSection:
    """Return the first section of the document of `results`, which fits on one screen."""
    caveats = [note.text for note in results.notes if note.kind in CAVEAT_NOTE_KINDS]
    blocks: list[Block | None] = [
        _build_verdict(results),
        ChartBlock([choose_summary_chart(results)]),
        _build_summary_table(results),
        build_accuracy_grid(results),
        ListBlock("Caveats", caveats),
    ]
    if not _list_baselines(results):  # the other designs are then the only results
        blocks += [
            FindingBlock(f"{section.title}: {block.text}")
            for section in iter_design_sections(results)
            for block in section.blocks
            if isinstance(block, FindingBlock)
        ]
    return build_section("summary", "Summary", blocks)


def choose_summary_chart(results: AnalysisResults) -> str:
    """Return the name of the chart that the summary section of `results` shows."""
    if not results.data.labelled:
        return "anchor-states"
    costs = [
        baseline.cost_per_contract.value
        for baseline in _list_baselines(results)
        if baseline.cost_per_contract.value is not None and baseline.accuracy.value is not None
    ]
    if len(costs) > 1 and any(costs):
        return "cost-accuracy"
    return "loss" if results.data.has_costs else "accuracy"


def _list_baselines(results: AnalysisResults) -> list[BaselineResult]:
    return [model.baseline for model in results.models.values() if model.baseline]


def _build_verdict(results: AnalysisResults) -> VerdictBlock:
    recommendation = results.recommendation
    if recommendation.model is not None:
        return _build_recommendation_verdict(results, recommendation.model)
    has_valid_answer = any(model.progress.valid for model in results.models.values())
    if results.data.labelled or not has_valid_answer:
        return VerdictBlock(headline="No recommendation", text=recommendation.reason)
    return _build_unlabelled_verdict(results)


def _build_recommendation_verdict(results: AnalysisResults, model_name: str) -> VerdictBlock:
    recommendation = results.recommendation
    if not recommendation.supported:
        status = "Not yet settled"
    elif len(results.models) == 1:
        status = "The only model tried"
    else:
        status = "The evidence supports this"
    main_reason, *other_reasons = recommendation.sentences
    return VerdictBlock(
        headline=f"Recommendation: {get_display_names(results)[model_name]}",
        text=main_reason,
        status=status,
        is_success=recommendation.supported,
        details=other_reasons,
        warnings=recommendation.warnings,
    )


def _build_unlabelled_verdict(results: AnalysisResults) -> VerdictBlock:
    data = results.data
    if not data.compared:
        text = f"To learn which answers are right, {_LABELLING_HINT}"
        if data.compared is not None:
            text = f"{describe_disagreement(data)}. {text}"
        return VerdictBlock(headline="No labels yet", text=text)
    disputed_share = format_percent((data.disputed or 0) / data.compared)
    return VerdictBlock(
        headline=describe_disagreement(data),
        text=f"That is {disputed_share}. To learn who is right, {_LABELLING_HINT}",
        status="No labels yet",
        link=ExplorerLink("See the disagreements", query="disagree=1") if data.disputed else None,
    )


def describe_disagreement(data: DataSummary) -> str:
    """Say on how many decisions of `data` two or more models disagree, with no final period."""
    if not data.compared:
        return "No decision has a valid answer from two models, so none can be compared"
    text = f"The models disagree on {data.disputed:,} of {format_count(data.compared, 'decision')}"
    return text if data.compared == data.decisions else f"{text} with two or more valid answers"


def _build_summary_table(results: AnalysisResults) -> TableBlock | None:
    labels = _select_riskiest_labels(results)
    display_names = get_display_names(results)
    rows = [
        {"Model": display_names[name], **_build_model_cells(results.models[name], labels, results)}
        for name in _order_models(results)
    ]
    return build_table(
        rows,
        name="summary",
        title="Models",
        caption=" ".join(_iter_caption(results, labels)),
        visibility=TableVisibility.EXPANDED,
    )


def _order_models(results: AnalysisResults) -> list[str]:
    """Return the recommended model, then the ranked models by accuracy, then the rest."""
    names = [*(rank.model for rank in results.rankings.accuracy), *results.models]
    if results.recommendation.model is not None:
        names.insert(0, results.recommendation.model)
    return list(dict.fromkeys(names))


def _select_riskiest_labels(results: AnalysisResults) -> list[str]:
    """Return the labels with the highest miss rate times miss cost, in the label set's order."""
    confusions = [baseline.confusion for baseline in _list_baselines(results) if baseline.confusion]

    def compute_miss_risk(label: str) -> float:
        miss_count = sum(confusion.false_negatives[label] for confusion in confusions)
        case_count = sum(confusion.support[label] + _PRIOR_CASE_COUNT for confusion in confusions)
        return miss_count / case_count * results.data.miss_costs.get(label, 1)

    labels = [
        label
        for label in results.data.labels
        if any(confusion.support[label] for confusion in confusions)
    ]
    riskiest_labels = sorted(labels, key=compute_miss_risk, reverse=True)[:_MAX_LABEL_COLUMNS]
    return [label for label in labels if label in riskiest_labels]


def _build_model_cells(
    model: ModelResult, labels: list[str], results: AnalysisResults
) -> RowByHeading:
    """Return the cells of `model`. Every column is present, so that all rows have one order."""
    shows_all_correct = _has_labelled_anchors(results)
    stability_heading = "All correct" if shows_all_correct else "Unchanged"
    recall_headings = {label: f"Recall of {format_label(label)}" for label in labels}
    headings = ["Accuracy", "Answered", "Loss per contract", *recall_headings.values()]
    headings += [stability_heading, "Cost per 1,000", "Median latency"]
    cells = dict.fromkeys(headings, UNKNOWN_CELL)
    if model.stability:
        cells[stability_heading] = _make_stability_cell(model.stability, shows_all_correct)
    if (baseline := model.baseline) is None:
        return cells

    cells["Accuracy"] = make_accuracy_cell(baseline, results)
    if has_pending_baseline(results):
        progress = model.designs[Baseline.name].progress
        cells["Answered"] = make_fraction_cell(progress.valid + progress.invalid, progress.planned)
    if results.data.has_costs:
        cells["Loss per contract"] = make_number_cell(baseline.loss_per_contract.value, LOSS)
    for label, heading in recall_headings.items():
        cells[heading] = _make_recall_cell(baseline, label, results)
    cells["Cost per 1,000"] = _make_cost_per_thousand_cell(baseline)
    cells["Median latency"] = make_number_cell(baseline.latency_median.value, SECONDS)
    return cells


def _make_recall_cell(baseline: BaselineResult, label: str, results: AnalysisResults) -> ReportCell:
    """Return the recall of `label`, with its false negatives if it is their plain ratio."""
    cell = make_number_cell(baseline.recall[label].value, PERCENT)
    confusion = baseline.confusion
    if confusion is None or not confusion.support[label] or results.data.has_adjusted_rates:
        return cell
    return cell._replace(interval=f"({confusion.false_negatives[label]:,} missed)")


def _make_cost_per_thousand_cell(baseline: BaselineResult) -> ReportCell:
    cost_per_contract = baseline.cost_per_contract.value
    if cost_per_contract is None:
        return UNKNOWN_CELL
    has_unknown_costs = baseline.cost_unknown_attempts > 0
    return make_number_cell(
        1000 * cost_per_contract, _ROUNDED_USD, is_lower_bound=has_unknown_costs
    )


def _list_scored_stabilities(results: AnalysisResults) -> list[StabilityResult]:
    stabilities = (model.stability for model in results.models.values())
    return [stability for stability in stabilities if stability and stability.scored]


def _has_labelled_anchors(results: AnalysisResults) -> bool:
    """Return whether every anchor has a gold label, in each model that has a scored anchor."""
    stabilities = _list_scored_stabilities(results)
    return all(stability.labelled == stability.anchors for stability in stabilities)


def _make_stability_cell(stability: StabilityResult, shows_all_correct: bool) -> ReportCell:
    """Return the count of all-correct anchors if `shows_all_correct`, or else of unchanged ones."""
    states = stability.states
    count = states.all_correct or 0
    if not shows_all_correct:
        count += (states.stable_wrong or 0) + states.stable_unlabelled
    return make_fraction_cell(count, stability.scored)


def _iter_caption(results: AnalysisResults, labels: list[str]) -> Iterator[str]:
    """Yield the definition of each column that the summary table has."""
    baselines = _list_baselines(results)
    if labels:
        yield "Accuracy is the share of answers that are correct, with its 95% interval."
    if has_pending_baseline(results):
        yield "Answered counts baseline requests."
    if labels and results.data.has_costs:
        yield "Loss is not money: it counts each mistake by the weights and costs that you gave."
    if labels:
        yield "Recall is the share of a gold label's cases in which the model gave that label."
        if not results.data.has_adjusted_rates and any(
            baseline.repeats > 1 for baseline in baselines
        ):
            yield "Counts are of answers, and each decision was asked more than once."
    yield from (_LABEL_MEANINGS[label] for label in labels if label in _LABEL_MEANINGS)
    if stabilities := _list_scored_stabilities(results):
        counts = {result.repeats * len(result.accuracy_by_condition) for result in stabilities}
        replies = f"all {counts.pop()} replies" if len(counts) == 1 else "every reply"
        if _has_labelled_anchors(results):
            yield f"All correct counts the repeated decisions that were correct in {replies}."
        else:
            yield f"Unchanged counts the repeated decisions that had one valid label in {replies}."
    if any(baseline.cost_per_contract.value is not None for baseline in baselines):
        yield "Cost is for 1,000 contracts."
    if any(baseline.latency_median.value is not None for baseline in baselines):
        yield "Latency is the time to answer one contract."
