"""The section of each design other than the baseline: its conditions and the steps between them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from contract_eval.analysis.results import (
    AnalysisResults,
    ConditionResult,
    DesignSummary,
    Transitions,
)
from contract_eval.designs import DESIGNS, Baseline, Stability
from contract_eval.report.cells import (
    PERCENTAGE_POINTS,
    RATIO,
    SCORE,
    SECONDS,
    UNKNOWN_CELL,
    USD,
    make_estimate_cell,
    make_number_cell,
    make_p_value_cell,
)
from contract_eval.report.display_text import (
    ANCHOR_STATE_NAMES,
    escape_control_characters,
    list_design_names,
    select_by_model,
)
from contract_eval.report.document import (
    Block,
    ChartBlock,
    FindingBlock,
    IntroBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    build_section,
    build_table,
)
from contract_eval.report.sections.design_findings import describe_accuracy_and_cost
from contract_eval.report.sections.findings import describe_design_effects

_NON_SLUG_PATTERN = re.compile(r"[^a-zA-Z0-9]+")
_STATES_HIDDEN_IF_ZERO = ("stable_unlabelled", "pending")
_SIGNED_SECONDS = SECONDS._replace(show_plus_sign=True)


class _DesignView(NamedTuple):
    """One design's results, keyed by model display name. `slug` is safe in ids and file names."""

    name: str
    slug: str
    title: str
    summaries: dict[str, DesignSummary]


def iter_design_sections(results: AnalysisResults) -> Iterator[ReportSection]:
    """Yield a section for each design in `results` except the baseline, which Scores covers."""
    names = [name for name in list_design_names(results) if name != Baseline.name]
    for index, name in enumerate(names):
        yield _build_design_section(results, _select_design(results, name, index))


def _select_design(results: AnalysisResults, name: str, index: int) -> _DesignView:
    is_built_in = name in DESIGNS
    return _DesignView(
        name=name,
        slug=name if is_built_in else f"design-{index}-{_NON_SLUG_PATTERN.sub('-', name)}",
        title=escape_control_characters(name.capitalize()),
        summaries=select_by_model(results, lambda model: model.designs.get(name)),
    )


def _build_design_section(results: AnalysisResults, design: _DesignView) -> ReportSection:
    blocks: list[Block | None] = [
        FindingBlock(describe_design_effects(design.summaries)),
    ]
    if design.name != Stability.name and (finding := describe_accuracy_and_cost(design.summaries)):
        blocks.append(FindingBlock(finding))
    blocks.append(_build_intro(design))
    if design.name == Stability.name:
        chart_names = ["changes", "step-times"]
        if results.data.labelled:  # otherwise the summary section shows this chart
            chart_names.insert(0, "anchor-states")
        blocks += [ChartBlock(chart_names), _build_anchor_states_table(results)]
    blocks += [
        ChartBlock([design.slug]),
        _build_conditions_table(design, has_gold=results.data.labelled > 0),
        _build_recall_table(design),
        _build_changes_table(design),
        _build_accuracy_table(design),
        _build_step_latency_table(design),
    ]
    return build_section(design.slug, design.title, blocks)


def _build_intro(design: _DesignView) -> IntroBlock:
    conditions: dict[str, ConditionResult] = {}
    for summary in design.summaries.values():
        conditions |= summary.conditions
    definitions = {
        name: condition.description
        for name, condition in conditions.items()
        if condition.description
    }
    first_summary = next(iter(design.summaries.values()))
    return IntroBlock(first_summary.about, definitions)


def _build_anchor_states_table(results: AnalysisResults) -> TableBlock | None:
    stability_by_model = select_by_model(results, lambda model: model.stability)
    headings_by_state = {
        state: heading
        for state, heading in ANCHOR_STATE_NAMES.items()
        if state not in _STATES_HIDDEN_IF_ZERO
        or any(getattr(stability.states, state) for stability in stability_by_model.values())
    }
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            **{
                heading: make_number_cell(getattr(stability.states, state))
                for state, heading in headings_by_state.items()
            },
            "Mean accuracy": make_estimate_cell(stability.mean_accuracy),
        }
        for model_name, stability in stability_by_model.items()
    ]
    return build_table(
        rows,
        name="anchor-states",
        title="Anchors by state",
        caption=(
            "An anchor is a decision that this design asks repeatedly. It is invalid if any of its "
            "replies is, and otherwise changed if two differ. Other designs' replies do not count "
            "here. Mean accuracy is over all its replies."
        ),
    )


def _build_conditions_table(design: _DesignView, has_gold: bool) -> TableBlock | None:
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            "Condition": _add_description(condition_name, condition),
            "Accuracy": make_estimate_cell(condition.accuracy),
            "Scored": make_number_cell(condition.scored if has_gold else None),
            "Macro-F1": make_estimate_cell(condition.macro_f1, SCORE),
            "Cost per contract": make_estimate_cell(condition.cost_per_contract, USD),
            "Median latency": make_number_cell(condition.completion_time.value, SECONDS),
            "Input tokens": make_number_cell(condition.input_tokens.value),
            "Output tokens": make_number_cell(condition.output_tokens.value),
        }
        for model_name, summary in design.summaries.items()
        for condition_name, condition in summary.conditions.items()
    ]
    caption = "Tokens are per reply. Latency runs to the last answer for a contract or an anchor."
    if has_gold:
        caption += (
            " Scored counts the judgments behind an accuracy: where it differs, compare by the "
            "paired differences below."
        )
    return build_table(
        rows, name=design.slug, title=f"{design.title}, condition by condition", caption=caption
    )


def _build_recall_table(design: _DesignView) -> TableBlock | None:
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            "Condition": condition_name,
            **{
                f"Recall of “{label}”": make_estimate_cell(recall)
                for label, recall in condition.recall.items()
            },
        }
        for model_name, summary in design.summaries.items()
        for condition_name, condition in summary.conditions.items()
    ]
    return build_table(
        rows,
        name=f"{design.slug}-recall",
        title=f"{design.title}: recall",
        caption="The share of each gold label that the model gave.",
        visibility=TableVisibility.PAGE_ONLY,
    )


def _add_description(name: str, condition: ConditionResult) -> str:
    """Return `name`, in parentheses after the description of `condition` if it has one."""
    return f"{condition.description} ({name})" if condition.description else name


def _build_changes_table(design: _DesignView) -> TableBlock | None:
    rows = [
        row
        for model_name, summary in design.summaries.items()
        for row in _iter_change_rows(model_name, summary)
    ]
    caption = (
        "Pairs of replies to one decision, valid on both sides. A small p (Holm-adjusted) means "
        "that the step changes more answers than a repeat does, or makes replies invalid. It says "
        "nothing about accuracy."
    )
    if any(row["Regressions"] != UNKNOWN_CELL for row in rows):
        caption += (
            " A regression is a change from the correct label, and a correction a change to it."
        )
    return build_table(
        rows,
        name="changes" if design.name == Stability.name else f"{design.slug}-changes",
        title=f"{design.title}: changes, step by step",
        caption=caption,
    )


def _iter_change_rows(model_name: str, summary: DesignSummary) -> Iterator[RowByHeading]:
    """Yield a row for each step between two conditions, and then for each repeated condition."""
    for change in summary.changes.values():
        step_name = f"{change.before}→{change.after}"
        yield {
            "Model": model_name,
            "Step": _add_description(step_name, summary.conditions[change.after]),
            **_build_transition_cells(change),
            "p of the changes": make_p_value_cell(change.p_adjusted),
        }
    for condition_name, condition in summary.conditions.items():
        if condition.repeat_disagreement:
            yield {
                "Model": model_name,
                "Step": f"{condition_name}, repeated",
                **_build_transition_cells(condition.repeat_disagreement),
            }


def _build_transition_cells(transitions: Transitions) -> RowByHeading:
    counts = {
        "Changed": transitions.changed,
        "Regressions": transitions.regressions,
        "Corrections": transitions.corrections,
        "Wrong to wrong": transitions.wrong_to_wrong,
    }
    return {
        "Pairs": make_number_cell(transitions.pairs),
        **{
            heading: make_number_cell(count if transitions.pairs else None)
            for heading, count in counts.items()
        },
    }


def _build_accuracy_table(design: _DesignView) -> TableBlock | None:
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            "Step": f"{change.before}→{change.after}",
            "Accuracy difference, points": make_estimate_cell(
                change.accuracy_difference, PERCENTAGE_POINTS
            ),
            "p of the difference": make_p_value_cell(change.accuracy_p_adjusted),
            "Cost ratio": make_estimate_cell(change.cost_ratio, RATIO),
        }
        for model_name, summary in design.summaries.items()
        for change in summary.changes.values()
    ]
    return build_table(
        rows,
        name=f"{design.slug}-accuracy",
        title=f"{design.title}: accuracy and cost, step by step",
        caption=(
            "The second condition against the first, paired by contract. Each p is Holm-adjusted "
            "over the model's steps, and the intervals are not."
        ),
    )


def _build_step_latency_table(design: _DesignView) -> TableBlock | None:
    rows: list[RowByHeading] = []
    for model_name, summary in design.summaries.items():
        for change in summary.changes.values():
            seconds_before = summary.conditions[change.before].completion_time.value
            seconds_after = summary.conditions[change.after].completion_time.value
            rows.append(
                {
                    "Model": model_name,
                    "Step": f"{change.before}→{change.after}",
                    "Before": make_number_cell(seconds_before, SECONDS),
                    "After": make_number_cell(seconds_after, SECONDS),
                    "Difference": make_estimate_cell(change.latency_difference, _SIGNED_SECONDS),
                }
            )
    return build_table(
        rows,
        name=f"{design.slug}-times",
        title=f"{design.title}: latency, step by step",
        caption="Medians. The difference is the median over pairs of one task and repeat.",
        visibility=TableVisibility.PAGE_ONLY,
    )
