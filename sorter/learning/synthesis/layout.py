"""Object placement in a scene: scattered, touching, heaped or in rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array
from sorter.learning.synthesis.sampling import sample_log_uniform
from sorter.learning.synthesis.shading import SPRITE_LENGTH_PX

MAX_OBJECT_COUNT = 120
_MIN_AREA_PX = 12
_DISTANCES = np.linspace(0.25, 1.4, 28)  # Between neighbours, in object lengths.


@dataclass(frozen=True)
class Placement:
    sprite: Array  # Square, scaled and rotated.
    x: int  # With `y`, the sprite's top left corner in the scene. It may lie outside the scene.
    y: int


def get_margin_px(object_px: float) -> int:
    """How far a placement can extend beyond the scene."""
    return int(2.4 * object_px) + 12


def place_objects(
    rng: Generator, size_px: int, object_px: float, sample_sprite: Callable[[], tuple[Array, float]]
) -> Iterator[Placement]:
    """Earlier placements lie on top. `sample_sprite` returns a sprite and its length in the scene, in pixels."""
    capacity = min(2.2 * (size_px / object_px) ** 2, MAX_OBJECT_COUNT)
    count = max(1, round(capacity * sample_log_uniform(rng, 0.03, 1.1)), int(rng.integers(-6, 9)))
    touch_probability, is_row = rng.choice([0, 0.3, 0.95], p=[0.35, 0.25, 0.4]), rng.random() < 0.4
    base_angle, angle_spread = rng.uniform(0, 2 * np.pi), rng.choice([0.02, 0.25, 7], p=[0.25, 0.25, 0.5])
    if rng.random() < 0.4:  # Guides align the goods with the belt, and so with the image.
        base_angle = rng.integers(4) * np.pi / 2
    row_angle = base_angle + rng.integers(2) * np.pi / 2
    overlap_fractions = (0.003, 0.02, 0.06) if rng.random() < 0.75 else (0.02, 0.12, 0.3)
    foreshortening = np.diag(np.roll([1, rng.uniform(0.4, 1) if rng.random() < 0.25 else 1], rng.integers(2)))
    margin_px = get_margin_px(object_px)
    occupancy = np.zeros((size_px + 2 * margin_px,) * 2, np.float32)
    centers: list[Array] = []
    row: list[Array] = []
    for _ in range(min(count, MAX_OBJECT_COUNT)):
        sprite, length_px = sample_sprite()
        sprite = _transform_sprite(rng, sprite, length_px, base_angle + rng.normal(0, angle_spread), foreshortening)
        alpha, side_px = np.ascontiguousarray(sprite[..., 3]), len(sprite)
        if (area_px := alpha.sum()) < _MIN_AREA_PX:
            continue
        rays = []  # Each an origin and an angle, along which the object slides outwards until it fits.
        if row and rng.random() < touch_probability:
            rays = [(row[-1], row_angle + rng.normal(0, 0.03)), (row[0], row_angle + np.pi + rng.normal(0, 0.03))]
            rays = rays if is_row else [(centers[rng.integers(len(centers))], rng.uniform(0, 7))]
        touching = [origin + np.outer(_DISTANCES * object_px, (np.cos(angle), np.sin(angle))) for origin, angle in rays]
        overhang_px = 0.2 * length_px if rng.random() < 0.5 else -min(0.5 * length_px, 0.45 * size_px)
        candidates = np.concatenate([*touching, rng.uniform(-overhang_px, size_px + overhang_px, (3, 2))])
        max_overlap_px = area_px * rng.choice(overlap_fractions, p=[0.45, 0.35, 0.2])
        for index in np.flatnonzero((np.abs(candidates - size_px / 2) < size_px / 2 + 0.4 * length_px).all(axis=1)):
            center, ray_index = candidates[index], index // len(_DISTANCES)
            x, y = (center - side_px / 2).astype(int).tolist()
            region = occupancy[y + margin_px : y + margin_px + side_px, x + margin_px : x + margin_px + side_px]
            if np.einsum("ij,ij", region, alpha) <= max_overlap_px:
                region += alpha
                centers.append(center)
                row = [center] if ray_index == len(rays) else [center, *row] if ray_index else [*row, center]
                yield Placement(sprite, x, y)
                break


def _transform_sprite(rng: Generator, sprite: Array, length_px: float, angle: float, foreshortening: Array) -> Array:
    scale = length_px / SPRITE_LENGTH_PX
    while scale < 0.6:  # Interpolation alone would alias.
        sprite = cv2.resize(sprite, (sprite.shape[1] // 2, sprite.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
        scale *= 2
    linear = foreshortening @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * scale
    side_px = int(1.6 * length_px) + 4
    offset_px = side_px / 2 - linear @ sprite.shape[1::-1] / 2 + rng.random(2) - 0.5
    return cv2.warpAffine(sprite, np.column_stack([linear, offset_px]), (side_px, side_px))
