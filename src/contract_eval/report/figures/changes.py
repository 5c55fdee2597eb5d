"""The figure of changed decisions in the stability design.

It is a grid with one row for each model. There is a column for each step between two conditions,
and then one for each repeated condition. In a cell, the bar of corrections points up and the bar of
regressions points down. Beside them is the bar of all other changes.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from contract_eval.analysis.results import Change, StabilityResult, Transitions
from contract_eval.report.display_text import format_step_name
from contract_eval.report.figures.layout import LegendEntry, create_row_figure
from contract_eval.report.figures.style import (
    AXIS_COLOR,
    BLUE,
    GRAY,
    MUTED_TEXT_COLOR,
    RED,
    TEXT_COLOR,
)

_HIGHLIGHT_COLOR = "#fcefc7"
_COUNT_FONT_SIZE = 7.8

# Horizontal distances, in columns.
_COLUMN_GROUP_GAP = 0.25
_BAR_OFFSET = 0.08
_COUNT_OFFSET = 0.18
_ZERO_LINE_HALF_WIDTH = 0.44
_HIGHLIGHT_HALF_WIDTH = 0.48

# A bar of full height stands for at least this share, so that a rare change looks small.
_MIN_FULL_SCALE_SHARE = 0.12


class _GridCell(NamedTuple):
    """The transitions of one model in one column, whose center is at (`x`, `row`)."""

    x: float
    row: int
    transitions: Transitions

    @property
    def is_significant(self) -> bool:
        """Whether this is a step that changes significantly more decisions than a repeat."""
        return isinstance(self.transitions, Change) and bool(self.transitions.beyond_noise)

    @property
    def other_change_count(self) -> int:
        """The number of changes that are neither corrections nor regressions."""
        transitions = self.transitions
        return transitions.changed - (transitions.corrections or 0) - (transitions.regressions or 0)


class _ChangeBar(NamedTuple):
    """One bar. `signed_share` is its share of the valid pairs, negative if the bar points up."""

    x: float
    row: int
    signed_share: float
    color: str


def draw_changes(stabilities: Mapping[str, StabilityResult]) -> Figure:
    """Draw the changed decisions of each model in `stabilities`.

    Bar heights are shares of the valid pairs, since steps and repeats can have different numbers of
    pairs.
    """
    results = stabilities.values()
    steps = dict.fromkeys(step for result in results for step in result.changes)
    repeated_conditions = dict.fromkeys(
        condition for result in results for condition in result.repeat_disagreement
    )
    step_centers = {step: index + 0.5 for index, step in enumerate(steps)}
    repeat_centers = {
        condition: index + 0.5 + _COLUMN_GROUP_GAP
        for index, condition in enumerate(repeated_conditions, start=len(steps))
    }
    column_centers = step_centers | repeat_centers
    cells = [
        _GridCell(column_centers[column], row, transitions)
        for row, result in enumerate(results)
        for column, transitions in {**result.changes, **result.repeat_disagreement}.items()
    ]

    legend = _build_legend(cells, has_gold_labels=any(result.labelled for result in results))
    row_height = 56 if len(stabilities) > 4 else 70
    figure, axes = create_row_figure(
        list(stabilities), row_height, top_margin=28, show_axes=False, legend=legend
    )
    axes.set_xlim(0, max(column_centers.values()) + 0.5)
    step_headings = {format_step_name(step): x for step, x in step_centers.items()}
    _draw_column_headings(axes, "Request changed", step_headings)
    _draw_column_headings(axes, "Same request, repeated", repeat_centers)

    max_bar_height = 0.5 - 8 / row_height  # in rows
    _draw_highlights(axes, cells, max_bar_height)
    _draw_counts(axes, cells, rows_per_point=1 / row_height)
    _draw_bars(axes, cells, max_bar_height)
    return figure


def _build_legend(cells: Sequence[_GridCell], *, has_gold_labels: bool) -> list[LegendEntry]:
    if has_gold_labels:
        colors_by_label = {"Corrections": BLUE, "Regressions": RED, "Other changes": GRAY}
    else:
        colors_by_label = {"Changes": GRAY}
    if any(cell.is_significant for cell in cells):
        colors_by_label["Significantly above repeat noise"] = _HIGHLIGHT_COLOR
    return [LegendEntry(Patch(color=color), label) for label, color in colors_by_label.items()]


def _draw_column_headings(axes: Axes, title: str, centers_by_heading: Mapping[str, float]) -> None:
    """Draw a heading above each column of one group, and `title` above the whole group."""
    if not centers_by_heading:
        return

    def draw_heading(text: str, x: float, points_above_plot: float) -> None:
        y = 1 + points_above_plot / axes.bbox.height
        transform = axes.get_xaxis_transform()
        axes.text(x, y, text, ha="center", color=MUTED_TEXT_COLOR, transform=transform)

    group_center = sum(centers_by_heading.values()) / len(centers_by_heading)
    draw_heading(title, group_center, points_above_plot=17)
    for heading, center in centers_by_heading.items():
        draw_heading(heading, center, points_above_plot=4)


def _draw_highlights(axes: Axes, cells: Sequence[_GridCell], max_bar_height: float) -> None:
    for cell in cells:
        if cell.is_significant:
            highlight = Rectangle(
                (cell.x - _HIGHLIGHT_HALF_WIDTH, cell.row - max_bar_height),
                width=2 * _HIGHLIGHT_HALF_WIDTH,
                height=2 * max_bar_height,
                color=_HIGHLIGHT_COLOR,
                linewidth=0,
            )
            axes.add_artist(highlight)


def _draw_counts(axes: Axes, cells: Sequence[_GridCell], rows_per_point: float) -> None:
    """Write each bar's count beside it."""

    def draw_text(text: str, x: float, y: float, alignment: str, color: str = TEXT_COLOR) -> None:
        axes.text(x, y, text, ha=alignment, size=_COUNT_FONT_SIZE, color=color)

    has_wide_counts = any(cell.transitions.changed >= 100 for cell in cells)
    for cell in cells:
        transitions = cell.transitions
        upper_y = cell.row - 2 * rows_per_point
        lower_y = cell.row + 8 * rows_per_point
        left_x = cell.x - _COUNT_OFFSET
        if not transitions.changed:
            text = "0" if transitions.pairs else "no pairs"
            draw_text(text, cell.x, upper_y, "center", MUTED_TEXT_COLOR)
        if transitions.corrections:
            draw_text(_format_short_count(transitions.corrections), left_x, upper_y, "right")
        if transitions.regressions:
            draw_text(_format_short_count(transitions.regressions), left_x, lower_y, "right")
        if not cell.other_change_count:
            continue
        text = _format_short_count(cell.other_change_count)
        if has_wide_counts:  # below its bar, where it cannot overlap the next column's counts
            draw_text(text, cell.x + 0.02, lower_y, "left", MUTED_TEXT_COLOR)
        else:
            draw_text(text, cell.x + _COUNT_OFFSET, upper_y, "left")


def _format_short_count(count: int) -> str:
    if count < 1000:
        return str(count)
    decimal_count = 1 if count < 10_000 else 0
    return f"{count / 1000:.{decimal_count}f}k"


def _draw_bars(axes: Axes, cells: Sequence[_GridCell], max_bar_height: float) -> None:
    axes.hlines(
        [cell.row for cell in cells],
        xmin=[cell.x - _ZERO_LINE_HALF_WIDTH for cell in cells],
        xmax=[cell.x + _ZERO_LINE_HALF_WIDTH for cell in cells],
        color=AXIS_COLOR,
        linewidth=0.7,
    )
    bars = [bar for cell in cells for bar in _iter_cell_bars(cell)]
    if not bars:
        return
    largest_share = max(abs(bar.signed_share) for bar in bars)
    rows_per_share = max_bar_height / max(largest_share, _MIN_FULL_SCALE_SHARE)
    axes.vlines(
        [bar.x for bar in bars],
        ymin=[bar.row for bar in bars],
        ymax=[bar.row + bar.signed_share * rows_per_share for bar in bars],
        colors=[bar.color for bar in bars],
        linewidth=6,
    )


def _iter_cell_bars(cell: _GridCell) -> Iterator[_ChangeBar]:
    transitions = cell.transitions
    left_x = cell.x - _BAR_OFFSET
    right_x = cell.x + _BAR_OFFSET
    if transitions.corrections:
        yield _ChangeBar(left_x, cell.row, -transitions.corrections / transitions.pairs, BLUE)
    if transitions.regressions:
        yield _ChangeBar(left_x, cell.row, transitions.regressions / transitions.pairs, RED)
    if cell.other_change_count:
        yield _ChangeBar(right_x, cell.row, -cell.other_change_count / transitions.pairs, GRAY)
