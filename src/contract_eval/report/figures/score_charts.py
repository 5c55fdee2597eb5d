"""The charts of the score that the recommendation uses: accuracy, or loss if errors have costs."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from contract_eval.analysis.formatting import format_list
from contract_eval.analysis.results import AnalysisResults, Estimate
from contract_eval.report.display_text import get_display_names
from contract_eval.report.figures.accuracy import draw_score_intervals
from contract_eval.report.figures.cost_accuracy import CostScorePoint, draw_cost_scores
from contract_eval.report.figures.line_chart import collect_known_values
from contract_eval.report.figures.output import Chart
from contract_eval.report.figures.score_axis import ACCURACY_AXIS, LOSS_AXIS, ScoreAxis

_LOSS_DEFINITION = "Loss counts each mistake by its weight and miss cost."
_INTERVALS_CAPTION = (
    "Bars are 95% intervals. Two may overlap although the paired difference is significant."
)


def iter_score_charts(results: AnalysisResults) -> Iterator[Chart]:
    """Yield those of the charts "cost-accuracy", "accuracy" and "loss" that have data."""
    accuracies = _collect_scores(results, "accuracy")
    losses = _collect_scores(results, "loss_per_contract") if results.data.has_costs else {}
    if losses:
        yield from _iter_cost_charts(results, losses, LOSS_AXIS)
    else:
        yield from _iter_cost_charts(results, accuracies, ACCURACY_AXIS)
    if accuracies:
        yield _build_intervals_chart(results, accuracies, ACCURACY_AXIS)
    if losses:
        yield _build_intervals_chart(results, losses, LOSS_AXIS)


def _collect_scores(results: AnalysisResults, metric: str) -> dict[str, Estimate]:
    """Return the known values of the `BaselineResult` field `metric`, by model name.

    If the recommendation ranked a model on `metric`, its score is the one that was ranked.
    """
    scores = {
        name: getattr(model.baseline, metric)
        for name, model in results.models.items()
        if model.baseline
    }
    if metric == results.recommendation.metric:
        scores |= results.recommendation.scores
    return {name: score for name, score in scores.items() if score.value is not None}


def _describe_shared_decisions(results: AnalysisResults, score_axis: ScoreAxis) -> Iterator[str]:
    """Yield a sentence if a ranked score on `score_axis` differs from that in the tables."""
    recommendation = results.recommendation
    if (score_axis is LOSS_AXIS) != (recommendation.metric == "loss_per_contract"):
        return
    for name, score in recommendation.scores.items():
        table_score = getattr(results.models[name].baseline, recommendation.metric)
        if not math.isclose(score.value or 0, table_score.value or 0):
            yield "Models are compared on the decisions that they share."
            return


def _iter_cost_charts(
    results: AnalysisResults, scores: Mapping[str, Estimate], score_axis: ScoreAxis
) -> Iterator[Chart]:
    points = []
    omitted_models = []
    display_names = get_display_names(results)
    for name, score in scores.items():
        model = results.models[name]
        display_name = display_names[name]
        if model.baseline is None or score.value is None:
            continue
        ranked_cost = results.recommendation.costs.get(name)
        cost = ranked_cost or model.baseline.cost_per_contract
        is_recommended = name == results.recommendation.model
        if cost.value is None:
            prefix = "the recommended " if is_recommended else ""
            omitted_models.append(f"{prefix}{display_name} (cost unknown)")
            continue
        has_provider_prefix = name.startswith(f"{model.setup.provider}/")
        stability = model.stability if model.complete else None
        point = CostScorePoint(
            name=display_name,
            short_name=display_name.rpartition("/")[2] if has_provider_prefix else display_name,
            cost=cost.value,
            score=score.value,
            cost_extent=collect_known_values([cost]),
            score_extent=collect_known_values([score]),
            all_correct_rate=stability.all_correct.value if stability else None,
            is_on_frontier=results.complete and name in results.frontier,
            is_recommended=is_recommended,
            is_cost_lower_bound=ranked_cost is None and model.baseline.cost_unknown_attempts > 0,
        )
        points.append(point)
    if len(points) >= 2 and any(point.cost for point in points):
        caption_sentences = [
            *_iter_cost_caption(points, omitted_models, score_axis),
            *_describe_shared_decisions(results, score_axis),
        ]
        yield Chart(
            name="cost-accuracy",
            title="Cost against loss" if score_axis is LOSS_AXIS else "Cost against accuracy",
            caption=" ".join(caption_sentences),
            draw=partial(draw_cost_scores, points, score_axis),
        )


def _iter_cost_caption(
    points: Sequence[CostScorePoint], omitted_models: Sequence[str], score_axis: ScoreAxis
) -> Iterator[str]:
    if score_axis is LOSS_AXIS:
        yield f"{_LOSS_DEFINITION} Down and left is better."
    else:
        yield "Up and left is better."
    yield "Bars are 95% intervals."
    if any(point.is_on_frontier for point in points):
        yield "The Pareto frontier joins the best models for their cost."
    if any(point.all_correct_rate is not None for point in points):
        yield "A bubble's area is its all-correct rate: right in every repeated reply."
    if omitted_models:
        yield f"Not drawn: {format_list(omitted_models)}."


def _build_intervals_chart(
    results: AnalysisResults, scores: Mapping[str, Estimate], score_axis: ScoreAxis
) -> Chart:
    """Return the chart of `scores`, best first."""
    is_loss = score_axis is LOSS_AXIS
    display_names = get_display_names(results)
    sorted_names = sorted(scores, key=lambda name: scores[name].value or 0, reverse=not is_loss)
    caption = f"{_LOSS_DEFINITION} {_INTERVALS_CAPTION}" if is_loss else _INTERVALS_CAPTION
    majority_score = None
    if majority := results.commonest_label:
        majority_score = (majority.loss_per_contract if is_loss else majority.accuracy).value
        caption += " The majority-class baseline always gives a question's most common label."
    recommended_model = results.recommendation.model
    return Chart(
        name="loss" if is_loss else "accuracy",
        title=score_axis.label,
        caption=" ".join([caption, *_describe_shared_decisions(results, score_axis)]),
        draw=partial(
            draw_score_intervals,
            {display_names[name]: scores[name] for name in sorted_names},
            score_axis,
            majority_score=majority_score,
            recommended_name=display_names[recommended_model] if recommended_model else None,
        ),
    )
