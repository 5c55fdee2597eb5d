"""Projected results of combining models, estimated by cross-validation grouped by contract.

A policy chooses who makes each decision, which is one hypothesis of one contract.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from contract_eval.analysis.formatting import format_ids, format_list
from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.inputs.audit_correction import correct_for_audit
from contract_eval.analysis.metrics import loss, requests, scores
from contract_eval.analysis.recommendation.policy_rules import FitFunction, PolicyFitter, PolicyRule
from contract_eval.analysis.recommendation.ranking import RankingMetrics
from contract_eval.analysis.results import Estimate, Policy, Requirements
from contract_eval.stats.bootstrap import SEED
from contract_eval.stats.kernels import Array
from contract_eval.stats.paired import compute_difference
from contract_eval.stats.statistic import Statistic, bootstrap_mean, divide

_FOLD_COUNT = 5
_MIN_LABELLED_CONTRACTS = 6
_MAX_LISTED_ROUTES = 10  # per model, in a description
_FULLY_AUTOMATED = Estimate(1.0, 1.0, 1.0, "by design")


class _OutOfFoldScores(NamedTuple):
    """The scores of the answers that a policy accepts, each from a rule fitted to other folds."""

    accuracy: Statistic
    weighted_accuracy: Statistic
    automated_rate: Estimate
    loss_per_contract: Estimate


def evaluate_policies(
    metrics: RankingMetrics, display_names: Mapping[str, str], requirements: Requirements
) -> Iterator[Policy]:
    """Yield the best policy of each kind that applies, or none if too few contracts are labelled.

    A policy's models, cost and description are those of the rule fitted to all the labels. Its
    accuracy is cross-validated.

    Args:
        metrics: The models' aligned answers and ranking metrics.
        display_names: Maps each model name to its name in descriptions.
        requirements: The limits that a worthwhile policy must meet.
    """
    matrices = {
        name: matrix for name, matrix in metrics.baselines.items() if scores.is_usable(matrix)
    }
    best_model = max(
        (name for name in matrices if name in metrics.weighted_accuracy),
        key=lambda name: metrics.weighted_accuracy[name].value,
        default=None,
    )
    if best_model is None:
        return
    best_model_accuracy = metrics.weighted_accuracy[best_model]
    if best_model_accuracy.cluster_count < _MIN_LABELLED_CONTRACTS:
        return
    # Aligned matrices share their decisions, gold labels and weights, so any one supplies them.
    reference_matrix = next(iter(matrices.values()))
    fold_index = _assign_folds(best_model_accuracy.counts > 0)[reference_matrix.cluster_index]
    fitter = PolicyFitter(matrices, target_accuracy=requirements.min_accuracy)
    for kind, fit_rule in fitter.get_fit_functions().items():
        rule = fit_rule(reference_matrix.is_labelled)
        if rule is None:
            continue
        out_of_fold_scores = _run_cross_validation(fit_rule, reference_matrix, fold_index)
        gain = compute_difference(
            best_model_accuracy, out_of_fold_scores.weighted_accuracy
        ).to_estimate()
        cost = _estimate_cost(rule, metrics)
        meets_requirements = _check_requirements(
            requirements,
            accuracy=out_of_fold_scores.accuracy.value,
            cost=math.inf if cost.value is None else cost.value,
            latency=_get_latency(rule, metrics),
            stability=_get_stability(rule, metrics),
        )
        yield Policy(
            kind=kind,
            models=tuple(rule.request_counts),
            accuracy=out_of_fold_scores.accuracy.to_estimate(),
            automated=out_of_fold_scores.automated_rate if kind == "defer" else _FULLY_AUTOMATED,
            cost_per_contract=cost,
            gain=gain,
            worthwhile=meets_requirements and (gain.low or 0) > 0,
            description=_describe_rule(rule, display_names),
            routes=dict(rule.routes),
            loss_per_contract=out_of_fold_scores.loss_per_contract,
            best_model=best_model,
            cost_ratio=_compute_cost_ratio(rule, best_model, metrics),
        )


def _describe_rule(rule: PolicyRule, display_names: Mapping[str, str]) -> str:
    """Describe `rule` in words. A routing rule names the hypotheses that go to each model."""
    if not rule.routes:
        model_names = format_list([display_names[name] for name in rule.request_counts])
        return rule.description_template.format(model_names)
    default_model, *other_models = rule.request_counts
    clauses = []
    for name in other_models:
        hypothesis_ids = [id_ for id_, routed_model in rule.routes.items() if routed_model == name]
        clauses.append(f"{format_ids(hypothesis_ids, _MAX_LISTED_ROUTES)} to {display_names[name]}")
    return f"Route {'; '.join(clauses)}; and every other question to {display_names[default_model]}"


def _assign_folds(is_labelled: Array) -> Array:
    """Return each cluster's fold: a balanced random one if it `is_labelled`, and otherwise 0."""
    fold_index = np.zeros(len(is_labelled), np.int8)
    labelled_count = int(np.count_nonzero(is_labelled))
    fold_index[is_labelled] = np.random.default_rng(SEED).permutation(labelled_count) % _FOLD_COUNT
    return fold_index


def _run_cross_validation(
    fit_rule: FitFunction, matrix: AnswerMatrix, fold_index: Array
) -> _OutOfFoldScores:
    """Score each decision of `matrix` with a rule that was fitted without its contract's fold."""
    answers = np.zeros(len(fold_index), np.int16)
    is_accepted = np.zeros(len(fold_index), bool)
    for fold in range(_FOLD_COUNT):
        is_held_out = fold_index == fold
        if rule := fit_rule(matrix.is_labelled & ~is_held_out):
            answers[is_held_out] = rule.answers[is_held_out]
            is_accepted[is_held_out] = rule.is_accepted[is_held_out]

    is_scored = is_accepted & matrix.is_labelled
    accuracy = _compute_accuracy(matrix, answers, is_scored)
    weighted_accuracy = _compute_weighted_accuracy(matrix, answers, is_scored)
    # Deferred decisions incur no loss, so the maximum shrinks by their share of the error costs.
    error_costs = matrix.apply_sampling_weights(matrix.error_cost)
    accepted_cost_fraction = float(divide(error_costs[is_scored].sum(), error_costs.sum()))
    max_loss = loss.compute_max_loss_per_contract(matrix) * accepted_cost_fraction
    return _OutOfFoldScores(
        accuracy=accuracy,
        weighted_accuracy=weighted_accuracy,
        automated_rate=matrix.compute_rate(is_accepted, np.ones_like(is_accepted)).to_estimate(),
        loss_per_contract=loss.convert_to_loss(weighted_accuracy.to_estimate(), max_loss, offset=1),
    )


@correct_for_audit
def _compute_accuracy(matrix: AnswerMatrix, answers: Array, is_scored: Array) -> Statistic:
    return matrix.compute_weighted_rate(is_scored & (answers == matrix.gold), is_scored)


@correct_for_audit
def _compute_weighted_accuracy(matrix: AnswerMatrix, answers: Array, is_scored: Array) -> Statistic:
    return loss.compute_weighted_accuracy_from_counts(
        matrix, error_counts=is_scored & (answers != matrix.gold), judgment_counts=is_scored
    )


def _estimate_cost(rule: PolicyRule, metrics: RankingMetrics) -> Estimate:
    """Estimate the USD per contract. A model is paid in full, however few answers `rule` uses."""
    matrices = [metrics.baselines[name] for name in rule.request_counts]
    costs = requests.compute_comparable_costs(matrices)
    if not costs:
        return Estimate()
    contract_costs = sum(
        np.asarray(cost.sums) * request_count
        for cost, request_count in zip(costs, rule.request_counts.values(), strict=True)
    )
    mean_cost = bootstrap_mean(costs[0].bootstrap, np.asarray(contract_costs), costs[0].counts)
    return mean_cost.to_estimate()


def _compute_cost_ratio(rule: PolicyRule, model_name: str, metrics: RankingMetrics) -> float | None:
    """Divide the cost of `rule` by that of `model_name`, over the contracts priced for both."""
    names = [model_name, *rule.request_counts]
    costs = requests.compute_comparable_costs([metrics.baselines[name] for name in names])
    if not costs or not costs[0].value:
        return None
    rule_cost = sum(
        cost.value * request_count
        for cost, request_count in zip(costs[1:], rule.request_counts.values(), strict=True)
    )
    return rule_cost / costs[0].value


def _get_latency(rule: PolicyRule, metrics: RankingMetrics) -> float:
    """Return the median latency of the slowest model of `rule`, or infinity if any is unknown."""
    latencies = metrics.latency_median
    return max(
        latencies[name].value if name in latencies else math.inf for name in rule.request_counts
    )


def _get_stability(rule: PolicyRule, metrics: RankingMetrics) -> float:
    """Return the stability of the least stable model of `rule`, or 0 if any is unmeasured."""
    stabilities = metrics.stability
    return min(
        stabilities[name].value if name in stabilities else 0 for name in rule.request_counts
    )


def _check_requirements(
    requirements: Requirements, *, accuracy: float, cost: float, latency: float, stability: float
) -> bool:
    """Return whether `accuracy`, `cost`, `latency` and `stability` all meet `requirements`."""
    return (
        accuracy >= (requirements.min_accuracy or 0)
        and stability >= (requirements.min_stability or 0)
        and (requirements.max_cost is None or cost <= requirements.max_cost)
        and (requirements.max_latency is None or latency <= requirements.max_latency)
    )
