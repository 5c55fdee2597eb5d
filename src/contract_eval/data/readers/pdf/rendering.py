"""Rasterization of a region of a page, to see what its objects look like together."""

import math
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from pypdfium2 import PdfBitmap, raw

from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.ocr.images import MAX_OCR_PIXELS
from contract_eval.data.readers.pdf.bindings import Handle
from contract_eval.data.readers.pdf.geometry import get_page_box

if TYPE_CHECKING:
    from PIL import Image

_UNIFORM_COLOR_TOLERANCE = 16  # out of 255
_INK_TABLE = bytes(level < 160 for level in range(256))  # maps a dark gray level to 1

# A row of pixels at 100 dpi crosses a line of text if it has this many strokes, and an image is
# mostly text if it has this many such rows, which is about seven lines.
_TEXT_PIXELS_PER_POINT = 100 / 72
_MIN_STROKES_PER_ROW = 25
_MIN_TEXT_ROWS = 50


class Raster(NamedTuple):
    """A grayscale image, with one byte for each pixel, row by row from the top."""

    pixels: bytes
    width: int

    @property
    def is_uniform(self) -> bool:
        """Whether it has a single color."""
        return max(self.pixels) - min(self.pixels) < _UNIFORM_COLOR_TOLERANCE

    @property
    def nonwhite_ratio(self) -> float:
        """The fraction of its pixels that are not white."""
        white_levels = bytes(range(256 - _UNIFORM_COLOR_TOLERANCE, 256))
        return len(self.pixels.translate(None, white_levels)) / len(self.pixels)

    def to_image(self) -> Image.Image:
        """Return it as a Pillow image."""
        from PIL import Image

        return Image.frombytes("L", (self.width, len(self.pixels) // self.width), self.pixels)


def render_region(page: Handle, box: BoundingBox, scale: float = 1, form: Handle = None) -> Raster:
    """Render the part of `page` inside `box`, with its visible annotations.

    Args:
        page: The loaded page.
        box: The region, in display space.
        scale: Pixels per point. It is reduced if the raster would be too large for OCR.
        form: The document's form environment, if its fields are to be drawn.
    """
    scale = min(scale, math.sqrt(MAX_OCR_PIXELS / max(box.width * box.height, 1)))
    page_box = get_page_box(page)
    # The bitmap is inset by a pixel, and the page is offset so that `box` falls on it.
    width = max(round(box.width * scale) - 1, 1)
    height = max(round(box.height * scale) - 1, 1)
    placement = (
        int((page_box.left - box.left) * scale) - 1,
        int((box.top - page_box.top) * scale) - 1,
        round(page_box.width * scale),
        round(page_box.height * scale),
    )
    with closing(PdfBitmap.new_native(width, height, raw.FPDFBitmap_Gray)) as bitmap:
        bitmap.fill_rect((255, 255, 255, 255), 0, 0, width, height)
        raw.FPDF_RenderPageBitmap(bitmap, page, *placement, 0, raw.FPDF_ANNOT)
        if form:
            raw.FPDF_FFLDraw(form, bitmap, page, *placement, 0, raw.FPDF_ANNOT)
        return Raster(bytes(bitmap.buffer), width)


def has_lines_of_text(page: Handle, box: BoundingBox) -> bool:
    """Return whether the region `box` of `page` has the texture of several lines of text."""
    raster = render_region(page, box, _TEXT_PIXELS_PER_POINT)
    ink = raster.pixels.translate(_INK_TABLE)
    text_row_count = sum(
        ink.count(b"\0\1", start, start + raster.width) >= _MIN_STROKES_PER_ROW
        for start in range(0, len(ink), raster.width)
    )
    return text_row_count >= _MIN_TEXT_ROWS
