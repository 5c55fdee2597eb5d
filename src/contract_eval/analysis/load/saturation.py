"""Detection of the load level at which a service saturates."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from contract_eval.analysis.load.client_limits import is_slowdown_explained_by_lag
from contract_eval.analysis.load.latency_trend import estimate_throughput_limit, has_latency_knee
from contract_eval.analysis.load.results import LevelResult, SaturationCause
from contract_eval.analysis.load.throughput import MAX_TOLERATED_ERROR_RATE

# A level is on the plateau only if it reaches this fraction of the peak throughput, or the second
# fraction if its own latency shows a queue.
_MIN_PEAK_FRACTION = 0.96
_MIN_QUEUED_PEAK_FRACTION = 0.9
# Below this fraction of the best throughput per concurrent request, scaling is sublinear.
_MIN_SCALING_EFFICIENCY = 0.75
# A load or a throughput is substantially higher than another if it is this multiple of it.
_SUBSTANTIAL_RATIO = 1.25
# Above the usual 1.96, because several levels are tested.
_CRITICAL_Z = 3.0
# Rejections or timeouts above these rates show overload with no lower level to compare with: the
# first if it is the only level, and the second if it is the lowest of several.
_SINGLE_LEVEL_ERROR_RATE = 0.25
_LOWEST_LEVEL_ERROR_RATE = 0.9


class Saturation(NamedTuple):
    """The lowest saturated level.

    Attributes:
        level: That level.
        cause: How the saturation shows.
        is_client_limit: Whether it is the client's saturation, and not the service's.
    """

    level: LevelResult
    cause: SaturationCause
    is_client_limit: bool = False


def find_saturation(levels: Sequence[LevelResult], *, closed_loop: bool) -> Saturation | None:
    """Return the lowest level with significant evidence of saturation, or None if there is none.

    The evidence is a growing queue, an error rate that depends on the load, or a throughput
    plateau.

    Args:
        levels: The measured levels, in ascending order.
        closed_loop: Whether the levels are concurrencies. Only then is a plateau evidence.
    """
    for index, level in enumerate(levels):
        if level.queue_growth:
            return Saturation(level, "queue", level.client_limited)
        if _has_overload_errors(level, levels[:index], levels[index + 1 :]):
            return Saturation(level, _get_dominant_error(level))
        if closed_loop and (saturation := _find_plateau(level, levels)):
            return saturation
    return None


def has_higher_error_rate(level: LevelResult, other_levels: Sequence[LevelResult]) -> bool:
    """Return whether `level` has a higher error rate than `other_levels` combined.

    This is a pooled two-proportion z-test. The difference must also exceed
    `MAX_TOLERATED_ERROR_RATE`.
    """
    count = level.requests
    other_count = sum(other.requests for other in other_levels)
    if not (count and other_count):
        return False
    rate = _get_error_rate(level)
    other_rate = (
        sum(_get_error_rate(other) * other.requests for other in other_levels) / other_count
    )
    pooled_rate = (rate * count + other_rate * other_count) / (count + other_count)
    variance = max(pooled_rate * (1 - pooled_rate), 0) * (1 / count + 1 / other_count)
    return rate - other_rate > max(MAX_TOLERATED_ERROR_RATE, _CRITICAL_Z * math.sqrt(variance))


def _get_error_rate(level: LevelResult) -> float:
    """Return the fraction of requests that got no answer."""
    return (level.refused.value or 0) + (level.failed.value or 0)


def _get_dominant_error(level: LevelResult) -> SaturationCause:
    timeout_rate = level.expired.value or 0
    rates: dict[SaturationCause, float] = {
        "refusals": level.refused.value or 0,
        "deadlines": timeout_rate,
        "failures": (level.failed.value or 0) - timeout_rate,
    }
    return max(rates, key=rates.__getitem__)


def _has_overload_errors(
    level: LevelResult, lower_levels: Sequence[LevelResult], higher_levels: Sequence[LevelResult]
) -> bool:
    """Return whether the errors at `level` are caused by load, and are not a background rate."""
    if lower_levels:
        return has_higher_error_rate(level, lower_levels)
    is_rejecting_or_timing_out = _get_dominant_error(level) != "failures"
    if not higher_levels:
        return is_rejecting_or_timing_out and _is_error_rate_above(level, _SINGLE_LEVEL_ERROR_RATE)
    if is_rejecting_or_timing_out and _get_error_rate(level) > _LOWEST_LEVEL_ERROR_RATE:
        return True
    # Otherwise, more load must add errors without adding much throughput.
    peak_throughput = max(other.throughput or 0 for other in higher_levels)
    return (
        _is_error_rate_above(level, MAX_TOLERATED_ERROR_RATE)
        and has_higher_error_rate(higher_levels[-1], [level])
        and peak_throughput < _SUBSTANTIAL_RATIO * (level.throughput or 0)
    )


def _is_error_rate_above(level: LevelResult, threshold: float) -> bool:
    """Run a one-proportion z-test of the error rate of `level` against `threshold`."""
    standard_error = math.sqrt(threshold * (1 - threshold) / max(level.requests, 1))
    return _get_error_rate(level) > threshold + _CRITICAL_Z * standard_error


def _find_plateau(level: LevelResult, levels: Sequence[LevelResult]) -> Saturation | None:
    """Return the saturation at `level`, if more concurrency adds latency or errors and no more."""
    peak_throughput = max(other.throughput or 0 for other in levels)
    peak_fraction = (level.throughput or 0) / (peak_throughput or math.inf)
    if peak_fraction < _MIN_QUEUED_PEAK_FRACTION:
        return None
    highest_level = levels[-1]
    most_efficient_level = max(levels, key=_compute_throughput_per_slot)
    is_at_peak = (
        peak_fraction >= _MIN_PEAK_FRACTION
        and highest_level.level >= _SUBSTANTIAL_RATIO * level.level
    )
    lower_levels = [other for other in levels if other.level < level.level]
    has_queue = has_latency_knee(level, lower_levels) or (
        _is_inefficient(level, most_efficient_level) and not _has_headroom(level, lower_levels)
    )
    if (is_at_peak or has_queue) and has_higher_error_rate(highest_level, [level]):
        return Saturation(level, _get_dominant_error(highest_level), level.client_limited)
    if has_queue or (is_at_peak and _has_higher_latency(highest_level, level)):
        is_caused_by_lag = is_slowdown_explained_by_lag(highest_level, most_efficient_level)
        return Saturation(level, "queue", is_caused_by_lag or level.client_limited)
    return None


def _is_inefficient(level: LevelResult, most_efficient_level: LevelResult) -> bool:
    """Return whether `level` is slower than `most_efficient_level`, and scales far worse."""
    peak_throughput_per_slot = _compute_throughput_per_slot(most_efficient_level)
    efficiency = _compute_throughput_per_slot(level) / peak_throughput_per_slot
    return efficiency < _MIN_SCALING_EFFICIENCY and _has_higher_latency(level, most_efficient_level)


def _has_headroom(level: LevelResult, lower_levels: Sequence[LevelResult]) -> bool:
    """Return whether `level` is well below the throughput that its `lower_levels` project.

    A server that batches slows down with each request in flight, long before it saturates. A line
    also fits a few noisy levels on both sides of a knee, so the throughput must still be growing.
    """
    throughput = level.throughput or 0
    for lower in lower_levels:
        is_far_below = 2 * lower.level <= level.level
        if is_far_below and throughput < _SUBSTANTIAL_RATIO * (lower.throughput or 0):
            return False
    throughput_limit = estimate_throughput_limit(lower_levels)
    if throughput_limit is None:
        return False
    return throughput < _MIN_QUEUED_PEAK_FRACTION * throughput_limit


def _compute_throughput_per_slot(level: LevelResult) -> float:
    """Return the throughput of a closed-loop `level`, divided by its concurrency."""
    return (level.throughput or 0) / level.level


def _has_higher_latency(level: LevelResult, other: LevelResult) -> bool:
    """Return whether the interval of the median latency of `level` is above that of `other`."""
    return (level.latency_p50.low or 0) > (other.latency_p50.high or math.inf)
