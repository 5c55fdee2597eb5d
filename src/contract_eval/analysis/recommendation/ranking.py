"""The metrics on which models are ranked, computed on the decisions that the models share."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from contract_eval.analysis.inputs.alignment import align_matrices
from contract_eval.analysis.inputs.analysis_input import AnalysisInput
from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.metrics import loss, requests, scores, states
from contract_eval.analysis.results import Rank
from contract_eval.designs import Baseline, Stability
from contract_eval.stats.statistic import Statistic
from contract_eval.store.label_sample import LabelSample

StatisticsByModel = dict[str, Statistic]


class _CostAccuracyPoint(NamedTuple):
    cost: float
    accuracy: float

    def is_dominated_by(self, other: _CostAccuracyPoint) -> bool:
        return other != self and other.cost <= self.cost and other.accuracy >= self.accuracy


@dataclass(frozen=True)
class RankingMetrics:
    """Comparable metrics of the models whose baseline is complete, by model name.

    A model is absent from a metric if its value is unknown or only a bound.

    Attributes:
        baselines: The baseline answers, restricted to the decisions that all the models share.
        accuracy: The proportion of correct baseline judgments.
        weighted_accuracy: The accuracy weighted by error cost. Models are selected on this.
        cost_per_contract: The mean cost, in USD.
        latency_median: The median latency, in seconds.
        all_correct: The proportion of anchors that are correct in every reply.
        unchanged: The proportion of anchors that have the same answer in every reply.
        stability: `unchanged`, or if no model ran the stability design, the same proportion over
            the repeats of the baseline.
        pending_names: The models whose baseline has pending trials.
        unranked_names: The other models that are absent from `baselines`.
        pending_stability_names: The models whose stability design has pending trials.
        sample: The sampling design, if the gold labels are a weighted sample.
        has_selection_bias: Whether the labelled decisions may have been selected by their answers.
    """

    baselines: dict[str, AnswerMatrix]
    accuracy: StatisticsByModel
    weighted_accuracy: StatisticsByModel
    cost_per_contract: StatisticsByModel
    latency_median: StatisticsByModel
    all_correct: StatisticsByModel
    unchanged: StatisticsByModel
    stability: StatisticsByModel
    pending_names: list[str]
    unranked_names: list[str]
    pending_stability_names: list[str]
    sample: LabelSample | None
    has_selection_bias: bool

    @property
    def has_error_costs(self) -> bool:
        """Whether any error has a cost other than 1."""
        return any(matrix.has_costs for matrix in self.baselines.values())

    def find_pareto_frontier(self) -> tuple[str, ...]:
        """Return the models that no other dominates on cost and weighted accuracy, cheapest first.

        The frontier is empty while any baseline is pending, since that model could dominate.
        """
        if self.pending_names:
            return ()
        points = {
            name: _CostAccuracyPoint(cost.value, self.weighted_accuracy[name].value)
            for name, cost in self.cost_per_contract.items()
            if name in self.weighted_accuracy
        }
        frontier = [
            name
            for name, point in points.items()
            if not any(point.is_dominated_by(other) for other in points.values())
        ]
        return tuple(sorted(frontier, key=lambda name: points[name].cost))


def compute_ranking_metrics(analysis_input: AnalysisInput) -> RankingMetrics:
    """Compute the ranking metrics. Each covers the models that have completed its design."""
    models = analysis_input.models
    baselines = _align_models(_select_complete_matrices(analysis_input, Baseline.name))
    anchors = _align_models(_select_complete_matrices(analysis_input, Stability.name))
    pending_names = [name for name in models if models[name].has_pending_trials(Baseline.name)]
    # A model with mostly invalid replies could be cheap and fast only because it does no work.
    usable = {name: matrix for name, matrix in baselines.items() if scores.is_usable(matrix)}
    return RankingMetrics(
        baselines=baselines,
        accuracy=_compute_metric(baselines, scores.compute_accuracy),
        weighted_accuracy=_compute_metric(baselines, loss.compute_weighted_accuracy),
        cost_per_contract=_drop_unknown(_compute_comparable_costs(usable)),
        latency_median=_compute_metric(usable, requests.compute_latency_quantile, 0.5),
        all_correct=_compute_metric(anchors, states.compute_all_correct_rate),
        unchanged=_compute_metric(anchors, states.compute_unchanged_rate),
        stability=_compute_metric(
            anchors or _align_repeated_baselines(analysis_input), states.compute_unchanged_rate
        ),
        pending_names=pending_names,
        unranked_names=[
            name for name in models if name not in baselines and name not in pending_names
        ],
        pending_stability_names=[
            name for name in models if models[name].has_pending_trials(Stability.name)
        ],
        sample=analysis_input.sample,
        has_selection_bias=analysis_input.has_selection_bias,
    )


def rank_models(statistics: StatisticsByModel) -> tuple[Rank, ...]:
    """Rank the models by descending `statistics`. Tied models share the best of their ranks."""
    ranks = []
    for name in sorted(statistics, key=lambda name: statistics[name].value, reverse=True):
        statistic = statistics[name]
        better_count = sum(other.value > statistic.value for other in statistics.values())
        ranks.append(Rank(name, better_count + 1, statistic.to_estimate()))
    return tuple(ranks)


def _select_complete_matrices(
    analysis_input: AnalysisInput, design: str
) -> dict[str, AnswerMatrix]:
    """Return the answers of each model that ran `design` and has no pending trial in it."""
    return {
        name: matrix
        for name, model in analysis_input.models.items()
        if not model.has_pending_trials(design) and (matrix := model.get_matrix(design))
    }


def _align_repeated_baselines(analysis_input: AnalysisInput) -> dict[str, AnswerMatrix]:
    matrices = _select_complete_matrices(analysis_input, Baseline.name)
    return _align_models({name: matrix for name, matrix in matrices.items() if matrix.repeats > 1})


def _align_models(matrices: Mapping[str, AnswerMatrix]) -> dict[str, AnswerMatrix]:
    """Restrict each model's answers in `matrices` to the decisions that all share.

    A model with under half as many decisions as another is omitted. Otherwise one pilot run would
    shrink every full run to its size.
    """
    max_decision_count = max((len(matrix.gold) for matrix in matrices.values()), default=0)
    names = [name for name in matrices if 2 * len(matrices[name].gold) >= max_decision_count]
    aligned_matrices = align_matrices([matrices[name] for name in names])
    # `aligned_matrices` is empty if the models share no decision.
    return dict(zip(names, aligned_matrices, strict=False))


def _compute_metric(
    matrices: Mapping[str, AnswerMatrix], metric: Callable[..., Statistic], *arguments: Hashable
) -> StatisticsByModel:
    return _drop_unknown(
        {name: matrix.compute_cached(metric, *arguments) for name, matrix in matrices.items()}
    )


def _compute_comparable_costs(matrices: Mapping[str, AnswerMatrix]) -> StatisticsByModel:
    """Return the mean costs on the contracts whose cost is fully known for every model.

    While there are too few such contracts, the model with the fewest known costs is dropped.
    """

    def count_priced_contracts(name: str) -> int:
        return int(matrices[name].compute_cached(requests.find_fully_priced_contracts).sum())

    names = sorted(matrices, key=count_priced_contracts, reverse=True)
    while names:
        if costs := requests.compute_comparable_costs([matrices[name] for name in names]):
            return {name: costs[names.index(name)] for name in matrices if name in names}
        names.pop()
    return {}


def _drop_unknown(statistics: StatisticsByModel) -> StatisticsByModel:
    return {
        name: statistic for name, statistic in statistics.items() if not math.isnan(statistic.value)
    }
