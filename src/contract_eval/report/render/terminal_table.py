"""Layout of a table as lines of terminal text, in which no number is ever wrapped.

Widths are in terminal cells. An East Asian character occupies two.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

from contract_eval.report.cells import ReportCell
from contract_eval.report.document import TableBlock

_COLUMN_GAP = 2
_MAX_LABEL_SHARE = 3 / 8  # of the line, in a table that is split into groups of columns
_MIN_HYPHENATED_WIDTH = 6


class TableLine(NamedTuple):
    """One line of a table."""

    text: str
    is_heading: bool = False


class _Column(NamedTuple):
    """A numeric column. `width` excludes the `gap` on its left."""

    heading: str
    cells: Sequence[ReportCell]
    is_stacked: bool  # whether an interval goes below its value, instead of beside it
    shows_intervals: bool
    width: int = 0
    gap: int = _COLUMN_GAP

    def format_cell(self, cell: ReportCell) -> list[str]:
        """Return the lines of `cell`."""
        if not (self.shows_intervals and cell.interval):
            return [cell.text]
        return [cell.text, cell.interval] if self.is_stacked else [f"{cell.text} {cell.interval}"]

    def measure_cells(self) -> int:
        """Return the width of the widest cell."""
        return max(cell_len(line) for cell in self.cells for line in self.format_cell(cell))

    def widen(self, min_width: int = 0) -> _Column:
        """Return a copy that is no narrower, and fits its cells and `min_width`."""
        return self._replace(width=max(self.width, min_width, self.measure_cells()))


def iter_table_lines(table: TableBlock, width: int, *, is_compact: bool) -> Iterator[TableLine]:
    """Yield the lines of `table`, repeating its rows for each group of columns that fits `width`.

    The first numeric column of a group always shows its intervals, and each other column shows
    them if they fit. In a table with several label columns, the first groups the rows: its value is
    printed as a heading whenever it changes.

    Args:
        table: The table.
        width: The width of a line.
        is_compact: Whether to keep all the columns in one group if that is possible, by putting
            labels above their rows and intervals below their values, and by hyphenating headings.
    """
    header_label = _join_labels(table.header[: table.label_column_count])
    row_labels = [
        _join_labels([cell.text for cell in row[: table.label_column_count]]) for row in table.rows
    ]
    label_widths = [cell_len(label) for label in (header_label, *row_labels)]

    if is_compact and (layout := _fit_single_group(table, width, max(label_widths))):
        columns, label_width = layout
        column_groups = [columns]
    else:
        max_label_width = int(width * _MAX_LABEL_SHARE)
        label_width = max((size for size in label_widths if size <= max_label_width), default=0)
        column_groups = list(_iter_column_groups(table, width - label_width))

    for group in column_groups:
        columns = _use_free_width(group, width - label_width)
        yield from _iter_heading_lines(header_label, label_width, columns)
        yield from _iter_body_lines(table, row_labels, label_width, columns)


def _join_labels(labels: Sequence[str]) -> str:
    """Join the labels of one row. Of several, the first is a group heading and is omitted."""
    if len(labels) > 1:
        return "  " + ", ".join(labels[1:])
    return "".join(labels)


def _make_column(
    table: TableBlock, index: int, *, shows_intervals: bool, is_stacked: bool = False
) -> _Column:
    """Return the column at `index`, at the least width that breaks no word of its heading."""
    heading = table.header[index]
    column = _Column(heading, [row[index] for row in table.rows], is_stacked, shows_intervals)
    return column.widen(max(map(cell_len, heading.split()), default=0))


def _measure_columns(columns: Sequence[_Column]) -> int:
    return sum(column.gap + column.width for column in columns)


def _fit_single_group(
    table: TableBlock, width: int, label_width: int
) -> tuple[list[_Column], int] | None:
    """Return all the numeric columns and the width left for labels, or None if they cannot fit."""
    indexes = range(table.label_column_count, len(table.header))
    inline_columns, stacked_columns = (
        [
            _make_column(table, index, shows_intervals=index == indexes[0], is_stacked=is_stacked)
            for index in indexes
        ]
        for is_stacked in (False, True)
    )
    for reserved_width in (label_width, 0):
        for columns in (inline_columns, stacked_columns):
            if _measure_columns(columns) + reserved_width <= width:
                return columns, reserved_width
    dense_columns = [column._replace(gap=1) for column in stacked_columns]
    for columns in (inline_columns, stacked_columns, dense_columns):
        if narrowed_columns := _narrow_headings(columns, width):
            return narrowed_columns, 0
    return None


def _narrow_headings(columns: Sequence[_Column], width: int) -> list[_Column] | None:
    """Lower a common limit on the width of headings until `columns` fit `width`, if they can."""
    widest = max(column.width for column in columns)
    for limit in range(widest, _MIN_HYPHENATED_WIDTH - 1, -1):
        narrowed = [column._replace(width=min(column.width, limit)).widen() for column in columns]
        if _measure_columns(narrowed) <= width:
            return narrowed
    return None


def _iter_column_groups(table: TableBlock, width: int) -> Iterator[list[_Column]]:
    """Split the numeric columns into consecutive groups that each fit `width`."""
    group: list[_Column] = []
    for index in range(table.label_column_count, len(table.header)):
        heading_width = cell_len(table.header[index])
        column = _make_column(table, index, shows_intervals=False).widen(heading_width)
        if group and _measure_columns([*group, column]) <= width:
            group.append(column)
            continue
        if group:
            yield group
        first_column = column._replace(shows_intervals=True).widen()
        group = _narrow_headings([first_column], width) or [first_column]
    yield group


def _use_free_width(group: Sequence[_Column], width: int) -> list[_Column]:
    """Widen the columns of `group` within `width`: first for intervals, and then for headings."""
    columns = list(group)

    def replace_if_fits(index: int, column: _Column) -> None:
        if _measure_columns(columns) - columns[index].width + column.width <= width:
            columns[index] = column

    for index, column in enumerate(columns):
        replace_if_fits(index, column._replace(shows_intervals=True).widen())
    for line_count in (2, 1):
        for index, column in enumerate(columns):
            heading_width = column.width
            while len(_wrap_heading(column.heading, heading_width)) > line_count:
                heading_width += 1
            replace_if_fits(index, column.widen(heading_width))
    return columns


def _wrap_heading(heading: str, width: int) -> list[str]:
    """Wrap `heading` at spaces, and hyphenate each word that is wider than `width`."""
    lines: list[str] = []
    for word in heading.split():
        if cell_len(word) > width:
            part_count = math.ceil(cell_len(word) / (width - 1))
            *parts, last_part = chop_cells(word, math.ceil(cell_len(word) / part_count))
            lines += [*(f"{part.removesuffix('-')}-" for part in parts), last_part]
        elif lines and cell_len(f"{lines[-1]} {word}") <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _iter_heading_lines(
    label: str, label_width: int, columns: Sequence[_Column]
) -> Iterator[TableLine]:
    """Yield the headings, aligned at the bottom. `label` is omitted if it does not fit."""
    headings = [_wrap_heading(column.heading, column.width) for column in columns]
    line_count = max(1, *map(len, headings))
    padded_headings = [[""] * (line_count - len(lines)) + lines for lines in headings]
    for line_number, texts in enumerate(zip(*padded_headings, strict=True), start=1):
        shows_label = line_number == line_count and cell_len(label) <= label_width
        line = _format_line(label if shows_label else "", label_width, texts, columns)
        yield TableLine(line, is_heading=True)


def _iter_body_lines(
    table: TableBlock, row_labels: Sequence[str], label_width: int, columns: Sequence[_Column]
) -> Iterator[TableLine]:
    """Yield the rows. A label that is wider than `label_width` gets a line of its own."""
    previous_group_cell = None
    for row_index, (row, label) in enumerate(zip(table.rows, row_labels, strict=True)):
        if table.label_column_count > 1 and row[0] != previous_group_cell:
            yield TableLine(row[0].text)
            previous_group_cell = row[0]
        is_label_inline = cell_len(label) <= label_width
        if not is_label_inline:
            yield TableLine(label)
        cells = [column.format_cell(column.cells[row_index]) for column in columns]
        for line_index, texts in enumerate(zip_longest(*cells, fillvalue="")):
            line_label = label if is_label_inline and line_index == 0 else ""
            yield TableLine(_format_line(line_label, label_width, texts, columns))


def _format_line(
    label: str, label_width: int, texts: Sequence[str], columns: Sequence[_Column]
) -> str:
    """Join the left-aligned `label` and `texts`, each right-aligned in its column."""
    aligned_texts = (
        " " * (column.gap + column.width - cell_len(text)) + text
        for text, column in zip(texts, columns, strict=True)
    )
    return (set_cell_size(label, label_width) + "".join(aligned_texts)).rstrip()
