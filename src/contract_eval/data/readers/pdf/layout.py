"""Edits that make a page's text match its appearance: removals, insertions and table rows."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

from contract_eval.data.readers.glyphs import (
    REDACTED,
)
from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText
from contract_eval.data.readers.layout.plain_mode import PLAIN_MODE
from contract_eval.data.readers.pdf import tables
from contract_eval.data.readers.pdf.characters import MIN_SPACE_RATIO, PageCharacters
from contract_eval.data.readers.pdf.duplicates import has_overprinted_line, iter_duplicate_indexes
from contract_eval.data.readers.pdf.editing import EditablePage
from contract_eval.data.readers.pdf.filled_values import (
    MAX_ADJACENT_GAP,
    find_filled_values,
    find_underlined_values,
)
from contract_eval.data.readers.pdf.insertion import MAX_INLINE_HEIGHT, ValueInserter
from contract_eval.data.readers.pdf.lines import has_out_of_order_lines
from contract_eval.data.readers.pdf.overlays import Overlays
from contract_eval.data.readers.pdf.page_objects import BLACK, PageGraphics

_STRIKEOUT_HEIGHT_DIVISOR = 5  # a strikeout is within a fifth of a character's height of its center
_MAX_STRIKEOUT_WIDTH_RATIO = 1.5  # of the width of the characters that it crosses


def edit_page_text(characters: PageCharacters, graphics: PageGraphics, overlays: Overlays) -> None:
    """Add to `characters.replacements` the edits that the page needs. Most pages need none."""
    has_duplicates = graphics.has_overprinted_text or has_overprinted_line(characters)
    has_values = bool(overlays) or has_out_of_order_lines(characters)
    has_table = not PLAIN_MODE.get() and tables.is_table_candidate(characters, graphics)
    if not (has_duplicates or has_values or has_table or overlays.images):
        return
    page = EditablePage(characters)
    editor = _PageTextEditor(page, graphics)
    editor.remove_hidden_text(overlays)
    if has_duplicates:
        editor.remove_duplicates()
    values = editor.extract_values(overlays) if has_values else []
    values += overlays.images
    if has_table:
        values = editor.format_tables(values)
    ValueInserter(page).insert_values(values)


class _PageTextEditor:
    """Edits a page's text to match its appearance."""

    def __init__(self, page: EditablePage, graphics: PageGraphics) -> None:
        """Prepare to edit `page`, whose paint order is given by `graphics`."""
        self._page = page
        self._characters = page.characters
        self._graphics = graphics
        self._text = page.characters.text
        self._replacements = page.characters.replacements

    def remove_hidden_text(self, overlays: Overlays) -> None:
        """Remove the text that is invisible, masked or struck out."""
        for text_object in overlays.invisible_text_objects:
            self._page.remove_characters(
                index
                for index in self._find_characters_in(text_object.box)
                if self._get_z_index(index) == text_object.z_index
            )
        for mask in overlays.masks:
            masked_indexes = [
                index
                for index in self._find_characters_in(mask.box)
                if self._get_z_index(index) < mask.z_index
            ]
            masked_text = self._page.remove_characters(masked_indexes)
            if masked_text and mask.color == BLACK:
                self._replacements[min(masked_indexes)] = REDACTED
        for strikeout in overlays.strikeouts:
            self._page.remove_characters(self._find_struck_characters(strikeout))

    def remove_duplicates(self) -> None:
        """Remove each character that is drawn over a copy of itself."""
        character_boxes = (
            item for line in self._page.lines for item in self._page.iter_characters(line)
        )
        duplicate_indexes = set(iter_duplicate_indexes(self._characters, character_boxes))
        if not duplicate_indexes:
            return
        self._page.remove_characters(duplicate_indexes)
        # PDFium puts a space before each copy, which must not split the word that remains.
        for line in self._page.lines:
            for (start, start_box), (end, end_box) in pairwise(self._page.iter_characters(line)):
                is_adjacent = start_box.measure_gap(end_box) < MIN_SPACE_RATIO * end_box.height
                if is_adjacent and not duplicate_indexes.isdisjoint(range(start, end)):
                    self._replacements |= dict.fromkeys(range(start + 1, end), "")

    def extract_values(self, overlays: Overlays) -> list[PositionedText]:
        """Return the values that were filled in, removing those that are in the page's text."""
        return [
            *overlays.values,
            *self._extract_form_field_values(overlays),
            *self._extract_filled_values(),
        ]

    def format_tables(self, values: list[PositionedText]) -> list[PositionedText]:
        """Rewrite each table that has an empty cell. Return the `values` that are in no cell."""
        overlapping_values = list(filter(self._is_over_text, values))
        ValueInserter(self._page).insert_values(overlapping_values)
        free_values = [value for value in values if value.text and value not in overlapping_values]
        cell_values = list(filter(_is_inline, free_values))
        borders = tables.find_borders(self._graphics)
        fragment_by_span = dict(self._iter_fragments(borders))
        marks = [
            mark
            for mark in tables.find_drawn_marks(self._graphics, self._characters)
            if not any(value.box.intersect(mark.box) for value in values)
        ]
        fragments = list(fragment_by_span.values())
        for box, text in tables.iter_tables(fragments, cell_values + marks, borders):
            indexes = [
                index
                for span, fragment in fragment_by_span.items()
                if box.contains(fragment.box)
                for index in range(*span)
            ]
            if indexes:
                self._replacements |= dict.fromkeys(indexes, "")
                self._replacements[min(indexes)] = f"\n{text}\n"
                free_values = [
                    value
                    for value in free_values
                    if value not in cell_values or not box.contains(value.box)
                ]
        return free_values

    def _is_over_text(self, value: PositionedText) -> bool:
        box = value.box
        return _is_inline(value) and any(
            other.is_on_same_line(box) and other.measure_gap(box) < -1
            for _, other in self._page.iter_characters_at_height(box)
        )

    def _iter_fragments(
        self, borders: list[BoundingBox]
    ) -> Iterator[tuple[tuple[int, int], PositionedText]]:
        """Yield the index span and the current text of each part of a line that may be a cell."""
        for line in self._page.lines:
            for start, end in tables.iter_cell_spans(self._characters, line, borders):
                if text := " ".join(self._characters.render_range(start, end).split()):
                    box = self._characters.get_box(start).merge(self._characters.get_box(end - 1))
                    yield (start, end), PositionedText(box, text)

    def _extract_form_field_values(self, overlays: Overlays) -> list[PositionedText]:
        """Remove and return the text that flattening drew in each form field."""
        values = []
        for box in overlays.form_field_boxes:
            text = self._page.remove_characters(
                index
                for index in self._find_characters_in(box)
                if self._get_z_index(index) >= overlays.first_flattened_z_index
            )
            values.append(PositionedText(box, text))
        return values

    def _extract_filled_values(self) -> list[PositionedText]:
        """Remove and return the values that were drawn after the rest of the page's text."""
        remaining_lines = list(filter(self._page.has_characters, self._page.lines))
        underlined_values = list(find_underlined_values(remaining_lines, self._graphics.paths))
        values = [
            PositionedText(box, self._page.remove_characters(line.character_boxes))
            for line, box in underlined_values
        ]
        remaining_lines = list(filter(self._page.has_characters, remaining_lines))
        return values + [
            PositionedText(line.box, self._page.remove_characters(line.character_boxes))
            for line in find_filled_values(remaining_lines)
        ]

    @cached_property
    def _z_index_by_address(self) -> dict[int, int]:
        return {address: z_index for z_index, address in enumerate(self._graphics.addresses)}

    def _get_z_index(self, index: int) -> int:
        return self._z_index_by_address.get(self._characters.get_object_address(index), -1)

    def _find_characters_in(self, region: BoundingBox) -> list[int]:
        padded_region = region._replace(bottom=region.bottom - 1, top=region.top + 1)
        return [
            index
            for index, box in self._page.iter_characters_at_height(region)
            if padded_region.contains_center(box)
        ]

    def _find_struck_characters(self, strikeout: BoundingBox) -> Iterable[int]:
        crossed_boxes = {
            index: box
            for index, box in self._page.iter_characters_at_height(strikeout)
            if strikeout.left <= box.center_x <= strikeout.right
            and abs(strikeout.center_y - box.center_y) < box.height / _STRIKEOUT_HEIGHT_DIVISOR
        }
        if not any(self._text[index].isalnum() for index in crossed_boxes):
            return ()
        # A line that extends far beyond the characters is a border that happens to cross them.
        text_width = sum(box.width for box in crossed_boxes.values())
        max_width = _MAX_STRIKEOUT_WIDTH_RATIO * text_width + MAX_ADJACENT_GAP
        return crossed_boxes if strikeout.width < max_width else ()


def _is_inline(value: PositionedText) -> bool:
    return value.box.height <= MAX_INLINE_HEIGHT and "\n" not in value.text
