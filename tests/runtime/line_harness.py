"""A complete line in simulated time, with the real model and the real board driver."""

import time
from bisect import bisect
from collections import deque
from contextlib import ExitStack, closing

import numpy as np

from sorter.classification.metadata import get_shipped_model_path
from sorter.frame import Frame
from sorter.records.store import RecordStore
from sorter.runtime.controller import LineController
from sorter.runtime.resources import open_resources
from sorter.settings.line import LiveSettings
from sorter.settings.reader import read_yaml
from sorter.settings.yaml_io import dump_yaml
from sorter.simulator.diverters import compute_destinations
from sorter.simulator.stepped_board import SteppedBoard

VARIETIES = ("Degla Baida", "Tantboucht")
LENGTH_RECIPE_YAML = "min_confidence: 0\nrules: [{outlet: Degla Baida, length_mm: {min: 37}}, {outlet: Tantboucht}]\n"
FRAME_INTERVAL_S = 0.05
MAX_FRAMES_PER_STEP = 4  # The rate at which a backlog is processed after a stall.
MM_PER_COUNT = 0.2


def write_line_config(directory, lanes=1, mm_per_px=1, **overrides):
    outlets = {
        name: {
            "distance_mm": 450 + 200 * i,
            "channels": list(range(lanes * i, lanes * (i + 1))),
            "delay_ms": 10,
            "pulse_ms": 20,
        }
        for i, name in enumerate(VARIETIES)
    }
    settings = {
        "camera": {"source": "0"},
        "belt": {"direction": "right", "lanes": lanes},
        "mm_per_px": mm_per_px,
        "model": str(get_shipped_model_path("drawn")),
        "backend": "onnxruntime",
        "recipe": "recipe.yaml",
        "board": {"port": "simulated"},
        "outlets": outlets,
    }
    (directory / "recipe.yaml").write_text(LENGTH_RECIPE_YAML)
    (directory / "line.yaml").write_text(dump_yaml(settings | overrides))
    return directory / "line.yaml"


class LineHarness(ExitStack):
    """The thread that calls `advance_time` owns `line`. Other threads use `line.client`.

    The belt moves `images_per_frame` of its images in each frame. To inject faults, set `transform_image` (None drops
    the frame), `is_host_stalled`, `wall_clock_offset_s` or `stepped_board.is_connected`.
    """

    def __init__(self, config_path, belt, recorder=None, on_record=None):
        super().__init__()
        self.settings, self.belt = read_yaml(config_path, LiveSettings), belt
        self.images_per_frame, self.transform_image = 2, lambda image: image
        self.is_host_stalled, self.wall_clock_offset_s = False, 0
        self.records = []
        self._frame_queue, self._frame_index = deque(maxlen=16), 0
        self._step_count = self._image_index = 0
        self._speed_segments = [(0, 0, 0)]  # (start_s, first image index, images per frame)
        self.stepped_board = SteppedBoard(self.settings.board, lambda time_s: self.get_travel_mm(time_s) / MM_PER_COUNT)
        self.board = self.stepped_board.device
        self.resources = self.enter_context(open_resources(self.settings))
        self.records_directory = self.settings.get_records_directory(config_path)
        self.store = RecordStore(self.records_directory, self.settings.records.max_mb, self._get_wall_clock_s)
        self.enter_context(closing(self.store))
        on_record = on_record or self.records.append
        self.line = LineController(self.resources, self.stepped_board.driver, on_record, self.store, recorder)
        self.enter_context(closing(self.line))

    @property
    def now_s(self):
        return self.stepped_board.now_s

    def advance_time(self, duration_s):
        for _ in range(round(duration_s / FRAME_INTERVAL_S)):
            if self.images_per_frame != self._speed_segments[-1][2]:
                self._speed_segments.append((self.now_s, self._image_index, self.images_per_frame))
            self._step_count += 1
            self._image_index += self.images_per_frame
            self.stepped_board.advance_to(self._step_count * FRAME_INTERVAL_S)
            image = self.transform_image(self.belt.images[self._image_index % len(self.belt.images)])
            if image is not None:
                self._frame_queue.append(Frame(self._frame_index, self.now_s, image))
                self._frame_index += 1
            if not self.is_host_stalled:
                for _ in range(min(MAX_FRAMES_PER_STEP, len(self._frame_queue)) or 1):
                    self.line.process_frame(self._frame_queue.popleft() if self._frame_queue else None, self.now_s)
                self.line.wait_for_grading()

    def get_travel_mm(self, time_s):
        segment_index = bisect(self._speed_segments, time_s, key=lambda segment: segment[0]) - 1
        start_s, image_index, images_per_frame = self._speed_segments[segment_index]
        return (image_index + (time_s - start_s) / FRAME_INTERVAL_S * images_per_frame) * self.belt.step_mm

    def get_destinations(self):
        """Return (ground-truth fruit, outlet name or None) for each fruit that has passed the camera."""
        layout = self.belt.get_ground_truth(-200, self.get_travel_mm(self.now_s) + 50)
        pulses = self.stepped_board.get_pulses()
        destinations = compute_destinations(layout, self.settings.outlets, pulses, self.get_travel_mm)
        return list(zip(layout, destinations, strict=True))

    def find_missorted_fruit(self):
        return [
            (fruit.belt_mm, destination)
            for fruit, destination in self.get_destinations()
            if destination not in (None, fruit.sprite.variety)
        ]

    def _get_wall_clock_s(self):
        return time.time() + self.wall_clock_offset_s


def simulate_covered_lens(image, rng=np.random.default_rng(0)):  # noqa: B008
    return rng.integers(50, 56, image.shape, np.uint8)


def get_alarm_codes(harness):
    return {alarm.code.key for alarm in harness.line.client.get_status().alarms}
