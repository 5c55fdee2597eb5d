"""The visible text of a Word file, with every tracked change accepted."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from contract_eval.data.files import make_invalid_file_error, open_office_file
from contract_eval.data.readers.glyphs import (
    IMAGE_PLACEHOLDER,
    REDACTED,
    decode_symbol_font,
    format_script,
)
from contract_eval.data.readers.word import equations, fields
from contract_eval.data.readers.word.images import read_picture
from contract_eval.data.readers.word.numbering import ListNumbering
from contract_eval.data.readers.word.package import (
    RELATIONSHIP_ID_ATTRIBUTE,
    Element,
    W,
    WordPackage,
    find_child,
    get_local_name,
    get_value,
    is_enabled,
    is_true,
)
from contract_eval.data.readers.word.styles import (
    RunFormat,
    StyleSheet,
    is_hidden_or_struck,
    is_redacted,
)
from contract_eval.errors import InputError

_CHARACTER_BY_TAG = {"tab": "\t", "ptab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Deleted text, properties, the copy of a text box for older readers, and phonetic guides.
_SKIPPED_TAGS = {"del", "moveFrom", "pPr", "rPr", "sdtPr", "tcPr", "Fallback", "rt"}
_DELETION_TAGS = frozenset({"del", "moveFrom", "cellDel"})
_RUN_PROPERTIES_TAG = f"{W}rPr"
_TEXT_TAG = f"{W}t"

_PLACEHOLDER_IN_WORD = re.compile(rf"(?<=\w)((?:{re.escape(IMAGE_PLACEHOLDER)})+)(\w+)")
_WHITE = "FFFFFF"
_MAX_COLUMN_SPAN = 64
# A baseline shift of at least 3 half-points marks a superscript or subscript, if the text is short.
_SCRIPT_SHIFT = re.compile(r"(?P<minus>-?)(?:[1-9]\d|[3-9])")
_MAX_SHIFTED_SCRIPT_LENGTH = 3
# It starts with a literal, which is searched for much faster than a group.
_CONSECUTIVE_REDACTIONS = re.compile(rf"{re.escape(REDACTED)}(?:{re.escape(REDACTED)})+")


def read_docx(path: Path) -> str:
    """Return the text of the Word file at `path`.

    The order is headers, body, diagrams, footers, then footnotes and endnotes. Comments are
    omitted, because they are not part of the contract.

    Raises:
        InputError: The file is unreadable, invalid, encrypted or too large, or contains an embedded
            file, a chart, or a large image that cannot be read by OCR.
    """
    with open_office_file(path) as archive:
        try:
            return _DocxReader(path, WordPackage(archive)).read_document()
        except InputError:
            raise
        except Exception:  # corruption can surface in the ZIP layer, the XML or any attribute value
            raise make_invalid_file_error(path) from None


@dataclass
class _ComplexField:
    """A field delimited by `w:fldChar` elements: begin, instruction, separate, result, end."""

    instruction: str = ""
    has_result: bool = False


class _DocxReader:
    """Converts a document's elements to text, in one pass in document order."""

    def __init__(self, path: Path, package: WordPackage) -> None:
        self._path = path
        self._package = package
        self._styles = StyleSheet(package)
        self._numbering = ListNumbering(package, self._styles)
        # (`footnote` or `endnote`, note id) to its number, in order of first reference.
        self._note_numbers: dict[tuple[str, str], int] = {}
        self._open_fields: list[_ComplexField] = []
        self._image_count = 0
        # These describe the paragraph that is being read.
        self._paragraph_properties: Element | None = None
        self._paragraph_style_id: str | None = None

    def read_document(self) -> str:
        """Return the text of all parts, or "" if the body is empty, whatever the headers say."""
        body = self._read_children(find_child(self._package.document, "body")).strip()
        if not body:
            return ""
        active_ids = _find_active_header_footer_ids(self._package)
        blocks = [
            *self._read_parts("header", active_ids),
            _CONSECUTIVE_REDACTIONS.sub(REDACTED, body),
            *self._read_parts("diagramData"),
            *self._read_parts("footer", active_ids),
            *self._iter_notes(),
        ]
        return "\n".join(filter(None, blocks))

    def _read_parts(self, part_type: str, relationship_ids: set[str] | None = None) -> list[str]:
        """Return the distinct texts of the parts of `part_type`."""
        roots = self._package.parse_parts(part_type, relationship_ids)
        return list(dict.fromkeys(self._read_children(root).strip() for root in roots))

    def _iter_notes(self) -> Iterator[str]:
        """Yield each referenced footnote and endnote, in Markdown's footnote syntax."""
        note_types = {note_type for note_type, _ in self._note_numbers}
        note_by_key = {
            (note_type, note.get(f"{W}id")): note
            for note_type in note_types
            for root in self._package.parse_parts(f"{note_type}s")
            for note in root
        }
        # Iterate over a copy, because a note may refer to another.
        for note_key, number in list(self._note_numbers.items()):
            yield f"[^{number}]: {self._read_children(note_by_key[note_key]).strip()}"

    def _read_children(self, parent: Element) -> str:
        return "".join(map(self._read_element, parent))

    def _read_element(self, element: Element) -> str:
        tag = get_local_name(element)
        if tag in _SKIPPED_TAGS:
            return ""
        if tag == "t":
            return str(element.text or "")
        if handler := self._HANDLER_BY_TAG.get(tag):
            return handler(self, element)
        if tag in equations.STRUCTURE_TAGS:
            return equations.format_structure(element, self._read_children)
        return _CHARACTER_BY_TAG.get(tag) or self._read_children(element)

    def _read_paragraph(self, paragraph: Element) -> str:
        # Paragraphs nest inside text boxes, so the outer paragraph's state is restored afterward.
        outer_properties = self._paragraph_properties
        outer_style_id = self._paragraph_style_id
        properties = find_child(paragraph, "pPr")
        self._paragraph_properties = properties
        self._paragraph_style_id = get_value(properties, "pStyle")
        if properties is None:
            text = f"{self._read_children(paragraph)}\n"
        else:
            text = self._read_formatted_paragraph(paragraph, properties)
        self._paragraph_properties = outer_properties
        self._paragraph_style_id = outer_style_id
        if IMAGE_PLACEHOLDER in text and paragraph.find(".//{*}anchor") is not None:
            # The anchor of a floating image may be at any character, also inside a word.
            return _PLACEHOLDER_IN_WORD.sub(r"\2\1", text)
        return text

    def _read_formatted_paragraph(self, paragraph: Element, properties: Element) -> str:
        """Return the paragraph with its list number.

        If its paragraph mark (¶) is deleted or hidden, the next paragraph continues its line.
        """
        mark_properties = find_child(properties, "rPr")
        if _is_deleted(mark_properties):
            return self._read_children(paragraph)
        if find_child(properties, "sectPr") is not None and not "".join(paragraph.itertext()):
            return f"{self._read_children(paragraph)}\n"  # an empty section break is not numbered
        prefix = self._numbering.advance_paragraph(properties)
        text = self._read_children(paragraph)
        mark_format = self._styles.resolve_format(mark_properties, self._paragraph_style_id)
        if is_hidden_or_struck(mark_format) and not text:
            return ""
        terminator = " " if is_true(mark_format.get("vanish")) else "\n"
        return prefix + text + terminator

    def _read_run(self, run: Element) -> str:
        properties = None
        contents = []
        for child in run:  # one pass is faster than `find_child` and a second iteration
            if properties is None and child.tag == _RUN_PROPERTIES_TAG:
                properties = child
            else:
                contents.append(child)
        run_format = self._styles.resolve_format(properties, self._paragraph_style_id)
        if not run_format:
            return "".join(map(self._read_element, contents))
        if is_hidden_or_struck(run_format) or self._is_white_on_white(run, run_format):
            for field_delimiter in run.iterchildren(f"{W}fldChar"):
                self._read_element(field_delimiter)  # keeps the stack of open fields balanced
            return ""
        if is_redacted(run_format) and self._read_children(run).strip():
            return REDACTED
        return "".join(
            _apply_format(child.text or "", run_format)
            if child.tag == _TEXT_TAG
            else self._read_element(child)
            for child in contents
        )

    def _is_white_on_white(self, run: Element, run_format: RunFormat) -> bool:
        """Return whether `run` is white, and nothing can be behind it to make it visible.

        E-signature services hide their anchor tags this way.
        """
        if run_format.get("color") != _WHITE:
            return False
        if run_format.get("highlight") or run_format.get("shd", "auto") not in ("auto", _WHITE):
            return False
        if find_child(self._paragraph_properties, "shd") is not None:
            return False
        # A table cell, text box, header or footer may have a background.
        containers = run.iterancestors(f"{W}tc", f"{W}txbxContent", f"{W}hdr", f"{W}ftr")
        return next(containers, None) is None and not self._has_background_graphics

    @cached_property
    def _has_background_graphics(self) -> bool:
        graphics = self._package.document.iter("{*}anchor", "{*}pict", f"{W}background")
        return next(graphics, None) is not None

    def _read_table_row(self, row: Element) -> str:
        if _is_deleted(find_child(row, "trPr")):
            return ""
        return f"|{self._read_children(row)}\n"

    def _read_table_cell(self, cell: Element) -> str:
        """Return the cell on one line, followed by one `|` for each column that it spans."""
        properties = find_child(cell, "tcPr")
        if _is_deleted(properties):
            return ""
        column_span = int(get_value(properties, "gridSpan") or 1)
        text = self._read_children(cell).strip().replace("\n", " ")
        return f" {text} {'|' * min(column_span, _MAX_COLUMN_SPAN)}"

    def _read_text_box(self, text_box: Element) -> str:
        return f"\n{self._read_children(text_box)}"

    def _read_alternate_content(self, alternatives: Element) -> str:
        """Return the text of the first alternative that has any."""
        return next(filter(None, map(self._read_children, alternatives)), "")

    def _read_note_reference(self, reference: Element) -> str:
        note_type = get_local_name(reference).removesuffix("Reference")
        note_key = (note_type, reference.get(f"{W}id"))
        number = self._note_numbers.setdefault(note_key, len(self._note_numbers) + 1)
        return f"[^{number}]"

    def _read_simple_field(self, field: Element) -> str:
        return self._read_children(field) or self._evaluate_field(field.get(f"{W}instr", ""))

    def _read_complex_field_element(self, element: Element) -> str:
        """Update the open fields with a `w:fldChar` delimiter or a `w:instrText` element."""
        delimiter_type = element.get(f"{W}fldCharType")
        if delimiter_type == "begin":
            self._open_fields.append(_ComplexField())
        elif self._open_fields:
            field = self._open_fields[-1]
            field.instruction += element.text or ""
            if delimiter_type == "separate":
                field.has_result = True
            elif delimiter_type == "end":
                self._open_fields.pop()
                if not field.has_result:
                    return self._evaluate_field(field.instruction)
        return self._read_children(element)

    def _evaluate_field(self, instruction: str) -> str:
        return fields.evaluate_field(instruction, self._numbering, self._paragraph_properties)

    def _read_picture(self, picture: Element) -> str:
        self._image_count += 1
        picture = next(picture.iter("{*}blip"), picture)
        return read_picture(picture, self._package, f"{self._path}, image {self._image_count}")

    def _reject_embedded_file(self, _element: Element) -> str:
        raise InputError(
            f"{self._path} has an embedded file, which would not be read: paste its content in as "
            "text, or save the document as a PDF"
        )

    def _reject_chart(self, _element: Element) -> str:
        raise InputError(
            f"{self._path} has a chart, whose values would not be read: replace it with a table, "
            "or save the document as a PDF"
        )

    _HANDLER_BY_TAG: ClassVar[dict[str, Callable[[_DocxReader, Element], str]]] = {
        "p": _read_paragraph,
        "r": _read_run,
        "tr": _read_table_row,
        "tc": _read_table_cell,
        "txbxContent": _read_text_box,
        "AlternateContent": _read_alternate_content,
        "footnoteReference": _read_note_reference,
        "endnoteReference": _read_note_reference,
        "fldSimple": _read_simple_field,
        "fldChar": _read_complex_field_element,
        "instrText": _read_complex_field_element,
        "checkBox": lambda _, checkbox: fields.format_checkbox(checkbox),
        "ddList": lambda _, dropdown: fields.get_selected_entry(dropdown),
        "sym": lambda _, symbol: _decode_symbol(symbol),
        "textpath": lambda _, watermark: str(watermark.get("string", "")),
        "pic": _read_picture,
        "blip": _read_picture,
        "imagedata": _read_picture,
        "altChunk": _reject_embedded_file,
        "subDoc": _reject_embedded_file,
        "OLEObject": _reject_embedded_file,
        "chart": _reject_chart,
    }


def _find_active_header_footer_ids(package: WordPackage) -> set[str]:
    """Return the relationship ids of the displayed headers and footers.

    A file retains first-page and even-page ones after they are disabled.
    """
    # Keyed by (reference tag, page type). A section inherits the references that it omits.
    current_ids: dict[tuple[str, str], str] = {}
    active_ids: set[str] = set()
    for section in package.document.iter(f"{W}sectPr"):
        if get_local_name(section.getparent()) == "sectPrChange":  # superseded by a tracked change
            continue
        for reference in section.iterchildren(f"{W}headerReference", f"{W}footerReference"):
            page_type = reference.get(f"{W}type")
            current_ids[reference.tag, page_type] = reference.get(RELATIONSHIP_ID_ATTRIBUTE)
        for (_, page_type), relationship_id in current_ids.items():
            if _is_page_type_enabled(page_type, section, package):
                active_ids.add(relationship_id)
    return active_ids


def _is_page_type_enabled(page_type: str, section: Element, package: WordPackage) -> bool:
    if page_type == "even":
        settings_parts = package.parse_parts("settings")
        return any(is_enabled(settings, "evenAndOddHeaders") for settings in settings_parts)
    if page_type == "first":
        return is_enabled(section, "titlePg")
    return True


def _is_deleted(properties: Element | None) -> bool:
    """Return whether `properties` has a tracked deletion of its paragraph mark, row or cell."""
    if properties is None:
        return False
    return not _DELETION_TAGS.isdisjoint(map(get_local_name, properties))


def _decode_symbol(symbol: Element) -> str:
    character = chr(int(symbol.get(f"{W}char"), 16))
    return decode_symbol_font(character, symbol.get(f"{W}font"))


def _apply_format(text: str, run_format: RunFormat) -> str:
    """Decode `text` from a symbol font, and mark it if it is a superscript or a subscript."""
    text = decode_symbol_font(text, run_format.get("rFonts"))
    alignment = run_format.get("vertAlign")
    if alignment in ("superscript", "subscript"):
        return format_script(text, is_superscript=alignment == "superscript")
    position = run_format.get("position")
    shift = position and _SCRIPT_SHIFT.match(position)
    if shift and len(text.strip()) <= _MAX_SHIFTED_SCRIPT_LENGTH:
        return format_script(text, is_superscript=not shift["minus"])
    return text
