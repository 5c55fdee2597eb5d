"""Content that changes how a page's text reads: values, checkboxes, strikeouts and masks."""

from collections import defaultdict
from ctypes import c_float, c_int, c_uint
from dataclasses import dataclass, field
from functools import reduce

from pypdfium2 import raw

from contract_eval.data.readers.glyphs import CHECKED_BOX, UNCHECKED_BOX
from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText
from contract_eval.data.readers.ocr.images import is_large_image
from contract_eval.data.readers.pdf.bindings import Handle
from contract_eval.data.readers.pdf.characters import PageCharacters
from contract_eval.data.readers.pdf.page_objects import (
    BLACK,
    WHITE,
    Color,
    PageGraphics,
    PageObject,
)
from contract_eval.data.readers.pdf.rendering import render_region

_MAX_INSPECTED_PATHS = 2000  # a page with more is an illustration
_MAX_LINE_THICKNESS = 3.0  # points; a thicker path is a shape
_MAX_RECTANGLE_SEGMENTS = 5  # a move and four sides
# The fraction of the pixels behind a text that may be other than white while it is still invisible.
_MAX_NONWHITE_RATIO_BEHIND_WHITE = 0.4  # a signature may cross a signing service's white tag
_MAX_NONWHITE_RATIO_BEHIND_TRANSPARENT = 0.15  # more may be the outlines of the same words

_STROKED_MODES = (raw.FPDF_TEXTRENDERMODE_STROKE, raw.FPDF_TEXTRENDERMODE_FILL_STROKE)

# Sizes in points. A checkbox is about square, and a check mark may be smaller than a checkbox.
_MIN_CHECK_MARK_SIDE = 2
_MIN_CHECKBOX_SIDE = 5.0
_MAX_CHECKBOX_SIDE = 22.0
_MAX_CHECKBOX_SIDE_DIFFERENCE = 1.5
_MIN_OUTLINE_SEGMENTS = 5
# An outline inside a checkbox is a second border from this fraction of its area, and else a mark.
_MIN_BORDER_AREA_RATIO = 0.7


@dataclass
class Overlays:
    """The overlays of one page. It is false if there are none but `images`.

    Attributes:
        values: Form values, free text annotations and checkbox states to insert.
        images: The text that OCR read in parts of the page, and a placeholder for each small image.
        strikeouts: Horizontal lines that may strike out text.
        masks: Opaque rectangles, each of which hides the text with a lower z-index.
        invisible_text_objects: Text that is transparent, or white on a white background.
        form_field_boxes: The form fields whose values were flattened into the page's content.
        first_flattened_z_index: The z-index from which objects come from flattened annotations.
    """

    values: list[PositionedText] = field(default_factory=list)
    images: list[PositionedText] = field(default_factory=list)
    strikeouts: list[BoundingBox] = field(default_factory=list)
    masks: list[PageObject] = field(default_factory=list)
    invisible_text_objects: list[PageObject] = field(default_factory=list)
    form_field_boxes: list[BoundingBox] = field(default_factory=list)
    first_flattened_z_index: int = 0

    def __bool__(self) -> bool:
        """Return whether there is any overlay to apply, other than `images`."""
        return bool(
            self.values
            or self.strikeouts
            or self.masks
            or self.invisible_text_objects
            or self.form_field_boxes
        )

    def add_graphics(self, graphics: PageGraphics, characters: PageCharacters) -> None:
        """Add the overlays that the objects in `graphics` form over `characters`."""
        if graphics.unpainted_text_objects:
            with graphics.hide_text():
                self.invisible_text_objects += [
                    text_object
                    for text_object in graphics.unpainted_text_objects
                    if _is_invisible(text_object, graphics)
                ]
        paths = graphics.paths[:_MAX_INSPECTED_PATHS]
        if not paths:
            return
        lines = []
        for path in paths:
            if path.box.height <= _MAX_LINE_THICKNESS < path.box.width:
                lines.append(path.box)
            elif _is_mask_candidate(path, graphics) and characters.count_intersecting(path.box):
                self._add_mask(path, graphics)
        self.strikeouts += _find_strikeouts(lines, characters)
        self.values += _find_checkboxes(paths, characters)

    def _add_mask(self, rectangle: PageObject, graphics: PageGraphics) -> None:
        if rectangle.color == BLACK and render_region(graphics.page, rectangle.box).is_uniform:
            # Black text painted over it is hidden too, so it counts as the topmost object.
            rectangle = rectangle._replace(z_index=len(graphics.addresses))
        if rectangle.z_index > graphics.first_text_z_index:
            self.masks.append(rectangle)


def _is_invisible(text_object: PageObject, graphics: PageGraphics) -> bool:
    """Return whether a white or transparent text neither shows nor transcribes an image."""
    box = text_object.box
    if not box.area:  # a space
        return False
    is_transparent = graphics.is_transparent(text_object.address)
    images = [image for image in graphics.images if image.box.contains_center(box)]
    if any(
        is_large_image(image.box.width, image.box.height)
        and (is_transparent or image.z_index > text_object.z_index)
        for image in images
    ):
        return False  # an OCR text layer
    if _has_visible_stroke(text_object):
        return False
    paths = (path for path in graphics.paths if path.box.contains_center(box))
    if not images and all(_get_fill(path) == WHITE for path in paths):
        return True
    nonwhite_ratio = render_region(graphics.page, box.pad(1), scale=2).nonwhite_ratio
    if is_transparent:
        return nonwhite_ratio <= _MAX_NONWHITE_RATIO_BEHIND_TRANSPARENT
    return nonwhite_ratio <= _MAX_NONWHITE_RATIO_BEHIND_WHITE


def _has_visible_stroke(text_object: PageObject) -> bool:
    if raw.FPDFTextObj_GetTextRenderMode(text_object.handle) not in _STROKED_MODES:
        return False
    channels = [c_uint() for _ in range(4)]
    raw.FPDFPageObj_GetStrokeColor(text_object.handle, *channels)
    return [channel.value for channel in channels[:3]] != WHITE


def _find_strikeouts(lines: list[BoundingBox], characters: PageCharacters) -> list[BoundingBox]:
    """Return the horizontal `lines` that pass through text."""
    lines_by_y = defaultdict(list)
    for line in lines:
        lines_by_y[line.center_y].append(line)
    # Each count scans the whole page, so the segments of a table's border are first tested at once.
    clear_ys = {
        y
        for y, segments in lines_by_y.items()
        if len(segments) > 1
        and not _count_crossed(reduce(BoundingBox.merge, segments), y, characters)
    }
    return [
        line
        for line in lines
        if line.center_y not in clear_ys and _is_through_text(line, characters)
    ]


def _count_crossed(line: BoundingBox, y: float, characters: PageCharacters) -> int:
    """Return the number of characters at height `y` between the ends of `line`."""
    return characters.count_intersecting(BoundingBox(line.left, y - 0.1, line.right, y))


def _is_through_text(line: BoundingBox, characters: PageCharacters) -> bool:
    """Return whether `line` crosses most characters within 4 points above it.

    An underline crosses only the few that have descenders.
    """
    center_y = line.center_y
    crossed_count = _count_crossed(line, center_y, characters)
    if crossed_count <= 0:
        return False
    return crossed_count > characters.count_intersecting(line._replace(top=center_y + 4)) / 2


def _get_fill(path: PageObject) -> Color | None:
    """Return the fill color of `path`, or None if it is only stroked."""
    fill_mode = c_int()
    is_stroked = c_int()
    raw.FPDFPath_GetDrawMode(path.handle, fill_mode, is_stroked)
    return path.color if fill_mode.value else None


def _is_mask_candidate(path: PageObject, graphics: PageGraphics) -> bool:
    """Return whether `path` is a solid, unclipped rectangle: black, or white and over some text."""
    is_above_text = path.z_index > graphics.first_text_z_index
    has_mask_color = path.color == BLACK or (path.color == WHITE and is_above_text)
    if not has_mask_color or min(path.box.width, path.box.height) <= _MAX_LINE_THICKNESS:
        return False
    handle = path.handle
    return bool(
        _get_fill(path)
        and raw.FPDFPath_CountSegments(handle) <= _MAX_RECTANGLE_SEGMENTS
        and not raw.FPDFPageObj_HasTransparency(handle)
        and not _is_clipped(handle)
    )


def _is_clipped(path: Handle) -> bool:
    """Return whether a clipping path may hide some of `path`.

    A page that was stamped onto another is clipped to the page's rectangle, which hides nothing.
    """
    clip = raw.FPDFPageObj_GetClipPath(path)
    edges = [c_float() for _ in range(4)]
    raw.FPDFPageObj_GetBounds(path, *edges)
    path_box = BoundingBox(*(edge.value for edge in edges))
    for clip_index in range(raw.FPDFClipPath_CountPaths(clip)):
        clip_box = _get_clip_rectangle(clip, clip_index)
        if clip_box is None or not clip_box.contains(path_box):
            return True
    return False


def _get_clip_rectangle(clip: Handle, clip_index: int) -> BoundingBox | None:
    """Return a clipping path's bounds plus a 1-point margin, or None if it is not a rectangle."""
    segment_count = raw.FPDFClipPath_CountPathSegments(clip, clip_index)
    if not 0 < segment_count <= _MAX_RECTANGLE_SEGMENTS:
        return None
    x = c_float()
    y = c_float()
    corners = []
    for segment_index in range(segment_count):
        segment = raw.FPDFClipPath_GetPathSegment(clip, clip_index, segment_index)
        raw.FPDFPathSegment_GetPoint(segment, x, y)
        corners.append(BoundingBox(x.value - 1, y.value - 1, x.value + 1, y.value + 1))
    return reduce(BoundingBox.merge, corners)


def _find_checkboxes(paths: list[PageObject], characters: PageCharacters) -> list[PositionedText]:
    """Return small squares and circles as checkboxes, provided that at least one has a mark."""
    is_checked_by_box: dict[BoundingBox, bool] = {}
    for path in paths:
        box = path.box
        if not (
            _MIN_CHECK_MARK_SIDE < box.height <= _MAX_CHECKBOX_SIDE
            and _MIN_CHECK_MARK_SIDE < box.width <= _MAX_CHECKBOX_SIDE
        ):
            continue
        is_outline = raw.FPDFPath_CountSegments(path.handle) >= _MIN_OUTLINE_SEGMENTS
        checkbox = next((other for other in is_checked_by_box if other.contains_center(box)), None)
        if checkbox is not None:
            min_border_area = _MIN_BORDER_AREA_RATIO * checkbox.width * checkbox.height
            if box.width * box.height < min_border_area or not is_outline:
                is_checked_by_box[checkbox] = True
        elif is_outline and _has_checkbox_shape(box):
            is_checked_by_box[box] = False
    checkboxes = [
        PositionedText(box, CHECKED_BOX if is_checked else UNCHECKED_BOX)
        for box, is_checked in is_checked_by_box.items()
        if not characters.count_intersecting(box)
    ]
    return checkboxes if any(text == CHECKED_BOX for _, text in checkboxes) else []


def _has_checkbox_shape(box: BoundingBox) -> bool:
    return (
        box.width >= _MIN_CHECKBOX_SIDE
        and abs(box.width - box.height) < _MAX_CHECKBOX_SIDE_DIFFERENCE
    )
