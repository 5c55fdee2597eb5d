"""The metrics that apply to any design, overall and by condition."""

import numpy as np

from contract_eval.analysis.inputs.design_answers import DesignAnswers
from contract_eval.analysis.metrics import changes, requests, resources, scores
from contract_eval.analysis.results import ConditionResult, DesignSummary


def summarize_design(design: DesignAnswers, *, is_imported: bool) -> DesignSummary:
    """Summarize one model's answers in `design`.

    Args:
        design: The model's answers.
        is_imported: Whether they come from a predictions file that does not name its provider.
    """
    matrix = design.matrix
    is_valid_and_labelled = matrix.is_valid & matrix.is_labelled[:, None, None]
    accuracy_when_valid = matrix.compute_weighted_rate(matrix.is_correct, is_valid_and_labelled)
    return DesignSummary(
        about=design.outcomes.index.reading.about,
        contracts=len(matrix.contracts),
        repeats=matrix.repeats,
        progress=resources.count_progress([design.outcomes]),
        attempts=int(np.sum(design.outcomes.attempt_counts)),
        accuracy_when_valid=accuracy_when_valid.to_estimate(),
        latency_median=matrix.compute_cached(requests.compute_latency_quantile, 0.5).to_estimate(),
        latency_p95=matrix.compute_cached(requests.compute_latency_quantile, 0.95).to_estimate(),
        latency=resources.summarize_latency(design),
        cost=resources.sum_costs([design]),
        tokens=resources.summarize_tokens(design.totals, is_imported=is_imported),
        conditions={
            condition: _summarize_condition(design, condition) for condition in matrix.conditions
        },
        changes=changes.summarize_contrasts(design),
    )


def _summarize_condition(design: DesignAnswers, condition: str) -> ConditionResult:
    matrix = design.matrix.select_condition(condition)
    task_times = design.task_times[:, design.matrix.conditions.index(condition)]
    has_one_request_per_task = task_times.size == matrix.trials.latency.size
    if has_one_request_per_task:
        completion_time = matrix.compute_cached(requests.compute_latency_quantile, 0.5)
    else:
        completion_time = requests.compute_quantile(
            matrix, task_times, design.task_contract_index, 0.5
        )
    return ConditionResult(
        description=design.outcomes.index.reading.conditions.get(condition, ""),
        requests=matrix.trials.state.size,
        judgments=int(matrix.planned_reply_counts.sum()),
        scored=int(matrix.scored_judgment_counts.sum()),
        concurrent=condition in design.concurrent_conditions,
        accuracy=matrix.compute_cached(scores.compute_accuracy).to_estimate(),
        coverage=matrix.compute_cached(scores.compute_coverage).to_estimate(),
        macro_f1=matrix.compute_cached(scores.compute_macro_f1).to_estimate(),
        recall=scores.estimate_recalls(matrix),
        cost_per_contract=requests.estimate_cost_per_contract(matrix),
        input_tokens=requests.compute_mean_input_tokens(matrix).to_estimate(),
        output_tokens=matrix.compute_cached(requests.compute_mean_output_tokens).to_estimate(),
        completion_time=completion_time.to_estimate(),
        order_compliance=requests.compute_order_compliance(matrix).to_estimate(),
        repeat_disagreement=changes.summarize_repeat_disagreement(matrix),
    )
