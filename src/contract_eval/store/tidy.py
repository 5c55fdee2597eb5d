"""Recorded results as tidy data, with one row per decision."""

from collections.abc import Iterator, Mapping
from typing import Any

from contract_eval.data.dataset import DEFAULT_PLAYBOOK_ENTRY
from contract_eval.store.annotation_log import DecisionKey, read_notes
from contract_eval.store.label_sample import LabelSample, find_label_sample
from contract_eval.store.manifest import DataEntry
from contract_eval.store.source import Source
from contract_eval.store.source_loader import SourceLike, open_source
from contract_eval.store.splits import Split
from contract_eval.store.trial_outcomes import TrialOutcome, read_trial_outcomes

COLUMNS = (
    # The same in all rows of a model:
    "model",
    "simulated",
    # The same in all rows of a trial:
    "design",
    "contract",
    "anchor",
    "condition",
    "repeat",
    "trial",
    "status",
    "cause",
    "latency",
    "request_cost",
    "cost",
    # Set for each decision:
    "hypothesis",
    "predicted",
    "probability",
    "gold",
    "correct",
    "unpriced_tries",
    "counted",
    "weight",
    "loss",
    "quotes",
    "sample_weight",
    "reused",
    "notes",
)

type _Values = tuple[object, ...]


def decision_rows(source: SourceLike, *, split: Split | None = None) -> Iterator[dict[str, Any]]:
    """Iterate over one dict per hypothesis of each planned request, as pandas and Polars accept.

    `status` is `ok`, `invalid` (never correct) or `pending`. `latency` (seconds) and
    `request_cost` (USD) describe the whole request. `cost` is the row's equal share of
    `request_cost`, so it can be summed. Both costs exclude the attempts counted in
    `unpriced_tries`. `reused` marks an answer that was copied from an earlier run, which paid for
    it. An unknown value is None.

    Args:
        source: A `Run`, a run directory or a `predictions.jsonl` file.
        split: `dev`, `holdout` or `all`, in a run that has a holdout. The default is `dev`.

    Raises:
        InputError: `source` does not exist, or it or `split` is invalid.
    """
    rows = iter_decision_tuples(open_source(source, split))
    return (dict(zip(COLUMNS, row, strict=True)) for row in rows)


def iter_decision_tuples(source: Source) -> Iterator[_Values]:
    """Yield the values of `COLUMNS` for each decision in `source`."""
    manifest = source.manifest
    sample = find_label_sample([source], manifest.data)
    notes = read_notes(source.path)
    for model_name, outcomes in read_trial_outcomes(source).items():
        is_simulated = manifest.models[model_name].simulated
        for outcome in outcomes:
            shared_values = (model_name, is_simulated, *_get_trial_values(outcome))
            yield from _iter_trial_rows(shared_values, outcome, manifest.data, sample, notes)


def _get_trial_values(outcome: TrialOutcome) -> _Values:
    trial = outcome.trial
    answer = outcome.answer
    return (
        trial.design,
        trial.contract,
        trial.anchor,
        trial.condition,
        trial.repeat,
        trial.id,
        answer.status if answer else "pending",
        outcome.attempt.cause if outcome.attempt else None,
        outcome.latency,
        outcome.cost,
        None if outcome.cost is None else outcome.cost / len(trial.requested),
    )


def _iter_trial_rows(
    shared_values: _Values,
    outcome: TrialOutcome,
    data: DataEntry,
    sample: LabelSample | None,
    notes: Mapping[DecisionKey, str],
) -> Iterator[_Values]:
    trial = outcome.trial
    answer = outcome.answer
    gold_labels = data.contracts[trial.contract].gold
    playbook = data.get_playbook(trial.contract)
    predictions = answer.labels if answer else {}
    probabilities = (answer and answer.probabilities) or {}
    quotes = answer and answer.quotes
    for hypothesis_id in trial.requested:
        prediction = predictions.get(hypothesis_id)
        gold = gold_labels.get(hypothesis_id)
        probability = is_correct = loss = sample_weight = None
        if prediction and hypothesis_id in probabilities:
            probability = probabilities[hypothesis_id].get(prediction)
        if gold:
            sample_weight = sample.get_weight((trial.contract, hypothesis_id)) if sample else 1.0
        if gold and answer:
            is_correct = prediction == gold
            loss = 0.0 if is_correct else data.get_error_cost(trial.contract, hypothesis_id, gold)
        is_scored = not trial.counted or hypothesis_id in trial.counted
        weight = playbook.get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY).weight
        quote_spans = " ".join(map(_format_span, quotes.get(hypothesis_id, ()))) if quotes else ""
        yield (
            *shared_values,
            hypothesis_id,
            prediction,
            probability,
            gold,
            is_correct,
            outcome.unpriced_count,
            is_scored,
            weight,
            loss,
            quote_spans or None,
            sample_weight,
            bool(answer and answer.reused),
            notes.get((trial.contract, hypothesis_id)),
        )


def _format_span(span: tuple[int, int] | None) -> str:
    return f"[{span[0]}:{span[1]}]" if span else "[not found]"
