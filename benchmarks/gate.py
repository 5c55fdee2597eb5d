"""Measure how often `compare` passes a run that has no regression, and stops one that has."""

import tempfile
from pathlib import Path
from random import Random
from statistics import fmean

import paths  # noqa: F401 (makes `support` importable)
from reporting import format_measurement, print_table
from support.gate_cases import HARMFUL_CASES, HARMLESS_CASES, GateCase, compare_case
from support.rule_runs import THREE_REPEATS, WRONG

import contract_eval as ce

# Pairs of runs for a harmless case, by contract count. A harmful case has a fifth as many.
PAIR_COUNTS = {60: 200, 1000: 120}
# Pairs of runs for each kind of drop and each set of designs, by contract count.
DROP_PAIR_COUNTS = {1: 20, 2: 20, 3: 20, 6: 20, 12: 20, 30: 20, 60: 20, 200: 5, 1000: 2}
DROP_DESIGNS = ((ce.Baseline(),), THREE_REPEATS, (ce.Baseline(), ce.Stability()))
MAX_PASSING_DROP = 0.05 + 1e-9


def list_verdicts(case, directory, contract_count, pair_count):
    """Record `pair_count` pairs of runs of `case` in `directory`, and return their verdicts."""
    return [
        compare_case(case, directory, contract_count, seed).verdict for seed in range(pair_count)
    ]


def make_random_corruption(rate, label, get_unit):
    """Return a wrapper that gives `label` on a share `rate` of the units that `get_unit` names."""

    def wrap_rule(rule, seed):
        def choose_label(trial, hypothesis):
            is_corrupt = Random(f"{seed}/{get_unit(trial, hypothesis)}").random() < rate
            return label if is_corrupt else rule(trial, hypothesis)

        return choose_label

    return wrap_rule


# The model is right on about 77% of decisions, so a rate of 0.13 costs it 10 points.
DROP_CASES = {
    "unchanged": GateCase().new,
    "10 points, on random decisions": make_random_corruption(
        0.13, WRONG, lambda trial, hypothesis: (trial.contract, hypothesis)
    ),
    "30 points, on random decisions": make_random_corruption(
        0.39, WRONG, lambda trial, hypothesis: (trial.contract, hypothesis)
    ),
    "10 points, on whole contracts": make_random_corruption(
        0.13, WRONG, lambda trial, _: trial.contract
    ),
    "10% of replies invalid": make_random_corruption(0.1, None, lambda trial, _: trial.id),
}


def has_large_drop(pair):
    """Return whether the accuracy or the validity that `pair` shows fell by over 5 points."""
    drops = pair.old.accuracy - pair.new.accuracy, pair.old.validity - pair.new.validity
    return max(drops) > MAX_PASSING_DROP


def print_error_rates(directory):
    """Print how often the gate gives the expected verdict in each case."""
    rows = []
    for cases, expected, divisor, goal in (
        (HARMLESS_CASES, "passed", 1, 0.95),
        (HARMFUL_CASES, "failed", 5, 0.9),
    ):
        for case_name, case in cases.items():
            row = [case_name, expected]
            for contract_count, pair_count in PAIR_COUNTS.items():
                verdicts = list_verdicts(case, directory, contract_count, pair_count // divisor)
                rate = verdicts.count(expected) / len(verdicts)
                row.append(format_measurement(rate, ".1%", at_least=goal))
            rows.append(row)
    size_columns = [f"{contract_count:,} contracts" for contract_count in PAIR_COUNTS]
    columns = ["new run", "expected verdict", *size_columns]
    print_table("Correct verdicts of the regression gate, on 17 hypotheses", columns, rows)


def print_drops_by_size(directory):
    """Print how often each true drop passes, and how many observed drops of over 5 points do."""
    rows = []
    for contract_count, pair_count in DROP_PAIR_COUNTS.items():
        pairs_by_case = {
            case_name: [
                compare_case(
                    GateCase(new=wrap_rule, designs=designs), directory, contract_count, seed
                ).pairs[0]
                for designs in DROP_DESIGNS
                for seed in range(pair_count)
            ]
            for case_name, wrap_rule in DROP_CASES.items()
        }
        pass_rates = [fmean(pair.passed for pair in pairs) for pairs in pairs_by_case.values()]
        large_drops = [
            pair for pairs in pairs_by_case.values() for pair in pairs if has_large_drop(pair)
        ]
        rows.append(
            [
                contract_count,
                *(f"{rate:.0%}" for rate in pass_rates),
                len(large_drops),
                format_measurement(sum(pair.passed for pair in large_drops), "d", at_most=0),
            ]
        )
    columns = ["contracts", *DROP_CASES, "observed drops over 5 points", "of those, passed"]
    print_table("Share of pairs that pass, by true drop", columns, rows)


def main():
    """Print both tables."""
    with tempfile.TemporaryDirectory() as directory_name:
        print_drops_by_size(Path(directory_name))
        print_error_rates(Path(directory_name))


if __name__ == "__main__":
    main()
