"""The report's findings: each metric's leader, request effects, and the sample's power."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import median_high
from typing import NamedTuple

from contract_eval.analysis.formatting import (
    format_list,
    format_model_name,
    format_percent,
    format_seconds,
    format_usd,
)
from contract_eval.analysis.recommendation.ranking import RankingMetrics
from contract_eval.analysis.results import Agreement, Comparison, Finding, ModelResult
from contract_eval.designs import Baseline


class _Category(NamedTuple):
    """A metric on which a leading model is named.

    Attributes:
        kind: The `Finding.kind`.
        superlative: What the leader is called.
        metric: The name of both the `RankingMetrics` field and the `Comparison.metric`.
        format_value: Describes the leader's value.
        is_lower_better: Whether the lowest value leads.
    """

    kind: str
    superlative: str
    metric: str
    format_value: Callable[[float], str]
    is_lower_better: bool = False


class _PowerTarget(NamedTuple):
    """An effect size, in percentage points, for which the required sample size is reported."""

    metric: str
    display_name: str
    points: int


_CATEGORIES = (
    _Category(
        kind="most_accurate",
        superlative="most accurate",
        metric="accuracy",
        format_value=lambda rate: f"{format_percent(rate)} of judgments right",
    ),
    _Category(
        kind="most_persistent",
        superlative="most persistently correct",
        metric="all_correct",
        format_value=lambda rate: f"{format_percent(rate)} of anchors right in every reply",
    ),
    _Category(
        kind="most_consistent",
        superlative="most consistent",
        metric="unchanged",
        format_value=lambda rate: (
            f"one answer throughout for {format_percent(rate)} of anchors, right or not"
        ),
    ),
    _Category(
        kind="cheapest",
        superlative="cheapest",
        metric="cost_per_contract",
        format_value=lambda cost: f"{format_usd(cost)} USD a contract",
        is_lower_better=True,
    ),
    _Category(
        kind="fastest",
        superlative="fastest",
        metric="latency_median",
        format_value=lambda latency: f"a median of {format_seconds(latency)} s a contract",
        is_lower_better=True,
    ),
)
# Two models score alike if their accuracies differ by at most this. They decide differently if the
# share of their answers that differ is higher than that too.
_MAX_ALIKE_DIFFERENCE = 0.03
_POWER_TARGETS = (
    _PowerTarget("accuracy", display_name="accuracy", points=2),
    _PowerTarget("all_correct", display_name="all-correct", points=10),
)


def iter_findings(
    models: Mapping[str, ModelResult],
    metrics: RankingMetrics,
    comparisons: Sequence[Comparison],
    agreement: Sequence[Agreement],
    merged: bool,
) -> Iterator[Finding]:
    """Yield the findings of a complete report. Pending trials could overturn any of them.

    Args:
        models: Each model's results, by name.
        metrics: The metrics on which the models are ranked.
        comparisons: The paired comparisons, with their verdicts.
        agreement: Each pair's rate of agreement in each design.
        merged: Whether the report merges several sources, whose latencies are not comparable.
    """
    omitted_kinds = {"fastest"} if merged else set()
    if metrics.all_correct:
        omitted_kinds.add("most_consistent")
    if metrics.has_selection_bias:
        omitted_kinds |= {"most_accurate", "most_persistent"}
    for category in _CATEGORIES:
        statistics = getattr(metrics, category.metric)
        if statistics and category.kind not in omitted_kinds:
            values = {name: statistic.value for name, statistic in statistics.items()}
            yield _describe_leader(category, values, models, comparisons)
    if not metrics.has_selection_bias:
        yield from _iter_disagreement_findings(models, metrics, agreement)
    yield from _iter_request_effect_findings(models)
    if not (metrics.sample or metrics.has_selection_bias):
        yield from _iter_sample_size_findings(comparisons)


def _describe_leader(
    category: _Category,
    values: Mapping[str, float],
    models: Mapping[str, ModelResult],
    comparisons: Sequence[Comparison],
) -> Finding:
    """Name the model with the best of `values`, and say whether its lead is significant."""
    best_value = min(values.values()) if category.is_lower_better else max(values.values())
    leaders = [name for name, value in values.items() if value == best_value]
    subject = _format_names(models, leaders)
    value_text = category.format_value(best_value)
    if len(leaders) > 1:
        text = f"{subject} tie as the {category.superlative}: {value_text}."
        return Finding(category.kind, text, supported=False)
    [leader] = leaders
    if len(values) == 1:
        return Finding(category.kind, f"{subject}: {value_text}.", model=leader)

    scope = "" if len(values) == len(models) else f" of the {len(values)} models that can be ranked"
    text = f"{subject} is the {category.superlative}{scope}: {value_text}."
    has_lead_over = _collect_significant_leads(leader, category.metric, comparisons)
    other_names = [name for name in values if name != leader]
    inconclusive_names = [name for name in other_names if has_lead_over.get(name) is False]
    unpaired_names = [name for name in other_names if name not in has_lead_over]
    if inconclusive_names:
        names_text = _format_names(models, inconclusive_names, "or")
        text += f" The sample does not separate it from {names_text}."
    elif len(unpaired_names) < len(other_names):
        names_text = "the models it was paired with" if unpaired_names else "every other model"
        text += f" The sample supports its lead over {names_text}."
    if unpaired_names:
        text += f" It was not paired with {_format_names(models, unpaired_names, 'or')}."
    is_supported = not inconclusive_names and not unpaired_names
    return Finding(category.kind, text, model=leader, supported=is_supported)


def _collect_significant_leads(
    leader: str, metric: str, comparisons: Sequence[Comparison]
) -> dict[str, bool]:
    """Map each model that was paired with `leader` to whether `leader` is significantly better."""
    has_lead_over = {}
    for comparison in comparisons:
        if comparison.metric == metric and leader in (comparison.a, comparison.b):
            other_name = comparison.b if comparison.a == leader else comparison.a
            has_lead_over[other_name] = comparison.better == leader
    return has_lead_over


def _iter_disagreement_findings(
    models: Mapping[str, ModelResult], metrics: RankingMetrics, agreement: Sequence[Agreement]
) -> Iterator[Finding]:
    """Yield a finding on the most accurate pair that scores alike and decides differently."""
    accuracies = {name: accuracy.value for name, accuracy in metrics.accuracy.items()}
    pairs = [
        pair
        for pair in agreement
        if pair.design == Baseline.name
        and pair.a in accuracies
        and pair.b in accuracies
        and pair.rate.value is not None
        and abs(accuracies[pair.a] - accuracies[pair.b])
        <= _MAX_ALIKE_DIFFERENCE
        < 1 - pair.rate.value
    ]
    if not pairs:
        return
    pair = max(pairs, key=lambda pair: accuracies[pair.a] + accuracies[pair.b])
    differing_count = round((1 - (pair.rate.value or 0)) * pair.judgments)
    yield Finding(
        "disagreement",
        f"{_format_names(models, [pair.a, pair.b])} score alike, at "
        f"{format_percent(accuracies[pair.a])} and {format_percent(accuracies[pair.b])}, yet "
        f"{differing_count:,} of their {pair.judgments:,} answers differ.",
    )


def _iter_request_effect_findings(models: Mapping[str, ModelResult]) -> Iterator[Finding]:
    """Yield one finding for each design in which any contrast had a permutation test."""
    effects_by_design: dict[str, list[str]] = {}
    for name, model in models.items():
        for design, summary in model.designs.items():
            if not any(change.test for change in summary.changes.values()):
                continue
            effects = effects_by_design.setdefault(design, [])
            steps = [step for step, change in summary.changes.items() if change.beyond_noise]
            if steps:
                effects.append(f"{_format_names(models, [name])} at {format_list(steps)}")
    for design, effects in effects_by_design.items():
        text = "no step was shown to move decisions more than asking again does"
        if effects:
            effects_text = "; ".join(effects)
            text = f"the request moves decisions more than asking again does for {effects_text}"
        yield Finding("request_effect", f"In the {design} design, {text}.", supported=bool(effects))


def _iter_sample_size_findings(comparisons: Sequence[Comparison]) -> Iterator[Finding]:
    """Yield the minimum detectable effect and the required sample size, as medians over pairs."""
    for target in _POWER_TARGETS:
        family = [comparison for comparison in comparisons if comparison.metric == target.metric]
        effects = [
            (comparison.detectable, comparison.contracts)
            for comparison in family
            if comparison.detectable
        ]
        required_counts = [
            count
            for comparison in family
            if (count := comparison.contracts_for(target.points / 100))
        ]
        if effects and required_counts:
            effect, contract_count = sorted(effects)[len(effects) // 2]
            yield Finding(
                "sample_size",
                f"{contract_count:,} contracts can detect a difference in {target.display_name} of "
                f"about {min(100, 100 * effect):.1f} points; {target.points} points would take "
                f"about {median_high(required_counts):,}.",
            )


def _format_names(
    models: Mapping[str, ModelResult], names: Sequence[str], conjunction: str = "and"
) -> str:
    display_names = [format_model_name(name, models[name].simulated) for name in names]
    return format_list(display_names, conjunction)
