"""The summary of one model's load curve: its saturation point, its highest rate and its finding."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from contract_eval.analysis.formatting import format_percent, format_rate
from contract_eval.analysis.load.latency_trend import compute_latency_increase
from contract_eval.analysis.load.results import (
    MIN_ON_TIME_FRACTION,
    LevelResult,
    ModelLoadResult,
    SaturationCause,
)
from contract_eval.analysis.load.saturation import Saturation, find_saturation
from contract_eval.analysis.load.search import RateBracket, find_bracket
from contract_eval.analysis.load.throughput import MAX_TOLERATED_ERROR_RATE
from contract_eval.analysis.results import Cost, FailureCount
from contract_eval.designs.load import LengthBand, LoadDesign

_CAUSE_DESCRIPTIONS: dict[SaturationCause, str] = {
    "queue": "more load only waits longer",
    "refusals": "more load is rejected",
    "deadlines": "requests time out",
    "failures": "requests begin to fail",
}


def format_length_band(band: LengthBand) -> str:
    """Return the display name of a `band` of contract lengths."""
    min_length, max_length = band
    return f"{min_length:,} to {max_length:,} characters"


def summarize_curve(
    recipe: LoadDesign,
    levels: Sequence[LevelResult],
    failed_level: LevelResult | None,
    cost: Cost,
    *,
    simulated: bool,
) -> ModelLoadResult:
    """Summarize one model's levels in one length band.

    Args:
        recipe: The parameters of the load test.
        levels: The measured levels, in ascending order.
        failed_level: The one of `levels` at which the service gave no answer, if any.
        cost: The cost of the levels.
        simulated: Whether the model is simulated.
    """
    unit = "in flight" if recipe.is_closed_loop else "arrivals a second"
    answered_levels = [level for level in levels if level is not failed_level]
    saturation = find_saturation(answered_levels, closed_loop=recipe.is_closed_loop)
    clauses = _describe_saturation(answered_levels, saturation, unit)
    clauses += _describe_invalid_answers(answered_levels)
    if saturation and saturation.is_client_limit:
        saturation = None

    highest_rate = None
    if answered_levels and recipe.latency_target and not recipe.is_closed_loop:
        bracket = find_bracket(answered_levels)
        highest_rate = bracket.passing.level if bracket.passing else None
        clauses.append(_describe_latency_target(recipe.latency_target, bracket))
    elif answered_levels and recipe.latency_target:
        clauses.append(_describe_closed_loop_target(recipe.latency_target, answered_levels))
    if failed_level:
        reason = _describe_dominant_error([failed_level])
        clauses.append(f"gave no answer at {failed_level.level:,g} {unit}{reason}")

    return ModelLoadResult(
        simulated=simulated,
        levels=tuple(levels),
        saturates_at=saturation.level.level if saturation else None,
        at_or_below=saturation is not None and saturation.level is answered_levels[0],
        saturation_cause=saturation.cause if saturation else None,
        highest_rate=highest_rate,
        dead_at=failed_level.level if failed_level else None,
        finding="; it ".join(clauses) or "has no finished level",
        cost=cost,
    )


def combine_band_curves(curves: Sequence[ModelLoadResult], cost: Cost) -> ModelLoadResult:
    """Combine the length bands' `curves` into one with the lowest capacity and the total `cost`."""
    earliest_saturating_curve = min(curves, key=lambda curve: curve.saturates_at or math.inf)
    findings = [
        f"on {format_length_band(curve.characters)} {curve.finding}"
        for curve in curves
        if curve.characters
    ]
    return replace(
        earliest_saturating_curve,
        levels=tuple(level for curve in curves for level in curve.levels),
        highest_rate=min(curve.highest_rate or 0 for curve in curves) or None,
        finding="; ".join(findings),
        cost=cost,
        characters=None,
        by_length=tuple(curves),
    )


def _describe_saturation(
    levels: Sequence[LevelResult], saturation: Saturation | None, unit: str
) -> list[str]:
    """Return the clauses on the saturation point and the peak throughput of `levels`."""
    if not levels:
        return []
    peak = f"{format_rate(max(level.throughput or 0 for level in levels))} answers a second"
    if saturation is None:
        clause = _describe_unsaturated_curve(levels, unit, peak)
        return [clause, *_describe_background_errors(levels)]
    load = f"{saturation.level.level:,g} {unit}"
    if saturation.is_client_limit:
        return [f"reaches {peak}, but at {load} the client was the limit"]
    preposition = "at or below" if saturation.level is levels[0] else "at"
    cause = _CAUSE_DESCRIPTIONS[saturation.cause]
    return [f"saturates {preposition} {load}, where {cause}, and reaches {peak}"]


def _describe_unsaturated_curve(levels: Sequence[LevelResult], unit: str, peak: str) -> str:
    """Return the clause for `levels` with no saturation, which says if latency rose at the last."""
    highest_level = levels[-1]
    load = f"{highest_level.level:,g} {unit}"
    increase = compute_latency_increase(highest_level, levels[-2]) if len(levels) > 1 else None
    if increase is None:
        return f"does not saturate up to {load}, and reaches {peak}"
    return (
        f"reaches {peak} at {load}, where its mean latency rises by {increase:.0%}, so measure a "
        "higher level to find its limit"
    )


def _describe_invalid_answers(levels: Sequence[LevelResult]) -> list[str]:
    """Return a clause on the invalid answers of `levels`, unless their rate is tolerable."""
    answer_count = sum(level.requests for level in levels)
    answer_count -= sum(error.count for error in _list_errors(levels))
    invalid_count = sum(
        failure.count for level in levels for failure in level.failures if failure.kind == "invalid"
    )
    if invalid_count <= MAX_TOLERATED_ERROR_RATE * answer_count:
        return []
    return [f"gave an invalid answer in {invalid_count:,} of {answer_count:,} replies"]


def _describe_background_errors(levels: Sequence[LevelResult]) -> list[str]:
    """Return a clause on the overall error rate of `levels`, unless it is tolerable."""
    error_count = sum(error.count for error in _list_errors(levels))
    error_rate = error_count / max(sum(level.requests for level in levels), 1)
    if error_rate <= MAX_TOLERATED_ERROR_RATE:
        return []
    reason = _describe_dominant_error(levels)
    return [f"gave no answer to {format_percent(error_rate)} of requests{reason}"]


def _describe_dominant_error(levels: Sequence[LevelResult]) -> str:
    """Return a clause suffix that names the most frequent error, or "" if there is none."""
    error = max(_list_errors(levels), key=lambda error: error.count, default=None)
    if error is None:
        return ""
    example = f" ({error.example})" if error.example else ""
    return f", mostly because {error.explanation}{example}"


def _list_errors(levels: Sequence[LevelResult]) -> list[FailureCount]:
    return [failure for level in levels for failure in level.failures if failure.kind == "error"]


def _format_objective(latency_target: float) -> str:
    return f"the SLO (valid answers to {MIN_ON_TIME_FRACTION:.0%} within {latency_target:g} s)"


def _describe_closed_loop_target(latency_target: float, levels: Sequence[LevelResult]) -> str:
    objective = _format_objective(latency_target)
    passing_levels = [level.level for level in levels if level.meets_target]
    if not passing_levels:
        return f"meets {objective} at no level that was tried"
    return f"meets {objective} at {max(passing_levels):,g} in flight"


def _describe_latency_target(latency_target: float, bracket: RateBracket) -> str:
    objective = _format_objective(latency_target)
    passing, failing = bracket
    if passing is None:
        is_client_limit = failing is not None and failing.client_limited
        reason = ", because the client was the limit" if is_client_limit else ""
        return f"meets {objective} at no rate that was tried{reason}"
    if failing is None:
        qualifier = "the highest tried"
    elif failing.client_limited:
        qualifier = "above which the client was the limit"
    elif failing.queue_growth:
        qualifier = f"and at {failing.level:,g} its queue keeps growing"
    else:
        qualifier = f"and not at {failing.level:,g}"
    return f"meets {objective} up to {passing.level:,g} a second, {qualifier}"
