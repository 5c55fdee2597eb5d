"""Cost-sensitive loss: an error costs its decision's weight times its gold label's miss cost."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.inputs.audit_correction import correct_for_audit
from contract_eval.analysis.metrics import scores
from contract_eval.analysis.results import Estimate
from contract_eval.stats.kernels import Array
from contract_eval.stats.statistic import Statistic

_MIN_BREAK_EVEN_COST = 1e-9  # a smaller cost is zero or negative, up to floating-point error


class BreakEvenCost(NamedTuple):
    """The miss cost of `label` at which two models have equal loss."""

    label: str
    miss_cost: float
    is_first_better_above: bool


@correct_for_audit
def compute_weighted_accuracy(matrix: AnswerMatrix) -> Statistic:
    """Compute 1 - loss / maximum loss of `matrix`. With uniform costs this is the accuracy."""
    if not matrix.has_costs:
        return matrix.compute_cached(scores.compute_accuracy)
    return compute_weighted_accuracy_from_counts(
        matrix,
        error_counts=_count_errors(matrix),
        judgment_counts=matrix.scored_judgment_counts,
    )


def compute_weighted_accuracy_from_counts(
    matrix: AnswerMatrix, error_counts: Array, judgment_counts: Array
) -> Statistic:
    """Compute the weighted accuracy from each decision's `error_counts` and `judgment_counts`.

    Costs are normalized by the mean error cost of `matrix`, which is held fixed across bootstrap
    resamples so that the result varies exactly as the loss does.
    """
    mean_error_cost = _compute_mean_error_cost(matrix, judgment_counts) or 1
    normalized_loss = error_counts * (matrix.error_cost / mean_error_cost)
    return matrix.compute_weighted_rate(judgment_counts - normalized_loss, judgment_counts)


def compute_max_loss_per_contract(matrix: AnswerMatrix) -> float:
    """Compute the mean loss per contract if every answer in `matrix` were wrong."""
    mean_error_cost = _compute_mean_error_cost(matrix, matrix.scored_judgment_counts > 0)
    return float(mean_error_cost * len(matrix.gold) / len(matrix.contracts))


def estimate_loss_per_contract(matrix: AnswerMatrix) -> Estimate:
    """Estimate the mean loss per contract of the answers in `matrix`."""
    weighted_accuracy = matrix.compute_cached(compute_weighted_accuracy).to_estimate()
    return convert_to_loss(weighted_accuracy, compute_max_loss_per_contract(matrix), offset=1)


def convert_to_loss(weighted_accuracy: Estimate, max_loss: float, offset: float = 0) -> Estimate:
    """Return (`offset` - `weighted_accuracy`) * `max_loss`, to 12 significant digits.

    Args:
        weighted_accuracy: A weighted accuracy, or a difference between two.
        max_loss: The loss if every answer were wrong.
        offset: 1 for a weighted accuracy, and 0 for a difference.
    """

    def convert(value: float | None) -> float | None:
        return None if value is None else float(f"{(offset - value) * max_loss:.12g}")

    return Estimate(
        value=convert(weighted_accuracy.value),
        low=convert(weighted_accuracy.high),
        high=convert(weighted_accuracy.low),
        method=weighted_accuracy.method,
    )


def iter_break_even_costs(first: AnswerMatrix, second: AnswerMatrix) -> Iterator[BreakEvenCost]:
    """Yield each positive miss cost at which the aligned `first` and `second` have equal loss.

    One label's cost is varied at a time, with the others fixed.
    """
    error_differences = (_count_errors(first) - _count_errors(second)) * first.weight
    error_differences = first.apply_sampling_weights(error_differences)
    is_labelled = first.is_labelled
    # The derivative of the loss difference with respect to each label's miss cost.
    slopes = np.bincount(
        first.gold[is_labelled], error_differences[is_labelled], len(first.labels)
    ).round(9)
    loss_difference = float(slopes @ first.miss_costs)
    for label, slope, miss_cost in zip(
        first.labels, slopes.tolist(), first.miss_costs, strict=True
    ):
        if not slope:
            continue
        break_even_cost = miss_cost - loss_difference / slope
        if break_even_cost > _MIN_BREAK_EVEN_COST:
            yield BreakEvenCost(label, break_even_cost, is_first_better_above=slope < 0)


def _compute_mean_error_cost(matrix: AnswerMatrix, judgment_counts: Array) -> float:
    weights = matrix.apply_sampling_weights(judgment_counts)
    return float((matrix.error_cost * weights).sum() / (weights.sum() or 1))


def _count_errors(matrix: AnswerMatrix) -> Array:
    """Count each labelled decision's scored judgments that are not correct."""
    correct_counts = matrix.is_correct.sum(axis=(1, 2))
    return np.asarray(matrix.scored_judgment_counts - correct_counts)
