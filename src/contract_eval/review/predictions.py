"""Summaries of the models' predictions for the decisions under review."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from contract_eval.designs import Baseline
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.label_sample import list_planned_contracts
from contract_eval.store.outcomes import OutcomeAggregator
from contract_eval.store.records import Attempt
from contract_eval.store.source import Source


@dataclass(slots=True)
class PredictionSummary:
    """The predictions for one decision, pooled over all models, conditions and repeats.

    Attributes:
        label_counts: Number of answers per label. None counts invalid answers.
        quote_spans: Character spans of the contract that the models quoted.
    """

    label_counts: Counter[str | None] = field(default_factory=Counter)
    quote_spans: set[tuple[int, int]] = field(default_factory=set)

    @property
    def is_contested(self) -> bool:
        """Whether the answers disagree."""
        return len(self.label_counts) > 1


def summarize_unlabelled_predictions(source: Source) -> dict[DecisionKey, PredictionSummary]:
    """Return a summary for each planned decision in `source` that has no gold label.

    The journal is not read if every decision has a gold label.
    """
    return summarize_predictions(source, list_planned_decisions(source, has_gold=False))


def summarize_predictions(
    source: Source, keys: Iterable[DecisionKey]
) -> dict[DecisionKey, PredictionSummary]:
    """Return a summary for each of the decisions `keys` in `source`."""
    summaries = {key: PredictionSummary() for key in keys}
    if not summaries:
        return summaries
    for outcomes, trial_index, attempt in OutcomeAggregator.from_source(source).read_attempts():
        if attempt.status == "error":
            continue
        quotes = attempt.quotes or {}
        index = outcomes.index
        for hypothesis_id in index.scored_hypotheses[trial_index // index.repeats]:
            if summary := summaries.get((attempt.contract, hypothesis_id)):
                summary.label_counts[attempt.labels.get(hypothesis_id)] += 1
                summary.quote_spans.update(filter(None, quotes.get(hypothesis_id, ())))
    return summaries


def iter_primary_answers(source: Source, *, paper: bool = False) -> Iterator[tuple[Attempt, str]]:
    """Yield each baseline reply in `source`, once with each hypothesis id that it is scored on.

    For a model that has no baseline, the replies of all its designs are yielded. `paper` applies
    the published study's rule that a reply which needed unwrapping is invalid.
    """
    models = source.manifest.models
    attempts = OutcomeAggregator.from_source(source).read_attempts(paper=paper)
    for outcomes, trial_index, attempt in attempts:
        has_baseline = Baseline.name in models[attempt.model].designs
        if attempt.status == "error" or (has_baseline and attempt.design != Baseline.name):
            continue
        index = outcomes.index
        for hypothesis_id in index.scored_hypotheses[trial_index // index.repeats]:
            yield attempt, hypothesis_id


def list_planned_decisions(source: Source, *, has_gold: bool) -> list[DecisionKey]:
    """Return the planned decisions in `source` that have a gold label, or those that have none."""
    data = source.manifest.data
    planned_contract_ids = list_planned_contracts(source.manifest)
    return [
        (contract_id, hypothesis_id)
        for contract_id, contract in data.contracts.items()
        if contract_id in planned_contract_ids
        for hypothesis_id in data.get_hypotheses(contract_id)
        if (hypothesis_id in contract.gold) == has_gold
    ]
