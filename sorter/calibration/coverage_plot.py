"""Plots the detected corners of all views, and each corner's reprojection residual."""

import itertools

import cv2
import numpy as np

from sorter.calibration.session import CalibrationResult
from sorter.calibration.view_diversity import REGION_BOUNDARIES, REGION_NAMES, find_uncovered_regions
from sorter.frame import Array, BgrImage

_LONGER_SIDE_PX = 1280
_CAPTION_HEIGHT_PX = 64
_RMS_LINE_LENGTH_PX = 10
_TEXT_COLOR, _GRID_COLOR, _UNCOVERED_COLOR = (40, 40, 40), (210, 210, 210), (205, 205, 255)
_HANDHELD_VIEW_COLOR, _BELT_VIEW_COLOR = (160, 90, 20), (0, 130, 230)


def draw_coverage(result: CalibrationResult) -> BgrImage:
    scale = _LONGER_SIDE_PX / max(result.calibration.picture_size_px)
    size_px = np.array(result.calibration.picture_size_px) * scale
    width, height = _round_point(size_px)
    canvas = np.full((height + _CAPTION_HEIGHT_PX, width, 3), 255, np.uint8)

    uncovered_regions = find_uncovered_regions(result.views)
    intervals = list(itertools.pairwise((0, *REGION_BOUNDARIES, 1)))
    cells = itertools.product(intervals, intervals)
    for region, ((top, bottom), (left, right)) in zip(REGION_NAMES, cells, strict=True):
        top_left, bottom_right = _round_point(size_px * (left, top)), _round_point(size_px * (right, bottom))
        if region in uncovered_regions:
            cv2.rectangle(canvas, top_left, bottom_right, _UNCOVERED_COLOR, cv2.FILLED)
            _draw_text(canvas, f"no view: {region}", top_left[0] + 8, top_left[1] + 24)
        cv2.rectangle(canvas, top_left, bottom_right, _GRID_COLOR)

    fit = result.calibration.fit
    magnification = float(f"{_RMS_LINE_LENGTH_PX / scale / max(fit.rms_px, 0.01):.1g}")
    for view_index, (view, residuals_px) in enumerate(zip(result.views, result.residuals_px, strict=True)):
        color = _BELT_VIEW_COLOR if view_index == 0 and result.calibration.belt else _HANDHELD_VIEW_COLOR
        for corner_px, residual_px in zip(view.corners_px, residuals_px, strict=True):
            center = _round_point(corner_px * scale)
            cv2.circle(canvas, center, 3, color, cv2.FILLED, cv2.LINE_AA)
            line_end = _round_point((corner_px + residual_px * magnification) * scale)
            cv2.line(canvas, center, line_end, color, 1, cv2.LINE_AA)

    canvas[height + 1 :] = 255
    summary = f"{fit.views} views, fit {fit.rms_px:.3f} px, held out {fit.held_out_mm:.3f} mm"
    _draw_text(canvas, summary, 8, height + 26)
    _draw_text(canvas, f"Dots: corners (orange: on the belt). Tails: their errors x {magnification:g}.", 8, height + 52)
    return canvas


def _draw_text(canvas: BgrImage, text: str, x: int, y: int) -> None:
    cv2.putText(canvas, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.55, _TEXT_COLOR, 1, cv2.LINE_AA)


def _round_point(point_px: Array) -> tuple[int, int]:
    return round(float(point_px[0])), round(float(point_px[1]))
