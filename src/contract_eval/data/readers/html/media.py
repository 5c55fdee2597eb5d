"""The images and frames of an HTML page. No URL is fetched."""

import binascii
import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, unquote_to_bytes

from lxml import etree

from contract_eval.data.files import read_bytes
from contract_eval.data.readers.html.css import VIEWPORT_WIDTH, HtmlElement
from contract_eval.data.readers.ocr.images import IMAGE_PLACEHOLDER, is_large_image, read_image
from contract_eval.errors import InputError

FRAME_PLACEHOLDER = "[frame]"

_FRAME_TAGS = ("iframe", "frame", "object", "embed")
_NAVIGATION_TAGS = ("header", "nav", "footer", "aside", "button")
_POINTS_PER_UNIT = {"px": 0.75, "pt": 1, "in": 72, "cm": 28.35, "mm": 2.835, "em": 12, "rem": 12}
_LENGTH = re.compile(r"\s*(\d*\.?\d+)\s*([a-z%]*)", re.IGNORECASE)
_STYLE_DIMENSION = re.compile(r"(?<![\w-])(width|height)\s*:\s*([^;]*)", re.IGNORECASE)
_INVISIBLE_STYLE = re.compile(
    r"(?<![\w-])(?:(?:top|left|right|bottom)\s*:\s*-\d{3,}|opacity\s*:\s*0(?![.\d]))", re.IGNORECASE
)
_ILLEGIBLE_FONT_SIZE = re.compile(r"font(?:-size)?\s*:\s*(?:0?\.\d+|[012])p[tx]", re.IGNORECASE)
_WHITE = re.compile(r"white|#?fff(?:fff)?", re.IGNORECASE)
_REMOTE_URL = re.compile(r"//|[a-z][a-z0-9+.-]*:", re.IGNORECASE)
_EMPTY_URL = re.compile(r"$|#|about:|javascript:", re.IGNORECASE)
_RASTER_URL = re.compile(r"\.(?:png|jpe?g|gif|tiff?|bmp|webp)(?:$|[?#])", re.IGNORECASE)
_DECORATION_URL = re.compile(r"logo|(?<![a-z])icon|signature", re.IGNORECASE)
_WIDGET_URL = re.compile(r"youtube|vimeo|wistia|captcha|/maps\b|/plugins/|consent", re.IGNORECASE)
_PAGE_BREAK = re.compile(r"break-(?:before|after)\s*:\s*(?:always|page)", re.IGNORECASE)

_MAX_SPACER_POINTS = 4  # a thinner image is a spacer, a rule or a tracking pixel
_MIN_PAGE_HEIGHT = 600  # in points; a taller image may be a scan, even in a link
_MIN_LEGIBLE_BYTES = 100  # a smaller image file is a placeholder of one color
_ASSUMED_ASPECT_RATIO = 4  # a logo's, for a missing image that declares only its width
_MIN_TEXT_LAYER_WORDS = 3
# A missing image of unknown size is taken for a scanned page if the document has fewer words than
# the first number for each such image, or if its page has fewer than the second. Both are below
# the counts beside the logos and signatures of the EDGAR exhibits in ContractNLI.
_MIN_DOCUMENT_WORDS_PER_IMAGE = 50
_MIN_PAGE_WORDS = 8
# A page with this many words has its own content, and does not rely on a frame or a script.
MIN_SELF_CONTAINED_WORDS = 300

_Size = tuple[float | None, float | None]  # width and height in points, if declared


def resolve_local_url(url: str, page_path: Path) -> Path | None:
    """Return the file that `url` names, if it is inside the directory of `page_path`."""
    if _REMOTE_URL.match(url):
        return None
    directory = Path(os.path.realpath(page_path.parent))
    relative_path = re.split(r"[?#]", url)[0].replace("\\", "/")
    for name in (unquote(relative_path), relative_path):
        if "\0" not in name:
            path = Path(os.path.realpath(directory / name))
            if path.is_relative_to(directory) and os.access(path, os.F_OK) and path.is_file():
                return path
    return None


def replace_frames(page: HtmlElement, path: Path) -> None:
    """Replace each frame or embedded object that cannot hold contract text.

    Raises:
        InputError: One could hold it.
    """
    for frame in list(page.iter(*_FRAME_TAGS)):
        url = (frame.get("src") or frame.get("data") or "").strip()
        if frame.tag != "frame" and _RASTER_URL.search(url):
            frame.tag = "img"
            frame.set("src", url)
            continue
        width, height = _get_declared_size(frame)
        is_empty = _EMPTY_URL.match(url) and not frame.get("srcdoc") and frame.tag == "iframe"
        if is_empty or _is_invisible(frame, (width, height)):
            _replace_with_text(frame, "")
            continue
        is_small = not is_large_image(width or VIEWPORT_WIDTH, height or VIEWPORT_WIDTH)
        is_widget = _REMOTE_URL.match(url) and (
            _WIDGET_URL.search(url)
            or (height is None and count_words(page) >= MIN_SELF_CONTAINED_WORDS)
        )
        if not (is_small or is_widget or _is_navigation(frame)):
            raise InputError(
                f"{path} has a frame or an embedded file, which would not be read: print it to PDF"
            )
        _replace_with_text(frame, FRAME_PLACEHOLDER)


def replace_images(page: HtmlElement, path: Path, attachments: Mapping[str, bytes]) -> None:
    """Replace each large image with its text from OCR, and each small one with a placeholder.

    Args:
        page: The root element, without hidden elements.
        path: The page's file. Only image files inside its directory are read.
        attachments: Image files that were packaged with the page, by name.

    Raises:
        InputError: A large image is missing or cannot be read by OCR.
    """
    text_by_image = {}
    unsized_images = []  # that are missing
    for number, image in enumerate(page.iter("img"), 1):
        url = (image.get("src") or image.get("data-src") or "").strip()
        width, height = _get_declared_size(image)
        if _is_invisible(image, (width, height)) or _has_text_layer(image):
            continue
        text_by_image[image] = IMAGE_PLACEHOLDER
        if width and height and not is_large_image(width, height):
            continue
        content = attachments.get(url) or _load_image(url, path)
        if content is not None:
            text_by_image[image] = _read_loaded_image(content, f"{path}, image {number}", image)
        elif not url or _is_decoration(image, url, height):
            continue
        elif width is None and height is None:
            unsized_images.append(image)
        elif is_large_image(width or height or 0, height or (width or 0) / _ASSUMED_ASPECT_RATIO):
            raise _make_missing_image_error(path, image)
    if (scan := _find_scanned_page(page, unsized_images)) is not None:
        raise _make_missing_image_error(path, scan)
    for image, text in text_by_image.items():
        _replace_with_text(image, text)


def _load_image(url: str, page_path: Path) -> bytes | None:
    """Return the content of an embedded or local image, or None if it is unavailable."""
    if url[:5].lower() == "data:":
        header, _, payload = url.partition(",")
        content = unquote_to_bytes(payload)
        try:
            return binascii.a2b_base64(content + b"==") if "base64" in header.lower() else content
        except binascii.Error:
            return None
    image_path = resolve_local_url(url, page_path)
    return read_bytes(image_path) if image_path else None


def _read_loaded_image(content: bytes, source: str, image: HtmlElement) -> str:
    width, height = _get_declared_size(image)
    if len(content) < _MIN_LEGIBLE_BYTES:
        return IMAGE_PLACEHOLDER
    if b"<svg" in content[:1000]:
        parser = etree.XMLParser(recover=True, resolve_entities=False)
        drawing = etree.fromstring(content.strip(), parser)
        labels = [] if drawing is None else drawing.iter("{*}text")
        return "\n".join(" ".join(label.itertext()) for label in labels) or IMAGE_PLACEHOLDER
    if width and height:
        return read_image(content, source, (width, height))
    size = _scale_to_declared_side(content, width, height) if width or height else None
    return read_image(content, source, size)


def _scale_to_declared_side(
    content: bytes, width: float | None, height: float | None
) -> tuple[float, float] | None:
    """Return the displayed size of an image that declares one side, or None if it is corrupt."""
    from PIL import Image

    try:
        pixel_width, pixel_height = Image.open(io.BytesIO(content)).size
    except OSError, ValueError, Image.DecompressionBombError:
        return None
    scale = width / pixel_width if width else (height or 0) / pixel_height
    return pixel_width * scale, pixel_height * scale


def _get_declared_size(element: HtmlElement) -> _Size:
    style = {
        name.lower(): _parse_length(value)
        for name, value in _STYLE_DIMENSION.findall(element.get("style", ""))
    }
    width, height = (
        _parse_length(element.get(name, "")) if style.get(name) is None else style[name]
        for name in ("width", "height")
    )
    return width, height


def _parse_length(value: str) -> float | None:
    """Return an absolute length in points, or None for any other value."""
    match = _LENGTH.match(value)
    points_per_unit = _POINTS_PER_UNIT.get(match[2].lower() or "px") if match else None
    return float(match[1]) * points_per_unit if match and points_per_unit else None


def _is_invisible(element: HtmlElement, size: _Size) -> bool:
    if any(side is not None and side < _MAX_SPACER_POINTS for side in size):
        return True
    return bool(_INVISIBLE_STYLE.search(element.get("style", "")))


def _is_decoration(image: HtmlElement, url: str, height: float | None) -> bool:
    """Return whether the name or the location of a missing image shows that it is not content."""
    name = url.partition("?")[0].rpartition("/")[2]
    if name.lower().endswith(".svg") or image.xpath("not(ancestor::main) and boolean(//main)"):
        return True
    if (height or 0) >= _MIN_PAGE_HEIGHT:
        return False
    return bool(_DECORATION_URL.search(name)) or _is_navigation(image)


def _is_navigation(element: HtmlElement) -> bool:
    """Return whether `element` is in a site's banner or menu, or is a link to another page."""
    for ancestor in element.iterancestors("a", *_NAVIGATION_TAGS):
        url = ancestor.get("href", "")
        if ancestor.tag != "a" or (url and not _RASTER_URL.search(url)):
            return True
    return False


def _has_text_layer(image: HtmlElement) -> bool:
    """Return whether invisible text follows `image`, as filing agents put after a scanned page."""
    if (image.tail or "").strip():
        return False
    text_nodes = image.xpath(
        "following::node()[self::img or self::text()[normalize-space()]][1]/self::text()"
    )
    if not text_nodes or text_nodes[0].is_tail:
        return False
    layer = text_nodes[0].getparent()
    is_invisible = _ILLEGIBLE_FONT_SIZE.search(" ".join(layer.xpath("@style | ../@style"))) or (
        layer.get("size") == "1" and _WHITE.fullmatch(layer.get("color", ""))
    )
    return bool(is_invisible) and len(layer.text_content().split()) >= _MIN_TEXT_LAYER_WORDS


def _find_scanned_page(page: HtmlElement, images: list[HtmlElement]) -> HtmlElement | None:
    """Return one of `images`, which are missing and have no size, that must be a scanned page."""
    if not images:
        return None
    distinct_count = len({image.get("src") for image in images})
    if count_words(page) < _MIN_DOCUMENT_WORDS_PER_IMAGE * distinct_count:
        return images[0]
    candidates = set(images)
    page_images: list[HtmlElement] = []
    word_count = 0
    for event, element in etree.iterwalk(page, events=("start", "end", "comment")):
        if event != "start":
            word_count += len((element.tail or "").split())
            continue
        if _PAGE_BREAK.search(element.get("style", "")):
            if page_images and word_count < _MIN_PAGE_WORDS:
                break
            page_images, word_count = [], 0
        word_count += len((element.text or "").split())
        if element in candidates:
            page_images.append(element)
    return page_images[0] if page_images and word_count < _MIN_PAGE_WORDS else None


def count_words(page: HtmlElement) -> int:
    """Return the number of words in the text of `page`."""
    return len(" ".join(page.itertext()).split())


def _replace_with_text(element: HtmlElement, text: str) -> None:
    is_placeholder = text in ("", IMAGE_PLACEHOLDER, FRAME_PLACEHOLDER)
    # The parser takes what follows an unclosed `embed` for its content, which stays visible.
    if element.tag == "embed":
        text += element.text or ""
        element.attrib.clear()
    else:
        element.clear(keep_tail=True)
    element.tag = "span" if is_placeholder else "pre"
    element.text = text


def _make_missing_image_error(path: Path, image: HtmlElement) -> InputError:
    name = re.split(r"[?#,]", image.get("src", ""))[0].rpartition("/")[2][-80:]
    return InputError(
        f"{path} has a large image, {name!r}, that is not in its directory: save the page with "
        'its images ("Webpage, Complete"), or print it to PDF'
    )
