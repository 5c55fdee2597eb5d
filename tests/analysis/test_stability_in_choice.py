"""`min_stability`, and the warning about a recommended model that changes its answers."""

import json

import pytest
from support.run_directories import get_wrong_label, make_random_dataset, write_run

import contract_eval as ce
from contract_eval.cli import main
from contract_eval.designs import Baseline, Stability

CONTRACT_COUNT = 40


def make_model(cost, *, unstable_count=0, stable_error_count=0):
    """Return a model with errors on h0 of its first contracts, in one or both of two repeats."""

    def simulate_trial(trial, gold):
        labels = dict(gold)
        contract_index = int(trial.contract)
        is_changed = contract_index < unstable_count and trial.repeat == 0
        if is_changed or contract_index < stable_error_count:
            labels["h0"] = get_wrong_label(labels["h0"])
        return {"labels": labels, "cost": cost}

    return simulate_trial


def write_repeated_run(directory, models, repeats=2):
    data = make_random_dataset(CONTRACT_COUNT, 2)
    return write_run(directory / "run", data, models, designs=(Baseline(repeats=repeats),))


@pytest.fixture
def alike_run(tmp_path):
    """Return a run of two equally accurate models, of which the cheaper is unstable."""
    models = {
        "unstable": make_model(0.1, unstable_count=20),
        "stable": make_model(0.2, stable_error_count=10),
    }
    return write_repeated_run(tmp_path, models)


def test_unstable_choice_has_a_warning(alike_run):
    recommendation = ce.analyze(alike_run).recommendation
    assert recommendation.model == "unstable"
    assert recommendation.more_stable_model == "stable"
    assert recommendation.unchanged.value == 0.75
    [warning] = recommendation.warnings
    assert "on 20 of 80 repeated decisions, against 0" in warning
    assert warning in recommendation.reason


def test_min_stability_rules_out_unstable_model(alike_run, capsys):
    assert main(["report", str(alike_run), "--min-stability", "0.9", "--json"]) == 0
    recommendation = json.loads(capsys.readouterr().out)["recommendation"]
    assert list(recommendation["probabilities"]) == ["stable"]
    assert recommendation["warnings"] == ["Ruled out for stability below 90%: unstable at 75.0%."]


@pytest.mark.parametrize(
    ("unstable_count", "rival_error_count"),
    [pytest.param(4, 2, id="not significant"), pytest.param(20, 30, id="rival is not close")],
)
def test_no_warning_without_a_significantly_more_stable_close_rival(
    tmp_path, unstable_count, rival_error_count
):
    models = {
        "choice": make_model(0.1, unstable_count=unstable_count),
        "rival": make_model(0.2, stable_error_count=rival_error_count),
    }
    recommendation = ce.analyze(write_repeated_run(tmp_path, models)).recommendation
    assert recommendation.model == "choice"
    assert recommendation.more_stable_model is None


def test_unmeasured_stability_does_not_meet_the_limit(tmp_path):
    run = write_repeated_run(tmp_path, {"m": make_model(0.1)}, repeats=1)
    recommendation = ce.analyze(run, min_stability=0.5).recommendation
    assert recommendation.model is None
    assert "unmeasured stability (run the stability design): m." in recommendation.reason


def test_advice_under_min_stability_mentions_the_panel(tmp_path):
    run = write_run(
        tmp_path / "run",
        make_random_dataset(8, 2),
        {"m": make_model(0.1)},
        designs=(Baseline(), Stability(repeats=1)),
    )
    recommendation = ce.analyze(run, min_stability=0.9).recommendation
    assert recommendation.sentences[-1].endswith("if `--panel` grows in proportion.")


def test_min_stability_as_percentage_is_rejected(alike_run):
    with pytest.raises(ce.InputError, match=r"min_stability is 90: give a share, such as 0\.9"):
        ce.analyze(alike_run, min_stability=90)


def test_demo_warns_about_the_unstable_one_of_two_models_that_score_alike(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path / "demo")]) == 0
    output = " ".join("".join(capsys.readouterr()).split())
    assert "sim/fickle (simulated) changes its answers significantly more often" in output
    assert "sim/steady (simulated) and sim/fickle (simulated) score alike" in output
