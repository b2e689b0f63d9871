"""Compares calibrations with ground truth: the simulator's, the rendered clips' and published intrinsics."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest

from sorter.calibration.session import calibrate_from_images
from sorter.calibration.target import CalibrationTarget
from sorter.capture.photos import list_photos, read_photo
from sorter.errors import InputError
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.target_renderer import TargetRenderer, render_target_photos


def compute_max_length_error(actual, expected):
    """Return the largest relative distance error between any two points of a grid that spans the image."""
    grid_px = np.mgrid[0:1:8j, 0:1:8j].reshape(2, -1).T * expected.image_size_px
    first, second = np.triu_indices(len(grid_px), 1)
    actual_mm, expected_mm = (
        np.linalg.norm(points_mm[first] - points_mm[second], axis=1)
        for points_mm in (actual.project_to_plane(grid_px), expected.project_to_plane(grid_px))
    )
    return np.abs(actual_mm / expected_mm - 1).max()


def degrade_image(image, rng):
    """Apply blur and vignetting in linear light, then noise and JPEG compression."""
    linear = cv2.GaussianBlur((image[..., 1] / np.float32(255)) ** 2.2, (0, 0), rng.uniform(0.3, 1.2))
    y, x = np.ogrid[-1 : 1 : linear.shape[0] * 1j, -1 : 1 : linear.shape[1] * 1j]
    gray = (linear * (1 - 0.3 * (x * x + y * y)).astype(np.float32)) ** (1 / 2.2) * 255
    gray += 3 * rng.standard_normal(gray.shape, np.float32)
    encoded = cv2.imencode(".jpg", gray.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR)


@pytest.mark.parametrize("seed", range(12))
def test_random_camera_has_length_error_below_0_1_percent(seed):
    rng = np.random.default_rng(seed)
    size_px = [(1280, 720), (800, 600), (720, 1280), (1920, 1080)][seed % 4]
    target = CalibrationTarget.from_spec([None, "chessboard:10x7:20", "charuco:8x6:28:21:DICT_4X4_50"][seed % 3])
    relative_focal_length, k1 = rng.uniform(0.7, 2.2), rng.uniform(-0.3, 0.08)
    true_optics = make_simulated_optics(
        size_px,
        height_mm=relative_focal_length * rng.uniform(420, 560),
        focal_px=relative_focal_length * max(size_px),
        tilt_deg=rng.uniform(-10, 10, 2),
        roll_deg=rng.uniform(-5, 5),
        k1=k1,
        k2=k1 * k1 * rng.uniform(0.6, 1.3),
        center_offset_px=rng.uniform(-15, 15, 2),
    )
    true_optics.distortion[2:4] = rng.normal(0, 5e-4, 2)
    views, belt_view = render_target_photos(true_optics, seed, target)
    degraded = [degrade_image(image, rng) for image in [belt_view, *views]]

    result = calibrate_from_images(degraded[1:], degraded[0], target)

    assert compute_max_length_error(result.optics, true_optics) < 0.001
    assert result.optics.camera_height_mm == pytest.approx(true_optics.camera_height_mm, rel=0.001)
    assert result.optics.camera_matrix[0, 0] == pytest.approx(true_optics.camera_matrix[0, 0], rel=0.001)
    assert result.calibration.fit.rms_px < 0.05
    assert 0 < result.calibration.fit.held_out_mm < 0.05


def test_plane_coordinates_match_ground_truth(calibration_result):
    pixels = np.array([[0, 0], [1279, 0], [640, 360], [0, 719]])
    assert calibration_result.optics.project_to_plane(pixels) == pytest.approx(
        make_simulated_optics().project_to_plane(pixels), abs=0.1
    )
    assert not calibration_result.warnings and not calibration_result.skip_reasons


def test_absent_distortion_terms_stay_zero(calibration_result):
    assert calibration_result.calibration.lens.distortion == (pytest.approx(-0.12, abs=0.001), 0, 0, 0, 0)


def test_legacy_charuco_layout_is_detected_automatically():
    target, true_optics = CalibrationTarget.from_spec("charuco:8x6:28:21:DICT_4X4_50"), make_simulated_optics()
    renderer = TargetRenderer(
        true_optics, target, 0, target.build_charuco_board(legacy=True).generateImage((8 * 168, 6 * 168))
    )
    result = calibrate_from_images(renderer.render_standard_poses(), renderer.render_on_belt(), target)
    assert compute_max_length_error(result.optics, true_optics) < 0.001


def test_printed_size_and_thickness_correct_stretched_target():
    nominal, true_optics = CalibrationTarget.from_spec(), make_simulated_optics()
    printed = nominal.with_printed_size((217.5, 168), thickness_mm=4)
    photos = render_target_photos(true_optics, 0, printed)

    corrected = calibrate_from_images(*photos, printed)
    assert compute_max_length_error(corrected.optics, true_optics) < 0.0005
    assert corrected.optics.camera_height_mm == pytest.approx(480, abs=0.2)
    assert not corrected.warnings

    uncorrected = calibrate_from_images(*photos, nominal)
    assert compute_max_length_error(uncorrected.optics, true_optics) > 0.005
    assert "0.7% too wide" in uncorrected.warnings[0]
    assert uncorrected.calibration.fit.held_out_mm > 10 * corrected.calibration.fit.held_out_mm


def test_occlusion_drops_only_covered_corners(target_photos):
    *views, belt_view = (
        cv2.circle(image.copy(), (600, 330), 110, (90, 120, 170), -1) for image in [*target_photos[0], target_photos[1]]
    )
    result = calibrate_from_images(views, belt_view)
    assert len(result.views[0].corner_ids) < 44
    assert compute_max_length_error(result.optics, make_simulated_optics()) < 0.001


def test_color_gains_compensate_tinted_light():
    tinted = replace(make_simulated_optics(), color_gains=(1.25, 1.0, 0.95))
    blue, green, red = calibrate_from_images(*render_target_photos(tinted, 0)).optics.color_gains
    assert (blue / green, red / green) == pytest.approx((1.25, 0.95), abs=0.01)


def test_overexposed_white_gives_unit_gains_and_warning(target_photos):
    views, belt_view = target_photos
    result = calibrate_from_images(views, (belt_view * (1.0, 1.1, 1.3)).clip(0, 255).astype(np.uint8))
    assert result.optics.color_gains == (1, 1, 1)
    assert "overexposed" in result.warnings[0]


def read_photos(*paths):
    return [read_photo(path) for path in list_photos(paths)]


def test_real_chessboard_photos_match_published_intrinsics(shared_data):
    result = calibrate_from_images(
        read_photos(shared_data / "targets/chessboard"), None, CalibrationTarget.from_spec("chessboard:10x7:25")
    )
    assert result.calibration.lens.focal_px == pytest.approx((535.9, 535.9), rel=0.01)
    assert result.calibration.fit.rms_px <= 0.35
    assert len(result.views) == 13


def test_real_charuco_photos_with_equal_tilt_raise_input_error(shared_data):
    with pytest.raises(InputError, match="too alike: the target's tilt"):
        calibrate_from_images(
            read_photos(shared_data / "targets/charuco"),
            None,
            CalibrationTarget.from_spec("charuco:5x7:40:20:DICT_6X6_250"),
        )


def test_rendered_fruit_positions_match_ground_truth(shared_data):
    belt_view, *views = read_photos(shared_data / "rendered/target")
    optics = calibrate_from_images(views, belt_view).optics
    actual, expected = [], []
    for fruit in json.loads((shared_data / "rendered/steady.truth.json").read_text())["fruit"]:
        centers_px = {int(frame): center_px for frame, center_px in fruit["track"].items() if 0 <= center_px[0] < 1280}
        actual += list(
            optics.project_to_plane(list(centers_px.values()))
            * optics.compute_parallax_factor(fruit["diameter_mm"] / 2)
            @ (1, 1j)
        )
        expected += [frame * 500 / 60 - fruit["belt_mm"] + 1j * fruit["y_mm"] for frame in centers_px]
    actual, expected = np.array(actual) - np.mean(actual), np.array(expected) - np.mean(expected)
    similarity = np.vdot(expected, actual) / np.vdot(expected, expected)
    assert abs(similarity) == pytest.approx(1, abs=0.0002)
    assert np.abs(actual - expected * similarity / abs(similarity)).max() < 0.1
