"""Detection of selection bias in gold labels that do not follow a stored sampling order."""

import math
from collections.abc import Sequence

import numpy as np

from contract_eval.analysis.inputs.alignment import align_matrices
from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix

# Of the decisions in labelled contracts, the share whose hypothesis must have some gold label.
_MIN_HYPOTHESIS_COVERAGE = 0.8
# The disagreement rate of labelled decisions may exceed that of unlabelled decisions by the larger
# of an absolute difference and a number of standard errors.
_MAX_DISAGREEMENT_EXCESS = 0.1
_MAX_DISAGREEMENT_Z_SCORE = 3


def detect_selection_bias(baselines: Sequence[AnswerMatrix]) -> bool:
    """Return whether the labelled decisions appear unrepresentative of the unlabelled ones.

    That is so if the labels omit much of the checklist, or if they concentrate on decisions where
    models or repeats disagree.

    Args:
        baselines: The baseline answer matrix of each model.
    """
    if not any(map(_is_partly_labelled, baselines)):
        return False
    matrices = align_matrices(baselines)
    if not matrices or not _is_partly_labelled(matrices[0]):
        return False
    return _has_low_hypothesis_coverage(matrices[0]) or _has_excess_disagreement(matrices)


def _is_partly_labelled(matrix: AnswerMatrix) -> bool:
    return bool(matrix.is_labelled.any() and not matrix.is_labelled.all())


def _has_low_hypothesis_coverage(matrix: AnswerMatrix) -> bool:
    is_labelled = matrix.is_labelled
    is_in_labelled_contract = np.isin(matrix.contract_index, matrix.contract_index[is_labelled])
    is_covered = np.isin(matrix.hypothesis_index, matrix.hypothesis_index[is_labelled])
    return bool(is_covered[is_in_labelled_contract].mean() < _MIN_HYPOTHESIS_COVERAGE)


def _has_excess_disagreement(matrices: Sequence[AnswerMatrix]) -> bool:
    """Apply a pooled two-proportion z-test to labelled against unlabelled decisions."""
    is_labelled = matrices[0].is_labelled
    reference_answers = matrices[0].answers[:, :, :1]
    differs_by_model = [
        (matrix.answers != reference_answers).any(axis=(1, 2)) for matrix in matrices
    ]
    is_disputed = np.any(differs_by_model, axis=0)
    excess = is_disputed[is_labelled].mean() - is_disputed[~is_labelled].mean()
    standard_error = is_disputed.std() * math.sqrt(1 / is_labelled.sum() + 1 / (~is_labelled).sum())
    return bool(excess > max(_MAX_DISAGREEMENT_EXCESS, _MAX_DISAGREEMENT_Z_SCORE * standard_error))
