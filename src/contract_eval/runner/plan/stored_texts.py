"""Restoring the plain texts of a run that was stored without `SourceFiles.has_layout`.

Answers and labels are keyed by the hash of a text, so the placeholder of a logo would invalidate
them although the file is unchanged.
"""

from pathlib import Path

from msgspec.structs import replace

from contract_eval.data.dataset import Contract, Dataset
from contract_eval.data.readers.glyphs import IMAGE_PLACEHOLDER
from contract_eval.data.sources.documents import read_plain_texts
from contract_eval.runner.plan.history import History
from contract_eval.store.batch_jobs import parse_trial_id
from contract_eval.store.manifest import DataEntry


def restore_plain_texts(data: Dataset, stored_data: DataEntry, history: History) -> Dataset:
    """Return `data` with the plain text of each contract whose hash `stored_data` has.

    Args:
        data: The invocation's dataset.
        stored_data: The dataset entry of the run that is resumed, or else of its parent.
        history: This run's results. A contract that has no answer and no open batch job is
            restored only if its plain text omits no word and no table column.
    """
    if stored_data.files.has_layout or not (data.files.has_layout and data.source):
        return data
    stored_hashes = {entry.sha256 for entry in stored_data.contracts.values()}
    if not stored_hashes - {contract.sha256 for contract in data.contracts}:
        return data
    changed_texts = {
        contract.id: contract.text
        for contract in data.contracts
        if contract.sha256 not in stored_hashes
    }
    plain_texts = read_plain_texts(Path(data.source), data.files, changed_texts)
    sent_ids = _collect_sent_ids(history)
    restored_contracts = {}
    for contract in data.contracts:
        if contract.id not in plain_texts:
            continue
        plain_contract = _replace_text(contract, plain_texts[contract.id])
        if plain_contract.sha256 in stored_hashes and (
            contract.id in sent_ids or _strip_text(contract) == _strip_text(plain_contract)
        ):
            restored_contracts[contract.id] = plain_contract
    if not restored_contracts:
        return data
    ocr_ids = tuple(name for name in data.files.ocr_contracts if name not in restored_contracts)
    files = replace(
        data.files,
        ocr_contracts=ocr_ids,
        has_layout=False,
        plain_contracts=tuple(restored_contracts),
    )
    contracts = tuple(restored_contracts.get(contract.id, contract) for contract in data.contracts)
    return replace(data, contracts=contracts, files=files)


def _collect_sent_ids(history: History) -> set[str]:
    """Return the ids of the contracts that have an answer, or a request in an open batch job."""
    contract_ids: set[str] = set()
    for model in history.values():
        contract_ids |= model.answered_contracts
        for job in model.batch_jobs:
            contract_ids.update(parse_trial_id(trial_id).contract for trial_id in job.trial_ids)
    return contract_ids


def _strip_text(contract: Contract) -> str:
    """Return the text of `contract` without image placeholders and whitespace."""
    return "".join(contract.text.replace(IMAGE_PLACEHOLDER, "").split())


def _replace_text(contract: Contract, text: str) -> Contract:
    """Return `contract` with `text`, and with the offsets of the evidence that `text` has."""
    evidence = {}
    if contract.evidence:
        from contract_eval.data.passages import PassageIndex  # it imports NumPy

        index = PassageIndex(text)
        for hypothesis_id, spans in contract.evidence.items():
            passages = (contract.text[start:end] for start, end in spans)
            new_spans = (index.find(item.replace(IMAGE_PLACEHOLDER, "")) for item in passages)
            if found_spans := tuple(filter(None, new_spans)):
                evidence[hypothesis_id] = found_spans
    return replace(contract, text=text, evidence=evidence, sentences=())
