"""`compare` after an edit: each question's change in accuracy, under full and sampled labels."""

from random import Random

import pytest
from msgspec.structs import replace
from support.gate_cases import get_check_verdicts
from support.gate_edits import map_gold, reword_hypothesis, sample_gold
from support.rule_runs import OTHER, RIGHT, WRONG, make_uniform_dataset, record_run

import contract_eval as ce
from contract_eval.store.run_directory import write_manifest
from contract_eval.store.splits import is_held_out

DATA = make_uniform_dataset(contract_count=60)


def make_rule(**wrong_counts):
    """Return a rule that is wrong on the first `wrong_counts[hypothesis]` contracts."""

    def get_label(trial, hypothesis_id):
        return WRONG if int(trial.contract[1:]) < wrong_counts.get(hypothesis_id, 0) else RIGHT

    return get_label


@pytest.fixture
def record_edit(tmp_path):
    """Return a function that records a run, and another in which "h3" is reworded."""

    def record_runs(old_rule, new_rule, old_data=DATA, new_data=None):
        new_data = reword_hypothesis(new_data or old_data)
        return (
            record_run(tmp_path / "old", old_rule, old_data, [ce.Baseline()]),
            record_run(tmp_path / "new", new_rule, new_data, [ce.Baseline()]),
        )

    return record_runs


def get_questions(result):
    return {question.hypothesis: question for question in result.pairs[0].questions}


def test_outputs_lead_with_the_edited_question_and_its_side_effect(record_edit, tmp_path):
    result = ce.compare(*record_edit(make_rule(h3=30, h1=3), make_rule(h3=6, h5=15)))
    edited, side_effect, insignificant, *_ = result.pairs[0].questions
    assert (edited.hypothesis, edited.edits, edited.direction) == ("h3", ("wording",), "better")
    assert (edited.old_accuracy, edited.new_accuracy) == (0.5, 0.9)
    assert 0.2 < edited.change.low < 0.4 < edited.change.high < 0.6
    assert (side_effect.hypothesis, side_effect.edits, side_effect.direction) == ("h5", (), "worse")
    assert (insignificant.hypothesis, insignificant.direction) == ("h1", None)
    assert result.pairs[0].accuracy_change.value == pytest.approx(12 / 480)

    assert get_check_verdicts(result)["questions"] == "failed"
    text = str(result)
    assert text.index("Edited h3 (wording): +40.0 points [") < text.index("ok    accuracy")
    assert "unedited questions: h5 got worse" in text
    assert "| `h3` | 60 | 50.0% | 90.0% | +40.0 |" in result.markdown()
    page = result.write_html(tmp_path / "gate.html").read_text("utf-8")
    assert page.index("Change in accuracy by question") < page.index("Changed decisions")


def test_edited_question_is_a_separate_family_in_the_holm_correction(record_edit):
    questions = get_questions(ce.compare(*record_edit(make_rule(h3=7, h5=7), make_rule())))
    assert questions["h3"].change == questions["h5"].change
    assert questions["h5"].p_value == pytest.approx(7 * questions["h3"].p_value)
    assert questions["h3"].direction == "better"
    assert questions["h5"].direction is None


def test_edit_that_degrades_its_question_fails_although_accuracy_rose(record_edit):
    result = ce.compare(*record_edit(make_rule(h1=20), make_rule(h3=7)))
    assert result.pairs[0].accuracy_change.value > 0
    assert get_check_verdicts(result)["questions"] == "failed"


def test_guidance_edit_is_marked(record_edit):
    old_run, _ = record_edit(make_rule(), make_rule())
    new_run = record_run(old_run.path.with_name("new"), make_rule(), DATA, [ce.Baseline()])
    data = new_run.manifest.data
    data.playbooks = [{"h2": ce.PlaybookEntry(guidance="Ignore the recitals.")}]
    for contract in data.contracts.values():
        contract.playbook = 0
    write_manifest(new_run.path, new_run.manifest)
    assert ce.compare(old_run, new_run.path).pairs[0].edits == {"h2": ("guidance",)}


def test_negated_question_has_separate_gold_labels_on_each_side(record_edit):
    def get_new_label(trial, hypothesis_id):
        return WRONG if hypothesis_id == "h3" and trial.contract != "c0" else RIGHT

    negated_data = map_gold(DATA, lambda decision, label: WRONG if decision[1] == "h3" else label)
    result = ce.compare(*record_edit(make_rule(), get_new_label, new_data=negated_data))
    question = get_questions(result)["h3"]
    assert question.old_accuracy == 1
    assert question.new_accuracy == 59 / 60
    [change] = result.pairs[0].changes
    assert (change.kind, change.contract, change.gold) == ("regressed", "c0", WRONG)


def test_reworded_question_without_gold_on_both_sides_is_inconclusive(record_edit, tmp_path):
    unlabelled_data = map_gold(DATA, lambda decision, label: None if decision[1] == "h3" else label)
    result = ce.compare(*record_edit(make_rule(h3=30), make_rule(), new_data=unlabelled_data))
    assert result.verdict == "inconclusive"
    assert result.pairs[0].unmatched == {"h3": 60}
    assert "Edited, with no gold labels to compare: h3." in str(result)
    assert "--keep-labels" in str(result)

    labels_path = tmp_path / "labels.csv"
    rows = [f"c{index},h3,{RIGHT}" for index in range(60)]
    labels_path.write_text("\n".join(["contract,hypothesis,label", *rows]))
    runs = record_edit(make_rule(h3=30), make_rule(), old_data=unlabelled_data)
    assert get_questions(ce.compare(*runs, labels=labels_path))["h3"].change.value == 0.5


@pytest.fixture
def sampled_data(tmp_path):
    """Return `DATA` with 150 labels, which oversample the first 20 contracts."""
    directories = [tmp_path / "old", tmp_path / "new"]
    return sample_gold(DATA, lambda decision: int(decision[0][1:]) < 20, 150, 0, directories)


def test_sampled_labels_give_the_accuracies_of_the_report(record_edit, sampled_data):
    runs = record_edit(make_rule(h3=30, h1=9), make_rule(h3=6, h1=8), sampled_data)
    result = ce.compare(*runs)
    old_report, new_report = (ce.analyze(run).models["m"] for run in runs)
    assert result.pairs[0].old.accuracy == old_report.baseline.accuracy.value
    assert result.pairs[0].new.accuracy == new_report.baseline.accuracy.value
    for hypothesis_id, question in get_questions(result).items():
        assert (
            question.old_accuracy == old_report.baseline.by_hypothesis[hypothesis_id].accuracy.value
        )
        assert (
            question.new_accuracy == new_report.baseline.by_hypothesis[hypothesis_id].accuracy.value
        )


def test_unchanged_unlabelled_answers_narrow_the_interval(record_edit, sampled_data):
    rules = make_rule(h3=30), make_rule()
    sampled_change = get_questions(ce.compare(*record_edit(*rules, sampled_data)))["h1"].change
    full_change = get_questions(ce.compare(*record_edit(*rules)))["h1"].change
    assert (sampled_change.low, sampled_change.high) == (full_change.low, full_change.high)


def test_question_change_cannot_exceed_the_share_of_answers_that_moved(record_edit, sampled_data):
    """The sample has no label for any decision of "h3" that was already right."""
    unchanged_ids = {
        contract.id for contract in sampled_data.contracts if "h3" not in contract.gold
    }
    unchanged_ids = sorted(unchanged_ids)[:24]

    def get_old_label(trial, hypothesis_id):
        return WRONG if hypothesis_id == "h3" and trial.contract not in unchanged_ids else RIGHT

    runs = record_edit(get_old_label, make_rule(), sampled_data)
    result = ce.compare(*runs)
    question = get_questions(result)["h3"]
    assert (question.old_accuracy, question.new_accuracy) == (0, 1)
    assert "the nearest possible" in " ".join(str(result).split())
    assert question.change.value == pytest.approx(36 / 60)
    assert question.change.low < 36 / 60 < question.change.high < 0.8
    assert question.direction == "better"


def test_labelling_the_moved_decisions_settles_an_edit(record_edit, tmp_path):
    directories = [tmp_path / "old", tmp_path / "new"]
    data = sample_gold(DATA, lambda decision: decision[0] < "c2", 60, 0, directories)
    runs = record_edit(make_rule(h3=16), make_rule(), data)
    result = ce.compare(*runs)
    assert get_questions(result)["h3"].direction is None
    label_count = result.pairs[0].labels_needed
    assert f"its moved decisions needs {label_count} more labels" in " ".join(str(result).split())
    labels_path = tmp_path / "labels.csv"
    rows = [f"{change.contract},h3,{RIGHT}" for change in result.pairs[0].changes]
    labels_path.write_text("\n".join(["contract,hypothesis,label", *rows]))
    question = get_questions(ce.compare(*runs, labels=labels_path))["h3"]
    assert question.direction == "better"
    assert 0 < question.change.low < 16 / 60 < question.change.high


def test_improvement_in_a_label_sample_passes_and_counts_the_rest(record_edit, sampled_data):
    runs = record_edit(make_rule(h3=30), make_rule(), sampled_data)
    result = ce.compare(*runs)
    unlabelled_count = sum("h3" not in contract.gold for contract in sampled_data.contracts[:30])
    assert result.verdict == "passed"
    assert result.pairs[0].labels_needed == unlabelled_count > 0
    assert f"{unlabelled_count} more labels" in " ".join(str(result).split())
    assert ce.compare(*reversed(runs)).verdict == "failed"


def test_unlabelled_changes_are_inconclusive_until_they_are_labelled(tmp_path):
    data = make_uniform_dataset(labelled=False)
    runs = (
        record_run(tmp_path / "old", make_rule(h3=4), data),
        record_run(tmp_path / "new", make_rule(), data),
    )
    result = ce.compare(*runs)
    assert result.verdict == "inconclusive"
    assert "needs 4 labels" in repr(result)

    labels_path = tmp_path / "labels.csv"
    rows = [f"{change.contract},{change.hypothesis},{RIGHT}" for change in result.pairs[0].changes]
    labels_path.write_text("\n".join(["contract,hypothesis,label", *rows]))
    assert ce.compare(*runs, labels=labels_path).verdict == "passed"


def test_gain_on_labels_without_a_sampling_design_is_inconclusive(record_edit):
    rng = Random(0)
    data = map_gold(DATA, lambda _, label: label if rng.random() < 0.5 else None)
    result = ce.compare(*record_edit(make_rule(h3=30), make_rule(), data))
    assert result.pairs[0].accuracy_change.low > 0
    assert result.verdict == "inconclusive"


def test_every_output_counts_the_overridden_labels(record_edit, tmp_path):
    labels_path = tmp_path / "labels.csv"
    rows = [f"c0,h0,{OTHER}", f"c1,h0,{OTHER}", f"c2,h0,{RIGHT}"]
    labels_path.write_text("\n".join(["contract,hypothesis,label", *rows]))
    runs = record_edit(make_rule(), make_rule())
    result = ce.compare(*runs, labels=labels_path)
    page = result.write_html(tmp_path / "gate.html").read_text("utf-8")
    for output in (str(result), result.markdown(), result.junit(), page):
        assert "2 gold labels were overridden" in output
    assert "overridden" not in str(ce.compare(*runs))


def test_holdout_of_either_run_is_hidden_until_it_is_requested(record_edit):
    old_run, new_run = record_edit(make_rule(h3=60), make_rule())
    write_manifest(new_run.path, replace(new_run.manifest, holdout=0.3))

    def collect_changed_contracts(split):
        [pair] = ce.compare(old_run.path, new_run.path, split=split).pairs
        assert pair.questions[0].label_count == len(pair.changes)
        return {change.contract for change in pair.changes}

    dev_contracts = collect_changed_contracts(None)
    held_out_contracts = collect_changed_contracts("holdout")
    assert 5 < len(held_out_contracts) < 30
    assert dev_contracts == collect_changed_contracts("all") - held_out_contracts


def test_equal_dev_labels_let_new_holdout_labels_score_both_sides(record_edit):
    held_out_ids = {contract.id for contract in DATA.contracts if is_held_out(contract.sha256, 0.3)}
    dev_data = map_gold(DATA, lambda key, label: None if key[0] in held_out_ids else label)
    old_run, new_run = record_edit(make_rule(h3=60), make_rule(), dev_data, DATA)
    write_manifest(new_run.path, replace(new_run.manifest, holdout=0.3))
    question = get_questions(ce.compare(old_run.path, new_run.path, split="holdout"))["h3"]
    assert question.label_count == len(held_out_ids)
    assert question.change.value == 1
