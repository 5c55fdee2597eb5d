"""The output of the OCR engine for one image, as it is cached."""

import msgspec

from contract_eval.data.readers.layout.boxes import BoundingBox


class RecognizedLine(msgspec.Struct, frozen=True):
    """A line of text, or the part of a line between two wide gaps.

    Attributes:
        box: Its position, in pixels of the upright and deskewed image.
        text: The recognized characters.
        confidence: The mean probability of those characters, from 0 to 1.
    """

    box: BoundingBox
    text: str
    confidence: float


class RecognizedImage(msgspec.Struct, frozen=True):
    """The content of an image.

    Attributes:
        lines: Its text, in no particular order.
        rules: Its horizontal lines, such as the borders of a table.
        is_blank: Whether it has nothing on it but specks.
    """

    lines: list[RecognizedLine]
    rules: list[BoundingBox]
    is_blank: bool
