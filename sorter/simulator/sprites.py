"""Fruit sprites for the simulated belt: synthetic, or extracted from photos."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from sorter.capture.photos import read_photo
from sorter.detection.model import load_shipped_detector
from sorter.frame import Array, BgrImage
from sorter.measurement.photo import measure_photo
from sorter.optics.mapping import Optics

_SPRITE_MM_PER_PX = 0.25


@dataclass(frozen=True)
class VarietySpec:
    length_mm: float
    diameter_mm: float
    color: tuple[int, int, int]
    squareness: float = 2.5
    """The superellipse exponent: 2 is an ellipse, and higher values approach a rectangle."""


# Mean sizes are from Rybacki et al. Colors are estimated from their descriptions ("yellowish" to "blackish brown").
VARIETIES = {
    "Deglet Nour": VarietySpec(41.2, 19.2, (42, 92, 158)),
    "Degla Baida": VarietySpec(47.2, 22.6, (72, 146, 192)),
    "Ghars": VarietySpec(42.2, 22.2, (30, 54, 104)),
    "Tenicin": VarietySpec(39.6, 29.6, (28, 34, 52)),
    "Tantboucht": VarietySpec(25.8, 25.9, (26, 32, 54), squareness=2.0),
}


@dataclass(frozen=True)
class Sprite:
    variety: str
    pixels: BgrImage
    """BGRA."""
    mm_per_px: float
    center_px: Array
    outline_mm: Array
    """Complex coordinates relative to `center_px`."""

    @classmethod
    def from_outline(cls, variety: str, pixels: BgrImage, outline_px: Array, mm_per_px: float) -> "Sprite":
        mask_4x = np.zeros((4 * pixels.shape[0], 4 * pixels.shape[1]), np.uint8)
        moments = cv2.moments(outline_px.astype(np.float32))
        center_px = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        radial = outline_px - center_px
        # fillPoly includes the border, so the outline is inset by half a pixel of `mask_4x`.
        inset = outline_px - radial / np.linalg.norm(radial, axis=1, keepdims=True) / 8
        cv2.fillPoly(mask_4x, [np.rint((inset * 4 + 1.5) * 16).astype(np.int32)], (255,), shift=4)
        opacity = cv2.resize(mask_4x, pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
        return cls(variety, np.dstack([pixels, opacity]), mm_per_px, center_px, radial @ [mm_per_px, 1j * mm_per_px])

    def compute_widths_mm(self) -> Array:
        """Return the caliper (Feret) widths at intervals of 0.25°."""
        return np.ptp((self.outline_mm[:, None] * np.exp(1j * np.radians(np.arange(0, 180, 0.25)))).real, axis=0)


def render_date_sprite(name: str, rng: np.random.Generator, variety: VarietySpec | None = None) -> Sprite:
    variety = variety or VARIETIES[name]
    half_mm = (np.array([variety.length_mm, variety.diameter_mm]) + rng.normal(0, [1.2, 0.7]).clip(-3, 3)) / 2
    angles = np.linspace(0, 2 * np.pi, 240, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    radius = (abs(directions) ** variety.squareness).sum(axis=1) ** (-1 / variety.squareness)
    radius *= 1 + sum(rng.normal(0, 0.03 / k) * np.cos(k * angles + rng.uniform(0, 7)) for k in range(3, 8))
    half_px = np.ceil(1.1 * half_mm / _SPRITE_MM_PER_PX).astype(int) + 4
    outline_px = directions * radius[:, None] * half_mm / _SPRITE_MM_PER_PX + half_px

    y, x = np.ogrid[-half_px[1] : half_px[1] + 1, -half_px[0] : half_px[0] + 1]
    along, across = x * _SPRITE_MM_PER_PX / half_mm[0], y * _SPRITE_MM_PER_PX / half_mm[1]
    height_map = np.sqrt(np.clip(1 - abs(along) ** variety.squareness - abs(across) ** variety.squareness, 0, 1))
    wrinkles = cv2.GaussianBlur(rng.standard_normal(height_map.shape, np.float32), (0, 0), sigmaX=7, sigmaY=2)
    wrinkles /= wrinkles.std()
    shading = (0.7 + 0.35 * height_map) * (1.08 - 0.14 * abs(wrinkles).clip(0, 2)) * rng.uniform(0.93, 1.07)
    gloss = 45 * height_map**6 * np.clip(wrinkles - 0.5, 0, 1)
    pixels = shading[..., None] * (variety.color * rng.uniform(0.96, 1.04, 3)) + gloss[..., None]
    return Sprite.from_outline(name, pixels.clip(0, 255).astype(np.uint8), outline_px, _SPRITE_MM_PER_PX)


def generate_date_sprites(rng: np.random.Generator, varieties: Sequence[str] = tuple(VARIETIES)) -> Iterator[Sprite]:
    while True:
        yield render_date_sprite(str(rng.choice(varieties)), rng)


def extract_sprites(photo_path: Path, variety: str, mm_per_px: float) -> list[Sprite]:
    """Return one sprite for each fruit in the photo."""
    sprites = []
    for measurement in measure_photo(load_shipped_detector(), read_photo(photo_path), Optics.from_scale(mm_per_px)):
        scale = min(1, mm_per_px / _SPRITE_MM_PER_PX)  # A higher resolution would alias in BeltRenderer.
        pixels = cv2.resize(measurement.patch, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        outline_px = (measurement.outline_px + 0.5) * scale - 0.5
        sprites.append(Sprite.from_outline(variety, pixels, outline_px, mm_per_px / scale))
    return sprites
