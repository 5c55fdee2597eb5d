"""The sample of gold labels that an audit has checked."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.store.annotation_log import (
    AnnotationsByDecision,
    DecisionKey,
    collect_majority_labels,
    read_annotations,
)
from contract_eval.store.label_sample import LabelSample, match_sampling_order
from contract_eval.store.manifest import DataEntry
from contract_eval.store.sampling_order import read_sampling_orders
from contract_eval.store.source import Source

# With fewer labels in order, each stands for so many decisions that a correction is mostly noise.
MIN_AUDIT_LABELS = 50


@dataclass(frozen=True)
class AuditSample:
    """The labels that auditors gave to decisions that have a gold label.

    Attributes:
        labels: The auditors' majority label of each checked decision.
        changed_keys: The checked decisions whose gold label differs from that.
        sample: The sampling weights of the checked decisions.
    """

    labels: dict[DecisionKey, str]
    changed_keys: set[DecisionKey]
    sample: LabelSample

    @property
    def missing_label_count(self) -> int:
        """The number of further labels, in order, that a correction of the scores needs."""
        required_count = min(MIN_AUDIT_LABELS, self.sample.population_count)
        missing_count = max(required_count - len(self.sample.weights), 0)
        return min(missing_count, self.sample.remaining_count)

    @property
    def corrects_scores(self) -> bool:
        """Whether the checked decisions are a large and random enough sample to correct scores."""
        sample = self.sample
        return bool(sample.weights) and not self.missing_label_count and sample.is_representative

    def describe(self) -> str:
        """Return what the audit has found, and whether scores are corrected for it."""
        finding = (
            f"An audit has checked {len(self.labels):,} of {self.sample.population_count:,} gold "
            f"labels, and disagrees with {len(self.changed_keys):,}."
        )
        if self.corrects_scores:
            return f"{finding} It is large enough to correct the scores."
        if self.missing_label_count:
            return (
                f"{finding} It takes {self.missing_label_count:,} more, given in order, to "
                "correct the scores."
            )
        return (
            f"{finding} Too many of its decisions are unsure, in conflict or skipped to correct "
            "the scores."
        )


def find_audit_sample(sources: Sequence[Source], data: DataEntry) -> AuditSample | None:
    """Return the audit that `sources` hold of the gold labels of `data`, or None if none has begun.

    Raises:
        InputError: A stored order is unreadable.
    """
    orders = [
        order for source in sources for order in read_sampling_orders(source.path, ReviewKind.AUDIT)
    ]
    if not orders:
        return None
    audited_data = load_audited_data(sources, data)
    labels = {
        (contract_id, hypothesis_id): label
        for contract_id, contract in audited_data.contracts.items()
        for hypothesis_id, label in contract.gold.items()
    }
    if not labels:
        return None
    changed_keys = {
        (contract_id, hypothesis_id)
        for (contract_id, hypothesis_id), label in labels.items()
        if data.contracts[contract_id].gold[hypothesis_id] != label
    }
    return AuditSample(labels, changed_keys, match_sampling_order(orders, audited_data))


def load_audited_data(sources: Sequence[Source], data: DataEntry) -> DataEntry:
    """Return `data` with the auditors' labels in place of its gold, and no other gold label."""
    annotations: AnnotationsByDecision = {}
    for source in sources:
        for key, by_reviewer in read_annotations(source.path, ReviewKind.AUDIT).items():
            annotations.setdefault(key, {}).update(by_reviewer)
    audit_labels = collect_majority_labels(data, annotations)
    contracts = {}
    for contract_id, contract in data.contracts.items():
        labels = audit_labels.get(contract_id, {})
        gold = {id_: label for id_, label in labels.items() if id_ in contract.gold}
        contracts[contract_id] = replace(contract, gold=gold)
    return replace(data, contracts=contracts)
