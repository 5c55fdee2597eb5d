"""The selection rule, and each model's probability of being the one that it should select."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from contract_eval.analysis.formatting import format_percent, format_seconds, format_usd
from contract_eval.analysis.metrics import requests, scores
from contract_eval.analysis.recommendation.ranking import RankingMetrics, StatisticsByModel
from contract_eval.analysis.results import Requirements
from contract_eval.stats import joint
from contract_eval.stats.bootstrap import RESAMPLE_COUNT
from contract_eval.stats.joint import JointDraws
from contract_eval.stats.kernels import Array
from contract_eval.store.label_sample import LabelSample

SUPPORT_PROBABILITY = 0.95
# A relative tolerance, so that rounding error does not exclude a value exactly at its limit.
_TOLERANCE = 1e-9
# The logarithm of an unknown cost or latency. It is finite, and above that of any float.
_UNKNOWN_LOG_AMOUNT = 1000.0
_BISECTION_STEPS = 10
# A few sampled labels give overconfident probabilities, so the variance is inflated by a factor of
# 1 + (scale / labels)², up to a maximum. The scale was tuned for calibration on the recorded
# answers of Zhang et al. (2026), in benchmarks/recommendation.py.
_INFLATION_LABEL_SCALE = 40
_MAX_VARIANCE_INFLATION = 3


class Projection(NamedTuple):
    """A hypothetical sample with the same point estimates as the actual one.

    Attributes:
        label_growth: Its number of gold labels, as a multiple of the actual number.
        contract_growth: Its number of answered contracts, as a multiple of the actual number.
        allows_for_failures: Whether to allow for failed replies that are too rare to be observed.
    """

    label_growth: float = 1
    contract_growth: float = 1
    allows_for_failures: bool = True


ACTUAL_SAMPLE = Projection()


class Violation(NamedTuple):
    """Why a model does not qualify.

    Attributes:
        reason: A noun phrase that names the limit, the same for every model that misses it.
        value: The model's formatted value, if it is known.
    """

    reason: str
    value: str | None = None


class SelectionRule:
    """Selects the cheapest model within the margin of the best, of those that meet the limits.

    The rule is applied to each joint draw of the models' true scores, costs, latencies and
    stabilities. A model's probability is the share of the draws in which it is selected. Of models
    with equal or unknown costs, the one with the higher observed score is preferred.

    Args:
        metrics: The metrics on which the models are ranked.
        requirements: The margin and the limits.

    Attributes:
        violations: Maps each ranked model that does not qualify to the first limit that it misses.
        qualifying_names: The models whose point estimates meet the limits, best score first.
    """

    def __init__(self, metrics: RankingMetrics, requirements: Requirements) -> None:
        self._metrics = metrics
        self._requirements = requirements
        score_by_name = metrics.weighted_accuracy
        self.violations = {
            name: violation
            for name in score_by_name
            if (violation := next(self._iter_violations(name), None))
        }
        # A model that misses a limit in the sample may meet it in truth, so it is also drawn.
        self._names = sorted(score_by_name, key=lambda name: (-score_by_name[name].value, name))
        self.qualifying_names = [name for name in self._names if name not in self.violations]

    @property
    def pending_names(self) -> list[str]:
        """The models with pending trials that could change the selection."""
        metrics = self._metrics
        if metrics.pending_names or not self._requirements.min_stability:
            return metrics.pending_names
        return metrics.pending_stability_names

    @property
    def can_select(self) -> bool:
        """Whether a model qualifies, none is pending, and the labels have no selection bias."""
        is_blocked = self.pending_names or self._metrics.has_selection_bias
        return bool(self.qualifying_names) and not is_blocked

    def compute_probabilities(self, projection: Projection = ACTUAL_SAMPLE) -> dict[str, float]:
        """Return each qualifying model's probability, in descending order. Needs `can_select`."""
        meets_limits = self._check_limits(projection)
        drawn_scores = self._project_scores(self._score_draws, projection)
        best_scores = np.where(meets_limits, drawn_scores, -np.inf).max(axis=0)
        is_sufficient = meets_limits & (drawn_scores >= best_scores - self._requirements.margin)
        log_costs = self._cost_draws.project_values(projection.contract_growth)
        selected_indexes = np.where(is_sufficient, log_costs, np.inf).argmin(axis=0)
        counts = np.bincount(
            selected_indexes[is_sufficient.any(axis=0)], minlength=len(self._names)
        )
        probabilities = dict(zip(self._names, (counts / RESAMPLE_COUNT).tolist(), strict=True))
        names = sorted(self.qualifying_names, key=lambda name: -probabilities[name])
        return {name: probabilities[name] for name in names}

    def is_supported(self, projection: Projection = ACTUAL_SAMPLE) -> bool:
        """Return whether a model's probability in `projection` reaches `SUPPORT_PROBABILITY`."""
        return max(self.compute_probabilities(projection).values()) >= SUPPORT_PROBABILITY

    def compute_proximity(self, name: str) -> dict[str, float]:
        """Return each qualifying model's probability of trailing `name` by at most the margin."""
        drawn_scores = self._score_draws.project_values()
        min_scores = drawn_scores[self._names.index(name)] - self._requirements.margin
        shares = dict(zip(self._names, (drawn_scores >= min_scores).mean(axis=1), strict=True))
        return {other_name: float(shares[other_name]) for other_name in self.qualifying_names}

    def _iter_violations(self, name: str) -> Iterator[Violation]:
        """Yield each limit that the point estimates of the model `name` miss."""
        metrics = self._metrics
        if not scores.is_usable(metrics.baselines[name]):
            yield Violation("too few valid replies")
        yield from self._iter_resource_violations(name)
        accuracy = metrics.accuracy[name].value
        min_accuracy = self._requirements.min_accuracy or 0
        if accuracy < min_accuracy - _TOLERANCE:
            yield Violation(f"accuracy below {100 * min_accuracy:g}%", format_percent(accuracy))
        if min_stability := self._requirements.min_stability:
            if (stability := metrics.stability.get(name)) is None:
                yield Violation("unmeasured stability (run the stability design)")
            elif stability.value < min_stability - _TOLERANCE:
                reason = f"stability below {100 * min_stability:g}%"
                yield Violation(reason, format_percent(stability.value))

    def _iter_resource_violations(self, name: str) -> Iterator[Violation]:
        if (max_cost := self._requirements.max_cost) is not None:
            if (cost := self._metrics.cost_per_contract.get(name)) is None:
                yield Violation("unknown cost")
            elif cost.value > max_cost * (1 + _TOLERANCE):
                reason = f"cost above ${format_usd(max_cost)} a contract"
                yield Violation(reason, f"${format_usd(cost.value)}")
        if (max_latency := self._requirements.max_latency) is not None:
            if (latency := self._metrics.latency_median.get(name)) is None:
                yield Violation("unknown latency")
            elif latency.value > max_latency * (1 + _TOLERANCE):
                reason = f"median latency above {max_latency:g} s"
                yield Violation(reason, f"{format_seconds(latency.value)} s")

    def _check_limits(self, projection: Projection) -> Array:
        """Return whether each model meets every limit in each draw."""
        requirements = self._requirements
        growth = projection.contract_growth
        meets_limits = self._check_coverage(growth)
        if requirements.max_cost is not None:
            log_costs = self._cost_draws.project_values(growth)
            meets_limits &= log_costs <= _compute_log_limit(requirements.max_cost)
        if requirements.max_latency is not None:
            log_latencies = self._latency_draws.project_values(growth)
            meets_limits &= log_latencies <= _compute_log_limit(requirements.max_latency)
        if requirements.min_accuracy:
            accuracies = self._project_scores(self._accuracy_draws, projection)
            meets_limits &= accuracies >= requirements.min_accuracy
        if requirements.min_stability:
            stabilities = self._stability_draws.project_values(growth)
            meets_limits &= stabilities >= requirements.min_stability
        return meets_limits

    def _check_coverage(self, contract_growth: float) -> Array:
        """Return whether each model has enough valid replies in each draw.

        Only a model with too few in the sample is drawn, since a few failures may be chance. For
        the others, the draws of the score already allow for failed replies.
        """
        is_usable = np.ones((len(self._names), RESAMPLE_COUNT), bool)
        for index, name in enumerate(self._names):
            matrix = self._metrics.baselines[name]
            if not scores.is_usable(matrix):
                coverage = matrix.compute_cached(scores.compute_coverage)
                draws = joint.draw_proportions({name: coverage}, [name])
                is_usable[index] = (
                    draws.project_values(contract_growth) >= scores.MIN_USABLE_COVERAGE
                )
        return is_usable

    def _project_scores(self, draws: JointDraws, projection: Projection) -> Array:
        matrix = self._metrics.baselines[self._names[0]]
        growth = projection.label_growth
        if matrix.strata is not None:
            label_count = growth * int(matrix.is_labelled.sum())
            growth /= min(1 + (_INFLATION_LABEL_SCALE / label_count) ** 2, _MAX_VARIANCE_INFLATION)
        drawn_scores = draws.project_values(growth)
        if not projection.allows_for_failures:
            return drawn_scores
        # A failed reply is observed without a gold label, so every answered contract counts.
        contract_count = matrix.bootstrap.cluster_count
        failure_rates = joint.draw_unobserved_failure_rates(
            len(self._names), contract_count * projection.contract_growth
        )
        return np.asarray(drawn_scores - draws.estimates * failure_rates)

    @cached_property
    def _score_draws(self) -> JointDraws:
        return joint.draw_proportions(self._metrics.weighted_accuracy, self._names)

    @cached_property
    def _accuracy_draws(self) -> JointDraws:
        return joint.draw_proportions(self._metrics.accuracy, self._names)

    @cached_property
    def _stability_draws(self) -> JointDraws:
        return joint.draw_proportions(self._metrics.stability, self._names)

    @cached_property
    def _cost_draws(self) -> JointDraws:
        # A model with too few valid replies is not ranked on cost, but is drawn with its own.
        unranked_costs = {
            name: matrix.compute_cached(requests.compute_cost_per_contract)
            for name, matrix in self._metrics.baselines.items()
            if not scores.is_usable(matrix)
        }
        return self._draw_log_amounts(self._metrics.cost_per_contract | unranked_costs)

    @cached_property
    def _latency_draws(self) -> JointDraws:
        return self._draw_log_amounts(self._metrics.latency_median)

    def _draw_log_amounts(self, statistics: StatisticsByModel) -> JointDraws:
        draws = joint.draw_log_amounts(statistics, self._names)
        is_unknown = np.isnan(draws.estimates)
        return draws._replace(estimates=np.where(is_unknown, _UNKNOWN_LOG_AMOUNT, draws.estimates))


def find_growth_factor(is_sufficient: Callable[[float], bool], max_factor: float) -> float | None:
    """Return the least factor from 1 to `max_factor` that `is_sufficient`, or None if none is.

    The search is a bisection on a log scale, and may overshoot by about 1%.
    """
    if max_factor <= 1 or not is_sufficient(max_factor):
        return None
    low_factor, high_factor = 1.0, max_factor
    for _ in range(_BISECTION_STEPS):
        middle_factor = math.sqrt(low_factor * high_factor)
        if is_sufficient(middle_factor):
            high_factor = middle_factor
        else:
            low_factor = middle_factor
    return high_factor


def estimate_more_labels(sample: LabelSample, is_sufficient: Callable[[float], bool]) -> int | None:
    """Return how many more labels `sample` needs, or None if its decisions may not suffice.

    Args:
        sample: The labels so far.
        is_sufficient: Whether a sample that is larger by the given factor would suffice.
    """
    # Only the contested decisions, whose strata have odd numbers, can separate two models.
    weights = [weight for key, weight in sample.weights.items() if sample.strata[key] % 2 == 1]
    factor = find_growth_factor(is_sufficient, max_factor=fmean(weights or sample.weights.values()))
    return None if factor is None else math.ceil(len(sample.weights) * (factor - 1))


def _compute_log_limit(limit: float) -> float:
    return math.log(limit) + _TOLERANCE if limit else -math.inf
