"""The text of a Word file's images."""

import io
import re
from itertools import chain

from contract_eval.data.readers.layout.plain_mode import PLAIN_MODE
from contract_eval.data.readers.ocr.images import IMAGE_PLACEHOLDER, is_large_image, read_image
from contract_eval.data.readers.word.package import (
    RELATIONSHIP_ID_ATTRIBUTE,
    Element,
    W,
    WordPackage,
    get_local_name,
    is_true,
)
from contract_eval.errors import InputError

_POINTS_PER_UNIT = {"pt": 1, "in": 72, "cm": 28.35, "mm": 2.835, "px": 0.75}
_EMUS_PER_POINT = 12_700  # English Metric Units, the length unit of DrawingML
_HALF_PAGE_AREA = 595 * 842 / 2  # of A4, in square points
_CSS_DIMENSION = re.compile(r"(?<![\w-])(width|height):\s*([\d.]+)(pt|in|cm|mm|px)")
_PAGE_BREAK_PATHS = (f"{W}pPr/{W}pageBreakBefore", f".//{W}br[@{W}type='page']")
_SECTION_BREAK_PATH = f"{W}pPr/{W}sectPr"


def read_picture(picture: Element, package: WordPackage, source: str) -> str:
    """Return the text of a large image, `[image]` for a small one, or "" for a decoration.

    Args:
        picture: A DrawingML `blip`, a `pic` that lacks one, or a VML `imagedata` element.
        package: The file that contains it.
        source: The file and the image, for messages.

    Raises:
        InputError: The image is large, and is not in the file or cannot be read by OCR.
    """
    if get_local_name(picture) == "imagedata" and picture.get(RELATIONSHIP_ID_ATTRIBUTE) is None:
        return ""  # some programs write an empty one in every text box
    drawing = next(picture.iterancestors("{*}inline", "{*}anchor", "{*}shape"), picture)
    size = _measure_size(drawing)
    if PLAIN_MODE.get() or _is_decoration(drawing, size):
        return ""
    if size and not is_large_image(*size):
        return IMAGE_PLACEHOLDER
    content = package.read_target(picture)
    if content is None:
        if size is None:
            return IMAGE_PLACEHOLDER
        raise InputError(
            f"{source} may be a scan, and is linked instead of stored in the file: embed it, or "
            "save the document as a PDF"
        )
    text = read_image(_crop_image(content, picture), source, size)
    return text if text == IMAGE_PLACEHOLDER else f"\n{text}\n"


def _is_decoration(drawing: Element, size: tuple[float, float] | None) -> bool:
    """Return whether `drawing` is a letterhead, a watermark or the background of a page of text."""
    is_behind_text = is_true(drawing.get("behindDoc")) or "z-index:-" in drawing.get("style", "")
    is_page_sized = size is not None and size[0] * size[1] > _HALF_PAGE_AREA
    if get_local_name(drawing.getroottree().getroot()) in ("hdr", "ftr"):
        return is_behind_text or not is_page_sized
    return is_behind_text and is_page_sized and _has_text_on_same_page(drawing)


def _measure_size(drawing: Element) -> tuple[float, float] | None:
    """Return the width and height of `drawing` in points, or None if they are not specified."""
    extent = drawing.find("{*}extent")
    if extent is not None:
        return int(extent.get("cx", 0)) / _EMUS_PER_POINT, int(
            extent.get("cy", 0)
        ) / _EMUS_PER_POINT
    sides = {
        name: float(length) * _POINTS_PER_UNIT[unit]
        for name, length, unit in _CSS_DIMENSION.findall(drawing.get("style", ""))
    }
    return (sides["width"], sides["height"]) if len(sides) == 2 else None


def _crop_image(content: bytes, picture: Element) -> bytes:
    """Remove the edges of the image that the document crops, since Word stores all of it."""
    crop = picture.getparent().find("{*}srcRect")
    if crop is None or not crop.attrib:
        return content
    from PIL import Image

    left, top, right, bottom = (max(_parse_fraction(crop.get(edge, "0")), 0) for edge in "ltrb")
    output = io.BytesIO()
    try:
        image = Image.open(io.BytesIO(content))
        width, height = image.size
        box = (left * width, top * height, (1 - right) * width, (1 - bottom) * height)
        image.crop(box).convert("RGBA").save(output, "PNG", compress_level=1)
    except OSError, ValueError:
        return content  # `read_image` reports the cause
    return output.getvalue()


def _parse_fraction(value: str) -> float:
    """Convert a percentage, or thousandths of one, to a fraction."""
    return float(value[:-1]) / 100 if value.endswith("%") else int(value) / 100_000


def _has_text_on_same_page(drawing: Element) -> bool:
    """Return whether there is text from the paragraph of `drawing` to the next explicit break."""
    *_, outermost_paragraph = drawing.iterancestors(f"{W}p")
    for block in chain([outermost_paragraph], outermost_paragraph.itersiblings()):
        if block is not outermost_paragraph and _has_page_break(block):
            return False
        if any(text.strip() for text in block.itertext(f"{W}t")):
            return True
        if block.find(_SECTION_BREAK_PATH) is not None:
            return False
    return False


def _has_page_break(block: Element) -> bool:
    return any(block.find(path) is not None for path in _PAGE_BREAK_PATHS)
