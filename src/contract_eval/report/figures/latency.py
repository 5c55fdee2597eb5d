"""The figures of latency: its distribution, its phases, and its change at each step."""

from collections.abc import Mapping
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from contract_eval.analysis.formatting import format_seconds
from contract_eval.analysis.results import Latency, StabilityResult
from contract_eval.report.display_text import format_step_name
from contract_eval.report.figures.layout import (
    LegendEntry,
    create_row_figure,
    format_decimal_tick,
    set_linear_ticks,
    set_log_x_axis,
)
from contract_eval.report.figures.line_chart import build_dodged_series, draw_line_chart
from contract_eval.report.figures.stacked_bars import BarSegment, draw_stacked_bars
from contract_eval.report.figures.style import AMBER, BLUE, GRAY, PALE_BLUE, RED, TEXT_COLOR


class _QuantileRange(NamedTuple):
    """A line between two keys of `Latency.quantiles`."""

    lower: str
    upper: str
    label: str
    color: str
    line_width: float


_QUANTILE_RANGES = (
    _QuantileRange("p0", "p100", label="Range", color=GRAY, line_width=0.6),
    _QuantileRange("p5", "p95", label="p5 to p95", color=PALE_BLUE, line_width=4),
    _QuantileRange("p25", "p75", label="p25 to p75", color=BLUE, line_width=7),
)
_PHASE_COLORS = {
    "prepare": GRAY,
    "connect": AMBER,
    "wait": BLUE,
    "download": PALE_BLUE,
    "validate": RED,
}
_MIN_PLOTTED_SECONDS = 1e-6  # a logarithmic axis cannot show 0


def draw_latency_distributions(latencies: Mapping[str, Latency]) -> Figure:
    """Draw the median and quantile ranges of each model in `latencies`, on a logarithmic axis."""

    def list_quantile_values(quantile: str) -> list[float]:
        return [
            max(latency.quantiles[quantile], _MIN_PLOTTED_SECONDS) for latency in latencies.values()
        ]

    row_height = 28 if len(latencies) > 4 else 32
    figure, axes = create_row_figure(list(latencies), row_height, legend=_build_quantile_legend())
    extremes = list_quantile_values("p0") + list_quantile_values("p100")
    set_log_x_axis(axes, extremes, format_decimal_tick, margin_factor=1.6)
    rows = range(len(latencies))
    for quantile_range in _QUANTILE_RANGES:
        axes.hlines(
            rows,
            xmin=list_quantile_values(quantile_range.lower),
            xmax=list_quantile_values(quantile_range.upper),
            color=quantile_range.color,
            linewidth=quantile_range.line_width,
        )
    axes.plot(list_quantile_values("p50"), rows, "|", color=TEXT_COLOR, markersize=11, mew=1.5)
    axes.set_xlabel("Latency in seconds (log scale)")
    return figure


def _build_quantile_legend() -> list[LegendEntry]:
    legend = []
    for quantile_range in _QUANTILE_RANGES:
        handle = Line2D(
            [],
            [],
            color=quantile_range.color,
            linewidth=quantile_range.line_width,
            solid_capstyle="butt",
        )
        legend.append(LegendEntry(handle, quantile_range.label))
    handle = Line2D([], [], color=TEXT_COLOR, marker="|", linestyle="", markersize=10, mew=1.5)
    return [*legend, LegendEntry(handle, "Median")]


def draw_step_latencies(stabilities: Mapping[str, StabilityResult]) -> Figure:
    """Draw the latency that each step between conditions adds, for each model in `stabilities`."""
    steps = list(next(iter(stabilities.values())).changes)
    differences = {
        name: [change.latency_difference for change in stability.changes.values()]
        for name, stability in stabilities.items()
    }
    figure, axes = draw_line_chart(
        build_dodged_series(differences), x_label="Step", y_label="Added latency in seconds"
    )
    for line in axes.lines:
        line.set_linestyle("")  # markers only, since the steps are categories
    axes.axhline(0, color=GRAY, linewidth=0.8, zorder=1)
    axes.set_xticks(range(len(steps)), map(format_step_name, steps))
    axes.set_xlim(-0.5, len(steps) - 0.5)
    set_linear_ticks(axes.yaxis, format_decimal_tick)
    return figure


def draw_latency_phases(phase_means: Mapping[str, Mapping[str, float]]) -> Figure:
    """Draw a stacked bar for each model in `phase_means`, which has its mean seconds by phase."""
    segments = [
        BarSegment(phase.capitalize(), color, [means[phase] for means in phase_means.values()])
        for phase, color in _PHASE_COLORS.items()
    ]
    return draw_stacked_bars(
        list(phase_means),
        segments,
        x_label="Share of the mean latency",
        format_value=format_seconds,
    )
