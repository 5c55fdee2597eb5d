"""Contracts with the same text are one cluster, and only equal checklists are merged."""

from random import Random

import pytest
from support.run_directories import LABELS, make_mistaken_model, write_run

import contract_eval as ce

HYPOTHESES = {f"h{index}": f"Hypothesis {index}." for index in range(6)}
TEXT_COUNT = 7


def write_copies(run_directory, copy_count, designs=None):
    """Write a run in which every answer depends on the text alone. Copies are interleaved."""
    contracts = tuple(
        ce.Contract(
            str(index), f"Text {index % TEXT_COUNT}.", HYPOTHESES, dict.fromkeys(HYPOTHESES, "yes")
        )
        for index in range(TEXT_COUNT * copy_count)
    )

    def make_model(name):
        def is_wrong(trial, hypothesis):
            text_index = int(trial.contract) % TEXT_COUNT
            key = name, text_index, hypothesis, trial.condition, trial.repeat
            return Random(repr(key)).random() < 0.3

        return make_mistaken_model(is_wrong)

    dataset = ce.Dataset("copies", contracts, dict.fromkeys(LABELS, "A label."))
    return write_run(run_directory, dataset, {name: make_model(name) for name in "abc"}, designs)


def list_intervals(report):
    baseline = report.models["a"].baseline
    estimates = [
        baseline.accuracy,
        baseline.macro_f1,
        baseline.recall["yes"],
        baseline.by_hypothesis["h2"].accuracy,
        report.comparisons[0].difference,
        report.agreement[0].rate,
        *(policy.accuracy for policy in report.policies if policy.kind == "vote"),
    ]
    return [bound for estimate in estimates for bound in (estimate.low, estimate.high)]


def test_copies_do_not_narrow_intervals_or_lower_p_values(tmp_path):
    originals = ce.analyze(write_copies(tmp_path / "originals", 1))
    copies = ce.analyze(write_copies(tmp_path / "copies", 8))
    assert list_intervals(copies) == pytest.approx(list_intervals(originals))
    assert copies.comparisons[0].p == pytest.approx(originals.comparisons[0].p)
    assert copies.models["a"].baseline.correct == 8 * originals.models["a"].baseline.correct


@pytest.mark.parametrize("design", [ce.Stability(anchors="all"), ce.Grouping()], ids=repr)
def test_copies_are_permuted_together(tmp_path, design):
    def list_p_values(copy_count):
        run = write_copies(tmp_path / str(copy_count), copy_count, [design])
        changes = ce.analyze(run).models["a"].designs[design.name].changes
        return [change.test.p for change in changes.values() if change.test]

    p_values = list_p_values(1)
    assert min(p_values) < 1
    assert list_p_values(3) == pytest.approx(p_values)


def test_note_names_the_copies(tmp_path):
    text = " ".join(str(ce.analyze(write_copies(tmp_path, 2))).split())
    assert "14 contracts are identical copies of 7 texts ('0' and '7'; '1' and '8';" in text


def test_paper_mode_resamples_every_copy_and_says_so(tmp_path):
    report = ce.analyze(write_copies(tmp_path, 2), paper=True)
    assert report.comparisons[0].contracts == 14
    assert "too narrow" in next(note.text for note in report.notes if note.kind == "duplicates")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"guidance": "Ignore schedules."}, "the guidance of hypothesis 'h0' differs"),
        ({"options": ("no", "yes")}, "the order of the options of hypothesis 'h0' differs"),
        ({"rewording": "Other words."}, "the rewording of hypothesis 'h0' differs"),
    ],
)
def test_runs_with_differently_worded_checklists_are_not_merged(tmp_path, edit, message):
    def run_checklist(name, fields):
        entry = ce.PlaybookEntry(**{"options": ("yes", "no"), "rewording": "Words."} | fields)
        contract = ce.Contract("c", "Text.", {"h0": "A duty."}, playbook={"h0": entry})
        model = ce.FunctionModel(lambda _: {"h0": "yes"}, version="1", name="m")
        dataset = ce.Dataset("d", (contract,))
        return ce.run(dataset, [model], out=tmp_path / name, designs=["baseline"], quiet=True)

    with pytest.raises(ce.InputError, match=message):
        ce.analyze(run_checklist("old", {}), run_checklist("new", edit))
