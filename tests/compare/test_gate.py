"""The verdicts of `compare`."""

import pytest
from msgspec.structs import replace
from support.gate_cases import (
    HARMFUL_CASES,
    HARMLESS_CASES,
    GateCase,
    is_gate_passed,
    make_deterministic_except,
)
from support.input_errors import assert_input_error
from support.public_data import PREDICTIONS, needs_public_data
from support.rule_runs import (
    OTHER,
    PENDING,
    RIGHT,
    WRONG,
    make_noisy_rule,
    make_rule_wrong_on,
    make_uniform_dataset,
    record_run,
)

from contract_eval import Baseline, Grouping, Stability, analyze, compare

DECISION_1 = "c1", "h1"
DECISION_2 = "c2", "h2"
DECISION_3 = "c3", "h3"
ALWAYS_CORRECT = make_rule_wrong_on()
DESIGNS = {
    "one repeat": [Baseline()],
    "two repeats": [Baseline(repeats=2)],
    "three repeats": [Baseline(repeats=3)],
    "default": [Baseline(), Stability()],
    "outside the panel": [Baseline(), Stability(panel=3, exclude=("c1", "c2", "c3"))],
    "grouping": [Grouping()],
}


@pytest.fixture
def record_pair(tmp_path):
    """Return a function that records an old and a new run from two answer rules."""

    def record_runs(old_rule, new_rule, **options):
        old_run = record_run(tmp_path / "old", old_rule, **options)
        new_run = record_run(tmp_path / "new", new_rule, **options)
        return old_run, new_run

    return record_runs


def list_changes(result):
    return [(change.kind, change.contract, change.hypothesis) for change in result.pairs[0].changes]


def list_failed_checks(result):
    return [check.name for check in result.pairs[0].checks if not check.passed]


def format_unwrapped(result):
    return " ".join(str(result).split())


def add_repeat_noise(rule):
    """Make one unrelated decision wrong in the first repeat only."""

    def get_label(trial, hypothesis_id):
        if (trial.contract, hypothesis_id, trial.repeat) == ("c9", "h0", 0):
            return WRONG
        return rule(trial, hypothesis_id)

    return get_label


def make_rule_wrong_in_baseline(wrong_hypothesis_id):
    def get_label(trial, hypothesis_id):
        is_wrong = trial.design == "baseline" and hypothesis_id == wrong_hypothesis_id
        return WRONG if is_wrong else RIGHT

    return get_label


def test_single_unrepeated_regression_is_listed_but_passes_by_default(record_pair):
    new_rule = make_rule_wrong_on(DECISION_1)
    runs = record_pair(ALWAYS_CORRECT, new_rule, designs=DESIGNS["outside the panel"])
    result = compare(*runs)
    assert result.passed is True
    assert list_changes(result) == [("regressed", *DECISION_1)]
    assert not compare(*runs, max_regressions=0)


@pytest.mark.parametrize("design_name", [name for name in DESIGNS if name != "outside the panel"])
def test_deterministic_model_fails_only_on_a_regression(record_pair, design_name):
    designs = DESIGNS[design_name]
    wrong_rule = make_rule_wrong_on(DECISION_1)
    other_wrong_rule = make_rule_wrong_on(DECISION_1, label=OTHER)
    assert compare(*record_pair(wrong_rule, wrong_rule, designs=designs))
    assert compare(*record_pair(wrong_rule, ALWAYS_CORRECT, designs=designs))
    assert compare(*record_pair(wrong_rule, other_wrong_rule, designs=designs))
    result = compare(*record_pair(ALWAYS_CORRECT, wrong_rule, designs=designs))
    assert not result
    assert list_changes(result) == [("regressed", *DECISION_1)]


@pytest.mark.parametrize(
    "design_name", ["two repeats", "three repeats", "default", "outside the panel"]
)
def test_equal_accuracy_with_different_decisions_fails(record_pair, design_name):
    def get_new_label(trial, hypothesis_id):
        return {DECISION_2: WRONG, DECISION_3: OTHER}.get((trial.contract, hypothesis_id), RIGHT)

    old_rule = make_rule_wrong_on(DECISION_1, DECISION_3)
    result = compare(*record_pair(old_rule, get_new_label, designs=DESIGNS[design_name]))
    assert not result.passed
    assert result.pairs[0].old.accuracy == 94 / 96
    assert result.pairs[0].new.accuracy == 94 / 96
    assert list_changes(result) == [
        ("regressed", *DECISION_2),
        ("corrected", *DECISION_1),
        ("moved", *DECISION_3),
    ]


def test_unchanged_noisy_model_passes_and_swapped_decisions_fail(record_pair):
    def make_rule(seed, side_index, swap_count):
        # Decisions alternate between always correct and always wrong, oppositely on each side.
        margins = {
            (f"c{index}", "h0"): 99 * (-1) ** (index + side_index) for index in range(swap_count)
        }
        return make_noisy_rule(0.2, seed, f"{seed}/{side_index}", margins)

    def is_passed(seed, swap_count):
        old_rule = make_rule(seed, 0, swap_count)
        new_rule = make_rule(seed, 1, swap_count)
        return compare(*record_pair(old_rule, new_rule)).passed

    assert sum(is_passed(seed, swap_count=0) for seed in range(300)) >= 0.95 * 300
    assert not any(is_passed(seed, swap_count=12) for seed in range(20))


@pytest.mark.parametrize("new_rule", [ALWAYS_CORRECT, make_rule_wrong_on(DECISION_1)])
def test_single_repeat_reports_that_noise_is_unmeasured(record_pair, new_rule):
    result = compare(*record_pair(ALWAYS_CORRECT, new_rule, designs=[Baseline()]))
    assert "noise is unmeasured" in format_unwrapped(result)


def test_with_noise_one_regression_needs_five_repeats_and_two_need_three(record_pair):
    one_regression = add_repeat_noise(make_rule_wrong_on(DECISION_1))
    two_regressions = add_repeat_noise(make_rule_wrong_on(DECISION_1, DECISION_2))
    underpowered_result = compare(*record_pair(ALWAYS_CORRECT, one_regression))
    assert underpowered_result.passed
    assert underpowered_result.pairs[0].movement.p == pytest.approx(2 / 20)
    assert "changed in every reply" in format_unwrapped(underpowered_result)
    assert not compare(*record_pair(ALWAYS_CORRECT, one_regression, designs=[Baseline(repeats=5)]))
    assert not compare(*record_pair(ALWAYS_CORRECT, two_regressions))


def test_stability_noise_does_not_mask_baseline_regressions(record_pair):
    designs = DESIGNS["default"]
    new_rule = add_repeat_noise(make_rule_wrong_in_baseline("h1"))
    result = compare(*record_pair(ALWAYS_CORRECT, new_rule, designs=designs))
    assert "accuracy" in list_failed_checks(result)

    equally_accurate_rule = make_rule_wrong_in_baseline("h2")
    result = compare(*record_pair(equally_accurate_rule, new_rule, designs=designs))
    assert "broke for good" in repr(result)


def test_regression_under_one_condition_fails(record_pair):
    def get_new_label(trial, hypothesis_id):
        return WRONG if (trial.contract, trial.condition) == ("c1", "A") else RIGHT

    result = compare(*record_pair(ALWAYS_CORRECT, get_new_label, designs=DESIGNS["default"]))
    [change] = result.pairs[0].changes
    assert not result
    assert change.conditions == ("A",)
    assert change.old == {RIGHT: 3}
    assert change.new == {WRONG: 3}


def test_regression_in_a_requested_but_unscored_label_fails(record_pair):
    def get_new_label(trial, hypothesis_id):
        is_unscored = trial.condition == "C" and hypothesis_id != trial.anchor
        return WRONG if trial.contract == "c1" and is_unscored else RIGHT

    old_run, new_run = record_pair(ALWAYS_CORRECT, get_new_label, designs=[Stability()])
    assert analyze(new_run).models["m"].stability.all_correct.value == 1
    result = compare(old_run, new_run)
    assert not result
    assert result.pairs[0].count("regressed") == 7


def test_invalid_reply_regresses_every_requested_decision(record_pair):
    result = compare(*record_pair(ALWAYS_CORRECT, make_rule_wrong_on(DECISION_1, label=None)))
    assert not result
    assert result.pairs[0].count("regressed") == 8
    assert result.pairs[0].new.accuracy == 11 / 12


def test_figures_equal_those_of_the_report(record_pair):
    noisy_rule = make_noisy_rule(0.5, 0, "new")

    def get_new_label(trial, hypothesis_id):
        is_invalid = (trial.contract, trial.repeat) == ("c1", 0)
        return None if is_invalid else noisy_rule(trial, hypothesis_id)

    old_run, new_run = record_pair(ALWAYS_CORRECT, get_new_label)
    miss_costs = {RIGHT: 3}
    side = compare(old_run, new_run, miss_costs=miss_costs).pairs[0].new
    baseline = analyze(new_run, miss_costs=miss_costs).models["m"].baseline
    assert side.accuracy == pytest.approx(baseline.accuracy.value)
    assert side.loss == pytest.approx(baseline.loss_per_contract.value)
    assert side.cost == pytest.approx(baseline.cost_per_contract.value)
    assert side.latency == baseline.latency_median.value


def test_runs_with_different_repeats_and_label_order_are_aligned(tmp_path):
    data = make_uniform_dataset()
    reordered_data = replace(data, labels=dict(reversed(data.labels.items())))
    new_rule = make_rule_wrong_on(DECISION_1)
    old_run = record_run(tmp_path / "old", ALWAYS_CORRECT, data, [Baseline(repeats=2)])
    new_run = record_run(tmp_path / "new", new_rule, reordered_data, [Baseline(repeats=3)])
    [change] = compare(old_run, new_run).pairs[0].changes
    assert (change.contract, change.hypothesis) == DECISION_1
    assert change.old == {RIGHT: 2}
    assert change.new == {WRONG: 3}


def test_without_gold_labels_a_change_fails_and_accuracy_is_unknown(record_pair):
    data = make_uniform_dataset(labelled=False)
    unchanged_runs = record_pair(ALWAYS_CORRECT, ALWAYS_CORRECT, data=data)
    assert compare(*unchanged_runs)
    assert not compare(*unchanged_runs, max_accuracy_drop=0.5)
    changed_runs = record_pair(make_rule_wrong_on(DECISION_1), ALWAYS_CORRECT, data=data)
    assert list_changes(compare(*changed_runs)) == [("moved", *DECISION_1)]
    assert not compare(*changed_runs)
    assert not compare(*changed_runs, max_regressions=0)


def test_gold_labels_of_either_run_apply_to_both(tmp_path):
    unlabelled_data = make_uniform_dataset(labelled=False)
    unlabelled_run = record_run(tmp_path / "old", make_rule_wrong_on(DECISION_1), unlabelled_data)
    labelled_run = record_run(tmp_path / "new", ALWAYS_CORRECT)
    assert list_changes(compare(unlabelled_run, labelled_run)) == [("corrected", *DECISION_1)]
    assert list_changes(compare(labelled_run, unlabelled_run)) == [("regressed", *DECISION_1)]


@pytest.mark.parametrize(
    "incomplete_rule",
    [make_rule_wrong_on(DECISION_1, label=PENDING), lambda *_: PENDING],
    ids=["one contract pending", "all pending"],
)
def test_incomplete_run_never_passes(record_pair, incomplete_rule):
    complete_run, incomplete_run = record_pair(ALWAYS_CORRECT, incomplete_rule)
    results = (
        compare(complete_run, incomplete_run),
        compare(incomplete_run, complete_run, max_regressions=999),
    )
    for result in results:
        assert not result
        assert "incomplete" in str(result)
        assert list_changes(result) == []


def test_limits_pass_at_the_boundary_and_fail_beyond_it(tmp_path):
    data = make_uniform_dataset(contract_count=10, hypothesis_count=10)
    new_rule = make_rule_wrong_on(DECISION_1, DECISION_2, DECISION_3)
    old_run = record_run(tmp_path / "old", ALWAYS_CORRECT, data, cost=0.1, latency=1.0)
    new_run = record_run(tmp_path / "new", new_rule, data, cost=0.3, latency=1.5)
    limits = {
        "max_regressions": 3,
        "max_accuracy_drop": 0.03,
        "max_cost_ratio": 3,
        "max_latency_ratio": 1.5,
    }
    assert compare(old_run, new_run, **limits)
    check_names = ["regressions", "accuracy", "cost", "latency"]
    for (option, limit), check_name in zip(limits.items(), check_names, strict=True):
        result = compare(old_run, new_run, **limits | {option: limit * 0.99})
        assert list_failed_checks(result) == [check_name]
    assert not compare(old_run, new_run, max_cost_ratio=9), "a ratio keeps the default tests on"


def test_cost_limit_fails_on_unknown_cost_and_passes_on_zero_cost(record_pair):
    assert not compare(*record_pair(ALWAYS_CORRECT, ALWAYS_CORRECT, cost=None), max_cost_ratio=2)
    assert compare(*record_pair(ALWAYS_CORRECT, ALWAYS_CORRECT, cost=0.0), max_cost_ratio=1)


@pytest.mark.parametrize(
    ("option", "limit"),
    [
        ("max_regressions", -1),
        ("max_accuracy_drop", 2),
        ("max_left_out", 5),
        ("max_cost_ratio", float("nan")),
    ],
)
def test_out_of_range_limit_raises_input_error(record_pair, option, limit):
    runs = record_pair(ALWAYS_CORRECT, ALWAYS_CORRECT)
    with assert_input_error(option):
        compare(*runs, **{option: limit})


def test_only_decisions_with_identical_text_and_design_are_compared(tmp_path):
    data = make_uniform_dataset()

    def replace_contract_fields(**fields):
        contracts = tuple(replace(contract, **fields) for contract in data.contracts)
        return replace(data, contracts=contracts)

    old_run = record_run(tmp_path / "old", ALWAYS_CORRECT)
    reworded_data = replace_contract_fields(
        hypotheses=data.contracts[0].hypotheses | {"h1": "The opposite."},
        gold={id_: RIGHT for id_ in data.contracts[0].hypotheses if id_ != "h1"},
    )
    reworded_run = record_run(tmp_path / "reworded", make_rule_wrong_on(DECISION_1), reworded_data)
    [pair] = compare(old_run, reworded_run).pairs
    assert pair.decisions == 84
    assert pair.left_out == 12
    assert pair.changes == []

    other_text_run = record_run(
        tmp_path / "text", ALWAYS_CORRECT, replace_contract_fields(text="Other.")
    )
    with assert_input_error("share no decision"):
        compare(old_run, other_text_run)
    other_design_run = record_run(tmp_path / "design", ALWAYS_CORRECT, designs=[Stability()])
    with assert_input_error("share no decision"):
        compare(old_run, other_design_run)


def test_models_are_selected_by_suffix_or_paired_by_name(tmp_path):
    old_rules = {"a#1": ALWAYS_CORRECT, "b": make_rule_wrong_on(DECISION_1)}
    new_rules = {"b": make_rule_wrong_on(DECISION_1, DECISION_2), "a#1": ALWAYS_CORRECT}
    old_path = record_run(tmp_path / "pr#1", old_rules).path
    new_path = record_run(tmp_path / "new", new_rules).path
    assert not compare(f"{old_path}#a#1", f"{old_path}#b")
    assert compare(f"{old_path}#a#1", new_path)
    assert compare(old_path, f"{new_path}#a#1")
    verdicts = {pair.new.model: pair.passed for pair in compare(old_path, new_path).pairs}
    assert verdicts == {"a#1": True, "b": False}
    for invalid_selector, expected_message in [
        (old_path / ".." / old_path.name, "with itself"),
        (f"{new_path}#c", "no model 'c'"),
        (record_run(tmp_path / "single", {"b": ALWAYS_CORRECT}), "name one"),
        (f"{tmp_path}/missing#b", "missing does not exist"),
    ]:
        with assert_input_error(expected_message):
            compare(old_path, invalid_selector)


@needs_public_data
def test_published_difference_between_jev_and_flash_lite_is_reproduced():
    [pair] = compare(f"{PREDICTIONS}#jev", f"{PREDICTIONS}#gemini-flash-lite").pairs
    assert pair.decisions == 2091
    assert round(100 * (pair.new.accuracy - pair.old.accuracy), 2) == 5.16
    assert round(pair.old.cost, 6) == 0.000228
    assert round(pair.old.latency, 2) == 1.24
    assert pair.passed
    assert not compare(f"{PREDICTIONS}#gemini-flash-lite", f"{PREDICTIONS}#jev")


@pytest.mark.parametrize("case_name", HARMLESS_CASES)
def test_harmless_change_passes_on_five_of_six_seeds(tmp_path, case_name):
    case = HARMLESS_CASES[case_name]
    assert sum(is_gate_passed(case, tmp_path, 60, seed) for seed in range(6)) >= 5


@pytest.mark.parametrize("case_name", HARMFUL_CASES)
def test_harmful_change_fails_on_every_seed(tmp_path, case_name):
    case = HARMFUL_CASES[case_name]
    assert not any(is_gate_passed(case, tmp_path, 60, seed) for seed in range(6))


def test_uncompared_decisions_are_reported_first_and_can_be_allowed(tmp_path):
    old_run = record_run(tmp_path / "old", ALWAYS_CORRECT, make_uniform_dataset(40))
    small_run = record_run(tmp_path / "small", ALWAYS_CORRECT, make_uniform_dataset(2))
    large_run = record_run(tmp_path / "large", ALWAYS_CORRECT, make_uniform_dataset(39))
    for limits in {}, {"max_regressions": 0}:
        first_check = str(compare(old_run, small_run, **limits)).splitlines()[1]
        assert first_check.startswith("FAIL  compared: 304 old decisions (95.0%) not compared")
    assert compare(old_run, large_run)
    assert compare(old_run, small_run, max_left_out=0.95)


def test_reported_minimum_detectable_regression_is_detected(tmp_path):
    data = make_uniform_dataset(contract_count=60, hypothesis_count=17)
    make_deterministic = make_deterministic_except()
    old_run, new_run = (
        record_run(tmp_path / side, make_deterministic(make_noisy_rule(0.5, 0, side), 0), data)
        for side in ("a", "b")
    )
    min_broken_count = compare(old_run, new_run).pairs[0].degradation_tests.min_detectable_broken
    assert 2 <= min_broken_count <= 4

    broken_decisions = [(f"c{index}", "h9") for index in range(min_broken_count)]
    case = GateCase(make_deterministic, make_deterministic_except(*broken_decisions))
    assert sum(is_gate_passed(case, tmp_path, 60, seed) for seed in range(10)) <= 3


@pytest.mark.parametrize("label", [WRONG, None])
@pytest.mark.parametrize("repeats", [1, 3])
def test_degradation_confined_to_four_contracts_fails(record_pair, label, repeats):
    def get_new_label(trial, hypothesis_id):
        is_degraded = trial.contract in ("c1", "c2", "c3", "c4") and trial.repeat < 2
        return label if is_degraded else RIGHT

    runs = record_pair(
        make_rule_wrong_on(DECISION_1),
        get_new_label,
        data=make_uniform_dataset(contract_count=30),
        designs=[Baseline(repeats=repeats)],
    )
    assert not compare(*runs)


def test_regression_limit_keeps_the_validity_check(record_pair):
    runs = record_pair(ALWAYS_CORRECT, lambda trial, _: RIGHT if trial.repeat else None)
    assert "validity" in repr(compare(*runs, max_regressions=0))
