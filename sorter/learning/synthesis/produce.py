"""Sprites of fruit, eggs and nuts: procedural ones, and dates cut out of studio photos."""

from collections.abc import Iterable

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array
from sorter.learning.synthesis.colors import convert_hsv_to_bgr, sample_ink_color, sample_produce_color
from sorter.learning.synthesis.drawing import blend, fill_color, to_three_channels
from sorter.learning.synthesis.sampling import sample_fractal_noise, sample_log_uniform, sample_noise
from sorter.learning.synthesis.shading import SPRITE_LENGTH_PX, create_canvas_shape, create_sprite, shade_sprite


def render_produce(style: Generator, rng: Generator, *, has_marks: bool = True) -> Array:
    """A deformed superellipsoid. Without `has_marks`, its skin is sound."""
    aspect = (1 + 1.3 * style.random() ** 2) * rng.uniform(1, 1.12)
    shape, half_width_px = create_canvas_shape(aspect), SPRITE_LENGTH_PX / 2 / aspect
    y, x = np.mgrid[: shape[0], : shape[1]].astype(np.float32)
    v, u = (y - shape[0] / 2) / (SPRITE_LENGTH_PX / 2), (x - shape[1] / 2) / half_width_px
    u = u / (1 + rng.uniform(-0.18, 0.18) * v)
    exponent = style.uniform(1.8, 2.7)
    radius = (np.abs(u) ** exponent + np.abs(v) ** exponent) ** (1 / exponent)
    radius *= 1 + 0.05 * style.random() ** 2.5 * sample_fractal_noise(rng, shape, 40)
    if style.random() < 0.25:  # A lemon's tip, or the dimple at an apple's stem.
        radius *= 1 - style.uniform(-0.08, 0.13) * np.exp(-np.minimum((u / 0.22) ** 2, 20))
    if style.random() < 0.25:  # Stalk ends and flakes of skin, which count towards a length.
        radius *= 1 - 0.1 * np.clip(sample_noise(rng, shape, style.uniform(5, 12)) - 1.2, 0, 1)
    alpha = np.clip((1 - radius) * half_width_px + 0.5, 0, 1)
    height = style.uniform(0.5, 1.1) * half_width_px * np.sqrt(np.clip(1 - radius**2, 0, 1))
    wrinkle_px = sample_log_uniform(style, 2, 16)
    wrinkle_depth = 0.25 * wrinkle_px * style.random() ** 2 * (style.random() < 0.55)
    height += wrinkle_depth * sample_noise(rng, shape, wrinkle_px, style.uniform(1, 4))
    albedo = _paint_skin(style, rng, shape, has_marks)
    if not has_marks:
        return shade_sprite(style, rng, albedo, alpha, height)
    if style.uniform(-1.5, 0.9) > rng.random():  # A split shell or a suture.
        width = rng.uniform(0.03, 0.3) * np.clip(v + rng.uniform(0.3, 1), 0, 1)
        groove = np.clip((width - np.abs(u - rng.uniform(-0.6, 0.6) * (1 - v**2))) * 20, 0, 1)
        albedo = blend(albedo, sample_produce_color(rng) * rng.uniform(0.1, 0.7), groove)
    if style.uniform(-1, 1) > rng.random():  # A stem cavity, a calyx or rot.
        distance = np.hypot(u - rng.uniform(-0.7, 0.7), (v - rng.uniform(-0.7, 0.7)) * aspect)
        cavity = np.exp(-np.minimum((distance / rng.uniform(0.1, 0.4)) ** 2, 20))
        height -= rng.uniform(0, 14) * cavity
        albedo = blend(albedo, convert_hsv_to_bgr(rng.uniform(25, 90), 0.7, rng.uniform(0.2, 0.7)), 0.8 * cavity)
        albedo = blend(albedo, convert_hsv_to_bgr(30, 0.6, 0.12), cavity**8)
    if rng.random() < 0.06:  # A sticker.
        center = (rng.uniform(0.35, 0.65) * shape[1], rng.uniform(50, 125))
        box = (center, rng.uniform(12, 36, 2).tolist(), rng.uniform(0, 180))
        cv2.ellipse(albedo, box, sample_ink_color(rng).tolist(), cv2.FILLED)
    return shade_sprite(style, rng, albedo, alpha, height)


def _paint_skin(style: Generator, rng: Generator, shape: tuple[int, int], has_marks: bool) -> Array:
    albedo = fill_color(shape, sample_produce_color(style) * rng.uniform(0.85, 1.1, 3))
    for _ in range(style.choice(3, p=[0.4, 0.4, 0.2])):  # Blush, streaks, russet and mould.
        noise = sample_fractal_noise(rng, shape, sample_log_uniform(style, 5, 90), sample_log_uniform(style, 1, 5))
        coverage = np.clip((noise - style.uniform(-0.3, 1.6)) * sample_log_uniform(style, 0.4, 10), 0, 1)
        if not has_marks:  # Only a gradual blush.
            coverage = 0.5 * cv2.GaussianBlur(coverage, (0, 0), 14)
        albedo = blend(albedo, sample_produce_color(style), coverage)
    mottle, grain = (style.random(2) ** 3 * (0.25, 0.18)).tolist()
    texture = 1 + mottle * sample_noise(rng, shape, 22) + grain * sample_noise(rng, shape, 2.2)
    return albedo * to_three_channels(texture)


def extract_date_sprites(photos: Iterable[Array]) -> list[Array]:
    """uint8 sprites from uint8 photos of one upright date on a pale background. Unreliable outlines are skipped."""
    rng = np.random.default_rng(0)
    sprites = (_extract_date_sprite(photo, rng) for photo in photos)
    return [np.rint(255 * sprite).astype(np.uint8) for sprite in sprites if sprite is not None]


def _extract_date_sprite(photo: Array, rng: Generator) -> Array | None:
    lab = cv2.cvtColor(cv2.GaussianBlur(photo, (0, 0), 1), cv2.COLOR_BGR2LAB).astype(np.float32)
    background = np.median(np.concatenate([lab[::8, :60], lab[::8, -60:]], 1).reshape(-1, 3), 0)
    chroma = np.hypot(lab[..., 1] - background[1], lab[..., 2] - background[2])
    lightness = lab[..., 0] / background[0]
    is_fruit = (chroma > 13) | (lightness < 0.42) | ((chroma > 5) & (lightness < 0.62))
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (13, 13))
    mask = cv2.morphologyEx(is_fruit.astype(np.uint8), cv2.MORPH_CLOSE, kernel)
    contour = max(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=cv2.contourArea)
    x, y, width, height = cv2.boundingRect(contour)
    is_clipped = min(x, y, photo.shape[0] - y - height, photo.shape[1] - x - width) < 3
    if is_clipped or cv2.contourArea(contour) < 0.94 * cv2.contourArea(cv2.convexHull(contour)):
        return None
    filled = cv2.drawContours(np.zeros_like(mask), [contour], -1, (255,), cv2.FILLED)
    # The threshold varies the pale rim's width, so that the networks see skin with and without one.
    alpha = (cv2.GaussianBlur(filled, (0, 0), rng.uniform(0.7, 1.8)) > rng.uniform(80, 200)).astype(np.float32)
    sprite = create_sprite(photo * np.float32(1 / 255), alpha)[y : y + height, x : x + width]
    scale = SPRITE_LENGTH_PX / max(width, height)
    return cv2.resize(np.pad(sprite, ((6, 6), (6, 6), (0, 0))), None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
