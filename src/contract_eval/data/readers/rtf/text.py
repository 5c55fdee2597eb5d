"""The visible text of an RTF file, with every tracked change accepted."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from striprtf.striprtf import destinations, rtf_to_text

from contract_eval.data.files import make_invalid_file_error, read_bytes
from contract_eval.data.readers.glyphs import (
    CHECKED_BOX,
    UNCHECKED_BOX,
    decode_symbol_font,
    format_script,
)
from contract_eval.data.readers.layout.plain_mode import PLAIN_MODE
from contract_eval.data.readers.ocr.images import IMAGE_PLACEHOLDER, read_image
from contract_eval.data.readers.rtf.groups import Group, parse_document
from contract_eval.errors import InputError

_TOKEN = re.compile(
    r"\\(?P<word>[a-zA-Z]+)(?P<parameter>-?\d+)? ?"
    r"|\\'(?P<hex>[0-9a-fA-F]{2})|\\.|(?P<text>[^\\\n]+)",
    re.DOTALL,
)
_FONT_ENTRY = re.compile(r"\\f(\d+)(?:\\[a-z]+-?\d* ?|\s)*([^;\\{}]*)")
_OPTIONAL_GROUP = re.compile(r"\{\\\*[^{}]*\}")
_CONTROL_WORD = re.compile(r"\\[a-zA-Z]+-?\d*")
_SYMBOL_FIELD = re.compile(r'\s*SYMBOL\s+(\d{1,5})(?:.*?\\f\s*"([^"]*)")?', re.DOTALL)
_NUMBERING_FIELD = re.compile(r"AUTONUM|LISTNUM")

_HIDING_WORDS = frozenset({"v", "strike", "striked", "deleted"})
_CHARACTER_WORDS = frozenset(
    {"tab", "line", "emdash", "endash", "emspace", "enspace", "qmspace", "bullet"}
    | {"lquote", "rquote", "ldblquote", "rdblquote"}
)
# A header or footer, and the control word that a document needs to display it.
_ENABLING_WORD_BY_MARGIN = {
    f"{margin}{page_type}": enabling_word
    for margin in ("header", "footer")
    for page_type, enabling_word in {"": "", "r": "", "l": r"\facingp", "f": r"\titlepg"}.items()
}
_TEXT_BOXES = ("shptxt", "dptxbxtext")
# Metadata, and the copies of images and shapes that are for older readers.
_SKIPPED_DESTINATIONS = destinations | {"nonshppict", "shprslt"}
_UNSUPPORTED_GROUPS = {"object": "an embedded file", "mmath": "an equation"}
_UNSET_FORM_RESULT = 25  # the `\ffres` of a form field that has its default value
_TWIPS_PER_POINT = 20

# Unicode noncharacters that delimit scripts until the text is decoded.
_SCRIPT_START_BY_WORD = {"super": "\ufdd0", "sub": "\ufdd1"}
_SCRIPT_END = "\ufdd2"
_SCRIPT = re.compile("([\ufdd0\ufdd1])((?:[^\ufdd2]|\ufdd2\\1)*)\ufdd2")


@dataclass(slots=True)
class _State:
    """The properties that a group inherits from its parent."""

    hiding_words: frozenset[str] = frozenset()
    script_start: str = ""
    symbol_font: str | None = None
    fallback_length: int = 1  # the characters after `\u` that are for readers without Unicode
    is_in_margin: bool = False


def read_rtf(path: Path) -> str:
    """Return the text of the RTF file at `path`, with its list numbers, headers and footers.

    Raises:
        InputError: The file is unreadable or invalid, has an embedded file, an equation or a
            numbering field, or has a large image that cannot be read by OCR.
    """
    try:
        source = _RtfRewriter(path, parse_document(read_bytes(path))).rewrite_document()
        text: str = rtf_to_text(source)
        # RTF escapes are UTF-16 code units, so surrogate pairs must be combined.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16")
    except LookupError, ValueError, RecursionError:
        raise make_invalid_file_error(path) from None
    return decode_symbol_font(_SCRIPT.sub(_format_script, text), font_name=None).strip()


class _RtfRewriter:
    """Rewrites a document as RTF that has only visible text and basic control words."""

    def __init__(self, path: Path, document: Group) -> None:
        self._path = path
        self._document = document
        self._notes: list[str] = []
        self._image_count = 0
        self._pending_fallback_length = 0
        self._symbol_fonts = {
            number: name
            for table in document.children
            if table.get_destination()[0] == "fonttbl"
            for number, name in _FONT_ENTRY.findall(_OPTIONAL_GROUP.sub("", table.content))
            if decode_symbol_font("a", name) != "a"
        }

    def rewrite_document(self) -> str:
        """Return the body, followed by its footnotes and endnotes."""
        body = self._rewrite_content(self._document, _State())
        notes = (rf"\par [^{number}]: {{{note}}}" for number, note in enumerate(self._notes, 1))
        return f"{{{body}{''.join(notes)}}}"

    def _rewrite_content(
        self, group: Group, parent_state: _State, *, is_unwrapped: bool = False
    ) -> str:
        """Rewrite the inside of `group`, without its first control word if `is_unwrapped`."""
        state = replace(parent_state)
        output = []
        for index, part in enumerate(group.iter_parts()):
            if isinstance(part, Group):
                output.append(f"{{{self._rewrite_group(part, state)}}}")
                continue
            self._pending_fallback_length = 0
            first_word = _CONTROL_WORD.search(part) if is_unwrapped and index == 0 else None
            offset = first_word.end() + part.startswith(" ", first_word.end()) if first_word else 0
            output += [self._rewrite_token(token, state) for token in _TOKEN.finditer(part, offset)]
        return "".join(output)

    def _rewrite_group(self, group: Group, state: _State) -> str:
        destination, is_optional = group.get_destination()
        if destination in ("fonttbl", "fldinst"):
            return group.content
        if destination == "field":
            return self._rewrite_field(group, state)
        if destination in _ENABLING_WORD_BY_MARGIN:
            if _ENABLING_WORD_BY_MARGIN[destination] not in group.source:
                return ""
            return self._rewrite_content(group, _State(is_in_margin=True), is_unwrapped=True)
        if destination in ("listtext", "pntext", "ud"):
            return self._rewrite_content(group, state, is_unwrapped=True)
        if state.hiding_words and destination in ("footnote", "pict", "shp", "shppict", "object"):
            return ""
        if (text := self._rewrite_embedded_content(group, destination, state)) is not None:
            return text
        if is_optional or destination in _SKIPPED_DESTINATIONS:
            return ""
        return self._rewrite_content(group, state)

    def _rewrite_embedded_content(
        self, group: Group, destination: str, state: _State
    ) -> str | None:
        """Rewrite a note, a shape or an image. Return None if `group` is none of these."""
        if destination in _UNSUPPORTED_GROUPS:
            raise self._make_unsupported_error(_UNSUPPORTED_GROUPS[destination])
        inner_state = _State(fallback_length=state.fallback_length, is_in_margin=state.is_in_margin)
        if destination == "footnote":
            self._notes.append(self._rewrite_content(group, inner_state, is_unwrapped=True))
            return f"[^{len(self._notes)}]"
        if destination in _TEXT_BOXES:
            return rf"\par {self._rewrite_content(group, inner_state, is_unwrapped=True)}"
        if destination == "pict":
            is_omitted = state.is_in_margin or PLAIN_MODE.get()
            return "" if is_omitted else _escape_text(self._read_picture(group))
        if destination in ("shp", "shpgrp", "shppict", "do", "upr"):  # `upr` wraps Unicode in `ud`
            parts = group.find_groups("pict", "ud", "shprslt", *_TEXT_BOXES)
            return "".join(f"{{{self._rewrite_group(part, state)}}}" for part in parts)
        return None

    def _rewrite_token(self, token: re.Match[str], state: _State) -> str:
        word, parameter, hex_code, text = token.groups()
        if self._pending_fallback_length:
            skipped_length = min(self._pending_fallback_length, len(text or " "))
            self._pending_fallback_length -= skipped_length
            if not (text := (text or "")[skipped_length:]):
                return ""
        if word == "u" and parameter:
            self._pending_fallback_length = state.fallback_length
            character = chr(int(parameter) % 0x10000)
            is_bullet = character == "\uf0b7"
            source = _escape_text(
                "-" if is_bullet else decode_symbol_font(character, state.symbol_font)
            )
        elif word and word not in _CHARACTER_WORDS:
            self._update_state(state, word, parameter)
            is_hidden_break = word == "par" and state.hiding_words
            return "" if is_hidden_break else f"\\{word}{parameter or ''} "
        elif word:
            source = f"\\{word} "
        elif state.symbol_font and (text or hex_code) and hex_code != "b7":  # a bullet in any font
            symbols = text or chr(int(hex_code, 16))
            source = _escape_text(decode_symbol_font(symbols, state.symbol_font))
        else:
            source = text or token[0]
        if state.hiding_words:
            return ""
        return f"{state.script_start}{source}{_SCRIPT_END}" if state.script_start else source

    def _update_state(self, state: _State, word: str, parameter: str | None) -> None:
        if word == "f":
            state.symbol_font = self._symbol_fonts.get(parameter)
        elif word == "plain":
            state.hiding_words, state.script_start, state.symbol_font = frozenset(), "", None
        elif word in _HIDING_WORDS:
            is_enabled = parameter != "0"
            words = state.hiding_words
            state.hiding_words = words | {word} if is_enabled else words - {word}
        elif word in ("super", "sub", "nosupersub"):
            state.script_start = "" if parameter == "0" else _SCRIPT_START_BY_WORD.get(word, "")
        elif word == "uc":
            state.fallback_length = max(int(parameter or 1), 0)

    def _rewrite_field(self, field: Group, state: _State) -> str:
        """Rewrite a field, and evaluate it if its result is not stored as text."""
        instruction = "".join(map(_get_plain_text, field.find_groups("fldinst")))
        if _NUMBERING_FIELD.match(instruction.strip()):
            raise self._make_unsupported_error("clause numbers in AUTONUM or LISTNUM fields")
        value = field.get_parameter("ffres", _UNSET_FORM_RESULT)
        if value == _UNSET_FORM_RESULT:
            value = field.get_parameter("ffdefres", 0)
        if "FORMCHECKBOX" in instruction:
            text = CHECKED_BOX if value else UNCHECKED_BOX
        elif "FORMDROPDOWN" in instruction:
            text = "".join(list(map(_get_plain_text, field.find_groups("ffl")))[value : value + 1])
        elif symbol := _SYMBOL_FIELD.match(instruction):
            text = decode_symbol_font(chr(int(symbol[1])), symbol[2] or state.symbol_font)
        else:
            return self._rewrite_content(field, state)
        return "" if state.hiding_words else _escape_text(text)

    def _read_picture(self, picture: Group) -> str:
        self._image_count += 1
        width, height = (
            picture.get_parameter(f"pic{side}goal", 0)
            * picture.get_parameter(f"picscale{axis}", 100)
            / (100 * _TWIPS_PER_POINT)
            for side, axis in ("wx", "hy")
        )
        data = "".join(part for part in picture.iter_parts() if isinstance(part, str))
        content = bytes.fromhex("".join(_CONTROL_WORD.sub("", data).split()))
        if not content:
            return IMAGE_PLACEHOLDER
        size = (width, height) if width and height else None
        text = read_image(content, f"{self._path}, image {self._image_count}", size)
        return text if text == IMAGE_PLACEHOLDER else f"\n{text}\n"

    def _make_unsupported_error(self, feature: str) -> InputError:
        return InputError(
            f"{self._path} has {feature}, which the RTF reader does not support: save it as .docx"
        )


def _get_plain_text(group: Group) -> str:
    """Return the text of `group` as if it were not a destination."""
    content = _CONTROL_WORD.split(group.content, maxsplit=1)[-1]
    return str(rtf_to_text(f"{{{content}}}", errors="replace")).strip()


def _escape_text(text: str) -> str:
    """Return RTF for `text`. striprtf copies characters other than these, including non-ASCII."""
    return re.sub(r"[\\{}]", r"\\\g<0>", text).replace("\n", r"\line ")


def _format_script(match: re.Match[str]) -> str:
    start, content = match.groups()
    text = content.replace(_SCRIPT_END + start, "")
    return format_script(text, is_superscript=start == _SCRIPT_START_BY_WORD["super"])
