"""A simulated camera over a belt whose layout is extended on demand."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import count

import numpy as np

from sorter.calibration.target import CalibrationTarget
from sorter.frame import BgrImage
from sorter.optics.mapping import Optics
from sorter.simulator.feed import FEED_EMPTY, FEED_MIXED, FEED_TARGET_HANDHELD, FEED_TARGET_ON_BELT, FeedSelector
from sorter.simulator.layout import generate_layout
from sorter.simulator.renderer import BeltRenderer, BeltSurface
from sorter.simulator.sprites import Sprite
from sorter.simulator.target_renderer import TargetRenderer

_OUT_OF_VIEW_MM = 260
_GROUP_GAP_MM = 60
_GROUP_SIZE = 3  # Fruit per lane. Small enough to generate the sprites between two frames.

SpriteSource = tuple[float, Callable[[], Sprite]]
"""A variety's weight in the mixed feed, and its sprite factory."""


class ContinuousBelt:
    def __init__(
        self,
        optics: Optics,
        sources: Mapping[str, SpriteSource],
        lane_count: int,
        lane_width_mm: float,
        pitch_mm: float,
        seed: int,
    ) -> None:
        self.feed = FeedSelector(tuple(sources))
        self._optics, self._sources, self._seed = optics, sources, seed
        self._lane_geometry, self._pitch_mm = (lane_count, lane_width_mm), pitch_mm
        self._rng = np.random.default_rng(seed)
        self._renderer = BeltRenderer(optics, [], BeltSurface(), seed=seed)
        self._layout_end_mm = 0.0

    def render_image(self, travel_mm: float) -> BgrImage:
        selection = self.feed.selection
        if selection == FEED_TARGET_ON_BELT:
            return self._target_renderer.render_on_belt(rotation_deg=3)
        if selection == FEED_TARGET_HANDHELD:
            x, y = self._rng.choice([-1.1, -0.37, 0.37, 1.1], 2).tolist()
            tilt_x, tilt_y, rotation = self._rng.uniform(-1, 1, 3).tolist()
            return self._target_renderer.render_handheld((x, y), (30 * tilt_x, 30 * tilt_y), 12 * rotation)
        if selection != FEED_EMPTY and self._layout_end_mm < travel_mm + _OUT_OF_VIEW_MM:
            self._extend_layout(travel_mm, selection)
        return self._renderer.render_image(travel_mm)

    def _extend_layout(self, travel_mm: float, selection: str) -> None:
        start_mm = max(self._layout_end_mm, travel_mm + _OUT_OF_VIEW_MM - self._pitch_mm / 2)
        span_mm = (start_mm, start_mm + _GROUP_SIZE * self._pitch_mm)
        sprites = self._generate_sprites(selection)
        group = generate_layout(sprites, self._rng, span_mm, *self._lane_geometry, self._pitch_mm)
        retained = [fruit for fruit in self._renderer.layout if fruit.belt_mm > travel_mm - _OUT_OF_VIEW_MM]
        self._renderer.set_layout(retained + group)
        self._layout_end_mm = group[-1].belt_mm + _GROUP_GAP_MM

    def _generate_sprites(self, selection: str) -> Iterator[Sprite]:
        names, weights = list(self._sources), np.array([weight for weight, _ in self._sources.values()])
        mixed_names = (names[self._rng.choice(len(names), p=weights / weights.sum())] for _ in count())
        return (self._sources[next(mixed_names) if selection == FEED_MIXED else selection][1]() for _ in count())

    @cached_property
    def _target_renderer(self) -> TargetRenderer:
        return TargetRenderer(self._optics, CalibrationTarget.from_spec(), self._seed)
