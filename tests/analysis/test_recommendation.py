"""Selection of the recommended model, and the explanation of it."""

import json

import pytest
from support.public_data import PREDICTIONS, TEN_MODEL_PREDICTIONS, needs_public_data, skip_without
from support.run_directories import (
    INVALID,
    answer_correctly,
    get_wrong_label,
    make_random_dataset,
    make_random_model,
    write_run,
)
from support.studies import write_study

import contract_eval as ce
from contract_eval.cli import main
from contract_eval.designs import Baseline, Stability


def recommend_model(source, **requirements):
    return ce.analyze(source, **requirements).recommendation


def assert_recommends(recommendation, model, *, supported):
    assert recommendation.model == model
    assert recommendation.supported is supported


def make_priced_model(cost, wrong_count, offset=0):
    """Return a model that is wrong once in each of `wrong_count` contracts, from index `offset`."""

    def simulate_trial(trial, gold):
        labels = dict(gold)
        if offset <= int(trial.contract) < offset + wrong_count:
            labels["h0"] = get_wrong_label(labels["h0"])
        return {"labels": labels, "cost": cost}

    return simulate_trial


@pytest.fixture
def tradeoff_run(tmp_path):
    """Return a run of an inaccurate model, a slow and expensive one, and one with no price."""
    models = {
        "inaccurate": make_random_model(1, error_rate=0.4),
        "slow": lambda *_: {"latency": 9.0, "cost": 0.5},
        "unpriced": lambda *_: {"cost": None},
    }
    return write_run(tmp_path / "run", make_random_dataset(40, 9), models)


def test_cheapest_model_within_margin_is_recommended(tmp_path):
    run = write_study(tmp_path / "run", [0.7, 0.8, 0.805], 150, seed=1, correlated_share=0.8)
    recommendation = recommend_model(run)
    assert_recommends(recommendation, "m1", supported=True)
    assert recommendation.more_contracts is None
    assert recommendation.runner_up.model == "m2"
    assert recommendation.runner_up.saves == pytest.approx(-10)
    assert "cheapest" in recommendation.reason
    assert "costs $10.00 more" in recommendation.reason
    assert_recommends(recommend_model(run, margin=0.15), "m0", supported=True)


def test_small_sample_is_unsupported_and_estimates_required_size(tmp_path):
    recommendation = recommend_model(write_study(tmp_path / "small", [0.78, 0.84], 10, seed=2))
    assert_recommends(recommendation, "m1", supported=False)
    assert recommendation.runner_up.model == "m0"
    assert len(recommendation.sentences) == 3
    assert f"About {recommendation.more_contracts} more labelled" in recommendation.sentences[-1]
    contract_count = 2 * (10 + recommendation.more_contracts)
    large_run = write_study(tmp_path / "large", [0.78, 0.84], contract_count, seed=2)
    assert_recommends(recommend_model(large_run), "m1", supported=True)


def test_requirements_exclude_models(tradeoff_run):
    assert recommend_model(tradeoff_run, max_cost=0.1).model == "inaccurate"
    recommendation = recommend_model(tradeoff_run, max_latency=5)
    assert list(recommendation.probabilities) == ["unpriced", "inaccurate"]
    assert recommendation.warnings[0] == "Ruled out for median latency above 5 s: slow at 9.00 s."
    assert recommend_model(tradeoff_run, min_accuracy=0.9, max_cost=1).model == "slow"


def test_models_that_miss_one_limit_share_a_sentence(tradeoff_run):
    assert recommend_model(tradeoff_run, max_latency=0).reason.count("Ruled out") == 1


def test_choice_under_limits_is_compared_with_qualifying_models_only(tradeoff_run):
    choice_sentence = recommend_model(tradeoff_run, max_latency=5).sentences[0]
    assert "of the best of those that meet your limits" in choice_sentence


def test_model_with_unknown_cost_is_not_called_cheapest(tradeoff_run):
    recommendation = recommend_model(tradeoff_run, max_latency=5)
    assert recommendation.model == "unpriced"
    assert "cheapest" not in recommendation.reason
    assert "no model with a known cost is" in recommendation.sentences[0]


def test_zero_margin_names_the_most_accurate_model(tmp_path):
    run = write_study(tmp_path / "run", [0.7, 0.9], 30, seed=1)
    assert "m1 is the most accurate: " in recommend_model(run, margin=0).reason


def test_choice_among_merged_runs_states_the_shared_decisions(tmp_path):
    data = make_random_dataset(12, 4)
    long_run = write_run(tmp_path / "long", data, {"a": make_priced_model(0.1, wrong_count=2)})
    short_data = ce.Dataset(data.name, data.contracts[:8], data.labels)
    short_run = write_run(tmp_path / "short", short_data, {"b": make_priced_model(0.2, 2)})
    reason = ce.analyze(long_run, short_run).recommendation.reason
    assert "accuracy 93.8%, $100.00 per 1,000 contracts, on the 32 decisions that" in reason
    assert "share" not in recommend_model(long_run).reason


def test_list_of_sources_is_rejected(tradeoff_run):
    with pytest.raises(ce.InputError, match="source has type list"):
        ce.analyze([tradeoff_run])


def test_json_lists_violations_if_no_model_is_eligible(tradeoff_run, capsys):
    exit_code = main(
        ["report", str(tradeoff_run), "--min-accuracy=0.9", "--max-cost=0.1", "--json"]
    )
    assert exit_code == 0
    report = json.loads(capsys.readouterr().out)
    assert next(iter(report)) == "recommendation"
    recommendation = report["recommendation"]
    assert recommendation["model"] is None
    assert recommendation["supported"] is False
    assert "a contract: slow at $0.5" in recommendation["reason"]
    assert "Ruled out for unknown cost: unpriced." in recommendation["reason"]


def test_min_accuracy_as_percentage_is_rejected(tradeoff_run):
    with pytest.raises(ce.InputError, match=r"give a share, such as 0\.85"):
        ce.analyze(tradeoff_run, min_accuracy=85)


def test_cost_equal_to_max_cost_is_eligible(tmp_path):
    models = {"a": lambda *_: {"cost": 0.1}, "b": make_random_model(1, error_rate=0.5)}
    run = write_run(tmp_path / "run", make_random_dataset(30), models)
    assert recommend_model(run, max_cost=0.1).model == "a"


def test_cheaper_model_just_below_min_accuracy_prevents_support_if_within_margin(tmp_path):
    run = write_study(tmp_path / "run", [0.85, 0.97], 30, seed=1)
    min_accuracy = ce.analyze(run).models["m0"].baseline.accuracy.value + 0.001
    wide_margin_result = recommend_model(run, min_accuracy=min_accuracy, margin=0.2)
    assert_recommends(wide_margin_result, "m1", supported=False)
    assert_recommends(recommend_model(run, min_accuracy=min_accuracy), "m1", supported=True)


def test_cheap_model_is_recommended_before_the_sample_proves_it(tmp_path):
    models = {
        "expensive": make_priced_model(0.5, wrong_count=20),
        "cheap": make_priced_model(0.1, wrong_count=21, offset=10),
    }
    recommendation = recommend_model(
        write_run(tmp_path / "run", make_random_dataset(30, 9), models)
    )
    assert_recommends(recommendation, "cheap", supported=False)
    assert list(recommendation.probabilities) == ["cheap", "expensive"]
    assert sum(recommendation.probabilities.values()) == pytest.approx(1)
    assert f"With {int(100 * recommendation.probabilities['cheap'])}% " in recommendation.reason


def test_probabilities_do_not_depend_on_model_order(tmp_path):
    models = {
        name: make_priced_model(0.1 * (index + 1), wrong_count=20, offset=7 * index)
        for index, name in enumerate("abc")
    }
    data = make_random_dataset(30, 9)
    forward = recommend_model(write_run(tmp_path / "forward", data, models))
    backward = recommend_model(
        write_run(tmp_path / "backward", data, dict(reversed(models.items())))
    )
    assert forward.probabilities == backward.probabilities


@pytest.mark.parametrize("cost", [0.0, 0.1, None])
def test_equal_models_with_equal_cost_can_be_settled(tmp_path, cost):
    models = {"a": make_priced_model(cost, 30), "b": make_priced_model(cost, 29, offset=5)}
    run = write_run(tmp_path / "run", make_random_dataset(200, 9), models)
    assert_recommends(recommend_model(run), "b", supported=True)


@pytest.mark.parametrize(("contract_count", "supported"), [(30, False), (200, True)])
def test_support_needs_enough_contracts_to_reveal_rare_failed_replies(
    tmp_path, contract_count, supported
):
    # The lead of 4 points would be lost if 1 reply in 14 failed, which 30 contracts may not show.
    models = {
        "cheap": make_priced_model(0.1, wrong_count=0),
        "expensive": make_priced_model(0.5, wrong_count=contract_count * 4 // 10),
    }
    run = write_run(tmp_path / "run", make_random_dataset(contract_count, 10), models)
    assert_recommends(recommend_model(run), "cheap", supported=supported)


def test_two_failed_replies_in_eight_do_not_settle_the_choice(tmp_path):
    models = {
        "cheap": lambda trial, _: (INVALID if int(trial.contract) < 2 else {}) | {"cost": 0.1},
        "expensive": lambda *args: make_random_model(1, error_rate=0.2)(*args) | {"cost": 0.5},
    }
    recommendation = recommend_model(write_run(tmp_path / "run", make_random_dataset(8, 9), models))
    assert_recommends(recommendation, "expensive", supported=False)
    assert list(recommendation.probabilities) == ["expensive"]


def test_limit_near_the_estimate_lowers_the_probability(tmp_path):
    def vary_resources(trial, _):
        return {"cost": 0.1 * (1 + int(trial.contract) % 3), "latency": 1.0 + int(trial.contract)}

    run = write_run(tmp_path / "run", make_random_dataset(30), {"m": vary_resources})
    assert recommend_model(run, max_cost=0.201).probabilities["m"] < 0.7
    assert recommend_model(run, max_latency=16).probabilities["m"] < 0.7
    assert_recommends(recommend_model(run, max_cost=0.3, max_latency=29), "m", supported=True)


def test_loss_replaces_accuracy_in_the_choice_and_the_frontier(tmp_path):
    data = make_random_dataset(60, 9, labels=("yes", "no", "no", "no"))
    models = {
        "always yes": lambda _, gold: {"labels": dict.fromkeys(gold, "yes")},
        "always no": lambda _, gold: {"labels": dict.fromkeys(gold, "no")},
    }
    run = write_run(tmp_path / "run", data, models)
    assert recommend_model(run).model == "always no"
    report = ce.analyze(run, miss_costs={"yes": 10})
    assert_recommends(report.recommendation, "always yes", supported=True)
    assert report.recommendation.metric == "loss_per_contract"
    expected_loss = report.models["always yes"].baseline.loss_per_contract
    assert report.recommendation.scores["always yes"] == expected_loss
    assert report.frontier == ("always yes",)
    assert report.recommendation.break_even
    assert "If missing" not in report.recommendation.reason


def test_models_that_score_alike_and_decide_differently_are_a_finding(tmp_path):
    models = {
        "a": make_priced_model(0.1, wrong_count=10),
        "copy of a": make_priced_model(0.1, wrong_count=10),
        "b": make_priced_model(0.1, wrong_count=11, offset=10),
    }
    report = ce.analyze(write_run(tmp_path / "run", make_random_dataset(30, 4), models))
    [finding] = [finding for finding in report.findings if finding.kind == "disagreement"]
    assert finding.text == (
        "a and b score alike, at 91.7% and 90.8%, yet 21 of their 120 answers differ."
    )


def test_no_model_is_named_while_a_baseline_is_pending(tmp_path):
    models = {
        "finished": make_random_model(1, error_rate=0.4),
        "also finished": make_random_model(2, error_rate=0.4),
        "unfinished": lambda trial, _: None if trial.contract == "3" else {},
    }
    report = ce.analyze(write_run(tmp_path / "run", make_random_dataset(12), models))
    assert_recommends(report.recommendation, None, supported=False)
    assert report.recommendation.probabilities == {}
    assert "pending for unfinished" in report.recommendation.reason
    assert report.frontier == ()
    assert report.policies == ()
    assert "No recommendation" in str(report)


def test_model_competes_once_its_baseline_is_complete(tmp_path):
    models = {
        "poor": make_random_model(1, error_rate=0.4),
        "good": lambda trial, _: {} if trial.design == "baseline" else None,
    }
    designs = (Baseline(), Stability())
    run = write_run(tmp_path / "run", make_random_dataset(30), models, designs=designs)
    assert_recommends(recommend_model(run), "good", supported=True)
    recommendation = recommend_model(run, min_stability=0.01)
    assert recommendation.model is None
    assert "every stability design is complete" in recommendation.reason


def test_no_recommendation_without_gold_labels(tmp_path):
    run = write_run(tmp_path / "run", make_random_dataset(labelled=False), {"m": answer_correctly})
    assert recommend_model(run).model is None


def test_no_recommendation_without_valid_replies(tmp_path):
    run = write_run(tmp_path / "run", make_random_dataset(), {"m": lambda *_: INVALID})
    assert recommend_model(run).model is None


def test_reason_starts_with_unbeaten_majority_baseline(tmp_path):
    imbalanced_dataset = make_random_dataset(labels=("yes",) * 9 + ("no",))
    models = {"m": make_random_model(1, error_rate=0.6)}
    run = write_run(tmp_path / "run", imbalanced_dataset, models)
    assert recommend_model(run).reason.startswith("No model beats always giving")


def test_model_just_outside_margin_is_rarely_supported(tmp_path):
    false_positive_count = 0
    for seed in range(40):
        run = write_study(tmp_path / str(seed), [0.779, 0.8], 60, seed, correlated_share=0.8)
        recommendation = recommend_model(run)
        if recommendation.model == "m0" and recommendation.supported:
            false_positive_count += 1
    assert false_positive_count <= 2


@needs_public_data
def test_recommendation_for_published_study():
    report = ce.analyze(PREDICTIONS)
    assert_recommends(report.recommendation, "gemini-flash-lite", supported=True)
    assert_recommends(recommend_model(PREDICTIONS, margin=0.1), "jev", supported=True)
    assert str(report).split("\n\n")[1].startswith("Recommendation")


@skip_without(TEN_MODEL_PREDICTIONS)
def test_flash_lite_is_recommended_among_the_ten_recorded_models():
    recommendation = recommend_model(TEN_MODEL_PREDICTIONS, reference="jev")
    assert recommendation.model == "gemini-flash-lite"
    assert recommendation.runner_up.model == "gemini-pro"
    assert len(recommendation.probabilities) == 10
    assert recommendation.warnings == ()
