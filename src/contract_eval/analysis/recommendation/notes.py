"""The report's notes: caveats about the data, the labels and the measurements."""

from collections.abc import Collection, Iterator, Mapping

from contract_eval.analysis.disagreement import get_layout_id
from contract_eval.analysis.formatting import (
    format_count,
    format_decimal,
    format_ids,
    format_list,
    format_seconds,
)
from contract_eval.analysis.inputs.analysis_input import AnalysisInput, ModelInput
from contract_eval.analysis.recommendation.data_notes import iter_data_notes
from contract_eval.analysis.results import DataSummary, ModelResult, Note
from contract_eval.data.dataset import sort_ids
from contract_eval.designs import DEFAULT_DESIGNS
from contract_eval.stops import StopReason
from contract_eval.store.in_flight import is_run_in_progress

# The client is the bottleneck if its lag exceeds both of these.
_MAX_LAG_SECONDS = 0.010
_MAX_LAG_FRACTION_OF_LATENCY = 0.1
_MAX_LISTED_CONTRACTS = 20
_USD_DIGITS = 4  # significant digits
# An unchanged command would stop again for these.
_PERSISTENT_STOP_REASONS = {
    StopReason.TOKEN_LIMIT_TOO_LOW,
    StopReason.PERMANENT_FAILURE,
    StopReason.OUTPUT_TRUNCATED,
    StopReason.LOGPROBS_UNAVAILABLE,
    StopReason.FUNCTION_UNRESPONSIVE,
    StopReason.WRITE_FAILED,
}


def iter_notes(
    analysis_input: AnalysisInput, data: DataSummary, models: Mapping[str, ModelResult]
) -> Iterator[Note]:
    """Yield the notes of a report, in display order.

    Args:
        analysis_input: The sources and the recorded answers.
        data: The summary of the dataset and its labels.
        models: Each model's results, by name.
    """
    yield from _iter_incomplete_notes(analysis_input, models)
    yield from _iter_removal_notes(analysis_input)
    yield from iter_simulation_notes([name for name, model in models.items() if model.simulated])
    yield from _iter_source_notes(analysis_input)
    yield from _iter_reuse_notes(analysis_input, models.values())
    yield from iter_data_notes(analysis_input, data)
    for name, model in models.items():
        model_input = analysis_input.models[name]
        for note in (
            *_iter_reply_notes(model, model_input, has_labels=bool(data.labelled)),
            *_iter_cost_notes(model, model_input),
            *_iter_duplicate_notes(model_input),
        ):
            yield Note(note.kind, f"{name}: {note.text}", model=name)
    yield from _iter_client_lag_notes(analysis_input, models)
    doubly_ranked_models = [
        model for model in models.values() if model.baseline and model.stability
    ]
    if data.labelled and len(doubly_ranked_models) > 1:
        yield Note(
            "rankings",
            "Accuracy and all-correct rest on different targets: every judgment, and the anchors.",
        )


def iter_simulation_notes(model_names: list[str]) -> Iterator[Note]:
    """Yield a note that `model_names` are simulated, unless the list is empty."""
    if model_names:
        text = f"Simulated, and no guide to any real model: {format_list(model_names)}."
        yield Note("simulated", text)


def is_client_limited(lag: float, median_latency: float) -> bool:
    """Return whether the client's `lag` distorts `median_latency`. Both are in seconds."""
    return lag > max(_MAX_LAG_SECONDS, _MAX_LAG_FRACTION_OF_LATENCY * median_latency)


def _iter_incomplete_notes(
    analysis_input: AnalysisInput, models: Mapping[str, ModelResult]
) -> Iterator[Note]:
    pending_count = sum(model.progress.pending for model in models.values())
    if not pending_count:
        return
    planned_count = sum(model.progress.planned for model in models.values())
    scoring = "Scores cover the answered trials only."
    if analysis_input.paper:
        scoring = "The study's rules keep them in the denominators, so scores are lower bounds."
    yield Note(
        "incomplete",
        f"Incomplete: {pending_count:,} of {planned_count:,} trials are pending. {scoring} "
        + _describe_remedy(analysis_input, models.values()),
    )
    for name, model in models.items():
        if not model.complete:
            reason = f" ({model.stopped})" if model.stopped else ""
            yield Note("stopped", f"{name}: {model.progress.pending:,} pending{reason}.", name)


def _describe_remedy(analysis_input: AnalysisInput, models: Collection[ModelResult]) -> str:
    """Say how to get the pending trials of `models` answered."""
    if any(is_run_in_progress(source.path) for source in analysis_input.sources):
        return "The run is in progress."
    stop_reasons = {model.stop_reason for model in models}
    if StopReason.BUDGET_EXHAUSTED in stop_reasons:
        spending = f"{_format_spent_usd(analysis_input)} USD is spent"
        if held_usd := sum(model.outcomes.held_usd for model in analysis_input.models.values()):
            spending += f", and {format_decimal(held_usd, _USD_DIGITS)} held for unknown costs"
        return f"{spending}. To resume, repeat the `run` command with a higher --budget."
    if stop_reasons & _PERSISTENT_STOP_REASONS:
        return "To resume, fix the cause below and repeat the `run` command."
    return "The `run` command that planned them resumes."


def _iter_removal_notes(analysis_input: AnalysisInput) -> Iterator[Note]:
    for name, model in analysis_input.models.items():
        contract_ids = sort_ids(
            {
                contract_id
                for design in model.entry.designs.values()
                for contract_id in design.removed
            }
        )
        if not contract_ids:
            continue
        yield Note(
            "removed",
            f"{name}: {format_count(len(contract_ids), 'contract')} left the data unfinished "
            f"({format_ids(contract_ids, _MAX_LISTED_CONTRACTS)}). A design does not score a "
            "contract that it lacks answers for.",
            name,
        )


def _iter_source_notes(analysis_input: AnalysisInput) -> Iterator[Note]:
    source_count = len(analysis_input.sources)
    if source_count > 1:
        yield Note(
            "merged",
            f"Merged from {source_count} sources, whose prompts, network and concurrency "
            "differ. Times are not comparable across them, and no fastest model is named.",
        )
    for design in DEFAULT_DESIGNS:
        if _has_different_plans(analysis_input, design):
            yield Note(
                "plans_differ",
                f"The models had different {design} plans. Each row covers a model's own trials. "
                "Pairs and rankings cover only what the models share, and a model that answered "
                "under half as much as another is not ranked.",
            )


def _has_different_plans(analysis_input: AnalysisInput, design: str) -> bool:
    """Return whether the models differ in the decisions or the repeats of `design`."""
    matrix_by_layout = {
        get_layout_id(matrix): matrix
        for model in analysis_input.models.values()
        if (matrix := model.get_matrix(design))
    }
    if len(matrix_by_layout) < 2:
        return False
    plans = {
        (frozenset(matrix.list_decision_keys()), matrix.repeats)
        for matrix in matrix_by_layout.values()
    }
    return len(plans) > 1


def _iter_reuse_notes(
    analysis_input: AnalysisInput, models: Collection[ModelResult]
) -> Iterator[Note]:
    reused_count = sum(model.reused for model in models)
    if not reused_count:
        return
    answered_count = sum(model.progress.valid + model.progress.invalid for model in models)
    text = (
        f"Reused from an earlier run: {reused_count:,} of {format_count(answered_count, 'answer')}"
        ", whose requests were identical. They keep their original latency and cost."
    )
    if reused_usd := sum(model.reused_usd for model in models):
        text += (
            f" This run spent {_format_spent_usd(analysis_input)} USD, and earlier runs paid "
            f"{format_decimal(reused_usd, _USD_DIGITS)} USD for the reused answers."
        )
    yield Note("reused", text)


def _format_spent_usd(analysis_input: AnalysisInput) -> str:
    spent_usd = sum(model.outcomes.spent_usd for model in analysis_input.models.values())
    return format_decimal(spent_usd, _USD_DIGITS)


def _iter_reply_notes(
    model: ModelResult, model_input: ModelInput, *, has_labels: bool
) -> Iterator[Note]:
    if len(model.setup.versions) > 1:
        versions = [f"{version} ({count:,})" for version, count in model.setup.versions.items()]
        text = f"the model version changed within the run: {format_list(versions)}."
        yield Note("version_changed", text)

    causes = [
        f"{failure.count:,} {failure.cause} ({failure.explanation})"
        for failure in model.failures
        if failure.kind == "invalid"
    ]
    if causes:
        replies = format_count(model.progress.invalid, "invalid reply", "invalid replies")
        scoring = ", counted as wrong" if has_labels else ""
        yield Note("invalid_replies", f"{replies}{scoring}: {', '.join(causes)}.")

    designs = model_input.designs.values()
    if batched_count := sum(design.batched_answer_count for design in designs):
        yield Note(
            "batched",
            f"{format_count(batched_count, 'answer')} came by batch, at half the list price and "
            "with no response time.",
        )
    if schemaless_count := sum(design.schemaless_answer_count for design in designs):
        yield Note(
            "no_schema",
            f"{format_count(schemaless_count, 'answer')} had no schema to hold them: the prompt "
            "asked for JSON, which was checked as strictly.",
        )
    expects_probabilities = model.setup.settings.get("probabilities") and model.progress.valid
    if expects_probabilities and not any(design.probability_answer_count for design in designs):
        text = "its server gave no logprobs, so it has no calibration or deferral."
        yield Note("no_logprobs", text)


def _iter_cost_notes(model: ModelResult, model_input: ModelInput) -> Iterator[Note]:
    if not model.cost.unknown_attempts:
        return
    attempts = format_count(model.cost.unknown_attempts, "attempt")
    if model_input.unsettled_request_count:
        attempts += f" ({model_input.unsettled_request_count:,} in flight at a kill)"
    if model.cost.usd is None:
        yield Note("cost_unknown", f"cost is unknown: no price or no usage for {attempts}.")
        return
    is_baseline_cost_exact = model.baseline and not model.baseline.cost_unknown_attempts
    subject = "total cost" if is_baseline_cost_exact else "cost"
    yield Note("cost_lower_bound", f"{subject} is a lower bound: it is unknown for {attempts}.")


def _iter_duplicate_notes(model_input: ModelInput) -> Iterator[Note]:
    """Yield notes on trials that have two answers, in different sources or within one."""
    design_outcomes = model_input.outcomes.designs.values()
    if shadowed_count := sum(len(outcomes.shadowed_answers) for outcomes in design_outcomes):
        drifted_count = sum(design.drifted_trial_count for design in model_input.designs.values())
        trials = format_count(shadowed_count, "trial")
        text = f"of {trials} that a later source answered too, {drifted_count:,} differ"
        if drifted_count:
            yield Note("drift", f"{text} (drift: see `compare`). The first source counts.")
        else:
            yield Note("answered_twice", f"{text}. The first source counts.")
    if duplicate_count := sum(outcomes.duplicate_answer_count for outcomes in design_outcomes):
        trials = format_count(duplicate_count, "trial")
        yield Note("answered_twice", f"{trials} had two answers; the first one counts.")


def _iter_client_lag_notes(
    analysis_input: AnalysisInput, models: Mapping[str, ModelResult]
) -> Iterator[Note]:
    lag_by_model = {}
    for name, model in models.items():
        invocation_lags = [
            invocation.loop_lag.p99
            for invocation, _ in analysis_input.models[name].invocations
            if invocation.loop_lag
        ]
        lag = max(invocation_lags, default=0.0)
        median_latencies = [
            latency for design in model.designs.values() if (latency := design.latency_median.value)
        ]
        if median_latencies and is_client_limited(lag, min(median_latencies)):
            lag_by_model[name] = lag
    if lag_by_model:
        yield Note(
            "client_limited",
            f"For {format_list(list(lag_by_model))}, the client, not the service, was the limit: "
            f"its event loop ran {format_seconds(max(lag_by_model.values()))} s late at p99, and "
            "that is inside the latencies. Lower --concurrency for true times.",
        )
