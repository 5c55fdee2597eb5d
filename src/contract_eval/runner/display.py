"""Terminal output of a run's forecast and progress."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from contract_eval.analysis.formatting import format_count, format_model_name
from contract_eval.data.source_files import describe_source_files
from contract_eval.engine.progress import ProgressCounters, display_progress
from contract_eval.engine.stderr import get_safe_stderr
from contract_eval.report.render.json_output import serialize_results
from contract_eval.report.render.terminal import make_literal_text
from contract_eval.runner.model_runner import ModelRunner, ModelState
from contract_eval.runner.plan.forecast import Forecast, ModelForecast


def show_forecast(
    forecast: Forecast, file: TextIO | None = None, max_listed_contracts: int | None = 5
) -> None:
    """Print a forecast as a table, followed by its totals and warnings.

    Args:
        forecast: The forecast.
        file: Where to print it. The default is standard error.
        max_listed_contracts: How many oversized contracts to list per model, or None for all.
    """
    table = _create_table("model", "requests", "reused", "tokens in", "tokens out", "est. USD")
    for model_name, model in forecast.models.items():
        counts = (model.requests, model.reused, model.input_tokens, model.output_tokens)
        table.add_row(
            _format_model_label(model_name, is_simulated=model.simulated),
            *(f"{count:,}" for count in counts),
            "unknown" if model.cost is None else f"{model.cost:,.4f}",
        )
    warnings = [*_describe_chain(forecast), *forecast.notes]
    warnings += [f"Not used: the column {column}." for column in forecast.unused_columns]
    warnings += describe_source_files(forecast.files, max_listed_contracts)
    for model_name, model in forecast.models.items():
        warnings += _iter_model_warnings(model_name, model, max_listed_contracts)
    console = Console(file=file or get_safe_stderr(), highlight=False)
    console.print(table, _format_totals(forecast), *map(make_literal_text, warnings), "", sep="\n")


def _format_totals(forecast: Forecast) -> str:
    qualifier = "At least " if forecast.at_least else ""
    sentences = [f"{qualifier}{format_count(forecast.requests, 'request')} to send."]
    if any(model.cost is not None and not model.simulated for model in forecast.models.values()):
        sentences.append(f"About {forecast.cost:,.2f} USD where prices are known.")
    if forecast.budget is not None:
        sentences.append(
            f"Budget {forecast.budget:g} USD, of which {forecast.spent:,.4f} is spent."
        )
    if forecast.held:
        sentences.append(f"{forecast.held:,.4f} USD is held for requests whose cost is unknown.")
    return " ".join(sentences)


def _describe_chain(forecast: Forecast) -> Iterator[str]:
    """Yield the lines on what earlier runs supply, and on what they have cost."""
    if not forecast.ancestors:
        return
    models = forecast.models.values()
    unit = "USD (simulated costs included)" if any(model.simulated for model in models) else "USD"
    if reused_count := sum(model.reused_from_run for model in models):
        reused_usd = sum(model.reused_cost for model in models)
        cost_clause = f", at no cost here (originally {reused_usd:,.4f} USD)" if reused_usd else ""
        parent_name = Path(forecast.ancestors[-1].path).name
        yield f"Reused from {parent_name}: {format_count(reused_count, 'answer')}{cost_clause}."
    unpriced_count = sum(ancestor.unpriced_count for ancestor in forecast.ancestors)
    unpriced_clause = f", and {format_count(unpriced_count, 'attempt')} of unknown cost"
    yield (
        f"This chain of {len(forecast.ancestors) + 1} runs has cost {forecast.chain_spent:,.4f} "
        f"{unit} so far{unpriced_clause if unpriced_count else ''}."
    )


def _iter_model_warnings(
    name: str, model: ModelForecast, max_listed_contracts: int | None
) -> Iterator[str]:
    if model.batch:
        saving_clause = f", which saves about {model.saving:,.4f} USD" if model.saving else ""
        yield f"{name} goes by batch{saving_clause}. That can take a day for each design."
    elif model.batch is False:
        yield f"{name} has no batch API, and is sent as usual."
    if model.in_batches:
        yield f"{model.in_batches:,} of {name}'s requests are in batch jobs, to be collected."
    if model.too_large:
        yield f"{format_count(len(model.too_large), 'contract')} will not fit {name}:"
    for contract_id, reason in islice(model.too_large.items(), max_listed_contracts):
        yield f"  {contract_id}: {reason}"
    if max_listed_contracts and len(model.too_large) > max_listed_contracts:
        yield "  and more, which --dry-run lists"


def show_dry_run(forecast: Forecast, *, requests: bool, as_json: bool) -> None:
    """Print the result of a dry run to standard output.

    Args:
        forecast: The forecast. Its sample requests are removed unless `requests` is set.
        requests: Whether to print the first request of each condition.
        as_json: Whether to print JSON instead of text.
    """
    if not requests:
        for model in forecast.models.values():
            model.first_requests = {}
    if as_json:
        print(serialize_results(forecast))
        return
    show_forecast(forecast, sys.stdout, max_listed_contracts=None)
    for model_name, model in forecast.models.items():
        label = _format_model_label(model_name, is_simulated=model.simulated)
        for condition, request in model.first_requests.items():
            print(f"# {label}, {condition}\n{request}\n")


def display_model_progress(
    runners: Sequence[ModelRunner], *, quiet: bool
) -> AbstractAsyncContextManager[None]:
    """Return a context that displays the progress of `runners`, unless `quiet` is set."""
    if quiet:
        return nullcontext()
    return display_progress(
        partial(_format_progress_line, runners), partial(_render_progress_table, runners)
    )


def _render_progress_table(runners: Sequence[ModelRunner], elapsed_seconds: float) -> Table:
    table = _create_table("model", "", "done", "per s", "USD", "held", "failed", "left", "state")
    for runner in runners:
        client = runner.client
        progress = runner.progress
        text = progress.format_values(elapsed_seconds)
        table.add_row(
            _format_model_label(client.name, is_simulated=client.manifest_entry.simulated),
            ProgressBar(progress.planned_count or None, progress.answer_count, width=10),
            text.completed_count,
            text.rate,
            text.spent_usd if client.prices or progress.spent_usd else "?",
            f"{progress.held_usd:.4f}" if progress.held_usd else "",
            text.failure_count,
            text.remaining_time if runner.status is ModelState.WORKING else "",
            "done" if progress.is_complete else runner.status,
        )
    return table


def _format_progress_line(runners: Sequence[ModelRunner], elapsed_seconds: float) -> str:
    total = ProgressCounters.from_sum(runner.progress for runner in runners)
    model_statuses = [
        f"{make_literal_text(runner.client.name)}: {runner.status}"
        for runner in runners
        if runner.status is not ModelState.WORKING and not runner.progress.is_complete
    ]
    return "; ".join([total.format_line(elapsed_seconds), *model_statuses])


def _create_table(label_heading: str, *value_headings: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    table.add_column(label_heading, overflow="fold")
    for heading in value_headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _format_model_label(model_name: str, *, is_simulated: bool) -> Text:
    return make_literal_text(format_model_name(model_name, is_simulated))
