"""Measure a review's stopping rule: its labels, its error rate and the time of one check.

The optional argument scales the number of reviews, as in `python benchmarks/stopping_rule.py 0.1`.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

from paths import DATA_DIRECTORY
from reporting import format_measurement, print_table
from support.reviews import ReviewReplay
from support.studies import write_study

from contract_eval.review.stopping_rule import evaluate_stopping_rule

SCALE = float(sys.argv[1]) if len(sys.argv) > 1 else 1
TEN_MODEL_PREDICTIONS = DATA_DIRECTORY / "study" / "ten-models" / "predictions.jsonl"
RECORDED_PAIR = ["jev", "gemini-flash-lite"]
REVIEW_COUNT = round(200 * SCALE)
CONTRACT_COUNT = 123
# True accuracies, from the cheapest model to the most expensive, and the right choice.
SYNTHETIC_CASES = {
    "the cheaper just outside the margin": ([0.779, 0.8], "m1"),
    "the cheaper just inside the margin": ([0.781, 0.8], "m0"),
    "ten points apart": ([0.7, 0.8], "m1"),
}


def simulate_review(replay, seed):
    """Return the label count and the decision at which a review stops or runs out of decisions.

    The rule is checked after every label up to 50, and then whenever the labels have grown by 4%,
    since consecutive checks become almost perfectly correlated.
    """
    label_count = 30
    while True:
        data, sample = replay.apply_labels(label_count, seed)
        decision = evaluate_stopping_rule(replay.analysis_input, data, sample)
        if decision.can_stop or not sample.remaining_count:
            return label_count, decision
        label_count = min(label_count + label_count // 25, len(replay.truth))


def summarize_reviews(reviews, right_choice, max_median=None):
    """Return the table cells for `reviews`, which are results of `simulate_review`."""
    results = [decision.recommendation for _, decision in reviews if decision.can_stop]
    wrong_count = sum(result.model != right_choice for result in results)
    return [
        format_measurement(median(count for count, _ in reviews), ".0f", at_most=max_median),
        f"{fmean(decision.can_stop for _, decision in reviews):.0%}",
        format_measurement(wrong_count / len(reviews), ".1%", at_most=0.05),
        format_measurement(sum(not result.supported for result in results), "d", at_most=0),
    ]


def benchmark_reviews():
    """Print where the rule stops, on two recorded models and on synthetic pairs."""
    replay = ReviewReplay(TEN_MODEL_PREDICTIONS, RECORDED_PAIR)
    reviews = [simulate_review(replay, seed) for seed in range(REVIEW_COUNT)]
    rows = [["Jev and Flash-Lite", *summarize_reviews(reviews, RECORDED_PAIR[1], max_median=300)]]
    for case_name, (accuracies, right_choice) in SYNTHETIC_CASES.items():
        reviews = []
        for seed in range(REVIEW_COUNT):
            with tempfile.TemporaryDirectory() as directory:
                run_directory = write_study(
                    Path(directory, "run"), accuracies, CONTRACT_COUNT, seed, correlated_share=0.6
                )
                reviews.append(simulate_review(ReviewReplay(run_directory), seed))
        rows.append([case_name, *summarize_reviews(reviews, right_choice)])
    columns = ["models", "median labels", "Enough", "Enough and wrong", "report unsettled"]
    print_table("Stopping rule", columns, rows)


def benchmark_check_time():
    """Print the median CPU time of one check, from 100 to 120 labels."""
    rows = []
    for names in (RECORDED_PAIR, None):
        replay = ReviewReplay(TEN_MODEL_PREDICTIONS, names)
        durations = []
        for label_count in range(100, 121):
            data, sample = replay.apply_labels(label_count, seed=0)
            start = time.process_time()
            evaluate_stopping_rule(replay.analysis_input, data, sample)
            durations.append(time.process_time() - start)
        rows.append([len(replay.matrices), format_measurement(1000 * median(durations), ".0f")])
    print_table("One check", ["models", "CPU ms"], rows)


if __name__ == "__main__":
    benchmark_check_time()
    benchmark_reviews()
