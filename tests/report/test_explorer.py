"""The page's decision explorer and its printed form, in Chromium."""

import shutil
import subprocess

import pytest
from support.browser import LAPTOP_WIDTH, PHONE_WIDTH, browser, open_page  # noqa: F401
from support.rule_runs import OTHER, PENDING, RIGHT, WRONG, record_run

import contract_eval as ce
from contract_eval.report.cells import ReportCell
from contract_eval.report.document import Document, ReportSection, build_table
from contract_eval.report.render.html.page import write_page

# Test parameters shadow the imported `open_page` fixture.
# ruff: noqa: F811

QUESTION = (
    "The receiving party shall notify the disclosing party in writing before it discloses any "
    "confidential information under a law, a regulation or a court order, and shall help the "
    "disclosing party to contest that disclosure at the expense of the disclosing party."
)
MODEL_NAMES = ("first", "second", "third", "fourth", "fifth")
# The baseline answers that are not RIGHT, by contract and model. None is an invalid reply.
BASELINE_ANSWERS = {
    "c0": {"fifth": WRONG},
    "c1": {"first": WRONG, "second": WRONG, "third": None},
    "c2": {"first": OTHER, "fifth": WRONG},
}
IS_UNCOVERED_SCRIPT = """element => {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const y = (top + bottom) / 2;
  return [left + 2, right - 2].every(x => element.contains(document.elementFromPoint(x, y)));
}"""


def record_page(run_directory, *, labelled):
    """Write the page of five models on 30 contracts and one question, all of them anchors.

    In the stability design, "fifth" changes its answer on c7 and leaves c8 and c9 pending.
    """

    def make_rule(name):
        def choose_answer(trial, _):
            if name == "fifth" and trial.anchor and trial.contract in ("c8", "c9"):
                return PENDING
            if name == "fifth" and trial.condition == "C" and trial.contract == "c7":
                return WRONG
            return BASELINE_ANSWERS.get(trial.contract, {}).get(name, RIGHT)

        return choose_answer

    hypotheses = {"notice": QUESTION.replace(" shall ", " shall\n").replace("fiden", "fi\u00adden")}
    gold = {"notice": RIGHT} if labelled else {}
    contracts = tuple(ce.Contract(f"c{n}", f"Text {n}.", hypotheses, gold) for n in range(30))
    models = {name: make_rule(name) for name in MODEL_NAMES}
    designs = [ce.Baseline(), ce.Stability(panel="all", anchors="all")]
    run = record_run(run_directory, models, ce.Dataset("data", contracts), designs)
    return ce.analyze(run).write_html(run_directory / "page.html")


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    return record_page(tmp_path_factory.mktemp("explorer"), labelled=True)


def get_listed_contracts(page):
    headings = page.locator("#explorer th button").all_inner_texts()
    return [heading.split(" · ")[0] for heading in headings]


def assert_section_is_at_top(page, section_id):
    page.evaluate("new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")
    assert 0 <= page.locator(f"#{section_id}").bounding_box()["y"] < 100


def read_pdf_pages(page, pdf_path):
    if shutil.which("pdftotext") is None:
        pytest.skip("there is no pdftotext on PATH")
    page.pdf(path=pdf_path, format="A4")
    text = subprocess.check_output(["pdftotext", "-layout", pdf_path, "-"], encoding="utf-8")
    return [" ".join(page_text.split()) for page_text in text.split("\f")[:-1]]


def test_model_filter_narrows_disagreements_to_its_dissents(open_page, page_path):
    page = open_page(page_path)
    page.check("[name=disagree]")
    assert get_listed_contracts(page) == ["c0", "c1", "c2"]
    expected_contracts_by_model = {"fifth": ["c0", "c1", "c2"], "first": ["c1", "c2"], "third": []}
    for name, expected_contracts in expected_contracts_by_model.items():
        page.select_option("[name=model]", f"{name} (simulated)")
        assert get_listed_contracts(page) == expected_contracts


def test_changed_count_is_out_of_decisions_answered_repeatedly(open_page, page_path):
    page = open_page(page_path)
    page.check("[name=changed]")
    assert "more than once: 30, of which 1 changed" in page.inner_text("#filter-summary")
    page.select_option("[name=model]", "fifth (simulated)")
    assert "more than once: 28, of which 1 changed" in page.inner_text("#filter-summary")


@pytest.mark.parametrize("viewport_width", [LAPTOP_WIDTH, PHONE_WIDTH])
def test_open_row_keeps_heading_and_selected_model_on_screen(open_page, page_path, viewport_width):
    page = open_page(page_path, viewport_width)
    page.select_option("[name=model]", "fifth (simulated)")
    page.locator("#explorer th button").first.click()
    last_reply = page.locator("#explorer .reply").last
    last_reply.evaluate("row => scrollBy(0, row.getBoundingClientRect().top - 300)")
    page.evaluate("new Promise(requestAnimationFrame)")

    heading = page.locator("#explorer thead th", has_text="fifth")
    wrong_cell = last_reply.locator(".incorrect")
    assert heading.evaluate(IS_UNCOVERED_SCRIPT)
    assert wrong_cell.evaluate(IS_UNCOVERED_SCRIPT)
    assert wrong_cell.bounding_box()["x"] == heading.bounding_box()["x"]


def test_section_link_keeps_filters_and_page(open_page, page_path):
    page = open_page(page_path)
    page.select_option("[name=gold]", RIGHT)
    page.click("#next")
    page.click("nav >> text=Scores")
    assert_section_is_at_top(page, "models")
    assert page.url.endswith(f"#models?gold={RIGHT}")
    assert page.inner_text("#count") == "21–30 of 30"

    page.reload()
    assert page.input_value("[name=gold]") == RIGHT
    assert_section_is_at_top(page, "models")


def test_disagreements_link_works_on_every_click(open_page, tmp_path):
    page = open_page(record_page(tmp_path, labelled=False))
    for _ in range(2):
        page.evaluate("scrollTo(0, 0)")
        page.click(".verdict a")
        assert_section_is_at_top(page, "decisions")
        assert get_listed_contracts(page) == ["c0", "c1", "c2"]


@pytest.mark.parametrize("media", ["screen", "print"])
def test_questions_are_shown_whole(open_page, page_path, media):
    page = open_page(page_path, PHONE_WIDTH)
    page.emulate_media(media=media)
    for table_id in ("explorer", "table-hypotheses"):
        question = page.locator(f"#{table_id} tbody th small").first
        assert question.inner_text() == QUESTION
        assert question.evaluate("element => element.scrollHeight <= element.clientHeight + 1")


def test_printed_table_has_headings_on_every_page(open_page, tmp_path):
    rows = [{"Model": f"row-{n}", "Median latency": ReportCell("1.00 s")} for n in range(150)]
    table = build_table(rows, name="long", title="Long table", caption="")
    document = Document("Title", [], [], [ReportSection("scores", "Scores", [table])])
    page = open_page(write_page(tmp_path / "page.html", document, charts=[]))
    page_texts = [text for text in read_pdf_pages(page, tmp_path / "page.pdf") if "row-" in text]
    assert len(page_texts) >= 3
    for text in page_texts:
        assert "Model Median latency row-" in text


def test_printed_explorer_has_headings_on_every_page(open_page, page_path, tmp_path):
    page = open_page(page_path)
    page.locator("#explorer th button").last.scroll_into_view_if_needed()
    page_texts = [
        text for text in read_pdf_pages(page, tmp_path / "page.pdf") if "· notice" in text
    ]
    assert len(page_texts) >= 2
    for text in page_texts:
        assert "Contract and question" in text.partition("· notice")[0]
