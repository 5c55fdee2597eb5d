"""Pairs of an old run and a new one whose true difference is known, for testing the gate.

A wrapper is a function `(rule, seed) -> rule` that turns a noisy model into one side's model.
"""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

from msgspec.structs import replace
from support.gate_edits import reword_hypothesis
from support.rule_runs import (
    RIGHT,
    THREE_REPEATS,
    WRONG,
    make_noisy_rule,
    make_uniform_dataset,
    record_run,
)

import contract_eval as ce

HYPOTHESIS_COUNT = 17
NOISY_HYPOTHESES = {f"h{index}" for index in range(8)}


class GateCase(NamedTuple):
    """`old` and `new` are each side's wrapper, and `new_data` transforms the new side's dataset."""

    old: Callable = lambda rule, seed: rule
    new: Callable = lambda rule, seed: rule
    noise: float = 0.5
    designs: tuple = THREE_REPEATS
    labelled: bool = True
    new_data: Callable = lambda data: data


def override_labels(override):
    """Return a wrapper that gives `override(trial, hypothesis)` wherever that is a label."""

    def wrap_rule(rule, seed):
        return lambda trial, hypothesis: override(trial, hypothesis) or rule(trial, hypothesis)

    return wrap_rule


def corrupt_replies(label):
    """Return a wrapper that gives `label` throughout one of three repeats, on 30% of contracts."""

    def wrap_rule(rule, seed):
        def choose_label(trial, hypothesis):
            rng = Random(f"{seed}/{trial.contract}")
            is_corrupt = rng.random() < 0.3 and rng.randrange(3) == trial.repeat
            return label if is_corrupt else rule(trial, hypothesis)

        return choose_label

    return wrap_rule


def make_deterministic_except(*wrong_decisions):
    """Return a wrapper that is right outside `NOISY_HYPOTHESES`, except on `wrong_decisions`."""

    def choose_label(trial, hypothesis):
        if hypothesis in NOISY_HYPOTHESES:
            return None
        return WRONG if (trial.contract, hypothesis) in wrong_decisions else RIGHT

    return override_labels(choose_label)


WRONG_ON_ONE = override_labels(lambda trial, hypothesis: WRONG if hypothesis == "h3" else None)
HARMLESS_CASES = {
    "unchanged, low noise": GateCase(noise=0.02),
    "unchanged, noisy": GateCase(),
    "unchanged, one repeat": GateCase(designs=(ce.Baseline(),)),
    "unchanged, the default designs": GateCase(designs=(ce.Baseline(), ce.Stability())),
    "unchanged, no labels": GateCase(labelled=False),
    "unchanged, some invalid replies": GateCase(corrupt_replies(None), corrupt_replies(None)),
    "one hypothesis is corrected": GateCase(old=WRONG_ON_ONE),
    "corrupt replies end": GateCase(old=corrupt_replies(WRONG)),
}
HARMFUL_CASES = {
    "one wrong reply in three on 30% of contracts": GateCase(
        new=corrupt_replies(WRONG), noise=0.02
    ),
    "one invalid reply in three on 30% of contracts": GateCase(
        new=corrupt_replies(None), noise=0.02
    ),
    "4 regressions in one hypothesis": GateCase(
        old=make_deterministic_except(),
        new=make_deterministic_except(*((f"c{index}", "h9") for index in range(4))),
    ),
    "4 regressions in four hypotheses": GateCase(
        old=make_deterministic_except(),
        new=make_deterministic_except(*((f"c{index}", f"h{9 + index}") for index in range(4))),
    ),
    "a hypothesis is reworded and always wrong": GateCase(
        new=WRONG_ON_ONE, new_data=reword_hypothesis
    ),
    "only 2 contracts are shared": GateCase(
        new_data=lambda data: replace(data, contracts=data.contracts[:2])
    ),
}


def compare_case(case, directory, contract_count, seed):
    """Record both sides of `case` under `directory`, and return the result of `compare`."""

    def record_side(side, wrap_rule, data):
        side_seed = f"{seed}/{side}"
        rule = wrap_rule(make_noisy_rule(case.noise, seed, side_seed), side_seed)
        return record_run(directory / side, rule, data, case.designs)

    data = make_uniform_dataset(contract_count, HYPOTHESIS_COUNT, case.labelled)
    old_run = record_side("old", case.old, data)
    new_run = record_side("new", case.new, case.new_data(data))
    return ce.compare(old_run, new_run)


def is_gate_passed(case, directory, contract_count, seed):
    return compare_case(case, directory, contract_count, seed).passed


def get_check_verdicts(result):
    """Return the verdict of each check of the first pair of `result`, by the check's name."""
    return {check.name: check.verdict for check in result.pairs[0].checks}
