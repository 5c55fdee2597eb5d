"""Detection of text that is drawn more than once at the same position, as for a bold effect."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.pdf.characters import PageCharacters

_MAX_OFFSET_RATIO = 0.12  # of the font height, between two copies of a character
_MIN_LINE_LENGTH = 8  # characters; PDFium removes a shorter repetition by itself


def has_overprinted_line(characters: PageCharacters) -> bool:
    """Return whether two lines of a page have the same text and start at the same position."""
    lines = characters.text.split("\r\n")
    if len(set(lines)) == len(lines):
        return False
    start_by_line: dict[str, int] = {}
    start = 0
    for line in lines:
        previous_start = start_by_line.get(line)
        if (
            previous_start is not None
            and len(line) >= _MIN_LINE_LENGTH
            and _is_same_position(characters.get_box(start), characters.get_box(previous_start))
        ):
            return True
        start_by_line.setdefault(line, start)
        start += len(line) + 2
    return False


def iter_duplicate_indexes(
    characters: PageCharacters, character_boxes: Iterable[tuple[int, BoundingBox]]
) -> Iterator[int]:
    """Yield each index of `character_boxes` whose character is a copy of an earlier one."""
    originals = defaultdict[tuple[str, int], list[tuple[int, BoundingBox]]](list)
    for index, box in character_boxes:
        character = characters.text[index]
        band = round(box.bottom / 4)  # limits the comparisons to nearby lines
        neighbors = originals[character, band]
        candidates = originals[character, band - 1] + neighbors + originals[character, band + 1]
        for other_index, other_box in candidates:
            # The letters of a ligature such as `ff` share a box, but are drawn by the same object.
            if _is_same_position(box, other_box) and (
                characters.get_object_address(index) != characters.get_object_address(other_index)
            ):
                yield index
                break
        else:
            neighbors.append((index, box))


def _is_same_position(box: BoundingBox, other: BoundingBox) -> bool:
    max_offset = _MAX_OFFSET_RATIO * (box.top - box.bottom)
    return abs(box.left - other.left) <= max_offset and abs(box.bottom - other.bottom) <= max_offset
