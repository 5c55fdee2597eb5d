"""Validating the input and reading the run directory, before any request is sent."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from contract_eval.data.dataset import Dataset
from contract_eval.data.files import expand_path
from contract_eval.designs import Design
from contract_eval.runner.clients.base import ClientOptions, ModelClient
from contract_eval.runner.config import RunConfig
from contract_eval.runner.plan.batch_guard import reject_changes_to_batched_contracts
from contract_eval.runner.plan.forecast import Forecast, ModelForecast, require_bounded_cost
from contract_eval.runner.plan.history import History, read_history
from contract_eval.runner.plan.manifest_update import apply_prices_and_caps, update_manifest
from contract_eval.runner.plan.resolution import check_prompt_names, resolve_models
from contract_eval.runner.plan.stored_texts import restore_plain_texts
from contract_eval.store.manifest import Manifest
from contract_eval.store.run import PartialRunReader
from contract_eval.store.run_directory import has_run_files, lock_run_directory


class PreparedRun(msgspec.Struct, frozen=True):
    """An invocation's validated input, merged with the content of its run directory.

    Attributes:
        run_directory: The output directory.
        manifest: The updated manifest, which is not yet written. It also lists the contracts
            beyond `config.limit`, so that a label file for the whole dataset applies to it.
        history: The results of earlier invocations.
        data: The dataset, truncated to `config.limit`.
        clients: One client per model.
        config: The invocation's options.
        stored_run: The run directory as it was read, or None if it is new.
    """

    run_directory: Path
    manifest: Manifest
    history: History
    data: Dataset
    clients: Sequence[ModelClient]
    config: RunConfig
    stored_run: PartialRunReader | None = None

    def build_forecast(self, model_forecasts: dict[str, ModelForecast]) -> Forecast:
        """Combine `model_forecasts` with the budget and the cost so far."""
        return Forecast(
            models=model_forecasts,
            spent=sum(history.outcomes.spent_usd for history in self.history.values()),
            budget=self.config.budget,
            held=sum(history.outcomes.held_usd for history in self.history.values()),
            unused_columns=self.data.unused_columns,
            files=self.data.files,
            ancestors=tuple(self.manifest.ancestors),
        )


def prepare_run(
    designs: Sequence[Design],
    config: RunConfig,
    exit_stack: ExitStack | None,
    *,
    stream: bool = False,
    parent: Manifest | None = None,
) -> PreparedRun:
    """Resolve the models, and merge this invocation with the content of its run directory.

    Args:
        designs: The experimental designs, which generate the trials.
        config: The invocation's data, models and options.
        exit_stack: The run directory is created, and stays locked until this stack closes. None
            means a dry run, which writes nothing and needs no credentials.
        stream: Whether to request streamed responses.
        parent: The manifest of the run that `config.from_run` names, if any.

    Raises:
        InputError: A model is invalid, or the run directory is locked, unwritable or damaged.
        ResumeError: The input would alter a request that already has an answer, or that is in
            an open batch job.
    """
    clients = resolve_models(
        ClientOptions(config=config, stream=stream, require_credentials=exit_stack is not None)
    )
    check_prompt_names(clients, [design.name for design in designs])
    if config.budget is not None:
        require_bounded_cost(clients)
    run_directory = expand_path(config.out or "")
    if exit_stack:
        exit_stack.enter_context(lock_run_directory(run_directory))
    stored_run = None
    if (config.out or exit_stack) and has_run_files(run_directory):
        stored_run = PartialRunReader(run_directory)
        apply_prices_and_caps(clients, stored_run.manifest)
    history = read_history(stored_run)
    if previous_manifest := stored_run.manifest if stored_run else parent:
        restored_data = restore_plain_texts(config.data, previous_manifest.data, history)
        config = msgspec.structs.replace(config, data=restored_data)
    if stored_run:
        reject_changes_to_batched_contracts(
            stored_run.manifest.data, history, config.data, run_directory
        )
    manifest = update_manifest(
        stored_run.manifest if stored_run else None,
        run_directory=run_directory,
        history=history,
        data=config.data,
        clients=clients,
        designs=designs,
        paper=config.paper,
    )
    contracts = tuple(config.data.contracts)[: config.limit]
    data = msgspec.structs.replace(config.data, contracts=contracts)
    for client in clients:
        # The published study's rules reject an answer in a code fence or after a think block.
        client.accepts_wrapped_answers = not manifest.paper
        client.fit_context_window(data, designs)
    return PreparedRun(
        run_directory=run_directory,
        manifest=manifest,
        history=history,
        data=data,
        clients=clients,
        config=config,
        stored_run=stored_run,
    )
