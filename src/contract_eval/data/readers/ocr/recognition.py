"""The text of an image, from the cache or else from the OCR engine."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from contract_eval.data.files import get_cache_directory, write_atomically
from contract_eval.data.readers.glyphs import ILLEGIBLE, IMAGE_PLACEHOLDER
from contract_eval.data.readers.layout.boxes import PositionedText
from contract_eval.data.readers.ocr.reading_order import arrange_text
from contract_eval.data.readers.ocr.results import RecognizedImage, RecognizedLine
from contract_eval.data.readers.ocr.usage import get_ocr_usage
from contract_eval.engine.stderr import get_safe_stderr
from contract_eval.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

_CACHE_VERSION = 5  # increment it when a change to rendering or to `engine` changes the output
_INSTALL_REMEDY = "run `pip install '.[ocr]'` in contract-eval's clone"

# Tuned on blurred CUAD text, in which one word in 30 was wrong at a confidence of 0.98, and two in
# five at 0.87. An illegible line is replaced by a placeholder, and an unreliable one is doubtful.
_MIN_LEGIBLE_CONFIDENCE = 0.7
_MIN_RELIABLE_CONFIDENCE = 0.92
# An image is rejected if more than this share of its text is doubtful, and that is more than a few
# signatures and stamps account for. Lengths are in line heights, about 2 characters each.
_MAX_DOUBTFUL_RATIO = 1 / 2
_MAX_HANDWRITING_LENGTH = 100
_TYPICAL_LINE_PIXELS = 33  # the height of 12 points at 200 dpi
_MAX_LINE_PIXELS = 200


def recognize_text(content_key: bytes, load_image: Callable[[], Image.Image], source: str) -> str:
    """Return the text of an image, `[image]` if it has no words, or "" if it is blank.

    Args:
        content_key: Bytes that determine the pixels of the image, such as its encoded file.
        load_image: Returns the image. It is called only on a cache miss.
        source: The file and the page or image, for progress and error messages.

    Raises:
        InputError: The `ocr` extra is not installed, or the text is illegible.
    """
    usage = get_ocr_usage()
    try:
        version = f"{_get_engine_version()}-{_CACHE_VERSION}"
        cache_name = f"{hashlib.sha256(content_key).hexdigest()}-{version}.json"
        result = _read_cache(cache_name)
        if result is None and usage.defer:
            usage.deferred_count += 1
            return IMAGE_PLACEHOLDER
        if result is None:
            from contract_eval.data.readers.ocr.engine import recognize_image

            with _show_progress(source):
                result = recognize_image(load_image())
            _write_cache(cache_name, result)
    except ImportError as error:  # which includes `PackageNotFoundError`
        raise InputError(
            f"{source} needs OCR, and the `ocr` extra is not installed ({error}): {_INSTALL_REMEDY}"
        ) from None
    usage.image_count += 1
    return _format_result(result, source)


@cache
def _get_engine_version() -> str:
    from importlib import metadata

    return metadata.version("rapidocr")


def _format_result(result: RecognizedImage, source: str) -> str:
    total_length = sum(map(_measure_length, result.lines))
    doubtful_length = sum(
        _measure_length(line) for line in result.lines if line.confidence < _MIN_RELIABLE_CONFIDENCE
    )
    if doubtful_length > max(_MAX_DOUBTFUL_RATIO * total_length, _MAX_HANDWRITING_LENGTH):
        raise InputError(
            f"{source} is illegible. OCR has low confidence in "
            f"{doubtful_length / total_length:.0%} of its text, which is blurred, handwritten or "
            "in an unsupported script: scan it again, or supply its text"
        )
    if not any(map(_is_legible, result.lines)):
        return "" if result.is_blank else IMAGE_PLACEHOLDER
    fragments = [
        PositionedText(line.box, line.text if _is_legible(line) else ILLEGIBLE)
        for line in result.lines
        if line.text or _measure_length(line) > 2
    ]
    return arrange_text(fragments, result.rules)


def _is_legible(line: RecognizedLine) -> bool:
    return bool(line.text) and line.confidence >= _MIN_LEGIBLE_CONFIDENCE


def _measure_length(line: RecognizedLine) -> float:
    """Return the length of `line` in line heights. A blurred paragraph is detected as one line."""
    if not _is_legible(line) and line.box.height > _MAX_LINE_PIXELS:
        return line.box.area / _TYPICAL_LINE_PIXELS**2
    return line.box.width / max(line.box.height, 1)


def _prepare_cache_directory() -> Path:
    """Create the directory of cached results, which contain contract text, for its owner only.

    Raises:
        OSError: The directory cannot be created, or belongs to another user.
    """
    directory = get_cache_directory() / "ocr"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if os.name == "posix" and directory.stat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user")
    directory.chmod(0o700)
    return directory


def _read_cache(name: str) -> RecognizedImage | None:
    try:
        content = (_prepare_cache_directory() / name).read_bytes()
        return msgspec.json.decode(content, type=RecognizedImage)
    except OSError, msgspec.DecodeError:
        return None


def _write_cache(name: str, result: RecognizedImage) -> None:
    """Store `result` if the cache is writable. Otherwise the next load repeats the OCR."""
    with suppress(OSError, InputError), write_atomically(_prepare_cache_directory() / name) as path:
        path.touch(mode=0o600)
        path.write_bytes(msgspec.json.encode(result))


@contextmanager
def _show_progress(source: str) -> Iterator[None]:
    """Name `source` on standard error: beside a spinner on a terminal, and otherwise as a line."""
    from rich.console import Console
    from rich.text import Text

    stderr = get_safe_stderr()
    console = Console(file=stderr)
    message = f"Running OCR on {source}"
    if console.is_terminal:
        with console.status(Text(message)):
            yield
    else:
        print(message, file=stderr, flush=True)
        yield
