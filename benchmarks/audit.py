"""Measure the coverage, width and bias of the accuracy that an audit of the gold labels corrects.

The study's recorded answers are scored against gold labels of which 5% are made wrong. A simulated
auditor knows the published labels, which stand for the truth.
"""

from random import Random
from statistics import fmean

from paths import PREDICTIONS
from reporting import format_measurement, print_table
from support.reviews import AuditReplay

from contract_eval.analysis.metrics.scores import compute_accuracy

DRAW_COUNT = 200
AUDIT_SIZES = (50, 200, 500)
CORRUPTED_SHARE = 0.05
TARGET_AUDIT_SIZE = 200
RECORDED_PAIR = ["jev", "gemini-flash-lite"]


def corrupt_at_random(replay, rng):
    """Return gold labels in which a random `CORRUPTED_SHARE` have another label."""
    keys = rng.sample(sorted(replay.truth), round(CORRUPTED_SHARE * len(replay.truth)))
    labels = sorted(replay.data.labels)
    return replay.truth | {
        key: rng.choice([label for label in labels if label != replay.truth[key]]) for key in keys
    }


def corrupt_towards_model(replay, rng):
    """Return gold labels in which `CORRUPTED_SHARE` repeat a wrong answer of the first model.

    An audit finds few of these among the suspect labels, which makes this the hard case.
    """
    matrix = next(iter(replay.matrices.values()))
    wrong_answers = {
        key: matrix.labels[code]
        for key, code in zip(matrix.list_decision_keys(), matrix.answers[:, 0, 0], strict=True)
        if code >= 0 and matrix.labels[code] != replay.truth[key]
    }
    keys = rng.sample(sorted(wrong_answers), round(CORRUPTED_SHARE * len(replay.truth)))
    return replay.truth | {key: wrong_answers[key] for key in keys}


def measure_audits(replay, corrupt):
    """Return a table row for each of `AUDIT_SIZES`, on gold labels that `corrupt` has altered."""
    golds = [corrupt(replay, Random(seed)) for seed in range(DRAW_COUNT)]
    draws = [(gold, replay.draw_audit_order(gold, seed)) for seed, gold in enumerate(golds)]
    error_kind = corrupt.__name__.removeprefix("corrupt_").replace("_", " ")
    return [
        [len(replay.matrices), error_kind, *measure_audit(replay, draws, audit_size)]
        for audit_size in AUDIT_SIZES
    ]


def measure_audit(replay, draws, audit_size):
    """Return the figures for audits of `audit_size` labels. Each draw is a gold and an order."""
    true_accuracies = [compute_accuracy(matrix).value for matrix in replay.matrices.values()]
    estimates_by_draw = []
    replaced_biases = []
    for gold, order in draws:
        corrected_matrices, replaced_matrices = replay.audit_labels(gold, order, audit_size)
        estimates_by_draw.append(
            [compute_accuracy(matrix).to_estimate() for matrix in corrected_matrices]
        )
        replaced_biases.append(compute_accuracy(replaced_matrices[0]).value - true_accuracies[0])
    estimates_by_model = list(zip(*estimates_by_draw, strict=True))
    coverage = min(
        fmean(estimate.low <= true_accuracy <= estimate.high for estimate in estimates)
        for estimates, true_accuracy in zip(estimates_by_model, true_accuracies, strict=True)
    )
    width = fmean(estimate.high - estimate.low for row in estimates_by_draw for estimate in row)
    bias = fmean(estimate.value for estimate in estimates_by_model[0]) - true_accuracies[0]
    min_coverage = 0.9 if audit_size == TARGET_AUDIT_SIZE else None
    return [
        audit_size,
        format_measurement(coverage, ".1%", at_least=min_coverage),
        f"{100 * width:.1f}",
        f"{100 * bias:+.1f}",
        f"{100 * fmean(replaced_biases):+.1f}",
    ]


def main():
    """Print the results for two and for three recorded models."""
    rows = [
        row
        for replay in (AuditReplay(PREDICTIONS, RECORDED_PAIR), AuditReplay(PREDICTIONS))
        for corrupt in (corrupt_at_random, corrupt_towards_model)
        for row in measure_audits(replay, corrupt)
    ]
    columns = [
        "models",
        "errors",
        "checked",
        "lowest coverage",
        "width, points",
        "bias, points",
        "bias if only replaced",
    ]
    print_table("Audited gold labels", columns, rows)


if __name__ == "__main__":
    main()
