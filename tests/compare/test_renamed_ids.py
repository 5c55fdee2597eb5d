"""`compare` matches contracts by text and questions by wording, whatever their ids."""

import pytest
from support.sheets import (
    QUESTIONS,
    Sheet,
    Study,
    get_true_label,
    make_model,
    make_text,
    write_rows,
)

import contract_eval as ce
from contract_eval.review.service import ReviewService
from contract_eval.review.sheet_export import export_review
from contract_eval.review.sheet_import import import_review

CONTRACT_COUNT = 30
WORDINGS = list(QUESTIONS.values())
REVERSED_QUESTIONS = dict(zip(QUESTIONS, reversed(WORDINGS), strict=True))
PREFIXED_QUESTIONS = {f"new-{id_}": wording for id_, wording in QUESTIONS.items()}


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path, CONTRACT_COUNT)


@pytest.fixture
def labelled_run(study, tmp_path):
    run = study.run("old")
    export_review(ReviewService(run.path), tmp_path / "export.csv")
    sheet = Sheet(tmp_path / "export.csv").fill(60)
    import_review(ReviewService(run.path), sheet.save(tmp_path / "filled.csv", sheet.rows))
    return run


def swap_contract_files(study):
    for index in range(CONTRACT_COUNT):
        path = study.directory / "contracts" / f"c{index}.txt"
        path.write_text(make_text(CONTRACT_COUNT - 1 - index))


@pytest.mark.parametrize("questions", [REVERSED_QUESTIONS, PREFIXED_QUESTIONS])
@pytest.mark.parametrize("inherits_labels", [False, True])
def test_new_ids_change_no_decision_or_weight(study, labelled_run, questions, inherits_labels):
    swap_contract_files(study)
    from_run = labelled_run.path if inherits_labels else None
    new_run = study.run("new", data=study.load(questions), from_run=from_run)

    result = ce.compare(labelled_run.path, new_run.path)

    assert result.verdict == "passed"
    report = ce.analyze(labelled_run.path)
    for pair in result.pairs:
        expected_accuracy = report.models[pair.old.model].baseline.accuracy.value
        assert pair.old.accuracy == pair.new.accuracy == pytest.approx(expected_accuracy)
        assert pair.decisions == CONTRACT_COUNT * len(QUESTIONS)
        assert (pair.changes, pair.edits) == ([], {})
        assert {question.hypothesis for question in pair.questions} == set(questions)


def test_label_file_uses_the_new_ids_on_both_sides(study, tmp_path):
    old_run = study.run("old", models="c")
    new_run = study.run("new", models="c", data=study.load(REVERSED_QUESTIONS))
    rows = [
        [f"c{index}", "h1", get_true_label(contract.text, WORDINGS[-1])]
        for index, contract in enumerate(study.load().contracts)
    ]
    labels_path = write_rows(tmp_path / "labels.csv", [["contract", "hypothesis", "label"], *rows])

    [pair] = ce.compare(old_run, new_run, labels=labels_path).pairs

    assert [question.hypothesis for question in pair.questions if question.label_count] == ["h1"]


def test_removed_question_is_not_paired_with_the_one_that_took_its_id(study, labelled_run):
    questions = dict(zip(QUESTIONS, WORDINGS[1:], strict=False))
    new_run = study.run("new", data=study.load(questions), from_run=labelled_run.path)
    pair = ce.compare(labelled_run.path, new_run.path).pairs[0]
    assert (pair.dropped, pair.changes, pair.verdict) == (("h1 (old)",), [], "failed")


def test_anchors_follow_their_questions(tmp_path):
    study = Study(tmp_path, contract_count=3)
    designs = [ce.Stability(panel="all", anchors="all", repeats=1)]

    def run_stability(name, questions):
        data = study.load(questions)
        return ce.run(data, make_model("c"), out=tmp_path / name, designs=designs)

    runs = run_stability("old", QUESTIONS), run_stability("new", REVERSED_QUESTIONS)
    [pair] = ce.compare(*runs).pairs
    assert (pair.decisions, pair.changes) == (3 * len(QUESTIONS), [])


def test_error_names_the_model_that_the_new_run_lacks(study):
    runs = study.run("old", models="abc"), study.run("new", models="bc")
    with pytest.raises(ce.InputError, match=r"new lacks 'a', .*old#b"):
        ce.compare(*runs)
