"""The document of a load test."""

from collections.abc import Callable
from typing import NamedTuple

from contract_eval.analysis.formatting import format_model_name, format_rate
from contract_eval.analysis.load.curve import format_length_band
from contract_eval.analysis.load.results import LevelResult, LoadResults, ModelLoadResult
from contract_eval.report.cells import (
    PERCENT,
    NumberFormat,
    make_cost_cell,
    make_estimate_cell,
    make_number_cell,
)
from contract_eval.report.display_text import format_timestamp
from contract_eval.report.document import (
    Block,
    ChartBlock,
    Document,
    ListBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    VerdictBlock,
    build_section,
    build_table,
)

_ARRIVAL_PROCESS_NAMES = {
    "closed": "closed loop",
    "steady": "steady arrivals",
    "poisson": "Poisson arrivals",
}


def _format_milliseconds(seconds: float) -> str:
    decimal_count = 1 if seconds < 0.1 else 0
    return f"{seconds * 1e3:,.{decimal_count}f}"


def _format_seconds(seconds: float) -> str:
    decimal_count = 3 if seconds < 10 else 1
    return f"{seconds:.{decimal_count}f}"


# These formats have no suffix, since the unit is in the table's title or column heading.
_MILLISECONDS = NumberFormat(_format_milliseconds)
_SECONDS = NumberFormat(_format_seconds)
_PER_SECOND = NumberFormat(format_rate)
_LOAD_LEVEL = NumberFormat("{:,g}".format)
_LOAD_LEVEL_UPPER_BOUND = _LOAD_LEVEL._replace(prefix="≤ ")


class _LevelTableSpec(NamedTuple):
    """A table with one row for each load level."""

    name: str
    title: str
    caption: str
    build_cells: Callable[[LevelResult], RowByHeading]


def get_level_heading(results: LoadResults) -> str:
    """Return the name of the quantity that the load test in `results` varies."""
    return "In flight" if results.recipe.arrivals == "closed" else "Arrivals/s"


def collect_load_curves(results: LoadResults) -> dict[str, ModelLoadResult]:
    """Return the curve of each model in `results`, or of each length band, by display name."""
    curves = {}
    for name, model in results.models.items():
        for curve in model.by_length or [model]:
            band_suffix = f" on {format_length_band(curve.characters)}" if curve.characters else ""
            curves[format_model_name(name, model.simulated) + band_suffix] = curve
    return curves


def build_load_document(results: LoadResults) -> Document:
    """Return a document with a summary of `results`, and then one section for each curve."""
    curves = collect_load_curves(results)
    level_heading = get_level_heading(results)
    sections = [_build_summary_section(results, curves)]
    for index, (name, curve) in enumerate(curves.items()):
        sections.append(_build_curve_section(curve, name, index, level_heading))

    title = f"Load test on {results.data}: {_ARRIVAL_PROCESS_NAMES[results.recipe.arrivals]}"
    if latency_target := results.recipe.latency_target:
        title += f", goodput within {latency_target:g} s"
    return Document(
        title=title,
        tags=[format_timestamp(results.started)] if results.started else [],
        alerts=[note.text for note in results.notes if note.kind == "incomplete"],
        sections=sections,
    )


def _build_summary_section(
    results: LoadResults, curves: dict[str, ModelLoadResult]
) -> ReportSection:
    findings = " ".join(f"{name} {curve.finding}." for name, curve in curves.items())
    caption = (
        "A service is saturated where more load brings no more answers. Times are at that level, "
        "or else at the highest: half the replies were quicker than p50, and 19 in 20 than p95. "
        "Cost includes the warm-up."
    )
    if results.recipe.latency_target:
        caption += " The service level objective (SLO) is the latency target."
    table = build_table(
        [_build_summary_row(name, curve) for name, curve in curves.items()],
        name="summary",
        title="Models",
        caption=caption,
        visibility=TableVisibility.EXPANDED,
    )
    blocks = [
        VerdictBlock(headline="How much each service can take", text=findings),
        table,
        ListBlock("Caveats", [note.text for note in results.notes if note.kind != "incomplete"]),
    ]
    return build_section("summary", "Summary", blocks)


def _build_summary_row(name: str, curve: ModelLoadResult) -> RowByHeading:
    """Return the row of `curve`, with its latency at saturation or else at the highest level."""
    levels_by_load = {level.level: level for level in curve.levels}
    top_level = levels_by_load.get(curve.saturates_at or max(levels_by_load, default=0))
    peak_throughput = max((level.throughput or 0 for level in curve.levels), default=None)
    saturation_format = _LOAD_LEVEL_UPPER_BOUND if curve.at_or_below else _LOAD_LEVEL
    return {
        "Model": name,
        "Saturated at": make_number_cell(curve.saturates_at, saturation_format),
        "Maximum rate within SLO": make_number_cell(curve.highest_rate, _LOAD_LEVEL),
        "Peak answers/s": make_number_cell(peak_throughput, _PER_SECOND),
        "p50, s": make_number_cell(top_level.latency_p50.value if top_level else None, _SECONDS),
        "p95, s": make_number_cell(top_level.latency_p95.value if top_level else None, _SECONDS),
        "Cost": make_cost_cell(curve.cost),
    }


def _build_curve_section(
    curve: ModelLoadResult, name: str, index: int, level_heading: str
) -> ReportSection:
    blocks: list[Block | None] = [ChartBlock([f"*-{index}"])]
    for spec in _LEVEL_TABLE_SPECS:
        rows = [
            {level_heading: f"{level.level:,g}", **spec.build_cells(level)}
            for level in curve.levels
        ]
        table = build_table(
            rows,
            name=f"{spec.name}-{index}",
            title=f"{name}: {spec.title}",
            caption=spec.caption,
            visibility=TableVisibility.EXPANDED,
        )
        blocks.append(table)
    blocks.append(_build_failures_table(curve, name, index, level_heading))
    return build_section(f"model-{index}", name, blocks)


def _build_failures_table(
    curve: ModelLoadResult, name: str, index: int, level_heading: str
) -> TableBlock | None:
    rows: list[RowByHeading] = [
        {
            level_heading: f"{level.level:,g}",
            "Cause": f"{failure.cause}: {failure.example or failure.explanation}",
            "Requests": make_number_cell(failure.count),
            "Share": make_number_cell(failure.count / level.requests, PERCENT),
        }
        for level in curve.levels
        for failure in level.failures
    ]
    return build_table(
        rows,
        name=f"failures-{index}",
        title=f"{name}: failures by cause",
        caption="The commonest message stands beside each cause.",
        visibility=TableVisibility.EXPANDED,
    )


def _build_throughput_cells(level: LevelResult) -> RowByHeading:
    return {
        "Requests": make_number_cell(level.requests),
        "Answers/s": make_number_cell(level.throughput, _PER_SECOND),
        "Goodput/s": make_number_cell(level.goodput, _PER_SECOND),
        "Rejected": make_number_cell(level.refused.value, PERCENT),
        "Failed": make_number_cell(level.failed.value, PERCENT),
        "USD": make_cost_cell(level.cost),
    }


def _build_latency_cells(level: LevelResult) -> RowByHeading:
    return {
        "p50": make_estimate_cell(level.latency_p50, _SECONDS),
        "p95": make_estimate_cell(level.latency_p95, _SECONDS),
        "p99": make_estimate_cell(level.latency_p99, _SECONDS),
        "Within SLO": make_number_cell(level.on_time.value, PERCENT),
    }


def _build_first_token_cells(level: LevelResult) -> RowByHeading:
    return {
        "p50": make_estimate_cell(level.first_token_p50, _SECONDS),
        "p95": make_estimate_cell(level.first_token_p95, _SECONDS),
    }


def _build_inter_token_cells(level: LevelResult) -> RowByHeading:
    return {
        "p50": make_estimate_cell(level.inter_token_p50, _MILLISECONDS),
        "p95": make_number_cell(level.inter_token_p95.value, _MILLISECONDS),
        "Longest ITL p95": make_number_cell(level.longest_gap_p95.value, _MILLISECONDS),
        "Tokens/s": make_number_cell(level.output_rate.value, _PER_SECOND),
    }


def _build_phase_cells(level: LevelResult) -> RowByHeading:
    phase_seconds = level.phases or {}
    is_streamed = level.first_token_p50.value is not None
    if is_streamed and phase_seconds:
        phase_seconds = _merge_server_phases(phase_seconds)
    cells = {
        phase.capitalize(): make_number_cell(seconds, _MILLISECONDS)
        for phase, seconds in phase_seconds.items()
    }
    return {**cells, "Lag": make_number_cell(level.loop_lag.p99, _MILLISECONDS)}


def _merge_server_phases(phase_seconds: dict[str, float]) -> dict[str, float]:
    """Replace the "wait" and "download" phases with their sum, "server".

    A streaming server may send its headers immediately, so that queueing and generation both count
    as download time. The boundary between the two phases then has no meaning.
    """
    remaining_phases = dict(phase_seconds)
    leading_phases = {name: remaining_phases.pop(name) for name in ("queue", "prepare", "connect")}
    server_seconds = remaining_phases.pop("wait") + remaining_phases.pop("download")
    return {**leading_phases, "server": server_seconds, **remaining_phases}


def _build_answer_cells(level: LevelResult) -> RowByHeading:
    return {
        "Accuracy": make_estimate_cell(level.accuracy),
        "Valid": make_estimate_cell(level.validity),
        "Input cached": make_number_cell(level.cached_share, PERCENT),
    }


_LEVEL_TABLE_SPECS = (
    _LevelTableSpec(
        name="throughput",
        title="throughput",
        caption=(
            "Goodput counts only valid answers within any latency target. Rejected is HTTP 429, "
            "503 or 529. Warm-up is left out, and nothing is retried. Where timeouts end all "
            "answers, Answers/s is the rate until then."
        ),
        build_cells=_build_throughput_cells,
    ),
    _LevelTableSpec(
        name="latency",
        title="latency, s",
        caption="With 95% intervals; ? is a bound that so few requests cannot give.",
        build_cells=_build_latency_cells,
    ),
    _LevelTableSpec(
        name="streaming",
        title="TTFT, s",
        caption="Time to first token. Thinking counts where it is streamed.",
        build_cells=_build_first_token_cells,
    ),
    _LevelTableSpec(
        name="tokens",
        title="TPOT, ms",
        caption=(
            "Time per output token is a reply's mean time between tokens, and inter-token latency "
            "(ITL) is one gap. Tokens/s is the median."
        ),
        build_cells=_build_inter_token_cells,
    ),
    _LevelTableSpec(
        name="phases",
        title="mean phases, ms",
        caption="Lag is the p99 delay of the client's own loop.",
        build_cells=_build_phase_cells,
    ),
    _LevelTableSpec(
        name="answers",
        title="answers",
        caption="An invalid answer counts as wrong.",
        build_cells=_build_answer_cells,
    ),
)
