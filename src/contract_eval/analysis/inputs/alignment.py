"""Operations across the answer matrices of several models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import PENDING, AnswerMatrix
from contract_eval.stats.kernels import Array


def has_disagreement(answers: Array, axis: int) -> Array:
    """Return whether `answers` holds two different valid labels along `axis`."""
    highest_code = answers.max(axis=axis, keepdims=True)
    return np.asarray(((answers >= 0) & (answers != highest_code)).any(axis=axis))


def align_matrices(matrices: Sequence[AnswerMatrix]) -> list[AnswerMatrix]:
    """Restrict `matrices` to the decisions and repeats that all have, in the first one's order.

    Returns:
        One matrix for each input, or an empty list if they share no decision.
    """
    has_shared_layout = all(
        matrix.contract_index is matrices[0].contract_index for matrix in matrices
    )
    if has_shared_layout:
        return list(matrices)
    row_maps = [
        {key: row for row, key in enumerate(matrix.list_decision_keys())} for matrix in matrices
    ]
    shared_keys = [key for key in row_maps[0] if all(key in row_map for row_map in row_maps)]
    if not shared_keys:
        return []
    repeats = min(matrix.repeats for matrix in matrices)
    return [
        matrix.select_decisions(np.array([row_map[key] for key in shared_keys]), repeats)
        for matrix, row_map in zip(matrices, row_maps, strict=True)
    ]


def mask_unshared_judgments(matrices: Sequence[AnswerMatrix]) -> list[AnswerMatrix]:
    """Mark as pending, in each of the aligned `matrices`, every judgment that any has pending.

    Their scores then cover the same judgments. The published study's rules need no mask.
    """
    incomplete_matrices = [matrix for matrix in matrices if matrix.has_pending]
    if not incomplete_matrices or matrices[0].bootstrap.paper_mode:
        return list(matrices)
    is_pending = np.any([matrix.answers == PENDING for matrix in incomplete_matrices], axis=0)
    return [
        replace(matrix, answers=np.where(is_pending, PENDING, matrix.answers))
        for matrix in matrices
    ]
