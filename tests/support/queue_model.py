"""Load tests on a virtual clock: the real schedule and analysis, on a queue of known capacity."""

import heapq
import math
import random
from dataclasses import dataclass
from operator import attrgetter

from support.run_directories import make_attempt

from contract_eval.analysis.load.curve import summarize_curve
from contract_eval.analysis.load.levels import measure_level
from contract_eval.analysis.load.search import choose_next_rate
from contract_eval.analysis.results import Cost
from contract_eval.designs import Trial
from contract_eval.designs.load import LoadDesign
from contract_eval.runner.load_test.level_schedule import LevelSchedule
from contract_eval.simulator import Capacity
from contract_eval.simulator.admission import ServiceQueue
from contract_eval.store.manifest import ContractEntry, DataEntry, LoadLevel, LoopLag
from contract_eval.store.records import Phases

DATA = DataEntry("made up", {}, [{}], {"c": ContractEntry(None, 0, {})})
ERROR_LATENCY = 0.002  # seconds
JITTER = 1 / 5000  # seconds, so that no two events coincide


@dataclass
class QueueService:
    """The simulator's queue. Service times are log-normal, with mean `seconds`, sigma `spread`.

    Each request in flight adds the fraction `slowdown` to a closed loop's service times, as in a
    server that batches. The client reads a response up to `client_lag` seconds late.
    """

    slots: int
    seconds: float
    spread: float = 0.0
    failure_rate: float = 0.0
    failure_status: int = 500
    max_queue: int | None = None
    timeout: float = math.inf
    slowdown: float = 0.0
    client_lag: float = 0.0
    invalid_rate: float = 0.0
    seed: int = 0

    @property
    def capacity(self):
        return self.slots / self.seconds

    def serve(self, queue, now, level, rng):
        """Return the latency, failure cause and HTTP status of a request that arrives at `now`."""
        if rng.random() < self.failure_rate:
            return ERROR_LATENCY, "server", self.failure_status
        if queue.is_full(now):
            return ERROR_LATENCY, "server", 503
        service_time = self.seconds * rng.lognormvariate(-(self.spread**2) / 2, self.spread)
        service_time *= 1 + self.slowdown * level
        queue.capacity = Capacity(self.slots, service_time, self.max_queue)
        latency = queue.reserve_slot(now) + service_time - now + rng.random() * JITTER
        if latency >= self.timeout:
            return self.timeout, "timeout", None
        if self.client_lag:
            latency += rng.random() ** 3 * self.client_lag
        if self.invalid_rate and rng.random() < self.invalid_rate:
            return latency, "malformed", 200
        return latency, None, None


def make_load_attempt(index, start_time, latency, cause, http_status):
    return make_attempt(
        "m",
        Trial("load", "c", (), (), "", index),
        status="invalid" if http_status == 200 else "error" if cause else "ok",
        labels={},
        latency=latency,
        started=start_time,
        phases=Phases(0, 0, 0, 0, 0, 0),
        cause=cause,
        http_status=http_status,
    )


def run_level(service, recipe, level):
    """Simulate one load level, and return its measurements."""
    rng = random.Random(f"{service.seed} {level}")
    queue = ServiceQueue(Capacity(service.slots, service.seconds, service.max_queue))
    schedule = LevelSchedule(recipe, level, lambda: True)
    is_closed_loop = recipe.arrivals == "closed"
    # An event is (time, tie breaker, completed attempt), or with None for the attempt a free
    # worker. An open loop has one worker, which never waits for a response.
    worker_count = int(level) if is_closed_loop else 1
    events = [(index * JITTER, index, None) for index in range(worker_count)]
    attempts = []
    is_level_over = False
    while events:
        now, _, completed = heapq.heappop(events)
        if completed:
            idle_seconds = schedule.record_completion(
                completed.repeat, now, completed.latency, is_rejected=completed.http_status == 503
            )
            if is_closed_loop:
                heapq.heappush(events, (now + idle_seconds, rng.random(), None))
            continue
        start_time = None if is_level_over else schedule.schedule_next_request(now)
        if start_time is None:
            is_level_over = True
            continue
        outcome = service.serve(queue, start_time, level, rng)
        attempt = make_load_attempt(len(attempts), start_time, *outcome)
        attempts.append(attempt)
        heapq.heappush(events, (start_time + attempt.latency, rng.random(), attempt))
        if not is_closed_loop:
            heapq.heappush(events, (start_time, rng.random(), None))
    entry = LoadLevel(
        model="m",
        value=level,
        invocation_index=0,
        loop_lag=LoopLag(service.client_lag, service.client_lag),
        warmup=schedule.warmup_count or 0,
    )
    return measure_level(DATA, recipe, entry, attempts)


def run_sweep(service, arrivals, levels, **options):
    """Simulate a whole load test, its search included, and return its curve."""
    recipe = LoadDesign(arrivals=arrivals, levels=tuple(levels), **options)
    measurements = [run_level(service, recipe, level) for level in levels]
    while recipe.search and (rate := choose_next_rate(measurements, recipe.levels)):
        measurements.append(run_level(service, recipe, rate))
        measurements.sort(key=attrgetter("level"))
    return summarize_curve(recipe, measurements, None, Cost(0, 0, ()), simulated=True)
