"""Edited checklists and sampled gold labels, for testing `compare` after an edit."""

from msgspec.structs import replace

from contract_eval.review.sampling import draw_order
from contract_eval.store.sampling_order import write_sampling_orders


def reword_hypothesis(data, hypothesis_id="h3"):
    """Return `data`, whose contracts share one checklist, with another text for `hypothesis_id`."""
    catalog = data.contracts[0].hypotheses | {hypothesis_id: "Another wording."}
    contracts = tuple(replace(contract, hypotheses=catalog) for contract in data.contracts)
    return replace(data, contracts=contracts)


def map_gold(data, get_label):
    """Return `data` with each gold label replaced by `get_label(decision, label)`, unless None."""
    contracts = []
    for contract in data.contracts:
        labels = {id_: get_label((contract.id, id_), label) for id_, label in contract.gold.items()}
        gold = {id_: label for id_, label in labels.items() if label}
        contracts.append(replace(contract, gold=gold))
    return replace(data, contracts=tuple(contracts))


def sample_gold(data, is_contested, label_count, seed, run_directories):
    """Return `data` with only the first `label_count` gold labels of a review's sampling order.

    The order is stored in each of `run_directories`. `is_contested` maps a decision to a bool.
    """
    decisions = [(contract.id, id_) for contract in data.contracts for id_ in contract.hypotheses]
    order = draw_order({decision: is_contested(decision) for decision in decisions}, seed)
    for run_directory in run_directories:
        run_directory.mkdir(parents=True, exist_ok=True)
        write_sampling_orders(run_directory, [order])
    sampled = {(entry.contract, entry.hypothesis) for entry in order.entries[:label_count]}
    return map_gold(data, lambda decision, label: label if decision in sampled else None)
