"""The results of one model that do not depend on any other model."""

from collections import Counter

from contract_eval.analysis.formatting import format_decimal
from contract_eval.analysis.inputs.analysis_input import ModelInput
from contract_eval.analysis.metrics import RESULT_SECTIONS, conditions, resources
from contract_eval.analysis.results import FailureCount, ModelResult, Setup
from contract_eval.stops import StopReason
from contract_eval.store.formats.predictions import IMPORTED_PROVIDER


def summarize_model(model: ModelInput) -> ModelResult:
    """Compute the progress, cost, failures and metrics of `model` in each of its designs."""
    progress = resources.count_progress(model.outcomes.designs.values())
    failures = resources.summarize_failures([design.totals for design in model.designs.values()])
    is_imported = model.entry.provider == IMPORTED_PROVIDER
    summaries = {
        name: conditions.summarize_design(design, is_imported=is_imported)
        for name, design in model.designs.items()
    }
    sections = {
        field: section.summarize(model.designs[section.design].matrix, summaries[section.design])
        for field, section in RESULT_SECTIONS.items()
        if section.design in summaries
    }
    unsettled_costs = [None] * model.unsettled_request_count
    stop_reason = _get_stop_reason(model) if progress.pending else None
    return ModelResult(
        simulated=model.entry.simulated,
        complete=not progress.pending,
        stopped=_get_stop_message(model, failures) if progress.pending else None,
        stop_reason=stop_reason,
        progress=progress,
        cost=resources.sum_costs(
            model.designs.values(), extra_costs=[*model.outcomes.unplanned_costs, *unsettled_costs]
        ),
        reused=sum(outcomes.reused_count for outcomes in model.outcomes.designs.values()),
        reused_usd=model.outcomes.reused_usd,
        failures=failures,
        designs=summaries,
        setup=_summarize_setup(model),
        **sections,
    )


def _get_stop_reason(model: ModelInput) -> StopReason | None:
    """Return why the model's last invocation stopped early, if it recorded that."""
    if not model.invocations:
        return None
    _, model_invocation = model.invocations[-1]
    # Format 1 stores only the message.
    if (model_invocation.stopped or "").startswith("the budget of"):
        return StopReason.BUDGET_EXHAUSTED
    return model_invocation.stop_reason


def _get_stop_message(model: ModelInput, failures: tuple[FailureCount, ...]) -> str | None:
    """Explain why the model has pending trials, or return None if that is unknown."""
    if model.invocations:
        invocation, model_invocation = model.invocations[-1]
        # The stored message has the amounts at the moment of the stop. Other models spend more.
        if _get_stop_reason(model) is StopReason.BUDGET_EXHAUSTED and invocation.budget is not None:
            budget = format_decimal(invocation.budget)
            return f"its next request could have exceeded the budget of {budget} USD"
        if model_invocation.stopped:
            return model_invocation.stopped
        if invocation.seconds is None:
            return "the run was killed, or is still going"
    return next((failure.explanation for failure in failures if failure.kind == "error"), None)


def _summarize_setup(model: ModelInput) -> Setup:
    entry = model.entry
    version_counts = sum(
        (design.totals.version_counts for design in model.designs.values()), Counter[str | None]()
    )
    # A killed invocation has no recorded peak, so its limit is used.
    concurrency_peaks = [
        invocation.concurrency if invocation.peak_in_flight is None else invocation.peak_in_flight
        for _, invocation in model.invocations
    ]
    return Setup(
        provider=entry.provider,
        id=entry.id,
        settings=entry.settings,
        base_url=entry.base_url,
        prices=entry.prices,
        prompts={name: design.prompt for name, design in entry.designs.items()},
        seeds={
            name: design.plan.seed for name, design in entry.designs.items() if design.plan.seed
        },
        concurrency=max(concurrency_peaks, default=None),
        versions=dict(
            sorted((version, count) for version, count in version_counts.items() if version)
        ),
        source=model.source_indexes[0],
        variant=entry.variant,
    )
