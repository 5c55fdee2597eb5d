"""`review --errors`, `review --audit` and `--split`."""

# ruff: noqa: F811 (a parameter shadows the imported fixture that it names)

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect
from support.browser import browser  # noqa: F401
from support.public_data import DEV_SPLIT, needs_public_data
from support.review_page import (
    assert_accessible,
    browser_context,  # noqa: F401
    expect_decision,
    open_page,
    press_keys,
    read_sole_annotations,
)
from support.reviews import get_gold, remove_gold, start_review
from support.runs import run_baseline, run_cli

import contract_eval as ce
from contract_eval.data.sheet_reference import ReviewKind
from contract_eval.errors import InputError
from contract_eval.review.gold_evidence import load_gold_evidence
from contract_eval.review.service import ReviewService
from contract_eval.review.wrong_answers import ErrorIndex
from contract_eval.store.annotation_log import Annotation
from contract_eval.store.run import read_manifest
from contract_eval.store.source_loader import open_source

CAP_CLAUSE = "Liability is <b>capped</b> at the fees."
DECOY_CLAUSE = "Either party may be sued without limit."
HYPOTHESES = ["cap", "term", "law"]
CONTRACT_COUNT = 24


def deny_cap(request):
    labels = {"cap": "no", "term": "yes", "law": "yes"}
    return ce.FunctionReply(labels, quotes={"cap": [DECOY_CLAUSE, "An invented quote."]})


def fail_on_first_contract(request):
    return dict.fromkeys(HYPOTHESES, "maybe" if request.contract_id == "00" else "yes")


@pytest.fixture
def run_directory(tmp_path):
    """Return a run whose gold labels are all yes. It has a holdout."""
    directory = tmp_path / "contracts"
    directory.mkdir()
    label_rows = ["contract,hypothesis,label,passages"]
    for index in range(CONTRACT_COUNT):
        text = f"😀 Contract {index}.\n{DECOY_CLAUSE}\nNotices are written.\n{CAP_CLAUSE}\n"
        (directory / f"{index:02}.txt").write_text(text, "utf-8")
        label_rows += [
            f"{index:02},{id_},yes,{CAP_CLAUSE if id_ == 'cap' else ''}" for id_ in HYPOTHESES
        ]
    (tmp_path / "labels.csv").write_text("\n".join(label_rows), "utf-8")
    (tmp_path / "list.csv").write_text(
        "id,hypothesis\ncap,<i>Damages</i> have a ceiling.\nterm,Notices are due.\nlaw,It is Scots."
    )
    dataset = ce.load_dataset(
        directory,
        checklist=tmp_path / "list.csv",
        labels=tmp_path / "labels.csv",
        label_set="yes,no",
    )
    models = [
        ce.FunctionModel(deny_cap, name="<b>denier</b>", version="1"),
        ce.FunctionModel(fail_on_first_contract, name="flaky", version="1"),
    ]
    return run_baseline(dataset, models, tmp_path / "run", holdout=0.25).path


def test_errors_page_filters_and_shows_quotes_beside_evidence(run_directory, browser_context):
    with start_review(run_directory, "--errors", "--split", "all") as (_, url):
        page = open_page(browser_context, url)
        expect(page.locator("#error-count")).to_have_text("27 wrong answers.")
        expect_decision(page, ("00", "cap"))
        expect(page.locator("#answers dt").first).to_have_text("<b>denier</b>")
        expect(page.locator("#answers strong")).to_have_text(["no", "yes"])
        expect(page.locator("#answers")).to_contain_text("text that is not in the contract")
        expect(page.locator("mark.quote")).to_have_text(DECOY_CLAUSE)
        expect(page.locator("mark.evidence")).to_have_text(CAP_CLAUSE)
        assert page.locator("body b, body i").count() == 0
        assert_accessible(page)

        press_keys(page, "m", "f", "Enter")  # type-ahead selects "flaky"
        expect(page.locator("#error-count")).to_have_text("3 wrong answers.")
        expect(page.locator("#answers")).to_contain_text("invalid reply")
        press_keys(page, "f")
        expect_decision(page, ("00", "term"))
        expect(page.locator("mark.guess")).to_have_text("Notices are written.")
        expect(page.locator("#guess-warning")).to_be_visible()
        press_keys(page, "f", "f", "f")
        expect(page.locator("#forward")).to_be_disabled()
        page.reload()
        expect_decision(page, ("00", "law"))

        page.select_option("#hypothesis", "term")
        expect(page.locator("#error-count")).to_have_text("1 wrong answer.")
        page.select_option("#model", "<b>denier</b>")
        expect(page.locator("#question")).to_have_text("No wrong answer matches.")


def test_wrong_answers_are_those_that_the_report_counts(run_directory):
    rows = ce.analyze(run_directory).decision_rows()
    expected_keys = {
        (row["contract"], row["hypothesis"], row["model"]) for row in rows if not row["correct"]
    }
    assert expected_keys
    assert set(ErrorIndex(run_directory).keys) == expected_keys


@pytest.mark.parametrize("split", [None, "holdout"])
def test_every_mode_has_only_the_contracts_of_its_split(run_directory, split):
    contract_ids = open_source(run_directory, split).manifest.data.contracts.keys()
    assert 0 < len(contract_ids) < CONTRACT_COUNT
    assert ErrorIndex(run_directory, split=split).contract_texts.keys() == contract_ids
    audit = ReviewService(run_directory, kind=ReviewKind.AUDIT, split=split)
    assert audit.contract_texts.keys() == contract_ids
    remove_gold(run_directory)
    assert ReviewService(run_directory, split=split).contract_texts.keys() == contract_ids


def test_errors_need_gold_labels_and_a_browser(run_directory, tmp_path):
    result = run_cli("review", run_directory, "--errors", "--export", tmp_path / "errors.csv")
    assert "--errors cannot be combined" in result.stderr
    remove_gold(run_directory)
    with pytest.raises(InputError, match="has no gold label"):
        ErrorIndex(run_directory)


@needs_public_data
def test_evidence_that_the_run_did_not_store_is_read_from_the_dataset(tmp_path):
    dataset = ce.load_dataset(DEV_SPLIT)
    contract = dataset.contracts[0]
    dataset = replace(dataset, contracts=(contract,))
    data = run_baseline(dataset, "sim/steady", tmp_path / "run").manifest.data
    assert contract.evidence and not data.contracts[contract.id].evidence
    assert load_gold_evidence(data, source=None) == {
        (contract.id, hypothesis_id): sorted(spans)
        for hypothesis_id, spans in contract.evidence.items()
    }


def test_audit_is_blind_and_shows_the_corrected_scores(run_directory, browser_context):
    gold = get_gold(read_manifest(run_directory).data)
    service = ReviewService(run_directory, kind=ReviewKind.AUDIT, split="all")
    first_cap_index = [hypothesis_id for _, hypothesis_id in service.order].index("cap")
    with start_review(run_directory, "--audit", "--split", "all") as (_, url):
        page = open_page(browser_context, url)
        for key in service.order[:first_cap_index]:
            expect_decision(page, key)
            press_keys(page, "1")
        expect_decision(page, service.order[first_cap_index])
        expect(page.locator("mark.guess")).to_have_text([DECOY_CLAUSE, CAP_CLAUSE])
        assert page.locator("mark.quote, mark.evidence, [aria-pressed=true]").count() == 0
        press_keys(page, "2")
        expect(page.locator("#stopping-message")).to_contain_text(f"{49 - first_cap_index} more")
        expect(page.locator("#last-annotation")).to_contain_text("you said no. Saved.")
        for text in ("models said", "denier", "disagrees"):
            assert text not in page.content()

        remaining_keys = service.order[first_cap_index + 1 : 50]
        service.record_annotations([Annotation(*key, "Al", 1, "yes") for key in remaining_keys])
        expect(page.locator("#label-count")).to_have_text("50 checked.")
        expect(page.locator("#result-text")).to_be_hidden()
        page.click("#result-title")
        expect(page.locator("#result-text")).to_contain_text("disagrees with 1.")
        report = ce.analyze(open_source(run_directory, "all"))
        accuracy = report.models["<b>denier</b>"].baseline.accuracy
        cells = page.locator("#result-table tbody tr").first.locator("td")
        expect(cells.nth(1)).to_contain_text("66.7%")
        expect(cells.nth(2)).to_have_text(
            f"{accuracy.value:.1%} ({accuracy.low:.1%} to {accuracy.high:.1%})"
        )
        assert_accessible(page)
    assert get_gold(read_manifest(run_directory).data) == gold
    assert read_sole_annotations(run_directory) == {}
