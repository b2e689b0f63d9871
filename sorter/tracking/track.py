"""One object through the frames that show it."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from sorter.detection.ellipse import Ellipse
from sorter.frame import Frame
from sorter.tracking.projection import PlaneDetection

_OBSERVATION_COUNT = 2
_MAX_HIT_SCORE = 6
_MIN_MOVEMENT_RADII, _CERTAIN_MOVEMENT_RADII = 0.6, 2.5
_MIN_STRAIGHTNESS = 0.6
_NOISE_RADII = 0.3
_MIN_STATIONARY_HITS = 3
_MAX_RADIUS_CHANGE = 0.15  # A larger one is a different outline, whose centre has moved by itself.


class Observation(NamedTuple):
    frame: Frame
    ellipse: Ellipse
    position_mm: complex
    travel_mm: float


@dataclass(eq=False, slots=True)
class Track:
    detection: PlaneDetection
    """The latest."""
    apparent_position_mm: complex
    center_px: complex
    """Both are for the current frame: detected, followed by optical flow, or else predicted."""
    first_position_mm: complex
    waypoint_mm: complex
    first_travel_mm: float
    detection_travel_mm: float
    """The odometer at its first and at its latest detection."""
    score_sum: float
    parallax: float = 1.0
    """From its apparent position to its true one: its outline lies above the belt, and so appears further out."""
    hit_count: int = 1
    hit_score: int = 1
    """Rises with each keyframe that detects it, and falls with each that does not."""
    is_matched: bool = True
    """The latest keyframe detected it."""
    is_located: bool = True
    """Its position in the current frame is measured, not predicted."""
    has_moved: bool = False
    """Its detections have moved, as those of a fixed part of the machine do not."""
    path_length_mm: float = 0
    """The length of its detections' path up to `waypoint_mm`, in steps longer than their noise."""
    has_left_start: bool = False
    slip_mm: complex = 0j
    """How far it has lately moved relative to the belt."""
    has_approached: bool = False
    """It has been before the counting line."""
    has_crossed: bool = False
    fruit_id: int | None = None
    whole_view_count: int = 0
    observations: deque[Observation] = field(default_factory=lambda: deque(maxlen=_OBSERVATION_COUNT))
    """The latest frames that located it, until it crosses."""

    @classmethod
    def from_detection(cls, detection: PlaneDetection, travel_mm: float) -> Self:
        position_mm = detection.apparent_position_mm
        center_px = complex(*detection.ellipse[:2])
        return cls(detection, position_mm, center_px, position_mm, position_mm, travel_mm, travel_mm, detection.score)

    @property
    def position_mm(self) -> complex:
        return self.apparent_position_mm * self.parallax

    @property
    def ellipse(self) -> Ellipse:
        return Ellipse(self.center_px.real, self.center_px.imag, *self.detection.ellipse[2:])

    @property
    def score(self) -> float:
        return self.score_sum / self.hit_count

    @property
    def is_stationary(self) -> bool:
        return self.hit_count >= _MIN_STATIONARY_HITS and not self.has_moved

    def add_detection(self, detection: PlaneDetection, travel_mm: float) -> None:
        self.has_moved = self.shows_movement(detection)
        position_mm = detection.apparent_position_mm
        self.has_left_start |= abs(position_mm - self.first_position_mm) > _CERTAIN_MOVEMENT_RADII * detection.radius_mm
        step_mm = abs(position_mm - self.waypoint_mm)
        if not self.has_left_start and step_mm > _NOISE_RADII * detection.radius_mm:
            self.path_length_mm, self.waypoint_mm = self.path_length_mm + step_mm, position_mm
        self.detection, self.is_matched, self.is_located = detection, True, True
        self.apparent_position_mm, self.center_px = detection.apparent_position_mm, complex(*detection.ellipse[:2])
        self.hit_count, self.hit_score = self.hit_count + 1, min(self.hit_score + 1, _MAX_HIT_SCORE)
        self.score_sum += detection.score
        self.detection_travel_mm = travel_mm

    def add_miss(self) -> None:
        self.is_matched = False
        self.hit_score -= 1

    def is_comparable(self, detection: PlaneDetection) -> bool:
        """Whether `detection` and the previous keyframe's show one whole shape, whose centre is comparable."""
        is_same_size = abs(detection.radius_mm / self.detection.radius_mm - 1) < _MAX_RADIUS_CHANGE
        return is_same_size and self.is_matched and self.detection.is_whole and detection.is_whole

    def shows_movement(self, detection: PlaneDetection) -> bool:
        """Whether it has travelled, up to `detection`. A glare whose detections move back and forth has not."""
        distance_mm = abs(detection.apparent_position_mm - self.first_position_mm)
        radius_mm = max(detection.radius_mm, self.detection.radius_mm)
        path_mm = self.path_length_mm + abs(detection.apparent_position_mm - self.waypoint_mm)
        return self.has_left_start or distance_mm > max(_MIN_MOVEMENT_RADII * radius_mm, _MIN_STRAIGHTNESS * path_mm)
