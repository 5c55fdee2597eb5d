"""Gold labels and miss costs that are supplied at scoring time and override the stored ones."""

import logging
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from contract_eval.data.dataset import filter_valid_evidence
from contract_eval.data.files import Paths
from contract_eval.data.sheet_reference import SampleRow
from contract_eval.engine.log import log_event
from contract_eval.store.manifest import DataEntry
from contract_eval.store.sheet_orders import attach_sheet_orders
from contract_eval.store.source import Source
from contract_eval.store.source_loader import SourceLike, open_source, replace_data

if TYPE_CHECKING:
    from contract_eval.data.gold_labels import LabelFileReader

MissCosts = Mapping[str, float]


class OverriddenData(NamedTuple):
    """A dataset entry with label files applied.

    Attributes:
        data: The dataset entry.
        sample_rows: The sampling design that the files carry.
        overridden_count: The number of gold labels that the files changed to another label.
        warnings: Sentences on blank files, and on filled rows that apply to no decision.
    """

    data: DataEntry
    sample_rows: list[SampleRow]
    overridden_count: int
    warnings: list[str]


def open_with_labels(
    source: SourceLike, label_files: Paths | None, miss_costs: MissCosts | None = None
) -> Source:
    """Open `source`, and apply `label_files` and `miss_costs` to an in-memory copy of it.

    Raises:
        InputError: The source, a label file or a miss cost is invalid.
    """
    results = open_source(source)
    if not (label_files or miss_costs):
        return results
    overridden = apply_label_overrides(results.manifest.data, label_files, miss_costs)
    if overridden.overridden_count:
        log_event(logging.WARNING, "gold_labels_overridden", count=overridden.overridden_count)
    return attach_sheet_orders(replace_data(results, overridden.data), overridden.sample_rows)


def apply_label_overrides(
    data: DataEntry, label_files: Paths | None, miss_costs: MissCosts | None
) -> OverriddenData:
    """Merge the gold labels of `label_files`, and `miss_costs`, over those of `data`.

    Rows for `data.hidden_contracts` are validated, and not applied.

    Raises:
        InputError: A label file or a miss cost is invalid.
    """
    if miss_costs:
        from contract_eval.data.costs import resolve_miss_costs

        cost_overrides = resolve_miss_costs(miss_costs, data.get_all_labels())
        data = replace(data, miss_costs=data.miss_costs | cost_overrides)
    if not label_files:
        return OverriddenData(data, sample_rows=[], overridden_count=0, warnings=[])

    overrides = create_label_reader(data).read_gold(label_files)
    contracts = dict(data.contracts)
    overridden_count = 0
    for contract_id in overrides.labels.keys() & contracts.keys():
        contract = contracts[contract_id]
        gold = contract.gold | overrides.labels[contract_id]
        overridden_count += sum(gold[id_] != label for id_, label in contract.gold.items())
        evidence = filter_valid_evidence(contract.evidence, contract.gold, gold)
        contracts[contract_id] = replace(contract, gold=gold, evidence=evidence)
    return OverriddenData(
        data=replace(data, contracts=contracts),
        sample_rows=overrides.sample_rows,
        overridden_count=overridden_count,
        warnings=overrides.list_warnings(),
    )


def create_label_reader(data: DataEntry, keep_labels: Collection[str] = ()) -> LabelFileReader:
    """Return a reader of label files for the contracts of `data`, including its hidden ones."""
    from contract_eval.data.gold_labels import LabelFileReader

    data = replace(data, contracts=data.contracts | data.hidden_contracts)
    checklists = {
        contract_id: (data.get_hypotheses(contract_id), data.get_playbook(contract_id))
        for contract_id in data.contracts
    }
    return LabelFileReader(
        checklists,
        data.labels,
        get_text_hash=lambda contract_id: data.contracts[contract_id].sha256,
        keep_labels=keep_labels,
        omitted_contracts=data.files.omitted_contracts,
    )
