"""Joint draws of the true values of several statistics, for the probability of a decision rule.

The share of bootstrap resamples in which a rule selects an option approximates the posterior
probability that the option is correct. The plain bootstrap is overconfident in a small sample, so
the draws have the same corrections as the intervals: two pseudo-clusters, and Student's t.

References:
    Efron and Tibshirani (1998), "The problem of regions", The Annals of Statistics 26(5).
    Hanley and Lippman-Hand (1983), "If nothing goes wrong, is everything all right?", JAMA 249(13).
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from contract_eval.stats.bootstrap import RESAMPLE_COUNT, SEED
from contract_eval.stats.kernels import Array
from contract_eval.stats.paired import compute_difference
from contract_eval.stats.statistic import Statistic

# By the rule of three, n clusters miss an event of rate 3 / n one time in twenty.
_UNOBSERVED_FAILURE_COUNT = 3
# The prior probability of that failure rate. It exceeds 5%, so that a choice which such failures
# would overturn cannot reach a probability of 95%.
_UNOBSERVED_FAILURE_PROBABILITY = 0.06
# The pseudo-clusters partly allow for the same failures, so they are scaled down. This was tuned
# for calibration on the recorded answers of Zhang et al. (2026), in benchmarks/recommendation.py.
_PSEUDO_CLUSTER_SCALE = 0.8
_LOG_DECIMALS = 9  # amounts that agree to this precision are equal
# Independent random streams.
_T_STREAM, _PSEUDO_CLUSTER_STREAM, _FAILURE_STREAM = range(3)


class JointDraws(NamedTuple):
    """Draws of the true values of several statistics, as estimates plus errors.

    Attributes:
        estimates: The point estimates, with shape (statistics, 1).
        sampling_errors: The variation between the observed clusters, with shape (statistics,
            resamples). It is inversely proportional to the square root of the sample size.
        prior_errors: The allowance for unobserved clusters, with the same shape. It is inversely
            proportional to the sample size.
    """

    estimates: Array
    sampling_errors: Array
    prior_errors: Array

    def project_values(self, growth_factor: float = 1) -> Array:
        """Return the draws for the same estimates from a sample `growth_factor` times as large."""
        errors = self.sampling_errors / math.sqrt(growth_factor) + self.prior_errors / growth_factor
        return np.asarray(self.estimates + errors)


def draw_proportions(statistics: Mapping[str, Statistic], names: Sequence[str]) -> JointDraws:
    """Draw the true values of proportions that share their resamples.

    Args:
        statistics: The proportions, by name.
        names: The name of each row of the result. A row is NaN if `statistics` lacks its name. At
            least one must be present.
    """
    known_statistics = [statistics[name] for name in names if name in statistics]
    estimates = np.array([[statistic.value] for statistic in known_statistics])
    replicates = np.array([statistic.replicates for statistic in known_statistics])
    cluster_count = min(statistic.cluster_count for statistic in known_statistics)
    # As in `Statistic.standard_error`, the two pseudo-clusters add to the degrees of freedom.
    degrees_of_freedom = cluster_count + 1
    divisor = math.sqrt(degrees_of_freedom * (cluster_count + 2))
    scale = _draw_t_factors(degrees_of_freedom) / divisor
    loadings = _PSEUDO_CLUSTER_SCALE * _compute_pseudo_cluster_loadings(known_statistics)
    draws = JointDraws(
        estimates,
        sampling_errors=_replace_undefined(replicates - estimates) * cluster_count * scale,
        prior_errors=loadings @ _draw_normals(len(estimates)) * scale,
    )
    return _insert_unknown_rows(draws, [name in statistics for name in names])


def draw_log_amounts(statistics: Mapping[str, Statistic], names: Sequence[str]) -> JointDraws:
    """Draw the logarithms of the true values of non-negative amounts, such as costs.

    The arguments are those of `draw_proportions`. An amount of 0 is -inf in every draw.
    """
    known_statistics = [statistics[name] for name in names if name in statistics]
    replicates = np.reshape(
        [statistic.replicates for statistic in known_statistics], (-1, RESAMPLE_COUNT)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        estimates = np.log([statistic.value for statistic in known_statistics])[:, None]
        residuals = _replace_undefined(np.log(replicates) - estimates)
    cluster_count = max((statistic.cluster_count for statistic in known_statistics), default=0)
    degrees_of_freedom = max(cluster_count - 1, 1)
    scale = _draw_t_factors(degrees_of_freedom) * math.sqrt(cluster_count / degrees_of_freedom)
    # Rounding removes floating-point noise, which would break the tie between two equal amounts.
    draws = JointDraws(
        estimates.round(_LOG_DECIMALS),
        sampling_errors=residuals.round(_LOG_DECIMALS) * scale,
        prior_errors=np.zeros_like(residuals),
    )
    return _insert_unknown_rows(draws, [name in statistics for name in names])


def draw_unobserved_failure_rates(row_count: int, cluster_count: float) -> Array:
    """Draw rates at which whole clusters fail, beyond what a sample of `cluster_count` shows.

    The prior is spike-and-slab: each rate is 0, or the highest that the sample could have missed.

    Returns:
        An array with shape (`row_count`, resamples), whose rows are independent.
    """
    failure_rate = 1 - math.exp(-_UNOBSERVED_FAILURE_COUNT / cluster_count)
    return np.asarray(_draw_failure_indicators(row_count) * failure_rate)


def _replace_undefined(residuals: Array) -> Array:
    return np.where(np.isfinite(residuals), residuals, 0)


def _insert_unknown_rows(draws: JointDraws, is_known: list[bool]) -> JointDraws:
    """Return `draws` with a NaN estimate and no errors in each row that is not `is_known`."""
    expanded_draws = JointDraws(
        np.full((len(is_known), 1), np.nan), *np.zeros((2, len(is_known), RESAMPLE_COUNT))
    )
    for expanded_rows, known_rows in zip(expanded_draws, draws, strict=True):
        expanded_rows[is_known] = known_rows
    return expanded_draws


@lru_cache(8)
def _draw_t_factors(degrees_of_freedom: int) -> Array:
    """Return one factor per resample, which turns a normal error into a Student's t error."""
    rng = np.random.default_rng([SEED, _T_STREAM])
    return np.sqrt(degrees_of_freedom / rng.chisquare(degrees_of_freedom, RESAMPLE_COUNT))


@lru_cache(8)
def _draw_normals(row_count: int) -> Array:
    rng = np.random.default_rng([SEED, _PSEUDO_CLUSTER_STREAM])
    return rng.standard_normal((row_count, RESAMPLE_COUNT))


@lru_cache(8)
def _draw_failure_indicators(row_count: int) -> Array:
    """Return rows in each of which exactly `_UNOBSERVED_FAILURE_PROBABILITY` of values are true."""
    rng = np.random.default_rng([SEED, _FAILURE_STREAM])
    ranks = np.array([rng.permutation(RESAMPLE_COUNT) for _ in range(row_count)])
    return ranks < _UNOBSERVED_FAILURE_PROBABILITY * RESAMPLE_COUNT


def _compute_pseudo_cluster_loadings(statistics: Sequence[Statistic]) -> Array:
    """Return a square root of the sum of squares and products of the two pseudo-clusters.

    The products follow from the deviation of each statistic and of each paired difference, by the
    polarization identity. Negative eigenvalues are set to 0, which only increases a variance.
    """
    squares = np.array([statistic.pseudo_cluster_deviation**2 for statistic in statistics])
    products = np.add.outer(squares, squares)
    for first, second in combinations(range(len(statistics)), 2):
        difference = compute_difference(statistics[first], statistics[second])
        products[[first, second], [second, first]] -= difference.pseudo_cluster_deviation**2
    eigenvalues, eigenvectors = np.linalg.eigh(products)
    return np.asarray(eigenvectors * np.sqrt(eigenvalues.clip(min=0)) @ eigenvectors.T)
