"""A test for the knee of a closed loop's latency curve, where requests begin to queue.

A service with a fixed number of slots has a constant latency up to that concurrency. One that
batches requests slows down gradually. Both are linear in the concurrency, so latency above the
line through the lower levels is time spent in a queue.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from contract_eval.analysis.load.results import LevelResult

# One-sided, at 0.6%. Only the few levels that are near the peak throughput are tested.
_CRITICAL_Z = 2.5
# A smaller relative increase is treated as drift. One request too many for 15 slots adds 6.7%.
_MIN_LATENCY_INCREASE = 0.03
_MIN_STANDARD_ERROR = 1e-6  # seconds; keeps the regression weights finite


class _MeanLatency(NamedTuple):
    """A mean latency in seconds, with its squared standard error."""

    value: float
    variance: float


class _LatencyTrend(NamedTuple):
    """A line of mean latency against concurrency, with its `prediction` at one concurrency."""

    prediction: _MeanLatency
    slope: float
    slope_variance: float


def has_latency_knee(level: LevelResult, lower_levels: Sequence[LevelResult]) -> bool:
    """Return whether the mean latency of `level` is above the trend of its `lower_levels`."""
    lower_levels = [lower for lower in lower_levels if _get_mean_latency(lower)]
    if not lower_levels:
        return False
    if len(lower_levels) == 1:
        return _is_above(level, _scale_by_median(lower_levels[0], level))
    return _is_above(level, _fit_trend(lower_levels, level.level).prediction)


def estimate_throughput_limit(levels: Sequence[LevelResult]) -> float | None:
    """Return the answers per second that a gradually slowing service approaches.

    By Little's law, a latency of a + b × concurrency gives a throughput that approaches 1 / b.
    The result is None unless `levels` have a significant slope b.
    """
    levels = [level for level in levels if _get_mean_latency(level)]
    if len(levels) < 2:
        return None
    trend = _fit_trend(levels, levels[-1].level)
    return 1 / trend.slope if trend.slope > _CRITICAL_Z * math.sqrt(trend.slope_variance) else None


def compute_latency_increase(level: LevelResult, reference: LevelResult) -> float | None:
    """Return the relative increase in mean latency over `reference`, if it is significant."""
    expected = _get_mean_latency(reference)
    if expected is None or not _is_above(level, expected):
        return None
    return (level.latency_mean.value or 0) / expected.value - 1


def _get_mean_latency(level: LevelResult) -> _MeanLatency | None:
    mean = level.latency_mean
    if not mean.value or mean.low is None or mean.high is None:
        return None
    standard_error = (mean.high - mean.low) / (2 * NormalDist().inv_cdf(0.975))
    return _MeanLatency(mean.value, max(standard_error, _MIN_STANDARD_ERROR) ** 2)


def _is_above(level: LevelResult, expected: _MeanLatency | None) -> bool:
    """Run a one-sided z-test of the mean latency of `level` against `expected`."""
    observed = _get_mean_latency(level)
    if observed is None or expected is None:
        return False
    margin_of_error = _CRITICAL_Z * math.sqrt(observed.variance + expected.variance)
    min_increase = max(margin_of_error, _MIN_LATENCY_INCREASE * expected.value)
    return observed.value - expected.value > min_increase


def _fit_trend(levels: Sequence[LevelResult], concurrency: float) -> _LatencyTrend:
    """Fit a line to the mean latencies of `levels` by weighted least squares.

    The prediction at `concurrency` allows for drift between levels, which are measured at
    different times. Its variance is the DerSimonian-Laird estimate from the residuals.
    """
    latencies, variances = np.array([_get_mean_latency(level) for level in levels]).T
    weights = 1 / variances
    concurrencies = np.array([level.level for level in levels])
    mean_concurrency = np.average(concurrencies, weights=weights)
    mean_latency = np.average(latencies, weights=weights)
    offsets = concurrencies - mean_concurrency
    slope_variance = 1 / np.sum(weights * offsets**2)
    slope = max(np.sum(weights * offsets * latencies) * slope_variance, 0)

    drift_variance = 0.0
    if degrees_of_freedom := len(levels) - 2:
        residuals = latencies - mean_latency - slope * offsets
        leverages = weights * (1 / weights.sum() + offsets**2 * slope_variance)
        excess_dispersion = max(np.sum(weights * residuals**2) - degrees_of_freedom, 0)
        drift_variance = excess_dispersion / np.sum(weights * (1 - leverages))

    distance = concurrency - mean_concurrency
    variance = 1 / weights.sum() + distance**2 * slope_variance + drift_variance
    prediction = _MeanLatency(mean_latency + slope * distance, variance)
    return _LatencyTrend(prediction, slope, slope_variance)


def _scale_by_median(lower_level: LevelResult, level: LevelResult) -> _MeanLatency | None:
    """Predict the mean latency of `level` from one `lower_level`, which gives no slope.

    A gradual slowdown raises the median as much as the mean. A short queue delays a minority of
    the requests, and raises only the mean.
    """
    mean = _get_mean_latency(lower_level)
    lower_median, median = lower_level.latency_p50.value, level.latency_p50.value
    if not (mean and lower_median and median):
        return None
    ratio = max(median / lower_median, 1)
    return _MeanLatency(ratio * mean.value, ratio**2 * mean.variance)
