"""Arrangement of recognized lines as text: paragraphs, columns and table rows."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import chain, groupby, pairwise

from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText
from contract_eval.data.readers.layout.columns import (
    CELL_SEPARATOR,
    Block,
    Row,
    align_to_header,
    attach_list_markers,
    group_rows,
    group_ruled_rows,
    iter_blocks,
    join_fragments,
)

_MIN_GUTTER_RATIO = 2  # of the text height
# A column of running text has this many lines with this many words, and they are most of it.
_MIN_PROSE_LINES = 4
_MIN_PROSE_WORDS = 5


def arrange_text(fragments: list[PositionedText], rules: list[BoundingBox]) -> str:
    """Return the text of `fragments` in reading order, given the page's horizontal `rules`."""
    rows = [attach_list_markers(row) for row in group_rows(fragments)]
    if regions := _split_at_prose_gutter(rows, rules):
        return "\n".join(arrange_text(region, rules) for region in regions if region)
    return "\n".join(line for block in iter_blocks(rows) for line in _iter_lines(block, rules))


def _split_at_prose_gutter(rows: list[Row], rules: list[BoundingBox]) -> list[list[PositionedText]]:
    """Return the text above, in and below two columns of running text, or [] if there are none."""
    gutter_xs = [
        (left.box.right + right.box.left) / 2
        for row in rows
        for left, right in pairwise(row)
        if _is_prose_line(left) and _is_prose_line(right)
    ]
    # The longest line of the left column, which may be ragged, gives the x that no line crosses.
    for gutter_x in sorted(gutter_xs, reverse=True):
        start = 0
        for is_crossed, group in groupby(rows, partial(_is_row_crossing, gutter_x)):
            end = start + len(list(group))
            block = Block(rows[start:end], [(0, gutter_x - 1), (gutter_x, math.inf)])
            columns = block.split_columns(block.fragments)
            if (
                not is_crossed
                and all(map(_is_prose, columns))
                and len(group_ruled_rows(block, rules)) < 3
            ):
                return [list(chain(*rows[:start])), *columns, list(chain(*rows[end:]))]
            start = end
    return []


def _is_row_crossing(x: float, row: Row) -> bool:
    return any(box.left < x < box.right for box, _ in row)


def _is_prose_line(fragment: PositionedText) -> bool:
    return len(fragment.text.split()) >= _MIN_PROSE_WORDS


def _is_prose(column: list[PositionedText]) -> bool:
    return sum(map(_is_prose_line, column)) >= max(_MIN_PROSE_LINES, len(column) / 2)


def _iter_lines(block: Block, rules: list[BoundingBox]) -> Iterator[str]:
    if len(block.columns) > 1:
        block = Block(group_ruled_rows(block, rules) or block.rows, block.columns)
    table = align_to_header(block)
    for row in block.rows:
        cells = [join_fragments(cell) for cell in block.split_columns(row) if cell]
        if table and row in table.rows:
            yield table.format_row(row)
        else:
            yield _join_cells(cells)


def _join_cells(cells: list[PositionedText]) -> str:
    """Join `cells` with spaces, or with separators across wide gaps, as between two signatories."""
    text = cells[0].text
    for previous, cell in pairwise(cells):
        is_wide_gap = previous.box.measure_gap(cell.box) > _MIN_GUTTER_RATIO * cell.box.height
        text += (CELL_SEPARATOR if is_wide_gap and not text.endswith(":") else " ") + cell.text
    return text
