"""The suspect gold labels, which an audit checks first."""

from collections import Counter, defaultdict
from collections.abc import Collection

from contract_eval.review.predictions import iter_primary_answers
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.source import Source

# The share of models that must give one label. Nine of ten allows for one erratic model.
_MIN_AGREEMENT = 0.9


def flag_suspect_labels(source: Source, keys: Collection[DecisionKey]) -> dict[DecisionKey, bool]:
    """Return, for each of `keys`, whether the models of `source` agree on a label that is not gold.

    A model's vote is its most common baseline answer, or its most common answer if it has no
    baseline.
    """
    answer_counts: dict[DecisionKey, dict[str, Counter[str | None]]] = {
        key: defaultdict(Counter) for key in keys
    }
    for attempt, hypothesis_id in iter_primary_answers(source):
        key = attempt.contract, hypothesis_id
        if key in answer_counts:
            answer_counts[key][attempt.model][attempt.labels.get(hypothesis_id)] += 1

    contracts = source.manifest.data.contracts
    is_suspect = {}
    for (contract_id, hypothesis_id), counts_by_model in answer_counts.items():
        votes = Counter(counts.most_common(1)[0][0] for counts in counts_by_model.values())
        gold = contracts[contract_id].gold[hypothesis_id]
        is_suspect[contract_id, hypothesis_id] = any(
            label not in (None, gold) and count / votes.total() >= _MIN_AGREEMENT
            for label, count in votes.items()
        )
    return is_suspect
