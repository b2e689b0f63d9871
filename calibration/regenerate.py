"""Regenerates the files in this directory: python calibration/regenerate.py"""

from pathlib import Path

import cv2

from sorter.calibration.coverage_plot import draw_coverage
from sorter.calibration.session import calibrate_from_images
from sorter.calibration.target import CalibrationTarget
from sorter.calibration.target_pdf import write_target_pdf
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.target_renderer import render_target_photos

output_directory = Path(__file__).parent
for paper in ("a4", "letter"):
    write_target_pdf(CalibrationTarget.from_spec(), paper, output_directory / f"target-{paper}.pdf")
result = calibrate_from_images(*render_target_photos(make_simulated_optics(), seed=0))
result.save(output_directory / "simulated-camera.yaml")
plot_path = output_directory / "simulated-camera.coverage.png"
cv2.imwrite(str(plot_path), draw_coverage(result), [cv2.IMWRITE_PNG_COMPRESSION, 9])
