"""Exporting a run as one row per decision."""

import os

import pandas
import polars
import pytest
from support.input_errors import assert_input_error
from support.public_data import PREDICTIONS, needs_public_data
from support.rule_runs import (
    PENDING,
    RIGHT,
    WRONG,
    make_rule_wrong_on,
    make_uniform_dataset,
    record_run,
)

from contract_eval import Baseline, Contract, Dataset, Plan, Trial, analyze, export
from contract_eval.cli import main
from contract_eval.data.readers.tables import read_table
from contract_eval.store.annotation_log import Annotation, append_annotations
from contract_eval.store.tidy import decision_rows


@pytest.fixture
def run(tmp_path):
    """Record a run whose four contracts are correct, incorrect, invalid and pending."""

    def predict_label(trial, hypothesis_id):
        return {"c1": WRONG, "c2": None, "c3": PENDING}.get(trial.contract, RIGHT)

    dataset = make_uniform_dataset(contract_count=4, hypothesis_count=2)
    dataset.contracts[0].gold.pop("h1")  # all contracts share this dict
    return record_run(tmp_path / "run", predict_label, dataset, [Baseline()], cost=0.5, latency=2.0)


def test_every_planned_decision_has_a_row(run):
    columns = ("status", "cause", "predicted", "gold", "correct", "latency", "cost")
    assert [tuple(row[column] for column in columns) for row in decision_rows(run)] == [
        ("ok", None, RIGHT, RIGHT, True, 2.0, 0.25),
        ("ok", None, RIGHT, None, None, 2.0, 0.25),
        ("ok", None, WRONG, RIGHT, False, 2.0, 0.25),
        ("ok", None, WRONG, None, None, 2.0, 0.25),
        ("invalid", "malformed", None, RIGHT, False, 2.0, 0.25),
        ("invalid", "malformed", None, None, None, 2.0, 0.25),
        ("pending", "server", None, RIGHT, None, None, 0.0),
        ("pending", "server", None, None, None, None, 0.0),
    ]


def test_retried_trial_has_its_answer_and_the_cost_of_all_attempts(run):
    journal_path = run.path / "attempts.jsonl"
    ok_record = journal_path.read_bytes().splitlines(keepends=True)[0]
    error_record = ok_record.replace(b'"ok"', b'"error"')
    journal_path.write_bytes(ok_record + error_record)
    retried_row, *_, unsent_row = decision_rows(run)
    assert retried_row["status"] == "ok"
    assert retried_row["request_cost"] == 1.0
    assert unsent_row["status"] == "pending"
    assert unsent_row["request_cost"] is None


def test_csv_export_round_trips_through_pandas_and_polars(run, tmp_path):
    output_path = tmp_path / "new" / "decisions.csv"
    assert main(["export", str(run.path), "--format", "csv", "--out", str(output_path)]) == 0
    rows = list(decision_rows(run))
    assert polars.read_csv(output_path).to_dicts() == rows
    frame = pandas.read_csv(output_path)
    assert list(frame.columns) == list(rows[0])
    assert frame.cost.sum() == 1.5
    assert frame.simulated.all()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_export_writes_to_named_pipe_without_replacing_it(run, tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    with os.fdopen(os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        export(run, format="csv", out=pipe_path)
        assert reader.read().count(b"\n") == 9


def test_custom_design_is_exported(tmp_path):
    class LastHypothesisDesign:
        name = "last"

        def plan(self, data, stored):
            return Plan({"c0": ()})

        def trials(self, plan, contract, catalog):
            yield Trial(self.name, contract, catalog, catalog[-1:], "alone")

    run = record_run(tmp_path, make_rule_wrong_on(), designs=[LastHypothesisDesign()])
    [row] = decision_rows(run)
    assert row["design"] == "last"
    assert row["hypothesis"] == "h7"
    assert row["correct"] is True


def test_formulas_and_numeric_ids_are_escaped_and_round_trip(tmp_path):
    dataset = Dataset("formulas", (Contract("007", "Text.", {"=1+1": "H."}),))
    run = record_run(tmp_path / "run", {"@北京": make_rule_wrong_on()}, dataset, [Baseline()])
    output_path = export(run, format="csv", out=tmp_path / "decisions.csv")
    assert "'=1+1" in output_path.read_text(encoding="utf-8")
    [(_, cells)] = read_table(output_path, "model").select("model", "contract", "hypothesis")
    assert cells == ["@北京", "007", "=1+1"]


def test_export_never_overwrites_its_source_or_run_directory_files(tmp_path):
    run = record_run(tmp_path / "run", make_rule_wrong_on())
    predictions_path = export(run, format="jev-benchmark", out=tmp_path / "predictions.jsonl")
    assert analyze(predictions_path).models["m"].baseline.accuracy.value == 1
    (run.path / "review.csv").write_bytes(b"manual labels")
    cases = [(predictions_path, predictions_path), *((run, path) for path in run.path.iterdir())]
    for source, protected_path in cases:
        original_content = protected_path.read_bytes()
        output_path = protected_path.parent / "." / protected_path.name
        for export_format in ("csv", "jev-benchmark"):
            with assert_input_error(protected_path.name, "would be lost"):
                export(source, format=export_format, out=output_path)
        assert protected_path.read_bytes() == original_content


@needs_public_data
def test_exported_rows_reproduce_published_metrics():
    frame = pandas.DataFrame(decision_rows(PREDICTIONS))
    is_correct = frame.groupby(["model", "design"]).correct
    assert round(100 * is_correct.mean()["qwen4b", "baseline"], 2) == 74.22
    assert is_correct.sum()["jev", "stability"] == 286
    assert is_correct.size()["qwen4b", "stability"] == 360


def test_export_has_notes_and_never_overwrites_the_label_log(tmp_path):
    run = record_run(tmp_path / "run", make_rule_wrong_on(), designs=[Baseline()])
    append_annotations(run.path, [Annotation("c0", "h7", "anna", 1.0, note="See clause 4.")])
    assert [row["notes"] for row in decision_rows(run) if row["notes"]] == ["anna: See clause 4."]
    with assert_input_error("labels.jsonl", "would be lost"):
        export(run, out=run.path / "labels.jsonl")


def test_extension_selects_the_format(tmp_path):
    run = record_run(tmp_path / "run", make_rule_wrong_on())
    assert export(run, out=tmp_path / "rows.CSV").read_text("utf-8-sig").startswith("model,")
    assert export(run, out=tmp_path / "rows.jsonl").read_text("utf-8").startswith('{"stage"')


@pytest.mark.parametrize(
    ("filename", "export_format", "fragment"),
    [
        ("rows.xlsx", None, "cannot export a .xlsx file"),
        ("rows.xlsx", "csv", "cannot export a .xlsx file"),
        ("rows.docx", None, "cannot export a .docx file"),
        ("rows.csv", "jev-benchmark", "implies the format csv"),
    ],
)
def test_unsupported_extension_is_rejected(run, tmp_path, filename, export_format, fragment):
    with assert_input_error(filename, fragment):
        export(run, out=tmp_path / filename, format=export_format)
    assert not (tmp_path / filename).exists()
