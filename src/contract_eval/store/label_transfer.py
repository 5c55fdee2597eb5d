"""The transfer of one run's labels, notes and sampling orders to a run with other data."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from contract_eval.data.label_matching import (
    LeftBehindLabels,
    Mismatch,
    describe_left_behind,
    list_left_behind,
)
from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.errors import InputError
from contract_eval.store.annotation_log import (
    Annotation,
    DecisionKey,
    append_annotations,
    compute_fingerprint,
    normalize_reviewer,
    read_annotation_history,
    read_annotations,
)
from contract_eval.store.decision_map import DecisionMap
from contract_eval.store.import_log import SheetImport, append_imports, read_imports
from contract_eval.store.manifest import ContractEntry, DataEntry
from contract_eval.store.run import Run
from contract_eval.store.sampling_order import (
    UNLISTED_KEY,
    UNMATCHED_KEY,
    SampleEntry,
    SamplingOrder,
    read_sampling_orders,
)
from contract_eval.store.sheet_orders import get_order_id, merge_orders, store_orders
from contract_eval.store.source import Source


@dataclass(kw_only=True)
class LabelTransfer:
    """What a new run inherits from an old one, with the new run's ids.

    Attributes:
        data: The new run's dataset entry, plus the old run's stored gold labels where it has none.
        carried_count: The number of decisions whose gold label or reviewers' labels are carried.
        left_behind: The labelled decisions that are not carried, and have no label in `data`.
        annotations: The history of annotations, by kind of review.
        orders: The sampling orders, by kind of review.
        imports: The records of imported sheets.
        ancestor_counts: By the path of an ancestor of the old run, the number of further labelled
            decisions that are carried from it.
        unchanged_retained_ids: The ids in `keep_labels` whose wording did not change.
    """

    data: DataEntry
    carried_count: int
    left_behind: list[LeftBehindLabels]
    annotations: dict[ReviewKind, list[Annotation]]
    orders: dict[ReviewKind, list[SamplingOrder]]
    imports: list[SheetImport]
    ancestor_counts: dict[Path, int] = field(default_factory=dict)
    unchanged_retained_ids: list[str] = field(default_factory=list)

    def describe(self) -> list[str]:
        """Return sentences on what is carried and what is left behind, or none if no label is."""
        counts = {"over": self.carried_count} | {
            f"over from {path}, earlier in the chain": count
            for path, count in self.ancestor_counts.items()
        }
        sentences = [
            f"{'1 label is' if count == 1 else f'{count:,} labels are'} carried {origin}."
            for origin, count in counts.items()
            if count
        ]
        sentences += [
            f"--keep-labels {hypothesis_id} has no effect: the --from run has the same wording. To "
            "keep the labels of an earlier wording, pass it with --from a run that has that one."
            for hypothesis_id in self.unchanged_retained_ids
        ]
        return sentences + describe_left_behind(self.left_behind)

    def add_missing_labels(self, other: LabelTransfer, path: Path) -> None:
        """Add the labels of `other`, a transfer from the run at `path`, where this one has none.

        A withdrawn label stays withdrawn, since its decision has an annotation here.
        """
        added_keys: set[DecisionKey] = set()
        for kind in ReviewKind:
            annotated_keys = {annotation.key for annotation in self.annotations[kind]}
            annotations = [
                annotation
                for annotation in other.annotations[kind]
                if annotation.key not in annotated_keys
            ]
            self.annotations[kind] += annotations
            latest_annotations = {
                (annotation.key, normalize_reviewer(annotation.reviewer)): annotation
                for annotation in annotations
            }
            added_keys.update(
                key for (key, _), latest in latest_annotations.items() if latest.label
            )
        for contract_id, other_contract in other.data.contracts.items():
            contract = self.data.contracts[contract_id]
            for hypothesis_id, label in other_contract.gold.items():
                if hypothesis_id not in contract.gold:
                    _set_gold(contract, hypothesis_id, label, other_contract, hypothesis_id)
                    added_keys.add((contract_id, hypothesis_id))
        if added_keys:
            self.ancestor_counts[path] = len(added_keys)
            for kind in ReviewKind:
                self.orders[kind] = merge_orders(self.orders[kind], other.orders[kind])

    def write(self, run_directory: Path) -> None:
        """Add to `run_directory` the annotations, orders and imports that it does not have yet.

        Annotations keep their timestamps, so later ones in `run_directory` still take precedence.

        Raises:
            InputError: A file cannot be written.
        """
        for kind in ReviewKind:
            store_orders(run_directory, self.orders[kind], kind)
            stored_annotations = set(read_annotation_history(run_directory, kind))
            new_annotations = [
                annotation
                for annotation in self.annotations[kind]
                if annotation not in stored_annotations
            ]
            append_annotations(run_directory, new_annotations, kind)
        stored_imports = set(read_imports(run_directory))
        append_imports(
            run_directory, [record for record in self.imports if record not in stored_imports]
        )


def plan_label_transfer(
    old: Source, new_data: DataEntry, keep_labels: Collection[str] = ()
) -> LabelTransfer:
    """Match the labels of `old` to `new_data`, by contract text and question wording.

    The ancestors of `old` that still exist supply the labels that it lacks: those left behind by an
    edit that is now reverted, and those given after it started. Nothing is written.

    Args:
        old: The earlier run as stored: with every split, and without annotations applied.
        new_data: The new run's dataset entry.
        keep_labels: The hypothesis ids whose labels are carried although their wording changed.

    Raises:
        InputError: An id in `keep_labels` is not in both checklists, or a file is unreadable.
    """
    for data, run_name in ((old.manifest.data, str(old.path)), (new_data, "the new checklist")):
        check_retained_ids(keep_labels, data, run_name)
    transfer = _plan_direct_transfer(old, new_data, keep_labels)
    transfer.unchanged_retained_ids = [
        hypothesis_id
        for hypothesis_id in keep_labels
        if _get_wordings(old.manifest.data, hypothesis_id) == _get_wordings(new_data, hypothesis_id)
    ]
    for ancestor in _open_ancestors(old):
        # `keep_labels` vouches for the wording of `old` alone, not for any earlier one.
        ancestor_transfer = _plan_direct_transfer(ancestor, new_data, keep_labels=())
        transfer.add_missing_labels(ancestor_transfer, ancestor.path)
    return transfer


def _get_wordings(data: DataEntry, hypothesis_id: str) -> set[str]:
    return {catalog[hypothesis_id] for catalog in data.catalogs if hypothesis_id in catalog}


def _open_ancestors(run: Source) -> Iterator[Run]:
    """Yield the ancestors of `run` that are still readable at their paths, newest first."""
    for entry in reversed(run.manifest.ancestors):
        try:
            ancestor = Run(entry.path)
        except InputError:
            continue
        start_times = [invocation.started for invocation in ancestor.manifest.sittings]
        if entry.started is None or entry.started in start_times:
            yield ancestor


def _plan_direct_transfer(
    old: Source, new_data: DataEntry, keep_labels: Collection[str]
) -> LabelTransfer:
    """Match the labels that `old` itself stores to `new_data`."""
    old_data = old.manifest.data
    decision_map = DecisionMap(old_data, new_data, keep_labels)
    carried_count, left_behind = _count_labels(old, new_data, decision_map)
    return LabelTransfer(
        data=_transfer_gold(old_data, new_data, decision_map),
        carried_count=carried_count,
        left_behind=left_behind,
        annotations={
            kind: _transfer_annotations(old, kind, new_data, decision_map) for kind in ReviewKind
        },
        orders={
            kind: [
                _transfer_order(order, decision_map)
                for order in read_sampling_orders(old.path, kind)
            ]
            for kind in ReviewKind
        },
        imports=[_transfer_import(record, decision_map) for record in read_imports(old.path)],
    )


def check_retained_ids(keep_labels: Collection[str], data: DataEntry, data_name: str) -> None:
    """Raise an `InputError` that names `data_name` if `data` lacks an id in `keep_labels`."""
    for hypothesis_id in keep_labels:
        if not any(hypothesis_id in catalog for catalog in data.catalogs):
            raise InputError(
                f"--keep-labels {hypothesis_id!r}: {data_name} has no question with that id"
            )


def _count_labels(
    old: Source, new_data: DataEntry, decision_map: DecisionMap
) -> tuple[int, list[LeftBehindLabels]]:
    """Count the labelled decisions of `old` that are carried, and those that are left behind."""
    old_data = old.manifest.data
    annotated_labels = {
        annotation.key: annotation.label
        for kind in ReviewKind
        for by_reviewer in read_annotations(old.path, kind).values()
        for annotation in by_reviewer.values()
        if annotation.label and annotation.applies_to(old_data)
    }
    stored_labels = {
        (contract_id, hypothesis_id): label
        for contract_id, contract in old_data.contracts.items()
        for hypothesis_id, label in contract.gold.items()
    }
    carried_count = 0
    mismatch_counts: Counter[Mismatch] = Counter()
    for key, label in (stored_labels | annotated_labels).items():
        match = decision_map.match(key, label)
        if not isinstance(match, Mismatch):
            carried_count += 1
        elif key in annotated_labels or not _has_gold(new_data, key):
            mismatch_counts[match] += 1
    return carried_count, list_left_behind(mismatch_counts)


def _has_gold(data: DataEntry, key: DecisionKey) -> bool:
    contract_id, hypothesis_id = key
    return contract_id in data.contracts and hypothesis_id in data.contracts[contract_id].gold


def _transfer_gold(old: DataEntry, new: DataEntry, decision_map: DecisionMap) -> DataEntry:
    contracts = {
        contract_id: replace(contract, gold=dict(contract.gold), evidence=dict(contract.evidence))
        for contract_id, contract in new.contracts.items()
    }
    for old_contract_id, old_contract in old.contracts.items():
        for old_hypothesis_id, label in old_contract.gold.items():
            key = decision_map.find_key((old_contract_id, old_hypothesis_id), label)
            if key is None or _has_gold(new, key):
                continue
            contract_id, hypothesis_id = key
            _set_gold(contracts[contract_id], hypothesis_id, label, old_contract, old_hypothesis_id)
    return replace(new, contracts=contracts)


def _set_gold(
    contract: ContractEntry,
    hypothesis_id: str,
    label: str,
    old_contract: ContractEntry,
    old_hypothesis_id: str,
) -> None:
    """Set a gold label of `contract`, with the evidence that `old_contract` has for it."""
    contract.gold[hypothesis_id] = label
    if spans := old_contract.evidence.get(old_hypothesis_id):
        contract.evidence[hypothesis_id] = spans
        contract.sentences = contract.sentences or old_contract.sentences


def _transfer_annotations(
    old: Source, kind: ReviewKind, new_data: DataEntry, decision_map: DecisionMap
) -> list[Annotation]:
    annotations = []
    for annotation in read_annotation_history(old.path, kind):
        key = decision_map.find_key(annotation.key)
        if key is None or not annotation.applies_to(old.manifest.data):
            continue
        contract_id, hypothesis_id = key
        # Without its label, the annotation still replaces earlier ones and keeps its note.
        is_allowed = annotation.label in new_data.get_allowed_labels(*key)
        annotations.append(
            replace(
                annotation,
                contract=contract_id,
                hypothesis=hypothesis_id,
                label=annotation.label if is_allowed else None,
                fingerprint=compute_fingerprint(new_data, key),
            )
        )
    return annotations


def _transfer_order(order: SamplingOrder, decision_map: DecisionMap) -> SamplingOrder:
    entries = []
    seen_keys = set()
    for entry in order.entries:
        key = decision_map.find_key(entry.key)
        if key is None or key in seen_keys:
            key = UNLISTED_KEY if entry.key == UNLISTED_KEY else UNMATCHED_KEY
        seen_keys.add(key)
        entries.append(SampleEntry(*key, entry.stratum, entry.sort_key))
    return replace(
        order,
        entries=entries,
        origin=get_order_id(order),
        first_local_stratum=order.first_local_stratum or order.next_even_stratum,
    )


def _transfer_import(record: SheetImport, decision_map: DecisionMap) -> SheetImport:
    rows = [
        replace(row, contract=key[0], hypothesis=key[1])
        for row in record.rows
        if (key := decision_map.find_key((row.contract, row.hypothesis), row.label))
    ]
    return replace(record, rows=tuple(rows))
