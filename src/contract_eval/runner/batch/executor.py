"""Collecting or cancelling every open batch job of a run directory, without a plan."""

from contextlib import ExitStack

import anyio
import msgspec

from contract_eval.data.files import expand_path
from contract_eval.engine.limits.config import Limits
from contract_eval.engine.limits.endpoint_limiter import EndpointLimiter
from contract_eval.engine.retry import Retry
from contract_eval.errors import InputError
from contract_eval.runner.batch.plan import BatchPlan, close_simulated_jobs
from contract_eval.runner.batch.recovery import restore_client, restore_dataset, restore_open_jobs
from contract_eval.runner.batch.sender import BatchSender, close_model
from contract_eval.runner.clients.base import ModelClient
from contract_eval.runner.config import RunConfig
from contract_eval.runner.context import RunContext
from contract_eval.runner.executor import PlanExecutor
from contract_eval.runner.failure_policy import SINGLE_ATTEMPT_POLICY, FailurePolicy
from contract_eval.runner.model_runner import ModelRunner
from contract_eval.runner.plan.history import ModelHistory, read_history
from contract_eval.runner.plan.preparation import PreparedRun
from contract_eval.stops import Stop, StopReason
from contract_eval.store.manifest import ModelInvocation
from contract_eval.store.run import PartialRunReader, Run
from contract_eval.store.run_directory import has_run_files, lock_run_directory
from contract_eval.task.models import Model, ModelSpec, ModelSpecs


class BatchCollectionExecutor(PlanExecutor):
    """Closes the open batch jobs of all models in a run directory, and sends no request.

    The directory alone determines how results are recorded. The caller's data supplies only
    contract texts, and the caller's models only URLs and credentials, so no change to either can
    make a job unreachable.
    """

    def __init__(self, config: RunConfig, exit_stack: ExitStack) -> None:
        """Lock the run directory of `config` until `exit_stack` closes, and restore its jobs.

        Raises:
            InputError: The directory holds no run, or is locked or damaged.
        """
        run_directory = expand_path(config.out or "")
        if not has_run_files(run_directory):
            raise InputError(
                f"{run_directory} holds no run: pass the directory that has the open batch jobs"
            )
        exit_stack.enter_context(lock_run_directory(run_directory))
        stored_run = PartialRunReader(run_directory)
        manifest = stored_run.manifest
        history = read_history(stored_run)
        jobs = [job for model in history.values() for job in model.batch_jobs]
        caller_contracts = config.data.contracts
        caller_models = _index_models(config.models)
        data = restore_dataset(manifest.data, jobs, caller_contracts)
        config = msgspec.structs.replace(config, data=data)

        self._retry = config.retry or Retry()
        self._is_cancelling = bool(config.cancel_batches)
        self._plans_by_model: dict[str, BatchPlan] = {}
        self._stops_by_model: dict[str, Stop] = {}
        clients = []
        for name, entry in manifest.models.items():
            model_jobs = history[name].batch_jobs
            if not model_jobs:
                if _count_pending_trials(history[name]):
                    self._stops_by_model[name] = self._get_pending_stop()
                continue
            caller_model = caller_models.get(entry.variant.model if entry.variant else name)
            try:
                client = restore_client(name, entry, model_jobs, caller_model, config)
            except InputError as error:  # the other models' jobs are closed nonetheless
                self._stops_by_model[name] = Stop(StopReason.BATCH_OPEN, str(error))
                continue
            client.accepts_wrapped_answers = not manifest.paper
            close_simulated_jobs(client, model_jobs)
            open_jobs = restore_open_jobs(
                client, history[name], config, manifest.data, caller_contracts
            )
            self._plans_by_model[name] = BatchPlan(submits_jobs=False, jobs=open_jobs)
            clients.append(client)
        self.prepared_run = PreparedRun(
            run_directory=run_directory,
            manifest=manifest,
            history=history,
            data=data,
            clients=clients,
            config=config,
        )
        self.forecast = self.prepared_run.build_forecast({})
        self.socket_count = len(clients)

    @property
    def has_work(self) -> bool:
        """Whether there are open batch jobs."""
        return bool(self._plans_by_model)

    def confirm_plan(self) -> None:
        """Do nothing, because no request will be sent."""

    def allocate_sockets(self, allowed_count: int) -> dict[str, ModelInvocation]:
        """Give each model one connection, regardless of `allowed_count`."""
        return {name: ModelInvocation(concurrency=1) for name in self._plans_by_model}

    def create_model_runner(self, context: RunContext, client: ModelClient) -> ModelRunner:
        """Return a runner that records the results of `client`."""
        paper = self.prepared_run.manifest.paper
        runner = ModelRunner(
            context,
            client,
            planned_count=_count_pending_trials(self.prepared_run.history[client.name]),
            contract_count=len(self.prepared_run.data.contracts),
            policy=SINGLE_ATTEMPT_POLICY if paper else FailurePolicy(self._retry),
        )
        runner.set_limiters(EndpointLimiter(Limits(concurrency=1), adaptive=False))
        return runner

    async def run_models(self, context: RunContext, runners: list[ModelRunner]) -> None:
        """Close the jobs of all `runners` concurrently."""
        async with anyio.create_task_group() as task_group:
            for runner in runners:
                task_group.start_soon(self._close_jobs, context, runner)

    def load_run(self) -> Run:
        """Return the run directory, with a stop for each model that is unfinished."""
        run = super().load_run()
        for model_name, stop in self._stops_by_model.items():
            run.stopped[model_name] = stop.message
            run.stop_reasons[model_name] = stop.reason
        return run

    async def _close_jobs(self, context: RunContext, runner: ModelRunner) -> None:
        plan = self._plans_by_model[runner.client.name]
        for open_job in plan.jobs:
            if open_job.job.trial_ids and not open_job.items and not self._is_cancelling:
                path = open_job.job.get_path(self.prepared_run.run_directory)
                open_job.blocking_error = (
                    f"the requests of {path} cannot be rebuilt: rerun the command that submitted "
                    "the job, or give it up with --cancel-batches"
                )
        sender = BatchSender(context, runner, plan, self._retry)
        try:
            await sender.send([], cancel=self._is_cancelling)
        finally:
            close_model(context, runner, sender, default_stop=self._get_pending_stop())

    def _get_pending_stop(self) -> Stop:
        message = "cancelled" if self._is_cancelling else "some trials are in no batch job"
        return Stop(StopReason.CANCELLED, message)


def _index_models(specs: ModelSpecs) -> dict[str, Model]:
    """Return the HTTP models among `specs`, by name."""
    models = [
        Model(spec) if isinstance(spec, str) else spec
        for spec in ([specs] if isinstance(specs, ModelSpec) else specs)
    ]
    return {model.name or model.id: model for model in models if isinstance(model, Model)}


def _count_pending_trials(history: ModelHistory) -> int:
    return sum(outcomes.pending_count for outcomes in history.outcomes.designs.values())
