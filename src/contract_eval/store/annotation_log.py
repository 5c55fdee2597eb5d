"""`labels.jsonl` and `audit-labels.jsonl`, the append-only logs of reviewers' annotations."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from contract_eval.data.name_matching import normalize_case
from contract_eval.data.sheet_reference import ReviewKind, hash_text
from contract_eval.errors import InputError
from contract_eval.store.manifest import DataEntry

ANNOTATION_LOG_FILENAMES = {
    ReviewKind.LABELS: "labels.jsonl",
    ReviewKind.AUDIT: "audit-labels.jsonl",
}

DecisionKey = tuple[str, str]  # (contract id, hypothesis id)


class Annotation(msgspec.Struct, frozen=True, omit_defaults=True):
    """One reviewer's judgment of one decision, or a note on it.

    It replaces the reviewer's previous annotation, so one with no content withdraws that.

    Attributes:
        contract: The contract id.
        hypothesis: The hypothesis id.
        reviewer: The reviewer's name.
        timestamp: The time of the judgment, in Unix seconds.
        label: The label that the reviewer chose.
        unsure: Whether the reviewer marked the decision as uncertain.
        note: The reviewer's comment.
        fingerprint: The decision's `compute_fingerprint` when it was annotated, if recorded.
    """

    contract: str
    hypothesis: str
    reviewer: str
    timestamp: float = msgspec.field(name="at")
    label: str | None = None
    unsure: bool = False
    note: str = ""
    fingerprint: str = ""

    @property
    def key(self) -> DecisionKey:
        """The contract id and the hypothesis id."""
        return self.contract, self.hypothesis

    @property
    def is_judgment(self) -> bool:
        """Whether the reviewer chose a label or `unsure`."""
        return bool(self.label or self.unsure)

    def applies_to(self, data: DataEntry) -> bool:
        """Return whether `data` has the decision, with the text and wording that were annotated."""
        if not has_decision(data, self.key):
            return False
        return not self.fingerprint or self.fingerprint == compute_fingerprint(data, self.key)


# For each decision, the latest annotation by the `normalize_reviewer` of each reviewer's name.
AnnotationsByDecision = dict[DecisionKey, dict[str, Annotation]]


def normalize_reviewer(name: str) -> str:
    """Return the form of `name` under which differences in case and spacing disappear."""
    return normalize_case(name)


def has_decision(data: DataEntry, key: DecisionKey) -> bool:
    """Return whether `data` has the contract of `key`, and that contract has its hypothesis."""
    contract_id, hypothesis_id = key
    return contract_id in data.contracts and hypothesis_id in data.get_hypotheses(contract_id)


def compute_fingerprint(data: DataEntry, key: DecisionKey) -> str:
    """Return a hash of the contract's text and the question's wording of the decision `key`."""
    contract_id, hypothesis_id = key
    wording = data.get_hypotheses(contract_id)[hypothesis_id]
    return hash_text(data.contracts[contract_id].sha256 or "", wording)


def append_annotations(
    run_directory: Path, annotations: Sequence[Annotation], kind: ReviewKind = ReviewKind.LABELS
) -> None:
    """Append `annotations` to the log of `run_directory`, as `append_records` does."""
    append_records(run_directory / ANNOTATION_LOG_FILENAMES[kind], annotations)


def append_records(path: Path, records: Sequence[msgspec.Struct]) -> None:
    """Append `records` to the JSON Lines file at `path`, and fsync it.

    No lock is needed: the records go in a single write, which starts on a new line even if a
    killed writer left a partial one.

    Raises:
        InputError: The file cannot be written.
    """
    if not records:
        return
    lines = msgspec.json.Encoder().encode_lines(records)
    try:
        with path.open("a+b") as log_file:
            if _has_partial_last_line(log_file):
                lines = b"\n" + lines
            log_file.write(lines)
            log_file.flush()
            os.fsync(log_file.fileno())
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}") from None


def _has_partial_last_line(log_file: IO[bytes]) -> bool:
    """Return whether `log_file`, which is positioned at its end, lacks a final newline."""
    if log_file.tell() == 0:
        return False
    log_file.seek(-1, os.SEEK_END)
    return log_file.read(1) != b"\n"


def read_records[T](path: Path, record_type: type[T]) -> list[T]:
    """Return the records that `append_records` wrote to `path`, which need not exist."""
    if not path.is_file():
        return []
    decode = msgspec.json.Decoder(record_type).decode
    records = []
    for line in path.read_bytes().splitlines():
        # A partial line is from an interrupted write, which was never confirmed to the reviewer.
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            records.append(decode(line))
    return records


def read_annotation_history(run_directory: Path, kind: ReviewKind) -> list[Annotation]:
    """Return every annotation in the log of `run_directory`, oldest first."""
    annotations = read_records(run_directory / ANNOTATION_LOG_FILENAMES[kind], Annotation)
    annotations.sort(key=lambda annotation: annotation.timestamp)  # a browser can deliver one late
    return annotations


def read_annotations(
    run_directory: Path, kind: ReviewKind = ReviewKind.LABELS
) -> AnnotationsByDecision:
    """Return each reviewer's latest annotations in `run_directory`, except withdrawn ones."""
    latest_annotations = {
        (annotation.key, normalize_reviewer(annotation.reviewer)): annotation
        for annotation in read_annotation_history(run_directory, kind)
    }
    active_annotations: AnnotationsByDecision = {}
    for (key, reviewer), annotation in latest_annotations.items():
        if annotation.is_judgment or annotation.note:
            active_annotations.setdefault(key, {})[reviewer] = annotation
    return active_annotations


def read_notes(run_directory: Path) -> dict[DecisionKey, str]:
    """Return the reviewers' and auditors' notes in `run_directory`, as one text per decision."""
    annotations_by_decision: dict[DecisionKey, list[Annotation]] = defaultdict(list)
    for kind in ReviewKind:
        for key, by_reviewer in read_annotations(run_directory, kind).items():
            annotations_by_decision[key] += by_reviewer.values()
    return {
        key: notes
        for key, annotations in annotations_by_decision.items()
        if (notes := format_notes(annotations))
    }


def format_notes(annotations: Iterable[Annotation]) -> str:
    """Return the notes of `annotations` as `anna: text | bo: text`."""
    return " | ".join(
        f"{annotation.reviewer}: {annotation.note}" for annotation in annotations if annotation.note
    )


def get_majority_label(annotations: Iterable[Annotation]) -> str | None:
    """Return the label of more than half of the `annotations` that have one, or None."""
    votes = Counter(annotation.label for annotation in annotations if annotation.label)
    return next((label for label, count in votes.items() if 2 * count > votes.total()), None)


def has_conflict(annotations: Collection[Annotation]) -> bool:
    """Return whether `annotations` have labels, and none of those has a majority."""
    has_label = any(annotation.label for annotation in annotations)
    return has_label and get_majority_label(annotations) is None


def collect_majority_labels(
    data: DataEntry, annotations: AnnotationsByDecision
) -> dict[str, dict[str, str]]:
    """Return the majority labels that are valid in `data`, by contract id, then hypothesis id."""
    majority_labels: dict[str, dict[str, str]] = defaultdict(dict)
    for (contract_id, hypothesis_id), by_reviewer in annotations.items():
        label = get_majority_label(
            annotation for annotation in by_reviewer.values() if annotation.applies_to(data)
        )
        if label and label in data.get_allowed_labels(contract_id, hypothesis_id):
            majority_labels[contract_id][hypothesis_id] = label
    return dict(majority_labels)
