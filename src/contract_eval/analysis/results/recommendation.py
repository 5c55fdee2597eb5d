"""Result types for the model recommendation."""

from typing import Literal

import msgspec

from contract_eval.analysis.results.base import ResultStruct
from contract_eval.errors import InputError
from contract_eval.stats.estimate import Estimate


class Requirements(ResultStruct, frozen=True, kw_only=True):
    """The user's limits on the recommended model.

    Attributes:
        margin: The accuracy that may be traded for a lower cost, where 0.02 is two points. If
            errors have costs, it is a share of the maximum loss.
        min_accuracy: The lowest acceptable accuracy, from 0 to 1.
        max_cost: The highest acceptable cost, in USD per contract.
        max_latency: The highest acceptable median latency, in seconds.
        min_stability: The lowest acceptable share of the repeated decisions that have the same
            valid answer in every reply, from 0 to 1.
    """

    margin: float = 0.02
    min_accuracy: float | None = None
    max_cost: float | None = None
    max_latency: float | None = None
    min_stability: float | None = None

    @property
    def has_limits(self) -> bool:
        """Whether any limit other than the margin is set."""
        has_maximum = self.max_cost is not None or self.max_latency is not None
        return has_maximum or bool(self.min_accuracy or self.min_stability)

    def __post_init__(self) -> None:
        """Raise `InputError` for a limit that is negative, not a number, or a share above 1."""
        for name in self.__struct_fields__:
            limit = getattr(self, name)
            if limit is None:
                continue
            if not (isinstance(limit, int | float) and limit >= 0):
                raise InputError(f"{name} is {limit!r}: give a number, 0 or more")
            if name in ("margin", "min_accuracy", "min_stability") and limit > 1:
                raise InputError(f"{name} is {limit:g}: give a share, such as {limit / 100:g}")


class RunnerUp(ResultStruct, frozen=True):
    """The effect per 1,000 contracts of using the runner-up instead of the recommended model.

    Attributes:
        model: The runner-up's name.
        saves: The USD saved, which may be negative.
        gains: The additional correct decisions, or the loss avoided if errors have costs. It may be
            negative.
    """

    model: str
    saves: float | None
    gains: Estimate


class BreakEven(ResultStruct, frozen=True):
    """The miss cost of one label at which the two leading models have equal loss.

    Attributes:
        label: The label whose miss cost is varied, with all other costs fixed.
        miss_cost: The break-even value.
        better_below: The model with the lower loss below that value.
        better_above: The model with the lower loss above it.
    """

    label: str
    miss_cost: float
    better_below: str
    better_above: str


class Recommendation(ResultStruct, frozen=True):
    """The qualifying model that is most likely to be the right choice.

    The right choice is the cheapest model within the margin of the best, among those that meet the
    requirements. The best is the most accurate, or has the lowest loss if errors have costs.

    Attributes:
        model: The recommended model. It is None if no model qualifies, or while any model's
            baseline has pending trials.
        supported: Whether its probability is at least 95%, and every model could be ranked.
        reason: The `sentences` and the `warnings`, joined.
        requirements: The limits that were applied.
        runner_up: The next most probable model.
        unchanged: The model's stability: the share of its decisions with one answer in every reply.
        more_contracts: Approximately how many more contracts would settle the choice.
        beats_commonest_label: Whether any model is better than the majority-class baseline.
        break_even: The miss costs at which the order of the two leading models would reverse.
        sentences: The choice and its probability, the runner-up, and what would settle the choice.
        more_labels: Replaces `more_contracts` where reviewing more labels could settle the choice.
        probabilities: For each qualifying model, the probability that it is the right choice, in
            descending order. The sum is below 1 if it is uncertain which models meet a limit.
        metric: The field of `BaselineResult` on which the models were compared.
        scores: That metric for each ranked model, on the decisions that all of them share.
        costs: Each ranked model's USD per contract, on the contracts that are priced for all.
        more_stable_model: A model that scores about as well as the recommended one, and changes
            its answers significantly less often.
        warnings: Sentences on `more_stable_model`, and on the models that were excluded.
    """

    model: str | None
    supported: bool
    reason: str
    requirements: Requirements
    runner_up: RunnerUp | None = None
    unchanged: Estimate | None = None
    more_contracts: int | None = None
    beats_commonest_label: bool | None = None
    break_even: tuple[BreakEven, ...] = ()
    sentences: tuple[str, ...] = ()
    more_labels: int | None = None
    probabilities: dict[str, float] = msgspec.field(default_factory=dict)
    metric: Literal["accuracy", "loss_per_contract"] = "accuracy"
    scores: dict[str, Estimate] = msgspec.field(default_factory=dict)
    costs: dict[str, Estimate] = msgspec.field(default_factory=dict)
    more_stable_model: str | None = None
    warnings: tuple[str, ...] = ()
