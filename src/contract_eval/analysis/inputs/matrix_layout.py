"""The mapping from a design's planned requests to the cells of an answer matrix."""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np

from contract_eval.analysis.inputs.duplicates import find_duplicates
from contract_eval.data.dataset import DEFAULT_PLAYBOOK_ENTRY
from contract_eval.designs import Trial, factor_out_repeats
from contract_eval.stats.kernels import Array
from contract_eval.store.manifest import DataEntry
from contract_eval.store.trial_index import TrialIndex

NO_GOLD = -4  # the gold code of an unlabelled decision; no answer has this code

type HypothesisIds = tuple[str, ...]
# A request's condition index, round index and hypotheses. A plain tuple: there is one per request.
type _RequestSpec = tuple[int, int, HypothesisIds]


class AnswerScope(Enum):
    """Which labels of a reply an answer matrix holds.

    The two differ where a design requests more labels than it scores. The stability design, for
    example, requests the whole checklist under conditions C and D, and scores only the anchor.
    """

    SCORED = auto()
    REQUESTED = auto()


class _ContractLayout(NamedTuple):
    """One contract's decisions, and a (decision, condition, occurrence, round) row per label."""

    hypothesis_ids: HypothesisIds
    coordinates: Array


class MatrixLayout:
    """The positions of a design's requests in an answer matrix. Models with one plan share it.

    A request fills some *cells* of an array of shape (decisions, conditions, slots). In a built-in
    design each request stands for all its repeats, and the repeats are a further, innermost axis.
    In a custom design each repeat is a separate request, called a *round*, with a separate slot.
    Where one round requests a decision several times, each *occurrence* has a separate slot too.

    A *task* is the unit that is timed and tested: an anchor if every request scores exactly its
    anchor, and otherwise a contract.

    Attributes:
        request_hypotheses: The hypotheses whose labels each request contributes.
        request_index: The request that fills each cell, or -1 if none does.
        request_shares: Each request's fraction of one pass over its contract under its condition.
        task_contract_index: The contract of each task.
        task_shape: (tasks, conditions, rounds).
        task_cells: The flat index of each request in an array of `task_shape`.

    The other attributes are those of `AnswerMatrix`.
    """

    def __init__(
        self, trial_index: TrialIndex, data: DataEntry, scope: AnswerScope = AnswerScope.SCORED
    ) -> None:
        """Lay out the requests of `trial_index`, with the gold labels and weights of `data`."""
        self.trial_index = trial_index
        self.data = data
        self.labels = tuple(data.get_all_labels())
        self.miss_costs = tuple(data.miss_costs.get(label, 1.0) for label in self.labels)
        self.duplicate_of = find_duplicates(data)
        self.request_hypotheses = _list_request_hypotheses(trial_index, data, scope)

        _, anchors, conditions, _, rounds = zip(*trial_index.request_indexes, strict=True)
        self.conditions = _order_conditions(trial_index, conditions)
        condition_indexes = {condition: index for index, condition in enumerate(self.conditions)}
        request_conditions = np.fromiter(map(condition_indexes.__getitem__, conditions), np.int64)
        request_rounds = np.unique(rounds, return_inverse=True)[1]
        self._round_count = int(request_rounds.max()) + 1

        contract_layouts = self._build_contract_layouts(request_conditions, request_rounds)
        self._init_decisions([layout.hypothesis_ids for layout in contract_layouts])
        first_decisions = self._init_cells(contract_layouts)
        self._init_tasks(anchors, first_decisions, request_conditions, request_rounds)

    def locate_trials(self, trials: list[int]) -> Array:
        """Return the flat index in `AnswerMatrix.answers` of each label of each of `trials`."""
        repeats = self.trial_index.repeats
        requests, repeat_indexes = np.divmod(np.array(trials, np.int64), repeats)
        label_counts = self._label_counts[requests]
        output_offsets = label_counts.cumsum() - label_counts
        shifts = np.repeat(self._label_offsets[requests] - output_offsets, label_counts)
        cells = self._label_cells[shifts + np.arange(len(shifts))]
        return np.asarray(cells * repeats + np.repeat(repeat_indexes, label_counts))

    def _build_contract_layouts(
        self, request_conditions: Array, request_rounds: Array
    ) -> list[_ContractLayout]:
        trial_index = self.trial_index
        requests = zip(
            request_conditions.tolist(),
            request_rounds.tolist(),
            self.request_hypotheses,
            strict=True,
        )
        # Most contracts have identical requests, and so identical layouts.
        build_layout = lru_cache(256)(_build_contract_layout)
        return [
            build_layout(
                trial_index.plan.panel[contract_id] + trial_index.get_catalog(contract_id),
                tuple(islice(requests, request_count)),
            )
            for contract_id, request_count in trial_index.request_counts.items()
        ]

    def _init_decisions(self, ids_by_contract: list[HypothesisIds]) -> None:
        """Set the arrays that have one element per decision."""
        data = self.data
        contracts = list(zip(self.trial_index.request_counts, ids_by_contract, strict=True))
        decision_counts = list(map(len, ids_by_contract))
        self.contract_index = np.repeat(np.arange(len(contracts)), decision_counts)

        hypothesis_indexes: dict[str, int] = defaultdict(count().__next__)
        self.hypothesis_index = np.fromiter(
            map(hypothesis_indexes.__getitem__, chain.from_iterable(ids_by_contract)), np.int32
        )
        self.hypotheses = list(hypothesis_indexes)

        gold_codes = {None: NO_GOLD} | {label: code for code, label in enumerate(self.labels)}
        gold_labels = chain.from_iterable(
            map(data.contracts[contract_id].gold.get, hypothesis_ids)
            for contract_id, hypothesis_ids in contracts
        )
        self.gold = np.fromiter(map(gold_codes.__getitem__, gold_labels), np.int16)

        self.weight = np.broadcast_to(1.0, len(self.gold))
        if data.playbooks:
            playbooks = map(data.get_playbook, self.trial_index.request_counts)
            weights = (
                playbook.get(hypothesis_id, DEFAULT_PLAYBOOK_ENTRY).weight
                for playbook, hypothesis_ids in zip(playbooks, ids_by_contract, strict=True)
                for hypothesis_id in hypothesis_ids
            )
            self.weight = np.fromiter(weights, np.float64)

    def _init_cells(self, contract_layouts: list[_ContractLayout]) -> Array:
        """Assign a cell to every label of every request. Return each request's first decision."""
        coordinates = [layout.coordinates for layout in contract_layouts]
        local_decisions, conditions, occurrences, rounds = np.concatenate(coordinates).T
        decision_counts = np.array([len(layout.hypothesis_ids) for layout in contract_layouts])
        contract_offsets = decision_counts.cumsum() - decision_counts
        decisions = local_decisions + np.repeat(contract_offsets, list(map(len, coordinates)))

        self.occurrence_count = int(occurrences.max()) + 1
        slots = occurrences * np.int64(self._round_count) + rounds
        shape = len(self.gold), len(self.conditions), self.occurrence_count * self._round_count
        # The cells of all requests, concatenated, with each request's length and offset in them.
        self._label_cells = np.asarray(np.ravel_multi_index((decisions, conditions, slots), shape))
        self._label_counts = np.fromiter(map(len, self.request_hypotheses), np.int64)
        self._label_offsets = self._label_counts.cumsum() - self._label_counts

        self.request_index = np.full(shape, -1, np.int32)
        label_requests = np.repeat(np.arange(len(self._label_counts)), self._label_counts)
        self.request_index.ravel()[self._label_cells] = label_requests
        return np.asarray(decisions[self._label_offsets])

    def _init_tasks(
        self,
        anchors: Sequence[str | None],
        first_decisions: Array,
        request_conditions: Array,
        request_rounds: Array,
    ) -> None:
        """Group the requests into tasks. Each argument has one element per request."""
        contract_count = len(self.trial_index.request_counts)
        request_contracts = self.contract_index[first_decisions]
        is_anchor_design = all(
            hypothesis_ids == (anchor,)
            for anchor, hypothesis_ids in zip(anchors, self.request_hypotheses, strict=True)
        )
        if is_anchor_design:
            self.task_contract_index = self.contract_index
            request_tasks = first_decisions
        else:
            self.task_contract_index = np.arange(contract_count)
            request_tasks = request_contracts
        self.task_shape = len(self.task_contract_index), len(self.conditions), self._round_count
        task_coordinates = request_tasks, request_conditions, request_rounds
        self.task_cells = np.asarray(np.ravel_multi_index(task_coordinates, self.task_shape))

        pass_coordinates = request_contracts, request_conditions, request_rounds
        passes = np.ravel_multi_index(pass_coordinates, (contract_count, *self.task_shape[1:]))
        self.request_shares = 1 / np.bincount(passes)[passes]


def list_recorded_hypotheses(
    trials: Sequence[Trial], hypotheses: dict[str, str]
) -> list[HypothesisIds]:
    """Return, for each of one contract's `trials`, the hypotheses that its record has labels for.

    These are the requested hypotheses, except in imported results, which keep only the scored
    labels and are recognized by the empty texts in the contract's `hypotheses`.
    """
    if any(hypotheses.values()):
        return [trial.requested for trial in trials]
    return [trial.counted or trial.requested for trial in trials]


def _list_request_hypotheses(
    trial_index: TrialIndex, data: DataEntry, scope: AnswerScope
) -> list[HypothesisIds]:
    if scope is AnswerScope.SCORED:
        return trial_index.scored_hypotheses
    request_hypotheses = list(trial_index.scored_hypotheses)
    single_repeat_plan, _ = factor_out_repeats(trial_index.design, trial_index.plan)
    for contract_id in trial_index.request_counts:
        catalog = data.get_hypotheses(contract_id)
        trials = trial_index.list_trials(contract_id, single_repeat_plan)
        for trial, recorded in zip(trials, list_recorded_hypotheses(trials, catalog), strict=True):
            if (index := trial_index.find_index(trial)) is not None:
                # A hypothesis that a variant adds is not in the catalog, and so is no decision.
                hypothesis_ids = tuple(filter(catalog.__contains__, recorded))
                request_hypotheses[index // trial_index.repeats] = hypothesis_ids
    return request_hypotheses


def _order_conditions(trial_index: TrialIndex, conditions: Sequence[str]) -> tuple[str, ...]:
    """Return the distinct `conditions`: first in the design's declared order, then by first use."""
    used_conditions = dict.fromkeys(conditions)
    ordered_conditions = trial_index.reading.conditions | used_conditions
    return tuple(condition for condition in ordered_conditions if condition in used_conditions)


def _build_contract_layout(
    hypothesis_order: HypothesisIds, requests: tuple[_RequestSpec, ...]
) -> _ContractLayout:
    used_ids = set().union(*(hypothesis_ids for _, _, hypothesis_ids in requests))
    ordered_ids = tuple(filter(used_ids.__contains__, dict.fromkeys(hypothesis_order)))
    decision_indexes = {hypothesis_id: index for index, hypothesis_id in enumerate(ordered_ids)}
    occurrence_counts: dict[tuple[str, int, int], int] = {}
    coordinates: list[int] = []
    for condition_index, round_index, hypothesis_ids in requests:
        for hypothesis_id in hypothesis_ids:
            key = hypothesis_id, condition_index, round_index
            occurrence = occurrence_counts.get(key, 0)
            occurrence_counts[key] = occurrence + 1
            coordinates += decision_indexes[hypothesis_id], condition_index, occurrence, round_index
    return _ContractLayout(ordered_ids, np.array(coordinates, np.int32).reshape(-1, 4))
