"""The sending and recording of one model's trials in one invocation."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

import msgspec

from contract_eval.causes import Cause
from contract_eval.engine.circuit_breaker import CircuitBreaker, CircuitState
from contract_eval.engine.limits.admission import AdmissionQueue, Limiter
from contract_eval.engine.limits.endpoint_limiter import EndpointLimiter
from contract_eval.engine.log import EventLogger
from contract_eval.engine.progress import ProgressCounters
from contract_eval.engine.retry import Failure
from contract_eval.engine.scheduling.worker_pool import WorkerPool
from contract_eval.runner.abandoned_threads import AbandonedThreadLimiter
from contract_eval.runner.clients.base import ModelClient
from contract_eval.runner.context import RunContext
from contract_eval.runner.cost import CostEstimator
from contract_eval.runner.deferred_failures import DeferredAttempt, DeferredFailures, FinalRecord
from contract_eval.runner.failure_policy import (
    ActionKind,
    FailureHistory,
    FailurePolicy,
    is_rejection,
    may_be_answer,
)
from contract_eval.runner.record_filter import RecordFilter
from contract_eval.runner.retry_queue import RetryQueue
from contract_eval.runner.trial_job import TrialEnvironment, TrialJob
from contract_eval.runner.unanswered_trials import UnansweredTrials
from contract_eval.stops import Stop, StopReason
from contract_eval.store.records import Attempt
from contract_eval.store.splits import is_held_out

# Contracts with unresolved truncations that stop a model: while it is sending, and at the end.
_TRUNCATED_CONTRACT_LIMIT = 5
_FINAL_TRUNCATED_CONTRACT_LIMIT = 2


class ModelState(StrEnum):
    """The state of a model, as the progress display shows it."""

    WORKING = "working"
    THROTTLED = "throttled"
    DOWN = "down, probing"
    STOPPED = "stopped"


class ModelRunner:
    """Sends one model's jobs, records their attempts, and applies the failure policy.

    It is the `AttemptRecorder` of its jobs. Call `set_limiters` before creating any.

    Attributes:
        client: The model.
        progress: Its progress in this invocation.
        journal: The run's journal.
        cost_estimator: The estimator for its requests, outside batch jobs.
        environment: What a new `TrialJob` needs.
        batch_status: The progress text while it waits for a batch job, or None.
    """

    environment: TrialEnvironment

    def __init__(
        self,
        context: RunContext,
        client: ModelClient,
        *,
        planned_count: int,
        contract_count: int,
        policy: FailurePolicy,
    ) -> None:
        """Create a runner.

        Args:
            context: The invocation.
            client: The model.
            planned_count: The number of trials to send.
            contract_count: The number of contracts that they cover.
            policy: Decides what follows each failure.
        """
        self.client = client
        self.progress = ProgressCounters(planned_count)
        self.journal = context.journal
        self.cost_estimator = CostEstimator(
            client, context.gpu_allocators[client.server_key], context.invocation.timeout
        )
        self.batch_status: str | None = None
        self._context = context
        self._policy = policy
        self._record_filter = RecordFilter(client, context.prepared_run.data.contracts)
        self._logger = EventLogger(model=client.name)
        self._model_index = list(context.invocation.models).index(client.name)
        self._unix_offset_ns = time.time_ns() - time.perf_counter_ns()
        self._breaker = CircuitBreaker(policy.retry, key_count=contract_count, logger=self._logger)
        history = context.prepared_run.history[client.name]
        self._served_contracts = set(history.served_contracts)
        self._valid_counts = Counter(history.valid_counts)
        self._deferred_failures = DeferredFailures(self._valid_counts, history.truncated_counts)
        self._retry_queue = RetryQueue(policy.retry.tries, self._valid_counts)
        self._unanswered_trials = UnansweredTrials()
        self._has_failed = False
        self._is_final_drain = False
        self._has_resent_deferred_jobs = False
        self._needs_logprobs_check = client.requires_logprobs
        self._pool = WorkerPool(
            context.timeout_monitor,
            lambda: self.environment.limiter.get_concurrency_limit(),
            logger=self._logger,
        )
        context.stop_callbacks.append(self._pool.stop)

    @property
    def limiter(self) -> EndpointLimiter:
        """The model's own limiter."""
        return self.environment.limiter

    @property
    def active_stop(self) -> Stop | None:
        """Why the model sends nothing more, or None."""
        return self._pool.active_stop

    @property
    def status(self) -> str:
        """The `batch_status` if there is one, and otherwise a `ModelState`."""
        if self.batch_status:
            return self.batch_status
        if self.active_stop is not None:
            return ModelState.STOPPED
        if self._breaker.state is CircuitState.OPEN:
            return ModelState.DOWN
        return ModelState.THROTTLED if self.limiter.is_throttling else ModelState.WORKING

    def set_limiters(
        self, limiter: EndpointLimiter, shared_limiters: Sequence[Limiter] = ()
    ) -> None:
        """Put later jobs under the breaker, `limiter`, `shared_limiters` and the run's budget."""
        context = self._context
        limiters: list[Limiter] = [self._breaker, limiter]
        if self.client.is_in_process:
            limiters.append(AbandonedThreadLimiter(self.client, limiter, self._policy.retry.outage))
        limiters += shared_limiters
        if context.budget:
            limiters.append(context.budget)
        self.environment = TrialEnvironment(
            client=self.client,
            recorder=self,
            cost_estimator=self.cost_estimator,
            admission_queue=AdmissionQueue(context.admission_scheduler, limiters),
            limiter=limiter,
            invocation_index=context.invocation_index,
            unix_offset_ns=self._unix_offset_ns,
            record_filter=self._record_filter,
        )

    async def send_jobs(self, jobs: Iterable[TrialJob]) -> None:
        """Run `jobs` until each has ended or is in the retry queue, or the model is stopped."""
        await self._pool.run(self._merge_with_retry_queue(jobs))

    async def drain_retry_queue(self, *, is_final: bool) -> None:
        """Send the queued jobs for as long as any is ready.

        Args:
            is_final: Whether no other trial is left that could show that the model works. The
                deferred jobs are then sent once more, and after that as the probes of an outage.
        """
        retry_queue = self._retry_queue
        while self.active_stop is None:
            self._is_final_drain = is_final
            if jobs := retry_queue.pop_ready_jobs():
                await self._pool.run(jobs)
            elif not is_final:
                return
            elif jobs := retry_queue.pop_unsent_jobs():
                await self.send_jobs(jobs)
            elif jobs := retry_queue.pop_deferred_jobs():
                if self._has_resent_deferred_jobs and (streak := jobs[0].failure_streak):
                    self._breaker.open(streak)
                self._has_resent_deferred_jobs = True
                await self._pool.run(jobs)
            else:
                return

    def stop(self, stop: Stop) -> None:
        """Send nothing more for this model. Only the first `stop` has an effect."""
        if self.active_stop is None:
            self._logger.log(logging.WARNING, "model_stopped", reason=stop.message)
            self._pool.stop(stop)

    def record_start(self, in_flight_usd: float) -> None:
        """Count an attempt as in flight, at the estimated cost `in_flight_usd`."""
        self.journal.in_flight.add(self._model_index, 1.0, in_flight_usd)

    def record_answer(self, job: TrialJob, attempt: Attempt, sent_at: float) -> None:
        """Write or defer `attempt`, and resolve the failures that it explains."""
        self._count_cost(attempt)
        self._breaker.record_success(attempt.contract, sent_at)
        if attempt.http_status is None:
            self._served_contracts.add(attempt.contract)
        if job.failure_history:
            self._retry_queue.record_successful_retry(job.failure_history)
            self._unanswered_trials.discard(attempt)
        if attempt.status == "ok":
            self._write_attempt(attempt, job.in_flight_usd)
            self._valid_counts[attempt.design, attempt.condition] += 1
            if attempt.batch:
                self._deferred_failures.record_valid_batch_answer(attempt)
            if self._needs_logprobs_check:
                self._check_logprobs(attempt)
        elif attempt.cause == Cause.TRUNCATED and self._policy.defers_truncation:
            self._deferred_failures.add(DeferredAttempt(attempt, job.in_flight_usd))
        else:
            self._write_attempt(attempt, job.in_flight_usd)
        if self._retry_queue.deferred_jobs:
            self._retry_queue.release_deferred_jobs(attempt.contract, sent_at)
        if self._deferred_failures.attempts:
            self._write_records(self._deferred_failures.resolve_isolated())
            self._check_truncations(_TRUNCATED_CONTRACT_LIMIT)

    def record_failure(
        self, job: TrialJob, attempt: Attempt, failure: Failure, sent_at: float
    ) -> float | None:
        """Apply the policy to the failed `attempt`, and return the seconds before a retry."""
        self._count_cost(attempt)
        self._logger.log(
            logging.DEBUG,
            "attempt_failed",
            cause=str(failure.cause),
            trial=attempt.trial,
            message=attempt.message,
        )
        self._has_failed = True
        breaker = self._breaker
        if self._policy.should_report_to_breaker(failure, has_succeeded=breaker.has_succeeded):
            self._unanswered_trials.add(attempt)
            self._report_to_breaker(job, attempt, failure, sent_at)
        job.failure_history = history = job.failure_history or FailureHistory()
        history.add(failure, sent_at)
        is_contract_specific = self._retry_queue.is_contract_specific(
            history,
            answer_count=self.progress.answer_count,
            is_final=self._has_resent_deferred_jobs,
        )
        action = self._policy.decide_next_action(
            failure, history, breaker.state, is_contract_specific=is_contract_specific
        )
        match action.kind:
            case ActionKind.RECORD_INVALID:
                rejection = DeferredAttempt(attempt, job.in_flight_usd, failure.isolated_cause)
                self._write_records([rejection.to_invalid_answer()])
                return None
            case ActionKind.DEFER:
                is_rejected = breaker.state is CircuitState.CLOSED
                self._retry_queue.defer(job, sent_at, is_rejected=is_rejected)
            case ActionKind.REQUEUE if job.failure_streak and job.failure_streak.is_isolated:
                self._retry_queue.add_exhausted(job)
            case ActionKind.REQUEUE:  # the model may have been down for all of its attempts
                self._retry_queue.defer(job, sent_at)
            case ActionKind.STOP:
                assert breaker.stop is not None
                self.stop(breaker.stop)
        self._write_attempt(attempt, job.in_flight_usd)
        if action.delay:
            return action.delay.sample()
        history.round_causes.clear()
        return None

    def record_batch_failure(
        self, job: TrialJob, attempt: Attempt, failure: Failure, sent_at: float
    ) -> None:
        """Write or defer a failed `attempt` of a batch job, which this invocation never retries."""
        self._count_cost(attempt)
        self._unanswered_trials.add(attempt)
        if may_be_answer(failure):
            rejection = DeferredAttempt(attempt, job.in_flight_usd, failure.isolated_cause)
            self._deferred_failures.add(rejection)
        else:
            self._write_attempt(attempt, job.in_flight_usd)

    def resolve_deferred_failures(self) -> None:
        """Write every deferred failure, on the evidence so far."""
        self._write_records(self._deferred_failures.resolve_isolated())
        self._check_truncations(_FINAL_TRUNCATED_CONTRACT_LIMIT)
        is_stopped = self.active_stop is not None
        self._write_records(self._deferred_failures.resolve_remaining(is_stopped=is_stopped))

    def close(self) -> Stop | None:
        """Write every deferred failure, and return why trials remain unanswered, if any do."""
        self.resolve_deferred_failures()
        stop = self.active_stop
        unanswered_trials = self._unanswered_trials
        if not unanswered_trials:
            return stop
        summary = unanswered_trials.describe_contracts()
        if stop is None:
            return Stop(StopReason.UNANSWERED, f"{summary}: {unanswered_trials.last_message}")
        if self._is_final_drain:  # those contracts may be the cause, not an outage
            return Stop(stop.reason, f"{stop.message}; {summary}")
        return stop

    def _merge_with_retry_queue(self, jobs: Iterable[TrialJob]) -> Iterator[TrialJob]:
        """Yield those of `jobs` that the retry queue does not take, each after any ready jobs."""
        ready_jobs = self._retry_queue.ready_jobs
        for job in jobs:
            if not job.trial.together:  # a burst is sent whole, and alone
                if (self._has_failed or job.attempt_count) and self._try_postpone(job):
                    continue
                while ready_jobs:
                    yield ready_jobs.popleft()
            yield job

    def _try_postpone(self, job: TrialJob) -> bool:
        """Queue the new `job` if it is better sent later, and return whether it was queued.

        Until the model is known to work, a contract that has failed goes after the others, so that
        it cannot make the model look down. After that, another contract may serve as a control.
        """
        breaker = self._breaker
        is_failing = breaker.is_failing(job.trial.contract)
        is_open = breaker.state is CircuitState.OPEN
        is_poor_probe = job.attempt_count > 0 or (is_open and is_failing)
        if is_poor_probe and (is_open or not breaker.has_succeeded) and not self._is_final_drain:
            self._retry_queue.defer(job, since=0.0)
            return True
        return not (is_open or is_failing) and self._retry_queue.try_reserve_control(job)

    def _report_to_breaker(
        self, job: TrialJob, attempt: Attempt, failure: Failure, sent_at: float
    ) -> None:
        breaker = self._breaker
        if job.failure_streak is None:
            # A trial that used up its attempts in an earlier invocation says nothing of the model.
            was_exhausted = attempt.attempt > self._policy.retry.tries > 1
            job.failure_streak = breaker.get_streak(
                attempt.contract,
                sent_at,
                is_isolated=was_exhausted and failure.cause != Cause.UNREACHABLE,
            )
        job.failure_streak.is_suspect = self._is_contract_suspect(attempt.contract, failure)
        was_closed = breaker.state is CircuitState.CLOSED
        masked_failure = msgspec.structs.replace(failure, message=attempt.message)
        breaker.record_failure(job.failure_streak, masked_failure, sent_at)
        if was_closed and breaker.state is CircuitState.OPEN:
            self._logger.log(logging.WARNING, "model_down", reason=attempt.message)

    def _is_contract_suspect(self, contract_id: str, failure: Failure) -> bool:
        """Return whether the contract itself is a likely cause of `failure`."""
        if contract_id in self._served_contracts or not is_rejection(failure):
            return False
        return may_be_answer(failure) or bool(self._served_contracts)

    def _check_logprobs(self, attempt: Attempt) -> None:
        self._needs_logprobs_check = False
        if attempt.probabilities is None:
            message = "its server gives no logprobs: remove `probabilities`"
            self.stop(Stop(StopReason.LOGPROBS_UNAVAILABLE, message))

    def _check_truncations(self, contract_limit: int) -> None:
        if self._deferred_failures.count_truncated_contracts() < contract_limit:
            return
        max_output_tokens = self.client.max_output_tokens
        cap_size = f" of {max_output_tokens:,} tokens" if max_output_tokens else ""
        message = (
            f"its responses are truncated at the output cap{cap_size}: "
            "increase max_output_tokens, and rerun with the same output directory"
        )
        self.stop(Stop(StopReason.OUTPUT_TRUNCATED, message))

    def _is_held_out(self, contract_id: str) -> bool:
        manifest = self._context.prepared_run.manifest
        sha256 = manifest.data.contracts[contract_id].sha256
        return sha256 is not None and is_held_out(sha256, manifest.holdout)

    def _count_cost(self, attempt: Attempt) -> None:
        self.progress.spent_usd += attempt.cost or 0.0
        self.progress.held_usd += attempt.held or 0.0

    def _write_records(self, records: list[FinalRecord]) -> None:
        for attempt, in_flight_usd in records:
            if attempt.status == "invalid":
                self._unanswered_trials.discard(attempt)
            self._write_attempt(attempt, in_flight_usd)

    def _write_attempt(self, attempt: Attempt, in_flight_usd: float | None) -> None:
        self.journal.append(attempt, self._model_index, in_flight_usd)
        if attempt.status == "error":
            self.progress.failure_count += 1
        else:
            self.progress.answer_count += 1
            if attempt.status == "invalid" and not self._is_held_out(attempt.contract):
                self.progress.invalid_count += 1
        if error := self.journal.error:
            message = f"the journal cannot be written ({error.strerror}): free some disk space"
            self._context.stop(Stop(StopReason.WRITE_FAILED, message))
