"""Per-attempt timeouts and event loop lag, both checked by one periodic task."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import perf_counter_ns
from typing import Any

import anyio

from contract_eval.causes import Cause
from contract_eval.engine.retry import Failure

DEFAULT_TIMEOUT_SECONDS = 900.0
# How long a job that is shutting down waits for the responses in flight.
DRAIN_TIMEOUT_SECONDS = 10.0
_TICK_SECONDS = 0.02
_LAG_BINS_PER_SECOND = 10_000
_LAG_BINS_PER_TICK = round(_TICK_SECONDS * _LAG_BINS_PER_SECOND)


class TimeoutMonitor:
    """Cancels attempts that exceed the timeout, at a lower cost than one timer per attempt.

    Attributes:
        timeout: Seconds allowed for each attempt.
        start_times: The `perf_counter_ns` start of each task's attempt, oldest first. A task adds
            its entry when the attempt starts, and removes it when the attempt ends.
        lag_histogram: Tick counts by event loop lag, in bins of 0.1 ms, while attempts are running.
    """

    def __init__(self, timeout: float) -> None:
        """Create a monitor that allows `timeout` seconds for each attempt."""
        self.timeout = timeout
        self.start_times: dict[asyncio.Task[Any], int] = {}
        self.lag_histogram: Counter[int] = Counter()
        self._failures_by_task: dict[asyncio.Task[Any], Failure] = {}

    @asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        """Run the periodic task inside the context."""
        async with anyio.create_task_group() as task_group:
            task_group.start_soon(self._run_ticks)
            yield
            task_group.cancel_scope.cancel()

    def cancel_all_attempts(self) -> None:
        """Cancel every attempt in flight, with the cause `CANCELLED`."""
        for task in list(self.start_times):
            failure = Failure(Cause.CANCELLED, "abandoned in flight", possibly_billed=True)
            self._cancel_attempt(task, failure)

    def pop_failure(self, task: asyncio.Task[Any]) -> Failure | None:
        """Withdraw the monitor's cancellation of `task`, and return the failure that caused it.

        Returns:
            None if the monitor did not cancel the task, or if something else cancelled it too.
        """
        failure = self._failures_by_task.pop(task, None)
        if failure is None:
            return None
        other_cancellation_count = task.uncancel()
        return None if other_cancellation_count else failure

    def compute_lag(self, quantile: float, baseline: Counter[int] | None = None) -> float:
        """Return a `quantile` of the event loop's lag, in seconds.

        Args:
            quantile: A fraction from 0 to 1.
            baseline: An earlier copy of `lag_histogram`, to consider only the ticks since then.
        """
        histogram = self.lag_histogram - (baseline or Counter())
        target_count = quantile * histogram.total()
        cumulative_count = 0
        for lag_bin in sorted(histogram):
            cumulative_count += histogram[lag_bin]
            if cumulative_count >= target_count:
                return lag_bin / _LAG_BINS_PER_SECOND
        return 0.0

    def record_lag(self, lag_seconds: float) -> None:
        """Count a tick that ran `lag_seconds` late, and the ticks that it skipped.

        Each skipped tick was due one period later, and so has that much less lag. Leaving them out
        would be coordinated omission.
        """
        lag_bin = round(lag_seconds * _LAG_BINS_PER_SECOND)
        self.lag_histogram.update(range(lag_bin, -1, -_LAG_BINS_PER_TICK))

    async def _run_ticks(self) -> None:
        while True:
            previous_ns = perf_counter_ns()
            had_attempts = bool(self.start_times)
            await asyncio.sleep(_TICK_SECONDS)
            now_ns = perf_counter_ns()
            if had_attempts:
                self.record_lag(max((now_ns - previous_ns) / 1e9 - _TICK_SECONDS, 0.0))
            self._expire_attempts(cutoff_ns=now_ns - self.timeout * 1e9)

    def _expire_attempts(self, cutoff_ns: float) -> None:
        expired_tasks = []
        for task, started_ns in self.start_times.items():
            if started_ns >= cutoff_ns:
                break
            expired_tasks.append(task)
        for task in expired_tasks:
            message = f"no reply within {self.timeout:g} s"
            failure = Failure(Cause.TIMEOUT, message, retryable=True, possibly_billed=True)
            self._cancel_attempt(task, failure)

    def _cancel_attempt(self, task: asyncio.Task[Any], failure: Failure) -> None:
        del self.start_times[task]
        self._failures_by_task[task] = failure
        task.cancel()
