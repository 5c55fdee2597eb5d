"""Planning a study: finding each model's pending trials, and forecasting their cost."""

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

from contract_eval.data.dataset import Contract
from contract_eval.designs import Design, Plan, Trial, factor_out_repeats, is_built_in
from contract_eval.errors import ResumeError
from contract_eval.runner.clients.base import BYTES_PER_TOKEN, ModelClient, PreparedRequest
from contract_eval.runner.plan.changed_input import make_changed_input_error
from contract_eval.runner.plan.custom_designs import (
    TrialsByContract,
    list_trials,
    merge_trial_lists,
)
from contract_eval.runner.plan.forecast import Forecast, ModelForecast
from contract_eval.runner.plan.manifest_update import get_stored_plan
from contract_eval.runner.plan.preparation import PreparedRun
from contract_eval.runner.plan.stored_plans import remove_absent_contracts, resume_stored_plan
from contract_eval.runner.plan.trial_limits import TrialCounter
from contract_eval.store.manifest import DesignEntry
from contract_eval.store.outcomes import PENDING, VALID, DesignOutcomes
from contract_eval.store.records import Attempt


class _StaleAnswerError(Exception):
    """A stored answer is to a request that has since changed. The message is the trial id."""


class Stage:
    """The pending work of one model in one design.

    A stage stores only contracts. It generates their trials on demand.

    Attributes:
        design: The design.
        plan: This invocation's plan for the design.
        previous_outcomes: The model's stored outcomes in the design, if it has any.
        contracts: The contracts that have pending trials.
        burst_contracts: Those of `contracts` whose pending trials include some that must be sent
            concurrently (`Trial.together`).
        batched_trial_ids: The trials that are in an open batch job, and must not be sent again.
    """

    def __init__(
        self,
        design: Design,
        plan: Plan,
        previous_outcomes: DesignOutcomes | None,
        custom_trials: TrialsByContract,
    ) -> None:
        """Create an empty stage, which `add_contract` fills.

        Args:
            design: The design.
            plan: This invocation's plan for the design.
            previous_outcomes: The model's stored outcomes in the design, if it has any.
            custom_trials: The validated trials of a custom design. Empty for a built-in design.
        """
        self.design = design
        self.plan = plan
        self.contracts: list[Contract] = []
        self.burst_contracts: list[Contract] = []
        self.batched_trial_ids: set[str] = set()
        self.previous_outcomes = previous_outcomes
        self._custom_trials = custom_trials

    def get_trials(self, contract: Contract, plan: Plan) -> Iterable[Trial]:
        """Return all trials of `contract` under `plan`, whether or not they are answered."""
        if contract.id in self._custom_trials:
            return self._custom_trials[contract.id]
        return self.design.trials(plan, contract.id, tuple(contract.hypotheses))

    def iter_pending_trials(self, contract: Contract) -> Iterator[tuple[Trial, int]]:
        """Yield each trial of `contract` that is to be sent, with its count of earlier attempts."""
        outcomes = self.previous_outcomes
        batched_trial_ids = self.batched_trial_ids
        for trial in self.get_trials(contract, self.plan):
            if batched_trial_ids and trial.id in batched_trial_ids:  # `trial.id` builds a string
                continue
            if outcomes is None or (trial_index := outcomes.index.find_index(trial)) is None:
                yield trial, 0
            elif outcomes.state[trial_index] == PENDING:
                yield trial, outcomes.attempt_counts[trial_index]

    def get_attempt_count(self, trial: Trial) -> int:
        """Return the number of attempts that earlier invocations made at `trial`."""
        outcomes = self.previous_outcomes
        if outcomes is None or (trial_index := outcomes.index.find_index(trial)) is None:
            return 0
        return outcomes.attempt_counts[trial_index]

    def find_matching_trial(self, attempt: Attempt, contract: Contract) -> Trial | None:
        """Return a trial of `contract` with the anchor, condition and part of `attempt`, if any."""
        if contract.id not in self.plan.panel:
            return None
        get_key = attrgetter("anchor", "condition", "part")
        base_plan, _ = factor_out_repeats(self.design, self.plan)
        trials = self.get_trials(contract, base_plan)
        return next((trial for trial in trials if get_key(trial) == get_key(attempt)), None)

    def add_contract(
        self, client: ModelClient, contract: Contract, forecast: ModelForecast
    ) -> None:
        """Add the pending trials of `contract` to this stage and to `forecast`.

        Raises:
            _StaleAnswerError: A stored answer is to a different request than `client` now builds.
        """
        base_plan, repeats = factor_out_repeats(self.design, self.plan)
        total_bytes = 0
        has_burst = False
        largest_request: PreparedRequest | None = None
        for trial in self.get_trials(contract, base_plan):
            answered_count = self._count_reusable_answers(client, contract, trial, repeats)
            forecast.reused += answered_count
            pending_count = repeats - answered_count
            if not pending_count:
                continue
            request = client.prepare_request(self.design, contract, trial)
            total_bytes += pending_count * request.size
            has_burst = has_burst or trial.together
            if largest_request is None or request.size > largest_request.size:
                largest_request = request
            forecast.requests += pending_count
            forecast.output_tokens += pending_count * client.estimate_output_tokens(trial)
            condition_key = f"{trial.design}/{trial.condition}"
            if condition_key not in forecast.first_requests:
                first_request = self._prepare_first_request(client, contract, trial.condition)
                forecast.first_requests[condition_key] = client.format_request(first_request)
        if largest_request is None:
            return
        forecast.input_tokens += total_bytes // BYTES_PER_TOKEN
        self.contracts.append(contract)
        if has_burst:
            self.burst_contracts.append(contract)
        if exceeded_limit := client.describe_exceeded_limit(largest_request):
            forecast.too_large.setdefault(contract.id, exceeded_limit)

    def _prepare_first_request(
        self, client: ModelClient, contract: Contract, condition: str
    ) -> PreparedRequest:
        first_trial = next(
            trial for trial, _ in self.iter_pending_trials(contract) if trial.condition == condition
        )
        return client.prepare_request(self.design, contract, first_trial)

    def _count_reusable_answers(
        self, client: ModelClient, contract: Contract, trial: Trial, repeats: int
    ) -> int:
        """Count the answers among the first `repeats` repeats of `trial`, and reject stale ones."""
        outcomes = self.previous_outcomes
        if outcomes is None or (first_index := outcomes.index.find_index(trial)) is None:
            return 0
        repeat_indexes = slice(first_index, first_index + min(repeats, outcomes.index.repeats))
        fingerprints = set(outcomes.fingerprint[repeat_indexes]) - {0}
        is_stale = False
        if fingerprints:
            is_stale = fingerprints != {client.compute_fingerprint(self.design, contract, trial)}
        elif self._custom_trials and outcomes.state[first_index] == VALID:
            # Format 1 has no fingerprints, but a valid answer shows which ids were requested.
            answered_ids = set(outcomes.index.scored_hypotheses[first_index])
            scored_ids = set(trial.counted or trial.requested)
            is_stale = not scored_ids <= answered_ids <= set(trial.requested)
        if is_stale:
            raise _StaleAnswerError(trial.id)
        states = outcomes.state[repeat_indexes]
        return len(states) - states.count(PENDING)


def create_stages(
    prepared_run: PreparedRun, designs: Iterable[Design], inherited_plans: Mapping[str, Plan]
) -> dict[str, list[Stage]]:
    """Add the plans of `designs` to `prepared_run.manifest`.

    Args:
        prepared_run: The invocation's input.
        designs: The designs.
        inherited_plans: By design name, the plan to start from if the run directory has none.

    Returns:
        The empty stages by model name, in the order of `designs`.

    Raises:
        InputError: A custom design is invalid, or there are too many trials.
        ResumeError: The run directory has a different design of the same name.
    """
    manifest = prepared_run.manifest
    clients = prepared_run.clients
    contracts = {contract.id: contract for contract in prepared_run.data.contracts}
    stages: dict[str, list[Stage]] = {client.name: [] for client in clients}
    trial_counter = TrialCounter(manifest.data)
    for design in designs:
        stored_plan = get_stored_plan(manifest, design.name) or inherited_plans.get(design.name)
        plan = design.plan(prepared_run.data, stored_plan)
        is_custom = not is_built_in(design)
        custom_trials = list_trials(design, plan, contracts) if is_custom else {}
        for client in clients:
            previous_outcomes = prepared_run.history[client.name].outcomes.designs.get(design.name)
            merged_plan = _merge_with_stored_plan(prepared_run, client.name, design, plan)
            entry = DesignEntry(merged_plan, 0, client.build_instructions(design))
            stage_plan = plan
            if is_custom:
                entry.listed, entry.trials = merge_trial_lists(
                    design, plan, custom_trials, previous_outcomes
                )
            else:
                entry.trials = trial_counter.add_plan(design, merged_plan)
                stage_plan = resume_stored_plan(prepared_run, design, plan, merged_plan)
            manifest.models[client.name].designs[design.name] = entry
            stages[client.name].append(Stage(design, stage_plan, previous_outcomes, custom_trials))
    return stages


def fill_stages(prepared_run: PreparedRun, stages: Mapping[str, list[Stage]]) -> Forecast:
    """Add to each model's `stages` the trials that its history leaves pending, and forecast them.

    Raises:
        ResumeError: The run directory has an answer to a request that has since changed.
    """
    contracts = {contract.id: contract for contract in prepared_run.data.contracts}
    forecasts = {}
    for client in prepared_run.clients:
        outcomes = prepared_run.history[client.name].outcomes
        forecasts[client.name] = forecast = ModelForecast(
            simulated=client.manifest_entry.simulated,
            reused_from_run=sum(design.reused_count for design in outcomes.designs.values()),
            reused_cost=outcomes.reused_usd,
        )
        try:
            for stage in stages[client.name]:
                stage.previous_outcomes = outcomes.designs.get(stage.design.name)
                for contract_id in stage.plan.panel:
                    stage.add_contract(client, contracts[contract_id], forecast)
        except _StaleAnswerError as trial_id:
            raise make_changed_input_error(
                prepared_run.run_directory,
                f"the run directory holds an answer to {trial_id} from before its request changed "
                "(a different rewording, or a modified design)",
            ) from None
        forecast.estimate_cost(client)
        remove_absent_contracts(prepared_run, client.name)
    return prepared_run.build_forecast(forecasts)


def _merge_with_stored_plan(
    prepared_run: PreparedRun, model_name: str, design: Design, plan: Plan
) -> Plan:
    stored_entry = prepared_run.manifest.models[model_name].designs.get(design.name)
    if stored_entry is None:
        return plan
    if stored_entry.is_built_in(design.name) != is_built_in(design):
        raise ResumeError(
            f"{prepared_run.run_directory} holds another design named {design.name!r}: rename the "
            "custom design, or use a new output directory"
        )
    return stored_entry.plan.union(plan)
