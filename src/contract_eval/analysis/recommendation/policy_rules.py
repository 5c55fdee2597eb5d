"""Fitting rules that combine the recorded answers of models: voting, routing and deferral."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import INVALID, AnswerMatrix
from contract_eval.stats.kernels import Array

PolicyKind = Literal["vote", "route", "defer"]

# Deferral rules are searched among this many of the most accurate models.
_MAX_DEFERRAL_MODELS = 4
# A deferral rule should accept at least this fraction of the decisions.
_MIN_AUTOMATED_FRACTION = 0.3
# The quantiles of a model's confidence that are tried as thresholds.
_CONFIDENCE_QUANTILES = np.arange(1, 8) / 10
# The most accurate model's vote is heavier, which breaks ties but cannot outweigh two other votes.
_VOTE_WEIGHT = np.int16(2)
_LEADER_VOTE_WEIGHT = np.int16(3)


class PolicyRule(NamedTuple):
    """A fitted rule, with its output for every decision.

    Attributes:
        request_counts: The number of requests per contract, by model name.
        answers: The label code that the rule gives each decision. It is negative if there is none.
        is_accepted: Whether each answer is used, and not deferred to a person.
        description_template: A description, with `{}` in place of the model names. It does not
            cover `routes`.
        routes: Maps each hypothesis id that is not routed to the first model to its model.
    """

    request_counts: dict[str, int]
    answers: Array
    is_accepted: Array
    description_template: str
    routes: Mapping[str, str] = {}


# Maps a boolean mask of training decisions to the best rule on them, or to None if none applies.
FitFunction = Callable[[Array], PolicyRule | None]


class _DeferralScore(NamedTuple):
    """The lexicographic objective of a deferral rule. Higher is better."""

    accepts_enough: bool
    meets_target: bool
    benefit: float


class PolicyFitter:
    """Fits one rule of each kind to a subset of the labelled decisions.

    A rule uses each model's first reply, unless its description says otherwise.

    Args:
        matrices: Each model's baseline answers, aligned on the same decisions.
        target_accuracy: The accuracy that a deferral rule should reach on accepted answers, if any.
    """

    def __init__(self, matrices: Mapping[str, AnswerMatrix], target_accuracy: float | None) -> None:
        self._matrices = matrices
        self._target_accuracy = target_accuracy
        # Aligned matrices share their decisions, gold labels and weights, so any one supplies them.
        self._reference = reference = next(iter(matrices.values()))
        self._answers = {name: matrix.answers[:, 0, 0] for name, matrix in matrices.items()}
        self._is_correct = {
            name: answers == reference.gold for name, answers in self._answers.items()
        }
        self._error_costs = reference.apply_sampling_weights(reference.error_cost)
        self._accept_all = np.ones(len(reference.gold), bool)

    def get_fit_functions(self) -> dict[PolicyKind, FitFunction]:
        """Return the method that fits each kind of policy."""
        return {"vote": self.fit_vote, "route": self.fit_routing, "defer": self.fit_deferral}

    def fit_vote(self, training_mask: Array) -> PolicyRule | None:
        """Return the best plurality vote of the top 3, 5, 7, ... models on `training_mask`.

        The result is None with fewer than three models.
        """
        ranked_names = self._rank_models(training_mask)
        votes = np.zeros((len(self._reference.labels), len(training_mask)), np.int16)
        rules = []
        for voter_count, name in enumerate(ranked_names, start=1):
            vote_weight = _LEADER_VOTE_WEIGHT if voter_count == 1 else _VOTE_WEIGHT
            for label_code, label_votes in enumerate(votes):
                label_votes += (self._answers[name] == label_code) * vote_weight
            if voter_count >= 3 and voter_count % 2 == 1:
                rule = PolicyRule(
                    request_counts=dict.fromkeys(ranked_names[:voter_count], 1),
                    answers=np.where(votes.any(axis=0), votes.argmax(axis=0), INVALID),
                    is_accepted=self._accept_all,
                    description_template="Take the majority of {}",
                )
                rules.append(rule)
        return max(
            rules,
            key=lambda rule: self._sum_error_costs(self._mark_correct(rule) & training_mask),
            default=None,
        )

    def fit_routing(self, training_mask: Array) -> PolicyRule | None:
        """Route each hypothesis to the best model overall, unless another is clearly better on it.

        Models are compared on `training_mask`. The result is None with a single model.
        """
        leader, *challengers = self._rank_models(training_mask)
        if not challengers:
            return None
        z_scores = np.array(
            [self._compute_gain_z_scores(name, leader, training_mask) for name in challengers]
        )
        # The maximum of n independent standard normal variables grows like sqrt(2 ln n), so the
        # threshold rises with the number of challengers.
        threshold = math.sqrt(1 + 2 * math.log(len(challengers)))
        is_rerouted = z_scores.max(axis=0) > threshold
        route_index = np.where(is_rerouted, z_scores.argmax(axis=0), -1)

        answers = self._answers[leader]
        decision_routes = route_index[self._reference.hypothesis_index]
        for index in np.unique(route_index[is_rerouted]).tolist():
            answers = np.where(decision_routes == index, self._answers[challengers[index]], answers)
        routes = {
            self._reference.hypotheses[index]: challengers[route_index[index]]
            for index in np.flatnonzero(is_rerouted)
        }
        return PolicyRule(
            request_counts=dict.fromkeys([leader, *routes.values()], 1),
            answers=answers,
            is_accepted=self._accept_all,
            description_template="Route every question to {}",
            routes=routes,
        )

    def fit_deferral(self, training_mask: Array) -> PolicyRule | None:
        """Return the best rule on `training_mask` that defers uncertain decisions to a person.

        This is selective classification. The best rule accepts the most decisions at the target
        accuracy. If no rule reaches that, it is the one that avoids the most loss, relative to the
        best model's mean rate of loss.
        """
        ranked_names = self._rank_models(training_mask)
        min_accepted_count = _MIN_AUTOMATED_FRACTION * self._count_decisions(training_mask)
        leader_score = self._sum_error_costs(self._is_correct[ranked_names[0]] & training_mask)
        leader_accuracy = leader_score / (self._sum_error_costs(training_mask) or 1)

        def score_rule(rule: PolicyRule) -> _DeferralScore:
            is_accepted = rule.is_accepted & training_mask
            is_correct = self._mark_correct(rule) & training_mask
            accepted_count = self._count_decisions(is_accepted)
            accepts_enough = accepted_count >= min_accepted_count
            target = self._target_accuracy
            if target and self._count_decisions(is_correct) >= target * accepted_count:
                return _DeferralScore(accepts_enough, meets_target=True, benefit=accepted_count)
            expected_score = leader_accuracy * self._sum_error_costs(is_accepted)
            avoided_loss = self._sum_error_costs(is_correct) - expected_score
            return _DeferralScore(accepts_enough, meets_target=False, benefit=avoided_loss)

        rules = self._iter_deferral_rules(ranked_names[:_MAX_DEFERRAL_MODELS], training_mask)
        return max(rules, key=score_rule, default=None)

    def _compute_gain_z_scores(self, challenger: str, leader: str, training_mask: Array) -> Array:
        """Return the standardized gain of `challenger` over `leader` on each hypothesis.

        This is a cost-weighted McNemar statistic. One error of mean cost is added to its variance,
        which shrinks the score of a hypothesis that has few discordant decisions.
        """
        decision_count = self._count_decisions(training_mask) or 1
        mean_error_cost = self._sum_error_costs(training_mask) / decision_count or 1.0
        is_challenger_correct = self._is_correct[challenger]
        is_discordant = training_mask & (is_challenger_correct != self._is_correct[leader])
        rows = np.flatnonzero(is_discordant)
        gains = np.where(is_challenger_correct[rows], 1.0, -1.0) * self._error_costs[rows]
        hypothesis_index = self._reference.hypothesis_index[rows]
        hypothesis_count = len(self._reference.hypotheses)
        net_gains = np.bincount(hypothesis_index, weights=gains, minlength=hypothesis_count)
        variances = np.bincount(hypothesis_index, weights=gains**2, minlength=hypothesis_count)
        return np.asarray(net_gains / np.sqrt(variances + mean_error_cost**2))

    def _iter_deferral_rules(self, names: list[str], training_mask: Array) -> Iterator[PolicyRule]:
        for model_count in (2, 3):
            for committee in combinations(names, model_count):
                yield self._build_agreement_rule(committee)
        for name in names:
            if self._matrices[name].repeats > 1:
                yield self._build_self_consistency_rule(name)
            yield from self._iter_confidence_rules(name, training_mask)

    def _build_agreement_rule(self, committee: tuple[str, ...]) -> PolicyRule:
        """Accept the answers on which all the models of `committee` agree."""
        answers = self._answers[committee[0]]
        is_accepted = answers >= 0
        for name in committee[1:]:
            is_accepted &= self._answers[name] == answers
        return PolicyRule(
            request_counts=dict.fromkeys(committee, 1),
            answers=answers,
            is_accepted=is_accepted,
            description_template="Accept where {} agree",
        )

    def _build_self_consistency_rule(self, name: str) -> PolicyRule:
        """Accept the answers on which all the repeats of one model agree."""
        matrix = self._matrices[name]
        answers = self._answers[name]
        return PolicyRule(
            request_counts={name: matrix.repeats},
            answers=answers,
            is_accepted=(answers >= 0) & (matrix.answers[:, 0] == answers[:, None]).all(axis=1),
            description_template=f"Accept where {matrix.repeats} replies of {{}} agree",
        )

    def _iter_confidence_rules(self, name: str, training_mask: Array) -> Iterator[PolicyRule]:
        """Yield rules that accept one model's answers at or above a confidence threshold."""
        matrix = self._matrices[name]
        if matrix.confidence is None:
            return
        answers = self._answers[name]
        confidence = np.nan_to_num(matrix.confidence[:, 0, 0])
        thresholds = np.quantile(confidence[training_mask], _CONFIDENCE_QUANTILES).round(2)
        for threshold in np.unique(thresholds):
            yield PolicyRule(
                request_counts={name: 1},
                answers=answers,
                is_accepted=(answers >= 0) & (confidence >= threshold),
                description_template=f"Accept where {{}} is at least {threshold:.0%} sure",
            )

    def _rank_models(self, training_mask: Array) -> list[str]:
        """Return the model names by descending weighted accuracy on `training_mask`."""
        return sorted(
            self._is_correct,
            key=lambda name: -self._sum_error_costs(self._is_correct[name] & training_mask),
        )

    def _mark_correct(self, rule: PolicyRule) -> Array:
        """Return the mask of the decisions that `rule` accepts and answers correctly."""
        return np.asarray((rule.answers == self._reference.gold) & rule.is_accepted)

    def _sum_error_costs(self, mask: Array) -> float:
        """Return the total error cost of the labelled decisions in `mask`."""
        if self._reference.has_costs:
            return float(self._error_costs[mask].sum())
        return self._count_decisions(mask)

    def _count_decisions(self, mask: Array) -> float:
        """Return the total sampling weight of the labelled decisions in `mask`."""
        strata = self._reference.strata
        return float(strata.weight[mask].sum() if strata else np.count_nonzero(mask))
