"""Scores that are corrected for the errors that an audit finds in the gold labels.

Replacing only the checked labels would flatter the models: the audit looks first where they agree
against the gold, and would leave most errors in their favour unfound. Instead, each changed label
counts with its inverse-probability weight, and the resulting change is added to the score under
the original gold. This is the difference estimator (Särndal, Swensson and Wretman 1992, "Model
Assisted Survey Sampling", chapter 6).
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Concatenate

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix, AuditColumns
from contract_eval.stats.estimate import Estimate
from contract_eval.stats.kernels import Array
from contract_eval.stats.statistic import Statistic, StratumDeviation
from contract_eval.stats.stratified import Strata
from contract_eval.store.audit_sample import AuditSample

_METHOD = "difference estimator from an audit, with two pseudo-clusters"

type _Metric[**P] = Callable[Concatenate[AnswerMatrix, P], Statistic]


def attach_audit(matrix: AnswerMatrix, audit: AuditSample | None) -> AnswerMatrix:
    """Return `matrix` with the corrections of `audit`, if that is able to correct scores."""
    if audit is None or not audit.corrects_scores:
        return matrix
    weights = audit.sample.weights
    codes = {label: code for code, label in enumerate(matrix.labels)}
    gold = matrix.gold.copy()
    weight = np.zeros(len(gold))
    for row, key in enumerate(matrix.list_decision_keys()):
        if key in weights:
            gold[row] = codes[audit.labels[key]]
            weight[row] = weights[key]
    return replace(matrix, audit=AuditColumns(gold, weight))


def correct_for_audit[**P](metric: _Metric[P]) -> _Metric[P]:
    """Make `metric`, a proportion that honours sampling weights, allow for its matrix's audit."""

    @wraps(metric)
    def compute_corrected(matrix: AnswerMatrix, /, *args: P.args, **kwargs: P.kwargs) -> Statistic:
        if matrix.audit is None:
            return metric(matrix, *args, **kwargs)
        original = metric(replace(matrix, audit=None), *args, **kwargs)
        is_checked = (matrix.audit.weight > 0) & matrix.is_labelled
        audited_gold = np.where(is_checked, matrix.audit.gold, matrix.gold)
        strata = _weight_changed_labels(matrix, matrix.audit.weight, audited_gold != matrix.gold)
        before, after = (
            metric(replace(matrix, gold=gold, strata=strata, audit=None), *args, **kwargs)
            for gold in (matrix.gold, audited_gold)
        )
        if not math.isfinite(original.value + before.value):  # such as a label that no gold has
            return after
        return _add_change(original, before, after, _compute_unseen_deviation(matrix, original))

    return compute_corrected


def _weight_changed_labels(matrix: AnswerMatrix, audit_weights: Array, is_changed: Array) -> Strata:
    """Give each changed label its sampling weight, and scale the others to keep the total."""
    base_weights = matrix.apply_sampling_weights(matrix.is_labelled.astype(np.float64))
    changed_weights = base_weights * audit_weights * is_changed
    other_weights = base_weights * ~is_changed
    remaining_weight = max(base_weights.sum() - changed_weights.sum(), 0)
    scale = remaining_weight / (other_weights.sum() or 1)
    return Strata(np.full(len(is_changed), -1), changed_weights + scale * other_weights)


def _compute_unseen_deviation(matrix: AnswerMatrix, original: Statistic) -> StratumDeviation:
    """Return the pseudo-cluster deviation that allows for errors that the audit did not meet.

    The two pseudo-clusters together have the variance of one more changed label of the largest
    weight. benchmarks/audit.py measures the coverage that results.
    """
    assert matrix.audit is not None
    unchecked_counts = np.maximum(matrix.audit.weight - 1, 0) * matrix.scored_reply_counts
    max_count = float(matrix.apply_sampling_weights(unchecked_counts).max(initial=0))
    deviation = max_count * original.cluster_count / original.counts.sum() / math.sqrt(2)
    return StratumDeviation(hash(matrix.answers.tobytes()), float(deviation))


def _add_change(
    original: Statistic, before: Statistic, after: Statistic, unseen: StratumDeviation
) -> Statistic:
    """Return the statistic `original` + `after` - `before`."""
    value = min(max(original.value + after.value - before.value, 0.0), 1.0)
    residuals = (
        _compute_residuals(original) + _compute_residuals(after) - _compute_residuals(before)
    )
    corrected = replace(
        original,
        value=value,
        resample=lambda: original.replicates + after.replicates - before.replicates,
        sums=value * original.counts + residuals * original.counts.sum(),
        pseudo_cluster_deviation=max(original.pseudo_cluster_deviation, unseen.deviation),
        stratum_deviations=(*original.stratum_deviations, unseen),
    )

    def estimate_interval() -> Estimate:
        # Wilson's scale would credit the audit with at least one observation per contract.
        margin = corrected.compute_margin_of_error()
        return Estimate(value, max(value - margin, 0.0), min(value + margin, 1.0), _METHOD)

    is_census = unseen.deviation == 0
    return corrected if is_census else replace(corrected, custom_estimator=estimate_interval)


def _compute_residuals(statistic: Statistic) -> Array:
    """Return each cluster's linearized contribution to the error of `statistic`."""
    return np.asarray(statistic.cluster_deviations / (statistic.cluster_count or 1))
