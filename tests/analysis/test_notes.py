"""The report's notes on incomplete runs, unknown costs and missing labels."""

import pytest
from support.run_directories import (
    INVALID,
    RATE_LIMITED,
    answer_correctly,
    make_invocation,
    make_mistaken_model,
    make_random_dataset,
    write_run,
)

from contract_eval import analyze
from contract_eval.analysis.results import Estimate, States
from contract_eval.designs import Baseline, Stability
from contract_eval.store.manifest import LoopLag

BASELINE_AND_STABILITY = [Baseline(), Stability()]


def get_notes(report):
    return {note.kind: note.text for note in report.notes}


def analyze_model(tmp_path, simulate_reply, designs=None, **options):
    """Return the report of a run with one model, "m"."""
    models = {"m": simulate_reply}
    return analyze(write_run(tmp_path / "run", make_random_dataset(), models, designs, **options))


@pytest.fixture
def unlabelled_run(tmp_path):
    """Return a run with no gold labels, in which model b is inconsistent on five contracts."""
    inconsistent_model = make_mistaken_model(
        lambda trial, _: int(trial.contract) < 5 and trial.condition in ("D", "baseline")
    )
    models = {"a": answer_correctly, "b": inconsistent_model}
    dataset = make_random_dataset(labelled=False)
    return write_run(tmp_path / "run", dataset, models, BASELINE_AND_STABILITY)


def test_incomplete_report_starts_with_note_and_names_no_winner(tmp_path):
    models = {"a": answer_correctly, "b": lambda trial, _: {} if int(trial.contract) < 5 else None}
    invocations = [make_invocation("ab", stopped="the budget is spent")]
    run = write_run(tmp_path / "run", make_random_dataset(), models, invocations=invocations)
    report = analyze(run)
    assert not report.complete
    assert str(report).startswith("Incomplete: 15 of 40 trials")
    assert get_notes(report)["stopped"] == "b: 15 pending (the budget is spent)."
    baseline = report.models["b"].baseline
    assert baseline.accuracy.value == 1
    assert baseline.scored == 15
    assert baseline.pessimistic_accuracy.value == 0.25
    assert analyze(run, paper=True).models["b"].baseline.accuracy.value == 0.25
    assert baseline.optimistic_accuracy.value == 1
    assert baseline.cost_per_contract.value == pytest.approx(0.01)
    assert report.models["b"].progress.invalid == 0
    assert report.models["a"].stopped is None
    assert not report.findings
    assert not any(comparison.better for comparison in report.comparisons)


def test_truncation_note_names_output_token_cap(tmp_path):
    report = analyze_model(tmp_path, lambda *_: INVALID | {"cause": "truncated"})
    note = get_notes(report)["invalid_replies"]
    assert "20 truncated (the reply hit the output token cap" in note
    assert report.models["m"].cost.usd == pytest.approx(0.2)


def test_version_change_note_counts_each_version(tmp_path):
    def simulate_reply(trial, gold):
        return {"model_version": "v1" if int(trial.contract) < 5 else "v2"}

    report = analyze_model(tmp_path, simulate_reply)
    assert get_notes(report)["version_changed"].endswith("v1 (5) and v2 (15).")


def test_run_without_anomalies_has_no_notes(tmp_path):
    invocations = [make_invocation("m", loop_lag=LoopLag(0.02, 0.5))]
    report = analyze_model(
        tmp_path,
        lambda *_: {"model_version": "v1"},
        BASELINE_AND_STABILITY,
        invocations=invocations,
    )
    assert not report.notes


def test_event_loop_lag_gives_client_limited_note(tmp_path):
    invocations = [make_invocation("m", loop_lag=LoopLag(0.3, 0.5))]
    report = analyze_model(tmp_path, answer_correctly, invocations=invocations)
    assert "the client, not the service" in get_notes(report)["client_limited"]


def test_cost_is_lower_bound_with_count_of_unknown_attempts(tmp_path):
    def simulate_reply(trial, gold):
        unpriced_timeout = RATE_LIMITED | {"cause": "timeout", "cost": None}
        return [unpriced_timeout, {}] if trial.contract == "0" else {}

    killed_invocation = make_invocation("m", seconds=None, unsettled_requests=3)
    invocations = [killed_invocation, make_invocation("m")]
    report = analyze_model(tmp_path, simulate_reply, invocations=invocations)
    assert "4 attempts (3 in flight at a kill)" in get_notes(report)["cost_lower_bound"]
    assert report.models["m"].baseline.cost_unknown_attempts == 4
    assert "≥ $0.010000" in report.text(full=True)


def test_kill_after_baseline_leaves_baseline_cost_exact(tmp_path):
    invocations = [make_invocation("m", unsettled_requests=3)]
    report = analyze_model(
        tmp_path, answer_correctly, BASELINE_AND_STABILITY, invocations=invocations
    )
    assert report.models["m"].cost.unknown_attempts == 3
    assert report.models["m"].baseline.cost_unknown_attempts == 0


def test_free_429_attempts_do_not_make_unknown_cost_zero(tmp_path):
    report = analyze_model(tmp_path, lambda *_: [RATE_LIMITED, {"cost": None}])
    assert report.models["m"].cost.usd is None
    assert "cost_unknown" in get_notes(report)
    assert report.models["m"].baseline.cost_per_contract == Estimate()
    assert not report.frontier


def test_correctness_is_unknown_without_labels(unlabelled_run):
    report = analyze(unlabelled_run)
    model = report.models["b"]
    assert model.baseline.accuracy == Estimate()
    assert model.baseline.macro_f1 == Estimate()
    assert model.baseline.confusion is None
    assert model.baseline.correct is None
    assert model.stability.all_correct == Estimate()
    assert model.stability.changes["C-D"].regressions is None
    assert report.commonest_label is None
    assert "no_labels" in get_notes(report)
    assert "accuracy %" not in report.text(full=True)


def test_other_metrics_are_measured_without_labels(unlabelled_run):
    report = analyze(unlabelled_run)
    model = report.models["b"]
    assert model.baseline.coverage.value == 1
    assert model.baseline.latency_median.value == 1
    assert model.stability.states == States(None, None, changed=5, invalid=0, stable_unlabelled=15)
    assert model.stability.changes["C-D"].changed == 15
    assert model.stability.changes["C-D"].beyond_noise is True
    assert report.agreement[0].rate.value == 0.75
    assert report.findings[0].kind == "most_consistent"
    assert "Agreement" in report.text(full=True)


def test_partial_label_file_is_scored_but_noted_as_not_representative(unlabelled_run, tmp_path):
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("contract,hypothesis,label\n0,h0,yes\n7,h1,yes\n", encoding="utf-8")
    report = analyze(unlabelled_run, labels=labels_path)
    assert [model.baseline.accuracy.value for model in report.models.values()] == [1, 0.5]
    assert report.models["b"].baseline.accuracy.low < 0.1
    assert "2 of 60 decisions" in get_notes(report)["not_representative"]


def test_label_file_overrides_stored_gold(tmp_path):
    dataset = make_random_dataset(10, 1, labels=["yes"])
    run = write_run(tmp_path / "run", dataset, {"m": answer_correctly})
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("contract,hypothesis,label\n3,h0,no\n", encoding="utf-8")
    report = analyze(run, labels=labels_path)
    assert report.models["m"].baseline.accuracy.value == 0.9
    assert get_notes(report) == {"overridden": "1 gold label was overridden by --labels."}
