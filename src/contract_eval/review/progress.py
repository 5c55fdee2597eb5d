"""The progress of a review, and its result once there are enough labels."""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import msgspec

from contract_eval.analysis.formatting import format_count, format_model_name, format_percent
from contract_eval.analysis.inputs.analysis_input import AnalysisInput
from contract_eval.analysis.inputs.audit_correction import attach_audit
from contract_eval.analysis.metrics.scores import compute_accuracy
from contract_eval.designs import Baseline
from contract_eval.review.stopping_point import has_passed_stopping_point, record_stopping_point
from contract_eval.review.stopping_rule import evaluate_stopping_rule
from contract_eval.stats.estimate import Estimate
from contract_eval.store.annotation_log import (
    Annotation,
    AnnotationsByDecision,
    get_majority_label,
    has_conflict,
)
from contract_eval.store.audit_sample import MIN_AUDIT_LABELS, AuditSample, find_audit_sample
from contract_eval.store.label_sample import match_label_sample
from contract_eval.store.source import Source
from contract_eval.store.source_loader import apply_annotations


class ReviewResult(msgspec.Struct, kw_only=True):
    """What the labels show. It names the models, so it is withheld until the labels suffice.

    Attributes:
        title: The result in one line.
        sentences: Its explanation.
        columns: The header of the table of scores.
        rows: The table's formatted cells, one row per model.
    """

    title: str
    sentences: list[str]
    columns: list[str]
    rows: list[list[str]]


class Progress(NamedTuple):
    """The fields of `ReviewStatus` that depend on the kind of review."""

    can_stop: bool
    message: str
    blind_message: str
    result: ReviewResult | None = None


class ReviewStatus(msgspec.Struct, kw_only=True):
    """The progress of a review.

    Attributes:
        label_count: Decisions that have a majority label.
        unsure_count: Decisions whose annotations are all marked unsure.
        can_stop: Whether the stopping rule is met, or an audit is large enough to correct scores.
        message: The stopping rule's explanation, or what an audit has found.
        blind_message: `message` without anything that reveals a gold label or a model's answer.
        result: The result, once `can_stop` or no decision remains.
        conflicts: The labelled annotations of each decision whose labels have no majority.
        pair_count: Pairs of labels that two reviewers gave to the same decision.
        agreeing_pair_count: Pairs whose labels are equal.
    """

    label_count: int
    unsure_count: int
    can_stop: bool
    message: str
    blind_message: str
    result: ReviewResult | None
    conflicts: list[list[Annotation]]
    pair_count: int
    agreeing_pair_count: int


def build_status(annotations: AnnotationsByDecision, progress: Progress) -> ReviewStatus:
    """Return `progress` with the counts and the conflicts of `annotations`."""
    votes_by_decision = [
        [annotation for annotation in by_reviewer.values() if annotation.label]
        for by_reviewer in annotations.values()
        if any(annotation.is_judgment for annotation in by_reviewer.values())
    ]
    vote_pairs = [pair for votes in votes_by_decision for pair in combinations(votes, 2)]
    return ReviewStatus(
        label_count=sum(get_majority_label(votes) is not None for votes in votes_by_decision),
        unsure_count=sum(not votes for votes in votes_by_decision),
        conflicts=[votes for votes in votes_by_decision if has_conflict(votes)],
        pair_count=len(vote_pairs),
        agreeing_pair_count=sum(first.label == second.label for first, second in vote_pairs),
        **progress._asdict(),
    )


def evaluate_labelling(
    run: Source, analysis_input: AnalysisInput, annotations: AnnotationsByDecision
) -> Progress:
    """Apply the stopping rule to the `annotations` of `run`, which must have a sampling order."""
    labelled_data = apply_annotations(run.manifest.data, annotations)
    sample = match_label_sample([run], labelled_data)
    assert sample is not None
    has_stopped = has_passed_stopping_point(run, len(sample.weights))
    can_stop, message, _, recommendation = evaluate_stopping_rule(
        analysis_input, labelled_data, sample, has_stopped=has_stopped
    )
    if can_stop and not has_stopped:
        record_stopping_point(run, len(sample.weights))
    if recommendation is None:
        return Progress(can_stop, message, blind_message=message)

    if recommendation.model is None:
        title = "No model is recommended"
        sentences = [recommendation.reason]
    else:
        prefix = "Recommended" if recommendation.supported else "Leading, but not settled"
        title = f"{prefix}: {_format_name(recommendation.model, analysis_input)}"
        sentences = [*recommendation.sentences, *recommendation.warnings]
    is_accuracy = recommendation.metric == "accuracy"
    result = ReviewResult(
        title=title,
        sentences=sentences,
        columns=["Model", f"{'Accuracy' if is_accuracy else 'Loss per contract'} (95% interval)"],
        rows=[
            [_format_name(name, analysis_input), _format_score(score, is_rate=is_accuracy)]
            for name, score in recommendation.scores.items()
        ],
    )
    return Progress(can_stop, message, blind_message=message, result=result)


def evaluate_audit(run: Source, analysis_input: AnalysisInput, gold_count: int) -> Progress:
    """Return the progress of the audit of `run`, which has `gold_count` gold labels."""
    audit = find_audit_sample([run], run.manifest.data)
    if audit is None:
        message = (
            f"It takes {min(MIN_AUDIT_LABELS, gold_count):,} of the "
            f"{format_count(gold_count, 'gold label')}, checked in order, to correct the scores."
        )
        return Progress(can_stop=False, message=message, blind_message=message)

    total = f"The run has {format_count(gold_count, 'gold label')}."
    if audit.corrects_scores:
        outlook = "The scores are corrected"
        outlook += (
            ", and more labels narrow their intervals." if audit.sample.remaining_count else "."
        )
    elif audit.missing_label_count:
        outlook = f"It takes {audit.missing_label_count:,} more, in order, to correct the scores."
    else:
        outlook = "Too many decisions are unsure, in conflict or skipped to correct the scores."
    return Progress(
        can_stop=audit.corrects_scores,
        message=audit.describe(),
        blind_message=f"{total} {outlook}",
        result=_build_audit_result(audit, analysis_input) if audit.corrects_scores else None,
    )


def _build_audit_result(audit: AuditSample, analysis_input: AnalysisInput) -> ReviewResult:
    rows = []
    for name, model in analysis_input.models.items():
        matrix = model.get_matrix(Baseline.name)
        if matrix is None or not matrix.scored_judgment_counts.any():
            continue
        matrices = replace(matrix, audit=None), attach_audit(matrix, audit)
        scores = (_format_score(compute_accuracy(each).to_estimate()) for each in matrices)
        rows.append([_format_name(name, analysis_input), *scores])
    sentences = [audit.describe(), "The original gold labels are kept."]
    if analysis_input.paper:
        sentences.append("This run uses --paper, so its report is corrected only with --no-paper.")
    return ReviewResult(
        title="What the audit has found",
        sentences=sentences,
        columns=["Model", "Accuracy on the original gold", "Corrected (95% interval)"],
        rows=rows,
    )


def _format_name(model_name: str, analysis_input: AnalysisInput) -> str:
    return format_model_name(model_name, analysis_input.models[model_name].entry.simulated)


def _format_score(score: Estimate, *, is_rate: bool = True) -> str:
    format_value = format_percent if is_rate else "{:,.2f}".format
    if score.value is None:
        return "unknown"
    if score.low is None or score.high is None:
        return format_value(score.value)
    return f"{format_value(score.value)} ({format_value(score.low)} to {format_value(score.high)})"
