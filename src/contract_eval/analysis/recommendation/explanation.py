"""The sentences that explain a recommendation."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from contract_eval.analysis.formatting import (
    format_count,
    format_list,
    format_model_name,
    format_percent,
    format_usd,
)
from contract_eval.analysis.inputs.analysis_input import ModelInput
from contract_eval.analysis.metrics import loss
from contract_eval.analysis.recommendation.ranking import RankingMetrics
from contract_eval.analysis.recommendation.selection import SUPPORT_PROBABILITY, SelectionRule
from contract_eval.analysis.results import CommonestLabel, Recommendation, RunnerUp
from contract_eval.designs import Baseline
from contract_eval.stats.estimate import MIN_CLUSTERS_FOR_SIGNIFICANCE


class RecommendationExplainer:
    """Formats the explanation of a recommendation, or of why there is none.

    Args:
        models: Every model, by name, including those that are not ranked.
        metrics: The metrics on which the models are ranked.
        rule: The selection rule, for the models that it excludes.
    """

    def __init__(
        self, models: Mapping[str, ModelInput], metrics: RankingMetrics, rule: SelectionRule
    ) -> None:
        self._models = models
        self._metrics = metrics
        self._rule = rule

    def explain_no_recommendation(self) -> str:
        """Return why no model is recommended."""
        if pending_names := self._rule.pending_names:
            design = "baseline" if self._metrics.pending_names else "stability design"
            return (
                f"No model is recommended until every {design} is complete. Requests are pending "
                f"for {self._format_names(pending_names)}."
            )
        if self._metrics.has_selection_bias:
            return (
                "No model is recommended, since the labelled decisions are no fair sample of the "
                "rest. The figures describe those rows alone. `review` draws a fair sample."
            )
        if self._rule.violations:
            return f"No model qualifies. {self._describe_violations()}"
        if self._metrics.baselines:
            return "No model can be recommended without gold labels: `review` gets them."
        return "No model can be recommended: that takes a baseline on the same contracts for each."

    def iter_sentences(
        self, recommendation: Recommendation, name: str, unbeaten_baseline: CommonestLabel | None
    ) -> Iterator[str]:
        """Yield the choice and its probability, the runner-up, and what would settle the choice.

        Args:
            recommendation: The recommendation.
            name: Its model.
            unbeaten_baseline: The majority-class baseline, if the model is no better. That is
                then stated first.
        """
        if unbeaten_baseline:
            yield self._describe_baseline(recommendation, name, unbeaten_baseline)
        yield self._describe_choice(recommendation, name)
        if recommendation.runner_up:
            yield self._describe_runner_up(recommendation, name, recommendation.runner_up)
        if recommendation.probabilities[name] < SUPPORT_PROBABILITY:
            yield self._describe_required_sample(recommendation, name)

    def iter_warnings(self, recommendation: Recommendation, name: str) -> Iterator[str]:
        """Yield the warnings for `recommendation`, whose model is `name`."""
        metrics = self._metrics
        if recommendation.more_stable_model:
            yield self._describe_instability(name, recommendation.more_stable_model)
        if self._rule.violations:
            yield self._describe_violations()
        if metrics.unranked_names:
            descriptions = [
                f"{self._format_name(other_name)} ({self._explain_unranked(other_name)})"
                for other_name in metrics.unranked_names
            ]
            yield f"The choice is provisional, since it leaves out {format_list(descriptions)}."
        qualifying_names = self._rule.qualifying_names
        unpriced_names = [
            other_name
            for other_name in self._models
            if other_name in qualifying_names and other_name not in metrics.cost_per_contract
        ]
        if not unpriced_names or len(qualifying_names) == 1:
            return
        remedy = "A study file can give a model's `prices`."
        if len(unpriced_names) == len(qualifying_names):
            yield f"No cost is known, so the choice is by score alone. {remedy}"
        else:
            names_text = self._format_names(unpriced_names)
            yield f"The cost of {names_text} is unknown, and counts as high. {remedy}"

    def _format_name(self, name: str) -> str:
        return format_model_name(name, self._models[name].entry.simulated)

    def _format_names(self, names: Iterable[str]) -> str:
        return format_list([self._format_name(name) for name in names])

    def _describe_violations(self) -> str:
        """Return one sentence for each limit that rules out a model."""
        models_by_reason = defaultdict(list)
        for name, violation in self._rule.violations.items():
            value_suffix = f" at {violation.value}" if violation.value else ""
            models_by_reason[violation.reason].append(self._format_name(name) + value_suffix)
        return " ".join(
            f"Ruled out for {reason}: {format_list(models)}."
            for reason, models in models_by_reason.items()
        )

    def _describe_baseline(
        self, recommendation: Recommendation, name: str, baseline: CommonestLabel
    ) -> str:
        if recommendation.beats_commonest_label:
            opening = f"{self._format_name(name)} does not beat"
        else:
            opening = "No model beats"
        if self._metrics.has_error_costs:
            score = f"loses {baseline.loss_per_contract.value:,.2f} a contract"
        else:
            score = f"scores {format_percent(baseline.accuracy.value or 0)}"
        return (
            f"{opening} always giving each hypothesis's commonest label, which {score} without "
            "reading the contract."
        )

    def _describe_choice(self, recommendation: Recommendation, name: str) -> str:
        metrics = self._metrics
        figures = [f"accuracy {format_percent(metrics.accuracy[name].value)}"]
        if metrics.has_error_costs:
            figures.insert(0, f"loss {recommendation.scores[name].value:,.2f} a contract")
        if cost := metrics.cost_per_contract.get(name):
            figures.append(f"{_format_dollars(1000 * cost.value)} per 1,000 contracts")
        details = ", ".join(figures)
        if self._has_unshared_decisions():
            shared_decisions = format_count(len(metrics.baselines[name].gold), "decision")
            details += f", on the {shared_decisions} that the models share"

        subject = self._format_name(name)
        has_limits = recommendation.requirements.has_limits
        is_probable = recommendation.probabilities[name] >= SUPPORT_PROBABILITY
        if len(self._rule.qualifying_names) == 1 and is_probable and not has_limits:
            scope = " that can be ranked" if len(self._models) > 1 else ""
            return f"{subject} is the only model{scope}: {details}."
        probability = _format_probability(recommendation.probabilities[name])
        if len(self._models) == 1:
            role = "meets your limits"
        else:
            role = self._describe_role(recommendation, name)
        return f"With {probability} probability, {subject} {role}: {details}."

    def _has_unshared_decisions(self) -> bool:
        """Return whether a model is ranked on fewer decisions than its row of the table has."""
        for name, shared_matrix in self._metrics.baselines.items():
            matrix = self._models[name].get_matrix(Baseline.name)
            if matrix and len(matrix.gold) > len(shared_matrix.gold):
                return True
        return False

    def _describe_role(self, recommendation: Recommendation, name: str) -> str:
        """Return the predicate that holds if the rule selects `name` from several models."""
        costs = self._metrics.cost_per_contract
        requirements = recommendation.requirements
        scope = " of those that meet your limits" if requirements.has_limits else ""
        if not requirements.margin:
            has_error_costs = self._metrics.has_error_costs
            return ("has the lowest loss" if has_error_costs else "is the most accurate") + scope
        proximity = self._format_margin(recommendation, name) + scope
        if name in costs:
            return f"is the cheapest model {proximity}"
        if costs.keys().isdisjoint(self._rule.qualifying_names):
            return f"is {proximity}"
        return f"is {proximity}, and no model with a known cost is"

    def _format_margin(self, recommendation: Recommendation, name: str) -> str:
        margin = recommendation.requirements.margin
        if self._metrics.has_error_costs:
            max_loss = loss.compute_max_loss_per_contract(self._metrics.baselines[name])
            return f"within {margin * max_loss:,.2f} of the lowest loss"
        unit = "point" if margin == 0.01 else "points"
        return f"within {100 * margin:g} {unit} of the best"

    def _describe_runner_up(
        self, recommendation: Recommendation, name: str, runner_up: RunnerUp
    ) -> str:
        scores = recommendation.scores
        difference = (scores[runner_up.model].value or 0) - (scores[name].value or 0)
        if self._metrics.has_error_costs and round(difference, 2):
            direction = "higher" if difference > 0 else "lower"
            effect = f"has a loss that is {abs(difference):,.2f} {direction}"
        elif not self._metrics.has_error_costs and round(difference, 3):
            direction = "more" if difference > 0 else "less"
            effect = f"is {100 * abs(difference):.1f} points {direction} accurate"
        else:
            effect = "scores the same"
        if runner_up.saves:
            direction = "less" if runner_up.saves > 0 else "more"
            effect += f" and costs {_format_dollars(abs(runner_up.saves))} {direction}"
        probability = _format_probability(recommendation.probabilities[runner_up.model])
        return f"The runner-up, {self._format_name(runner_up.model)} at {probability}, {effect}."

    def _describe_required_sample(self, recommendation: Recommendation, name: str) -> str:
        if recommendation.more_labels:
            labels = format_count(recommendation.more_labels, "more label")
            return f"About {labels} would settle it."
        if self._metrics.sample:
            return "The remaining labels may not settle it, so it may take more contracts."
        baseline = self._metrics.baselines[name]
        if baseline.audit is not None and not baseline.audit.weight[baseline.is_labelled].all():
            return "Some gold labels are unchecked, so more of `review --audit` may settle it."
        if recommendation.more_contracts:
            contracts = format_count(recommendation.more_contracts, "more labelled contract")
            # The projection enlarges the stability panel too, which more contracts alone do not.
            if recommendation.requirements.min_stability and self._metrics.unchanged:
                return f"About {contracts} would settle it, if `--panel` grows in proportion."
            return f"About {contracts} would settle it."
        if self._metrics.weighted_accuracy[name].cluster_count < MIN_CLUSTERS_FOR_SIGNIFICANCE:
            return "Too few contracts are labelled to say how many more would settle it."
        return "It is too close for any likely number of contracts to settle."

    def _describe_instability(self, name: str, rival_name: str) -> str:
        stability = self._metrics.stability[name]
        rival_stability = self._metrics.stability[rival_name]
        decision_count = int(stability.counts.sum())
        changed_count = round((1 - stability.value) * decision_count)
        rival_changed_count = round((1 - rival_stability.value) * decision_count)
        rival_accuracy = format_percent(self._metrics.accuracy[rival_name].value)
        return (
            f"{self._format_name(name)} changes its answers significantly more often than "
            f"{self._format_name(rival_name)}, which scores alike (accuracy {rival_accuracy}): on "
            f"{changed_count:,} of {format_count(decision_count, 'repeated decision')}, against "
            f"{rival_changed_count:,}. `--min-stability` rules out such a model."
        )

    def _explain_unranked(self, name: str) -> str:
        if self._models[name].get_matrix(Baseline.name) is None:
            return "no baseline"
        return "asked too few of the same contracts"


def _format_probability(probability: float) -> str:
    """Format `probability` as a whole percentage, rounded down so that 95% implies support."""
    percentage = math.floor(round(100 * probability, 6))
    if percentage < 1:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{percentage}%"


def _format_dollars(amount: float) -> str:
    """Format `amount` to the cent, or with more digits if it is a fraction of a cent."""
    return f"${format_usd(amount)}" if 0 < amount < 0.01 else f"${amount:,.2f}"
