"""The lines and characters of a page while its text is being edited."""

from collections.abc import Iterable, Iterator

from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.pdf.characters import PageCharacters
from contract_eval.data.readers.pdf.lines import TextLine, iter_lines


class EditablePage:
    """Edits a page's text through `PageCharacters.replacements`.

    Attributes:
        characters: The page's characters.
        lines: Its upright lines, in extraction order.
        removed_indexes: The indexes of the characters that have been removed.
    """

    def __init__(self, characters: PageCharacters) -> None:
        """Measure the lines of `characters`."""
        self.characters = characters
        self.lines = list(iter_lines(characters))
        self.removed_indexes = {
            index for span in characters.undecodable_spans for index in range(*span)
        }
        self._text = characters.text
        self._replacements = characters.replacements

    def get_current_text(self, index: int) -> str:
        """Return character `index`, or its replacement if it has one."""
        return self._replacements.get(index, self._text[index : index + 1])

    def iter_characters_at_height(self, region: BoundingBox) -> Iterator[tuple[int, BoundingBox]]:
        """Yield the index and box of each remaining character of the lines `region` spans in y."""
        for line in self.lines:
            if line.box.bottom <= region.top and region.bottom <= line.box.top:
                yield from self.iter_characters(line)

    def iter_characters(self, line: TextLine) -> Iterator[tuple[int, BoundingBox]]:
        """Yield the index and box of each remaining character of `line`."""
        for index_and_box in line.character_boxes.items():
            if index_and_box[0] not in self.removed_indexes:
                yield index_and_box

    def remove_characters(self, indexes: Iterable[int]) -> str:
        """Remove the characters at `indexes` and the whitespace between them. Return their text."""
        removed_text = ""
        previous_index = -1
        for index in sorted(set(indexes) - self.removed_indexes):
            gap_start = previous_index + 1
            if removed_text and index > gap_start:
                removed_text += " "
                if self._text[gap_start:index].isspace():
                    self._replacements |= dict.fromkeys(range(gap_start, index), "")
            removed_text += self.get_current_text(index)
            self._replacements[index] = ""
            self.removed_indexes.add(index)
            previous_index = index
        return removed_text

    def has_characters(self, line: TextLine) -> bool:
        """Return whether the first or the last character of `line` remains."""
        return not self.removed_indexes.issuperset((line.start, line.end - 1))
