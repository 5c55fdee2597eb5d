"""A user-defined design is run, validated and analyzed like a built-in one."""

import pytest
from hypothesis import given, strategies as st
from support.runs import GOLD, make_dataset, read_journal, run_baseline

import contract_eval as ce
from contract_eval.store.tidy import decision_rows

REQUESTED_IDS = st.lists(st.sampled_from(list(GOLD)), min_size=1, unique=True).map(tuple)


class CustomDesign:
    """A design whose requests come from `list_requests(catalog)`.

    That function returns tuples of a condition, the requested ids and further `Trial` fields.
    """

    name = "custom"
    layout = "checklist"

    def __init__(self, list_requests, repeats=1, reading=None):
        self._list_requests = list_requests
        self._repeats = repeats
        if reading:
            self.reading = reading

    def plan(self, data, stored):
        return ce.Plan({contract.id: () for contract in data.contracts}, self._repeats)

    def trials(self, plan, contract, catalog):
        for repeat in range(plan.repeats):
            for condition, ids, fields in self._list_requests(catalog):
                yield ce.Trial(self.name, contract, ids, ids, condition, repeat, **fields)


def list_both_orders(catalog):
    return [("forward", catalog, {}), ("backward", catalog[::-1], {})]


def predict_with_position_bias(request):
    """Answer the first hypothesis correctly, and others "contradiction", which is right for h2."""
    labels = dict.fromkeys(request.requested, "contradiction")
    first_id = request.requested[0]
    return ce.FunctionReply(labels | {first_id: GOLD[first_id]}, cost=0.5)


POSITION_BIASED_MODEL = ce.FunctionModel(predict_with_position_bias, name="m", version="1")


def run_design(design, run_directory, *, contract_count=3, model=POSITION_BIASED_MODEL):
    return run_baseline(make_dataset(contract_count), model, run_directory, designs=[design])


def summarize_design(run):
    return ce.analyze(run).models["m"].designs["custom"]


def test_conditions_and_contrasts_are_analyzed_from_run_directory_alone(tmp_path):
    run_design(CustomDesign(list_both_orders, repeats=2), tmp_path, contract_count=8)
    report = ce.analyze(tmp_path)
    summary = report.models["m"].designs["custom"]

    forward = summary.conditions["forward"]
    assert forward.accuracy.value == 2 / 3
    assert forward.cost_per_contract.value == 0.5
    assert [recall.value for recall in forward.recall.values()] == [1, 1, 0]
    assert forward.macro_f1.value == pytest.approx((1 + 2 / 3 + 0) / 3)
    assert forward.repeat_disagreement.changed == 0

    change = summary.changes["forward-backward"]
    assert change.pairs == 48
    assert change.regressions == 16
    assert change.corrections == 16
    assert change.beyond_noise is True
    assert change.latency_difference.value is not None
    assert "forward→backward" in report.text(full=True)


def test_reading_selects_contrasts_and_control_allows_test_with_one_repeat(tmp_path):
    def list_requests(catalog):
        return [*list_both_orders(catalog), ("again", catalog, {"counted": catalog})]

    reading = ce.Reading(
        conditions={"forward": "as written"}, contrasts=(("forward", "backward"),), control="again"
    )
    run_design(CustomDesign(list_requests, reading=reading), tmp_path, contract_count=8)
    summary = summarize_design(tmp_path)
    assert summary.conditions["forward"].description == "as written"
    assert list(summary.changes) == ["forward-backward"]
    assert summary.changes["forward-backward"].beyond_noise is True


@given(st.lists(st.tuples(st.sampled_from("xyz"), REQUESTED_IDS), min_size=1, max_size=5))
def test_ragged_and_overlapping_requests_are_all_scored(tmp_path_factory, requests):
    def list_requests(catalog):
        return [(condition, ids, {"part": part}) for part, (condition, ids) in enumerate(requests)]

    run = run_design(CustomDesign(list_requests), tmp_path_factory.mktemp("run"), contract_count=2)
    for condition, result in summarize_design(run).conditions.items():
        id_lists = [ids for request_condition, ids in requests if request_condition == condition]
        correct_count = sum(len({ids[0], "h2"} & set(ids)) for ids in id_lists)
        assert result.accuracy.value == pytest.approx(correct_count / sum(map(len, id_lists)))
        assert result.coverage.value == 1
        assert result.requests == 2 * len(id_lists)
        assert result.cost_per_contract.value == pytest.approx(0.5 * len(id_lists))


def test_pending_trials_are_not_scored(tmp_path):
    def fail_on_first_contract(request):
        assert request.contract_id != "1"
        return GOLD

    model = ce.FunctionModel(fail_on_first_contract, name="m", version="1")
    run = run_design(CustomDesign(list_both_orders), tmp_path, contract_count=4, model=model)
    assert run.pending == 2
    condition = summarize_design(run).conditions["backward"]
    assert condition.judgments == 12
    assert condition.scored == 9
    assert condition.accuracy.value == 1


@pytest.mark.parametrize("selection", [slice(None, None, -1), slice(2)], ids=["reversed", "subset"])
def test_resume_fails_if_request_changed(tmp_path, selection):
    run_design(CustomDesign(lambda ids: [("c", ids, {})]), tmp_path)
    with pytest.raises(ce.ResumeError, match=r"custom/1//c/0/0.*request changed"):
        run_design(CustomDesign(lambda ids: [("c", ids[selection], {})]), tmp_path)


@pytest.mark.parametrize(
    ("list_requests", "message"),
    [
        (lambda ids: [("c", ids, {}), ("c", ids[:1], {})], "yielded twice"),
        (lambda ids: [("c", ("h9",), {})], "unknown hypothesis"),
        (lambda ids: [("c", (), {})], "must request ids"),
    ],
)
def test_invalid_trials_are_rejected_before_sending(tmp_path, list_requests, message):
    with pytest.raises(ce.InputError, match=message):
        run_design(CustomDesign(list_requests), tmp_path)
    assert not (tmp_path / "attempts.jsonl").exists()


def test_concurrent_and_sequential_trials_are_all_sent(tmp_path):
    def list_requests(catalog):
        return [("c", catalog, {"part": part, "together": part > 0}) for part in range(3)]

    run = run_design(CustomDesign(list_requests), tmp_path)
    assert run.complete
    assert len(read_journal(run)) == 9


def test_resume_extends_stored_plan_and_never_shrinks_it(tmp_path):
    run_design(CustomDesign(list_both_orders), tmp_path, contract_count=2)
    run = run_design(CustomDesign(list_both_orders, repeats=2), tmp_path, contract_count=3)
    assert run.complete
    assert len(read_journal(run)) == 12
    assert run_design(CustomDesign(list_both_orders), tmp_path, contract_count=1).complete
    assert ce.analyze(run).models["m"].progress.planned == 12


def test_overlapping_requests_are_not_counted_as_repeats(tmp_path):
    def list_requests(catalog):
        return [
            ("all", catalog, {}),
            ("window", catalog[::2], {}),
            ("window", catalog[::-1], {"part": 1}),
        ]

    run = run_design(CustomDesign(list_requests, repeats=2), tmp_path, contract_count=4)
    summary = summarize_design(run)
    assert summary.repeats == 2
    window = summary.conditions["window"]
    assert window.judgments == 40
    assert window.repeat_disagreement.pairs == 20
    assert window.repeat_disagreement.changed == 0
    change = summary.changes["all-window"]
    assert change.pairs == 40
    assert change.changed == 16


def test_variant_adds_distractor_that_export_marks_as_not_counted(tmp_path):
    requests = []

    def record_request(request):
        requests.append(request)
        return dict.fromkeys(request.requested, "entailment")

    variant = ce.Variant(hypotheses=lambda contract: {"z": "The moon is cheese."})
    design = CustomDesign(lambda ids: [("c", ["z", *ids], {"variant": variant, "counted": ids})])
    model = ce.FunctionModel(record_request, version="1")
    run = run_design(design, tmp_path, contract_count=1, model=model)
    assert list(requests[0].hypotheses) == ["z", "h1", "h2", "h3"]
    assert [row["counted"] for row in decision_rows(run)] == [False, True, True, True]


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        (ce.Reading(contrasts=(("forward", "backwrad"),)), "no condition 'backwrad'"),
        (ce.Reading(control="backward"), "control must send the same requests as 'forward'"),
    ],
)
def test_reading_inconsistent_with_trials_is_rejected(tmp_path, reading, message):
    with pytest.raises(ce.InputError, match=message):
        run_design(CustomDesign(list_both_orders, reading=reading), tmp_path)
