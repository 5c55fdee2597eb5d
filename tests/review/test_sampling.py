"""The sampling order, and the estimates from labels that do or do not follow it."""

import csv
import shutil
from collections import Counter
from statistics import fmean

import pytest
from support.documents import write_text
from support.public_data import PREDICTIONS, needs_public_data
from support.reviews import ReviewReplay, remove_gold, replace_gold
from support.run_directories import get_wrong_label
from support.studies import write_study

import contract_eval as ce
from contract_eval.analysis.metrics.scores import compute_accuracy
from contract_eval.review.sampling import draw_order
from contract_eval.review.service import ReviewService
from contract_eval.review.sheet import write_review_sheet
from contract_eval.stats.paired import compute_difference
from contract_eval.store.annotation_log import Annotation
from contract_eval.store.run import read_manifest
from contract_eval.store.run_directory import write_manifest
from contract_eval.store.tidy import decision_rows

HYPOTHESES_PER_CONTRACT = 17
UNANIMOUS_STRATUM = 0
CONTESTED_STRATUM = 1


class UnlabelledRun:
    """A run of 100 contracts whose gold labels have been removed and are held in `gold`."""

    def __init__(self, directory, accuracies=(0.7, 0.85)):
        self.directory = write_study(directory, accuracies, 100, seed=3, correlated_share=0.8)
        self.true_accuracies = [
            estimate.value for estimate in list_accuracies(ce.analyze(directory))
        ]
        self.gold = remove_gold(directory)

    def list_sheet_keys(self):
        """Write the review sheet, and return its decision keys in order."""
        with write_review_sheet(ce.Run(self.directory)).open(encoding="utf-8-sig") as file:
            return [(row["contract"], row["hypothesis"]) for row in csv.DictReader(file)]

    def analyze_with_labels(self, keys):
        """Analyze the run with gold labels for `keys` only."""
        lines = "".join(f"{','.join(key)},{self.gold[key]}\n" for key in keys)
        labels_path = self.directory.parent / "labels.csv"
        write_text(labels_path, f"contract,hypothesis,label\n{lines}")
        return ce.analyze(self.directory, labels=labels_path)

    def assert_intervals_cover_true_accuracies(self, report):
        estimates = list_accuracies(report)
        for estimate, true_accuracy in zip(estimates, self.true_accuracies, strict=True):
            assert estimate.low <= true_accuracy <= estimate.high


@pytest.fixture
def run(tmp_path):
    return UnlabelledRun(tmp_path / "run")


def list_accuracies(report):
    return [model.baseline.accuracy for model in report.models.values()]


def get_sampling_note(report):
    return next(note for note in report.notes if note.kind in ("sampled", "not_representative"))


def make_annotation(key, label, reviewer="Jo", timestamp=1):
    contract_id, hypothesis_id = key
    return Annotation(contract_id, hypothesis_id, reviewer, timestamp, label=label)


def test_inclusion_probability_is_uniform_within_each_stratum():
    draw_count = 3000
    contested_counts = {"many": 9, "one": 1, "none": 0}  # of 20 decisions, by contract id
    is_contested = {
        (contract_id, str(index)): index < contested_count
        for contract_id, contested_count in contested_counts.items()
        for index in range(20)
    }
    inclusion_counts = Counter(
        (entry.contract, entry.stratum)
        for seed in range(draw_count)
        for entry in draw_order(is_contested, seed).entries
        if entry.sort_key < 0.5
    )
    unanimous_rate = 10 / (3 * 50)  # 10 contested and 50 unanimous decisions, sampled 3 to 1
    for contract_id, contested_count in contested_counts.items():
        mean_count = inclusion_counts[contract_id, UNANIMOUS_STRATUM] / draw_count
        assert mean_count / (20 - contested_count) == pytest.approx(0.5 * unanimous_rate, abs=0.004)
    for contract_id in ("many", "one"):
        mean_count = inclusion_counts[contract_id, CONTESTED_STRATUM] / draw_count
        assert mean_count / contested_counts[contract_id] == pytest.approx(0.5, abs=0.03)


def test_sheet_prefix_is_weighted_to_estimate_full_accuracy(run):
    keys = run.list_sheet_keys()
    sample_report = run.analyze_with_labels(keys[:150])
    run.assert_intervals_cover_true_accuracies(sample_report)
    assert get_sampling_note(sample_report).kind == "sampled"
    assert sample_report.recommendation.model == "m1"
    assert sample_report.recommendation.supported is True

    full_report = run.analyze_with_labels(keys)
    assert [estimate.value for estimate in list_accuracies(full_report)] == run.true_accuracies
    assert full_report.data.sample is None


def test_out_of_order_labels_are_excluded_and_reported(run):
    keys = run.list_sheet_keys()
    prefix_report = run.analyze_with_labels(keys[:100])
    mixed_report = run.analyze_with_labels(keys[:100] + keys[900::40])
    expected_accuracy = prefix_report.models["m0"].baseline.accuracy
    assert mixed_report.models["m0"].baseline.accuracy == expected_accuracy
    assert "20 labels given out of order" in get_sampling_note(mixed_report).text


def test_skipped_rows_are_reported(run):
    keys = run.list_sheet_keys()
    report = run.analyze_with_labels(keys[:20] + keys[25:100])
    assert "5 rows (5%) skipped" in get_sampling_note(report).text


def test_biased_row_selection_supports_no_recommendation(run):
    keys = run.list_sheet_keys()
    predictions = ReviewService(run.directory).predictions
    contested_keys = [key for key in keys if predictions[key].is_contested]
    keys_with_gaps = [key for index, key in enumerate(keys[:200]) if index % 3 != 0]
    for selected_keys in (contested_keys, sorted(contested_keys)[:100], keys_with_gaps):
        report = run.analyze_with_labels(selected_keys)
        assert get_sampling_note(report).kind == "not_representative"
        assert not report.recommendation.supported
        for comparison in report.comparisons:
            if comparison.metric == "accuracy":
                assert not comparison.better


def test_selection_bias_is_detected_without_stored_order(run):
    predictions = ReviewService(run.directory).predictions
    manifest = read_manifest(run.directory)
    (run.directory / "review-order.json").unlink()
    single_hypothesis_keys = [key for key in run.gold if key[1] == "h3"]
    contested_keys = [key for key in run.gold if predictions[key].is_contested]
    for selected_keys in (single_hypothesis_keys, contested_keys):
        manifest.data = replace_gold(manifest.data, {key: run.gold[key] for key in selected_keys})
        write_manifest(run.directory, manifest)
        assert ce.analyze(run.directory).recommendation.model is None


def test_labels_without_stored_order_describe_only_their_rows(run):
    report = run.analyze_with_labels(list(run.gold)[::7])
    assert "those rows alone" in get_sampling_note(report).text


def test_fully_labelled_contracts_are_scored_as_a_dataset(run):
    keys_by_contract = sorted(run.list_sheet_keys(), key=lambda key: int(key[0]))
    report = run.analyze_with_labels(keys_by_contract[: 60 * HYPOTHESES_PER_CONTRACT])
    assert report.recommendation.supported
    run.assert_intervals_cover_true_accuracies(report)


def test_preexisting_gold_has_unit_weight(run):
    manifest = read_manifest(run.directory)
    gold_items = list(run.gold.items())[: 50 * HYPOTHESES_PER_CONTRACT]
    for (contract_id, hypothesis_id), label in gold_items:
        manifest.data.contracts[contract_id].gold[hypothesis_id] = get_wrong_label(label)
    write_manifest(run.directory, manifest)
    keys = run.list_sheet_keys()
    full_accuracy = run.analyze_with_labels(keys).models["m1"].baseline.accuracy
    sample_accuracy = run.analyze_with_labels(keys[:150]).models["m1"].baseline.accuracy
    assert sample_accuracy.low <= full_accuracy.value <= sample_accuracy.high
    assert sample_accuracy.high < 0.6


def test_model_added_after_labelling_started_is_scored_on_same_sample(tmp_path):
    run = UnlabelledRun(tmp_path / "run", accuracies=(0.7, 0.85, 0.6))
    full_manifest = read_manifest(run.directory)
    reduced_manifest = read_manifest(run.directory)
    del reduced_manifest.models["m2"]
    write_manifest(run.directory, reduced_manifest)
    original_keys = run.list_sheet_keys()

    write_manifest(run.directory, full_manifest)
    assert run.list_sheet_keys() != original_keys, "with no recorded labels, the order is redrawn"
    report = run.analyze_with_labels(original_keys[:200])
    run.assert_intervals_cover_true_accuracies(report)
    assert get_sampling_note(report).kind == "sampled"


def test_analyze_export_and_compare_use_annotation_log(run, tmp_path):
    service = ReviewService(run.directory)
    annotations = [make_annotation(key, run.gold[key]) for key in service.order[:151]]
    service.record_annotations(annotations[:150])
    with (run.directory / "labels.jsonl").open("a") as log:
        log.write('{"contract": "truncated li')
    service.record_annotations(annotations[150:])
    assert ReviewService(run.directory).order == service.order

    moved_directory = shutil.move(run.directory, tmp_path / "moved")
    accuracy = ce.analyze(moved_directory).models["m0"].baseline.accuracy.value
    rows = [row for row in decision_rows(moved_directory) if row["gold"] and row["model"] == "m0"]
    assert len(rows) == 151
    weights = [row["sample_weight"] for row in rows]
    assert fmean([row["correct"] for row in rows], weights) == pytest.approx(accuracy)
    comparison = ce.compare(f"{moved_directory}#m1", f"{moved_directory}#m0")
    assert comparison.pairs[0].new.accuracy == pytest.approx(accuracy)


def test_conflicting_decision_has_no_label_until_majority(run):
    service = ReviewService(run.directory)
    key = service.order[0]
    service.record_annotations(
        [
            make_annotation(key, "yes", reviewer="Jo", timestamp=1),
            make_annotation(key, "no", reviewer="Al", timestamp=2),
        ]
    )
    status = service.get_status()
    assert status.label_count == 0
    assert len(status.conflicts) == 1
    assert status.pair_count == 1
    assert status.agreeing_pair_count == 0

    service.record_annotations([make_annotation(key, "no", reviewer="Sam", timestamp=3)])
    status = service.get_status()
    assert status.label_count == 1
    assert status.agreeing_pair_count == 1


@needs_public_data
def test_150_labels_separate_two_real_models():
    replay = ReviewReplay(PREDICTIONS, ["jev", "gemini-flash-lite"])
    lower_bounds = []
    flash_lite_accuracies = []
    for seed in range(80):
        jev_accuracy, flash_lite_accuracy = map(compute_accuracy, replay.score_models(150, seed))
        lower_bounds.append(compute_difference(jev_accuracy, flash_lite_accuracy).to_estimate().low)
        flash_lite_accuracies.append(flash_lite_accuracy.value)
    assert fmean(lower_bound > 0 for lower_bound in lower_bounds) >= 0.8
    assert fmean(flash_lite_accuracies) == pytest.approx(0.825, abs=0.015)
