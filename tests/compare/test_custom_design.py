"""`compare` on a custom design."""

from support.rule_runs import RIGHT, make_uniform_dataset

import contract_eval as ce


class DistractorDesign:
    name = "distractor"
    layout = "checklist"
    reading = ce.Reading()

    def plan(self, data, stored):
        return ce.Plan({contract.id: () for contract in data.contracts}, repeats=1)

    def trials(self, plan, contract, catalog):
        variant = ce.Variant(hypotheses=lambda _: {"extra": "The term is ten years."})
        requested = ("extra", *catalog)
        yield ce.Trial(
            self.name, contract, requested, requested, "c", 0, counted=catalog, variant=variant
        )


def test_hypothesis_outside_the_checklist_is_not_left_out(tmp_path):
    model = ce.FunctionModel(lambda request: dict.fromkeys(request.requested, RIGHT), version="1")
    data = make_uniform_dataset(contract_count=3, hypothesis_count=2)
    runs = [
        ce.run(data, model, out=tmp_path / side, designs=[DistractorDesign()], quiet=True)
        for side in ("old", "new")
    ]
    [pair] = ce.compare(*runs).pairs
    assert pair.decisions == 6
    assert pair.left_out == 0
    assert pair.passed
