"""Calibrates the encoder's counts against the travel that the images show, and detects a mismatch."""

import math
from collections import deque
from statistics import median

from sorter.alarms import Alarm, AlarmCode
from sorter.motion import BeltMotion

MIN_CALIBRATION_TRAVEL_MM = 1000
SCALE_DECAY_MM = 20_000
MAX_MM_PER_COUNT = 5
SCALE_TOLERANCE = 0.02
OFFSET_WINDOW_FRAMES = 15
DRIFT_DECAY_MM = 500  # The drift decays over this travel, so a constant slip of 1% converges to 5 mm.
DRIFT_LIMIT_MM = 15
DRIFT_LIMIT_S = 0.005  # Timestamp jitter appears as drift in proportion to the speed.
DRIFT_LIMIT_FRAMES = 3


class EncoderCalibration:
    """Part of `BeltEstimator`. The odometer reads `offset_mm + counts * mm_per_count`."""

    def __init__(self) -> None:
        self.alarm: Alarm | None = None
        self._reference_mm_per_count: float | None = None
        self.restart()

    def restart(self) -> None:
        """Calibrate again. The alarm and the first accepted scale are kept."""
        self.mm_per_count: float | None = None  # None while the encoder is not calibrated.
        self.offset_mm = 0.0
        self.origin_mm = 0.0  # An offset that is not corrected by the images, and has no step when the scale changes.
        self._samples: deque[tuple[BeltMotion, float]] = deque(maxlen=OFFSET_WINDOW_FRAMES)
        self._total_mm = self._total_counts = self._drift_mm = 0.0
        self._drift_frame_count = 0

    def add_sample(self, motion: BeltMotion, counts: float) -> bool:
        """`counts` is the encoder's position at the frame. Return False if a calibrated encoder has drifted."""
        previous_motion, previous_counts = self._samples[-1] if self._samples else (motion, counts)
        self._samples.append((motion, counts))
        step_mm, step_counts = motion.travel_mm - previous_motion.travel_mm, counts - previous_counts
        if motion.is_measured and previous_motion.is_measured:
            retention = math.exp(-abs(step_mm) / SCALE_DECAY_MM)
            self._total_mm = self._total_mm * retention + step_mm
            self._total_counts = self._total_counts * retention + step_counts
        if self.mm_per_count is None:
            if self._total_mm >= MIN_CALIBRATION_TRAVEL_MM:
                self._validate_scale(motion.travel_mm, counts)
            return True
        self._update_drift(step_mm, step_counts * self.mm_per_count, motion.speed_mm_s)
        if self._drift_frame_count >= DRIFT_LIMIT_FRAMES:
            self._reject_encoder("disagrees with the images", "Check its wheel for slip, and its cable.")
            return False
        if self._total_mm >= MIN_CALIBRATION_TRAVEL_MM and not self._drift_frame_count:
            self._update_scale(self.origin_mm + counts * self.mm_per_count, counts)
        return True

    def _validate_scale(self, travel_mm: float, counts: float) -> None:
        reference = self._reference_mm_per_count
        if abs(self._total_counts) * MAX_MM_PER_COUNT < self._total_mm:
            remedy = "Check its wheel, supply and cable, and board.encoder; or fit a finer one."
            self._reject_encoder(f"gives less than one count per {MAX_MM_PER_COUNT} mm of travel", remedy)
        elif self._total_counts < 0:
            self._reject_encoder("counts backwards", "Swap its A and B wires.")
        elif reference and abs(self._total_mm / self._total_counts / reference - 1) > SCALE_TOLERANCE:
            remedy = "Check its wheel for slip; if the wheel is new, pause and resume."
            self._reject_encoder(f"has changed its counts per mm by over {SCALE_TOLERANCE:.0%}", remedy)
        else:
            self._update_scale(travel_mm, counts)
            self.alarm, self._reference_mm_per_count = None, reference or self.mm_per_count

    def _update_scale(self, travel_mm: float, counts: float) -> None:
        scale = self.mm_per_count = self._total_mm / self._total_counts
        self.origin_mm = travel_mm - counts * scale
        self.offset_mm = median(motion.travel_mm - frame_counts * scale for motion, frame_counts in self._samples)

    def _update_drift(self, image_step_mm: float, encoder_step_mm: float, speed_mm_s: float) -> None:
        retention = math.exp(-max(abs(image_step_mm), abs(encoder_step_mm)) / DRIFT_DECAY_MM)
        self._drift_mm = self._drift_mm * retention + image_step_mm - encoder_step_mm
        is_over_limit = abs(self._drift_mm) > DRIFT_LIMIT_MM + DRIFT_LIMIT_S * abs(speed_mm_s)
        self._drift_frame_count = self._drift_frame_count + 1 if is_over_limit else 0

    def _reject_encoder(self, reason: str, remedy: str) -> None:
        self.alarm = Alarm(AlarmCode.ENCODER, f"The encoder {reason}, so pulses are timed from the images.", remedy)
        self.restart()
