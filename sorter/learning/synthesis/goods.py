"""Sprites of packets, moulded parts, flat goods and foreign bodies."""

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array
from sorter.learning.synthesis import shading
from sorter.learning.synthesis.colors import convert_hsv_to_bgr, sample_ink_color, sample_produce_color
from sorter.learning.synthesis.drawing import blend, fill_color, render_text_mask, to_three_channels
from sorter.learning.synthesis.produce import render_produce
from sorter.learning.synthesis.sampling import sample_fractal_noise, sample_log_uniform, sample_noise
from sorter.learning.synthesis.shading import SPRITE_LENGTH_PX

_ANGLES = np.linspace(0, 2 * np.pi, 160, endpoint=False)


def _create_superellipse(aspect: float, exponent: float) -> Array:
    unit = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
    unit /= (np.abs(unit) ** exponent).sum(axis=1, keepdims=True) ** (1 / exponent)
    return unit * (SPRITE_LENGTH_PX / 2 / aspect, SPRITE_LENGTH_PX / 2)


def _perturb_outline(rng: Generator, points_px: Array, amplitude: float) -> Array:
    orders = np.arange(2, 14)[:, None]
    waves = rng.normal(0, amplitude, orders.shape) / orders * np.cos(orders * _ANGLES + rng.uniform(0, 7, orders.shape))
    return points_px * np.clip(1 + waves.sum(axis=0), 0.7, 1.18)[:, None]


def render_packet(style: Generator, rng: Generator) -> Array:
    """A printed pouch, sachet, sack, carton or tub."""
    aspect, is_soft = 1 + 2 * style.random() ** 2, style.random() < 0.7
    shape = shading.create_canvas_shape(aspect)
    points_px = _create_superellipse(aspect, sample_log_uniform(style, 3.5, 40) if style.random() < 0.92 else 2)
    if is_soft:  # Filling draws a pouch's sides in.
        points_px[:, 0] *= 1 - style.uniform(-0.06, 0.18) * np.cos(points_px[:, 1] * np.pi / SPRITE_LENGTH_PX)
        points_px = _perturb_outline(rng, points_px, 0.07 * style.random() ** 2)
    alpha, albedo = shading.fill_polygon(shape, points_px), _paint_print(style, rng, shape)
    height = shading.compute_height(alpha, sample_log_uniform(style, 4, 60) if is_soft else 2) * style.uniform(0.3, 1)
    y, x = np.mgrid[: shape[0], : shape[1]].astype(np.float32)
    if is_soft:
        warp_px = 3 * style.random() * sample_noise(rng, shape, 25)
        albedo = cv2.remap(albedo, x + warp_px, y + warp_px[::-1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        crease_px = sample_log_uniform(style, 8, 45)
        creases = np.abs(sample_fractal_noise(rng, shape, crease_px, style.uniform(1, 3)))
        height += 0.35 * crease_px * style.random() ** 1.5 * creases
        is_seal = np.abs(y - shape[0] / 2) > SPRITE_LENGTH_PX * style.uniform(0.38, 0.55)
        height[is_seal] = (0.5 * np.sin(1.3 * (x if style.random() < 0.5 else y)))[is_seal]
        if style.random() < 0.4:
            albedo[is_seal] = albedo[is_seal] * 0.4 + 0.6 * sample_ink_color(style)
    sprite = shading.shade_sprite(style, rng, albedo, alpha, height)
    return _extrude(rng, sprite, style.uniform(3, 22)) if not is_soft and style.random() < 0.7 else sprite


def _paint_print(style: Generator, rng: Generator, shape: tuple[int, int]) -> Array:
    cardboard = convert_hsv_to_bgr(33, style.uniform(0.25, 0.55), style.uniform(0.5, 0.85))
    albedo = fill_color(shape, cardboard if style.random() < 0.12 else sample_ink_color(style))
    if style.random() < 0.35:  # A gradient, or contents behind film.
        noise = sample_fractal_noise(style, shape, sample_log_uniform(style, 4, 120))
        albedo = blend(albedo, sample_ink_color(style), np.clip(noise * sample_log_uniform(style, 0.4, 4), 0, 1))
    size = np.array(shape[::-1])
    for kind in style.choice(["band", "panel", "logo", "text", "barcode", "photo"], int(12 * style.random() ** 1.4)):
        color = sample_ink_color(style)
        center, extent = style.uniform(0.25, 0.75, 2) * size, style.uniform(0.1, 0.65, 2) * size
        top_left, bottom_right = ((center + sign * extent / 2).clip(0).astype(int).tolist() for sign in (-1, 1))
        if kind == "band":
            direction = 300 * np.roll([1, style.normal(0, 0.25) * style.integers(2)], int(style.random() < 0.3))
            ends = [(center + (center - size / 2) + sign * direction).astype(int).tolist() for sign in (-1, 1)]
            cv2.line(albedo, ends[0], ends[1], color.tolist(), int(sample_log_uniform(style, 2, 60)))
        elif kind == "panel":
            thickness = int(style.choice([cv2.FILLED, cv2.FILLED, 2]))
            cv2.rectangle(albedo, top_left, bottom_right, color.tolist(), thickness)
        elif kind == "logo":
            thickness = int(style.choice([cv2.FILLED, 3]))
            cv2.ellipse(albedo, (center.tolist(), extent.tolist(), 0), color.tolist(), thickness)
        elif kind == "photo":
            region = albedo[top_left[1] : bottom_right[1], top_left[0] : bottom_right[0]]
            photo = cv2.resize(render_produce(*style.spawn(2)), region.shape[1::-1])
            region[:] = region * (1 - photo[..., 3:]) + photo[..., :3]
        elif kind == "barcode":
            region = albedo[top_left[1] : top_left[1] + 16, top_left[0] : bottom_right[0]]
            region[:] = style.choice([0.1, 0.95], (1, region.shape[1], 1))
        if kind != "barcode" and style.random() < 0.7:
            height_px, is_vertical = sample_log_uniform(style, 4, 34), style.random() < 0.5
            line_count = 1 + int(24 * style.random() / height_px)
            mask = render_text_mask(style, shape[::-1] if is_vertical else shape, height_px, line_count)
            albedo = blend(albedo, sample_ink_color(style), np.ascontiguousarray(mask.T) if is_vertical else mask)
    return cv2.GaussianBlur(albedo, (3, 3), 0.6) * rng.uniform(0.85, 1.05)


def _extrude(rng: Generator, sprite: Array, depth_px: float) -> Array:
    """Add the side faces that an oblique view shows."""
    sprite = np.pad(sprite, ((8, 8), (8, 8), (0, 0)))
    offset_px = rng.uniform(-0.5, 0.5, 2) * depth_px
    side_color = sprite[..., :3].sum(axis=(0, 1)) / sprite[..., 3].sum() * rng.uniform(0.35, 1.15)
    mask = (sprite[..., 3] > 0.5).astype(np.uint8)
    points_px = cv2.findNonZero(mask).reshape(-1, 2) - np.array(sprite.shape[1::-1]) / 2
    hull_px = cv2.convexHull(np.concatenate([points_px + offset_px, points_px - offset_px]).astype(np.float32))
    sides = shading.create_sprite(
        fill_color(sprite.shape, side_color), shading.fill_polygon(sprite.shape, hull_px.reshape(-1, 2))
    )
    top = cv2.warpAffine(sprite, np.column_stack([np.eye(2), offset_px]), sprite.shape[1::-1])
    return top + sides * (1 - top[..., 3:])


def render_part(style: Generator, rng: Generator) -> Array:
    """A moulded part or a sweet: stacked solids of one colour, with bosses and screws."""
    aspect = 1 + 1.5 * style.random() ** 2
    shape = shading.create_canvas_shape(aspect)
    alpha, height = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for index in range(style.integers(1, 5)):
        points_px = _create_superellipse(aspect, sample_log_uniform(style, 2, 20))
        points_px[:, 0] *= 1 + style.uniform(-0.2, 0.2) * points_px[:, 1] / (SPRITE_LENGTH_PX / 2)
        if index:
            scale = style.uniform(0.2, 0.8, 2)
            points_px = points_px * scale + style.uniform(-1, 1, 2) * (1.15 - scale) * points_px.max(axis=0)
        solid = shading.fill_polygon(shape, points_px)
        alpha = np.maximum(alpha, solid)
        height += shading.compute_height(solid, sample_log_uniform(style, 2, 40))
    albedo = fill_color(shape, sample_ink_color(style) if style.random() < 0.6 else sample_produce_color(style))
    for _ in range(style.poisson(0.8)):
        center, radius_px = (style.uniform(0.3, 0.7, 2) * shape[::-1]).astype(int).tolist(), int(style.integers(3, 12))
        for fraction, level in ((1, 0.25), (0.75, style.uniform(0.1, 0.8)), (0.3, 0.15)):
            cv2.circle(albedo, center, round(radius_px * fraction), (level,) * 3, cv2.FILLED)
    sprite = shading.shade_sprite(style, rng, albedo, alpha, height)
    return _extrude(rng, sprite, style.uniform(3, 22)) if style.random() < 0.3 else sprite


def render_flat_good(style: Generator, rng: Generator) -> Array:
    """An unshaded biscuit, pizza, card or seed; in half of the families, of one uniform colour."""
    aspect = 1 + 1.6 * style.random() ** 1.5
    shape = shading.create_canvas_shape(aspect)
    points_px = _create_superellipse(aspect, style.choice([2, 2, 1.7, 2.5, 60, 60, 60]))
    sample_color = sample_produce_color if style.random() < 0.6 else sample_ink_color
    color = fill_color(shape, sample_color(style) * rng.uniform(0.85, 1.15, 3))
    if style.random() < 0.5:
        points_px = _perturb_outline(rng, points_px, 0.04 * style.random())
        topping = np.clip(sample_fractal_noise(rng, shape, style.uniform(4, 25)) + style.uniform(-1, 2), 0, 1)
        topping *= shading.fill_polygon(shape, points_px * style.uniform(0.7, 1)) * style.random()
        color = blend(color, sample_produce_color(style), topping)
    return shading.create_sprite(color, shading.fill_polygon(shape, points_px))


def render_stone(style: Generator, rng: Generator) -> Array:
    """A stone or a clod, or a shard of plastic."""
    aspect, is_shard = rng.uniform(1, 2.2), style.random() < 0.35
    shape = shading.create_canvas_shape(aspect)
    points_px = _perturb_outline(rng, _create_superellipse(aspect, 2), style.uniform(0.03, 0.2))
    if is_shard or style.random() < 0.4:
        step = len(points_px) // rng.integers(4, 10)
        starts = range(0, len(points_px) - step + 1, step)
        points_px = np.array([points_px[start + rng.integers(step * 2 // 3)] for start in starts])
    alpha = shading.fill_polygon(shape, points_px)
    mineral = convert_hsv_to_bgr(rng.uniform(15, 50), style.uniform(0, 0.45), rng.uniform(0.2, 0.85))
    albedo = fill_color(shape, sample_ink_color(rng) if is_shard else mineral)
    albedo *= to_three_channels(1 + 0.15 * style.random() * sample_fractal_noise(rng, shape, style.uniform(3, 25)))
    height = shading.compute_height(alpha, 2 if is_shard else style.uniform(10, 70))
    height += 4 * style.random() * np.abs(sample_fractal_noise(rng, shape, 30))
    return shading.shade_sprite(style, rng, albedo, alpha, height)


def render_twig(style: Generator, rng: Generator) -> Array:
    """A twig, a stalk or a long vegetable."""
    aspect = sample_log_uniform(style, 2.6, 11) * rng.uniform(0.85, 1.15)
    shape = shading.create_canvas_shape(min(aspect, 3) * 0.8)
    points_px = _perturb_outline(rng, _create_superellipse(aspect, style.uniform(2, 8)), 0.08 * style.random())
    along = points_px[:, 1] / (SPRITE_LENGTH_PX / 2)
    points_px[:, 0] *= 1 + style.uniform(-0.4, 0.4) * along
    points_px[:, 0] += rng.uniform(-12, 12) * (along**2 - 0.4) + rng.uniform(-2, 2) * np.sin(5 * along)
    alpha = shading.fill_polygon(shape, points_px)
    bark = convert_hsv_to_bgr(rng.uniform(20, 50), rng.uniform(0.3, 0.8), rng.uniform(0.2, 0.8))
    albedo = fill_color(shape, bark if style.random() < 0.6 else sample_produce_color(style))
    albedo *= to_three_channels(1 + 0.2 * style.random() * sample_noise(rng, shape, 3, 6))
    return shading.shade_sprite(style, rng, albedo, alpha, shading.compute_height(alpha, style.uniform(3, 30)))
