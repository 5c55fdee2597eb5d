"""The scatter plot of cost against accuracy or loss, with its Pareto frontier."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from contract_eval.report.figures.label_placement import (
    LabelTarget,
    PlotBox,
    compute_label_positions,
    sample_line,
)
from contract_eval.report.figures.layout import (
    FIGURE_WIDTH,
    LegendEntry,
    create_figure,
    format_decimal_tick,
    set_linear_ticks,
    set_log_x_axis,
)
from contract_eval.report.figures.score_axis import ScoreAxis
from contract_eval.report.figures.style import (
    BLUE,
    GRAY,
    MUTED_TEXT_COLOR,
    PALE_BLUE,
    RECOMMENDED_STYLE,
    TEXT_COLOR,
)
from contract_eval.report.figures.text_metrics import measure_text_width, truncate_labels

# Marker areas, in square points.
_MAX_MARKER_AREA = 230.0  # for an all-correct rate of 100%
_DEFAULT_MARKER_AREA = 9.0  # for an unknown all-correct rate

# A logarithmic axis has no zero, so a free model is drawn at the lowest cost divided by this.
_ZERO_COST_DIVISOR = 4

_MAX_LABEL_WIDTH = 160  # points
_LOWER_BOUND_STYLE: dict[str, Any] = {"marker": ">", "color": TEXT_COLOR, "linestyle": ""}
_LABEL_BACKGROUND_STYLE = {"color": "white", "alpha": 0.8, "pad": 0.5, "linewidth": 0}


class CostScorePoint(NamedTuple):
    """One model in the scatter plot.

    Attributes:
        name: The model's display name.
        short_name: The display name without its provider prefix.
        cost: The cost per contract in USD. At least one point must have a positive cost.
        score: The baseline accuracy, from 0 to 1, or the loss per contract.
        cost_extent: `cost` and the known bounds of its confidence interval.
        score_extent: `score` and the known bounds of its confidence interval.
        all_correct_rate: The share of anchors that were correct in every reply, if known. The
            marker's area is proportional to it.
        is_on_frontier: Whether the model is on the Pareto frontier.
        is_recommended: Whether the report recommends the model.
        is_cost_lower_bound: Whether the cost of some attempts is unknown.
    """

    name: str
    short_name: str
    cost: float
    score: float
    cost_extent: Sequence[float]
    score_extent: Sequence[float]
    all_correct_rate: float | None
    is_on_frontier: bool
    is_recommended: bool
    is_cost_lower_bound: bool

    @property
    def marker_area(self) -> float:
        """The area of the marker, in square points."""
        if self.all_correct_rate is None:
            return _DEFAULT_MARKER_AREA
        return _MAX_MARKER_AREA * self.all_correct_rate


def draw_cost_scores(points: Sequence[CostScorePoint], score_axis: ScoreAxis) -> Figure:
    """Draw `points`, each labelled with its name, with their scores on `score_axis`.

    If the names do not all fit, the points are numbered and the legend has the names.
    """
    names = [point.short_name for point in points]
    if len(set(names)) < len(names):
        names = [point.name for point in points]
    points, zero_position = _position_free_models(points)
    figure, axes = _draw_points(points, score_axis, zero_position, numbered_names=[])
    if _draw_labels(axes, points, truncate_labels(names, _MAX_LABEL_WIDTH)):
        return figure

    numbers = [str(number) for number in range(1, len(points) + 1)]
    numbered_names = [
        f"{number}  {point.name}" for number, point in zip(numbers, points, strict=True)
    ]
    figure, axes = _draw_points(points, score_axis, zero_position, numbered_names)
    _draw_labels(axes, points, numbers)
    return figure


def _position_free_models(
    points: Sequence[CostScorePoint],
) -> tuple[Sequence[CostScorePoint], float | None]:
    """Move the `points` with no cost left of all others. Return them all, and that x, if any."""
    if all(point.cost for point in points):
        return points, None
    min_cost = min(cost for point in points for cost in point.cost_extent if cost > 0)
    zero_position = min_cost / _ZERO_COST_DIVISOR
    return [
        point if point.cost else point._replace(cost=zero_position, cost_extent=[zero_position])
        for point in points
    ], zero_position


def _draw_points(
    points: Sequence[CostScorePoint],
    score_axis: ScoreAxis,
    zero_position: float | None,
    numbered_names: Sequence[str],
) -> tuple[Figure, Axes]:
    plot_height = 205 if len(points) < 7 else 250
    figure, axes = create_figure(plot_height, legend=_build_legend(points, numbered_names))
    _configure_axes(axes, points, score_axis)
    if zero_position is not None:
        _draw_axis_break(axes, zero_position)

    frontier = sorted((point.cost, point.score) for point in points if point.is_on_frontier)
    if frontier:
        frontier_costs, frontier_scores = zip(*frontier, strict=True)
        axes.plot(frontier_costs, frontier_scores, color=BLUE, linestyle="--", linewidth=0.9)
    _draw_error_bars(axes, points)
    _draw_markers(axes, points)
    return figure, axes


def _build_legend(
    points: Sequence[CostScorePoint], numbered_names: Sequence[str]
) -> list[LegendEntry]:
    legend = [LegendEntry(Line2D([], [], visible=False), name) for name in numbered_names]
    if any(point.is_recommended for point in points):
        legend.append(LegendEntry(Line2D([], [], **RECOMMENDED_STYLE), "Recommended"))
    if any(point.is_on_frontier for point in points):
        handle = Line2D(
            [], [], color=BLUE, marker="o", markersize=7, markerfacecolor=PALE_BLUE, linewidth=0.9
        )
        legend.append(LegendEntry(handle, "Pareto frontier"))
    if any(point.all_correct_rate is not None for point in points):
        handle = Line2D(
            [],
            [],
            color=MUTED_TEXT_COLOR,
            marker="o",
            markersize=math.sqrt(_MAX_MARKER_AREA / 2),
            markerfacecolor="white",
            linewidth=0,
        )
        legend.append(LegendEntry(handle, "Size at 50% all correct"))
    if any(point.is_cost_lower_bound for point in points):
        legend.append(LegendEntry(Line2D([], [], **_LOWER_BOUND_STYLE), "Cost is a lower bound"))
    return legend


def _configure_axes(axes: Axes, points: Sequence[CostScorePoint], score_axis: ScoreAxis) -> None:
    positive_costs = [cost for point in points for cost in point.cost_extent if cost > 0]
    set_log_x_axis(axes, positive_costs, _format_cost_tick, margin_factor=2.2)
    scores = [score for point in points for score in point.score_extent]
    axes.set_ylim(score_axis.compute_limits(scores))
    set_linear_ticks(axes.yaxis, score_axis.format_tick)
    axes.set(xlabel="Cost per 1,000 contracts (log scale)", ylabel=score_axis.label)
    axes.grid()


def _format_cost_tick(cost_per_contract: float) -> str:
    return f"${format_decimal_tick(1000 * cost_per_contract)}"


def _draw_axis_break(axes: Axes, zero_position: float) -> None:
    """Label `zero_position` as $0, and separate it from the logarithmic part of the x axis."""
    break_position = zero_position * math.sqrt(_ZERO_COST_DIVISOR)
    _, upper_limit = axes.get_xlim()
    ticks = [tick for tick in axes.get_xticks() if break_position < tick <= upper_limit]
    axes.set_xticks([zero_position, *ticks], ["$0", *map(_format_cost_tick, ticks)])
    axes.axvline(break_position, color=MUTED_TEXT_COLOR, linestyle=":", linewidth=0.8)


def _draw_error_bars(axes: Axes, points: Sequence[CostScorePoint]) -> None:
    axes.vlines(
        [point.cost for point in points],
        ymin=[min(point.score_extent) for point in points],
        ymax=[max(point.score_extent) for point in points],
        color=GRAY,
        linewidth=0.8,
    )
    axes.hlines(
        [point.score for point in points],
        xmin=[min(point.cost_extent) for point in points],
        xmax=[max(point.cost_extent) for point in points],
        color=GRAY,
        linewidth=0.8,
    )


def _draw_markers(axes: Axes, points: Sequence[CostScorePoint]) -> None:
    """Draw each point's circle and center, and mark the recommendation and lower-bound costs."""
    costs = [point.cost for point in points]
    scores = [point.score for point in points]
    axes.scatter(
        costs,
        scores,
        s=[point.marker_area for point in points],
        c=[PALE_BLUE if point.is_on_frontier else "white" for point in points],
        edgecolors=[BLUE if point.is_on_frontier else MUTED_TEXT_COLOR for point in points],
        linewidths=0.9,
        alpha=0.85,
        zorder=3,
    )
    axes.scatter(costs, scores, s=3, c=TEXT_COLOR, linewidths=0, zorder=4)
    if lower_bound_points := [point for point in points if point.is_cost_lower_bound]:
        axes.plot(
            [point.cost for point in lower_bound_points],
            [point.score for point in lower_bound_points],
            **_LOWER_BOUND_STYLE,
            zorder=4,
        )
    for point in points:
        if point.is_recommended:
            axes.plot([point.cost], [point.score], **RECOMMENDED_STYLE, zorder=5)


def _draw_labels(axes: Axes, points: Sequence[CostScorePoint], labels: Sequence[str]) -> bool:
    """Draw each of `labels` that fits beside its point, and return whether all of them fit."""
    targets = []
    line_boxes = []
    for point, label in zip(points, labels, strict=True):
        x, y = _to_display(axes, point.cost, point.score)
        min_radius = RECOMMENDED_STYLE["markersize"] / 2 if point.is_recommended else 2
        radius = max(math.sqrt(point.marker_area) / 2, min_radius)
        targets.append(LabelTarget(x, y, radius, label_width=measure_text_width(label) + 2))
        _, error_bar_bottom = _to_display(axes, point.cost, min(point.score_extent))
        _, error_bar_top = _to_display(axes, point.cost, max(point.score_extent))
        line_boxes.append(PlotBox(x - 1, error_bar_bottom, x + 1, error_bar_top))

    frontier_targets = sorted(
        target for target, point in zip(targets, points, strict=True) if point.is_on_frontier
    )
    for start, end in pairwise(frontier_targets):
        line_boxes += sample_line(start.center, end.center, sample_count=12)

    left, bottom, _, top = axes.bbox.extents
    bounds = PlotBox(left + 1, bottom + 1, FIGURE_WIDTH, top + 6)
    label_boxes = compute_label_positions(targets, line_boxes, bounds)
    for target, label, label_box in zip(targets, labels, label_boxes, strict=True):
        if label_box is not None:
            _draw_label(axes, label, label_box, target)
    return None not in label_boxes


def _to_display(axes: Axes, cost: float, score: float) -> tuple[float, float]:
    """Convert data coordinates to points from the figure's bottom left corner."""
    x, y = axes.transData.transform((cost, score)).tolist()
    return x, y


def _draw_label(axes: Axes, label: str, label_box: PlotBox, target: LabelTarget) -> None:
    # The text is aligned to the side nearest its marker, so a narrower font leaves no gap there.
    if label_box.left >= target.x:
        alignment = "left"
        text_x = label_box.left + 1
    elif label_box.right <= target.x:
        alignment = "right"
        text_x = label_box.right - 1
    else:
        alignment = "center"
        text_x = target.x

    to_data = axes.transData.inverted().transform
    x, y = to_data((text_x, label_box.bottom + 2.5))
    axes.text(x, y, label, ha=alignment, zorder=2.8, bbox=_LABEL_BACKGROUND_STYLE)
    if target.needs_leader_line(label_box):
        endpoints = to_data([target.center, label_box.find_nearest_point(target.center)])
        axes.plot(*endpoints.T, color=TEXT_COLOR, linewidth=0.4, zorder=2.5, clip_on=False)
