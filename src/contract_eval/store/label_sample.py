"""Sampling weights for gold labels that cover only a stratified sample of a run's decisions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress, dropwhile
from random import Random
from typing import NamedTuple

from contract_eval.store.annotation_log import DecisionKey, has_decision
from contract_eval.store.manifest import DataEntry, Manifest
from contract_eval.store.sampling_order import UNLISTED_KEY, SamplingOrder
from contract_eval.store.sheet_orders import list_sampling_orders
from contract_eval.store.source import Source

# A sample is representative only within these limits.
_MAX_SKIPPED_FRACTION = 0.2  # of the entries that the reviewer reached
_MAX_UNCOVERED_FRACTION = 0.05  # of all decisions, apart from those of uncovered questions
_MAX_UNCOVERED_QUESTION_FRACTION = 0.2  # of all decisions
# Contracts count as fully labelled if at most this fraction of their decisions lack a label.
_MAX_UNLABELLED_FRACTION = 0.05
# If most labels are out of order, a smaller number of in-order labels may be a coincidence.
_MIN_IN_ORDER_LABELS = 20
# A stratum that was added to the order later is weighted only once it has this many labels.
_MIN_ADDED_STRATUM_LABELS = 5


@dataclass
class LabelSample:
    """The gold labels that follow a sampling order, with their inverse-probability weights.

    A gold label that predates the order is in neither `weights` nor `strata`, and has weight 1.

    Attributes:
        order: The sampling order.
        weights: The number of decisions that each sampled label represents.
        strata: The stratum of every decision that the sampled labels represent.
        out_of_order_labels: The labelled decisions beyond the point that the reviewer reached.
        skipped_count: The number of unlabelled decisions before that point.
        uncovered_count: The number of decisions in strata that have too few labels to be weighted.
        uncovered_question_count: The number of those whose question is in no weighted stratum, as
            after it was added or reworded.
        population_count: The number of decisions that the sample is drawn from.
    """

    order: SamplingOrder
    weights: dict[DecisionKey, float] = field(default_factory=dict)
    strata: dict[DecisionKey, int] = field(default_factory=dict)
    out_of_order_labels: set[DecisionKey] = field(default_factory=set)
    skipped_count: int = 0
    uncovered_count: int = 0
    uncovered_question_count: int = 0
    population_count: int = 0

    @property
    def remaining_count(self) -> int:
        """The number of decisions that have been neither labelled nor skipped."""
        visited_count = len(self.weights) + self.skipped_count + len(self.out_of_order_labels)
        return max(self.population_count - visited_count, 0)

    @property
    def is_representative(self) -> bool:
        """Whether few enough decisions are skipped or uncovered to treat the sample as random."""
        reached_count = self.skipped_count + len(self.weights)
        if self.skipped_count > _MAX_SKIPPED_FRACTION * reached_count:
            return False
        if self.uncovered_question_count > _MAX_UNCOVERED_QUESTION_FRACTION * self.population_count:
            return False
        other_count = self.uncovered_count - self.uncovered_question_count
        return other_count <= _MAX_UNCOVERED_FRACTION * self.population_count

    def get_weight(self, key: DecisionKey) -> float:
        """Return the sampling weight of the decision `key`, which must have a gold label."""
        return self.weights.get(key, 0.0 if key in self.out_of_order_labels else 1.0)


class _Stratum(NamedTuple):
    """One stratum of an order, restricted to the decisions of a dataset entry.

    Attributes:
        number: The stratum's number in the order.
        keys: Its listed decisions.
        sampled_keys: Those that are labelled in order.
        unlisted_count: The estimated number of its other decisions, which a sheet did not list.
    """

    number: int
    keys: list[DecisionKey]
    sampled_keys: list[DecisionKey]
    unlisted_count: float

    @property
    def is_covered(self) -> bool:
        """Whether it has enough labels to be weighted."""
        min_label_count = _MIN_ADDED_STRATUM_LABELS if self.number > 1 else 1
        return len(self.sampled_keys) >= min(min_label_count, len(self.keys))


def find_label_sample(sources: Sequence[Source], data: DataEntry) -> LabelSample | None:
    """Return the sample that the gold labels of `data` form under a sampling order of `sources`.

    The result is None if every decision is labelled, or if the labels follow no order.
    """
    sample = match_label_sample(sources, data)
    return select_if_applicable(sample, data) if sample else None


def match_label_sample(sources: Sequence[Source], data: DataEntry) -> LabelSample | None:
    """Return the sample under the best-fitting order of `sources`, or None if they have none."""
    orders = list_sampling_orders(sources)
    if not orders:
        return None
    planned_ids = set().union(*(list_planned_contracts(source.manifest) for source in sources))
    unlabelled_keys = [
        (contract_id, hypothesis_id)
        for contract_id, contract in data.contracts.items()
        if contract_id in planned_ids
        for hypothesis_id in data.get_hypotheses(contract_id)
        if hypothesis_id not in contract.gold
    ]
    return match_sampling_order(orders, data, unlabelled_keys)


def list_planned_contracts(manifest: Manifest) -> set[str]:
    """Return the ids of the contracts for which any model of `manifest` has a trial."""
    return {
        contract_id
        for model in manifest.models.values()
        for design in model.designs.values()
        for contract_id in design.plan.panel
    }


def select_if_applicable(sample: LabelSample, data: DataEntry) -> LabelSample | None:
    """Return `sample` if its weights should be applied when scoring `data`, and otherwise None."""
    in_order_count = len(sample.weights)
    if in_order_count in (0, sample.population_count):
        return None
    is_mostly_out_of_order = len(sample.out_of_order_labels) > in_order_count
    if is_mostly_out_of_order and in_order_count < _MIN_IN_ORDER_LABELS:
        return None
    is_poor_fit = is_mostly_out_of_order or not sample.is_representative
    if is_poor_fit and is_labelled_by_contract(data):
        return None
    return sample


def is_labelled_by_contract(data: DataEntry) -> bool:
    """Return whether the contracts of `data` that have any gold label are almost fully labelled.

    Such labels are a subset of contracts, which is scored without weights like any other dataset.
    """
    label_count = 0
    decision_count = 0
    for contract_id, contract in data.contracts.items():
        if contract.gold:
            label_count += len(contract.gold)
            decision_count += len(data.get_hypotheses(contract_id))
    return label_count >= (1 - _MAX_UNLABELLED_FRACTION) * decision_count


def match_sampling_order(
    orders: Sequence[SamplingOrder], data: DataEntry, unlabelled_keys: Sequence[DecisionKey] = ()
) -> LabelSample:
    """Return the sample for whichever of `orders` the gold labels of `data` follow best.

    A tie, as when there are no labels, goes to an order that lists all its decisions, and then to
    the latest.

    Args:
        orders: The candidates, oldest first.
        data: The dataset entry.
        unlabelled_keys: Decisions that belong to the population even if an order lacks them.
    """

    def rank_sample(sample: LabelSample) -> tuple[int, bool]:
        is_complete = all(entry.contract for entry in sample.order.entries)
        return len(sample.weights) - sample.skipped_count, is_complete

    samples = [_build_sample(order, data, unlabelled_keys) for order in reversed(orders)]
    return max(samples, key=rank_sample)


def _build_sample(
    order: SamplingOrder, data: DataEntry, unlabelled_keys: Sequence[DecisionKey]
) -> LabelSample:
    keys_by_stratum = order.group_keys_by_stratum()
    if unlabelled_keys:
        ordered_keys = set().union(*keys_by_stratum.values())
        missing_keys = [key for key in unlabelled_keys if key not in ordered_keys]
        keys_by_stratum[order.next_even_stratum] = missing_keys
    sample = LabelSample(order)
    strata = []
    for number, all_keys in keys_by_stratum.items():
        keys = [key for key in all_keys if has_decision(data, key)]
        if not keys:
            continue
        # The unlisted decisions are assumed to be in `data` as often as the listed ones.
        unlisted_count = all_keys.count(UNLISTED_KEY)
        retained_fraction = len(keys) / (len(all_keys) - unlisted_count)
        sampled_keys = _select_in_order_labels(all_keys, data, sample)
        strata.append(_Stratum(number, keys, sampled_keys, unlisted_count * retained_fraction))
        sample.population_count += len(keys)
    _assign_weights(sample, strata)
    if sample.uncovered_count:
        covered_ids = {id_ for stratum in strata if stratum.is_covered for _, id_ in stratum.keys}
        sample.uncovered_question_count = sum(
            id_ not in covered_ids for stratum in strata for _, id_ in stratum.keys
        )
    return sample


def _select_in_order_labels(
    stratum_keys: list[DecisionKey], data: DataEntry, sample: LabelSample
) -> list[DecisionKey]:
    """Return a stratum's labels that are in order. Record in `sample` the others, and any gaps."""
    # A sheet that starts further down the order is as random as one that starts at the top.
    keys = [
        key
        for key in dropwhile(UNLISTED_KEY.__eq__, stratum_keys)
        if key == UNLISTED_KEY or has_decision(data, key)
    ]
    has_label = [key != UNLISTED_KEY and key[1] in data.contracts[key[0]].gold for key in keys]
    reached_count = _estimate_reached_count(has_label)
    sampled_keys = list(compress(keys[:reached_count], has_label))
    sample.out_of_order_labels.update(compress(keys[reached_count:], has_label[reached_count:]))
    sample.skipped_count += reached_count - len(sampled_keys)
    return sampled_keys


def _assign_weights(sample: LabelSample, strata: list[_Stratum]) -> None:
    """Set the weights of `sample`: the size of a stratum divided by its number of labels.

    The decisions that a sheet did not list count twice: towards the sizes of the sheet's strata,
    and as members of the local strata. As in a dual-frame estimator (Hartley 1962, "Multiple frame
    surveys"), the two sets of labels share them, in proportion to their numbers.
    """
    first_local_stratum = sample.order.first_local_stratum
    local_strata = [stratum for stratum in strata if stratum.number >= first_local_stratum]
    local_count = sum(len(stratum.keys) for stratum in local_strata)
    unlisted_count = sum(stratum.unlisted_count for stratum in strata)
    overlap_count = min(local_count, unlisted_count)
    label_count = sum(len(stratum.sampled_keys) for stratum in strata)
    sheet_share = 1.0
    if label_count and all(stratum.is_covered for stratum in local_strata):
        sheet_share -= sum(len(stratum.sampled_keys) for stratum in local_strata) / label_count
    for stratum in strata:
        # The number of decisions that the sheet's labels gain, or that the local ones lose.
        shared_count = 0.0
        if overlap_count and stratum.number >= first_local_stratum:
            shared_count = -overlap_count * len(stratum.keys) / local_count
        elif overlap_count:
            shared_count = overlap_count * stratum.unlisted_count / unlisted_count
        size = len(stratum.keys) + sheet_share * shared_count
        if stratum.is_covered:
            sample.strata |= dict.fromkeys(stratum.keys, stratum.number)
            sample.weights |= dict.fromkeys(stratum.sampled_keys, size / len(stratum.sampled_keys))
        else:
            sample.uncovered_count += round(size)
    if overlap_count:
        _impute_strata(sample, strata, round(sheet_share * overlap_count))


def _impute_strata(sample: LabelSample, strata: list[_Stratum], imputed_count: int) -> None:
    """Assign `imputed_count` unlabelled decisions of the local strata to the sheet's, at random.

    Their true strata are unknown. Weights do not depend on them, but the interval of a difference
    does: two models that agree on a stratum's listed decisions may differ on its unlisted ones.
    """
    sheet_strata = [stratum for stratum in strata if stratum.unlisted_count and stratum.is_covered]
    if not sheet_strata:
        return
    listed_ids = {id_ for stratum in sheet_strata for _, id_ in stratum.keys}
    keys = [
        key
        for stratum in strata
        if stratum.number >= sample.order.first_local_stratum
        for key in stratum.keys
        if key[1] in listed_ids and key not in sample.weights
    ]
    keys.sort()
    rng = Random(sample.order.seed)
    keys = rng.sample(keys, min(imputed_count, len(keys)))
    numbers = rng.choices(
        [stratum.number for stratum in sheet_strata],
        weights=[stratum.unlisted_count for stratum in sheet_strata],
        k=len(keys),
    )
    sample.strata |= zip(keys, numbers, strict=True)


def _estimate_reached_count(has_label: Sequence[bool]) -> int:
    """Return the length of the longest prefix that maximizes labelled minus unlabelled entries."""
    prefix_sums = [0, *accumulate(1 if is_labelled else -1 for is_labelled in has_label)]
    return len(prefix_sums) - 1 - prefix_sums[::-1].index(max(prefix_sums))
