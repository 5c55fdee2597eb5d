"""Export to the published study's `predictions.jsonl` format."""

import os

import msgspec

from contract_eval.causes import Cause
from contract_eval.data.files import expand_path, write_atomically
from contract_eval.errors import InputError
from contract_eval.providers.pricing import Usage
from contract_eval.store.formats.predictions_schema import (
    COST_BASES,
    DESIGN_BY_STAGE,
    TRUNCATED_FINISH_REASON,
    PredictionRow,
    PredictionSetup,
    PredictionUsage,
)
from contract_eval.store.manifest import Manifest
from contract_eval.store.source import Source
from contract_eval.store.trial_outcomes import TrialOutcome, read_trial_outcomes

_EXPORTED_DESIGNS = tuple(DESIGN_BY_STAGE.values())
_COST_BASIS_NAMES: dict[str | None, str | None] = {
    basis: study_name for study_name, basis in COST_BASES.items()
}


def write_predictions(source: Source, output_path: str | os.PathLike[str]) -> int:
    """Write the baseline and stability answers of `source` to `output_path`.

    The format represents neither other designs nor pending trials.

    Returns:
        The number of rows written.

    Raises:
        InputError: `source` has no baseline or stability trials, or some are pending.
    """
    manifest = source.manifest
    outcomes_by_model = {
        model_name: [outcome for outcome in outcomes if outcome.trial.design in _EXPORTED_DESIGNS]
        for model_name, outcomes in read_trial_outcomes(source).items()
    }
    all_outcomes = [outcome for outcomes in outcomes_by_model.values() for outcome in outcomes]
    _require_complete(source, all_outcomes)
    encode = msgspec.json.Encoder().encode
    with (
        write_atomically(expand_path(output_path)) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        for model_name, outcomes in outcomes_by_model.items():
            model = manifest.models[model_name]
            setup = PredictionSetup(
                provider=model.provider,
                id=model.id,
                settings=model.settings,
                labels=manifest.data.get_all_labels(),
            )
            # Rows stay in panel order, because that order determines the bootstrap resamples.
            for row_index, outcome in enumerate(outcomes):
                row = _build_row(manifest, outcome)
                if row_index == 0:
                    row.setup = setup
                file.write(encode(row) + b"\n")
    return len(all_outcomes)


def _require_complete(source: Source, outcomes: list[TrialOutcome]) -> None:
    if not outcomes:
        raise InputError(
            f"{source.path} has no baseline or stability trials, and the jev-benchmark format "
            "supports no others: export it as csv"
        )
    pending_count = sum(outcome.answer is None for outcome in outcomes)
    if pending_count:
        raise InputError(
            f"{source.path} has {pending_count:,} pending trials, which the jev-benchmark format "
            "would count as model errors: finish the run, or export it as csv"
        )


def _build_row(manifest: Manifest, outcome: TrialOutcome) -> PredictionRow:
    answer = outcome.answer
    assert answer is not None
    contract = manifest.data.contracts[answer.contract]
    is_baseline = answer.anchor is None
    is_truncated = answer.cause == Cause.TRUNCATED
    scored_ids = outcome.trial.counted or outcome.trial.requested
    unpriced_count = outcome.unpriced_count
    if outcome.cost is None:
        unpriced_count -= 1  # a null `cost_usd` already implies one unpriced attempt
    return PredictionRow(
        stage="baseline" if is_baseline else "anchor",
        model_id=answer.model,
        document_id=answer.contract,
        anchor_id=answer.anchor,
        condition=None if is_baseline else answer.condition,  # type: ignore[arg-type]
        repeat=None if is_baseline and answer.repeat == 0 else answer.repeat,
        gold={hypothesis_id: contract.gold.get(hypothesis_id) for hypothesis_id in scored_ids},
        predictions={
            hypothesis_id: label
            for hypothesis_id, label in answer.labels.items()
            if hypothesis_id in scored_ids
        },
        valid=answer.status == "ok",
        finish_reason=TRUNCATED_FINISH_REASON if is_truncated else None,
        failure_type=TRUNCATED_FINISH_REASON if is_truncated else answer.cause,
        client_elapsed_seconds=outcome.latency,
        cost_usd=outcome.cost,
        cost_basis=_COST_BASIS_NAMES.get(answer.cost_basis, "unknown"),
        usage=_convert_usage(answer.usage),
        simulated=manifest.models[answer.model].simulated,
        document_sha256=contract.sha256,
        unpriced_attempts=unpriced_count,
        model_version=answer.model_version,
        in_order=answer.in_order,
        flags=answer.flags,
        reused=answer.reused,
        probabilities=answer.probabilities if is_baseline else None,
    )


def _convert_usage(usage: Usage | None) -> PredictionUsage:
    if usage is None:
        return PredictionUsage()
    return PredictionUsage(
        input_tokens=usage.input,
        completion_tokens=usage.output,
        cached_input_tokens=usage.cache_read,
        reasoning_tokens=usage.reasoning,
    )
