"""Detection, tracking and measurement together: frames in, the belt's motion and each fruit out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sorter.detection.ellipse import Ellipse
from sorter.detection.model import DetectorModel
from sorter.detection.region import Region
from sorter.frame import Frame, FrameCrop
from sorter.fruit import Fruit
from sorter.measurement.flow_gain import FlowGainEstimator
from sorter.measurement.measurer import FruitMeasurer
from sorter.motion import BeltMotion
from sorter.optics.mapping import Optics
from sorter.settings.belt import BeltSettings
from sorter.tracking.belt_estimator import BeltEstimator
from sorter.tracking.counter import CountedObject, LineCounter
from sorter.tracking.counting_line import CountingLine
from sorter.tracking.track import Track
from sorter.tracking.tracker import Tracker
from sorter.tracking.views import CandidateView, ViewSelector

_MAX_HEADING_CHANGE = 2e-3  # Radians. Beyond it the counting line is recomputed.
_MIN_SAMPLE_RADII = 5  # The shortest distance over which optical flow is calibrated.


@dataclass(frozen=True)
class FrameResult:
    motion: BeltMotion
    fruit: list[Fruit]
    """The fruit that crossed the counting line since the previous frame."""
    view_crops: Sequence[FrameCrop] = ()
    """The pixels of their extra views, for a recording."""


class VisionPipeline:
    """It reads no clock and does no I/O, so the same frames give the same fruit."""

    def __init__(
        self,
        model: DetectorModel,
        first_frame: Frame,
        optics: Optics,
        belt: BeltSettings,
        last_fruit_id: int = 0,
        estimator: BeltEstimator | None = None,
    ) -> None:
        """Ids continue from `last_fruit_id`, and travel from `estimator`."""
        optics.require_image_size(first_frame.image.shape[1], first_frame.image.shape[0])
        self.last_fruit_id = last_fruit_id
        self._optics, self._belt, self._estimator = optics, belt, estimator or BeltEstimator()
        self._region = region = Region.create(first_frame.image.shape, belt.roi, optics, belt.min_diameter_mm)
        self._tracker = Tracker(model.detector, region, optics, belt, self._estimator)
        self._counter = LineCounter(region)
        self._measurer = FruitMeasurer(model.segmenter, region, optics, belt.thickness_ratio)
        self._view_selector = ViewSelector(region)
        self._flow_gain = FlowGainEstimator()
        self._line: CountingLine | None = None
        self._line_heading = 0j
        self._step_mm = 0.0

    @property
    def warnings(self) -> dict[str, str]:
        """Image quality warnings, by topic."""
        return self._measurer.quality_monitor.warnings

    def process_frame(self, frame: Frame) -> FrameResult | None:
        """Return None if `frame` repeats the previous one."""
        previous_travel_mm = self._estimator.motion.travel_mm
        if not self._tracker.process_frame(frame):
            return None
        motion, heading = self._estimator.motion, self._estimator.heading
        self._step_mm = motion.travel_mm - previous_travel_mm
        if heading is None:
            return FrameResult(motion, [])
        if self._line is None or abs(heading - self._line_heading) > _MAX_HEADING_CHANGE:
            self._line, self._line_heading = CountingLine(self._region.roi, self._optics, self._belt, heading), heading
        crossings = self._counter.find_crossings(self._tracker.tracks, self._line)
        counted = list(filter(None, (self._measure_track(track, self._line) for track in crossings)))
        if math.isfinite(self._optics.camera_height_mm):
            self._start_flow_sample(self._line)
        view_crops = [candidate.crop for _, candidates in counted for candidate in candidates]
        return FrameResult(motion, [fruit for fruit, _ in counted], view_crops)

    def measure_approaching(self) -> None:
        """While waiting for the next frame, measure the fruit that will cross the line in it, and sample views."""
        if line := self._line:
            self._view_selector.sample_tracks(self._tracker.tracks, line)
            tracks = (track for track in self._tracker.tracks if track.observations and track.has_moved)
            due = [track for track in tracks if -self._step_mm <= line.to_line_coordinates(track.position_mm).real < 0]
            self._measurer.measure_approaching(due)

    def reset(self) -> None:
        """Discard the tracks and the illumination reference, as after cleaning. Ids and the odometer continue."""
        self._tracker.reset()
        self._measurer.reset()
        self._view_selector.reset()

    def get_ellipses(self) -> list[tuple[int | None, Ellipse]]:
        """Return (fruit_id, ellipse) for each visible object. The id is None until the object is counted."""
        tracks = self._tracker.tracks
        return [(track.fruit_id, track.ellipse) for track in tracks if track.is_matched or track.is_located]

    def _start_flow_sample(self, line: CountingLine) -> None:
        tracks = self._tracker.tracks
        if not self._flow_gain.is_sample_due(tracks, self._estimator.motion.travel_mm):
            return
        for track in reversed(tracks):  # The newest are furthest from the line.
            is_far = line.to_line_coordinates(track.position_mm).real < -_MIN_SAMPLE_RADII * track.detection.radius_mm
            if is_far and track.has_moved and track.is_located and track.detection.is_whole and track.observations:
                self._flow_gain.start_sample(track, self._measurer.measure_view(track.observations[-1]))
                return

    def _measure_track(self, track: Track, line: CountingLine) -> tuple[Fruit, list[CandidateView]] | None:
        tracks, motion = self._tracker.tracks, self._estimator.motion
        if not (view := self._measurer.select_view(track)):
            return None
        if not self._optics.has_scale and self._counter.is_undersized(view.segment.ellipse.radius, tracks):
            return None
        center_mm = complex(*view.shape.center_mm)
        offset_mm = center_mm - view.observation.position_mm
        belt_position_mm = line.to_line_coordinates(center_mm) - view.observation.travel_mm
        counted_object = CountedObject(track, offset_mm, belt_position_mm, view.shape.diameter_mm)
        if not self._counter.add_count(counted_object, tracks):
            return None
        track.fruit_id = self.last_fruit_id = self.last_fruit_id + 1
        if track is self._flow_gain.track:
            self._flow_gain.finish_sample(view, line.heading)
            self._tracker.displacement.flow_gain = self._flow_gain.gain
        candidates = []
        if view.is_whole:
            candidates = self._view_selector.pop_extra_views(track, view.observation, line)
            apparent_mm = complex(*self._optics.project_to_plane(np.array(view.shape.center_px))[0])
            self._tracker.displacement.complete_slip(track, apparent_mm, view.observation.travel_mm)
            self._tracker.set_diameter(track, view.shape.diameter_mm)
        fruit = self._measurer.create_fruit(self.last_fruit_id, track, view, tracks, motion, line, candidates)
        return fruit, candidates
