"""An image of one sentence, for the readers that pass images to OCR."""

import io
from functools import cache

from PIL import Image, ImageDraw, ImageFont

SCAN_TEXT = "The fee is 450 dollars a month."


@cache
def make_text_image(second_line=""):
    """Return a PNG file of 800 by 200 pixels, with `SCAN_TEXT` in its upper half."""
    image = Image.new("L", (800, 200), "white")
    font = ImageFont.load_default(size=36)
    ImageDraw.Draw(image).text((40, 30), SCAN_TEXT, font=font)
    ImageDraw.Draw(image).text((40, 130), second_line, font=font)
    output = io.BytesIO()
    image.save(output, "PNG")
    return output.getvalue()
