"""The result type of a policy that combines models."""

from typing import Literal

from contract_eval.analysis.results.base import ResultStruct
from contract_eval.stats.estimate import Estimate


class Policy(ResultStruct, frozen=True):
    """A way to combine models, projected from their recorded answers by cross-validation.

    Attributes:
        kind: Majority vote, routing by hypothesis, or deferral to a person.
        models: The models that it uses.
        accuracy: The accuracy on the automated decisions.
        automated: The share of decisions that are automated. The rest go to a person.
        cost_per_contract: The projected USD per contract.
        gain: `accuracy` minus that of the best single model. If errors have costs, each decision is
            weighted by its error cost.
        worthwhile: Whether the sample shows a gain, and the policy meets the requirements.
        description: The policy in words.
        routes: The model for each hypothesis that does not go to the first of `models`.
        loss_per_contract: The projected loss per contract.
        best_model: The best single model, which `gain` and `cost_ratio` compare it with.
        cost_ratio: `cost_per_contract` divided by that of `best_model`, if both are known.
        projected: Always True, to mark the figures as projections.
    """

    kind: Literal["vote", "route", "defer"]
    models: tuple[str, ...]
    accuracy: Estimate
    automated: Estimate
    cost_per_contract: Estimate
    gain: Estimate
    worthwhile: bool
    description: str
    routes: dict[str, str]
    loss_per_contract: Estimate
    best_model: str
    cost_ratio: float | None
    projected: bool = True
