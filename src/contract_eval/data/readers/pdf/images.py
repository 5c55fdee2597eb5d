"""Classification of a page's images as scans, pictures of text, backgrounds and small images."""

from ctypes import c_uint
from enum import Enum, auto
from typing import NamedTuple

from pypdfium2 import raw

from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.ocr.images import is_large_image
from contract_eval.data.readers.pdf.characters import PageCharacters
from contract_eval.data.readers.pdf.geometry import get_page_box
from contract_eval.data.readers.pdf.page_objects import PageGraphics, PageObject
from contract_eval.data.readers.pdf.rendering import has_lines_of_text

_MIN_IMAGE_SIDE = 5  # points; a thinner image is a rule or a spacer
_MIN_IMAGE_PIXELS = 8  # on each side; an image with fewer is a fill color or a gradient
_MAX_TILE_SLACK_RATIO = 1.05  # of the area around two tiles of one image, to their own areas
_MIN_SCAN_AREA_RATIO = 1 / 2  # of the page

# Counts of the characters over an image. A stamp, such as a page number or an e-signature envelope
# id, has few. A body of text has so many that the image is its background or its scan.
_MAX_STAMP_CHARACTERS = 200
_MIN_BODY_CHARACTERS = 1500
_LAYER_SAMPLE_SIZE = 20  # characters that are checked for being an OCR text layer

# A page's words are outlines or bitmaps if it has this many objects of the size of a glyph.
_MIN_GLYPH_OBJECTS = 100
_MAX_GLYPH_HEIGHT = 24  # points
_MIN_OUTLINE_SEGMENTS = 9  # more than a rectangle or a line has


class ImageRole(Enum):
    """What an image contributes to the text of its page."""

    SMALL = auto()  # a logo or a signature, which leaves a placeholder
    NEEDS_OCR = auto()
    TRANSCRIBED = auto()  # a scan that has an OCR text layer
    BACKGROUND = auto()  # a letterhead, a watermark or a shading


class ImageRegion(NamedTuple):
    """The area of one image, or of all the tiles that it is stored in."""

    box: BoundingBox
    role: ImageRole


def classify_images(graphics: PageGraphics, characters: PageCharacters) -> list[ImageRegion]:
    """Return the visible images of a page, except those that are part of a larger one."""
    regions: list[ImageRegion] = []
    for image in sorted(_merge_tiles(graphics), key=lambda image: -image.box.area):
        box = image.box
        is_covered = any(
            region.role is not ImageRole.BACKGROUND and region.box.pad(2).contains(box)
            for region in regions
        )
        if not is_covered and min(box.width, box.height) >= _MIN_IMAGE_SIDE:
            regions.append(ImageRegion(box, _classify_image(image, graphics, characters)))
    return regions


def is_scanned_page(
    regions: list[ImageRegion], graphics: PageGraphics, characters: PageCharacters
) -> bool:
    """Return whether a page's words are mostly images or outlines, so that all of it needs OCR."""
    character_count = len(characters.text.strip())
    for box, role in regions:
        if role is ImageRole.NEEDS_OCR and (
            box.area > _MIN_SCAN_AREA_RATIO * get_page_box(graphics.page).area
            and character_count - characters.count_intersecting(box) < _MAX_STAMP_CHARACTERS
        ):
            return True
    if any(role is ImageRole.TRANSCRIBED for _, role in regions):
        return False
    return _has_drawn_glyphs(graphics, character_count)


def _has_drawn_glyphs(graphics: PageGraphics, character_count: int) -> bool:
    if not character_count:
        return len(graphics.paths) + len(graphics.images) > _MIN_GLYPH_OBJECTS
    min_count = max(character_count, _MIN_GLYPH_OBJECTS)
    if len(graphics.paths) + len(graphics.images) <= min_count:
        return False
    glyph_count = sum(image.box.height < _MAX_GLYPH_HEIGHT for image in graphics.images) + sum(
        path.box.height < _MAX_GLYPH_HEIGHT
        and raw.FPDFPath_CountSegments(path.handle) >= _MIN_OUTLINE_SEGMENTS
        for path in graphics.paths
    )
    return bool(glyph_count > min_count)


def _merge_tiles(graphics: PageGraphics) -> list[PageObject]:
    """Return the images, cropped to the page, with consecutive ones that abut merged into one."""
    if not graphics.images:
        return []
    page_box = get_page_box(graphics.page)
    merged_images: list[PageObject] = []
    for image in graphics.images:
        box = image.box.intersect(page_box)
        if box is None:
            continue
        while merged_images and _are_tiles(merged_images[-1].box, box):
            box = box.merge(merged_images.pop().box)
        merged_images.append(image._replace(box=box))
    return merged_images


def _are_tiles(box: BoundingBox, other: BoundingBox) -> bool:
    overlap = box.intersect(other)
    if overlap and overlap.area > min(box.area, other.area) / 2:
        return False
    is_touching = box.pad(1).intersect(other) is not None
    return is_touching and box.merge(other).area <= _MAX_TILE_SLACK_RATIO * (box.area + other.area)


def _classify_image(
    image: PageObject, graphics: PageGraphics, characters: PageCharacters
) -> ImageRole:
    box = image.box
    character_count = characters.count_intersecting(box.pad(-2))
    if character_count and _is_fill(image):
        return ImageRole.BACKGROUND
    if not is_large_image(box.width, box.height):
        return ImageRole.SMALL
    if not character_count:
        return ImageRole.NEEDS_OCR
    is_stamp = character_count < _MAX_STAMP_CHARACTERS
    if _has_text_layer(image, graphics, characters):
        is_incomplete = is_stamp and _has_printed_text(box, graphics)
        return ImageRole.NEEDS_OCR if is_incomplete else ImageRole.TRANSCRIBED
    if is_stamp or (character_count < _MIN_BODY_CHARACTERS and _has_printed_text(box, graphics)):
        return ImageRole.NEEDS_OCR
    return ImageRole.BACKGROUND


def _is_fill(image: PageObject) -> bool:
    width, height = c_uint(), c_uint()
    raw.FPDFImageObj_GetImagePixelSize(image.handle, width, height)
    return min(width.value, height.value) < _MIN_IMAGE_PIXELS


def _has_text_layer(image: PageObject, graphics: PageGraphics, characters: PageCharacters) -> bool:
    """Return whether `image` has text that is transparent or painted under it."""
    covered_addresses = graphics.addresses[: image.z_index]
    character_count = len(characters.text)
    for index in range(0, character_count, character_count // _LAYER_SAMPLE_SIZE + 1):
        address = characters.get_object_address(index)
        if (
            address
            and image.box.contains_center(characters.get_box(index))
            and (graphics.is_transparent(address) or address in covered_addresses)
        ):
            return True
    return False


def _has_printed_text(box: BoundingBox, graphics: PageGraphics) -> bool:
    with graphics.hide_text():
        return has_lines_of_text(graphics.page, box)
