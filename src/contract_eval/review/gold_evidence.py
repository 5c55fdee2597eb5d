"""The passages that support a run's gold labels."""

import hashlib

from contract_eval.data.files import StrPath, expand_path
from contract_eval.data.loader import load_dataset
from contract_eval.data.passages import Span
from contract_eval.errors import InputError
from contract_eval.review.contract_texts import get_contract_location
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.manifest import DataEntry


def load_gold_evidence(data: DataEntry, source: StrPath | None) -> dict[DecisionKey, list[Span]]:
    """Return the evidence of each gold label in `data` that has any.

    A run stores evidence only if a model may return quotes. Otherwise it is read from the dataset,
    for the contracts whose text and gold label are unchanged there.

    Args:
        data: The run's dataset entry.
        source: Location of the contracts, or None for the location recorded in `data`.
    """
    evidence = {
        (contract_id, hypothesis_id): sorted(spans)
        for contract_id, contract in data.contracts.items()
        for hypothesis_id, spans in contract.evidence.items()
    }
    location = get_contract_location(data, source)
    if evidence or location is None or expand_path(location).is_dir():
        return evidence
    try:
        dataset = load_dataset(location)
    except InputError:  # such as contracts that need a separate checklist, and so have no evidence
        return evidence
    originals = {
        hashlib.sha256(contract.text.encode()).hexdigest(): contract
        for contract in dataset.contracts
    }
    return {
        (contract_id, hypothesis_id): sorted(spans)
        for contract_id, contract in data.contracts.items()
        if (original := originals.get(contract.sha256 or ""))
        for hypothesis_id, spans in original.evidence.items()
        if contract.gold.get(hypothesis_id) == original.gold.get(hypothesis_id)
    }
