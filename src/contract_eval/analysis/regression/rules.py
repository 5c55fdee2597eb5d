"""The gate's limits, and the input and the outcome of each of its checks."""

from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from contract_eval.analysis.regression.results import ChangedDecision, ModelDifferences, Verdict
from contract_eval.errors import InputError

# The significance level of each one-sided test. At most five apply to a pair of models, so by the
# Bonferroni inequality their nominal family-wise false-alarm rate is 4%. `benchmarks/gate.py`
# measures the actual rate of the whole gate.
ALPHA = 0.008
# A larger observed decrease in accuracy or validity never passes, whether or not it is significant.
MAX_PASSING_DROP = 0.05
TOLERANCE = 1e-9  # so that a value exactly at its limit passes despite floating-point error
_SHARE_LIMITS = ("max_accuracy_drop", "max_left_out")


class GateRules(msgspec.Struct, frozen=True, kw_only=True):
    """The user's limits. None leaves a limit unset.

    Setting `max_regressions` or `max_accuracy_drop` replaces the statistical tests, except that
    of validity. The two ratios add checks.

    Attributes:
        max_regressions: The most decisions that may regress, or change without a gold label.
        max_accuracy_drop: The largest decrease in accuracy, where 0.02 is two points.
        max_cost_ratio: The largest ratio of new to old mean cost.
        max_latency_ratio: The largest ratio of new to old median latency.
        max_left_out: The largest share of the old model's decisions that may go uncompared.
    """

    max_regressions: int | None = None
    max_accuracy_drop: float | None = None
    max_cost_ratio: float | None = None
    max_latency_ratio: float | None = None
    max_left_out: float | None = None

    def __post_init__(self) -> None:
        """Raise `InputError` for a limit that is negative, non-numeric, or a share of 1 or more."""
        for name, limit in msgspec.structs.asdict(self).items():
            if limit is None:
                continue
            if not (isinstance(limit, int | float) and limit >= 0):
                raise InputError(f"{name} is {limit!r}: give a number, 0 or more")
            if name in _SHARE_LIMITS and limit >= 1:
                raise InputError(
                    f"{name} is {limit:g}, which nothing could exceed: give a share, such as "
                    f"{limit / 100:g}"
                )


@dataclass(frozen=True)
class CheckContext:
    """The input of every check.

    Attributes:
        rules: The user's limits.
        differences: How the two models differ.
        alpha: The significance level of each test.
        has_fresh_pair: Whether any pair of the comparison has a new reply that is not reused.
    """

    rules: GateRules
    differences: ModelDifferences
    alpha: float
    has_fresh_pair: bool

    @property
    def uses_default_tests(self) -> bool:
        """Whether no limit replaces the statistical tests."""
        return self.rules.max_regressions is None and self.rules.max_accuracy_drop is None

    @property
    def has_gold(self) -> bool:
        """Whether any compared decision has a gold label."""
        return self.differences.new.accuracy is not None

    @property
    def adverse_changes(self) -> list[ChangedDecision]:
        """The decisions that regressed, or changed without a gold label."""
        return [change for change in self.differences.changes if change.counts_against]


class CheckOutcome(NamedTuple):
    """The verdict of one check, with a sentence that explains it."""

    verdict: Verdict
    reason: str

    @classmethod
    def from_limit(cls, is_met: bool, reason: str) -> CheckOutcome:
        """Return the outcome of a fixed limit, which is never inconclusive."""
        return cls("passed" if is_met else "failed", reason)
