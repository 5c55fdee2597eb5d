"""The visible text of an HTML page."""

import re
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path

import lxml.html

from contract_eval.data.files import make_invalid_file_error
from contract_eval.data.readers.encodings import decode_document, read_decompressed
from contract_eval.data.readers.glyphs import (
    CHECKED_BOX,
    UNCHECKED_BOX,
    decode_symbol_font,
    format_script,
)
from contract_eval.data.readers.html.css import CssStyle, HtmlElement, compute_styles
from contract_eval.data.readers.html.generated_text import insert_generated_text
from contract_eval.data.readers.html.media import (
    MIN_SELF_CONTAINED_WORDS,
    count_words,
    replace_frames,
    replace_images,
    resolve_local_url,
)
from contract_eval.data.readers.html.rendering import render_text
from contract_eval.data.readers.layout.plain_mode import PLAIN_MODE
from contract_eval.errors import InputError

_EXCLUDED_TAGS = ("del", "s", "strike", "template", "noscript", "script", "style")
_CONVERTED_TAGS = ("input", "select", "sup", "sub", "table", "tr", "td", "th")
_INLINE_TAGS = ("span", "a", "font", "small")
_FORMATTING_TAGS = (*_INLINE_TAGS, "b", "i", "u", "strong", "em")
_LAYOUT_PROPERTY = re.compile(r"display|white-space|margin|padding")
_TAG_BY_VERTICAL_ALIGN = {"super": "sup", "sub": "sub"}
_SYMBOL_FONT_NAMES = ("wingdings", "webdings", "dingbats", "symbol")
# The first family of a `font-family` or `font` value. In the latter, it follows the size.
_FIRST_FONT_FAMILY = re.compile(r"(?:.*?\d(?:p[txc]|r?em|%)\S*\s+)?[\"']?([^,\"']*)")
_FONT_SELECTION = re.compile(rb"(?:face\s*=|font(?:-family)?\s*:)(?:&#?\w+;|[^,;<>])*$")
_LATIN_WORD = re.compile(r"[A-Za-z][a-z]{3}")
# A symbol font is indexed by byte, and the parser maps the bytes 0x80 to 0x9F as Windows-1252.
_BYTE_BY_CHARACTER = {
    ord(bytes([byte]).decode("cp1252", errors="ignore") or chr(byte)): byte
    for byte in range(0x80, 0xA0)
}
# A browser displays what follows these tags, and libxml2 may not.
_DOCUMENT_END_TAG = re.compile(r"</(?:body|html)\s*>", re.IGNORECASE)
# lxml parses control characters, but cannot edit text that has one.
_CONTROL_TO_SPACE = bytes(byte if byte >= 32 or byte in b"\t\n" else 32 for byte in range(256))
_CONTROL_REFERENCE = re.compile(
    r"&#0*(?:[1-8]|1[124-9]|2\d|3[01]|x0*(?:[1-8bcef]|1[\da-f]));", re.IGNORECASE
)
_FIND_LAST_LINE_BREAKS = lxml.etree.XPath(".//br[not(following-sibling::*)]", regexp=False)
# The default lookup of `lxml.html` calls Python code each time that an element is accessed.
_ELEMENT_CLASS_LOOKUP = lxml.etree.ElementDefaultClassLookup(
    element=lxml.html.HtmlElement, comment=lxml.html.HtmlComment
)
_MIN_VISIBLE_SHARE = 0.25  # of the words of a page with little visible text


def read_html(path: Path) -> str:
    """Return the visible text of the HTML file at `path`.

    Raises:
        InputError: The file is unreadable, invalid or in an unknown encoding, shows another
            document in a frame, needs a script to show its text, or has a large image that is
            missing or cannot be read by OCR.
    """
    return render_html(decode_document(read_decompressed(path), path, is_web_page=True), path, {})


def render_html(source: str, path: Path, attachments: Mapping[str, bytes]) -> str:
    """Return the visible text of `source`, as `read_html` does for a file.

    Args:
        source: The HTML.
        path: The file that contains it.
        attachments: Image files that were packaged with it, by name.
    """
    if not source.strip():
        return ""
    page = _parse_page(source, path)
    try:
        if 'id="S:' in source:
            _insert_streamed_segments(page)
        _rewrite_page(page, path, attachments, has_symbol_font=_has_symbol_font(source))
    except ValueError, lxml.etree.LxmlError:  # a noncharacter, or a corrupt SVG image
        raise make_invalid_file_error(path) from None
    return decode_symbol_font(render_text(page).strip(), font_name=None)


def list_page_assets(path: Path) -> set[Path]:
    """Return the real paths of the local images, scripts and style sheets of the page at `path`.

    Raises:
        InputError: The file is unreadable, invalid or in an unknown encoding.
    """
    page = _parse_page(decode_document(read_decompressed(path), path, is_web_page=True), path)
    urls = page.xpath("//img/@src | //script/@src | //link/@href | //@background")
    return {asset for url in urls if (asset := resolve_local_url(url.strip(), path))}


def _rewrite_page(
    page: HtmlElement, path: Path, attachments: Mapping[str, bytes], *, has_symbol_font: bool
) -> None:
    """Rewrite `page` so that all of its visible content, and no other, is plain text."""
    styles = compute_styles(page, include_fonts=has_symbol_font)
    for element, style in styles.items():
        _apply_style(element, style)
    _remove_hidden_elements(page, path)
    if has_symbol_font:
        _decode_symbol_fonts(page, styles)
    replace_frames(page, path)
    if not PLAIN_MODE.get():
        replace_images(page, path, attachments)
    insert_generated_text(page, styles)
    for table in page.xpath("descendant::table[.//@rowspan]"):
        _expand_row_spans(table)
    for element in list(page.iter(*_CONVERTED_TAGS)):
        _convert_element(element)
    _unwrap_inline_elements(page)


def _parse_page(source: str, path: Path) -> HtmlElement:
    parser = lxml.html.HTMLParser(encoding="utf-8", huge_tree=True)
    parser.set_element_class_lookup(_ELEMENT_CLASS_LOOKUP)
    content = _CONTROL_REFERENCE.sub(" ", _DOCUMENT_END_TAG.sub("", source)).encode()
    try:
        page = lxml.html.document_fromstring(content.translate(_CONTROL_TO_SPACE), parser)
    except lxml.etree.ParserError:
        raise make_invalid_file_error(path) from None
    if parser.error_log.filter_from_fatals():  # the parser stopped before the end
        raise InputError(f"{path} has too many unclosed tags to be parsed: print it to PDF")
    return page


def _insert_streamed_segments(page: HtmlElement) -> None:
    """Move the content that React streams in hidden elements to its slot, as its script does."""
    for segment in page.xpath("//div[@hidden and starts-with(@id, 'S:')]"):
        del segment.attrib["hidden"]
        number = segment.get("id").removeprefix("S:")
        slots = page.xpath("//template[@id = $b or @id = $p]", b=f"B:{number}", p=f"P:{number}")
        if slots and segment not in slots[0].iterancestors():
            slots[0].addprevious(segment)


def _remove_hidden_elements(page: HtmlElement, path: Path) -> None:
    """Remove what is not displayed.

    Raises:
        InputError: That is nearly all of the text, and a script may reveal it.
    """
    has_script = page.find(".//script") is not None
    for element in list(page.iter(*_EXCLUDED_TAGS)):
        element.drop_tree()
    hidden_elements = page.xpath("descendant::*[@hidden]")
    body = page.find("body") if has_script and hidden_elements else None
    total_word_count = 0 if body is None else count_words(body)
    for element in hidden_elements:
        # A site may hide its whole page while it loads.
        if total_word_count and count_words(element) == total_word_count:
            element.attrib.clear()
        else:
            element.drop_tree()
    if total_word_count < MIN_SELF_CONTAINED_WORDS:
        return
    if count_words(body) < min(total_word_count * _MIN_VISIBLE_SHARE, MIN_SELF_CONTAINED_WORDS):
        raise InputError(
            f"{path} hides most of its text until a script runs: open it in a browser, expand "
            "its sections, and print it to PDF"
        )


def _apply_style(element: HtmlElement, style: CssStyle) -> None:
    """Rewrite the tag and attributes of `element` to have the effect of `style`."""
    display = style.get("display", "")
    is_struck = "line-through" in style.get("text-decoration", "")
    if is_struck or display == "none" or style.get("visibility") == "hidden":
        element.set("hidden", "")
    script_tag = _TAG_BY_VERTICAL_ALIGN.get(style.get("vertical-align", ""))
    if script_tag and element.tag in _INLINE_TAGS:
        element.tag = script_tag
    # Boxes that are laid out apart need a space, or their text would be concatenated.
    if "flex" in display or "grid" in display:
        for child in element:
            _insert_space_after(child)
    if display in ("block", "inline-block", "table-cell"):
        _insert_space_after(element)


def _has_symbol_font(source: str) -> bool:
    """Return whether `source` may select a symbol font, other than as a fallback."""
    lowercase_source = source.encode().lower()  # much faster than `str.lower`
    return any(
        _FONT_SELECTION.search(lowercase_source[max(match.start() - 40, 0) : match.start()])
        for name in _SYMBOL_FONT_NAMES
        for match in re.finditer(name.encode(), lowercase_source)
    )


def _decode_symbol_fonts(page: HtmlElement, styles: Mapping[HtmlElement, CssStyle]) -> None:
    """Replace text in a symbol font with the characters that it displays as."""
    font_by_element = {font: font.get("face").lower() for font in page.xpath("//font[@face]")}
    font_by_element |= {
        element: style["font"]
        for element, style in styles.items()
        if style.get("font", "inherit") != "inherit"
    }
    pending = [
        (element, match[1])
        for element, value in font_by_element.items()
        if any(name in value for name in _SYMBOL_FONT_NAMES)
        and (match := _FIRST_FONT_FAMILY.match(value.strip()))
        and any(name in match[1] for name in _SYMBOL_FONT_NAMES)
        and decode_symbol_font("a", match[1]) != "a"
    ]
    while pending:
        element, font_name = pending.pop()
        element.text = _decode_symbols(element.text, font_name)
        for child in element:
            child.tail = _decode_symbols(child.tail, font_name)
            if isinstance(child.tag, str) and child not in font_by_element:
                pending.append((child, font_name))


def _decode_symbols(text: str | None, font_name: str) -> str | None:
    # Words are in a symbol font only by mistake, as after an unclosed tag.
    if not text or _LATIN_WORD.search(text):
        return text
    return decode_symbol_font(text.translate(_BYTE_BY_CHARACTER), font_name)


def _unwrap_inline_elements(page: HtmlElement) -> None:
    """Merge formatting elements into their parents, since Inscriptis is slow per element."""
    for element in page.iter(*_FORMATTING_TAGS):
        style = element.get("style")
        if not (style and _LAYOUT_PROPERTY.search(style.lower())):
            element.tag = "unwrapped"
    lxml.etree.strip_tags(page, "unwrapped")


def _insert_space_after(element: HtmlElement) -> None:
    element.tail = f" {element.tail or ''}"


def _expand_row_spans(table: HtmlElement) -> None:
    """Copy a cell into each row that it spans, so that the other cells keep their columns."""
    rows = table.xpath("./tr | ./*/tr")
    for row_index, row in enumerate(rows):
        is_last_row = row_index == len(rows) - 1
        for column_index, cell in enumerate(row.xpath("./td | ./th")):
            row_span = cell.attrib.pop("rowspan", "")
            if row_span.isdecimal() and int(row_span) > 1 and not is_last_row:
                cell_copy = deepcopy(cell)
                cell_copy.set("rowspan", str(int(row_span) - 1))
                rows[row_index + 1].insert(column_index, cell_copy)


def _convert_element(element: HtmlElement) -> None:
    """Rewrite one of `_CONVERTED_TAGS` as text in generic elements."""
    match element.tag:
        case "input":
            _replace_with_text(element, _get_input_text(element))
        case "select":
            options = element.xpath(".//option[@selected]") or element.xpath(".//option")[:1]
            _replace_with_text(element, ", ".join(option.text_content() for option in options))
        case "sup" | "sub":
            text = format_script(element.text_content(), is_superscript=element.tag == "sup")
            _replace_with_text(element, text)
        case "td" | "th":
            _flatten_cell(element)
        case "table" | "tr":
            element.tag = "div"


def _get_input_text(element: HtmlElement) -> str:
    input_type = element.get("type", "").lower()
    if input_type in ("checkbox", "radio"):
        return CHECKED_BOX if "checked" in element.attrib else UNCHECKED_BOX
    return "" if input_type == "hidden" else str(element.get("value", ""))


def _replace_with_text(element: HtmlElement, text: str) -> None:
    element.clear(keep_tail=True)
    element.tag = "span"
    element.text = text


def _flatten_cell(cell: HtmlElement) -> None:
    """Make `cell` inline, because Inscriptis would interleave the lines of adjacent cells."""
    cell.tag = "span"
    cell.tail = " | "
    for paragraph in cell.iterchildren("p"):
        paragraph.tag = "span"
        _insert_space_after(paragraph)
    for line_break in _FIND_LAST_LINE_BREAKS(cell):
        if not (line_break.tail or "").strip():  # a trailing break would split the row
            line_break.tag = "span"
