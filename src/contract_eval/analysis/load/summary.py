"""Computation of a load test's results from its run directory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from contract_eval.analysis.formatting import format_count, format_list, format_percent
from contract_eval.analysis.load.client_limits import has_material_lag
from contract_eval.analysis.load.curve import combine_band_curves, summarize_curve
from contract_eval.analysis.load.levels import measure_level
from contract_eval.analysis.load.results import LevelResult, LoadResults, ModelLoadResult
from contract_eval.analysis.load.search import choose_next_rate
from contract_eval.analysis.metrics.resources import build_cost
from contract_eval.analysis.recommendation.notes import iter_simulation_notes
from contract_eval.analysis.results import Cost, Note
from contract_eval.designs.load import LengthBand, LoadDesign
from contract_eval.errors import InputError
from contract_eval.store.manifest import LoadEntry, Manifest
from contract_eval.store.source import Source
from contract_eval.store.trial_outcomes import TrialOutcome, read_trial_outcomes

# An open-loop window shorter than this multiple of the median latency may hide a growing queue.
_MIN_WINDOW_LATENCY_RATIO = 2

# Keyed by invocation index and condition name, and in the order of sending.
_OutcomesByLevel = Mapping[tuple[int, str], Sequence[TrialOutcome]]


def summarize_load(source: Source) -> LoadResults:
    """Compute the results of the load test that is recorded in `source`.

    Raises:
        InputError: `source` is not a load test.
    """
    manifest = source.manifest
    load = manifest.load
    if load is None:
        raise InputError(
            f"{source.path} holds no load test: pass a run directory that `load` wrote"
        )
    outcomes = read_trial_outcomes(source)
    models = {
        name: _summarize_model(manifest, load, name, outcomes[name]) for name in manifest.models
    }
    missing_counts = {
        name: len(load.get_missing_levels(name) or list(iter_next_probes(load.recipe, model)))
        for name, model in models.items()
    }
    return LoadResults(
        complete=not any(missing_counts.values()),
        notes=(
            *_iter_incomplete_notes(manifest, missing_counts),
            *_iter_measurement_notes(load, models),
        ),
        data=manifest.data.name,
        recipe=load.recipe,
        models=models,
        started=manifest.sittings[0].started if manifest.sittings else None,
    )


def iter_next_probes(
    recipe: LoadDesign, model: ModelLoadResult
) -> Iterator[tuple[LengthBand | None, float]]:
    """Yield the band and the next rate of each of the `model`'s unfinished searches in `recipe`."""
    if not recipe.search:
        return
    for curve in model.by_length or [model]:
        # A level that was measured during an outage says nothing about its rate.
        answered_levels = [level for level in curve.levels if level.level != curve.dead_at]
        if rate := choose_next_rate(answered_levels, recipe.levels):
            yield curve.characters, rate


def _summarize_model(
    manifest: Manifest, load: LoadEntry, name: str, outcomes: Sequence[TrialOutcome]
) -> ModelLoadResult:
    outcomes_by_level = defaultdict(list)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.trial.repeat):
        outcomes_by_level[outcome.trial.part, outcome.trial.condition].append(outcome)
    curves = [
        _summarize_band(manifest, load, name, band, outcomes_by_level)
        for band in load.recipe.effective_bands
    ]
    unsettled_count = sum(
        invocation.models[name].unsettled_requests
        for invocation in manifest.sittings
        if name in invocation.models
    )
    total_cost = _sum_costs(outcomes, unsettled_count)
    if load.recipe.bands:
        return combine_band_curves(curves, total_cost)
    return replace(curves[0], cost=total_cost)


def _summarize_band(
    manifest: Manifest,
    load: LoadEntry,
    name: str,
    band: LengthBand | None,
    outcomes_by_level: _OutcomesByLevel,
) -> ModelLoadResult:
    entries = [entry for entry in load.levels if entry.model == name and entry.band == band]
    levels = []
    failed_level = None
    band_outcomes: list[TrialOutcome] = []
    for entry in sorted(entries, key=lambda entry: entry.value):
        condition = load.recipe.get_condition_name(entry.value, band)
        outcomes = outcomes_by_level.get((entry.invocation_index, condition), ())
        band_outcomes += outcomes
        attempts = [outcome.attempt for outcome in outcomes if outcome.attempt]
        level = measure_level(manifest.data, load.recipe, entry, attempts)
        levels.append(level)
        if entry.failed and failed_level is None:
            failed_level = level
    curve = summarize_curve(
        load.recipe,
        levels,
        failed_level,
        cost=_sum_costs(band_outcomes),
        simulated=manifest.models[name].simulated,
    )
    return replace(curve, characters=band)


def _sum_costs(outcomes: Sequence[TrialOutcome], unsettled_count: int = 0) -> Cost:
    """Sum the cost of `outcomes`. `unsettled_count` requests that a kill lost have unknown cost."""
    known_cost = math.fsum(outcome.cost or 0 for outcome in outcomes)
    unknown_count = sum(outcome.unpriced_count for outcome in outcomes) + unsettled_count
    cost_bases = (outcome.attempt.cost_basis for outcome in outcomes if outcome.attempt)
    return build_cost(known_cost, unknown_count, cost_bases)


def _iter_incomplete_notes(manifest: Manifest, missing_counts: Mapping[str, int]) -> Iterator[Note]:
    for name, missing_count in missing_counts.items():
        if not missing_count:
            continue
        stop_messages = [
            invocation.models[name].stopped
            for invocation in manifest.sittings
            if name in invocation.models
        ]
        reason = f" ({stop_messages[-1]})" if stop_messages and stop_messages[-1] else ""
        yield Note(
            "incomplete",
            f"Incomplete: {name} lacks {format_count(missing_count, 'level')}{reason}. "
            "The same `load` command goes on.",
            model=name,
        )


def _iter_measurement_notes(
    load: LoadEntry, models: Mapping[str, ModelLoadResult]
) -> Iterator[Note]:
    yield from iter_simulation_notes([name for name, model in models.items() if model.simulated])
    for name, model in models.items():
        if client_limited_levels := [level.level for level in model.levels if level.client_limited]:
            yield Note(
                "client_limited",
                f"{name}: at {_format_levels(client_limited_levels)} the client, not the service, "
                "was the limit, and its delay is in the times.",
                model=name,
            )
        elif lagging_levels := list(filter(has_material_lag, model.levels)):
            yield Note(
                "client_limited",
                f"{name}: at {_format_levels([level.level for level in lagging_levels])} the "
                "times include the client's own lag, with a p99 of up to "
                f"{max(level.client_lag for level in lagging_levels) * 1e3:,.0f} ms.",
                model=name,
            )
        if short_levels := _find_short_levels(load, name, model):
            yield Note(
                "short_window",
                f"{name}: at {_format_levels(short_levels)} the window was short for so slow a "
                "service, and may hide its limit. Give --seconds of three latencies or more, and a "
                "budget that covers them.",
                model=name,
            )
        cached_fraction = max((level.cached_share or 0 for level in model.levels), default=0)
        if cached_fraction and not load.recipe.defeat_cache:
            yield Note(
                "cached",
                f"{name}: up to {format_percent(cached_fraction)} of input tokens came from a "
                "cache, which flatters time and cost. --defeat-cache avoids that.",
                model=name,
            )


def _find_short_levels(load: LoadEntry, name: str, model: ModelLoadResult) -> list[float]:
    """Return the levels whose measurement window may have been too short to show saturation."""
    short_levels = [
        entry.value for entry in load.levels if entry.model == name and entry.ended_early
    ]
    if not load.recipe.is_closed_loop:
        short_levels += [level.level for level in model.levels if _has_short_window(level)]
    return short_levels


def _has_short_window(level: LevelResult) -> bool:
    if level.queue_growth or level.expired.value or level.client_limited:
        return False  # The level showed a limit, so its window hid nothing.
    return (level.seconds or 0) < _MIN_WINDOW_LATENCY_RATIO * (level.latency_p50.value or 0)


def _format_levels(levels: Sequence[float]) -> str:
    return format_list([f"{level:,g}" for level in sorted(set(levels))])
