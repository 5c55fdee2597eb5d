"""Aggregation of attempts into outcomes: each planned trial's state, cost and latency.

Resume, report, compare, review, export and load testing all derive their outcomes here.
"""

import math
from array import array
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Self

from contract_eval.causes import Cause
from contract_eval.designs import DESIGNS, Design, Reading, Trial
from contract_eval.designs.enumerated import EnumeratedDesign
from contract_eval.store.manifest import DataEntry, DesignEntry, ModelEntry
from contract_eval.store.records import Attempt
from contract_eval.store.source import Source
from contract_eval.store.trial_index import TrialIndex

# The values of `DesignOutcomes.state`. They are plain ints, for storage in a bytearray.
PENDING, INVALID, VALID = range(3)


class DesignOutcomes:
    """The outcomes of one model in one design, as arrays by trial index.

    Attributes:
        index: The mapping from trials to array indexes.
        planned_count: The number of planned trials.
        state: `PENDING`, `INVALID` or `VALID`.
        attempt_counts: The number of attempts.
        unpriced_counts: The number of attempts whose cost is unknown.
        usd: The total cost of the other attempts.
        latency: The seconds that the answer took, or that a timed-out attempt took if that was
            longer. NaN if unknown.
        fingerprint: The request fingerprint of the answer, or 0 if unknown.
        is_reused: 1 if the answer was copied from an earlier run, and otherwise 0.
        duplicate_answer_count: The number of answers to trials that already had one in the same
            source.
        shadowed_answers: Each answer that is ignored because an earlier source answered its trial,
            with the trial index.
    """

    def __init__(self, index: TrialIndex, planned_count: int) -> None:
        """Start with every trial of `index` pending."""
        self.index = index
        self.planned_count = planned_count
        trial_count = len(index)
        self.state = bytearray(trial_count)
        self.attempt_counts = array("I", [0]) * trial_count
        self.unpriced_counts = array("I", [0]) * trial_count
        self.usd = array("d", [0]) * trial_count
        self.latency = array("d", [math.nan]) * trial_count
        self.fingerprint = array("q", [0]) * trial_count
        self.is_reused = bytearray(trial_count)
        self.duplicate_answer_count = 0
        self.shadowed_answers: list[tuple[Attempt, int]] = []

    @property
    def answered_count(self) -> int:
        """The number of trials that have an answer, valid or invalid."""
        return len(self.state) - self.state.count(PENDING)

    @property
    def reused_count(self) -> int:
        """The number of trials whose answer was copied from an earlier run."""
        return self.is_reused.count(1)

    @property
    def pending_count(self) -> int:
        """The number of planned trials that have no answer."""
        return max(self.planned_count - self.answered_count, 0)

    def get_cost(self, trial_index: int) -> float | None:
        """Return the total USD of the attempts at `trial_index`, or None if nothing is known.

        The total is a lower bound if any attempt is unpriced.
        """
        usd = self.usd[trial_index]
        attempt_count = self.attempt_counts[trial_index]
        if not usd and (not attempt_count or self.unpriced_counts[trial_index]):
            return None
        # A floating-point sum of three or more terms depends on their order, unless it is rounded.
        return round(usd, 12) if attempt_count > 2 else usd

    def add(self, trial_index: int, attempt: Attempt) -> None:
        """Add `attempt` to the outcome at `trial_index`.

        Only the first answer counts. A later answer adds its cost, and is changed in place to an
        error with the cause `ANSWERED_TWICE`.
        """
        self.attempt_counts[trial_index] += 1
        if attempt.cost is None:
            self.unpriced_counts[trial_index] += 1
        else:
            self.usd[trial_index] += attempt.cost
        status = attempt.status
        if status == "error":
            if attempt.cause != Cause.TIMEOUT:
                return
        elif self.state[trial_index] != PENDING:
            self.duplicate_answer_count += 1
            attempt.status = "error"
            attempt.cause = Cause.ANSWERED_TWICE
            attempt.labels = {}
            return
        else:
            self.state[trial_index] = VALID if status == "ok" else INVALID
            self.fingerprint[trial_index] = attempt.request
            if attempt.reused:
                self.is_reused[trial_index] = 1
        latency = attempt.latency
        # `not >` differs from `<=` in being true for the initial NaN.
        if latency is not None and not self.latency[trial_index] > latency:
            self.latency[trial_index] = latency


class ModelOutcomes:
    """The outcomes of one model in all its designs.

    Attributes:
        designs: The outcomes by design name.
        unplanned_costs: The USD of each attempt whose trial is not, or no longer, in a plan, or is
            outside the split.
        reused_usd: The known cost of the attempts that were copied from an earlier run.
        held_usd: The amount that counts against the budget for attempts of unknown cost.
    """

    def __init__(self) -> None:
        """Start with no designs and no cost."""
        self.designs: dict[str, DesignOutcomes] = {}
        self.unplanned_costs: list[float | None] = []
        self.reused_usd = 0.0
        self.held_usd = 0.0

    @property
    def answered_count(self) -> int:
        """The number of trials that have an answer, over all designs."""
        return sum(outcomes.answered_count for outcomes in self.designs.values())

    @property
    def spent_usd(self) -> float:
        """The known cost of this run's own attempts: unplanned ones count, reused ones do not."""
        design_costs = [math.fsum(outcomes.usd) for outcomes in self.designs.values()]
        total_usd = math.fsum([*design_costs, *filter(None, self.unplanned_costs)])
        if not self.reused_usd:
            return total_usd
        return max(round(total_usd - self.reused_usd, 9), 0.0)  # the sums round differently


class OutcomeAggregator:
    """Aggregates the attempts of one or more sources in a single pass.

    Attributes:
        models: The outcomes by model name. They are complete only after `read_attempts` has been
            exhausted.
    """

    def __init__(
        self, sources: Sequence[Source], data: DataEntry, models: Mapping[str, ModelEntry]
    ) -> None:
        """Allocate outcomes for the trials that `models` have planned over `data`.

        Args:
            sources: The sources of attempts, in order of precedence.
            data: The dataset that the sources share.
            models: The models to aggregate, by name. Attempts of other models are skipped.
        """
        self._sources = sources
        self.models = {model_name: ModelOutcomes() for model_name in models}
        shared_indexes: dict[Hashable, TrialIndex] = {}
        for model_name, model in models.items():
            for design_name, entry in model.designs.items():
                plan = entry.plan
                is_built_in = entry.is_built_in(design_name)
                # The trials of a custom design can differ between models that have equal plans.
                owner = None if is_built_in else model_name
                key = design_name, owner, tuple(plan.panel.items()), plan.repeats, plan.seed
                if key not in shared_indexes:
                    design = self._resolve_design(model_name, design_name, entry, data)
                    shared_indexes[key] = TrialIndex(design, plan, data)
                index = shared_indexes[key]
                planned_count = len(index) if is_built_in else entry.trials
                self.models[model_name].designs[design_name] = DesignOutcomes(index, planned_count)

    @classmethod
    def from_source(cls, source: Source) -> Self:
        """Create an aggregator for all models of `source`."""
        return cls([source], source.manifest.data, source.manifest.models)

    def read_attempts(
        self, *, paper: bool = False
    ) -> Iterator[tuple[DesignOutcomes, int, Attempt]]:
        """Add each attempt to the outcomes, and yield those that count.

        If a source has answered a trial, later sources contribute nothing to that trial.

        Args:
            paper: Apply the published study's rule that an answer which needed unwrapping is
                invalid.

        Yields:
            The design's outcomes, the trial index and the attempt. An attempt whose status is not
            `error` is its trial's answer.
        """
        for source_index, source in enumerate(self._sources):
            earlier_states = self._copy_states() if source_index else None
            for attempt in source.attempts():
                model = self.models.get(attempt.model)
                if model is None:
                    continue
                if attempt.reused:
                    model.reused_usd += attempt.cost or 0.0
                elif attempt.held and attempt.cost is None and not attempt.http_status:
                    model.held_usd += attempt.held
                outcomes = model.designs.get(attempt.design)
                if outcomes is None or (trial_index := outcomes.index.find_index(attempt)) is None:
                    model.unplanned_costs.append(attempt.cost)
                elif earlier_states and earlier_states[outcomes][trial_index] != PENDING:
                    if attempt.status != "error":
                        outcomes.shadowed_answers.append((attempt, trial_index))
                else:
                    if paper and attempt.flags and attempt.status == "ok":
                        _reject_wrapped_answer(attempt)
                    outcomes.add(trial_index, attempt)
                    yield outcomes, trial_index, attempt

    def _copy_states(self) -> dict[DesignOutcomes, bytes]:
        return {
            outcomes: bytes(outcomes.state)
            for model in self.models.values()
            for outcomes in model.designs.values()
        }

    def _resolve_design(
        self, model_name: str, design_name: str, entry: DesignEntry, data: DataEntry
    ) -> Design:
        if entry.is_built_in(design_name):
            return DESIGNS[design_name]()
        if entry.listed and entry.has_trial_list():
            return entry.listed
        return self._infer_design(model_name, design_name, data)

    def _infer_design(self, model_name: str, design_name: str, data: DataEntry) -> Design:
        """Reconstruct a design's trials from its attempts.

        The manifest lists no trials for a load test, which generates them as it runs, or for a
        custom design in format 1.
        """
        trials: dict[str, Trial] = {}
        for attempt in chain.from_iterable(source.attempts() for source in self._sources):
            if attempt.model != model_name or attempt.design != design_name:
                continue
            if attempt.labels:
                hypothesis_ids = tuple(attempt.labels)
            elif attempt.trial in trials:
                continue
            elif attempt.anchor:
                hypothesis_ids = (attempt.anchor,)
            else:
                hypothesis_ids = tuple(data.get_hypotheses(attempt.contract))
            trials[attempt.trial] = Trial(
                design=design_name,
                contract=attempt.contract,
                visible=hypothesis_ids,
                requested=hypothesis_ids,
                condition=attempt.condition,
                repeat=attempt.repeat,
                anchor=attempt.anchor,
                part=attempt.part,
            )
        return EnumeratedDesign.from_trials(design_name, Reading(), trials.values())


def _reject_wrapped_answer(attempt: Attempt) -> None:
    attempt.status = "invalid"
    attempt.cause = Cause.WRAPPED
    attempt.labels = {}
    attempt.in_order = None
