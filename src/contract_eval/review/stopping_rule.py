"""The stopping rule for labelling: the recommendation's own rule, as a sequential test.

Labelling can stop once the report would support its recommendation, and the probability of that
choice also passes a stricter boundary, which allows for a check after every label.

References:
    Pocock (1977), "Group sequential methods in the design and analysis of clinical trials",
    Biometrika 64(2).
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from contract_eval.analysis.formatting import format_count
from contract_eval.analysis.inputs.analysis_input import AnalysisInput, ModelInput
from contract_eval.analysis.recommendation.ranking import RankingMetrics, compute_ranking_metrics
from contract_eval.analysis.recommendation.recommender import Recommender
from contract_eval.analysis.recommendation.selection import (
    Projection,
    SelectionRule,
    estimate_more_labels,
)
from contract_eval.analysis.results import Recommendation, Requirements
from contract_eval.analysis.summary import score_majority_baseline
from contract_eval.designs import Baseline
from contract_eval.store.label_sample import (
    LabelSample,
    is_labelled_by_contract,
    select_if_applicable,
)
from contract_eval.store.manifest import DataEntry

_MIN_LABEL_COUNT = 30  # below this, the rule is not evaluated
_TARGET_MARGIN_OF_ERROR = 0.05  # half-width of the accuracy interval, if there is only one model
# The nominal error rate of one check. It was tuned in benchmarks/stopping_rule.py, for an overall
# rate below 5% with a model at the edge of the margin.
_NOMINAL_ERROR_RATE = 0.005
# Beyond this many labels the nominal rate falls as 1 / labels, which bounds the overall rate.
_CONSTANT_BOUNDARY_LABEL_COUNT = 400
_LABEL_COUNT_STEP = 10  # estimates are rounded up to a multiple of this


class StoppingDecision(NamedTuple):
    """The result of the stopping rule.

    Attributes:
        can_stop: Whether there are enough labels. If so, the report's choice is supported.
        message: Explanation for the reviewer. It names no model, so the review stays blind.
        additional_label_count: Estimated number of further labels needed, if there is an estimate.
        recommendation: The report's recommendation, once `can_stop` or no decision remains.
    """

    can_stop: bool
    message: str
    additional_label_count: int | None = None
    recommendation: Recommendation | None = None


_CHOICE_SETTLED = StoppingDecision(can_stop=True, message="Enough: the choice of model is settled.")


def evaluate_stopping_rule(
    analysis_input: AnalysisInput,
    data: DataEntry,
    sample: LabelSample,
    *,
    has_stopped: bool = False,
) -> StoppingDecision:
    """Decide whether the labels suffice to recommend a model, under the default requirements.

    Args:
        analysis_input: The run's answers. Its gold labels are ignored, so it can be reused.
        data: The dataset entry, including the reviewers' labels.
        sample: The reviewers' labels and their sampling weights.
        has_stopped: Whether fewer of these labels already met the rule. A sequential test ends at
            its first crossing of the boundary, so only the report's own rule applies after that.
    """
    remaining_count = sample.remaining_count
    if remaining_count and len(sample.weights) < _MIN_LABEL_COUNT:
        message = (
            f"It takes at least {_MIN_LABEL_COUNT} labels, given in order, to compare the models."
        )
        return StoppingDecision(can_stop=False, message=message)

    labelled_input = _apply_labels(analysis_input, data, sample)
    metrics = compute_ranking_metrics(labelled_input)
    rule = SelectionRule(metrics, Requirements())
    if obstacle := _describe_obstacle(metrics, rule):
        decision = StoppingDecision(can_stop=False, message=obstacle)
    elif len(rule.qualifying_names) == 1 and rule.is_supported():
        margin = metrics.weighted_accuracy[rule.qualifying_names[0]].compute_margin_of_error()
        decision = _evaluate_precision(margin, sample)
    elif has_stopped and rule.is_supported():
        decision = _CHOICE_SETTLED
    else:
        decision = _evaluate_choice(rule, sample)
    if remaining_count and not decision.can_stop:
        return decision
    recommender = Recommender(labelled_input, metrics, Requirements())
    recommendation = recommender.recommend(score_majority_baseline(labelled_input))
    return decision._replace(recommendation=recommendation)


def _apply_labels(
    analysis_input: AnalysisInput, data: DataEntry, sample: LabelSample
) -> AnalysisInput:
    """Return `analysis_input` with its baselines scored against `data`, as the report does."""
    applicable_sample = select_if_applicable(sample, data)

    def relabel_baseline(model: ModelInput) -> ModelInput:
        matrix = model.get_matrix(Baseline.name)
        if matrix is None:
            return model
        matrix = matrix.with_gold_labels(data, applicable_sample)
        answers = replace(model.designs[Baseline.name], matrix=matrix)
        return replace(model, designs=model.designs | {Baseline.name: answers})

    is_unbiased = sample.is_representative if applicable_sample else is_labelled_by_contract(data)
    return replace(
        analysis_input,
        data=data,
        models={name: relabel_baseline(model) for name, model in analysis_input.models.items()},
        sample=applicable_sample,
        has_selection_bias=not is_unbiased,
    )


def _describe_obstacle(metrics: RankingMetrics, rule: SelectionRule) -> str | None:
    """Return why the report cannot support any choice, or None if it can."""
    if metrics.pending_names:
        return "A model has not finished its baseline, so the models cannot be compared yet."
    if metrics.has_selection_bias:
        return "Too many decisions are unsure, in conflict or passed over to tell."
    if metrics.unranked_names:
        return "No choice can be settled until every model has a baseline on the same contracts."
    if not rule.can_select:
        return "No model has enough valid replies to these decisions to be recommended."
    return None


def _evaluate_precision(margin_of_error: float, sample: LabelSample) -> StoppingDecision:
    """Stop once the only model's accuracy has a `margin_of_error` within the target."""
    if margin_of_error < _TARGET_MARGIN_OF_ERROR:
        message = "Enough: the model's accuracy is known to within five points."
        return StoppingDecision(can_stop=True, message=message)
    # The margin of error is inversely proportional to the square root of the label count.
    growth_factor = (margin_of_error / _TARGET_MARGIN_OF_ERROR) ** 2
    additional_count = math.ceil(len(sample.weights) * (growth_factor - 1))
    return _request_labels(sample, additional_count, "put the model's accuracy within five points")


def _evaluate_choice(rule: SelectionRule, sample: LabelSample) -> StoppingDecision:
    """Stop once the choice is supported, and passes the sequential boundary."""
    is_sufficient = partial(_is_past_boundary, rule, len(sample.weights))
    if is_sufficient(1):
        return _CHOICE_SETTLED
    remaining_count = sample.remaining_count
    if not remaining_count and rule.is_supported():
        message = "Every decision is done, and the report supports a choice."
        return StoppingDecision(can_stop=False, message=message)
    additional_count = estimate_more_labels(sample, is_sufficient) if remaining_count else None
    if additional_count is None and rule.is_supported():
        message = (
            "One choice leads, but too narrowly to stop early: it may take all "
            f"{remaining_count:,} decisions that are left."
        )
        return StoppingDecision(can_stop=False, message=message)
    return _request_labels(sample, additional_count, "settle the choice of model")


def _is_past_boundary(rule: SelectionRule, label_count: int, growth_factor: float) -> bool:
    """Return whether labelling could stop at `growth_factor` times `label_count` labels."""
    decay = 1 / max(growth_factor * label_count / _CONSTANT_BOUNDARY_LABEL_COUNT, 1)
    # Failed replies are observed without labels, so repeated checks add no risk of missing them.
    probabilities = rule.compute_probabilities(
        Projection(label_growth=growth_factor, allows_for_failures=False)
    )
    if max(probabilities.values()) < 1 - decay * _NOMINAL_ERROR_RATE:
        return False
    return rule.is_supported(Projection(label_growth=growth_factor))


def _request_labels(
    sample: LabelSample, additional_count: int | None, goal: str
) -> StoppingDecision:
    """Return the decision to continue, for `additional_count` labels if that is known."""
    remaining_count = sample.remaining_count
    if not remaining_count:
        message = f"Every decision is done. It would take more contracts to {goal}."
        return StoppingDecision(can_stop=False, message=message)
    if additional_count is None or additional_count > remaining_count:
        message = f"So far, even all {remaining_count:,} decisions that are left may not {goal}."
        return StoppingDecision(can_stop=False, message=message)
    step_count = max(math.ceil(additional_count / _LABEL_COUNT_STEP), 1)
    rounded_count = min(step_count * _LABEL_COUNT_STEP, remaining_count)
    return StoppingDecision(
        can_stop=False,
        message=f"About {format_count(rounded_count, 'more label')} would {goal}.",
        additional_label_count=rounded_count,
    )
