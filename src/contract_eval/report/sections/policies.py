"""The section on policies that combine models."""

from operator import itemgetter

from contract_eval.analysis.formatting import format_percent, format_usd
from contract_eval.analysis.results import AnalysisResults, Policy
from contract_eval.report.cells import (
    LOSS,
    PERCENT,
    PERCENTAGE_POINTS,
    RATIO,
    UNKNOWN_CELL,
    USD,
    ReportCell,
    make_estimate_cell,
    make_number_cell,
)
from contract_eval.report.display_text import format_question, get_display_names
from contract_eval.report.document import (
    FindingBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    build_section,
    build_table,
)


def build_policies_section(results: AnalysisResults) -> ReportSection | None:
    """Return the section on the worthwhile policies of `results`, or None if none was evaluated."""
    if not results.policies:
        return None
    policies = [policy for policy in results.policies if policy.worthwhile]
    blocks = [
        FindingBlock(_describe_best_policy(policies, results)),
        _build_policies_table(policies, results),
        _build_routes_table(policies, results),
    ]
    return build_section("policies", "Combining models", blocks)


def _describe_best_policy(policies: list[Policy], results: AnalysisResults) -> str:
    """Describe the gain and the cost of the one of `policies` that automates the most decisions."""
    if not policies:
        return "No way of combining the models is shown to beat the best one within your limits."
    policy = max(policies, key=lambda policy: (policy.automated.value or 0, policy.gain.value or 0))
    text = f"{policy.description}. Its projected accuracy is "
    text += format_percent(policy.accuracy.value or 0)
    if policy.kind == "defer":
        text += f" on the {format_percent(policy.automated.value or 0)} that it decides"
    unit = "cost-weighted points" if results.data.has_costs else "points"
    best_model = get_display_names(results)[policy.best_model]
    text += f", {100 * (policy.gain.value or 0):.1f} {unit} above {best_model} alone"
    if policy.cost_per_contract.value is None:
        return f"{text}. Its cost is unknown."
    text += f". It costs ${format_usd(policy.cost_per_contract.value)} per contract"
    if policy.cost_ratio is not None:
        text += f", {policy.cost_ratio:,.1f} times as much as that model"
    return f"{text}."


def _build_policies_table(policies: list[Policy], results: AnalysisResults) -> TableBlock | None:
    has_costs = results.data.has_costs
    rows: list[RowByHeading] = [
        {
            "Policy": policy.description,
            "Accuracy": make_estimate_cell(policy.accuracy),
            "Loss per contract": (
                make_estimate_cell(policy.loss_per_contract, LOSS) if has_costs else UNKNOWN_CELL
            ),
            "Gain, points": make_estimate_cell(policy.gain, PERCENTAGE_POINTS),
            "Automated": make_number_cell(policy.automated.value, PERCENT),
            "Cost per contract": make_number_cell(policy.cost_per_contract.value, USD),
            "Cost ratio": make_number_cell(policy.cost_ratio, RATIO),
        }
        for policy in policies
    ]
    best_model = get_display_names(results)[results.policies[0].best_model]
    caption = (
        "Projected from recorded answers by cross-validation: each is scored on other contracts "
        "than it was chosen on. Accuracy covers what is automated, and a person decides the rest. "
        f"Gain and cost ratio are against the best single model, {best_model}. Every model that a "
        "policy uses is paid in full."
    )
    return build_table(
        rows,
        name="policies",
        title="Projected policies",
        caption=caption,
        visibility=TableVisibility.EXPANDED,
    )


def _build_routes_table(policies: list[Policy], results: AnalysisResults) -> TableBlock | None:
    """Return the table of the hypotheses that a routing policy takes from its default model."""
    policy = next((policy for policy in policies if policy.routes), None)
    if policy is None:
        return None

    def make_accuracy_cell(model_name: str, hypothesis_id: str) -> ReportCell:
        baseline = results.models[model_name].baseline
        assert baseline is not None
        return make_number_cell(baseline.by_hypothesis[hypothesis_id].accuracy.value, PERCENT)

    display_names = get_display_names(results)
    default_model = policy.models[0]
    rows: list[RowByHeading] = [
        {
            "Routed to": display_names[model_name],
            "Question": format_question(hypothesis_id, results.data),
            "Accuracy": make_accuracy_cell(model_name, hypothesis_id),
            "Default model's accuracy": make_accuracy_cell(default_model, hypothesis_id),
        }
        for hypothesis_id, model_name in sorted(policy.routes.items(), key=itemgetter(1))
    ]
    caption = (
        f"Every other question goes to the default model, {display_names[default_model]}. The "
        "routes were chosen on these accuracies, so the projected gain is the fairer estimate."
    )
    return build_table(rows, name="routes", title="Routing by question", caption=caption)
