"""Writes the target as a true-size PDF, with rulers for checking the printer's scale."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from reportlab.lib import pagesizes
from reportlab.lib.units import mm
from reportlab.pdfgen.canvas import Canvas

from sorter.calibration.target import CalibrationTarget
from sorter.errors import InputError
from sorter.files import write_atomically

_MARGIN_MM = 19  # Space for the rulers and the caption, plus the printer's unprintable border.
_RULER_GAP_MM = 7  # Detectors need plain white around the pattern.


def write_target_pdf(target: CalibrationTarget, paper: str, path: Path) -> None:
    orient_page = pagesizes.landscape if target.column_count >= target.row_count else pagesizes.portrait
    page_size = orient_page(getattr(pagesizes, paper.upper()))
    width_mm, height_mm = target.size_mm
    left_mm, bottom_mm = (np.array(page_size) / mm - target.size_mm) / 2
    if min(left_mm, bottom_mm) < _MARGIN_MM:
        raise InputError(
            f"--target {target.spec}: is {width_mm:g} by {height_mm:g} mm, too large for {paper.capitalize()} with "
            f"{_MARGIN_MM} mm of margin. Choose larger --paper, or smaller squares."
        )
    with write_atomically(path) as temporary_path:
        canvas = Canvas(str(temporary_path), page_size, invariant=True)
        canvas.setTitle(f"Calibration target {target.spec}")
        canvas.setViewerPreference("PrintScaling", "None")
        canvas.scale(mm, mm)
        canvas.translate(left_mm, bottom_mm)

        pattern = canvas.beginPath()  # A single path prevents hairline gaps between adjacent cells in PDF viewers.
        for x_mm, y_mm, side_mm in _generate_black_squares(target):
            pattern.rect(x_mm, height_mm - y_mm - side_mm, side_mm, side_mm)
        canvas.drawPath(pattern, stroke=0, fill=1)

        canvas.setFont("Helvetica", 2.6)
        canvas.drawString(0, height_mm + 11, f"--target {target.spec}")
        caption = f"Print at 100%. The rulers should be {width_mm:g} and {height_mm:g} mm long. "
        caption += "If not, give what you measure: --printed-mm ACROSS DOWN"
        canvas.drawString(0, height_mm + _RULER_GAP_MM, caption)
        _draw_ruler(canvas, width_mm)
        canvas.translate(0, height_mm)
        canvas.rotate(-90)
        _draw_ruler(canvas, height_mm)
        canvas.save()


def _generate_black_squares(target: CalibrationTarget) -> Iterator[tuple[float, float, float]]:
    """Yield (left, top, side) in mm for each black square and each black marker cell."""
    for row, column in np.ndindex(target.row_count, target.column_count):
        if (row + column) % 2 == 0:
            yield column * target.square_mm, row * target.square_mm, target.square_mm
    if target.dictionary_name:
        dictionary = target.get_aruco_dictionary()
        side_cells = dictionary.markerSize + 2
        cell_mm = target.marker_mm / side_cells
        for marker_id, corners_mm in enumerate(target.build_charuco_board().getObjPoints()):
            left_mm, top_mm = map(float, np.reshape(corners_mm, (4, 3))[0, :2])
            for row, column in np.argwhere(dictionary.generateImageMarker(marker_id, side_cells) == 0):
                yield left_mm + column * cell_mm, top_mm + row * cell_mm, cell_mm


def _draw_ruler(canvas: Canvas, length_mm: float) -> None:
    """Draw a ruler of `length_mm` below the x axis."""
    canvas.setLineWidth(0.15)
    canvas.setFont("Helvetica", 2.2)
    canvas.line(0, -_RULER_GAP_MM, length_mm, -_RULER_GAP_MM)
    for x_mm in [*range(math.ceil(length_mm)), length_mm]:
        is_end = x_mm in (0, length_mm)
        tick_length_mm = 4 if is_end else 3 if x_mm % 10 == 0 else 2 if x_mm % 5 == 0 else 1.2
        canvas.line(x_mm, -_RULER_GAP_MM, x_mm, -_RULER_GAP_MM - tick_length_mm)
        if is_end or (x_mm % 10 == 0 and x_mm < length_mm - 5):
            canvas.drawCentredString(x_mm, -_RULER_GAP_MM - 6.3, f"{x_mm:g}")
