"""Classification of each decision by its answers across all conditions and repeats."""

from typing import get_args

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import INVALID, PENDING, AnswerMatrix
from contract_eval.analysis.results import States
from contract_eval.analysis.results.decisions import State
from contract_eval.stats.kernels import Array
from contract_eval.stats.statistic import Statistic

STATES: tuple[State, ...] = get_args(State)
_UNCHANGED_STATES: tuple[State, ...] = ("all_correct", "stable_wrong", "stable_unlabelled")


def classify_decisions(matrix: AnswerMatrix) -> Array:
    """Return the index in `STATES` of each decision of `matrix`."""
    answers = matrix.answers
    # In order of precedence. A decision that matches none is "stable_wrong".
    masks: dict[State, Array] = {
        "invalid": (answers == INVALID).any(axis=(1, 2)),
        "pending": (answers == PENDING).any(axis=(1, 2)),
        "changed": (answers != answers[:, :1, :1]).any(axis=(1, 2)),
        "stable_unlabelled": ~matrix.is_labelled,
        "all_correct": matrix.is_correct[:, 0, 0],
    }
    state_indexes = [STATES.index(state) for state in masks]
    return np.select(list(masks.values()), state_indexes, STATES.index("stable_wrong"))


def count_states(matrix: AnswerMatrix) -> States:
    """Count the decisions of `matrix` in each state."""
    histogram = np.bincount(matrix.compute_cached(classify_decisions), minlength=len(STATES))
    counts = dict(zip(STATES, histogram.tolist(), strict=True))
    has_gold = matrix.is_labelled.any()
    return States(
        all_correct=counts["all_correct"] if has_gold else None,
        stable_wrong=counts["stable_wrong"] if has_gold else None,
        changed=counts["changed"],
        invalid=counts["invalid"],
        stable_unlabelled=counts["stable_unlabelled"],
        pending=counts["pending"],
    )


def compute_all_correct_rate(matrix: AnswerMatrix) -> Statistic:
    """Compute the share of the fully scored decisions in `matrix` that are always correct."""
    is_always_correct = np.asarray(matrix.is_correct.all(axis=(1, 2)))
    return matrix.compute_labelled_share(is_always_correct, matrix.is_fully_scored)


def compute_optimistic_all_correct_rate(matrix: AnswerMatrix) -> Statistic:
    """Compute the share of the labelled decisions in `matrix` with no valid wrong answer."""
    may_be_correct = (matrix.is_correct | ~matrix.is_valid).all(axis=(1, 2))
    return matrix.compute_labelled_share(may_be_correct, matrix.is_labelled)


def compute_unchanged_rate(matrix: AnswerMatrix) -> Statistic:
    """Compute the share of the fully scored decisions in `matrix` with a single valid label."""
    state_indexes = [STATES.index(state) for state in _UNCHANGED_STATES]
    is_unchanged = np.isin(matrix.compute_cached(classify_decisions), state_indexes)
    return matrix.compute_rate(is_unchanged, matrix.is_fully_scored)
