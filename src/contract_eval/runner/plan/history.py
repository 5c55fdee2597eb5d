"""A summary of a run directory's earlier invocations, from which a run resumes."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from contract_eval.causes import Cause
from contract_eval.store.batch_jobs import BatchJob, read_batch_jobs
from contract_eval.store.outcomes import PENDING, DesignOutcomes, ModelOutcomes, OutcomeAggregator
from contract_eval.store.records import Attempt
from contract_eval.store.source import Source

_MAX_RECENT_ANSWERS = 64

type RequestKind = tuple[str, str]  # a design and a condition


@dataclass
class ModelHistory:
    """One model's earlier results.

    Attributes:
        outcomes: The outcome of each trial, including those of removed contracts. Its `held_usd`
            includes the requests that were in flight at a process kill, and the reservations of
            open batch jobs.
        answered_contracts: The ids of the contracts that have at least one answer.
        served_contracts: Those of them that have an answer which came from the model, and not
            from an error response.
        valid_counts: The number of valid answers by (design, condition).
        truncated_counts: The number of truncated answers by (design, condition).
        recent_answers: The most recent valid answers.
        capped_trials: The design outcomes and trial index of each attempt that failed because
            `max_output_tokens` was too low.
        was_killed_in_flight: Whether the model's last invocation was killed with requests in
            flight.
        batch_jobs: The batch jobs that are open at the provider.
        collected_trials: By job tag, the ids of the trials whose results are in the journal.
    """

    outcomes: ModelOutcomes = field(default_factory=ModelOutcomes)
    answered_contracts: set[str] = field(default_factory=set)
    served_contracts: set[str] = field(default_factory=set)
    valid_counts: Counter[RequestKind] = field(default_factory=Counter)
    truncated_counts: Counter[RequestKind] = field(default_factory=Counter)
    recent_answers: deque[Attempt] = field(
        default_factory=lambda: deque(maxlen=_MAX_RECENT_ANSWERS)
    )
    capped_trials: list[tuple[DesignOutcomes, int]] = field(default_factory=list)
    was_killed_in_flight: bool = False
    batch_jobs: list[BatchJob] = field(default_factory=list)
    collected_trials: dict[str, set[str]] = field(default_factory=dict)

    @property
    def stopped_by_cap(self) -> bool:
        """Whether a trial that failed because of `max_output_tokens` is still pending."""
        return any(outcomes.state[index] == PENDING for outcomes, index in self.capped_trials)


# By model name. A model that is new to the run has an empty history.
History = Mapping[str, ModelHistory]


def read_history(run: Source | None) -> History:
    """Return the history of `run`, or an empty history if `run` is None.

    Raises:
        InputError: The journal or a batch job file is damaged.
    """
    history: defaultdict[str, ModelHistory] = defaultdict(ModelHistory)
    if run is None:
        return history
    models = {name: model.restore_removed() for name, model in run.manifest.models.items()}
    aggregator = OutcomeAggregator([run], run.manifest.data, models)
    for model_name, model_outcomes in aggregator.models.items():
        history[model_name] = ModelHistory(model_outcomes)
    for invocation in run.manifest.sittings:
        if invocation.reused:
            continue
        for model_name, model_invocation in invocation.models.items():
            history[model_name].outcomes.held_usd += model_invocation.unsettled_usd
            history[model_name].was_killed_in_flight = model_invocation.unsettled_requests > 0
    for job in read_batch_jobs(run.path):
        model = history[job.model]
        model.batch_jobs.append(job)
        model.collected_trials[job.tag] = set()
        model.outcomes.held_usd += job.reserved_usd
    _add_attempts(history, aggregator)
    return history


def _add_attempts(history: History, aggregator: OutcomeAggregator) -> None:
    for outcomes, trial_index, attempt in aggregator.read_attempts():
        model = history[attempt.model]
        if attempt.batch in model.collected_trials:
            model.collected_trials[attempt.batch].add(attempt.trial)
        if attempt.status == "error":
            if attempt.cause == Cause.OUTPUT_CAP:
                model.capped_trials.append((outcomes, trial_index))
            continue
        model.answered_contracts.add(attempt.contract)
        if attempt.http_status is None:
            model.served_contracts.add(attempt.contract)
        if attempt.status == "ok":
            model.valid_counts[attempt.design, attempt.condition] += 1
            model.recent_answers.append(attempt)
        elif attempt.cause == Cause.TRUNCATED:
            model.truncated_counts[attempt.design, attempt.condition] += 1
