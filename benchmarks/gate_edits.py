"""Measure the coverage and power of `compare`'s changes in accuracy, after an edit.

Each draw resamples the study's 123 contracts and replays recorded answers, so the true change of
every question is known. The old run is Jev, with a share of its answers taken from Flash-Lite at
random as repeat noise. Labels are sampled as a review of those two models would sample them.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

import paths
from reporting import format_measurement, print_table
from support.gate_edits import reword_hypothesis, sample_gold
from support.rule_runs import OTHER, WRONG, record_run

import contract_eval as ce
from contract_eval.analysis.inputs.analysis_input import load_analysis_input

DRAW_COUNT = 200
SAMPLE_SIZE = 300
# With "sampled and moved", the edited question's decisions that moved are labelled too.
LABEL_MODES = ("all", "sampled", "sampled and moved")
NOISE_RATE = 0.15  # the two models differ on 17% of decisions, so about 4% differ between repeats
MIN_COVERAGE = 0.92
# Questions on which Jev's accuracy leaves room for an effect are drawn as the edited one.
MAX_EDITED_ACCURACY = 0.78
TOLERANCE = 1e-9


class EditCase(NamedTuple):
    """The true changes in accuracy of the edited question and of one other, or a new model."""

    effect: float = 0.0
    side_effect: float = 0.0
    new_model: str | None = None


CASES = {
    "no effect": EditCase(),
    "+10 points": EditCase(0.1),
    "+20 points": EditCase(0.2),
    "+20, and -20 on another": EditCase(0.2, -0.2),
    "-20 points": EditCase(-0.2),
    "Flash-Lite in place of Jev": EditCase(new_model="gemini-flash-lite"),
    "Qwen 4B in place of Jev": EditCase(new_model="qwen4b"),
}


class Population:
    """The study's gold labels and baseline answers, by (contract, hypothesis)."""

    def __init__(self):
        analysis_input = load_analysis_input([paths.PREDICTIONS], labels=None, paper=False)
        self.contracts = analysis_input.data.contracts
        self.answers = {}
        for name, model in analysis_input.models.items():
            matrix = model.get_matrix("baseline")
            labels = [matrix.labels[code] if code >= 0 else None for code in matrix.answers.ravel()]
            self.answers[name] = dict(zip(matrix.list_decision_keys(), labels, strict=True))
        self.accuracies = {name: self._score_questions(name) for name in self.answers}
        self.old_accuracies = {
            hypothesis: (1 - NOISE_RATE) * accuracy
            + NOISE_RATE * self.accuracies["gemini-flash-lite"][hypothesis]
            for hypothesis, accuracy in self.accuracies["jev"].items()
        }

    def get_gold(self, decision):
        """Return the gold label of `decision`."""
        contract_id, hypothesis = decision
        return self.contracts[contract_id].gold[hypothesis]

    def is_contested(self, decision):
        """Return whether Jev and Flash-Lite answered `decision` differently."""
        return self.answers["jev"][decision] != self.answers["gemini-flash-lite"][decision]

    def draw_old_answer(self, decision, rng):
        """Draw Jev's answer or, with probability `NOISE_RATE`, Flash-Lite's."""
        return self.answers["gemini-flash-lite" if rng.random() < NOISE_RATE else "jev"][decision]

    def draw_new_answer(self, decision, effects, rng):
        """Draw an answer whose expected accuracy differs by `effects`, by hypothesis."""
        _, hypothesis = decision
        effect = effects.get(hypothesis, 0.0)
        accuracy = self.old_accuracies[hypothesis]
        gold = self.get_gold(decision)
        if effect > 0 and rng.random() < effect / (1 - accuracy):
            return gold
        if effect < 0 and rng.random() < -effect / accuracy:
            return OTHER if gold == WRONG else WRONG
        return self.draw_old_answer(decision, rng)

    def _score_questions(self, model_name):
        scores = defaultdict(list)
        for decision, answer in self.answers[model_name].items():
            scores[decision[1]].append(answer == self.get_gold(decision))
        return {hypothesis: fmean(values) for hypothesis, values in scores.items()}


def choose_effects(population, case, rng):
    """Return the edited question, another one, and the true change of every question."""
    accuracies = population.old_accuracies
    edited = rng.choice([id_ for id_ in accuracies if 0.2 < accuracies[id_] < MAX_EDITED_ACCURACY])
    other = rng.choice([id_ for id_ in accuracies if id_ != edited and accuracies[id_] > 0.2])
    if case.new_model:
        new_accuracies = population.accuracies[case.new_model]
        return edited, other, {id_: new_accuracies[id_] - accuracies[id_] for id_ in accuracies}
    effects = dict.fromkeys(accuracies, 0.0) | {edited: case.effect, other: case.side_effect}
    return edited, other, effects


def compare_draw(population, case, edited, effects, label_mode, rng, directory):
    """Record an old and a new run on resampled contracts, and return their `PairResult`."""
    source_ids = rng.choices(list(population.contracts), k=len(population.contracts))
    catalog = {id_: f"Hypothesis {id_}." for id_ in effects}
    contracts = (
        ce.Contract(str(index), f"Text {index}.", catalog, population.contracts[source_id].gold)
        for index, source_id in enumerate(source_ids)
    )
    data = ce.Dataset("resampled", tuple(contracts))

    sources = {
        (str(index), hypothesis): (source_id, hypothesis)
        for index, source_id in enumerate(source_ids)
        for hypothesis in catalog
    }
    old_answers = {key: population.draw_old_answer(source, rng) for key, source in sources.items()}
    if case.new_model:
        recorded_answers = population.answers[case.new_model]
        new_answers = {key: recorded_answers[source] for key, source in sources.items()}
    else:
        new_answers = {
            key: population.draw_new_answer(source, effects, rng) for key, source in sources.items()
        }

    if label_mode != "all":
        data = sample_gold(
            data,
            is_contested=lambda key: population.is_contested(sources[key]),
            label_count=SAMPLE_SIZE,
            seed=rng.getrandbits(32),
            run_directories=[directory / "old"],
        )
    if label_mode == "sampled and moved":
        for contract in data.contracts:
            key = contract.id, edited
            if old_answers[key] != new_answers[key]:
                contract.gold[edited] = population.get_gold(sources[key])
    new_data = data if case.new_model else reword_hypothesis(data, edited)
    old_run = record_answers(directory / "old", old_answers, data)
    return ce.compare(old_run, record_answers(directory / "new", new_answers, new_data)).pairs[0]


def record_answers(run_directory, answers, data):
    """Record a baseline of `answers`, which are by (contract, hypothesis)."""

    def get_label(trial, hypothesis):
        return answers[trial.contract, hypothesis]

    return record_run(run_directory, get_label, data, [ce.Baseline()])


def is_covered(estimate, true_value):
    """Return whether the interval of `estimate` contains `true_value`, or None without one."""
    if estimate.low is None:
        return None
    return estimate.low - TOLERANCE <= true_value <= estimate.high + TOLERANCE


def get_half_width(estimate):
    """Return half the width of the interval of `estimate`, or None without one."""
    return None if estimate.low is None else (estimate.high - estimate.low) / 2


def measure_case(population, case, label_mode, draw_count):
    """Return the mean of each measurement over `draw_count` draws of `case`, by name."""
    measurements = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory_name:
        for seed in range(draw_count):
            rng = Random(seed)
            edited, other, effects = choose_effects(population, case, rng)
            pair = compare_draw(
                population, case, edited, effects, label_mode, rng, Path(directory_name)
            )
            questions = {question.hypothesis: question for question in pair.questions}
            covered = {id_: is_covered(questions[id_].change, effects[id_]) for id_ in effects}
            change = pair.accuracy_change
            draw = {
                "overall coverage": is_covered(change, fmean(effects.values())),
                "edited coverage": covered[edited],
                "other coverage": covered[other],
                "question coverage": fmean(
                    value for value in covered.values() if value is not None
                ),
                "overall width": get_half_width(change),
                "edited width": get_half_width(questions[edited].change),
                "overall power": change.excludes_zero,
                "edited power": questions[edited].direction is not None,
                "other power": questions[other].direction is not None,
                "false side effect": any(
                    question.direction and not question.edits and not effects[id_]
                    for id_, question in questions.items()
                ),
                "passed": pair.verdict == "passed",
                "failed": pair.verdict == "failed",
            }
            for name, value in draw.items():
                if value is not None:  # a question with no sampled label has no interval
                    measurements[name].append(value)
    return {name: fmean(values) for name, values in measurements.items()}


def main():
    """Print the coverage of the intervals, and how often each change is found."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=DRAW_COUNT)
    draw_count = parser.parse_args().draws
    population = Population()
    coverage_names = ["overall coverage", "edited coverage", "other coverage", "question coverage"]
    width_names = ["overall width", "edited width"]
    rate_names = ["overall power", "edited power", "other power", "false side effect"]
    rate_names += ["passed", "failed"]
    coverage_rows = []
    power_rows = []
    for label_mode in LABEL_MODES:
        for case_name, case in CASES.items():
            means = measure_case(population, case, label_mode, draw_count)
            headings = [case_name, label_mode]
            coverages = [
                format_measurement(means[name], ".1%", at_least=MIN_COVERAGE)
                for name in coverage_names
            ]
            coverage_rows.append([*headings, *coverages])
            widths = [f"±{100 * means[name]:.1f}" for name in width_names]
            power_rows.append([*headings, *widths, *(f"{means[name]:.1%}" for name in rate_names)])
    headings = ["edit", "labels"]
    print_table(
        f"Coverage of the 95% intervals, in {draw_count} draws",
        [*headings, "overall", "edited question", "one other question", "mean of all questions"],
        coverage_rows,
    )
    print_table("Width in points, and power", [*headings, *width_names, *rate_names], power_rows)


if __name__ == "__main__":
    main()
