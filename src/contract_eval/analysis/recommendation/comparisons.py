"""Paired comparisons of models, over the decisions that both were planned to answer."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from contract_eval.analysis.inputs.alignment import align_matrices, mask_unshared_judgments
from contract_eval.analysis.inputs.analysis_input import AnalysisInput
from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.metrics import PairedMetric, list_paired_metrics, loss, requests, scores
from contract_eval.analysis.results import Agreement, Comparison, Estimate
from contract_eval.designs import DEFAULT_DESIGNS
from contract_eval.stats import paired
from contract_eval.stats.bootstrap import Bootstrap
from contract_eval.stats.kernels import Array
from contract_eval.stats.significance import ALPHA, apply_holm_correction
from contract_eval.stats.statistic import Statistic, bootstrap_rates


class _AlignedPair(NamedTuple):
    """Two models' answers in one design, restricted to the decisions that they share."""

    name_a: str
    name_b: str
    design: str
    matrix_a: AnswerMatrix
    matrix_b: AnswerMatrix


def compare_models(
    analysis_input: AnalysisInput, reference: str | None, complete: bool
) -> tuple[tuple[Comparison, ...], tuple[Agreement, ...]]:
    """Compare models in pairs, on every paired metric.

    Args:
        analysis_input: The models and their answers.
        reference: The model to compare each other model with, or None to compare all pairs.
        complete: Whether no trial is pending. If any is, no comparison is tested.

    Returns:
        The comparisons, grouped by metric, and each pair's rate of agreement in each design.
    """
    metrics = list_paired_metrics(list(analysis_input.data.get_all_labels()))
    pairs = list(_iter_aligned_pairs(analysis_input, reference))
    families: dict[str, list[Comparison]] = {metric.name: [] for metric in metrics}
    for pair in pairs:
        for metric in metrics:
            comparison = _compare_pair(pair, metric) if metric.design == pair.design else None
            if comparison is None:
                continue
            if caveat := _find_caveat(analysis_input, pair, metric, complete=complete):
                comparison = replace(comparison, p=None, caveat=caveat)
            families[metric.name].append(comparison)
    comparisons = tuple(
        comparison
        for metric in metrics
        for comparison in _assign_verdicts(families[metric.name], metric)
    )
    return comparisons, _estimate_agreement(pairs)


def _iter_aligned_pairs(
    analysis_input: AnalysisInput, reference: str | None
) -> Iterator[_AlignedPair]:
    models = analysis_input.models
    if reference is None:
        name_pairs = list(combinations(models, 2))
    else:
        name_pairs = [(reference, name) for name in models if name != reference]
    for name_a, name_b in name_pairs:
        for design in DEFAULT_DESIGNS:
            matrix_a = models[name_a].get_matrix(design)
            matrix_b = models[name_b].get_matrix(design)
            if matrix_a and matrix_b and (matrices := align_matrices([matrix_a, matrix_b])):
                yield _AlignedPair(name_a, name_b, design, *mask_unshared_judgments(matrices))


def _compare_pair(pair: _AlignedPair, metric: PairedMetric) -> Comparison | None:
    """Return the unadjusted comparison on `metric`, or None if either value is unknown."""
    statistic_a = pair.matrix_a.compute_cached(metric.compute, *metric.arguments)
    statistic_b = pair.matrix_b.compute_cached(metric.compute, *metric.arguments)
    if math.isnan(statistic_b.value - statistic_a.value):
        return None
    if metric.compute is requests.compute_cost_per_contract:
        costs = requests.compute_comparable_costs([pair.matrix_a, pair.matrix_b])
        if costs is None:
            return Comparison(
                a=pair.name_a,
                b=pair.name_b,
                metric=metric.name,
                difference=Estimate(statistic_b.value - statistic_a.value),
                contracts=statistic_a.cluster_count,
                caveat="a cost is unknown",
            )
        statistic_a, statistic_b = costs

    difference = paired.compute_difference(statistic_a, statistic_b)
    contrast = paired.compute_contrast(statistic_a, statistic_b)
    # Paper mode's sign-flip test compares correct counts, which is valid only for a mean.
    is_testable = metric.is_mean or metric.is_resource or not statistic_a.bootstrap.paper_mode
    comparison = Comparison(
        a=pair.name_a,
        b=pair.name_b,
        metric=metric.name,
        difference=contrast.difference,
        contracts=difference.cluster_count,
        ratio=contrast.ratio,
        p=contrast.p_value if is_testable else None,
    )
    if metric.is_loss:
        return _convert_to_loss(comparison, pair.matrix_a)
    if metric.is_mean:
        return _add_power_analysis(comparison, difference)
    return comparison


def _convert_to_loss(comparison: Comparison, matrix: AnswerMatrix) -> Comparison:
    """Convert a difference in weighted accuracy to a difference in loss per contract."""
    max_loss = loss.compute_max_loss_per_contract(matrix)
    difference = loss.convert_to_loss(comparison.difference, max_loss)
    detectable = paired.compute_min_detectable_effect(difference)
    return replace(comparison, difference=difference, detectable=detectable)


def _add_power_analysis(comparison: Comparison, difference: Statistic) -> Comparison:
    comparison = replace(
        comparison,
        detectable=paired.compute_min_detectable_effect(comparison.difference),
        spread=paired.estimate_spread(difference),
    )
    return replace(comparison, contracts_needed=comparison.contracts_for(difference.value))


def _find_caveat(
    analysis_input: AnalysisInput, pair: _AlignedPair, metric: PairedMetric, *, complete: bool
) -> str | None:
    """Return why a test of `pair` on `metric` would be misleading, or None if it is valid."""
    if not complete:
        return "the run is incomplete"
    if analysis_input.has_selection_bias and metric.needs_gold:
        return "the labels are no fair sample"
    if metric.is_resource and not all(map(scores.is_usable, (pair.matrix_a, pair.matrix_b))):
        return "too few valid replies"
    sources_a = analysis_input.models[pair.name_a].source_indexes
    sources_b = analysis_input.models[pair.name_b].source_indexes
    if metric.name.startswith("latency") and sources_a != sources_b:
        return "measured in different runs"
    return None


def _assign_verdicts(family: Sequence[Comparison], metric: PairedMetric) -> Iterator[Comparison]:
    """Apply Holm's correction to one metric's comparisons, and name each significant winner."""
    p_values = [comparison.p for comparison in family if comparison.p is not None]
    adjusted_p_values = iter(apply_holm_correction(p_values))
    for comparison in family:
        if comparison.p is None:
            yield comparison
            continue
        p_adjusted = next(adjusted_p_values)
        better = caveat = None
        if comparison.difference.excludes_zero and p_adjusted <= ALPHA:
            better = _get_better_model(comparison, metric)
        elif comparison.difference.excludes_zero and len(p_values) > 1:
            caveat = f"could be chance among {len(p_values)} pairs"
        yield replace(comparison, p_adjusted=p_adjusted, better=better, caveat=caveat)


def _get_better_model(comparison: Comparison, metric: PairedMetric) -> str:
    is_b_higher = (comparison.difference.value or 0) > 0
    if metric.is_resource or metric.is_loss:
        return comparison.a if is_b_higher else comparison.b
    return comparison.b if is_b_higher else comparison.a


def _estimate_agreement(pairs: Sequence[_AlignedPair]) -> tuple[Agreement, ...]:
    """Estimate each pair's proportion of equal labels, over the judgments valid for both models."""
    # Pairs that share a bootstrap are resampled in one batch, which is much faster.
    batches: dict[Bootstrap, dict[int, tuple[Array, Array]]] = defaultdict(dict)
    for pair_index, pair in enumerate(pairs):
        is_comparable = pair.matrix_a.is_valid & pair.matrix_b.is_valid
        is_equal = is_comparable & (pair.matrix_a.answers == pair.matrix_b.answers)
        batches[pair.matrix_a.bootstrap][pair_index] = (
            pair.matrix_a.sum_by_contract(is_equal),
            pair.matrix_a.sum_by_contract(is_comparable),
        )
    rates: dict[int, Statistic] = {}
    for bootstrap, counts_by_pair in batches.items():
        counts = np.array(list(counts_by_pair.values()))
        batch_rates = bootstrap_rates(bootstrap, successes=counts[:, 0], counts=counts[:, 1])
        rates.update(zip(counts_by_pair, batch_rates, strict=True))
    return tuple(
        Agreement(
            a=pair.name_a,
            b=pair.name_b,
            design=pair.design,
            judgments=int(rates[pair_index].counts.sum()),
            rate=rates[pair_index].to_estimate(),
        )
        for pair_index, pair in enumerate(pairs)
    )
