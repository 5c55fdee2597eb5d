"""The complete plan of a study's invocation, including what it takes from an earlier run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from contract_eval.errors import InputError
from contract_eval.runner.config import RunConfig
from contract_eval.runner.plan.answer_reuse import ModelMatcher, copy_reusable_attempts
from contract_eval.runner.plan.forecast import Forecast, ModelForecast
from contract_eval.runner.plan.history import read_history
from contract_eval.runner.plan.holdout import describe_holdout, set_holdout
from contract_eval.runner.plan.lineage import (
    Lineage,
    describe_outdated_gold,
    get_inherited_plans,
    inherit_options,
    list_ancestors,
    open_lineage,
)
from contract_eval.runner.plan.preparation import PreparedRun, prepare_run
from contract_eval.runner.plan.resolution import resolve_designs
from contract_eval.runner.plan.study import Stage, create_stages, fill_stages
from contract_eval.store.batch_jobs import read_batch_jobs
from contract_eval.store.journal import append_atomically
from contract_eval.store.label_transfer import LabelTransfer, plan_label_transfer
from contract_eval.store.manifest import Manifest
from contract_eval.store.records import Attempt
from contract_eval.store.run import Run
from contract_eval.store.run_directory import make_unwritable_error, write_manifest
from contract_eval.store.sheet_orders import store_sheet_orders
from contract_eval.store.source import Source


@dataclass(frozen=True)
class StudyPlan:
    """What one invocation of a study sends, and what it copies from `from_run`.

    Attributes:
        prepared_run: The input. Its history includes `reused_attempts`.
        stages: The pending work by model name.
        forecast: The size and cost of that work.
        label_transfer: The labels to copy, or None if there is no earlier run to read.
        reused_attempts: The records to add to the journal.
    """

    prepared_run: PreparedRun
    stages: dict[str, list[Stage]]
    forecast: Forecast
    label_transfer: LabelTransfer | None
    reused_attempts: list[Attempt]

    def write_inheritance(self) -> None:
        """Write to the run directory a sheet's sampling design, and what `from_run` supplies.

        Each step is atomic and idempotent, and the journal comes after the manifest that it refers
        to. After a kill, the same plan therefore completes the copy.

        Raises:
            InputError: The run directory cannot be written.
        """
        run_directory = self.prepared_run.run_directory
        try:
            if self.label_transfer:
                self.label_transfer.write(run_directory)
                write_manifest(run_directory, self.prepared_run.manifest)
            store_sheet_orders(run_directory, self.prepared_run.data.sample_rows)
            if self.reused_attempts:
                append_atomically(run_directory, self.reused_attempts)
        except OSError as error:
            raise make_unwritable_error(run_directory, error) from None
        self.reused_attempts.clear()


@dataclass(frozen=True)
class _ExtendedRun:
    """A run directory as it will be once `new_attempts` are in its journal."""

    path: Path
    manifest: Manifest
    stored_run: Source | None
    new_attempts: Sequence[Attempt]

    def attempts(self) -> Iterator[Attempt]:
        return chain(self.stored_run.attempts() if self.stored_run else (), self.new_attempts)


def plan_study(config: RunConfig, exit_stack: ExitStack | None) -> StudyPlan:
    """Plan the study of `config`, without writing anything. `exit_stack` is as for `prepare_run`.

    Raises:
        InputError: The configuration is invalid, or does not match the run directory.
    """
    lineage = None if config.from_run is None else open_lineage(config.from_run, config.out)
    if lineage:
        config = inherit_options(config, lineage.defaults)
    designs = resolve_designs(config)
    parent = lineage.parent if lineage else None
    prepared_run = prepare_run(
        designs, config, exit_stack, parent=parent.manifest if parent else None
    )
    manifest = prepared_run.manifest
    if manifest.load:
        raise InputError(f"{config.out} holds a load test: choose another directory")
    if lineage:
        _reject_unrelated_results(prepared_run, lineage)
    set_holdout(prepared_run, lineage)
    if config.command is not None:
        manifest.command = _merge_commands(manifest.command, config.command)
    notes = describe_holdout(prepared_run, lineage)

    label_transfer = None
    if parent:
        manifest.ancestors = list_ancestors(parent)
        label_transfer = plan_label_transfer(parent, manifest.data, config.list_retained_ids())
        manifest.data = label_transfer.data
        notes += label_transfer.describe() + describe_outdated_gold(parent.manifest, config)
    elif lineage:
        notes.append(f"{config.from_run} no longer exists, so nothing more is taken from it.")
    prepared_run = _apply_inherited_gold(prepared_run)
    inherited_plans = get_inherited_plans(lineage, designs, prepared_run.data) if lineage else {}
    stages = create_stages(prepared_run, designs, inherited_plans)

    reused_attempts = []
    matchers = _create_matchers(prepared_run, parent)
    if parent and matchers:
        reused_attempts = copy_reusable_attempts(prepared_run, stages, parent, matchers)
        prepared_run = _extend_history(prepared_run, reused_attempts)
    forecast = fill_stages(prepared_run, stages)
    if parent:
        notes += _explain_missing_reuse(parent, matchers, forecast.models)
    forecast = replace(forecast, notes=tuple(notes))
    return StudyPlan(prepared_run, stages, forecast, label_transfer, reused_attempts)


def _create_matchers(prepared_run: PreparedRun, parent: Run | None) -> list[ModelMatcher]:
    """Return a matcher for each model, or none if `parent` judged its responses by other rules."""
    if parent is None or parent.manifest.paper != prepared_run.manifest.paper:
        return []
    return [ModelMatcher(client, parent.manifest) for client in prepared_run.clients]


def _extend_history(prepared_run: PreparedRun, attempts: Sequence[Attempt]) -> PreparedRun:
    """Return `prepared_run` with the history that it will have once `attempts` are written."""
    if not attempts:
        return prepared_run
    extended_run = _ExtendedRun(
        prepared_run.run_directory, prepared_run.manifest, prepared_run.stored_run, attempts
    )
    return replace(prepared_run, history=read_history(extended_run))


def _reject_unrelated_results(prepared_run: PreparedRun, lineage: Lineage) -> None:
    has_answers = any(model.answered_contracts for model in prepared_run.history.values())
    if has_answers and not lineage.is_resumed:
        raise InputError(
            f"{prepared_run.run_directory} holds a run that was not started from "
            f"{prepared_run.config.from_run}: choose a new output directory, or omit --from to "
            "resume it"
        )


def _merge_commands(stored: Mapping[str, object], new: Mapping[str, object]) -> dict[str, object]:
    """Return the options in `new`, with the models of `stored` too, which stay in the run."""
    stored_models, new_models = stored.get("model"), new.get("model")
    if isinstance(stored_models, list) and isinstance(new_models, list):
        return {**new, "model": list(dict.fromkeys(stored_models + new_models))}
    return dict(new)


def _apply_inherited_gold(prepared_run: PreparedRun) -> PreparedRun:
    """Add the inherited gold labels to the dataset, which panels and the simulator depend on."""
    if not prepared_run.manifest.ancestors:
        return prepared_run
    entries = prepared_run.manifest.data.contracts
    contracts = tuple(
        replace(contract, gold=entries[contract.id].gold)
        for contract in prepared_run.data.contracts
    )
    return replace(prepared_run, data=replace(prepared_run.data, contracts=contracts))


def _explain_missing_reuse(
    parent: Run, matchers: Sequence[ModelMatcher], forecasts: Mapping[str, ModelForecast]
) -> Iterator[str]:
    """Yield a sentence for each reason that answers of `parent` are not reused."""
    if read_batch_jobs(parent.path):
        yield (
            f"{parent.path} has open batch jobs, whose requests would be sent again: collect them "
            "there first, with --collect-batches."
        )
    if not matchers:
        yield f"No answer is reused: --paper differs from {parent.path}."
    names_by_reason: dict[str, list[str]] = {}
    for matcher in matchers:
        forecast = forecasts[matcher.client.name]
        if forecast.requests and not forecast.reused_from_run:
            reason = (
                "has no answer to the same prompt, checklist and contract"
                if matcher.has_matches
                else "has no model with the same id, endpoint and settings"
            )
            names_by_reason.setdefault(reason, []).append(matcher.client.name)
    for reason, names in names_by_reason.items():
        yield f"No answer is reused for {', '.join(names)}: {parent.path} {reason}."
