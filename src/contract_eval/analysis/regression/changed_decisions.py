"""The decisions whose majority answer differs between two models."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import INVALID, PENDING, AnswerMatrix
from contract_eval.analysis.regression.paired_answers import PairedAnswers, count_replies
from contract_eval.analysis.regression.results import ChangedDecision, ChangeKind, LabelCounts
from contract_eval.stats.kernels import Array
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.manifest import DataEntry

_CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)  # in the order listed to the user
_NO_MAJORITY = PENDING  # a code that neither a reply nor a gold label has


class _MajorityChange(NamedTuple):
    """A change of one decision's majority answer in one request. None is an invalid reply."""

    condition: str
    gold: str | None
    old_labels: list[str | None]
    new_labels: list[str | None]
    correctness_change: int  # 1 if it became correct, -1 if it stopped being correct, else 0


def list_changed_decisions(
    designs: Sequence[PairedAnswers], data: DataEntry
) -> list[ChangedDecision]:
    """List the decisions whose majority answer differs in `designs`, with the texts of `data`."""
    changes_by_decision: dict[DecisionKey, list[_MajorityChange]] = defaultdict(list)
    for design in designs:
        for key, change in _iter_majority_changes(design):
            changes_by_decision[key].append(change)
    decisions = [_merge_changes(key, changes, data) for key, changes in changes_by_decision.items()]
    # Within a kind, the strongest evidence comes first, since a long list is truncated.
    return sorted(
        decisions,
        key=lambda decision: (
            _CHANGE_KINDS.index(decision.kind),
            not decision.unanimous,
            -decision.replies,
        ),
    )


def _iter_majority_changes(design: PairedAnswers) -> Iterator[tuple[DecisionKey, _MajorityChange]]:
    old_majority = _find_majority_answers(design.old)
    new_majority = _find_majority_answers(design.new)
    correctness_changes = np.subtract(
        new_majority == design.new.gold, old_majority == design.old.gold, dtype=np.int8
    )
    # Where a rewritten question has another gold label, only correctness can be compared.
    is_moved = (old_majority != new_majority) & (design.old.gold == design.new.gold)
    for row in np.flatnonzero(is_moved | (correctness_changes != 0)).tolist():
        change = _MajorityChange(
            condition=design.request_conditions[design.row_requests[row]],
            gold=design.new.labels[design.new.gold[row]] if design.is_labelled[row] else None,
            old_labels=_list_labels(design.old, row),
            new_labels=_list_labels(design.new, row),
            correctness_change=int(correctness_changes[row]),
        )
        yield design.decision_keys[row], change


def _find_majority_answers(matrix: AnswerMatrix) -> Array:
    """Return the answer code of more than half of each row's replies, or `_NO_MAJORITY`."""
    answers = matrix.answers[:, 0]
    reply_counts = count_replies(matrix)
    majority = np.full(len(answers), _NO_MAJORITY, np.int16)
    for column in range(answers.shape[1]):
        match_counts = (answers == answers[:, [column]]).sum(axis=1)
        is_majority = matrix.is_answered[:, 0, column] & (2 * match_counts > reply_counts)
        majority[is_majority] = answers[is_majority, column]
    return majority


def _list_labels(matrix: AnswerMatrix, row: int) -> list[str | None]:
    codes = matrix.answers[row][matrix.is_answered[row]].tolist()
    return [None if code == INVALID else matrix.labels[code] for code in codes]


def _merge_changes(
    key: DecisionKey, changes: list[_MajorityChange], data: DataEntry
) -> ChangedDecision:
    """Classify a decision by whether it is now correct in more or in fewer of its requests."""
    contract_id, hypothesis_id = key
    net_change = sum(change.correctness_change for change in changes)
    kind: ChangeKind = "moved"
    if net_change > 0:
        kind = "corrected"
    elif net_change < 0:
        kind = "regressed"
    return ChangedDecision(
        kind=kind,
        contract=contract_id,
        hypothesis=hypothesis_id,
        question=data.get_hypotheses(contract_id)[hypothesis_id],
        gold=changes[0].gold,
        conditions=tuple(sorted({change.condition for change in changes})),
        old=_count_labels([change.old_labels for change in changes]),
        new=_count_labels([change.new_labels for change in changes]),
    )


def _count_labels(label_lists: list[list[str | None]]) -> LabelCounts:
    return dict(Counter(label for labels in label_lists for label in labels).most_common())
