"""Rebuilding the clients and the requests of open batch jobs from a run directory alone."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec

from contract_eval.data.dataset import Contract, Dataset
from contract_eval.data.loader import find_contract_texts
from contract_eval.designs import DESIGNS, Design
from contract_eval.errors import InputError
from contract_eval.providers.redaction import MASK
from contract_eval.runner.batch.plan import (
    BatchItem,
    OpenJob,
    compute_job_digest,
    compute_key_digest,
    find_items,
)
from contract_eval.runner.clients.base import ClientOptions
from contract_eval.runner.clients.http import HttpModelClient
from contract_eval.runner.config import RunConfig
from contract_eval.runner.plan.history import ModelHistory
from contract_eval.runner.plan.study import Stage
from contract_eval.store.batch_jobs import BatchJob, KeyReference, parse_trial_id
from contract_eval.store.manifest import DataEntry, DesignEntry, ModelEntry
from contract_eval.task.models import Model


def restore_dataset(
    stored_data: DataEntry, jobs: Iterable[BatchJob], caller_contracts: Sequence[Contract]
) -> Dataset:
    """Return the dataset that `stored_data` describes, with the texts that `jobs` were sent.

    A text is found by its hash, in `caller_contracts` or at the recorded source. A contract whose
    text is in neither has an empty one.
    """
    texts_by_hash: dict[str | None, str] = {
        contract.sha256: contract.text for contract in caller_contracts
    }
    contract_ids = {parse_trial_id(trial_id).contract for job in jobs for trial_id in job.trial_ids}
    missing_hashes = {
        contract_id: entry.sha256
        for contract_id, entry in stored_data.contracts.items()
        if contract_id in contract_ids and entry.sha256 not in texts_by_hash
    }
    if stored_data.source and missing_hashes:
        with suppress(InputError):
            texts_by_hash.update(
                find_contract_texts(stored_data.source, stored_data.files, missing_hashes).items()
            )
    contracts = tuple(
        Contract(
            contract_id,
            texts_by_hash.get(entry.sha256, ""),
            stored_data.get_hypotheses(contract_id),
            playbook=stored_data.get_playbook(contract_id),
        )
        for contract_id, entry in stored_data.contracts.items()
    )
    return Dataset(stored_data.name, contracts, stored_data.labels)


def restore_client(
    model_name: str,
    entry: ModelEntry,
    jobs: Sequence[BatchJob],
    caller_model: Model | None,
    config: RunConfig,
) -> HttpModelClient:
    """Return a client that can call the batch API of `jobs`, and interpret their results.

    Args:
        model_name: The model's name in the run.
        entry: Its manifest entry, which supplies every setting that affects a result.
        jobs: Its open jobs.
        caller_model: The caller's model of that name, which supplies the URL and the credentials.
        config: The options, with the restored dataset.

    Raises:
        InputError: The URL or the credentials are not available.
    """
    settings = entry.settings
    model_id = f"{entry.provider}/{entry.id}"
    has_caller_model = caller_model is not None and caller_model.id.startswith(f"{entry.provider}/")
    model = msgspec.structs.replace(
        caller_model if caller_model and has_caller_model else Model(model_id),
        id=model_id,
        name=model_name,
        protocol=settings.get("protocol"),
        reasoning=settings.get("reasoning"),
        temperature=settings.get("temperature"),
        top_p=settings.get("top_p"),
        max_output_tokens=settings.get("max_output_tokens"),
        quotes=settings.get("quotes", False),
        probabilities=settings.get("probabilities", False),
        schema=settings.get("schema", True),
        prices=entry.prices,
    )
    if not has_caller_model:
        model = _restore_access(model, entry, jobs, config)
    prompt_name = entry.variant.prompt if entry.variant else None
    client = HttpModelClient(
        model,
        ClientOptions(config, stream=False, require_credentials=True, prompt_name=prompt_name),
    )
    client.restore_settings(settings, keep_output_limit=True, has_open_batch_jobs=True)
    client.manifest_entry = entry
    return client


def restore_open_jobs(
    client: HttpModelClient,
    history: ModelHistory,
    config: RunConfig,
    stored_data: DataEntry,
    caller_contracts: Sequence[Contract],
) -> list[OpenJob]:
    """Match the open jobs in `history` to the trials of the model's stored plans.

    Args:
        client: The model's restored client.
        history: The model's history.
        config: The options, with the restored dataset.
        stored_data: The manifest's dataset.
        caller_contracts: The caller's contracts.

    Returns:
        The jobs. Each has only the items that are verified to be the requests that it was sent.
    """
    stages = []
    for design_name, entry in client.manifest_entry.designs.items():
        if design := _restore_design(design_name, entry):
            if entry.prompt and entry.prompt != client.build_instructions(design):
                client.custom_instructions[design_name] = entry.prompt
            outcomes = history.outcomes.designs.get(design_name)
            stages.append(Stage(design, entry.plan, outcomes, {}))
    trial_ids = {trial_id for job in history.batch_jobs for trial_id in job.trial_ids}
    items_by_id = find_items(trial_ids, stages, config.data.contracts)
    stored_hashes = {name: entry.sha256 or "" for name, entry in stored_data.contracts.items()}
    caller_hashes = stored_hashes | {contract.id: contract.sha256 for contract in caller_contracts}
    return [
        OpenJob(
            job,
            _verify_items(client, job, items_by_id, stored_hashes, caller_hashes),
            collected_trial_ids=history.collected_trials[job.tag],
            is_restored=True,
        )
        for job in history.batch_jobs
    ]


def _restore_access(
    model: Model, entry: ModelEntry, jobs: Sequence[BatchJob], config: RunConfig
) -> Model:
    """Return `model` with the base URL and the key variable that `jobs` were submitted with.

    A run directory may come from anyone, so a key is sent to a URL that only the directory names
    only if a job's digest proves that it was sent there before.
    """
    references = [job.key_reference for job in jobs if isinstance(job.key_reference, KeyReference)]
    if references:
        model = msgspec.structs.replace(model, api_key_env=references[-1].variable)
    options = ClientOptions(config, stream=False, require_credentials=False)
    default_url = None
    with suppress(InputError):  # the provider has no default URL
        default_url = HttpModelClient(model, options).manifest_entry.base_url
    if default_url != entry.base_url:
        model = msgspec.structs.replace(model, base_url=entry.base_url)
    if MASK in (model.base_url or "") or (
        references and compute_key_digest(HttpModelClient(model, options)) != references[-1].digest
    ):
        raise InputError(
            "its base URL or API key cannot be restored from the run directory: set the key that "
            "submitted its batch jobs, or name the model"
        )
    return model


def _restore_design(design_name: str, entry: DesignEntry) -> Design | None:
    return DESIGNS[design_name]() if entry.is_built_in(design_name) else entry.listed


def _verify_items(
    client: HttpModelClient,
    job: BatchJob,
    items_by_id: Mapping[str, BatchItem],
    stored_hashes: Mapping[str, str],
    caller_hashes: Mapping[str, str],
) -> dict[str, BatchItem]:
    """Return the items of `job` whose contracts are, by its digest, those of the manifest."""
    if any(trial_id not in items_by_id for trial_id in job.trial_ids):
        return {}
    items = [items_by_id[trial_id] for trial_id in job.trial_ids]
    fingerprints = job.fingerprints or [item.compute_fingerprint(client) for item in items]
    for hashes in (stored_hashes, caller_hashes):
        if compute_job_digest(client.manifest_entry, items, fingerprints, hashes) == job.digest:
            return {
                item.trial.id: item._replace(fingerprint=fingerprint)
                for item, fingerprint in zip(items, fingerprints, strict=True)
                if hashes[item.contract.id] == stored_hashes[item.contract.id]
            }
    return {}
