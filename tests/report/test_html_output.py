"""The HTML source of the page and of the notebook display."""

import re
from types import SimpleNamespace

import jinja2
import pytest
from support.report_runs import (
    BASELINE_AND_STABILITY,
    MARKUP_STRINGS,
    record_markup_run,
    record_two_models,
    rewrite_attempts,
)
from support.rule_runs import PENDING, RIGHT, make_uniform_dataset, record_run

import contract_eval as ce
from contract_eval.report.document import Document, ReportSection, TemplateBlock, VerdictBlock
from contract_eval.report.render.html.page import render_notebook_html, write_page
from contract_eval.report.render.terminal import render_text


def render_page_html(run):
    path = ce.analyze(run).write_html(run.path / "new" / "page.html")
    return path.read_text(encoding="utf-8")


def find_figure_names(html):
    return set(re.findall(r'<figure id="figure-([\w-]+)"', html))


def test_simulated_run_page_has_every_figure_and_no_contract_text(tmp_path):
    dataset = ce.load_dataset("sample")
    designs = ["baseline", ce.Stability(panel=2), ce.Grouping(panel=1)]
    run = ce.run(dataset, ["sim/jev", "sim/cheap"], out=tmp_path, designs=designs, quiet=True)
    html = render_page_html(run)

    assert find_figure_names(html) == {
        "cost-accuracy",
        "accuracy",
        "anchor-states",
        "changes",
        "step-times",
        "latency",
        "latency-phases",
        "calibration",
        "deferral",
        "grouping",
    }
    for svg in re.findall(r"<svg.*?</svg>", html, re.DOTALL):
        assert "jev (simulated)" in svg
    assert "per million tokens" in html
    assert "Instructions: baseline" in html

    contract_excerpts = [
        line[:60]
        for contract in dataset.contracts
        for line in contract.text.splitlines()
        if len(line) > 60
    ]
    assert contract_excerpts
    assert not any(excerpt in html for excerpt in contract_excerpts)

    element_ids = re.findall(r'<[^>]* id="([^"]+)"', html)
    assert len(element_ids) == len(set(element_ids))
    assert not re.search(r"https?://", html)


@pytest.mark.parametrize("message", ["no label map", None])
def test_page_omits_invalid_reply_text(tmp_path, message):
    def add_reply_text(attempt):
        attempt.message = message
        attempt.answer = "the Recipient shall pay"

    run = record_run(tmp_path, lambda *_: None, designs=BASELINE_AND_STABILITY)
    html = render_page_html(rewrite_attempts(run, add_reply_text))
    assert "malformed" in html
    assert "Recipient shall pay" not in html


@pytest.mark.parametrize("answer", [RIGHT, None, PENDING])
@pytest.mark.parametrize("design", [ce.Baseline(), ce.Stability(repeats=1), ce.Grouping()])
def test_single_decision_run_renders_page(tmp_path, answer, design):
    dataset = make_uniform_dataset(contract_count=1, hypothesis_count=1)
    run = record_run(tmp_path, lambda *_: answer, dataset, [design], cost=None, latency=0.0)
    html = render_page_html(run)
    assert "m (simulated)" in html
    assert find_figure_names(html).isdisjoint({"cost-accuracy", "rankings"})
    assert not re.search(r"\b(nan|None|inf)\b", html)


def test_zero_cost_omits_cost_figure_with_explanation(tmp_path):
    html = render_page_html(record_two_models(tmp_path, cost=0.0))
    assert "cost-accuracy" not in find_figure_names(html)
    assert "Cost is not drawn against accuracy" in html


def test_undefined_template_name_raises(tmp_path):
    # By default Jinja would render the missing `seed` as an empty string.
    results = SimpleNamespace(method=SimpleNamespace(description=[]))
    section = ReportSection(
        "method", "Method", [TemplateBlock("method.html", {"results": results})]
    )
    document = Document(title="Title", tags=[], alerts=[], sections=[section])
    with pytest.raises(jinja2.UndefinedError, match="no attribute 'seed'"):
        write_page(tmp_path / "page.html", document, charts=[])


def test_verdict_warning_is_on_page_in_notebook_and_in_terminal(tmp_path):
    verdict = VerdictBlock("Headline", "Reason.", warnings=["It changes its answers."])
    document = Document("Title", [], [], [ReportSection("summary", "Summary", [verdict])])
    page_html = write_page(tmp_path / "page.html", document, charts=[]).read_text(encoding="utf-8")
    assert '<p class="verdict-warning">It changes its answers.</p>' in page_html
    assert "It changes its answers." in render_notebook_html(document)
    assert "\nWarning: It changes its answers.\n" in render_text(document, full=False)


def test_notebook_html_escapes_markup_and_has_no_script_or_style(tmp_path):
    html = ce.analyze(record_markup_run(tmp_path))._repr_html_()
    assert "Accuracy" in html
    assert "&lt;/script&gt;&lt;img" in html
    assert MARKUP_STRINGS[0] not in html
    assert "<script" not in html
    assert "<style" not in html
