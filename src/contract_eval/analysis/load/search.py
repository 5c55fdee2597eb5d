"""Exponential search and bisection for the highest arrival rate that meets a latency target."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from contract_eval.analysis.load.results import LevelResult
from contract_eval.analysis.load.saturation import has_higher_error_rate

# The search ends when the failing rate is at most this multiple of the passing rate.
_CONVERGENCE_RATIO = 1.1
# A lower rate has helped if its median latency is below this fraction of the next rate's.
_IMPROVED_LATENCY_FRACTION = 0.95
_MAX_HALVINGS = 3
_MAX_DOUBLINGS = 12


class RateBracket(NamedTuple):
    """The levels on either side of the highest rate that meets the latency target.

    Attributes:
        passing: The level below `failing`, or the highest level if none fails.
        failing: The lowest level that misses the target.
    """

    passing: LevelResult | None
    failing: LevelResult | None


def find_bracket(levels: Sequence[LevelResult]) -> RateBracket:
    """Return the bracket among ascending `levels`."""
    passing = None
    for level in levels:
        if not level.meets_target:
            return RateBracket(passing, failing=level)
        passing = level
    return RateBracket(passing, failing=None)


def choose_next_rate(levels: Sequence[LevelResult], initial_rates: Sequence[float]) -> float | None:
    """Return the next rate to measure, in requests per second, or None if the search is finished.

    The rate is doubled or halved until one level passes and one fails. That bracket is then
    bisected at its geometric mean, rounded to three significant digits.

    Args:
        levels: The levels measured so far, in ascending order.
        initial_rates: The rates that the user specified. They bound the doubling and halving.
    """
    passing, failing = find_bracket(levels)
    if passing and failing:
        if failing.level <= _CONVERGENCE_RATIO * passing.level:
            return None
        return float(f"{math.sqrt(passing.level * failing.level):.3g}")
    if passing and passing.level < max(initial_rates) * 2**_MAX_DOUBLINGS:
        return 2 * passing.level
    if failing and failing.level > min(initial_rates) / 2**_MAX_HALVINGS:
        return failing.level / 2 if _can_lower_rate_help(levels) else None
    return None


def _can_lower_rate_help(levels: Sequence[LevelResult]) -> bool:
    """Return False if the two lowest `levels` have the same latency and error rate."""
    if len(levels) < 2 or levels[0].queue_growth or levels[0].client_limited:
        return True
    lowest_level, second_level = levels[:2]
    if lowest_level.latency_p50.value is None:
        return True
    latency_threshold = _IMPROVED_LATENCY_FRACTION * (second_level.latency_p50.low or 0)
    is_faster = (lowest_level.latency_p50.high or math.inf) < latency_threshold
    return is_faster or has_higher_error_rate(second_level, [lowest_level])
