"""A belt with a periodic layout, so that its images are rendered once and reused."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sorter.simulator.layout import GroundTruthFruit, generate_layout
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.renderer import BeltRenderer, BeltSurface
from sorter.simulator.sprites import generate_date_sprites

LOOP_LENGTH_MM = 1440
LANE_WIDTH_MM = 64
_FIELD_OF_VIEW_MM = 320
_CAMERA_HEIGHT_MM = 20_000  # Nearly orthographic, so that one scale is valid for the whole image.


class LoopedBelt:
    """The belt moves to the right. `images` cover one loop at intervals of `step_mm`."""

    def __init__(
        self,
        varieties: Sequence[str],
        lane_count: int,
        pitch_mm: float,
        mm_per_px: float,
        frame_count: int,
        seed: int = 0,
        size_px: tuple[int, int] | None = None,
    ) -> None:
        rng = np.random.default_rng(seed)
        sprites = generate_date_sprites(rng, varieties)
        span_mm = (0, LOOP_LENGTH_MM - pitch_mm / 2)
        self._layout = generate_layout(sprites, rng, span_mm, lane_count, LANE_WIDTH_MM, pitch_mm)
        size_px = size_px or (round(_FIELD_OF_VIEW_MM / mm_per_px), round(lane_count * LANE_WIDTH_MM / mm_per_px))
        focal_px = _CAMERA_HEIGHT_MM / mm_per_px
        optics = make_simulated_optics(size_px, _CAMERA_HEIGHT_MM, focal_px, (0, 0), k1=0, center_offset_px=(0, 0))
        layout = self.get_ground_truth(-LOOP_LENGTH_MM, 2 * LOOP_LENGTH_MM)
        renderer = BeltRenderer(optics, layout, BeltSurface(), seed=seed)
        self.step_mm = LOOP_LENGTH_MM / frame_count
        self.images = [renderer.render_image(step * self.step_mm) for step in range(frame_count)]

    def get_ground_truth(self, start_mm: float, end_mm: float) -> list[GroundTruthFruit]:
        loops = range(int(start_mm // LOOP_LENGTH_MM), int(end_mm // LOOP_LENGTH_MM) + 1)
        layout = (replace(fruit, belt_mm=fruit.belt_mm + i * LOOP_LENGTH_MM) for i in loops for fruit in self._layout)
        return [fruit for fruit in layout if start_mm <= fruit.belt_mm < end_mm]
