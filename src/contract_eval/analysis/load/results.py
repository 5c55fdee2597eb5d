"""The typed results of a load test."""

from typing import Literal

from contract_eval.analysis.results import Cost, Estimate, FailureCount, Note
from contract_eval.analysis.results.base import ResultStruct
from contract_eval.designs.load import LengthBand, LoadDesign
from contract_eval.store.manifest import LoopLag

# Growing latency; HTTP 429, 503 or 529; timeouts; or other errors.
SaturationCause = Literal["queue", "refusals", "deadlines", "failures"]

# A level meets the latency target if this fraction of its requests gets a valid answer within it.
MIN_ON_TIME_FRACTION = 0.95


class LevelResult(ResultStruct, frozen=True):
    """The metrics of one load level, excluding its warm-up. Times are in seconds.

    Latency covers answers and timeouts. In an open loop, latency and time to first token (TTFT) are
    measured from the scheduled send time.

    Attributes:
        level: Concurrent requests in a closed loop, or requests per second in an open loop.
        characters: The range of contract lengths, if the contracts are split by length.
        requests: The number of measured requests.
        seconds: The duration of the window in which they were sent.
        offered: The arrival rate that an open loop actually scheduled, per second.
        in_flight: The mean number of concurrent requests.
        throughput: Answers per second.
        goodput: Valid answers within the latency target, per second.
        on_time: The fraction of requests that got a valid answer within the latency target.
        queue_growth: The increase in latency per second, or 0 if it is not significant.
        latency_mean: The mean latency.
        latency_p50: The median latency.
        latency_p95: The 95th percentile of latency.
        latency_p99: The 99th percentile of latency.
        first_token_p50: The median TTFT.
        first_token_p95: The 95th percentile of TTFT.
        inter_token_p50: The median of each reply's mean time per output token (TPOT).
        inter_token_p95: The 95th percentile of TPOT.
        longest_gap_p95: The 95th percentile of each reply's longest wait for a token.
        output_rate: The median output tokens per second of a reply.
        phases: The mean duration of each phase of a request.
        refused: The fraction of requests that were rejected with HTTP 429, 503 or 529.
        failed: The fraction of requests that got no answer for any other reason.
        expired: The fraction of requests that timed out, which is part of `failed`.
        failures: The failures, by cause.
        validity: The fraction of answers that are valid.
        accuracy: The accuracy of the answers. An invalid answer is incorrect.
        cost: The cost of the measured requests.
        cached_share: The fraction of input tokens that were read from a cache.
        loop_lag: The lag of the client's event loop.
        client_lag: The p99 of that lag, or of an open loop's send delay if that is higher.
        client_limited: Whether the client failed to offer the load, or its lag can explain why the
            level looks saturated or misses the latency target.
    """

    level: float
    characters: LengthBand | None
    requests: int
    seconds: float | None
    offered: float | None
    in_flight: float | None
    throughput: float | None
    goodput: float | None
    on_time: Estimate
    queue_growth: float
    latency_mean: Estimate
    latency_p50: Estimate
    latency_p95: Estimate
    latency_p99: Estimate
    first_token_p50: Estimate
    first_token_p95: Estimate
    inter_token_p50: Estimate
    inter_token_p95: Estimate
    longest_gap_p95: Estimate
    output_rate: Estimate
    phases: dict[str, float] | None
    refused: Estimate
    failed: Estimate
    expired: Estimate
    failures: tuple[FailureCount, ...]
    validity: Estimate
    accuracy: Estimate
    cost: Cost
    cached_share: float | None
    loop_lag: LoopLag
    client_lag: float
    client_limited: bool

    @property
    def is_late(self) -> bool:
        """Whether there is a latency target, and too few requests got a valid answer within it."""
        return self.on_time.value is not None and self.on_time.value < MIN_ON_TIME_FRACTION

    @property
    def meets_target(self) -> bool:
        """Whether the service met the latency target at this load, with no growing queue."""
        is_measured = self.on_time.value is not None and not self.client_limited
        return is_measured and not (self.is_late or self.queue_growth)


class ModelLoadResult(ResultStruct, frozen=True):
    """One model's load curve.

    Attributes:
        simulated: Whether the model is simulated.
        levels: The measured levels, in ascending order within each length band.
        saturates_at: The lowest level at which the service is saturated, or None if none is.
        at_or_below: Whether `saturates_at` is the lowest level, so that the limit may be lower.
        saturation_cause: How the saturation shows.
        highest_rate: The highest open-loop level that meets the latency target.
        dead_at: A level at which the service gave no answer.
        finding: A description of the curve, as a clause whose subject is the model.
        cost: The cost of every attempt, including warm-ups and unfinished levels.
        characters: The range of contract lengths, if this is the result of one length band.
        by_length: Each band's result, if the contracts are split by length. The saturation fields
            and `highest_rate` are then those of the band with the lowest capacity.
    """

    simulated: bool
    levels: tuple[LevelResult, ...]
    saturates_at: float | None
    at_or_below: bool
    saturation_cause: SaturationCause | None
    highest_rate: float | None
    dead_at: float | None
    finding: str
    cost: Cost
    characters: LengthBand | None = None
    by_length: tuple[ModelLoadResult, ...] = ()


class LoadResults(ResultStruct, frozen=True):
    """The results of a load test, as printed by `load --json`.

    Attributes:
        complete: Whether every level has been measured, and any search has finished.
        notes: Caveats about the measurements.
        data: The name of the dataset.
        recipe: The parameters of the test.
        models: Each model's load curve, by name.
        started: The Unix time at which the first invocation started.
    """

    complete: bool
    notes: tuple[Note, ...]
    data: str
    recipe: LoadDesign
    models: dict[str, ModelLoadResult]
    started: float | None

    @property
    def meets_target(self) -> bool:
        """Whether every model meets the latency target at some level. True if there is none."""
        if self.recipe.latency_target is None:
            return True
        curves = [curve for model in self.models.values() for curve in model.by_length or [model]]
        return all(any(level.meets_target for level in curve.levels) for curve in curves)
