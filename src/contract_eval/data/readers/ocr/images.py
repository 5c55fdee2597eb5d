"""The text of an image that is embedded in a document."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from contract_eval.data.readers.glyphs import IMAGE_PLACEHOLDER as IMAGE_PLACEHOLDER
from contract_eval.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

OCR_PIXELS_PER_POINT = 200 / 72
MAX_OCR_PIXELS = 16_000_000  # an A2 page at 200 dpi

# Sizes in points. An image is large if it covers a twentieth of a page, which is more than a logo
# or a signature does, or if it has the shape of two or more full lines of text.
_MIN_LARGE_AREA = 25_000
_MIN_PARAGRAPH_WIDTH = 360
_MIN_LARGE_SIDE = 20

_POINTS_PER_PIXEL = 0.75  # at 96 dpi
_RASTER_FORMATS = ("PNG", "JPEG", "GIF", "TIFF", "BMP", "DIB", "WEBP", "JPEG2000", "AVIF")


def is_large_image(width: float, height: float) -> bool:
    """Return whether an image that is displayed at this size in points is read by OCR."""
    return min(width, height) >= _MIN_LARGE_SIDE and (
        width * height >= _MIN_LARGE_AREA or width >= _MIN_PARAGRAPH_WIDTH
    )


def read_image(content: bytes, source: str, size: tuple[float, float] | None = None) -> str:
    """Return the text of a large image, or `[image]` if it is small or has no words.

    Args:
        content: The encoded image file. Every page of a TIFF file is read.
        source: The file and the image, for progress and error messages.
        size: The displayed width and height in points, or None for its pixels at 96 dpi.

    Raises:
        InputError: The image is large, and it cannot be decoded, its text is illegible, or the
            `ocr` extra is not installed.
    """
    if size and not is_large_image(*size):
        return IMAGE_PLACEHOLDER
    from PIL import Image

    from contract_eval.data.readers.ocr.recognition import recognize_text

    with _reject_undecodable(source):
        image = Image.open(io.BytesIO(content), formats=_RASTER_FORMATS)
        frame_count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    if not size and not is_large_image(*(side * _POINTS_PER_PIXEL for side in image.size)):
        return IMAGE_PLACEHOLDER
    texts = [
        recognize_text(
            b"frame %d " % index + content,
            partial(_decode_frame, image, index, source),
            source if frame_count == 1 else f"{source}, page {index + 1} of {frame_count}",
        )
        for index in range(frame_count)
    ]
    return "\n\n".join(filter(None, texts)) or IMAGE_PLACEHOLDER


def _decode_frame(image: Image.Image, frame_index: int, source: str) -> Image.Image:
    """Return a frame of `image` on a white background, at a resolution that suits OCR."""
    from PIL import Image, ImageOps

    with _reject_undecodable(source):
        image.seek(frame_index)
        frame = ImageOps.exif_transpose(image)
        if frame.mode.startswith("I;16"):  # `convert` would clip these values to 8 bits
            frame = frame.point(lambda value: value / 256)
        frame = frame.convert("RGBA")
    frame = Image.alpha_composite(Image.new("RGBA", frame.size, "white"), frame)
    scale = math.sqrt(MAX_OCR_PIXELS / (frame.width * frame.height))
    if max(frame.size) < 1200:  # the text of a screenshot is too small to be detected reliably
        return ImageOps.scale(frame, 2)
    return ImageOps.scale(frame, min(scale, 1))


@contextmanager
def _reject_undecodable(source: str) -> Iterator[None]:
    from PIL import Image

    try:
        yield
    except OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError:
        raise InputError(
            f"{source} cannot be decoded for OCR: it is corrupt, too large or in a vector format; "
            "replace it with a PNG image, or save the document as a PDF"
        ) from None
