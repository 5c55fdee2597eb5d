"""The holdout: which contracts it has, and that no reader shows them by default."""

import csv
import hashlib
from contextlib import nullcontext

import pytest
from msgspec.structs import replace
from support.input_errors import assert_input_error
from support.runs import make_dataset, make_model, run_baseline
from support.scripted_server import make_chat_response, make_label_response

import contract_eval as ce
from contract_eval.runner import executor
from contract_eval.store.splits import is_held_out
from contract_eval.store.tidy import decision_rows

LUNA = "openai/gpt-5.6-luna"
FRACTION = 0.4
DATA = make_dataset(12)
HELD_OUT_IDS = {
    contract.id for contract in DATA.contracts if is_held_out(contract.sha256, FRACTION)
}
HELD_OUT_TEXTS = {contract.text for contract in DATA.contracts if contract.id in HELD_OUT_IDS}


def fail_on_holdout(request):
    if request.user_message["contract"] in HELD_OUT_TEXTS:
        return make_chat_response("UNREADABLE")
    return make_label_response(request)


def list_contracts(source, **options):
    return {row["contract"] for row in decision_rows(source, **options)}


@pytest.fixture
def model(serve):
    return make_model(serve(fail_on_holdout), LUNA)


def test_holdout_has_about_its_fraction_and_contains_smaller_ones():
    hashes = [hashlib.sha256(str(number).encode()).hexdigest() for number in range(5000)]
    small, large = ({sha for sha in hashes if is_held_out(sha, size)} for size in (0.1, 0.3))
    assert len(large) == pytest.approx(1500, abs=100)
    assert small < large


def test_holdout_is_sent_and_paid_for_but_hidden_until_requested(model, tmp_path, capsys):
    options = {"designs": ["baseline", "stability"], "repeats": 1, "quiet": False}
    run = run_baseline(DATA, model, tmp_path / "run", holdout=FRACTION, **options)
    assert f"{len(HELD_OUT_IDS)} of 12 contracts" in capsys.readouterr().err
    assert run.complete
    assert 0 < len(HELD_OUT_IDS) < 12

    report = ce.analyze(run)
    result = report.models[LUNA]
    assert result.baseline.accuracy.value == pytest.approx(1 / 3)
    assert result.complete
    assert not result.failures
    assert "UNREADABLE" not in report.write_html(tmp_path / "page.html").read_text("utf-8")
    assert ce.analyze(run, split="holdout").models[LUNA].baseline.accuracy.value == 0
    assert result.cost.usd == pytest.approx(sum(attempt.cost for attempt in run.attempts()))

    all_ids = list_contracts(run, split="all")
    assert list_contracts(run) == all_ids - HELD_OUT_IDS
    assert list_contracts(ce.export(run, out=tmp_path / "dev.jsonl")) == all_ids - HELD_OUT_IDS
    assert list_contracts(ce.export(run, out=tmp_path / "h.jsonl", split="holdout")) == HELD_OUT_IDS


def test_progress_and_review_sheet_omit_the_holdout(model, tmp_path, monkeypatch):
    displayed_runners = []

    def record_runners(runners, *, quiet):
        displayed_runners.extend(runners)
        return nullcontext()

    monkeypatch.setattr(executor, "display_model_progress", record_runners)
    contracts = (replace(contract, gold={}) for contract in DATA.contracts)
    data = ce.Dataset("unlabelled", tuple(contracts))
    run = run_baseline(data, model, tmp_path, holdout=FRACTION)

    assert displayed_runners[0].progress.answer_count == 12
    assert displayed_runners[0].progress.invalid_count == 0
    with run.review_sheet.open(encoding="utf-8-sig") as sheet:
        sheet_ids = {row["contract"] for row in csv.DictReader(sheet)}
    assert sheet_ids == {contract.id for contract in DATA.contracts} - HELD_OUT_IDS


def test_holdout_applies_to_other_sources_that_are_read_with_it(model, tmp_path):
    run = run_baseline(DATA, model, tmp_path / "run", holdout=FRACTION)
    other_model = ce.Model(LUNA, name="other", base_url=model.base_url)
    other_run = run_baseline(DATA, other_model, tmp_path / "other")
    assert not ce.analyze(other_run, run).models["other"].failures


def test_label_file_may_name_hidden_contracts(model, tmp_path):
    run = run_baseline(DATA, model, tmp_path / "run", holdout=FRACTION)
    labels_path = tmp_path / "labels.csv"
    rows = (f"{contract.id},h2,entailment\n" for contract in DATA.contracts)
    labels_path.write_text("contract,hypothesis,label\n" + "".join(rows))
    result = ce.analyze(run, labels=labels_path).models[LUNA]
    assert result.baseline.accuracy.value == pytest.approx(2 / 3)
    exported = ce.export(run, out=tmp_path / "dev.jsonl", labels=labels_path)
    assert not list_contracts(exported) & HELD_OUT_IDS


def test_holdout_persists_through_resume_growth_and_from_run(model, tmp_path):
    run_baseline(make_dataset(6), model, tmp_path / "old", holdout=FRACTION)
    old = run_baseline(DATA, model, tmp_path / "old")
    new = run_baseline(DATA, model, tmp_path / "new", from_run=old)
    assert list_contracts(new, split="holdout") == HELD_OUT_IDS
    with pytest.raises(ce.ResumeError, match=r"holdout changed from 0\.4 to 0\.1"):
        run_baseline(DATA, model, new.path, holdout=0.1)
    notes = ce.dry_run(DATA, model, from_run=new, holdout=0.8).notes
    assert any("Held out now, but visible in" in note for note in notes)


def test_split_without_planned_trials_reports_no_scores(model, tmp_path):
    dev_first = sorted(DATA.contracts, key=lambda contract: contract.id in HELD_OUT_IDS)
    data = ce.Dataset("dev first", tuple(dev_first))
    run = run_baseline(data, model, tmp_path, holdout=FRACTION, limit=2)
    report = ce.analyze(run, split="holdout")
    assert report.models[LUNA].baseline is None
    assert report.write_html(tmp_path / "holdout.html").exists()


def test_invalid_holdout_or_split_is_rejected(model, tmp_path):
    for fraction in (1, 30, -0.1, float("nan"), "0.3"):
        with assert_input_error("holdout must be at least 0 and below 1"):
            ce.dry_run(DATA, model, holdout=fraction)
    with assert_input_error("sets aside every contract"):
        ce.dry_run(DATA, model, holdout=0.9999)
    run = run_baseline(make_dataset(1), model, tmp_path)
    with assert_input_error("no contract is held out"):
        ce.analyze(run, split="holdout")
    with assert_input_error("unknown split 'test'"):
        ce.analyze(run, split="test")
