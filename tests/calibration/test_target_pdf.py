import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_detection import detect_target
from sorter.calibration.target_pdf import write_target_pdf
from sorter.errors import InputError

SHIPPED_DIRECTORY = Path(__file__).parents[2] / "calibration"
PX_PER_MM = 10


def rasterize_pdf(pdf):
    if not shutil.which("pdftoppm"):
        pytest.skip("needs pdftoppm, from poppler-utils")
    png = subprocess.run(["pdftoppm", "-r", "254", "-gray", "-png", pdf], capture_output=True, check=True).stdout
    return cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR)


def assert_true_size(target, page):
    view = detect_target(target, page, "page")
    assert len(view.corner_ids) == len(target.corners_mm)
    span_mm = np.ptp(view.corners_px, axis=0) / PX_PER_MM
    assert span_mm == pytest.approx(np.ptp(target.corners_mm, axis=0), abs=0.2)


@pytest.mark.parametrize(("paper", "page_mm"), [("a4", (297, 210)), ("letter", (279.4, 215.9))])
def test_shipped_targets_are_up_to_date_and_true_size(tmp_path, paper, page_mm):
    page = rasterize_pdf(SHIPPED_DIRECTORY / f"target-{paper}.pdf")
    write_target_pdf(CalibrationTarget.from_spec(), paper, tmp_path / "new.pdf")
    assert np.array_equal(page, rasterize_pdf(tmp_path / "new.pdf"))
    assert np.array(page.shape[1::-1]) / PX_PER_MM == pytest.approx(page_mm, abs=0.15)
    assert_true_size(CalibrationTarget.from_spec(), page)

    left_px, bottom_px = (page_mm[0] - 216) / 2 * PX_PER_MM, (page_mm[1] + 168) / 2 * PX_PER_MM
    for ticks, length_mm in ((page[round(bottom_px) + 80], 216), (page[:, round(left_px) - 80], 168)):
        assert np.ptp(np.flatnonzero(ticks[:, 0] < 128)) / PX_PER_MM == pytest.approx(length_mm, abs=0.3)


@pytest.mark.parametrize("spec", ["chessboard:10x7:20", "charuco:6x8:25.5:19:dict_4x4_50"])
def test_custom_target_is_true_size(tmp_path, spec):
    write_target_pdf(CalibrationTarget.from_spec(spec), "A4", tmp_path / "target.pdf")
    assert_true_size(CalibrationTarget.from_spec(spec), rasterize_pdf(tmp_path / "target.pdf"))


def test_oversized_target_raises_input_error(tmp_path):
    with pytest.raises(InputError, match="too large for A4"):
        write_target_pdf(CalibrationTarget.from_spec("chessboard:10x7:30"), "A4", tmp_path / "target.pdf")
    assert not list(tmp_path.iterdir())
