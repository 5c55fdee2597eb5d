"""The visible text of a PDF file, with OCR for its scanned pages and large images."""

import hashlib
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING

import pypdfium2 as pdfium
from pypdfium2 import raw

from contract_eval.data.files import make_invalid_file_error, read_bytes
from contract_eval.data.readers.glyphs import CHECKBOX_GLYPHS, IMAGE_PLACEHOLDER
from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText
from contract_eval.data.readers.layout.plain_mode import PLAIN_MODE
from contract_eval.data.readers.ocr.images import OCR_PIXELS_PER_POINT
from contract_eval.data.readers.ocr.recognition import recognize_text
from contract_eval.data.readers.pdf.annotations import FileAttachmentError, extract_annotations
from contract_eval.data.readers.pdf.bindings import Handle
from contract_eval.data.readers.pdf.characters import LINE_END_HYPHEN, PageCharacters
from contract_eval.data.readers.pdf.geometry import get_page_box
from contract_eval.data.readers.pdf.images import (
    ImageRegion,
    ImageRole,
    classify_images,
    is_scanned_page,
)
from contract_eval.data.readers.pdf.layout import edit_page_text
from contract_eval.data.readers.pdf.overlays import Overlays
from contract_eval.data.readers.pdf.page_objects import PageGraphics, count_objects
from contract_eval.data.readers.pdf.rendering import Raster, render_region
from contract_eval.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

MAX_PAGES = 10_000

_MAX_UNDECODABLE_LINES = 3  # these are recognized one by one; with more, the whole page is

_ATTACHMENT_MESSAGE = (
    "has files attached, which would not be read: merge them into its pages, or remove them"
)

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe


def read_pdf(path: Path) -> str:
    """Return the visible text of the PDF file at `path`, with a blank line between pages.

    Raises:
        InputError: The file is unreadable, invalid, encrypted or too large, has attachments, or is
            a dynamic XFA form. Or a page needs OCR, and is illegible or the extra is missing.
    """
    content = read_bytes(path)
    try:
        with _PDFIUM_LOCK, _open_document(content) as document:
            _check_document(document, path)
            reader = _DocumentReader(document, content, path)
            page_texts = [reader.read_page(page_index) for page_index in range(len(document))]
    except pdfium.PdfiumError:
        raise make_invalid_file_error(path) from None
    return "\n\n".join(filter(None, page_texts))


def _check_document(document: pdfium.PdfDocument, path: Path) -> None:
    if len(document) > MAX_PAGES:
        raise InputError(
            f"{path} has {len(document):,} pages and the limit is {MAX_PAGES:,}: split it"
        )
    if document.count_attachments():
        raise InputError(f"{path} {_ATTACHMENT_MESSAGE}")
    if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
        raise InputError(f"{path} is a dynamic XFA form, whose pages are blank: print it to PDF")


class _DocumentReader:
    """Reads the pages of an open document, each from its text objects or else by OCR."""

    def __init__(self, document: pdfium.PdfDocument, content: bytes, path: Path) -> None:
        self._document = document
        self._content = content
        self._path = path

    def read_page(self, page_index: int) -> str:
        """Return the text of a page, reloading it first if it has to be rotated or flattened."""
        overlays = Overlays()
        form = _get_form(self._document)
        with (
            _open_page(self._document, page_index, form) as page,
            closing(PageCharacters(page)) as characters,
        ):
            upright_rotation = characters.detect_upright_rotation()
            needs_rotation = upright_rotation != characters.quarter_turns
            if needs_rotation:  # PDFium would extract the lines in the wrong order
                raw.FPDFPage_SetRotation(page, upright_rotation)
            try:
                needs_flattening = extract_annotations(page, form, overlays)
            except FileAttachmentError:
                raise InputError(
                    f"{self._describe_page(page_index)} {_ATTACHMENT_MESSAGE}"
                ) from None
            if needs_flattening:  # an annotation's appearance is extractable only as page content
                overlays.first_flattened_z_index = count_objects(page)
                raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
            if not needs_rotation and not needs_flattening:
                return self._extract_text(page_index, page, characters, overlays)
        with (
            _open_page(self._document, page_index, form=None) as page,
            closing(PageCharacters(page)) as characters,
        ):
            return self._extract_text(page_index, page, characters, overlays)

    @cached_property
    def _content_digest(self) -> bytes:
        return hashlib.sha256(self._content).digest()

    def _describe_page(self, page_index: int) -> str:
        return f"{self._path}, page {page_index + 1} of {len(self._document)}"

    def _extract_text(
        self, page_index: int, page: Handle, characters: PageCharacters, overlays: Overlays
    ) -> str:
        graphics = PageGraphics(page, characters.text)
        regions = [] if PLAIN_MODE.get() else classify_images(graphics, characters)
        if is_scanned_page(regions, graphics, characters):
            return self._recognize_page(page_index, overlays)
        characters.repair_text()
        if len(characters.undecodable_spans) > _MAX_UNDECODABLE_LINES:
            return self._recognize_page(page_index, overlays)
        overlays.add_graphics(graphics, characters)
        overlays.images += self._read_images(page_index, regions, graphics)
        initial_replacements = dict(characters.replacements)
        overlays.images += self._read_undecodable_lines(page_index, page, characters)
        edit_page_text(characters, graphics, overlays)
        text = characters.render_text().replace("\r\n", "\n")
        if characters.replacements != initial_replacements:  # edits leave extra whitespace
            text = re.sub("  +", " ", text)
            text = re.sub(r" *\n[ \n]*", "\n", text)
        # Combine surrogate pairs, and replace lone surrogates.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return text.strip().replace(LINE_END_HYPHEN, "-\n")

    def _read_images(
        self, page_index: int, regions: list[ImageRegion], graphics: PageGraphics
    ) -> Iterator[PositionedText]:
        """Yield the text of each large image, and a placeholder for each small one."""
        for box, role in regions:
            if role is ImageRole.SMALL:
                yield PositionedText(box, IMAGE_PLACEHOLDER)
            elif role is ImageRole.NEEDS_OCR:
                with graphics.hide_text():
                    raster = render_region(graphics.page, box, OCR_PIXELS_PER_POINT)
                yield PositionedText(box, self._recognize_region(page_index, raster, "an image"))

    def _read_undecodable_lines(
        self, page_index: int, page: Handle, characters: PageCharacters
    ) -> Iterator[PositionedText]:
        """Remove each line in a font with no Unicode mapping, and yield its text from OCR."""
        for start, end in characters.undecodable_spans:
            box = reduce(BoundingBox.merge, map(characters.get_box, range(start, end)))
            characters.replacements |= dict.fromkeys(range(start, end), "")
            raster = render_region(page, box.pad(2), OCR_PIXELS_PER_POINT)
            region_name = "a line in a font with no Unicode mapping"
            yield PositionedText(box, self._recognize_region(page_index, raster, region_name))

    def _recognize_region(self, page_index: int, raster: Raster, region_name: str) -> str:
        # The key is the pixels, so that a banner or a stamp on every page is recognized once.
        content_key = b"width %d " % raster.width + raster.pixels
        source = f"{self._describe_page(page_index)}, {region_name}"
        return recognize_text(content_key, raster.to_image, source)

    def _recognize_page(self, page_index: int, overlays: Overlays) -> str:
        content_key = b"page %d " % page_index + self._content_digest
        render_page = partial(_render_page, self._content, page_index)
        text = recognize_text(content_key, render_page, self._describe_page(page_index))
        # PDFium does not draw an annotation that lacks an appearance stream.
        recognized_characters = "".join(text.split())
        missing_values = [
            value
            for _, value in overlays.values
            if value not in CHECKBOX_GLYPHS and "".join(value.split()) not in recognized_characters
        ]
        return "\n".join([text, *missing_values]).strip()


def _render_page(content: bytes, page_index: int) -> Image.Image:
    """Render a page from a new copy of its document, in which no annotation has been hidden."""
    with _open_document(content) as document:
        form = _get_form(document)
        with _open_page(document, page_index, form) as page:
            return render_region(page, get_page_box(page), OCR_PIXELS_PER_POINT, form).to_image()


def _get_form(document: pdfium.PdfDocument) -> Handle:
    return document.formenv.raw if document.formenv else None


@contextmanager
def _open_document(content: bytes) -> Iterator[pdfium.PdfDocument]:
    with closing(pdfium.PdfDocument(content)) as document:
        if document.get_formtype() == raw.FORMTYPE_ACRO_FORM:
            document.init_forms()
            raw.FPDF_RemoveFormFieldHighlight(document.formenv)
        yield document


@contextmanager
def _open_page(document: pdfium.PdfDocument, page_index: int, form: Handle) -> Iterator[Handle]:
    page = raw.FPDF_LoadPage(document.raw, page_index)
    if not page:
        raise pdfium.PdfiumError(f"failed to load the page at index {page_index}")
    try:
        if form:
            raw.FORM_OnAfterLoadPage(page, form)
        yield page
    finally:
        if form:
            raw.FORM_OnBeforeClosePage(page, form)
        raw.FPDF_ClosePage(page)
