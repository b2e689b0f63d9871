"""Follows objects from one frame to the next by Lucas-Kanade optical flow, on a reduced luma image."""

import math

import cv2
import numpy as np

from sorter.detection.region import Rectangle
from sorter.frame import Array, Frame, resize_luma

_WINDOW_PX = 16
_RADIUS_PX = 6.0  # Objects are reduced to about this, so that the window holds their whole outline.
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.03)
_MEAN_LEVEL = 96
_NOISE_FLOOR = 8  # Added to the luma, so that the division does not magnify a black belt's noise.
_MAX_RESIDUAL = 0.5  # Of the window's mean contrast.
_MAX_REPEAT_DIFFERENCE = 10  # Luma levels. A codec changes a repeated frame by less.


class FlowImage:
    """One frame, reduced and normalized for optical flow."""

    def __init__(self, frame: Frame, area: Rectangle, radius_px: float) -> None:
        """`radius_px` is the typical object's."""
        reduction = 2 ** max(0, round(math.log2(radius_px / _RADIUS_PX)))
        size_px = (max(1, area.width // reduction), max(1, area.height // reduction))
        self.frame = frame
        self.geometry = (area, size_px)
        self._step_px = np.array([area.width, area.height]) / size_px
        self._origin_px = self._step_px / 2 - 0.5 + (area.x, area.y)
        self._luma = resize_luma(frame.image, area.window, size_px)
        luma = cv2.add(self._luma, (_NOISE_FLOOR,))
        # Dividing by the local mean cancels flicker, exposure changes and soft shadows.
        mean = cv2.blur(luma, (_WINDOW_PX + 1,) * 2)
        self._normalized = cv2.divide(luma, mean, scale=_MEAN_LEVEL)

    def is_identical_to(self, previous: "FlowImage") -> bool:
        return cv2.norm(self._luma, previous._luma, cv2.NORM_INF) < _MAX_REPEAT_DIFFERENCE

    def locate_points(self, previous: "FlowImage", points_px: Array, predictions_px: Array) -> tuple[Array, Array]:
        """Return where `points_px` of `previous` are now, and which of them were found. Points are complex."""
        before, guesses = self._reduce_points(points_px), self._reduce_points(predictions_px)
        after, status, residuals = cv2.calcOpticalFlowPyrLK(
            previous._normalized,
            self._normalized,
            before,
            guesses,
            winSize=(_WINDOW_PX, _WINDOW_PX),
            maxLevel=0,
            criteria=_CRITERIA,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        deviation = cv2.absdiff(previous._normalized, np.full_like(previous._normalized, _MEAN_LEVEL))
        contrast = cv2.remap(cv2.blur(deviation, (_WINDOW_PX, _WINDOW_PX)), before[None], None, cv2.INTER_NEAREST)[0]
        is_flow_tracked = status.ravel() > 0
        is_flow_tracked[is_flow_tracked] = (
            residuals.ravel()[is_flow_tracked] < _MAX_RESIDUAL * contrast[is_flow_tracked]
        )
        return (after.reshape(-1, 2) * self._step_px + self._origin_px).view(np.complex128).ravel(), is_flow_tracked

    def _reduce_points(self, points_px: Array) -> Array:
        reduced = (points_px.view(np.float64).reshape(-1, 2) - self._origin_px) / self._step_px
        return reduced.clip(-_WINDOW_PX, np.add(self._luma.shape[::-1], _WINDOW_PX)).astype(np.float32)
