"""The upright text lines of a page."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.pdf.characters import LINE_END_HYPHEN, PageCharacters

_TRIMMED_LINE = re.compile(rf"\S(?:[^\r\n{LINE_END_HYPHEN}]*\S)?")
MAX_WORD_GAP_RATIO = 0.8  # of the font height; a wider gap separates two fragments
_ORDER_SAMPLE_SIZE = 12  # positions at the end of a page that are checked for reading order
_ORDER_TOLERANCE = 3  # points that the baseline may rise without being out of order


class TextLine:
    """A range of a page's characters that contains no line break.

    Attributes:
        start: The index of the first character.
        end: The index after the last character.
        first_box: The box of the first character.
        last_box: The box of the last character.
        box: The union of `first_box` and `last_box`.
    """

    def __init__(self, characters: PageCharacters, start: int, end: int) -> None:
        """Measure the first and last of `characters.text[start:end]`."""
        self._characters = characters
        self.start = start
        self.end = end
        self.first_box = characters.get_box(start)
        self.last_box = characters.get_box(end - 1)
        self.box = self.first_box.merge(self.last_box)

    @property
    def text(self) -> str:
        """The extracted text, without replacements."""
        return self._characters.text[self.start : self.end]

    @cached_property
    def character_boxes(self) -> dict[int, BoundingBox]:
        """The box of each non-whitespace character by index, computed lazily because it is slow."""
        return {
            index: self._characters.get_box(index)
            for index, character in enumerate(self.text, self.start)
            if not character.isspace()
        }

    def get_characters_in(self, region: BoundingBox) -> list[str]:
        """Return each character whose center is in `region`, or its replacement if it has one."""
        replacements = self._characters.replacements
        page_text = self._characters.text
        return [
            replacements.get(index, page_text[index])
            for index, box in self.character_boxes.items()
            if region.contains_center(box)
        ]

    def split_fragments(self) -> Iterator[TextLine]:
        """Split the line where PDFium joined texts that are far apart or at different heights."""
        fragment_start = self.start
        previous_index = self.start
        for index, box in self.character_boxes.items():
            previous_box = self.character_boxes[previous_index]
            if (
                not box.is_on_same_line(previous_box)
                or box.measure_gap(previous_box) > box.height * MAX_WORD_GAP_RATIO
            ):
                yield TextLine(self._characters, fragment_start, previous_index + 1)
                fragment_start = index
            previous_index = index
        yield TextLine(self._characters, fragment_start, self.end)


def iter_lines(characters: PageCharacters) -> Iterator[TextLine]:
    """Yield the upright lines of `characters`, in extraction order."""
    for match in _TRIMMED_LINE.finditer(characters.text):
        if not characters.is_upright(match.start()):
            continue
        line = TextLine(characters, *match.span())
        if line.first_box.is_on_same_line(line.last_box):
            yield line
        else:
            yield from line.split_fragments()


def has_out_of_order_lines(characters: PageCharacters) -> bool:
    """Return whether one of the last lines of `characters` is above the line before it."""
    text = characters.text
    indexes = [len(text) - 1]  # the last character, then the start of each line, backward
    while len(indexes) < _ORDER_SAMPLE_SIZE and indexes[-1] > 0:
        indexes.append(text.rfind("\n", 0, indexes[-1] - 1) + 1)
    baselines = [characters.get_baseline(index) for index in indexes if index >= 0]
    return any(
        baseline > previous_baseline + _ORDER_TOLERANCE
        for baseline, previous_baseline in pairwise(baselines)
    )
