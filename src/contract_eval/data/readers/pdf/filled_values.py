"""Detection of values that were drawn into a page's blanks after the rest of its text.

E-signature services append such values to the content stream, so they are extracted at the end of
the page instead of in their sentence.
"""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import dropwhile, pairwise

from contract_eval.data.readers.glyphs import CHECKBOX_GLYPHS
from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.pdf.lines import TextLine
from contract_eval.data.readers.pdf.page_objects import PageObject

BLANK_CHARACTERS = "_.…"  # repeated to draw a blank to be filled in
MAX_ADJACENT_GAP = 36.0  # points between a value and the text that it belongs to

_MAX_INSPECTED_LINES = 100  # from the end of a page
_MIN_OVERLAP = 2  # points by which two boxes must overlap horizontally to count as overlapping
_MAX_FIELD_HEIGHT = 24  # points above a rule in which a value is written on it
_MAX_HEIGHT_RATIO = 2  # of a value to the line that it fills
_MAX_OVERPRINTED_RATIO = 1 / 4  # ordinary characters under a value, per character of the value
_MAX_LINE_SPACING_RATIO = 1.7  # of the line height, between consecutive lines of a column


class _ValueLikelihood(Enum):
    """How strongly its position indicates that a text fragment is a filled-in value."""

    UNLIKELY = auto()
    POSSIBLE = auto()  # it is adjacent to earlier text, as a table cell also is
    CERTAIN = auto()


def find_filled_values(lines: list[TextLine]) -> list[TextLine]:
    """Return the fragments at the end of `lines` that belong earlier in the page's text.

    Columns and table cells are also positioned beside earlier lines. Possible values are therefore
    returned only if the page has a certain one, and does not end in a column.
    """
    certain_values: set[TextLine] = set()
    candidates: list[TextLine] = []  # the certain and the possible values
    for line_index in reversed(range(1, len(lines))[-_MAX_INSPECTED_LINES:]):
        line = lines[line_index]
        earlier_lines = lines[:line_index]
        if not any(other.box.is_on_same_line(line.box) for other in earlier_lines):
            if any(_is_between(line, upper, lower) for upper, lower in pairwise(earlier_lines)):
                candidates.append(line)
                certain_values.add(line)
            elif _is_next_in_column(earlier_lines[-1], line):
                break  # the body text has been reached
            continue

        likelihoods = {
            fragment: _classify_fragment(fragment, earlier_lines)
            for fragment in line.split_fragments()
        }
        certain_fragments = {
            fragment
            for fragment, likelihood in likelihoods.items()
            if likelihood is _ValueLikelihood.CERTAIN
        }
        if len(certain_fragments) < len(likelihoods) and _is_in_column(lines, line_index):
            return [
                value
                for value in candidates
                if value in certain_values and not _is_next_in_column(line, value)
            ]
        certain_values |= certain_fragments
        candidates += [
            fragment
            for fragment, likelihood in likelihoods.items()
            if likelihood is not _ValueLikelihood.UNLIKELY
        ]
    return candidates if certain_values else []


def find_underlined_values(
    lines: list[TextLine], paths: list[PageObject]
) -> Iterator[tuple[TextLine, BoundingBox]]:
    """Yield each fragment that was drawn late above the rule after a caption such as `Name:`.

    It may be well above the caption, so it is yielded with a box at the caption's height.
    """
    rules = [
        path.box for path in paths if path.box.height < 3 and path.box.width > MAX_ADJACENT_GAP
    ]
    for line_index, line in enumerate(lines if rules else []):
        if not line.text.endswith(":"):
            continue
        caption = line.last_box
        blank = next((rule for rule in rules if _is_blank_after(rule, caption)), None)
        if blank is None:
            continue
        field = blank._replace(top=blank.top + _MAX_FIELD_HEIGHT)
        for fragment in _iter_late_fragments(lines[line_index + 1 :], field):
            if not fragment.text.endswith(":"):
                yield fragment, fragment.box._replace(bottom=caption.bottom, top=caption.top)


def _iter_late_fragments(lines: list[TextLine], field: BoundingBox) -> Iterator[TextLine]:
    """Yield the fragments in `field` that were drawn after a line below it."""
    for line in dropwhile(lambda line: line.box.top > field.bottom, lines):
        if line.box.intersect(field):
            yield from (part for part in line.split_fragments() if field.contains_center(part.box))


def _is_blank_after(rule: BoundingBox, caption: BoundingBox) -> bool:
    return (
        -_MIN_OVERLAP < rule.left - caption.right < 2 * MAX_ADJACENT_GAP
        and abs(rule.center_y - caption.bottom) < caption.height / 2
    )


def _is_between(line: TextLine, upper: TextLine, lower: TextLine) -> bool:
    """Return whether `line` is in the vertical gap between `upper` and `lower`.

    A browser that prints to PDF may draw such a paragraph last.
    """
    return (
        upper.box.bottom > line.box.center_y > lower.box.top
        and line.box.measure_gap(upper.box) < 0
        and line.box.measure_gap(lower.box) < 0
    )


def _is_next_in_column(upper: TextLine, lower: TextLine) -> bool:
    """Return whether `lower` is directly below `upper`, at normal line spacing."""
    spacing = upper.box.center_y - lower.box.center_y
    return (
        0 < spacing < _MAX_LINE_SPACING_RATIO * upper.box.height
        and upper.box.measure_gap(lower.box) < 0
    )


def _is_in_column(lines: list[TextLine], line_index: int) -> bool:
    """Return whether line `line_index` forms a column with the previous or the next line."""
    neighborhood = lines[line_index - 1 : line_index + 2]
    return any(_is_next_in_column(upper, lower) for upper, lower in pairwise(neighborhood))


def _classify_fragment(fragment: TextLine, earlier_lines: list[TextLine]) -> _ValueLikelihood:
    box = fragment.box
    gap_by_line_index = {
        line_index: box.measure_gap(line.box)
        for line_index, line in enumerate(earlier_lines)
        if line.box.is_on_same_line(box)
    }
    if not gap_by_line_index:
        return _ValueLikelihood.UNLIKELY
    nearest_index = min(gap_by_line_index, key=gap_by_line_index.__getitem__)
    intervening_lines = earlier_lines[nearest_index + 1 :]
    if _is_value_of(fragment, earlier_lines[nearest_index], intervening_lines):
        return _ValueLikelihood.CERTAIN
    if 0 <= gap_by_line_index[nearest_index] < MAX_ADJACENT_GAP:
        return _ValueLikelihood.POSSIBLE
    return _ValueLikelihood.UNLIKELY


def _is_value_of(fragment: TextLine, line: TextLine, intervening_lines: list[TextLine]) -> bool:
    """Return whether `fragment` fills a blank of `line`, which is at the same height.

    `intervening_lines` are those that were extracted after `line` and before `fragment`.
    """
    box = fragment.box
    if box.height > _MAX_HEIGHT_RATIO * line.box.height:
        return False
    gap = box.measure_gap(line.box)
    if gap < -_MIN_OVERLAP:  # on top of the line: it must cover mostly blanks and checkboxes
        overprinted_count = sum(
            character not in BLANK_CHARACTERS and character not in CHECKBOX_GLYPHS
            for character in line.get_characters_in(box)
        )
        return overprinted_count <= len(fragment.text) * _MAX_OVERPRINTED_RATIO
    if box.left <= line.box.left:  # before the line: only a check mark qualifies
        return gap < MAX_ADJACENT_GAP and len(fragment.text) == 1
    if line.text.endswith(":") and not fragment.text.endswith(":"):  # after a field's caption
        return bool(intervening_lines)
    # After the line: text must already have been drawn below it, which rules out a second column.
    return gap < MAX_ADJACENT_GAP and any(
        other.box.center_y < box.bottom and other.box.measure_gap(box) < -_MIN_OVERLAP
        for other in intervening_lines
    )
