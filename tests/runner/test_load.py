"""Load tests in real time, against loopback servers and function models."""

import asyncio
import itertools
import json
import os
import time

import pytest
from support.runs import (
    CATALOG,
    GOLD,
    PROVIDER_MODELS,
    make_dataset,
    make_model,
    read_journal,
    run_cli,
)
from support.scripted_server import make_chat_response, make_error_response, make_label_response

import contract_eval as ce
from contract_eval.analysis.load.saturation import find_saturation
from contract_eval.designs.load import LoadDesign
from contract_eval.engine.scheduling.timeouts import TimeoutMonitor
from contract_eval.simulator import Capacity

GENERATIVE_MODELS = PROVIDER_MODELS[1:]


def run_load_test(model, run_directory, data=None, **options):
    return ce.load_test(data or make_dataset(20), model, out=run_directory, quiet=True, **options)


def get_curve(report):
    """Return the result of the only model in `report`."""
    [curve] = report.models.values()
    return curve


def get_note_kinds(report):
    return [note.kind for note in report.notes]


def test_closed_loop_finds_known_capacity(simulate, tmp_path):
    simulator = simulate(capacity=Capacity(2, 0.25))
    report = run_load_test(
        make_model(simulator), tmp_path, concurrency=[1, 2, 8], requests=8, latency_target=0.75
    )
    curve = get_curve(report)
    below_capacity, at_capacity, above_capacity = curve.levels
    assert [level.requests for level in curve.levels] == [8, 8, 8]
    warmup_count = 1 + 2 + 8
    assert len(read_journal(tmp_path)) == 3 * 8 + warmup_count

    saturation = find_saturation(curve.levels, closed_loop=True)
    assert saturation.level == at_capacity
    assert saturation.cause == "queue"
    # On a busy machine the client can be the bottleneck, and then no saturation is reported.
    assert curve.saturates_at == (None if saturation.is_client_limit else 2)
    assert below_capacity.throughput < at_capacity.throughput <= 2 / 0.25
    assert above_capacity.latency_p50.value > 3 * 0.25
    assert below_capacity.goodput == pytest.approx(below_capacity.throughput)
    assert above_capacity.goodput == 0


def test_closed_loop_with_rejections_reports_served_throughput(simulate, tmp_path):
    simulator = simulate(capacity=Capacity(2, 0.2, max_queue=0))
    report = run_load_test(make_model(simulator), tmp_path, concurrency=[8], requests=12)
    [level] = get_curve(report).levels
    assert 6 < level.throughput <= 10.5
    assert [failure.cause for failure in level.failures] == ["server"]


def test_open_loop_keeps_its_schedule_and_measures_rejections(simulate, tmp_path):
    simulator = simulate(capacity=Capacity(1, 0.1, max_queue=0))
    report = run_load_test(make_model(simulator), tmp_path, rates=[2, 100], seconds=1, warmup=0)
    low_level, high_level = get_curve(report).levels
    assert low_level.requests == 2
    assert high_level.requests == 100
    assert simulator.stats().requests == 102
    assert low_level.refused.value == 0
    assert high_level.refused.value == simulator.stats().refused / 100
    assert high_level.refused.value > 0.5
    assert high_level.offered == pytest.approx(100, rel=1e-3)


def test_poisson_arrivals_have_exponential_gaps_at_requested_rate():
    design = LoadDesign(arrivals="poisson", levels=(50,))
    offsets = list(itertools.islice(design.iter_arrival_offsets(50), 5000))
    assert len(offsets) / offsets[-1] == pytest.approx(50, rel=0.06)
    gaps = [end - start for start, end in itertools.pairwise(offsets)]
    gaps_above_mean = [gap for gap in gaps if gap > 1 / 50]
    assert len(gaps_above_mean) / len(gaps) == pytest.approx(0.368, abs=0.03)  # 1 / e


def test_blocked_event_loop_counts_in_latency_and_is_reported(tmp_path):
    async def simulate_blocking_call(request):
        await asyncio.sleep(0.025)
        if request.contract_id == "2":
            time.sleep(0.5)
        return GOLD

    model = ce.FunctionModel(simulate_blocking_call, version="1")
    report = run_load_test(model, tmp_path, rates=[40], requests=20, warmup=0)
    curve = get_curve(report)
    assert curve.levels[0].latency_p50.value > 0.2
    assert curve.saturates_at is None
    assert get_note_kinds(report) == ["client_limited"]


def test_throughput_is_not_extrapolated_when_concurrency_is_never_reached(tmp_path):
    async def get_gold_labels(request):
        return GOLD

    model = ce.FunctionModel(get_gold_labels, version="1")
    report = run_load_test(model, tmp_path, concurrency=[2000], requests=2000, warmup=0)
    [level] = get_curve(report).levels
    assert level.in_flight < 1000
    assert level.client_limited
    start_times = [attempt["started"] for attempt in read_journal(tmp_path)]
    send_rate = 2000 / (max(start_times) - min(start_times))
    assert level.throughput < 4 * send_rate


def test_window_shorter_than_latency_is_reported(serve, tmp_path):
    model = make_model(serve(delay=0.6))
    report = run_load_test(model, tmp_path, rates=[20], seconds=0.3, warmup=0)
    assert "short_window" in get_note_kinds(report)


@pytest.mark.parametrize("model_name", GENERATIVE_MODELS)
def test_defeat_cache_prevents_prefix_cache_hits(simulate, tmp_path, model_name):
    model = make_model(simulate(prefix_cache=True), model_name)
    report = run_load_test(
        model, tmp_path, make_dataset(1), concurrency=[1], requests=5, defeat_cache=True
    )
    [level] = get_curve(report).levels
    assert level.cached_share == 0
    assert level.validity.value == 1


def test_by_length_measures_one_curve_per_length_band(serve, tmp_path):
    async def sleep_by_contract_length(request):
        await asyncio.sleep(len(request.user_message["contract"]) / 10_000)
        return make_label_response(request)

    contracts = tuple(
        ce.Contract(str(length), "x" * length, CATALOG, GOLD) for length in (10, 2000, 20, 1500)
    )
    data = ce.Dataset("uneven", contracts)
    model = make_model(serve(sleep_by_contract_length))
    report = run_load_test(model, tmp_path, data, concurrency=[2, 4], requests=4, by_length=2)
    curve = get_curve(report)
    short_band, long_band = curve.by_length
    assert short_band.characters == (10, 20)
    assert long_band.characters == (1500, 2000)
    assert short_band.levels[0].latency_p50.value < 0.15
    assert long_band.levels[0].latency_p50.value >= 0.15
    assert report.complete
    assert len(curve.levels) == 4
    assert "on 1,500 to 2,000 characters" in str(report)

    with pytest.raises(ce.InputError, match="do not make 5 bands"):
        run_load_test(model, tmp_path / "other", data, by_length=5)


def test_search_requires_consent_and_is_not_repeated_on_resume(simulate, tmp_path):
    simulator = simulate(capacity=Capacity(4, 0.1))
    model = make_model(simulator)
    options = {"rates": [30], "seconds": 0.7, "warmup": 0, "search": True, "latency_target": 0.25}
    with pytest.raises(ce.ConsentError, match="a search"):
        run_load_test(model, tmp_path, **options)

    report = run_load_test(model, tmp_path, yes=True, **options)
    curve = get_curve(report)
    assert report.complete
    assert len(curve.levels) > 2
    assert (curve.highest_rate or 0) < 55

    request_count = simulator.stats().requests
    resumed_report = run_load_test(model, tmp_path, yes=True, **options)
    assert get_curve(resumed_report) == curve
    assert simulator.stats().requests == request_count


def test_paid_closed_loop_bounded_only_by_time_requires_consent(serve, tmp_path):
    with pytest.raises(ce.ConsentError, match="any amount"):
        run_load_test(make_model(serve()), tmp_path, seconds=1)


def test_budget_stops_load_test_and_resume_measures_only_missing_level(simulate, tmp_path):
    simulator = simulate()
    model = ce.Model("sim/instant", base_url=simulator.url, max_output_tokens=100)
    report = run_load_test(model, tmp_path, concurrency=[1, 2], requests=30, budget=0.02)
    assert not report.complete
    assert len(get_curve(report).levels) == 1
    assert simulator.stats().bill <= 0.02
    assert str(report).startswith("Incomplete")
    [invocation] = ce.Run(tmp_path).manifest.sittings
    assert invocation.models["sim/instant"].stop_reason is ce.StopReason.BUDGET_EXHAUSTED

    initial_request_count = simulator.stats().requests
    resumed_report = run_load_test(model, tmp_path, concurrency=[1, 2], requests=30)
    assert resumed_report.complete
    assert simulator.stats().requests - initial_request_count == 32  # 2 of them are warm-up
    assert get_curve(resumed_report).cost.usd == pytest.approx(simulator.stats().bill)

    with pytest.raises(ce.ResumeError, match="requests"):
        run_load_test(model, tmp_path, concurrency=[1, 2], requests=31)
    with pytest.raises(ce.InputError, match="holds a load test"):
        ce.run(make_dataset(20), model, out=tmp_path)


def test_cli_reports_failing_server_and_measures_it_after_recovery(serve, tmp_path):
    server = serve(lambda _: make_error_response(500, "the engine crashed"))
    arguments = ["load", "--data", "sample", "--model", "vllm/m", "--requests", 5]
    arguments += ["--out", tmp_path]
    environment = os.environ | {"VLLM_BASE_URL": server.url}
    result = run_cli(*arguments, env=environment)
    assert result.returncode == 3
    assert len(server.requests) == 6
    unwrapped_stdout = " ".join(result.stdout.split())
    assert "gave no answer at 1 in flight" in unwrapped_stdout
    assert "the engine crashed" in result.stdout
    assert "does not saturate" not in result.stdout
    assert "the client, not the service" not in unwrapped_stdout
    [invocation] = ce.Run(tmp_path).manifest.sittings
    assert invocation.models["vllm/m"].stop_reason is ce.StopReason.UNANSWERED

    server.respond = make_label_response
    result = run_cli(*arguments, "--json", env=environment)
    assert result.returncode == 0
    levels = json.loads(result.stdout)["models"]["vllm/m"]["levels"]
    assert [level["failed"]["value"] for level in levels] == [0] * 5


def test_cli_exits_with_1_if_only_invalid_answers_are_within_latency_target(serve, tmp_path):
    server = serve(lambda _: make_chat_response("I cannot tell."))
    arguments = ["load", "--data", "sample", "--model", "vllm/m", "--rate", 50, "--requests", 10]
    arguments += ["--latency-target", 30, "--json", "--out", tmp_path]
    result = run_cli(*arguments, env=os.environ | {"VLLM_BASE_URL": server.url})
    assert result.returncode == 1
    curve = json.loads(result.stdout)["models"]["vllm/m"]
    assert curve["highest_rate"] is None
    assert "gave an invalid answer in 10 of 10 replies" in curve["finding"]


def test_immediate_errors_do_not_make_client_the_limit(serve, tmp_path):
    server = serve(lambda _: make_error_response(500, "the engine crashed"))
    report = run_load_test(make_model(server), tmp_path, concurrency=[64], requests=200)
    [level] = get_curve(report).levels
    assert level.failed.value == 1
    assert not level.client_limited
    assert "client_limited" not in get_note_kinds(report)


def test_stall_counts_skipped_ticks_at_decreasing_lag():
    monitor = TimeoutMonitor(timeout=1)
    monitor.record_lag(0.4)
    assert monitor.lag_histogram.total() == 21
    assert monitor.compute_lag(0.5) == pytest.approx(0.2)
    assert monitor.compute_lag(1) == pytest.approx(0.4)


def test_cli_prints_tables_and_writes_run_directory_that_report_reads(tmp_path):
    arguments = ["load", "--data", "sample", "--model", "sim/fickle", "--out", tmp_path]
    options = ["--concurrency", "1,2", "4", "--requests", 8, "--stream", "--latency-target", 1]
    result = run_cli(*arguments, *options)
    assert result.returncode == 0, result.stderr
    assert "sim/fickle (simulated): latency" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert (tmp_path / "report.html").read_text("utf-8").count("<svg") == 5

    report = json.loads(run_cli("report", tmp_path, "--json").stdout)
    assert [level["level"] for level in report["models"]["sim/fickle"]["levels"]] == [1, 2, 4]
