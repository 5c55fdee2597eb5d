"""Measure the recommendation: its choice, calibration and error rate, and its stability warning.

The optional argument scales the number of studies, as in `python benchmarks/recommendation.py 0.1`.
"""

import dataclasses
import itertools
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from paths import DATA_DIRECTORY
from reporting import format_measurement, print_table
from support.run_directories import INVALID, get_wrong_label, make_random_dataset, write_run
from support.studies import HYPOTHESIS_COUNT, write_study

import contract_eval as ce
from contract_eval.analysis.inputs.analysis_input import load_analysis_input
from contract_eval.analysis.inputs.answer_matrix import TrialColumns
from contract_eval.analysis.inputs.matrix_layout import NO_GOLD
from contract_eval.analysis.recommendation.ranking import compute_ranking_metrics
from contract_eval.analysis.recommendation.recommender import Recommender
from contract_eval.analysis.recommendation.selection import SUPPORT_PROBABILITY, SelectionRule
from contract_eval.analysis.results import Requirements
from contract_eval.designs import Baseline
from contract_eval.review.sampling import draw_order
from contract_eval.stats.stratified import Strata

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1
TEN_MODEL_PREDICTIONS = DATA_DIRECTORY / "study" / "ten-models" / "predictions.jsonl"
MARGIN = Requirements().margin
MIN_NAMED_SHARE = {12: None, 30: 0.45, 123: 0.9}  # by contract count
PROBABILITY_BIN_EDGES = (0.4, 0.6, 0.8, SUPPORT_PROBABILITY)
MIN_BIN_SIZE = 50  # studies
# True accuracies, from the cheapest model to the most expensive.
MARGIN_CASES = {
    "2, equal": [0.8, 0.8],
    "2, the cheaper just outside the margin": [0.779, 0.8],
    "2, the cheaper just inside the margin": [0.781, 0.8],
    "2, six points apart": [0.74, 0.8],
    "2, fifteen points apart": [0.65, 0.8],
    "10, nine just outside the margin": [0.779] * 9 + [0.8],
}
RIVAL_ACCURACY = 0.85


class Outcome(NamedTuple):
    """One study's recommended model, its probability, and whether it is the right choice."""

    model: str
    probability: float
    is_right: bool

    @property
    def is_supported(self):
        """Whether the report calls the choice supported."""
        return self.probability >= SUPPORT_PROBABILITY


def list_seeds(study_count):
    """Return the seeds of `study_count` studies, scaled by `SCALE`."""
    return range(round(SCALE * study_count))


def load_run(source):
    """Return the analysis input of `source`, under the default scoring rules."""
    return load_analysis_input([source], labels=None, paper=False)


def replace_baselines(analysis_input, matrices):
    """Return `analysis_input` with only the models of `matrices`, which become their baselines."""
    models = {}
    for name, matrix in matrices.items():
        model = analysis_input.models[name]
        answers = dataclasses.replace(model.designs[Baseline.name], matrix=matrix)
        models[name] = dataclasses.replace(model, designs={Baseline.name: answers})
    return dataclasses.replace(analysis_input, models=models)


def resample_contracts(analysis_input, names, contract_count, rng):
    """Return a study of the models `names`, on contracts that are drawn with replacement."""
    population_size = len(analysis_input.data.contracts)
    drawn_indexes = rng.integers(population_size, size=contract_count)
    rows = (drawn_indexes[:, None] * HYPOTHESIS_COUNT + np.arange(HYPOTHESIS_COUNT)).ravel()
    contract_index = np.repeat(np.arange(contract_count), HYPOTHESIS_COUNT)
    matrices = {}
    for name in names:
        matrix = analysis_input.models[name].get_matrix(Baseline.name)
        requests = matrix.request_index[drawn_indexes * HYPOTHESIS_COUNT, 0, 0]
        matrices[name] = dataclasses.replace(
            matrix,
            contracts=[f"draw {index}" for index in range(contract_count)],
            contract_index=contract_index,
            hypothesis_index=matrix.hypothesis_index[rows],
            gold=matrix.gold[rows],
            weight=matrix.weight[rows],
            answers=matrix.answers[rows],
            request_index=contract_index[:, None, None],
            trials=TrialColumns(*(column[requests] for column in matrix.trials)),
        )
    return replace_baselines(analysis_input, matrices)


def find_right_choice(accuracies, costs, margin=MARGIN):
    """Return the cheapest of the models in `accuracies` that is within `margin` of the best."""
    min_accuracy = max(accuracies.values()) - margin
    return min((name for name in accuracies if accuracies[name] >= min_accuracy), key=costs.get)


def evaluate_study(analysis_input, right_choice, margin=MARGIN):
    """Return the `Outcome` of one study."""
    rule = SelectionRule(compute_ranking_metrics(analysis_input), Requirements(margin=margin))
    if not rule.can_select:
        return Outcome(model="", probability=0, is_right=False)
    name, probability = next(iter(rule.compute_probabilities().items()))
    return Outcome(name, probability, is_right=name == right_choice)


def format_support(outcomes):
    """Return the shares of `outcomes` that are supported, and that are supported and wrong."""
    error_rate = fmean(outcome.is_supported and not outcome.is_right for outcome in outcomes)
    supported_share = fmean(outcome.is_supported for outcome in outcomes)
    return [f"{supported_share:.0%}", format_measurement(error_rate, ".1%", at_most=0.05)]


def list_calibration_rows(outcomes):
    """Return a row for each range of stated probability: studies, stated, right, and the gap."""
    bin_indexes = np.digitize([outcome.probability for outcome in outcomes], PROBABILITY_BIN_EDGES)
    rows = []
    for bin_index in range(len(PROBABILITY_BIN_EDGES) + 1):
        members = list(itertools.compress(outcomes, bin_indexes == bin_index))
        if len(members) >= MIN_BIN_SIZE:
            stated = fmean(outcome.probability for outcome in members)
            right = fmean(outcome.is_right for outcome in members)
            gap = format_measurement(100 * abs(stated - right), ".1f", at_most=10)
            rows.append([len(members), f"{stated:.0%}", f"{right:.0%}", gap])
    return rows


class RecordedStudy:
    """The ten recorded models, whose figures on all 123 contracts are taken as the truth."""

    def __init__(self):
        analysis_input = load_run(TEN_MODEL_PREDICTIONS)
        metrics = compute_ranking_metrics(analysis_input)
        self.analysis_input = replace_baselines(analysis_input, metrics.baselines)
        self.accuracies = {name: accuracy.value for name, accuracy in metrics.accuracy.items()}
        self.costs = {name: cost.value for name, cost in metrics.cost_per_contract.items()}

    def draw_problem(self, rng):
        """Return 2 to 10 of the models, a margin of 1 to 5 points, and the right choice."""
        names = rng.choice(list(self.accuracies), rng.integers(2, 11), replace=False).tolist()
        margin = rng.uniform(0.01, 0.05)
        accuracies = {name: self.accuracies[name] for name in names}
        return names, margin, find_right_choice(accuracies, self.costs, margin)


def benchmark_choice(study):
    """Print how often the right one of the ten models is named, and what the choice costs."""
    right_choice = find_right_choice(study.accuracies, study.costs)
    min_accuracy = max(study.accuracies.values()) - MARGIN
    rows = []
    for contract_count, min_share in MIN_NAMED_SHARE.items():
        outcomes = []
        for seed in list_seeds(500):
            rng = np.random.default_rng([contract_count, seed])
            sample = resample_contracts(study.analysis_input, study.costs, contract_count, rng)
            outcomes.append(evaluate_study(sample, right_choice))
        named_share = fmean(outcome.is_right for outcome in outcomes)
        names = [outcome.model for outcome in outcomes]
        rows.append(
            [
                contract_count,
                format_measurement(named_share, ".0%", at_least=min_share),
                f"{fmean(study.accuracies[name] < min_accuracy for name in names):.0%}",
                f"{1000 * fmean(study.costs[name] for name in names):.2f}",
            ]
        )
    columns = ["contracts", f"names {right_choice}", "names one beyond the margin", "USD per 1,000"]
    print_table("Resamples of the ten recorded models", columns, rows)


def print_calibration(heading, size_column, outcomes_by_size):
    """Print the calibration and the error rate of the outcomes at each sample size."""
    rows = [
        [size, *row]
        for size, outcomes in outcomes_by_size.items()
        for row in list_calibration_rows(outcomes)
    ]
    print_table(heading, [size_column, "studies", "stated", "right", "gap in points"], rows)
    rows = [[size, *format_support(outcomes)] for size, outcomes in outcomes_by_size.items()]
    print_table(heading, [size_column, "supported", "supported and wrong"], rows)


def benchmark_calibration(study):
    """Print the calibration over subsets of the ten models and margins, by contract count."""
    outcomes_by_size = {contract_count: [] for contract_count in (8, 12, 30, 123)}
    for contract_count, seed in itertools.product(outcomes_by_size, list_seeds(2000)):
        rng = np.random.default_rng([contract_count, seed, 1])
        names, margin, right_choice = study.draw_problem(rng)
        sample = resample_contracts(study.analysis_input, names, contract_count, rng)
        outcomes_by_size[contract_count].append(evaluate_study(sample, right_choice, margin))
    print_calibration("Subsets and margins", "contracts", outcomes_by_size)


def iter_label_samples(analysis_input, label_counts, seed):
    """Yield `analysis_input` under the first labels of a review, for each of `label_counts`."""
    matrices = {
        name: model.get_matrix(Baseline.name) for name, model in analysis_input.models.items()
    }
    keys = next(iter(matrices.values())).list_decision_keys()
    answers = np.array([matrix.answers[:, 0, 0] for matrix in matrices.values()])
    is_contested = (answers != answers[0]).any(axis=0)
    order = draw_order(dict(zip(keys, is_contested.tolist(), strict=True)), seed)
    row_by_key = {key: row for row, key in enumerate(keys)}
    ordered_rows = [row_by_key[entry.contract, entry.hypothesis] for entry in order.entries]
    stratum = is_contested.astype(int)
    for label_count in label_counts:
        rows = ordered_rows[:label_count]
        weights = np.zeros(len(keys))
        weights[rows] = (
            np.bincount(stratum)[stratum[rows]] / np.bincount(stratum[rows])[stratum[rows]]
        )
        labelled_matrices = {
            name: dataclasses.replace(
                matrix,
                gold=np.where(weights, matrix.gold, NO_GOLD),
                strata=Strata(stratum, weights),
            )
            for name, matrix in matrices.items()
        }
        yield replace_baselines(analysis_input, labelled_matrices)


def benchmark_label_calibration(study):
    """Print the calibration where the gold labels are a weighted sample from 123 contracts."""
    outcomes_by_size = {label_count: [] for label_count in (50, 150, 500)}
    for seed in list_seeds(2000):
        rng = np.random.default_rng([seed, 2])
        names, margin, right_choice = study.draw_problem(rng)
        contracts = resample_contracts(study.analysis_input, names, 123, rng)
        samples = iter_label_samples(contracts, outcomes_by_size, seed)
        for outcomes, sample in zip(outcomes_by_size.values(), samples, strict=True):
            outcomes.append(evaluate_study(sample, right_choice, margin))
    print_calibration("Subsets and margins, with sampled labels", "labels", outcomes_by_size)


def benchmark_margin_cases():
    """Print the error rate on synthetic models, with all gold labels and with a sample of them."""
    rows = []
    sizes = ((30, None), (123, None), (123, 300))
    for (case_name, accuracies), (contract_count, label_count) in itertools.product(
        MARGIN_CASES.items(), sizes
    ):
        accuracy_by_name = {f"m{index}": accuracy for index, accuracy in enumerate(accuracies)}
        costs = {name: index for index, name in enumerate(accuracy_by_name)}
        right_choice = find_right_choice(accuracy_by_name, costs)
        outcomes = []
        for seed in list_seeds(600 // len(accuracies)):
            with tempfile.TemporaryDirectory() as directory:
                run_directory = write_study(
                    Path(directory, "run"), accuracies, contract_count, seed, correlated_share=0.6
                )
                sample = load_run(run_directory)
                if label_count:
                    [sample] = iter_label_samples(sample, [label_count], seed)
            outcomes.append(evaluate_study(sample, right_choice))
        rows.append([case_name, contract_count, label_count or "all", *format_support(outcomes)])
    columns = ["models", "contracts", "labels", "supported", "supported and wrong"]
    print_table("Synthetic models", columns, rows)


def make_scripted_model(is_correct, cost, is_failed=None):
    """Return a model that follows `is_correct`, of shape (contracts, repeats, hypotheses).

    Its whole reply is invalid for each contract that `is_failed`.
    """

    def simulate_trial(trial, gold):
        contract_index = int(trial.contract)
        if is_failed is not None and is_failed[contract_index]:
            return INVALID | {"cost": cost}
        outcomes = zip(gold.items(), is_correct[contract_index, trial.repeat], strict=True)
        labels = {
            hypothesis: label if is_right else get_wrong_label(label)
            for (hypothesis, label), is_right in outcomes
        }
        return {"labels": labels, "cost": cost}

    return simulate_trial


def load_scripted_study(models, contract_count, hypothesis_count, repeats=1):
    """Return the analysis input of a baseline run of `models`."""
    data = make_random_dataset(contract_count, hypothesis_count)
    with tempfile.TemporaryDirectory() as directory:
        return load_run(
            write_run(Path(directory, "run"), data, models, [Baseline(repeats=repeats)])
        )


def benchmark_failed_replies():
    """Print the error rate where the cheaper model's whole replies fail at random.

    Its accuracy, with the failures, is just outside the margin or equal to its rival's.
    """
    rows = []
    cases = ((0.025, 0.021), (0.05, 0.021), (0.1, 0.021), (0.1, 0))
    for (failure_rate, deficit), contract_count in itertools.product(cases, (8, 12, 30, 60)):
        outcomes = []
        for seed in list_seeds(500):
            rng = np.random.default_rng([contract_count, seed])
            shape = (contract_count, 1, HYPOTHESIS_COUNT)
            rival_draws = rng.random(shape)
            draws = np.where(rng.random(shape) < 0.6, rival_draws, rng.random(shape))
            is_correct = draws < (RIVAL_ACCURACY - deficit) / (1 - failure_rate)
            is_failed = rng.random(contract_count) < failure_rate
            models = {
                "cheap": make_scripted_model(is_correct, cost=0.01, is_failed=is_failed),
                "rival": make_scripted_model(rival_draws < RIVAL_ACCURACY, cost=0.02),
            }
            sample = load_scripted_study(models, contract_count, HYPOTHESIS_COUNT)
            outcomes.append(evaluate_study(sample, "rival" if deficit > MARGIN else "cheap"))
        case_cells = [f"{failure_rate:.1%}", f"{100 * deficit:.1f}", contract_count]
        rows.append([*case_cells, *format_support(outcomes)])
    columns = ["replies failing", "points behind", "contracts", "supported", "supported and wrong"]
    print_table("Failed replies", columns, rows)


def simulate_unstable_model(rng, shared_draws, changed_share, cost):
    """Return a model that changes its answer to `changed_share` of the decisions, on average."""
    is_changed = rng.random(shared_draws.shape) < changed_share
    is_first_correct = shared_draws < RIVAL_ACCURACY
    return make_scripted_model(np.stack([is_first_correct, is_first_correct ^ is_changed], 1), cost)


def benchmark_stability_warning():
    """Print how often the warning is given.

    The share of the cheapest model's decisions that change is varied. For its rivals it is 10%.
    """
    rows = []
    sizes = ((30, 1), (12, 3), (123, 1), (30, 17))
    for (contract_count, hypothesis_count), model_count in itertools.product(sizes, (2, 5)):
        row = [contract_count, hypothesis_count, model_count]
        for changed_share in (0.1, 0.2, 0.4):
            warning_count = 0
            seeds = list_seeds(200)
            for seed in seeds:
                rng = np.random.default_rng([contract_count, seed])
                shared_draws = rng.random((contract_count, hypothesis_count))
                models = {
                    f"m{index}": simulate_unstable_model(rng, shared_draws, share, cost=index + 1)
                    for index, share in enumerate([changed_share] + [0.1] * (model_count - 1))
                }
                sample = load_scripted_study(models, contract_count, hypothesis_count, repeats=2)
                # With this margin the cheapest model is the choice, and every rival is close.
                requirements = Requirements(margin=0.5)
                recommender = Recommender(sample, compute_ranking_metrics(sample), requirements)
                warning_count += recommender.recommend(None).more_stable_model is not None
            goal = 0.05 if changed_share == 0.1 else None
            row.append(format_measurement(warning_count / len(seeds), ".1%", at_most=goal))
        rows.append(row)
    columns = ["contracts", "decisions each", "models", "10% (false alarm)", "20%", "40%"]
    print_table("Stability warning", columns, rows)


def benchmark_policy_recommendations():
    """Print how often voting or routing is recommended although it cannot help.

    The models differ only on decisions where each is right with independent probability 0.5.
    """
    rows = []
    for contract_count in (30, 123):
        has_false_positive = []
        for seed in list_seeds(100):
            with tempfile.TemporaryDirectory() as directory:
                run_directory = write_study(
                    Path(directory, "run"),
                    [0.9] * 10,
                    contract_count,
                    seed,
                    correlated_share=1,
                    random_share=0.25,
                )
                # With a reference model, most pairwise comparisons are skipped.
                policies = ce.analyze(run_directory, reference="m0").policies
            has_false_positive.append(
                any(policy.worthwhile for policy in policies if policy.kind != "defer")
            )
        rate = format_measurement(fmean(has_false_positive), ".0%", at_most=0.05)
        rows.append([contract_count, rate])
    columns = ["contracts", "voting or routing is recommended"]
    print_table("Ten equally accurate models", columns, rows)


if __name__ == "__main__":
    recorded_study = RecordedStudy()
    benchmark_choice(recorded_study)
    benchmark_calibration(recorded_study)
    benchmark_label_calibration(recorded_study)
    benchmark_margin_cases()
    benchmark_failed_replies()
    benchmark_stability_warning()
    benchmark_policy_recommendations()
