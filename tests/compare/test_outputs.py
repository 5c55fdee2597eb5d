"""The outputs of `compare`: exit codes, assertions, text, Markdown and JUnit XML."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.rule_runs import RIGHT, WRONG, make_rule_wrong_on, make_uniform_dataset, record_run

from contract_eval import Baseline, Contract, Dataset, Stability, compare, export
from contract_eval.cli import main

MAX_GITHUB_COMMENT_LENGTH = 65_536


@pytest.fixture
def correct_run(tmp_path):
    return record_run(tmp_path / "correct", make_rule_wrong_on())


@pytest.fixture
def regressed_run(tmp_path):
    """Record a run with one wrong decision, at twice the cost of `correct_run`."""
    return record_run(tmp_path / "regressed", make_rule_wrong_on(("c1", "h2")), cost=0.02)


def run_compare_command(old_run, new_run, *options):
    return main(["compare", str(old_run.path), str(new_run.path), *options])


def test_failed_gate_exits_1_and_lists_the_regression(correct_run, regressed_run, capsys):
    assert run_compare_command(correct_run, regressed_run) == 1
    output = capsys.readouterr().out
    assert "c1 / h2" in output
    assert f"{RIGHT} (3) -> {WRONG} (3)" in output
    assert "m (simulated)" in output


def test_passed_gate_exits_0_and_prints_markdown(correct_run, regressed_run, capsys):
    assert run_compare_command(correct_run, regressed_run, "--max-regressions=1", "--markdown") == 0
    assert capsys.readouterr().out.startswith("## Contract review gate: PASSED")


def test_limit_options_determine_the_exit_code(correct_run, regressed_run):
    satisfied_limits = "--max-accuracy-drop=0.02", "--max-latency-ratio=1"
    assert run_compare_command(correct_run, regressed_run, *satisfied_limits) == 0
    assert run_compare_command(regressed_run, correct_run, "--max-cost-ratio=0.4") == 1


def test_comparing_a_run_with_itself_exits_2(correct_run):
    assert run_compare_command(correct_run, correct_run) == 2


def test_assertion_error_names_the_regressed_decision(correct_run, regressed_run):
    with pytest.raises(AssertionError, match=r"1 decision regressed.*c1 / h2"):
        assert compare(correct_run, regressed_run)
    with pytest.raises(AssertionError, match=r"(?s)FAILED.*c1 / h2"):
        compare(correct_run, regressed_run).assert_passed()
    compare(regressed_run, correct_run).assert_passed()


def test_markup_and_control_characters_in_ids_are_escaped(tmp_path):
    contract_id = "@team | <b>**x**</b> `y`"
    hypothesis_id = "[red]a\x1b[2J\nb"
    contract = Contract(contract_id, "Text.", {hypothesis_id: "H."}, {hypothesis_id: RIGHT})
    data = Dataset("d", (contract,))
    result = compare(
        record_run(tmp_path / "old", make_rule_wrong_on(), data),
        record_run(tmp_path / "new", {"<i>": lambda *_: WRONG}, data),
    )
    assert f"{contract_id} / [red]a\\x1b[2J\\nb" in str(result)
    html = MarkdownIt().enable("table").render(result.markdown())
    assert "<td><code>@team | &lt;b&gt;**x**&lt;/b&gt; `y`</code></td>" in html
    assert "<i>" not in html


def test_markdown_is_truncated_to_the_comment_limit_and_text_is_not(tmp_path):
    data = make_uniform_dataset(contract_count=100, hypothesis_count=17)
    result = compare(
        record_run(tmp_path / "old", make_rule_wrong_on(), data),
        record_run(tmp_path / "new", lambda *_: WRONG, data),
    )
    assert len(result.markdown()) < MAX_GITHUB_COMMENT_LENGTH
    assert "And 1,650 more" in result.markdown()
    assert str(result).count(" -> ") == 1700


def test_junit_has_one_test_case_per_check(correct_run, regressed_run, tmp_path):
    junit_path = tmp_path / "gate.xml"
    assert run_compare_command(correct_run, regressed_run, f"--junit={junit_path}") == 1
    [suite] = ElementTree.parse(junit_path).getroot()
    failed_names = [case.get("name") for case in suite if case.find("failure") is not None]
    assert failed_names == ["decisions"]
    assert suite.get("failures") == "1"
    assert suite.get("tests") == str(len(suite.findall("testcase")))
    assert "c1 / h2" in suite[0][0].text


def test_compare_and_export_apply_a_labels_file(tmp_path):
    data = make_uniform_dataset(labelled=False)
    old_run = record_run(tmp_path / "old", make_rule_wrong_on(("c1", "h2")), data)
    new_run = record_run(tmp_path / "new", make_rule_wrong_on(), data)
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text(f"contract,hypothesis,label\nc1,h2,{RIGHT}\n")
    assert compare(old_run, new_run, labels=labels_path).passed is True
    assert compare(old_run, new_run).passed is False
    export(old_run, format="csv", out=tmp_path / "rows.csv", labels=labels_path)
    assert (tmp_path / "rows.csv").read_text().count(f",{RIGHT},False") == 3


def test_changed_decision_shows_its_question(correct_run, regressed_run, tmp_path):
    result = compare(correct_run, regressed_run)
    page = result.write_html(tmp_path / "gate.html").read_text("utf-8")
    for output in (str(result), result.markdown(), page):
        assert "Hypothesis 2." in output


def test_share_of_differing_labels_covers_the_unrepeated_baseline(tmp_path):
    def get_new_label(trial, hypothesis_id):
        return WRONG if trial.design == "baseline" and hypothesis_id in ("h1", "h2") else RIGHT

    designs = [Baseline(), Stability()]
    result = compare(
        record_run(tmp_path / "old", make_rule_wrong_on(), designs=designs),
        record_run(tmp_path / "new", get_new_label, designs=designs),
    )
    assert result.pairs[0].difference == 2 / 8
    assert "25.0% of labels differ" in " ".join(str(result).split())
