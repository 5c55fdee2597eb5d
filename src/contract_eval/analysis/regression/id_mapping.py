"""Translation of an old run's contract and hypothesis ids to those of a new run."""

from collections import defaultdict, deque
from collections.abc import Mapping

from msgspec.structs import replace

from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.manifest import ContractEntry, DataEntry, InternTable
from contract_eval.store.sampling_order import SampleEntry, SamplingOrder
from contract_eval.store.sheet_orders import attach_orders, get_order_id, list_sampling_orders
from contract_eval.store.source import Source
from contract_eval.store.source_loader import replace_data


class IdMapping:
    """The new ids of renamed contracts and renumbered questions. Any other id maps to itself."""

    def __init__(self, old: DataEntry, new: DataEntry) -> None:
        """Match the contracts of `old` and `new` by text, and their questions by wording."""
        self._contract_ids = _find_renamed_ids(_get_text_hashes(old), _get_text_hashes(new))
        self._hypothesis_ids: dict[str, dict[str, str]] = {}  # by old contract id
        ids_by_catalogs: dict[tuple[int, int], dict[str, str]] = {}
        new_contracts = new.contracts | new.hidden_contracts
        for contract_id, contract in (old.contracts | old.hidden_contracts).items():
            new_contract = new_contracts.get(self.map_contract(contract_id))
            if new_contract is None:
                continue
            key = contract.catalog, new_contract.catalog
            if key not in ids_by_catalogs:
                ids_by_catalogs[key] = _find_renamed_ids(old.catalogs[key[0]], new.catalogs[key[1]])
            if ids_by_catalogs[key]:
                self._hypothesis_ids[contract_id] = ids_by_catalogs[key]

    @property
    def is_identity(self) -> bool:
        """Whether every id maps to itself."""
        return not (self._contract_ids or self._hypothesis_ids)

    def map_contract(self, contract_id: str) -> str:
        """Return the new id of the old contract `contract_id`."""
        return self._contract_ids.get(contract_id, contract_id)

    def map_hypotheses(self, contract_id: str, hypothesis_ids: tuple[str, ...]) -> tuple[str, ...]:
        """Return the new ids of `hypothesis_ids`, which belong to the old `contract_id`."""
        new_ids = self._hypothesis_ids.get(contract_id)
        return tuple(new_ids.get(id_, id_) for id_ in hypothesis_ids) if new_ids else hypothesis_ids

    def map_decision(self, key: DecisionKey) -> DecisionKey:
        """Return the new ids of the old decision `key`."""
        contract_id, hypothesis_id = key
        [new_hypothesis_id] = self.map_hypotheses(contract_id, (hypothesis_id,))
        return self.map_contract(contract_id), new_hypothesis_id

    def map_source(self, source: Source) -> Source:
        """Return the old `source` with the new ids in its data and its sampling orders.

        Its plans and attempts keep the old ids, since a design may seed its trials with them.
        """
        if self.is_identity:
            return source
        orders = list(map(self._map_order, list_sampling_orders([source])))
        return attach_orders(replace_data(source, self.map_data(source.manifest.data)), orders)

    def map_data(self, data: DataEntry) -> DataEntry:
        """Return the old `data` with the new ids."""
        if self.is_identity:
            return data
        mapped_data = replace(data, catalogs=[], playbooks=[])
        catalogs = InternTable(mapped_data.catalogs)
        playbooks = InternTable(mapped_data.playbooks)

        def map_entry(contract_id: str, contract: ContractEntry) -> ContractEntry:
            def map_keys[T](values: dict[str, T]) -> dict[str, T]:
                new_ids = self.map_hypotheses(contract_id, tuple(values))
                return dict(zip(new_ids, values.values(), strict=True))

            playbook_index = contract.playbook
            if playbook_index is not None:
                playbook_index = playbooks.get_or_add(map_keys(data.playbooks[playbook_index]))
            return replace(
                contract,
                catalog=catalogs.get_or_add(map_keys(data.catalogs[contract.catalog])),
                playbook=playbook_index,
                gold=map_keys(contract.gold),
                evidence=map_keys(contract.evidence),
            )

        mapped_data.contracts, mapped_data.hidden_contracts = (
            {self.map_contract(id_): map_entry(id_, entry) for id_, entry in contracts.items()}
            for contracts in (data.contracts, data.hidden_contracts)
        )
        return mapped_data

    def _map_order(self, order: SamplingOrder) -> SamplingOrder:
        entries = [
            SampleEntry(*self.map_decision(entry.key), entry.stratum, entry.sort_key)
            for entry in order.entries
        ]
        return replace(order, entries=entries, origin=get_order_id(order))


def _get_text_hashes(data: DataEntry) -> dict[str, str | None]:
    return {id_: entry.sha256 for id_, entry in (data.contracts | data.hidden_contracts).items()}


def _find_renamed_ids(
    old_contents: Mapping[str, str | None], new_contents: Mapping[str, str | None]
) -> dict[str, str]:
    """Return a distinct new id for each id of `old_contents` that cannot keep its own.

    An entry takes the id under which `new_contents` has its content, preferably its own. An entry
    whose content is gone or unknown keeps its id, unless another entry has taken that.
    """
    unchanged_ids = {
        id_
        for id_, content in old_contents.items()
        if id_ in new_contents and new_contents[id_] == content
    }
    free_ids: dict[str, deque[str]] = defaultdict(deque)
    for id_, content in new_contents.items():
        if content and id_ not in unchanged_ids:
            free_ids[content].append(id_)
    new_ids = {
        id_: free_ids[content].popleft()
        for id_, content in old_contents.items()
        if content and id_ not in unchanged_ids and free_ids[content]
    }
    displaced_ids = (old_contents.keys() & new_ids.values()) - new_ids.keys()
    return new_ids | {id_: f"{id_} (old)" for id_ in displaced_ids}
