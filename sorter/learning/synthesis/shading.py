"""From a silhouette and its albedo to a sprite: BGRA with premultiplied alpha, and the long axis vertical."""

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array
from sorter.learning.synthesis.drawing import to_three_channels
from sorter.learning.synthesis.sampling import sample_log_uniform

SPRITE_LENGTH_PX = 144
CANVAS_HEIGHT_PX = 176


def create_canvas_shape(aspect: float) -> tuple[int, int]:
    """Rows and columns that hold an object whose length is `aspect` times its width."""
    return CANVAS_HEIGHT_PX, int(1.22 * SPRITE_LENGTH_PX / aspect) + 8


def fill_polygon(shape: tuple[int, ...], points_px: Array) -> Array:
    """The coverage of a polygon whose points are relative to the canvas centre."""
    corners = np.rint(16 * (points_px + np.array(shape[1::-1]) / 2)).astype(np.int32)
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [corners], (255,), cv2.LINE_AA, 4) * np.float32(1 / 255)


def compute_height(alpha: Array, bevel_px: float) -> Array:
    """A plateau whose rim is rounded with radius `bevel_px`."""
    distance = cv2.distanceTransform((alpha > 0.5).astype(np.uint8), cv2.DIST_L2, 5)
    radius = min(bevel_px, float(distance.max()))
    distance = np.minimum(distance, radius)
    return cv2.GaussianBlur(np.sqrt(distance * (2 * radius - distance)), (0, 0), 0.6 + radius / 20)


def shade_sprite(style: Generator, rng: Generator, albedo: Array, alpha: Array, height: Array) -> Array:
    """Diffuse and specular lighting. `style` samples per-family values, and `rng` per-sprite values."""
    ambient, gloss = style.uniform(0.1, 0.9), 1.3 * style.random() ** 2 * (style.random() < 0.7)
    shininess, exposure = sample_log_uniform(style, 6, 300), style.choice([1, 1, 1, 1.15, 1.5])
    slope_x, slope_y = (cv2.Sobel(height, cv2.CV_32F, dx, 1 - dx, scale=-1 / 8) for dx in (1, 0))
    normal_z = 1 / np.sqrt(1 + slope_x * slope_x + slope_y * slope_y)
    diffuse, specular, light_count = np.zeros_like(alpha), np.zeros_like(alpha), int(style.choice([1, 1, 2, 3]))
    for x, y in rng.normal(0, 0.6, (light_count, 2)).tolist():
        cosine = np.maximum((x * slope_x + y * slope_y + 1) * normal_z / (1 + x * x + y * y) ** 0.5, 0)
        diffuse += cosine / light_count
        specular += np.exp(np.maximum(shininess * (cosine - 1), -20))
    shade = float(exposure) * (ambient + (1 - ambient) * diffuse) ** 0.8
    return create_sprite(albedo * to_three_channels(shade) + to_three_channels(gloss * specular), alpha)


def create_sprite(color: Array, alpha: Array) -> Array:
    return np.dstack([np.clip(color, 0, 1) * to_three_channels(alpha), alpha]).astype(np.float32, copy=False)
