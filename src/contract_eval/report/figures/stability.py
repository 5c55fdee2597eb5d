"""The figures of anchor states, and of the rankings by accuracy and by all-correct rate.

The all-correct rate is the share of anchors that are correct under every condition and repeat.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from matplotlib.figure import Figure

from contract_eval.analysis.formatting import format_percent
from contract_eval.analysis.results import Rank, StabilityResult
from contract_eval.report.cells import format_optional
from contract_eval.report.display_text import ANCHOR_STATE_NAMES
from contract_eval.report.figures.layout import FIGURE_WIDTH, RIGHT_MARGIN, create_figure
from contract_eval.report.figures.stacked_bars import BarSegment, draw_stacked_bars
from contract_eval.report.figures.style import (
    AMBER,
    BLUE,
    GRAY,
    GRID_COLOR,
    MUTED_TEXT_COLOR,
    PALE_BLUE,
    RED,
    TEXT_COLOR,
)
from contract_eval.report.figures.text_metrics import measure_text_width, truncate_labels

_STATE_COLORS = {
    "all_correct": BLUE,
    "stable_unlabelled": PALE_BLUE,
    "changed": AMBER,
    "stable_wrong": RED,
    "invalid": TEXT_COLOR,
    "pending": GRID_COLOR,
}

# Limits on the width of the rankings figure's column of model names, in points.
_MIN_NAME_WIDTH = 50
_MAX_NAME_WIDTH = 136
_CONNECTOR_WIDTH = 10  # points, between the text of a row and the start of its slope


def draw_anchor_states(stabilities: Mapping[str, StabilityResult]) -> Figure:
    """Draw the number of anchors in each state, as one bar for each model in `stabilities`."""
    segments = []
    for state, color in _STATE_COLORS.items():
        counts = [getattr(stability.states, state) or 0 for stability in stabilities.values()]
        segments.append(BarSegment(ANCHOR_STATE_NAMES[state], color, counts))
    return draw_stacked_bars(
        list(stabilities), segments, x_label="Share of anchors", format_value="{:,}".format
    )


def draw_rankings(
    accuracy_ranks: Sequence[Rank],
    all_correct_ranks: Sequence[Rank],
    display_names: Mapping[str, str],
) -> Figure:
    """Draw a slope chart from each model's accuracy rank to its all-correct rank.

    Args:
        accuracy_ranks: The left column, best first.
        all_correct_ranks: The right column. In each column, the lines of tied models meet at the
            row of their shared rank, so a line's slope is its change of rank.
        display_names: The display name of each model.
    """
    row_count = max(len(accuracy_ranks), len(all_correct_ranks))
    row_height = 20 if row_count > 4 else 30
    figure, axes = create_figure(
        row_count * row_height, left_margin=0, top_margin=18, show_axes=False
    )
    # One x unit is one point, and y is the row number from the top.
    axes.set(xlim=(0, FIGURE_WIDTH - RIGHT_MARGIN), ylim=(row_count + 0.5, 0.5))
    names = truncate_labels([display_names[rank.model] for rank in accuracy_ranks], _MAX_NAME_WIDTH)
    left_x = max(*map(measure_text_width, names), _MIN_NAME_WIDTH) + 68 + _CONNECTOR_WIDTH
    connector_x = left_x - _CONNECTOR_WIDTH - 3
    right_x = FIGURE_WIDTH - 63

    draw_heading = partial(
        axes.text, y=1, va="bottom", color=MUTED_TEXT_COLOR, transform=axes.get_xaxis_transform()
    )
    draw_heading(left_x, s="Accuracy", ha="right")
    draw_heading(right_x, s="All correct", ha="left")

    right_ranks_by_model = {rank.model: rank.rank for rank in all_correct_ranks}
    for row, (rank, name) in enumerate(zip(accuracy_ranks, names, strict=True), start=1):
        accuracy = format_optional(rank.estimate.value, format_percent)
        axes.text(0, row, f"#{rank.rank}", va="center", color=MUTED_TEXT_COLOR)
        axes.text(23, row, name, va="center")
        axes.text(connector_x - 3, row, accuracy, ha="right", va="center")
        right_rank = right_ranks_by_model.get(rank.model)
        if right_rank is not None:
            color = _choose_slope_color(rank.rank, right_rank)
            axes.plot([connector_x, left_x], [row, rank.rank], ":", color=GRAY, linewidth=0.7)
            axes.plot([left_x, right_x], [rank.rank, right_rank], "o-", color=color, markersize=3.5)

    rates_by_rank = {rank.rank: rank.estimate.value for rank in all_correct_ranks}
    for right_rank, rate in rates_by_rank.items():
        rate_text = format_optional(rate, format_percent)
        axes.text(right_x + 39, right_rank, rate_text, ha="right", va="center")
        axes.text(right_x + 43, right_rank, f"#{right_rank}", va="center", color=MUTED_TEXT_COLOR)
    return figure


def _choose_slope_color(left_rank: int, right_rank: int) -> str:
    if right_rank < left_rank:
        return BLUE
    if right_rank > left_rank:
        return RED
    return GRAY
