"""Matching of labels to decisions by the contract's text and the question's wording."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum, auto
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from contract_eval.data.name_matching import quote_value
from contract_eval.data.sheet_reference import HASH_LENGTH, hash_text

_MAX_LISTED_NAMES = 5


class MismatchReason(Enum):
    """Why a label applies to no decision."""

    CONTRACT_ABSENT = auto()
    CONTRACT_CHANGED = auto()
    CONTRACT_OMITTED = auto()
    QUESTION_ABSENT = auto()
    QUESTION_REWORDED = auto()
    LABEL_NOT_ALLOWED = auto()
    NO_DECISION = auto()  # a note in a row that names no contract or no hypothesis


_DESCRIPTIONS = {
    MismatchReason.CONTRACT_ABSENT: "the data has no contract with the text of {names}",
    MismatchReason.CONTRACT_CHANGED: "the text of contract {names} changed",
    MismatchReason.CONTRACT_OMITTED: "contract {names} was excluded or skipped",
    MismatchReason.QUESTION_ABSENT: "the checklist has no question with the wording of {names}",
    MismatchReason.QUESTION_REWORDED: (
        "the wording of {names} changed. If the meaning is the same, pass --keep-labels {ids} to "
        "`run` or `review --import`"
    ),
    MismatchReason.LABEL_NOT_ALLOWED: "the options of {names} no longer include them",
    MismatchReason.NO_DECISION: "no contract and hypothesis are named in {ids}",
}


class Mismatch(NamedTuple):
    """A reason, and the contract id, hypothesis id or row that it concerns."""

    reason: MismatchReason
    name: str


class LeftBehindLabels(NamedTuple):
    """The number of labels that were not applied because of one contract or question."""

    reason: MismatchReason
    name: str
    label_count: int


def list_left_behind(mismatch_counts: Counter[Mismatch]) -> list[LeftBehindLabels]:
    """Return `mismatch_counts` as a list that is grouped by reason."""
    entries = [LeftBehindLabels(*mismatch, count) for mismatch, count in mismatch_counts.items()]
    return sorted(entries, key=lambda entry: (entry.reason.value, entry.name))


def describe_left_behind(left_behind: Iterable[LeftBehindLabels]) -> list[str]:
    """Return one sentence for each reason in `left_behind`, a result of `list_left_behind`."""
    sentences = []
    for reason, group in groupby(left_behind, attrgetter("reason")):
        entries = list(group)
        ids = [entry.name for entry in entries]
        names = ", ".join(map(quote_value, ids[:_MAX_LISTED_NAMES]))
        if len(ids) > _MAX_LISTED_NAMES:
            names += f" and {len(ids) - _MAX_LISTED_NAMES:,} more"
        count = sum(entry.label_count for entry in entries)
        noun = "note" if reason is MismatchReason.NO_DECISION else "label"
        subject = f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"
        cause = _DESCRIPTIONS[reason].format(names=names, ids=" ".join(ids))
        sentences.append(f"{subject} left behind: {cause}.")
    return sentences


class DecisionMatcher:
    """Finds the contract that has a given text, and the question that has a given wording.

    An id only breaks ties, or stands in for a text or wording that is unknown.

    Args:
        contract_ids: The known contracts.
        get_text_hash: Returns a contract's SHA-256, or None if it is unknown.
        keep_labels: The hypothesis ids that match by id although their wording changed.
    """

    def __init__(
        self,
        contract_ids: Collection[str],
        get_text_hash: Callable[[str], str | None],
        keep_labels: Collection[str] = (),
    ) -> None:
        self._contract_ids = contract_ids
        self._get_text_hash = get_text_hash
        self._keep_labels = keep_labels
        # By `id` of the hypotheses dict, which most contracts share.
        self._ids_by_wording: dict[int, dict[str, list[str]]] = {}

    def match_contract(self, contract_id: str, text_hash: str | None) -> str | Mismatch:
        """Return the id of the contract that had the id `contract_id` and the hash `text_hash`."""
        is_known_id = contract_id in self._contract_ids
        candidates = self._ids_by_text_hash.get(text_hash[:HASH_LENGTH], []) if text_hash else []
        if contract_id in candidates:
            return contract_id
        if len(candidates) == 1:
            return candidates[0]
        if not is_known_id:
            return Mismatch(MismatchReason.CONTRACT_ABSENT, contract_id)
        if text_hash and self._get_text_hash(contract_id):
            return Mismatch(MismatchReason.CONTRACT_CHANGED, contract_id)
        return contract_id

    def match_question(
        self, hypotheses: Mapping[str, str], hypothesis_id: str, wording_hash: str
    ) -> str | Mismatch:
        """Return the id in `hypotheses` of the question that had this id and wording."""
        candidates = self._index_wordings(hypotheses).get(wording_hash, [])
        if hypothesis_id in candidates:
            return hypothesis_id
        if hypothesis_id in hypotheses:
            # Imported results have hypothesis ids without texts.
            if not hypotheses[hypothesis_id] or wording_hash == hash_text(""):
                return hypothesis_id
            if not candidates and hypothesis_id in self._keep_labels:
                return hypothesis_id
        if len(candidates) == 1:
            return candidates[0]
        if hypothesis_id in hypotheses:
            return Mismatch(MismatchReason.QUESTION_REWORDED, hypothesis_id)
        return Mismatch(MismatchReason.QUESTION_ABSENT, hypothesis_id)

    @cached_property
    def _ids_by_text_hash(self) -> dict[str, list[str]]:
        ids_by_hash = defaultdict(list)
        for contract_id in self._contract_ids:
            if text_hash := self._get_text_hash(contract_id):
                ids_by_hash[text_hash[:HASH_LENGTH]].append(contract_id)
        return ids_by_hash

    def _index_wordings(self, hypotheses: Mapping[str, str]) -> dict[str, list[str]]:
        if id(hypotheses) not in self._ids_by_wording:
            ids_by_wording = defaultdict(list)
            for hypothesis_id, text in hypotheses.items():
                if text:
                    ids_by_wording[hash_text(text)].append(hypothesis_id)
            self._ids_by_wording[id(hypotheses)] = ids_by_wording
        return self._ids_by_wording[id(hypotheses)]
