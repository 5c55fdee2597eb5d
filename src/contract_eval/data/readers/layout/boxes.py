"""Bounding boxes, and text that has one."""

from typing import NamedTuple


class BoundingBox(NamedTuple):
    """An axis-aligned rectangle on a page as it is displayed. The y axis points up."""

    left: float
    bottom: float
    right: float
    top: float

    @property
    def width(self) -> float:
        """The horizontal extent."""
        return self.right - self.left

    @property
    def height(self) -> float:
        """The vertical extent."""
        return self.top - self.bottom

    @property
    def center_x(self) -> float:
        """The x coordinate of the center."""
        return (self.left + self.right) / 2

    @property
    def center_y(self) -> float:
        """The y coordinate of the center."""
        return (self.bottom + self.top) / 2

    @property
    def area(self) -> float:
        """The width times the height."""
        return self.width * self.height

    def pad(self, margin: float) -> BoundingBox:
        """Return this box with `margin` added on every side, or removed if it is negative."""
        return BoundingBox(
            self.left - margin, self.bottom - margin, self.right + margin, self.top + margin
        )

    def intersect(self, other: BoundingBox) -> BoundingBox | None:
        """Return the part of this box that is inside `other`, or None if there is none."""
        left, right = max(self.left, other.left), min(self.right, other.right)
        bottom, top = max(self.bottom, other.bottom), min(self.top, other.top)
        return BoundingBox(left, bottom, right, top) if left < right and bottom < top else None

    def contains(self, other: BoundingBox) -> bool:
        """Return whether all of `other` is inside this box."""
        return (
            self.bottom <= other.bottom
            and other.top <= self.top
            and self.left <= other.left
            and other.right <= self.right
        )

    def contains_center(self, other: BoundingBox) -> bool:
        """Return whether the center of `other` is inside this box."""
        return (
            self.bottom <= other.center_y <= self.top and self.left <= other.center_x <= self.right
        )

    def measure_gap(self, other: BoundingBox) -> float:
        """Return the horizontal distance to `other`, which is negative if they overlap in x."""
        return max(other.left - self.right, self.left - other.right)

    def is_on_same_line(self, other: BoundingBox) -> bool:
        """Return whether `other` overlaps this box in y by over half of the smaller height."""
        if self.top < other.bottom or other.top < self.bottom:  # the usual case, decided quickly
            return False
        overlap = min(self.top, other.top) - max(self.bottom, other.bottom)
        return overlap > min(self.top - self.bottom, other.top - other.bottom) / 2

    def merge(self, other: BoundingBox) -> BoundingBox:
        """Return the smallest box that contains this box and `other`."""
        return BoundingBox(
            min(self.left, other.left),
            min(self.bottom, other.bottom),
            max(self.right, other.right),
            max(self.top, other.top),
        )


class PositionedText(NamedTuple):
    """Text and its position on the page."""

    box: BoundingBox
    text: str
