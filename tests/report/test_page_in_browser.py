"""The HTML page, opened in Chromium."""

import csv
from collections import defaultdict

import pytest
from axe_playwright_python.sync_playwright import Axe
from support.browser import LAPTOP_WIDTH, PHONE_WIDTH, browser, open_page  # noqa: F401
from support.public_data import PREDICTIONS, needs_public_data
from support.report_runs import (
    BASELINE_AND_STABILITY,
    MARKUP_STRINGS,
    TEN_MODELS,
    record_markup_run,
    record_ten_models,
    record_two_models,
    rewrite_attempts,
)
from support.rule_runs import (
    OTHER,
    PENDING,
    RIGHT,
    WRONG,
    make_noisy_rule,
    make_uniform_dataset,
    record_run,
)

import contract_eval as ce
from contract_eval.data.readers.pdf.text import read_pdf
from contract_eval.report.render.html import explorer

# Test parameters shadow the imported `open_page` fixture.
# ruff: noqa: F811

VIEWPORT_HEIGHT = 800  # pixels, as `open_page` sets it
A4_CONTENT_WIDTH = 688  # pixels, within the page's print margins

# Returns the pairs of overlapping texts in an <svg>, and each text that extends beyond its sides.
FIND_TEXT_OVERLAPS_SCRIPT = """svg => {
  const labels = [...svg.querySelectorAll("text")].map(element => (
    {text: element.textContent, box: element.getBoundingClientRect()}
  ));
  const bounds = svg.getBoundingClientRect();
  const hasOverlap = (first, second) => first.left < second.right && second.left < first.right
    && first.top + 2 < second.bottom && second.top + 2 < first.bottom;
  const overlaps = [];
  for (const [index, {text, box}] of labels.entries()) {
    for (const other of labels.slice(0, index)) {
      if (hasOverlap(box, other.box)) overlaps.push([text, other.text]);
    }
    if (box.left < bounds.left - 1 || box.right > bounds.right + 1) overlaps.push([text, "edge"]);
  }
  return overlaps;
}"""


def write_report_page(run):
    return ce.analyze(run).write_html(run.path / "page.html")


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def get_model_names(page):
    """Return the row headings of the Scores table, in their current order."""
    headings = page.locator("#table-models tbody th").all_inner_texts()
    return [heading.removesuffix(" (simulated)") for heading in headings]


def get_match_count(page):
    """Return the number of decisions that match the explorer's filters."""
    pager_text = page.inner_text("#count")
    if pager_text == "No decision matches.":
        return 0
    return int(pager_text.rpartition(" of ")[2])


def get_scroll_width(page):
    return page.evaluate("document.documentElement.scrollWidth")


def find_serious_accessibility_violations(page):
    return [
        (violation["id"], violation["nodes"][0]["html"])
        for violation in Axe().run(page).response["violations"]
        if violation["impact"] in ("serious", "critical")
    ]


@pytest.fixture(scope="module")
def three_model_page_path(tmp_path_factory):
    """Write the page of three models on 12 contracts and 3 hypotheses, all of them anchors.

    "good" is always correct. "bad" is always wrong on h2, and its cost is unknown. "flaky" has two
    wrong replies and one invalid reply, all on h1 of c3.
    """
    flaky_answers = {("B", 0): WRONG, ("C", 1): OTHER, ("D", 2): None}
    costs = {"good": 9.0, "flaky": 10.0, "bad": None}

    def choose_flaky_answer(trial, _):
        if trial.contract == "c3" and trial.anchor == "h1":
            return flaky_answers.get((trial.condition, trial.repeat), RIGHT)
        return RIGHT

    def set_measurements(attempt):
        attempt.cost = costs[attempt.model]
        attempt.latency = 1.0
        if attempt.cause:
            attempt.latency = 2.5
            attempt.message = "2 ids missing"
            attempt.answer = "a quoted clause"

    models = {
        "flaky": choose_flaky_answer,
        "bad": lambda _, hypothesis_id: WRONG if hypothesis_id == "h2" else RIGHT,
        "good": lambda *_: RIGHT,
    }
    dataset = make_uniform_dataset(hypothesis_count=3)
    designs = [ce.Baseline(), ce.Stability(anchors="all")]
    run = record_run(tmp_path_factory.mktemp("three_models"), models, dataset, designs)
    return write_report_page(rewrite_attempts(run, set_measurements))


@pytest.fixture(scope="module")
def ten_model_page_path(tmp_path_factory):
    dataset = make_uniform_dataset(contract_count=40, hypothesis_count=17)
    return write_report_page(record_ten_models(tmp_path_factory.mktemp("ten_models"), dataset))


def test_columns_sort_numerically_with_unknown_values_last(open_page, three_model_page_path):
    page = open_page(three_model_page_path)
    table = page.locator("#table-models")
    cost_heading = table.get_by_role("button", name="Cost per contract")

    cost_heading.click()
    assert get_model_names(page) == ["flaky", "good", "bad"]  # 10 > 9, although "10" < "9"
    cost_heading.press("Enter")
    assert get_model_names(page) == ["good", "flaky", "bad"]
    assert "Cost" in table.locator("[aria-sort=ascending]").inner_text()
    table.get_by_role("button", name="Model").click()
    assert get_model_names(page) == ["bad", "flaky", "good"]


def test_summary_is_visible_without_scrolling(open_page, three_model_page_path):
    page = open_page(three_model_page_path)
    assert page.inner_text(".verdict h2") == "Recommendation: good (simulated)"
    assert page.locator("#table-summary tbody td").first.inner_text().split() == [
        "100.0%",
        "[75.8,",
        "100.0]",
    ]
    for selector in (".status-badge", "#summary svg", "#table-summary"):
        box = page.locator(selector).bounding_box()
        assert box["y"] + box["height"] <= VIEWPORT_HEIGHT


def record_run_with_failures(run_directory, scenario):
    """Record two noisy models. Model "b" also has invalid replies, and may have pending trials."""
    choose_noisy_answer = make_noisy_rule(0.6, margin_seed=2, seed=2)

    def choose_answer_or_fail(trial, hypothesis_id):
        if scenario == "incomplete" and trial.contract == "c2" and trial.repeat == 0:
            return PENDING
        if trial.contract == "c4" and trial.condition == "C":
            return None
        return choose_noisy_answer(trial, hypothesis_id)

    models = {"a": make_noisy_rule(0.3, margin_seed=1, seed=1), "b": choose_answer_or_fail}
    dataset = make_uniform_dataset(labelled=scenario != "unlabelled")
    designs = [*BASELINE_AND_STABILITY, ce.Wording(panel=3)]
    return record_run(run_directory, models, dataset, designs)


def count_filter_matches(export_rows):
    """Return the number of decisions in `export_rows` that each checkbox filter should match."""
    baseline_labels = defaultdict(set)
    labels_by_model = defaultdict(set)
    wrong_decisions = set()
    invalid_decisions = set()
    for row in export_rows:
        decision = (row["contract"], row["hypothesis"])
        if row["predicted"]:
            labels_by_model[decision, row["model"]].add(row["predicted"])
            if row["design"] == "baseline":
                baseline_labels[decision].add(row["predicted"])
        if row["correct"] == "False":
            wrong_decisions.add(decision)
        if row["status"] == "invalid":
            invalid_decisions.add(decision)
    disputed_decisions = {
        decision for decision, labels in baseline_labels.items() if len(labels) > 1
    }
    changed_decisions = {
        decision for (decision, _), labels in labels_by_model.items() if len(labels) > 1
    }
    return {
        "wrong": len(wrong_decisions),
        "invalid": len(invalid_decisions),
        "disagree": len(disputed_decisions),
        "changed": len(changed_decisions),
    }


def assert_model_b_accuracy_matches(page, export_rows):
    answered_rows = [
        row
        for row in export_rows
        if row["model"] == "b" and row["design"] == "baseline" and row["correct"]
    ]
    correct_count = sum(row["correct"] == "True" for row in answered_rows)
    summary_row = page.locator("#table-summary tbody tr", has_text="b (simulated)")
    accuracy_text = summary_row.locator("td").first.inner_text()
    assert f"{correct_count / len(answered_rows):.1%}" in accuracy_text
    assert f"{correct_count} of {len(answered_rows)}" in page.inner_text("#table-models")

    cell_texts = page.locator("#table-hypotheses td:nth-child(3) span").all_inner_texts()
    correct_counts, answered_counts = zip(*(text.split(" of ") for text in cell_texts), strict=True)
    assert sum(map(int, correct_counts)) == correct_count
    assert sum(map(int, answered_counts)) == len(answered_rows)


@pytest.mark.parametrize("scenario", ["complete", "incomplete", "unlabelled"])
def test_page_counts_match_csv_export(open_page, tmp_path, scenario):
    run = record_run_with_failures(tmp_path / "run", scenario)
    export_path = ce.export(run, format="csv", out=tmp_path / "all.csv")
    export_rows = [row for row in read_csv_rows(export_path) if row["counted"] == "True"]
    expected_counts = count_filter_matches(export_rows)
    if scenario == "unlabelled":
        del expected_counts["wrong"]  # the page has no such filter

    page = open_page(write_report_page(run))
    assert len({(row["contract"], row["hypothesis"]) for row in export_rows}) == 96
    assert get_match_count(page) == 96
    compared_count = 88 if scenario == "incomplete" else 96  # "b" leaves one contract pending
    expected_finding = f"disagree on {expected_counts['disagree']} of {compared_count}"
    assert page.inner_text("#decisions").count(expected_finding) == 1
    for filter_name, expected_count in expected_counts.items():
        assert expected_count > 0
        page.check(f"[name={filter_name}]")
        assert get_match_count(page) == expected_count
        page.uncheck(f"[name={filter_name}]")
    if scenario != "unlabelled":
        assert_model_b_accuracy_matches(page, export_rows)


def test_filters_combine_persist_in_url_and_apply_to_download(open_page, three_model_page_path):
    page = open_page(three_model_page_path)
    page.focus("#next")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert page.inner_text("#count") == "21–36 of 36"
    assert page.evaluate("document.activeElement.id") == "next"

    page.check("[name=wrong]")
    page.select_option("[name=model]", "bad (simulated)")
    page.fill("[name=contract]", "C1")
    assert page.locator("#explorer th button").all_inner_texts() == ["c1 · h2"]

    page.fill("[name=contract]", "c")
    page.reload()
    assert get_match_count(page) == 12
    assert page.is_checked("[name=wrong]")

    with page.expect_download() as download:
        page.click("#download")
    downloaded_rows = read_csv_rows(download.value.path())
    assert [row["hypothesis"] for row in downloaded_rows] == ["h2"] * 12
    assert [row["bad (simulated)"] for row in downloaded_rows] == [WRONG] * 12

    page.locator("#table-hypotheses a").last.click()
    assert get_match_count(page) == 1
    assert page.input_value("[name=hypothesis]") == "h1"


def test_expanded_row_shows_every_reply(open_page, three_model_page_path):
    page = open_page(three_model_page_path)
    page.check("[name=changed]")
    page.locator("#explorer th button").press("Enter")

    flaky_replies = page.locator("#explorer .reply td:nth-child(3)").all_inner_texts()
    assert "".join(reply[0] for reply in flaky_replies) == "✓✓✓✓✕✓✓✓✕✓✓✓✕"
    for expected_text in ("2.5 s, $10", "malformed", "2 ids missing"):
        assert expected_text in flaky_replies[-1]
    assert "asked last of all, reply 3" in page.inner_text("#explorer")
    assert "2 ids missing (1)" in page.inner_text("#table-failures")


def test_least_accurate_hypothesis_is_first_with_its_mistake(open_page, three_model_page_path):
    page = open_page(three_model_page_path)
    first_row = page.locator("#table-hypotheses tbody tr").first.inner_text()
    assert first_row.startswith("h2")
    assert "said contradiction, should be entailment\xa0×12" in first_row


@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_page_has_no_serious_accessibility_violation(
    open_page, three_model_page_path, color_scheme
):
    page = open_page(three_model_page_path)
    page.emulate_media(color_scheme=color_scheme)
    page.locator("#explorer th button").first.click()
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    assert find_serious_accessibility_violations(page) == []


def test_gate_page_lists_changes_and_fits_phone(open_page, three_model_page_path, tmp_path):
    run_directory = three_model_page_path.parent
    gate_result = ce.compare(f"{run_directory}#good", f"{run_directory}#bad")
    page = open_page(gate_result.write_html(tmp_path / "gate.html"), PHONE_WIDTH)
    assert page.inner_text(".verdict h2") == "The gate failed"
    assert page.locator("#table-changes-0 tbody tr").count() == 12
    assert get_scroll_width(page) == PHONE_WIDTH
    assert find_serious_accessibility_violations(page) == []


def test_model_with_unknown_cost_is_in_caption_but_not_plotted(open_page, three_model_page_path):
    figure = open_page(three_model_page_path).locator("#figure-cost-accuracy")
    assert "Not drawn: bad (simulated) (cost unknown)" in figure.locator("figcaption").inner_text()
    assert "bad" not in figure.locator("svg").text_content()


def test_markup_in_user_text_is_displayed_literally(open_page, tmp_path):
    page = open_page(write_report_page(record_markup_run(tmp_path)), PHONE_WIDTH)
    page.select_option("[name=hypothesis]", index=1)
    page.locator("#explorer th button").first.click()

    assert get_model_names(page) == list(MARKUP_STRINGS)
    assert MARKUP_STRINGS[0] in page.inner_text("#explorer .reply:last-of-type, #explorer")
    assert MARKUP_STRINGS[0] in page.title()
    figure_texts = page.locator("#figure-anchor-states text").all_text_contents()
    assert {f"{name} (simulated)" for name in MARKUP_STRINGS} <= set(figure_texts)
    assert page.locator("img, main a:not([href^='#'])").count() == 0
    assert get_scroll_width(page) == PHONE_WIDTH


@pytest.mark.parametrize("viewport_width", [LAPTOP_WIDTH, PHONE_WIDTH])
def test_figure_labels_of_ten_models_do_not_overlap(open_page, ten_model_page_path, viewport_width):
    page = open_page(ten_model_page_path, viewport_width)
    assert get_scroll_width(page) == viewport_width
    figures = page.locator("figure svg").all()
    assert len(figures) == 6
    for figure in figures:
        assert figure.evaluate(FIND_TEXT_OVERLAPS_SCRIPT) == []
        assert figure.bounding_box()["width"] >= 310  # the width at which it was drawn
    scatter_plot_text = page.locator("#figure-cost-accuracy svg").text_content()
    for name in TEN_MODELS:
        assert f"{name[-8:]} (simulated)" in scatter_plot_text


def test_printing_expands_tables_without_clipping(open_page, ten_model_page_path, tmp_path):
    page = open_page(ten_model_page_path, A4_CONTENT_WIDTH)
    page.pdf(path=tmp_path / "page.pdf", format="A4")
    pdf_text = " ".join(read_pdf(tmp_path / "page.pdf").split())
    assert "Stability: latency, step by step Model" in pdf_text

    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    right_edges = page.eval_on_selector_all(
        "table", "tables => tables.map(table => table.getBoundingClientRect().right)"
    )
    assert max(right_edges) <= A4_CONTENT_WIDTH + 1


def test_incomplete_run_has_alert_and_figure_warnings(open_page, tmp_path):
    models = {
        "finished": lambda *_: RIGHT,
        "interrupted": lambda trial, _: PENDING if trial.repeat == 2 else RIGHT,
    }
    run = record_run(tmp_path, models, designs=BASELINE_AND_STABILITY)
    page = open_page(write_report_page(run))
    assert page.locator("body").inner_text().startswith("Incomplete: 48 of 312 trials")
    assert "at best" in page.locator("#table-models").inner_text()
    for figure in page.locator("figure svg").all():
        assert "Incomplete" in figure.text_content()
        assert "frontier" not in figure.text_content()


def test_unlabelled_run_shows_disagreements_instead_of_accuracy(open_page, tmp_path):
    page = open_page(write_report_page(record_two_models(tmp_path, labelled=False)))
    accuracy_elements = "#errors, #figure-accuracy, #figure-rankings, .correct, .incorrect"
    assert page.locator(accuracy_elements).count() == 0
    assert "Accuracy" not in page.locator("#table-models").inner_text()
    text_before_method = page.inner_text("body").rpartition("Method\n")[0]
    assert "wrong" not in text_before_method.lower()
    assert page.inner_text(".verdict h2").startswith("The models disagree on")

    page.click(".verdict a")
    assert page.is_checked("[name=disagree]")
    assert 0 < get_match_count(page) < 96
    assert page.locator("#table-agreement").is_visible()


def test_explorer_over_reply_limit_prioritizes_disagreements(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "MAX_REPLIES", 50)
    page = open_page(write_report_page(record_two_models(tmp_path)))
    included_count = get_match_count(page)
    assert included_count > 0
    assert f"holds {included_count} of the run's 96 decisions" in page.inner_text("#explorer-limit")
    page.check("[name=disagree]")
    assert get_match_count(page) == included_count


@needs_public_data
def test_page_matches_published_results(open_page, tmp_path):
    page = open_page(ce.analyze(PREDICTIONS, paper=True).write_html(tmp_path / "study.html"))
    jev_row = page.locator("#table-models tbody tr").first.inner_text()
    for expected_text in ("77.38%", "[75.99, 78.81]", "$0.000228", "1.24 s"):
        assert expected_text in jev_row
    summary_table = page.inner_text("#table-summary")
    for expected_text in ("77.38%", "All correct", "23 of 30"):
        assert expected_text in summary_table


def test_load_test_page_has_curves_and_fits_phone(open_page, tmp_path):
    model = ce.Model("sim/instant", name=MARKUP_STRINGS[0])
    report = ce.load_test(
        ce.load_dataset("sample"), model, out=tmp_path, concurrency=[1, 2], requests=5, quiet=True
    )
    page = open_page(report.write_html(tmp_path / "page.html"), PHONE_WIDTH)
    assert page.locator("figure h3").all_text_contents() == ["Throughput", "Latency", "Answers"]
    assert MARKUP_STRINGS[0] in page.locator("#summary").inner_text()
    assert "p95" in page.inner_text("#table-summary")
    assert "UTC" in page.inner_text("header")
    assert get_scroll_width(page) == PHONE_WIDTH
