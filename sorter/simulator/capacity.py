"""Estimates this computer's capacity by timing the real line on rendered images."""

import time
from contextlib import closing
from dataclasses import replace
from itertools import count
from typing import Any

from sorter.capture.recording import FrameAction
from sorter.decision.recipe import Recipe
from sorter.frame import Frame
from sorter.optics.mapping import Optics
from sorter.runtime.controller import LineController
from sorter.runtime.resources import LineResources, open_resources
from sorter.settings.belt import BeltSettings
from sorter.settings.line import LineSettings
from sorter.simulator.looped_belt import LOOP_LENGTH_MM, LoopedBelt
from sorter.simulator.sprites import VARIETIES

_LANE_COUNT = 3
_FRAMES_PER_LOOP = 48
_PITCHES_MM = (LOOP_LENGTH_MM / 4, 65)
_MAX_UTILIZATION = 0.5  # The remainder is reserved for decoding, records and bursts.
_MIN_VIEW_COUNT = 3
_FRUIT_LENGTH_MM = 50


def measure_capacity(
    settings: LineSettings, size_px: tuple[int, int], camera_frames_per_s: float, view_mm: float, duration_s: float
) -> dict[str, Any]:
    """Time a sparse and a dense belt, and solve for the cost per frame and the cost per fruit."""
    mm_per_px, costs = view_mm / size_px[0], []
    with open_resources(settings) as resources:
        settings = resources.settings.model_copy(update={"belt": BeltSettings(), "log_interval_s": 86_400})
        resources = replace(resources, settings=settings, optics=Optics.from_scale(mm_per_px), recipe=Recipe())
        for pitch_mm in _PITCHES_MM:
            belt = LoopedBelt(list(VARIETIES), _LANE_COUNT, pitch_mm, mm_per_px, _FRAMES_PER_LOOP, size_px=size_px)
            costs.append(_measure_frame_cost(resources, belt, duration_s / 2))
        backend = resources.classifier.backend.description
    (sparse_s, sparse_fruit), (dense_s, dense_fruit) = costs
    fruit_s = max((dense_s - sparse_s) / (dense_fruit - sparse_fruit), 1e-6)
    frame_s = max(sparse_s - sparse_fruit * fruit_s, 1e-6)
    # The frame rate is limited so that at least half of the time budget remains for fruit.
    frames_per_s = min(camera_frames_per_s, _MAX_UTILIZATION / 2 / frame_s)
    return {
        "backend": backend,
        "images_per_s": round(1 / dense_s, 1),
        "fruit_per_s": round(dense_fruit / dense_s, 1),
        "frame_ms": round(1000 * frame_s, 2),
        "fruit_ms": round(1000 * fruit_s, 2),
        "held_frames_per_s": round(frames_per_s, 1),
        "held_fruit_per_s": round((_MAX_UTILIZATION - frames_per_s * frame_s) / fruit_s),
        "held_speed_mm_s": round(frames_per_s * (view_mm - _FRUIT_LENGTH_MM) / 2 / _MIN_VIEW_COUNT),
    }


def _measure_frame_cost(resources: LineResources, belt: LoopedBelt, duration_s: float) -> tuple[float, float]:
    """Return (seconds per frame, fruit per frame)."""
    frame_indices = count()
    with closing(LineController(resources)) as controller:
        counters = controller.throughput.total_counters
        samples: list[tuple[float, int, int]] = []  # One after each belt loop, so the first loop is a warm-up.
        while not samples or samples[-1][0] - samples[0][0] < duration_s:
            for image, index in zip(belt.images, frame_indices, strict=False):
                controller.process_frame(Frame(index, index / 30, image), index / 30, FrameAction.PROCESS)
            controller.wait_for_grading()
            samples.append((time.monotonic(), counters.frame_count, counters.outlet_counts.total()))
    elapsed_s, frame_count, fruit_count = (end - start for start, end in zip(samples[0], samples[-1], strict=True))
    return elapsed_s / frame_count, fruit_count / frame_count
