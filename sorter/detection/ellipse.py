"""The ellipse that represents a detected object. Pixel centres have integer coordinates."""

import cmath
import math
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from sorter.frame import Array

_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24)


class Ellipse(NamedTuple):
    """The ellipse with the centroid and second moments of an object's mask. `major` and `minor` are semi-axes."""

    x: float
    y: float
    major: float
    minor: float
    angle: float
    """Of the major axis, in radians from x towards y."""

    @classmethod
    def from_moments(cls, moments: Mapping[str, float]) -> Self:
        """`moments` is the result of `cv2.moments`, with a non-zero area."""
        x, y, xx, xy, yy = (moments[key] / moments["m00"] for key in ("m10", "m01", "mu20", "mu11", "mu02"))
        mean, spread = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
        major, minor = (2 * math.sqrt(max(variance, 0.1)) for variance in (mean + spread, mean - spread))
        return cls(x, y, major, minor, math.atan2(2 * xy, xx - yy) / 2)

    @property
    def radius(self) -> float:
        """The radius of the circle with the same area."""
        return math.sqrt(self.major * self.minor)

    @property
    def elongation(self) -> complex:
        """The difference of the semi-axes, rotated by twice `angle`, so that both ends of the major axis agree."""
        return cmath.rect(self.major - self.minor, 2 * self.angle)

    def compute_distance(self, x: float, y: float) -> float:
        """Return the distance from the centre to (x, y) in semi-axes: 1 on the ellipse."""
        offset = complex(x - self.x, y - self.y) * cmath.rect(1, -self.angle)
        return math.hypot(offset.real / self.major, offset.imag / self.minor)

    def compute_separation(self, other: "Ellipse") -> float:
        """The distance between the centres ÷ both radii along it: about 1 if they touch, and less if they overlap."""
        first, second = self.compute_distance(other.x, other.y), other.compute_distance(self.x, self.y)
        return first * second / (first + second + 1e-9)

    def sample_points(self) -> Array:
        """Return 24 points on the ellipse, as points × (x, y)."""
        points = (self.major * _UNIT_CIRCLE.real + 1j * self.minor * _UNIT_CIRCLE.imag) * cmath.rect(1, self.angle)
        return np.column_stack([self.x + points.real, self.y + points.imag])

    @property
    def half_extent(self) -> tuple[float, float]:
        """Half the width and height of the bounding box."""
        cosine, sine = math.cos(self.angle), math.sin(self.angle)
        return math.hypot(self.major * cosine, self.minor * sine), math.hypot(self.major * sine, self.minor * cosine)
