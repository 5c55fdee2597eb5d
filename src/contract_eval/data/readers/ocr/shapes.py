"""Detection of what a text recognizer does not report: rules, checkboxes and redactions.

Lengths are in pixels at about 200 dpi. A mask is 255 where there is ink, and 0 elsewhere.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from contract_eval.data.readers.glyphs import CHECKED_BOX, REDACTED, UNCHECKED_BOX
from contract_eval.data.readers.layout.boxes import BoundingBox

Pixels = NDArray[Any]

_NEIGHBORHOOD_SIDE = 51
_INK_CONTRAST = 40  # gray levels, out of 255, by which ink is darker than its neighborhood
_MAX_BLANK_INK_RATIO = 0.001
_MIN_RULE_LENGTH = 120

_MAX_BLACK_LEVEL = 80
_MIN_REDACTION_HEIGHT = 20
_MIN_REDACTION_EXTENT = 0.93  # of its bounding rectangle
_MAX_REDACTION_CONTOURS = 3  # its outline and two specks

_MIN_CHECKBOX_SIDE = 18
_MAX_CHECKBOX_SIDE = 60
_MIN_EXTENT = 0.9  # of its bounding rectangle that an outline encloses; an `o` or a `D` has less
_MARGIN = 6  # the width beside a checkbox that is blank, unlike that beside a letter in a word
_MAX_MARGIN_INK_RATIO = 0.15  # a check mark may cross it
# The share of ink inside a checkbox that has a mark. With more, it is a square bullet.
_MIN_MARK_RATIO = 0.08
_MAX_MARK_RATIO = 0.9

# Tuned on three logos, in which two thirds of the edge pixels are sharp, and on blurred paragraphs,
# in which none are. Gradients are in gray levels over 5 pixels.
_MIN_EDGE_GRADIENT = 6
_MIN_SHARP_GRADIENT = 64
_MIN_SHARP_RATIO = 0.5
# A faxed paragraph is sharp too, but it is larger than a seal and has edges all over.
_MAX_SEAL_SIDE = 600
_MAX_FLAT_EDGE_RATIO = 0.2


class Symbol(NamedTuple):
    """A shape that is read as `text`, in image coordinates, whose y axis points down."""

    left: int
    top: int
    right: int
    bottom: int
    text: str

    @property
    def center(self) -> tuple[float, float]:
        """The x and y coordinates of its center."""
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2


def find_ink(pixels: Pixels) -> Pixels:
    """Return the mask of the BGR image `pixels`, after smoothing away a scanner's noise."""
    gray = cv2.GaussianBlur(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), (3, 3), 0)
    method = cv2.ADAPTIVE_THRESH_MEAN_C
    return cv2.adaptiveThreshold(
        gray, 255, method, cv2.THRESH_BINARY_INV, _NEIGHBORHOOD_SIDE, _INK_CONTRAST
    )


def is_blank(ink: Pixels) -> bool:
    """Return whether the mask `ink` has nothing but specks."""
    return bool(ink.mean() / 255 < _MAX_BLANK_INK_RATIO)


def is_drawing(pixels: Pixels) -> bool:
    """Return whether the BGR image `pixels` is a logo or a seal, and not an illegible paragraph."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
    gradient = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    edge_ratio = np.mean(gradient > _MIN_EDGE_GRADIENT)
    is_sharp = np.mean(gradient > _MIN_SHARP_GRADIENT) > _MIN_SHARP_RATIO * edge_ratio
    return bool(
        is_sharp and (max(gray.shape) <= _MAX_SEAL_SIDE or edge_ratio < _MAX_FLAT_EDGE_RATIO)
    )


def find_rules(ink: Pixels) -> list[BoundingBox]:
    """Return the horizontal lines of the mask `ink`, with the y axis pointing up."""
    thickened = cv2.dilate(ink, np.ones((2, 1), np.uint8))
    return [
        BoundingBox(left, -top - height, left + width, -top)
        for left, top, width, height in _find_components(_open(thickened, 1, _MIN_RULE_LENGTH))
    ]


def iter_checkboxes(ink: Pixels) -> Iterator[Symbol]:
    """Yield the small squares of the mask `ink`. A bold letter such as `D` may be among them."""
    stroke_length = _MIN_CHECKBOX_SIDE - 5
    frames = _open(ink, 1, stroke_length) | _open(ink, stroke_length, 1)
    for left, top, width, height in _find_components(frames):
        is_square = abs(width - height) <= 0.1 * width
        if not (is_square and _MIN_CHECKBOX_SIDE <= width <= _MAX_CHECKBOX_SIDE):
            continue
        rows = ink[top : top + height] > 0
        right, inset = left + width, width // 4
        margins = (rows[:, max(left - _MARGIN, 0) : left], rows[:, right : right + _MARGIN])
        mark_ratio = rows[inset:-inset, left + inset : right - inset].mean()
        is_isolated = all(margin.sum() <= _MAX_MARGIN_INK_RATIO * margin.size for margin in margins)
        if is_isolated and mark_ratio < _MAX_MARK_RATIO and _is_rectangle(rows[:, left:right]):
            text = CHECKED_BOX if mark_ratio > _MIN_MARK_RATIO else UNCHECKED_BOX
            yield Symbol(left, top, right, top + height, text)


def iter_redactions(pixels: Pixels, margin: int) -> Iterator[Symbol]:
    """Yield the solid black bars of the BGR image `pixels`, which was padded by `margin`."""
    black = cv2.inRange(pixels, np.zeros(3), np.full(3, _MAX_BLACK_LEVEL, dtype=float))
    for left, top, width, height in _find_components(black):
        if height < _MIN_REDACTION_HEIGHT or width < 2 * _MIN_REDACTION_HEIGHT or height > width:
            continue
        if min(left, top, black.shape[1] - left - width, black.shape[0] - top - height) <= margin:
            continue  # the edge of the paper
        shape = black[top : top + height, left : left + width]
        _, (side, other_side), _ = cv2.minAreaRect(np.argwhere(shape).astype(np.int32))
        is_solid = np.count_nonzero(shape) >= _MIN_REDACTION_EXTENT * side * other_side
        _, hierarchy = cv2.findContours(shape, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        has_white_text = len(hierarchy[0]) > _MAX_REDACTION_CONTOURS
        if is_solid and min(side, other_side) >= _MIN_REDACTION_HEIGHT and not has_white_text:
            yield Symbol(left, top, left + width, top + height, REDACTED)


def _is_rectangle(shape: Pixels) -> bool:
    """Return whether the boolean array `shape` has a closed outline with square corners."""
    contours, _ = cv2.findContours(shape.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outline = max(contours, key=cv2.contourArea)
    _, (side, other_side), _ = cv2.minAreaRect(outline)
    fills_shape = side * other_side > 0.7 * shape.size
    return bool(fills_shape and cv2.contourArea(outline) >= _MIN_EXTENT * side * other_side)


def _open(mask: Pixels, height: int, width: int) -> Pixels:
    """Return the parts of `mask` that a rectangle of this size fits in: morphological opening."""
    return cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((height, width), np.uint8))


def _find_components(mask: Pixels) -> list[list[int]]:
    """Return the left, top, width and height of each connected component of `mask`."""
    _, _, statistics, _ = cv2.connectedComponentsWithStats(mask)
    return [list(map(int, row[:4])) for row in statistics[1:]]
