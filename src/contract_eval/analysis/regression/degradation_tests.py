"""One-sided tests for each way in which a new model can be worse than an old one.

An improvement counts against none of them. All are randomization tests (Good 2005, Permutation,
Parametric, and Bootstrap Tests of Hypotheses), of one of two kinds:

- A *stratified permutation test* reassigns whole replies between the two models within each
  request. Replies are exchanged whole because the labels in one reply fail together.
- A *sign-flip test*, or Fisher's paired randomization test (Fisher 1935, The Design of
  Experiments), negates each cluster's difference at random.

A cluster is a contract with its duplicates, whose replies are always reassigned together.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import NormalDist, median_low, pstdev

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.metrics.changes import count_pairs
from contract_eval.analysis.regression.paired_answers import (
    PairedAnswers,
    count_repeat_disagreements,
    count_replies,
)
from contract_eval.analysis.regression.results import DegradationTests
from contract_eval.stats.estimate import PermutationTest
from contract_eval.stats.kernels import Array
from contract_eval.stats.significance import (
    compute_decrease_p_value,
    compute_increase_p_value,
    run_permutation_test,
)
from contract_eval.stats.stratified_permutation import (
    SeparationEvent,
    run_stratified_permutation_test,
)

_POWER = 0.8  # at which the minimum detectable effects are stated
# Requests without repeats are judged by the noise of other requests, so allow twice that rate.
_NOISE_SAFETY_FACTOR = 2


def run_degradation_tests(
    designs: Sequence[PairedAnswers], noise_rate: float, alpha: float
) -> DegradationTests:
    """Run every test, and compute the smallest effects that they would detect.

    Args:
        designs: The paired answers of each design.
        noise_rate: The share of labels that differ between repeats, or 0 without repeats.
        alpha: The significance level that the gate applies to each test.
    """
    separation_test = run_stratified_permutation_test(
        [event for design in designs for event in _iter_separation_events(design)]
    )
    cluster_count = len({cluster for design in designs for cluster in design.request_clusters})
    permutation_counts = [count for design in designs for count in _count_permutations(design)]
    permutation_count = median_low(permutation_counts or [2])
    min_broken_count = separation_test.compute_min_detectable_count(permutation_count, alpha)
    has_gold = any(design.sampling_weights.any() for design in designs)
    return DegradationTests(
        accuracy=_test_accuracy_decrease(designs),
        validity=_test_validity_decrease(designs),
        repeat_agreement=_test_repeat_disagreement_increase(designs),
        broken=separation_test.p_value,
        moved=_test_unlabelled_changes(designs, noise_rate),
        smallest_drop=_compute_min_detectable_drop(
            designs, cluster_count=cluster_count, permutation_count=permutation_count, alpha=alpha
        ),
        min_detectable_broken=min_broken_count
        if has_gold and min_broken_count <= cluster_count
        else None,
    )


def run_disagreement_test(designs: Sequence[PairedAnswers]) -> PermutationTest | None:
    """Test whether the models in `designs` disagree more with each other than between repeats.

    This is a stratified permutation test. It returns None if no request is repeated.
    """
    return run_permutation_test(
        answers
        for design in designs
        for answers in design.iter_answers(design.is_repeated[design.row_requests])
    )


def _test_accuracy_decrease(designs: Sequence[PairedAnswers]) -> float:
    """Apply a stratified permutation test to each reply's cost-weighted correct labels."""
    scores: list[tuple[list[float], list[float]]] = []
    for design in designs:
        old_scores = design.score_replies(design.old, design.error_costs)
        new_scores = design.score_replies(design.new, design.error_costs)
        scores += _iter_reply_scores(design, old_scores, new_scores)
    return compute_decrease_p_value(scores)


def _test_validity_decrease(designs: Sequence[PairedAnswers]) -> float:
    """Apply a stratified permutation test to whether each reply is valid."""
    scores: list[tuple[list[float], list[float]]] = []
    for design in designs:
        old_is_valid = design.old.is_valid[design.request_offsets, 0]
        new_is_valid = design.new.is_valid[design.request_offsets, 0]
        scores += _iter_reply_scores(design, old_is_valid, new_is_valid)
    return compute_decrease_p_value(scores)


def _test_repeat_disagreement_increase(designs: Sequence[PairedAnswers]) -> float:
    """Apply a sign-flip test to each cluster's change in disagreement between repeats."""
    increases: list[tuple[str, float]] = []
    for design in designs:
        old, new = design.old, design.new
        has_repeats = (count_replies(old) > 1) & (count_replies(new) > 1)
        # Exclude decisions that one model never gets correct: starting to is not a degradation.
        is_attainable = old.is_correct.any(axis=(1, 2)) & new.is_correct.any(axis=(1, 2))
        is_included = has_repeats & (is_attainable | ~design.is_labelled)
        row_increases = _compute_disagreement_rates(new) - _compute_disagreement_rates(old)
        request_increases = design.sum_by_request(np.where(is_included, row_increases, 0.0))
        increases += _iter_with_clusters(design, request_increases, design.has_variation)
    return compute_increase_p_value(_sum_by_cluster(increases))


def _test_unlabelled_changes(designs: Sequence[PairedAnswers], noise_rate: float) -> float:
    """Test whether answers without a gold label changed more than repeat noise explains.

    Repeated requests get a stratified permutation test. The others get a sign-flip test of each
    cluster's changes in excess of the noise. The result is the smaller p-value.
    """
    repeated_answers: list[tuple[Array, Array]] = []
    excess_changes: list[tuple[str, float]] = []
    for design in designs:
        is_unlabelled = ~design.is_labelled
        is_testable = design.is_repeated & design.has_variation
        repeated_answers += design.iter_answers(is_unlabelled & is_testable[design.row_requests])
        unlabelled_counts = design.sum_by_request(is_unlabelled)
        change_counts = design.sum_by_request(design.cross_disagreements * is_unlabelled)
        excess_changes += _iter_with_clusters(
            design,
            change_counts - _NOISE_SAFETY_FACTOR * noise_rate * unlabelled_counts,
            request_mask=~design.is_repeated & (unlabelled_counts > 0),
        )
    repeated_test = run_permutation_test(repeated_answers)
    unrepeated_p_value = compute_increase_p_value(_sum_by_cluster(excess_changes))
    return min(repeated_test.p if repeated_test else 1.0, unrepeated_p_value)


def _iter_separation_events(design: PairedAnswers) -> Iterator[SeparationEvent]:
    """Yield the rows that have exactly as many correct replies as the old model has replies.

    In such a row, exactly one reassignment of the replies gives every correct answer to the old
    model. The row is *separated* if that is the observed one. Rows are stratified by hypothesis, so
    that a noisy hypothesis cannot mask regressions in a stable one.
    """
    old_is_correct = design.old.is_correct[:, 0]
    new_is_correct = design.new.is_correct[:, 0]
    is_correct = np.hstack([old_is_correct, new_is_correct])
    permutation_counts = _count_permutations(design)
    for row in np.flatnonzero(is_correct.sum(axis=1) == count_replies(design.old)).tolist():
        request = int(design.row_requests[row])
        _, hypothesis_id = design.decision_keys[row]
        yield SeparationEvent(
            stratum=hypothesis_id,
            group=(design, int(design.request_blocks[request])),
            pattern=is_correct[row].tobytes(),
            permutation_count=permutation_counts[request],
            is_separated=not new_is_correct[row].any(),
        )


def _compute_min_detectable_drop(
    designs: Sequence[PairedAnswers], *, cluster_count: int, permutation_count: int, alpha: float
) -> float | None:
    """Compute the minimum detectable decrease in weighted accuracy, spread over the contracts.

    This is the normal approximation, (z(1 - alpha) + z(power)) standard errors (Bloom 1995,
    "Minimum detectable effects"), with a lower limit set by the discreteness of the test.

    Returns:
        None if there are no gold labels, or too few contracts for any result to be significant.
    """
    # The test cannot reach `alpha` unless at least this many clusters all get worse.
    min_cluster_count = math.ceil(math.log(1 / alpha, permutation_count))
    total_weight = math.fsum(design.sampling_weights.sum() for design in designs)
    if not total_weight or cluster_count < min_cluster_count:
        return None
    total_cost = math.fsum(design.error_costs.sum() for design in designs)
    mean_error_cost = total_cost / total_weight or 1.0
    request_drops: list[tuple[str, float]] = []
    for design in designs:
        old_scores = design.compute_mean_scores(design.old, design.error_costs)
        new_scores = design.compute_mean_scores(design.new, design.error_costs)
        request_drops += _iter_with_clusters(design, old_scores - new_scores, design.has_variation)
    cluster_drops = [drop / mean_error_cost for drop in _sum_by_cluster(request_drops)]
    cluster_drops += [0.0] * (cluster_count - len(cluster_drops))
    standard_error = pstdev(cluster_drops) * math.sqrt(cluster_count)
    z_score = NormalDist().inv_cdf(1 - alpha) + NormalDist().inv_cdf(_POWER)
    return min(max(z_score * standard_error, min_cluster_count) / total_weight, 1.0)


def _compute_disagreement_rates(matrix: AnswerMatrix) -> Array:
    """Compute each row's share of reply pairs that differ: in correctness if it is labelled."""
    reply_counts = count_replies(matrix)
    correct_counts = matrix.is_correct.sum(axis=(1, 2))
    differing_pairs = np.where(
        matrix.is_labelled,
        correct_counts * (reply_counts - correct_counts),
        count_repeat_disagreements(matrix),
    )
    return np.asarray(differing_pairs / np.maximum(count_pairs(reply_counts), 1))


def _count_permutations(design: PairedAnswers) -> list[int]:
    """Count, for each request, the ways to divide its replies between the two models."""
    reply_counts = design.old_reply_counts + design.new_reply_counts
    return list(map(math.comb, reply_counts.tolist(), design.old_reply_counts.tolist()))


def _iter_reply_scores(
    design: PairedAnswers, old_scores: Array, new_scores: Array
) -> Iterator[tuple[list[float], list[float]]]:
    """Yield the unpadded sums of two (requests, replies) arrays, for each block that varies."""
    old_sums = design.sum_by_block(old_scores)
    new_sums = design.sum_by_block(new_scores)
    for block in np.flatnonzero(design.sum_by_block(design.has_variation)).tolist():
        request = design.block_requests[block]
        yield (
            old_sums[block, : design.old_reply_counts[request]].tolist(),
            new_sums[block, : design.new_reply_counts[request]].tolist(),
        )


def _iter_with_clusters(
    design: PairedAnswers, request_values: Array, request_mask: Array
) -> Iterator[tuple[str, float]]:
    """Yield (cluster, value) for each request in `request_mask`."""
    for request in np.flatnonzero(request_mask).tolist():
        yield design.request_clusters[request], float(request_values[request])


def _sum_by_cluster(cluster_values: Iterable[tuple[str, float]]) -> list[float]:
    sums: dict[str, float] = defaultdict(float)
    for cluster, value in cluster_values:
        sums[cluster] += value
    return list(sums.values())
