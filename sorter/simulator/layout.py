"""The ground-truth positions of fruit on the simulated belt."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sorter.frame import Array
from sorter.simulator.sprites import Sprite


@dataclass(frozen=True)
class GroundTruthFruit:
    """A fruit that passes the image center when the belt travel is `belt_mm`."""

    sprite: Sprite
    belt_mm: float
    across_mm: float
    lane: int
    rotation: complex
    """A unit complex number: the angle from the belt direction to the sprite's x axis."""

    @cached_property
    def diameter_mm(self) -> float:
        return float(self.sprite.compute_widths_mm().min())

    @cached_property
    def extent_mm(self) -> tuple[float, float]:
        """The extent along the belt, relative to the center: (backward, which is negative; forward)."""
        offsets_mm: Array = (self.sprite.outline_mm * self.rotation).real
        return float(offsets_mm.min()), float(offsets_mm.max())


def generate_layout(
    sprites: Iterator[Sprite],
    rng: np.random.Generator,
    span_mm: tuple[float, float],
    lane_count: int,
    lane_width_mm: float,
    pitch_mm: float,
    touching_fraction: float = 0,
) -> list[GroundTruthFruit]:
    """Fill each lane with random pitch and rotation. `touching_fraction` of the fruit touch the previous one."""
    layout = []
    for lane in range(1, lane_count + 1):
        belt_mm, previous = span_mm[0] + rng.uniform(0, pitch_mm), None
        while belt_mm < span_mm[1]:
            sprite, rotation = next(sprites), np.exp(1j * rng.uniform(0, 2 * np.pi))
            across_mm = (lane - (lane_count + 1) / 2) * lane_width_mm + rng.uniform(-3, 3)
            fruit = GroundTruthFruit(sprite, belt_mm, across_mm, lane, rotation)
            if previous:
                contact_mm = previous.belt_mm + _compute_contact_distance_mm(previous, fruit)
                belt_mm = contact_mm if rng.random() < touching_fraction else max(belt_mm, contact_mm + 4)
            previous = GroundTruthFruit(sprite, belt_mm, across_mm, lane, rotation)
            layout.append(previous)
            belt_mm += pitch_mm * rng.uniform(0.7, 1.3)
    return sorted(layout, key=lambda fruit: fruit.belt_mm)


def _compute_contact_distance_mm(leading: GroundTruthFruit, trailing: GroundTruthFruit) -> float:
    """Return the center distance along the belt at which the two outlines touch."""
    leading_mm = leading.sprite.outline_mm[::2] * leading.rotation + 1j * leading.across_mm
    trailing_mm = trailing.sprite.outline_mm[::2] * trailing.rotation + 1j * trailing.across_mm
    gaps_mm = trailing_mm[:, None] - leading_mm
    return float(np.max(gaps_mm.real, where=abs(gaps_mm.imag) < 0.6, initial=0))
