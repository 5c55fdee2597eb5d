"""Request-level statistics: cost, tokens, latency and the order of a reply's labels."""

from collections.abc import Sequence

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.stats import statistic
from contract_eval.stats.estimate import Estimate, LowerBound
from contract_eval.stats.kernels import Array
from contract_eval.stats.statistic import Statistic
from contract_eval.store.outcomes import PENDING

# Fixed-point scales. Integer sums are exact, so the order of the trials cannot change them.
_UNITS_PER_USD = 1e12
_UNITS_PER_SECOND = 1e9
_MIN_PRICED_SHARE = 0.5  # of the contracts, for costs to be compared


def count_unpriced_attempts(matrix: AnswerMatrix) -> int:
    """Count the attempts in `matrix` that may have been billed but have no known cost."""
    return int(matrix.trials.unpriced_count.sum()) + matrix.unsettled_request_count


def compute_cost_per_contract(matrix: AnswerMatrix) -> Statistic:
    """Compute the known USD cost of all attempts in `matrix` per contract answered.

    A partly answered contract counts as a fraction. The result is unknown, not zero, if some
    attempts are unpriced and the others cost nothing.
    """
    trials = matrix.trials
    usd = _sum_fixed_point(matrix, trials.usd, _UNITS_PER_USD)
    answered_shares = matrix.sum_by_contract(
        (trials.state != PENDING) * trials.share, matrix.request_contract_index
    )
    if count_unpriced_attempts(matrix) > 0 and not usd.any():
        answered_shares = np.zeros_like(answered_shares)
    return statistic.bootstrap_mean(matrix.bootstrap, usd, answered_shares)


def compute_comparable_costs(matrices: Sequence[AnswerMatrix]) -> list[Statistic] | None:
    """Compute the cost per contract over the contracts that are fully priced in all `matrices`.

    Returns:
        One statistic for each of the aligned `matrices`, or None if under half of the contracts
        are fully priced.
    """
    costs = [matrix.compute_cached(compute_cost_per_contract) for matrix in matrices]
    is_priced = np.all(
        [matrix.compute_cached(find_fully_priced_contracts) for matrix in matrices], axis=0
    )
    if is_priced.all():
        return costs
    if is_priced.mean() < _MIN_PRICED_SHARE:
        return None
    return [
        statistic.bootstrap_mean(
            cost.bootstrap, is_priced * np.asarray(cost.sums), is_priced * cost.counts
        )
        for cost in costs
    ]


def find_fully_priced_contracts(matrix: AnswerMatrix) -> Array:
    """Return, for each cluster of `matrix`, whether the cost of all its attempts is known."""
    unpriced_counts = matrix.sum_by_contract(
        matrix.trials.unpriced_count, matrix.request_contract_index
    )
    return np.asarray(unpriced_counts == 0)


def estimate_cost_per_contract(matrix: AnswerMatrix) -> Estimate:
    """Estimate the USD cost per contract: a `LowerBound` if `matrix` has unpriced attempts."""
    cost = matrix.compute_cached(compute_cost_per_contract).to_estimate()
    if cost.value is None or not count_unpriced_attempts(matrix):
        return cost
    return LowerBound(cost.value, cost.low, cost.high, f"lower bound; {cost.method}")


def compute_mean_input_tokens(matrix: AnswerMatrix) -> Statistic:
    """Compute the mean input tokens of the replies in `matrix` that report usage."""
    return _compute_trial_mean(matrix, matrix.trials.input_tokens, scale=1)


def compute_mean_output_tokens(matrix: AnswerMatrix) -> Statistic:
    """Compute the mean output tokens of the replies in `matrix` that report usage."""
    return _compute_trial_mean(matrix, matrix.trials.output_tokens, scale=1)


def compute_mean_latency(matrix: AnswerMatrix) -> Statistic:
    """Compute the mean latency of the trials in `matrix`, in seconds."""
    return _compute_trial_mean(matrix, matrix.trials.latency, scale=_UNITS_PER_SECOND)


def compute_latency_quantile(matrix: AnswerMatrix, quantile: float) -> Statistic:
    """Compute a `quantile` (0 to 1) of the latency of the trials in `matrix`, in seconds."""
    return compute_quantile(matrix, matrix.trials.latency, matrix.request_contract_index, quantile)


def compute_quantile(
    matrix: AnswerMatrix,
    values: Array,
    contract_index: Array,
    quantile: float,
    *,
    lower_limit: float = 0,
) -> Statistic:
    """Compute a quantile of `values`, with the bootstrap of `matrix`.

    Args:
        matrix: The matrix whose contracts are resampled.
        values: An array of shape (requests or tasks, repeats). NaN is ignored.
        contract_index: The contract of each row of `values`.
        quantile: A probability from 0 to 1.
        lower_limit: The smallest value that is possible.
    """
    value_clusters = np.repeat(matrix.contract_clusters[contract_index], values.shape[1])
    return statistic.bootstrap_quantile(
        matrix.bootstrap, values.ravel(), value_clusters, quantile, lower_limit=lower_limit
    )


def compute_order_compliance(matrix: AnswerMatrix) -> Statistic:
    """Compute the share of the replies in `matrix` whose labels are in the requested order."""
    in_order = matrix.trials.in_order
    contract_index = matrix.request_contract_index
    return statistic.bootstrap_rate(
        matrix.bootstrap,
        matrix.sum_by_contract(in_order == 1, contract_index),
        matrix.sum_by_contract(~np.isnan(in_order), contract_index),
    )


def _compute_trial_mean(matrix: AnswerMatrix, values: Array, scale: float) -> Statistic:
    counts = matrix.sum_by_contract(~np.isnan(values), matrix.request_contract_index)
    sums = _sum_fixed_point(matrix, values, scale)
    return statistic.bootstrap_mean(matrix.bootstrap, sums, counts)


def _sum_fixed_point(matrix: AnswerMatrix, values: Array, scale: float) -> Array:
    """Sum a trial column by contract, in whole units of 1 / `scale`. NaN counts as 0."""
    units = np.rint(np.nan_to_num(values.astype(np.float64)) * scale)
    return matrix.sum_by_contract(units, matrix.request_contract_index) / scale
