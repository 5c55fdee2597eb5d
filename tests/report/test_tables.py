"""Tables as Markdown, LaTeX and data frame rows."""

import re
import shutil
import string
import subprocess

import pandas
import polars
import pypdfium2
import pytest
from hypothesis import given, strategies as st
from markdown_it import MarkdownIt
from support.public_data import PREDICTIONS, needs_public_data
from support.report_runs import MARKUP_STRINGS, record_markup_run, record_two_models
from support.rule_runs import PENDING, RIGHT, record_run

import contract_eval as ce
from contract_eval.report.render.latex import escape_latex
from contract_eval.report.render.markdown import escape_markdown

MARKDOWN_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def parse_plain_texts(markdown):
    """Return the text of each cell, heading and paragraph, and assert that none has markup."""
    spans = [token.children for token in MARKDOWN_PARSER.parse(markdown) if token.type == "inline"]
    assert {token.type for span in spans for token in span} <= {"text"}
    return ["".join(token.content for token in span) for span in spans]


def remove_whitespace(text):
    return "".join(text.split())


@given(st.text(string.punctuation + "aw北 ", min_size=1).map(str.strip).filter(bool))
def test_escaped_text_round_trips_through_markdown_cell(text):
    markdown = f"| {escape_markdown(text)} | x |\n| --- | --- |"
    assert parse_plain_texts(markdown) == [text, "x"]


def test_markdown_renders_markup_in_model_names_literally(tmp_path):
    texts = parse_plain_texts(ce.analyze(record_markup_run(tmp_path)).to_markdown())
    assert {f"{name} (simulated)" for name in MARKUP_STRINGS} <= set(texts)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"a_b & 5% $x^2$ #1", r"a\_b \& 5\% \$x\textasciicircum{}2\$ \#1"),
        ("\\input{x}\n[1]--", r"\textbackslash{}input\{x\}\textbackslash{}n{[}1{]}-{}-"),
    ],
)
def test_latex_special_characters_are_escaped(text, expected):
    assert escape_latex(text) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
def test_latex_compiles_and_typesets_model_names_literally(tmp_path):
    model_names = [*MARKUP_STRINGS[:3], "[1cm]x", "*star", "(r)x", "a--b,,c!`d?`e<<f", "^^5cend é"]
    models = dict.fromkeys(model_names, lambda *_: RIGHT)
    run = record_run(tmp_path, models, designs=[ce.Stability()])
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"
        rf"\begin{{document}}{ce.analyze(run).to_latex()}\end{{document}}",
        encoding="utf-8",
    )

    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, input=b"")
    assert process.returncode == 0, process.stdout[-800:]
    assert b"Overfull" not in process.stdout
    assert b"too large" not in process.stdout

    with pypdfium2.PdfDocument(tmp_path / "paper.pdf") as document:
        pdf_text = remove_whitespace(document[0].get_textpage().get_text_bounded())
    for name in model_names:
        assert remove_whitespace(name) in pdf_text


def test_saved_tables_of_incomplete_run_have_warning(tmp_path):
    run = record_run(tmp_path, lambda trial, _: PENDING if trial.repeat else RIGHT)
    paths = ce.analyze(run).save_tables(tmp_path / "tables")
    assert {"models.md", "models.tex"} <= {path.name for path in paths}
    for path in paths:
        text = path.read_text(encoding="utf-8")
        assert "Incomplete run" in text
        assert "m (simulated)" in text


def test_columns_without_known_values_are_omitted(tmp_path):
    markdown = ce.analyze(record_two_models(tmp_path, labelled=False, cost=None)).to_markdown()
    assert "| Model | Unchanged | Median latency | p95 latency | Coverage |" in markdown
    assert "$" not in markdown


@needs_public_data
def test_tables_match_published_results():
    markdown = ce.analyze(PREDICTIONS, paper=True).to_markdown()
    assert "| jev | 23 | 2 | 5 | 0 |" in markdown
    assert "| gemini-flash-lite | jev | +5.16 [3.49, 6.98] |" in markdown
    assert re.search(
        r"\| qwen4b \| asked alone[^|]*A→B[^|]*\| \d+ \| 9 \| 4 \| 4 \| 1 \| ", markdown
    )
    assert "| qwen4b | A→B | 0.0 [" in markdown


@pytest.mark.parametrize("labelled", [True, False])
def test_metric_rows_load_into_polars_and_pandas(tmp_path, labelled):
    report = ce.analyze(record_two_models(tmp_path, labelled=labelled))

    polars_frame = polars.DataFrame(report.rows())
    assert polars_frame.select("model", "design", "metric", "key").is_unique().all()
    (row,) = polars_frame.filter(model="calm", design="baseline", metric="accuracy").to_dicts()
    accuracy = report.models["calm"].baseline.accuracy
    assert row["value"] == accuracy.value
    assert row["low"] == accuracy.low
    assert row["simulated"] is True
    assert (row["value"] is not None) == labelled

    pandas_frame = pandas.DataFrame(report.rows())
    changed_rows = pandas_frame.query("metric == 'changes.changed' and key == 'A-B'")
    expected_counts = [model.stability.changes["A-B"].changed for model in report.models.values()]
    assert list(changed_rows["value"]) == expected_counts


@needs_public_data
def test_saved_tables_include_step_latency_token_ratio_and_recall(tmp_path):
    ce.analyze(PREDICTIONS, paper=True).save_tables(tmp_path)

    def read_table(name):
        return (tmp_path / f"{name}.md").read_text("utf-8")

    step_pattern = r"\| jev \| B→C \|.*\| \+0.19 s \[0.0[56]\d*, 0.24\] \|"
    assert re.search(step_pattern, read_table("stability-times"))
    assert "×" in read_table("differences-output-tokens")
    assert "Macro-F1" in read_table("stability")
    assert "| jev | D |" in read_table("stability-recall")
