import cv2
import numpy as np
import pytest

from sorter.calibration.session import calibrate_from_images
from sorter.calibration.target import CalibrationTarget
from sorter.errors import InputError
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.target_renderer import TargetRenderer

POSITIONS = [(-1, -1), (1, 1), (1, -1), (-1, 1), (0, 0), (0, 1)]


@pytest.fixture(scope="module")
def renderer():
    return TargetRenderer(make_simulated_optics(), CalibrationTarget.from_spec(), seed=0)


def warp_image(image, amplitude_px):
    y, x = np.indices(image.shape[:2], np.float32)
    return cv2.remap(image, x + amplitude_px * np.sin(y / 60), y + amplitude_px * np.sin(x / 70), cv2.INTER_LINEAR)


def test_too_few_views_raise_input_error(target_photos):
    with pytest.raises(InputError, match=r"3 of the 5 needed\. Take about 12"):
        calibrate_from_images(target_photos[0][:3], None)


def test_duplicate_views_are_not_counted(target_photos):
    with pytest.raises(InputError, match=r"2 of the 5 needed \(skipped: 6 too alike\)"):
        calibrate_from_images(target_photos[0][:2] * 4, None)


@pytest.mark.parametrize("tilt_deg", [(0, 0), (3, -2), (25, 10)])
def test_views_with_equal_tilt_raise_input_error(renderer, tilt_deg):
    with pytest.raises(InputError, match="too alike"):
        calibrate_from_images(
            [renderer.render_handheld(position, tilt_deg, 9 * index) for index, position in enumerate(POSITIONS)], None
        )


@pytest.mark.parametrize(
    "blur_image", [lambda image: cv2.GaussianBlur(image, (0, 0), 3.2), lambda image: cv2.blur(image, (9, 1))]
)
def test_blurred_views_raise_input_error(target_photos, blur_image):
    views, belt_view = target_photos
    with pytest.raises(InputError, match=r"blurred\)\. Focus"):
        calibrate_from_images(map(blur_image, views), belt_view)
    with pytest.raises(InputError, match="the belt view: is blurred"):
        calibrate_from_images(views, blur_image(belt_view))


def test_bad_views_are_skipped_with_reasons(target_photos):
    views, belt_view = target_photos
    bad_views = [np.zeros_like(belt_view), cv2.blur(views[4], (9, 1)), warp_image(views[5], 1.5)]
    result = calibrate_from_images([*bad_views, *views[:4], *views[6:]], belt_view)
    assert result.skip_reasons == {"view 1": "target not found", "view 2": "blurred", "view 3": "bent or moving"}
    assert result.optics.camera_height_mm == pytest.approx(480, abs=0.2)


def test_warped_target_raises_input_error(target_photos):
    views, belt_view = target_photos
    with pytest.raises(InputError, match=r"the belt view: cannot be used as the belt view \(bent or moving\)"):
        calibrate_from_images(views, warp_image(belt_view, 1.5))
    with pytest.raises(InputError, match=r"No lens fits.*flat and stiff"):
        calibrate_from_images([warp_image(view, 1.5) for view in views], None)


def test_uncovered_regions_are_named_in_warning(renderer):
    poses = [((-1, y), tilt) for y in (-1, 1) for tilt in ((25, 0), (-25, 0), (0, 25))]
    result = calibrate_from_images([renderer.render_handheld(*pose) for pose in poses], None)
    assert "top right, right, bottom right" in result.warnings[0]


def test_mixed_image_sizes_raise_input_error(target_photos):
    views, belt_view = target_photos
    with pytest.raises(InputError, match="the belt view: is 960×540, and view 1 is 1280×720"):
        calibrate_from_images(views, cv2.resize(belt_view, (960, 540)))


@pytest.mark.parametrize(
    ("actual_spec", "requested_spec"),
    [("charuco:9x7:24:18:DICT_5X5_100", "charuco:7x9:24:18:DICT_5X5_100"), ("chessboard:10x7:20", "chessboard:9x6:20")],
)
def test_miscounted_spec_error_suggests_correct_spec(actual_spec, requested_spec):
    views = TargetRenderer(
        make_simulated_optics(), CalibrationTarget.from_spec(actual_spec), seed=0
    ).render_standard_poses()
    with pytest.raises(InputError, match=f"looks like --target {actual_spec}"):
        calibrate_from_images(list(views)[:2], None, CalibrationTarget.from_spec(requested_spec))


@pytest.mark.parametrize("spec", [None, "chessboard:10x7:25"])
@pytest.mark.parametrize("shape", [(1, 1), (20, 3000), (300, 400)])
def test_noise_images_report_target_not_found(spec, shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    with pytest.raises(InputError, match="1 target not found"):
        calibrate_from_images([noise], None, CalibrationTarget.from_spec(spec))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("", "not understood"),
        ("charuco:9x7:24", "not understood"),
        ("chessboard:9x7:24:18:DICT_5X5_100", "not understood"),
        ("chessboard:3x7:24", "too few squares"),
        ("chessboard:10x7:0.025", "not metres"),
        ("charuco:9x7:18:24:DICT_5X5_100", "square's side first"),
        ("charuco:9x7:24:18:5X5_100", "Did you mean 'DICT_5X5_100'"),
        ("charuco:20x20:24:18:DICT_5X5_100", "more markers"),
    ],
)
def test_invalid_spec_raises_input_error(spec, message):
    with pytest.raises(InputError, match=message):
        CalibrationTarget.from_spec(spec)


@pytest.mark.parametrize("printed_mm", [(168, 216), (21.6, 16.8)])
def test_implausible_printed_size_raises_input_error(printed_mm):
    with pytest.raises(InputError, match="216 by 168 mm"):
        CalibrationTarget.from_spec().with_printed_size(printed_mm, 0)
