"""Tests of whether the client, and not the service, caused the limit that a load level shows.

Client lag can only increase the measured times. It therefore never invalidates a level that meets
its target, and invalidates a limit only if it is large enough to explain it.
"""

import math

import numpy as np

from contract_eval.analysis.load.results import LevelResult
from contract_eval.analysis.load.throughput import (
    MAX_TOLERATED_ERROR_RATE,
    compute_mean_concurrency,
)
from contract_eval.analysis.load.timeline import RequestTimeline
from contract_eval.analysis.recommendation.notes import is_client_limited

# A request waits for the event loop when it is sent, and again when its response is read.
DELAYS_PER_REQUEST = 2
# A closed loop that sustains less than this fraction of its concurrency is limited by the client.
_MIN_CONCURRENCY_FRACTION = 0.8
# So is an open loop whose requests are late by this fraction of its window.
_MAX_SEND_DELAY_FRACTION = 0.2


def measure_client_lag(timeline: RequestTimeline, loop_lag: float, *, closed_loop: bool) -> float:
    """Return the p99 `loop_lag`, or an open loop's p99 send delay if that is higher, in seconds."""
    if closed_loop or not timeline.is_measured.any():
        return loop_lag
    return max(float(np.quantile(timeline.send_delay[timeline.is_measured], 0.99)), loop_lag)


def has_material_lag(level: LevelResult) -> bool:
    """Return whether the client's lag is a considerable part of the median latency of `level`."""
    median_latency = level.latency_p50.value
    return median_latency is not None and is_client_limited(level.client_lag, median_latency)


def is_concurrency_unsustained(timeline: RequestTimeline, concurrency: float) -> bool:
    """Return whether the client failed to keep a closed loop's `concurrency` in flight."""
    # A worker pauses after a rejection, and any immediate error leaves it mostly between requests.
    is_error = ~(timeline.is_answered | timeline.is_timed_out)
    if timeline.is_rejected.any() or is_error.sum() > MAX_TOLERATED_ERROR_RATE * len(is_error):
        return False
    expected_concurrency = min(concurrency, len(timeline.is_measured))
    measured_concurrency = compute_mean_concurrency(timeline) or math.inf
    return measured_concurrency < _MIN_CONCURRENCY_FRACTION * expected_concurrency


def is_schedule_missed(timeline: RequestTimeline) -> bool:
    """Return whether an open loop sent so late that the service did not see its arrival rate."""
    scheduled_at = timeline.scheduled_at[timeline.is_measured]
    if len(scheduled_at) < 2:
        return False
    send_delay = np.quantile(timeline.send_delay[timeline.is_measured], 0.99)
    return bool(send_delay > _MAX_SEND_DELAY_FRACTION * np.ptp(scheduled_at))


def is_miss_explained_by_lag(level: LevelResult, *, is_on_time_without_lag: bool) -> bool:
    """Return whether `level` is late or has a growing queue, and would be neither without lag.

    Args:
        level: The measured level.
        is_on_time_without_lag: Whether the level meets its target once the lag is subtracted.
    """
    if not (has_material_lag(level) and (level.is_late or level.queue_growth)):
        return False
    if level.queue_growth:
        latency_increase = level.queue_growth * (level.seconds or 0)
        return latency_increase <= DELAYS_PER_REQUEST * level.client_lag
    return is_on_time_without_lag


def is_slowdown_explained_by_lag(level: LevelResult, reference: LevelResult) -> bool:
    """Return whether additional lag explains why `level` is slower than the `reference` level."""
    latency_increase = (level.latency_mean.value or 0) - (reference.latency_mean.value or 0)
    lag_increase = level.client_lag - reference.client_lag
    return has_material_lag(level) and latency_increase <= lag_increase
