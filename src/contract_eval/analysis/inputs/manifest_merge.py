"""Merging of the manifests of several sources, with checks that they are compatible."""

from collections.abc import Container, Iterable, Sequence
from itertools import chain

from msgspec.structs import replace

from contract_eval.data.dataset import DEFAULT_PLAYBOOK_ENTRY
from contract_eval.data.source_files import SourceFiles
from contract_eval.designs import Baseline, Plan
from contract_eval.errors import InputError
from contract_eval.store.manifest import DataEntry, DesignEntry, InternTable, ModelEntry
from contract_eval.store.source import Source


class _ModelConflictError(Exception):
    """Two sources define one model name differently. The message says what differs."""


def merge_data(sources: Sequence[Source]) -> DataEntry:
    """Return the union of the contracts, checklists and gold labels of `sources`.

    Raises:
        InputError: Two sources share no contract, differ in their labels or label descriptions,
            or differ in the text, hypotheses, options, guidance, rewordings or gold labels of a
            shared contract.
    """
    if len(sources) == 1:
        return sources[0].manifest.data
    _check_data_compatibility(sources)
    # Run directories take precedence, since imported files lack the hypotheses' text and order.
    datasets = sorted(
        (source.manifest.data for source in sources),
        key=lambda data: not _has_hypothesis_text(data),
    )
    merged = DataEntry(name=datasets[0].name, labels={}, catalogs=[], contracts={})
    for data in datasets:
        # An imported file lists per-hypothesis options as labels. Keep those out of the label set.
        if data is datasets[0] or not merged.playbooks:
            for label, description in data.labels.items():
                merged.labels.setdefault(label, description)
        merged.miss_costs |= data.miss_costs
        _add_contracts(merged, data)
        _add_hidden_contracts(merged, data)
    merged.files = _merge_files(datasets, merged.contracts)
    return merged


def _add_hidden_contracts(merged: DataEntry, data: DataEntry) -> None:
    """Add the contracts that the split of `data` hides, unless `merged` has them."""
    catalogs = InternTable(merged.catalogs)
    playbooks = InternTable(merged.playbooks)
    for contract_id, contract in data.hidden_contracts.items():
        if contract_id in merged.hidden_contracts:
            continue
        playbook = None if contract.playbook is None else data.playbooks[contract.playbook]
        merged.hidden_contracts[contract_id] = replace(
            contract,
            catalog=catalogs.get_or_add(data.catalogs[contract.catalog]),
            playbook=playbooks.get_or_add(playbook) if playbook else None,
        )


def _merge_files(datasets: Sequence[DataEntry], contract_ids: Container[str]) -> SourceFiles:
    """Return the union of the file records of `datasets`, whose contracts are `contract_ids`."""
    records = [data.files for data in datasets]

    def join_names(name_lists: Iterable[Iterable[str]]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(chain.from_iterable(name_lists)))

    omitted_ids = join_names(files.omitted_contracts for files in records)
    return replace(
        records[0],
        excluded=join_names(files.excluded for files in records),
        skipped={path: cause for files in records for path, cause in files.skipped.items()},
        omitted_contracts=tuple(id_ for id_ in omitted_ids if id_ not in contract_ids),
        ocr_contracts=join_names(files.ocr_contracts for files in records),
    )


def _add_contracts(merged: DataEntry, data: DataEntry) -> None:
    """Add the contracts of `data` to `merged`, whose hypothesis text and order take precedence."""
    catalogs = InternTable(merged.catalogs)
    playbooks = InternTable(merged.playbooks)
    for contract_id, contract in data.contracts.items():
        hypotheses = data.get_hypotheses(contract_id)
        playbook = data.get_playbook(contract_id)
        if existing_contract := merged.contracts.get(contract_id):
            existing_hypotheses = merged.get_hypotheses(contract_id)
            # The left operand fixes the order, and the right operand the text.
            hypotheses = existing_hypotheses | hypotheses | existing_hypotheses
            playbook = merged.get_playbook(contract_id) | playbook
            gold = existing_contract.gold | contract.gold
            contract = replace(contract if contract.evidence else existing_contract, gold=gold)
        merged.contracts[contract_id] = replace(
            contract,
            catalog=catalogs.get_or_add(hypotheses),
            playbook=playbooks.get_or_add(playbook) if playbook else None,
        )


def _has_hypothesis_text(data: DataEntry) -> bool:
    """Return False for imported results, which have hypothesis ids only."""
    return any(text for catalog in data.catalogs for text in catalog.values())


def _check_data_compatibility(sources: Sequence[Source]) -> None:
    for index, later_source in enumerate(sources):
        for earlier_source in sources[:index]:
            if conflict := _find_data_conflict(earlier_source, later_source):
                raise InputError(
                    f"{earlier_source.path} and {later_source.path} hold different data "
                    f"({conflict}): report them separately, or use `compare`"
                )


def _find_contracts_with_full_checklist(source: Source) -> set[str]:
    """Return the contracts for which `source` lists every hypothesis.

    An imported file without a baseline row for a contract lists only that contract's anchors.
    """
    manifest = source.manifest
    if _has_hypothesis_text(manifest.data):
        return set(manifest.data.contracts)
    baselines = [model.designs.get(Baseline.name) for model in manifest.models.values()]
    return {
        contract_id for baseline in baselines if baseline for contract_id in baseline.plan.panel
    }


def _has_compatible_labels(first: DataEntry, second: DataEntry) -> bool:
    if _has_hypothesis_text(first) and _has_hypothesis_text(second):
        return first.labels.keys() == second.labels.keys()
    # An imported file may list only the labels that occur in it.
    first_labels = first.get_all_labels().keys()
    second_labels = second.get_all_labels().keys()
    return first_labels <= second_labels or second_labels <= first_labels


def _find_data_conflict(first_source: Source, second_source: Source) -> str | None:
    """Describe the first difference that prevents a merge, or return None."""
    first = first_source.manifest.data
    second = second_source.manifest.data
    if not _has_compatible_labels(first, second):
        return "their label sets differ"
    both_have_text = _has_hypothesis_text(first) and _has_hypothesis_text(second)
    shared_ids = [contract_id for contract_id in first.contracts if contract_id in second.contracts]
    if both_have_text and first.labels != second.labels:
        return "the descriptions of their labels differ"
    if not shared_ids:
        return "they have no contract in common"
    complete_in_first = _find_contracts_with_full_checklist(first_source)
    complete_in_second = _find_contracts_with_full_checklist(second_source)
    for contract_id in shared_ids:
        if has_different_text(first, second, contract_id):
            return f"the text of contract {contract_id!r} differs"
        first_hypotheses = first.get_hypotheses(contract_id)
        second_hypotheses = second.get_hypotheses(contract_id)
        if (
            (both_have_text and list(first_hypotheses.items()) != list(second_hypotheses.items()))
            or (contract_id in complete_in_first and second_hypotheses.keys() - first_hypotheses)
            or (contract_id in complete_in_second and first_hypotheses.keys() - second_hypotheses)
        ):
            return f"the hypotheses of contract {contract_id!r} differ"
        if both_have_text and find_hypotheses_with_different_options(first, second, contract_id):
            return f"the options of contract {contract_id!r} differ"
        if both_have_text and (edit := _find_wording_difference(first, second, contract_id)):
            return f"{edit} differs"
        if _has_conflicting_gold(first, second, contract_id):
            return f"the gold labels of contract {contract_id!r} differ"
    return None


def has_different_text(first: DataEntry, second: DataEntry, contract_id: str) -> bool:
    """Return whether `first` and `second` both hash the text of `contract_id`, and disagree."""
    first_hash = first.contracts[contract_id].sha256
    second_hash = second.contracts[contract_id].sha256
    return bool(first_hash and second_hash and first_hash != second_hash)


def find_hypotheses_with_different_options(
    first: DataEntry, second: DataEntry, contract_id: str
) -> set[str]:
    """Return the hypotheses of `contract_id` whose options differ between `first` and `second`."""
    return {
        hypothesis_id
        for hypothesis_id in first.get_playbook(contract_id) | second.get_playbook(contract_id)
        if first.get_allowed_labels(contract_id, hypothesis_id)
        != second.get_allowed_labels(contract_id, hypothesis_id)
    }


def _find_wording_difference(first: DataEntry, second: DataEntry, contract_id: str) -> str | None:
    """Name the first playbook field of `contract_id` that reaches a model and differs."""
    first_playbook = first.get_playbook(contract_id)
    second_playbook = second.get_playbook(contract_id)
    for hypothesis_id in first_playbook | second_playbook:
        first_entry = first_playbook.get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY)
        second_entry = second_playbook.get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY)
        if first_entry.guidance != second_entry.guidance:
            return f"the guidance of hypothesis {hypothesis_id!r}"
        if first_entry.options != second_entry.options:
            return f"the order of the options of hypothesis {hypothesis_id!r}"
        # Only the wording design sends a rewording, and it skips a hypothesis that has none.
        if len({first_entry.rewording, second_entry.rewording} - {""}) > 1:
            return f"the rewording of hypothesis {hypothesis_id!r}"
    return None


def _has_conflicting_gold(first: DataEntry, second: DataEntry, contract_id: str) -> bool:
    second_gold = second.contracts[contract_id].gold
    return any(
        second_gold.get(hypothesis_id, label) != label
        for hypothesis_id, label in first.contracts[contract_id].gold.items()
    )


def merge_models(sources: Sequence[Source]) -> dict[str, ModelEntry]:
    """Return the models of all `sources` by name, joining the plans of those that recur.

    Raises:
        InputError: A model name recurs with different settings, prompts, plans or seeds.
    """
    merged: dict[str, ModelEntry] = {}
    for source in sources:
        for name, model in source.manifest.models.items():
            try:
                merged[name] = _merge_model(merged[name], model) if name in merged else model
            except _ModelConflictError as conflict:
                raise InputError(
                    f"model {name!r} has {conflict} in {source.path} than in an earlier source: "
                    "give the two different names, or use `compare`"
                ) from None
    return merged


def _merge_model(first: ModelEntry, second: ModelEntry) -> ModelEntry:
    if (first.provider, first.id, first.settings) != (second.provider, second.id, second.settings):
        raise _ModelConflictError("other settings")
    designs = first.designs | second.designs
    for name in first.designs.keys() & second.designs.keys():
        designs[name] = _merge_design(name, first.designs[name], second.designs[name])
    return replace(first, designs=designs)


def _merge_design(name: str, first: DesignEntry, second: DesignEntry) -> DesignEntry:
    if first.prompt is not None and second.prompt is not None and first.prompt != second.prompt:
        raise _ModelConflictError(f"another {name} prompt")
    plan = first.plan.union(second.plan)
    is_built_in = first.is_built_in(name) and second.is_built_in(name)
    if not is_built_in or _has_extra_trials(plan, first.plan, second.plan):
        raise _ModelConflictError(f"another {name} plan")
    # In a design with anchors, the seed only selects them. In any other it can alter requests.
    has_anchors = any(plan.panel.values())
    if first.plan.seed != second.plan.seed and not has_anchors:
        raise _ModelConflictError(f"another {name} seed")
    # `trials` is not exact here: a built-in design's trials are recounted from its plan.
    removed = first.removed | second.removed
    return DesignEntry(
        plan=plan,
        trials=max(first.trials, second.trials),
        prompt=first.prompt or second.prompt,
        removed={id_: entry for id_, entry in removed.items() if id_ not in plan.panel},
    )


def _has_extra_trials(union: Plan, first: Plan, second: Plan) -> bool:
    """Return whether `union` has trials that neither plan has, which would appear pending."""
    if first.repeats == second.repeats:
        return False
    most_repeated = max(first, second, key=lambda plan: plan.repeats)
    return any(
        contract_id not in most_repeated.panel
        or len(most_repeated.panel[contract_id]) != len(anchors)
        for contract_id, anchors in union.panel.items()
    )
