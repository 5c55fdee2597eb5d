"""One model's answers in one design, as arrays.

This module defines correct, valid, invalid and pending for the report and for `compare`.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from contract_eval.analysis.inputs.matrix_layout import NO_GOLD
from contract_eval.analysis.inputs.quote_counts import QuoteCounts
from contract_eval.stats import statistic, stratified
from contract_eval.stats.bootstrap import Bootstrap
from contract_eval.stats.kernels import Array
from contract_eval.stats.statistic import Statistic
from contract_eval.stats.stratified import Strata
from contract_eval.store.label_sample import LabelSample
from contract_eval.store.manifest import DataEntry

# The code of a valid answer is the index of its label. The other codes are negative.
INVALID = -1  # the reply failed validation, which counts as wrong
PENDING = -2  # the trial has no reply yet
NOT_REQUESTED = -3  # the design does not request this cell

_MAX_BLOCK_SIZE = 1 << 20  # answers
_MAX_DIRECT_SUM_WIDTH = 16  # answers per decision


class TrialColumns(NamedTuple):
    """Per-trial arrays, each of shape (requests, repeats).

    Attributes:
        state: Pending, invalid or valid, in the codes of `DesignOutcomes`.
        latency: Seconds, or NaN if unknown.
        attempt_count: The number of attempts.
        usd: The total cost of the attempts whose cost is known.
        unpriced_count: The number of attempts whose cost is unknown.
        input_tokens: The reply's input tokens, or NaN if unknown.
        output_tokens: The reply's output tokens, or NaN if unknown.
        in_order: 1 if the reply's labels are in the requested order, 0 if not, NaN if unknown.
        share: The request's fraction of one pass over its contract under its condition.
    """

    state: Array
    latency: Array
    attempt_count: Array
    usd: Array
    unpriced_count: Array
    input_tokens: Array
    output_tokens: Array
    in_order: Array
    share: Array


class AuditColumns(NamedTuple):
    """Each decision's label code according to an audit, and its weight there: 0 if unchecked."""

    gold: Array
    weight: Array


@dataclass(frozen=True, eq=False)
class AnswerMatrix:
    """One model's answers in one design, with the gold labels that they are scored against.

    Attributes:
        labels: The label of each answer code.
        conditions: The condition of each index on the second axis of `answers`.
        contracts: Contract ids.
        hypotheses: Hypothesis ids.
        contract_index: Each decision's index in `contracts`, in ascending order.
        hypothesis_index: Each decision's index in `hypotheses`.
        gold: Each decision's gold label code, or `NO_GOLD`.
        weight: Each decision's playbook weight.
        miss_costs: The cost of missing each label when it is the gold label.
        answers: Answer codes, of shape (decisions, conditions, occurrences * repeats).
        request_index: Each cell's row in `trials`, or -1. See `MatrixLayout`.
        trials: The state, cost and latency of each trial.
        resampler: Returns the shared bootstrap for a number of clusters.
        occurrence_count: The most times that one repeat requests one decision under one condition.
        unsettled_request_count: Requests that were in flight when the process was killed, and may
            have been billed without being recorded.
        confidence: The probability of each answer's label, if the model reports probabilities.
        brier: The Brier score of each answer, if the model reports probabilities.
        quotes: Quote counts, if the model returns quotes.
        strata: Each decision's stratum and sampling weight, if the gold labels are a sample.
        audit: An audit of `gold`, which the metrics marked `correct_for_audit` allow for.
        duplicate_of: For each contract that repeats an earlier one's text, the id of the first.
    """

    labels: tuple[str, ...]
    conditions: tuple[str, ...]
    contracts: list[str]
    hypotheses: list[str]
    contract_index: Array
    hypothesis_index: Array
    gold: Array
    weight: Array
    miss_costs: tuple[float, ...]
    answers: Array
    request_index: Array
    trials: TrialColumns
    resampler: Callable[[int], Bootstrap]
    occurrence_count: int = 1
    unsettled_request_count: int = 0
    confidence: Array | None = None
    brier: Array | None = None
    quotes: QuoteCounts | None = None
    strata: Strata | None = None
    audit: AuditColumns | None = None
    duplicate_of: Mapping[str, str] = field(default_factory=dict)
    # Not an `__init__` parameter, so a copy made by `dataclasses.replace` starts with it empty.
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)

    @property
    def repeats(self) -> int:
        """The number of repeats of each condition."""
        return int(self.answers.shape[2]) // self.occurrence_count

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The bootstrap over this matrix's clusters."""
        return self.resampler(self.cluster_count)

    @cached_property
    def contract_clusters(self) -> Array:
        """Each contract's cluster, which is the unit of every interval and test.

        Contracts with the same text share a cluster, except under the published study's rules.
        """
        if not self.duplicate_of or self.resampler(len(self.contracts)).paper_mode:
            return np.arange(len(self.contracts))
        indexes: dict[str, int] = {}
        original_ids = map(self.duplicate_of.get, self.contracts, self.contracts)
        return np.array([indexes.setdefault(id_, len(indexes)) for id_ in original_ids])

    @cached_property
    def cluster_count(self) -> int:
        """The number of clusters."""
        return int(self.contract_clusters.max(initial=-1)) + 1

    @property
    def has_duplicates(self) -> bool:
        """Whether any cluster has more than one contract."""
        return self.cluster_count < len(self.contracts)

    @cached_property
    def cluster_index(self) -> Array:
        """Each decision's cluster."""
        if not self.has_duplicates:
            return self.contract_index
        return np.asarray(self.contract_clusters[self.contract_index])

    @cached_property
    def is_labelled(self) -> Array:
        """Whether each decision has a gold label."""
        return np.asarray(self.gold != NO_GOLD)

    @cached_property
    def is_answered(self) -> Array:
        """Whether each judgment has a reply, valid or invalid."""
        return self.answers >= INVALID

    @cached_property
    def is_valid(self) -> Array:
        """Whether each judgment has a valid reply."""
        return self.answers >= 0

    @cached_property
    def is_correct(self) -> Array:
        """Whether each judgment equals the gold label. Invalid and pending judgments never do."""
        return np.asarray(self.answers == self.gold[:, None, None])

    @cached_property
    def has_costs(self) -> bool:
        """Whether any weight or miss cost differs from 1."""
        return set(self.miss_costs) != {1} or bool((self.weight != 1).any())

    @cached_property
    def error_cost(self) -> Array:
        """The loss of a wrong answer to each decision: weight * miss cost, or 0 if unlabelled."""
        if not self.has_costs:
            return self.is_labelled
        miss_cost = np.take(self.miss_costs, self.gold, mode="clip")
        return np.asarray(self.weight * miss_cost * self.is_labelled)

    @cached_property
    def planned_reply_counts(self) -> Array:
        """The number of replies planned for each decision."""
        request_counts = (self.request_index >= 0).sum(axis=(1, 2))
        return np.asarray(request_counts * self.trials.state.shape[1])

    @cached_property
    def has_pending(self) -> bool:
        """Whether any judgment is pending."""
        return bool((self.answers == PENDING).any())

    @cached_property
    def scored_reply_counts(self) -> Array:
        """The number of each decision's replies that are in the denominator of a score.

        These are the answered replies, valid or not. The published study's rules keep the pending
        ones too, unless nothing is answered.
        """
        if not self.has_pending or (self.bootstrap.paper_mode and self.is_answered.any()):
            return self.planned_reply_counts
        return np.asarray(self.is_answered.sum(axis=(1, 2)))

    @cached_property
    def scored_judgment_counts(self) -> Array:
        """`scored_reply_counts` for each labelled decision, and 0 for the others."""
        return np.asarray(self.scored_reply_counts * self.is_labelled)

    @cached_property
    def is_scored(self) -> Array:
        """Whether each judgment is one of `scored_reply_counts`."""
        if self.scored_reply_counts is self.planned_reply_counts:
            return np.asarray(self.answers != NOT_REQUESTED)
        return self.is_answered

    @cached_property
    def is_fully_scored(self) -> Array:
        """Whether each decision has planned replies, and all of them are scored."""
        planned_counts = self.planned_reply_counts
        return np.asarray((self.scored_reply_counts == planned_counts) & (planned_counts > 0))

    @cached_property
    def request_contract_index(self) -> Array:
        """Each request's index in `contracts`."""
        # The extra last element absorbs the cells whose request index is -1.
        contract_index = np.zeros(len(self.trials.state) + 1, np.int64)
        contract_index[self.request_index] = self.contract_index[:, None, None]
        return contract_index[:-1]

    @cached_property
    def contract_offsets(self) -> Array:
        """The index of each contract's first decision."""
        return np.flatnonzero(np.diff(self.contract_index, prepend=-1))

    def list_decision_keys(self) -> list[tuple[str, str]]:
        """Return the (contract id, hypothesis id) of each decision."""
        contract_ids = map(self.contracts.__getitem__, self.contract_index.tolist())
        hypothesis_ids = map(self.hypotheses.__getitem__, self.hypothesis_index.tolist())
        return list(zip(contract_ids, hypothesis_ids, strict=True))

    def split_into_blocks(self) -> list[slice]:
        """Return slices of the decisions that bound the size of a metric's temporary arrays."""
        step = max(_MAX_BLOCK_SIZE // self.answers[0].size, 1)
        return [slice(start, start + step) for start in range(0, len(self.answers), step)]

    def split_by_occurrence(self) -> Array:
        """Return the answers of a single-condition matrix as (decisions, occurrences, repeats)."""
        return self.answers.reshape(len(self.gold), self.occurrence_count, -1)

    def compute_cached[T](self, metric: Callable[..., T], *arguments: Hashable) -> T:
        """Return `metric(self, *arguments)`, memoized on this matrix."""
        key = metric, arguments
        if key not in self._cache:
            self._cache[key] = metric(self, *arguments)
        return cast(T, self._cache[key])

    def sum_by_contract(self, values: Array, contract_index: Array | None = None) -> Array:
        """Sum `values` over all axes within each cluster: a contract and its duplicates.

        Args:
            values: An array whose first axis is the decisions, unless `contract_index` is given.
            contract_index: The contract of each row of a 2-D `values`, such as a trial column.
        """
        if contract_index is not None:
            sums = np.bincount(contract_index, values.sum(axis=1), len(self.contracts))
            return self.merge_duplicates(sums)
        # `reduceat` copies its whole input to the wider dtype, so reduce wide rows first.
        if values[0].size > _MAX_DIRECT_SUM_WIDTH:
            values = values.reshape(len(values), -1).sum(axis=1)
        offsets = self.contract_offsets * values[0].size
        sums = np.add.reduceat(values.ravel(), offsets, dtype=np.result_type(values, np.int32))
        return self.merge_duplicates(sums)

    def merge_duplicates(self, contract_values: Array) -> Array:
        """Sum `contract_values`, which has one element per contract, within each cluster."""
        if not self.has_duplicates:
            return contract_values
        sums = np.zeros(self.cluster_count, contract_values.dtype)
        np.add.at(sums, self.contract_clusters, contract_values)
        return sums

    def apply_sampling_weights(self, values: Array) -> Array:
        """Multiply `values`, whose first axis is the decisions, by their sampling weights."""
        if self.strata is None:
            return values
        return np.asarray((values.T * self.strata.weight).T)

    def compute_rate(self, numerators: Array, denominators: Array) -> Statistic:
        """Compute sum(`numerators`) / sum(`denominators`), with a cluster bootstrap by contract.

        The first axis of both arrays is the decisions.
        """
        return statistic.bootstrap_rate(
            self.bootstrap, self.sum_by_contract(numerators), self.sum_by_contract(denominators)
        )

    def compute_weighted_rate(self, numerators: Array, denominators: Array) -> Statistic:
        """Compute a rate like `compute_rate`, for quantities that depend on the gold labels.

        If those are a stratified sample, each decision is weighted by the inverse of its sampling
        fraction, which gives the combined ratio estimator (Cochran 1977, Sampling Techniques).
        """
        if self.strata is None:
            return self.compute_rate(numerators, denominators)
        return stratified.bootstrap_stratified_rate(
            self.bootstrap,
            numerators.reshape(len(self.gold), -1).sum(axis=1),
            denominators.reshape(len(self.gold), -1).sum(axis=1),
            self.cluster_index,
            self.strata,
            self.compute_cached(_hash_answers_by_stratum),
        )

    def compute_labelled_share(self, mask: Array, population: Array) -> Statistic:
        """Compute the share of the labelled decisions in `population` that are also in `mask`."""
        is_counted = population & self.is_labelled
        return self.compute_weighted_rate(mask & is_counted, is_counted)

    def with_gold_labels(self, data: DataEntry, sample: LabelSample | None) -> AnswerMatrix:
        """Return a copy with the gold labels of `data`, except any of weight 0 in `sample`."""
        keys = self.list_decision_keys()
        gold = encode_gold_labels(data, keys, self.labels)
        strata = None
        if sample:
            strata = build_strata(sample, keys, gold)
            gold[strata.weight == 0] = NO_GOLD
        return replace(self, gold=gold, strata=strata)

    def select_condition(self, condition: str) -> AnswerMatrix:
        """Return the matrix restricted to `condition`."""
        if len(self.conditions) == 1:
            return self
        return self.compute_cached(_select_condition, condition)

    def select_decisions(self, decision_indexes: Array, repeats: int) -> AnswerMatrix:
        """Return the matrix restricted to `decision_indexes` and to the first `repeats` repeats.

        The decisions of one contract must be adjacent in `decision_indexes`.
        """
        source_contracts = self.contract_index[decision_indexes]
        is_contract_start = np.diff(source_contracts, prepend=-1) != 0
        selection = _select_cells(
            self, self.answers[decision_indexes, :, :repeats], self.request_index[decision_indexes]
        )
        strata = None
        if self.strata is not None:
            strata = Strata(*(column[decision_indexes] for column in self.strata))
        audit = None
        if self.audit is not None:
            audit = AuditColumns(*(column[decision_indexes] for column in self.audit))
        confidence = None
        if self.confidence is not None:
            confidence = self.confidence[decision_indexes, :, :repeats]
        return replace(
            selection,
            contracts=[self.contracts[index] for index in source_contracts[is_contract_start]],
            contract_index=is_contract_start.cumsum() - 1,
            hypothesis_index=self.hypothesis_index[decision_indexes],
            gold=self.gold[decision_indexes],
            weight=self.weight[decision_indexes],
            strata=strata,
            audit=audit,
            confidence=confidence,
        )

    def lookup_answers(self, decision_indexes: Array, trial_indexes: Array) -> Array:
        """Return the answer code that each trial gave to the corresponding decision.

        Args:
            decision_indexes: Rows of `answers`.
            trial_indexes: Trials that request those decisions. The two arrays are broadcast.
        """
        repeats = self.trials.state.shape[1]
        decision_count = np.int64(len(self.gold))
        cells = np.flatnonzero(self.request_index >= 0)
        cell_decisions = cells // self.request_index[0].size
        cell_keys = self.request_index.ravel()[cells] * decision_count + cell_decisions
        order = cell_keys.argsort(kind="stable")
        requests, repeat_indexes = np.divmod(trial_indexes, repeats)
        matches = np.searchsorted(cell_keys[order], requests * decision_count + decision_indexes)
        return np.asarray(self.answers.ravel()[cells[order][matches] * repeats + repeat_indexes])


def encode_gold_labels(
    data: DataEntry, keys: Sequence[tuple[str, str]], labels: Sequence[str]
) -> Array:
    """Return the index in `labels`, or `NO_GOLD`, of the gold label in `data` of each of `keys`."""
    codes: dict[str | None, int] = {label: code for code, label in enumerate(labels)}
    gold_labels = (
        data.contracts[contract_id].gold.get(hypothesis_id) for contract_id, hypothesis_id in keys
    )
    return np.array([codes.get(label, NO_GOLD) for label in gold_labels], np.int16)


def build_strata(sample: LabelSample, keys: Sequence[tuple[str, str]], gold: Array) -> Strata:
    """Return the stratum and weight in `sample` of each of `keys`: weight 0 without `gold`."""
    weights = np.array(list(map(sample.get_weight, keys))) * (gold != NO_GOLD)
    return Strata(np.array([sample.strata.get(key, -1) for key in keys]), weights)


def _hash_answers_by_stratum(matrix: AnswerMatrix) -> list[int]:
    """Hash each stratum's answers, to identify the strata in which two models never differ."""
    assert matrix.strata is not None
    stratum = matrix.strata.stratum
    return [hash(matrix.answers[stratum == index].tobytes()) for index in range(stratum.max() + 1)]


def _select_condition(matrix: AnswerMatrix, condition: str) -> AnswerMatrix:
    columns = [matrix.conditions.index(condition)]
    selection = _select_cells(matrix, matrix.answers[:, columns], matrix.request_index[:, columns])
    return replace(selection, conditions=(condition,))


def _select_cells(matrix: AnswerMatrix, answers: Array, request_index: Array) -> AnswerMatrix:
    """Return a copy of `matrix` with these cells, and only the trials that they refer to."""
    # The extra last element absorbs the cells whose request index is -1.
    is_used = np.zeros(len(matrix.trials.state) + 1, bool)
    is_used[request_index] = True
    new_indexes = is_used.cumsum(dtype=np.int32)[request_index] - 1
    repeats = answers.shape[2] // request_index.shape[2]
    return replace(
        matrix,
        answers=answers,
        request_index=np.where(request_index < 0, -1, new_indexes),
        trials=TrialColumns(*(column[is_used[:-1], :repeats] for column in matrix.trials)),
        confidence=None,
        quotes=None,
    )
