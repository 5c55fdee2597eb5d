"""Text detection and recognition with RapidOCR and the models that its package contains."""

import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

# ONNX Runtime uploads usage data to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import cv2
import numpy as np
import rapidocr
from numpy.typing import NDArray
from PIL import Image
from rapidocr.utils.process_img import get_rotate_crop_image

from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.ocr import shapes
from contract_eval.data.readers.ocr.results import RecognizedImage, RecognizedLine
from contract_eval.data.readers.ocr.shapes import Pixels, Symbol

Quad = NDArray[np.float32]  # the (x, y) corners of a line of text, clockwise from the top left

# RapidOCR downloads a model unless it is given a path.
_MODEL_DIRECTORY = Path(rapidocr.__file__).parent / "models"
_MODEL_PATHS = {
    "Det.model_path": str(_MODEL_DIRECTORY / "PP-OCRv6_det_small.onnx"),
    "Rec.model_path": str(_MODEL_DIRECTORY / "PP-OCRv6_rec_small.onnx"),
}

_MAX_DETECTION_PIXELS = 2_200_000  # a page at 150 dpi; lines are recognized at full resolution
_MARGIN_PIXELS = 16  # added on each side, because text that touches an edge is not detected
_MIN_LINE_ASPECT_RATIO = 3  # a shorter line does not indicate the direction of the text
_ORIENTATION_SAMPLE_SIZE = 3  # lines that are recognized both upright and upside down
_CERTAIN_CONFIDENCE = 0.95
# A detected line may be a logo if it has this many pixels on each side, and no more confidence.
_MIN_DRAWING_PIXELS = 200
_MAX_DRAWING_CONFIDENCE = 0.7
# The detector pads each line. This fraction of its height is removed from each side of its box.
_BOX_INSET_RATIO = 0.15
_SQUARE_LETTER = re.compile("[abdegopqsu0689]", re.IGNORECASE)
_CJK_CHARACTER = re.compile("[\u3040-\u9fff]{2}")  # some of these are squares


class _Reading(NamedTuple):
    quad: Quad
    text: str
    confidence: float


def recognize_image(image: Image.Image) -> RecognizedImage:
    """Recognize the text of `image`, which may be skewed, or rotated by any quarter turn."""
    pixels = cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
    background = np.median(pixels[::8, ::8], axis=(0, 1)).tolist()
    margin = _MARGIN_PIXELS
    pixels = cv2.copyMakeBorder(
        pixels, margin, margin, margin, margin, cv2.BORDER_CONSTANT, value=background
    )
    quads = _detect_lines(pixels)
    if quarter_turns := _detect_rotation(pixels, quads):
        pixels = np.ascontiguousarray(np.rot90(pixels, quarter_turns))
        quads = _detect_lines(pixels)
    ink = shapes.find_ink(pixels)
    symbols = [box for box in shapes.iter_checkboxes(ink) if not _is_letter(pixels, box)]
    symbols += shapes.iter_redactions(pixels, margin)
    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        reading_lists = executor.map(lambda quad: _read_line(pixels, quad, symbols), quads)
        readings = [reading for reading_list in reading_lists for reading in reading_list]
    if not any(_CJK_CHARACTER.search(reading.text) for reading in readings):
        readings += map(_read_symbol, symbols)

    height, width = ink.shape
    deskew_matrix = cv2.getRotationMatrix2D((width / 2, height / 2), _measure_skew(quads), 1)
    lines = [
        RecognizedLine(_convert_quad(quad, deskew_matrix), text, confidence)
        for quad, text, confidence in readings
    ]
    deskewed_ink = cv2.warpAffine(ink, deskew_matrix, (width, height), flags=cv2.INTER_NEAREST)
    return RecognizedImage(lines, shapes.find_rules(deskewed_ink), shapes.is_blank(ink))


@cache
def _load_engine(thread_count: int) -> Any:
    """Return a RapidOCR instance that uses `thread_count` threads for each inference."""
    return rapidocr.RapidOCR(
        params={
            **_MODEL_PATHS,
            "Global.log_level": "critical",
            "Global.use_cls": False,
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Det.limit_side_len": 32,  # the default enlarges a short side to 736 pixels
            "Det.max_candidates": 10_000,
            "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
            "EngineConfig.onnxruntime.intra_op_num_threads": thread_count,
        }
    )


def _detect_lines(pixels: Pixels) -> list[Quad]:
    height, width = pixels.shape[:2]
    scale = min(math.sqrt(_MAX_DETECTION_PIXELS / (width * height)), 1)
    scaled_pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    engine = _load_engine(os.process_cpu_count() or 1)
    quads = getattr(engine(scaled_pixels, use_rec=False), "boxes", None)
    return [] if quads is None else list(np.asarray(quads / scale, dtype=np.float32))


def _recognize_crop(crop: Pixels) -> tuple[str, float]:
    """Return the text of one upright line and its confidence.

    The inference has one thread, because lines in parallel scale better than threads in a line.
    """
    output = _load_engine(1).recognize_txt([crop])
    return output.txts[0].strip(), float(output.scores[0])


def _is_letter(pixels: Pixels, square: Symbol) -> bool:
    """Return whether the recognizer takes `square` for a letter or digit with a closed outline."""
    margin = (square.right - square.left) // 4
    rows = slice(max(square.top - margin, 0), square.bottom + margin)
    text, _ = _recognize_crop(pixels[rows, max(square.left - 2, 0) : square.right + 2])
    return _SQUARE_LETTER.fullmatch(text) is not None


def _read_line(pixels: Pixels, quad: Quad, symbols: list[Symbol]) -> list[_Reading]:
    """Recognize a line, in parts if it has `symbols`, which the recognizer drops or confuses."""
    reading = _Reading(quad, *_recognize_line(pixels, quad))
    if (
        reading.confidence < _MAX_DRAWING_CONFIDENCE
        and min(_measure_quad(quad)) > _MIN_DRAWING_PIXELS
        and shapes.is_drawing(get_rotate_crop_image(pixels, quad))
    ):
        return []  # it would otherwise count as an illegible paragraph
    enclosed_boxes = sorted(
        box for box in symbols if cv2.pointPolygonTest(quad, box.center, False) > 0
    )
    if not enclosed_boxes or _CJK_CHARACTER.search(reading.text):
        return [reading]
    _, height = _measure_quad(quad)
    starts = [quad[0, 0], *(box.right + 2 for box in enclosed_boxes)]
    ends = [*(box.left - 2 for box in enclosed_boxes), quad[1, 0]]
    parts = [
        _slice_quad(quad, start, end)
        for start, end in zip(starts, ends, strict=True)
        if end - start > 0.7 * height
    ]
    return [_Reading(part, *_recognize_line(pixels, part)) for part in parts]


def _slice_quad(quad: Quad, start_x: float, end_x: float) -> Quad:
    """Return the part of `quad` between two x coordinates."""
    top_left, top_right, bottom_right, bottom_left = quad
    start, end = (np.array([start_x, end_x]) - top_left[0]) / (top_right[0] - top_left[0])
    top_edge = [top_left + ratio * (top_right - top_left) for ratio in (start, end)]
    bottom_edge = [bottom_left + ratio * (bottom_right - bottom_left) for ratio in (end, start)]
    return np.array(top_edge + bottom_edge, dtype=np.float32)


def _read_symbol(symbol: Symbol) -> _Reading:
    left, top, right, bottom, text = symbol
    quad = np.array([(left, top), (right, top), (right, bottom), (left, bottom)], dtype=np.float32)
    return _Reading(quad, text, confidence=1)


def _recognize_line(pixels: Pixels, quad: Quad) -> tuple[str, float]:
    crop = get_rotate_crop_image(pixels, quad)  # this rotates a tall crop counterclockwise
    width, height = _measure_quad(quad)
    if height < 1.5 * width:
        return _recognize_crop(crop)
    # A tall line is vertical text in either direction, or a single upright character.
    readings = (_recognize_crop(np.rot90(crop, turns)) for turns in (3, 0, 2))
    return max(readings, key=lambda reading: (round(reading[1], 1), len(reading[0])))


def _detect_rotation(pixels: Pixels, quads: list[Quad]) -> int:
    """Return the counterclockwise quarter turns that make most of the text upright."""
    horizontal = [quad for quad in quads if _get_aspect_ratio(quad) > _MIN_LINE_ASPECT_RATIO]
    vertical = [quad for quad in quads if _get_aspect_ratio(quad) < 1 / _MIN_LINE_ASPECT_RATIO]
    lines = max(horizontal, vertical, key=lambda group: sum(map(_measure_length, group)))
    if not lines:
        return 0
    quarter_turns = 1 if lines is vertical else 0
    longest_lines = sorted(lines, key=_measure_length)[-_ORIENTATION_SAMPLE_SIZE:]
    crops = [get_rotate_crop_image(pixels, quad) for quad in longest_lines]
    confidence = fmean(_recognize_crop(crop)[1] for crop in crops)
    if confidence > _CERTAIN_CONFIDENCE:
        return quarter_turns
    inverted_confidence = fmean(_recognize_crop(np.rot90(crop, 2))[1] for crop in crops)
    return quarter_turns + 2 if inverted_confidence > confidence else quarter_turns


def _measure_quad(quad: Quad) -> tuple[float, float]:
    """Return the width and the height of `quad`, along its own edges."""
    return math.dist(quad[0], quad[1]), math.dist(quad[0], quad[3])


def _measure_length(quad: Quad) -> float:
    return max(_measure_quad(quad))


def _get_aspect_ratio(quad: Quad) -> float:
    width, height = _measure_quad(quad)
    return width / max(height, 1)


def _measure_skew(quads: list[Quad]) -> float:
    """Return the clockwise angle of the text in degrees: the median, weighted by line length."""
    edges = [
        quad[1] - quad[0] for quad in quads if _get_aspect_ratio(quad) > _MIN_LINE_ASPECT_RATIO
    ]
    if not edges:
        return 0
    widths, drops = np.transpose(edges)
    angles = np.degrees(np.arctan2(drops, widths))
    return float(np.quantile(angles, 0.5, weights=np.abs(widths), method="inverted_cdf"))


def _convert_quad(quad: Quad, deskew_matrix: NDArray[Any]) -> BoundingBox:
    """Return the box of the characters in `quad` after deskewing, with the y axis pointing up."""
    corners = cv2.transform(quad[np.newaxis], deskew_matrix)[0]
    (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    inset = _BOX_INSET_RATIO * min(right - left, bottom - top)
    return BoundingBox(left + inset, inset - bottom, right - inset, -top - inset)
