"""Changes of answer between conditions, and between repeats of one condition.

A contrast between two conditions is tested with a permutation test that exchanges whole replies
within each task (Good 2005, Permutation, Parametric, and Bootstrap Tests of Hypotheses). A
design's contrasts are adjusted together by the Holm-Bonferroni method (Holm 1979, "A simple
sequentially rejective multiple test procedure").
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from contract_eval.analysis.inputs.answer_matrix import NOT_REQUESTED, PENDING, AnswerMatrix
from contract_eval.analysis.inputs.design_answers import DesignAnswers
from contract_eval.analysis.metrics import requests
from contract_eval.analysis.results import Change, Estimate, Transitions
from contract_eval.stats import paired
from contract_eval.stats.estimate import PermutationTest
from contract_eval.stats.kernels import Array
from contract_eval.stats.significance import ALPHA, apply_holm_correction, run_permutation_test


class _Contrast(NamedTuple):
    """The two conditions of a contrast."""

    before: str
    after: str


class _TransitionCounts(NamedTuple):
    """Counts of pairs of answers, by decision. The last three are among the valid pairs."""

    planned: Array
    valid: Array
    changed: Array
    regressions: Array
    corrections: Array


def summarize_repeat_disagreement(matrix: AnswerMatrix) -> Transitions | None:
    """Count the changes over all pairs of repeats, earlier to later, in a one-condition `matrix`.

    Returns:
        None if no decision is planned in two repeats.
    """
    if matrix.repeats < 2:
        return None
    block_counts = [_count_repeat_pairs(matrix, block) for block in matrix.split_into_blocks()]
    counts = _TransitionCounts(*np.concatenate(block_counts, axis=1))
    return _summarize_transitions(matrix, counts) if counts.planned.any() else None


def summarize_contrasts(design: DesignAnswers) -> dict[str, Change]:
    """Measure and test each contrast of `design`. The keys have the form "before-after"."""
    tests = {contrast: _run_contrast_test(design, contrast) for contrast in _list_contrasts(design)}
    accuracies = {contrast: _compare_accuracy(design.matrix, contrast) for contrast in tests}
    p_values = _adjust_p_values(
        {contrast: test.p if test else None for contrast, test in tests.items()}
    )
    accuracy_p_values = _adjust_p_values(
        {contrast: accuracy.p_value for contrast, accuracy in accuracies.items()}
    )
    return {
        "-".join(contrast): _summarize_contrast(
            design,
            contrast,
            test,
            p_values.get(contrast),
            accuracies[contrast]._replace(p_value=accuracy_p_values.get(contrast)),
        )
        for contrast, test in tests.items()
    }


def count_pairs(sizes: Array) -> Array:
    """Return the number of unordered pairs in a set of each of `sizes`."""
    return np.asarray(sizes * (sizes - 1) // 2)


def _list_contrasts(design: DesignAnswers) -> list[_Contrast]:
    conditions = design.matrix.conditions
    declared_contrasts = design.outcomes.index.reading.contrasts
    if declared_contrasts is None:
        return [_Contrast(conditions[0], condition) for condition in conditions[1:]]
    return [
        _Contrast(before, after)
        for before, after in declared_contrasts
        if before in conditions and after in conditions
    ]


def _count_repeat_pairs(matrix: AnswerMatrix, block: slice) -> _TransitionCounts:
    """Count pairs from label frequencies, since enumerating them is quadratic in the repeats."""
    answers = matrix.split_by_occurrence()[block]
    is_correct = answers == matrix.gold[block, None, None]
    is_valid = answers >= 0
    is_wrong = is_valid & ~is_correct
    valid_pairs = count_pairs(is_valid.sum(axis=2))
    equal_pairs = sum(
        count_pairs((answers == code).sum(axis=2)) for code in range(len(matrix.labels))
    )
    # Each wrong answer forms a regression with every earlier correct answer.
    regressions = (is_correct.cumsum(axis=2, dtype=np.int32) * is_wrong).sum(axis=2)
    corrections = is_correct.sum(axis=2) * is_wrong.sum(axis=2) - regressions
    return _TransitionCounts(
        planned=count_pairs((answers != NOT_REQUESTED).sum(axis=2)).sum(axis=1),
        valid=valid_pairs.sum(axis=1),
        changed=(valid_pairs - equal_pairs).sum(axis=1),
        regressions=regressions.sum(axis=1),
        corrections=corrections.sum(axis=1),
    )


def _summarize_transitions(matrix: AnswerMatrix, counts: _TransitionCounts) -> Transitions:
    has_gold = matrix.is_labelled.any()
    wrong_to_wrong = counts.changed * matrix.is_labelled - counts.regressions - counts.corrections
    return Transitions(
        pairs=int(counts.valid.sum()),
        coverage=matrix.compute_rate(counts.valid, counts.planned).to_estimate(),
        changed=int(counts.changed.sum()),
        change_rate=matrix.compute_rate(counts.changed, counts.valid).to_estimate(),
        regressions=int(counts.regressions.sum()) if has_gold else None,
        corrections=int(counts.corrections.sum()) if has_gold else None,
        wrong_to_wrong=int(wrong_to_wrong.sum()) if has_gold else None,
    )


def _summarize_contrast(
    design: DesignAnswers,
    contrast: _Contrast,
    test: PermutationTest | None,
    adjusted_p_value: float | None,
    accuracy: paired.PairedContrast,
) -> Change:
    matrix = design.matrix
    answers_before, answers_after = _align_occurrences(
        _get_answers(matrix, contrast.before), _get_answers(matrix, contrast.after)
    )
    is_correct_before = answers_before == matrix.gold[:, None, None]
    is_correct_after = answers_after == matrix.gold[:, None, None]
    is_planned = (answers_before != NOT_REQUESTED) & (answers_after != NOT_REQUESTED)
    is_valid = (answers_before >= 0) & (answers_after >= 0)
    is_changed = is_valid & (answers_before != answers_after)
    counts = _TransitionCounts(
        planned=is_planned.sum(axis=(1, 2)),
        valid=is_valid.sum(axis=(1, 2)),
        changed=is_changed.sum(axis=(1, 2)),
        regressions=(is_changed & is_correct_before).sum(axis=(1, 2)),
        corrections=(is_changed & is_correct_after).sum(axis=(1, 2)),
    )

    times_before = design.task_times[:, matrix.conditions.index(contrast.before)]
    times_after = design.task_times[:, matrix.conditions.index(contrast.after)]
    latency_difference = requests.compute_quantile(
        matrix, times_after - times_before, design.task_contract_index, 0.5, lower_limit=-np.inf
    )

    is_significant = None  # unless the test could have reached significance
    if test is not None and adjusted_p_value is not None and test.smallest_p <= ALPHA:
        is_significant = adjusted_p_value <= ALPHA
    return Change(
        **msgspec.structs.asdict(_summarize_transitions(matrix, counts)),
        before=contrast.before,
        after=contrast.after,
        accuracy_difference=accuracy.difference,
        accuracy_p_adjusted=accuracy.p_value,
        accuracy_differs=None if accuracy.p_value is None else accuracy.p_value <= ALPHA,
        cost_ratio=_estimate_cost_ratio(matrix, contrast),
        latency_difference=latency_difference.to_estimate(),
        test=test,
        p_adjusted=adjusted_p_value,
        beyond_noise=is_significant,
    )


def _adjust_p_values(p_values: Mapping[_Contrast, float | None]) -> dict[_Contrast, float]:
    """Apply the Holm correction to those of `p_values` that are not None."""
    known_values = {contrast: p for contrast, p in p_values.items() if p is not None}
    return dict(zip(known_values, apply_holm_correction(list(known_values.values())), strict=True))


def _compare_accuracy(matrix: AnswerMatrix, contrast: _Contrast) -> paired.PairedContrast:
    """Compare the two conditions' accuracy on the judgments that are scored under both."""
    before, after = map(matrix.select_condition, contrast)
    shape = before.split_by_occurrence().shape
    is_scored = np.logical_and(
        *_align_occurrences(before.is_scored.reshape(shape), after.is_scored.reshape(shape))
    )
    is_scored &= matrix.is_labelled[:, None, None]
    correct_masks = _align_occurrences(
        before.is_correct.reshape(shape), after.is_correct.reshape(shape)
    )
    return paired.compute_contrast(
        *(matrix.compute_weighted_rate(mask & is_scored, is_scored) for mask in correct_masks)
    )


def _estimate_cost_ratio(matrix: AnswerMatrix, contrast: _Contrast) -> Estimate:
    """Estimate the cost per contract under the second condition, divided by the first's."""
    costs = requests.compute_comparable_costs(list(map(matrix.select_condition, contrast)))
    return (costs and paired.compute_contrast(*costs).ratio) or Estimate()


def _get_answers(matrix: AnswerMatrix, condition: str) -> Array:
    """Return the answers under `condition`, of shape (decisions, occurrences, repeats)."""
    return matrix.select_condition(condition).split_by_occurrence()


def _align_occurrences(before: Array, after: Array) -> tuple[Array, Array]:
    """Expand the occurrence axes of both arrays to their Cartesian product."""
    return np.repeat(before, after.shape[1], axis=1), np.tile(after, (1, before.shape[1], 1))


def _run_contrast_test(design: DesignAnswers, contrast: _Contrast) -> PermutationTest | None:
    """Test whether answers differ more between the two conditions than between repeats."""
    matrix = design.matrix
    control = design.outcomes.index.reading.control
    before = _get_answers(matrix, contrast.before)
    # With one repeat, the control condition serves as a second repeat of the first condition.
    if (
        matrix.repeats == 1
        and contrast.before == matrix.conditions[0]
        and contrast.after != control
        and control is not None
        and control in matrix.conditions
    ):
        before = np.concatenate([before, _get_answers(matrix, control)], axis=2)
    before, after = _align_occurrences(before, _get_answers(matrix, contrast.after))
    has_task_per_decision = len(design.task_contract_index) == len(before)
    if not has_task_per_decision or NOT_REQUESTED in matrix.answers:
        task_stacks = list(_iter_tasks(matrix.cluster_index, before, after))
    elif matrix.has_duplicates:
        anchor_index = matrix.cluster_index * len(matrix.hypotheses) + matrix.hypothesis_index
        task_stacks = list(_iter_tasks(anchor_index, before, after))
    else:
        task_stacks = [(before.transpose(0, 2, 1), after.transpose(0, 2, 1))]
    return run_permutation_test(_iter_testable_tasks(task_stacks))


def _iter_tasks(task_index: Array, before: Array, after: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each task's answers as (1, repeats, decisions), where both sides are requested.

    `task_index` is each decision's task. Duplicates of a contract share its tasks, so their
    replies are permuted together.
    """
    order = task_index.argsort(kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(task_index[order])) + 1):
        task_before, task_after = before[rows], after[rows]
        is_shared = (task_before != NOT_REQUESTED).any(axis=2)
        is_shared &= (task_after != NOT_REQUESTED).any(axis=2)
        replies_before = task_before[is_shared].T
        replies_after = task_after[is_shared].T
        yield (
            replies_before[None, (replies_before != NOT_REQUESTED).all(axis=1)],
            replies_after[None, (replies_after != NOT_REQUESTED).all(axis=1)],
        )


def _iter_testable_tasks(task_stacks: list[tuple[Array, Array]]) -> Iterator[tuple[Array, Array]]:
    """Omit the tasks that have a pending reply, or no repeat on either side.

    Each array has the shape (tasks, repeats, decisions).
    """
    for before, after in task_stacks:
        if before.shape[1] + after.shape[1] > 2:
            is_complete = (np.hstack([before, after]) != PENDING).all(axis=(1, 2))
            yield before[is_complete], after[is_complete]
