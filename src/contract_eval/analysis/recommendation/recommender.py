"""The recommendation: the most probable choice, its runner-up, and what would settle it."""

import math
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from contract_eval.analysis.inputs.analysis_input import AnalysisInput
from contract_eval.analysis.metrics import loss
from contract_eval.analysis.recommendation.explanation import RecommendationExplainer
from contract_eval.analysis.recommendation.ranking import RankingMetrics
from contract_eval.analysis.recommendation.selection import (
    SUPPORT_PROBABILITY,
    Projection,
    SelectionRule,
    estimate_more_labels,
    find_growth_factor,
)
from contract_eval.analysis.recommendation.stability_check import find_more_stable_rival
from contract_eval.analysis.results import (
    BreakEven,
    CommonestLabel,
    Estimate,
    Recommendation,
    Requirements,
    RunnerUp,
)
from contract_eval.stats import paired

# A required sample size above this many contracts is not reported.
_MAX_FEASIBLE_CONTRACTS = 20_000
# The least increase of the sample that is advised, since a smaller one is within the noise.
_MIN_ADVISED_INCREASE = 0.25
_SIGNIFICANT_DIGITS = 2  # of a projected sample size
# The runner-up's gains and savings are reported for this many contracts.
_REPORTING_VOLUME = 1000
# Below this probability, the runner-up is chosen by its score.
_MIN_RUNNER_UP_PROBABILITY = 0.01


class Recommender:
    """Recommends the qualifying model that is most likely to be the right choice.

    Args:
        analysis_input: The models and their answers, including the models that are not ranked.
        metrics: The metrics on which the models are ranked.
        requirements: The margin, and the limits on accuracy, stability, cost and latency.
    """

    def __init__(
        self, analysis_input: AnalysisInput, metrics: RankingMetrics, requirements: Requirements
    ) -> None:
        self._models = analysis_input.models
        self._metrics = metrics
        self._requirements = requirements
        self._rule = SelectionRule(metrics, requirements)
        self._explainer = RecommendationExplainer(self._models, metrics, self._rule)

    def recommend(self, commonest_label: CommonestLabel | None) -> Recommendation:
        """Return the recommendation, with its explanation.

        Args:
            commonest_label: The scores of the majority-class baseline, if it could be computed.
        """
        metrics = self._metrics
        recommendation = Recommendation(
            model=None,
            supported=False,
            reason="",
            requirements=self._requirements,
            metric="loss_per_contract" if metrics.has_error_costs else "accuracy",
            scores=self._estimate_scores(),
            costs={name: cost.to_estimate() for name, cost in metrics.cost_per_contract.items()},
        )
        if not self._rule.can_select:
            return replace(recommendation, reason=self._explainer.explain_no_recommendation())

        probabilities = self._rule.compute_probabilities()
        name = next(iter(probabilities))
        is_probable = probabilities[name] >= SUPPORT_PROBABILITY
        names_above_baseline = self._find_models_above(commonest_label) if commonest_label else []
        recommendation = replace(
            recommendation,
            model=name,
            supported=is_probable and not metrics.unranked_names,
            probabilities=probabilities,
            runner_up=self._find_runner_up(name, probabilities),
            unchanged=self._estimate_unchanged_rate(name),
            more_stable_model=find_more_stable_rival(
                name, metrics.stability, self._rule.compute_proximity(name)
            ),
            more_contracts=None if is_probable else self._estimate_more_contracts(name),
            more_labels=None if is_probable else self._estimate_more_labels(),
            beats_commonest_label=bool(names_above_baseline) if commonest_label else None,
            break_even=tuple(self._iter_break_even_points()),
        )
        unbeaten_baseline = None if name in names_above_baseline else commonest_label
        sentences = tuple(self._explainer.iter_sentences(recommendation, name, unbeaten_baseline))
        warnings = tuple(self._explainer.iter_warnings(recommendation, name))
        reason = " ".join(sentences + warnings)
        return replace(recommendation, reason=reason, sentences=sentences, warnings=warnings)

    def _estimate_scores(self) -> dict[str, Estimate]:
        """Return each ranked model's loss per contract if errors have costs, or its accuracy."""
        metrics = self._metrics
        if metrics.has_error_costs:
            return {
                name: loss.estimate_loss_per_contract(metrics.baselines[name])
                for name in metrics.weighted_accuracy
            }
        return {name: accuracy.to_estimate() for name, accuracy in metrics.accuracy.items()}

    def _get_cost(self, name: str) -> float:
        """Return the model's cost per contract in USD, or infinity if it is unknown."""
        cost = self._metrics.cost_per_contract.get(name)
        return math.inf if cost is None else cost.value

    def _estimate_more_contracts(self, name: str) -> int | None:
        """Return how many more labelled contracts would support a choice, at the same estimates.

        The result is None if the labels are a sample or cover one contract, or if the number is
        not feasible.
        """
        labelled_count = self._metrics.weighted_accuracy[name].cluster_count
        if self._metrics.sample or labelled_count < 2:
            return None
        labelled_share = labelled_count / self._metrics.baselines[name].bootstrap.cluster_count

        def is_sufficient(factor: float) -> bool:
            # Contracts that are answered and unlabelled are labelled before any is added.
            return self._rule.is_supported(Projection(factor, max(factor * labelled_share, 1)))

        factor = find_growth_factor(is_sufficient, _MAX_FEASIBLE_CONTRACTS / labelled_count)
        if factor is None:
            return None
        count = math.ceil(labelled_count * max(factor - 1, _MIN_ADVISED_INCREASE))
        return round(count, _SIGNIFICANT_DIGITS - len(str(count)))

    def _estimate_more_labels(self) -> int | None:
        """Return how many more sampled labels would support a choice, at the same estimates."""
        sample = self._metrics.sample
        if sample is None:
            return None
        return estimate_more_labels(
            sample, lambda factor: self._rule.is_supported(Projection(label_growth=factor))
        )

    def _find_models_above(self, baseline: CommonestLabel) -> list[str]:
        """Return the ranked models that score better than the majority-class `baseline`."""
        names = []
        for name in self._metrics.weighted_accuracy:
            matrix = self._metrics.baselines[name]
            if matrix.has_costs:
                model_loss = loss.estimate_loss_per_contract(matrix).value or 0
                is_better = model_loss < (baseline.loss_per_contract.value or 0)
            else:
                is_better = self._metrics.accuracy[name].value > (baseline.accuracy.value or 0)
            if is_better:
                names.append(name)
        return names

    def _find_runner_up(self, name: str, probabilities: Mapping[str, float]) -> RunnerUp | None:
        """Return the most probable qualifying model after `name`.

        If all are improbable, it is the best of them, or the best cheaper one if `name` leads.
        """
        other_names = [other for other in self._rule.qualifying_names if other != name]
        if not other_names:
            return None
        other_name = max(other_names, key=probabilities.__getitem__)
        if probabilities[other_name] < _MIN_RUNNER_UP_PROBABILITY:
            cost = self._get_cost(name)
            cheaper_names = [other for other in other_names if self._get_cost(other) < cost]
            is_leader = name == self._rule.qualifying_names[0]
            other_name = (cheaper_names if is_leader and cheaper_names else other_names)[0]

        accuracies = self._metrics.weighted_accuracy
        advantage = paired.compute_difference(accuracies[name], accuracies[other_name])
        max_loss = loss.compute_max_loss_per_contract(self._metrics.baselines[other_name])
        savings = _REPORTING_VOLUME * (self._get_cost(name) - self._get_cost(other_name))
        return RunnerUp(
            model=other_name,
            saves=savings if math.isfinite(savings) else None,
            gains=_scale_estimate(advantage.to_estimate(), _REPORTING_VOLUME * max_loss),
        )

    def _estimate_unchanged_rate(self, name: str) -> Estimate | None:
        """Return the stability of the model `name`, or None if it was not measured."""
        stability = self._metrics.stability.get(name)
        return stability.to_estimate() if stability else None

    def _iter_break_even_points(self) -> Iterator[BreakEven]:
        """Yield each label's miss cost at which the two best qualifying models have equal loss."""
        if len(self._rule.qualifying_names) < 2:
            return
        first_name, second_name, *_ = self._rule.qualifying_names
        baselines = self._metrics.baselines
        points = loss.iter_break_even_costs(baselines[first_name], baselines[second_name])
        for label, miss_cost, is_first_better_above in points:
            if is_first_better_above:
                yield BreakEven(label, miss_cost, better_below=second_name, better_above=first_name)
            else:
                yield BreakEven(label, miss_cost, better_below=first_name, better_above=second_name)


def _scale_estimate(estimate: Estimate, factor: float) -> Estimate:
    """Multiply the value and the bounds of `estimate` by a non-negative `factor`."""
    value, low, high = (
        None if number is None else number * factor
        for number in (estimate.value, estimate.low, estimate.high)
    )
    return Estimate(value, low, high, estimate.method)
