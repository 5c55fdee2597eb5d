"""A load test's findings for a queue of known capacity, on a virtual clock."""

import pytest
from support.queue_model import QueueService, run_level, run_sweep

from contract_eval.analysis.load.saturation import find_saturation
from contract_eval.designs.load import LoadDesign

parametrize_capacity = pytest.mark.parametrize(
    ("slot_count", "service_seconds"), [(4, 0.02), (2, 1.0), (220, 11.0), (30, 30.0)]
)


@parametrize_capacity
@pytest.mark.parametrize("arrivals", ["closed", "steady", "poisson"])
@pytest.mark.parametrize("failure_rate", [0, 0.1])
def test_capacity_is_found_regardless_of_random_failures(
    slot_count, service_seconds, arrivals, failure_rate
):
    service = QueueService(slot_count, service_seconds, spread=0.2, failure_rate=failure_rate)
    full_load = slot_count if arrivals == "closed" else service.capacity
    curve = run_sweep(service, arrivals, [full_load / 2, 2 * full_load, 3 * full_load])
    assert curve.saturates_at == 2 * full_load
    assert curve.saturation_cause == "queue"
    assert not curve.at_or_below
    assert curve.levels[-1].throughput == pytest.approx(service.capacity, rel=0.07)


@pytest.mark.parametrize("level_bounds", [{}, {"seconds": 10}, {"requests": 100}])
@pytest.mark.parametrize("seed", range(5))
def test_slow_unsaturated_service_has_throughput_equal_to_arrival_rate(level_bounds, seed):
    service = QueueService(slots=10_000, seconds=11, spread=0.3, seed=seed)
    curve = run_sweep(service, "steady", [20], **level_bounds)
    assert curve.levels[0].throughput == pytest.approx(20)
    assert curve.saturates_at is None


def test_measurement_window_scales_with_latency_unless_specified():
    fast_service = QueueService(slots=1000, seconds=0.02)
    slow_service = QueueService(slots=1000, seconds=30)
    [fast_level] = run_sweep(fast_service, "steady", [20]).levels
    [slow_level] = run_sweep(slow_service, "steady", [20]).levels
    [bounded_level] = run_sweep(slow_service, "steady", [20], requests=50).levels
    assert fast_level.requests == 200
    assert slow_level.seconds == pytest.approx(90, abs=1)
    assert bounded_level.requests == 50


@pytest.mark.parametrize("arrivals", ["closed", "steady", "poisson"])
@pytest.mark.parametrize("status", [500, 503])
def test_constant_failure_rate_is_reported_and_is_not_saturation(arrivals, status):
    for seed in range(10):
        service = QueueService(
            slots=1000, seconds=0.5, spread=0.3, failure_rate=0.1, failure_status=status, seed=seed
        )
        curve = run_sweep(service, arrivals, [1, 2, 4, 8, 16])
        assert curve.saturates_at is None
    assert "of requests, mostly because the server failed" in curve.finding


@parametrize_capacity
@pytest.mark.parametrize("level_bounds", [{}, {"requests": 30}])
def test_closed_loop_rejections_do_not_distort_throughput(
    slot_count, service_seconds, level_bounds
):
    service = QueueService(slot_count, service_seconds, max_queue=0)
    curve = run_sweep(service, "closed", [slot_count / 2, 4 * slot_count], **level_bounds)
    assert curve.levels[-1].throughput == pytest.approx(service.capacity, rel=0.07)
    assert curve.saturates_at == 4 * slot_count
    assert curve.saturation_cause == "refusals"


@pytest.mark.parametrize(
    ("slot_count", "service_seconds", "timeout"), [(20, 10, 15), (2, 1, 3), (8, 4, 9)]
)
@pytest.mark.parametrize(("arrivals", "level"), [("steady", 8), ("poisson", 8), ("closed", 64)])
def test_timeouts_do_not_inflate_throughput(slot_count, service_seconds, timeout, arrivals, level):
    service = QueueService(slot_count, service_seconds, timeout=timeout)
    curve = run_sweep(service, arrivals, [level])
    assert curve.levels[0].throughput == pytest.approx(service.capacity, rel=0.25)
    assert curve.at_or_below


@pytest.mark.parametrize("arrivals", ["closed", "steady"])
def test_saturated_first_level_gives_only_upper_bound(arrivals):
    curve = run_sweep(QueueService(slots=2, seconds=1.0), arrivals, [4, 8])
    assert curve.saturates_at == 4
    assert curve.at_or_below
    assert curve.finding.startswith("saturates at or below 4 ")


def test_p99_of_few_requests_has_no_upper_confidence_bound():
    service = QueueService(slots=8, seconds=1.0, spread=0.7)
    [level] = run_sweep(service, "closed", [2], requests=20).levels
    assert level.latency_p99.value > level.latency_p50.high
    assert level.latency_p99.high is None


@parametrize_capacity
@pytest.mark.parametrize("initial_utilization", [0.1, 3])
def test_search_converges_on_capacity_from_either_side(
    slot_count, service_seconds, initial_utilization
):
    service = QueueService(slot_count, service_seconds, spread=0.1)
    initial_rate = initial_utilization * service.capacity
    curve = run_sweep(
        service, "steady", [initial_rate], search=True, latency_target=1.5 * service_seconds
    )
    assert 0.88 < curve.highest_rate / service.capacity < 1.04


def test_search_ends_when_no_rate_meets_latency_target():
    service = QueueService(slots=100, seconds=2.0)
    curve = run_sweep(service, "steady", [8], search=True, latency_target=1)
    assert [level.level for level in curve.levels] == [4, 8]
    assert curve.highest_rate is None
    assert "at no rate that was tried" in curve.finding


@pytest.mark.parametrize("slot_count", [12, 13, 14, 15])
@pytest.mark.parametrize("levels", [(1, 2, 4, 8, 16), (8, 16)])
def test_short_queue_at_highest_level_is_saturation(slot_count, levels):
    curve = run_sweep(QueueService(slot_count, seconds=0.2), "closed", levels)
    assert curve.saturates_at == 16
    assert curve.saturation_cause == "queue"


def test_level_just_below_capacity_is_not_saturated():
    curve = run_sweep(QueueService(slots=17, seconds=0.2), "closed", [8, 16, 32])
    assert curve.saturates_at == 32


@pytest.mark.parametrize("levels", [(1, 2, 4, 8, 16), (8, 16)])
def test_gradual_slowdown_is_reported_and_is_not_saturation(levels):
    service = QueueService(slots=64, seconds=0.2, spread=0.02, slowdown=0.015)
    curve = run_sweep(service, "closed", levels)
    assert curve.saturates_at is None
    assert "measure a higher level" in curve.finding


@pytest.mark.parametrize("slowdown", [0.03, 0.05, 0.1])
def test_batching_service_far_below_its_throughput_limit_is_not_saturated(slowdown):
    service = QueueService(slots=64, seconds=0.2, spread=0.05, slowdown=slowdown)
    curve = run_sweep(service, "closed", (1, 2, 4, 8, 16))
    assert curve.saturates_at is None
    assert "measure a higher level" in curve.finding


def test_noisy_queue_is_not_mistaken_for_batching():
    service = QueueService(slots=4, seconds=0.02, spread=0.7)
    assert run_sweep(service, "closed", (1, 2, 6, 12)).saturates_at == 12


def test_batching_service_near_its_throughput_limit_is_saturated():
    service = QueueService(slots=64, seconds=0.2, spread=0.05, slowdown=1)
    assert run_sweep(service, "closed", (1, 2, 4, 16)).saturates_at == 16


@pytest.mark.parametrize(("slot_count", "expected_level"), [(64, None), (12, 16)])
def test_drift_between_levels_is_distinguished_from_a_queue(slot_count, expected_level):
    seconds_by_level = {1: 1.0, 2: 1.06, 4: 0.95, 8: 1.0, 16: 1.05}
    recipe = LoadDesign(arrivals="closed", levels=tuple(seconds_by_level))
    levels = [
        run_level(QueueService(slot_count, seconds, spread=0.02), recipe, level)
        for level, seconds in seconds_by_level.items()
    ]
    saturation = find_saturation(levels, closed_loop=True)
    assert (saturation.level.level if saturation else None) == expected_level


@pytest.mark.parametrize("client_lag", [0.012, 0.04])
def test_client_lag_hides_neither_passing_levels_nor_saturation(client_lag):
    service = QueueService(slots=8, seconds=0.1, client_lag=client_lag)
    curve = run_sweep(service, "steady", [20, 60, 120], latency_target=0.5)
    assert curve.highest_rate == 60
    assert curve.saturates_at == 120
    assert run_sweep(service, "closed", [2, 4, 16, 32]).saturates_at == 16


def test_miss_that_client_lag_explains_is_attributed_to_client():
    service = QueueService(slots=100, seconds=0.1, client_lag=0.04)
    curve = run_sweep(service, "steady", [20], latency_target=0.11)
    assert curve.levels[0].client_limited
    assert "because the client was the limit" in curve.finding


def test_invalid_answers_do_not_meet_latency_target():
    service = QueueService(slots=100, seconds=0.1, invalid_rate=1)
    curve = run_sweep(service, "steady", [20], latency_target=1)
    assert curve.levels[0].goodput == 0
    assert curve.highest_rate is None
