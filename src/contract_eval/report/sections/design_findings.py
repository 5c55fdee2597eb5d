"""The sentences on how a design's steps affect accuracy and cost."""

from collections.abc import Mapping
from typing import NamedTuple

from contract_eval.analysis.formatting import format_count
from contract_eval.analysis.results import Change, DesignSummary

_MAX_LISTED_STEPS = 3
_MIN_NOTABLE_COST_RATIO = 1.1  # or its inverse; a smaller difference is called about the same


class _Step(NamedTuple):
    model_name: str
    summary: DesignSummary
    change: Change

    def describe_condition(self, condition: str) -> str:
        return f"“{self.summary.conditions[condition].description or condition}”"


def describe_accuracy_and_cost(summaries: Mapping[str, DesignSummary]) -> str:
    """Say which steps significantly change accuracy, and what the costliest step costs.

    Args:
        summaries: A design's results, keyed by model display name.

    Returns:
        An empty string if neither accuracy nor cost was measured.
    """
    steps = [
        _Step(model_name, summary, change)
        for model_name, summary in summaries.items()
        for change in summary.changes.values()
    ]
    return " ".join([*_describe_accuracy(steps), *_describe_cost(steps)])


def _describe_accuracy(steps: list[_Step]) -> list[str]:
    if all(step.change.accuracy_differs is None for step in steps):
        return []
    significant_steps = sorted(
        (step for step in steps if step.change.accuracy_differs),
        key=lambda step: -abs(step.change.accuracy_difference.value or 0),
    )
    if not significant_steps:
        return ["No way of asking is shown to be more or less accurate."]
    sentences = list(map(_describe_step, significant_steps[:_MAX_LISTED_STEPS]))
    if unlisted_count := len(significant_steps) - len(sentences):
        sentences.append(f"Accuracy differs in {format_count(unlisted_count, 'more step')} below.")
    return sentences


def _describe_step(step: _Step) -> str:
    change = step.change
    points = 100 * (change.accuracy_difference.value or 0)
    text = (
        f"{step.model_name} is {abs(points):.1f} points {'more' if points > 0 else 'less'} "
        f"accurate with {step.describe_condition(change.after)} than with "
        f"{step.describe_condition(change.before)}"
    )
    if change.cost_ratio.value is not None:
        text += f", at {change.cost_ratio.value:,.1f} times the cost"
    return f"{text}."


def _describe_cost(steps: list[_Step]) -> list[str]:
    steps_by_ratio = {ratio: step for step in steps if (ratio := step.change.cost_ratio.value)}
    if not steps_by_ratio:
        return []
    ratio = max(steps_by_ratio, key=lambda ratio: max(ratio, 1 / ratio))
    if max(ratio, 1 / ratio) < _MIN_NOTABLE_COST_RATIO:
        return ["Each costs about the same."]
    step = steps_by_ratio[ratio]
    return [
        f"The cost differs most for {step.model_name}: "
        f"{step.describe_condition(step.change.after)} costs {ratio:,.1f} times as much as "
        f"{step.describe_condition(step.change.before)}."
    ]
