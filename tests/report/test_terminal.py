"""The text and JSON output of the `report` command."""

import json
import re

import pytest
from rich.cells import cell_len
from support.public_data import PREDICTIONS, needs_public_data
from support.report_runs import TEN_MODELS
from support.run_directories import make_random_dataset, make_random_model, write_run

from contract_eval.cli import main
from contract_eval.designs import Baseline, Grouping, Stability
from contract_eval.report.cells import ReportCell
from contract_eval.report.document import build_table
from contract_eval.report.render.terminal_table import iter_table_lines
from contract_eval.report.study_report import analyze

DESIGNS = [Baseline(), Stability(panel=8), Grouping(panel=2)]


def write_random_run(tmp_path, model_names, **model_fields):
    models = {
        name: make_random_model(seed, invalid_rate=0.05) for seed, name in enumerate(model_names)
    }
    return write_run(tmp_path / "run", make_random_dataset(), models, DESIGNS, **model_fields)


def normalize_whitespace(text):
    return " ".join(text.split())


@needs_public_data
def test_full_text_matches_published_results(capsys):
    assert main(["report", str(PREDICTIONS), "--paper", "--full"]) == 0
    text = normalize_whitespace(capsys.readouterr().out)
    for expected_row in (
        "jev 77.38% [75.99, 78.81] 77.38% 0.7223",
        "qwen4b 74.22% [70.59, 77.38] 79.10% 0.7167",
        "83.3% [70.0, 96.7] $0.001353",
        "gemini-flash-lite 1.60 s [1.45, 1.86] 2.78 s",
        "qwen4b 17 8 2 3",
        "gemini-flash-lite jev +5.16 [3.49, 6.98]",
        "qwen4b jev −3.16 [−6.70, 0.00]",
    ):
        assert expected_row in text


@needs_public_data
def test_summary_starts_with_recommendation_and_fits_36_lines():
    lines = str(analyze(PREDICTIONS)).splitlines()
    assert lines[3].startswith("Recommendation: gemini-flash-lite")
    assert len(lines) <= 36


def test_long_model_names_wrap_at_80_columns_without_splitting_numbers(tmp_path):
    report = analyze(write_random_run(tmp_path, ["org/" + "long-" * 40, "北京" * 30]))
    text = report.text(full=True)
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "…" not in text
    for model in report.models.values():
        accuracy = model.baseline.accuracy
        assert f"{accuracy.value:.1%} [{100 * accuracy.low:.1f}, {100 * accuracy.high:.1f}]" in text


@pytest.mark.parametrize("miss_costs", [[], ["--miss-cost", "no=25"]])
@pytest.mark.parametrize("width", [80, 120])
def test_summary_table_is_one_block_of_terminal_width(
    tmp_path, capsys, monkeypatch, width, miss_costs
):
    model_names = [*list(TEN_MODELS)[1:7:2], "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0"]
    run_directory = write_random_run(tmp_path, model_names)
    monkeypatch.setenv("COLUMNS", str(width))
    assert main(["report", str(run_directory), *miss_costs]) == 0
    text = capsys.readouterr().out
    assert width - 20 < max(map(cell_len, text.splitlines())) <= width

    table_text = text.partition("\nModels\n")[2].partition("\n\n")[0]
    for name, model in analyze(run_directory).models.items():
        assert table_text.count(name) == 1
        accuracy = model.baseline.accuracy
        row_text = "\n".join(table_text.partition(name)[2].splitlines()[:3])
        assert f"{accuracy.value:.1%}" in row_text
        assert f"[{100 * accuracy.low:.1f}, {100 * accuracy.high:.1f}]" in row_text


@pytest.mark.parametrize("width", [40, 60, 80, 120])
def test_table_keeps_every_heading_and_value_within_width(width):
    headings = ["Accuracy", "Recall of “contradiction”", "北京" * 12, *"ABCDEF"]
    cells = {
        heading: ReportCell(f"{index},000 of 9,999", interval="[10.0, 90.0]")
        for index, heading in enumerate(headings)
    }
    table = build_table([{"Model": "m", **cells}], name="table", title="Table", caption="")
    lines = list(iter_table_lines(table, width, is_compact=True))
    assert max(cell_len(line.text) for line in lines) <= width
    text = "\n".join(line.text for line in lines)
    assert text.count("北") == 12
    for cell in cells.values():
        assert text.count(cell.text) == 1


@pytest.mark.parametrize("tty_compatible", ["0", "1"])
def test_markup_and_escape_sequences_in_model_names_print_literally(
    tmp_path, capsys, monkeypatch, tty_compatible
):
    monkeypatch.setenv("TTY_COMPATIBLE", tty_compatible)
    run_directory = write_random_run(tmp_path, ["[red]a[/b]", "\x1b[2J\x9b\r", ":smile:"])
    main(["report", str(run_directory)])
    text = capsys.readouterr().out
    assert "[red]a[/b]" in text
    assert ":smile:" in text
    assert r"\x1b[2J\x9b\r" in text
    assert "\x1b[2J" not in text
    assert "\x9b" not in text


def test_every_mention_of_simulated_model_is_marked(tmp_path):
    report = analyze(write_random_run(tmp_path, ["AAA", "BBB"], simulated=True))
    text_without_notes = re.sub(r"(?s)\n(Notes|Caveats)\n.*?(\n\n|$)", "", report.text(full=True))
    text = normalize_whitespace(text_without_notes)
    mention_count = text.count("AAA") + text.count("BBB")
    assert mention_count > 10
    assert text.count("(simulated)") == mention_count


def test_json_has_documented_structure_and_omits_decision_grid(tmp_path, capsys):
    assert main(["report", str(write_random_run(tmp_path, ["a", "北京"])), "--json"]) == 0
    text = capsys.readouterr().out
    report = json.loads(text)
    assert text.isascii()
    assert report["complete"] is True
    assert "decisions" not in report

    baseline = report["models"]["北京"]["baseline"]
    stability = report["models"]["北京"]["stability"]
    step = stability["changes"]["A-B"]
    baseline_metrics = (
        "accuracy",
        "macro_f1",
        "coverage",
        "cost_per_contract",
        "latency_median",
        "latency_p95",
    )
    differences = [
        comparison["difference"]
        for comparison in report["comparisons"]
        if comparison["metric"] != "latency_p95"
    ]
    estimates = [
        *(baseline[metric] for metric in baseline_metrics),
        *baseline["recall"].values(),
        stability["all_correct"],
        stability["mean_accuracy"],
        step["accuracy_difference"],
        *differences,
    ]
    for estimate in estimates:
        upper_bound = estimate["high"] or 99  # a small sample gives a quantile no upper bound
        assert estimate["low"] <= estimate["value"] <= upper_bound
        assert estimate["method"]
    assert list(stability["states"]) == ["all_correct", "stable_wrong", "changed", "invalid"]
    assert step.keys() >= {"pairs", "regressions", "corrections", "wrong_to_wrong"}


@pytest.mark.parametrize("source_name", ["missing", "empty", "."])
def test_invalid_source_prints_one_error_line_and_exits_2(tmp_path, capsys, source_name):
    (tmp_path / "empty").touch()
    assert main(["report", str(tmp_path / source_name)]) == 2
    output = capsys.readouterr()
    assert not output.out
    assert output.err.count("\n") == 1
    assert str(tmp_path) in output.err
