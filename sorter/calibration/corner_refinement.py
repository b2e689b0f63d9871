"""Refines corner positions to a few hundredths of a pixel.

The pattern around a corner is symmetric under a 180° rotation. Blur, ink spread and the camera's tone curve preserve
that symmetry, so they do not bias the point about which the image is most symmetric.
"""

from dataclasses import replace

import cv2
import numpy as np

from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import TargetDetection, sample_bilinear
from sorter.frame import Array
from sorter.optics.mapping import Optics

_STRIP_LENGTH_SQUARES = 0.4  # Commercial boards often trim their outer squares to about half.
_SAMPLES_ALONG_EDGE, _SAMPLES_ACROSS_EDGE = 14, 11
_ITERATION_COUNT = 6
_MAX_ASYMMETRY = 0.35  # Relative to the contrast. A clean corner gives under 0.1, and other content about 1.4.


def refine_corners(target: CalibrationTarget, view: TargetDetection, board_optics: Optics) -> TargetDetection:
    """Add the corners that the detector missed and drop occluded ones. `board_optics` can be approximate."""
    corners_px = board_optics.project_to_image(target.corners_mm)
    offsets_mm = _compute_sample_offsets_mm(target)
    points_mm = target.corners_mm[:, None] + np.array([offsets_mm, -offsets_mm])[:, None]
    forward_px, mirrored_px = board_optics.project_to_image(points_mm).reshape(points_mm.shape) - corners_px[:, None]
    corners_px[view.corner_ids] = view.corners_px
    initial_corners_px = corners_px.copy()
    steps_px = np.linalg.norm(forward_px[view.corner_ids, 1] - forward_px[view.corner_ids, 0], axis=1)
    step_px = float(np.median(steps_px))
    smoothed = cv2.GaussianBlur(view.gray_image.astype(np.float32), (0, 0), max(0.6, 0.6 * step_px))

    for _ in range(_ITERATION_COUNT):
        centers_px = corners_px[:, None]
        forward, forward_gradient, is_forward_inside = _sample_with_gradient(smoothed, centers_px + forward_px)
        mirrored, mirrored_gradient, is_mirrored_inside = _sample_with_gradient(smoothed, centers_px + mirrored_px)
        is_inside = is_forward_inside & is_mirrored_inside
        # The unknowns are the corner's shift and the illumination gradient, which would otherwise bias the shift.
        lighting = (forward + mirrored)[..., None] * offsets_mm / target.square_mm
        jacobian = np.concatenate([forward_gradient - mirrored_gradient, lighting], axis=2) * is_inside[..., None]
        residuals = ((mirrored - forward) * is_inside)[..., None]
        normal_matrix = jacobian.transpose(0, 2, 1) @ jacobian + 1e-3 * np.eye(4)
        update = np.linalg.solve(normal_matrix, jacobian.transpose(0, 2, 1) @ residuals)
        corners_px += np.clip(update[:, :2, 0], -2 * step_px - 1, 2 * step_px + 1)

    sample_count = np.maximum(is_inside.sum(axis=1), 1)
    mean = (forward * is_inside).sum(axis=1) / sample_count
    contrast = np.sqrt((((forward - mean[:, None]) * is_inside) ** 2).sum(axis=1) / sample_count)
    residual_rms = np.sqrt(((residuals - jacobian @ update) ** 2).sum(axis=(1, 2)) / sample_count)
    asymmetry = residual_rms / np.maximum(contrast, 1e-6)
    is_valid = (
        (asymmetry < min(_MAX_ASYMMETRY, 0.05 + 3 * float(np.median(asymmetry[view.corner_ids]))))
        & (contrast > 0.25 * np.median(contrast[view.corner_ids]))
        & (is_inside.reshape(len(is_inside), 2, -1).mean(axis=2).min(axis=1) > 0.3)
        & (np.linalg.norm(corners_px - initial_corners_px, axis=1) < _SAMPLES_ACROSS_EDGE * step_px)
    )
    return replace(view, corner_ids=np.flatnonzero(is_valid), corners_px=corners_px[is_valid])


def _compute_sample_offsets_mm(target: CalibrationTarget) -> Array:
    """Return sample offsets along two of a corner's four edges, avoiding the markers. Negation gives the other two."""
    along = np.linspace(0.05, _STRIP_LENGTH_SQUARES, _SAMPLES_ALONG_EDGE)
    across = np.linspace(-0.6, 0.6, _SAMPLES_ACROSS_EDGE) * target.marker_margin_squares
    strip = np.stack(np.meshgrid(along, across, indexing="ij"), axis=-1).reshape(-1, 2)
    return np.vstack([strip, strip[:, ::-1]]) * target.pitch_mm


def _sample_with_gradient(image: Array, points_px: Array) -> tuple[Array, Array, Array]:
    """Return the intensity at each point, its gradient, and whether the point is inside `image`."""
    points = points_px.astype(np.float32)
    half_steps = np.eye(2, dtype=np.float32) / 2
    gradients = [sample_bilinear(image, points + step) - sample_bilinear(image, points - step) for step in half_steps]
    x, y = points[..., 0], points[..., 1]
    is_inside = (x >= 2) & (x <= image.shape[1] - 3) & (y >= 2) & (y <= image.shape[0] - 3)
    return sample_bilinear(image, points), np.stack(gradients, axis=2), is_inside
