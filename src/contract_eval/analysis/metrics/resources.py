"""Totals without intervals: progress, cost, tokens, latency and failures."""

import math
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from contract_eval.analysis.inputs.attempt_totals import AttemptTotals, FailureKey
from contract_eval.analysis.inputs.design_answers import DesignAnswers
from contract_eval.analysis.results import Cost, FailureCount, Latency, Progress, Tokens
from contract_eval.analysis.results.resources import QUANTILES
from contract_eval.causes import Cause
from contract_eval.stats import intervals
from contract_eval.store.outcomes import INVALID, VALID, DesignOutcomes

_EXPLANATIONS_BY_CAUSE = {str(cause): cause.explanation for cause in Cause}
# For a cause that is not a `Cause`, as in imported results.
_EXPLANATIONS_BY_STATUS = {
    "invalid": "the reply was not valid",
    "error": "the attempt gave no answer",
}


def count_progress(designs: Collection[DesignOutcomes]) -> Progress:
    """Count the valid, invalid and pending trials of `designs`."""
    valid_count = sum(outcomes.state.count(VALID) for outcomes in designs)
    invalid_count = sum(outcomes.state.count(INVALID) for outcomes in designs)
    pending_count = sum(outcomes.pending_count for outcomes in designs)
    return Progress(
        planned=valid_count + invalid_count + pending_count,
        valid=valid_count,
        invalid=invalid_count,
        pending=pending_count,
    )


def sum_costs(
    designs: Collection[DesignAnswers], extra_costs: Collection[float | None] = ()
) -> Cost:
    """Sum the cost of every attempt in `designs`, plus `extra_costs` (USD, or None if unknown)."""
    design_usd = [math.fsum(design.outcomes.usd) for design in designs]
    unpriced_count = sum(int(np.sum(design.outcomes.unpriced_counts)) for design in designs)
    return build_cost(
        usd=math.fsum([*design_usd, *filter(None, extra_costs)]),
        unknown_attempts=unpriced_count + list(extra_costs).count(None),
        bases=(basis for design in designs for basis in design.totals.cost_bases),
    )


def build_cost(usd: float, unknown_attempts: int, bases: Iterable[str | None]) -> Cost:
    """Build a `Cost`, whose amount is None if `usd` is 0 and some attempts are unpriced.

    Args:
        usd: The sum of the known costs.
        unknown_attempts: The number of attempts whose cost is unknown.
        bases: The cost bases of the attempts, with duplicates and None allowed.
    """
    return Cost(
        usd=None if unknown_attempts and not usd else usd,
        unknown_attempts=unknown_attempts,
        bases=tuple(sorted(set(filter(None, bases)))),
    )


def summarize_failures(all_totals: Collection[AttemptTotals]) -> tuple[FailureCount, ...]:
    """Group the failed attempts of `all_totals` by status and cause, most frequent first."""
    counts = sum((totals.failure_counts for totals in all_totals), Counter[FailureKey]())
    return tuple(
        _summarize_failure(key, count, all_totals) for key, count in _sort_by_frequency(counts)
    )


def summarize_latency(design: DesignAnswers) -> Latency | None:
    """Summarize the latency distribution of `design`, or return None if none was measured."""
    latencies = design.matrix.trials.latency
    sorted_latencies = np.sort(latencies[~np.isnan(latencies)])
    if not sorted_latencies.size:
        return None
    return Latency(
        replies=len(sorted_latencies),
        mean=float(sorted_latencies.mean()),
        quantiles={
            f"p{percentile}": intervals.interpolate_quantile(sorted_latencies, percentile / 100)
            for percentile in QUANTILES
        },
        phases=design.totals.compute_mean_phases(),
    )


def summarize_tokens(totals: AttemptTotals, *, is_imported: bool) -> Tokens | None:
    """Return the token counts in `totals`, or None if no attempt reported input tokens.

    Args:
        totals: The totals over the attempts.
        is_imported: Whether they come from a predictions file. Those often omit cache usage, so
            zero cached tokens then means unknown.
    """
    input_tokens, output_tokens, reasoning_tokens, cached_tokens = totals.tokens.tolist()
    if not input_tokens:
        return None
    is_cache_usage_known = cached_tokens or not is_imported
    return Tokens(
        input=input_tokens,
        output=output_tokens,
        reasoning=reasoning_tokens,
        cached_share=cached_tokens / input_tokens if is_cache_usage_known else None,
    )


def _summarize_failure(
    key: FailureKey, count: int, all_totals: Collection[AttemptTotals]
) -> FailureCount:
    message_counts = sum((totals.failure_messages[key] for totals in all_totals), Counter[str]())
    messages = dict(_sort_by_frequency(message_counts))
    costs = [cost for totals in all_totals for cost in totals.failure_costs[key]]
    return FailureCount(
        kind=key.status,
        cause=key.cause,
        count=count,
        explanation=_EXPLANATIONS_BY_CAUSE.get(key.cause, _EXPLANATIONS_BY_STATUS[key.status]),
        example=next(iter(messages), None),
        messages=messages,
        cost=build_cost(math.fsum(filter(None, costs)), costs.count(None), bases=()),
    )


def _sort_by_frequency[Key: (str, FailureKey)](counts: Counter[Key]) -> list[tuple[Key, int]]:
    """Sort by descending count and then by key, so that insertion order has no effect."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))
