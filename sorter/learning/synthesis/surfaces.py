"""Conveyor surfaces: materials, rollers, cleats and perforations."""

import cv2
import numpy as np
from numpy.random import Generator

from sorter.frame import Array
from sorter.learning.synthesis.colors import sample_surface_color
from sorter.learning.synthesis.drawing import blend, fill_color, to_three_channels
from sorter.learning.synthesis.sampling import sample_fractal_noise, sample_log_uniform, sample_noise


def render_material(rng: Generator, size_px: int, max_roughness: float = 0.2) -> Array:
    shape, strength = (size_px, size_px), sample_log_uniform(rng, 0.003, max_roughness)
    shade = np.ones(shape, np.float32)
    for low_px, high_px in ((1, 4), (4, 18), (18, 120)):
        stretch = sample_log_uniform(rng, 2, 30) if rng.random() < 0.3 else 1
        noise = sample_noise(rng, shape, sample_log_uniform(rng, low_px, high_px), stretch)
        shade += strength * rng.random() * (noise.T if rng.random() < 0.5 else noise)
    if rng.random() < max_roughness:  # Relief, as on concrete, worn rubber and hammered metal.
        cell_px = sample_log_uniform(rng, 2.5, 24)
        relief = np.maximum(sample_fractal_noise(rng, shape, cell_px) - rng.uniform(-1.5, 1), 0)
        slope = cv2.Sobel(relief, cv2.CV_32F, 1, 0) * (rng.uniform(0.01, 0.09) * cell_px**0.7)
        shade += np.clip(slope.T if rng.random() < 0.5 else slope, -0.8, 0.5)
    return to_three_channels(shade) * fill_color(shape, sample_surface_color(rng))


def sample_coordinates(rng: Generator, size_px: int) -> tuple[Array, Array]:
    """Each pixel's position along and across a belt that is rotated and seen in perspective."""
    angle = rng.integers(4) * np.pi / 2 + rng.normal(0, 0.06) if rng.random() < 0.7 else rng.uniform(0, 7)
    x = np.arange(size_px, dtype=np.float32) - size_px / 2
    y, cosine, sine = x[:, None], float(np.cos(angle)), float(np.sin(angle))
    tilt_x, tilt_y = (rng.normal(0, 0.25, 2).clip(-0.7, 0.7) / size_px * (rng.random() < 0.5)).tolist()
    depth = 1 + tilt_x * x + tilt_y * y
    return (cosine * x + sine * y) / depth + rng.uniform(0, 300), (cosine * y - sine * x) / depth + rng.uniform(0, 300)


def _compute_phase(cycles: Array) -> Array:
    """The fractional part, in [0, 1). Faster than `% 1`."""
    return cycles - np.floor(cycles)


def add_bars(rng: Generator, image: Array, along: Array, across: Array, object_px: float) -> Array:
    """Rods, rollers, spools and cleats."""
    period_px = max(5, object_px * sample_log_uniform(rng, 0.2, 5))
    duty = np.full_like(along, rng.uniform(0.05, 1))
    material, roundness = render_material(rng, len(image)), rng.random() ** 0.5
    if rng.random() < 0.3:  # Hourglass rollers, which narrow where they hold a fruit.
        roller_taper = np.abs(np.sin(across * (np.pi / (object_px * rng.uniform(0.4, 2.5)))))
        duty *= 1 - rng.uniform(0.1, 0.55) * roller_taper
        material *= to_three_channels(1 - rng.uniform(-0.3, 0.5) * roller_taper)
    offset = (_compute_phase(along / period_px) - 0.5) * 2 / duty
    material *= to_three_channels(1 - roundness + roundness * np.sqrt(np.clip(1 - offset**2, 0, 1)))
    if rng.random() < 0.4:
        tints = rng.uniform(0.4, 1.4, (8, 3 if rng.random() < 0.5 else 1)).astype(np.float32)
        material *= tints[np.floor(along / period_px).astype(np.int32) & 7]
    for _ in range(rng.choice(3, p=[0.35, 0.45, 0.2])):  # Lamps mirrored in metal.
        glint = np.exp(-np.minimum(((offset - rng.uniform(-0.7, 0.7)) / rng.uniform(0.05, 0.35)) ** 2, 20))
        specular_noise = 1 + rng.random() * 0.7 * sample_fractal_noise(rng, along.shape, sample_log_uniform(rng, 2, 50))
        material += to_three_channels(rng.uniform(-0.2, 0.9) * glint * specular_noise)
    if rng.random() < 0.35:
        is_groove = _compute_phase(across / max(4, object_px * sample_log_uniform(rng, 0.1, 3))) < rng.uniform(
            0.04, 0.4
        )
        material *= to_three_channels(1 - np.float32(rng.uniform(0.2, 0.9)) * is_groove)
    if rng.random() < 0.3:  # Rollers that end within the image, on a thinner shaft.
        half_length_px = len(image) * rng.uniform(0.25, 0.5)
        offset = np.where(np.abs(across - across.mean()) < half_length_px, offset, offset * rng.uniform(2, 6))
    shadow = 1 - rng.random() * np.exp(-np.minimum((offset / 1.6) ** 2, 20))
    image = image * to_three_channels(shadow * (0.3 if rng.random() < 0.3 else 1))
    return blend(image, material, np.clip((1 - np.abs(offset)) * period_px * duty / 2 + 0.5, 0, 1))


def add_lattice(rng: Generator, image: Array, along: Array, across: Array, object_px: float) -> Array:
    """Perforations, slots, hinges, wire mesh and grip textures."""
    period_px = max(3, object_px * sample_log_uniform(rng, 0.06, 1.1))
    row_px = max(3, period_px * (1 if rng.random() < 0.5 else sample_log_uniform(rng, 0.3, 3)))
    row = across / row_px
    column = along / period_px + rng.choice([0, 0.5]).item() * np.floor(row)
    u = np.abs(_compute_phase(column) - 0.5) / rng.uniform(0.1, 0.46)
    v = np.abs(_compute_phase(row) - 0.5) / rng.uniform(0.1, 0.55)
    v = v if rng.random() < 0.6 else np.abs(_compute_phase(row) - 0.5) * (row_px / period_px / rng.uniform(0.2, 0.3))
    distance = (np.sqrt(u * u + v * v), np.maximum(u, v), u + v)[rng.choice(3, p=[0.5, 0.35, 0.15])]
    hole = image * rng.uniform(0.02, 0.7) if rng.random() < 0.8 else sample_surface_color(rng)
    image = blend(image, hole, np.clip((1 - distance) * min(period_px, row_px) / 3 + 0.5, 0, 1))
    if rng.random() < 0.45:
        pitch_px, hinge_offset = period_px * int(rng.integers(1, 4)), np.tanh(6 * np.sin(np.pi * row))
        phase = _compute_phase((along + rng.uniform(0, 0.25) * period_px * hinge_offset) / pitch_px)
        hinges = cv2.morphologyEx(phase, cv2.MORPH_GRADIENT, np.ones((int(rng.integers(2, 5)),) * 2, np.uint8)) > 0.5
        image *= to_three_channels(1 - np.float32(rng.uniform(0.4, 0.95)) * hinges)
    return image


def _render_machinery(rng: Generator, size_px: int) -> Array:
    """Overlapping beams, pipes and panels. Each crosses the image, so that none has the outline of an object."""
    canvas = (render_material(rng, size_px).clip(0, 1) * 255).astype(np.uint8)
    palette, base_angle = [sample_surface_color(rng) for _ in range(3)], rng.uniform(0, np.pi)
    for _ in range(rng.integers(6, 40)):
        angle = base_angle + rng.integers(2) * np.pi / 2 + rng.normal(0, 0.05 if rng.random() < 0.8 else 1)
        center, step = rng.uniform(0, size_px, 2), 2 * size_px * np.array([np.cos(angle), np.sin(angle)])
        ends = [(center + sign * step).astype(int).tolist() for sign in (-1, 1)]
        color, width_px = 255 * palette[rng.integers(3)] * rng.uniform(0.3, 1.3), sample_log_uniform(rng, 1, 50)
        for scale, level in ((1.2, 0.5), (1, 1), (0.3, rng.uniform(1, 1.5))):
            cv2.line(canvas, ends[0], ends[1], (color * level).tolist(), max(1, int(width_px * scale)), cv2.LINE_AA)
    texture = 1 + 0.2 * rng.random() * sample_fractal_noise(rng, canvas.shape, sample_log_uniform(rng, 4, 60))
    return canvas * to_three_channels(texture / 255)


def _render_pattern(rng: Generator, size_px: int) -> Array:
    """Corrosion, marbling or printed fabric: several colours in interlocking regions."""
    shape, cell_px = (size_px, size_px), sample_log_uniform(rng, 5, 50)
    image, tile_px = render_material(rng, size_px), int(rng.integers(16, 90)) if rng.random() < 0.4 else size_px
    for _ in range(rng.integers(1, 4)):
        noise = sample_fractal_noise(rng, shape, cell_px, sample_log_uniform(rng, 1, 4))[:tile_px, :tile_px]
        noise = np.pad(noise, (0, size_px - tile_px), "symmetric")
        field = noise if rng.random() < 0.5 else rng.uniform(0.1, 0.5) - np.abs(noise)
        color = sample_surface_color(rng) if rng.random() < 0.7 else np.full(3, rng.choice([0.05, 0.95]))
        image = blend(image, color, np.clip(field * sample_log_uniform(rng, 0.7, 12), 0, 1))
    return image


def render_surface(rng: Generator, size_px: int, object_px: float) -> Array:
    """A square of one kind of surface, whose pattern pitch suits objects `object_px` long."""
    kinds = ["plain", "bars", "lattice", "both", "machinery", "pattern"]
    kind = rng.choice(kinds, p=[0.3, 0.33, 0.16, 0.07, 0.08, 0.06])
    if kind == "machinery":
        return _render_machinery(rng, size_px)
    if kind == "pattern":
        return _render_pattern(rng, size_px)
    image, (along, across) = render_material(rng, size_px), sample_coordinates(rng, size_px)
    if kind in ("lattice", "both"):
        image = add_lattice(rng, image, along, across, object_px)
    if kind in ("bars", "both"):
        for _ in range(1 + (rng.random() < 0.35)):
            axes = (along + rng.uniform(0, 99), across) if rng.random() < 0.8 else (across, along)
            image = add_bars(rng, image, *axes, object_px)
    return image
