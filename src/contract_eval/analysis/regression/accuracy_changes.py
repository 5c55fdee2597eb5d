"""The paired change in accuracy between two models, overall and for each question.

Where the gold labels are a sample, the answers to the unlabelled decisions still limit the change,
since a decision whose answer stayed the same cannot contribute to it. The sample's estimate and
interval are therefore clipped to the worst-case (Manski) bounds.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from statistics import median

import msgspec
import numpy as np

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.metrics import scores
from contract_eval.analysis.regression.paired_answers import PairedAnswers, count_replies
from contract_eval.analysis.regression.results import QuestionChange
from contract_eval.analysis.regression.scoring_data import ScoringData
from contract_eval.stats.estimate import Estimate
from contract_eval.stats.kernels import Array
from contract_eval.stats.paired import PairedContrast, compute_contrast
from contract_eval.stats.significance import apply_holm_correction
from contract_eval.stats.statistic import Statistic, bootstrap_rates
from contract_eval.store.manifest import DataEntry

# More hypothesis ids than this are taken to be contract-specific rather than a shared checklist.
_MAX_QUESTIONS = 200
_NO_FRESH_REPLY = "no interval from reused answers"

type _Scorer = Callable[[AnswerMatrix], list[Statistic]]


def estimate_accuracy_change(
    answers: PairedAnswers, scoring: ScoringData, fresh_ids: set[str]
) -> Estimate:
    """Estimate the new accuracy minus the old. It is unknown without gold labels.

    Args:
        answers: The replies to score.
        scoring: What they are scored against.
        fresh_ids: The hypotheses for which `answers` has a fresh new reply.
    """

    def score(matrix: AnswerMatrix) -> list[Statistic]:
        return [matrix.compute_cached(scores.compute_accuracy)]

    [contrast] = _compute_contrasts(answers, scoring, score)
    # The overall estimate is not clipped, so that it is the difference of two reports' accuracies.
    value = compute_contrast(*score(answers.old), *score(answers.new)).difference.value
    change = _replace_value(contrast.difference, value)
    return change if fresh_ids else _remove_interval(change)


def list_question_changes(
    answers: PairedAnswers, scoring: ScoringData, fresh_ids: set[str], data: DataEntry
) -> list[QuestionChange]:
    """Estimate the change in accuracy of each question: edited ones first, then the largest.

    The arguments are those of `estimate_accuracy_change`, and the `data` that has the questions'
    texts. The result is empty without gold labels. A change that is clipped to its bounds is not
    the difference of the two accuracies, which are the report's.
    """
    matrix = answers.new
    indexes = _select_questions(matrix.hypotheses, scoring.edits)
    if not indexes or not answers.sampling_weights.any():
        return []

    def score(matrix: AnswerMatrix) -> list[Statistic]:
        return matrix.compute_cached(_score_questions, indexes)

    contrasts = _compute_contrasts(answers, scoring, score)
    first_rows = np.unique(matrix.hypothesis_index, return_index=True)[1]
    questions = []
    for index, old, new, contrast in zip(
        indexes, score(answers.old), score(answers.new), contrasts, strict=True
    ):
        contract_id, hypothesis_id = answers.decision_keys[first_rows[index]]
        is_fresh = hypothesis_id in fresh_ids
        is_scored = (matrix.hypothesis_index == index) & (answers.sampling_weights > 0)
        questions.append(
            QuestionChange(
                hypothesis=hypothesis_id,
                question=data.get_hypotheses(contract_id)[hypothesis_id],
                edits=scoring.edits.get(hypothesis_id, ()),
                label_count=len(np.unique(matrix.contract_index[is_scored])),
                old_accuracy=old.to_estimate().value,
                new_accuracy=new.to_estimate().value,
                change=contrast.difference if is_fresh else _remove_interval(contrast.difference),
                p_value=contrast.p_value if is_fresh else None,
            )
        )
    edited_questions = [question for question in questions if question.edits]
    other_questions = [question for question in questions if not question.edits]
    return _adjust_and_sort(edited_questions) + _adjust_and_sort(other_questions)


def _select_questions(hypothesis_ids: Sequence[str], edited_ids: Container[str]) -> tuple[int, ...]:
    """Return the indexes of all `hypothesis_ids` or, if they are too many, of the edited ones."""
    if len(hypothesis_ids) <= _MAX_QUESTIONS:
        return tuple(range(len(hypothesis_ids)))
    indexes = [index for index, id_ in enumerate(hypothesis_ids) if id_ in edited_ids]
    return tuple(indexes[:_MAX_QUESTIONS])


def _score_questions(matrix: AnswerMatrix, hypothesis_indexes: Sequence[int]) -> list[Statistic]:
    """Compute the accuracy of each of `hypothesis_indexes`, as the report's table does."""
    correct_counts = matrix.is_correct.sum(axis=(1, 2))
    masks = (matrix.hypothesis_index == index for index in hypothesis_indexes)
    terms = ((correct_counts * mask, matrix.scored_judgment_counts * mask) for mask in masks)
    if matrix.strata:
        return [matrix.compute_weighted_rate(*question_terms) for question_terms in terms]
    sums = np.array([list(map(matrix.sum_by_contract, question_terms)) for question_terms in terms])
    return bootstrap_rates(matrix.bootstrap, sums[:, 0], sums[:, 1])


def _adjust_and_sort(family: list[QuestionChange]) -> list[QuestionChange]:
    """Apply Holm's correction to the p-values of `family`, and put the largest change first."""
    p_values = {
        question.hypothesis: question.p_value for question in family if question.p_value is not None
    }
    adjusted = dict(zip(p_values, apply_holm_correction(list(p_values.values())), strict=True))
    questions = [
        msgspec.structs.replace(question, p_value=adjusted.get(question.hypothesis))
        for question in family
    ]
    return sorted(questions, key=lambda question: -round(abs(question.change.value or 0), 9))


def _replace_value(change: Estimate, value: float | None) -> Estimate:
    """Return `change` with the point estimate `value`, and an interval extended to contain it."""
    if value is None or change.low is None or change.high is None:
        return change
    low, high = min(change.low, value), max(change.high, value)
    return msgspec.structs.replace(change, value=value, low=low, high=high)


def _remove_interval(change: Estimate) -> Estimate:
    return change if change.value is None else Estimate(change.value, method=_NO_FRESH_REPLY)


def _compute_contrasts(
    answers: PairedAnswers, scoring: ScoringData, score: _Scorer
) -> list[PairedContrast]:
    """Compare the statistics that `score` computes for the old and the new side of `answers`."""
    contrasts = list(map(compute_contrast, score(answers.old), score(answers.new)))
    # The bounds assume that one gold label, which is not in doubt, holds for both sides.
    if answers.new.strata is None or scoring.old_gold or answers.new.audit:
        return contrasts

    def compare_under(gold: Array) -> Iterator[PairedContrast]:
        old = score(replace(answers.old, gold=gold, strata=None))
        new = score(replace(answers.new, gold=gold, strata=None))
        return map(compute_contrast, old, new)

    worst_contrasts, best_contrasts = map(compare_under, _impute_extreme_gold(answers))
    return list(map(_apply_bounds, contrasts, worst_contrasts, best_contrasts))


def _impute_extreme_gold(answers: PairedAnswers) -> tuple[Array, Array]:
    """Return the gold codes, completed least and then most favourably for the new model."""
    old, new = answers.old, answers.new
    unused_code = len(new.labels)  # stands for any label that neither model gave
    candidates = np.hstack([old.answers[:, 0], new.answers[:, 0], np.full((len(new.gold), 1), -1)])
    candidates[candidates < 0] = unused_code

    def compute_shares(matrix: AnswerMatrix) -> Array:
        match_counts = [
            (matrix.answers[:, 0] == code[:, None]).sum(axis=1) for code in candidates.T
        ]
        return np.asarray(np.array(match_counts) / count_replies(matrix))

    gains = compute_shares(new) - compute_shares(old)
    rows = np.arange(len(new.gold))
    return (
        np.where(new.is_labelled, new.gold, candidates[rows, gains.argmin(axis=0)]),
        np.where(new.is_labelled, new.gold, candidates[rows, gains.argmax(axis=0)]),
    )


def _apply_bounds(
    sampled: PairedContrast, worst: PairedContrast, best: PairedContrast
) -> PairedContrast:
    """Clip the estimate and each limit of `sampled` to its value in the `worst` and `best` case."""
    change = sampled.difference
    clipped_values = []
    for name in ("value", "low", "high"):
        values = [getattr(contrast.difference, name) for contrast in (sampled, worst, best)]
        if None in values:
            return sampled
        clipped_values.append(median(values))
    value, low, high = clipped_values

    def get_p_value(contrast: PairedContrast) -> float:
        has_same_sign = value * (contrast.difference.value or 0) > 0
        return (contrast.p_value or 1) if has_same_sign else 1

    # A gain is significant if it is so in the worst case, and not unless it is so in the best.
    p_value = median(map(get_p_value, (sampled, worst, best)))
    method = f"{change.method}, within the worst-case bounds"
    return sampled._replace(
        difference=Estimate(value, low=low, high=high, method=method), p_value=p_value
    )
