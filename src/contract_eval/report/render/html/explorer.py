"""The JSON that the page's decision explorer (`assets/decision_table.js`) reads.

To keep the page small, the data is stored as flat arrays of integers, and each distinct string is
stored once in a string table that the arrays index.
"""

from typing import Any, NamedTuple

import numpy as np

from contract_eval.analysis.reply_table import DesignReplies, ModelReplies, ReplyTable
from contract_eval.analysis.results import AnalysisResults
from contract_eval.data.csv_output import escape_cell
from contract_eval.report.display_text import (
    escape_control_characters,
    format_display_text,
    get_display_names,
)
from contract_eval.stats.kernels import Array

MAX_REPLIES = 400_000  # keeps a page small enough to send by email
_MIN_REPLIES_PER_ROW = 4  # a row with fewer replies counts as this many, for its fixed overhead
_SIGNIFICANT_DIGITS = 3  # of a latency or a cost
_OMITTED_ROW = -1

# Bits of the flags of one model and decision. decision_table.js defines the same values.
_CHANGED_FLAG = 1
_WRONG_FLAG = 2
_INVALID_FLAG = 4
_REPEATED_FLAG = 8


class ExplorerData(NamedTuple):
    """The content of the decision explorer.

    Attributes:
        rows: The JSON object with one row for each included decision.
        replies: The JSON object with every reply to those decisions. The page parses it only when
            the user first expands a row.
        included_count: The number of decisions on the page.
        total_count: The number of decisions in the report.
    """

    rows: dict[str, Any]
    replies: dict[str, Any]
    included_count: int
    total_count: int


class _StringTable:
    """Assigns consecutive indexes to distinct strings."""

    def __init__(self) -> None:
        self._indexes: dict[str, int] = {}

    @property
    def strings(self) -> list[str]:
        """The strings, in index order."""
        return list(self._indexes)

    def add(self, text: str) -> int:
        """Return the index of `text`, which is appended if it is new."""
        return self._indexes.setdefault(text, len(self._indexes))

    def add_numbers(self, values: Array, template: str) -> Array:
        """Format each of `values` with `template`, and return the indexes of the strings.

        The values are rounded first, so that few are distinct. NaN becomes the empty string.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            precision = 10 ** (np.floor(np.log10(values)) + 1 - _SIGNIFICANT_DIGITS)
            rounded_values = np.where(values > 0, np.round(values / precision) * precision, values)
        unique_values, inverse_indexes = np.unique(rounded_values, return_inverse=True)
        indexes = [self.add(_format_number(value, template)) for value in unique_values.tolist()]
        return np.array(indexes, np.int32)[inverse_indexes]


def _format_number(value: float, template: str) -> str:
    if np.isnan(value):
        return ""
    digits = np.format_float_positional(value, _SIGNIFICANT_DIGITS, fractional=False, trim="-")
    return template.format(digits)


def build_explorer_data(results: AnalysisResults, table: ReplyTable) -> ExplorerData:
    """Encode as many decisions of `table` as fit `MAX_REPLIES`, for the models of `results`."""
    row_indexes = _select_rows(table)
    return ExplorerData(
        rows=_encode_rows(results, table, row_indexes),
        replies=_encode_replies(table, row_indexes),
        included_count=len(row_indexes),
        total_count=len(table.decisions),
    )


def _select_rows(table: ReplyTable) -> Array:
    """Return the sorted indexes of the rows whose replies fit `MAX_REPLIES`.

    Rows on which the models disagree have priority, and then rows with the most changed, invalid
    and wrong answers.
    """
    reply_counts = np.zeros(len(table.decisions), np.int64)
    problem_counts = np.zeros(len(table.decisions), np.int64)
    for model in table.models.values():
        problem_counts += model.has_changed
        problem_counts += model.has_invalid_reply
        problem_counts += model.has_wrong_answer
        for design in model.designs:
            reply_counts[design.row_indexes] += len(design.slots)
    priority_order = np.lexsort((-problem_counts, ~table.is_disputed))
    cumulative_counts = np.maximum(reply_counts, _MIN_REPLIES_PER_ROW)[priority_order].cumsum()
    return np.sort(priority_order[cumulative_counts <= MAX_REPLIES])


def _encode_rows(results: AnalysisResults, table: ReplyTable, row_indexes: Array) -> dict[str, Any]:
    string_table = _StringTable()
    model_names = list(map(string_table.add, get_display_names(results).values()))
    labels = list(map(string_table.add, table.labels))
    decisions = [
        list(map(string_table.add, table.decisions[index])) for index in row_indexes.tolist()
    ]
    question_indexes = {text_index for _, _, text_index in decisions}
    display_strings = [
        format_display_text(text) if index in question_indexes else escape_control_characters(text)
        for index, text in enumerate(string_table.strings)
    ]
    models = table.models.values()
    return {
        "models": model_names,
        "labels": labels,
        "decisions": decisions,
        "gold": table.gold[row_indexes],
        "disputed": table.is_disputed[row_indexes].astype(np.uint8),
        "firstAnswers": [model.first_answer[row_indexes] for model in models],
        "flags": [_pack_flags(model)[row_indexes] for model in models],
        "strings": display_strings,
        # Only the strings that the CSV download writes differently from the page.
        "csvOverrides": {
            str(index): escape_cell(text)
            for index, text in enumerate(string_table.strings)
            if escape_cell(text) != display_strings[index]
        },
    }


def _pack_flags(model: ModelReplies) -> Array:
    flags = np.zeros(len(model.first_answer), np.uint8)
    flags[model.has_changed] |= _CHANGED_FLAG
    flags[model.has_wrong_answer] |= _WRONG_FLAG
    flags[model.has_invalid_reply] |= _INVALID_FLAG
    flags[model.valid_reply_counts > 1] |= _REPEATED_FLAG
    return flags


def _encode_replies(table: ReplyTable, row_indexes: Array) -> dict[str, Any]:
    page_row_indexes = np.full(len(table.decisions), _OMITTED_ROW)
    page_row_indexes[row_indexes] = np.arange(len(row_indexes))
    string_table = _StringTable()
    designs_by_model = [
        [_encode_design(design, page_row_indexes, string_table) for design in model.designs]
        for model in table.models.values()
    ]
    return {
        "designsByModel": designs_by_model,
        "strings": list(map(escape_control_characters, string_table.strings)),
    }


def _encode_design(
    design: DesignReplies, page_row_indexes: Array, string_table: _StringTable
) -> dict[str, Any]:
    """Encode one model's replies in `design` as row-major arrays of shape (rows, slots).

    A slot is a condition and a repeat. `page_row_indexes` maps each row of the reply table to its
    row on the page. The text of a reply is never included, since it may quote the contract.
    """
    is_included = page_row_indexes[design.row_indexes] != _OMITTED_ROW
    answers = design.answers[is_included].ravel()
    # A slot that was not requested has a negative trial index, and the page never shows it.
    trial_indexes = design.trial_indexes[is_included].ravel().clip(0)
    latencies = string_table.add_numbers(design.latency[trial_indexes], "{} s")
    costs = string_table.add_numbers(design.cost[trial_indexes], "${}")

    failures = {}
    for reply_index in np.flatnonzero(answers < 0).tolist():
        if cause_and_message := design.failures.get(trial_indexes.item(reply_index)):
            description = ": ".join(filter(None, cause_and_message))
            failures[str(reply_index)] = string_table.add(description)

    return {
        "name": escape_control_characters(design.design),
        "slots": [
            (escape_control_characters(condition), repeat + 1) for condition, repeat in design.slots
        ],
        "rows": page_row_indexes[design.row_indexes[is_included]],
        "answers": answers,
        "latencies": latencies,
        "costs": costs,
        "failures": failures,
    }
