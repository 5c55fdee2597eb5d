"""The gold labels that two runs are scored against, and the edits between their checklists."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, get_args

from msgspec.structs import replace

from contract_eval.analysis.inputs.manifest_merge import has_different_text
from contract_eval.analysis.regression.id_mapping import IdMapping
from contract_eval.analysis.regression.results import EditKind
from contract_eval.data.dataset import DEFAULT_PLAYBOOK_ENTRY
from contract_eval.errors import InputError
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.audit_sample import AuditSample, find_audit_sample
from contract_eval.store.label_sample import (
    LabelSample,
    find_label_sample,
    is_labelled_by_contract,
)
from contract_eval.store.manifest import DataEntry
from contract_eval.store.source import Source
from contract_eval.store.source_loader import open_sources
from contract_eval.store.splits import Split, get_split

type _Edits = dict[str, set[EditKind]]  # by hypothesis id
type _LabelPairs = dict[str, tuple[str, str]]  # the old and the new gold label, by contract id

# After these edits, a gold label of the old question need not hold for the new one.
_MEANING_EDITS: set[EditKind] = {"wording", "options"}


class ScoringData(NamedTuple):
    """What both models are scored against.

    Attributes:
        gold: By contract, the gold label (or None) of each hypothesis that can be compared.
        old_gold: The old model's gold label, where it differs because the question was rewritten.
        edits: By hypothesis id, the parts that differ between the two checklists.
        unmatched: The decisions that cannot be compared, because their question was rewritten and
            has no gold label on both sides.
        labels: Every label of either side, in the order of the shared label codes.
        cost_data: The side whose playbook weights and miss costs apply.
        sample: The sampling design of the gold labels, if they are a sample.
        audits: The audit, if any, of the old and of the new model's gold labels.
        is_representative: Whether the labelled decisions represent the unlabelled ones.
    """

    gold: dict[str, dict[str, str | None]]
    old_gold: dict[DecisionKey, str]
    edits: dict[str, tuple[EditKind, ...]]
    unmatched: set[DecisionKey]
    labels: tuple[str, ...]
    cost_data: DataEntry
    sample: LabelSample | None
    audits: tuple[AuditSample | None, AuditSample | None]
    is_representative: bool


def merge_scoring_data(old_source: Source, new_source: Source) -> ScoringData:
    """Match the questions of two sources by id, and merge their gold labels.

    `old_source` must already have the ids of `new_source`: see `IdMapping.map_source`.

    Where the gold labels of a question differ, those of `new_source` take precedence, unless the
    question was *rewritten*: its wording or options changed. See `_match_rewritten_question`.

    Raises:
        InputError: The two use different label sets.
    """
    old = old_source.manifest.data
    new = new_source.manifest.data
    old_labels = old.get_all_labels()
    new_labels = new.get_all_labels()
    if old.labels.keys() != new.labels.keys() and old_labels.keys() != new_labels.keys():
        raise InputError(
            f"{old_source.path} and {new_source.path} use different labels: run both with one set"
        )
    gold: dict[str, dict[str, str | None]] = {}
    edits: _Edits = defaultdict(set)
    rewritten_contracts: dict[str, list[str]] = defaultdict(list)
    for contract_id, contract_edits in _find_edits_by_contract(old, new).items():
        merged_gold = old.contracts[contract_id].gold | new.contracts[contract_id].gold
        new_hypotheses = new.get_hypotheses(contract_id)
        shared_ids = filter(new_hypotheses.__contains__, old.get_hypotheses(contract_id))
        gold[contract_id] = {id_: merged_gold.get(id_) for id_ in shared_ids}
        for hypothesis_id, kinds in contract_edits.items():
            edits[hypothesis_id] |= kinds
            if kinds & _MEANING_EDITS:
                rewritten_contracts[hypothesis_id].append(contract_id)

    old_gold: dict[DecisionKey, str] = {}
    unmatched: set[DecisionKey] = set()
    hidden_data = _load_hidden_data(old_source, new_source) if rewritten_contracts else None
    for hypothesis_id, contract_ids in rewritten_contracts.items():
        label_pairs = _match_rewritten_question(old, new, hypothesis_id, contract_ids, hidden_data)
        for contract_id in contract_ids:
            if label_pairs is None:
                del gold[contract_id][hypothesis_id]
                unmatched.add((contract_id, hypothesis_id))
                continue
            old_label, new_label = label_pairs.get(contract_id, (None, None))
            gold[contract_id][hypothesis_id] = new_label
            if old_label is not None and old_label != new_label:
                old_gold[contract_id, hypothesis_id] = old_label

    merged_data = _add_gold_labels(new, gold)
    sample = find_label_sample([old_source, new_source], merged_data)
    if old_gold:
        audits = find_audit_sample([old_source], old), find_audit_sample([new_source], new)
    else:
        audit = find_audit_sample([old_source, new_source], merged_data)
        audits = audit, audit
    only_old_has_costs = old.has_costs() and not new.has_costs()
    return ScoringData(
        gold=gold,
        old_gold=old_gold,
        edits={
            hypothesis_id: tuple(filter(kinds.__contains__, get_args(EditKind)))
            for hypothesis_id, kinds in edits.items()
        },
        unmatched=unmatched,
        labels=tuple(old_labels | new_labels),
        cost_data=old if only_old_has_costs else new,
        sample=sample,
        audits=audits,
        is_representative=(
            sample.is_representative if sample else is_labelled_by_contract(merged_data)
        ),
    )


def _find_edits_by_contract(old: DataEntry, new: DataEntry) -> dict[str, _Edits]:
    """Return the edited hypotheses of each contract that has the same text on both sides."""
    edits_by_checklists: dict[tuple[int | None, ...], _Edits] = {}
    edits_by_contract = {}
    for contract_id, old_contract in old.contracts.items():
        new_contract = new.contracts.get(contract_id)
        if new_contract is None or has_different_text(old, new, contract_id):
            continue
        key = (
            old_contract.catalog,
            old_contract.playbook,
            new_contract.catalog,
            new_contract.playbook,
        )
        if key not in edits_by_checklists:
            edits_by_checklists[key] = _find_edits(old, new, contract_id)
        edits_by_contract[contract_id] = edits_by_checklists[key]
    return edits_by_contract


def _find_edits(old: DataEntry, new: DataEntry, contract_id: str) -> _Edits:
    """Return the parts of each hypothesis of `contract_id` that differ, where any does."""
    edits: _Edits = defaultdict(set)
    new_hypotheses = new.get_hypotheses(contract_id)
    for hypothesis_id, old_text in old.get_hypotheses(contract_id).items():
        new_text = new_hypotheses.get(hypothesis_id)
        # Imported results have no hypothesis text, and are matched by id alone.
        if not (old_text and new_text):
            continue
        old_entry = old.get_playbook(contract_id).get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY)
        new_entry = new.get_playbook(contract_id).get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY)
        old_options = old.get_allowed_labels(contract_id, hypothesis_id)
        if old_text != new_text:
            edits[hypothesis_id].add("wording")
        if old_options != new.get_allowed_labels(contract_id, hypothesis_id):
            edits[hypothesis_id].add("options")
        if old_entry.guidance != new_entry.guidance:
            edits[hypothesis_id].add("guidance")
    return edits


def _load_hidden_data(old_source: Source, new_source: Source) -> tuple[DataEntry, DataEntry] | None:
    """Return each side's data for the contracts that the split hides, or None if it hides none."""
    if not all(source.manifest.data.hidden_contracts for source in (old_source, new_source)):
        return None
    hidden_split: Split = "dev" if get_split(new_source) == "holdout" else "holdout"
    old_view, new_view = open_sources([old_source, new_source], hidden_split)
    old, new = old_view.manifest.data, new_view.manifest.data
    return IdMapping(old, new).map_data(old), new


def _match_rewritten_question(
    old: DataEntry,
    new: DataEntry,
    hypothesis_id: str,
    contract_ids: list[str],
    hidden_data: tuple[DataEntry, DataEntry] | None,
) -> _LabelPairs | None:
    """Return the (old, new) gold labels of a rewritten question, or None if it cannot be matched.

    If the two sides agree wherever both have a label, the question kept its meaning, and all the
    new labels apply to both. Otherwise each side keeps its own, and only contracts that both have
    labelled count. The labels in `hidden_data` only help to show which of the two holds.
    """
    label_pairs = _pair_labels(old, new, hypothesis_id, contract_ids)
    known_pairs = label_pairs
    if hidden_data and not label_pairs:
        hidden_ids = _find_edits_by_contract(*hidden_data)
        known_pairs = _pair_labels(*hidden_data, hypothesis_id, hidden_ids)
    if known_pairs and all(old_label == new_label for old_label, new_label in known_pairs.values()):
        return _pair_labels(new, new, hypothesis_id, contract_ids)
    return label_pairs or None


def _pair_labels(
    old: DataEntry, new: DataEntry, hypothesis_id: str, contract_ids: Iterable[str]
) -> _LabelPairs:
    return {
        contract_id: (old_label, new_label)
        for contract_id in contract_ids
        if (old_label := old.contracts[contract_id].gold.get(hypothesis_id))
        and (new_label := new.contracts[contract_id].gold.get(hypothesis_id))
    }


def _add_gold_labels(data: DataEntry, gold: dict[str, dict[str, str | None]]) -> DataEntry:
    """Return a copy of `data` that also has the known labels of `gold`."""
    contracts = dict(data.contracts)
    for contract_id, labels in gold.items():
        contract = contracts[contract_id]
        known_labels = {hypothesis_id: label for hypothesis_id, label in labels.items() if label}
        contracts[contract_id] = replace(contract, gold=contract.gold | known_labels)
    return replace(data, contracts=contracts)
