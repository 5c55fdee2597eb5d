"""Execution of a study: all models concurrently, each through its designs in order."""

import logging
from collections import defaultdict
from contextlib import ExitStack, nullcontext

import anyio

from contract_eval.data.dataset import Contract
from contract_eval.engine.log import log_event
from contract_eval.engine.retry import Retry
from contract_eval.runner.batch.plan import plan_batches
from contract_eval.runner.batch.sender import BatchSender, close_model
from contract_eval.runner.clients.base import ModelClient
from contract_eval.runner.config import RunConfig
from contract_eval.runner.context import RunContext
from contract_eval.runner.executor import PlanExecutor
from contract_eval.runner.failure_policy import SINGLE_ATTEMPT_POLICY, FailurePolicy
from contract_eval.runner.model_runner import ModelRunner
from contract_eval.runner.plan.preparation import PreparedRun
from contract_eval.runner.plan.study import Stage
from contract_eval.runner.plan.study_plan import plan_study
from contract_eval.runner.study.shared_limits import create_server_limits
from contract_eval.runner.trial_job import TrialJob
from contract_eval.stops import Stop, StopReason
from contract_eval.store.manifest import ModelInvocation

# Whatever killed the last invocation may recur, and each kill loses every request in flight.
_INITIAL_CONCURRENCY_AFTER_KILL = 64
_CANCELLED_STOP = Stop(StopReason.CANCELLED, "cancelled")


class StudyExecutor(PlanExecutor):
    """Plans a study, and sends its pending trials directly or in batch jobs."""

    def __init__(self, config: RunConfig, exit_stack: ExitStack | None) -> None:
        """Plan the study.

        Args:
            config: The data, models and options.
            exit_stack: Holds the run directory's lock, or None for a dry run.

        Raises:
            InputError: The configuration is invalid, or does not match the run directory.
        """
        self._plan = plan_study(config, exit_stack)
        self.prepared_run = prepared_run = self._plan.prepared_run
        self.forecast = self._plan.forecast
        self._stages_by_model = self._plan.stages
        self._batch_plans_by_model = {
            client.name: plan_batches(
                prepared_run,
                client,
                self._stages_by_model[client.name],
                self.forecast.models[client.name],
            )
            for client in prepared_run.clients
        }
        if exit_stack:
            _log_jobs_of_other_models(prepared_run)
        paper = prepared_run.manifest.paper
        self._retry = config.retry or Retry()
        self._policy = SINGLE_ATTEMPT_POLICY if paper else FailurePolicy(self._retry)
        self._servers_by_model = create_server_limits(prepared_run.clients, config, paper=paper)
        self._active_models: set[str] = set()
        self._limiters = {
            server.limiters_by_model[model_name]
            for model_name, server in self._servers_by_model.items()
        }
        self.socket_count = sum(limiter.max_concurrency for limiter in self._limiters)

    @property
    def has_work(self) -> bool:
        """Whether there are requests to send, or open batch jobs to collect."""
        batch_plans = self._batch_plans_by_model.values()
        return super().has_work or any(plan and plan.jobs for plan in batch_plans)

    def confirm_plan(self) -> None:
        """Confirm the plan, and then copy what it takes from an earlier run."""
        super().confirm_plan()
        self._plan.write_inheritance()

    def allocate_sockets(self, allowed_count: int) -> dict[str, ModelInvocation]:
        """Scale each model's concurrency to fit `allowed_count` sockets, and return its limits."""
        if allowed_count < self.socket_count:
            log_event(
                logging.WARNING,
                "concurrency_lowered",
                wanted=self.socket_count,
                allowed=allowed_count,
                remedy="raise the limit on open files (ulimit -n)",
            )
        for limiter in self._limiters:
            concurrency = limiter.max_concurrency * allowed_count // self.socket_count
            limiter.set_max_concurrency(max(concurrency, 1))
        models = {}
        for client in self.prepared_run.clients:
            server = self._servers_by_model[client.name]
            limiter = server.limiters_by_model[client.name]
            limits = server.limits_by_model[client.name]
            if self.prepared_run.history[client.name].was_killed_in_flight:
                limiter.reduce_window(_INITIAL_CONCURRENCY_AFTER_KILL)
            models[client.name] = ModelInvocation(
                concurrency=limiter.max_concurrency,
                rpm=limits.rpm,
                tpm=limits.tpm,
                digest=client.compute_digest(),
            )
        return models

    def create_model_runner(self, context: RunContext, client: ModelClient) -> ModelRunner:
        """Return the runner of `client`, under its own limiter and those of its server."""
        server = self._servers_by_model[client.name]
        runner = ModelRunner(
            context,
            client,
            planned_count=self.forecast.models[client.name].requests,
            contract_count=max(
                len(stage.plan.panel) for stage in self._stages_by_model[client.name]
            ),
            policy=self._policy,
        )
        self._replay_recent_usage(runner)
        runner.set_limiters(server.limiters_by_model[client.name], server.shared_limiters)
        return runner

    async def run_models(self, context: RunContext, runners: list[ModelRunner]) -> None:
        """Run all of `runners` concurrently."""
        self._active_models = {runner.client.name for runner in runners}
        # All senders exist before any model starts, so that their open jobs count in the budget.
        senders = [self._create_batch_sender(context, runner) for runner in runners]
        async with anyio.create_task_group() as task_group:
            for runner, sender in zip(runners, senders, strict=True):
                task_group.start_soon(self._run_model, context, runner, sender)

    def _create_batch_sender(self, context: RunContext, runner: ModelRunner) -> BatchSender | None:
        batch_plan = self._batch_plans_by_model[runner.client.name]
        return BatchSender(context, runner, batch_plan, self._retry) if batch_plan else None

    async def _run_model(
        self, context: RunContext, runner: ModelRunner, sender: BatchSender | None
    ) -> None:
        model_name = runner.client.name
        batch_plan = self._batch_plans_by_model[model_name]
        try:
            if sender:
                await sender.send(self._stages_by_model[model_name])
            if not (batch_plan and batch_plan.submits_jobs):
                await self._send_stages(runner)
        finally:
            close_model(context, runner, sender, default_stop=_CANCELLED_STOP)
            self._active_models.remove(model_name)
            self._servers_by_model[model_name].rebalance_concurrency(self._active_models)

    async def _send_stages(self, runner: ModelRunner) -> None:
        model_name = runner.client.name
        server = self._servers_by_model[model_name]
        async with server.lock_server(model_name):
            server.rebalance_concurrency(self._active_models)
            for stage in self._stages_by_model[model_name]:
                async with server.lock_limiter(model_name):
                    await _send_stage(runner, stage, can_burst=server.can_burst(model_name))
                    await runner.drain_retry_queue(is_final=False)
            await runner.drain_retry_queue(is_final=True)

    def _replay_recent_usage(self, runner: ModelRunner) -> None:
        """Initialize the token estimates from the run's last answers, instead of from a guess."""
        client = runner.client
        contracts_by_id = {contract.id: contract for contract in self.prepared_run.data.contracts}
        stages_by_design = {
            stage.design.name: stage for stage in self._stages_by_model[client.name]
        }
        for attempt in self.prepared_run.history[client.name].recent_answers:
            stage = stages_by_design.get(attempt.design)
            contract = contracts_by_id.get(attempt.contract)
            if not (attempt.usage and stage and contract):
                continue
            if trial := stage.find_matching_trial(attempt, contract):
                request_size = client.prepare_request(stage.design, contract, trial).size
                runner.cost_estimator.record_usage(trial, request_size, attempt.usage)


def _log_jobs_of_other_models(prepared_run: PreparedRun) -> None:
    model_names = {client.name for client in prepared_run.clients}
    for model_name, history in prepared_run.history.items():
        if history.batch_jobs and model_name not in model_names:
            log_event(
                logging.WARNING,
                "batch_jobs_left_open",
                model=model_name,
                jobs=len(history.batch_jobs),
                remedy="--collect-batches collects them, and --cancel-batches cancels them",
            )


async def _send_stage(runner: ModelRunner, stage: Stage, *, can_burst: bool) -> None:
    """Send the independent trials of `stage`, and then its bursts, one burst at a time."""
    await runner.send_jobs(
        TrialJob(runner.environment, stage.design, contract, trial, attempt_count)
        for contract in stage.contracts
        for trial, attempt_count in stage.iter_pending_trials(contract)
        if not trial.together
    )
    for contract in stage.burst_contracts:
        for jobs in _group_bursts(runner, stage, contract):
            # A low default concurrency is lifted, because the requests must be simultaneous.
            with runner.limiter.allow_burst(len(jobs)) if can_burst else nullcontext():
                await runner.send_jobs(jobs)


def _group_bursts(runner: ModelRunner, stage: Stage, contract: Contract) -> list[list[TrialJob]]:
    jobs_by_burst = defaultdict(list)
    for trial, attempt_count in stage.iter_pending_trials(contract):
        if trial.together:
            job = TrialJob(runner.environment, stage.design, contract, trial, attempt_count)
            jobs_by_burst[trial.condition, trial.repeat].append(job)
    return list(jobs_by_burst.values())
