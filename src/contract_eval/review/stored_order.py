"""Synchronization of a run's stored sampling order with the models' answers."""

from collections.abc import Mapping

from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.review.sampling import derive_seed, draw_order, extend_order
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.audit_sample import load_audited_data
from contract_eval.store.label_sample import match_sampling_order
from contract_eval.store.manifest import DataEntry
from contract_eval.store.sampling_order import (
    SamplingOrder,
    lock_sampling_orders,
    read_sampling_orders,
    write_sampling_orders,
)
from contract_eval.store.source import Source
from contract_eval.store.source_loader import open_source

_MAX_STORED_ORDERS = 6


def update_stored_order(
    source: Source,
    has_priority: Mapping[DecisionKey, bool],
    kind: ReviewKind = ReviewKind.LABELS,
    *,
    is_in_use: bool = False,
) -> SamplingOrder:
    """Return the run's current sampling order, drawing or extending the stored one if necessary.

    Until labelling starts, answers that change the strata cause a new order to be drawn. After
    that, the order is only extended with new decisions, such as those of another split.

    Args:
        source: The run, or one split of it.
        has_priority: For each decision under review, whether it belongs in an odd stratum.
        kind: The kind of review.
        is_in_use: Treat labelling as started, even if the run has no recorded labels.
    """
    with lock_sampling_orders(source.path):
        orders = read_sampling_orders(source.path, kind)
        sample = match_sampling_order(orders, _load_labelled_data(source, kind)) if orders else None
        if sample and (
            is_in_use or sample.weights or not _is_outdated(sample.order, has_priority, source)
        ):
            current_order = extend_order(sample.order, has_priority)
            if len(current_order.entries) == len(sample.order.entries):
                return sample.order
            orders[orders.index(sample.order)] = current_order
        else:
            current_order = draw_order(has_priority, _derive_run_seed(source), kind)
            orders = [*orders, current_order][-_MAX_STORED_ORDERS:]
        write_sampling_orders(source.path, orders, kind)
    return current_order


def _load_labelled_data(source: Source, kind: ReviewKind) -> DataEntry:
    """Return the data of every split, with the labels of the review of `kind` as its gold."""
    data = open_source(source, "all").manifest.data
    return load_audited_data([source], data) if kind is ReviewKind.AUDIT else data


def _is_outdated(
    order: SamplingOrder, has_priority: Mapping[DecisionKey, bool], source: Source
) -> bool:
    """Return whether the strata of `order` have changed, unless another split is using it."""
    hidden_contracts = source.manifest.data.hidden_contracts
    if any(entry.contract in hidden_contracts for entry in order.entries):
        return False
    return {entry.key: entry.stratum % 2 == 1 for entry in order.entries} != has_priority


def _derive_run_seed(source: Source) -> int:
    contracts = source.manifest.data.contracts
    content_hashes = [(contract_id, contract.sha256) for contract_id, contract in contracts.items()]
    return derive_seed(content_hashes, list(source.manifest.models))
