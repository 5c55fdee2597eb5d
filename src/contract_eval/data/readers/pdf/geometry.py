"""Conversion between a page's own coordinates and display space, which is after its rotation."""

from pypdfium2 import PdfMatrix, raw

from contract_eval.data.readers.layout.boxes import BoundingBox
from contract_eval.data.readers.pdf.bindings import Handle

# The (a, b, c, d) coefficients of a rotation, indexed by clockwise quarter turns.
_ROTATION_COEFFICIENTS = ((1, 0, 0, 1), (0, -1, 1, 0), (-1, 0, 0, -1), (0, 1, -1, 0))


def get_rotation_matrix(page: Handle) -> PdfMatrix | None:
    """Return the transform from the space of `page` to display space, or None for the identity."""
    quarter_turns = raw.FPDFPage_GetRotation(page)
    return PdfMatrix(*_ROTATION_COEFFICIENTS[quarter_turns]) if quarter_turns else None


def get_page_box(page: Handle) -> BoundingBox:
    """Return the visible area of `page`, in display space."""
    rect = raw.FS_RECTF()
    raw.FPDF_GetPageBoundingBox(page, rect)
    return transform_box(get_rotation_matrix(page), rect.left, rect.bottom, rect.right, rect.top)


def transform_box(matrix: PdfMatrix | None, *edges: float) -> BoundingBox:
    """Return the box with `edges` (left, bottom, right, top), transformed by any `matrix`."""
    if matrix is None:
        return BoundingBox._make(edges)
    if matrix.b or matrix.c or matrix.a < 0 or matrix.d < 0:
        return BoundingBox._make(matrix.on_rect(*edges))
    # A translation or a scaling preserves the order of the edges, so two corners are enough.
    left, bottom, right, top = edges
    return BoundingBox._make(matrix.on_point(left, bottom) + matrix.on_point(right, top))


def invert_rotation(rotation: PdfMatrix | None, box: BoundingBox) -> BoundingBox:
    """Convert `box` from display space to the space of a page whose matrix is `rotation`."""
    if rotation is None:
        return box
    transpose = PdfMatrix(rotation.a, rotation.c, rotation.b, rotation.d)
    return transform_box(transpose, *box)
