"""The region of interest of an image, and the minimum size of the objects in it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from sorter.detection.ellipse import Ellipse
from sorter.errors import InputError
from sorter.frame import Array, ImageWindow
from sorter.optics.mapping import Optics

MIN_SIDE_PX = 8
_MIN_WIDTH_FRACTION = 0.012  # Of the image's longer side. Without a scale, anything narrower is ignored.


@dataclass(frozen=True)
class Rectangle:
    x: int
    y: int
    width: int
    height: int

    @property
    def window(self) -> ImageWindow:
        return slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)

    @property
    def center_px(self) -> Array:
        return np.array([self.x + (self.width - 1) / 2, self.y + (self.height - 1) / 2])

    @property
    def longer_side(self) -> int:
        return max(self.width, self.height)

    def contains_point(self, x: float, y: float, margin_px: float = 0) -> bool:
        is_within_x = -margin_px <= x + 0.5 - self.x <= self.width + margin_px
        return is_within_x and -margin_px <= y + 0.5 - self.y <= self.height + margin_px

    def contains_ellipse(self, ellipse: Ellipse) -> bool:
        half_width, half_height = ellipse.half_extent
        is_within_x = half_width < ellipse.x - self.x < self.width - half_width
        return is_within_x and half_height < ellipse.y - self.y < self.height - half_height

    def expand_within(self, margin_px: float, bounds: "Rectangle") -> "Rectangle":
        """The result's top-left coordinates are even, so that it starts at a chroma sample."""
        left, top = (max(0, int(start - margin_px)) // 2 * 2 for start in (self.x, self.y))
        right = min(bounds.width, math.ceil(self.x + self.width + margin_px))
        bottom = min(bounds.height, math.ceil(self.y + self.height + margin_px))
        return Rectangle(left, top, right - left, bottom - top)


@dataclass(frozen=True)
class Region:
    image_bounds: Rectangle
    roi: Rectangle
    mm_per_px: float
    """At the centre of `roi`; 1 without a scale."""
    min_width_px: float
    """Narrower objects are ignored."""
    is_metric: bool

    @classmethod
    def create(
        cls, shape: tuple[int, ...], roi: tuple[int, int, int, int] | None, optics: Optics, min_diameter_mm: float
    ) -> Self:
        image = Rectangle(0, 0, shape[1], shape[0])
        area = Rectangle(*roi) if roi else image
        if area.x + area.width > image.width or area.y + area.height > image.height:
            raise InputError(
                f"The region (--roi, belt.roi) {area.x},{area.y},{area.width},{area.height} reaches outside the "
                f"{image.width}×{image.height} image. Give X,Y,WIDTH,HEIGHT within it."
            )
        if min(area.width, area.height) < MIN_SIDE_PX:
            raise InputError(f"An image or region of {area.width}×{area.height} pixels is too small to show a fruit.")
        mm_per_px = float(np.linalg.norm(np.diff(optics.project_to_plane(area.center_px + np.eye(2) * [1, 0]), axis=0)))
        min_width_px = min_diameter_mm / mm_per_px if optics.has_scale else _MIN_WIDTH_FRACTION * image.longer_side
        if min_width_px > area.longer_side:
            raise InputError(
                f"At this scale the image or region is {area.longer_side * mm_per_px:.2g} mm across, too small to "
                "show a fruit. Check the scale (--mm-per-px, or the calibration), the region and belt.min_diameter_mm."
            )
        return cls(image, area, mm_per_px, min_width_px, optics.has_scale)

    def may_contain(self, ellipse: Ellipse) -> bool:
        """Return whether `ellipse` overlaps `roi` and could be wider than `min_width_px` when measured."""
        is_wide_enough = 2 * ellipse.minor > 0.7 * self.min_width_px
        return is_wide_enough and self.roi.contains_point(ellipse.x, ellipse.y, ellipse.minor)
