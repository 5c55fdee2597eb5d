"""Fast bindings of the PDFium functions that are called for each object or character.

They use integer addresses and untyped pointers, because creating a typed pointer costs more than
the call.
"""

import ctypes
from array import array
from collections.abc import Callable, Iterable, Iterator
from ctypes import c_float, c_int, c_ubyte, c_ulong, c_void_p
from typing import Any

from pypdfium2 import raw

Handle = Any  # a typed ctypes pointer to a PDFium object


def _bind_untyped(function: Any, result_type: Any, *argument_types: Any) -> Any:
    prototype = ctypes.PYFUNCTYPE(result_type, *argument_types)
    return prototype(ctypes.cast(function, c_void_p).value or 0)


get_form_object = _bind_untyped(raw.FPDFFormObj_GetObject, c_void_p, c_void_p, c_ulong)
get_object_type = _bind_untyped(raw.FPDFPageObj_GetType, c_int, c_void_p)
# The result fits in a byte, and is `NON_TEXT_MODE` for an object of another type.
get_render_mode = _bind_untyped(raw.FPDFTextObj_GetTextRenderMode, c_ubyte, c_void_p)
NON_TEXT_MODE = c_ubyte(raw.FPDF_TEXTRENDERMODE_UNKNOWN).value
set_is_active = _bind_untyped(raw.FPDFPageObj_SetIsActive, c_int, c_void_p, c_int)

# These declare no argument types, because the conversion of several arguments costs more than the
# call. Pass a pointer from `to_pointer` or `byref`: an integer would be truncated to a C `int`.
to_pointer = c_void_p.from_param
get_page_object = _bind_untyped(raw.FPDFPage_GetObject, c_void_p)  # takes a page and an index
# Each of these takes an object and four output pointers.
get_fill_color = _bind_untyped(raw.FPDFPageObj_GetFillColor, c_int)
get_bounds = _bind_untyped(raw.FPDFPageObj_GetBounds, c_int)
# Each of these takes a text page, a character index and any output pointers.
get_text_object = _bind_untyped(raw.FPDFText_GetTextObject, c_void_p)
get_loose_box = _bind_untyped(raw.FPDFText_GetLooseCharBox, c_int)
get_origin = _bind_untyped(raw.FPDFText_GetCharOrigin, c_int)
get_angle = _bind_untyped(raw.FPDFText_GetCharAngle, c_float)
has_mapping_error = _bind_untyped(raw.FPDFText_HasUnicodeMapError, c_int)


class OutputBuffer:
    """Consecutive output parameters of one type, reused to avoid an allocation per call.

    Attributes:
        pointers: The pointer to each item.
        read: Returns the values of the items.
    """

    def __init__(self, type_code: str, item_count: int) -> None:
        """Allocate `item_count` items, whose `type_code` is that of the `array` module."""
        items = array(type_code, [0] * item_count)
        start, _ = items.buffer_info()
        addresses = range(start, start + item_count * items.itemsize, items.itemsize)
        self.pointers = tuple(map(to_pointer, addresses))
        self.read: Callable[[], list[Any]] = items.tolist  # also keeps `items` allocated

    def iter_outputs(self, function: Any, addresses: Iterable[int]) -> Iterator[list[Any]]:
        """Yield the four outputs of `function` for each object, or [] if the call fails."""
        first, second, third, fourth = self.pointers
        read = self.read
        for pointer in map(to_pointer, addresses):
            yield read() if function(pointer, first, second, third, fourth) else []
