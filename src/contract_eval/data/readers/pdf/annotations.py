"""Conversion of a page's annotations (form fields, free text and strikeouts) to overlays."""

import ctypes
from collections.abc import Iterator

from pypdfium2 import PdfMatrix, raw

from contract_eval.data.readers.glyphs import CHECKED_BOX, UNCHECKED_BOX
from contract_eval.data.readers.layout.boxes import BoundingBox, PositionedText
from contract_eval.data.readers.pdf.bindings import Handle
from contract_eval.data.readers.pdf.geometry import get_rotation_matrix, transform_box
from contract_eval.data.readers.pdf.overlays import Overlays

_INVISIBLE_FLAGS = raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW
_CHECKABLE_FIELD_TYPES = (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON)
_FREE_TEXT_SUBTYPES = (raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_CARET)
_LINE_SUBTYPES = (raw.FPDF_ANNOT_LINE, raw.FPDF_ANNOT_POLYLINE, raw.FPDF_ANNOT_POLYGON)
# Links, comments and emphasis are not terms of the contract.
_IGNORED_SUBTYPES = (
    raw.FPDF_ANNOT_LINK,
    raw.FPDF_ANNOT_POPUP,
    raw.FPDF_ANNOT_TEXT,
    raw.FPDF_ANNOT_HIGHLIGHT,
    raw.FPDF_ANNOT_UNDERLINE,
    raw.FPDF_ANNOT_SQUIGGLY,
)

# Keys of an annotation dictionary, from the PDF specification.
_CONTENTS_KEY = b"Contents"
_APPEARANCE_KEY = b"AP"
_APPEARANCE_STATE_KEY = b"AS"
_VALUE_KEY = b"V"


class FileAttachmentError(Exception):
    """The page has a file attachment annotation."""


def extract_annotations(page: Handle, form: Handle, overlays: Overlays) -> bool:
    """Add the annotations that can be interpreted to `overlays`, and hide them on the page.

    Args:
        page: The loaded page.
        form: The document's form environment, or None.
        overlays: The page's overlays, which are modified.

    Returns:
        Whether a visible annotation remains, so that the page must be flattened to read it.

    Raises:
        FileAttachmentError: A visible annotation is an attached file.
    """
    needs_flattening = False
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        try:
            is_invisible = raw.FPDFAnnot_GetFlags(annotation) & _INVISIBLE_FLAGS
            if is_invisible or _convert_annotation(annotation, page, form, overlays):
                raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
            else:
                needs_flattening = True
        finally:
            raw.FPDFPage_CloseAnnot(annotation)
    return needs_flattening


def _convert_annotation(annotation: Handle, page: Handle, form: Handle, overlays: Overlays) -> bool:
    """Add `annotation` to `overlays`. Return False if its appearance must be flattened."""
    subtype = raw.FPDFAnnot_GetSubtype(annotation)
    if subtype == raw.FPDF_ANNOT_FILEATTACHMENT:
        raise FileAttachmentError
    if subtype in _IGNORED_SUBTYPES:
        return True
    if subtype in _LINE_SUBTYPES and not raw.FPDFAnnot_HasKey(annotation, _APPEARANCE_KEY):
        return True  # flattening would draw nothing
    rotation = get_rotation_matrix(page)
    box = _get_annotation_box(annotation, rotation)
    if subtype == raw.FPDF_ANNOT_STRIKEOUT:
        line_boxes = list(_iter_quad_boxes(annotation, rotation)) or [box]
        overlays.strikeouts += [
            line_box._replace(bottom=line_box.center_y, top=line_box.center_y)
            for line_box in line_boxes
        ]
        return True

    text = ""
    if subtype in _FREE_TEXT_SUBTYPES:
        text = _get_string_value(annotation, _CONTENTS_KEY)
    elif subtype == raw.FPDF_ANNOT_WIDGET:
        text = _get_widget_text(annotation, form)
        if not text:
            overlays.form_field_boxes.append(box)
    if text:
        overlays.values.append(PositionedText(box, text))
    return bool(text)


def _get_widget_text(widget: Handle, form: Handle) -> str:
    """Return the value of a form field, or "" if it must be read from the field's appearance."""
    if state := _get_string_value(widget, _APPEARANCE_STATE_KEY):
        return UNCHECKED_BOX if state == "Off" else CHECKED_BOX
    if form and raw.FPDFAnnot_GetFormFieldType(form, widget) in _CHECKABLE_FIELD_TYPES:
        return CHECKED_BOX if raw.FPDFAnnot_IsChecked(form, widget) else UNCHECKED_BOX
    if raw.FPDFAnnot_HasKey(widget, _APPEARANCE_KEY):
        return ""
    return _get_string_value(widget, _VALUE_KEY)


def _get_annotation_box(annotation: Handle, rotation: PdfMatrix | None) -> BoundingBox:
    rect = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, rect)
    left, right = sorted([rect.left, rect.right])
    bottom, top = sorted([rect.bottom, rect.top])
    return transform_box(rotation, left, bottom, right, top)


def _iter_quad_boxes(annotation: Handle, rotation: PdfMatrix | None) -> Iterator[BoundingBox]:
    """Yield the box of each line of text that a markup annotation covers."""
    for index in range(raw.FPDFAnnot_CountAttachmentPoints(annotation)):
        quad = raw.FS_QUADPOINTSF()
        raw.FPDFAnnot_GetAttachmentPoints(annotation, index, quad)
        x_values = (quad.x1, quad.x2, quad.x3, quad.x4)
        y_values = (quad.y1, quad.y2, quad.y3, quad.y4)
        yield transform_box(rotation, min(x_values), min(y_values), max(x_values), max(y_values))


def _get_string_value(annotation: Handle, key: bytes) -> str:
    """Return the string at `key` with its whitespace collapsed, or "" if there is none."""
    byte_count = raw.FPDFAnnot_GetStringValue(annotation, key, None, 0)
    buffer = (ctypes.c_ushort * (byte_count // 2 + 1))()
    raw.FPDFAnnot_GetStringValue(annotation, key, buffer, byte_count)
    return " ".join(bytes(buffer).decode("utf-16-le", "ignore").rstrip("\0").split())
