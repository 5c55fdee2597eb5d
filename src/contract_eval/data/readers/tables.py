"""Tables in CSV, Markdown and XLSX files, located by the column names of their header row."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from contract_eval.data.csv_output import unescape_cell
from contract_eval.data.files import MAX_DOCUMENT_BYTES, read_text
from contract_eval.data.name_matching import normalize_name, quote_value
from contract_eval.data.readers.cells import NumberedRow, SpanningCell
from contract_eval.data.readers.header_search import (
    HeaderQuery,
    has_columns,
    parse_csv_line,
    strip_emphasis,
)
from contract_eval.errors import InputError

_MIN_FOOTER_WORDS = 3
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SPREADSHEET_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")

_MARKDOWN_DELIMITER_ROW = re.compile(r"[ |]*:?-+:? *\|[ |:-]*$", re.MULTILINE)


class InputTable(msgspec.Struct):
    """A header and the non-empty data rows below it.

    A cell may be a subclass of `str`, such as `NumberCell`. Convert it before storing it.

    Attributes:
        location: The file and, for a workbook, the sheet, as shown in error messages.
        header_row_number: The 1-based row number of the header.
        header: The column headings.
        rows: The data rows, each with as many cells as `header`.
        used_columns: The indexes of the columns that have been looked up.
    """

    location: str
    header_row_number: int
    header: list[str]
    rows: list[NumberedRow]
    used_columns: set[int] = msgspec.field(default_factory=set)

    @property
    def header_location(self) -> str:
        """The location of the header row, for an error message."""
        return self.format_location(self.header_row_number)

    def format_location(self, row_number: int) -> str:
        """Return the location of row `row_number`, for an error message."""
        return f"{self.location}, row {row_number}"

    def has_columns(self, *names: str) -> bool:
        """Return whether the header has all of `names`, without marking them as used."""
        return has_columns(self.header, names)

    def prepend_rows(self, rows: Iterable[NumberedRow]) -> None:
        """Insert `rows` before the first data row.

        Raises:
            InputError: A row has a non-empty cell beyond the last heading.
        """
        self.rows[:0] = [(number, _fit_to_header(cells, self, number)) for number, cells in rows]

    def find_column(self, name: str) -> int | None:
        """Return the index of the column `name` and mark it as used, or None if it is absent.

        Raises:
            InputError: Several headings match `name`.
        """
        key = normalize_name(name)
        columns = [
            column for column, heading in enumerate(self.header) if normalize_name(heading) == key
        ]
        if len(columns) > 1:
            raise InputError(f"{self.header_location}: two columns are named {name!r}; keep one")
        self.used_columns.update(columns)
        return columns[0] if columns else None

    def select(self, *names: str) -> Iterator[tuple[str, list[str]]]:
        """Yield each row's location and its cells in the columns `names`, or "" if one is absent.

        Raises:
            InputError: Several headings match one of `names`.
        """
        columns = [self.find_column(name) for name in names]
        for row_number, cells in self.rows:
            selected_cells = ["" if column is None else cells[column] for column in columns]
            yield self.format_location(row_number), selected_cells

    def list_unused_columns(self) -> list[str]:
        """Return the heading and location of each non-empty column that was never looked up."""
        return [
            f"{quote_value(heading)} of {self.location}"
            for column, heading in enumerate(self.header)
            if heading
            and column not in self.used_columns
            and any(cells[column] for _, cells in self.rows)
        ]


class SortedTable(NamedTuple):
    """A table, and the non-empty rows above its header, which may be titles or data."""

    table: InputTable
    rows_above: list[NumberedRow]


def read_table(path: Path, *columns: str) -> InputTable:
    """Return the table in `path` whose header includes `columns`.

    Raises:
        InputError: There is no such table, or `find_table` raises it.
    """
    table = find_table(path, *columns)
    if table is None:
        raise _make_missing_header_error(path, columns)
    return table


def read_sorted_table(path: Path, column: str, *, preferred_columns: Sequence[str]) -> SortedTable:
    """Return the table in `path` that has `column`, wherever a sort has moved its header row.

    Args:
        path: The file.
        column: The heading that the header must have.
        preferred_columns: A row that has all of these headings is chosen over any other.

    Raises:
        InputError: There is no such table, or `find_table` would raise it.
    """
    result = _search_table(path, HeaderQuery((column,), preferred_columns, is_unbounded=True))
    if result is None:
        raise _make_missing_header_error(path, [column])
    return result


def find_table(path: Path, *columns: str) -> InputTable | None:
    """Return the table in `path` whose header includes `columns`, or None if there is none.

    Raises:
        InputError: The file is unreadable or in an unsupported format, several sheets have such a
            table, or a row is malformed.
    """
    result = _search_table(path, HeaderQuery(columns))
    return result.table if result else None


def _make_missing_header_error(path: Path, columns: Sequence[str]) -> InputError:
    column_list = " and ".join(f"`{name}`" for name in columns)
    return InputError(
        f"{path} has no header row with {column_list}: add one above the first data row"
    )


def _search_table(path: Path, query: HeaderQuery) -> SortedTable | None:
    suffix = path.suffix.lower()
    if suffix in _UNSUPPORTED_SPREADSHEET_SUFFIXES:
        raise InputError(f"{path}: {suffix} files are not supported; save it as .xlsx or CSV")
    if suffix in _WORKBOOK_SUFFIXES:
        return _find_workbook_table(path, query)
    return _find_text_table(path, query)


def _find_workbook_table(path: Path, query: HeaderQuery) -> SortedTable | None:
    from contract_eval.data.readers.workbook import read_sheets  # slow to import

    rows_by_sheet = read_sheets(path)
    header_by_sheet = {
        sheet_name: header
        for sheet_name, rows in rows_by_sheet.items()
        if (header := query.find_header_row(rows))
    }
    if not header_by_sheet:
        return None
    if len(header_by_sheet) > 1:
        sheet_list = " and ".join(map(quote_value, header_by_sheet))
        raise InputError(
            f"{path}: the sheets {sheet_list} each have the required columns; "
            "merge them, or remove all but one"
        )
    [(sheet_name, header)] = header_by_sheet.items()
    rows = rows_by_sheet[sheet_name]
    table = _build_table(f"{path}, sheet {quote_value(sheet_name)}", header, rows)
    return SortedTable(table, _clean_rows(rows[: table.header_row_number - 1]))


def _find_text_table(path: Path, query: HeaderQuery) -> SortedTable | None:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_DOCUMENT_BYTES))
    header = query.find_header_line(text)
    if header is None:
        return None
    text_above = text[: header.offset]
    table_text = text[header.offset :]
    second_line_offset = table_text.find("\n") + 1
    if header.delimiter == "|" and _MARKDOWN_DELIMITER_ROW.match(table_text, second_line_offset):
        rows_above = []
        rows = list(_parse_markdown_rows(table_text, text_above.count("\n") + 1))
    else:
        rows_above = _parse_rows_above(text_above, header.delimiter, path)
        rows = list(_parse_csv_rows(table_text, header.delimiter, len(rows_above) + 1, path))
    return SortedTable(_build_table(str(path), rows[0], rows), _clean_rows(rows_above))


def _parse_rows_above(text: str, delimiter: str, path: Path) -> list[NumberedRow]:
    try:
        return list(_parse_csv_rows(text, delimiter, 1, path))
    except InputError:  # a title may have an unclosed quote, which must not hide the next rows
        lines = text.split("\n")[:-1]
        return list(enumerate((parse_csv_line(line, delimiter) for line in lines), 1))


def _clean_rows(rows: Iterable[NumberedRow]) -> list[NumberedRow]:
    return [(row_number, _clean_cells(cells)) for row_number, cells in rows if any(cells)]


def _parse_markdown_rows(text: str, first_row_number: int) -> Iterator[NumberedRow]:
    """Yield the rows of every Markdown table in `text`, skipping the lines between tables."""
    for row_number, line in enumerate(text.split("\n"), first_row_number):
        if "|" in line and not _MARKDOWN_DELIMITER_ROW.match(line):
            cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))
            yield row_number, [strip_emphasis(cell).replace("\\|", "|") for cell in cells]


def _parse_csv_rows(
    text: str, delimiter: str, first_row_number: int, path: Path
) -> Iterator[NumberedRow]:
    if '" ' in text:  # the strict parser rejects spaces after a closing quote, so remove them
        boundary = f"[{re.escape(delimiter)}\n]"
        text = re.sub(rf'((?:^|{boundary}) *+"(?:[^"]++|"")*+") *+(?={boundary}|\Z)', r"\1", text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    row_number = first_row_number
    try:
        for cells in reader:
            yield row_number, cells
            row_number += 1
    except csv.Error:
        raise InputError(
            f"{path}, row {row_number}: a quotation mark is not closed at the end of its cell; "
            'put the whole cell in quotes, and write "" for each one inside'
        ) from None


def _build_table(location: str, header_row: NumberedRow, rows: Iterable[NumberedRow]) -> InputTable:
    """Build a table from the `rows` below `header_row`, without headings, footers or empty rows."""
    header_row_number, header_cells = header_row
    header = _clean_cells(header_cells)
    while not header[-1]:
        header.pop()
    table = InputTable(location, header_row_number, header, rows=[])
    previous_row_number = None  # of the last data row
    for row_number, raw_cells in rows:
        cells = _clean_cells(raw_cells)
        if row_number <= header_row_number or not any(cells):
            continue
        follows_gap = previous_row_number is not None and row_number > previous_row_number + 1
        if len(header) > 1 and _is_heading_or_footer(cells, follows_gap=follows_gap):
            continue
        if len(cells) != len(header):
            cells = _fit_to_header(cells, table, row_number)
        if cells != header:  # concatenated tables repeat their header
            table.rows.append((row_number, cells))
            previous_row_number = row_number
    return table


def _clean_cells(cells: list[str]) -> list[str]:
    """Strip and unescape text cells. A `str` subclass is unchanged, so that it keeps its type."""
    return [unescape_cell(cell.strip()) if type(cell) is str else cell for cell in cells]


def _is_heading_or_footer(cells: list[str], *, follows_gap: bool) -> bool:
    if SpanningCell in map(type, cells):
        return True
    first_cell, *other_cells = cells
    if any(other_cells):
        return False
    is_footer = follows_gap and len(first_cell.split()) >= _MIN_FOOTER_WORDS
    return is_footer or first_cell.startswith("# ")


def _fit_to_header(cells: list[str], table: InputTable, row_number: int) -> list[str]:
    """Pad or truncate `cells` to the header's length. Only empty cells may be truncated."""
    column_count = len(table.header)
    if extra_cell := next(filter(None, cells[column_count:]), None):
        raise InputError(
            f"{table.format_location(row_number)}: {quote_value(extra_cell)} is under no heading; "
            "name its column, or put quotes around a cell that contains the delimiter"
        )
    return (cells + [""] * column_count)[:column_count]
