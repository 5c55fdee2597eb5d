"""Applying a checklist and gold labels to the contracts of a source."""

from collections.abc import Collection
from functools import cache

from msgspec.structs import replace

from contract_eval.data.checklist import Checklist
from contract_eval.data.dataset import (
    Contract,
    filter_valid_evidence,
    get_allowed_labels,
)
from contract_eval.data.files import Paths
from contract_eval.data.gold_labels import EvidencePassage, GoldLabels, read_gold_labels
from contract_eval.data.name_matching import (
    NameResolver,
    normalize_text,
    quote_value,
)
from contract_eval.errors import InputError


def apply_checklist(contract: Contract, checklist: Checklist) -> Contract:
    """Replace the hypotheses and playbook of `contract` with those of `checklist`.

    A gold label is valid for one wording, so it is carried over by hypothesis text and not by id.
    """
    new_contract = replace(contract, hypotheses=checklist.hypotheses, playbook=checklist.playbook)
    if not contract.gold or contract.hypotheses == checklist.hypotheses:
        return new_contract
    old_ids_by_text: dict[str, list[str]] = {}
    for old_id in contract.gold:
        old_text = normalize_text(contract.hypotheses.get(old_id, ""))
        old_ids_by_text.setdefault(old_text, []).append(old_id)
    gold = {}
    evidence = {}
    for new_id, text in checklist.hypotheses.items():
        old_ids = old_ids_by_text.get(normalize_text(text))
        if not old_ids:
            continue
        old_id = new_id if new_id in old_ids else old_ids[0]
        gold[new_id] = contract.gold[old_id]
        if old_id in contract.evidence:
            evidence[new_id] = contract.evidence[old_id]
    return replace(new_contract, gold=gold, evidence=evidence)


def read_contract_labels(
    contracts: list[Contract],
    paths: Paths,
    label_set: dict[str, str],
    omitted_contracts: Collection[str] = (),
    keep_labels: Collection[str] = (),
) -> GoldLabels:
    """Read the label files `paths` for `contracts`. See `read_gold_labels`."""
    contracts_by_id = {contract.id: contract for contract in contracts}
    checklists = {contract.id: (contract.hypotheses, contract.playbook) for contract in contracts}
    return read_gold_labels(
        paths,
        checklists,
        label_set,
        omitted_contracts,
        get_text_hash=lambda contract_id: contracts_by_id[contract_id].sha256,
        keep_labels=[keep_labels] if isinstance(keep_labels, str) else keep_labels,
    )


def apply_gold_labels(contract: Contract, gold_labels: GoldLabels) -> Contract:
    """Merge `gold_labels` and their evidence into `contract`, overriding what it has."""
    gold = contract.gold | gold_labels.labels.get(contract.id, {})
    evidence = filter_valid_evidence(contract.evidence, contract.gold, gold)
    for hypothesis_id, passages in gold_labels.passages.get(contract.id, {}).items():
        evidence[hypothesis_id] = tuple(_locate_passage(contract, passage) for passage in passages)
    return replace(contract, gold=gold, evidence=evidence)


def _locate_passage(contract: Contract, passage: EvidencePassage) -> tuple[int, int]:
    start = contract.text.find(passage.text)
    if start >= 0:
        return start, start + len(passage.text)

    # Imported only when there is no exact match, because it imports NumPy.
    from contract_eval.data.passages import get_passage_index

    if span := get_passage_index(contract.text).find(passage.text):
        return span
    raise InputError(
        f"{passage.location}: the passage {quote_value(passage.text)} is not in "
        f"{quote_value(contract.id)}; copy it from the contract, or rename the `passages` column"
    )


def canonicalize_gold_labels(
    contracts: list[Contract], label_set: dict[str, str], dataset_name: str
) -> list[Contract]:
    """Give each gold label the spelling that it has in its hypothesis's options or `label_set`."""

    @cache
    def get_resolver(allowed_labels: tuple[str, ...]) -> NameResolver:
        return NameResolver("label", allowed_labels)

    new_contracts = []
    for contract in contracts:
        location = (
            f"{dataset_name} has gold labels outside the label set, as in contract {contract.id!r}"
        )
        gold = {}
        for hypothesis_id, label in contract.gold.items():
            resolver = get_resolver(get_allowed_labels(contract.playbook, hypothesis_id, label_set))
            gold[hypothesis_id] = resolver.resolve(label, location)
        new_contracts.append(replace(contract, gold=gold))
    return new_contracts
