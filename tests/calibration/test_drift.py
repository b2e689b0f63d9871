import pytest

from sorter.calibration.drift import measure_drift
from sorter.calibration.target import CalibrationTarget
from sorter.calibration.view_selection import detect_belt_view
from sorter.errors import InputError
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.target_renderer import TargetRenderer


def measure_camera_drift(calibration_result, shift_mm=(0, 0), turn_deg=3, **camera_options):
    target = CalibrationTarget.from_spec()
    image = TargetRenderer(make_simulated_optics(**camera_options), target, seed=5).render_on_belt(shift_mm, turn_deg)
    return measure_drift(calibration_result.calibration, "cal.yaml", target, detect_belt_view(target, "now", image))


@pytest.mark.parametrize("turn_deg", [3, 183])
def test_unchanged_camera_has_not_moved(calibration_result, turn_deg):
    assert not measure_camera_drift(calibration_result, turn_deg=turn_deg).has_moved(same_position=True)


def test_target_shift_counts_only_with_same_position(calibration_result):
    drift = measure_camera_drift(calibration_result, shift_mm=(60, -11), turn_deg=20)
    assert not drift.has_moved(same_position=False)
    assert drift.has_moved(same_position=True)
    assert (drift.shift_mm, drift.turn_deg) == pytest.approx((61, 17), abs=0.1)


def test_raised_camera_reports_height_and_size_error(calibration_result):
    drift = measure_camera_drift(calibration_result, height_mm=483)
    assert drift.has_moved(same_position=False)
    assert (drift.height_mm, drift.size_error_pct) == pytest.approx((3, 0.62), abs=0.05)


def test_tilted_camera_reports_tilt(calibration_result):
    drift = measure_camera_drift(calibration_result, tilt_deg=(1.5, -2.5))
    assert drift.has_moved(same_position=False)
    assert drift.tilt_deg == pytest.approx(0.5, abs=0.02)


def test_changed_focal_length_counts_as_moved(calibration_result):
    assert measure_camera_drift(calibration_result, focal_px=1515).has_moved(same_position=False)


def test_camera_roll_counts_only_with_same_position(calibration_result):
    drift = measure_camera_drift(calibration_result, roll_deg=1.5)
    assert drift.has_moved(same_position=True)
    assert not drift.has_moved(same_position=False)


def test_different_image_size_raises_input_error(calibration_result):
    with pytest.raises(InputError, match=r"cal.yaml: .*1280×720.*1280×960"):
        measure_camera_drift(calibration_result, size_px=(1280, 960))
