"""Rendered belt video with ground truth, and helpers that run the vision pipeline on it."""

from dataclasses import dataclass

import numpy as np

from sorter.detection.model import load_shipped_detector
from sorter.frame import Frame
from sorter.measurement.vision_pipeline import VisionPipeline
from sorter.settings.belt import BeltSettings
from sorter.simulator.layout import generate_layout
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.renderer import BeltRenderer, BeltSurface
from sorter.simulator.sprites import generate_date_sprites

WHITE, BLUE, GREEN, GRAY = (205, 208, 208), (160, 90, 30), (110, 150, 50), (140, 140, 140)
CAMERA_OPTICS = make_simulated_optics((800, 448), focal_px=1150)


def make_layout(seed, span_mm=(260, 1000), lane_count=3, lane_width_mm=56, pitch_mm=90, touching_fraction=0):
    rng = np.random.default_rng(seed)
    return generate_layout(
        generate_date_sprites(rng), rng, span_mm, lane_count, lane_width_mm, pitch_mm, touching_fraction
    )


@dataclass
class SyntheticVideo:
    ground_truth_fruit: list
    travels_mm: np.ndarray
    frames_per_s: float = 50
    optics: object = CAMERA_OPTICS
    surface: BeltSurface = BeltSurface()  # noqa: RUF009
    heading: complex = 1
    brightness: object = 1.0
    dropped_indices: tuple = ()

    def __post_init__(self):
        self.renderer = BeltRenderer(self.optics, self.ground_truth_fruit, self.surface, self.heading)
        self.retained_indices = [i for i in range(len(self.travels_mm)) if i not in self.dropped_indices]

    def generate_frames(self):
        gains = np.broadcast_to(self.brightness, len(self.travels_mm))
        for index, i in enumerate(self.retained_indices):
            yield Frame(index, i / self.frames_per_s, self.renderer.render_image(self.travels_mm[i], float(gains[i])))

    def match_ground_truth(self, fruit):
        """Return (fruit, ground truth) pairs whose centers are within 20 px. Unmatched fruit are omitted."""
        pairs = {}
        for counted in fruit:
            travel_mm = self.travels_mm[self.retained_indices[counted.frame_index]]
            distances_px = {
                i: np.linalg.norm(self.renderer.project_center_px(truth, travel_mm) - counted.measurement.center_px)
                for i, truth in enumerate(self.ground_truth_fruit)
                if abs(truth.belt_mm - travel_mm) < 300
            }
            if distances_px and min(distances_px.values()) < 20:
                pairs.setdefault(min(distances_px, key=distances_px.get), counted)
        return [(pairs[i], self.ground_truth_fruit[i]) for i in sorted(pairs)]


def run_vision_pipeline(frames, optics, **settings):
    """Return (counted fruit, belt motion per frame, pipeline). `settings` are fields of BeltSettings."""
    vision, results = None, []
    for frame in frames:
        vision = vision or VisionPipeline(load_shipped_detector(), frame, optics, BeltSettings(**settings))
        if result := vision.process_frame(frame):
            results.append(result)
            vision.measure_approaching()
    return [fruit for result in results for fruit in result.fruit], [result.motion for result in results], vision


def compute_size_error_p95_mm(pairs):
    errors = [
        (
            fruit.measurement.size.length_mm - truth.sprite.compute_widths_mm().max(),
            fruit.measurement.size.diameter_mm - truth.diameter_mm,
        )
        for fruit, truth in pairs
    ]
    return np.percentile(np.abs(errors), 95, axis=0).max()


def compute_spacing_error_p95_mm(pairs):
    measured_mm, true_mm = np.array([(fruit.odometer_mm, truth.belt_mm) for fruit, truth in pairs]).T
    spacing_mm = true_mm - true_mm[:, None]
    errors_mm = abs(measured_mm - measured_mm[:, None] - spacing_mm)
    return np.percentile(errors_mm[(spacing_mm > 0) & (spacing_mm <= 1000)], 95)
