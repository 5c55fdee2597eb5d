"""Construction of `PairedAnswers` from the trials of the requests that two models share."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import (
    PENDING,
    AnswerMatrix,
    TrialColumns,
    build_strata,
)
from contract_eval.analysis.inputs.matrix_layout import NO_GOLD, HypothesisIds
from contract_eval.analysis.regression.id_mapping import IdMapping
from contract_eval.analysis.regression.model_pairs import ComparedModel
from contract_eval.analysis.regression.paired_answers import PairedAnswers
from contract_eval.analysis.regression.scoring_data import ScoringData
from contract_eval.data.dataset import DEFAULT_PLAYBOOK_ENTRY
from contract_eval.stats.kernels import Array
from contract_eval.store import outcomes
from contract_eval.store.annotation_log import DecisionKey

# The value of each trial column in the padding of a request that has fewer replies than others.
_PADDING_TRIAL = {
    "state": outcomes.PENDING,
    "latency": np.nan,
    "attempt_count": 0,
    "usd": 0.0,
    "unpriced_count": 0,
    "input_tokens": np.nan,
    "output_tokens": np.nan,
    "in_order": np.nan,
    "share": 0.0,
}


class SharedRequest(NamedTuple):
    """A request in both models' plans, with the hypotheses that every repeat of it shares.

    `old_trials` and `new_trials` are the indexes of each model's answered repeats in `design`.
    """

    design: str
    contract: str
    anchor: str | None
    condition: str
    part: int
    hypothesis_ids: HypothesisIds
    old_trials: list[int]
    new_trials: list[int]


def build_paired_answers(
    old: ComparedModel, new: ComparedModel, requests: list[SharedRequest], scoring: ScoringData
) -> PairedAnswers:
    """Pair the replies of `old` and `new` to `requests`, in which each contract's are adjacent.

    There must be at least one request, and each must have a reply on both sides.
    """
    keys = [
        (request.contract, hypothesis_id)
        for request in requests
        for hypothesis_id in request.hypothesis_ids
    ]
    source = old.model_input.designs[requests[0].design].matrix
    duplicate_of = {
        old.id_mapping.map_contract(duplicate_id): old.id_mapping.map_contract(original_id)
        for duplicate_id, original_id in source.duplicate_of.items()
    }
    template = _build_template(replace(source, duplicate_of=duplicate_of), requests, keys, scoring)
    old_gold = template.gold.copy()
    for row, key in enumerate(keys if scoring.old_gold else ()):
        if key in scoring.old_gold:
            old_gold[row] = scoring.labels.index(scoring.old_gold[key])
    designs = np.array([request.design for request in requests])
    old_trials = [request.old_trials for request in requests]
    new_trials = [request.new_trials for request in requests]
    return PairedAnswers(
        request_conditions=[request.condition for request in requests],
        request_blocks=_assign_blocks(requests, template.duplicate_of),
        old=_fill_template(replace(template, gold=old_gold), old, keys, designs, old_trials),
        new=_fill_template(template, new, keys, designs, new_trials),
    )


def _assign_blocks(requests: list[SharedRequest], duplicate_of: Mapping[str, str]) -> Array:
    """Return the block index of each of `requests`. See `PairedAnswers`."""
    _, block_indexes = _factorize(
        (
            duplicate_of.get(request.contract, request.contract),
            request.design,
            request.anchor,
            request.condition,
            request.part,
            len(request.old_trials),
            len(request.new_trials),
        )
        for request in requests
    )
    return block_indexes


def _build_template(
    source: AnswerMatrix,
    requests: list[SharedRequest],
    keys: list[DecisionKey],
    scoring: ScoringData,
) -> AnswerMatrix:
    """Build a matrix with one row for each of `keys`, its gold label and costs, and no replies."""
    contracts, contract_index = _factorize(contract_id for contract_id, _ in keys)
    hypotheses, hypothesis_index = _factorize(hypothesis_id for _, hypothesis_id in keys)
    codes: dict[str | None, int] = {label: code for code, label in enumerate(scoring.labels)}
    gold_labels = (scoring.gold[contract_id][hypothesis_id] for contract_id, hypothesis_id in keys)
    gold = np.array([codes.get(label, NO_GOLD) for label in gold_labels], np.int16)
    playbooks = {
        contract_id: scoring.cost_data.get_playbook(contract_id) for contract_id in contracts
    }
    weights = [
        playbooks[contract_id].get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY).weight
        for contract_id, hypothesis_id in keys
    ]
    row_counts = [len(request.hypothesis_ids) for request in requests]
    return AnswerMatrix(
        labels=scoring.labels,
        conditions=("",),
        contracts=contracts,
        hypotheses=hypotheses,
        contract_index=contract_index,
        hypothesis_index=hypothesis_index,
        gold=gold,
        weight=np.array(weights, np.float64),
        miss_costs=tuple(scoring.cost_data.miss_costs.get(label, 1.0) for label in scoring.labels),
        answers=np.empty((len(keys), 1, 0), np.int16),
        request_index=np.repeat(np.arange(len(requests)), row_counts)[:, None, None],
        trials=TrialColumns(*np.empty((len(TrialColumns._fields), len(requests), 0))),
        resampler=source.resampler,
        duplicate_of=source.duplicate_of,
        # A label given out of sampling order has weight 0, but can still show a regression.
        strata=build_strata(scoring.sample, keys, gold) if scoring.sample else None,
    )


def _fill_template(
    template: AnswerMatrix,
    model: ComparedModel,
    keys: list[DecisionKey],
    request_designs: Array,
    trials_by_request: list[list[int]],
) -> AnswerMatrix:
    """Return `template` with the replies that `model` has for each request's trials."""
    reply_counts = np.array(list(map(len, trials_by_request)))
    width = int(reply_counts.max())
    is_padding = np.arange(width) >= reply_counts[:, None]
    # Padding repeats a real trial index so that the lookups succeed, and is overwritten below.
    trial_indexes = np.array(
        [trials + trials[:1] * (width - len(trials)) for trials in trials_by_request]
    )
    row_requests = template.request_index[:, 0, 0]
    answers = np.empty((len(keys), width), np.int16)
    columns: dict[str, Array] = {}
    for design in np.unique(request_designs).tolist():
        source = model.model_input.designs[design].matrix
        is_in_design = request_designs == design
        rows = np.flatnonzero(is_in_design[row_requests])
        answers[rows] = _lookup_answers(
            source,
            model.id_mapping,
            keys=[keys[row] for row in rows.tolist()],
            trial_indexes=trial_indexes[row_requests[rows]],
            labels=template.labels,
        )
        for name, source_column in source.trials._asdict().items():
            column = columns.setdefault(name, np.empty(trial_indexes.shape, source_column.dtype))
            column[is_in_design] = source_column.ravel()[trial_indexes[is_in_design]]
    answers[is_padding[row_requests]] = PENDING
    for name, column in columns.items():
        column[is_padding] = _PADDING_TRIAL[name]
    return replace(template, answers=answers[:, None, :], trials=TrialColumns(**columns))


def _lookup_answers(
    source: AnswerMatrix,
    id_mapping: IdMapping,
    keys: list[DecisionKey],
    trial_indexes: Array,
    labels: tuple[str, ...],
) -> Array:
    """Return the answers to each of `keys` in its row of `trial_indexes`, as codes of `labels`."""
    source_keys = source.list_decision_keys()
    if not id_mapping.is_identity:
        source_keys = list(map(id_mapping.map_decision, source_keys))
    source_rows = {key: row for row, key in enumerate(source_keys)}
    decision_indexes = np.fromiter(map(source_rows.__getitem__, keys), np.int64)
    answers = source.lookup_answers(decision_indexes[:, None], trial_indexes)
    shared_codes = np.array([labels.index(label) for label in source.labels], np.int16)
    is_valid = answers >= 0
    answers[is_valid] = shared_codes[answers[is_valid]]
    return answers


def _factorize[T](values: Iterable[T]) -> tuple[list[T], Array]:
    """Return the distinct `values` in order of first use, and each value's index among them."""
    indexes: dict[T, int] = {}
    value_indexes = [indexes.setdefault(value, len(indexes)) for value in values]
    return list(indexes), np.array(value_indexes)
