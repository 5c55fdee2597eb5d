"""The `review` command: its page in a browser, its access control, and its exported workbook."""

# ruff: noqa: F811 (a parameter shadows the imported fixture that it names)

import csv
import http.client
import random
import shutil
import subprocess
from urllib.parse import urlsplit

import openpyxl
import pytest
from playwright.sync_api import expect
from support.browser import browser  # noqa: F401
from support.documents import write_text
from support.review_page import (
    browser_context,  # noqa: F401
    open_page,
    press_keys,
    read_sole_annotations,
)
from support.reviews import start_review
from support.runs import run_baseline, run_cli, wait_until

import contract_eval as ce
from contract_eval.review.contract_texts import UNAVAILABLE_TEXT
from contract_eval.review.service import ReviewService

FILLER = "".join(f"{number}. The parties shall meet in room {number}.\n" for number in range(3000))
CAP_CLAUSE = "=1+1 Liability is capped <b>at</b> the fees."
LAW_CLAUSE = "Scots law governs."
CHECKLIST = """id,hypothesis,options,guidance
cap,Liability is <i>capped</i>.,,Any cap counts.
=law,Which law governs?,"England, Wales|007",
"""
MODEL_NAME = "secret-name"
ORDER_COLUMN = 0
OPTIONS_COLUMN = 9
LABEL_COLUMN = 5
NOTES_COLUMN = 7


def choose_first_option(request):
    labels = {hypothesis_id: options[0] for hypothesis_id, options in request.options.items()}
    return ce.FunctionReply(labels, quotes={"cap": [CAP_CLAUSE]})


@pytest.fixture
def contract_directory(tmp_path):
    directory = tmp_path / "contracts"
    for index in range(4):
        # The emoji makes code point offsets differ from JavaScript's UTF-16 offsets.
        text = f"😀 Contract {index}\n{FILLER}{CAP_CLAUSE}\n{LAW_CLAUSE}\n{FILLER}"
        write_text(directory / f"0{index}.txt", text)
    return directory


@pytest.fixture
def run_directory(contract_directory, tmp_path):
    checklist_path = write_text(contract_directory / "list.csv", CHECKLIST)
    dataset = ce.load_dataset(contract_directory, checklist=checklist_path, label_set="yes,no")
    model = ce.FunctionModel(choose_first_option, name=MODEL_NAME, version="1")
    return run_baseline(dataset, model, tmp_path / "run").path


def send_request(server_url, path, method="GET", headers=None):
    connection = http.client.HTTPConnection(server_url.netloc)
    connection.request(method, path, headers=headers or {})
    with connection.getresponse() as response:
        connection.close()
        return response


def fill_and_shuffle_rows(cell_rows):
    """Label the first four rows with their second option and the fifth as unsure, then shuffle."""
    value_rows = [[cell.value for cell in cells] for cells in cell_rows]
    for values in value_rows[:5]:
        second_option = values[OPTIONS_COLUMN].split(" | ")[1]
        values[LABEL_COLUMN] = "Unsure" if values[ORDER_COLUMN] == 5 else second_option
        values[NOTES_COLUMN] = "=a note"
    random.Random(0).shuffle(value_rows)
    for cells, values in zip(cell_rows, value_rows, strict=True):
        for cell, value in zip(cells, values, strict=True):
            cell.value = value
            cell.data_type = "s" if isinstance(value, str) else "n"


def resave_with_libreoffice(path):
    profile_option = f"-env:UserInstallation={(path.parent / 'profile').as_uri()}"
    output_directory = path.parent / "resaved"
    command = ["soffice", profile_option, "--headless", "--convert-to", "xlsx"]
    subprocess.run(
        [*command, "--outdir", output_directory, path],
        cwd=path.parent,
        check=True,
        capture_output=True,
        timeout=300,
    )
    return output_directory / path.name


def test_keyboard_shortcuts_label_annotate_undo_and_navigate(run_directory, browser_context):
    first_key, second_key, third_key = ReviewService(run_directory).order[:3]
    with start_review(run_directory, "--reviewer", "Jo") as (_, url):
        page = open_page(browser_context, url)
        assert "models said" not in page.content()

        press_keys(page, "n", "s", "1", "Enter", "2")  # the note "s1", then the second option
        press_keys(page, "u")
        press_keys(page, "1", "z")
        expect(page.locator("#label-count")).to_have_text("1 labelled, 1 unsure.")
        wait_until(lambda: (run_directory / "labels.jsonl").read_text().count("\n") == 5)
        annotations = read_sole_annotations(run_directory)
        assert annotations.keys() == {first_key, second_key}
        assert annotations[first_key].label in ("no", "007")
        assert annotations[first_key].note == "s1"
        assert annotations[first_key].reviewer == "Jo"
        assert annotations[second_key].unsure
        expect(page.locator("#decision-id")).to_have_text(" · ".join(third_key))

        press_keys(page, "b")
        expect(page.locator("#last-annotation")).to_contain_text("The models said")
        press_keys(page, "1")
        expect(page.locator("#label-count")).to_have_text("2 labelled.")
        assert MODEL_NAME not in page.content()


def test_passages_and_search_matches_scroll_into_view(run_directory, browser_context):
    with start_review(run_directory) as (_, url):
        page = open_page(browser_context, url)
        for _, hypothesis_id in ReviewService(run_directory).order:
            expect(page.locator("#decision-id")).to_contain_text(hypothesis_id)
            highlight = page.locator("mark").first
            expect(highlight).to_have_text(CAP_CLAUSE if hypothesis_id == "cap" else LAW_CLAUSE)
            expect(highlight).to_be_in_viewport()
            press_keys(page, "1")
        assert page.locator("main b, main i").count() == 0, "markup must be shown as text"

        press_keys(page, "/")
        page.keyboard.type("ROOM 2999")
        press_keys(page, "Enter")
        expect(page.locator("#match-counter")).to_have_text("2 of 2")
        expect(page.locator("mark.search-match")).to_be_in_viewport()


def test_unsent_labels_survive_server_kill_and_tab_close(run_directory, browser_context):
    with start_review(run_directory) as (process, url):
        page = open_page(browser_context, url)
        process.kill()
        process.wait()
        page.keyboard.type("121")
        expect(page.locator("#error-message")).to_contain_text("3 labels are not saved")
        page.close()
    with start_review(run_directory) as (_, restarted_url):
        page = open_page(browser_context, restarted_url)
        expect(page.locator("#label-count")).to_have_text("3 labelled.")
    assert list(read_sole_annotations(run_directory)) == ReviewService(run_directory).order[:3]


def test_two_reviewers_get_different_decisions_and_see_conflicts(run_directory, browser_context):
    with (
        start_review(run_directory) as (_, url),
        browser_context.browser.new_context() as second_context,
    ):
        first_page = open_page(browser_context, url)
        second_page = open_page(second_context, url)
        second_page.fill("#reviewer", "Al")
        press_keys(second_page, "Enter")
        first_decision_id = first_page.inner_text("#decision-id")
        expect(second_page.locator("#decision-id")).to_contain_text("·")
        assert second_page.inner_text("#decision-id") != first_decision_id

        press_keys(first_page, "1")
        expect(first_page.locator("#last-annotation")).to_contain_text("Saved")
        second_page.select_option("#mode", "others")
        expect(second_page.locator("#decision-id")).to_have_text(first_decision_id)
        press_keys(second_page, "2")
        expect(second_page.locator("#agreement")).to_contain_text(
            "0 of 1 pairs of labels. In conflict: 1"
        )


def test_undo_restores_annotation_and_note_from_another_tab(run_directory, browser_context):
    with start_review(run_directory) as (_, url):
        first_tab = open_page(browser_context, url)
        second_tab = open_page(browser_context, url)
        press_keys(first_tab, "n", "x", "Enter", "u")
        expect(first_tab.locator("#last-annotation")).to_contain_text("Saved")
        press_keys(second_tab, "1")
        expect(second_tab.locator("#last-annotation")).to_contain_text("Saved")

        press_keys(second_tab, "z")
        expect(second_tab.locator("#label-count")).to_have_text("0 labelled, 1 unsure.")
        first_tab.select_option("#mode", "unsure")
        expect(first_tab.locator("#note")).to_have_value("x")


def test_server_rejects_wrong_token_host_and_origin(run_directory):
    with start_review(run_directory) as (_, url):
        server_url = urlsplit(url)
        page_path = server_url.path
        assert server_url.hostname == "127.0.0.1"
        response = send_request(server_url, page_path)
        assert response.status == 200
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")

        unauthorized_paths = ["/", "/text?contract=00", f"/{'0' * 48}/", page_path[:-2] + "/"]
        responses = [send_request(server_url, path) for path in unauthorized_paths]
        responses += [
            send_request(server_url, page_path, headers={"Host": "example.test"}),
            send_request(
                server_url, f"{page_path}labels", "POST", headers={"Origin": "http://example.test"}
            ),
        ]
        for response in responses:
            assert response.status == 403
            assert "Content-Security-Policy" in response.headers


def test_data_option_locates_moved_contracts_and_withholds_modified_texts(
    run_directory, contract_directory, tmp_path
):
    moved_directory = shutil.move(contract_directory, tmp_path / "moved")
    export_options = ("--export", tmp_path / "export.csv")
    assert "--data" in run_cli("review", run_directory, *export_options).stderr
    result = run_cli("review", run_directory, "--data", moved_directory, *export_options)
    assert result.returncode == 0

    write_text(moved_directory / "02.txt", "Other words.")
    sheet_path = tmp_path / "modified.csv"
    result = run_cli("review", run_directory, "--data", moved_directory, "--export", sheet_path)
    assert "('02')" in result.stderr
    sheet_text = sheet_path.read_text(encoding="utf-8")
    assert "Other words" not in sheet_text
    rows = list(csv.DictReader(sheet_text.splitlines(keepends=True)[1:]))
    assert {row["contract"] for row in rows if row["passage"] == UNAVAILABLE_TEXT} == {"'02"}
    assert len({row["contract"] for row in rows}) > 1

    for path in moved_directory.iterdir():
        write_text(path, "Other words.")
    result = run_cli("review", run_directory, "--data", moved_directory, "--no-browser")
    assert result.returncode != 0
    assert "missing or modified" in result.stderr


@pytest.mark.parametrize("use_libreoffice", [False, True])
def test_workbook_round_trips_after_rows_are_reordered(run_directory, tmp_path, use_libreoffice):
    if use_libreoffice and not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    path = tmp_path / "Jo.xlsx"
    assert "holds contract text" in run_cli("review", run_directory, "--export", path).stdout
    workbook = openpyxl.load_workbook(path)
    sheet = workbook["Review"]
    assert "contract text" in sheet["A1"].value
    assert len(sheet.data_validations.dataValidation) == 8
    cell_rows = list(sheet.iter_rows(min_row=5))
    assert {cell.data_type for cells in cell_rows for cell in cells[1:]} == {"s"}

    fill_and_shuffle_rows(cell_rows)
    workbook.save(path)
    if use_libreoffice:
        path = resave_with_libreoffice(path)

    first_import = run_cli("review", run_directory, "--import", path)
    assert "5 new labels. 4 are labelled" in first_import.stdout
    second_import = run_cli("review", run_directory, "--import", path)
    assert "0 new labels" in second_import.stdout
    annotations = read_sole_annotations(run_directory).values()
    assert {annotation.reviewer for annotation in annotations} == {"Jo"}
    assert {annotation.note for annotation in annotations} == {"=a note"}
    assert ce.analyze(run_directory).models[MODEL_NAME].baseline.accuracy.value == 0
    assert "may contain labels" in run_cli("review", run_directory, "--export", path).stderr
