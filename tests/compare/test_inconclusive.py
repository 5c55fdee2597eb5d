"""The verdict of `compare` where the data can neither show harm nor rule it out."""

from xml.etree import ElementTree

import pytest
from msgspec.structs import replace
from support.gate_cases import get_check_verdicts
from support.rule_runs import PENDING, RIGHT, WRONG, make_uniform_dataset, record_run

from contract_eval import Baseline, Grouping, compare
from contract_eval.cli import main

ONE_REPEAT = [Baseline()]


def get_old_label(trial, hypothesis_id):
    """Be wrong on one decision, which every new rule here corrects."""
    return WRONG if (trial.contract, hypothesis_id) == ("c0", "h0") else RIGHT


def make_rule_failing_on(*contract_ids, label=WRONG):
    return lambda trial, _: label if trial.contract in contract_ids else RIGHT


@pytest.fixture
def record_pair(tmp_path):
    def record_runs(new_rule, data, designs=ONE_REPEAT, old_rule=get_old_label):
        old_run = record_run(tmp_path / "old", old_rule, data, designs)
        return old_run, record_run(tmp_path / "new", new_rule, data, designs)

    return record_runs


def test_large_drop_without_power_is_inconclusive_in_every_output(record_pair, tmp_path, capsys):
    runs = record_pair(make_rule_failing_on("c1", "c2"), make_uniform_dataset(4))
    result = compare(*runs)
    assert result.verdict == "inconclusive"
    assert not result
    assert not result.passed
    assert "INCONCLUSIVE for m (simulated), decisions: 16 decisions regressed" in repr(result)
    assert "accuracy: it fell by 46.9 points" in str(result)
    assert "Repeat disagreement" not in str(result)
    assert result.markdown().startswith("## Contract review gate: INCONCLUSIVE")
    failures = ElementTree.fromstring(result.junit()).iter("failure")
    assert [failure.get("type") for failure in failures] == ["inconclusive"] * 2
    page = result.write_html(tmp_path / "gate.html").read_text("utf-8")
    assert "The gate is inconclusive" in page
    with pytest.raises(AssertionError, match="INCONCLUSIVE"):
        result.assert_passed()
    assert main(["compare", *(str(run.path) for run in runs)]) == 1
    assert capsys.readouterr().out.startswith("INCONCLUSIVE")


@pytest.mark.parametrize(("contract_count", "expected"), [(19, "inconclusive"), (20, "passed")])
def test_validity_may_fall_by_five_points_and_no_more(record_pair, contract_count, expected):
    runs = record_pair(make_rule_failing_on("c1", label=None), make_uniform_dataset(contract_count))
    assert get_check_verdicts(compare(*runs))["validity"] == expected
    assert compare(*runs, max_accuracy_drop=0.5).verdict == expected


def test_explicit_accuracy_limit_allows_a_larger_drop(record_pair):
    runs = record_pair(make_rule_failing_on("c1"), make_uniform_dataset(10))
    assert compare(*runs).verdict == "inconclusive"
    assert compare(*runs, max_accuracy_drop=0.1).verdict == "passed"


def test_large_increase_in_loss_is_inconclusive(record_pair):
    runs = record_pair(make_rule_failing_on("c1"), make_uniform_dataset(4))
    assert get_check_verdicts(compare(*runs, miss_costs={RIGHT: 4}))["loss"] == "inconclusive"


def test_large_drop_outside_the_baseline_does_not_pass(record_pair):
    def get_new_label(trial, hypothesis_id):
        is_wrong = trial.design != "baseline" and hypothesis_id in ("h1", "h2", "h3")
        return WRONG if is_wrong else RIGHT

    runs = record_pair(get_new_label, make_uniform_dataset(1), [Baseline(), Grouping(repeats=1)])
    result = compare(*runs)
    assert result.pairs[0].new.accuracy == 1
    assert get_check_verdicts(result)["accuracy"] != "passed"


def test_copies_of_one_text_are_one_cluster(record_pair):
    data = make_uniform_dataset(30)
    new_rule = make_rule_failing_on(*(f"c{index}" for index in range(10, 30)), label=None)
    assert compare(*record_pair(new_rule, data)).verdict == "failed"

    copies = tuple(
        replace(contract, text=f"Text {index // 10}.")
        for index, contract in enumerate(data.contracts)
    )
    result = compare(*record_pair(new_rule, replace(data, contracts=copies)))
    assert result.verdict == "inconclusive"
    tests = result.pairs[0].degradation_tests
    assert tests.validity == pytest.approx(1 / 4)
    assert tests.accuracy == pytest.approx(1 / 4)
    assert tests.broken > 0.1


def test_incomplete_old_run_is_not_blamed_on_the_new_run(record_pair, tmp_path):
    incomplete_run, complete_run = record_pair(
        make_rule_failing_on(),
        make_uniform_dataset(),
        old_rule=make_rule_failing_on("c1", "c2", label=PENDING),
    )
    result = compare(incomplete_run, complete_run)
    assert result.verdict == "inconclusive"
    assert result.pairs[0].left_out == 0
    assert "the old run is incomplete" in result.write_html(tmp_path / "g.html").read_text("utf-8")
    assert compare(complete_run, incomplete_run).verdict == "failed"


def test_failed_test_beside_an_interval_that_includes_zero_is_explained(record_pair):
    runs = record_pair(
        make_rule_failing_on("c1", "c2"), make_uniform_dataset(6), [Baseline(repeats=3)]
    )
    result = compare(*runs)
    assert get_check_verdicts(result)["accuracy"] == "failed"
    assert result.pairs[0].accuracy_change.high > 0
    assert "The accuracy check is about these contracts." in str(result)
