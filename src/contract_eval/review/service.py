"""The review of one run: its pending decisions, its annotations and its progress."""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import msgspec

from contract_eval.data.dataset import DEFAULT_PLAYBOOK_ENTRY, get_allowed_labels
from contract_eval.data.files import StrPath, expand_path
from contract_eval.data.passages import Span
from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.errors import InputError
from contract_eval.review.audit_selection import flag_suspect_labels
from contract_eval.review.contract_texts import UNAVAILABLE_TEXT, load_verified_texts
from contract_eval.review.gold_evidence import load_gold_evidence
from contract_eval.review.passage_search import find_relevant_passages
from contract_eval.review.predictions import list_planned_decisions, summarize_predictions
from contract_eval.review.stored_order import update_stored_order
from contract_eval.store.annotation_log import (
    Annotation,
    AnnotationsByDecision,
    DecisionKey,
    append_annotations,
    compute_fingerprint,
    normalize_reviewer,
    read_annotations,
)
from contract_eval.store.run import JOURNAL_FILENAME, MANIFEST_FILENAME, Run
from contract_eval.store.source_loader import open_source
from contract_eval.store.splits import Split, select_split

if TYPE_CHECKING:
    from contract_eval.analysis.inputs.analysis_input import AnalysisInput
    from contract_eval.review.progress import ReviewStatus

ListMode = Literal["new", "others", "mine", "unsure"]

_MIN_RELOAD_INTERVAL_SECONDS = 5


class ReviewItem(msgspec.Struct, kw_only=True):
    """One decision, with everything that a reviewer needs to label it.

    Attributes:
        contract: Contract id.
        hypothesis: Hypothesis id.
        question: Text of the hypothesis.
        guidance: The playbook's guidance for the hypothesis.
        options: Pairs of an allowed label and its description.
        passages: Character spans of the contract to highlight.
        has_quoted_passages: Whether `passages` are the models' quotes. If not, they are guesses.
        annotation: The current reviewer's existing annotation, if any.
    """

    contract: str
    hypothesis: str
    question: str
    guidance: str
    options: list[tuple[str, str]]
    passages: list[Span]
    has_quoted_passages: bool
    annotation: Annotation | None = None


class ReviewService:
    """Serves a run's unlabelled decisions or its gold labels, and records reviewers' annotations.

    All persistent state is in the run directory, so several services can share one run.

    Args:
        run_directory: Directory of the run.
        source: Location of the contracts. The default is the location recorded in the run.
        kind: Whether to label the decisions that have no gold label, or to audit those that have.
        split: The contracts to review, as for `select_split`. By default a holdout is hidden.

    Attributes:
        kind: The kind of review.
        run: The run, restricted to the split.
        data: The run's dataset entry, without the labels of this review.
        sampling_order: The run's current sampling order.
        predictions: The models' predictions for each decision under review.
        order: The decisions under review, in sampling order.

    Raises:
        InputError: If the run is a load test, or has no decision to review.
    """

    def __init__(
        self,
        run_directory: StrPath,
        source: StrPath | None = None,
        *,
        kind: ReviewKind = ReviewKind.LABELS,
        split: Split | None = None,
    ) -> None:
        self.kind = kind
        self._split = split
        self._run_directory = run_directory
        self._source = source
        self._contract_texts: dict[str, str] | None = None
        self._passages: dict[DecisionKey, list[Span]] = {}
        self._analysis_input: AnalysisInput | None = None
        self._last_status: tuple[AnnotationsByDecision, ReviewStatus] | None = None
        self.reload()

    @property
    def contract_texts(self) -> dict[str, str]:
        """The text of each contract under review, by id. It is loaded on first access."""
        texts = self._contract_texts
        if texts is None:
            contract_ids = dict.fromkeys(contract_id for contract_id, _ in self.order)
            texts = load_verified_texts(self.data, contract_ids, self._source)
            self._contract_texts = texts
        return texts

    def read_annotations(self) -> AnnotationsByDecision:
        """Read each reviewer's latest annotation of each decision from the run directory."""
        annotations: AnnotationsByDecision = {}
        for key, by_reviewer in read_annotations(self.run.path, self.kind).items():
            for reviewer, annotation in by_reviewer.items():
                if key in self.predictions and annotation.applies_to(self.data):
                    annotations.setdefault(key, {})[reviewer] = annotation
        return annotations

    def list_pending(self, reviewer: str, mode: ListMode = "new") -> list[DecisionKey]:
        """Return the decisions to show to a reviewer.

        Args:
            reviewer: The reviewer's name.
            mode: Which decisions to return. In sampling order: `new` (not judged) or `others`
                (judged only by other reviewers). Most recent first: `mine` (annotated by
                `reviewer`) or `unsure` (marked unsure by `reviewer`).
        """
        annotations = self.read_annotations()
        reviewer = normalize_reviewer(reviewer)
        judges = {
            key: {name for name, annotation in by_reviewer.items() if annotation.is_judgment}
            for key, by_reviewer in annotations.items()
        }
        if mode == "new":
            return [key for key in self.order if not judges.get(key)]
        if mode == "others":
            return [key for key in self.order if judges.get(key) and reviewer not in judges[key]]
        keys = [key for key in self.order if reviewer in annotations.get(key, ())]
        if mode != "mine":
            keys = [key for key in keys if annotations[key][reviewer].unsure]
        keys.sort(key=lambda key: (annotations[key][reviewer].timestamp, key), reverse=True)
        return keys

    def build_item(self, key: DecisionKey, annotation: Annotation | None = None) -> ReviewItem:
        """Return the review item for the decision `key`, with the reviewer's `annotation`.

        Raises:
            KeyError: If the decision is not under review.
        """
        contract_id, hypothesis_id = key
        question = self.data.get_hypotheses(contract_id)[hypothesis_id]
        playbook = self.data.get_playbook(contract_id)
        guidance = playbook.get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY).guidance
        labels = get_allowed_labels(playbook, hypothesis_id, self.data.labels)
        passages = self._passages.get(key)
        if passages is None:
            passages = self._passages[key] = self._select_passages(key, f"{question} {guidance}")
        has_quotes = self.kind is ReviewKind.LABELS and bool(self.predictions[key].quote_spans)
        return ReviewItem(
            contract=contract_id,
            hypothesis=hypothesis_id,
            question=question,
            guidance=guidance,
            options=[(label, self.data.labels.get(label, "")) for label in labels],
            passages=passages,
            has_quoted_passages=has_quotes and bool(passages),
            annotation=annotation,
        )

    def record_annotations(self, annotations: Sequence[Annotation]) -> None:
        """Validate `annotations` and append them to the run's annotation log.

        Raises:
            InputError: If any has an unknown decision, an empty reviewer or a label that is not
                allowed. In that case none is recorded.
        """
        for annotation in annotations:
            self._validate_annotation(annotation)
        stamped_annotations = [
            msgspec.structs.replace(
                annotation, fingerprint=compute_fingerprint(self.data, annotation.key)
            )
            for annotation in annotations
        ]
        append_annotations(self.run.path, stamped_annotations, self.kind)

    def get_status(self) -> ReviewStatus:
        """Return the review's progress, first reloading the run if it has new answers."""
        from contract_eval.review.progress import build_status, evaluate_audit, evaluate_labelling

        if self._is_stale():
            self.reload()
        annotations = self.read_annotations()
        if self._last_status is None or self._last_status[0] != annotations:
            if self.kind is ReviewKind.AUDIT:
                progress = evaluate_audit(self.run, self._get_analysis_input(), len(self.order))
            else:
                progress = evaluate_labelling(self.run, self._get_analysis_input(), annotations)
            self._last_status = annotations, build_status(annotations, progress)
        return self._last_status[1]

    def reload(self) -> None:
        """Read the run and its sampling order again."""
        [run] = select_split([Run(self._run_directory)], self._split)
        loaded_at = time.monotonic()
        modified_at = self._get_modification_time()
        is_audit = self.kind is ReviewKind.AUDIT
        if is_audit:
            run = open_source(run)  # reviewers' labels are audited like any other gold
        keys = [] if run.manifest.load else list_planned_decisions(run, has_gold=is_audit)
        if not keys:
            raise InputError(
                f"{run.path} has no gold label to audit"
                if is_audit
                else f"{run.path} has no decision without a gold label to review; "
                "--audit checks the gold labels"
            )
        predictions = summarize_predictions(run, keys)
        if is_audit:
            has_priority = flag_suspect_labels(run, keys)
        else:
            has_priority = {key: summary.is_contested for key, summary in predictions.items()}
        sampling_order = update_stored_order(run, has_priority, self.kind)

        self.run = run
        self.data = run.manifest.data
        self.predictions = predictions
        self.order = [entry.key for entry in sampling_order.entries if entry.key in predictions]
        self.sampling_order = sampling_order
        self._loaded_at = loaded_at
        self._loaded_modification_time = modified_at

        self._passages = {}
        self._analysis_input = None
        self._last_status = None
        cached_texts = self._contract_texts or {}
        if any(contract_id not in cached_texts for contract_id, _ in predictions):
            self._contract_texts = None

    @cached_property
    def _gold_evidence(self) -> dict[DecisionKey, list[Span]]:
        return load_gold_evidence(self.data, self._source)

    def _select_passages(self, key: DecisionKey, query: str) -> list[Span]:
        """Return the models' quotes for `key`, or else the results of a search for `query`.

        Quotes alone would favour the models in an audit, and evidence alone the gold label. It
        gets both and the search results, merged in text order so that no source is identifiable.
        """
        if self.contract_texts[key[0]] == UNAVAILABLE_TEXT:
            return []
        quote_spans = sorted(self.predictions[key].quote_spans)
        if quote_spans and self.kind is ReviewKind.LABELS:
            return quote_spans
        search_spans = find_relevant_passages(self.contract_texts[key[0]], query)
        if self.kind is ReviewKind.LABELS:
            return search_spans
        return _merge_spans([*quote_spans, *self._gold_evidence.get(key, ()), *search_spans])

    def _is_stale(self) -> bool:
        """Return whether a study that is still running has modified the run since it was loaded."""
        if time.monotonic() <= self._loaded_at + _MIN_RELOAD_INTERVAL_SECONDS:
            return False
        return self._get_modification_time() > self._loaded_modification_time

    def _get_modification_time(self) -> float:
        run_directory = expand_path(self._run_directory)
        paths = (run_directory / MANIFEST_FILENAME, run_directory / JOURNAL_FILENAME)
        return max((path.stat().st_mtime for path in paths if path.exists()), default=0)

    def _get_analysis_input(self) -> AnalysisInput:
        from contract_eval.analysis.inputs.analysis_input import load_analysis_input

        if self._analysis_input is None:
            self._analysis_input = load_analysis_input([self.run], labels=None, paper=None)
        return self._analysis_input

    def _validate_annotation(self, annotation: Annotation) -> None:
        contract_id = annotation.contract
        hypothesis_id = annotation.hypothesis
        if (contract_id, hypothesis_id) not in self.predictions:
            raise InputError(
                f"unknown decision: contract={contract_id!r}, hypothesis={hypothesis_id!r}"
            )
        if not annotation.reviewer.strip():
            raise InputError("reviewer must not be empty")
        if annotation.label is None:
            return
        allowed_labels = self.data.get_allowed_labels(contract_id, hypothesis_id)
        if annotation.label not in allowed_labels:
            raise InputError(
                f"invalid label {annotation.label!r} for hypothesis {hypothesis_id!r}: "
                f"expected one of {', '.join(map(repr, allowed_labels))}"
            )


def _merge_spans(spans: list[Span]) -> list[Span]:
    """Return `spans` in ascending order, with overlapping ones joined."""
    merged_spans: list[Span] = []
    for start, end in sorted(spans):
        if merged_spans and start <= merged_spans[-1][1]:
            previous_start, previous_end = merged_spans[-1]
            merged_spans[-1] = previous_start, max(previous_end, end)
        else:
            merged_spans.append((start, end))
    return merged_spans
