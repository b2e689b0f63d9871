from dataclasses import replace

import cv2
import numpy as np
import pytest

from sorter.capture.photos import read_photo
from sorter.detection.model import load_shipped_detector
from sorter.errors import InputError
from sorter.fruit import Outcome
from sorter.measurement.photo import measure_photo
from sorter.measurement.size import measure_shape
from sorter.optics.mapping import Optics
from sorter.simulator.layout import GroundTruthFruit
from sorter.simulator.renderer import BeltSurface
from tests.synthetic_video import (
    BLUE,
    CAMERA_OPTICS,
    WHITE,
    SyntheticVideo,
    generate_date_sprites,
    make_layout,
    run_vision_pipeline,
)

ANGLES = np.linspace(0, 2 * np.pi, 400, endpoint=False)


def draw_photo(*ellipses, background=(220, 220, 220), color=(40, 80, 150), shadow=None):
    supersampled = np.full((1600, 2400, 3), background, np.uint8)
    for x, y, length, width, angle in ellipses:
        if shadow:
            shadow_color = [shadow * channel for channel in background]
            cv2.ellipse(
                supersampled, ((4 * x + 30, 4 * y + 40), (4 * length, 4 * width), angle), shadow_color, cv2.FILLED
            )
        cv2.ellipse(supersampled, ((4 * x, 4 * y), (4 * length - 1, 4 * width - 1), angle), color, cv2.FILLED)
    return cv2.resize(supersampled, (600, 400), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize("angle", [0, 0.4, 1.3])
def test_ellipse_measures_match_closed_form(angle):
    points = (20 * np.cos(ANGLES) + 10j * np.sin(ANGLES)) * np.exp(1j * angle) + 300 + 200j
    measured = measure_shape(np.stack([points.real, points.imag], axis=1), Optics.from_scale(1), thickness_ratio=0.8)
    expected = (40, 20, np.pi * 200, 96.884, 0.8 * 4 / 3 * np.pi * 2000)
    sizes = (measured.length_mm, measured.diameter_mm, measured.area_mm2, measured.perimeter_mm)
    assert (*sizes, *measured.compute_volume_and_eccentricity()) == pytest.approx((*expected, 1), rel=1e-3)


def test_bent_outline_has_expected_eccentricity():
    x = 20 * np.cos(ANGLES)
    bent = measure_shape(np.stack([x, 6 * np.sin(ANGLES) + x**2 / 40], axis=1), Optics.from_scale(1), 1)
    assert bent.compute_volume_and_eccentricity()[1] == pytest.approx((6 + 2.5) / (6 - 2.5), rel=0.01)


@pytest.mark.parametrize("position_mm", [(0, 0), (120, -60), (-140, 50)])
def test_sphere_size_is_independent_of_position(position_mm):
    # The rays tangent to a sphere form a cone, computed here independently of the code under test.
    radius_mm, camera = 15, np.array([0, 0, CAMERA_OPTICS.camera_height_mm])
    axis = np.array([*position_mm, radius_mm]) - camera
    basis_u = np.cross(axis, [1, 0, 0]) / np.linalg.norm(np.cross(axis, [1, 0, 0]))
    basis_v = np.cross(axis, basis_u) / np.linalg.norm(axis)
    cone_radius = np.linalg.norm(axis) * np.tan(np.arcsin(radius_mm / np.linalg.norm(axis)))
    rays = axis + cone_radius * (np.cos(ANGLES)[:, None] * basis_u + np.sin(ANGLES)[:, None] * basis_v)
    measured = measure_shape(CAMERA_OPTICS.project_to_image(rays[:, :2] * -camera[2] / rays[:, 2:]), CAMERA_OPTICS, 1)
    assert (measured.length_mm, measured.diameter_mm) == pytest.approx((30, 30), abs=0.05)
    assert measured.center_mm == pytest.approx(position_mm, abs=0.2)


@pytest.mark.parametrize("background", [(220, 220, 220), BLUE, (0, 0, 0)])
@pytest.mark.parametrize(("shadow", "error_mm"), [(None, 0.2), (0.8, 0.2), (0.6, 0.6)])
def test_hard_shadow_does_not_change_size_or_color(background, shadow, error_mm):
    [measurement] = measure_photo(
        load_shipped_detector(),
        draw_photo((300, 200, 200, 110, 25), background=background, shadow=shadow),
        Optics.from_scale(0.2),
    )
    assert (measurement.size.length_mm, measurement.size.diameter_mm) == pytest.approx((40, 22), abs=error_mm)
    assert measurement.lab_color == pytest.approx((41.9, 26.2, 36.4), abs=0.6)


def test_photo_returns_each_fruit_largest_first():
    measurements = measure_photo(
        load_shipped_detector(),
        draw_photo((120, 200, 150, 90, 90), (214, 200, 180, 100, 90), (480, 100, 100, 80, 0)),
        Optics.from_scale(0.2),
    )
    assert [measurement.size.length_mm for measurement in measurements] == pytest.approx([36, 30, 20], abs=0.3)
    assert measure_photo(load_shipped_detector(), draw_photo(), Optics.from_scale(0.2)) == []


def test_each_real_photo_yields_one_solid_outline(shared_data):
    photos = sorted((shared_data / "dates9" / "val").glob("*/*.jpg"))[::3]
    for path in photos:
        [measurement] = measure_photo(load_shipped_detector(), read_photo(path), Optics.from_scale(0.146))
        assert (
            measurement.size.area_mm2 > 0.65 * measurement.size.length_mm * measurement.size.diameter_mm * np.pi / 4
        ), path


@pytest.mark.parametrize("color", [WHITE, BLUE])
def test_color_is_stable_under_illumination_drift(color):
    sprite = next(generate_date_sprites(np.random.default_rng(4)))
    video = SyntheticVideo(
        [GroundTruthFruit(sprite, belt_mm, 0, 1, 1 + 0j) for belt_mm in range(250, 1200, 100)],
        np.arange(0, 1300, 15.0),
        surface=BeltSurface(color),
    )
    tints = np.linspace([1, 1, 1], [0.65, 0.75, 0.8], len(video.travels_mm))
    frames = (
        replace(frame, image=cv2.transform(frame.bgr_image, np.diag(tints[frame.index])))
        for frame in video.generate_frames()
    )
    lab_colors = np.array([fruit.measurement.lab_color for fruit in run_vision_pipeline(frames, CAMERA_OPTICS)[0]])
    assert len(lab_colors) == 10
    assert np.linalg.norm(lab_colors - lab_colors[0], axis=1).max() < 2


@pytest.mark.parametrize(("heading", "lanes"), [(1, [1, 2, 3]), (-1, [3, 2, 1]), (1j, [3, 2, 1]), (-1j, [1, 2, 3])])
def test_lanes_are_numbered_from_top_or_left(heading, lanes):
    sprite = next(generate_date_sprites(np.random.default_rng(0)))
    ground_truth = [
        GroundTruthFruit(sprite, 250 + 60 * i, across_mm, 0, 1 + 0j) for i, across_mm in enumerate([-60, 0, 60, 30])
    ]
    video = SyntheticVideo(ground_truth, np.arange(0, 520, 12.0), heading=heading)
    fruit, _, _ = run_vision_pipeline(video.generate_frames(), CAMERA_OPTICS, lanes=3, roi=(176, 0, 448, 448))
    assert [measured.lane for measured in fruit[:3]] == lanes
    assert [measured.exclusion_reason for measured in fruit] == [None, None, None, Outcome.STRADDLING]


def test_clearance_is_to_the_nearest_edge_in_the_same_lane():
    sprite = next(generate_date_sprites(np.random.default_rng(0)))
    ground_truth = [
        GroundTruthFruit(sprite, 250, 0, 2, 1 + 0j),
        GroundTruthFruit(sprite, 260, 62, 3, 1 + 0j),
        GroundTruthFruit(sprite, 320, 0, 2, 1j),
    ]
    fruit, _, _ = run_vision_pipeline(
        SyntheticVideo(ground_truth, np.arange(0, 400, 10.0)).generate_frames(), CAMERA_OPTICS, lanes=3
    )
    expected = [70 - ground_truth[2].extent_mm[1], np.inf, 70 + ground_truth[0].extent_mm[0]]
    assert [measured.clearance_mm for measured in fruit] == pytest.approx(expected, abs=2)


def test_reverse_belt_motion_counts_no_fruit():
    video = SyntheticVideo(make_layout(0, (260, 500)), np.arange(0, 700, 12.0))
    fruit, motions, _ = run_vision_pipeline(video.generate_frames(), CAMERA_OPTICS, direction="left")
    assert fruit == []
    assert motions[30].speed_mm_s == pytest.approx(-600, rel=0.01)


def test_region_outside_image_raises_input_error():
    with pytest.raises(InputError, match="outside the 800×448 image"):
        run_vision_pipeline(SyntheticVideo([], np.zeros(1)).generate_frames(), CAMERA_OPTICS, roi=(0, 300, 800, 200))


@pytest.mark.parametrize(
    ("step_mm", "degrade", "topics"),
    [
        (15, lambda pixels: pixels, set()),
        (110, lambda pixels: pixels, {"views"}),
        (15, lambda pixels: cv2.blur(pixels, (9, 1)), {"blur"}),
        (15, lambda pixels: cv2.transform(pixels, np.diag([1, 1, 3.0])), {"highlights"}),
    ],
)
def test_degraded_video_raises_matching_warning(step_mm, degrade, topics):
    video = SyntheticVideo(make_layout(0, (260, 1100)), np.arange(0, 1300, float(step_mm)), surface=BeltSurface(BLUE))
    _, _, vision = run_vision_pipeline(
        (replace(frame, image=degrade(frame.bgr_image)) for frame in video.generate_frames()), CAMERA_OPTICS
    )
    assert set(vision.warnings) == topics
