"""Measurement of how two models' answers differ."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from operator import attrgetter
from statistics import fmean, median

import numpy as np
from msgspec.structs import replace

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.metrics import loss, scores
from contract_eval.analysis.metrics.changes import count_pairs
from contract_eval.analysis.metrics.resources import count_progress
from contract_eval.analysis.regression.accuracy_changes import (
    estimate_accuracy_change,
    list_question_changes,
)
from contract_eval.analysis.regression.changed_decisions import list_changed_decisions
from contract_eval.analysis.regression.degradation_tests import (
    run_degradation_tests,
    run_disagreement_test,
)
from contract_eval.analysis.regression.model_pairs import ComparedModel
from contract_eval.analysis.regression.paired_answers import (
    PairedAnswers,
    count_repeat_disagreements,
    count_replies,
)
from contract_eval.analysis.regression.results import ModelDifferences, ObservedDrops, SideSummary
from contract_eval.analysis.regression.scoring_data import merge_scoring_data
from contract_eval.analysis.regression.shared_requests import ModelAlignment, align_models
from contract_eval.stats.estimate import UNKNOWN, Estimate
from contract_eval.stats.kernels import Array
from contract_eval.store import outcomes
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.splits import get_split

# Below this share of the rows, gold labels (with their sampling weights) count as partial.
_MIN_FULL_LABEL_COVERAGE = 0.95


def measure_differences(old: ComparedModel, new: ComparedModel, alpha: float) -> ModelDifferences:
    """Measure how `new` differs from `old` on the requests that both answered.

    Args:
        old: The reference model.
        new: The model under test.
        alpha: The significance level of each test, used for the minimum detectable effects.

    Raises:
        InputError: The two use different label sets, or their plans share no decision.
    """
    scoring = merge_scoring_data(old.source, new.source)
    alignment = align_models(old, new, scoring)
    headline = alignment.headline
    designs = alignment.designs
    decisions = alignment.decisions
    old_summary = _summarize_side(old, alignment, attrgetter("old"))
    new_summary = _summarize_side(new, alignment, attrgetter("new"))
    noise_rate = max(old_summary.noise or 0, new_summary.noise or 0)
    fresh_decisions = {key for design in designs for key in design.decision_keys}
    fresh_ids = {id_ for design in alignment.fresh_headline for id_ in design.new.hypotheses}
    unmatched = alignment.old_decisions & scoring.unmatched
    accuracy_change = (
        estimate_accuracy_change(headline, scoring, fresh_ids) if headline else UNKNOWN
    )
    return ModelDifferences(
        old=old_summary,
        new=new_summary,
        accuracy_change=accuracy_change,
        questions=list_question_changes(headline, scoring, fresh_ids, new.data) if headline else [],
        edits=scoring.edits,
        split=get_split(new.source),
        overridden_label_count=new.overridden_label_count,
        sampled_label_count=len(scoring.sample.weights) if scoring.sample else 0,
        has_representative_labels=scoring.is_representative,
        is_audit_corrected=bool(headline and (headline.old.audit or headline.new.audit)),
        has_costs=scoring.cost_data.has_costs(),
        partly_labelled=bool(
            headline and 0 < headline.sampling_weights.mean() < _MIN_FULL_LABEL_COVERAGE
        ),
        decisions=len(decisions),
        fresh_decision_count=len(fresh_decisions),
        reused_count=alignment.reused_count,
        left_out=len(alignment.old_decisions) - len(decisions),
        unmatched=dict(sorted(Counter(hypothesis_id for _, hypothesis_id in unmatched).items())),
        dropped=_find_dropped_hypotheses(alignment.old_decisions, decisions),
        unrepeated=len(fresh_decisions - _collect_repeated_decisions(designs)),
        sent_once=_compute_unrepeated_share(designs),
        changes=list_changed_decisions(designs, new.data),
        difference=_compute_cross_disagreement_rate(alignment.fresh_headline),
        movement=run_disagreement_test(designs),
        drops=_measure_drops(headline, designs, accuracy_change),
        degradation_tests=run_degradation_tests(designs, noise_rate, alpha),
    )


def _collect_repeated_decisions(designs: Sequence[PairedAnswers]) -> set[DecisionKey]:
    return {
        key
        for design in designs
        for key in compress(design.decision_keys, design.is_repeated[design.row_requests].tolist())
    }


def _find_dropped_hypotheses(
    old_decisions: set[DecisionKey], compared_decisions: set[DecisionKey]
) -> tuple[str, ...]:
    """Return the hypotheses that several compared contracts have, and under half could compare."""
    compared_contracts = {contract_id for contract_id, _ in compared_decisions}
    compared_counts = Counter(hypothesis_id for _, hypothesis_id in compared_decisions)
    planned_counts = Counter(
        hypothesis_id
        for contract_id, hypothesis_id in old_decisions
        if contract_id in compared_contracts
    )
    return tuple(
        hypothesis_id
        for hypothesis_id, planned_count in sorted(planned_counts.items())
        if planned_count > 1 and 2 * compared_counts[hypothesis_id] < planned_count
    )


def _compute_unrepeated_share(designs: Sequence[PairedAnswers]) -> float:
    """Compute the share of all labels, old and new, that come from requests without repeats."""
    unrepeated_count = 0
    total_count = 0
    for design in designs:
        label_counts = count_replies(design.old) + count_replies(design.new)
        unrepeated_count += int(label_counts[~design.is_repeated[design.row_requests]].sum())
        total_count += int(label_counts.sum())
    return unrepeated_count / total_count if total_count else 0.0


def _compute_cross_disagreement_rate(designs: Sequence[PairedAnswers]) -> float | None:
    """Compute the share of labels that differ between an old and a new reply."""
    differing_count = sum(int(design.cross_disagreements.sum()) for design in designs)
    pair_count = sum(
        int((count_replies(design.old) * count_replies(design.new)).sum()) for design in designs
    )
    return differing_count / pair_count if pair_count else None


def _measure_drops(
    headline: PairedAnswers | None, designs: Sequence[PairedAnswers], accuracy_change: Estimate
) -> ObservedDrops:
    def measure_drop(
        get_successes: Callable[[AnswerMatrix], Array],
        get_weights: Callable[[PairedAnswers], Array],
    ) -> float:
        return max(
            _compute_mean_drop(selection, get_successes, get_weights)
            for selection in ([headline] if headline else [], designs)
        )

    accuracy_drop = measure_drop(
        lambda matrix: matrix.is_correct, lambda pair: pair.sampling_weights
    )
    return ObservedDrops(
        # An audit can make the stated change differ from that under the original gold labels.
        accuracy=max(accuracy_drop, -(accuracy_change.value or 0.0)),
        weighted_accuracy=measure_drop(
            lambda matrix: matrix.is_correct, lambda pair: pair.error_costs
        ),
        validity=measure_drop(
            lambda matrix: matrix.is_valid, lambda pair: np.ones(len(pair.row_requests))
        ),
    )


def _compute_mean_drop(
    designs: Sequence[PairedAnswers],
    get_successes: Callable[[AnswerMatrix], Array],
    get_weights: Callable[[PairedAnswers], Array],
) -> float:
    """Average each row's old minus new share of successes, with the rows' weights. 0 if none."""
    total_drop = 0.0
    total_weight = 0.0
    for design in designs:
        old_shares, new_shares = (
            get_successes(matrix).sum(axis=(1, 2)) / count_replies(matrix)
            for matrix in (design.old, design.new)
        )
        weights = get_weights(design)
        total_drop += math.fsum((old_shares - new_shares) * weights)
        total_weight += math.fsum(weights)
    return total_drop / total_weight if total_weight else 0.0


def _summarize_side(
    model: ComparedModel,
    alignment: ModelAlignment,
    get_side: Callable[[PairedAnswers], AnswerMatrix],
) -> SideSummary:
    """Summarize `model` from its matrices in `alignment`, which `get_side` selects."""
    summary = SideSummary(
        source=str(model.source.path),
        model=model.name,
        simulated=model.model_input.entry.simulated,
        pending=count_progress(model.model_input.outcomes.designs.values()).pending,
        noise=_compute_noise_rate(list(map(get_side, alignment.designs))),
    )
    if alignment.headline is None:
        return summary
    headline = get_side(alignment.headline)
    accuracy = headline.compute_cached(scores.compute_accuracy).to_estimate().value
    return replace(
        summary,
        accuracy=accuracy,
        validity=float(headline.is_valid.sum() / headline.is_answered.sum()),
        loss=None if accuracy is None else _compute_loss_per_contract(headline),
        cost=_compute_mean_cost(headline),
        latency=_compute_median_latency(headline),
    )


def _compute_loss_per_contract(matrix: AnswerMatrix) -> float | None:
    """Compute the loss per contract, counting once a decision that has several rows."""
    row_loss = loss.estimate_loss_per_contract(matrix).value
    cells = matrix.contract_index * len(matrix.hypotheses) + matrix.hypothesis_index
    return None if row_loss is None else row_loss * (len(np.unique(cells)) / len(cells))


def _compute_mean_cost(matrix: AnswerMatrix) -> float | None:
    """Compute the mean USD per answered trial, or None if any of their attempts is unpriced."""
    trials = matrix.trials
    if trials.unpriced_count.any():
        return None
    # A sum of three or more floats depends on their order in the journal, unless rounded.
    usd = np.where(trials.attempt_count > 2, trials.usd.round(12), trials.usd)
    return fmean(usd[trials.state != outcomes.PENDING].tolist())


def _compute_median_latency(matrix: AnswerMatrix) -> float | None:
    latencies: list[float] = matrix.trials.latency[~np.isnan(matrix.trials.latency)].tolist()
    return median(latencies) if latencies else None


def _compute_noise_rate(matrices: Sequence[AnswerMatrix]) -> float | None:
    """Compute the share of labels that differ between two repeats, or None without repeats."""
    pair_count = sum(int(count_pairs(count_replies(matrix)).sum()) for matrix in matrices)
    differing_count = sum(int(count_repeat_disagreements(matrix).sum()) for matrix in matrices)
    return differing_count / pair_count if pair_count else None
