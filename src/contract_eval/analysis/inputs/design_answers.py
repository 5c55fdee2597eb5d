"""Construction of one model's answer matrix in one design, from batches of attempts."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from contract_eval.analysis.inputs.answer_matrix import (
    INVALID,
    NOT_REQUESTED,
    PENDING,
    AnswerMatrix,
    TrialColumns,
)
from contract_eval.analysis.inputs.attempt_totals import (
    AttemptTotals,
    get_failure_cause,
    get_failure_message,
    to_float_table,
)
from contract_eval.analysis.inputs.matrix_layout import NO_GOLD, MatrixLayout
from contract_eval.analysis.inputs.quote_counts import QuoteCounts
from contract_eval.stats.bootstrap import Bootstrap
from contract_eval.stats.kernels import Array
from contract_eval.store.outcomes import DesignOutcomes
from contract_eval.store.records import Attempt

# Rounded probabilities may sum to 1 ± 0.02. The remainder allows for floating-point error.
_PROBABILITY_SUM_TOLERANCE = 0.0201

type _IndexedAttempt = tuple[Attempt, int]  # an attempt and the index of its trial


class TrialFailure(NamedTuple):
    """A failed attempt. The fields are ordered so that the maximum is the one to report."""

    is_answer: bool
    attempt_number: int
    cause: str
    message: str


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignAnswers:
    """Everything recorded for one model in one design.

    Attributes:
        matrix: The answers. If no trial is answered it has no gold labels, so nothing is scored.
        outcomes: The state, cost and latency of each trial.
        totals: Totals over all attempts.
        last_failures: By trial index, its invalid reply or else its last failed attempt.
        drifted_trial_count: Trials that a later source answered differently.
        start_times: The Unix start time of each trial's answer, by trial index. NaN if unknown.
        task_contract_index: The contract of each task. See `MatrixLayout`.
        task_times: Seconds until each task's last answer, of shape (tasks, conditions, repeats).
            NaN if any of its latencies is unknown.
        concurrent_conditions: The conditions whose requests are sent simultaneously.
    """

    matrix: AnswerMatrix
    outcomes: DesignOutcomes
    totals: AttemptTotals
    last_failures: dict[int, TrialFailure]
    drifted_trial_count: int
    start_times: Array
    task_contract_index: Array
    task_times: Array
    concurrent_conditions: frozenset[str]

    @property
    def batched_answer_count(self) -> int:
        """The number of answers that came through a batch API."""
        return self.totals.batched_answer_count

    @property
    def schemaless_answer_count(self) -> int:
        """The number of answers whose format was requested in the prompt, not by a schema."""
        return self.totals.schemaless_answer_count

    @property
    def probability_answer_count(self) -> int:
        """The number of answers that include label probabilities."""
        return self.totals.probability_answer_count


class DesignAnswersBuilder:
    """An accumulator that writes attempts into the cells of a layout, a batch at a time."""

    def __init__(
        self, outcomes: DesignOutcomes, layout: MatrixLayout, *, is_baseline: bool
    ) -> None:
        """Start with every trial of `outcomes` pending.

        Args:
            outcomes: The outcomes that the aggregator fills in while the attempts are read.
            layout: The layout of their trials.
            is_baseline: Whether to collect quotes and probabilities, which only the baseline's
                metrics use.
        """
        self.totals = AttemptTotals()
        self._outcomes = outcomes
        self._layout = layout
        self._is_baseline = is_baseline
        self._label_codes = {label: code for code, label in enumerate(layout.labels)}
        self._last_failures: dict[int, TrialFailure] = {}
        empty_cells = np.where(layout.request_index < 0, NOT_REQUESTED, PENDING).astype(np.int16)
        self._answers = np.repeat(empty_cells, outcomes.index.repeats, axis=2)
        trial_count = len(outcomes.state)
        self._start_times = np.full(trial_count, np.nan)
        # Rows: invocation index, input tokens, output tokens, and whether the labels are in order.
        self._reply_details = np.full((4, trial_count), np.nan, np.float32)
        self._confidence: Array | None = None
        self._brier: Array | None = None
        self._quotes: QuoteCounts | None = None

    def add_batch(self, batch: list[tuple[DesignOutcomes, int, Attempt]]) -> None:
        """Add a nonempty `batch` of the items that `OutcomeAggregator.read_attempts` yields.

        Raises:
            KeyError: A valid reply lacks a requested hypothesis, or has an unknown label.
        """
        _, trials, attempts = zip(*batch, strict=True)
        indexed_attempts = list(zip(attempts, trials, strict=True))
        self.totals.add_attempts(attempts)
        self._add_reply_details(indexed_attempts)
        self._add_failures([pair for pair in indexed_attempts if pair[0].status != "ok"])
        valid_replies = [pair for pair in indexed_attempts if pair[0].status == "ok"]
        self._add_labels(valid_replies)
        if self._is_baseline:
            self._add_quotes(valid_replies)
            self._add_probabilities([pair for pair in valid_replies if pair[0].probabilities])

    def build(
        self, resampler: Callable[[int], Bootstrap], unsettled_request_count: int
    ) -> DesignAnswers:
        """Return the result, once every attempt has been added.

        Args:
            resampler: Returns the shared bootstrap for a number of clusters.
            unsettled_request_count: Requests that may have been billed without being recorded.
        """
        layout, outcomes = self._layout, self._outcomes
        trials = self._build_trial_columns()
        matrix = AnswerMatrix(
            labels=layout.labels,
            conditions=layout.conditions,
            contracts=list(outcomes.index.request_counts),
            hypotheses=layout.hypotheses,
            contract_index=layout.contract_index,
            hypothesis_index=layout.hypothesis_index,
            gold=layout.gold if outcomes.answered_count else np.full_like(layout.gold, NO_GOLD),
            weight=layout.weight,
            miss_costs=layout.miss_costs,
            answers=self._answers,
            request_index=layout.request_index,
            trials=trials,
            resampler=resampler,
            occurrence_count=layout.occurrence_count,
            unsettled_request_count=unsettled_request_count,
            confidence=self._confidence,
            brier=self._brier,
            quotes=self._quotes,
            duplicate_of=layout.duplicate_of,
        )
        shadowed_answers = outcomes.shadowed_answers
        # A version that only a later source reports is counted once, so that it is listed.
        shadowed_versions = {attempt.model_version for attempt, _ in shadowed_answers}
        self.totals.version_counts.update(shadowed_versions - self.totals.version_counts.keys())
        burst_cells = layout.task_cells[np.array(outcomes.index.is_burst)]
        _, burst_conditions, _ = np.unravel_index(burst_cells, layout.task_shape)
        return DesignAnswers(
            matrix=matrix,
            outcomes=outcomes,
            totals=self.totals,
            last_failures=self._last_failures,
            drifted_trial_count=sum(
                not self._matches_answer(attempt, trial) for attempt, trial in shadowed_answers
            ),
            start_times=self._start_times,
            task_contract_index=layout.task_contract_index,
            task_times=self._compute_task_times(trials),
            concurrent_conditions=frozenset(
                layout.conditions[index] for index in set(burst_conditions.tolist())
            ),
        )

    def _add_reply_details(self, attempts: list[_IndexedAttempt]) -> None:
        rows = [
            (
                trial,
                attempt.started,
                attempt.sitting,
                attempt.usage and attempt.usage.input,
                attempt.usage and attempt.usage.output,
                attempt.in_order,
            )
            for attempt, trial in attempts
            if attempt.status != "error"
        ]
        trial_column, start_times, *reply_details = to_float_table(rows, column_count=6).T
        trials = trial_column.astype(np.int64)
        self._start_times[trials] = start_times
        self._reply_details[:, trials] = reply_details

    def _add_failures(self, failed_attempts: list[_IndexedAttempt]) -> None:
        for attempt, trial in failed_attempts:
            failure = TrialFailure(
                is_answer=attempt.status != "error",
                attempt_number=attempt.attempt,
                cause=get_failure_cause(attempt),
                message=get_failure_message(attempt),
            )
            self._last_failures[trial] = max(failure, self._last_failures.get(trial, failure))
        invalid_trials = [
            trial for attempt, trial in failed_attempts if attempt.status == "invalid"
        ]
        self._answers.ravel()[self._layout.locate_trials(invalid_trials)] = INVALID

    def _add_labels(self, replies: list[_IndexedAttempt]) -> None:
        label_codes = self._label_codes
        request_hypotheses = self._layout.request_hypotheses
        repeats = self._outcomes.index.repeats
        labels_by_trial = [(reply.labels, trial) for reply, trial in replies]
        codes = [
            label_codes[labels[hypothesis_id]]
            for labels, trial in labels_by_trial
            for hypothesis_id in request_hypotheses[trial // repeats]
        ]
        cells = self._layout.locate_trials([trial for _, trial in replies])
        self._answers.ravel()[cells] = np.fromiter(codes, np.int16)

    def _add_quotes(self, replies: list[_IndexedAttempt]) -> None:
        for reply, _ in replies:
            if reply.quotes is not None:
                self._quotes = self._quotes or QuoteCounts(self._layout.data)
                self._quotes.add_attempt(reply)

    def _add_probabilities(self, replies: list[_IndexedAttempt]) -> None:
        """Store the confidence and Brier score of each label, or NaN without a distribution."""
        if not replies:
            return
        layout = self._layout
        if self._confidence is None or self._brier is None:
            self._confidence, self._brier = np.full((2, *self._answers.shape), np.nan, np.float32)
        repeats = self._outcomes.index.repeats
        missing_distribution = dict.fromkeys(layout.labels, np.nan)
        distributions = [
            self._get_distribution(reply, hypothesis_id) or missing_distribution
            for reply, trial in replies
            for hypothesis_id in layout.request_hypotheses[trial // repeats]
        ]
        # Shape: (labels, judgments).
        probabilities = np.array(
            [
                [distribution.get(label, 0.0) for distribution in distributions]
                for label in layout.labels
            ]
        )
        has_wrong_sum = abs(probabilities.sum(axis=0) - 1) > _PROBABILITY_SUM_TOLERANCE
        probabilities[:, has_wrong_sum | (probabilities.min(axis=0) < 0)] = np.nan

        cells = layout.locate_trials([trial for _, trial in replies])
        answer_codes = self._answers.ravel()[cells]
        gold_codes = layout.gold[cells // self._answers[0].size]
        one_hot_gold = np.arange(len(probabilities))[:, None] == gold_codes
        self._confidence.flat[cells] = probabilities[answer_codes, np.arange(len(cells))]
        self._brier.flat[cells] = ((probabilities - one_hot_gold) ** 2).sum(axis=0)

    def _get_distribution(self, reply: Attempt, hypothesis_id: str) -> dict[str, float] | None:
        """Return the label probabilities, with any remaining mass split among omitted labels."""
        distribution = (reply.probabilities or {}).get(hypothesis_id)
        if not distribution or len(distribution) >= len(self._label_codes):
            return distribution
        remaining_mass = 1 - sum(distribution.values())
        if remaining_mass <= 0:
            return distribution
        allowed_labels = self._layout.data.get_allowed_labels(reply.contract, hypothesis_id)
        omitted_labels = allowed_labels - distribution.keys()
        if reply.labels[hypothesis_id] in omitted_labels:
            return distribution  # the answer's probability is unknown, so leave the sum below 1
        return distribution | {
            label: remaining_mass / len(omitted_labels) for label in omitted_labels
        }

    def _build_trial_columns(self) -> TrialColumns:
        outcomes = self._outcomes
        shape = len(self._layout.request_shares), outcomes.index.repeats
        _, input_tokens, output_tokens, in_order = self._reply_details
        return TrialColumns(
            state=np.asarray(outcomes.state).reshape(shape),
            latency=np.asarray(outcomes.latency).reshape(shape),
            attempt_count=np.asarray(outcomes.attempt_counts).reshape(shape),
            usd=np.asarray(outcomes.usd).reshape(shape),
            unpriced_count=np.asarray(outcomes.unpriced_counts).reshape(shape),
            input_tokens=input_tokens.reshape(shape),
            output_tokens=output_tokens.reshape(shape),
            in_order=in_order.reshape(shape),
            share=np.broadcast_to(self._layout.request_shares[:, None], shape),
        )

    def _matches_answer(self, attempt: Attempt, trial: int) -> bool:
        """Return whether `attempt` has the same labels as the answer stored for `trial`."""
        hypothesis_ids = self._layout.request_hypotheses[trial // self._outcomes.index.repeats]
        labels = (attempt.labels.get(hypothesis_id, "") for hypothesis_id in hypothesis_ids)
        codes = [self._label_codes.get(label, INVALID) for label in labels]
        stored_codes = self._answers.ravel()[self._layout.locate_trials([trial])]
        return bool(codes == stored_codes.tolist())

    def _compute_task_times(self, trials: TrialColumns) -> Array:
        """Compute `DesignAnswers.task_times`.

        The latencies of sequential requests are summed. A burst of simultaneous requests is timed
        from its first start to its last end.
        """
        layout = self._layout
        order = layout.task_cells.argsort(kind="stable")
        task_cells, task_offsets = np.unique(layout.task_cells[order], return_index=True)

        def reduce_by_task(operation: np.ufunc, values: Array) -> Array:
            return operation.reduceat(values.reshape(len(order), -1)[order], task_offsets)

        seconds = reduce_by_task(np.add, trials.latency)
        if any(layout.trial_index.is_burst):
            invocations = self._reply_details[0]
            with np.errstate(invalid="ignore"):
                first_start = reduce_by_task(np.minimum, self._start_times)
                last_end = reduce_by_task(np.maximum, self._start_times + trials.latency.ravel())
                # A retry, or a request from a later invocation, was not sent with the others.
                is_simultaneous = reduce_by_task(np.maximum, trials.attempt_count) == 1
                first_invocation = reduce_by_task(np.minimum, invocations)
                is_simultaneous &= reduce_by_task(np.maximum, invocations) == first_invocation
                burst_seconds = np.where(is_simultaneous, last_end - first_start, np.nan)
            is_burst = reduce_by_task(np.minimum, np.array(layout.trial_index.is_burst))
            seconds = np.where(is_burst, burst_seconds, seconds)
        task_times = np.full((math.prod(layout.task_shape), trials.latency.shape[1]), np.nan)
        task_times[task_cells] = seconds
        return task_times.reshape(*layout.task_shape[:2], -1)
