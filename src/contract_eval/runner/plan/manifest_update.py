"""Merging an invocation's data and models into the stored manifest.

Anything may be added or changed, unless it would alter a request that already has an answer.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import msgspec

from contract_eval.data.dataset import (
    Contract,
    Dataset,
    Playbook,
    filter_valid_evidence,
    get_allowed_labels,
)
from contract_eval.data.source_files import SourceFiles, merge_source_files
from contract_eval.designs import Design, Plan
from contract_eval.errors import ResumeError
from contract_eval.runner.clients.base import ModelClient
from contract_eval.runner.plan.changed_input import make_changed_input_error
from contract_eval.runner.plan.history import History, ModelHistory
from contract_eval.store.manifest import ContractEntry, DataEntry, InternTable, Manifest, ModelEntry

# The keys of `ModelEntry.settings` that do not affect what a request asks.
_MUTABLE_SETTINGS = frozenset({"sent_instead", "probabilities"})


class _IncompatibleChangeError(Exception):
    """The input differs from that of stored answers. The message is a clause in the past tense."""

    remedy = "revert that change"


class _ChangedTextError(_IncompatibleChangeError):
    """The text of an answered contract differs, possibly because a file reader was corrected."""

    remedy = (
        "revert that change if the file was edited (an upgrade can also correct how it is read), "
        "leave the file out with --exclude (its answers stay)"
    )


def apply_prices_and_caps(clients: Sequence[ModelClient], manifest: Manifest) -> None:
    """Copy the new prices and raised output token limits of `clients` into `manifest`.

    Both change how journal records are interpreted, so call this before reading the journal.
    """
    for client in clients:
        entry = manifest.models.get(client.name)
        if entry is None:
            continue
        entry.prices = client.prices or entry.prices
        stored_limit = entry.settings.get("max_output_tokens", math.inf)
        if (client.explicit_max_output_tokens or 0) > stored_limit:
            entry.cap_raised_in = len(manifest.sittings)
        client.manifest_entry.cap_raised_in = entry.cap_raised_in


def update_manifest(
    stored_manifest: Manifest | None,
    *,
    run_directory: Path,
    history: History,
    data: Dataset,
    clients: Sequence[ModelClient],
    designs: Sequence[Design],
    paper: bool | None,
) -> Manifest:
    """Merge `data` and the models of `clients` into a manifest. The caller adds the plans.

    Args:
        stored_manifest: The manifest to update in place, or None to create one.
        run_directory: The run directory, for error messages.
        history: The run directory's earlier results.
        data: This invocation's dataset.
        clients: This invocation's models.
        designs: This invocation's designs.
        paper: Whether the published study's rules apply, or None to keep the stored value.

    Raises:
        ResumeError: A change would alter a request that already has an answer.
    """
    manifest = stored_manifest or Manifest(data=_create_empty_data(data.name), models={})
    # A model without results, such as one with a mistyped id, would keep the run incomplete.
    manifest.models = {
        name: entry for name, entry in manifest.models.items() if _has_results(history[name])
    }
    if not manifest.models and not manifest.ancestors:  # inherited labels must stay
        manifest.data = _create_empty_data(data.name)
        manifest.paper = False
    try:
        if paper is not None:
            _update_paper_flag(manifest, history, paper)
        may_quote = any(client.requests_quotes or client.is_in_process for client in clients)
        _update_data(manifest, history, data, store_evidence=may_quote)
        for client in clients:
            stored_entry = manifest.models.get(client.name)
            manifest.models[client.name] = _merge_model(
                stored_entry, history[client.name], client, designs
            )
    except _IncompatibleChangeError as change:
        problem = f"{run_directory} holds answers from before {change}"
        if manifest.load:
            raise ResumeError(
                f"{problem}: revert that change, or use a new output directory"
            ) from None
        raise make_changed_input_error(run_directory, problem, change.remedy) from None
    return manifest


def get_stored_plan(manifest: Manifest, design_name: str) -> Plan | None:
    """Return the union of all models' plans for `design_name`, or None if there is none.

    A design extends this plan, so that a model that is added later gets the same panel.
    """
    plan = None
    for model in manifest.models.values():
        if entry := model.designs.get(design_name):
            plan = plan.union(entry.plan) if plan else entry.plan
    return plan


def _create_empty_data(name: str) -> DataEntry:
    files = SourceFiles(has_layout=True)  # it has no plain text
    return DataEntry(name=name, labels={}, catalogs=[], contracts={}, files=files)


def _has_results(history: ModelHistory) -> bool:
    """Return whether the model has an answer, a cost or an open batch job."""
    outcomes = history.outcomes
    return bool(
        outcomes.answered_count or outcomes.spent_usd or outcomes.held_usd or history.batch_jobs
    )


def _update_paper_flag(manifest: Manifest, history: History, paper: bool) -> None:
    if paper != manifest.paper and any(model.answered_contracts for model in history.values()):
        raise _IncompatibleChangeError(f"`paper` was turned {'on' if paper else 'off'}")
    manifest.paper = paper


def _update_data(
    manifest: Manifest, history: History, data: Dataset, *, store_evidence: bool
) -> None:
    stored_data = manifest.data
    answered_ids = {
        contract_id for model in history.values() for contract_id in model.answered_contracts
    }
    if answered_ids and list(stored_data.labels.items()) != list(data.labels.items()):
        raise _IncompatibleChangeError("the label set or its descriptions changed")
    _reject_renamed_contracts(stored_data, answered_ids, data)
    stored_data.name = data.name
    stored_data.labels = data.labels
    stored_data.source = data.source or stored_data.source
    contract_ids = {contract.id for contract in data.contracts}
    stored_data.files = merge_source_files(stored_data.files, data.files, contract_ids)
    stored_data.miss_costs = data.miss_costs or stored_data.miss_costs
    catalogs = InternTable(stored_data.catalogs)
    playbooks = InternTable(stored_data.playbooks)
    has_gold = any(contract.gold for contract in data.contracts)
    for contract in data.contracts:
        new_entry = ContractEntry(
            sha256=contract.sha256,
            catalog=catalogs.get_or_add(contract.hypotheses),
            gold=contract.gold,
            playbook=playbooks.get_or_add(contract.playbook) if contract.playbook else None,
        )
        old_entry = stored_data.contracts.get(contract.id, new_entry)
        if contract.id in answered_ids:
            _reject_changed_contract(stored_data, contract, old_entry, new_entry)
        if contract.evidence and (store_evidence or old_entry.evidence):
            new_entry.evidence = contract.evidence
            new_entry.sentences = _get_sentence_starts(contract)
        if old_entry.catalog != new_entry.catalog:
            _remove_from_plans(manifest, history, contract.id)
        elif old_entry.sha256 == new_entry.sha256 and manifest.ancestors:
            _retain_inherited_gold(old_entry, new_entry, contract.playbook, data)
        elif old_entry.sha256 == new_entry.sha256 and not has_gold:
            # A resume without any gold labels retains the stored ones.
            new_entry.gold = old_entry.gold
            new_entry.evidence = old_entry.evidence
            new_entry.sentences = old_entry.sentences
        stored_data.contracts[contract.id] = new_entry


def _retain_inherited_gold(
    old_entry: ContractEntry, new_entry: ContractEntry, playbook: Playbook, data: Dataset
) -> None:
    """Keep the stored labels that the dataset lacks, since they may come from an earlier run."""
    allowed_gold = {
        hypothesis_id: label
        for hypothesis_id, label in old_entry.gold.items()
        if label in get_allowed_labels(playbook, hypothesis_id, data.labels)
    }
    new_entry.gold = allowed_gold | new_entry.gold
    old_evidence = filter_valid_evidence(old_entry.evidence, old_entry.gold, new_entry.gold)
    new_entry.evidence = old_evidence | new_entry.evidence
    new_entry.sentences = new_entry.sentences or old_entry.sentences


def _reject_changed_contract(
    stored_data: DataEntry, contract: Contract, old_entry: ContractEntry, new_entry: ContractEntry
) -> None:
    if old_entry.sha256 != new_entry.sha256:
        raise _ChangedTextError(f"the text of contract {contract.id!r} changed")
    if old_entry.catalog != new_entry.catalog:
        change = _describe_catalog_change(stored_data.get_hypotheses(contract.id), contract)
        raise _IncompatibleChangeError(
            f"the hypotheses of contract {contract.id!r} changed ({change})"
        )
    if old_entry.playbook == new_entry.playbook:
        return
    stored_playbook = stored_data.get_playbook(contract.id)
    if _get_prompt_fields(stored_playbook) != _get_prompt_fields(contract.playbook):
        raise _IncompatibleChangeError("the checklist's options or guidance changed")


def _describe_catalog_change(old_hypotheses: dict[str, str], contract: Contract) -> str:
    """Name the first hypothesis that differs between `old_hypotheses` and those of `contract`."""
    for hypothesis_id, text in contract.hypotheses.items():
        if hypothesis_id not in old_hypotheses:
            return f"{hypothesis_id!r} was added"
        if text != old_hypotheses[hypothesis_id]:
            return f"{hypothesis_id!r} was edited"
    for hypothesis_id in old_hypotheses:
        if hypothesis_id not in contract.hypotheses:
            return f"{hypothesis_id!r} was removed"
    return "they were reordered"


def _get_prompt_fields(playbook: Playbook) -> dict[str, object]:
    """Return the parts of `playbook` that appear in a request, which excludes the weights."""
    return {
        hypothesis_id: (entry.options, entry.guidance)
        for hypothesis_id, entry in playbook.items()
        if entry.options or entry.guidance
    }


def _get_sentence_starts(contract: Contract) -> tuple[int, ...]:
    from contract_eval.data.passages import find_sentence_starts

    evidence_spans = [span for spans in contract.evidence.values() for span in spans]
    return contract.sentences or find_sentence_starts(contract.text, evidence_spans)


def _reject_renamed_contracts(
    stored_data: DataEntry, answered_ids: set[str], data: Dataset
) -> None:
    """Reject a new id for an answered contract, which would be billed and scored twice."""
    current_ids = {contract.id for contract in data.contracts}
    removed_ids = (answered_ids & stored_data.contracts.keys()) - current_ids
    if not removed_ids:
        return
    removed_ids_by_hash = {
        stored_data.contracts[contract_id].sha256: contract_id for contract_id in removed_ids
    }
    for contract in data.contracts:
        if contract.id in stored_data.contracts:
            continue
        old_id = removed_ids_by_hash.get(contract.sha256)
        if old_id and stored_data.get_hypotheses(old_id) == contract.hypotheses:
            raise _IncompatibleChangeError(f"the id of contract {old_id!r} became {contract.id!r}")


def _remove_from_plans(manifest: Manifest, history: History, contract_id: str) -> None:
    """Remove the planned trials of an unanswered contract whose checklist has changed."""
    for model_name, model in manifest.models.items():
        for design_name, design in model.designs.items():
            index = history[model_name].outcomes.designs[design_name].index
            trial_count = index.request_counts.get(contract_id, 0) * index.repeats
            if design.removed.pop(contract_id, None) is not None:
                design.removed_trials -= trial_count
            elif design.plan.panel.pop(contract_id, None) is not None:
                design.trials -= trial_count


def _merge_model(
    old_entry: ModelEntry | None,
    history: ModelHistory,
    client: ModelClient,
    designs: Sequence[Design],
) -> ModelEntry:
    answered_designs = {
        name for name, outcomes in history.outcomes.designs.items() if outcomes.answered_count
    }
    if old_entry and (answered_designs or history.batch_jobs):
        client.restore_settings(
            old_entry.settings,
            keep_output_limit=bool(history.batch_jobs) or not history.stopped_by_cap,
            has_open_batch_jobs=bool(history.batch_jobs),
        )
    if old_entry is None or not answered_designs:
        return msgspec.structs.replace(client.manifest_entry, designs={})
    mutable_settings = _MUTABLE_SETTINGS
    if history.stopped_by_cap:
        mutable_settings |= {"max_output_tokens"}
    _reject_changed_settings(client, old_entry, mutable_settings)
    for design in designs:
        if design.name not in answered_designs or design.name not in old_entry.designs:
            continue
        if old_entry.designs[design.name].prompt != client.build_instructions(design):
            raise _IncompatibleChangeError(
                f"the {design.name} prompt of model {client.name!r} changed"
            )
    new_entry = client.manifest_entry
    return msgspec.structs.replace(
        new_entry,
        designs=old_entry.restore_removed().designs,
        prices=new_entry.prices or old_entry.prices,
    )


def _reject_changed_settings(
    client: ModelClient, old_entry: ModelEntry, mutable_settings: frozenset[str]
) -> None:
    new_entry = client.manifest_entry
    old_settings = {"provider": old_entry.provider, "id": old_entry.id, **old_entry.settings}
    new_settings = {"provider": new_entry.provider, "id": new_entry.id, **new_entry.settings}
    for name in old_settings | new_settings:
        old_value = old_settings.get(name)
        new_value = new_settings.get(name)
        if name not in mutable_settings and old_value != new_value:
            raise _IncompatibleChangeError(
                f"the {name} of model {client.name!r} changed from {old_value!r} to {new_value!r}"
            )
