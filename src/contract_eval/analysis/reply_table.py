"""The reply table: every reply to every decision, for all models and designs."""

from typing import NamedTuple

import numpy as np

from contract_eval.analysis.disagreement import (
    collect_first_answers,
    get_layout_id,
    sort_baseline_first,
)
from contract_eval.analysis.inputs.alignment import has_disagreement
from contract_eval.analysis.inputs.analysis_input import AnalysisInput
from contract_eval.analysis.inputs.answer_matrix import INVALID, NOT_REQUESTED, encode_gold_labels
from contract_eval.analysis.inputs.design_answers import DesignAnswers
from contract_eval.analysis.inputs.matrix_layout import NO_GOLD
from contract_eval.stats.kernels import Array


class DesignReplies(NamedTuple):
    """One model's replies in one design.

    Attributes:
        design: The design's name.
        slots: The condition description and the repeat of each column of `answers`.
        row_indexes: The row in the `ReplyTable` of each of the design's decisions.
        answers: Answer codes, of shape (decisions, slots).
        trial_indexes: The trial of each element of `answers`.
        latency: Seconds by trial, or NaN if unknown.
        cost: USD by trial, or NaN if unknown.
        failures: The cause and the provider's message, for each trial with a failed attempt.
    """

    design: str
    slots: list[tuple[str, int]]
    row_indexes: Array
    answers: Array
    trial_indexes: Array
    latency: Array
    cost: Array
    failures: dict[int, tuple[str, str]]


class ModelReplies(NamedTuple):
    """One model's replies, with summaries that have one element per row of the `ReplyTable`.

    Attributes:
        designs: The replies in each design, baseline first.
        first_answer: The answer code in the first slot of the first design that requests it.
        has_changed: Whether two valid answers differ.
        has_wrong_answer: Whether a labelled decision has a wrong or invalid answer.
        has_invalid_reply: Whether any reply is invalid.
        valid_reply_counts: The number of valid replies. An answer can change only with two or more.
    """

    designs: list[DesignReplies]
    first_answer: Array
    has_changed: Array
    has_wrong_answer: Array
    has_invalid_reply: Array
    valid_reply_counts: Array


class ReplyTable(NamedTuple):
    """All replies, with one row per decision.

    Attributes:
        labels: The label of each answer code.
        decisions: The contract id, hypothesis id and hypothesis text of each row.
        gold: Each row's gold label code, or `NO_GOLD`.
        is_disputed: Whether the first answers of two models are different valid labels.
        models: The replies by model name.
    """

    labels: list[str]
    decisions: list[tuple[str, str, str]]
    gold: Array
    is_disputed: Array
    models: dict[str, ModelReplies]


def build_reply_table(analysis_input: AnalysisInput) -> ReplyTable:
    """Arrange the replies of every model in `analysis_input` by decision."""
    data = analysis_input.data
    first_answers = collect_first_answers(analysis_input)
    keys = np.empty(first_answers.answers.shape[1], object)
    listed_layouts = set()
    replies_by_model: dict[str, list[DesignReplies]] = {name: [] for name in analysis_input.models}
    for model_name, model in analysis_input.models.items():
        for design_name, design in sort_baseline_first(model):
            layout_id = get_layout_id(design.matrix)
            rows = first_answers.rows_by_layout[layout_id]
            if layout_id not in listed_layouts:
                listed_layouts.add(layout_id)
                keys[rows] = np.fromiter(design.matrix.list_decision_keys(), object)
            replies_by_model[model_name].append(_build_design_replies(design_name, design, rows))

    labels = list(data.get_all_labels())
    gold = encode_gold_labels(data, keys.tolist(), labels)
    return ReplyTable(
        labels=labels,
        decisions=[
            (contract_id, hypothesis_id, data.get_hypotheses(contract_id)[hypothesis_id])
            for contract_id, hypothesis_id in keys.tolist()
        ],
        gold=gold,
        is_disputed=first_answers.is_disputed,
        models={
            name: _build_model_replies(designs, first_answer, gold)
            for (name, designs), first_answer in zip(
                replies_by_model.items(), first_answers.answers, strict=True
            )
        },
    )


def _build_design_replies(name: str, design: DesignAnswers, row_indexes: Array) -> DesignReplies:
    matrix = design.matrix
    trial_index = design.outcomes.index
    slots = [
        (trial_index.reading.conditions.get(condition) or condition, column % matrix.repeats)
        for condition in matrix.conditions
        for column in range(matrix.answers.shape[2])
    ]
    answers = matrix.answers.reshape(len(row_indexes), -1)
    first_trials = matrix.request_index[..., None] * trial_index.repeats
    trials = matrix.trials
    is_fully_priced = (trials.attempt_count > 0) & (trials.unpriced_count == 0)
    return DesignReplies(
        design=name,
        slots=slots,
        row_indexes=row_indexes,
        answers=answers,
        trial_indexes=(first_trials + np.arange(trial_index.repeats)).reshape(answers.shape),
        latency=trials.latency.ravel(),
        cost=np.where((trials.usd > 0) | is_fully_priced, trials.usd, np.nan).ravel(),
        failures={
            trial: (failure.cause, failure.message)
            for trial, failure in design.last_failures.items()
        },
    )


def _build_model_replies(
    designs: list[DesignReplies], first_answer: Array, gold: Array
) -> ModelReplies:
    row_count = len(gold)
    # Carries one valid label over from earlier designs.
    highest_answer = np.full(row_count, NOT_REQUESTED, np.int16)
    has_changed = np.zeros(row_count, bool)
    has_mismatch = np.zeros(row_count, bool)
    has_invalid_reply = np.zeros(row_count, bool)
    valid_reply_counts = np.zeros(row_count, np.int32)
    for design in designs:
        rows, answers = design.row_indexes, design.answers
        has_changed[rows] |= has_disagreement(
            np.column_stack([answers, highest_answer[rows]]), axis=1
        )
        highest_answer[rows] = np.maximum(highest_answer[rows], answers.max(axis=1))
        has_mismatch[rows] |= ((answers >= INVALID) & (answers != gold[rows, None])).any(axis=1)
        has_invalid_reply[rows] |= (answers == INVALID).any(axis=1)
        valid_reply_counts[rows] += (answers >= 0).sum(axis=1)
    return ModelReplies(
        designs=designs,
        first_answer=first_answer,
        has_changed=has_changed,
        has_wrong_answer=has_mismatch & (gold != NO_GOLD),
        has_invalid_reply=has_invalid_reply,
        valid_reply_counts=valid_reply_counts,
    )
