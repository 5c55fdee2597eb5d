"""`compare` on runs that were made with `from_run`, whose reused answers are no new evidence."""

import pytest
from support.gate_cases import get_check_verdicts
from support.rule_runs import RIGHT, WRONG, make_uniform_dataset

import contract_eval as ce

DATA = make_uniform_dataset(contract_count=6, hypothesis_count=4)


@pytest.fixture
def run_model(tmp_path):
    """Return a function that runs a model that is wrong on the contracts that it names."""

    def run_baseline(name, *, wrong_ids=(), repeats=1, from_run=None):
        def answer_request(request):
            label = WRONG if request.contract_id in wrong_ids else RIGHT
            return dict.fromkeys(request.requested, label)

        model = ce.FunctionModel(answer_request, version="1", name="m")
        designs = [ce.Baseline(repeats=repeats)]
        return ce.run(
            DATA, model, out=tmp_path / name, designs=designs, from_run=from_run, quiet=True
        )

    return run_baseline


def test_wholly_reused_run_is_no_evidence_of_stability(run_model):
    old_run = run_model("old", repeats=3)
    new_run = run_model("new", repeats=3, from_run=old_run.path)
    for result in (ce.compare(old_run, new_run), ce.compare(new_run, old_run)):
        [pair] = result.pairs
        assert get_check_verdicts(result) == {"fresh": "inconclusive"}
        assert pair.reused_count == 18
        assert pair.new.accuracy == 1
        assert pair.new.noise is None
        assert pair.accuracy_change.low is None
        assert "no noise" not in str(result)


def test_reused_answer_is_not_a_fresh_repeat(run_model):
    old_run = run_model("old")
    new_run = run_model("new", wrong_ids={"c1"}, repeats=2, from_run=old_run.path)
    [pair] = ce.compare(old_run, new_run).pairs
    assert pair.reused_count == 6
    assert pair.new.accuracy == ce.analyze(new_run).models["m"].baseline.accuracy.value == 11 / 12
    assert pair.new.noise is None
    assert pair.movement is None
    assert pair.difference == 1 / 6
    assert [change.new for change in pair.changes] == [{WRONG: 1}] * 4


def test_answers_reused_from_a_third_run_are_compared(run_model):
    first_run = run_model("first", repeats=3)
    second_run = run_model("second", wrong_ids={"c1", "c2"}, repeats=3)
    third_run = run_model("third", repeats=3, from_run=second_run.path)
    result = ce.compare(first_run, third_run)
    assert result.pairs[0].reused_count == 0
    assert result.verdict == "failed"


def test_model_is_paired_with_each_prompt_variant(tmp_path):
    prompts = {name: f"Give a {name} reading of the contract." for name in ("plain", "strict")}
    options = {"designs": ["baseline"], "quiet": True}
    old_run = ce.run(DATA, "sim/steady", out=tmp_path / "old", prompt=prompts["plain"], **options)
    new_run = ce.run(
        DATA, "sim/steady", out=tmp_path / "new", prompt=prompts, from_run=old_run, **options
    )
    plain, strict = ce.compare(old_run, new_run).pairs
    assert (plain.old.model, plain.new.model) == ("sim/steady", "sim/steady@plain")
    assert plain.reused_count == 6
    assert plain.passed
    assert (strict.old.model, strict.new.model) == ("sim/steady", "sim/steady@strict")
    assert strict.reused_count == 0
