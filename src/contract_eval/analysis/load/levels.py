"""Computation of one load level's metrics from its recorded attempts."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from contract_eval.analysis.inputs.attempt_totals import AttemptTotals
from contract_eval.analysis.load.client_limits import (
    DELAYS_PER_REQUEST,
    is_concurrency_unsustained,
    is_miss_explained_by_lag,
    is_schedule_missed,
    measure_client_lag,
)
from contract_eval.analysis.load.results import MIN_ON_TIME_FRACTION, LevelResult
from contract_eval.analysis.load.throughput import (
    compute_arrival_rate,
    compute_mean_concurrency,
    estimate_closed_loop_throughput,
    estimate_open_loop_throughput,
    estimate_queue_growth,
)
from contract_eval.analysis.load.timeline import RequestTimeline
from contract_eval.analysis.metrics.resources import build_cost, summarize_failures
from contract_eval.analysis.results import Cost, Estimate
from contract_eval.designs.load import LoadDesign
from contract_eval.providers.streaming import TokenTiming, is_buffered_stream
from contract_eval.stats.clustered import ClusteredSample
from contract_eval.stats.estimate import UNKNOWN
from contract_eval.stats.kernels import Array
from contract_eval.store.manifest import DataEntry, LoadLevel
from contract_eval.store.records import Attempt

# Consecutive requests wait in the same queue, so times use a non-overlapping block bootstrap.
_BLOCK_COUNT = 100
# The mean latency uses batch means. Longer blocks average out the queue's periodic waits.
_BATCH_COUNT = 10


def measure_level(
    data: DataEntry, recipe: LoadDesign, entry: LoadLevel, all_attempts: Sequence[Attempt]
) -> LevelResult:
    """Compute the metrics of one level.

    Args:
        data: The dataset, for its gold labels.
        recipe: The parameters of the load test.
        entry: The level's entry in the manifest.
        all_attempts: The level's attempts, including the warm-up, in the order of sending.
    """
    warmup_count = entry.warmup
    if warmup_count is None:
        warmup_count = recipe.count_warmup_requests(entry.value)
    timeline = RequestTimeline(all_attempts, warmup_count)
    attempts = all_attempts[warmup_count:]
    is_answered = timeline.is_answered[warmup_count:]
    is_rejected = timeline.is_rejected[warmup_count:]
    is_timed_out = timeline.is_timed_out[warmup_count:]
    is_valid = np.array([attempt.status == "ok" for attempt in attempts], bool)

    # An open loop measures from the scheduled send time, which avoids coordinated omission.
    send_delay = 0.0 if recipe.is_closed_loop else timeline.send_delay[warmup_count:]
    elapsed = timeline.latency[warmup_count:]
    latency = np.where(is_answered | is_timed_out, elapsed + send_delay, np.nan)
    latency_target = recipe.latency_target or math.inf
    is_on_time = is_valid & (latency <= latency_target)
    first_token_time = np.array([attempt.first_token for attempt in attempts], float) + send_delay
    token_timings = [_get_token_timing(attempt) for attempt in attempts]
    inter_token_time = np.array([timing.inter_token for timing in token_timings], float)
    longest_gap = np.array([timing.longest_gap for timing in token_timings], float)

    if recipe.is_closed_loop:
        is_load_incomplete = is_concurrency_unsustained(timeline, entry.value)
        queue_growth = 0.0
        throughput = estimate_closed_loop_throughput(timeline)
    else:
        is_load_incomplete = is_schedule_missed(timeline)
        queue_growth = estimate_queue_growth(timeline)
        throughput = estimate_open_loop_throughput(timeline, queue_growth)
    goodput = None
    if recipe.latency_target and throughput is not None:
        goodput = throughput * int(is_on_time.sum()) / max(int(is_answered.sum()), 1)

    request_count = len(attempts)
    blocks = _split_into_blocks(request_count, _BLOCK_COUNT)
    contracts = ClusteredSample([attempt.contract for attempt in attempts])
    totals = AttemptTotals()
    totals.add_attempts(attempts)
    client_lag = measure_client_lag(timeline, entry.loop_lag.p99, closed_loop=recipe.is_closed_loop)
    level = LevelResult(
        level=entry.value,
        characters=entry.band,
        requests=request_count,
        seconds=float(np.ptp(timeline.scheduled_at[warmup_count:])) if attempts else None,
        offered=None if recipe.is_closed_loop else compute_arrival_rate(timeline),
        in_flight=compute_mean_concurrency(timeline),
        throughput=throughput,
        goodput=goodput,
        on_time=blocks.estimate_rate(is_on_time) if recipe.latency_target else UNKNOWN,
        queue_growth=queue_growth,
        latency_mean=_split_into_blocks(request_count, _BATCH_COUNT).estimate_mean(latency),
        latency_p50=blocks.estimate_quantile(latency, 0.5),
        latency_p95=blocks.estimate_quantile(latency, 0.95),
        latency_p99=blocks.estimate_quantile(latency, 0.99),
        first_token_p50=blocks.estimate_quantile(first_token_time, 0.5),
        first_token_p95=blocks.estimate_quantile(first_token_time, 0.95),
        inter_token_p50=blocks.estimate_quantile(inter_token_time, 0.5),
        inter_token_p95=blocks.estimate_quantile(inter_token_time, 0.95),
        longest_gap_p95=blocks.estimate_quantile(longest_gap, 0.95),
        output_rate=blocks.estimate_quantile(1 / inter_token_time, 0.5),
        phases=totals.compute_mean_phases(),
        refused=blocks.estimate_rate(is_rejected),
        failed=blocks.estimate_rate(~is_answered & ~is_rejected),
        expired=blocks.estimate_rate(is_timed_out),
        failures=summarize_failures([totals]),
        validity=contracts.estimate_rate(is_valid, is_answered),
        accuracy=_estimate_accuracy(data, attempts, is_answered, contracts),
        cost=_sum_costs(attempts, totals),
        cached_share=_compute_cached_fraction(totals),
        loop_lag=entry.loop_lag,
        client_lag=client_lag,
        client_limited=is_load_incomplete,
    )
    latency_without_lag = latency - DELAYS_PER_REQUEST * client_lag
    on_time_count = (is_valid & (latency_without_lag <= latency_target)).sum()
    is_on_time_without_lag = bool(on_time_count >= MIN_ON_TIME_FRACTION * request_count)
    if is_miss_explained_by_lag(level, is_on_time_without_lag=is_on_time_without_lag):
        return replace(level, client_limited=True)
    return level


def _split_into_blocks(request_count: int, block_count: int) -> ClusteredSample:
    """Return a sample whose clusters are `block_count` runs of consecutive requests."""
    return ClusteredSample([index * block_count // request_count for index in range(request_count)])


def _get_token_timing(attempt: Attempt) -> TokenTiming:
    """Return the recorded token timing, or derive it for format 1, which recorded only the TTFT."""
    if attempt.pace:
        return attempt.pace
    if not (attempt.first_token and attempt.usage):
        return TokenTiming()
    generation_seconds = (attempt.latency or 0) - attempt.first_token
    token_count = attempt.usage.output - attempt.usage.reasoning
    if token_count <= 0 or is_buffered_stream(attempt.first_token, generation_seconds):
        return TokenTiming()
    return TokenTiming(inter_token=generation_seconds / token_count)


def _estimate_accuracy(
    data: DataEntry, attempts: Sequence[Attempt], is_answered: Array, contracts: ClusteredSample
) -> Estimate:
    correct_counts = []
    labelled_counts = []
    for attempt in attempts:
        gold = data.contracts[attempt.contract].gold
        correct_counts.append(len(gold.items() & attempt.labels.items()))
        labelled_counts.append(len(gold))
    return contracts.estimate_rate(correct_counts, is_answered * np.array(labelled_counts))


def _sum_costs(attempts: Sequence[Attempt], totals: AttemptTotals) -> Cost:
    known_costs = [attempt.cost for attempt in attempts if attempt.cost is not None]
    return build_cost(math.fsum(known_costs), len(attempts) - len(known_costs), totals.cost_bases)


def _compute_cached_fraction(totals: AttemptTotals) -> float | None:
    input_tokens, _output_tokens, _reasoning_tokens, cached_tokens = totals.tokens.tolist()
    return cached_tokens / input_tokens if input_tokens else None
