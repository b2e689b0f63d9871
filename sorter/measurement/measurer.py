"""Measures a track that has crossed the counting line, and finds any reason to exclude it from sorting."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from sorter.detection.ellipse import Ellipse
from sorter.detection.region import Region
from sorter.frame import Array
from sorter.fruit import Fruit, Outcome
from sorter.inference.backend import Backend
from sorter.measurement.appearance import measure_fruit
from sorter.measurement.extra_views import measure_extra_view
from sorter.measurement.illumination import IlluminationMonitor
from sorter.measurement.neighbors import OVERHANG_MM, compute_clearance_mm, find_neighbors
from sorter.measurement.quality import ImageQualityMonitor
from sorter.measurement.segmenter import MIN_SEGMENT_SCORE, Segment, segment_objects
from sorter.measurement.size import ShapeMeasurement, measure_shape
from sorter.motion import BeltMotion
from sorter.optics.mapping import Optics
from sorter.tracking.counting_line import CountingLine
from sorter.tracking.track import Observation, Track
from sorter.tracking.views import CandidateView

_MIN_SCORE = 0.62
_DECISIVE_SEGMENT_SCORE = 0.985
# A less solid outline is of several objects; or, beside a neighbour, of one that the neighbour partly covers.
_MIN_SOLIDITY, _MIN_SOLIDITY_IN_CONTACT = 0.85, 0.93
_MAX_SLIP_MM, _MAX_UNCALIBRATED_SLIP_MM = 3.0, 7.0  # Uncorrected distortion adds apparent slip.
_MAX_SLIP_RADII = 0.3  # The centroid of a fruit that rotates without slipping moves this far.


class MeasuredView(NamedTuple):
    observation: Observation
    shape: ShapeMeasurement
    segment: Segment
    is_whole: bool


class FruitMeasurer:
    def __init__(self, segmenter: Backend, region: Region, optics: Optics, thickness_ratio: float) -> None:
        self.quality_monitor = ImageQualityMonitor()
        self._segmenter, self._region, self._optics, self._thickness_ratio = segmenter, region, optics, thickness_ratio
        self._illumination = IlluminationMonitor(region.roi)
        self._early_views: dict[Track, MeasuredView | None] = {}
        # OpenCV builds its CIELAB tables on first use, which would make the first fruit 50 ms late.
        cv2.cvtColor(np.zeros((1, 1, 3), np.uint8), cv2.COLOR_BGR2Lab)

    def reset(self) -> None:
        self._illumination, self._early_views = IlluminationMonitor(self._region.roi), {}

    def measure_approaching(self, tracks: list[Track]) -> None:
        """Measure each track that is about to cross only once, since the belt may stop with it at this position."""
        self._early_views = {
            track: self._early_views[track] if track in self._early_views else self.measure_view(track.observations[-1])
            for track in tracks
        }

    def select_view(self, track: Track) -> MeasuredView | None:
        """Return the first whole view, else the first view; None if the track is a false positive or undersized."""
        views = [self._early_views.pop(track, None)]
        for observation in reversed(track.observations):
            if not any(view and view.is_whole for view in views):
                views.append(self.measure_view(observation))
        view = max(filter(None, views), key=lambda view: view.is_whole, default=None)
        if not view or not _is_object(view.segment, track.score):
            return None
        return view if view.shape.diameter_mm >= self._region.min_width_px * self._region.mm_per_px else None

    def create_fruit(
        self,
        fruit_id: int,
        track: Track,
        view: MeasuredView,
        tracks: list[Track],
        motion: BeltMotion,
        line: CountingLine,
        candidates: Sequence[CandidateView],
    ) -> Fruit:
        observation, shape = view.observation, view.shape
        ellipses = _get_ellipses(tracks, track, observation)
        brightness = self._illumination.measure_relative_brightness(observation.frame, ellipses)
        gains = np.array(self._optics.color_gains) / brightness
        measurement = measure_fruit(observation.frame.image, shape, gains, self._optics.has_scale)
        self.quality_monitor.add_fruit(measurement, gains, track.whole_view_count, line.heading)
        center_mm = line.to_line_coordinates(complex(*shape.center_mm))
        odometer_mm = observation.travel_mm - center_mm.real
        along_mm, lane = motion.travel_mm - odometer_mm, line.find_lane(center_mm.imag)
        neighbors = find_neighbors(track, tracks, motion.travel_mm)
        extra_views = (
            measure_extra_view(self._segmenter, candidate, self._optics, shape, measurement, gains)
            for candidate in candidates
        )
        return Fruit(
            id=fruit_id,
            crossed_host_s=motion.host_s - (along_mm / motion.speed_mm_s if motion.speed_mm_s > abs(along_mm) else 0),
            frame_index=observation.frame.index,
            odometer_mm=odometer_mm,
            lane=lane,
            clearance_mm=compute_clearance_mm(neighbors, along_mm, line, lane),
            measurement=measurement,
            exclusion_reason=self._find_exclusion_reason(track, view, neighbors, line, lane),
            observations=((observation.frame.index, shape.center_px),),
            extra_views=tuple(filter(None, extra_views)),
        )

    def measure_view(self, observation: Observation) -> MeasuredView | None:
        [segment] = segment_objects(self._segmenter, observation.frame.image, [observation.ellipse])
        if not segment:
            return None
        x, y, width, height = cv2.boundingRect(segment.outline_px)
        bounds = self._region.image_bounds
        is_whole = min(x, y, bounds.width - x - width, bounds.height - y - height) > 0
        shape = measure_shape(segment.outline_px, self._optics, self._thickness_ratio)
        return MeasuredView(observation, shape, segment, is_whole)

    def _find_exclusion_reason(
        self, track: Track, view: MeasuredView, neighbors: list[Track], line: CountingLine, lane: int
    ) -> Outcome | None:
        if not view.is_whole:
            return Outcome.CUT_OFF
        is_in_contact = any(track.ellipse.compute_separation(other.ellipse) < 1 for other in neighbors)
        if view.shape.solidity < (_MIN_SOLIDITY_IN_CONTACT if is_in_contact else _MIN_SOLIDITY):
            return Outcome.MERGED
        max_slip_mm = _MAX_SLIP_MM if math.isfinite(self._optics.camera_height_mm) else _MAX_UNCALIBRATED_SLIP_MM
        max_slip_mm = max(max_slip_mm, _MAX_SLIP_RADII * track.detection.radius_mm)
        if self._optics.has_scale and abs(track.slip_mm) > max_slip_mm:
            return Outcome.SLIPPED
        across_mm: Array = line.to_line_coordinates(view.shape.outline_mm @ np.array([1, 1j])).imag
        low_mm, high_mm = line.get_lane_edges_mm(lane)
        if across_mm.min() < low_mm - OVERHANG_MM or across_mm.max() > high_mm + OVERHANG_MM:
            return Outcome.STRADDLING
        return None


def _is_object(segment: Segment, detection_score: float) -> bool:
    """A decisive segmenter score overrides the detector, which confuses dark fruit with holes at low resolution."""
    is_accepted = segment.score >= MIN_SEGMENT_SCORE and segment.combine_score(detection_score) >= _MIN_SCORE
    return is_accepted or segment.score >= _DECISIVE_SEGMENT_SCORE


def _get_ellipses(tracks: list[Track], track: Track, observation: Observation) -> list[Ellipse]:
    """Return every track's ellipse in the frame of `observation`, assuming the same displacement as `track`."""
    shift_px = complex(*observation.ellipse[:2]) - track.center_px
    shifted = ((other.ellipse, other.center_px + shift_px) for other in tracks)
    return [ellipse._replace(x=center_px.real, y=center_px.imag) for ellipse, center_px in shifted]
