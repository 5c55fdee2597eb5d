"""The metrics that are specific to each built-in design, in addition to its `DesignSummary`."""

import msgspec
import numpy as np

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.metrics import hypotheses, loss, quotes, requests, scores, states
from contract_eval.analysis.results import (
    BaselineResult,
    BriefChange,
    BriefResult,
    DesignSummary,
    GroupingCondition,
    GroupingResult,
    StabilityResult,
)

_MULTI_LABEL_CONDITIONS = ("C", "D")  # the stability conditions whose replies have an order


def summarize_baseline(matrix: AnswerMatrix, summary: DesignSummary) -> BaselineResult:
    """Compute the baseline design's results from its `matrix` and generic `summary`."""
    [condition] = summary.conditions.values()
    labelled_count = int(matrix.is_labelled.sum()) * matrix.repeats
    return BaselineResult(
        contracts=summary.contracts,
        repeats=summary.repeats,
        judgments=matrix.answers.size,
        labelled=labelled_count,
        scored=condition.scored,
        correct=int(matrix.is_correct.sum()) if labelled_count else None,
        accuracy=condition.accuracy,
        pessimistic_accuracy=scores.compute_pessimistic_accuracy(matrix).to_estimate(),
        optimistic_accuracy=scores.compute_optimistic_accuracy(matrix).to_estimate(),
        macro_f1=condition.macro_f1,
        coverage=condition.coverage,
        recall=condition.recall,
        precision=scores.estimate_precisions(matrix),
        loss_per_contract=loss.estimate_loss_per_contract(matrix),
        quotes=quotes.summarize_quotes(matrix),
        cost_per_contract=condition.cost_per_contract,
        cost_unknown_attempts=requests.count_unpriced_attempts(matrix),
        output_tokens=condition.output_tokens,
        latency_median=summary.latency_median,
        latency_p95=summary.latency_p95,
        order_compliance=condition.order_compliance,
        repeat_disagreement=condition.repeat_disagreement,
        confusion=scores.compute_confusion_matrix(matrix),
        by_hypothesis=hypotheses.summarize_by_hypothesis(matrix),
    )


def summarize_stability(matrix: AnswerMatrix, summary: DesignSummary) -> StabilityResult:
    """Compute the stability design's results from its `matrix` and generic `summary`."""
    conditions = summary.conditions
    all_correct_masks_by_repeat = np.asarray(matrix.is_correct.all(axis=1)).T
    scored_masks_by_repeat = np.asarray(matrix.is_scored.all(axis=1)).T
    return StabilityResult(
        contracts=summary.contracts,
        anchors=len(matrix.gold),
        labelled=int(matrix.is_labelled.sum()),
        scored=int(matrix.is_fully_scored.sum()),
        repeats=summary.repeats,
        states=states.count_states(matrix),
        all_correct=matrix.compute_cached(states.compute_all_correct_rate).to_estimate(),
        optimistic_all_correct=states.compute_optimistic_all_correct_rate(matrix).to_estimate(),
        unchanged=matrix.compute_cached(states.compute_unchanged_rate).to_estimate(),
        mean_accuracy=matrix.compute_cached(scores.compute_accuracy).to_estimate(),
        coverage=scores.compute_coverage(matrix).to_estimate(),
        accuracy_by_condition={name: condition.accuracy for name, condition in conditions.items()},
        all_correct_by_repeat=tuple(
            matrix.compute_labelled_share(*masks).to_estimate()
            for masks in zip(all_correct_masks_by_repeat, scored_masks_by_repeat, strict=True)
        ),
        changes=summary.changes,
        repeat_disagreement={
            name: condition.repeat_disagreement
            for name, condition in conditions.items()
            if condition.repeat_disagreement
        },
        order_compliance={
            name: conditions[name].order_compliance for name in _MULTI_LABEL_CONDITIONS
        },
        latency_by_condition={
            name: condition.completion_time for name, condition in conditions.items()
        },
        output_tokens=matrix.compute_cached(requests.compute_mean_output_tokens).to_estimate(),
    )


def summarize_grouping(summary: DesignSummary) -> GroupingResult:
    """Attach to each condition of the grouping design's `summary` its contrast with "all"."""
    changes_by_condition = {change.after: change for change in summary.changes.values()}
    conditions = {
        name: GroupingCondition(
            **msgspec.structs.asdict(condition), against_all=changes_by_condition.get(name)
        )
        for name, condition in summary.conditions.items()
    }
    return GroupingResult(summary.contracts, summary.repeats, conditions)


def summarize_wording(summary: DesignSummary) -> BriefResult:
    """Extract the main figures of each contrast in the wording design's `summary`."""
    return BriefResult(
        changes={
            name: BriefChange(
                changed=change.change_rate,
                regressions=change.regressions,
                corrections=change.corrections,
                beyond_noise=change.beyond_noise,
            )
            for name, change in summary.changes.items()
        }
    )
