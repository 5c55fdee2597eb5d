"""The figures of accuracy: by model (also of loss), confidence, coverage and request size."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from contract_eval.analysis.results import Calibration, Estimate, GroupingResult
from contract_eval.report.cells import format_optional
from contract_eval.report.figures.layout import (
    LegendEntry,
    compute_rate_limits,
    create_row_figure,
    format_percent_tick,
    set_linear_ticks,
)
from contract_eval.report.figures.line_chart import (
    LineSeries,
    build_dodged_series,
    collect_known_values,
    collect_y_values,
    draw_line_chart,
)
from contract_eval.report.figures.score_axis import ScoreAxis
from contract_eval.report.figures.style import BLUE, MUTED_TEXT_COLOR, PALE_BLUE, RECOMMENDED_STYLE

_POINT_STYLE: dict[str, Any] = {"marker": "o", "color": BLUE}
_TICK_LABELS_BY_GROUPING_CONDITION = {"K1": "1", "K4": "4", "K8": "8", "all": "All"}
_MAJORITY_MARK_HALF_HEIGHT = 0.16  # in rows


def draw_score_intervals(
    scores: Mapping[str, Estimate],
    score_axis: ScoreAxis,
    *,
    majority_score: float | None,
    recommended_name: str | None,
) -> Figure:
    """Draw each model's score and its confidence interval, one model to a row.

    Args:
        scores: Estimates with known values, keyed by model display name.
        score_axis: The kind of score.
        majority_score: The score of always answering each hypothesis's most common gold label. It
            is marked in every row unless it is None.
        recommended_name: The key of `scores` to mark as recommended, if any.
    """
    legend = []
    if recommended_name in scores:
        legend.append(LegendEntry(Line2D([], [], **RECOMMENDED_STYLE), "Recommended"))
    if majority_score is not None:
        handle = Line2D(
            [], [], color=MUTED_TEXT_COLOR, marker="|", markersize=9, mew=1.2, linestyle=""
        )
        legend.append(LegendEntry(handle, "Majority-class baseline"))
    row_labels = [
        f"{name}: {format_optional(score.value, score_axis.format_value)}"
        for name, score in scores.items()
    ]
    row_height = 27 if len(row_labels) > 4 else 32
    figure, axes = create_row_figure(row_labels, row_height, legend=legend)

    for row, (name, score) in enumerate(scores.items()):
        interval = collect_known_values([score])
        axes.plot([interval[0], interval[-1]], [row, row], color=PALE_BLUE, linewidth=4)
        if score.value is not None:
            style = RECOMMENDED_STYLE if name == recommended_name else _POINT_STYLE
            axes.plot([score.value], [row], **style)
    plotted_scores = collect_known_values(scores.values())
    if majority_score is not None:
        plotted_scores.append(majority_score)
        rows = range(len(row_labels))
        axes.vlines(
            [majority_score] * len(rows),
            ymin=[row - _MAJORITY_MARK_HALF_HEIGHT for row in rows],
            ymax=[row + _MAJORITY_MARK_HALF_HEIGHT for row in rows],
            color=MUTED_TEXT_COLOR,
            linewidth=1.2,
        )
    axes.set(xlim=score_axis.compute_limits(plotted_scores), xlabel=score_axis.label)
    set_linear_ticks(axes.xaxis, score_axis.format_tick)
    return figure


def draw_reliability_diagram(calibrations: Mapping[str, Calibration]) -> Figure:
    """Draw accuracy against stated confidence for each model in `calibrations`."""
    series_list = [
        LineSeries(name, [(bin_.confidence, bin_.accuracy) for bin_ in calibration.bins])
        for name, calibration in calibrations.items()
    ]
    figure, axes = _draw_accuracy_lines(series_list, "Confidence")
    _set_percent_x_axis(axes)
    # The diagonal is perfect calibration.
    axes.plot([0, 1], [0, 1], ":", color=MUTED_TEXT_COLOR, linewidth=0.9, zorder=1)
    axes.set_ylim(-0.03, 1.03)
    return figure


def draw_deferral_curves(calibrations: Mapping[str, Calibration]) -> Figure:
    """Draw accuracy against coverage for each model in `calibrations`."""
    series_list = [
        LineSeries(name, [(step.coverage, step.accuracy) for step in calibration.deferral])
        for name, calibration in calibrations.items()
    ]
    x_label = "Coverage (share of answers kept)"
    figure, axes = _draw_accuracy_lines(series_list, x_label)
    _set_percent_x_axis(axes)
    return figure


def draw_grouping_accuracy(groupings: Mapping[str, GroupingResult]) -> Figure:
    """Draw accuracy against the number of hypotheses per request for each model in `groupings`."""
    tick_labels = _TICK_LABELS_BY_GROUPING_CONDITION
    accuracies = {
        name: [grouping.conditions[condition].accuracy for condition in tick_labels]
        for name, grouping in groupings.items()
    }
    figure, axes = _draw_accuracy_lines(build_dodged_series(accuracies), "Questions per request")
    axes.set_xticks(range(len(tick_labels)), tick_labels.values())
    return figure


def _draw_accuracy_lines(series_list: Sequence[LineSeries], x_label: str) -> tuple[Figure, Axes]:
    figure, axes = draw_line_chart(series_list, x_label=x_label, y_label="Accuracy")
    axes.set_ylim(compute_rate_limits(collect_y_values(series_list)))
    set_linear_ticks(axes.yaxis, format_percent_tick)
    return figure, axes


def _set_percent_x_axis(axes: Axes) -> None:
    axes.set_xlim(-0.02, 1.02)
    set_linear_ticks(axes.xaxis, format_percent_tick)
