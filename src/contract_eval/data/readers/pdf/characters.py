"""The characters of a page: their geometry, and corrections to the text that PDFium extracts."""

import ctypes
import math
import re
from collections.abc import Iterator
from itertools import compress, repeat

from pypdfium2 import raw

from contract_eval.data.readers.glyphs import decode_symbol_font, format_script
from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.pdf.bindings import (
    Handle,
    OutputBuffer,
    get_angle,
    get_loose_box,
    get_origin,
    get_text_object,
    has_mapping_error,
    to_pointer,
)
from contract_eval.data.readers.pdf.geometry import (
    get_rotation_matrix,
    invert_rotation,
)

LINE_END_HYPHEN = "\ufffe"  # PDFium's code for a hyphen and the line break after it

_SAMPLE_SIZE = 3  # characters per page that are checked for their angle and Unicode mapping
_MIN_UPRIGHT_COSINE = 0.9  # less than 1, because italics may be drawn at an angle
# A superscript or subscript is off the baseline by more than this many points, and by less than
# this fraction of the font height.
_BASELINE_TOLERANCE = 1
_MAX_SCRIPT_SHIFT_RATIO = 0.7
# Points. A taller box is checked against its font size: that of Cambria is five times as tall.
_MAX_BODY_TEXT_HEIGHT = 22
_MIN_FONT_SIZE = 3
MIN_SPACE_RATIO = 0.15  # of the font height; a narrower gap is inside a word

_REPLACEMENT_CHARACTER = "\ufffd"
# Control, private use and replacement characters, which indicate a missing Unicode mapping.
_SUSPECT_CHARACTER = re.compile("[\0\1\3-\x08\x0b\x0c\x0e-\x1f\ue000-\uf8ff\ufffd]")
# These have their usual codes even in fonts that lack a Unicode mapping, such as TeX's.
_STANDARD_CODE_CHARACTERS = " $£¢¥§¶©®°±"
# Undecodable characters that could change the meaning: three in a row, or one next to a digit.
_UNDECODABLE_TEXT = re.compile("\ufffd{3}|\ufffd\\d|\\d\ufffd")
_NON_WHITESPACE = re.compile(r"\S")
_ONE_CHARACTER_LINES = re.compile(r"\n\w\r\n\w\r\n\w\r\n\w\r")
_LINE_BREAK = re.compile(r"(?<=\S) ?\r\n(?=\S)")
_LINE = re.compile(r"(?:^|(?<=\r\n))(?:(?!\r\n).)+", re.DOTALL)  # a lone CR or LF is a glyph code
_MULTI_DIGIT_NUMBER = re.compile(r"[0-9](?:[.,%)]?[0-9])++")


class PageCharacters:
    """A PDFium text page. An `index` parameter is an index into `text`.

    Attributes:
        text: The extracted text, with one character for each of PDFium's character indexes.
        replacements: Edits to `text`, as index to replacement string. An empty string deletes the
            character. `text` itself never changes, so that indexes remain valid.
        undecodable_spans: The start and end index of each line that has words or numbers in a font
            with no Unicode mapping. `repair_text` sets it.
        quarter_turns: The page's clockwise rotation when it was loaded, from 0 to 3.
    """

    def __init__(self, page: Handle) -> None:
        """Load the text of `page`. The caller must call `close`."""
        self._rotation = get_rotation_matrix(page)
        self._text_page = raw.FPDFText_LoadPage(page)
        self._pointer = to_pointer(ctypes.cast(self._text_page, ctypes.c_void_p).value)
        self.quarter_turns = raw.FPDFPage_GetRotation(page)
        self.text = _extract_text(self._text_page)
        self.replacements: dict[int, str] = {}
        self.undecodable_spans: list[tuple[int, int]] = []
        self._rect = OutputBuffer("f", 4)
        self._origin = OutputBuffer("d", 2)

    def close(self) -> None:
        """Release the PDFium text page."""
        raw.FPDFText_ClosePage(self._text_page)

    def get_box(self, index: int) -> BoundingBox:
        """Return the box of character `index`, with the height of its font and not its glyph."""
        get_loose_box(self._pointer, index, self._rect.pointers[0])
        left, top, right, bottom = self._rect.read()
        if self._rotation:
            left, bottom, right, top = self._rotation.on_rect(left, bottom, right, top)
        box = tuple.__new__(BoundingBox, (left, bottom, right, top))  # twice as fast as the class
        return box if top - bottom < _MAX_BODY_TEXT_HEIGHT else self._limit_height(index, box)

    def get_baseline(self, index: int) -> float:
        """Return the y coordinate of the baseline of character `index`, in display space."""
        get_origin(self._pointer, index, *self._origin.pointers)
        x, y = self._origin.read()
        return float(self._rotation.on_point(x, y)[1] if self._rotation else y)

    def get_object_address(self, index: int) -> int:
        """Return the address of the text object that draws character `index`.

        The address may be 0 for a space or a line break that PDFium generated.
        """
        return get_text_object(self._pointer, index) or 0

    def count_intersecting(self, box: BoundingBox) -> int:
        """Return the number of characters that intersect `box`."""
        left, bottom, right, top = invert_rotation(self._rotation, box)
        return int(raw.FPDFText_GetBoundedText(self._text_page, left, top, right, bottom, None, 0))

    def is_upright(self, index: int) -> bool:
        """Return whether character `index` is upright in display space."""
        angle = get_angle(self._pointer, index)
        return math.cos(angle + self.quarter_turns * math.pi / 2) > _MIN_UPRIGHT_COSINE

    def detect_upright_rotation(self) -> int:
        """Return the page rotation, in quarter turns, that makes most sampled text upright."""
        votes = []
        for start in self._get_sample_indexes():
            if match := _NON_WHITESPACE.search(self.text, start):
                angle = get_angle(self._pointer, match.start())
                votes.append(round(-angle / (math.pi / 2)) % 4)
        return int(max([self.quarter_turns, *votes], key=votes.count))  # the current one wins a tie

    def repair_text(self) -> None:
        """Add the replacements that decode symbol fonts, join split lines and mark scripts."""
        self._decode_symbols()
        self._join_split_characters()
        for match in _MULTI_DIGIT_NUMBER.finditer(self.text):
            self._mark_trailing_script(*match.span())

    def render_range(self, start: int, end: int) -> str:
        """Return `text[start:end]` with `replacements` applied."""
        if not self.replacements:
            return self.text[start:end]
        return "".join(map(self.replacements.get, range(start, end), self.text[start:end]))

    def render_text(self) -> str:
        """Return `text` with `replacements` applied."""
        return "".join(self._iter_segments())

    def _limit_height(self, index: int, box: BoundingBox) -> BoundingBox:
        """Shrink `box` to the font size if its font declares a height of several lines."""
        matrix = raw.FS_MATRIX()
        raw.FPDFText_GetMatrix(self._text_page, index, matrix)
        size = raw.FPDFText_GetFontSize(self._text_page, index) * math.hypot(matrix.c, matrix.d)
        if not _MIN_FONT_SIZE < size < box.height / 2 or not self.is_upright(index):
            return box
        baseline = self.get_baseline(index)
        return box._replace(bottom=baseline - size / 4, top=baseline + size * 0.9)

    def _iter_segments(self) -> Iterator[str]:
        start = 0
        for index in sorted(self.replacements):
            yield self.text[start:index]
            yield self.replacements[index]
            start = index + 1
        yield self.text[start:]

    def _get_sample_indexes(self) -> range:
        return range(0, len(self.text), len(self.text) // _SAMPLE_SIZE + 1)

    def _is_unmapped(self, index: int) -> bool:
        return bool(has_mapping_error(self._pointer, index) > 0)

    def _decode_symbols(self) -> None:
        has_suspect_character = _SUSPECT_CHARACTER.search(self.text) is not None
        if not (has_suspect_character or any(map(self._is_unmapped, self._get_sample_indexes()))):
            return
        font_name = ctypes.create_string_buffer(128)
        all_indexes = range(len(self.text))
        errors = map(has_mapping_error, repeat(self._pointer), all_indexes)
        indexes = {match.start() for match in _SUSPECT_CHARACTER.finditer(self.text)}
        for index in indexes.union(compress(all_indexes, map((1).__eq__, errors))):
            character = self.text[index]
            raw.FPDFText_GetFontInfo(self._text_page, index, font_name, len(font_name), None)
            glyph = decode_symbol_font(character, font_name.value.decode("latin-1"))
            is_decoded = glyph != character or character in _STANDARD_CODE_CHARACTERS
            self.replacements[index] = glyph if is_decoded else _REPLACEMENT_CHARACTER
        if _REPLACEMENT_CHARACTER not in self.replacements.values():
            return
        self.undecodable_spans = [
            line.span()
            for line in _LINE.finditer(self.text)
            if _UNDECODABLE_TEXT.search(self.render_range(*line.span()))
        ]

    def _join_split_characters(self) -> None:
        """Remove the line breaks inside the lines of a page that PDFium mistook for vertical."""
        if not _ONE_CHARACTER_LINES.search(self.text):
            return
        for match in _LINE_BREAK.finditer(self.text):
            previous_box, box = self.get_box(match.start() - 1), self.get_box(match.end())
            if box.is_on_same_line(previous_box) and box.left > previous_box.left:
                is_word_gap = box.left - previous_box.right > MIN_SPACE_RATIO * box.height
                self.replacements |= dict.fromkeys(range(*match.span()), "")
                self.replacements[match.start()] = " " if is_word_gap else ""

    def _mark_trailing_script(self, start: int, end: int) -> None:
        """Mark the last digits of the number `text[start:end]` if they are off its baseline."""
        if self.get_object_address(start) == self.get_object_address(end - 1):
            return  # a text object has one baseline
        baseline = self.get_baseline(start)
        shift = self.get_baseline(end - 1) - baseline
        is_script = (
            _BASELINE_TOLERANCE < abs(shift) < self.get_box(start).height * _MAX_SCRIPT_SHIFT_RATIO
        )
        if not is_script or not self.is_upright(start):
            return
        script_start = next(
            index
            for index in range(start, end)
            if abs(self.get_baseline(index) - baseline) > _BASELINE_TOLERANCE
        )
        self.replacements |= dict.fromkeys(range(script_start, end), "")
        script = self.text[script_start:end]
        self.replacements[script_start] = format_script(script, is_superscript=shift > 0)
        self._remove_false_line_break(end, baseline)

    def _remove_false_line_break(self, index: int, baseline: float) -> None:
        """Remove a CRLF at `index` if the text after it continues on `baseline`."""
        if not self.text.startswith("\r\n", index):
            return
        if abs(self.get_baseline(index + 2) - baseline) < _BASELINE_TOLERANCE:
            next_character = self.text[index + 2 : index + 3]
            self.replacements[index] = ""
            self.replacements[index + 1] = "" if next_character in ",.; " else " "


def _extract_text(text_page: Handle) -> str:
    """Return the text of `text_page`, with exactly one character per PDFium character index."""
    character_count = max(raw.FPDFText_CountChars(text_page), 0)
    # Two UTF-16 code units per character and a terminator. The size is rounded up to a multiple of
    # 512, because ctypes creates a new type for each array size.
    buffer = (ctypes.c_ushort * (2 * character_count // 512 * 512 + 513))()
    code_unit_count = raw.FPDFText_GetText(text_page, 0, character_count, buffer) - 1
    text = ctypes.string_at(buffer, 2 * max(code_unit_count, 0)).decode(
        "utf-16-le", "surrogatepass"
    )
    if len(text) == code_unit_count == character_count:
        return text
    # The bulk text does not line up with the indexes, so each character is read separately.
    return "".join(
        LINE_END_HYPHEN
        if raw.FPDFText_IsHyphen(text_page, index)
        else chr(min(raw.FPDFText_GetUnicode(text_page, index), 0x10FFFF))
        for index in range(character_count)
    )
