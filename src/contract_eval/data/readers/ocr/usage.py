"""A count of the images that needed OCR while a file was read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class OcrUsage:
    """The use of OCR inside a `track_ocr_usage` context.

    Attributes:
        defer: Whether an image that is not in the cache is read as `[image]`, without OCR.
        image_count: The scanned pages and large images that were recognized, or found in the cache.
        deferred_count: Those that were not recognized because of `defer`.
    """

    defer: bool = False
    image_count: int = 0
    deferred_count: int = 0


_CURRENT_USAGE = ContextVar[OcrUsage | None]("ocr_usage", default=None)


@contextmanager
def track_ocr_usage(*, defer: bool = False) -> Iterator[OcrUsage]:
    """Yield the usage that is updated by the readers that are called inside the context.

    Args:
        defer: Skip recognition on a cache miss, so that a file's other errors are found quickly.
            The text is incomplete if `deferred_count` is then positive.
    """
    usage = OcrUsage(defer=defer)
    with _CURRENT_USAGE.set(usage):
        yield usage


def get_ocr_usage() -> OcrUsage:
    """Return the usage of the innermost `track_ocr_usage` context, or else an untracked one."""
    return _CURRENT_USAGE.get() or OcrUsage()
