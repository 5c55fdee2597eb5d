"""A checklist's options, guidance and weights, from the CSV file to the report."""

import json

import pytest
from support.documents import write_text
from support.input_errors import assert_input_error
from support.public_data import PREDICTIONS, needs_public_data
from support.runs import (
    PROVIDER_MODELS,
    count_outcomes,
    make_model,
    read_journal,
    run_baseline,
    run_cli,
)

import contract_eval as ce
from contract_eval.store.tidy import decision_rows

CONTRACT_COUNT = 8
CHECKLIST_CSV = """id,hypothesis,options,guidance,weight,Owner
law,Which law governs?,England | Scotland | Silent,Go by the law and not the courts.,"2,5",Jo
cap,Liability is capped.,,,,Al
"""
LABEL_SET_CSV = "label,description,miss_cost\nyes,So.,\nno,Not so.,4\nsilent,Unsaid.,\n"
# The gold label of `law` is always England. That of `cap` alternates between yes and no.
LABELS_CSV = "contract,law,cap,Notes\n" + "".join(
    f"c{index},england,{'No' if index % 2 else 'Yes'},see 3\n" for index in range(CONTRACT_COUNT)
)


@pytest.fixture
def load_data(tmp_path):
    """Write the contracts, and return a function that loads them with the given CSV texts."""
    contract_directory = tmp_path / "contracts"
    for index in range(CONTRACT_COUNT):
        write_text(contract_directory / f"c{index}.txt", f"Agreement {index}.")

    def load_with_csv_files(checklist=CHECKLIST_CSV, labels=LABELS_CSV):
        return ce.load_dataset(
            contract_directory,
            checklist=write_text(tmp_path / "checklist.csv", checklist),
            labels=write_text(tmp_path / "labels.csv", labels),
            label_set=write_text(tmp_path / "label_set.csv", LABEL_SET_CSV),
        )

    return load_with_csv_files


def make_constant_model(name, **labels):
    """Return a model that gives `labels`, keyed by hypothesis id, for every contract."""

    def get_labels(request):
        return {hypothesis_id: labels[hypothesis_id] for hypothesis_id in request.requested}

    return ce.FunctionModel(get_labels, name=name, version="1")


@pytest.mark.parametrize("model_id", [*PROVIDER_MODELS, "ollama/steady"])
def test_options_and_guidance_are_sent_for_every_protocol_and_design(
    simulate, load_data, tmp_path, model_id
):
    simulator = simulate(record=True)
    designs = ["baseline", "stability", "grouping", "wording"]
    model = make_model(simulator, model_id)
    run = run_baseline(load_data(), model, tmp_path / "run", designs=designs, limit=2)
    assert list(count_outcomes(run)) == [("ok", None)]

    allowed_labels = {"law": {"England", "Scotland", "silent"}, "cap": {"yes", "no", "silent"}}
    for attempt in read_journal(run):
        for hypothesis_id, label in attempt["labels"].items():
            assert label in allowed_labels[hypothesis_id]

    for request in simulator.received():
        body = json.dumps(request.json())
        has_hypothesis = "Which law" in body
        has_guidance = "not the courts" in body
        assert has_guidance == has_hypothesis
        assert "2.5" not in body  # the weight
        assert "Jo" not in body  # the unused Owner column
    assert list(ce.analyze(run).data.labels) == ["yes", "no", "silent", "England", "Scotland"]


def test_label_of_another_hypothesis_is_invalid(load_data, tmp_path):
    model = make_constant_model("m", law="yes", cap="yes")
    run = run_baseline(load_data(), model, tmp_path / "run")
    assert count_outcomes(run) == {("invalid", "malformed"): CONTRACT_COUNT}
    with assert_input_error("unknown label 'yes'", "'England'"):
        load_data(labels="contract,law\nc1,yes\n")


@pytest.mark.parametrize(
    ("valid_cell", "invalid_cell", "expected_fragment"),
    [("England | Scotland | Silent", "England", "two or more"), ('"2,5"', "High", "plain number")],
)
def test_invalid_cell_error_names_the_row(load_data, valid_cell, invalid_cell, expected_fragment):
    with assert_input_error("row 2", expected_fragment):
        load_data(CHECKLIST_CSV.replace(valid_cell, invalid_cell))


def test_resume_rescores_changed_weights_and_rejects_changed_guidance(load_data, tmp_path):
    model = make_constant_model("m", law="Scotland", cap="yes")
    run = run_baseline(load_data(), model, tmp_path / "run")
    baseline = ce.analyze(run).models["m"].baseline
    # `law` (weight 2.5) is always wrong. `cap` misses a "no" (cost 4) in half of the contracts.
    expected_loss = 2.5 + 4 / 2
    assert baseline.loss_per_contract.value == pytest.approx(expected_loss)
    assert baseline.precision["yes"].value == 0.5
    assert baseline.precision["no"].value is None
    assert sum(row["loss"] for row in decision_rows(run)) == CONTRACT_COUNT * expected_loss

    reweighted_data = load_data(CHECKLIST_CSV.replace('"2,5"', "1"))
    run = run_baseline(reweighted_data, model, run.path, miss_costs={"No": 10})
    assert len(read_journal(run)) == CONTRACT_COUNT
    baseline = ce.analyze(run).models["m"].baseline
    assert baseline.loss_per_contract.value == pytest.approx(1 + 10 / 2)

    reworded_data = load_data(CHECKLIST_CSV.replace("Go by", "Follow"))
    with pytest.raises(ce.ResumeError, match="options or guidance"):
        run_baseline(reworded_data, model, run.path)


def test_recommendation_and_compare_rank_models_by_loss(load_data, tmp_path):
    models = [make_constant_model(label, law="England", cap=label) for label in ("yes", "no")]
    run = run_baseline(load_data(), models, tmp_path / "run", repeats=3)
    report = ce.analyze(run)
    [loss_comparison] = (
        comparison for comparison in report.comparisons if comparison.metric == "loss_per_contract"
    )
    assert loss_comparison.difference.value == pytest.approx(-1.5)
    assert report.recommendation.model == "no"
    assert ce.analyze(run, miss_costs={"yes": 9}).recommendation.model == "yes"

    break_even_points = {point.label: point for point in report.recommendation.break_even}
    assert break_even_points.keys() == {"yes", "no"}
    assert break_even_points["yes"].miss_cost == 4
    assert break_even_points["yes"].better_above == "yes"
    assert break_even_points["no"].miss_cost == 1
    assert break_even_points["no"].better_above == "no"

    yes_source = f"{run.path}#yes"
    no_source = f"{run.path}#no"
    assert ce.compare(yes_source, no_source)
    assert not ce.compare(no_source, yes_source)
    assert not ce.compare(yes_source, no_source, miss_costs={"yes": 9})
    with assert_input_error("unknown label 'maybe'"):
        ce.analyze(run, miss_costs={"maybe": 2})


def test_runs_with_options_can_be_merged_and_exported(load_data, tmp_path):
    yes_model = make_constant_model("yes", law="England", cap="yes")
    no_model = make_constant_model("no", law="England", cap="no")
    yes_run = run_baseline(load_data(), yes_model, tmp_path / "yes")
    no_run = run_baseline(load_data(), no_model, tmp_path / "no")
    export_path = ce.export(no_run, format="jev-benchmark", out=tmp_path / "predictions.jsonl")
    for source in (no_run, export_path):
        report = ce.analyze(yes_run, source)
        assert report.models["no"].baseline.loss_per_contract.value == 0.5


@needs_public_data
def test_high_contradiction_miss_cost_reverses_published_ranking():
    process = run_cli("report", PREDICTIONS, "--json", "--miss-cost=contradiction=5")
    report = json.loads(process.stdout)
    losses = [
        result["baseline"]["loss_per_contract"]["value"] for result in report["models"].values()
    ]
    assert [round(loss, 3) for loss in losses[:2]] == [5.472, 5.602]
    assert report["recommendation"]["model"] == "jev"
    break_even = {point["label"]: point for point in report["recommendation"]["break_even"]}
    assert break_even["contradiction"]["miss_cost"] == pytest.approx(4.48, abs=0.005)
    assert break_even["contradiction"]["better_below"] == "gemini-flash-lite"


def test_printed_plan_names_unused_columns(load_data, tmp_path, capsys):
    model = make_constant_model("m", law="England", cap="no")
    run_baseline(load_data(), model, tmp_path / "run", quiet=False)
    plan_text = capsys.readouterr().err
    assert "the column 'Owner'" in plan_text
    assert "the column 'Notes'" in plan_text
