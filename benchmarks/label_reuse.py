"""Measure the coverage of intervals from a sheet of labels that is used again in another run.

The sheet is drawn for Jev and Flash-Lite, and filled with the published labels. It then scores a
run in a new directory, which has a new model, Qwen, and an edited Jev that has some of Qwen's
answers.
"""

import dataclasses
import logging
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
from msgspec.structs import replace
from paths import PREDICTIONS
from reporting import format_measurement, print_table
from support.reviews import ReviewReplay, replace_gold

from contract_eval.analysis.metrics.scores import compute_accuracy
from contract_eval.data.csv_output import write_csv
from contract_eval.data.sheet_reference import REFERENCE_COLUMN, ReviewKind
from contract_eval.stats.paired import compute_difference
from contract_eval.store.label_overrides import open_with_labels
from contract_eval.store.label_sample import find_label_sample
from contract_eval.store.sheet_orders import build_references
from contract_eval.store.source_loader import replace_data

DRAW_COUNT = 300
LABEL_COUNT = 300
MIN_COVERAGE = 0.92
EDITED_HYPOTHESIS = "nda-1"
SIDE_EFFECT_SHARE = 0.1  # of the other decisions, which the edit also affects


def simulate_edit(matrix, other_matrix):
    """Return `matrix` with the answers of `other_matrix` to one question and some other ones."""
    is_edited = matrix.hypothesis_index == matrix.hypotheses.index(EDITED_HYPOTHESIS)
    is_edited |= np.random.default_rng(0).random(len(is_edited)) < SIDE_EFFECT_SHARE
    answers = np.where(is_edited[:, None, None], other_matrix.answers, matrix.answers)
    return dataclasses.replace(matrix, answers=answers)


def add_wordings(data, *, is_reworded):
    """Return `data`, whose recorded hypotheses have no text, with a wording for each."""
    catalogs = [{id_: f"Question {id_}" for id_ in catalog} for catalog in data.catalogs]
    if is_reworded:
        catalogs = [catalog | {EDITED_HYPOTHESIS: "Reworded"} for catalog in catalogs]
    return replace(data, catalogs=catalogs)


def write_sheet(path, replay, seed, *, is_trimmed):
    """Write a sheet with `LABEL_COUNT` labels. If `is_trimmed`, it has no other rows."""
    data = add_wordings(replay.data, is_reworded=False)
    references = build_references(replay.draw_order(seed), data, ReviewKind.LABELS)
    rows = [
        [*key, replay.truth[key] if index < LABEL_COUNT else "", reference.format_cell()]
        for index, (key, reference) in enumerate(references.items())
    ]
    header = ["contract", "hypothesis", "label", REFERENCE_COLUMN]
    write_csv(path, header, rows[:LABEL_COUNT] if is_trimmed else rows)


def compute_statistics(matrices, data, sample):
    """Return the accuracy of the edited and of the new model, and each one's lead over Jev."""
    jev, edited, new = (
        compute_accuracy(matrix.with_gold_labels(data, sample)) for matrix in matrices
    )
    return edited, compute_difference(jev, edited), new, compute_difference(jev, new)


def measure_coverage(replay, matrices, path, *, is_reworded, is_trimmed):
    """Return the table row for one kind of edit and one kind of sheet."""
    # The labels of a reworded question are left behind, so the estimates cover the others.
    truth = {
        key: label
        for key, label in replay.truth.items()
        if not (is_reworded and key[1] == EDITED_HYPOTHESIS)
    }
    true_statistics = compute_statistics(matrices, replace_gold(replay.data, truth), None)
    new_data = add_wordings(replace_gold(replay.data, {}), is_reworded=is_reworded)
    new_source = replace_data(replay.unlabelled_source, new_data)
    estimates_by_draw = []
    for seed in range(DRAW_COUNT):
        write_sheet(path, replay, seed, is_trimmed=is_trimmed)
        source = open_with_labels(new_source, path)
        data = source.manifest.data
        statistics = compute_statistics(matrices, data, find_label_sample([source], data))
        estimates_by_draw.append([statistic.to_estimate() for statistic in statistics])
    cells = []
    for true_statistic, *estimates in zip(true_statistics, *estimates_by_draw, strict=True):
        coverage = fmean(
            estimate.low <= true_statistic.value <= estimate.high for estimate in estimates
        )
        width = fmean(estimate.high - estimate.low for estimate in estimates)
        cells.append(
            f"{format_measurement(coverage, '.1%', at_least=MIN_COVERAGE)}; {100 * width:.1f}"
        )
    return ["wording" if is_reworded else "guidance", "filled" if is_trimmed else "all", *cells]


def main():
    """Print the coverage and the width in points, for each kind of edit and of sheet."""
    logging.getLogger("contract_eval").setLevel(logging.ERROR)  # each draw leaves labels behind
    replay = ReviewReplay(PREDICTIONS, ["jev", "gemini-flash-lite"])
    jev = replay.matrices["jev"]
    [qwen] = ReviewReplay(PREDICTIONS, ["qwen4b"]).matrices.values()
    matrices = [jev, simulate_edit(jev, qwen), qwen]
    with tempfile.TemporaryDirectory() as directory_name:
        path = Path(directory_name) / "sheet.csv"
        rows = [
            measure_coverage(replay, matrices, path, is_reworded=is_reworded, is_trimmed=is_trimmed)
            for is_reworded in (False, True)
            for is_trimmed in (False, True)
        ]
    columns = ["edit", "rows", "edited Jev", "minus Jev", "new model", "minus Jev"]
    print_table(f"{LABEL_COUNT} labels in another run: coverage; width in points", columns, rows)


if __name__ == "__main__":
    main()
