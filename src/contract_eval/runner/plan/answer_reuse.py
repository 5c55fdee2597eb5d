"""Finding the answers of an earlier run to requests that a new run would send again.

Two requests are identical if they have the same contract text, the same fingerprint (the prompt)
and the same digest (the endpoint and the settings). An answer also stays in its design, condition
and repeat, and answers at most one trial of the new run.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from contract_eval.designs import Trial
from contract_eval.providers.redaction import MASK
from contract_eval.runner.clients.base import ModelClient
from contract_eval.runner.plan.preparation import PreparedRun
from contract_eval.runner.plan.study import Stage
from contract_eval.store.manifest import DataEntry, Manifest, ModelEntry
from contract_eval.store.outcomes import OutcomeAggregator
from contract_eval.store.records import Attempt
from contract_eval.store.run import Run

# A resume may change these, so the digest of an invocation is more exact than the stored value.
_DIGESTED_SETTINGS = ("max_output_tokens", "probabilities", "sent_instead")


class _RequestKey(NamedTuple):
    design: str
    anchor: str | None
    condition: str
    part: int
    repeat: int
    sha256: str | None
    fingerprint: int


class _PendingTrial(NamedTuple):
    matcher: ModelMatcher
    trial: Trial


@dataclass
class _Candidates:
    """The pending trials that make one request, and the parent's answers to it."""

    trials: list[_PendingTrial] = field(default_factory=list)
    answers: list[Attempt] = field(default_factory=list)


class ModelMatcher:
    """Tells which attempts of an earlier run went to the same model, endpoint and settings.

    Attributes:
        client: The new run's model.
        digest: Its digest.
    """

    def __init__(self, client: ModelClient, parent: Manifest) -> None:
        """Compare `client` with each model of `parent`, in each of its invocations."""
        self.client = client
        self.digest = client.compute_digest()
        # Whether the match rests on a digest, by the parent's model name and invocation index.
        self._matches: dict[tuple[str, int], bool] = {}
        for index, invocation in enumerate(parent.sittings):
            for name, model in invocation.models.items():
                entry = parent.models.get(name)
                if entry and self._is_same_model(entry, model.digest, index):
                    self._matches[name, index] = bool(model.digest)

    @property
    def has_matches(self) -> bool:
        """Whether the earlier run sent anything to this model with these settings."""
        return bool(self._matches)

    def is_match(self, attempt: Attempt) -> bool:
        """Return whether the earlier run's `attempt` went to this model with these settings."""
        has_digest = self._matches.get((attempt.model, attempt.sitting))
        if has_digest is None:
            return False
        # A resume may have turned logprobs on, which only a digest or the answer shows.
        lacks_logprobs = self.client.requires_logprobs and attempt.probabilities is None
        return has_digest or attempt.status != "ok" or not lacks_logprobs

    def _is_same_model(self, old: ModelEntry, old_digest: int, invocation_index: int) -> bool:
        new = self.client.manifest_entry
        if (old.provider, old.id) != (new.provider, new.id):
            return False
        if old_digest:
            ignored_settings = dict.fromkeys(_DIGESTED_SETTINGS)
            has_same_settings = old.settings | ignored_settings == new.settings | ignored_settings
            return has_same_settings and old_digest == self.digest
        # An invocation without a digest is known only by the manifest's entry.
        has_same_url = old.base_url == new.base_url and MASK not in (old.base_url or "")
        has_stored_cap = invocation_index >= old.cap_raised_in
        return has_same_url and has_stored_cap and old.settings == new.settings


def copy_reusable_attempts(
    prepared_run: PreparedRun,
    stages: Mapping[str, Sequence[Stage]],
    parent: Run,
    matchers: Sequence[ModelMatcher],
) -> list[Attempt]:
    """Return the records by which `parent` answers the pending trials of `stages`.

    An answer comes after the failed attempts that led to it, so that the trial keeps its cost and
    latency. The invocations that sent them are added to `prepared_run.manifest`.
    """
    candidates: defaultdict[_RequestKey, _Candidates] = defaultdict(_Candidates)
    for matcher in matchers:
        if matcher.has_matches:
            for key, trial in _iter_pending_trials(prepared_run, matcher.client, stages):
                candidates[key].trials.append(_PendingTrial(matcher, trial))
    if not candidates:
        return []
    failures = _collect_parent_attempts(parent, candidates, _count_reused_answers(prepared_run))
    copier = _AttemptCopier(parent.manifest, prepared_run.manifest)
    return [
        copier.copy(attempt, pending)
        for request_candidates in candidates.values()
        for pending, answer in _assign_answers(request_candidates)
        for attempt in (*failures.get((answer.model, answer.trial), ()), answer)
        if attempt.request in (0, answer.request) and pending.matcher.is_match(attempt)
    ]


def _iter_pending_trials(
    prepared_run: PreparedRun, client: ModelClient, stages: Mapping[str, Sequence[Stage]]
) -> Iterator[tuple[_RequestKey, Trial]]:
    contracts = {contract.id: contract for contract in prepared_run.data.contracts}
    open_jobs = prepared_run.history[client.name].batch_jobs
    batched_trial_ids = {trial_id for job in open_jobs for trial_id in job.trial_ids}
    for stage in stages[client.name]:
        for contract in map(contracts.__getitem__, stage.plan.panel):
            for trial, _ in stage.iter_pending_trials(contract):
                if trial.id not in batched_trial_ids:
                    fingerprint = client.compute_fingerprint(stage.design, contract, trial)
                    yield _build_key(trial, prepared_run.manifest.data, fingerprint), trial


def _build_key(trial: Trial | Attempt, data: DataEntry, fingerprint: int) -> _RequestKey:
    return _RequestKey(
        design=trial.design,
        anchor=trial.anchor,
        condition=trial.condition,
        part=trial.part,
        repeat=trial.repeat,
        sha256=data.contracts[trial.contract].sha256,
        fingerprint=fingerprint,
    )


def _identify_answer(answer: Attempt, data: DataEntry) -> Hashable:
    """Return a value that an answer shares with its copies, under any model name or contract id."""
    key = _build_key(answer, data, answer.request)
    return key, answer.started, answer.latency, tuple(answer.labels.items())


def _count_reused_answers(prepared_run: PreparedRun) -> Counter[Hashable]:
    """Count the answers that earlier invocations of the new run have copied."""
    if prepared_run.stored_run is None:
        return Counter()
    run = Run(prepared_run.run_directory)
    return Counter(
        _identify_answer(attempt, run.manifest.data)
        for attempt in run.attempts()
        if attempt.reused and attempt.status != "error"
    )


def _collect_parent_attempts(
    parent: Run, candidates: Mapping[_RequestKey, _Candidates], reused_counts: Counter[Hashable]
) -> dict[tuple[str, str], list[Attempt]]:
    """Add the unused answers of `parent` to `candidates`, and return its failures by trial."""
    data = parent.manifest.data
    models = {name: model.restore_removed() for name, model in parent.manifest.models.items()}
    failures = defaultdict(list)
    for _, _, attempt in OutcomeAggregator([parent], data, models).read_attempts():
        if attempt.status == "error":
            failures[attempt.model, attempt.trial].append(attempt)
        elif request_candidates := candidates.get(_build_key(attempt, data, attempt.request)):
            if reused_counts and reused_counts[identity := _identify_answer(attempt, data)]:
                reused_counts[identity] -= 1
            else:
                request_candidates.answers.append(attempt)
    return failures


def _assign_answers(candidates: _Candidates) -> Iterator[tuple[_PendingTrial, Attempt]]:
    """Pair trials with distinct answers, preferring the same contract id, then the same name."""
    trials = candidates.trials
    for needs_same_id, needs_same_name in ((True, True), (True, False), (False, False)):
        unanswered_trials = []
        for pending in trials:
            client = pending.matcher.client
            # A function receives the contract's id, so another id is another request.
            accepts_other_id = not (needs_same_id or client.is_in_process)
            for index, answer in enumerate(candidates.answers):
                if (
                    (accepts_other_id or answer.contract == pending.trial.contract)
                    and (not needs_same_name or answer.model == client.name)
                    and pending.matcher.is_match(answer)
                ):
                    yield pending, candidates.answers.pop(index)
                    break
            else:
                unanswered_trials.append(pending)
        trials = unanswered_trials


class _AttemptCopier:
    """Copies attempts to a new run, together with the invocations that sent them."""

    def __init__(self, parent: Manifest, manifest: Manifest) -> None:
        self._parent = parent
        self._invocations = manifest.sittings
        self._indexes_by_start = {
            invocation.started: index
            for index, invocation in enumerate(manifest.sittings)
            if invocation.reused
        }

    def copy(self, attempt: Attempt, pending: _PendingTrial) -> Attempt:
        """Return the parent's `attempt` as a reused attempt at the `pending` trial."""
        original = self._parent.sittings[attempt.sitting]
        index = self._indexes_by_start.setdefault(original.started, len(self._invocations))
        if index == len(self._invocations):
            self._invocations.append(replace(original, models={}, budget=None, reused=True))
        model_name = pending.matcher.client.name
        if model_name not in self._invocations[index].models:
            self._invocations[index].models[model_name] = replace(
                original.models[attempt.model],
                stopped=None,
                stop_reason=None,
                unsettled_requests=0,
                unsettled_usd=0.0,
                digest=pending.matcher.digest,
            )
        return replace(
            attempt,
            model=model_name,
            trial=pending.trial.id,
            contract=pending.trial.contract,
            sitting=index,
            held=None,
            reused=True,
        )
