"""Accuracy by hypothesis, and the majority-class baseline."""

import math
from dataclasses import replace
from itertools import chain

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import PENDING, AnswerMatrix
from contract_eval.analysis.metrics import loss, scores
from contract_eval.analysis.results import CommonestLabel, Estimate, HypothesisResult, Mistake
from contract_eval.stats import intervals, statistic
from contract_eval.stats.kernels import Array
from contract_eval.stats.statistic import divide
from contract_eval.store.manifest import DataEntry

# More hypothesis ids than this are taken to be contract-specific rather than a shared checklist.
_MAX_BOOTSTRAPPED_HYPOTHESES = 200


def summarize_by_hypothesis(matrix: AnswerMatrix) -> dict[str, HypothesisResult]:
    """Score each hypothesis id of a baseline `matrix`. The result is empty without gold labels."""
    if not matrix.is_labelled.any():
        return {}

    def sum_by_hypothesis(counts: Array) -> list[int]:
        return list(np.bincount(matrix.hypothesis_index, counts).astype(int).tolist())

    correct_counts = matrix.is_correct.sum(axis=(1, 2))
    judgment_counts = matrix.is_labelled * matrix.repeats
    scored_counts = matrix.scored_judgment_counts
    pending_counts = (matrix.answers == PENDING).sum(axis=(1, 2)) * matrix.is_labelled
    judgment_totals = sum_by_hypothesis(judgment_counts)
    scored_totals = sum_by_hypothesis(scored_counts)
    correct_totals = sum_by_hypothesis(correct_counts)
    wrong_totals = sum_by_hypothesis(judgment_counts - correct_counts - pending_counts)
    pending_totals = sum_by_hypothesis(pending_counts)
    if len(matrix.hypotheses) <= _MAX_BOOTSTRAPPED_HYPOTHESES:
        accuracies = _estimate_with_bootstrap(matrix, correct_counts, scored_counts)
    else:
        accuracies = _estimate_with_wilson_interval(matrix, correct_counts, scored_counts)
    mistakes = _find_most_frequent_mistakes(matrix)
    return {
        hypothesis_id: HypothesisResult(
            judgments=judgment_totals[index],
            scored=scored_totals[index],
            correct=correct_totals[index],
            accuracy=accuracies[index],
            wrong=wrong_totals[index],
            pending=pending_totals[index],
            mistake=mistakes.get(index),
        )
        for index, hypothesis_id in enumerate(matrix.hypotheses)
    }


def score_majority_baseline(matrix: AnswerMatrix, data: DataEntry) -> CommonestLabel | None:
    """Score the classifier that always answers each hypothesis's most frequent gold label.

    Args:
        matrix: A baseline matrix, whose gold labels are both fitted and scored.
        data: The checklists. Hypotheses are grouped by id and text.

    Returns:
        None if the gold labels are a sample, or average under two per labelled hypothesis. Most
        labels would then predict themselves.
    """
    if matrix.strata:
        return None
    groups = _group_by_id_and_text(matrix, data)
    label_counts = np.zeros((groups.max() + 1, len(matrix.labels)), np.int64)
    np.add.at(label_counts, (groups[matrix.is_labelled], matrix.gold[matrix.is_labelled]), 1)
    labelled_group_count = np.count_nonzero(label_counts.any(axis=1))
    if not labelled_group_count or label_counts.sum() < 2 * labelled_group_count:
        return None
    majority_codes = label_counts.argmax(axis=1)[groups, None, None]
    predictions = replace(matrix, answers=np.broadcast_to(majority_codes, matrix.answers.shape))
    return CommonestLabel(
        accuracy=predictions.compute_cached(scores.compute_accuracy).to_estimate(),
        macro_f1=scores.compute_macro_f1(predictions).to_estimate(),
        loss_per_contract=loss.estimate_loss_per_contract(predictions),
    )


def _estimate_with_bootstrap(
    matrix: AnswerMatrix, correct_counts: Array, judgment_counts: Array
) -> list[Estimate]:
    """Estimate each hypothesis's accuracy from per-decision counts, by the cluster bootstrap."""
    if matrix.strata:
        masks = (matrix.hypothesis_index == index for index in range(len(matrix.hypotheses)))
        return [
            matrix.compute_weighted_rate(
                correct_counts * mask, judgment_counts * mask
            ).to_estimate()
            for mask in masks
        ]
    shape = len(matrix.hypotheses), matrix.cluster_count
    cells = np.ravel_multi_index((matrix.hypothesis_index, matrix.cluster_index), shape)
    tables = (
        np.bincount(cells, counts, math.prod(shape)).reshape(shape)
        for counts in (correct_counts, judgment_counts)
    )
    return [rate.to_estimate() for rate in statistic.bootstrap_rates(matrix.bootstrap, *tables)]


def _estimate_with_wilson_interval(
    matrix: AnswerMatrix, correct_counts: Array, judgment_counts: Array
) -> list[Estimate]:
    """Estimate each hypothesis's accuracy with the Wilson score interval (Wilson 1927).

    The sample size is the number of scored clusters, since repeats and duplicates are correlated.
    """
    hypothesis_index = matrix.hypothesis_index
    accuracies = divide(
        np.bincount(hypothesis_index, matrix.apply_sampling_weights(correct_counts)),
        np.bincount(hypothesis_index, matrix.apply_sampling_weights(judgment_counts)),
    )
    cells = hypothesis_index.astype(np.int64) * matrix.cluster_count + matrix.cluster_index
    scored_cells = np.unique(cells[judgment_counts > 0])
    sample_sizes = np.bincount(scored_cells // matrix.cluster_count, minlength=len(accuracies))
    estimates = []
    for accuracy, sample_size in zip(accuracies.tolist(), sample_sizes.tolist(), strict=True):
        if sample_size:
            low, high = intervals.compute_wilson_interval(accuracy, sample_size)
            estimates.append(Estimate(accuracy, low, high, "Wilson's interval"))
        else:
            estimates.append(Estimate())
    return estimates


def _find_most_frequent_mistakes(matrix: AnswerMatrix) -> dict[int, Mistake]:
    """Return the most frequent mistake of each hypothesis that has one, by hypothesis index."""
    answer_labels = None, *matrix.labels  # indexed by answer code + 1; None is an invalid reply
    shape = len(matrix.hypotheses), len(answer_labels), len(answer_labels)
    blocks = [_count_mistakes(matrix, block, shape) for block in matrix.split_into_blocks()]
    block_keys, block_counts = map(np.concatenate, zip(*blocks, strict=True))
    keys, key_indexes = np.unique(block_keys, return_inverse=True)
    counts = np.bincount(key_indexes, block_counts).astype(int)
    # In ascending order of count, so that each hypothesis's most frequent mistake is stored last.
    order = counts.argsort(kind="stable")
    rows = np.column_stack([*np.unravel_index(keys[order], shape), counts[order]])
    return {
        hypothesis_index: Mistake(matrix.labels[gold_code], answer_labels[answer_index], count)
        for hypothesis_index, gold_code, answer_index, count in rows.tolist()
    }


def _count_mistakes(
    matrix: AnswerMatrix, block: slice, shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Return the distinct mistakes in `block` and their counts.

    A mistake is the flat index in `shape` of (hypothesis index, gold code, answer code + 1).
    """
    answers = matrix.answers[block]
    is_labelled = matrix.is_labelled[block, None, None]
    is_wrong = ~matrix.is_correct[block] & (answers != PENDING) & is_labelled
    rows = np.nonzero(is_wrong)[0] + block.start
    coordinates = matrix.hypothesis_index[rows], matrix.gold[rows], answers[is_wrong] + 1
    return np.unique(np.ravel_multi_index(coordinates, shape), return_counts=True)


def _group_by_id_and_text(matrix: AnswerMatrix, data: DataEntry) -> Array:
    """Return a group index for each baseline decision, equal where both id and text are equal."""
    group_indexes: dict[tuple[str, str], int] = {}
    groups_by_catalog = [
        [group_indexes.setdefault(hypothesis, len(group_indexes)) for hypothesis in catalog.items()]
        for catalog in data.catalogs
    ]
    groups_by_contract = (
        groups_by_catalog[data.contracts[contract_id].catalog] for contract_id in matrix.contracts
    )
    return np.fromiter(chain.from_iterable(groups_by_contract), np.int32)
