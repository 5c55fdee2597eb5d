"""Segmentation of a page into rows and columns, at the whitespace between its text fragments."""

import re
from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

from contract_eval.data.readers.glyphs import IMAGE_PLACEHOLDER
from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText

Row = list[PositionedText]  # fragments at the same height, from left to right
Interval = tuple[float, float]  # a left and a right edge

CELL_SEPARATOR = " | "
MIN_TABLE_COLUMNS = 3  # with fewer, the words of a row say which column they are in

_MAX_ROW_GAP_RATIO = 4  # of the text height, between consecutive rows of a block
_MAX_MARKER_GAP_RATIO = 4  # of the text height, between a list marker and its words
# A bullet, a checkbox or a clause number, such as `(a)`, `iv.` or `2.1`.
_LIST_MARKER = re.compile(
    r"[•●○■▪·*–☐☒-]|\(\w{1,4}\)|([a-zA-Z]|[ivx]+|\d{1,3})[.)]|\d{1,2}(\.\d{1,2})+\.?"
)


class Block(NamedTuple):
    """Consecutive rows whose fragments are aligned in the same columns.

    Attributes:
        rows: The rows, from top to bottom.
        columns: The horizontal extent of each column, from left to right.
    """

    rows: list[Row]
    columns: list[Interval]

    def split_columns(self, fragments: Iterable[PositionedText]) -> list[list[PositionedText]]:
        """Distribute `fragments` over the columns, preserving their order."""
        cells: list[list[PositionedText]] = [[] for _ in self.columns]
        for fragment in fragments:
            cells[_find_column_index(self.columns, fragment.box)].append(fragment)
        return cells

    def format_row(self, fragments: Iterable[PositionedText]) -> str:
        """Format `fragments` as one table row, with a cell for each column."""
        cells = self.split_columns(fragments)
        texts = (" ".join(fragment.text for fragment in cell) for cell in cells)
        return " ".join(CELL_SEPARATOR.join(texts).split())

    @property
    def fragments(self) -> list[PositionedText]:
        """Every fragment, row by row."""
        return [fragment for row in self.rows for fragment in row]


def group_rows(fragments: Iterable[PositionedText]) -> list[Row]:
    """Group `fragments` into rows, from top to bottom."""
    rows: list[Row] = []
    for fragment in sorted(fragments, key=lambda fragment: -fragment.box.center_y):
        if rows and _is_in_row(fragment.box, rows[-1]):
            rows[-1].append(fragment)
        else:
            rows.append([fragment])
    return [sorted(row, key=lambda fragment: fragment.box.left) for row in rows]


def attach_list_markers(row: Row) -> Row:
    """Join each bullet or clause number to the words after it, so that it forms no column."""
    joined_row = row[:1]
    for previous, fragment in pairwise(row):
        is_near = (
            previous.box.measure_gap(fragment.box) < _MAX_MARKER_GAP_RATIO * fragment.box.height
        )
        is_words = not is_mark_or_number(fragment) and not _LIST_MARKER.fullmatch(fragment.text)
        if is_near and is_words and _LIST_MARKER.fullmatch(previous.text):
            joined_row[-1] = join_fragments([joined_row[-1], fragment])
        else:
            joined_row.append(fragment)
    return joined_row


def join_fragments(fragments: Sequence[PositionedText]) -> PositionedText:
    """Return one fragment that spans `fragments`, with a space between their texts."""
    box = reduce(BoundingBox.merge, (fragment.box for fragment in fragments))
    return PositionedText(box, " ".join(fragment.text for fragment in fragments))


def iter_blocks(rows: list[Row]) -> Iterator[Block]:
    """Partition `rows` into blocks. A row that is aligned with no other is a block by itself.

    Blocks grow from the rows with the most fragments, so that a heading that spans several columns
    ends a table instead of merging those columns.
    """
    block_by_start: dict[int, Block] = {}
    free_indexes = set(range(len(rows)))
    for seed_index in sorted(free_indexes, key=lambda index: -len(rows[index])):
        if seed_index not in free_indexes:
            continue
        columns = _project_columns([], rows[seed_index])
        indexes = [seed_index]
        for step in (1, -1) if len(columns) > 1 else ():
            index = seed_index + step
            while index in free_indexes and _is_adjacent(rows[index], rows[index - step]):
                if _spans_gutter(columns, rows[index]):
                    break
                columns = _project_columns(columns, rows[index])
                indexes.append(index)
                index += step
        free_indexes -= set(indexes)
        block_by_start[min(indexes)] = Block(rows[min(indexes) : max(indexes) + 1], columns)
    for start in sorted(block_by_start):
        yield block_by_start[start]


def align_to_header(block: Block, borders: Sequence[BoundingBox] = ()) -> Block | None:
    """Return the table in `block`, with a column for each heading, or None if it has no header.

    The titles above the header and the page number below the last row are left out. A column with
    no heading, such as centered marks under a left-aligned heading, joins its nearest neighbor that
    is not beyond one of the vertical `borders`.
    """
    filled_counts = [sum(map(bool, block.split_columns(row))) for row in block.rows]
    indexes = [index for index, count in enumerate(filled_counts) if count > 1]
    if len(indexes) < 2:
        return None
    start = max(indexes[:2], key=filled_counts.__getitem__)
    if filled_counts[start] <= filled_counts[indexes[0]] + 1:  # an empty corner is one cell fewer
        start = indexes[0]
    rows = block.rows[start : indexes[-1] + 1]
    table = Block(rows, block.columns)
    headings = table.split_columns(rows[0])
    cells = table.split_columns(table.fragments)
    columns = [column for column, cell in zip(block.columns, cells, strict=True) if cell]
    is_form = len({cell[-1].text.endswith(":") for cell in headings if cell}) > 1
    if is_form or len(rows) < 2:
        return None
    if not any(len(fragment.text) == 1 for fragment in rows[0][1:]):
        crossing_borders = [
            border.center_x
            for border in borders
            if border.bottom < rows[1][0].box.center_y < border.top
        ]
        columns = _merge_unheaded_columns(Block(rows, columns), crossing_borders)
    elif not all(len(fragment.text) == 1 for row in rows for fragment in row[1:]):
        return None  # only a table of marks is recognized without a header, as on its second page
    return Block(rows, columns) if len(columns) >= MIN_TABLE_COLUMNS else None


def _merge_unheaded_columns(table: Block, border_xs: list[float]) -> list[Interval]:
    """Return the columns of `table` with only one gutter between each two headings."""
    header, *body = table.rows
    columns = table.columns
    headed_indexes = sorted({_find_column_index(columns, heading.box) for heading in header})

    def rank_gutter(index: int) -> tuple[bool, float]:
        left, right = columns[index - 1][1], columns[index][0]
        return any(left <= x <= right for x in border_xs), right - left

    if first_index := headed_indexes[0]:
        # The row labels have a column of their own under an empty corner cell, unless the first
        # heading is centered over them.
        body_cells = [table.split_columns(row) for row in body]
        has_labels = sum(any(cells[:first_index]) for cells in body_cells) > len(body) / 2
        has_values = any(cells[first_index] for cells in body_cells)
        has_marks = any(len(fragment.text) == 1 for row in body for fragment in row[1:])
        has_border, _ = rank_gutter(first_index)
        if has_labels and (has_values or has_marks or has_border):
            headed_indexes.insert(0, 0)
    starts = [
        max(range(previous + 1, index + 1), key=rank_gutter)
        for previous, index in pairwise(headed_indexes)
    ]
    return [
        (columns[start][0], columns[end - 1][1])
        for start, end in pairwise([0, *starts, len(columns)])
    ]


def group_ruled_rows(block: Block, rules: Iterable[BoundingBox]) -> list[list[PositionedText]]:
    """Return the fragments between each two of the horizontal `rules` that cross `block`.

    The result is empty if the rules do not delimit the table's rows, as when they only underline
    its header.
    """
    fragments = block.fragments
    left, right = block.columns[0][1], block.columns[-1][0]
    heights = sorted(rule.center_y for rule in rules if rule.left < left and right < rule.right)
    fragments_by_band: dict[int, list[PositionedText]] = {}
    for fragment in fragments:
        fragments_by_band.setdefault(bisect(heights, fragment.box.center_y), []).append(fragment)
    bands = list(fragments_by_band.values())
    is_coarse = any(has_several_records(block, band) for band in bands)
    return [] if len(bands) < 2 or is_coarse else bands


def has_several_records(block: Block, fragments: list[PositionedText]) -> bool:
    """Return whether `fragments` are several table rows, and not one row of wrapped cells.

    Text wraps at a space, so a cell of numbers or marks has only one line.
    """
    marks = [fragment for fragment in fragments if is_mark_or_number(fragment)]
    if any(len(group_rows(column)) > 1 for column in block.split_columns(marks)):
        return True
    return len(group_rows(mark for mark in marks if len(mark.text) == 1)) > 1


def is_mark_or_number(fragment: PositionedText) -> bool:
    """Return whether `fragment` is an image or one character, or has digits and no letters."""
    text = fragment.text
    is_number = any(map(str.isdigit, text)) and not any(map(str.isalpha, text))
    return is_number or len(text) == 1 or text == IMAGE_PLACEHOLDER


def _is_in_row(box: BoundingBox, row: Row) -> bool:
    nearest = min((fragment.box for fragment in row), key=box.measure_gap)
    is_stacked = box.measure_gap(nearest) < -min(box.width, nearest.width, 4 * box.height) / 2
    return box.is_on_same_line(nearest) and not is_stacked


def _is_adjacent(row: Row, other_row: Row) -> bool:
    box, other_box = row[0].box, other_row[0].box
    gap = max(box.bottom - other_box.top, other_box.bottom - box.top)
    return gap < _MAX_ROW_GAP_RATIO * max(box.height, other_box.height)


def _spans_gutter(columns: list[Interval], row: Row) -> bool:
    return any(
        sum(fragment.box.left < right and left < fragment.box.right for left, right in columns) > 1
        for fragment in row
    )


def _project_columns(columns: list[Interval], row: Row) -> list[Interval]:
    """Return the union of `columns` and the horizontal extents of the fragments of `row`."""
    intervals = sorted([*columns, *((fragment.box.left, fragment.box.right) for fragment in row)])
    union = intervals[:1]
    for left, right in intervals[1:]:
        if left < union[-1][1]:
            union[-1] = (union[-1][0], max(union[-1][1], right))
        else:
            union.append((left, right))
    return union


def _find_column_index(columns: list[Interval], box: BoundingBox) -> int:
    return max(bisect(columns, box.center_x, key=lambda column: column[0]) - 1, 0)
