"""The size, margins, legend and axis ticks that every figure shares.

All lengths are in points. A figure is as wide as one column of a paper, so its text also stays
legible on a phone. Margins are computed here because matplotlib's layout engines draw each figure
twice.
"""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from contract_eval.report.cells import NumberFormatter
from contract_eval.report.figures.style import RED
from contract_eval.report.figures.text_metrics import measure_text_width, truncate_labels

POINTS_PER_INCH = 72
FIGURE_WIDTH = 310.0
RIGHT_MARGIN = 14

_ROW_LEFT_MARGIN = 10
_ROW_TRACK_COLOR = "#f3f5f8"
_X_AXIS_HEIGHT = 30.0
_MARGIN_WITHOUT_X_AXIS = 4
_WARNING_LINE_HEIGHT = 11
_WARNING_PADDING = 5
_WARNING_LINE_LENGTH = 54  # characters of bold text
_LEGEND_ROW_HEIGHT = 13.0
_LEGEND_PADDING = 6
_LEGEND_HANDLE_WIDTH = 27.0  # including the gaps on both sides
_MAX_LEGEND_COLUMNS = 6


class NotebookFigure(Figure):
    """A figure that Jupyter displays even if `matplotlib.pyplot` was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=self.dpi)
        return buffer.getvalue()


class LegendEntry(NamedTuple):
    """A symbol in a legend, and its text."""

    handle: Artist
    label: str


def create_figure(
    plot_height: float,
    *,
    left_margin: float = 48,
    top_margin: float = 8,
    show_axes: bool = True,
    legend: Sequence[LegendEntry] = (),
) -> tuple[Figure, Axes]:
    """Create a figure with one plot, above its x axis and then its legend.

    Args:
        plot_height: The height of the plot area.
        left_margin: The space to the left of the plot area.
        top_margin: The space above the plot area.
        show_axes: Whether to draw the axes, and reserve space for the x axis.
        legend: The legend's entries. With none, no legend is drawn.
    """
    legend_labels = truncate_labels(
        [entry.label for entry in legend], FIGURE_WIDTH - _LEGEND_HANDLE_WIDTH
    )
    column_count = _count_legend_columns(legend_labels)
    bottom_margin = _X_AXIS_HEIGHT if show_axes else _MARGIN_WITHOUT_X_AXIS
    if legend:
        row_count = math.ceil(len(legend) / column_count)
        bottom_margin += _LEGEND_ROW_HEIGHT * row_count + _LEGEND_PADDING
    figure_height = bottom_margin + plot_height + top_margin
    plot_width = FIGURE_WIDTH - left_margin - RIGHT_MARGIN

    # At this resolution one display pixel is one point.
    figure = NotebookFigure(
        figsize=(FIGURE_WIDTH / POINTS_PER_INCH, figure_height / POINTS_PER_INCH),
        dpi=POINTS_PER_INCH,
    )
    axes = figure.add_axes(
        (
            left_margin / FIGURE_WIDTH,
            bottom_margin / figure_height,
            plot_width / FIGURE_WIDTH,
            plot_height / figure_height,
        )
    )
    if not show_axes:
        axes.set_axis_off()
    if legend:
        figure.legend(
            [entry.handle for entry in legend],
            legend_labels,
            loc="lower left",
            ncols=column_count,
            frameon=False,
            borderaxespad=0,
            handlelength=1.4,
            handletextpad=0.5,
            columnspacing=1.2,
        )
    return figure, axes


def _count_legend_columns(labels: Sequence[str]) -> int:
    """Return the most columns that fit. matplotlib fills a legend in column-major order."""
    entry_widths = [measure_text_width(label) + _LEGEND_HANDLE_WIDTH for label in labels]
    for column_count in range(min(len(labels), _MAX_LEGEND_COLUMNS), 1, -1):
        columns = np.array_split(entry_widths, column_count)
        if sum(column.max() for column in columns) <= FIGURE_WIDTH:
            return column_count
    return 1


def create_row_figure(
    row_labels: Sequence[str],
    row_height: float,
    *,
    top_margin: float = 2,
    show_axes: bool = True,
    legend: Sequence[LegendEntry] = (),
) -> tuple[Figure, Axes]:
    """Create a figure with one horizontal row of `row_height` for each of `row_labels`.

    Row `i` is centered on y = i. Its label is drawn above it, and so can span the figure's width.
    The keyword arguments are those of `create_figure`.
    """
    row_count = len(row_labels)
    figure, axes = create_figure(
        row_height * row_count,
        left_margin=_ROW_LEFT_MARGIN,
        top_margin=top_margin,
        show_axes=show_axes,
        legend=legend,
    )
    top_offset = 0.5 + 6 / row_height  # from the center of a row to its top, in rows
    axes.set_ylim(row_count - top_offset, -top_offset)
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")

    row_transform = axes.get_yaxis_transform()  # x is a fraction of the width, and y is a row
    if show_axes:  # a background track connects each label with its marker
        axes.hlines(
            range(row_count),
            xmin=0,
            xmax=1,
            color=_ROW_TRACK_COLOR,
            linewidth=9,
            zorder=0,
            transform=row_transform,
        )
    max_label_width = FIGURE_WIDTH - _ROW_LEFT_MARGIN - RIGHT_MARGIN
    for row, label in enumerate(truncate_labels(row_labels, max_label_width)):
        axes.text(0, row - top_offset + 11 / row_height, label, transform=row_transform)
    return figure, axes


def add_warning(figure: Figure, warning: str) -> None:
    """Make the finished `figure` taller, and draw `warning` in the new space at its top."""
    lines = textwrap.wrap(warning, _WARNING_LINE_LENGTH)
    added_height = _WARNING_LINE_HEIGHT * len(lines) + _WARNING_PADDING
    width_inches, old_height_inches = figure.get_size_inches()
    new_height_inches = old_height_inches + added_height / POINTS_PER_INCH
    figure.set_size_inches(width_inches, new_height_inches)
    for axes in figure.axes:
        left, bottom, width, height = axes.get_position().bounds
        new_bottom = bottom * old_height_inches / new_height_inches
        new_height = height * old_height_inches / new_height_inches
        axes.set_position((left, new_bottom, width, new_height))
    # In inches from the bottom left corner, so that a second warning does not move the first.
    text_x = _ROW_LEFT_MARGIN / POINTS_PER_INCH
    for line_number, line in enumerate(lines, start=1):
        text_y = new_height_inches - line_number * _WARNING_LINE_HEIGHT / POINTS_PER_INCH
        figure.text(
            text_x, text_y, line, color=RED, weight="bold", transform=figure.dpi_scale_trans
        )


def set_linear_ticks(axis: Axis, format_tick: NumberFormatter) -> None:
    """Put ticks on `axis` at round numbers, labelled by `format_tick`."""
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(value)))


def set_log_x_axis(
    axes: Axes, values: Sequence[float], format_tick: NumberFormatter, *, margin_factor: float
) -> None:
    """Give `axes` a logarithmic x axis.

    Args:
        axes: The axes to change.
        values: The x values that the axis must cover. All must be positive.
        format_tick: Formats a tick's value as its label.
        margin_factor: The factor by which the axis extends beyond `values` at each end.
    """
    lower_limit = min(values) / margin_factor
    upper_limit = max(values) * margin_factor
    axes.set_xscale("log")
    axes.set_xlim(lower_limit, upper_limit)
    tick_multiples = _choose_log_tick_multiples(upper_limit / lower_limit)
    axes.xaxis.set_major_locator(LogLocator(subs=tick_multiples, numticks=7))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(value)))


def _choose_log_tick_multiples(limit_ratio: float) -> tuple[float, ...]:
    """Return the multiples of each power of ten that get a tick: fewer on a wider axis."""
    if limit_ratio > 100:
        return (1.0,)
    if limit_ratio > 30:
        return (1.0, 3.0)
    return (1.0, 2.0, 5.0)


def format_percent_tick(rate: float) -> str:
    """Format `rate`, from 0 to 1, as a percentage with no trailing zeros."""
    return f"{round(rate * 100, 6):g}%"


def format_decimal_tick(value: float) -> str:
    """Format `value` with no trailing zeros, and never in scientific notation."""
    return f"{value:,.10f}".rstrip("0").rstrip(".")


def compute_loss_limits(losses: Sequence[float]) -> tuple[float, float]:
    """Return padded axis limits around `losses` that include no negative tick."""
    padding = (max(losses) - min(losses)) * 0.12 or max(losses) * 0.1 or 0.1
    return max(min(losses) - padding, -padding / 2), max(losses) + padding


def compute_rate_limits(rates: Sequence[float]) -> tuple[float, float]:
    """Return padded axis limits around `rates` that include no tick below 0% or above 100%."""
    padding = max((max(rates) - min(rates)) * 0.12, 0.01)
    lower_limit = max(min(rates) - padding, -padding / 2)
    upper_limit = min(max(rates) + padding, 1 + padding / 2)
    return lower_limit, upper_limit
