"""The labelling page with several reviewers, restarts, long lists and a result."""

# ruff: noqa: F811 (a parameter shadows the imported fixture that it names)

import signal

import pytest
from playwright.sync_api import expect
from support.browser import browser  # noqa: F401
from support.documents import write_text
from support.review_page import (
    assert_accessible,
    browser_context,  # noqa: F401
    expect_decision,
    open_page,
    press_keys,
    read_sole_annotations,
)
from support.reviews import start_review
from support.runs import run_baseline

import contract_eval as ce
from contract_eval.review.listener import create_listener
from contract_eval.review.service import ReviewService
from contract_eval.store.annotation_log import Annotation

CHECKLIST = (
    "id,hypothesis\ncap,Liability is capped.\nterm,The term is fixed.\nlaw,Scots law governs.\n"
)
BEST_MODEL_NAME = "<b>best</b>"


def create_model(name, label):
    return ce.FunctionModel(
        lambda request: dict.fromkeys(request.requested, label), name=name, version=label
    )


@pytest.fixture
def service(tmp_path):
    """Return the review of 60 decisions, on which one model says yes and the other no."""
    directory = tmp_path / "contracts"
    for index in range(20):
        write_text(directory / f"{index}.txt", f"Contract {index}. Liability is capped.")
    checklist_path = write_text(tmp_path / "list.csv", CHECKLIST)
    dataset = ce.load_dataset(directory, checklist=checklist_path, label_set="yes,no")
    models = [create_model(BEST_MODEL_NAME, "yes"), create_model("worst", "no")]
    return ReviewService(run_baseline(dataset, models, tmp_path / "run").path)


def record_labels(service, keys, reviewer, label="yes"):
    """Record `label` for `keys` with ascending timestamps. None marks them unsure."""
    service.record_annotations(
        [
            Annotation(*key, reviewer, timestamp, label=label, unsure=label is None)
            for timestamp, key in enumerate(keys)
        ]
    )


def test_two_commands_share_decisions_and_recover_unsent_labels(service, browser_context):
    run_directory, order = service.run.path, service.order
    with (
        start_review(run_directory, "--reviewer", "Anna") as (anna_process, anna_url),
        start_review(run_directory, "--reviewer", "Bo") as (_, bo_url),
    ):
        anna_page = open_page(browser_context, anna_url)
        bo_page = open_page(browser_context, bo_url)
        expect_decision(anna_page, order[0])
        expect_decision(bo_page, order[3])
        for page in [anna_page, bo_page] * 4:
            press_keys(page, "1")
            expect(page.locator("#last-annotation")).to_contain_text("Saved")
        assert len(service.read_annotations()) == 8

        anna_process.kill()
        anna_process.wait()
        press_keys(anna_page, "2")
        expect(anna_page.locator("#error-message")).to_contain_text("1 label is not saved")
        anna_page.close()
        with start_review(run_directory, "--reviewer", "anna") as (_, restarted_url):
            open_page(browser_context, restarted_url)
            expect(bo_page.locator("#label-count")).to_have_text("9 labelled.")


def test_address_is_reused_only_within_its_scope_and_by_its_reviewer(tmp_path):
    def get_token(scope, reviewer):
        listener, token = create_listener(tmp_path, scope, reviewer)
        listener.close()
        return token

    commands = [("labels", "Anna"), ("labels", "Bo"), ("audit", "Anna"), ("labels:all", "Anna")]
    tokens = [get_token(*command) for command in commands]
    assert len(set(tokens)) == 4
    assert [get_token(*command) for command in reversed(commands)] == tokens[::-1]
    assert get_token("labels", None) == tokens[0]


def test_double_click_gives_one_label_and_note_survives_reload(service, browser_context):
    with start_review(service.run.path) as (_, url):
        page = open_page(browser_context, url)
        page.locator("#options button").first.dblclick(delay=200)
        expect(page.locator("#last-annotation")).to_contain_text("Saved")
        expect_decision(page, service.order[1])
        assert list(read_sole_annotations(service.run.path)) == service.order[:1]

        press_keys(page, "n")
        page.keyboard.type("<b>ask</b> Jo")
        page.reload()  # while the note still has the focus
        expect(page.locator("#note")).to_have_value("<b>ask</b> Jo")
        expect_decision(page, service.order[1])
        expect(page.locator("#label-count")).to_have_text("1 labelled.")


def test_typed_name_skips_nothing_and_inherits_nothing(service, browser_context):
    def type_name(name):
        page.fill("#reviewer", name)
        press_keys(page, "Enter")

    first_key, second_key = service.order[:2]
    with start_review(service.run.path) as (_, url):
        page = open_page(browser_context, url)
        type_name("Anna")
        expect_decision(page, first_key)
        press_keys(page, "n", "a", "Enter", "1")
        expect(page.locator("#last-annotation")).to_contain_text("Saved")
        press_keys(page, "n", "b")

        type_name("Bo")
        expect_decision(page, second_key)
        expect(page.locator("#note")).to_have_value("")
        expect(page.locator("#last-annotation")).to_be_empty()
        page.select_option("#mode", "others")
        expect_decision(page, first_key)
        assert page.locator("[aria-pressed=true]").count() == 0
        press_keys(page, "1")
        expect(page.locator("#last-annotation")).to_contain_text("Saved")
        notes = {
            (key, annotation.reviewer): annotation.note
            for key, by_reviewer in service.read_annotations().items()
            for annotation in by_reviewer.values()
        }
        assert notes == {(first_key, "Anna"): "a", (second_key, "Anna"): "b", (first_key, "Bo"): ""}
        type_name("ANNA")
        page.close()
    with start_review(service.run.path) as (_, url):
        page = open_page(browser_context, url)
        expect(page.locator("#reviewer")).to_have_value("ANNA")
        expect(page.locator("#note")).to_have_value("b")


def test_each_list_is_traversed_to_its_end(service, browser_context):
    order = service.order
    record_labels(service, order[:15], "Jo", label=None)
    record_labels(service, order[15:29], "Al")
    record_labels(service, order[29:58], "Al", label=None)
    with start_review(service.run.path, "--reviewer", "jo") as (_, url):
        page = open_page(browser_context, url)
        for mode, keys, shortcut in [
            ("mine", order[14::-1], "f"),
            ("unsure", order[14::-1], "f"),
            ("others", order[15:58], "f"),
            ("new", order[58:], "1"),
        ]:
            page.select_option("#mode", mode)
            for key in keys:
                expect_decision(page, key)
                press_keys(page, shortcut)
            expect(page.locator("#question")).to_contain_text("Nothing is waiting here")
            press_keys(page, "b")
            expect_decision(page, keys[-1])


def test_conflicts_follow_other_reviewers_and_stay_in_view(service, browser_context):
    keys = service.order[:2]
    with start_review(service.run.path, "--reviewer", "Jo") as (_, url):
        page = open_page(browser_context, url)
        record_labels(service, keys, "<i>Al</i>", "yes")
        record_labels(service, keys, "Bo", "no")
        conflict_buttons = page.locator("#conflicts button")
        expect(conflict_buttons).to_have_count(2)
        expect(conflict_buttons.last).to_be_in_viewport()
        expect(conflict_buttons.last).to_contain_text("<i>Al</i>: yes; Bo: no")
        assert_accessible(page)

        conflict_buttons.last.click()
        expect_decision(page, keys[1])
        press_keys(page, "2")
        expect(conflict_buttons).to_have_count(1)
        expect(conflict_buttons).to_contain_text(" · ".join(keys[0]))


def test_enough_shows_the_result_and_rewrites_the_report_page(service, browser_context):
    run_directory = service.run.path
    report_path = ce.analyze(run_directory).write_html(run_directory / "report.html")
    assert "No gold labels" in report_path.read_text("utf-8")
    with start_review(run_directory) as (_, url):
        page = open_page(browser_context, url)
        assert "best" not in page.content()
        record_labels(service, service.order[:45], "Al")
        expect(page.locator("#stopping-message")).to_contain_text("Enough")
        expect(page.locator("#result-title")).to_have_text(f"Recommended: {BEST_MODEL_NAME}")
        recommendation = ce.analyze(run_directory).recommendation
        expect(page.locator("#result-text")).to_have_text(recommendation.reason)
        expect(page.locator("#report-state")).to_have_text("is up to date.")
        assert "No gold labels" not in report_path.read_text("utf-8")
        assert page.request.get(f"{url}report").body() == report_path.read_bytes()
        assert_accessible(page)


def test_report_page_is_rewritten_at_exit(service):
    record_labels(service, service.order[:5], "Al")
    report_path = write_text(service.run.path / "report.html", "No gold labels")
    with start_review(service.run.path) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 0
    assert "No gold labels" not in report_path.read_text("utf-8")
