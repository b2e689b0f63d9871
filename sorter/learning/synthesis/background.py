"""A belt with everything on and beside it that is not an object."""

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array
from sorter.learning.synthesis import surfaces
from sorter.learning.synthesis.colors import convert_hsv_to_bgr, sample_ink_color, sample_surface_color
from sorter.learning.synthesis.drawing import blend, fill_color, render_text_mask, to_three_channels
from sorter.learning.synthesis.sampling import sample_fractal_noise, sample_log_uniform, sample_noise
from sorter.learning.synthesis.shading import fill_polygon


def render_background(rng: Generator, size_px: int, object_px: float) -> Array:
    if rng.random() < 0.04:
        return fill_color((size_px, size_px), sample_surface_color(rng))
    image = surfaces.render_surface(rng, size_px, object_px)
    for _ in range(rng.choice(3, p=[0.58, 0.3, 0.12])):  # Machine frames, guides and letterbox bars.
        along, _ = surfaces.sample_coordinates(rng, size_px)
        offset_px = along - along.mean() - rng.uniform(0, 0.45) * size_px
        if rng.random() < 0.3:
            offset_px = np.minimum(offset_px, rng.uniform(0.03, 0.3) * size_px - offset_px)
        layer = (
            surfaces.render_surface(rng, size_px, object_px)
            if rng.random() < 0.6
            else surfaces.render_material(rng, size_px)
        )
        image = blend(image, layer * (rng.random() < 0.9), np.clip(offset_px, 0, 1))
    for _ in range(rng.poisson(2) * (rng.random() < 0.2)):  # Paint and tape, which always reach the border.
        angles = rng.uniform(0, 7) + np.array([0, rng.uniform(0.2, 1.2)])
        apex_px = rng.uniform(-0.4, 0.4, 2) * size_px
        corners_px = np.vstack([apex_px, apex_px + 2 * size_px * np.column_stack([np.cos(angles), np.sin(angles)])])
        image = blend(image, sample_ink_color(rng) * rng.uniform(0.5, 1), fill_polygon(image.shape, corners_px))
    image = _add_hardware(rng, image, object_px)
    for _ in range(rng.poisson(2) * (rng.random() < 0.2)):
        mask = render_text_mask(rng, image.shape, sample_log_uniform(rng, 6, 70))
        mask = np.ascontiguousarray(np.rot90(mask, rng.integers(4)))
        image = blend(image, sample_ink_color(rng), mask * rng.uniform(0.4, 1))
    for _ in range(rng.choice(3, p=[0.55, 0.35, 0.1])):
        image = _add_stains(rng, image, object_px)
    if rng.random() < 0.3:
        image = _add_blotches(rng, image, object_px)
    for _ in range(rng.choice(3, p=[0.8, 0.15, 0.05])):
        image = image + to_three_channels(_render_glare(rng, size_px))
    return image


def render_belt(rng: Generator, size_px: int, object_px: float) -> Array:
    """A smooth belt with one feature, as on a well-built line. Such scenes train outline precision."""
    image, (along, across) = (
        surfaces.render_material(rng, size_px, max_roughness=0.03),
        surfaces.sample_coordinates(rng, size_px),
    )
    features = ["plain", "lattice", "bars", "stains", "blotches", "glare"]
    match rng.choice(features, p=[0.15, 0.26, 0.1, 0.38, 0.08, 0.03]):
        case "lattice":
            return surfaces.add_lattice(rng, image, along, across, 0.6 * object_px)
        case "bars":
            return surfaces.add_bars(rng, image, along, across, 0.6 * object_px)
        case "stains":
            return _add_stains(rng, image, object_px)
        case "blotches":
            return _add_blotches(rng, image, object_px)
        case "glare":
            return image + to_three_channels(_render_glare(rng, size_px))
    return image


def _add_hardware(rng: Generator, image: Array, object_px: float) -> Array:
    canvas, size_px = cv2.convertScaleAbs(np.maximum(image, 0), alpha=255), len(image)
    for _ in range(rng.poisson(3) * (rng.random() < 0.4)):  # Seams, rails and cables.
        step = (rng.normal(0, 1, 2) * (1, 0.05 if rng.random() < 0.6 else 1))[:: rng.choice([1, -1])]
        step *= 2 * size_px / np.hypot(*step)
        start, color = rng.uniform(0, size_px, 2), (255 * sample_surface_color(rng)).tolist()
        ends = [(start + sign * step).astype(int).tolist() for sign in (-1, 1)]
        cv2.line(canvas, ends[0], ends[1], color, int(sample_log_uniform(rng, 1, 14)), cv2.LINE_AA)
    radius_px = max(2, object_px * sample_log_uniform(rng, 0.06, 0.35))
    for _ in range(rng.poisson(5) * (rng.random() < 0.3)):  # Rivets and screw heads, of the metal around them.
        x, y = rng.integers(size_px, size=2).tolist()
        metal = 0.6 * canvas[y, x] + 0.4 * rng.uniform(60, 255)
        rings = ((1.15, rng.uniform(0.2, 0.7)), (1, 1), (0.75, rng.uniform(0.7, 1.5)), (rng.uniform(0.2, 0.55), 0.2))
        for scale, level in rings:
            center = (np.array([x, y]) + rng.normal(0, 0.08 * radius_px, 2)).round().astype(int).tolist()
            cv2.circle(canvas, center, round(radius_px * scale), (metal * level).tolist(), cv2.FILLED, cv2.LINE_AA)
    for _ in range(rng.poisson(25) * (rng.random() < 0.25)):  # Crumbs.
        center, color = rng.integers(size_px, size=2).tolist(), (255 * sample_surface_color(rng)).tolist()
        cv2.circle(canvas, center, int(rng.integers(2)), color, cv2.FILLED, cv2.LINE_AA)
    return canvas * np.float32(1 / 255)


def _add_stains(rng: Generator, image: Array, object_px: float) -> Array:
    cell_px = max(5, object_px * sample_log_uniform(rng, 0.2, 1.2))
    color = convert_hsv_to_bgr(rng.uniform(10, 50), rng.uniform(0, 0.9), rng.uniform(0.1, 0.8))
    if rng.random() < 0.35:
        return _add_drips(rng, image, cell_px)
    noise = sample_fractal_noise(rng, image.shape, cell_px, rng.uniform(1, 3))
    noise += rng.uniform(0.15, 0.45) * sample_noise(rng, image.shape, max(1, cell_px / 7))
    opacity = np.clip((noise - rng.uniform(0.9, 2.2)) * sample_log_uniform(rng, 0.5, 6), 0, rng.uniform(0.3, 1))
    color = color if rng.random() < 0.8 else sample_surface_color(rng)
    return blend(image, color, np.ascontiguousarray(opacity.T) if rng.random() < 0.5 else opacity)


def _add_drips(rng: Generator, image: Array, diameter_px: float) -> Array:
    """Round and translucent: they only tint the belt."""
    opacity = np.zeros(image.shape[:2], np.float32)
    for _ in range(rng.integers(1, 10)):
        axes_px = diameter_px * rng.uniform(0.5, 1.3) * rng.uniform(0.85, 1.15, 2)
        box = (rng.uniform(0, len(image), 2).tolist(), axes_px.tolist(), rng.uniform(0, 180))
        cv2.ellipse(opacity, box, (rng.uniform(0.06, 0.35),), cv2.FILLED)
    tint = convert_hsv_to_bgr(rng.uniform(10, 50), rng.uniform(0, 0.9), rng.uniform(0.1, 0.8))
    return blend(image, image * tint, cv2.GaussianBlur(opacity, (0, 0), sample_log_uniform(rng, 0.3, 3)))


def _add_blotches(rng: Generator, image: Array, object_px: float) -> Array:
    """Paint, syrup, rust and weld beads: as large and as opaque as objects, but ragged and without a shadow."""
    radius_px, core = max(3, object_px * sample_log_uniform(rng, 0.15, 0.7)), np.zeros(image.shape[:2], np.float32)
    for _ in range(min(1 + rng.poisson(60 / radius_px), 14)):
        axes_px = 2 * radius_px * rng.uniform(0.5, (1.3, 2.2))
        box = (rng.uniform(0, len(image), 2).tolist(), axes_px.tolist(), rng.uniform(0, 180))
        cv2.ellipse(core, box, (1,), cv2.FILLED)
    envelope = cv2.blur(core, (int(radius_px) | 1,) * 2)
    grain_px = max(1.5, radius_px * sample_log_uniform(rng, 0.12, 0.5))
    noise = sample_fractal_noise(rng, image.shape, grain_px, rng.uniform(1, 2))
    opacity = np.clip((envelope * (1 + rng.uniform(0.2, 0.7) * noise) - 0.5) * sample_log_uniform(rng, 1.5, 12), 0, 1)
    if rng.random() < 0.35:
        relief = sample_noise(rng, image.shape, grain_px * rng.uniform(0.7, 1.5))
        slope = cv2.Sobel(relief, cv2.CV_32F, 1, 0) * (0.1 * grain_px)
        return blend(image, image * to_three_channels(np.exp(np.clip(slope - 0.3, -2, 1))), opacity)
    hue_deg = rng.uniform(5, 45) if rng.random() < 0.6 else rng.uniform(0, 360)
    color = convert_hsv_to_bgr(hue_deg, rng.uniform(0, 0.7), rng.uniform(0.1, 0.85))
    layer = image * color if rng.random() < 0.6 else color
    return blend(image, layer, opacity * rng.uniform(0.6, 1))


def _render_glare(rng: Generator, size_px: int) -> Array:
    axis = np.arange(size_px, dtype=np.float32)
    offsets = [(axis - rng.uniform(0, size_px)) / sample_log_uniform(rng, 5, 120) for _ in "xy"]
    x, y = (np.exp(-np.minimum(offset**2, 20)) for offset in offsets)
    ripple = 1 + rng.random() * 0.5 * sample_noise(rng, (size_px, size_px), sample_log_uniform(rng, 1.5, 14))
    return y[:, None] * x * ripple * rng.uniform(0.2, 1.2)
