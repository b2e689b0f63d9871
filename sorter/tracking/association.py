"""Matches detections to tracks."""

from collections.abc import Sequence
from itertools import compress
from statistics import median
from typing import NamedTuple

import numpy as np

from sorter.frame import Array
from sorter.tracking.projection import PlaneDetection
from sorter.tracking.track import Track

_MIN_SUPPORT = 0.6
_SHAPE_TOLERANCE = (
    0.12  # The difference in shape, in radii, at which two detections are likely to be different objects.
)
_PROPOSAL_COUNT = 48
_PREDICTED_MATCH_WEIGHT = 4
_REVERSAL_PENALTY = 0.3
_GATE_RADII, _STATIONARY_GATE_RADII = 1.0, 0.3
_MAX_RADIUS_RATIO = 1.8


class DetectionArrays(NamedTuple):
    apparent_position_mm: Array
    radius_mm: Array
    elongation_mm: Array

    @classmethod
    def from_detections(cls, detections: Sequence[PlaneDetection]) -> "DetectionArrays":
        return cls(*(np.array([getattr(detection, name) for detection in detections]) for name in cls._fields))

    def select_rows(self, indices: Array) -> "DetectionArrays":
        return DetectionArrays(*(values[indices] for values in self))


class TrackPrediction(NamedTuple):
    """Where the tracks are expected in a new frame. Each array has one entry per track."""

    displacement_ratios: Array
    """Its apparent displacement ÷ the belt's."""
    positions_mm: Array
    points_px: Array
    """Both by optical flow where `is_flow_tracked`, and otherwise by the belt's expected displacement."""
    is_flow_tracked: Array
    is_in_view: Array
    """The detector saw it whole, and it is predicted to be fully in view."""


class Association:
    """Built up in stages, each of which matches only what the earlier ones left."""

    def __init__(self, tracks: Sequence[Track], detections: Sequence[PlaneDetection]) -> None:
        self.matches: dict[Track, PlaneDetection] = {}
        self._tracks, self._detections = tracks, detections
        self._detection_arrays = DetectionArrays.from_detections(detections)
        previous = DetectionArrays.from_detections([track.detection for track in tracks])
        self._track_arrays = previous._replace(
            apparent_position_mm=np.array([track.apparent_position_mm for track in tracks])
        )
        self._is_unmatched_track = np.ones(len(tracks), bool)
        self._is_unmatched_detection = np.ones(len(detections), bool)

    def get_unmatched_detections(self) -> list[PlaneDetection]:
        return list(compress(self._detections, self._is_unmatched_detection))

    def match_stationary(self, is_selected: Sequence[bool]) -> None:
        self._match_nearest(self._track_arrays, np.array(is_selected, bool), _STATIONARY_GATE_RADII)

    def match_at_positions(self, positions_mm: Array) -> None:
        predicted = self._track_arrays._replace(apparent_position_mm=positions_mm)
        self._match_nearest(predicted, self._is_unmatched_track, _GATE_RADII)

    def estimate_displacement(self, prediction: TrackPrediction, expected_mm: complex, is_speed_known: bool) -> complex:
        """The belt's displacement, from the whole objects that are still unmatched."""
        was_whole = np.array([track.is_matched and track.detection.is_whole for track in self._tracks], bool)
        is_whole = np.array([detection.is_whole for detection in self._detections], bool)
        is_voter, is_candidate = self._is_unmatched_track & was_whole, self._is_unmatched_detection & is_whole
        is_in_view = prediction.is_in_view[is_voter] if is_speed_known else None
        old, new = self._track_arrays.select_rows(is_voter), self._detection_arrays.select_rows(is_candidate)
        return _vote_for_displacement(old, prediction.displacement_ratios[is_voter], new, expected_mm, is_in_view)

    def _match_nearest(self, old: DetectionArrays, is_selected: Array, gate_radii: float) -> None:
        """The nearest and most similar pairs first."""
        radii_mm = np.maximum.outer(old.radius_mm, self._detection_arrays.radius_mm)
        ratios = radii_mm / np.minimum.outer(old.radius_mm, self._detection_arrays.radius_mm)
        distances = (
            abs(np.subtract.outer(old.apparent_position_mm, self._detection_arrays.apparent_position_mm)) / radii_mm
        )
        rows, columns = np.nonzero(is_selected[:, None] & (distances < gate_radii) & (ratios < _MAX_RADIUS_RATIO))
        order = np.argsort(distances[rows, columns] + ratios[rows, columns])
        for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
            if self._is_unmatched_track[row] and self._is_unmatched_detection[column]:
                self._is_unmatched_track[row] = self._is_unmatched_detection[column] = False
                self.matches[self._tracks[row]] = self._detections[column]


def _vote_for_displacement(
    old: DetectionArrays,
    displacement_ratios: Array,
    new: DetectionArrays,
    expected_mm: complex,
    is_in_view: Array | None,
) -> complex:
    """The belt's displacement that carries most of `old` onto similar shapes of `new`.

    It can be longer than an object, or than the gap between two, so every pair proposes one, however far apart.
    An old shape moves by the displacement times its entry of `displacement_ratios`. `is_in_view` marks those that
    `expected_mm` keeps in view; it is None while the speed is unknown.
    """
    if not len(old.radius_mm) or not len(new.radius_mm) or (is_in_view is not None and not is_in_view.any()):
        return expected_mm
    radii_mm = old.radius_mm[:, None]
    proposals_mm = (new.apparent_position_mm - old.apparent_position_mm[:, None]) / displacement_ratios[:, None]
    difference_mm = abs(radii_mm - new.radius_mm) + 0.5 * abs(old.elongation_mm[:, None] - new.elongation_mm)
    similarity = 0.2 + 0.8 / (1 + (difference_mm / (_SHAPE_TOLERANCE * radii_mm)) ** 4)

    def compute_support(displacement_mm: complex) -> Array:
        # The fraction of the displacement allows for a lens that is not calibrated.
        is_near = abs(proposals_mm - displacement_mm) < 0.4 * radii_mm + 0.06 * abs(displacement_mm)
        return (similarity * is_near).max(axis=1)

    support = compute_support(expected_mm)
    if is_in_view is not None and support[is_in_view].mean() > _MIN_SUPPORT:
        return expected_mm
    # Among equals, the displacement nearest to the expected one wins.
    prior = 1 + 1 / (1 + abs(proposals_mm - expected_mm) / (4 * radii_mm.mean()))
    # Two or three similar objects can agree on a wrong one by chance, and a belt does not reverse within a frame.
    prior[(proposals_mm * expected_mm.conjugate()).real < -radii_mm.mean() * abs(expected_mm)] *= _REVERSAL_PENALTY
    weights = np.where(support > _MIN_SUPPORT, _PREDICTED_MATCH_WEIGHT if expected_mm else 2, 2)
    best_mm, best_score = expected_mm, max(float(weights @ (support * old.radius_mm)), 0.5 * radii_mm.min())
    for index in np.argsort(-(similarity * prior), axis=None)[:_PROPOSAL_COUNT].tolist():
        proposal_mm = complex(proposals_mm.flat[index])
        if (score := prior.flat[index] * (compute_support(proposal_mm) @ old.radius_mm)) > best_score:
            best_mm, best_score = proposal_mm, score
    return best_mm


def compute_consensus(displacements_mm: Array) -> complex | None:
    """The mean of those that agree. A median's errors would add up from frame to frame; a mean's cancel."""
    if not len(displacements_mm):
        return None
    values = displacements_mm.tolist()
    center = complex(median(value.real for value in values), median(value.imag for value in values))
    limit = 4 * median(abs(value - center) for value in values)
    inliers = [value for value in values if abs(value - center) <= limit]
    return sum(inliers) / len(inliers)
