"""Loading of sources into answer matrices, in a single pass over their attempts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from itertools import groupby, islice
from operator import itemgetter

from contract_eval.analysis.inputs.answer_matrix import AnswerMatrix
from contract_eval.analysis.inputs.audit_correction import attach_audit
from contract_eval.analysis.inputs.design_answers import DesignAnswers, DesignAnswersBuilder
from contract_eval.analysis.inputs.manifest_merge import merge_data, merge_models
from contract_eval.analysis.inputs.matrix_layout import AnswerScope, MatrixLayout
from contract_eval.analysis.inputs.selection_bias import detect_selection_bias
from contract_eval.data.files import Paths
from contract_eval.designs import Baseline
from contract_eval.engine.process import raise_gc_threshold
from contract_eval.errors import InputError
from contract_eval.stats.bootstrap import Bootstrap
from contract_eval.store.audit_sample import AuditSample, find_audit_sample
from contract_eval.store.label_overrides import MissCosts, apply_label_overrides
from contract_eval.store.label_sample import (
    LabelSample,
    find_label_sample,
    is_labelled_by_contract,
)
from contract_eval.store.manifest import DataEntry, Invocation, ModelEntry, ModelInvocation
from contract_eval.store.outcomes import DesignOutcomes, ModelOutcomes, OutcomeAggregator
from contract_eval.store.records import Attempt
from contract_eval.store.sheet_orders import attach_sheet_orders, list_sampling_orders
from contract_eval.store.source import Source
from contract_eval.store.source_loader import SourceLike, open_sources

_BATCH_SIZE = 256  # attempts; small enough for a batch to stay in the CPU cache


@dataclass(frozen=True)
class ModelInput:
    """Everything recorded for one model.

    Attributes:
        entry: The model's manifest entry, merged over the sources.
        source_indexes: The indexes of the sources that contain the model.
        invocations: The invocations that ran the model, each with its entry for the model.
        outcomes: The outcomes of its trials.
        designs: Its answers, for each design that has at least one trial.
    """

    entry: ModelEntry
    source_indexes: list[int]
    invocations: list[tuple[Invocation, ModelInvocation]]
    outcomes: ModelOutcomes
    designs: dict[str, DesignAnswers]

    @property
    def unsettled_request_count(self) -> int:
        """Requests that were in flight when the process was killed, and may have been billed."""
        return sum(model_invocation.unsettled_requests for _, model_invocation in self.invocations)

    def has_pending_trials(self, design: str) -> bool:
        """Return whether any of the model's trials in `design` is unanswered."""
        return design in self.designs and self.designs[design].outcomes.pending_count > 0

    def get_matrix(self, design: str) -> AnswerMatrix | None:
        """Return the answer matrix of `design`, or None if none of its trials is answered."""
        answers = self.designs.get(design)
        return answers.matrix if answers and answers.outcomes.answered_count else None


@dataclass(frozen=True, kw_only=True)
class AnalysisInput:
    """Everything that a report is computed from.

    Attributes:
        sources: The run directories and predictions files, without duplicates.
        data: Their merged contracts, checklists and gold labels.
        models: Their merged models, by name.
        paper: Whether the published study's scoring and interval rules apply.
        sample: The sampling design of the gold labels, if they are a sample.
        has_selection_bias: Whether the labelled decisions may have been chosen because of the
            models' answers, so that scores do not generalize to the unlabelled ones.
        audit: The audit of the gold labels, if one has begun. The study's rules ignore it.
        overridden_label_count: The number of gold labels that label files changed.
        label_warnings: Sentences on label files that are blank, or whose rows apply to no decision.
    """

    sources: list[Source]
    data: DataEntry
    models: dict[str, ModelInput]
    paper: bool
    sample: LabelSample | None
    has_selection_bias: bool
    audit: AuditSample | None
    overridden_label_count: int
    label_warnings: list[str]


def load_analysis_input(
    sources: Sequence[SourceLike],
    *,
    labels: Paths | None,
    paper: bool | None,
    miss_costs: MissCosts | None = None,
) -> AnalysisInput:
    """Open and merge `sources`, and build every model's answer matrices.

    Args:
        sources: Run directories, predictions files, or sources that are already open.
        labels: Files of gold labels that override and extend the stored ones.
        paper: Whether to apply the published study's rules. None applies them if every source
            was recorded with them.
        miss_costs: Costs by gold label that override and extend the stored ones.

    Raises:
        InputError: `sources` is empty, or a source is unreadable or conflicts with another.
    """
    if not sources:
        raise InputError("there is nothing to report on: give a run or a predictions.jsonl file")
    sources_by_path = {source.path.resolve(): source for source in open_sources(sources)}
    unique_sources = list(sources_by_path.values())
    if paper is None:
        paper = all(source.manifest.paper for source in unique_sources)
    data = merge_data(unique_sources)
    entries = merge_models(unique_sources)
    overridden = apply_label_overrides(data, labels, miss_costs)
    data = overridden.data
    unique_sources[0] = attach_sheet_orders(unique_sources[0], overridden.sample_rows)
    models = load_model_inputs(unique_sources, data, entries, paper=paper)

    sample = find_label_sample(unique_sources, data)
    if sample:
        _apply_label_sample(models, data, sample)
        has_selection_bias = not sample.is_representative
    else:
        is_post_hoc = labels is not None or any(map(_has_review_labels, unique_sources))
        has_selection_bias = (
            is_post_hoc and not is_labelled_by_contract(data)
        ) or detect_selection_bias(list_baseline_matrices(models))
    audit = None if paper else find_audit_sample(unique_sources, data)
    if audit:
        _apply_audit(models, audit)
    return AnalysisInput(
        sources=unique_sources,
        data=data,
        models=models,
        paper=paper,
        sample=sample,
        has_selection_bias=has_selection_bias,
        audit=audit,
        overridden_label_count=overridden.overridden_count,
        label_warnings=overridden.warnings,
    )


def load_model_inputs(
    sources: Sequence[Source],
    data: DataEntry,
    entries: Mapping[str, ModelEntry],
    *,
    paper: bool,
    scope: AnswerScope = AnswerScope.SCORED,
) -> dict[str, ModelInput]:
    """Read the attempts of `sources` once, and build the answer matrices of some models.

    Args:
        sources: Open sources. Where several answer one trial, the first counts.
        data: The contracts and the gold labels to score against.
        entries: The models to load, by name.
        paper: Whether to apply the published study's rules, under which a reply that needed
            unwrapping is invalid.
        scope: Which labels of each reply the matrices hold.

    Raises:
        InputError: A recorded answer does not match the stored hypotheses and labels.
    """
    with raise_gc_threshold(0):  # reading allocates millions of objects, and no reference cycles
        aggregator = OutcomeAggregator(sources, data, entries)
        builders = _create_builders(aggregator, data, scope)
        try:
            _read_attempts(aggregator, builders, paper=paper)
        except KeyError as error:
            raise InputError(
                f"{sources[0].path}: an answer does not fit the stored hypotheses and labels at "
                f"{error}; restore the files from a copy"
            ) from None
        resampler = lru_cache(maxsize=4)(partial(Bootstrap, paper_mode=paper))
        models = {}
        for name, entry in entries.items():
            model = _create_model_input(name, entry, sources, aggregator.models[name])
            model_builders = {
                design: builders.pop(outcomes)
                for design, outcomes in model.outcomes.designs.items()
                if outcomes in builders
            }
            for design, builder in model_builders.items():
                unsettled_count = model.unsettled_request_count
                if design == Baseline.name and len(model.source_indexes) == 1:
                    unsettled_count = _count_unsettled_baseline_requests(
                        name, sources[model.source_indexes[0]], model_builders
                    )
                model.designs[design] = builder.build(resampler, unsettled_count)
            models[name] = model
        return models


def list_baseline_matrices(models: Mapping[str, ModelInput]) -> list[AnswerMatrix]:
    """Return the baseline matrix of each of `models` that has a baseline answer."""
    matrices = (model.get_matrix(Baseline.name) for model in models.values())
    return [matrix for matrix in matrices if matrix]


def _apply_label_sample(
    models: Mapping[str, ModelInput], data: DataEntry, sample: LabelSample
) -> None:
    for model in models.values():
        for design, answers in model.designs.items():
            if answers.outcomes.answered_count:
                matrix = answers.matrix.with_gold_labels(data, sample)
                model.designs[design] = replace(answers, matrix=matrix)


def _apply_audit(models: Mapping[str, ModelInput], audit: AuditSample) -> None:
    """Attach `audit` to each baseline. The panels of other designs hold too few checked labels."""
    for model in models.values():
        if matrix := model.get_matrix(Baseline.name):
            answers = model.designs[Baseline.name]
            model.designs[Baseline.name] = replace(answers, matrix=attach_audit(matrix, audit))


def _has_review_labels(source: Source) -> bool:
    """Return whether `source` has gold labels that were assigned after its answers were known."""
    contracts = source.manifest.data.contracts
    return any(
        entry.contract in contracts and entry.hypothesis in contracts[entry.contract].gold
        for order in list_sampling_orders([source])
        for entry in order.entries
    )


def _create_builders(
    aggregator: OutcomeAggregator, data: DataEntry, scope: AnswerScope
) -> dict[DesignOutcomes, DesignAnswersBuilder]:
    """Create a builder for each model and design that has at least one trial."""
    get_layout = cache(partial(MatrixLayout, data=data, scope=scope))
    builders = {
        outcomes: DesignAnswersBuilder(
            outcomes, get_layout(outcomes.index), is_baseline=design == Baseline.name
        )
        for model in aggregator.models.values()
        for design, outcomes in model.designs.items()
        if outcomes.state
    }
    get_layout.cache_clear()
    return builders


def _read_attempts(
    aggregator: OutcomeAggregator,
    builders: Mapping[DesignOutcomes, DesignAnswersBuilder],
    *,
    paper: bool,
) -> None:
    """Pass every attempt to its builder, in batches that NumPy can process efficiently."""
    batches: dict[DesignOutcomes, list[tuple[DesignOutcomes, int, Attempt]]] = defaultdict(list)
    attempts = aggregator.read_attempts(paper=paper)
    while chunk := list(islice(attempts, _BATCH_SIZE)):
        for outcomes, consecutive_attempts in groupby(chunk, itemgetter(0)):
            batch = batches[outcomes]
            batch.extend(consecutive_attempts)
            if len(batch) >= _BATCH_SIZE:
                builders[outcomes].add_batch(batches.pop(outcomes))
    for outcomes, batch in batches.items():
        builders[outcomes].add_batch(batch)


def _create_model_input(
    name: str, entry: ModelEntry, sources: Sequence[Source], outcomes: ModelOutcomes
) -> ModelInput:
    """Create the `ModelInput` of the model `name`, with `designs` still empty."""
    source_indexes = [
        index for index, source in enumerate(sources) if name in source.manifest.models
    ]
    invocations = [
        (invocation, invocation.models[name])
        for index in source_indexes
        for invocation in sources[index].manifest.sittings
        if name in invocation.models
    ]
    return ModelInput(entry, source_indexes, invocations, outcomes, designs={})


def _count_unsettled_baseline_requests(
    model_name: str, source: Source, builders: Mapping[str, DesignAnswersBuilder]
) -> int:
    """Count the unsettled requests in `source` that may belong to a model's baseline.

    A model's baseline finishes before its other designs start, so an invocation that sent any
    request of another design left no baseline request unsettled.
    """
    invocations_past_baseline = {
        index
        for design, builder in builders.items()
        if design != Baseline.name
        for index in builder.totals.invocation_indexes
    }
    return sum(
        invocation.models[model_name].unsettled_requests
        for index, invocation in enumerate(source.manifest.sittings)
        if model_name in invocation.models and index not in invocations_past_baseline
    )
