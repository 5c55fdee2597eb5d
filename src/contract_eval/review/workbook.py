"""The layout of an exported review as an Excel workbook."""

import math
import textwrap
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import xlsxwriter
from rich.cells import cell_len
from xlsxwriter.utility import xl_range_abs
from xlsxwriter.worksheet import Worksheet

from contract_eval.data.files import write_atomically
from contract_eval.data.label_tables import UNSURE
from contract_eval.review.service import ReviewItem

CONTRACT_TEXT_WARNING = "This file holds contract text. Share it only as you would the contracts."

_INSTRUCTIONS = (
    "Work from the top, in the order of the first column, and stop wherever you like. Choose "
    "unsure rather than leave a row out. Click a contract's name for its whole text."
)
_HEADER_ROW_INDEX = 3  # below an empty row, which keeps the titles out of a sort
_COLUMN_WIDTHS = {  # in characters
    "order": 7,
    "contract": 14,
    "hypothesis": 12,
    "question": 26,
    "guidance": 20,
    "label": 15,
    "passage": 70,
    "notes": 24,
    "earlier_notes": 24,
    "options": 18,
    "reference": 12,
}
_READ_COLUMNS = ("contract", "question", "guidance", "passage", "earlier_notes", "options")
_INPUT_COLUMNS = ("label", "notes")
_OPTIONAL_COLUMNS = ("guidance", "earlier_notes")  # hidden if they are empty
_TEXT_COLUMN_WIDTH = 120
_TEXT_STYLE = {"num_format": "@", "text_wrap": True, "valign": "top", "font_size": 10}
_LINE_HEIGHT = 13  # points
_MAX_ROW_HEIGHT = 409  # points; Excel's limit
_MAX_BLOCK_LINES = 12  # of a contract's text in one cell
# Of contract text in one workbook, which must stay well below the size that can be imported.
_MAX_TEXT_CHARACTERS = 20_000_000


class ExportRow(NamedTuple):
    """One exported decision. The field names are the column headers."""

    order: int
    contract: str
    hypothesis: str
    question: str
    guidance: str
    label: str
    passage: str
    notes: str
    earlier_notes: str
    options: str
    reference: str


class _TextPosition(NamedTuple):
    """The row index of a contract's heading, and the character offset of each row below it."""

    heading_row_index: int
    offsets: list[int]


def write_workbook(
    path: Path,
    rows: Sequence[ExportRow],
    items: Sequence[ReviewItem],
    contract_texts: Mapping[str, str],
) -> None:
    """Write `rows` to `path`, with sheets for the whole contracts and the meanings of the labels.

    Args:
        path: The file to create.
        rows: The decisions.
        items: The review item of each of `rows`.
        contract_texts: The text of each contract, by id.

    Raises:
        InputError: `path` cannot be written.
    """
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as file,
        xlsxwriter.Workbook(file) as workbook,
    ):
        review_sheet = workbook.add_worksheet("Review")
        _write_header(workbook, review_sheet, rows)
        _write_rows(workbook, review_sheet, rows)
        texts = {item.contract: contract_texts[item.contract] for item in items}
        _add_contract_links(workbook, review_sheet, items, _write_contracts(workbook, texts))
        _write_legend(workbook, items)
        _add_label_dropdowns(workbook, review_sheet, items)


def _write_header(
    workbook: xlsxwriter.Workbook, sheet: Worksheet, rows: Sequence[ExportRow]
) -> None:
    header_format = workbook.add_format({"bold": True, "bg_color": "#E8E8E8", "font_size": 10})
    sheet.write_string(0, 0, CONTRACT_TEXT_WARNING, workbook.add_format({"bold": True}))
    sheet.write_string(1, 0, _INSTRUCTIONS)
    for column_index, header in enumerate(ExportRow._fields):
        is_hidden = header in _OPTIONAL_COLUMNS and not any(row[column_index] for row in rows)
        width = _COLUMN_WIDTHS[header]
        sheet.set_column(column_index, column_index, width, None, {"hidden": is_hidden})
        sheet.write_string(_HEADER_ROW_INDEX, column_index, header, header_format)
    sheet.freeze_panes(_HEADER_ROW_INDEX + 1, 0)
    last_row_index = _HEADER_ROW_INDEX + len(rows)
    sheet.autofilter(_HEADER_ROW_INDEX, 0, last_row_index, len(ExportRow._fields) - 1)
    sheet.set_landscape()
    sheet.fit_to_pages(1, 0)


def _write_rows(workbook: xlsxwriter.Workbook, sheet: Worksheet, rows: Sequence[ExportRow]) -> None:
    style = _TEXT_STYLE | {"bottom": 1, "border_color": "#C0C0C0"}
    formats = {
        header: workbook.add_format(
            style | {"bg_color": "#FFF8DC"} if header in _INPUT_COLUMNS else style
        )
        for header in ExportRow._fields
    }
    formats["order"] = workbook.add_format(style | {"num_format": "0", "align": "left"})
    formats["reference"] = workbook.add_format(style | {"font_color": "#909090", "font_size": 7})
    line_counts = [
        max(_count_lines(getattr(row, header), _COLUMN_WIDTHS[header]) for header in _READ_COLUMNS)
        for row in rows
    ]
    # A sort moves cells but not row heights, so no row is shorter than a typical one.
    min_line_count = median_high(line_counts or [1])
    for row_index, line_count in enumerate(line_counts, start=_HEADER_ROW_INDEX + 1):
        sheet.set_row(row_index, _compute_row_height(max(line_count, min_line_count)))
    for row_index, (row_number, *texts) in enumerate(rows, start=_HEADER_ROW_INDEX + 1):
        sheet.write_number(row_index, 0, row_number, formats["order"])
        for column_index, text in enumerate(texts, start=1):
            cell_format = formats[ExportRow._fields[column_index]]
            sheet.write_string(row_index, column_index, text, cell_format)


def _count_lines(text: str, width: int) -> int:
    """Estimate the number of lines that `text` wraps to in a column of `width` characters."""
    return sum(math.ceil(cell_len(line) / width) or 1 for line in text.split("\n"))


def _compute_row_height(line_count: int) -> int:
    return min((line_count + 1) * _LINE_HEIGHT, _MAX_ROW_HEIGHT)


def _write_contracts(
    workbook: xlsxwriter.Workbook, texts: Mapping[str, str]
) -> dict[str, _TextPosition]:
    """Write the first `texts` that fit in `_MAX_TEXT_CHARACTERS`, and return their positions."""
    sheet = workbook.add_worksheet("Contracts")
    sheet.set_column(0, 0, _TEXT_COLUMN_WIDTH)
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)
    heading_format = workbook.add_format({"bold": True, "bg_color": "#E8E8E8"})
    text_format = workbook.add_format(_TEXT_STYLE)
    positions = {}
    row_index = character_count = 0
    for contract_id, text in texts.items():
        if character_count > _MAX_TEXT_CHARACTERS:
            note = "The other contracts are omitted for size. The next export continues from here."
            sheet.write_string(row_index, 0, note, heading_format)
            break
        character_count += len(text)
        sheet.write_string(row_index, 0, f"Contract: {contract_id}", heading_format)
        positions[contract_id] = _TextPosition(row_index, offsets=[])
        row_index += 1
        for offset, block in _split_into_blocks(text):
            positions[contract_id].offsets.append(offset)
            sheet.set_row(row_index, _compute_row_height(_count_lines(block, _TEXT_COLUMN_WIDTH)))
            sheet.write_string(row_index, 0, block, text_format)
            row_index += 1
    return positions


def _split_into_blocks(text: str) -> Iterator[tuple[int, str]]:
    """Yield the offset and the text of consecutive parts of `text` that each fit in one cell."""
    max_length = _MAX_BLOCK_LINES * _TEXT_COLUMN_WIDTH
    block = ""
    offset = line_count = 0
    for line in text.splitlines(keepends=True):
        parts = [line]
        if len(line) > max_length:
            parts = textwrap.wrap(
                line, max_length, expand_tabs=False, replace_whitespace=False, drop_whitespace=False
            )
        for part in parts:
            if line_count >= _MAX_BLOCK_LINES:
                yield offset, block.rstrip()
                offset += len(block)
                block = ""
                line_count = 0
            block += part
            line_count += math.ceil(len(part) / _TEXT_COLUMN_WIDTH)
    yield offset, block.rstrip()


def _add_contract_links(
    workbook: xlsxwriter.Workbook,
    sheet: Worksheet,
    items: Sequence[ReviewItem],
    positions: Mapping[str, _TextPosition],
) -> None:
    """Link each contract cell to the contract's text: to the first quote, or else to the top."""
    link_format = workbook.add_format(
        _TEXT_STYLE
        | {"bottom": 1, "border_color": "#C0C0C0", "font_color": "#0645AD", "underline": 1}
    )
    column_index = ExportRow._fields.index("contract")
    for row_index, item in enumerate(items, start=_HEADER_ROW_INDEX + 1):
        if item.contract not in positions:
            continue
        target_row_index, offsets = positions[item.contract]
        if item.has_quoted_passages:
            target_row_index += bisect_right(offsets, item.passages[0][0])
        target = f"internal:Contracts!A{target_row_index + 1}"
        sheet.write_url(row_index, column_index, target, link_format, item.contract)


def _write_legend(workbook: xlsxwriter.Workbook, items: Sequence[ReviewItem]) -> None:
    sheet = workbook.add_worksheet("Legend")
    sheet.set_column(0, 0, _TEXT_COLUMN_WIDTH)
    text_format = workbook.add_format(_TEXT_STYLE)
    descriptions = {label: text for item in items for label, text in item.options if text}
    descriptions.setdefault(UNSURE, "You cannot decide. The row then has no label.")
    for row_index, (label, description) in enumerate(descriptions.items()):
        line = f"{label}: {description}"
        sheet.set_row(row_index, _compute_row_height(_count_lines(line, _TEXT_COLUMN_WIDTH)))
        sheet.write_string(row_index, 0, line, text_format)


def _add_label_dropdowns(
    workbook: xlsxwriter.Workbook, review_sheet: Worksheet, items: Sequence[ReviewItem]
) -> None:
    """Add a drop-down to each label cell. Each distinct option list is a row of a hidden sheet."""
    options_sheet = workbook.add_worksheet("Options")
    options_sheet.hide()
    label_column_index = ExportRow._fields.index("label")
    ranges_by_options: dict[tuple[str, ...], str] = {}
    for row_index, item in enumerate(items, start=_HEADER_ROW_INDEX + 1):
        labels = [label for label, _ in item.options]
        options = tuple(dict.fromkeys([*labels, UNSURE]))
        if options not in ranges_by_options:
            options_row_index = len(ranges_by_options)
            for column_index, option in enumerate(options):
                options_sheet.write_string(options_row_index, column_index, option)
            cell_range = xl_range_abs(options_row_index, 0, options_row_index, len(options) - 1)
            ranges_by_options[options] = f"=Options!{cell_range}"
        # Sorting moves a row's cells but not its drop-down, so an unlisted label is only a warning.
        rule = {"validate": "list", "source": ranges_by_options[options], "error_type": "warning"}
        review_sheet.data_validation(
            row_index, label_column_index, row_index, label_column_index, rule
        )
