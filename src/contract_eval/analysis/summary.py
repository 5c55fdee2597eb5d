"""Assembly of the complete analysis results."""

from contract_eval.analysis.data_summary import summarize_data
from contract_eval.analysis.formatting import format_list, format_model_name
from contract_eval.analysis.inputs.analysis_input import (
    AnalysisInput,
    list_baseline_matrices,
)
from contract_eval.analysis.metrics import hypotheses
from contract_eval.analysis.model_summary import summarize_model
from contract_eval.analysis.recommendation.comparisons import compare_models
from contract_eval.analysis.recommendation.findings import iter_findings
from contract_eval.analysis.recommendation.notes import iter_notes
from contract_eval.analysis.recommendation.policies import evaluate_policies
from contract_eval.analysis.recommendation.ranking import compute_ranking_metrics, rank_models
from contract_eval.analysis.recommendation.recommender import Recommender
from contract_eval.analysis.results import (
    AnalysisResults,
    CommonestLabel,
    Finding,
    Method,
    Policy,
    Rankings,
    Requirements,
    SourceSummary,
)
from contract_eval.errors import InputError
from contract_eval.stats.bootstrap import RESAMPLE_COUNT, SEED
from contract_eval.stats.intervals import CONFIDENCE
from contract_eval.store.source import Source
from contract_eval.version import __version__


def compute_results(
    analysis_input: AnalysisInput, reference: str | None, requirements: Requirements
) -> AnalysisResults:
    """Compute every metric, comparison and recommendation of a report.

    Args:
        analysis_input: The loaded answers and gold labels.
        reference: The model that every other is compared with. None compares all pairs.
        requirements: The limits that a recommended model must meet.

    Raises:
        InputError: `reference` is not one of the models.
    """
    if reference is not None and reference not in analysis_input.models:
        choices = format_list([repr(name) for name in analysis_input.models], "or")
        raise InputError(f"the reference {reference!r} is not a model here: choose {choices}")
    models = {name: summarize_model(model) for name, model in analysis_input.models.items()}
    is_complete = all(model.complete for model in models.values())
    ranking_metrics = compute_ranking_metrics(analysis_input)
    majority_baseline = score_majority_baseline(analysis_input)
    data_summary = summarize_data(analysis_input)
    comparisons, agreement = compare_models(analysis_input, reference, is_complete)
    recommender = Recommender(analysis_input, ranking_metrics, requirements)

    policies: tuple[Policy, ...] = ()
    if not (analysis_input.has_selection_bias or ranking_metrics.pending_names):
        display_names = {
            name: format_model_name(name, model.simulated) for name, model in models.items()
        }
        policies = tuple(evaluate_policies(ranking_metrics, display_names, requirements))
    findings: tuple[Finding, ...] = ()
    if is_complete:
        is_merged = len(analysis_input.sources) > 1
        findings = tuple(iter_findings(models, ranking_metrics, comparisons, agreement, is_merged))

    return AnalysisResults(
        recommendation=recommender.recommend(majority_baseline),
        policies=policies,
        complete=is_complete,
        notes=tuple(iter_notes(analysis_input, data_summary, models)),
        findings=findings,
        data=data_summary,
        models=models,
        commonest_label=majority_baseline,
        comparisons=comparisons,
        agreement=agreement,
        rankings=Rankings(
            accuracy=rank_models(ranking_metrics.accuracy),
            all_correct=rank_models(ranking_metrics.all_correct),
        ),
        frontier=ranking_metrics.find_pareto_frontier(),
        sources=tuple(map(_summarize_source, analysis_input.sources)),
        method=_describe_method(reference, paper=analysis_input.paper),
    )


def _summarize_source(source: Source) -> SourceSummary:
    return SourceSummary(
        name=source.path.resolve().name,
        models=tuple(source.manifest.models),
        sittings=tuple(source.manifest.sittings),
    )


def score_majority_baseline(analysis_input: AnalysisInput) -> CommonestLabel | None:
    """Score the majority-class baseline on the largest set of contracts that any model has."""
    matrices = list_baseline_matrices(analysis_input.models)
    if not matrices:
        return None
    largest_matrix = max(matrices, key=lambda matrix: len(matrix.contracts))
    return hypotheses.score_majority_baseline(largest_matrix, analysis_input.data)


def _describe_method(reference: str | None, *, paper: bool) -> Method:
    if paper:
        pending_rule = "Every planned judgment stays in the denominator."
        interval_rules = (
            "They are plain percentile intervals from the study's random stream, a pair has a "
            "sign-flip test, and a wrapped answer is invalid."
        )
    else:
        pending_rule = "A pending judgment is in no score."
        interval_rules = (
            "Contracts with identical text are resampled together. Standard errors allow for two "
            "contracts that were not seen. A pair's p comes from the same error as its interval."
        )
    description = (
        f"An invalid reply is wrong. {pending_rule}",
        f"Intervals are at {CONFIDENCE:.0%}, from {RESAMPLE_COUNT:,} resamples of whole contracts "
        f"that every metric and pair shares. {interval_rules}",
        "A model is called better only where the pair's p passes at 5%, after Holm's adjustment "
        "over that metric's pairs.",
        "A model's probability is the share of the resamples in which it is the cheapest within "
        "the margin of the best, with an allowance for small samples and rare failed replies.",
        "A policy is chosen on four fifths of the contracts and scored on the rest, in turn.",
        "A step is beyond noise when shuffling whole replies between its two conditions seldom "
        "makes them disagree as much: at 5%, after Holm's adjustment over the design's steps.",
        "Provider caching, model drift and training on the data are not controlled.",
    )
    return Method(
        version=__version__,
        paper=paper,
        resamples=RESAMPLE_COUNT,
        confidence=CONFIDENCE,
        seed=SEED,
        reference=reference,
        description=description,
    )
