"""Detection of contracts that have the same text."""

from collections import defaultdict
from collections.abc import Container

from contract_eval.store.manifest import DataEntry


def find_duplicates(data: DataEntry) -> dict[str, str]:
    """Map each contract id of `data` whose text hash occurs earlier to the first id with that hash.

    A contract without a hash, as in some imported results, is never a duplicate.
    """
    first_ids: dict[str, str] = {}
    duplicate_of = {}
    for contract_id, contract in data.contracts.items():
        if contract.sha256 and first_ids.setdefault(contract.sha256, contract_id) != contract_id:
            duplicate_of[contract_id] = first_ids[contract.sha256]
    return duplicate_of


def group_duplicates(data: DataEntry, contract_ids: Container[str]) -> list[list[str]]:
    """Return each group of two or more of `contract_ids` that have the same text in `data`."""
    duplicate_of = find_duplicates(data)
    groups = defaultdict(list)
    for contract_id in data.contracts:
        if contract_id in contract_ids:
            groups[duplicate_of.get(contract_id, contract_id)].append(contract_id)
    return [group for group in groups.values() if len(group) > 1]
