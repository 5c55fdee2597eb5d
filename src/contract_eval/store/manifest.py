"""The schema of `study.json`, the manifest of a run directory."""

from itertools import product
from typing import Any

import msgspec

from contract_eval.data.dataset import (
    DEFAULT_PLAYBOOK_ENTRY,
    EvidenceSpans,
    Playbook,
    collect_allowed_labels,
    get_allowed_labels,
)
from contract_eval.data.source_files import SourceFiles
from contract_eval.designs import DESIGNS, Plan
from contract_eval.designs.enumerated import EnumeratedDesign
from contract_eval.designs.load import LengthBand, LoadDesign
from contract_eval.providers.pricing import Prices
from contract_eval.stops import StopReason

FORMAT_VERSION = 2


class ContractEntry(msgspec.Struct, omit_defaults=True):
    """A contract without its text.

    Attributes:
        sha256: The hash of the text. Imported results may lack it.
        catalog: An index into `DataEntry.catalogs`.
        gold: Gold labels by hypothesis id.
        playbook: An index into `DataEntry.playbooks`, or None if the contract has no playbook.
        evidence: The character spans that support each gold label. Stored only if a model may
            return quotes.
        sentences: The character offset at which each sentence starts. Stored with `evidence`.
    """

    sha256: str | None
    catalog: int
    gold: dict[str, str]
    playbook: int | None = None
    evidence: EvidenceSpans = {}
    sentences: tuple[int, ...] = ()


class DataEntry(msgspec.Struct, omit_defaults=True):
    """A dataset without contract text.

    Attributes:
        name: The dataset's name.
        labels: The label set, as descriptions by label.
        catalogs: Each distinct checklist, as hypothesis texts by id.
        contracts: The contracts by id.
        playbooks: Each distinct playbook: options, guidance and weight by hypothesis id.
        miss_costs: The cost of a false negative, by gold label. The default is 1.
        source: The location that the contracts were loaded from.
        files: How the files at `source` were selected and read.
        hidden_contracts: The contracts outside the split that is being read, without gold labels.
            A label file may name them. They are never stored.
    """

    name: str
    labels: dict[str, str]
    catalogs: list[dict[str, str]]
    contracts: dict[str, ContractEntry]
    playbooks: list[Playbook] = []
    miss_costs: dict[str, float] = {}
    source: str | None = None
    files: SourceFiles = SourceFiles()
    hidden_contracts: dict[str, ContractEntry] = {}

    def get_hypotheses(self, contract_id: str) -> dict[str, str]:
        """Return the checklist of `contract_id`, as hypothesis texts by id."""
        return self.catalogs[self.contracts[contract_id].catalog]

    def get_playbook(self, contract_id: str) -> Playbook:
        """Return the playbook of `contract_id`, which is empty if it has none."""
        playbook_index = self.contracts[contract_id].playbook
        return {} if playbook_index is None else self.playbooks[playbook_index]

    def get_allowed_labels(self, contract_id: str, hypothesis_id: str) -> frozenset[str]:
        """Return the labels that are valid answers to `hypothesis_id` for `contract_id`."""
        playbook = self.get_playbook(contract_id)
        return frozenset(get_allowed_labels(playbook, hypothesis_id, self.labels))

    def get_all_labels(self) -> dict[str, str]:
        """Return every label that some hypothesis allows, from the label set or its own options."""
        if not self.playbooks:
            return self.labels
        # One contract is enough to represent each combination of checklist and playbook.
        representatives = {
            (contract.catalog, contract.playbook): contract_id
            for contract_id, contract in self.contracts.items()
        }
        checklists = (
            (self.get_hypotheses(contract_id), self.get_playbook(contract_id))
            for contract_id in representatives.values()
        )
        return collect_allowed_labels(self.labels, checklists)

    def get_error_cost(self, contract_id: str, hypothesis_id: str, gold: str | None) -> float:
        """Return the loss of a wrong decision: its weight times the miss cost of its `gold` label.

        The loss is 0 if `gold` is None.
        """
        weight = self.get_playbook(contract_id).get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY).weight
        return weight * self.miss_costs.get(gold, 1.0) if gold else 0.0

    def has_costs(self) -> bool:
        """Return whether any miss cost or hypothesis weight differs from 1."""
        if any(cost != 1 for cost in self.miss_costs.values()):
            return True
        if not self.playbooks:
            return False
        playbook_indexes = {contract.playbook for contract in self.contracts.values()}
        return any(
            entry.weight != 1
            for playbook_index in playbook_indexes
            if playbook_index is not None
            for entry in self.playbooks[playbook_index].values()
        )


class InternTable:
    """Deduplicates dicts into a list, so that each one can be referred to by its index."""

    def __init__(self, entries: list[dict[str, Any]]) -> None:
        """Index `entries`, a list that `get_or_add` extends in place."""
        self._entries = entries
        self._indexes = {tuple(entry.items()): index for index, entry in enumerate(entries)}

    def get_or_add(self, entry: dict[str, Any]) -> int:
        """Return the index of `entry`, and append it if it is new. Key order is significant."""
        index = self._indexes.setdefault(tuple(entry.items()), len(self._entries))
        if index == len(self._entries):
            self._entries.append(entry)
        return index


class DesignEntry(msgspec.Struct, omit_defaults=True):
    """The work that is planned for one model in one design.

    Attributes:
        plan: The plan from which the design generates its trials.
        trials: The number of planned trials.
        prompt: The instructions that the model receives. Imported results lack them.
        listed: The enumerated trials of a custom design.
        removed: The panel entries of the contracts that left the data with trials pending. They
            are not in `plan`, so they are neither scored nor waited for.
        removed_trials: The number of their trials, which `trials` excludes.
    """

    plan: Plan
    trials: int
    prompt: str | None = None
    listed: EnumeratedDesign | None = None
    removed: dict[str, tuple[str, ...]] = {}
    removed_trials: int = 0

    def restore_removed(self) -> DesignEntry:
        """Return a copy of this entry whose plan includes the `removed` contracts."""
        plan = msgspec.structs.replace(self.plan, panel=self.plan.panel | self.removed)
        return DesignEntry(plan, self.trials + self.removed_trials, self.prompt, self.listed)

    def is_built_in(self, design_name: str) -> bool:
        """Return whether this entry, stored under `design_name`, is of a built-in design."""
        return design_name in DESIGNS and self.listed is None

    def has_trial_list(self) -> bool:
        """Return whether this entry enumerates its trials."""
        return bool(self.listed and self.listed.lists)


class PromptVariant(msgspec.Struct, frozen=True):
    """A cell in the grid of models by prompts.

    Attributes:
        model: The name that the model would have with a single prompt.
        prompt: The prompt's name.
    """

    model: str
    prompt: str

    @property
    def name(self) -> str:
        """The variant's name in the run."""
        return f"{self.model}@{self.prompt}"


class ModelEntry(msgspec.Struct, kw_only=True):
    """A model's configuration and planned work.

    `provider`, `id`, `settings` and the designs' prompts determine the content of its requests.

    Attributes:
        provider: The provider's name.
        id: The model's id at the provider.
        settings: The request settings, with secrets redacted.
        designs: The planned work by design name.
        base_url: The API's base URL, without credentials or query.
        prices: The prices, if known.
        simulated: Whether the responses come from the simulator.
        cap_raised_in: The index of the last invocation that raised `max_output_tokens`.
            Responses that were truncated in earlier invocations do not count as answers.
        variant: The model and the prompt that this entry combines, if the run has named prompts.
    """

    provider: str
    id: str
    settings: dict[str, Any] = {}
    designs: dict[str, DesignEntry] = {}
    base_url: str | None = None
    prices: Prices | None = None
    simulated: bool = False
    cap_raised_in: int = 0
    variant: PromptVariant | None = None

    def restore_removed(self) -> ModelEntry:
        """Return a copy of this entry whose plans include their removed contracts."""
        designs = {name: design.restore_removed() for name, design in self.designs.items()}
        return msgspec.structs.replace(self, designs=designs)


class ModelInvocation(msgspec.Struct, kw_only=True):
    """One model's limits and result in one invocation.

    Attributes:
        concurrency: The limit on requests in flight.
        peak_in_flight: The highest number of requests in flight. Unknown after a process kill.
        rpm: The configured limit on requests per minute.
        tpm: The configured limit on tokens per minute.
        prices: The prices that were in effect.
        stopped: Why the invocation ended with trials pending, as text.
        stop_reason: The same, as an enum member.
        unsettled_requests: The number of requests in flight when the process was killed. They
            may have been billed, and have no journal record.
        unsettled_usd: The estimated cost of those requests.
        digest: A hash of the model's endpoint and request encoding, or 0 if unknown.
    """

    concurrency: int
    peak_in_flight: int | None = None
    rpm: float | None = None
    tpm: float | None = None
    prices: Prices | None = None
    stopped: str | None = None
    stop_reason: StopReason | None = None
    unsettled_requests: int = 0
    unsettled_usd: float = 0.0
    digest: int = 0


class LoopLag(msgspec.Struct):
    """The client's event loop lag in seconds, which inflates the measured latencies."""

    p99: float
    worst: float


class Invocation(msgspec.Struct, kw_only=True):
    """One command or library call that sent requests.

    Attributes:
        started: Start time, in Unix seconds.
        seconds: The duration. Unknown after a process kill.
        version: The version of this library.
        paper: Whether the published study's rules applied.
        budget: The budget in USD.
        timeout: The timeout of each attempt, in seconds.
        models: Each model's limits and result, by name.
        loop_lag: The event loop lag over the whole invocation.
        reused: Whether it belongs to an earlier run. It is listed because it sent answers that
            this run reuses, and it describes the conditions under which they were measured.
    """

    started: float
    seconds: float | None = None
    version: str
    paper: bool = False
    budget: float | None = None
    timeout: float
    models: dict[str, ModelInvocation]
    loop_lag: LoopLag | None = None
    reused: bool = False


class LoadLevel(msgspec.Struct, kw_only=True):
    """One finished level of a load test.

    Its attempts are the journal records that have its invocation index and its condition.

    Attributes:
        model: The model's name.
        value: The concurrency (closed loop), or the arrivals per second (open loop).
        invocation_index: An index into `Manifest.sittings`.
        loop_lag: The event loop lag during this level.
        band: The range of contract lengths, if the test is split by length.
        warmup: The actual number of warm-up requests, or None for the design's number.
        ended_early: Whether the measurement window ended before it spanned enough latencies.
        failed: Whether no request was answered, for a reason other than overload. A resume
            measures such a level again.
    """

    model: str
    value: float
    invocation_index: int = msgspec.field(name="sitting")
    loop_lag: LoopLag
    band: LengthBand | None = None
    warmup: int | None = None
    ended_early: bool = msgspec.field(default=False, name="cut_short")
    failed: bool = msgspec.field(default=False, name="dead")


class LoadEntry(msgspec.Struct, kw_only=True):
    """The design of a load test, and the levels that have been measured."""

    recipe: LoadDesign
    levels: list[LoadLevel] = []

    def get_missing_levels(self, model_name: str) -> list[tuple[LengthBand | None, float]]:
        """Return each planned (band, level) at which `model_name` has not been measured."""
        measured_keys = {
            (level.band, level.value)
            for level in self.levels
            if level.model == model_name and not level.failed
        }
        planned_keys = product(self.recipe.effective_bands, self.recipe.levels)
        return [key for key in planned_keys if key not in measured_keys]


class Ancestor(msgspec.Struct, frozen=True):
    """An earlier run in a chain of runs that were each started with `from_run`.

    Attributes:
        path: The absolute path that the run had when it was read. It may no longer exist.
        spent_usd: The known cost of its own requests, excluding the answers that it reused.
        unpriced_count: The number of its own attempts whose cost is unknown.
        started: The start of its first own invocation, which identifies it after a move.
    """

    path: str
    spent_usd: float
    unpriced_count: int = 0
    started: float | None = None


class Manifest(msgspec.Struct, kw_only=True):
    """Everything about a run except its attempts. It contains no contract text and no secrets.

    Attributes:
        format_version: The version of the run directory's format.
        data: The dataset.
        models: The models by name.
        paper: Whether the published study's rules apply.
        sittings: The invocations that sent requests, oldest first.
        load: The load test, or None if the run is a study.
        holdout: The fraction of contracts that are held out, by a hash of their text.
        ancestors: The runs that this one descends from, oldest first.
        command: The command-line options that `run --from` takes as defaults, with absolute paths.
    """

    format_version: int = FORMAT_VERSION
    data: DataEntry
    models: dict[str, ModelEntry]
    paper: bool = False
    sittings: list[Invocation] = []
    load: LoadEntry | None = None
    holdout: float = 0.0
    ancestors: list[Ancestor] = []
    command: dict[str, Any] = {}
