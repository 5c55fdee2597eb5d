"""Tables with empty cells, in which the column of a cell cannot be inferred from the word order."""

import math
import re
from collections.abc import Iterator
from ctypes import c_int
from itertools import islice

from pypdfium2 import raw

from contract_eval.data.readers.glyphs import IMAGE_PLACEHOLDER
from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText
from contract_eval.data.readers.layout.columns import (
    MIN_TABLE_COLUMNS,
    Block,
    Row,
    align_to_header,
    attach_list_markers,
    group_rows,
    has_several_records,
    is_mark_or_number,
    iter_blocks,
    join_fragments,
)
from contract_eval.data.readers.pdf.characters import PageCharacters
from contract_eval.data.readers.pdf.lines import MAX_WORD_GAP_RATIO, TextLine
from contract_eval.data.readers.pdf.page_objects import PageGraphics, PageObject

# The width per character of a line, as a fraction of its font height. Running text has about 0.4,
# and capitals or a monospaced font about 0.6. A sparse line may be a table row.
_MAX_PROSE_WIDTH_RATIO = 0.5
_MIN_SPARSE_WIDTH_RATIO = 0.62

# In character widths. Justified text in a monospaced font has up to three spaces between words.
_MIN_MONOSPACED_PITCH_RATIO = 1.35
_MIN_MONOSPACED_GAP = 3.5

# Lengths in characters.
_MAX_SHORT_PAGE_LENGTH = 200
_MAX_SPARSE_LINE_LENGTH = 70
_MAX_VALUE_LENGTH = 15
_MAX_VALUE_WORDS = 3

_LETTER = re.compile(r"[^\W\d_]")
_WHITESPACE = re.compile(r"\s+")
# It starts with a literal, which is searched for much faster than a character class.
_MARK_AT_LINE_END = re.compile(r"\r(?:(?<=\s[Xx✓✔✗✘√☑☒●]\r)|(?<=\s[Xx✓✔✗✘√☑☒●] \r))")

# Sizes in points.
_MAX_RULE_THICKNESS = 3
_MIN_RULE_LENGTH = 8
_MIN_MARK_SIDE = 3.5
_MAX_MARK_SIDE = 22
_MAX_MARKS = 200  # a page with more small paths has an illustration or a signature


def is_table_candidate(characters: PageCharacters, graphics: PageGraphics) -> bool:
    """Return whether a page has the marks, borders or gaps of a table. This is a fast filter."""
    if len(characters.text) < _MAX_SHORT_PAGE_LENGTH:  # PDFium may split each of its lines
        return True
    if len(_MARK_AT_LINE_END.findall(f"{characters.render_text()}\r")) > 1:
        return True
    if len({round(border.center_x) for border in find_borders(graphics)}) > MIN_TABLE_COLUMNS:
        return True
    # A table has a line of three cells, or two lines of two cells that are in different columns.
    previous_boxes: list[BoundingBox] = []
    for start, end in _iter_sparse_lines(characters):
        spans = list(_iter_cell_spans(characters, start, end, []))
        if len(spans) >= MIN_TABLE_COLUMNS:
            return True
        if len(spans) > 1:
            boxes = [
                characters.get_box(left).merge(characters.get_box(right - 1))
                for left, right in spans
            ]
            is_new_column = (
                all(box.measure_gap(other) > 0 for other in previous_boxes) for box in boxes
            )
            if previous_boxes and any(is_new_column):
                return True
            previous_boxes = boxes
    return False


def _iter_sparse_lines(characters: PageCharacters) -> Iterator[tuple[int, int]]:
    """Yield the start and end index of each short line that is too wide for its characters."""
    start = 0
    for line in characters.text.split("\r\n"):
        length = len(line.rstrip())
        if length <= _MAX_SPARSE_LINE_LENGTH and " " in line[:length]:
            first_box, last_box = characters.get_box(start), characters.get_box(start + length - 1)
            pitch = (last_box.right - first_box.left) / length
            if pitch > _MIN_SPARSE_WIDTH_RATIO * first_box.height and (
                pitch > _MIN_MONOSPACED_PITCH_RATIO * first_box.width
                or not math.isclose(first_box.width, last_box.width, rel_tol=0.01)
            ):
                yield start, start + length
        start += len(line) + 2


def find_borders(graphics: PageGraphics) -> list[BoundingBox]:
    """Return the vertical lines of a page, including the sides of rectangles."""
    borders = []
    for path in graphics.paths:
        box = path.box
        if box.height < _MIN_RULE_LENGTH:
            continue
        if box.width <= _MAX_RULE_THICKNESS:
            borders.append(box)
        elif box.width > _MAX_MARK_SIDE and _is_stroked(path):
            borders += [box._replace(left=x, right=x) for x in (box.left, box.right)]
    return borders


def _is_stroked(path: PageObject) -> bool:
    is_stroked = c_int()
    raw.FPDFPath_GetDrawMode(path.handle, c_int(), is_stroked)
    return bool(is_stroked.value)


def find_drawn_marks(graphics: PageGraphics, characters: PageCharacters) -> list[PositionedText]:
    """Return the small vector shapes that stand alone, such as the check marks of a table."""
    paths = [
        path
        for path in graphics.paths
        if min(path.box.width, path.box.height) >= _MIN_MARK_SIDE
        and max(path.box.width, path.box.height) <= _MAX_MARK_SIDE
    ]
    marks: list[PositionedText] = []
    for path in paths if len(paths) <= _MAX_MARKS else []:
        segment_count = raw.FPDFPath_CountSegments(path.handle)
        if marks and marks[-1].box.intersect(path.box):  # the second stroke of one shape
            marks[-1] = PositionedText(marks[-1].box.merge(path.box), IMAGE_PLACEHOLDER)
        elif segment_count != 5 and not characters.count_intersecting(path.box):  # not a rectangle
            is_check_mark = segment_count == 3 and _is_stroked(path)
            marks.append(PositionedText(path.box, "✓" if is_check_mark else IMAGE_PLACEHOLDER))
    return marks


def iter_cell_spans(
    characters: PageCharacters, line: TextLine, borders: list[BoundingBox]
) -> Iterator[tuple[int, int]]:
    """Yield the start and end index of each part of `line` between wide gaps and `borders`."""
    y = line.box.center_y
    border_xs = [border.center_x for border in borders if border.bottom <= y <= border.top]
    length = line.end - line.start
    is_running_text = (
        length > _MAX_SPARSE_LINE_LENGTH
        and line.box.width < _MAX_PROSE_WIDTH_RATIO * line.box.height * length
        and not any(line.box.left < x < line.box.right for x in border_xs)
    )
    # Measuring every gap is slow, and such a line has room only for a short value at its end.
    skipped_length = length - _MAX_VALUE_LENGTH if is_running_text else 0
    return _iter_cell_spans(characters, line.start, line.end, border_xs, skipped_length)


def _iter_cell_spans(
    characters: PageCharacters,
    start: int,
    end: int,
    border_xs: list[float],
    skipped_length: int = 0,
) -> Iterator[tuple[int, int]]:
    monospaced_start = None  # the `start` for which `_is_monospaced` is known to be true
    for space in _WHITESPACE.finditer(characters.text, start + skipped_length + 1, end):
        previous_box, box = characters.get_box(space.start() - 1), characters.get_box(space.end())
        gap = box.left - previous_box.right
        is_wide = abs(gap) > MAX_WORD_GAP_RATIO * (box.top - box.bottom)
        if (
            is_wide
            and 0 < gap < _MIN_MONOSPACED_GAP * box.width
            and (start == monospaced_start or _is_monospaced(characters, start, end))
        ):
            monospaced_start = start
            is_wide = False
        if is_wide or (
            border_xs and any(previous_box.center_x < x < box.center_x for x in border_xs)
        ):
            yield start, space.start()
            start = space.end()
    yield start, end


def _is_monospaced(characters: PageCharacters, start: int, end: int) -> bool:
    letters = islice(_LETTER.finditer(characters.text, start, end), 4)
    widths = [characters.get_box(letter.start()).width for letter in letters]
    return len(widths) == 4 and max(widths) < 1.02 * min(widths)


def iter_tables(
    fragments: list[PositionedText], values: list[PositionedText], borders: list[BoundingBox]
) -> Iterator[PositionedText]:
    """Yield each table that has an empty cell, as a line for each row.

    Args:
        fragments: The page's text in extraction order, split at the gaps between cells.
        values: Text and marks that have a position, but are not in that order.
        borders: The vertical lines of the page.
    """
    order_by_corner = {_get_corner(box): order for order, (box, _) in enumerate(fragments)}
    rows = [attach_list_markers(row) for row in group_rows([*fragments, *values])]
    for block in iter_blocks(rows):
        if len(block.columns) < MIN_TABLE_COLUMNS or len(block.rows) < 2:
            continue
        table = align_to_header(
            Block(_group_records(block, order_by_corner), block.columns), borders
        )
        if table and any(_is_ambiguous(table, record) for record in table.rows):
            text = "\n".join(map(table.format_row, table.rows))
            yield PositionedText(join_fragments(table.fragments).box, text)


def _get_corner(box: BoundingBox) -> tuple[float, float]:
    return box.right, box.bottom


def _group_records(block: Block, order_by_corner: dict[tuple[float, float], int]) -> list[Row]:
    """Group the lines of a table into its rows, in which cells may wrap.

    A wrapped cell is drawn whole before the next cell, so the lines of one row are interleaved in
    the extraction order.
    """
    orders = [
        [order_by_corner[key] for box, _ in row if (key := _get_corner(box)) in order_by_corner]
        for row in block.rows
    ]
    groups: list[list[Row]] = []
    last_order = -1
    for index, row in enumerate(block.rows):
        next_order = min((order for later in orders[index:] for order in later), default=last_order)
        if groups and (next_order < last_order or _is_cell_continuation(block, groups[-1], row)):
            groups[-1].append(row)
        else:
            groups.append([row])
        last_order = max([last_order, *orders[index]])
    records: list[Row] = []
    for group in groups:
        record = [fragment for row in group for fragment in row]
        # A table that is drawn column by column is interleaved from its first row to its last.
        _, *value_columns = block.split_columns(record)
        is_by_column = has_several_records(block, record) and all(
            _is_short(fragment) for column in value_columns for fragment in column
        )
        records += group if is_by_column else [record]
    return records


def _is_cell_continuation(block: Block, previous_rows: list[Row], row: Row) -> bool:
    """Return whether `row` starts with more words for the last cell of `previous_rows`."""
    last_fragment = max((row[-1] for row in previous_rows), key=lambda fragment: fragment.box.left)
    if is_mark_or_number(row[0]) or (len(row) > 1 and not row[0].text[0].islower()):
        return False
    return not is_mark_or_number(last_fragment) and any(
        len(cell) == 2 for cell in block.split_columns([last_fragment, row[0]])
    )


def _is_short(fragment: PositionedText) -> bool:
    return len(fragment.text.split()) <= _MAX_VALUE_WORDS


def _is_ambiguous(table: Block, record: Row) -> bool:
    """Return whether `record` has both an empty cell and a short value, after its first column."""
    _, *cells = table.split_columns(record)
    return not all(cells) and any(len(cell) == 1 and _is_short(cell[0]) for cell in cells)
