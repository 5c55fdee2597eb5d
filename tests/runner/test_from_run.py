"""`from_run`: which answers a new run reuses, and what they cost."""

import itertools
import json
import os
import shutil
from pathlib import Path

import msgspec
import pytest
from support.input_errors import assert_input_error
from support.runs import CATALOG, make_dataset, make_model, read_journal, run_baseline
from support.scripted_server import make_chat_response, make_error_response, make_label_response

import contract_eval as ce
from contract_eval.store.tidy import decision_rows

LUNA = "openai/gpt-5.6-luna"
REQUEST_USD = 120e-6  # the scripted usage at the scripted prices


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def count_reused(run):
    return sum(attempt.reused and attempt.status != "error" for attempt in run.attempts())


def replace_contracts(data, **changes):
    contracts = (msgspec.structs.replace(contract, **changes) for contract in data.contracts)
    return ce.Dataset(data.name, tuple(contracts))


def test_only_new_requests_are_sent_and_the_old_run_is_unchanged(serve, tmp_path):
    server = serve()
    model = make_model(server, LUNA)
    old = run_baseline(make_dataset(3), model, tmp_path / "old", repeats=2)
    old_files = read_files(old.path)
    old_bodies = {request.body for request in server.requests}

    new = run_baseline(make_dataset(4), model, tmp_path / "new", from_run=old, repeats=3)

    new_bodies = [request.body for request in server.requests[6:]]
    assert len(new_bodies) == 3 + 3
    assert sum(body in old_bodies for body in new_bodies) == 3  # the third repeats
    assert new.complete
    assert read_files(old.path) == old_files
    reused = [line for line in read_journal(new) if line.pop("reused", False)]
    assert sorted(reused, key=str) == sorted(read_journal(old), key=str)
    assert sum(row["reused"] for row in decision_rows(new)) == 6 * len(CATALOG)
    exported = ce.export(new, out=tmp_path / "new.jsonl")
    assert sum(row["reused"] for row in decision_rows(exported)) == 6 * len(CATALOG)


def test_guidance_edit_resends_exactly_the_requests_whose_bytes_change(serve, tmp_path):
    server = serve()
    model = make_model(server, LUNA)
    options = {"designs": ["baseline", "stability"], "anchors": "all", "repeats": 1}
    data = make_dataset(2)
    edited = replace_contracts(data, playbook={"h2": ce.PlaybookEntry(guidance="Be strict.")})
    run_baseline(data, model, tmp_path / "old", **options)
    old_bodies = {request.body for request in server.requests}
    server.requests.clear()
    run_baseline(edited, model, tmp_path / "fresh", **options)
    changed_bodies = [request.body for request in server.requests if request.body not in old_bodies]
    server.requests.clear()

    new = run_baseline(edited, model, tmp_path / "new", from_run=tmp_path / "old", designs=None)

    assert sorted(request.body for request in server.requests) == sorted(changed_bodies)
    assert count_reused(new) == 4  # h1 and h3 asked alone, of two contracts
    assert new.complete


@pytest.mark.parametrize(
    ("model_options", "run_options"),
    [
        ({"temperature": 0.5}, {}),
        ({"max_output_tokens": 999}, {}),
        ({"extra_body": {"seed": 2}}, {}),
        ({"id": "openai/gpt-5.6-terra"}, {}),
        ({}, {"prompt": "Judge strictly."}),
        ({}, {"paper": True}),
    ],
    ids=str,
)
def test_changed_setting_is_sent_again(serve, tmp_path, model_options, run_options):
    server = serve()
    model = make_model(server, LUNA, name="m", reasoning="none")
    old = run_baseline(make_dataset(2), model, tmp_path / "old")
    changed_model = msgspec.structs.replace(model, **model_options)
    new = run_baseline(
        make_dataset(2), changed_model, tmp_path / "new", from_run=old, **run_options
    )
    assert len(server.requests) == 4
    assert count_reused(new) == 0


def test_answers_from_another_endpoint_of_a_resumed_run_are_not_reused(serve, tmp_path):
    first_server, second_server = serve(), serve()
    run_baseline(make_dataset(2), make_model(first_server, LUNA), tmp_path / "old")
    model = make_model(second_server, LUNA)
    old = run_baseline(make_dataset(5), model, tmp_path / "old")
    new = run_baseline(make_dataset(5), model, tmp_path / "new", from_run=old)
    assert {attempt.contract for attempt in new.attempts() if attempt.reused} == {"3", "4", "5"}
    assert len(second_server.requests) == 3 + 2


def test_run_without_digests_is_matched_by_its_stored_settings(serve, tmp_path):
    server = serve()
    old = run_baseline(make_dataset(2), make_model(server, LUNA), tmp_path / "old")
    manifest = json.loads((old.path / "study.json").read_text())
    del manifest["sittings"][0]["models"][LUNA]["digest"]
    (old.path / "study.json").write_text(json.dumps(manifest))
    for model, request_count in ((make_model(server, LUNA), 0), (make_model(serve(), LUNA), 2)):
        forecast = ce.dry_run(make_dataset(2), model, from_run=old.path)
        assert forecast.requests == request_count


def test_an_answer_is_reused_once_across_models_contracts_and_invocations(serve, tmp_path):
    server = serve()
    first, second = (make_model(server, LUNA, name=name) for name in ("first", "second"))
    data = make_dataset(1)
    old = run_baseline(data, first, tmp_path / "old")
    twins = tuple(msgspec.structs.replace(data.contracts[0], id=name) for name in ("a", "b"))
    twin_data = ce.Dataset("twins", twins)

    run_baseline(twin_data, second, tmp_path / "new", from_run=old, limit=1)
    assert len(server.requests) == 1  # neither a new name nor a new id changes the request
    new = run_baseline(twin_data, [first, second], tmp_path / "new", from_run=old)

    assert count_reused(new) == 1
    assert len(server.requests) == 1 + 3
    assert new.complete


def test_reused_trial_keeps_its_failures_cost_and_latency_outside_the_budget(serve, tmp_path):
    def respond(request):
        if request.index == 0:
            return make_error_response(503)
        return make_chat_response("?") if request.index == 1 else make_label_response(request)

    server = serve(respond)
    model = make_model(server, LUNA, max_output_tokens=20)
    old = run_baseline(make_dataset(60), model, tmp_path / "v1", concurrency=1)
    budget = 0.5 * 60 * REQUEST_USD

    same = run_baseline(make_dataset(60), model, tmp_path / "v2", from_run=old, budget=budget)
    old_result, same_result = (ce.analyze(run).models[LUNA] for run in (old, same))
    assert len(server.requests) == 61
    assert same_result.baseline == old_result.baseline
    assert same_result.failures == old_result.failures

    grown = run_baseline(make_dataset(62), model, tmp_path / "v3", from_run=same, budget=budget)
    assert grown.complete
    forecast = ce.dry_run(make_dataset(62), model, out=grown.path, budget=budget)
    assert forecast.spent == pytest.approx(2 * REQUEST_USD)
    assert forecast.chain_spent == pytest.approx(62 * REQUEST_USD)
    assert forecast.models[LUNA].reused_from_run == 60


def test_new_run_resumes_after_the_old_one_is_moved_or_deleted(serve, tmp_path):
    server = serve()
    model = make_model(server, LUNA)
    old_path, new_path = tmp_path / "old", tmp_path / "new"
    run_baseline(make_dataset(3), model, old_path)
    unlabelled_data = replace_contracts(make_dataset(5), gold={})
    run_baseline(unlabelled_data, model, new_path, from_run=old_path, limit=2)

    moved_path = old_path.rename(tmp_path / "moved")
    run_baseline(unlabelled_data, model, new_path, from_run=moved_path, limit=3)
    assert len(server.requests) == 3
    shutil.rmtree(moved_path)
    partly_labelled_data = replace_contracts(unlabelled_data, gold={"h1": "entailment"})
    new = run_baseline(partly_labelled_data, model, new_path, from_run=moved_path, designs=None)

    assert len(server.requests) == 5
    assert [ancestor.spent_usd for ancestor in new.manifest.ancestors] == [
        pytest.approx(3 * REQUEST_USD)
    ]
    assert sum(row["gold"] is not None for row in decision_rows(new)) == 3 * 3 + 2


def test_labels_stay_in_a_new_run_that_has_no_answer_yet(serve, tmp_path):
    model = make_model(serve(), LUNA)
    old = run_baseline(make_dataset(2), model, tmp_path / "old")
    unlabelled_data = replace_contracts(make_dataset(2), gold={})
    rejected_model = make_model(serve(lambda request: make_error_response(401)), LUNA)
    failed = run_baseline(unlabelled_data, rejected_model, tmp_path / "new", from_run=old)
    assert failed.pending == 2
    shutil.rmtree(old.path)
    new = run_baseline(unlabelled_data, model, failed.path)
    assert all(row["gold"] for row in decision_rows(new))


class SimulatedKill(BaseException):
    pass


def test_interruption_before_any_rename_gives_the_same_run(serve, tmp_path, monkeypatch):
    server = serve()
    model = make_model(server, LUNA)
    old = run_baseline(make_dataset(3), model, tmp_path / "old")
    expected = run_baseline(make_dataset(3), model, tmp_path / "expected", from_run=old)
    original_replace = os.replace

    for kill_step in itertools.count(1):
        steps = itertools.count(1)

        def replace_or_kill(*arguments, steps=steps, kill_step=kill_step):
            if next(steps) == kill_step:
                raise SimulatedKill
            original_replace(*arguments)

        output_directory = tmp_path / f"new-{kill_step}"
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_or_kill)
            try:
                run_baseline(make_dataset(3), model, output_directory, from_run=old)
            except SimulatedKill:
                pass
            else:
                break
        new = run_baseline(make_dataset(3), model, output_directory, from_run=old)
        assert read_journal(new) == read_journal(expected)
        assert new.manifest == expected.manifest
    assert kill_step > 2
    assert len(server.requests) == 3


def test_function_model_is_reused_only_with_the_same_version_code_and_contract_id(tmp_path):
    def answer_yes(request):
        return dict.fromkeys(request.requested, "entailment")

    def answer_no(request):
        return dict.fromkeys(request.requested, "contradiction")

    def count_requests(function, version, data):
        model = ce.FunctionModel(function, version=version, name="mine")
        return ce.dry_run(data, model, from_run=tmp_path / "old").requests

    data = make_dataset(1)
    run_baseline(data, ce.FunctionModel(answer_yes, version="1", name="mine"), tmp_path / "old")
    assert count_requests(answer_yes, "1", data) == 0
    assert count_requests(answer_yes, "2", data) == 1
    assert count_requests(answer_no, "1", data) == 1
    assert count_requests(answer_yes, "1", replace_contracts(data, id="renamed")) == 1


def test_panel_survives_added_contracts(serve, tmp_path):
    server = serve()
    model = make_model(server, LUNA)
    old = run_baseline(make_dataset(6), model, tmp_path / "old", designs=["stability"], panel=2)
    forecast = ce.dry_run(make_dataset(40), model, out=tmp_path / "new", from_run=old)
    assert forecast.requests == 0
    assert forecast.models[LUNA].reused == len(server.requests)
    assert not (tmp_path / "new").exists()


def test_released_run_supplies_its_answers_and_weighted_labels(tmp_path):
    stored = shutil.copytree(Path(__file__).parents[1] / "package" / "format-2", tmp_path / "old")
    data = ce.load_dataset(stored / "unlabelled.jsonl")
    models = ["sim/jev", "sim/fickle"]
    new = ce.run(data, models, out=tmp_path / "new", from_run=stored / "labelled", quiet=True)
    assert all(attempt.reused for attempt in new.attempts())
    old_report, new_report = ce.analyze(stored / "labelled"), ce.analyze(new)
    for name in models:
        assert new_report.models[name].baseline == old_report.models[name].baseline


def test_invalid_parent_is_rejected_before_anything_is_sent(serve, tmp_path):
    server = serve()
    model = make_model(server, LUNA)
    data = make_dataset(1)
    old = run_baseline(data, model, tmp_path / "old")
    other = run_baseline(data, model, tmp_path / "other")
    predictions_path = ce.export(old, out=tmp_path / "predictions.jsonl")
    for from_run, output_directory, fragment in (
        (old, old.path, "choose a new output directory"),
        (old, other.path, "was not started from"),
        (predictions_path, tmp_path / "new", "record no requests"),
        (tmp_path / "absent", tmp_path / "new", "pass a directory that `run` wrote"),
    ):
        with assert_input_error(fragment):
            run_baseline(make_dataset(2), model, output_directory, from_run=from_run)
    with assert_input_error("add --from RUN"):
        run_baseline(data, model, tmp_path / "new", keep_labels="h1")
    assert len(server.requests) == 2
    assert not (tmp_path / "new").exists()
