"""The data model: contracts, the hypotheses to evaluate on each, and their gold labels."""

import hashlib
from collections.abc import Iterable, Mapping

import msgspec

from contract_eval.data.sheet_reference import SampleRow
from contract_eval.data.source_files import SourceFiles

NLI_LABELS = {
    "entailment": "The contract states the hypothesis or clearly implies it.",
    "contradiction": "The contract states or clearly implies that the hypothesis is false.",
    "not_mentioned": (
        "The contract does not settle the hypothesis either way. "
        "Lack of support belongs here: it is not a contradiction."
    ),
}


class PlaybookEntry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Optional settings of one hypothesis: the checklist's columns other than its id and text.

    Instances are frozen and take keyword arguments only. The constructor does not validate;
    `run` raises `InputError` for an entry that breaks the constraints below.

    Attributes:
        options: The labels allowed for this hypothesis, as a tuple of two or more non-blank
            strings that differ by more than case or surrounding whitespace. The default, an empty
            tuple, allows the dataset's `labels`. An option that is also in `labels` takes its
            description from there.
        guidance: Instructions for judging the hypothesis, shown below it in the prompt.
        weight: The relative cost of an error on this hypothesis, a finite number of at least 0.
            The loss of an incorrect prediction is `weight` times the miss cost of the gold label.
            It is never sent to a model.
        rewording: A paraphrase of the hypothesis, used by the `Wording` design.
    """

    options: tuple[str, ...] = ()
    guidance: str = ""
    weight: float = 1.0
    rewording: str = ""


DEFAULT_PLAYBOOK_ENTRY = PlaybookEntry()

# Hypothesis id to entry. A hypothesis without a key has `DEFAULT_PLAYBOOK_ENTRY`.
Playbook = dict[str, PlaybookEntry]
# Hypothesis id to the (start, end) character offsets of its evidence in the contract text.
EvidenceSpans = dict[str, tuple[tuple[int, int], ...]]


class Contract(msgspec.Struct, frozen=True):
    """One agreement, with the hypotheses to evaluate on it and any gold labels.

    Instances are frozen. The constructor does not validate; `run` raises `InputError` for a
    contract that breaks the constraints below.

    Attributes:
        id: A non-blank identifier, unique within the dataset.
        text: The full text, exactly as it is sent to a model. It must be non-blank and encodable
            as UTF-8.
        hypotheses: Hypothesis id to hypothesis text, in checklist order, with at least one item.
            Contracts that use the same checklist can share one dict.
        gold: Hypothesis id to gold (ground truth) label, for all, some or none of `hypotheses`.
            Each label must be in the hypothesis's `options` if it has any, and otherwise in the
            dataset's `labels`.
        playbook: Hypothesis id to `PlaybookEntry`, for any of `hypotheses`. The others use the
            entry's defaults.
        evidence: Hypothesis id to the passages that support its gold label, which a model's
            quotes are scored against. A passage is a non-empty `(start, end)` pair of character
            offsets, read as `text[start:end]`.
        sentences: The character offset at which each sentence of `text` starts, in ascending
            order. Quotes are scored by sentence. If it is empty, sentences are split at
            punctuation and blank lines.
    """

    id: str
    text: str
    hypotheses: dict[str, str]
    gold: dict[str, str] = {}
    playbook: Playbook = {}
    evidence: EvidenceSpans = {}
    sentences: tuple[int, ...] = ()

    @property
    def sha256(self) -> str:
        """The SHA-256 hex digest of `text` in UTF-8, by which a stored run detects a change."""
        return hashlib.sha256(self.text.encode()).hexdigest()

    def __repr__(self) -> str:
        """Return the id and the length of the text, without the text itself."""
        return f"Contract({self.id!r}, {len(self.text)} characters)"


class Dataset(msgspec.Struct, frozen=True):
    """The contracts of an evaluation, and the label set that predictions are drawn from.

    Load one with `load_dataset`, or construct one directly. Instances are frozen. The constructor
    does not validate; `run` raises `InputError` for a dataset that breaks the constraints below.

    Attributes:
        name: A non-blank name, shown in reports and error messages.
        contracts: One or more contracts with unique ids. `load_dataset` sorts them by id.
        labels: The label set, as label to description. It needs two or more labels that differ by
            more than case or surrounding whitespace. Descriptions are shown to the model, and may
            be empty. The default is `entailment`, `contradiction` and `not_mentioned`.
        miss_costs: Label to the cost of a false negative: predicting anything else when it is the
            gold label. Each cost is a finite number of at least 0, and an omitted label costs 1.
            Each key must be in `labels` or in the `options` of a hypothesis.
        unused_columns: The non-empty columns of the input tables that `load_dataset` ignored, each
            with its file name. `dry_run` lists them, so that a misspelled header is noticed.
        source: Where `load_dataset` read the contracts: an absolute path, `"sample"` or
            `"contractnli:SPLIT"`. A run directory stores no contract text, so the `review` command
            reads it from here. The default is None.
        files: How a directory's files were read. `files.skipped` maps the path of each skipped
            file to the cause, `files.excluded` has the paths of the excluded files, and
            `files.ocr_contracts` has the ids of the contracts that needed OCR.
        sample_rows: The sampling design that the `labels` carry, if they are a review sheet. `run`
            stores it, so that the labels keep their weights.
    """

    name: str
    contracts: tuple[Contract, ...]
    labels: dict[str, str] = msgspec.field(default_factory=NLI_LABELS.copy)
    miss_costs: dict[str, float] = {}
    unused_columns: tuple[str, ...] = ()
    source: str | None = None
    files: SourceFiles = SourceFiles()
    sample_rows: tuple[SampleRow, ...] = ()

    def every_label(self) -> dict[str, str]:
        """Return every label that at least one hypothesis allows, mapped to its description.

        Labels of the label set come first, followed by those that occur only in the `options` of
        a hypothesis, whose description is empty.
        """
        # Contracts usually share their dicts, so one contract per checklist is enough.
        contract_by_checklist = {
            (id(contract.hypotheses), id(contract.playbook)): contract
            for contract in self.contracts
        }
        checklists = (
            (contract.hypotheses, contract.playbook) for contract in contract_by_checklist.values()
        )
        return collect_allowed_labels(self.labels, checklists)

    def __repr__(self) -> str:
        """Return the name and the contract count."""
        return f"Dataset({self.name!r}, {len(self.contracts)} contracts)"


def get_allowed_labels(
    playbook: Playbook, hypothesis_id: str, label_set: Iterable[str]
) -> tuple[str, ...]:
    """Return the options that `playbook` has for `hypothesis_id`, or else `label_set`."""
    return playbook.get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY).options or tuple(label_set)


def collect_allowed_labels(
    label_set: Mapping[str, str], checklists: Iterable[tuple[Mapping[str, str], Playbook]]
) -> dict[str, str]:
    """Return every label that at least one hypothesis allows, mapped to its description.

    Args:
        label_set: Label to description. Its labels come first in the result.
        checklists: Pairs of hypotheses (id to text) and their playbook. If there are none, the
            whole label set is returned.
    """
    allowed_labels: dict[str, None] = {}  # an ordered set
    for hypotheses, playbook in checklists:
        if not playbook:
            allowed_labels |= dict.fromkeys(label_set)
            continue
        for hypothesis_id in hypotheses:
            allowed_labels |= dict.fromkeys(get_allowed_labels(playbook, hypothesis_id, label_set))
    if not allowed_labels:
        return dict(label_set)
    shared_labels = [label for label in label_set if label in allowed_labels]
    return {label: label_set.get(label, "") for label in (*shared_labels, *allowed_labels)}


def filter_valid_evidence(
    evidence: EvidenceSpans, old_gold: dict[str, str], new_gold: dict[str, str]
) -> EvidenceSpans:
    """Return the `evidence` of hypotheses whose label is the same in `old_gold` and `new_gold`.

    A passage supports only the label that it was annotated for.
    """
    return {
        hypothesis_id: spans
        for hypothesis_id, spans in evidence.items()
        if old_gold.get(hypothesis_id) == new_gold.get(hypothesis_id)
    }


def sort_ids(ids: Iterable[str]) -> list[str]:
    """Sort `ids` numerically if all of them are integers, and by code point otherwise."""
    sorted_ids = sorted(ids)
    if all(identifier.removeprefix("-").isdecimal() for identifier in sorted_ids):
        return sorted(sorted_ids, key=int)
    return sorted_ids
