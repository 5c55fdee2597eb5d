"""The correspondence between the decisions of two runs, by contract text and question wording."""

from collections.abc import Collection
from functools import cache

from contract_eval.data.label_matching import DecisionMatcher, Mismatch, MismatchReason
from contract_eval.data.sheet_reference import hash_text
from contract_eval.store.annotation_log import DecisionKey, has_decision
from contract_eval.store.manifest import DataEntry


class DecisionMap:
    """Maps the decisions of one dataset entry to those of another."""

    def __init__(self, old: DataEntry, new: DataEntry, keep_labels: Collection[str]) -> None:
        """Map `old` to `new`. The hypotheses in `keep_labels` match by id if they are reworded."""
        self._old = old
        self._new = new
        self._matcher = DecisionMatcher(
            new.contracts, lambda contract_id: new.contracts[contract_id].sha256, keep_labels
        )
        self._hash_wording = cache(hash_text)

    def match(self, key: DecisionKey, label: str | None = None) -> DecisionKey | Mismatch:
        """Return the new decision that `label`, or a note, on the old decision `key` applies to."""
        old_contract_id, old_hypothesis_id = key
        text_hash = self._old.contracts[old_contract_id].sha256
        contract_id = self._matcher.match_contract(old_contract_id, text_hash)
        if isinstance(contract_id, Mismatch):
            return contract_id
        if contract_id != old_contract_id and self._is_unchanged(contract_id):
            return Mismatch(MismatchReason.CONTRACT_ABSENT, old_contract_id)  # a removed duplicate
        wording = self._old.get_hypotheses(old_contract_id)[old_hypothesis_id]
        hypothesis_id = self._matcher.match_question(
            self._new.get_hypotheses(contract_id), old_hypothesis_id, self._hash_wording(wording)
        )
        if isinstance(hypothesis_id, Mismatch):
            return hypothesis_id
        if label and label not in self._new.get_allowed_labels(contract_id, hypothesis_id):
            return Mismatch(MismatchReason.LABEL_NOT_ALLOWED, hypothesis_id)
        return contract_id, hypothesis_id

    def find_key(self, key: DecisionKey, label: str | None = None) -> DecisionKey | None:
        """Return what `match` does, but None for a mismatch or a `key` that the old data lacks."""
        if not has_decision(self._old, key):
            return None
        match = self.match(key, label)
        return None if isinstance(match, Mismatch) else match

    def _is_unchanged(self, contract_id: str) -> bool:
        old_contract = self._old.contracts.get(contract_id)
        return bool(old_contract and old_contract.sha256 == self._new.contracts[contract_id].sha256)
