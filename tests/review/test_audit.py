"""The audit of existing gold labels, and the scores that it corrects."""

from random import Random

import pytest
from msgspec.structs import replace
from support.public_data import TEN_MODEL_PREDICTIONS, skip_without
from support.reviews import get_gold
from support.sheets import LABELS, QUESTIONS, Sheet, Study, get_true_label

import contract_eval as ce
from contract_eval.cli import main
from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.review.audit_selection import flag_suspect_labels
from contract_eval.review.service import ReviewService
from contract_eval.store.annotation_log import Annotation
from contract_eval.store.source_loader import open_source


class AuditedStudy:
    """A run whose gold labels are wrong on a tenth of the decisions."""

    def __init__(self, directory):
        self.study = Study(directory, contract_count=100)
        true_run = self.study.run("true", data=self.load(error_rate=0))
        self.truth = get_gold(true_run.manifest.data)
        self.true_scores = ce.analyze(true_run).models["a"].baseline
        self.run = self.study.run("run", data=self.load(error_rate=0.1))
        self.service = ReviewService(self.run.path, kind=ReviewKind.AUDIT)

    def load(self, error_rate, **options):
        rng = Random(0)
        data = self.study.load(**options)

        def draw_label(text, question):
            is_wrong = rng.random() < error_rate
            return LABELS[LABELS.index(get_true_label(text, question)) - is_wrong]

        contracts = [
            replace(
                contract,
                gold={id_: draw_label(contract.text, text) for id_, text in QUESTIONS.items()},
            )
            for contract in data.contracts
        ]
        return replace(data, contracts=tuple(contracts))

    def check_labels(self, keys):
        self.service.record_annotations(
            [Annotation(*key, "Jo", 1, self.truth[key]) for key in keys]
        )
        return ce.analyze(self.run)


@pytest.fixture
def audit(tmp_path):
    return AuditedStudy(tmp_path)


def get_audit_note(report):
    return next(note.text for note in report.notes if note.kind == "audited")


def test_audit_corrects_scores_once_it_is_large_enough_and_keeps_the_gold(audit):
    manifest_content = (audit.run.path / "study.json").read_bytes()
    original_scores = ce.analyze(audit.run).models["a"].baseline
    true_accuracy = audit.true_scores.accuracy.value
    assert original_scores.accuracy.high < true_accuracy
    is_suspect = flag_suspect_labels(audit.run, audit.truth)
    assert sum(is_suspect[key] for key in audit.service.order[:50]) in range(27, 34)

    report = audit.check_labels(audit.service.order[:30])
    assert report.models["a"].baseline.accuracy == original_scores.accuracy
    assert "It takes 20 more" in get_audit_note(report)

    scores = audit.check_labels(audit.service.order[:150]).models["a"].baseline
    assert scores.accuracy.low < true_accuracy < scores.accuracy.high
    assert scores.accuracy.value == pytest.approx(true_accuracy, abs=0.025)
    assert scores.correct == original_scores.correct

    scores = audit.check_labels(audit.service.order).models["a"].baseline
    assert scores.accuracy.value == pytest.approx(true_accuracy)
    assert scores.macro_f1.value == pytest.approx(audit.true_scores.macro_f1.value)
    for label in LABELS:
        assert scores.recall[label].value == pytest.approx(audit.true_scores.recall[label].value)
        expected_precision = audit.true_scores.precision[label].value
        assert scores.precision[label].value == pytest.approx(expected_precision)
    assert (audit.run.path / "study.json").read_bytes() == manifest_content


def test_choice_that_a_partial_audit_leaves_unsettled_asks_for_more_of_it(audit):
    run = audit.study.run("close", models="ac", data=audit.load(error_rate=0.1))
    service = ReviewService(run.path, kind=ReviewKind.AUDIT)
    service.record_annotations(
        [Annotation(*key, "Jo", 1, audit.truth[key]) for key in service.order[:50]]
    )
    recommendation = ce.analyze(run).recommendation
    assert not recommendation.supported
    assert "`review --audit` may settle it" in recommendation.reason


def test_audit_of_suspect_labels_alone_corrects_nothing(audit):
    original_accuracy = ce.analyze(audit.run).models["a"].baseline.accuracy
    is_suspect = flag_suspect_labels(audit.run, audit.truth)
    report = audit.check_labels([key for key in audit.service.order if is_suspect[key]])
    assert report.models["a"].baseline.accuracy == original_accuracy
    assert "original gold labels" in get_audit_note(report)


def test_audit_sheet_is_imported_as_an_audit_and_follows_the_run(audit, tmp_path):
    run_path = str(audit.run.path)
    assert main(["review", run_path, "--audit", "--export", str(tmp_path / "audit.csv")]) == 0
    path = Sheet(tmp_path / "audit.csv").fill(150).save(tmp_path / "filled.csv")
    with pytest.raises(ce.InputError, match="review RUN --import"):
        ce.analyze(audit.run, labels=path)

    assert main(["review", run_path, "--import", str(path)]) == 0
    report = ce.analyze(audit.run)
    assert "checked 150 of 600" in get_audit_note(report)
    data = audit.load(error_rate=0.1, guidance="Read the annex too.")
    next_run = audit.study.run("next", models="ac", data=data, from_run=audit.run.path)
    expected_accuracy = report.models["a"].baseline.accuracy
    assert ce.analyze(next_run).models["a"].baseline.accuracy == expected_accuracy
    comparison = ce.compare(f"{run_path}#a", f"{next_run.path}#a")
    assert comparison.pairs[0].new.accuracy == pytest.approx(expected_accuracy.value)


@skip_without(TEN_MODEL_PREDICTIONS)
def test_ten_models_agree_against_104_labels_of_contractnli():
    source = open_source(TEN_MODEL_PREDICTIONS)
    assert sum(flag_suspect_labels(source, get_gold(source.manifest.data)).values()) == 104
