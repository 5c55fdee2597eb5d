"""Rendering of a gate result as terminal text, Markdown, JUnit XML or one line."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from xml.etree import ElementTree

from contract_eval.analysis.formatting import format_model_name
from contract_eval.analysis.regression.results import (
    GateCheck,
    PairResult,
    Verdict,
    combine_verdicts,
)
from contract_eval.report.display_text import escape_control_characters
from contract_eval.report.gate_accuracy import (
    QUESTION_TABLE_CAPTION,
    QUESTION_TABLE_TITLE,
    QuestionRow,
    build_question_row,
    iter_accuracy_findings,
)
from contract_eval.report.gate_text import (
    ChangeRow,
    GateMetricRow,
    build_change_row,
    build_gate_metric_rows,
    describe_side,
    iter_gate_notes,
)

_LINE_WIDTH = 80
_METRIC_HEADER = GateMetricRow(name="", old="old", new="new")
_MAX_SUMMARY_EXAMPLES = 3
_TEXT_STATUSES: dict[Verdict, str] = {"passed": "ok", "inconclusive": "?", "failed": "FAIL"}
_MARKDOWN_STATUSES: dict[Verdict, str] = {
    "passed": "ok",
    "inconclusive": "**INCONCLUSIVE**",
    "failed": "**FAIL**",
}

_QUESTION_HEADER = ("Question", "Labels", "Old", "New", "Change", "95% CI", "")

# Together, these limits keep a comment below GitHub's maximum of 65,536 characters.
_MAX_MARKDOWN_CHANGES = 50
_MAX_MARKDOWN_QUESTIONS = 60
_MAX_CODE_SPAN_LENGTH = 120


def render_pair_text(pair: PairResult) -> str:
    """Return `pair` as terminal text.

    The verdict and the checks that decide it come first, then the change in accuracy, the other
    checks, the metrics and the changed decisions.
    """
    lines = [pair.verdict.upper()]
    lines += _format_check_lines([check for check in pair.checks if not check.passed])
    lines += [
        "",
        f"old: {describe_side(pair.old, escape_control_characters)}",
        f"new: {describe_side(pair.new, escape_control_characters)}",
        "",
    ]
    for finding in iter_accuracy_findings(pair, escape_control_characters):
        lines += textwrap.wrap(finding, _LINE_WIDTH, subsequent_indent="  ")
    if pair.questions:
        lines += ["", *_format_question_lines(pair)]
        lines += textwrap.wrap(QUESTION_TABLE_CAPTION, _LINE_WIDTH)
    lines += ["", *_format_check_lines([check for check in pair.checks if check.passed]), ""]
    for row in (_METRIC_HEADER, *build_gate_metric_rows(pair)):
        lines.append(f"{row.name:24}{row.old:>12}{row.new:>12}")
    notes = " ".join(iter_gate_notes(pair, escape_control_characters))
    lines += ["", *textwrap.wrap(notes, _LINE_WIDTH), *_iter_change_lines(pair)]
    return re.sub("\n{3,}", "\n\n", "\n".join(lines))  # an empty paragraph leaves no gap


def _format_check_lines(checks: Sequence[GateCheck]) -> list[str]:
    lines = []
    for check in checks:
        check_text = f"{_TEXT_STATUSES[check.verdict]:6}{check.name}: {check.reason}"
        lines += textwrap.wrap(check_text, _LINE_WIDTH, subsequent_indent=" " * 6)
    return lines


def _format_question_lines(pair: PairResult) -> list[str]:
    """Return the table of the questions, with the numbers aligned to the right."""
    rows = [
        _list_question_cells(row, escape_control_characters(row.hypothesis))
        for row in map(build_question_row, pair.questions)
    ]
    id_width, *number_widths, _ = (
        max(map(len, column)) for column in zip(_QUESTION_HEADER, *rows, strict=True)
    )
    return [
        "  ".join([id_.ljust(id_width), *map(str.rjust, numbers, number_widths), marks]).rstrip()
        for id_, *numbers, marks in (_QUESTION_HEADER, *rows)
    ]


def _list_question_cells(row: QuestionRow, escaped_id: str) -> list[str]:
    """Return the cells of `row` under `_QUESTION_HEADER`."""
    numbers = [cell.text for cell in (row.label_count, row.old, row.new, row.change)]
    marks = ", ".join(filter(None, [row.edited and "edited", row.direction]))
    return [escaped_id, *numbers, row.change.interval, marks]


def _iter_change_lines(pair: PairResult) -> Iterator[str]:
    for kind, changes in groupby(pair.changes, key=lambda change: change.kind):
        yield ""
        yield f"{kind.capitalize()} ({pair.count(kind):,}), with replies for each label"
        for change in changes:
            row = ChangeRow._make(map(escape_control_characters, build_change_row(change)))
            gold_prefix = f"gold {row.gold}; " if row.gold else ""
            yield f"  {row.contract} / {row.hypothesis}  [{gold_prefix}{row.conditions}]"
            if row.question:
                yield from textwrap.wrap(
                    row.question, _LINE_WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
                )
            yield f"      {row.old} -> {row.new}"


def render_markdown(pairs: Sequence[PairResult]) -> str:
    """Return `pairs` as Markdown that fits in a GitHub comment."""
    lines = [f"## Contract review gate: {combine_verdicts(pairs).upper()}"]
    for pair in pairs:
        lines += _render_pair_markdown(pair, pair_count=len(pairs))
    return "\n".join(lines)


def _render_pair_markdown(pair: PairResult, pair_count: int) -> list[str]:
    max_changes = _MAX_MARKDOWN_CHANGES // pair_count
    old_side = describe_side(pair.old, _format_code_span)
    new_side = describe_side(pair.new, _format_code_span)
    lines = ["", f"### {old_side} to {new_side}", ""]
    if findings := " ".join(iter_accuracy_findings(pair, _format_code_span)):
        lines += [findings, ""]
    if question_rows := [
        _list_question_cells(row, _format_code_span(row.hypothesis))
        for row in map(build_question_row, pair.questions[: _MAX_MARKDOWN_QUESTIONS // pair_count])
    ]:
        caption = f"{QUESTION_TABLE_TITLE}. {QUESTION_TABLE_CAPTION}"
        if len(question_rows) < len(pair.questions):
            caption += f" These are the first {len(question_rows)} of {len(pair.questions)}."
        lines += [*_format_markdown_table(_QUESTION_HEADER, question_rows), "", caption, ""]
    for check in pair.checks:
        lines.append(f"- {_MARKDOWN_STATUSES[check.verdict]}, {check.name}: {check.reason}")
    lines += ["", *_format_markdown_table(_METRIC_HEADER, build_gate_metric_rows(pair))]
    lines += ["", " ".join(iter_gate_notes(pair, _format_code_span))]

    change_rows = [
        [kind, *map(_format_code_span, untrusted_cells)]
        for kind, *untrusted_cells in map(build_change_row, pair.changes[:max_changes])
    ]
    if change_rows:
        lines += ["", *_format_markdown_table(ChangeRow._fields, change_rows)]
    if omitted_count := len(pair.changes) - len(change_rows):
        lines += ["", f"And {omitted_count:,} more, which `compare` lists without `--markdown`."]
    return lines


def _format_code_span(text: str) -> str:
    """Wrap untrusted `text` in a code span, where it cannot add markup, links or @-mentions."""
    text = escape_control_characters(text)
    if not text:
        return ""
    if len(text) > _MAX_CODE_SPAN_LENGTH:
        text = text[: _MAX_CODE_SPAN_LENGTH - 3] + "..."
    if "`" not in text:
        return f"`{text}`"
    longest_backtick_run = max(map(len, re.findall("`+", text)))
    delimiter = "`" * (longest_backtick_run + 1)
    return f"{delimiter} {text} {delimiter}"


def _format_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    delimiter_row = ["---"] * len(header)
    return [_format_markdown_row(row) for row in (header, delimiter_row, *rows)]


def _format_markdown_row(cells: Sequence[str]) -> str:
    escaped_cells = (cell.replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped_cells)} |"


def render_junit_xml(pairs: Sequence[PairResult]) -> str:
    """Return JUnit XML with one test suite for each of `pairs` and one case for each check."""
    root = ElementTree.Element("testsuites", name="contract-eval compare")
    for pair in pairs:
        root.append(_build_test_suite(pair))
    ElementTree.indent(root)
    xml = ElementTree.tostring(root, "unicode", xml_declaration=True)
    return re.sub("[\ufffe\uffff]", "\ufffd", xml)  # XML forbids these two noncharacters


def _build_test_suite(pair: PairResult) -> ElementTree.Element:
    suite_name = describe_side(pair.new, escape_control_characters)
    failed_checks = [check for check in pair.checks if not check.passed]
    suite = ElementTree.Element(
        "testsuite", tests=str(len(pair.checks)), failures=str(len(failed_checks)), name=suite_name
    )
    for check in pair.checks:
        test_case = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=check.name)
        if not check.passed:
            failure = ElementTree.SubElement(
                test_case, "failure", message=check.reason, type=check.verdict
            )
            failure.text = render_pair_text(pair)
    if findings := " ".join(iter_accuracy_findings(pair, escape_control_characters)):
        ElementTree.SubElement(suite, "system-out").text = findings
    return suite


def render_one_line_summary(pairs: Sequence[PairResult]) -> str:
    """Return the verdict of `pairs` and the first check that has it.

    The line is short because pytest truncates the middle of a long repr.
    """
    verdict = combine_verdicts(pairs)
    if verdict == "passed":
        return "PASSED"
    pair = next(pair for pair in pairs if pair.verdict == verdict)
    check = next(check for check in pair.checks if check.verdict == verdict)
    model_name = format_model_name(pair.new.model, pair.new.simulated)
    summary = f"{verdict.upper()} for {model_name}, {check.name}: {check.reason}"

    examples = [
        f"{change.contract} / {change.hypothesis}"
        for change in pair.changes
        if change.counts_against
    ]
    if len(examples) > _MAX_SUMMARY_EXAMPLES:
        examples = [*examples[:_MAX_SUMMARY_EXAMPLES], "..."]
    if examples:
        summary += f": {', '.join(examples)}"
    return escape_control_characters(summary)
