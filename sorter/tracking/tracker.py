"""Tracks every object, and from them the belt: association, then motion, then update."""

import math
from collections import deque
from statistics import median

import numpy as np

from sorter.detection.detector import detect_objects, remove_nested
from sorter.detection.region import Region
from sorter.frame import Array, Frame
from sorter.inference.backend import Backend
from sorter.optics.mapping import Optics
from sorter.settings.belt import BeltSettings
from sorter.tracking.association import Association, TrackPrediction
from sorter.tracking.belt_estimator import BeltEstimator, MotionStep
from sorter.tracking.displacement import DisplacementMeasurer
from sorter.tracking.flow import FlowImage
from sorter.tracking.keyframes import KeyframePolicy
from sorter.tracking.projection import PlaneDetection, project_detections, project_to_image, project_to_plane
from sorter.tracking.repeat_filter import RepeatFilter
from sorter.tracking.track import Observation, Track

_MIN_SCORE_TO_CONTINUE, _MIN_SCORE_TO_START = 0.15, 0.28
_MIN_FOUND_FRACTION = 0.6  # If optical flow finds fewer objects, the belt did not move as expected.
_MIN_VISIBLE_RADII = 0.1  # A shorter displacement may leave the reduced image unchanged.


class Tracker:
    """The detector runs on keyframes. Between them, optical flow follows each object."""

    def __init__(
        self, detector: Backend, region: Region, optics: Optics, belt: BeltSettings, estimator: BeltEstimator
    ) -> None:
        self.tracks: list[Track] = []
        self._detector, self._region, self._optics, self._estimator = detector, region, optics, estimator
        self._thickness_ratio = belt.thickness_ratio
        self._keyframes = KeyframePolicy(region)
        self.displacement = DisplacementMeasurer(region, optics, belt.direction, estimator)
        self._repeats = RepeatFilter()
        self._width_errors_mm: deque[float] = deque([0], maxlen=32)
        self._radius_px = region.roi.longer_side / 50  # The typical object's.
        self._previous: FlowImage | None = None

    def reset(self) -> None:
        """Discard all tracks. The odometer continues."""
        self.tracks, self._previous, self._keyframes.keyframe_s = [], None, -math.inf

    def process_frame(self, frame: Frame) -> bool:
        """Return False, and update no track, if `frame` repeats the previous one."""
        image, previous = FlowImage(frame, self._keyframes.area, self._radius_px), self._previous
        if previous and previous.geometry != image.geometry:
            previous = FlowImage(previous.frame, self._keyframes.area, self._radius_px)
        if previous and self._is_repeat(previous, image):
            return False
        step = self.displacement.predict_step(frame)
        prediction, is_lost = self._predict_tracks(self.displacement.get_displacement_ratios(self.tracks), step), False
        if previous:
            prediction, step, is_lost = self._follow_tracks(previous, image, prediction, step)
        since_keyframe_mm = self.displacement.since_keyframe_mm + step.displacement_mm
        if is_lost or self._keyframes.is_keyframe_due(frame.host_s, since_keyframe_mm, step.is_known):
            self._process_keyframe(frame, prediction, step)
        else:
            self._move_tracks(prediction)
            self.displacement.add_step(frame.host_s, step)
        self._record_observations(frame)
        self._previous = image
        return True

    def set_diameter(self, track: Track, diameter_mm: float) -> None:
        """Learn the detector's bias from a measured diameter: a millimetre of height is 0.2% of travel."""
        track.parallax = self._compute_parallax(diameter_mm)
        self._width_errors_mm.append(track.detection.width_mm - diameter_mm)

    def _is_repeat(self, previous: FlowImage, image: FlowImage) -> bool:
        frame = image.frame
        expected_px = abs(self._estimator.predict_displacement_mm(frame.host_s)) / self._region.mm_per_px
        is_stopped = frame.encoder_mm is not None and frame.encoder_mm == previous.frame.encoder_mm
        has_moving_objects = any(track.has_moved and track.is_located for track in self.tracks)
        should_move = expected_px > _MIN_VISIBLE_RADII * self._radius_px and has_moving_objects and not is_stopped
        return self._repeats.is_repeat(frame.host_s, image.is_identical_to(previous), should_move)

    def _predict_tracks(self, displacement_ratios: Array, step: MotionStep) -> TrackPrediction:
        area, tracks = self._keyframes.area, self.tracks
        is_moving = np.array([not track.is_stationary for track in tracks], bool)
        positions_mm = [
            track.apparent_position_mm for track in tracks
        ] + is_moving * displacement_ratios * step.displacement_mm
        points_px = project_to_image(self._optics, positions_mm)
        is_in_view = [
            track.is_matched
            and track.detection.is_whole
            and area.contains_point(point.real, point.imag, -track.detection.ellipse.major)
            for track, point in zip(tracks, points_px.tolist(), strict=True)
        ]
        return TrackPrediction(
            displacement_ratios, positions_mm, points_px, np.zeros(len(tracks), bool), np.array(is_in_view, bool)
        )

    def _follow_tracks(
        self, previous: FlowImage, image: FlowImage, prediction: TrackPrediction, step: MotionStep
    ) -> tuple[TrackPrediction, MotionStep, bool]:
        """Refine `prediction` and `step` by optical flow. The flag is set if that has lost the objects."""
        tracks = self.tracks
        if not tracks:
            return prediction, self.displacement.measure_step(previous.frame, image.frame, step, np.empty(0)), False
        previous_px = np.array([track.center_px for track in tracks])
        points_px, is_flow_tracked = image.locate_points(previous, previous_px, prediction.points_px)
        was_located = np.array([track.is_located for track in tracks])
        is_flow_tracked &= was_located
        is_motion_source = prediction.is_in_view & was_located & [track.has_moved for track in tracks]
        is_checked = is_motion_source if is_motion_source.any() else prediction.is_in_view & was_located
        if np.count_nonzero(is_flow_tracked & is_checked) < _MIN_FOUND_FRACTION * np.count_nonzero(is_checked):
            return prediction, step, True
        positions_mm = project_to_plane(self._optics, points_px)
        displacements_mm = (
            positions_mm - [track.apparent_position_mm for track in tracks]
        ) / prediction.displacement_ratios
        expected_mm = step.displacement_mm
        source_displacements_mm = displacements_mm[is_motion_source & is_flow_tracked]
        step = self.displacement.measure_step(previous.frame, image.frame, step, source_displacements_mm)
        if abs(step.displacement_mm - expected_mm) > self._region.mm_per_px and not is_flow_tracked.all():
            prediction = self._predict_tracks(prediction.displacement_ratios, step)
        positions_mm = np.where(is_flow_tracked, positions_mm, prediction.positions_mm)
        points_px = np.where(is_flow_tracked, points_px, prediction.points_px)
        return (
            prediction._replace(positions_mm=positions_mm, points_px=points_px, is_flow_tracked=is_flow_tracked),
            step,
            False,
        )

    def _process_keyframe(self, frame: Frame, prediction: TrackPrediction, step: MotionStep) -> None:
        detections = self._detect_objects(frame)
        association = Association(self.tracks, detections)
        association.match_stationary([track.is_stationary for track in self.tracks])
        if not step.is_measured:
            is_speed_known = step.is_known or self.displacement.has_speed
            estimate_mm = association.estimate_displacement(prediction, step.displacement_mm, is_speed_known)
            if estimate_mm != step.displacement_mm:
                step = step._replace(displacement_mm=estimate_mm)
                prediction = self._predict_tracks(prediction.displacement_ratios, step)
        # A stationary track that is no longer in place may be a fruit on a belt that has just started.
        has_started = np.array([track.is_stationary for track in self.tracks], bool) & ~prediction.is_flow_tracked
        association.match_at_positions(
            prediction.positions_mm + has_started * prediction.displacement_ratios * step.displacement_mm
        )
        association.match_stationary([not track.has_moved for track in self.tracks])
        self._move_tracks(prediction)

        matches = association.matches.items()
        moving = [(track, detection) for track, detection in matches if track.shows_movement(detection)]
        self.displacement.add_step(frame.host_s, self.displacement.correct_step(step, moving))
        self.displacement.finish_keyframe(frame, (detection.ellipse for detection in detections))
        errors_radii = [
            abs(detection.apparent_position_mm - track.apparent_position_mm) / detection.radius_mm
            for track, detection in moving
            if track.is_located and track.is_comparable(detection)
        ]
        radii_px = [detection.ellipse.radius for _, detection in moving]
        self._keyframes.add_keyframe(frame.host_s, radii_px, errors_radii)
        self._update_tracks(association)
        if radii_px := radii_px or [track.detection.ellipse.radius for track in self.tracks if not track.is_stationary]:
            self._radius_px = median(radii_px)

    def _detect_objects(self, frame: Frame) -> list[PlaneDetection]:
        area, region = self._keyframes.area, self._region
        candidates = detect_objects(self._detector, frame.image, area, self._keyframes.scale, _MIN_SCORE_TO_CONTINUE)
        detections = remove_nested([detection for detection in candidates if region.may_contain(detection.ellipse)])
        return project_detections(self._optics, detections, area)

    def _move_tracks(self, prediction: TrackPrediction) -> None:
        columns = (prediction.positions_mm.tolist(), prediction.points_px.tolist(), prediction.is_flow_tracked.tolist())
        for track, position_mm, point_px, is_flow_tracked in zip(self.tracks, *columns, strict=True):
            track.apparent_position_mm, track.center_px, track.is_located = position_mm, point_px, is_flow_tracked

    def _update_tracks(self, association: Association) -> None:
        travel_mm = self._estimator.motion.travel_mm
        for track in self.tracks:
            if detection := association.matches.get(track):
                track.add_detection(detection, travel_mm)
            else:
                track.add_miss()
        self.tracks = [track for track in self.tracks if track.hit_score >= 0]
        for detection in association.get_unmatched_detections():
            if detection.score >= _MIN_SCORE_TO_START:
                self.tracks.append(Track.from_detection(detection, travel_mm))
        width_error_mm = median(self._width_errors_mm)
        for track in self.tracks:
            if not track.has_crossed:
                track.parallax = self._compute_parallax(track.detection.width_mm - width_error_mm)

    def _record_observations(self, frame: Frame) -> None:
        area, travel_mm = self._keyframes.area, self._estimator.motion.travel_mm
        self.tracks = [
            track
            for track in self.tracks
            if area.contains_point(track.center_px.real, track.center_px.imag, track.detection.ellipse.minor)
        ]
        for track in self.tracks:
            if track.has_crossed or track.is_stationary:
                track.observations.clear()  # They hold whole frames.
            elif track.is_located:
                track.observations.append(Observation(frame, track.ellipse, track.position_mm, travel_mm))
                track.whole_view_count += track.detection.is_whole

    def _compute_parallax(self, width_mm: float) -> float:
        return float(self._optics.compute_parallax_factor(self._thickness_ratio * width_mm / 2))
