"""The grids of models by prompts, for a run with several prompts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from contract_eval.analysis.formatting import format_list, format_model_name
from contract_eval.analysis.results import AnalysisResults
from contract_eval.report.cells import (
    LOSS,
    USD,
    ReportCell,
    make_estimate_cell,
)
from contract_eval.report.document import (
    FindingBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    build_section,
    build_table,
)
from contract_eval.report.sections.score_tables import make_accuracy_cell


def build_accuracy_grid(results: AnalysisResults) -> TableBlock | None:
    """Return the accuracy of each model with each prompt, or None without prompts or labels."""
    cells = {
        name: make_accuracy_cell(model.baseline, results)
        for name, model in results.models.items()
        if model.baseline
    }
    return _build_grid(results, cells, name="prompts", metric="Accuracy")


def build_prompts_section(results: AnalysisResults) -> ReportSection | None:
    """Return the section that compares each model's prompts, or None if `results` have none."""
    if not any(model.setup.variant for model in results.models.values()):
        return None
    finding = " ".join(_iter_prompt_effects(results))
    loss_cells, cost_cells, unchanged_cells = {}, {}, {}
    for name, model in results.models.items():
        if model.baseline:
            cost_cells[name] = make_estimate_cell(model.baseline.cost_per_contract, USD)
        if model.baseline and results.data.has_costs:
            loss_cells[name] = make_estimate_cell(model.baseline.loss_per_contract, LOSS)
        if model.stability:
            unchanged_cells[name] = make_estimate_cell(model.stability.unchanged)
    blocks = [
        FindingBlock(finding) if finding else None,
        _build_grid(results, loss_cells, name="prompts-loss", metric="Loss per contract"),
        _build_grid(results, unchanged_cells, name="prompts-unchanged", metric="Unchanged"),
        _build_grid(results, cost_cells, name="prompts-cost", metric="Cost per contract"),
    ]
    return build_section("prompts", "Prompts", blocks) if any(blocks) else None


def _build_grid(
    results: AnalysisResults, cells: Mapping[str, ReportCell], *, name: str, metric: str
) -> TableBlock | None:
    """Arrange `cells`, keyed by variant name, with a row per model and a column per prompt."""
    cells_by_model: dict[str, dict[str, ReportCell]] = defaultdict(dict)
    for variant_name, cell in cells.items():
        model = results.models[variant_name]
        if variant := model.setup.variant:
            model_name = format_model_name(variant.model, model.simulated)
            cells_by_model[model_name][f"Prompt “{variant.prompt}”"] = cell
    title = f"{metric} by model and prompt"
    rows: list[RowByHeading] = [
        {"Model": model_name, **cells} for model_name, cells in cells_by_model.items()
    ]
    caption = f"{metric}, with its 95% interval. Other tables name each cell MODEL@PROMPT."
    return build_table(
        rows, name=name, title=title, caption=caption, visibility=TableVisibility.EXPANDED
    )


def _iter_prompt_effects(results: AnalysisResults) -> Iterator[str]:
    """Yield a sentence on each prompt that is significantly better than another of its model."""
    metric = "loss_per_contract" if results.data.has_costs else "accuracy"
    worse_prompts: dict[str, list[str]] = defaultdict(list)  # by the better variant's name
    has_test = False
    for comparison in results.comparisons:
        first = results.models[comparison.a].setup.variant
        second = results.models[comparison.b].setup.variant
        if comparison.metric != metric or not (first and second and first.model == second.model):
            continue
        has_test |= comparison.p is not None
        if comparison.better:
            worse_variant = second if comparison.better == comparison.a else first
            worse_prompts[comparison.better].append(f"“{worse_variant.prompt}”")
    outcome = "has a lower loss" if results.data.has_costs else "is more accurate"
    for name, prompts in worse_prompts.items():
        model = results.models[name]
        assert model.setup.variant is not None
        model_name = format_model_name(model.setup.variant.model, model.simulated)
        yield (
            f"{model_name} {outcome} with the prompt “{model.setup.variant.prompt}” than with "
            f"{format_list(prompts, 'or')}."
        )
    if has_test and not worse_prompts:
        yield "No prompt is shown to be better than another for the same model."
