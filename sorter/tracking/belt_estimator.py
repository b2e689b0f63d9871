"""The one estimator of the belt's motion, from the images and the encoder. It reads no clock."""

import cmath
import threading
from collections import deque
from typing import NamedTuple

import numpy as np

from sorter.alarms import Alarm, AlarmCode
from sorter.motion import BeltMotion
from sorter.tracking.association import compute_consensus
from sorter.tracking.encoder import EncoderCalibration
from sorter.tracking.trajectory import HISTORY_SIZE, Trajectory

_IMAGE_DIRECTIONS = {"right": 1, "down": 1j, "left": -1, "up": -1j}
_CHORD_COUNT = 48
_VELOCITY_WINDOW_S = 0.06  # Long enough to average timestamp jitter, short enough to follow a stop.
# The top speed is the highest mean over the latest segments of travel, so neither a stop nor one bad step changes it.
_SEGMENT_COUNT, _MIN_SEGMENT_MM, _MIN_SEGMENT_S = 32, 100, 0.25
REVERSE_ALARM_MM = 500  # A roll-back at a stop is much shorter.
REVERSE_RECOVERY_MM = 50


class MotionStep(NamedTuple):
    """The belt's displacement since the previous frame."""

    displacement_mm: complex
    is_measured: bool
    """The images showed it."""
    is_known: bool
    """The images or the encoder showed it."""


class BeltEstimator:
    """The line thread adds frames, and the driver's thread adds encoder samples and requests forecasts."""

    def __init__(self) -> None:
        self.motion = BeltMotion(0, 0, 0, is_measured=False)
        """The state at the latest frame. It needs no fit, and has no acceleration."""
        self.encoder_mismatch_count = 0
        self._lock = threading.RLock()
        self._segment_start = self.motion
        self._segment_speeds_mm_s: deque[float] = deque([0], maxlen=_SEGMENT_COUNT)
        self.set_geometry(None, 0)
        self.reset_history()

    def set_geometry(self, direction: str | None, chord_mm: float) -> None:
        """Start with a new view. The heading is measured over chords of length `chord_mm`. Travel continues."""
        self.heading: complex | None = _IMAGE_DIRECTIONS[direction] if direction else None
        """The unit vector of forward travel."""
        self.velocity_mm_s: complex | None = None
        self.direction_alarm: Alarm | None = None
        self._direction, self._min_chord_mm = direction, chord_mm
        self._position_mm = self._chord_mm = self._chord_sum = 0j
        self._chord_axes: deque[complex] = deque(maxlen=_CHORD_COUNT)
        self._recent_positions: deque[tuple[float, complex]] = deque()
        self._reverse_mm = 0.0

    def reset_history(self) -> None:
        """Call it before a pause, after which the wheel or the calibration may be different."""
        with self._lock:
            self.encoder = EncoderCalibration()
            self._travel = Trajectory(min_noise=0.03)
            self.reset_encoder_counts()

    def reset_encoder_counts(self) -> None:
        """Call it when the counts get a new origin, as after a reset of the board."""
        with self._lock:
            self.encoder.restart()
            self._counts = Trajectory(min_noise=0.3)
            self._unpaired_frames: deque[BeltMotion] = deque(maxlen=HISTORY_SIZE)
            self._cached_forecast: BeltMotion | None = None

    def add_step(self, host_s: float, step: MotionStep) -> None:
        self._update_heading(step)
        self._update_velocity(host_s, step)
        step_mm = self._project_on_heading(step.displacement_mm)
        if self._direction and step.is_known:
            self._check_direction(step_mm)
        travel_mm, speed_mm_s = self.motion.travel_mm + step_mm, self._project_on_heading(self.velocity_mm_s or 0j)
        top_speed_mm_s = max(self._segment_speeds_mm_s)
        self.motion = BeltMotion(host_s, travel_mm, speed_mm_s, step.is_measured, top_speed_mm_s=top_speed_mm_s)
        segment_mm, segment_s = travel_mm - self._segment_start.travel_mm, host_s - self._segment_start.host_s
        if abs(segment_mm) >= _MIN_SEGMENT_MM and segment_s >= _MIN_SEGMENT_S:
            self._segment_speeds_mm_s.append(segment_mm / segment_s)
            self._segment_start = self.motion
        with self._lock:
            self._travel.add_sample(host_s, travel_mm)
            self._unpaired_frames.append(self.motion)

    def add_encoder_sample(self, host_s: float, counts: int) -> None:
        with self._lock:
            self._counts.add_sample(host_s, counts + 0.5)  # The true position is between this count and the next.
            self._cached_forecast = None
            # A frame waits for the first sample after it, so that its count is never extrapolated.
            while self._unpaired_frames and self._unpaired_frames[0].host_s <= host_s:
                motion = self._unpaired_frames.popleft()
                frame_counts = self._counts.estimate_position(motion.host_s)
                if frame_counts is not None and not self.encoder.add_sample(motion, frame_counts):
                    self.encoder_mismatch_count += 1

    def predict_displacement_mm(self, host_s: float) -> complex:
        """Return the displacement from the latest frame to the next one, at `host_s`."""
        return (self.velocity_mm_s or 0j) * (host_s - self.motion.host_s)

    def forecast_motion(self) -> BeltMotion:
        """Return the fit that times pulses: that of a calibrated encoder, otherwise that of the images."""
        with self._lock:
            scale = self.encoder.mm_per_count
            if not self._cached_forecast and scale and (fit := self._counts.fit_motion()):
                travel_mm, acceleration = self.encoder.offset_mm + fit.travel_mm * scale, fit.acceleration_mm_s2 * scale
                self._cached_forecast = BeltMotion(fit.host_s, travel_mm, fit.speed_mm_s * scale, True, acceleration)
            return self._cached_forecast or self._travel.fit_motion() or self.motion

    def get_encoder_travel_mm(self, host_s: float) -> float | None:
        """Return the travel by a calibrated encoder alone, from an arbitrary origin."""
        with self._lock:
            if self.encoder.mm_per_count is None or (counts := self._counts.estimate_position(host_s)) is None:
                return None
            return self.encoder.origin_mm + counts * self.encoder.mm_per_count

    def to_encoder_counts(self, travel_mm: float) -> float | None:
        with self._lock:
            return (travel_mm - self.encoder.offset_mm) / scale if (scale := self.encoder.mm_per_count) else None

    def _project_on_heading(self, vector: complex) -> float:
        return (vector / self.heading).real if self.heading else 0.0

    def _update_velocity(self, host_s: float, step: MotionStep) -> None:
        self._position_mm += step.displacement_mm
        if not step.is_measured:
            self._recent_positions.clear()  # Assumed displacements must not enter a measured velocity.
        self._recent_positions.append((host_s, self._position_mm))
        while len(self._recent_positions) > 2 and host_s - self._recent_positions[1][0] >= _VELOCITY_WINDOW_S:
            self._recent_positions.popleft()
        start_s, start_mm = self._recent_positions[0]
        if host_s > start_s:
            self.velocity_mm_s = (self._position_mm - start_mm) / (host_s - start_s)

    def _update_heading(self, step: MotionStep) -> None:
        """The axis is the consensus of recent chords of the belt's path, so that one outlier does not rotate it."""
        if self._chord_axes and not step.is_measured:
            return
        self._chord_mm += step.displacement_mm
        if abs(self._chord_mm) <= self._min_chord_mm:
            return
        chord, self._chord_mm = self._chord_mm / abs(self._chord_mm), 0j
        if step.is_measured:
            self._chord_axes.append(chord**2)  # Doubling the angle makes forward and backward equal.
        self._chord_sum += chord
        axis = cmath.rect(1, cmath.phase(compute_consensus(np.array(self._chord_axes)) or chord**2) / 2)
        forward = _IMAGE_DIRECTIONS[self._direction] if self._direction else self._chord_sum
        self.heading = axis if (forward / axis).real >= 0 else -axis

    def _check_direction(self, step_mm: float) -> None:
        self._reverse_mm = min(max(self._reverse_mm - step_mm, 0), REVERSE_ALARM_MM)
        if self._reverse_mm == REVERSE_ALARM_MM:
            description = f"The belt runs opposite to the setting `direction: {self._direction}`, so nothing is sorted."
            self.direction_alarm = Alarm(AlarmCode.BELT_DIRECTION, description)
        elif self.direction_alarm and self._reverse_mm < REVERSE_ALARM_MM - REVERSE_RECOVERY_MM:
            self.direction_alarm, self._reverse_mm = None, 0
