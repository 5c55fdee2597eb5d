"""Labels keep their meaning and their weights in every command and every run directory."""

import dataclasses

import numpy as np
import pytest
from support.sheets import QUESTIONS, Sheet, Study, get_true_label, make_text

import contract_eval as ce
from contract_eval.analysis.inputs.analysis_input import load_analysis_input
from contract_eval.analysis.inputs.answer_matrix import INVALID
from contract_eval.analysis.metrics.scores import compute_accuracy
from contract_eval.cli import main
from contract_eval.data.label_matching import MismatchReason
from contract_eval.review.service import ReviewService
from contract_eval.review.sheet_export import export_review
from contract_eval.review.sheet_import import import_review
from contract_eval.stats.paired import compute_difference
from contract_eval.store.annotation_log import (
    Annotation,
    append_annotations,
    read_annotations,
    read_notes,
)
from contract_eval.store.label_transfer import plan_label_transfer
from contract_eval.store.source_loader import open_source

LABEL_COUNT = 120


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path, contract_count=80)


@pytest.fixture
def first_run(study):
    return study.run("first")


def get_accuracy(run, **options):
    return ce.analyze(run, **options).models["b"].baseline.accuracy


@pytest.mark.parametrize("is_trimmed", [False, True], ids=["whole_sheet", "filled_rows_only"])
def test_sheet_gives_one_accuracy_in_all_five_commands(study, first_run, tmp_path, is_trimmed):
    export_review(ReviewService(first_run.path), tmp_path / "export.csv")
    sheet = Sheet(tmp_path / "export.csv").fill(LABEL_COUNT)
    path = sheet.save(tmp_path / "filled.csv", sheet.rows[: LABEL_COUNT if is_trimmed else None])
    expected_accuracy = get_accuracy(first_run, labels=path)
    unweighted_accuracy = (
        ce.analyze(first_run, labels=path).models["b"].baseline.correct / LABEL_COUNT
    )
    assert expected_accuracy.value > unweighted_accuracy + 0.05

    def run_edited(name, labels=None, **options):
        data = study.load(guidance="Read the annex too.", labels=labels)
        return study.run(name, models="bc", data=data, **options)

    edited_run = run_edited("edited")
    comparison = ce.compare(f"{first_run.path}#b", f"{edited_run.path}#b", labels=path)
    accuracies = {
        "compare, old": comparison.pairs[0].old.accuracy,
        "compare, new": comparison.pairs[0].new.accuracy,
        "report --labels": get_accuracy(edited_run, labels=path).value,
        "run --labels": get_accuracy(run_edited("labelled", labels=path)).value,
    }
    for run in (edited_run, first_run):
        assert main(["review", str(run.path), "--import", str(path)]) == 0
        accuracies[f"review {run.path.name} --import"] = get_accuracy(run).value
    accuracies["run --from"] = get_accuracy(run_edited("next", from_run=first_run.path)).value
    same_run = study.run("first", data=study.load(labels=path))
    accuracies["run --labels, same directory"] = get_accuracy(same_run).value
    assert accuracies == pytest.approx(dict.fromkeys(accuracies, expected_accuracy.value))
    for run_name in ("edited", "labelled", "next"):
        assert "sampled" in [note.kind for note in ce.analyze(tmp_path / run_name).notes]


def test_parts_of_a_sheet_are_one_sample_and_the_review_continues(study, first_run, tmp_path):
    sheet = Sheet(first_run.review_sheet).fill(LABEL_COUNT)
    expected_accuracy = get_accuracy(first_run, labels=sheet.save(tmp_path / "whole.csv"))
    run = study.run("second", models="bc")
    service = ReviewService(run.path)
    import_review(service, sheet.save(tmp_path / "late.csv", sheet.rows[60:LABEL_COUNT]))
    import_review(service, sheet.save(tmp_path / "early.csv", sheet.rows[:60]))
    assert get_accuracy(run).value == pytest.approx(expected_accuracy.value)

    def label_next(count):
        service.record_annotations(
            [
                Annotation(*key, "Jo", 1, get_true_label(make_text(key[0][1:]), QUESTIONS[key[1]]))
                for key in service.list_pending("Jo")[:count]
            ]
        )
        return get_accuracy(run)

    partial_accuracy = label_next(60)
    true_accuracy = label_next(None)
    assert ce.analyze(run).data.labelled == 480
    assert partial_accuracy.value == pytest.approx(true_accuracy.value, abs=0.03)


def test_difference_allows_for_disagreements_outside_a_trimmed_sheet(study, first_run, tmp_path):
    sheet = Sheet(first_run.review_sheet).fill(LABEL_COUNT)
    path = sheet.save(tmp_path / "filled.csv", sheet.rows[:LABEL_COUNT])
    run = study.run("second", models="bc")
    matrix = load_analysis_input([run], labels=path, paper=False).models["b"].get_matrix("baseline")
    # A model that answers every listed decision alike, and every other one differently.
    other_answers = np.where(matrix.is_labelled[:, None, None], matrix.answers, INVALID)
    other_matrix = dataclasses.replace(matrix, answers=other_answers)
    accuracy = compute_accuracy(matrix)
    difference = compute_difference(accuracy, compute_accuracy(other_matrix))
    assert difference.value == 0
    assert difference.standard_error > 1.1 * compute_difference(accuracy, accuracy).standard_error


def test_rows_picked_from_a_sheet_are_no_sample_in_another_run(study, first_run, tmp_path):
    sheet = Sheet(first_run.review_sheet).fill(200)
    picked_rows = [row for row in sheet.rows[:200] if row["label"] != "entailment"]
    path = sheet.save(tmp_path / "picked.csv", picked_rows)
    report = ce.analyze(study.run("second", models="bc"), labels=path)
    assert "not_representative" in [note.kind for note in report.notes]


def test_reworded_question_leaves_a_fair_sample_of_the_others(study, first_run, tmp_path):
    path = Sheet(first_run.review_sheet).fill(LABEL_COUNT).save(tmp_path / "filled.csv")
    run = study.run("second", data=study.load(QUESTIONS | {"h2": "Reworded."}))
    notes = {note.kind: note.text for note in ce.analyze(run, labels=path).notes}
    assert "No label stands for the other 80" in notes["sampled"]
    assert "the wording of 'h2' changed" in notes["labels_left_behind"]


def test_transfer_follows_text_and_wording_and_reports_the_rest(tmp_path):
    study = Study(tmp_path, contract_count=3)
    old_run = study.run("old")
    service = ReviewService(old_run.path)
    service.record_annotations(
        [Annotation(*key, "Jo", 1, "entailment", note=key[1]) for key in service.order]
    )
    (tmp_path / "contracts" / "c0.txt").rename(tmp_path / "contracts" / "renamed.txt")
    (tmp_path / "contracts" / "c1.txt").write_text("Amended.")
    questions = {"q1": QUESTIONS["h1"], "h2": "Reworded.", "h3": "Also reworded."}
    new_run = study.run("new", data=study.load(questions, guidance="New guidance."))

    transfer = plan_label_transfer(old_run, new_run.manifest.data, keep_labels=["h2"])
    assert transfer.carried_count == 4
    assert transfer.left_behind == [
        (MismatchReason.CONTRACT_CHANGED, "c1", 6),
        *((MismatchReason.QUESTION_ABSENT, name, 2) for name in ("h4", "h5", "h6")),
        (MismatchReason.QUESTION_REWORDED, "h3", 2),
    ]
    transfer.write(new_run.path)
    assert read_notes(new_run.path)["renamed", "q1"] == "Jo: h1"

    ReviewService(new_run.path).record_annotations([Annotation("c2", "h2", "jo", 2)])
    transfer.write(new_run.path)
    expected_keys = {("renamed", "q1"), ("renamed", "h2"), ("c2", "q1")}
    assert read_annotations(new_run.path).keys() == expected_keys
    assert open_source(new_run).manifest.data.contracts["c2"].gold == {"q1": "entailment"}
    with pytest.raises(ce.InputError, match="--keep-labels 'h9'"):
        plan_label_transfer(old_run, new_run.manifest.data, keep_labels=["h9"])


def test_sheet_and_order_omit_the_holdout_until_it_is_requested(study, tmp_path):
    run = study.run("run", holdout=0.3)
    dev_ids = open_source(run).manifest.data.contracts.keys()
    sheet = Sheet(run.review_sheet).fill(LABEL_COUNT)
    assert {row["contract"] for row in sheet.rows} == dev_ids
    service = ReviewService(run.path)
    import_review(service, sheet.save(tmp_path / "filled.csv"))
    assert {entry.contract for entry in service.sampling_order.entries} == dev_ids
    dev_accuracy = get_accuracy(run)

    holdout_order = ReviewService(run.path, split="holdout").order
    assert len(holdout_order) == 480 - len(sheet.rows)
    assert dev_ids.isdisjoint(contract_id for contract_id, _ in holdout_order)
    assert ReviewService(run.path).order == service.order
    assert get_accuracy(run) == dev_accuracy


def test_report_counts_the_gold_labels_that_a_file_overrides(study, first_run, tmp_path):
    sheet = Sheet(first_run.review_sheet).fill(10)
    import_review(ReviewService(first_run.path), sheet.save(tmp_path / "filled.csv"))
    for row in sheet.fill(20).rows[:3]:
        row["label"] = "entailment" if row["label"] != "entailment" else "contradiction"
    assert ce.analyze(first_run, labels=sheet.save(tmp_path / "new.csv")).data.overridden == 3


@pytest.fixture
def reworded_run(study, first_run, tmp_path):
    """Label `first_run`, and return a run from it that leaves the labels of "h1" behind."""
    export_review(ReviewService(first_run.path), tmp_path / "export.csv")
    sheet = Sheet(tmp_path / "export.csv").fill(LABEL_COUNT)
    import_review(ReviewService(first_run.path), sheet.save(tmp_path / "filled.csv", sheet.rows))
    data = study.load(QUESTIONS | {"h1": "Another question."})
    return study.run("reworded", data=data, from_run=first_run.path)


def test_reverted_wording_gets_its_labels_and_weights_back(study, first_run, reworded_run):
    transfer = plan_label_transfer(reworded_run, first_run.manifest.data)
    assert transfer.carried_count + transfer.ancestor_counts[first_run.path] == LABEL_COUNT
    assert f"carried over from {first_run.path}" in transfer.describe()[1]

    reverted_run = study.run("reverted", from_run=reworded_run.path)
    assert get_accuracy(reverted_run).value == pytest.approx(get_accuracy(first_run).value)


def test_keep_labels_does_not_reach_a_wording_before_the_old_run(study, reworded_run):
    data = study.load(QUESTIONS | {"h1": "Another question, corrected."})
    run = study.run("corrected", data=data, from_run=reworded_run.path, keep_labels=["h1"])
    assert "h1" not in {hypothesis_id for _, hypothesis_id in read_annotations(run.path)}


def test_plan_says_when_keep_labels_has_no_effect(reworded_run):
    transfer = plan_label_transfer(reworded_run, reworded_run.manifest.data, ["h1"])
    assert "--keep-labels h1 has no effect" in transfer.describe()[-1]


def test_ancestor_does_not_restore_a_withdrawn_label(study, reworded_run):
    key, by_reviewer = next(iter(read_annotations(reworded_run.path).items()))
    [annotation] = by_reviewer.values()
    withdrawal = Annotation(*key, annotation.reviewer, timestamp=annotation.timestamp + 1)
    append_annotations(reworded_run.path, [withdrawal])
    annotations = read_annotations(study.run("reverted", from_run=reworded_run.path).path)
    assert key not in annotations
    assert len(annotations) == LABEL_COUNT - 1
