"""Renders images of a belt with fruit through known optics."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from sorter.frame import Array, BgrImage
from sorter.optics.mapping import Optics
from sorter.simulator.layout import GroundTruthFruit

_TEXTURE_LENGTH_MM = 1440  # The belt texture has 1 mm per pixel and repeats after this length.
_SHADOW_OFFSET_MM = 2.5 + 3j
_SHADOW_BLUR_MM = 2.2
_MAX_FRUIT_LENGTH_MM = 80


@dataclass(frozen=True)
class BeltSurface:
    color: tuple[int, int, int] = (205, 208, 208)
    is_dirty: bool = False
    """Adds stains, crumbs and a seam."""
    openings: Literal["none", "holes", "slots"] = "none"
    shadow_strength: float = 0.25
    """The fraction of the illumination that the darkest shadow removes."""


class BeltRenderer:
    def __init__(
        self,
        optics: Optics,
        layout: Sequence[GroundTruthFruit],
        surface: BeltSurface,
        heading: complex = 1,
        seed: int = 0,
    ) -> None:
        assert optics.image_size_px
        self._optics, self._surface, self._heading = optics, surface, heading
        self.set_layout(layout)
        self._rng = np.random.default_rng(seed)
        width, height = optics.image_size_px

        self._image_center_mm = complex(*optics.project_to_plane(np.array([width - 1, height - 1]) / 2)[0])

        # Lens distortion is smooth, so the map is interpolated from a 16 px grid.
        grid_px = np.stack(np.meshgrid(np.arange(-8, width + 24, 16), np.arange(-8, height + 24, 16)), axis=2) - 0.5
        plane_mm = (optics.project_to_plane(grid_px) @ [1, 1j]).reshape(grid_px.shape[:2])
        grid_mm = (plane_mm - self._image_center_mm) / heading
        self._half_view_mm = (int(abs(grid_mm.real).max()) + 2, int(abs(grid_mm.imag).max()) + 2)
        texture_map: Array = (np.dstack([grid_mm.real, grid_mm.imag]) + self._half_view_mm).astype(np.float32)
        texture_map = cv2.resize(texture_map, None, fx=16, fy=16)[16 : height + 16, 16 : width + 16]
        self._maps = cv2.convertMaps(texture_map[..., 0].copy(), texture_map[..., 1].copy(), cv2.CV_16SC2)
        self._texture = _render_belt_texture(surface, 2 * self._half_view_mm[1], self._rng)

        y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
        vignette = (255 * (1 - 0.06 * (y**2 + x**2))).astype(np.uint8)
        self._vignette = cv2.merge([vignette] * 3)
        self._noise = self._rng.integers(0, 4, (height + 32, width, 3), np.uint8)

    def set_layout(self, layout: Sequence[GroundTruthFruit]) -> None:
        self.layout, self._positions_mm = layout, [fruit.belt_mm for fruit in layout]

    def render_image(self, travel_mm: float, brightness: float = 1.0) -> BgrImage:
        size = (2 * self._half_view_mm[0], 2 * self._half_view_mm[1])
        shift = np.array([[1, 0, travel_mm % _TEXTURE_LENGTH_MM], [0, 1, 0]], float)
        belt = cv2.warpAffine(self._texture, shift, size, borderMode=cv2.BORDER_WRAP)
        image = cv2.remap(belt, self._maps[0], self._maps[1], cv2.INTER_LINEAR)
        range_mm = self._half_view_mm[0] + _MAX_FRUIT_LENGTH_MM / 2
        first, last = bisect(self._positions_mm, travel_mm - range_mm), bisect(self._positions_mm, travel_mm + range_mm)
        layers = [layer for fruit in self.layout[first:last] if (layer := self._render_layer(fruit, travel_mm, image))]
        for roi, _, shadow in layers:
            cv2.multiply(roi, cv2.merge([shadow] * 3), roi, 1 / 255)
        for roi, sprite, _ in layers:
            opacity = sprite[..., 3] * np.float32(1 / 255)
            roi[:] = cv2.blendLinear(cv2.cvtColor(sprite, cv2.COLOR_BGRA2BGR), roi, opacity, 1 - opacity)
        cv2.multiply(image, self._vignette, image, brightness / 255)
        row = self._rng.integers(32)
        return cv2.add(image, self._noise[row : row + len(image)], image)

    def project_center_px(self, fruit: GroundTruthFruit, travel_mm: float) -> Array:
        return self._optics.project_to_image(self._project_center_mm(fruit, travel_mm)[0])[0]

    def _project_center_mm(self, fruit: GroundTruthFruit, travel_mm: float) -> tuple[Array, float]:
        """Return (apparent center on the belt plane, magnification). A silhouette is half a diameter above the belt."""
        position_mm = self._image_center_mm + complex(travel_mm - fruit.belt_mm, fruit.across_mm) * self._heading
        magnification = self._optics.camera_height_mm / (self._optics.camera_height_mm - fruit.diameter_mm / 2)
        return np.array([position_mm.real, position_mm.imag]) * magnification, magnification

    def _render_layer(
        self, fruit: GroundTruthFruit, travel_mm: float, image: BgrImage
    ) -> tuple[BgrImage, BgrImage, Array] | None:
        """Return (region of `image`, BGRA sprite, shadow transmittance), or None if `fruit` is outside the image."""
        center_mm, magnification = self._project_center_mm(fruit, travel_mm)
        sprite, direction = fruit.sprite, fruit.rotation * self._heading
        rotation = np.array([[direction.real, -direction.imag], [direction.imag, direction.real]])
        # The silhouette of an ellipsoid grows when it is viewed obliquely.
        axes = rotation * np.array([np.ptp(sprite.outline_mm.real), np.ptp(sprite.outline_mm.imag)]) / 2
        obliquity = np.linalg.solve(axes, center_mm / self._optics.camera_height_mm * fruit.diameter_mm / 2)
        stretch = np.eye(2) + np.outer(obliquity, obliquity) / (1 + np.sqrt(1 + obliquity @ obliquity))
        basis_px = self._optics.project_to_image(center_mm + np.array([[0, 0], [1, 0], [0, 1]]) * magnification)
        px_per_mm = (basis_px[1:] - basis_px[0]).T
        linear = px_per_mm @ axes @ stretch @ np.linalg.inv(axes) @ rotation * sprite.mm_per_px

        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * sprite.pixels.shape[1::-1]
        corners = (corners - sprite.center_px) @ linear.T
        scale = np.sqrt(abs(np.linalg.det(px_per_mm)))
        margin = (abs(_SHADOW_OFFSET_MM) + _SHADOW_BLUR_MM) * scale
        top_left = np.maximum(basis_px[0] + corners.min(axis=0) - margin, 0).astype(int)
        bottom_right = np.minimum(basis_px[0] + corners.max(axis=0) + margin, image.shape[1::-1]).astype(int)
        if (bottom_right <= top_left).any():
            return None
        size = (bottom_right - top_left).tolist()
        warp = np.column_stack([linear, basis_px[0] - top_left - linear @ sprite.center_px])
        pixels = cv2.warpAffine(sprite.pixels, warp, size)
        warp[:, 2] += px_per_mm @ [_SHADOW_OFFSET_MM.real, _SHADOW_OFFSET_MM.imag]
        kernel_size = (round(2.4 * _SHADOW_BLUR_MM * scale) | 1,) * 2
        shadow = cv2.blur(cv2.blur(cv2.warpAffine(sprite.pixels[..., 3], warp, size), kernel_size), kernel_size)
        transmittance = cv2.convertScaleAbs(shadow, alpha=-self._surface.shadow_strength, beta=255)
        return image[top_left[1] : bottom_right[1], top_left[0] : bottom_right[0]], pixels, transmittance


def _render_belt_texture(surface: BeltSurface, width_mm: int, rng: np.random.Generator) -> BgrImage:
    noise = cv2.GaussianBlur(rng.standard_normal((width_mm, _TEXTURE_LENGTH_MM), np.float32), (0, 0), 2)
    texture = (1 + 0.015 * noise / noise.std())[..., None] * np.array(surface.color, np.float32)
    if surface.is_dirty:
        stains = np.ones_like(texture)
        for x, y, radius in rng.integers([0, 0, 4], [_TEXTURE_LENGTH_MM, width_mm, 16], (30, 3)).tolist():
            cv2.circle(stains, (x, y), radius, (0.82, 0.86, 0.9), cv2.FILLED)
        stains[:, 700:702] = 0.55
        texture *= cv2.blur(stains, (2, 2))
        for x, y in rng.integers(0, [_TEXTURE_LENGTH_MM, width_mm], (50, 2)).tolist():
            cv2.circle(texture, (x, y), 1, (40, 60, 100), cv2.FILLED)
    across, along = np.ogrid[:width_mm, :_TEXTURE_LENGTH_MM]
    if surface.openings == "holes":
        texture[np.hypot(along % 18 - 9, (across + along // 18 * 9) % 18 - 9) < 4.5] *= 0.12
    elif surface.openings == "slots":
        texture[:, along[0] % 36 < 7] *= 0.12
    return texture.clip(0, 255).astype(np.uint8)
