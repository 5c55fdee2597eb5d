"""The charts of a load test, each with one or more metrics against the load level."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from matplotlib.figure import Figure

from contract_eval.analysis.load.results import LevelResult, LoadResults, ModelLoadResult
from contract_eval.analysis.results import Estimate
from contract_eval.report.cells import NumberFormatter
from contract_eval.report.figures.layout import (
    format_decimal_tick,
    format_percent_tick,
    set_linear_ticks,
    set_log_x_axis,
)
from contract_eval.report.figures.line_chart import LineSeries, collect_y_values, draw_line_chart
from contract_eval.report.figures.output import Chart
from contract_eval.report.sections.load import collect_load_curves, get_level_heading

_MAX_LEVEL_TICKS = 8  # up to this many levels, each has its own tick


class _LoadChartSpec(NamedTuple):
    """One kind of chart. `metrics` maps each series name to its value at a level."""

    name: str
    title: str
    caption: str
    y_label: str
    metrics: Mapping[str, Callable[[LevelResult], Estimate]]
    format_y_tick: NumberFormatter = format_decimal_tick


_CHART_SPECS = (
    _LoadChartSpec(
        name="throughput",
        title="Throughput",
        caption=(
            "Any dotted line marks saturation, and any goodput counts valid answers given in time."
        ),
        y_label="Answers a second",
        metrics={
            "throughput": lambda level: Estimate(level.throughput),
            "goodput": lambda level: Estimate(level.goodput),
        },
    ),
    _LoadChartSpec(
        name="latency",
        title="Latency",
        caption="Bars are 95% intervals.",
        y_label="Seconds",
        metrics={
            "p50": lambda level: level.latency_p50,
            "p95": lambda level: level.latency_p95,
            "p99": lambda level: level.latency_p99,
        },
    ),
    _LoadChartSpec(
        name="first",
        title="TTFT",
        caption="Time to first token, from the same start as the latency.",
        y_label="Seconds",
        metrics={
            "p50": lambda level: level.first_token_p50,
            "p95": lambda level: level.first_token_p95,
        },
    ),
    _LoadChartSpec(
        name="between",
        title="TPOT",
        caption="Time per output token: each reply's mean time from one token to the next.",
        y_label="Seconds",
        metrics={
            "p50": lambda level: level.inter_token_p50,
            "p95": lambda level: level.inter_token_p95,
        },
    ),
    _LoadChartSpec(
        name="answers",
        title="Answers",
        caption=(
            "Accuracy and validity are of the answers; rejections and failures are of the requests."
        ),
        y_label="Share",
        metrics={
            "accuracy": lambda level: level.accuracy,
            "valid": lambda level: level.validity,
            "rejected": lambda level: level.refused,
            "failed": lambda level: level.failed,
        },
        format_y_tick=format_percent_tick,
    ),
)


def iter_load_charts(results: LoadResults) -> Iterator[Chart]:
    """Yield the charts of each curve in `results`, omitting those with no known value.

    A chart's name ends with the index of its curve, by which the curve's section selects it.
    """
    x_label = get_level_heading(results)
    for index, curve in enumerate(collect_load_curves(results).values()):
        for spec in _CHART_SPECS:
            if series_list := _build_series(spec, curve):
                target = results.recipe.latency_target if spec.name == "latency" else None
                draw = partial(
                    _draw_load_chart, spec, series_list, x_label, curve.saturates_at, target
                )
                yield Chart(f"{spec.name}-{index}", spec.title, spec.caption, draw)


def _build_series(spec: _LoadChartSpec, curve: ModelLoadResult) -> list[LineSeries]:
    """Return a series for each metric of `spec` that is known at any level of `curve`."""
    series_list = [
        LineSeries(name, [(level.level, get_metric(level)) for level in curve.levels])
        for name, get_metric in spec.metrics.items()
    ]
    return [series for series in series_list if collect_y_values([series])]


def _draw_load_chart(
    spec: _LoadChartSpec,
    series_list: Sequence[LineSeries],
    x_label: str,
    saturation_level: float | None,
    latency_target: float | None,
) -> Figure:
    figure, axes = draw_line_chart(series_list, x_label=x_label, y_label=spec.y_label)
    levels = [level for level, _ in series_list[0].points]
    set_log_x_axis(axes, levels, format_decimal_tick, margin_factor=1.3)
    if len(levels) <= _MAX_LEVEL_TICKS:
        axes.set_xticks(levels)
    max_y = max(collect_y_values(series_list)) or 1
    axes.set_ylim(-0.03 * max_y, 1.08 * max_y)
    set_linear_ticks(axes.yaxis, spec.format_y_tick)
    if saturation_level is not None:
        axes.axvline(saturation_level, color="grey", linestyle=":", linewidth=1)
    if latency_target and latency_target <= max_y:
        axes.axhline(latency_target, color="grey", linestyle="--", linewidth=1)
        axes.annotate(
            "SLO", (0.02, latency_target), xycoords=("axes fraction", "data"), va="bottom"
        )
    return figure
