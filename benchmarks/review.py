"""Measure the coverage and power of a review's sampled labels.

Reviews are simulated on runs whose gold labels are known.
"""

import tempfile
from itertools import combinations
from pathlib import Path
from statistics import fmean

from paths import PREDICTIONS
from reporting import format_measurement, print_table
from support.reviews import ReviewReplay
from support.studies import write_study

from contract_eval.analysis.metrics.scores import compute_accuracy
from contract_eval.stats.paired import compute_difference

SAMPLE_COUNT = 300
LABEL_COUNTS = (50, 150, 500)
RECORDED_PAIR = ["jev", "gemini-flash-lite"]
TEN_MODEL_ACCURACIES = [0.72, *[0.77, 0.8, 0.83] * 3]
MIN_POWER = {(2, 150): 0.85}  # by model count and label count


def compute_accuracies(matrices):
    """Return the accuracy of each of the answer `matrices`."""
    return [compute_accuracy(matrix) for matrix in matrices]


def compute_pairwise_differences(accuracies):
    """Return the second minus the first of each pair of `accuracies`."""
    return [compute_difference(first, second) for first, second in combinations(accuracies, 2)]


def compute_min_coverage(true_statistics, samples):
    """Return the lowest coverage of any statistic's confidence intervals.

    Args:
        true_statistics: The statistics under all gold labels.
        samples: For each sample of labels, the same statistics in the same order.
    """
    coverages = []
    for index, true_statistic in enumerate(true_statistics):
        estimates = [sample[index].to_estimate() for sample in samples]
        coverages.append(
            fmean(estimate.low <= true_statistic.value <= estimate.high for estimate in estimates)
        )
    return min(coverages)


def measure_sampling(replay, label_count):
    """Return the table row for reviews of `replay` that stop after `label_count` labels."""
    true_accuracies = compute_accuracies(replay.matrices.values())
    true_differences = compute_pairwise_differences(true_accuracies)
    accuracy_samples = [
        compute_accuracies(replay.score_models(label_count, seed)) for seed in range(SAMPLE_COUNT)
    ]
    difference_samples = [compute_pairwise_differences(sample) for sample in accuracy_samples]
    accuracy_coverage = compute_min_coverage(true_accuracies, accuracy_samples)
    difference_coverage = compute_min_coverage(true_differences, difference_samples)
    # In every case, the second model is truly more accurate than the first.
    power = fmean(sample[0].to_estimate().low > 0 for sample in difference_samples)
    model_count = len(replay.matrices)
    return [
        model_count,
        label_count,
        format_measurement(accuracy_coverage, ".1%", at_least=0.92),
        format_measurement(difference_coverage, ".1%", at_least=0.92),
        format_measurement(power, ".0%", at_least=MIN_POWER.get((model_count, label_count))),
    ]


def benchmark_sampling(replays):
    """Print the coverage and the power for each of `replays`, at each of `LABEL_COUNTS`."""
    rows = [
        measure_sampling(replay, label_count) for replay in replays for label_count in LABEL_COUNTS
    ]
    columns = ["models", "labels", "accuracy coverage", "difference coverage", "power, first pair"]
    print_table("Sampled labels", columns, rows)


def main():
    """Run the benchmark on two and three recorded models and on ten synthetic ones."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        ten_model_run = write_study(
            directory / "ten",
            accuracies=TEN_MODEL_ACCURACIES,
            contract_count=123,
            seed=0,
            correlated_share=0.6,
        )
        pair_replay = ReviewReplay(PREDICTIONS, RECORDED_PAIR)
        benchmark_sampling([pair_replay, ReviewReplay(PREDICTIONS), ReviewReplay(ten_model_run)])


if __name__ == "__main__":
    main()
