"""The random labelling order, in which every prefix is a stratified sample with known weights.

A decision is *contested* if the models' answers to it disagree, and *unanimous* otherwise. Each
decision gets a random sort key: uniform from 0 to 1 if it is contested, and from 0 to 1 / `rate` if
it is unanimous. Unanimous strata have even numbers, and contested strata have odd numbers.

An audit is ordered in the same way, with the suspect gold labels as the contested decisions.
"""

from collections import defaultdict
from collections.abc import Mapping
from hashlib import blake2b
from operator import attrgetter
from random import Random

from msgspec.structs import replace

from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.sampling_order import SampleEntry, SamplingOrder, compute_relative_rate

_MAX_GROUP_SIZE = 2  # contested decisions of one contract that share a sort key
_SORT_KEY_DECIMALS = 9


def draw_order(
    is_contested: Mapping[DecisionKey, bool], seed: int, kind: ReviewKind = ReviewKind.LABELS
) -> SamplingOrder:
    """Draw a labelling order.

    Args:
        is_contested: For each decision without a gold label, whether it is contested.
        seed: Random seed.
        kind: The kind of review, which sets the share of contested decisions.
    """
    contested_count = sum(is_contested.values())
    unanimous_count = len(is_contested) - contested_count
    rate = compute_relative_rate(kind, priority_count=contested_count, other_count=unanimous_count)
    return extend_order(SamplingOrder(seed, rate, []), is_contested)


def extend_order(order: SamplingOrder, is_contested: Mapping[DecisionKey, bool]) -> SamplingOrder:
    """Return `order` plus the decisions in `is_contested` that it lacks, as two new strata."""
    existing_keys = {entry.key for entry in order.entries}
    next_even_stratum = order.next_even_stratum
    rng = Random(f"{order.seed}/{next_even_stratum}")
    new_keys = [key for key in is_contested if key not in existing_keys]
    rng.shuffle(new_keys)

    groups = _group_by_contract([key for key in new_keys if is_contested[key]])
    rng.shuffle(groups)
    entries: list[SampleEntry] = []
    sort_keys_by_contract: dict[str, list[float]] = defaultdict(list)
    for index, group in enumerate(groups):
        sort_key = (index + rng.random()) / len(groups)
        contract_id, _ = group[0]
        sort_keys_by_contract[contract_id].append(sort_key)
        entries.extend(_make_entry(key, next_even_stratum + 1, sort_key) for key in group)

    unanimous_keys = [key for key in new_keys if not is_contested[key]]
    for index, key in enumerate(unanimous_keys):
        sort_key = (index + rng.random()) / len(unanimous_keys) / order.rate
        contract_id, _ = key
        if sort_key < 1 and sort_keys_by_contract[contract_id]:
            # Join one of the contract's groups, so the reviewer opens the contract one time fewer.
            # A group's sort key is also uniform from 0 to 1, so the weights stay valid.
            sort_key = rng.choice(sort_keys_by_contract[contract_id])
        entries.append(_make_entry(key, next_even_stratum, sort_key))

    rng.shuffle(entries)  # otherwise the order of equal sort keys would reveal their strata
    sorted_entries = sorted(order.entries + entries, key=attrgetter("sort_key"))
    return replace(order, entries=sorted_entries)


def derive_seed(*values: object) -> int:
    """Return a 48-bit seed that is a stable hash of the `repr` of `values`."""
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=6).digest())


def _group_by_contract(keys: list[DecisionKey]) -> list[list[DecisionKey]]:
    """Split `keys` into groups of at most `_MAX_GROUP_SIZE` decisions of the same contract."""
    keys_by_contract: dict[str, list[DecisionKey]] = defaultdict(list)
    for key in keys:
        contract_id, _ = key
        keys_by_contract[contract_id].append(key)
    return [
        contract_keys[start : start + _MAX_GROUP_SIZE]
        for contract_keys in keys_by_contract.values()
        for start in range(0, len(contract_keys), _MAX_GROUP_SIZE)
    ]


def _make_entry(key: DecisionKey, stratum: int, sort_key: float) -> SampleEntry:
    contract_id, hypothesis_id = key
    return SampleEntry(contract_id, hypothesis_id, stratum, round(sort_key, _SORT_KEY_DECIMALS))
