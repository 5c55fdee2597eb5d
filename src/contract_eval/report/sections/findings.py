"""The sentences that open the sections of a study's report."""

from collections.abc import Mapping
from itertools import islice

from contract_eval.analysis.formatting import format_count, format_list, format_percent
from contract_eval.analysis.results import AnalysisResults, Calibration, DesignSummary
from contract_eval.report.display_text import get_display_names, select_by_model

_DEFAULT_MISS_COST = 1
_MAX_NAMED_MODELS = 3
_EXAMPLE_COVERAGE = 0.8  # the deferral example sends about 20% of the decisions to a person


def describe_break_even(results: AnalysisResults) -> str | None:
    """Describe the most relevant miss cost at which the two leading models would change order.

    A label that has a custom miss cost comes first. For a label at the default cost, only an
    increase is relevant. Among equals, the lowest break-even cost is described.
    """

    def get_miss_cost(label: str) -> float:
        return results.data.miss_costs.get(label, _DEFAULT_MISS_COST)

    points = results.recommendation.break_even
    custom_points = [point for point in points if get_miss_cost(point.label) != _DEFAULT_MISS_COST]
    increase_points = [point for point in points if point.miss_cost > _DEFAULT_MISS_COST]
    point = min(custom_points or increase_points, key=lambda point: point.miss_cost, default=None)
    if point is None:
        return None
    is_increase = point.miss_cost > get_miss_cost(point.label)
    leader = point.better_below if is_increase else point.better_above
    challenger = point.better_above if is_increase else point.better_below
    display_names = get_display_names(results)
    return (
        f"If missing '{point.label}' cost {'more' if is_increase else 'less'} than "
        f"{point.miss_cost:,.2f} ordinary mistakes, {display_names[challenger]} would do better "
        f"than {display_names[leader]}."
    )


def describe_deferral(results: AnalysisResults) -> str:
    """Describe the accuracy that deferral would give the first few models in `results`."""
    calibrations = select_by_model(results, lambda model: model.calibration)
    return " ".join(
        _describe_model_deferral(model_name, calibration)
        for model_name, calibration in islice(calibrations.items(), _MAX_NAMED_MODELS)
    )


def _describe_model_deferral(model_name: str, calibration: Calibration) -> str:
    full_coverage_step = calibration.deferral[0]
    example_step = min(
        calibration.deferral, key=lambda step: abs(step.coverage - _EXAMPLE_COVERAGE)
    )
    if example_step is full_coverage_step:
        return f"The confidence of {model_name} varies too little to pick decisions by."
    return (
        f"If a person takes the {1 - example_step.coverage:.0%} of which {model_name} is least "
        f"sure, it is right on {format_percent(example_step.accuracy.value or 0)} of the rest, "
        f"against {format_percent(full_coverage_step.accuracy.value or 0)} of all."
    )


def describe_design_effects(summaries: Mapping[str, DesignSummary]) -> str:
    """Describe which models a design's steps affect significantly more than repeat noise does.

    Args:
        summaries: The design's results, keyed by model display name.
    """
    if effects := _list_significant_effects(summaries):
        listed_effects = effects[:_MAX_NAMED_MODELS]
        if omitted_count := len(effects) - len(listed_effects):
            listed_effects.append(format_count(omitted_count, "other"))
        return f"How it is asked changes the decisions of {format_list(listed_effects)}."
    # `beyond_noise` is None, not False, for a test with too few replies to reach significance.
    changes = (change for summary in summaries.values() for change in summary.changes.values())
    if any(change.beyond_noise is False for change in changes):
        return "No way of asking was shown to change decisions more than asking again does."
    return "There are too few replies to say whether the way of asking changes decisions."


def _list_significant_effects(summaries: Mapping[str, DesignSummary]) -> list[str]:
    """Describe each model's largest significant change, in descending order of change rate."""
    rates_and_descriptions = []
    for model_name, summary in summaries.items():
        significant_changes = [change for change in summary.changes.values() if change.beyond_noise]
        if not significant_changes:
            continue
        largest_change = max(significant_changes, key=lambda change: change.change_rate.value or 0)
        condition = summary.conditions[largest_change.after].description or largest_change.after
        counts = f"{largest_change.changed:,} of {format_count(largest_change.pairs, 'answer')}"
        description = f"{model_name} ({condition}: {counts} changed)"
        rates_and_descriptions.append((largest_change.change_rate.value or 0, description))
    return [description for _, description in sorted(rates_and_descriptions, reverse=True)]
