"""The tables that compare models: paired differences and agreement."""

from collections.abc import Iterator

from contract_eval.analysis.results import AnalysisResults, Comparison
from contract_eval.report.cells import (
    LOSS,
    PERCENTAGE_POINTS,
    RATIO,
    UNKNOWN_CELL,
    ReportCell,
    make_estimate_cell,
    make_number_cell,
    make_p_value_cell,
)
from contract_eval.report.display_text import get_display_names
from contract_eval.report.document import RowByHeading, TableBlock, TableVisibility, build_table
from contract_eval.report.sections.score_tables import apply_paper_precision

# Table titles, keyed by `Comparison.metric`.
_LOSS_TITLES = {"loss_per_contract": "Loss per contract"}
_RATE_TITLES = {"accuracy": "Accuracy", "all_correct": "All correct"}
_RESOURCE_TITLES = {
    "cost_per_contract": "Cost per contract",
    "latency_median": "Median latency",
    "output_tokens": "Output tokens",
    "stability_output_tokens": "Output tokens on the anchors",
}
_MAX_TERMINAL_PAIRS = 10
_SIGNED_LOSS = LOSS._replace(show_plus_sign=True)


def iter_difference_tables(results: AnalysisResults) -> Iterator[TableBlock]:
    """Yield a table of paired differences for each metric that `results` compare."""
    titles = _RATE_TITLES | _RESOURCE_TITLES
    if results.data.has_costs:
        titles = _LOSS_TITLES | titles
    for metric, title in titles.items():
        if table := _build_difference_table(results, metric, title):
            yield table


def _build_difference_table(results: AnalysisResults, metric: str, title: str) -> TableBlock | None:
    comparisons = [comparison for comparison in results.comparisons if comparison.metric == metric]
    display_names = get_display_names(results)
    rows = [
        {
            "Model": display_names[comparison.b],
            "Against": display_names[comparison.a],
            **_build_comparison_cells(comparison, results),
        }
        for comparison in comparisons
    ]
    caption = "The model against the other, paired by contract."
    if any(comparison.p_adjusted is not None for comparison in comparisons):
        caption += (
            " The p-value is the chance of so large a difference between equal models. A verdict "
            "also allows for the number of pairs (Holm's correction)."
        )
    is_in_terminal = metric not in _RESOURCE_TITLES and len(rows) <= _MAX_TERMINAL_PAIRS
    return build_table(
        rows,
        name=f"differences-{metric.replace('_', '-')}",
        title=f"{title}, pair by pair",
        caption=caption,
        visibility=TableVisibility.COLLAPSED if is_in_terminal else TableVisibility.PAGE_ONLY,
    )


def _build_comparison_cells(comparison: Comparison, results: AnalysisResults) -> RowByHeading:
    cells = {}
    if comparison.metric in _RATE_TITLES:
        points_format = apply_paper_precision(PERCENTAGE_POINTS, results)
        cells["Difference, points"] = make_estimate_cell(comparison.difference, points_format)
    elif comparison.metric in _LOSS_TITLES:
        cells["Difference"] = make_estimate_cell(comparison.difference, _SIGNED_LOSS)
    return {
        **cells,
        "Ratio": make_estimate_cell(comparison.ratio, RATIO),
        "p": make_p_value_cell(comparison.p),
        "Verdict": _make_verdict_cell(comparison) if results.complete else UNKNOWN_CELL,
    }


def _make_verdict_cell(comparison: Comparison) -> ReportCell:
    """Return a cell that says whether model `b` is significantly better or worse than `a`."""
    if comparison.better is None:
        return ReportCell(comparison.caveat or "not significant", sort_value=0)
    if comparison.better == comparison.b:
        return ReportCell("better", sort_value=1)
    return ReportCell("worse", sort_value=-1)


def build_agreement_table(results: AnalysisResults) -> TableBlock | None:
    """Return the table of agreement between pairs of models, or None if `results` have no pair."""
    display_names = get_display_names(results)
    rows: list[RowByHeading] = [
        {
            "Model": display_names[agreement.b],
            "Against": display_names[agreement.a],
            "Design": agreement.design,
            "Judgments": make_number_cell(agreement.judgments),
            "Agreement": make_estimate_cell(agreement.rate),
        }
        for agreement in results.agreement
    ]
    # Where gold labels are missing, agreement is the only way to identify an outlier model.
    is_fully_labelled = results.data.labelled >= results.data.decisions
    return build_table(
        rows if any(agreement.judgments for agreement in results.agreement) else [],
        name="agreement",
        title="Agreement between models",
        caption="The share of equal labels, over the judgments that are valid for both models.",
        visibility=TableVisibility.PAGE_ONLY if is_fully_labelled else TableVisibility.EXPANDED,
    )
