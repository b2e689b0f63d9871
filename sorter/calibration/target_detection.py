"""Detects the target's corners to about one pixel, and measures the image's blur and white level."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from sorter.calibration.target import CalibrationTarget
from sorter.frame import Array, BgrImage

MIN_CORNERS = 8
_SEARCH_SIDE_PX = 1600  # OpenCV's detectors are tuned for about this size and are slow on much larger images.
_CLIPPING_LEVEL = 253


@dataclass(frozen=True)
class TargetDetection:
    """The target as detected in one image: a view."""

    name: str
    gray_image: Array
    corner_ids: Array
    corners_px: Array
    blur_px: float
    """The standard deviation of an edge's blur, in the worse of the board's two directions."""
    white_bgr: Array | None
    """The mean colour of the white paper. None if overexposed."""

    @property
    def image_size_px(self) -> tuple[int, int]:
        return self.gray_image.shape[1], self.gray_image.shape[0]

    @property
    def is_sharp(self) -> bool:
        return self.blur_px <= max(2.5, max(self.image_size_px) / 600)


def detect_target(target: CalibrationTarget, image: BgrImage, name: str) -> TargetDetection | None:
    gray = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if (corners := _find_corners(target, gray)) is None:
        return None
    ids, corners_px = corners
    image_from_board = cv2.findHomography(target.corners_mm[ids], corners_px)[0]
    if image_from_board is None:
        return None

    def project_offsets(offsets_squares: Array) -> Array:
        """Return corners × offsets × (x, y). Offsets start at each detected corner, which cancels lens distortion."""
        board_mm = target.corners_mm[ids, None] + np.vstack([[0, 0], offsets_squares]) * target.pitch_mm
        points_px = cv2.perspectiveTransform(board_mm, image_from_board)
        return corners_px[:, None] + points_px[:, 1:] - points_px[:, :1]

    offsets = np.linspace(-1, 1, 33) * target.marker_margin_squares * 0.8
    edge_profile = np.column_stack([offsets, np.full_like(offsets, 0.3)])
    blur_px = max(_estimate_blur_px(gray, project_offsets(line)) for line in (edge_profile, edge_profile[:, ::-1]))
    edge_sides = np.array([[-0.5, 0.6], [0.5, 0.6]]) * (target.marker_margin_squares, 0.5)
    white_bgr = _estimate_white_bgr(sample_bilinear(image, project_offsets(edge_sides)))
    return TargetDetection(name, gray, ids, corners_px, blur_px, white_bgr)


def find_alternative_target(target: CalibrationTarget, image: BgrImage) -> CalibrationTarget | None:
    """Return the target that `image` shows if `target` has a common counting error, else None."""
    if target.dictionary_name:
        candidate = replace(target, column_count=target.row_count, row_count=target.column_count, printed_mm=None)
    else:  # The user may have counted inner corners instead of squares.
        candidate = replace(target, column_count=target.column_count + 1, row_count=target.row_count + 1)
    return candidate if detect_target(candidate, image, "") else None


def can_estimate_pose(target: CalibrationTarget, ids: Array, min_corners: int = MIN_CORNERS) -> bool:
    """Return whether the corners determine a pose. A single row or column does not."""
    rows, columns = np.divmod(ids, target.column_count - 1)
    return len(ids) >= min_corners and all(np.sum(np.bincount(indices) >= 2) >= 2 for indices in (rows, columns))


def sample_bilinear(image: Array, points_px: Array) -> Array:
    """Interpolate `image` at a 2-D array of (x, y) points."""
    x, y = np.moveaxis(points_px.astype(np.float32), -1, 0)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)


def _find_corners(target: CalibrationTarget, gray: Array) -> tuple[Array, Array] | None:
    for reduction in sorted({math.ceil(max(gray.shape) / _SEARCH_SIDE_PX), 1}, reverse=True):
        reduced = cv2.resize(gray, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA)
        ids, corners_px = (_detect_charuco if target.dictionary_name else _detect_chessboard)(target, reduced)
        if can_estimate_pose(target, ids):
            return ids, (corners_px.reshape(-1, 2).astype(np.float64) + 0.5) * reduction - 0.5
    return None


def _detect_charuco(target: CalibrationTarget, gray: Array) -> tuple[Array, Array]:
    best: tuple[Array, Array] = np.empty(0, int), np.empty((0, 2))
    # OpenCV 4.6 changed the layout of boards with an even row count, and both layouts are sold.
    for legacy in (False, True) if target.row_count % 2 == 0 else (False,):
        corners_px, ids, _, _ = cv2.aruco.CharucoDetector(target.build_charuco_board(legacy)).detectBoard(gray)
        if ids is not None and len(ids) > len(best[0]):
            best = ids.ravel(), corners_px
    return best


def _detect_chessboard(target: CalibrationTarget, gray: Array) -> tuple[Array, Array]:
    grid_size = (target.column_count - 1, target.row_count - 1)
    flags = cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_NORMALIZE_IMAGE | cv2.CALIB_CB_FAST_CHECK
    if min(gray.shape) <= 32 or not (result := cv2.findChessboardCorners(gray, grid_size, flags=flags))[0]:
        return np.empty(0, int), np.empty((0, 2))
    corners_px = result[1]
    grid = corners_px.reshape(grid_size[1], grid_size[0], 2)
    radius_px = max(2, int(min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1)) / 3))
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.01)
    return np.arange(len(corners_px)), cv2.cornerSubPix(gray, corners_px, (radius_px, radius_px), (-1, -1), criteria)


def _estimate_blur_px(gray: Array, lines_px: Array) -> float:
    """`lines_px` cross an edge. A blurred step of height h has a maximum gradient of h / (blur × √2π)."""
    intensities = sample_bilinear(gray, lines_px)
    stride = 2
    step_px = np.linalg.norm(lines_px[:, stride] - lines_px[:, 0], axis=1)
    max_slopes = np.abs(intensities[:, stride:] - intensities[:, :-stride]).max(axis=1) / step_px
    return float(np.median(np.ptp(intensities, axis=1) / np.maximum(max_slopes, 1e-6)) / math.sqrt(2 * math.pi))


def _estimate_white_bgr(color_pairs: Array) -> Array | None:
    """`color_pairs` holds the colours on both sides of each edge. Return None if too many whites are clipped."""
    whites = color_pairs[np.arange(len(color_pairs)), color_pairs.sum(axis=2).argmax(axis=1)]
    unclipped = whites[whites.max(axis=1) < _CLIPPING_LEVEL]
    return unclipped.mean(axis=0) if len(unclipped) >= 0.75 * len(whites) else None
