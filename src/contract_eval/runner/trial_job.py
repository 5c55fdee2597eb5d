"""One trial as a job for a worker pool, from its reservation to its `Attempt` record."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from contract_eval.causes import Cause
from contract_eval.data.dataset import Contract
from contract_eval.designs import Design, Trial
from contract_eval.engine.circuit_breaker import FailureStreak
from contract_eval.engine.http.timing import Timing
from contract_eval.engine.limits.admission import AdmissionQueue, Reservation
from contract_eval.engine.limits.endpoint_limiter import EndpointLimiter
from contract_eval.engine.retry import Failure
from contract_eval.engine.scheduling.worker_pool import Job
from contract_eval.runner.clients.base import ModelClient
from contract_eval.runner.cost import CostEstimator
from contract_eval.runner.failure_policy import FailureHistory
from contract_eval.runner.record_filter import RecordFilter
from contract_eval.stops import Stop
from contract_eval.store.records import Attempt, Phases
from contract_eval.task.answer import Answer


class AttemptRecorder(Protocol):
    """What a `TrialJob` reports to. `sent_at` is in `perf_counter` seconds."""

    def record_start(self, in_flight_usd: float) -> None:
        """Count an attempt as in flight, at the estimated cost `in_flight_usd`."""

    def record_answer(self, job: TrialJob, attempt: Attempt, sent_at: float) -> None:
        """Record `attempt`, which has a valid or an invalid answer."""

    def record_failure(
        self, job: TrialJob, attempt: Attempt, failure: Failure, sent_at: float
    ) -> float | None:
        """Record `attempt`, which failed, and return the seconds before a retry, or None."""

    def stop(self, stop: Stop) -> None:
        """Stop the model, because one of its jobs cannot be admitted."""


@dataclass(frozen=True, kw_only=True, slots=True)
class TrialEnvironment:
    """What the jobs of one model share.

    Attributes:
        client: The model.
        recorder: Receives each attempt.
        cost_estimator: Prices each attempt.
        admission_queue: See `Job`.
        limiter: See `Job`.
        invocation_index: The index of this invocation in the manifest.
        unix_offset_ns: Unix time minus `perf_counter_ns`.
        record_filter: Redacts the text of each record.
    """

    client: ModelClient
    recorder: AttemptRecorder
    cost_estimator: CostEstimator
    admission_queue: AdmissionQueue
    limiter: EndpointLimiter
    invocation_index: int
    unix_offset_ns: int
    record_filter: RecordFilter


class TrialJob(Job):
    """Sends one trial to a model, and reports an `Attempt` for each attempt.

    Attributes:
        trial: The trial.
        request: Its encoded request.
        attempt_count: The number of its attempts, including those of earlier invocations.
        failure_history: Its failures in this invocation, or None if it has not failed.
        failure_streak: The streak that its first failure joined, or None if it has not failed.
        in_flight_usd: The estimated cost of its latest attempt, or None if it is not in flight.
    """

    __slots__ = (
        "_answer",
        "_cost_estimator",
        "_environment",
        "_gpu_start_marker",
        "_max_usd",
        "attempt_count",
        "failure_history",
        "failure_streak",
        "in_flight_usd",
        "request",
        "trial",
    )

    def __init__(
        self,
        environment: TrialEnvironment,
        design: Design,
        contract: Contract,
        trial: Trial,
        attempt_count: int = 0,
    ) -> None:
        """Encode `trial`, which has had `attempt_count` attempts in earlier invocations."""
        self.admission_queue = environment.admission_queue
        self.limiter = environment.limiter
        self.scheduled_at = 0
        self.trial = trial
        self.request = environment.client.prepare_request(design, contract, trial)
        self.attempt_count = attempt_count
        self.failure_history: FailureHistory | None = None
        self.failure_streak: FailureStreak | None = None
        self.in_flight_usd: float | None = None
        self._environment = environment
        self._cost_estimator = environment.cost_estimator

    def create_reservation(self) -> Reservation:
        """Reserve the request's likely tokens and its worst-case cost."""
        reservation = self._cost_estimator.create_reservation(self.trial, self.request.size)
        self._max_usd = reservation.usd
        return reservation

    async def run_attempt(self, timing: Timing) -> Failure | None:
        """Send the request, and keep any answer for `record_attempt`."""
        environment = self._environment
        request = self.request
        self._answer: Answer | None = None
        self.response_headers = request.response_headers = request.time_to_first_token = None
        self.in_flight_usd = self._cost_estimator.estimate_cost(
            self.trial, request.size, self._max_usd
        )
        environment.recorder.record_start(self.in_flight_usd)
        if gpu_allocator := self._cost_estimator.gpu_allocator:
            self._gpu_start_marker = gpu_allocator.start_request(timing.started)
        outcome = await environment.client.send_request(request, timing)
        self.response_headers = request.response_headers
        if isinstance(outcome, Answer):  # an exact match is much faster to test than a mismatch
            self._answer = outcome
            return None
        return outcome

    def record_attempt(
        self, reservation: Reservation, timing: Timing, failure: Failure | None
    ) -> float | None:
        """Report the attempt to the recorder, and return the retry delay that it decides on."""
        environment = self._environment
        attempt = self._build_attempt(reservation, timing, failure)
        attempt.latency = timing.latency
        attempt.phases = Phases(*timing.phases())
        started_microseconds = (timing.started + environment.unix_offset_ns) // 1000
        attempt.started = started_microseconds / 1e6
        if self._answer:
            environment.recorder.record_answer(self, attempt, reservation.admitted_at)
            return None
        assert failure is not None
        return environment.recorder.record_failure(self, attempt, failure, reservation.admitted_at)

    def reject(self, stop: Stop) -> None:
        """Stop the whole model: its other trials could not be admitted either."""
        self._environment.recorder.stop(stop)

    def get_log_fields(self) -> Mapping[str, object]:
        """Return the trial's id, and the number of its attempts so far."""
        return {"trial": self.trial.id, "attempt": self.attempt_count}

    def _build_attempt(
        self, reservation: Reservation, timing: Timing, failure: Failure | None
    ) -> Attempt:
        """Return the record of the attempt without its times, and settle `reservation`."""
        client = self._environment.client
        trial = self.trial
        answer = self._answer
        self.attempt_count += 1
        attempt = Attempt(
            model=client.name,
            trial=trial.id,
            design=trial.design,
            contract=trial.contract,
            anchor=trial.anchor,
            condition=trial.condition,
            repeat=trial.repeat,
            attempt=self.attempt_count,
            status="ok",
            labels=answer.labels if answer else {},
            latency=None,
            part=trial.part,
            sitting=self._environment.invocation_index,
        )
        if answer:
            self._copy_answer(answer, attempt)
            is_billed = answer.http_status is None
        else:
            assert failure is not None
            attempt.status = "error"
            attempt.cause = failure.cause
            record_filter = self._environment.record_filter
            attempt.message = record_filter.redact_message(failure.message, self.request.text)
            attempt.http_status = failure.status
            is_billed = failure.possibly_billed
        self._settle_cost(attempt, reservation, timing, is_billed=is_billed)
        return attempt

    def _copy_answer(self, answer: Answer, attempt: Attempt) -> None:
        record_filter = self._environment.record_filter
        request = self.request
        attempt.usage = answer.usage
        if answer.model_version:
            attempt.model_version = record_filter.redact_name(answer.model_version, request.text)
        if answer.host:
            attempt.host = record_filter.redact_name(answer.host, request.text)
        attempt.first_token = request.time_to_first_token
        attempt.pace = request.token_timing
        attempt.request = request.fingerprint
        attempt.no_schema = not request.template.sends_schema
        if answer.cause is None:
            attempt.in_order = answer.in_order
            attempt.probabilities = answer.probabilities
            attempt.flags = answer.flags
            if answer.quotes is not None:
                _locate_quotes(attempt, answer.quotes, request.contract.text)
            return
        attempt.status = "invalid"
        attempt.cause = answer.cause
        attempt.message = answer.message and record_filter.redact_message(
            answer.message, request.text
        )
        attempt.http_status = answer.http_status
        if answer.text is not None:
            attempt.answer = record_filter.redact_answer(answer.text, request.text)

    def _settle_cost(
        self, attempt: Attempt, reservation: Reservation, timing: Timing, *, is_billed: bool
    ) -> None:
        """Set the cost of `attempt`, and the used and held amounts of `reservation`."""
        estimator = self._cost_estimator
        gpu_seconds = 0.0
        if estimator.gpu_allocator:
            gpu_seconds = estimator.gpu_allocator.end_request(timing.ended, self._gpu_start_marker)
        if not is_billed:
            attempt.cost = 0.0
            return
        reservation.used_tokens = reservation.tokens
        if attempt.usage:
            estimator.record_usage(self.trial, self.request.size, attempt.usage)
            reservation.used_tokens = estimator.count_limited_tokens(attempt.usage)
        attempt.cost, attempt.cost_basis = estimator.compute_cost(self._answer, gpu_seconds)
        if attempt.cost is not None:
            reservation.used_usd = attempt.cost
            return
        reservation.held_usd = reservation.usd
        if self._answer is None:  # an answer without usage may be of any length
            # An attempt that timed out may have generated output until then.
            generation_seconds = timing.latency if attempt.cause == Cause.TIMEOUT else 0.0
            reservation.held_usd = estimator.estimate_cost(
                self.trial, self.request.size, reservation.usd, generation_seconds
            )
        attempt.held = reservation.held_usd or None


def _locate_quotes(
    attempt: Attempt, quotes_by_hypothesis: dict[str, list[str]], contract_text: str
) -> None:
    """Set the `quotes` and `inexact_quotes` of `attempt` to locations in `contract_text`."""
    from contract_eval.data.passages import get_passage_index  # deferred: it imports NumPy

    index = get_passage_index(contract_text)
    attempt.quotes = {}
    inexact_quotes: dict[str, list[tuple[int, int]]] = {}
    for hypothesis_id, quotes in quotes_by_hypothesis.items():
        attempt.quotes[hypothesis_id] = spans = list(map(index.find, quotes))
        for quote, span in zip(quotes, spans, strict=True):
            if span is None and (inexact_span := index.find_inexact(quote)):
                inexact_quotes.setdefault(hypothesis_id, []).append(inexact_span)
    attempt.inexact_quotes = inexact_quotes or None
