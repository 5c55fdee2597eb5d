"""Insertion of filled-in values and of the text of images at their positions in a page's text."""

import re
from collections import defaultdict

from contract_eval.data.readers.glyphs import (
    CHECKBOX_GLYPHS,
    CHECKED_BOX,
    IMAGE_PLACEHOLDER,
    UNCHECKED_BOX,
)
from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText
from contract_eval.data.readers.pdf.editing import EditablePage
from contract_eval.data.readers.pdf.filled_values import BLANK_CHARACTERS, MAX_ADJACENT_GAP

MAX_INLINE_HEIGHT = 60.0  # points; a taller image is beside several lines, and in none

_MAX_LINE_HEIGHT = 24.0  # points; a taller value is positioned by its first line
_ROW_HEIGHT = 6  # points; the values within one band of this height are ordered left to right
_MAX_LETTER_GAP = 2  # points between two letters of a word
_WORD_INTERIOR = re.compile(r"(?<=[^\W_])['’.,-]?[^\W_]|(?<=[^\W_]['’.,-])[^\W_]")
_NO_SPACE_AFTER = "$£€("
_NO_SPACE_BEFORE = ",.;:)%"


class ValueInserter:
    """Inserts text into a page: in a blank, between two words, or as a new line."""

    def __init__(self, page: EditablePage) -> None:
        """Prepare to insert into `page`."""
        self._page = page
        self._characters = page.characters
        self._text = page.characters.text
        self._replacements = page.characters.replacements
        # Text to insert before and after a character, by its index.
        self._prefixes = defaultdict[int, str](str)
        self._suffixes = defaultdict[int, str](str)

    def insert_values(self, values: list[PositionedText]) -> None:
        """Insert each of `values` at its visual position."""
        for box, text in sorted(values, key=_get_reading_position):
            if text:
                self._insert_value(box, text)
        for index in self._prefixes.keys() | self._suffixes.keys():
            current_text = self._page.get_current_text(index)
            self._replacements[index] = self._prefixes[index] + current_text + self._suffixes[index]

    def _insert_value(self, value_box: BoundingBox, value: str) -> None:
        """Insert `value` into the line at the height of `value_box`, or else as a new line."""
        character_boxes = self._find_host_characters(value_box, value)
        if not character_boxes:
            self._insert_as_line(value_box, value)
            return
        index = self._find_insertion_index(value_box, character_boxes)
        character_box = character_boxes[index]
        is_overlapping = value_box.measure_gap(character_box) < 0
        if (
            is_overlapping
            and self._page.get_current_text(index) in CHECKBOX_GLYPHS
            and len(value) == 1
        ):
            self._replacements[index] = UNCHECKED_BOX if value == UNCHECKED_BOX else CHECKED_BOX
        elif is_overlapping and self._is_in_blank(index):
            self._fill_blank(index, value)
        else:
            is_before = character_box.center_x > value_box.left + 1
            self._insert_at_word_boundary(index, value, is_before=is_before)

    def _find_host_characters(self, value_box: BoundingBox, value: str) -> dict[int, BoundingBox]:
        """Return the boxes of the characters of the line that a value is written on, if any."""
        is_image = value == IMAGE_PLACEHOLDER
        if "\n" in value or (is_image and value_box.height > MAX_INLINE_HEIGHT):
            return {}
        # A signature rests on its line, and a text field starts at its top.
        if is_image:
            box = value_box._replace(top=min(value_box.top, value_box.bottom + _MAX_LINE_HEIGHT))
        else:
            box = value_box._replace(bottom=max(value_box.bottom, value_box.top - _MAX_LINE_HEIGHT))
        character_boxes = {
            index: character_box
            for index, character_box in self._page.iter_characters_at_height(box)
            if character_box.is_on_same_line(box)
        }
        # Initials and their caption hang into the top of the next line, and are no part of it.
        grazed_boxes = [
            character_box
            for index, character_box in character_boxes.items()
            if box.center_y > character_box.top - character_box.height / 4
            and box.left < character_box.center_x < box.right
            and self._text[index].isalnum()
        ]
        return {
            index: character_box
            for index, character_box in character_boxes.items()
            if not any(map(character_box.is_on_same_line, grazed_boxes))
        }

    def _insert_at_word_boundary(self, index: int, value: str, *, is_before: bool) -> None:
        """Insert `value` beside character `index`, or after its word if that would split it."""
        position = index if is_before else index + 1
        if is_before and not self._is_inside_word(position):
            self._prefixes[index] += self._pad_value(value, start=index, end=index)
            return
        while self._is_inside_word(position):
            position += 1
        self._suffixes[position - 1] += self._pad_value(value, start=position, end=position)

    def _is_inside_word(self, position: int) -> bool:
        """Return whether the characters before and at `position` remain, and are in one word."""
        if not _WORD_INTERIOR.match(self._text, position):
            return False
        if not self._page.removed_indexes.isdisjoint((position - 1, position)):
            return False
        previous_box = self._characters.get_box(position - 1)
        return self._characters.get_box(position).measure_gap(previous_box) < _MAX_LETTER_GAP

    def _find_insertion_index(
        self, value_box: BoundingBox, character_boxes: dict[int, BoundingBox]
    ) -> int:
        """Return the index of a blank under `value_box`, or else of the nearest character."""
        for index, box in character_boxes.items():
            if value_box.contains_center(box) and self._is_in_blank(index):
                return index

        def rank_by_distance(index: int) -> tuple[float, float]:
            box = character_boxes[index]
            # The gap is clamped, so that overlapping characters tie and the leftmost is chosen.
            return max(value_box.measure_gap(box), -1), box.left

        return min(character_boxes, key=rank_by_distance)

    def _insert_as_line(self, value_box: BoundingBox, value: str) -> None:
        """Insert `value` after the nearest line above it, preferring one in the same column."""
        if value in (CHECKED_BOX, UNCHECKED_BOX):  # a checkbox with no adjacent text is decoration
            return
        center_y = value_box.center_y
        lines_above = [
            line
            for line in self._page.lines
            if line.box.center_y > center_y and line.start not in self._page.removed_indexes
        ]
        if not lines_above:
            self._prefixes[0] += f"{value}\n"
            return
        nearest_line = min(
            lines_above,
            key=lambda line: (
                line.box.measure_gap(value_box) > MAX_ADJACENT_GAP,
                round(line.box.center_y),
            ),
        )
        self._suffixes[nearest_line.end - 1] += f"\n{value}"

    def _is_in_blank(self, index: int) -> bool:
        """Return whether character `index` is in a run of two or more, such as `____`."""
        character = self._text[index]
        return (
            character in BLANK_CHARACTERS
            and character * 2 in self._text[max(index - 1, 0) : index + 2]
        )

    def _fill_blank(self, index: int, value: str) -> None:
        """Replace the whole run of blank characters around `index` with `value`."""
        blank_character = self._text[index]
        start = len(self._text[:index].rstrip(blank_character))
        end = len(self._text) - len(self._text[index:].lstrip(blank_character))
        self._replacements |= dict.fromkeys(range(start, end), "")
        self._suffixes[end - 1] += self._pad_value(value, start=start, end=end)

    def _pad_value(self, value: str, *, start: int, end: int) -> str:
        """Add the spaces that `value` needs in order to replace `text[start:end]`."""
        previous_character = self._text[start - 1 : start]
        next_character = self._text[end : end + 1]
        if not previous_character or previous_character not in _NO_SPACE_AFTER:
            value = f" {value}"
        if next_character and next_character not in _NO_SPACE_BEFORE:
            value = f"{value} "
        return value


def _get_reading_position(value: PositionedText) -> tuple[int, float]:
    return -round(value.box.top / _ROW_HEIGHT), value.box.left
