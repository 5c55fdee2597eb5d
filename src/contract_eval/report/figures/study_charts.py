"""The charts of a study's report: the data that each needs, its title and its caption."""

from collections.abc import Callable, Iterator
from functools import partial

from matplotlib.figure import Figure

from contract_eval.analysis.results import AnalysisResults, Latency, ModelResult
from contract_eval.errors import InputError
from contract_eval.report.display_text import (
    INCOMPLETE_RUN_WARNING,
    escape_control_characters,
    get_display_names,
    list_design_names,
    select_by_model,
)
from contract_eval.report.figures.accuracy import (
    draw_deferral_curves,
    draw_grouping_accuracy,
    draw_reliability_diagram,
)
from contract_eval.report.figures.changes import draw_changes
from contract_eval.report.figures.latency import (
    draw_latency_distributions,
    draw_latency_phases,
    draw_step_latencies,
)
from contract_eval.report.figures.layout import add_warning
from contract_eval.report.figures.line_chart import collect_known_values
from contract_eval.report.figures.output import Chart, draw_figure
from contract_eval.report.figures.score_charts import iter_score_charts
from contract_eval.report.figures.stability import draw_anchor_states, draw_rankings
from contract_eval.report.sections.standalone_tables import list_warnings


def build_study_charts(results: AnalysisResults) -> dict[str, Chart]:
    """Return the charts that `results` have data for, keyed by name."""
    charts = [
        *iter_score_charts(results),
        *_iter_stability_charts(results),
        *_iter_ranking_charts(results),
        *_iter_latency_charts(results),
        *_iter_calibration_charts(results),
        *_iter_grouping_charts(results),
    ]
    if not results.complete:
        charts = [chart._replace(draw=partial(_draw_with_warning, chart.draw)) for chart in charts]
    warnings = [
        escape_control_characters(warning)
        for warning in list_warnings(results)
        if warning != INCOMPLETE_RUN_WARNING
    ]
    return {chart.name: chart._replace(standalone_warnings=warnings) for chart in charts}


def draw_study_figure(results: AnalysisResults, name: str) -> Figure:
    """Draw the chart of `results` that is called `name`.

    Raises:
        InputError: `results` have no such chart.
    """
    charts = build_study_charts(results)
    if not isinstance(name, str) or name not in charts:
        available_names = ", ".join(charts) or "none"
        raise InputError(f"this report has no figure named {name!r}; it has: {available_names}")
    return draw_figure(charts[name])


def _draw_with_warning(draw: Callable[[], Figure]) -> Figure:
    figure = draw()
    add_warning(figure, INCOMPLETE_RUN_WARNING)
    return figure


def _iter_stability_charts(results: AnalysisResults) -> Iterator[Chart]:
    stabilities = select_by_model(results, lambda model: model.stability)
    if not stabilities:
        return
    if results.data.labelled:
        states_note = (
            "All correct has the gold label in every reply, and stable wrong has the same wrong "
            "label in every reply."
        )
        changes_note = (
            "Corrections and regressions cancel in the score. Other changes go from one wrong "
            "label to another, or have no gold label."
        )
    else:
        states_note = "One that changed got two different labels."
        changes_note = "Without gold labels, a change is neither better nor worse."
    yield Chart(
        name="anchor-states",
        title="Stability of repeated decisions",
        caption=f"Numbers are anchors: decisions that were asked repeatedly. {states_note}",
        draw=partial(draw_anchor_states, stabilities),
    )
    yield Chart(
        name="changes",
        title="Changed decisions",
        caption=(
            "Numbers are pairs of replies that differ, and heights their share of the valid pairs. "
            f"{changes_note}"
        ),
        draw=partial(draw_changes, stabilities),
    )
    latency_differences = [
        change.latency_difference
        for stability in stabilities.values()
        for change in stability.changes.values()
    ]
    if collect_known_values(latency_differences):
        yield Chart(
            name="step-times",
            title="Latency added by each step",
            caption=(
                "Medians over pairs of one anchor and repeat, with 95% intervals. B→C is the "
                "latency that asking for every label adds."
            ),
            draw=partial(draw_step_latencies, stabilities),
        )


def _iter_ranking_charts(results: AnalysisResults) -> Iterator[Chart]:
    rankings = results.rankings
    accuracy_models = {rank.model for rank in rankings.accuracy}
    all_correct_models = {rank.model for rank in rankings.all_correct}
    if not results.complete or len(accuracy_models & all_correct_models) < 2:
        return
    display_names = get_display_names(results)
    yield Chart(
        name="rankings",
        title="Rank by accuracy and by all-correct rate",
        caption=(
            "Accuracy is over every decision, and all correct is over the anchors. Tied models "
            "share a rank. A difference in rank need not be statistically significant."
        ),
        draw=partial(draw_rankings, rankings.accuracy, rankings.all_correct, display_names),
    )


def _iter_latency_charts(results: AnalysisResults) -> Iterator[Chart]:
    """Yield the latency charts of the baseline, or of the first design if there is no baseline."""
    designs = list_design_names(results)
    if not designs:
        return
    design = "baseline" if "baseline" in designs else designs[0]

    def get_latency(model: ModelResult) -> Latency | None:
        return model.designs[design].latency if design in model.designs else None

    latencies = select_by_model(results, get_latency)
    if latencies:
        yield Chart(
            name="latency",
            title="Latency",
            caption=f"The client's elapsed time for each {design} reply, invalid ones included.",
            draw=partial(draw_latency_distributions, latencies),
        )
    phase_means = {name: latency.phases for name, latency in latencies.items() if latency.phases}
    if phase_means:
        yield Chart(
            name="latency-phases",
            title="Latency by phase",
            caption="Numbers are mean seconds. Time in the client's queue is excluded.",
            draw=partial(draw_latency_phases, phase_means),
        )


def _iter_calibration_charts(results: AnalysisResults) -> Iterator[Chart]:
    calibrations = select_by_model(results, lambda model: model.calibration)
    if not calibrations:
        return
    yield Chart(
        name="calibration",
        title="Calibration (reliability diagram)",
        caption="Below the dotted line, a model is overconfident.",
        draw=partial(draw_reliability_diagram, calibrations),
    )
    yield Chart(
        name="deferral",
        title="Accuracy against coverage",
        caption="Accuracy on the answers that are kept, if the least confident go to a person.",
        draw=partial(draw_deferral_curves, calibrations),
    )


def _iter_grouping_charts(results: AnalysisResults) -> Iterator[Chart]:
    scored_groupings = {
        name: grouping
        for name, grouping in select_by_model(results, lambda model: model.grouping).items()
        if collect_known_values([grouping.conditions["all"].accuracy])
    }
    if not scored_groupings:
        return
    yield Chart(
        name="grouping",
        title="Accuracy by questions per request",
        caption="The same checklist, split into requests of 1, 4 or 8 questions, or asked whole.",
        draw=partial(draw_grouping_accuracy, scored_groupings),
    )
