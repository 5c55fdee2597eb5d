"""The text, path and image objects of a page, in paint order."""

import ctypes
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import compress, pairwise, repeat
from typing import NamedTuple

from pypdfium2 import PdfMatrix, raw

from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.ocr.images import is_large_image
from contract_eval.data.readers.pdf import bindings
from contract_eval.data.readers.pdf.bindings import Handle, OutputBuffer, to_pointer
from contract_eval.data.readers.pdf.geometry import get_rotation_matrix, transform_box

Color = list[int]  # red, green and blue from 0 to 255, or empty if unknown
WHITE = [255, 255, 255]
BLACK = [0, 0, 0]

_TEXT_TYPE = raw.FPDF_PAGEOBJ_TEXT
_IMAGE_TYPE = raw.FPDF_PAGEOBJ_IMAGE
_FORM_TYPE = raw.FPDF_PAGEOBJ_FORM  # a form XObject, which is a nested group of objects
_NON_TEXT_MODE = re.compile(b"%c" % bindings.NON_TEXT_MODE)
_INVISIBLE_MODE = raw.FPDF_TEXTRENDERMODE_INVISIBLE
_MIN_WHITE_LEVEL = 250

# If a page has an object for nearly every character, its objects are sampled with this stride,
# which still reaches every word of this length.
_SAMPLING_STRIDE = 6
_MIN_CHARACTERS_PER_OBJECT = 2

_MAX_DECORATION_PATHS = 100  # more may be the outlines of glyphs, which a text layer transcribes
_MIN_OVERPRINT_WIDTH = 12  # points; PDFium removes the copy of a short text by itself
_MAX_OVERPRINT_OFFSET = 2  # points


class PageObject(NamedTuple):
    """A text, path or image object.

    Attributes:
        box: Its bounds in display space.
        address: Its memory address, which is valid while the page is loaded.
        z_index: Its index in paint order. A higher index is painted on top.
        color: Its fill color.
    """

    box: BoundingBox
    address: int
    z_index: int
    color: Color

    @property
    def handle(self) -> Handle:
        """The typed pointer that the `pypdfium2.raw` functions take."""
        return ctypes.cast(self.address, raw.FPDF_PAGEOBJECT)


class _UnpaintedGroup(NamedTuple):
    """Sibling text objects of which some are white or transparent, and most if `is_layer`."""

    addresses: list[int]
    matrix: PdfMatrix | None
    is_layer: bool


class PageGraphics:
    """The objects of a page, including those nested in form XObjects.

    Attributes:
        page: The loaded page.
        addresses: The address of every object, indexed by z-index.
        first_text_z_index: The lowest z-index of a text object, or infinity if there is none.
        paths: The objects that are neither text nor images.
        images: The image objects.
        unpainted_text_objects: The text objects that are white or transparent, unless they are an
            OCR text layer.
        has_overprinted_text: Whether two text objects in one line may be copies of each other.
    """

    def __init__(self, page: Handle, text: str) -> None:
        """Collect the objects of `page`, whose extracted text is `text`."""
        self.page = page
        self.addresses: list[int] = []
        self.first_text_z_index = math.inf
        self.paths: list[PageObject] = []
        self.images: list[PageObject] = []
        self.unpainted_text_objects: list[PageObject] = []
        self.has_overprinted_text = False
        self._unpainted_groups: list[_UnpaintedGroup] = []
        self._character_count = len(text)
        self._line_count = text.count("\n") + 1
        self._text_object_count = 0
        self._rgba = OutputBuffer("I", 4)
        self._edges = OutputBuffer("f", 4)
        self._add_objects(_list_page_objects(page), get_rotation_matrix(page))
        self._read_unpainted_text()

    def is_transparent(self, text_address: int) -> bool:
        """Return whether the text object at `text_address` draws nothing."""
        if bindings.get_render_mode(text_address) == _INVISIBLE_MODE:
            return True
        return self._get_rgba(text_address)[3:] == [0]

    @contextmanager
    def hide_text(self) -> Iterator[None]:
        """Exclude the text objects from rendering inside the context."""
        text_addresses = [
            address for address in self.addresses if bindings.get_object_type(address) == _TEXT_TYPE
        ]
        for address in text_addresses:
            bindings.set_is_active(address, False)
        try:
            yield
        finally:
            for address in text_addresses:
                bindings.set_is_active(address, True)

    def _add_objects(self, addresses: list[int], matrix: PdfMatrix | None) -> None:
        """Append sibling objects, whose coordinates `matrix` transforms to display space."""
        modes = bytes(map(bindings.get_render_mode, addresses))
        other_indexes = [match.start() for match in _NON_TEXT_MODE.finditer(modes)]
        text_addresses = addresses.copy()
        for index in reversed(other_indexes):
            del text_addresses[index]
        if text_addresses:
            z_index = len(self.addresses) + addresses.index(text_addresses[0])
            self.first_text_z_index = min(self.first_text_z_index, z_index)
            self._inspect_text(text_addresses, _NON_TEXT_MODE.sub(b"", modes), matrix)
        start = 0
        # Text objects are most of a page, so they are appended in bulk.
        for index in other_indexes:
            self.addresses += addresses[start : index + 1]
            start = index + 1
            object_type = bindings.get_object_type(addresses[index])
            if object_type == _FORM_TYPE:
                self._add_form_objects(addresses[index], matrix)
            else:
                objects = self.images if object_type == _IMAGE_TYPE else self.paths
                objects.append(self._read_object(len(self.addresses) - 1, matrix))
        self.addresses += addresses[start:]

    def _add_form_objects(self, form_address: int, parent_matrix: PdfMatrix | None) -> None:
        form = ctypes.cast(form_address, raw.FPDF_PAGEOBJECT)
        form_matrix = raw.FS_MATRIX()
        raw.FPDFPageObj_GetMatrix(form, form_matrix)
        matrix = PdfMatrix.from_raw(form_matrix).multiply(parent_matrix or PdfMatrix())
        self._add_objects(_list_form_objects(form_address), matrix)

    def _inspect_text(self, addresses: list[int], modes: bytes, matrix: PdfMatrix | None) -> None:
        """Record whether text siblings with render `modes` are unpainted or overprinted."""
        is_dense = len(addresses) * _MIN_CHARACTERS_PER_OBJECT > self._character_count
        stride = _SAMPLING_STRIDE if is_dense else 1
        sample = addresses[::stride]
        invisible_count = modes[::stride].count(_INVISIBLE_MODE)
        if invisible_count or self._has_blank_fill(sample):
            is_layer = invisible_count > len(sample) / 2
            self._unpainted_groups.append(_UnpaintedGroup(addresses, matrix, is_layer))
        self._text_object_count += len(addresses)
        if not is_dense and len(addresses) > 1 and self._text_object_count > self._line_count:
            bounds = self._edges.iter_outputs(bindings.get_bounds, addresses)
            self.has_overprinted_text = self.has_overprinted_text or _has_coincident_bounds(bounds)

    def _read_unpainted_text(self) -> None:
        has_page_image = len(self.paths) > _MAX_DECORATION_PATHS or any(
            is_large_image(image.box.width, image.box.height) for image in self.images
        )
        for addresses, matrix, is_layer in self._unpainted_groups:
            if is_layer and has_page_image:
                continue
            unpainted_addresses = {
                address
                for address in addresses
                if self._has_blank_fill([address]) or self.is_transparent(address)
            }
            self.unpainted_text_objects += [
                self._read_object(z_index, matrix)
                for z_index, address in enumerate(self.addresses)
                if address in unpainted_addresses
            ]

    def _has_blank_fill(self, addresses: list[int]) -> bool:
        """Return whether any of the objects has a white or a transparent fill."""
        colors = filter(None, self._rgba.iter_outputs(bindings.get_fill_color, addresses))
        return any(
            True
            for red, green, blue, alpha in colors
            if not alpha or (red >= _MIN_WHITE_LEVEL and min(green, blue) >= _MIN_WHITE_LEVEL)
        )

    def _read_object(self, z_index: int, matrix: PdfMatrix | None) -> PageObject:
        address = self.addresses[z_index]
        bindings.get_bounds(to_pointer(address), *self._edges.pointers)
        box = transform_box(matrix, *self._edges.read())
        return PageObject(box, address, z_index, self._get_rgba(address)[:3])

    def _get_rgba(self, address: int) -> list[int]:
        has_color = bindings.get_fill_color(to_pointer(address), *self._rgba.pointers)
        return self._rgba.read() if has_color else []


def count_objects(page: Handle) -> int:
    """Return the number of objects of `page`, including those nested in form XObjects."""
    object_count = 0
    level = _list_page_objects(page)
    while level:
        object_count += len(level)
        forms = compress(level, map(_FORM_TYPE.__eq__, map(bindings.get_object_type, level)))
        level = [address for form in forms for address in _list_form_objects(form)]
    return object_count


def _list_page_objects(page: Handle) -> list[int]:
    indexes = range(raw.FPDFPage_CountObjects(page))
    return list(map(bindings.get_page_object, repeat(ctypes.byref(page.contents)), indexes))


def _list_form_objects(form_address: int) -> list[int]:
    indexes = range(raw.FPDFFormObj_CountObjects(ctypes.cast(form_address, raw.FPDF_PAGEOBJECT)))
    return list(map(bindings.get_form_object, repeat(form_address), indexes))


def _has_coincident_bounds(bounds: Iterable[list[float]]) -> bool:
    """Return whether two of `bounds` have the same width, and nearly the same position."""
    keys = [
        (int(10 * (right - left) + 0.5), bottom, left)
        for left, bottom, right, _ in bounds
        if right - left > _MIN_OVERPRINT_WIDTH
    ]
    keys.sort()
    return any(
        math.dist(key, previous) < _MAX_OVERPRINT_OFFSET
        for previous, key in pairwise(keys)
        if key[0] == previous[0]
    )
