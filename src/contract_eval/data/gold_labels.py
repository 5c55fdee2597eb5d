"""Reading of gold label files and filled review sheets."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from contract_eval.data.files import Paths, expand_paths
from contract_eval.data.label_matching import (
    DecisionMatcher,
    Mismatch,
    MismatchReason,
    describe_left_behind,
    list_left_behind,
)
from contract_eval.data.label_tables import (
    Checklists,
    LabelNameResolver,
    LabelRow,
    list_label_rows,
    read_label_table,
)
from contract_eval.data.name_matching import NameResolver, quote_value
from contract_eval.data.sheet_reference import ReviewKind, SampleRow, hash_text
from contract_eval.engine.log import log_event
from contract_eval.errors import InputError

_PASSAGE_SEPARATOR = "||"

type _DecisionKey = tuple[str, str]  # (contract id, hypothesis id)


class EvidencePassage(NamedTuple):
    """A quote that supports a gold label, and the file and row that it was read from."""

    text: str
    location: str


@dataclass
class GoldLabels:
    """The merged content of one or more label files.

    Attributes:
        labels: The gold label by contract id, then hypothesis id.
        passages: The evidence by contract id, then hypothesis id.
        unused_columns: The non-empty columns that were ignored, each with its file name.
        notes: The non-empty notes, by (contract id, hypothesis id).
        unsure_keys: The decisions that are marked `unsure`.
        blank_keys: The decisions that have a row with an empty label cell.
        sample_rows: The rows that carry a sampling design.
        mismatch_counts: The number of filled rows that apply to no decision, by cause.
        blank_files: The location of each table in which no label cell is filled.
    """

    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    passages: dict[str, dict[str, list[EvidencePassage]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    unused_columns: list[str] = field(default_factory=list)
    notes: dict[_DecisionKey, str] = field(default_factory=dict)
    unsure_keys: set[_DecisionKey] = field(default_factory=set)
    blank_keys: set[_DecisionKey] = field(default_factory=set)
    sample_rows: list[SampleRow] = field(default_factory=list)
    mismatch_counts: Counter[Mismatch] = field(default_factory=Counter)
    blank_files: list[str] = field(default_factory=list)

    @property
    def is_audit(self) -> bool:
        """Whether any row was exported from an audit."""
        return any(row.reference.kind is ReviewKind.AUDIT for row in self.sample_rows)

    def list_warnings(self) -> list[str]:
        """Return sentences on the blank files, and on the filled rows that apply to no decision."""
        blank_file_warnings = [f"{location} has no label." for location in self.blank_files]
        return blank_file_warnings + describe_left_behind(list_left_behind(self.mismatch_counts))


class LabelFileReader:
    """Reads label files for one set of contracts and checklists.

    Args:
        checklists: The hypotheses and playbook of each known contract.
        label_set: The labels allowed for a hypothesis that has no options.
        get_text_hash: Returns a contract's SHA-256, or None if it is unknown. By default, a
            sheet's rows match contracts by id alone.
        keep_labels: The hypothesis ids whose rows apply although their wording changed.
        omitted_contracts: The ids of contracts that were excluded or skipped. Their rows are left
            behind, where an unknown id would be an error.
    """

    def __init__(
        self,
        checklists: Checklists,
        label_set: Mapping[str, str],
        *,
        get_text_hash: Callable[[str], str | None] | None = None,
        keep_labels: Collection[str] = (),
        omitted_contracts: Collection[str] = (),
    ) -> None:
        self._checklists = checklists
        self._resolver = LabelNameResolver(checklists, label_set, omitted_contracts)
        self._matcher = DecisionMatcher(checklists, get_text_hash or (lambda _: None), keep_labels)
        self._hash_wording = cache(hash_text)

    def read_files(self, paths: Paths) -> GoldLabels:
        """Read and merge the tables at `paths`, each of which has a `contract` column.

        A row of a review sheet applies to the contract that has the same text, and to the question
        that has the same wording. Other rows name a hypothesis by its id or its text.

        Raises:
            InputError: A file is unreadable or lacks a required column; a name is
                unknown or ambiguous; two rows assign different labels to one decision; or none of
                the filled rows applies to a decision.
        """
        gold = GoldLabels()
        for path in expand_paths(paths):
            table = read_label_table(path, self._resolver)
            rows = list_label_rows(table, self._resolver)
            for row in rows:
                self._add_row(gold, row)
            if not any(row.label for row in rows):
                gold.blank_files.append(table.location)
            gold.unused_columns.extend(table.list_unused_columns())
        reasons = {mismatch.reason for mismatch in gold.mismatch_counts}
        is_empty = not (gold.labels or gold.notes or gold.unsure_keys)
        if is_empty and reasons - {MismatchReason.CONTRACT_OMITTED}:
            causes = " ".join(gold.list_warnings())
            raise InputError(f"{_format_paths(paths)}: no label applies to this data. {causes}")
        return gold

    def read_gold(self, paths: Paths) -> GoldLabels:
        """Read labels that are to be used as gold, and log a warning for rows that are not.

        Raises:
            InputError: `read_files` raises it, or a file is the sheet of an audit.
        """
        gold = self.read_files(paths)
        if gold.is_audit:
            raise InputError(
                f"{_format_paths(paths)}: an audit's labels would bias the scores if they replaced "
                "the gold labels; pass its sheet to `review RUN --import`"
            )
        for sentence in gold.list_warnings():
            log_event(logging.WARNING, "labels_not_applied", reason=sentence)
        return gold

    def _add_row(self, gold: GoldLabels, row: LabelRow) -> None:
        match = self._match_row(row)
        if row.reference:
            key = None if isinstance(match, Mismatch) else match
            gold.sample_rows.append(SampleRow(key, row.reference))
        if isinstance(match, Mismatch):
            if row.label or row.note:
                gold.mismatch_counts[match] += 1
            return
        if row.note:
            _add_note(gold, match, str(row.note))
        if not row.label:
            gold.blank_keys.add(match)
        elif (label := self._resolver.resolve_label(*match, row)) is None:
            gold.unsure_keys.add(match)
        else:
            _add_label(gold, match, label, row)

    def _match_row(self, row: LabelRow) -> _DecisionKey | Mismatch:
        contract_id = self._match_contract(row)
        if isinstance(contract_id, Mismatch):
            return contract_id
        hypothesis_id = self._match_hypothesis(contract_id, row)
        if isinstance(hypothesis_id, Mismatch):
            return hypothesis_id
        return contract_id, hypothesis_id

    def _match_contract(self, row: LabelRow) -> str | Mismatch:
        if row.reference:
            contract_id = _resolve_if_known(self._resolver.contracts, row.contract)
            return self._matcher.match_contract(contract_id, row.reference.text_hash)
        if not (row.contract or row.label):  # a comment below the table
            return Mismatch(MismatchReason.NO_DECISION, row.location)
        # An unknown name is an error even without a label, since a row with the wrong delimiter
        # parses as a contract name alone.
        contract_id = self._resolver.contracts.resolve(row.contract, row.location)
        if contract_id not in self._checklists:
            return Mismatch(MismatchReason.CONTRACT_OMITTED, contract_id)
        return contract_id

    def _match_hypothesis(self, contract_id: str, row: LabelRow) -> str | Mismatch:
        resolver = self._resolver.get_hypothesis_resolver(contract_id)
        if row.reference or row.wording:
            hypotheses, _ = self._checklists[contract_id]
            wording_hash = (
                row.reference.wording_hash if row.reference else self._hash_wording(row.wording)
            )
            hypothesis_id = _resolve_if_known(resolver, row.hypothesis)
            match = self._matcher.match_question(hypotheses, hypothesis_id, wording_hash)
            # In a table that a person wrote, a wording that matches nothing may be a short title.
            if row.reference or row.is_exported or not isinstance(match, Mismatch):
                return match
        if row.label or (row.note and row.hypothesis):
            return resolver.resolve(row.hypothesis, row.location)
        return resolver.find_match(row.hypothesis) or Mismatch(
            MismatchReason.NO_DECISION, row.location
        )


def read_gold_labels(
    paths: Paths,
    checklists: Checklists,
    label_set: Mapping[str, str],
    omitted_contracts: Collection[str] = (),
    *,
    get_text_hash: Callable[[str], str | None] | None = None,
    keep_labels: Collection[str] = (),
) -> GoldLabels:
    """Return the `read_gold` of `paths` by a `LabelFileReader` with the other arguments."""
    reader = LabelFileReader(
        checklists,
        label_set,
        get_text_hash=get_text_hash,
        keep_labels=keep_labels,
        omitted_contracts=omitted_contracts,
    )
    return reader.read_gold(paths)


def _format_paths(paths: Paths) -> str:
    return ", ".join(map(str, expand_paths(paths)))


def _resolve_if_known(resolver: NameResolver, name: str) -> str:
    return resolver.find_match(name) or str(name)


def _add_note(gold: GoldLabels, key: _DecisionKey, note: str) -> None:
    first_note = gold.notes.setdefault(key, note)
    if note not in first_note:
        gold.notes[key] = f"{first_note}\n{note}"


def _add_label(gold: GoldLabels, key: _DecisionKey, label: str, row: LabelRow) -> None:
    contract_id, hypothesis_id = key
    first_label = gold.labels.setdefault(contract_id, {}).setdefault(hypothesis_id, label)
    if first_label != label:
        raise InputError(
            f"{row.location}: {quote_value(hypothesis_id)} of {quote_value(contract_id)} is "
            f"{quote_value(label)} here and {quote_value(first_label)} earlier; keep one"
        )
    if row.passages:
        quotes = filter(None, map(str.strip, row.passages.split(_PASSAGE_SEPARATOR)))
        gold.passages[contract_id][hypothesis_id] += [
            EvidencePassage(quote, row.location) for quote in quotes
        ]
