"""The answers of a run that differ from its gold labels."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from contract_eval.analysis.formatting import format_model_name
from contract_eval.data.dataset import DEFAULT_PLAYBOOK_ENTRY
from contract_eval.data.files import StrPath, expand_path
from contract_eval.data.passages import Span
from contract_eval.errors import InputError
from contract_eval.review.contract_texts import UNAVAILABLE_TEXT, load_verified_texts
from contract_eval.review.gold_evidence import load_gold_evidence
from contract_eval.review.passage_search import find_relevant_passages
from contract_eval.review.predictions import iter_primary_answers, list_planned_decisions
from contract_eval.store.annotation_log import DecisionKey, read_notes
from contract_eval.store.audit_sample import find_audit_sample
from contract_eval.store.records import Attempt
from contract_eval.store.run import Run
from contract_eval.store.source_loader import open_source
from contract_eval.store.splits import Split


class ErrorKey(NamedTuple):
    """A model, and a decision on which at least one of its replies is wrong."""

    contract: str
    hypothesis: str
    model: str


class ErrorItem(msgspec.Struct, kw_only=True):
    """One model's wrong answer to one decision.

    Attributes:
        contract: Contract id.
        hypothesis: Hypothesis id.
        model: The model's display name.
        question: Text of the hypothesis.
        guidance: The playbook's guidance for the hypothesis.
        gold: The gold label.
        audited_label: The label that an audit gave to the decision, if any.
        notes: The reviewers' notes on the decision.
        answers: Each answer of the model, with its number of replies. None is an invalid reply.
        invalid_causes: Why those replies are invalid.
        other_model_count: The other models that answered the decision.
        other_wrong_count: Those of them that have a wrong reply.
        quotes: Character spans that the model quoted in its wrong replies.
        has_unlocated_quote: Whether one of those replies quoted text that the contract lacks.
        evidence: Character spans that support the gold label.
        guesses: Character spans from a keyword search, if there are no quotes and no evidence.
    """

    contract: str
    hypothesis: str
    model: str
    question: str
    guidance: str
    gold: str
    audited_label: str | None
    notes: str
    answers: list[tuple[str | None, int]]
    invalid_causes: list[str]
    other_model_count: int
    other_wrong_count: int
    quotes: list[Span]
    has_unlocated_quote: bool
    evidence: list[Span]
    guesses: list[Span]


@dataclass(slots=True)
class _WrongReplies:
    """One model's wrong replies to one decision."""

    label_counts: Counter[str | None] = field(default_factory=Counter)
    invalid_causes: set[str] = field(default_factory=set)
    quote_spans: set[Span] = field(default_factory=set)
    has_unlocated_quote: bool = False

    def add(self, attempt: Attempt, hypothesis_id: str) -> None:
        self.label_counts[attempt.labels.get(hypothesis_id)] += 1
        if attempt.cause:
            self.invalid_causes.add(attempt.cause)
        exact_spans = (attempt.quotes or {}).get(hypothesis_id, [])
        inexact_spans = (attempt.inexact_quotes or {}).get(hypothesis_id, [])
        self.quote_spans.update(filter(None, [*exact_spans, *inexact_spans]))
        self.has_unlocated_quote |= exact_spans.count(None) > len(inexact_spans)


class ErrorIndex:
    """The wrong answers of a run, among those that `iter_primary_answers` yields.

    As in the report, an invalid reply is wrong, and a pending trial is neither right nor wrong.

    Args:
        run_directory: Directory of the run.
        source: Location of the contracts. The default is the location recorded in the run.
        split: The contracts to read, as for `select_split`. By default a holdout is hidden.

    Attributes:
        run: The run, restricted to the split, with its reviewers' labels.
        keys: The wrong answers, ordered by contract, hypothesis and model as in the run.
        contract_texts: The text of each contract that has a wrong answer, by id.

    Raises:
        InputError: If the run has no gold label, or its contracts cannot be loaded.
    """

    def __init__(
        self, run_directory: StrPath, source: StrPath | None = None, *, split: Split | None = None
    ) -> None:
        self.run = open_source(Run(expand_path(run_directory)), split)
        manifest = self.run.manifest
        data = manifest.data
        decision_keys = [] if manifest.load else list_planned_decisions(self.run, has_gold=True)
        if not decision_keys:
            raise InputError(
                f"{self.run.path} has no gold label, so no answer is known to be wrong; "
                "run review without --errors to label a sample"
            )
        self._reply_counts: dict[DecisionKey, Counter[str]] = defaultdict(Counter)  # by model
        self._wrong_replies: dict[DecisionKey, dict[str, _WrongReplies]] = defaultdict(dict)
        self._read_answers()
        self.keys = [
            ErrorKey(*key, model_name)
            for key in decision_keys
            for model_name in manifest.models
            if model_name in self._wrong_replies.get(key, ())
        ]
        contract_ids = dict.fromkeys(key.contract for key in self.keys)
        self.contract_texts = load_verified_texts(data, contract_ids, source)
        self._evidence = load_gold_evidence(data, source)
        self._notes = read_notes(self.run.path)
        audit = find_audit_sample([self.run], data)
        self._audited_labels = audit.labels if audit else {}

    def filter_keys(
        self, *, model: str | None = None, hypothesis: str | None = None
    ) -> list[ErrorKey]:
        """Return the wrong answers of `model` to `hypothesis`, where None matches any."""
        return [
            key
            for key in self.keys
            if model in (None, key.model) and hypothesis in (None, key.hypothesis)
        ]

    def build_item(self, key: ErrorKey) -> ErrorItem:
        """Return the details of `key`, which is one of `keys`."""
        contract_id, hypothesis_id, model_name = key
        decision_key = contract_id, hypothesis_id
        data = self.run.manifest.data
        question = data.get_hypotheses(contract_id)[hypothesis_id]
        guidance = (
            data.get_playbook(contract_id).get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY).guidance
        )
        gold = data.contracts[contract_id].gold[hypothesis_id]
        replies = self._wrong_replies[decision_key][model_name]
        correct_count = self._reply_counts[decision_key][model_name] - replies.label_counts.total()
        evidence = self._evidence.get(decision_key, [])
        quotes = sorted(replies.quote_spans)
        guesses = []
        text = self.contract_texts[contract_id]
        if text == UNAVAILABLE_TEXT:
            evidence, quotes = [], []
        elif not (evidence or quotes):
            guesses = find_relevant_passages(text, query=f"{question} {guidance}")
        return ErrorItem(
            contract=contract_id,
            hypothesis=hypothesis_id,
            model=format_model_name(model_name, self.run.manifest.models[model_name].simulated),
            question=question,
            guidance=guidance,
            gold=gold,
            audited_label=self._audited_labels.get(decision_key),
            notes=self._notes.get(decision_key, ""),
            answers=(replies.label_counts + Counter({gold: correct_count})).most_common(),
            invalid_causes=sorted(replies.invalid_causes),
            other_model_count=len(self._reply_counts[decision_key]) - 1,
            other_wrong_count=len(self._wrong_replies[decision_key]) - 1,
            quotes=quotes,
            has_unlocated_quote=replies.has_unlocated_quote,
            evidence=evidence,
            guesses=guesses,
        )

    def _read_answers(self) -> None:
        manifest = self.run.manifest
        for attempt, hypothesis_id in iter_primary_answers(self.run, paper=manifest.paper):
            gold = manifest.data.contracts[attempt.contract].gold.get(hypothesis_id)
            if gold is None:
                continue
            key = attempt.contract, hypothesis_id
            self._reply_counts[key][attempt.model] += 1
            if attempt.labels.get(hypothesis_id) != gold:
                replies = self._wrong_replies[key].setdefault(attempt.model, _WrongReplies())
                replies.add(attempt, hypothesis_id)
