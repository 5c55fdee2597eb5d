"""Measure how reliably a load test detects saturation, on a virtual clock.

The simulated services have known capacities, and service times from 20 ms to 30 s.
"""

import itertools
from statistics import fmean, quantiles
from typing import NamedTuple

import paths  # noqa: F401 (makes `support` importable)
from reporting import print_table
from support.queue_model import QueueService, run_sweep

# Slot count and mean service time in seconds. The capacities are 1 to 200 requests a second.
SERVICE_SIZES = [(4, 0.02), (8, 0.1), (2, 1.0), (40, 4.0), (220, 11.0), (30, 30.0)]
LOGNORMAL_SIGMAS = (0.0, 0.2, 0.7)  # of the service time
# Each function returns options of `QueueService`, given the mean service time.
FAILURE_MODES = {
    "none": lambda seconds: {},
    "10% get 500": lambda seconds: {"failure_rate": 0.1},
    "10% get 503": lambda seconds: {"failure_rate": 0.1, "failure_status": 503},
    "timeout": lambda seconds: {"timeout": 6 * seconds},
    "no queue": lambda seconds: {"max_queue": 0},
}
SEED_COUNT = 4
NEAR_CAPACITY_LOAD_FACTORS = (0.8, 0.9, 1.1, 1.25)
DEFAULT_LEVELS = (1, 2, 4, 8, 16)
KNEE_SIGMAS = (0.0, 0.05, 0.1, 0.2)
KNEE_SEED_COUNT = 25


class SweepOutcome(NamedTuple):
    """The result of one sweep.

    Attributes:
        is_false_positive: Whether saturation was reported at a level below the capacity.
        is_detected: Whether saturation was reported at any level.
        throughput_ratio: The throughput at the highest level, divided by the true capacity.
    """

    is_false_positive: bool
    is_detected: bool
    throughput_ratio: float


def generate_services(seed_count, failure_mode="none"):
    """Yield `seed_count` services of each size and sigma, which fail as `failure_mode` says."""
    combinations = itertools.product(SERVICE_SIZES, LOGNORMAL_SIGMAS, range(seed_count))
    for (slot_count, service_seconds), sigma, seed in combinations:
        options = FAILURE_MODES[failure_mode](service_seconds)
        yield QueueService(slot_count, service_seconds, sigma, seed=seed, **options)


def evaluate_sweep(service, arrivals):
    """Sweep `service` to three times its capacity with `arrivals`. Return the `SweepOutcome`."""
    is_closed_loop = arrivals == "closed"
    saturation_level = service.slots if is_closed_loop else service.capacity
    if service.max_queue == 0 and not is_closed_loop:
        # Random arrivals overflow a service that has no queue far below its capacity.
        load_factors = (0.1, 0.2, 1.5, 3)
    else:
        load_factors = (0.3, 0.6, 1.5, 3)
    levels = {saturation_level * load_factor for load_factor in load_factors}
    if is_closed_loop:
        levels = {max(round(level), 1) for level in levels}
    curve = run_sweep(service, arrivals, sorted(levels))
    is_detected = curve.saturates_at is not None
    return SweepOutcome(
        is_false_positive=is_detected and curve.saturates_at < saturation_level,
        is_detected=is_detected,
        throughput_ratio=curve.levels[-1].throughput / service.capacity,
    )


def benchmark_sweeps():
    """Print the error rates of sweeps, for each arrival process and failure mode."""
    rows = []
    for arrivals, failure_mode in itertools.product(("closed", "steady", "poisson"), FAILURE_MODES):
        services = generate_services(SEED_COUNT, failure_mode)
        outcomes = [evaluate_sweep(service, arrivals) for service in services]
        ratio_quantiles = quantiles([outcome.throughput_ratio for outcome in outcomes], n=20)
        rows.append(
            [
                arrivals,
                failure_mode,
                len(outcomes),
                f"{fmean(outcome.is_false_positive for outcome in outcomes):.1%}",
                f"{fmean(outcome.is_detected for outcome in outcomes):.1%}",
                f"{ratio_quantiles[0]:.2f} {ratio_quantiles[9]:.2f} {ratio_quantiles[18]:.2f}",
            ]
        )
    columns = ["arrivals", "failure mode", "sweeps", "false positives", "detected"]
    columns += ["throughput ÷ capacity: p5 p50 p95"]
    print_table("Sweeps to three times the capacity", columns, rows)


def is_reported_saturated(service, arrivals, load_factor):
    """Return whether one level, at `load_factor` times the capacity, is reported as saturated."""
    curve = run_sweep(service, arrivals, [load_factor * service.capacity])
    return curve.saturates_at is not None


def benchmark_single_levels():
    """Print how often a single level near the capacity is reported as saturated."""
    rows = []
    for arrivals in ("steady", "poisson"):
        services = list(generate_services(2 * SEED_COUNT))
        row = [arrivals]
        for load_factor in NEAR_CAPACITY_LOAD_FACTORS:
            detection_rate = fmean(
                is_reported_saturated(service, arrivals, load_factor) for service in services
            )
            row.append(f"{detection_rate:.1%}")
        rows.append(row)
    columns = ["arrivals", *map(str, NEAR_CAPACITY_LOAD_FACTORS)]
    print_table("Reported as saturated, by arrival rate ÷ capacity", columns, rows)


def measure_detection_rate(**service_options):
    """Return how often a sweep of the default levels reports saturation, as a percentage."""
    services = [
        QueueService(seconds=0.2, seed=seed, **service_options) for seed in range(KNEE_SEED_COUNT)
    ]
    curves = [run_sweep(service, "closed", DEFAULT_LEVELS) for service in services]
    saturation_levels = [curve.saturates_at for curve in curves if curve.saturates_at]
    early_count = sum(level < DEFAULT_LEVELS[-1] for level in saturation_levels)
    early_suffix = f" ({early_count} too early)" if early_count else ""
    return f"{len(saturation_levels) / len(curves):.0%}{early_suffix}"


def benchmark_highest_level():
    """Print how often services near the highest default level are reported as saturated."""
    options_by_name = {f"{slots} slots": {"slots": slots} for slots in (12, 13, 14, 15, 17, 64)}
    for slowdown in (0.005, 0.015, 0.1):
        options_by_name[f"64 slots, {slowdown:.1%} slower for each request in flight"] = {
            "slots": 64,
            "slowdown": slowdown,
        }
    rows = [
        [name, *(measure_detection_rate(spread=sigma, **options) for sigma in KNEE_SIGMAS)]
        for name, options in options_by_name.items()
    ]
    columns = ["service", *(f"sigma {sigma}" for sigma in KNEE_SIGMAS)]
    print_table("Reported as saturated by a sweep to 16 in flight", columns, rows)


if __name__ == "__main__":
    benchmark_highest_level()
    benchmark_sweeps()
    benchmark_single_levels()
