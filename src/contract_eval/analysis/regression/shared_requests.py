"""Alignment of two models' answers on the requests and decisions that they share."""

from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from contract_eval.analysis.inputs.audit_correction import attach_audit
from contract_eval.analysis.inputs.design_answers import DesignAnswers
from contract_eval.analysis.inputs.matrix_layout import HypothesisIds, list_recorded_hypotheses
from contract_eval.analysis.regression.model_pairs import ComparedModel
from contract_eval.analysis.regression.paired_answers import PairedAnswers
from contract_eval.analysis.regression.paired_matrices import SharedRequest, build_paired_answers
from contract_eval.analysis.regression.scoring_data import ScoringData
from contract_eval.designs import Baseline
from contract_eval.errors import InputError
from contract_eval.store import outcomes
from contract_eval.store.annotation_log import DecisionKey
from contract_eval.store.manifest import DataEntry

type _RequestKey = tuple[str, str | None, str, int]  # contract id, anchor, condition, part


class ModelAlignment(NamedTuple):
    """The comparable part of two models' answers.

    A new reply is *fresh* unless it is a copy of an old one, as `run --from` makes.

    Attributes:
        headline: Every reply to the shared baseline requests, or to all shared requests if there
            is no baseline. None if no shared request has a reply on both sides.
        designs: For each design, the old replies and the fresh new ones, to the shared requests
            that have both. Only these are evidence of a change, of its absence, or of noise.
        fresh_headline: Those of `designs` whose requests are in `headline`.
        decisions: The decisions that both models answered.
        old_decisions: Every decision that the old model answered, shared or not.
        reused_count: The number of new replies to shared requests that are not fresh.
    """

    headline: PairedAnswers | None
    designs: list[PairedAnswers]
    fresh_headline: list[PairedAnswers]
    decisions: set[DecisionKey]
    old_decisions: set[DecisionKey]
    reused_count: int


@dataclass(slots=True)
class _PlannedRequest:
    """One model's repeats of one request."""

    hypothesis_lists: set[HypothesisIds] = field(default_factory=set)
    answered_trials: list[int] = field(default_factory=list)


def align_models(old: ComparedModel, new: ComparedModel, scoring: ScoringData) -> ModelAlignment:
    """Pair the replies of `old` and `new` to every request that both answered.

    Raises:
        InputError: Their plans share no decision of `scoring`.
    """
    shared_requests: dict[str, list[SharedRequest]] = {}
    old_decisions: set[DecisionKey] = set()
    for design in old.model_input.designs:
        old_requests = _group_trials(old, design)
        old_decisions.update(_list_answered_decisions(old_requests, old.data))
        if design in new.model_input.designs:
            new_requests = _group_trials(new, design)
            shared_requests[design] = _match_requests(design, old_requests, new_requests, scoring)
    if not any(shared_requests.values()):
        raise InputError(
            f"{old.source.path} and {new.source.path} share no decision: run both on the same "
            "contracts, checklist and designs"
        )

    answered_requests: list[SharedRequest] = []
    designs: dict[str, PairedAnswers] = {}
    reused_count = 0
    for design, requests in shared_requests.items():
        requests = [request for request in requests if request.old_trials and request.new_trials]
        answered_requests += requests
        fresh_requests = _drop_reused_replies(
            requests, old.model_input.designs[design], new.model_input.designs[design]
        )
        reused_count += _count_new_replies(requests) - _count_new_replies(fresh_requests)
        if fresh_requests:
            designs[design] = build_paired_answers(old, new, fresh_requests, scoring)

    baseline_requests = [
        request for request in answered_requests if request.design == Baseline.name
    ]
    headline = None if reused_count else designs.get(Baseline.name)
    if headline is None and answered_requests:
        requests = baseline_requests or sorted(answered_requests, key=attrgetter("contract"))
        headline = build_paired_answers(old, new, requests, scoring)
    if headline and baseline_requests:
        headline = _attach_audits(headline, scoring)
    return ModelAlignment(
        headline=headline,
        designs=list(designs.values()),
        fresh_headline=[
            answers
            for design, answers in designs.items()
            if design == Baseline.name or not baseline_requests
        ],
        decisions={
            (request.contract, hypothesis_id)
            for request in answered_requests
            for hypothesis_id in request.hypothesis_ids
        },
        old_decisions=old_decisions,
        reused_count=reused_count,
    )


def _attach_audits(baseline: PairedAnswers, scoring: ScoringData) -> PairedAnswers:
    """Correct the overall scores of `baseline` as a report does. The study's rules do not."""
    if scoring.audits == (None, None) or baseline.new.bootstrap.paper_mode:
        return baseline
    old, new = map(attach_audit, (baseline.old, baseline.new), scoring.audits)
    return replace(baseline, old=old, new=new)


def _group_trials(model: ComparedModel, design: str) -> dict[_RequestKey, _PlannedRequest]:
    """Group the trials of `design` by request, under the new side's ids.

    Seeded tests depend on the order of the requests, which is that of the plan.
    """
    id_mapping = model.id_mapping
    design_outcomes = model.model_input.designs[design].outcomes
    trial_index = design_outcomes.index
    requests: dict[_RequestKey, _PlannedRequest] = {}
    for contract_id in trial_index.request_counts:
        trials = trial_index.list_trials(contract_id)
        new_contract_id = id_mapping.map_contract(contract_id)
        hypotheses = model.data.get_hypotheses(new_contract_id)
        hypothesis_lists = list_recorded_hypotheses(trials, hypotheses)
        for trial, hypothesis_ids in zip(trials, hypothesis_lists, strict=True):
            index = trial_index.find_index(trial)
            if index is None:
                continue
            anchor = trial.anchor and id_mapping.map_decision((contract_id, trial.anchor))[1]
            key = new_contract_id, anchor, trial.condition, trial.part
            if key not in requests:
                requests[key] = _PlannedRequest()
            requests[key].hypothesis_lists.add(
                id_mapping.map_hypotheses(contract_id, hypothesis_ids)
            )
            if design_outcomes.state[index] != outcomes.PENDING:
                requests[key].answered_trials.append(index)
    return requests


def _list_answered_decisions(
    requests: dict[_RequestKey, _PlannedRequest], data: DataEntry
) -> list[DecisionKey]:
    """List the answered decisions. A hypothesis that a design adds to the checklist is none."""
    return [
        (contract_id, hypothesis_id)
        for (contract_id, _, _, _), request in requests.items()
        if request.answered_trials
        for hypothesis_ids in request.hypothesis_lists
        for hypothesis_id in filter(data.get_hypotheses(contract_id).__contains__, hypothesis_ids)
    ]


def _match_requests(
    design: str,
    old_requests: dict[_RequestKey, _PlannedRequest],
    new_requests: dict[_RequestKey, _PlannedRequest],
    scoring: ScoringData,
) -> list[SharedRequest]:
    shared_requests = []
    for key, old_request in old_requests.items():
        new_request = new_requests.get(key)
        if new_request is None:
            continue
        contract_id, anchor, condition, part = key
        comparable_ids = scoring.gold.get(contract_id, {})
        shared_ids = set(comparable_ids).intersection(
            *(old_request.hypothesis_lists | new_request.hypothesis_lists)
        )
        if shared_ids:
            shared_requests.append(
                SharedRequest(
                    design=design,
                    contract=contract_id,
                    anchor=anchor,
                    condition=condition,
                    part=part,
                    hypothesis_ids=tuple(filter(shared_ids.__contains__, comparable_ids)),
                    old_trials=old_request.answered_trials,
                    new_trials=new_request.answered_trials,
                )
            )
    return shared_requests


def _drop_reused_replies(
    requests: list[SharedRequest], old: DesignAnswers, new: DesignAnswers
) -> list[SharedRequest]:
    """Remove each new reply that is also an old one, and the requests left without a new reply.

    The mark alone does not show that: a reused reply may come from a third run, and is then as
    independent of the old replies as any other.
    """
    if not (old.outcomes.reused_count or new.outcomes.reused_count):
        return requests
    old_origins = _list_origins(old)
    new_origins = _list_origins(new)

    def is_copy(new_trial: int, old_trials: list[int]) -> bool:
        return any(
            old_origins[old_trial] == new_origins[new_trial]
            and (old.outcomes.is_reused[old_trial] or new.outcomes.is_reused[new_trial])
            for old_trial in old_trials
        )

    fresh_requests = []
    for request in requests:
        trials = [trial for trial in request.new_trials if not is_copy(trial, request.old_trials)]
        if trials:
            fresh_requests.append(request._replace(new_trials=trials))
    return fresh_requests


def _list_origins(answers: DesignAnswers) -> list[tuple[int, float]]:
    """Identify each trial's reply by its request fingerprint and start time, which a copy keeps."""
    start_times = np.nan_to_num(answers.start_times).tolist()
    return list(zip(answers.outcomes.fingerprint, start_times, strict=True))


def _count_new_replies(requests: list[SharedRequest]) -> int:
    return sum(len(request.new_trials) for request in requests)
