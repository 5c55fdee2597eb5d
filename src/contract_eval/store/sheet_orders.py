"""Sampling orders as the rows of a review sheet carry them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from functools import cache
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from contract_eval.data.sheet_reference import (
    HASH_LENGTH,
    ReviewKind,
    SampleRow,
    SheetReference,
    hash_text,
)
from contract_eval.store.annotation_log import DecisionKey, has_decision
from contract_eval.store.manifest import DataEntry
from contract_eval.store.sampling_order import (
    UNLISTED_KEY,
    UNMATCHED_KEY,
    SampleEntry,
    SamplingOrder,
    compute_relative_rate,
    lock_sampling_orders,
    read_sampling_orders,
    write_sampling_orders,
)
from contract_eval.store.source import Source

# The attribute in which a source holds the orders of the label files that were applied to it.
_SHEET_ORDERS_ATTRIBUTE = "sheet_orders"


def build_references(
    order: SamplingOrder, data: DataEntry, kind: ReviewKind
) -> dict[DecisionKey, SheetReference]:
    """Return the reference of each decision of `order` that is in `data`."""
    entries = [
        entry
        for entry in order.entries
        if has_decision(data, entry.key) or entry.key == UNLISTED_KEY
    ]
    if len(entries) < len(order.entries):  # the ranks differ, so this is another order
        order = replace(order, entries=entries, origin="")
    order_id = get_order_id(order)
    stratum_sizes = Counter(entry.stratum for entry in entries)
    next_ranks: Counter[int] = Counter()
    hash_wording = cache(hash_text)
    references = {}
    for entry in entries:
        rank = next_ranks[entry.stratum]
        next_ranks[entry.stratum] += 1
        if entry.key == UNLISTED_KEY:
            continue
        references[entry.key] = SheetReference(
            kind=kind,
            order_id=order_id,
            stratum=entry.stratum,
            rank=rank,
            stratum_size=stratum_sizes[entry.stratum],
            text_hash=(data.contracts[entry.contract].sha256 or "")[:HASH_LENGTH],
            wording_hash=hash_wording(data.get_hypotheses(entry.contract)[entry.hypothesis]),
            name_hash=hash_text(*entry.key),
        )
    return references


def rebuild_orders(rows: Iterable[SampleRow], kind: ReviewKind) -> list[SamplingOrder]:
    """Return the orders of `kind` that `rows` were exported from, as far as they list them."""
    rows_by_order: dict[str, list[SampleRow]] = defaultdict(list)
    for row in rows:
        if row.reference.kind is kind:
            rows_by_order[row.reference.order_id].append(row)
    return [_rebuild_order(order_id, rows, kind) for order_id, rows in rows_by_order.items()]


def merge_orders(
    stored_orders: Sequence[SamplingOrder], new_orders: Iterable[SamplingOrder]
) -> list[SamplingOrder]:
    """Return `stored_orders` plus `new_orders`, with two versions of one order merged."""
    orders = list(stored_orders)
    for new_order in new_orders:
        new_id = get_order_id(new_order)
        for index, order in enumerate(orders):
            if get_order_id(order) == new_id and _has_strata_of(order, new_order):
                orders[index] = _fill_placeholders(order, new_order)
                break
        else:
            orders.append(new_order)
    return orders


def store_orders(run_directory: Path, orders: Sequence[SamplingOrder], kind: ReviewKind) -> None:
    """Add `orders` to those of `run_directory`. A repeated call changes nothing."""
    if not orders:
        return
    with lock_sampling_orders(run_directory):
        stored_orders = read_sampling_orders(run_directory, kind)
        merged_orders = merge_orders(stored_orders, orders)
        if merged_orders != stored_orders:
            write_sampling_orders(run_directory, merged_orders, kind)


def store_sheet_orders(
    run_directory: Path, rows: Iterable[SampleRow], kind: ReviewKind = ReviewKind.LABELS
) -> None:
    """Store in `run_directory` the sampling design that a sheet's `rows` carry, if any."""
    store_orders(run_directory, rebuild_orders(rows, kind), kind)


def attach_sheet_orders(source: Source, rows: Iterable[SampleRow]) -> Source:
    """Return `source` with the sampling design of a sheet's `rows` added in memory."""
    return attach_orders(source, rebuild_orders(rows, ReviewKind.LABELS))


def attach_orders(source: Source, orders: Sequence[SamplingOrder]) -> Source:
    """Return `source` with the sampling `orders` added in memory."""
    if not orders:
        return source
    source = copy(source)
    attached_orders = getattr(source, _SHEET_ORDERS_ATTRIBUTE, ())
    setattr(source, _SHEET_ORDERS_ATTRIBUTE, [*attached_orders, *orders])
    return source


def list_sampling_orders(sources: Iterable[Source]) -> list[SamplingOrder]:
    """Return the orders that are stored in `sources`, and those that are attached to them."""
    stored_orders: list[SamplingOrder] = []
    sheet_orders: list[SamplingOrder] = []
    for source in sources:
        stored_orders += read_sampling_orders(source.path)
        sheet_orders += getattr(source, _SHEET_ORDERS_ATTRIBUTE, ())
    return merge_orders(stored_orders, sheet_orders)


def get_order_id(order: SamplingOrder) -> str:
    """Return the id of the order that `order` is a copy of. Extending an order keeps its id."""
    return order.origin or hash_text(
        repr([(entry.key, entry.stratum) for entry in order.entries if entry.stratum < 2])
    )


def _rebuild_order(order_id: str, rows: list[SampleRow], kind: ReviewKind) -> SamplingOrder:
    keys_by_stratum: dict[int, list[DecisionKey]] = {}
    seen_keys: set[DecisionKey] = set()
    for key, reference in rows:
        if reference.stratum not in keys_by_stratum:
            keys_by_stratum[reference.stratum] = [UNLISTED_KEY] * reference.stratum_size
        keys = keys_by_stratum[reference.stratum]
        if len(keys) != reference.stratum_size or keys[reference.rank] != UNLISTED_KEY:
            continue  # the row is duplicated, or its reference was edited
        keys[reference.rank] = UNMATCHED_KEY if key is None or key in seen_keys else key
        seen_keys.add(keys[reference.rank])
    rate = compute_relative_rate(
        kind,
        priority_count=len(keys_by_stratum.get(1, ())),
        other_count=len(keys_by_stratum.get(0, ())),
    )
    entries = [
        SampleEntry(*key, stratum, (rank + 0.5) / len(keys) / (1 if stratum % 2 else rate))
        for stratum, keys in sorted(keys_by_stratum.items())
        for rank, key in enumerate(keys)
    ]
    return SamplingOrder(
        seed=int(order_id, 16),
        rate=rate,
        entries=sorted(entries, key=attrgetter("sort_key")),
        origin=order_id,
        first_local_stratum=max(keys_by_stratum) + 1,
    )


def _has_strata_of(order: SamplingOrder, other: SamplingOrder) -> bool:
    """Return whether `order` has each stratum of `other`, and agrees with it where both list."""
    keys_by_stratum = order.group_keys_by_stratum()
    for stratum, other_keys in other.group_keys_by_stratum().items():
        keys = keys_by_stratum.get(stratum, [])
        if len(keys) != len(other_keys):
            return False
        pairs = zip(keys, other_keys, strict=True)
        if any(key != other_key and all(key) and all(other_key) for key, other_key in pairs):
            return False
    return True


def _fill_placeholders(order: SamplingOrder, other: SamplingOrder) -> SamplingOrder:
    """Return `order` with the decisions that `other` lists in place of its own placeholders."""
    other_keys = {stratum: iter(keys) for stratum, keys in other.group_keys_by_stratum().items()}
    filled_keys = set()
    entries = []
    for entry in order.entries:
        key = next(other_keys[entry.stratum]) if entry.stratum in other_keys else UNLISTED_KEY
        if not all(entry.key) and key != UNLISTED_KEY:
            filled_keys.add(key)
            entry = SampleEntry(*key, entry.stratum, entry.sort_key)
        entries.append(entry)
    # A decision that was a placeholder here has meanwhile been added to a stratum of its own.
    entries = [
        entry
        for entry in entries
        if entry.stratum in other_keys or not all(entry.key) or entry.key not in filled_keys
    ]
    return replace(order, entries=entries)
