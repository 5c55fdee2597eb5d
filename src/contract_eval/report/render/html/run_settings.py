"""The data of the page's Method section: the settings needed to reproduce a run."""

import json
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from contract_eval.analysis.formatting import (
    format_count,
    format_decimal,
    format_list,
    format_seconds,
)
from contract_eval.analysis.results import AnalysisResults, ModelResult
from contract_eval.report.display_text import format_timestamp, get_display_names
from contract_eval.store.manifest import Invocation

_COST_BASIS_NAMES = {
    "reported": "the provider's figures",
    "listed": "list prices",
    "rental": "GPU rental",
}


def describe_model(model: ModelResult) -> dict[str, str]:
    """Return the non-empty settings of `model` as text, keyed by their display names."""
    setup = model.setup
    plans = [
        f"{design}: {format_count(summary.contracts, 'contract')}, "
        f"{format_count(summary.repeats, 'repeat')}, "
        f"{format_count(summary.progress.planned, 'trial')}"
        for design, summary in model.designs.items()
    ]
    versions = [f"{version} ({count:,})" for version, count in setup.versions.items()]
    cost_bases = [_COST_BASIS_NAMES.get(basis, basis) for basis in model.cost.bases]
    descriptions = {
        "Provider": setup.provider,
        "Model id": setup.id,
        "Answered as": ", ".join(versions),
        "Base URL": setup.base_url or "",
        "Settings": _format_assignments(setup.settings),
        "Prices, USD": _describe_prices(model),
        "Cost from": format_list(cost_bases),
        "Plan": "\n".join(plans),
        "Panel seeds": _format_assignments(setup.seeds),
    }
    return {name: text for name, text in descriptions.items() if text}


def _describe_prices(model: ModelResult) -> str:
    prices = model.setup.prices
    if prices is None:
        return ""
    price_fields = msgspec.to_builtins(prices)
    for name in ("service_tiers", "batch", "geo_multipliers"):  # long, and rarely used
        price_fields.pop(name, None)
    unit_suffix = " (per million tokens)" if prices.per_hour is None else ""
    return _format_assignments(price_fields) + unit_suffix


def _format_assignments(values: Mapping[str, object]) -> str:
    return ", ".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()
    )


def describe_invocation(invocation: Invocation) -> str:
    """Return the start time, duration, version and limits of `invocation` in one line."""
    duration = invocation.seconds
    phrases = [
        format_timestamp(invocation.started),
        "unfinished" if duration is None else f"{format_seconds(duration)} s",
        f"contract-eval {invocation.version}",
        f"timeout {format_decimal(invocation.timeout)} s",
    ]
    if invocation.budget is not None:
        phrases.append(f"budget ${format_decimal(invocation.budget)}")
    if invocation.paper:
        phrases.append("the study's rules")
    for name, model in invocation.models.items():
        if model.rpm:
            phrases.append(f"{name} at {format_decimal(model.rpm)} requests a minute")
        if model.tpm:
            phrases.append(f"{name} at {format_decimal(model.tpm)} tokens a minute")
    return ", ".join(phrases)


def collect_prompts(results: AnalysisResults) -> dict[str, str]:
    """Return each distinct prompt in `results`, keyed by its design and the models that used it."""
    model_names_by_prompt: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, display_name in get_display_names(results).items():
        for design, prompt in results.models[name].setup.prompts.items():
            if prompt:
                model_names_by_prompt[design, prompt].append(display_name)

    prompts_by_title = {}
    for (design, prompt), model_names in model_names_by_prompt.items():
        is_shared_by_all = len(model_names) == len(results.models)
        models = "every model" if is_shared_by_all else format_list(model_names)
        prompts_by_title[f"{design}, for {models}"] = prompt
    return prompts_by_title
