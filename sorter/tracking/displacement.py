"""The belt's displacement between frames. Source priority: tracked objects, encoder, belt texture, last speed."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from sorter.detection.ellipse import Ellipse
from sorter.detection.region import Region
from sorter.frame import Array, Frame
from sorter.optics.mapping import Optics
from sorter.tracking.association import compute_consensus
from sorter.tracking.belt_estimator import BeltEstimator, MotionStep
from sorter.tracking.perspective import PerspectiveModel
from sorter.tracking.projection import PlaneDetection
from sorter.tracking.texture import TextureTracker
from sorter.tracking.track import Track

_SLIP_MEMORY_MM = 100  # An object that rolled as it came into view but has settled since has not slipped.
_NOISE_RADII = 0.2  # Of detections. The fit that times pulses would take their noise for acceleration.
_DRIFT_KEYFRAMES = 8  # For which detections override optical flow after it has drifted.
_RESIDUAL_RETENTION = 0.7  # Per keyframe.


class DisplacementMeasurer:
    """Optical flow is precise, unless fruit rotate. Detections are noisy, and override it only beyond their noise."""

    def __init__(self, region: Region, optics: Optics, direction: str | None, estimator: BeltEstimator) -> None:
        self._min_width_mm = region.min_width_px * region.mm_per_px
        self._estimator = estimator
        estimator.set_geometry(direction, chord_mm=2 * self._min_width_mm)
        self.since_keyframe_mm = self._residual_mm = 0j
        self._drift_countdown = 0
        self.flow_gain = 1.0
        """The true displacement ÷ that by optical flow."""
        self._is_rectified = math.isfinite(optics.camera_height_mm)
        center_mm = complex(*optics.project_to_plane(region.roi.center_px)[0])
        self._perspective = PerspectiveModel(center_mm, region.roi.longer_side * region.mm_per_px)
        self._texture = TextureTracker(region.roi, optics)
        self._encoder_mm: float | None = None

    @property
    def has_speed(self) -> bool:
        """Whether the latest frame measured the speed. An assumed one may be anything by now."""
        return self._estimator.motion.is_measured and self._estimator.velocity_mm_s is not None

    def get_displacement_ratios(self, tracks: Sequence[Track]) -> Array:
        """Each track's apparent displacement ÷ the belt's."""
        displacement_ratios = 1 / np.array([track.parallax for track in tracks], complex)
        if not self._is_rectified:
            displacement_ratios *= self._perspective.get_displacement_ratios(
                np.array([track.apparent_position_mm for track in tracks], complex)
            )
        return displacement_ratios

    def predict_step(self, frame: Frame) -> MotionStep:
        """Call it once per frame, before the other methods."""
        previous_mm, self._encoder_mm = self._encoder_mm, frame.encoder_mm
        if previous_mm is None or frame.encoder_mm is None or self._estimator.heading is None:
            return MotionStep(self._estimator.predict_displacement_mm(frame.host_s), is_measured=False, is_known=False)
        return MotionStep((frame.encoder_mm - previous_mm) * self._estimator.heading, is_measured=False, is_known=True)

    def measure_step(self, previous: Frame, frame: Frame, expected: MotionStep, displacements_mm: Array) -> MotionStep:
        """`displacements_mm` are the belt's, as each object shows it by optical flow."""
        displacement_mm = compute_consensus(displacements_mm * self.flow_gain)
        if displacement_mm is None and not expected.is_known and self._estimator.velocity_mm_s is not None:
            displacement_mm = self._texture.measure_displacement(previous, frame, expected.displacement_mm)
        return expected if displacement_mm is None else MotionStep(displacement_mm, is_measured=True, is_known=True)

    def correct_step(self, step: MotionStep, matches: Sequence[tuple[Track, PlaneDetection]]) -> MotionStep:
        """Correct `step` by the moving objects' displacements since the previous keyframe, and update their slip."""
        pairs = [(track, detection) for track, detection in matches if track.is_comparable(detection)]
        is_measured = bool(pairs)
        if not pairs and self._estimator.velocity_mm_s is None:  # An object cut by the border still shows the heading.
            pairs = [(track, detection) for track, detection in matches if track.is_matched]
        if not pairs:
            return step
        starts_mm = np.array([track.detection.apparent_position_mm for track, _ in pairs])
        ends_mm = np.array([detection.apparent_position_mm for _, detection in pairs])
        midpoints_mm, raw_mm = (starts_mm + ends_mm) / 2, (ends_mm - starts_mm) * [track.parallax for track, _ in pairs]
        radius_mm, raw_total_mm = pairs[0][1].radius_mm, compute_consensus(raw_mm) or 0j
        if is_measured and not self._is_rectified and abs(raw_total_mm) > radius_mm / 2:
            self._perspective.add_samples(midpoints_mm, raw_mm, raw_total_mm)
        displacements_mm = raw_mm / self._perspective.get_displacement_ratios(midpoints_mm)
        total_mm = compute_consensus(displacements_mm) or 0j
        if is_measured:
            self._update_slip([track for track, _ in pairs], displacements_mm - total_mm, total_mm)
        residual_mm = total_mm - self.since_keyframe_mm - step.displacement_mm
        if step.is_measured:  # In the sum, the detections' noise cancels and the flow's drift grows.
            self._residual_mm = residual_mm = _RESIDUAL_RETENTION * self._residual_mm + residual_mm
            is_drifting = abs(residual_mm) > _NOISE_RADII * radius_mm * (1 + len(pairs) ** -0.5)
            self._drift_countdown = _DRIFT_KEYFRAMES if is_drifting else self._drift_countdown - 1
            if self._drift_countdown <= 0:
                return step
        self._residual_mm = 0j
        return MotionStep(step.displacement_mm + residual_mm, is_measured, is_known=is_measured or step.is_known)

    def complete_slip(self, track: Track, apparent_position_mm: complex, travel_mm: float) -> None:
        """Add the slip since the track's latest detection, from where its outline was at `travel_mm`."""
        if track.detection.is_whole:
            start_mm = track.detection.apparent_position_mm
            [gain] = self._perspective.get_displacement_ratios(np.array([(start_mm + apparent_position_mm) / 2]))
            displacement_mm = (apparent_position_mm - start_mm) * track.parallax / gain
            track.slip_mm += displacement_mm - (travel_mm - track.detection_travel_mm) * (self._estimator.heading or 0)

    def add_step(self, host_s: float, step: MotionStep) -> None:
        self.since_keyframe_mm += step.displacement_mm
        self._estimator.add_step(host_s, step)

    def finish_keyframe(self, frame: Frame, ellipses: Iterable[Ellipse]) -> None:
        """Call it after `add_step`. `ellipses` are all objects in `frame`."""
        if self._estimator.motion.is_measured and abs(self.since_keyframe_mm) > self._min_width_mm:
            self._texture.add_moving_frame(frame, ellipses)
        self.since_keyframe_mm = 0j

    @staticmethod
    def _update_slip(tracks: Sequence[Track], slips_mm: Array, travel_mm: complex) -> None:
        retention = math.exp(-abs(travel_mm) / _SLIP_MEMORY_MM)
        for track, slip_mm in zip(tracks, slips_mm.tolist(), strict=True):
            track.slip_mm = track.slip_mm * retention + slip_mm
