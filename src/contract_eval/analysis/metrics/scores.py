"""Classification metrics: accuracy, coverage, recall, precision, macro-F1 and confusion matrix."""

from typing import NamedTuple

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import INVALID, PENDING, AnswerMatrix
from contract_eval.analysis.inputs.audit_correction import correct_for_audit
from contract_eval.analysis.results import Confusion, Estimate
from contract_eval.stats import statistic
from contract_eval.stats.kernels import Array
from contract_eval.stats.statistic import Statistic, divide

MIN_USABLE_COVERAGE = 0.8


class _ClassCounts(NamedTuple):
    """Weighted counts of labelled judgments, each of shape (labels, clusters)."""

    true_positives: Array
    gold: Array
    predicted: Array


@correct_for_audit
def compute_accuracy(matrix: AnswerMatrix) -> Statistic:
    """Compute the share of the scored, labelled judgments in `matrix` that are correct."""
    return matrix.compute_weighted_rate(matrix.is_correct, matrix.scored_judgment_counts)


@correct_for_audit
def compute_pessimistic_accuracy(matrix: AnswerMatrix) -> Statistic:
    """Compute the accuracy of `matrix`, counting pending judgments as wrong."""
    if not matrix.has_pending:
        return matrix.compute_cached(compute_accuracy)
    judgment_counts = matrix.planned_reply_counts * matrix.is_labelled
    return matrix.compute_weighted_rate(matrix.is_correct, judgment_counts)


@correct_for_audit
def compute_optimistic_accuracy(matrix: AnswerMatrix) -> Statistic:
    """Compute the accuracy of `matrix`, counting invalid and pending judgments as correct."""
    may_be_correct = (matrix.is_correct | ~matrix.is_valid) & matrix.is_labelled[:, None, None]
    judgment_counts = matrix.planned_reply_counts * matrix.is_labelled
    return matrix.compute_weighted_rate(may_be_correct, judgment_counts)


def compute_coverage(matrix: AnswerMatrix) -> Statistic:
    """Compute the share of the planned judgments in `matrix` that have a valid answer."""
    return matrix.compute_rate(matrix.is_valid, matrix.planned_reply_counts)


def is_usable(matrix: AnswerMatrix) -> bool:
    """Return whether `matrix` has enough valid answers to be ranked on cost and latency.

    A model whose replies often fail can appear cheap and fast for that reason alone.
    """
    return matrix.compute_cached(compute_coverage).value >= MIN_USABLE_COVERAGE


@correct_for_audit
def compute_recall(matrix: AnswerMatrix, label_code: int) -> Statistic:
    """Compute the recall of the label at index `label_code` of `matrix.labels`.

    An invalid judgment is a false negative.
    """
    if matrix.strata:
        is_gold = matrix.gold == label_code
        return matrix.compute_weighted_rate(
            matrix.is_correct & is_gold[:, None, None], matrix.scored_reply_counts * is_gold
        )
    counts = matrix.compute_cached(_count_by_class)
    return statistic.bootstrap_rate(
        matrix.bootstrap, counts.true_positives[label_code], counts.gold[label_code]
    )


def estimate_recalls(matrix: AnswerMatrix) -> dict[str, Estimate]:
    """Estimate the recall of each label of `matrix`."""
    return {
        label: matrix.compute_cached(compute_recall, code).to_estimate()
        for code, label in enumerate(matrix.labels)
    }


def estimate_precisions(matrix: AnswerMatrix) -> dict[str, Estimate]:
    """Estimate the precision of each label of `matrix`."""
    if matrix.strata or matrix.audit:
        precisions = [_compute_precision(matrix, code) for code in range(len(matrix.labels))]
    else:
        counts = matrix.compute_cached(_count_by_class)
        precisions = statistic.bootstrap_rates(
            matrix.bootstrap, counts.true_positives, counts.predicted
        )
    return {
        label: precision.to_estimate()
        for label, precision in zip(matrix.labels, precisions, strict=True)
    }


@correct_for_audit
def compute_macro_f1(matrix: AnswerMatrix) -> Statistic:
    """Compute the macro-averaged F1 of `matrix`, from counts pooled over its contracts.

    A class that occurs in neither the gold labels nor the answers is excluded from the average.
    """
    counts = matrix.compute_cached(_count_by_class)
    f1_terms = np.concatenate([2 * counts.true_positives, counts.gold + counts.predicted])
    value = float(_compute_mean_f1(f1_terms.sum(axis=1)))
    replicates = _compute_mean_f1(matrix.bootstrap.resample_sums(f1_terms))
    return statistic.build_mean_like_statistic(
        matrix.bootstrap,
        value=value,
        replicates=replicates,
        sums=counts.true_positives.sum(axis=0),
        counts=counts.gold.sum(axis=0),
        value_range=statistic.PROPORTION_RANGE,
    )


def compute_confusion_matrix(matrix: AnswerMatrix) -> Confusion | None:
    """Count the judgments in `matrix` by gold label and answer, or return None without gold."""
    if not matrix.is_labelled.any():
        return None
    gold_masks = {
        label: (matrix.gold == code)[:, None, None] for code, label in enumerate(matrix.labels)
    }

    def count_by_gold_label(answer_code: int) -> dict[str, int]:
        is_predicted = matrix.answers == answer_code
        return {
            label: int(np.count_nonzero(is_predicted & is_gold))
            for label, is_gold in gold_masks.items()
        }

    columns = {label: count_by_gold_label(code) for code, label in enumerate(matrix.labels)}
    counts = {
        gold_label: {answer: column[gold_label] for answer, column in columns.items()}
        for gold_label in matrix.labels
    }
    invalid_counts = count_by_gold_label(INVALID)
    support = {label: sum(row.values()) + invalid_counts[label] for label, row in counts.items()}
    return Confusion(
        counts=counts,
        invalid=invalid_counts,
        pending=count_by_gold_label(PENDING),
        support=support,
        false_negatives={label: support[label] - row[label] for label, row in counts.items()},
    )


@correct_for_audit
def _compute_precision(matrix: AnswerMatrix, label_code: int) -> Statistic:
    is_predicted = (matrix.answers == label_code) & matrix.is_labelled[:, None, None]
    return matrix.compute_weighted_rate(is_predicted & matrix.is_correct, is_predicted)


def _compute_mean_f1(f1_terms: Array) -> Array:
    """Average the defined F1 scores. The first axis has all numerators, then all denominators."""
    numerators, denominators = np.split(f1_terms, 2)
    f1_scores = divide(numerators, denominators)
    return divide(np.nansum(f1_scores, axis=0), np.isfinite(f1_scores).sum(axis=0))


def _count_by_class(matrix: AnswerMatrix) -> _ClassCounts:
    def sum_weighted(decision_counts: Array) -> Array:
        return matrix.sum_by_contract(matrix.apply_sampling_weights(decision_counts))

    dtype = float if matrix.strata else np.int32
    counts = _ClassCounts(*np.empty((3, len(matrix.labels), matrix.cluster_count), dtype))
    for code in range(len(matrix.labels)):
        is_gold = matrix.gold == code
        is_predicted = matrix.answers.reshape(len(matrix.gold), -1) == code
        # With one judgment per decision, skip the sum and its copy to a wider dtype.
        has_one_judgment = is_predicted.shape[1] == 1
        predicted_counts = is_predicted[:, 0] if has_one_judgment else is_predicted.sum(axis=1)
        counts.true_positives[code] = sum_weighted(predicted_counts * is_gold)
        counts.gold[code] = sum_weighted(matrix.scored_reply_counts * is_gold)
        counts.predicted[code] = sum_weighted(predicted_counts * matrix.is_labelled)
    return counts
