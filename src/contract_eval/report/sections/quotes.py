"""The section on the passages that models quote."""

from collections.abc import Mapping

from contract_eval.analysis.formatting import format_count
from contract_eval.analysis.results import AnalysisResults, QuoteResult
from contract_eval.report.cells import make_estimate_cell, make_number_cell
from contract_eval.report.display_text import select_by_model
from contract_eval.report.document import (
    FindingBlock,
    ReportSection,
    RowByHeading,
    TableBlock,
    TableVisibility,
    build_section,
    build_table,
)


def build_quotes_section(results: AnalysisResults) -> ReportSection | None:
    """Return the section on quotes, or None if no model in `results` gave one."""
    baselines = select_by_model(results, lambda model: model.baseline)
    quotes_by_model = {name: baseline.quotes for name, baseline in baselines.items()}
    quoting_models = {name: quotes for name, quotes in quotes_by_model.items() if quotes.given}
    if not quoting_models:
        return None
    blocks = [FindingBlock(_describe_quotes(quoting_models)), _build_quotes_table(quotes_by_model)]
    return build_section("quotes", "Quotes", blocks)


def _describe_quotes(quotes_by_model: Mapping[str, QuoteResult]) -> str:
    """Describe the model with the highest share of invented quotes, and its inexact ones."""
    model_name = max(quotes_by_model, key=lambda name: quotes_by_model[name].invented.value or 0)
    quotes = quotes_by_model[model_name]
    if not quotes.invented_count:
        inexact_count = sum(result.inexact_count for result in quotes_by_model.values())
        qualifier = (
            f", but {_format_count_with_verb(inexact_count)} inexact" if inexact_count else ""
        )
        return f"Every quote is in its contract{qualifier}."
    text = (
        f"Of the {format_count(quotes.given, 'quote')} from {model_name}, "
        f"{_format_count_with_verb(quotes.invented_count)} not in the contract"
    )
    if len(quotes_by_model) > 1:
        text += ", which is the highest share"
    if quotes.inexact_count:
        text += f". Another {_format_count_with_verb(quotes.inexact_count)} true but inexact"
    return f"{text}."


def _format_count_with_verb(count: int) -> str:
    return "1 is" if count == 1 else f"{count:,} are"


def _build_quotes_table(quotes_by_model: Mapping[str, QuoteResult]) -> TableBlock | None:
    rows: list[RowByHeading] = [
        {
            "Model": model_name,
            "Quotes": make_number_cell(quotes.given or None),
            "Found": make_estimate_cell(quotes.found),
            "Inexact": make_estimate_cell(quotes.inexact),
            "Invented": make_estimate_cell(quotes.invented),
            "Precision": make_estimate_cell(quotes.precision),
            "Recall": make_estimate_cell(quotes.recall),
            "Correct label, wrong passage": make_estimate_cell(quotes.wrong_passage),
        }
        for model_name, quotes in quotes_by_model.items()
    ]
    caption = (
        "Found quotes are in the contract word for word. Inexact ones are there too, but are cut "
        "mid-word, have an ellipsis or have added punctuation. The rest are invented."
    )
    if any(quotes.recall.value is not None for quotes in quotes_by_model.values()):
        caption += " Precision and recall count sentences against the gold evidence."
    return build_table(
        rows,
        name="quotes",
        title="Quoted passages",
        caption=caption,
        visibility=TableVisibility.EXPANDED,
    )
