"""The stopping rule of a review, and its agreement with the report."""

from itertools import islice
from statistics import median

import pytest
from support.public_data import PREDICTIONS, needs_public_data
from support.reviews import ReviewReplay, remove_gold
from support.run_directories import (
    INVALID,
    get_wrong_label,
    make_random_dataset,
    make_random_model,
    write_run,
)
from support.studies import write_study

import contract_eval as ce
from contract_eval.review.service import ReviewService
from contract_eval.review.stopping_rule import evaluate_stopping_rule
from contract_eval.store.annotation_log import Annotation


def iter_review_steps(run_directory, step):
    """Label a run's decisions `step` at a time, and yield the status and the recommendation."""
    gold = remove_gold(run_directory)
    service = ReviewService(run_directory)
    for start in range(0, len(service.order), step):
        service.record_annotations(
            [
                Annotation(
                    contract=key[0], hypothesis=key[1], label=gold[key], reviewer="Jo", timestamp=1
                )
                for key in service.order[start : start + step]
            ]
        )
        yield service.get_status(), ce.analyze(run_directory).recommendation


def test_large_difference_is_settled_within_100_labels(tmp_path):
    run_directory = write_study(tmp_path / "run", [0.7, 0.85], 60, seed=0, correlated_share=0.8)
    label_count, decision = ReviewReplay(run_directory).label_until_enough(seed=0)
    assert label_count <= 100
    assert decision.can_stop
    assert decision.recommendation.model == "m1"
    assert "m1" not in decision.message


def test_result_is_withheld_until_labelling_can_stop(tmp_path):
    replay = ReviewReplay(write_study(tmp_path / "run", [0.7, 0.8], 100, seed=1))
    decision = evaluate_stopping_rule(replay.analysis_input, *replay.apply_labels(40, seed=0))
    assert not decision.can_stop
    assert decision.recommendation is None
    assert f"About {decision.additional_label_count} more labels" in decision.message


def test_enough_implies_a_supported_report(tmp_path):
    run_directory = write_study(tmp_path / "run", [0.77, 0.85], 80, seed=1, correlated_share=0.6)
    outcomes = []
    for status, recommendation in iter_review_steps(run_directory, step=30):
        outcomes.append((status.can_stop, recommendation.supported))
        if status.can_stop:
            break
        if not recommendation.supported:
            assert recommendation.more_contracts is None
            assert "label" in recommendation.sentences[-1]
    assert outcomes[-1] == (True, True)
    assert (False, True) in outcomes, "repeated checks need stronger evidence than one report"


def test_enough_holds_while_the_report_supports_the_choice(tmp_path):
    run_directory = write_study(tmp_path / "run", [0.72, 0.85], 60, seed=4, correlated_share=0.6)
    steps = iter_review_steps(run_directory, step=10)
    next(status for status, _ in steps if status.can_stop)
    for _, recommendation in islice(steps, 3):
        assert recommendation.supported
        assert ReviewService(run_directory).get_status().can_stop


def test_significant_lead_at_the_margin_is_not_enough(tmp_path):
    def simulate_cheap_trial(trial, gold):
        is_wrong = int(trial.contract) % 5 == 0
        labels = gold | {"h0": get_wrong_label(gold["h0"])} if is_wrong else gold
        return {"labels": labels, "cost": 0.001}

    models = {"cheap": simulate_cheap_trial, "accurate": lambda *_: {"cost": 0.1}}
    run_directory = write_run(tmp_path / "run", make_random_dataset(150, 10), models)
    for status, recommendation in iter_review_steps(run_directory, step=500):
        assert not status.can_stop
        assert not recommendation.supported
    assert "more contracts" in status.message


def test_pending_baseline_is_never_enough(tmp_path):
    models = {
        "poor": make_random_model(1, error_rate=0.5),
        "good": lambda *_: {},
        "unfinished": lambda trial, _: None if trial.contract == "3" else {},
    }
    run_directory = write_run(tmp_path / "run", make_random_dataset(40, 9), models)
    status, recommendation = next(iter_review_steps(run_directory, step=200))
    assert recommendation.model is None
    assert not status.can_stop
    assert "has not finished" in status.message


def test_single_model_stops_at_a_precise_accuracy(tmp_path):
    replay = ReviewReplay(write_study(tmp_path / "run", [0.9], 60, seed=0))
    label_count, decision = replay.label_until_enough(seed=0, step=40)
    assert 100 < label_count < 400
    accuracy = decision.recommendation.scores["m0"]
    assert accuracy.high - accuracy.low == pytest.approx(0.09, abs=0.015)


def test_only_qualifying_model_is_not_enough_while_another_may_qualify(tmp_path):
    def simulate_unreliable_trial(trial, _):
        is_invalid = int(trial.contract) % 9 < 2  # just under the required coverage
        return (INVALID if is_invalid else {}) | {"cost": 0.001}

    models = {"unreliable": simulate_unreliable_trial, "poor": make_random_model(1, error_rate=0.4)}
    run_directory = write_run(tmp_path / "run", make_random_dataset(90, 10), models)
    for status, recommendation in iter_review_steps(run_directory, step=450):
        assert recommendation.model == "poor"
        assert not recommendation.supported
        assert not status.can_stop


@needs_public_data
def test_two_recorded_models_are_settled_within_300_labels():
    replay = ReviewReplay(PREDICTIONS, ["jev", "gemini-flash-lite"])
    reviews = [replay.label_until_enough(seed, step=45) for seed in range(7)]
    assert median(label_count for label_count, _ in reviews) <= 300
    assert {decision.recommendation.model for _, decision in reviews} == {"gemini-flash-lite"}
