from typing import get_args

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sorter.classification.metadata import CropConfig, MeasureName
from sorter.classification.preprocessing import compute_measures, crop_fruit
from sorter.fruit import FruitMeasurement, FruitSize

CROP_CONFIG = CropConfig(side_px=200, background_rgb=(255, 255, 255))
RED, GREEN, WHITE = (200, 0, 0), (0, 150, 0), (255, 255, 255)
deterministic = settings(max_examples=40, derandomize=True, deadline=None)


def draw_egg(degrees=0.0, length_px=160, belt_rgb=WHITE, size=None):
    """Return a red egg-shaped fruit with a green spot near its blunt end."""
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    shape = np.column_stack([np.cos(angles), 0.55 * np.sin(angles) * (1 + 0.3 * np.cos(angles))])
    rotation = cv2.getRotationMatrix2D((0, 0), degrees, length_px / 2)[:, :2]
    center_px = np.array([0.6, 0.7]) * length_px
    patch = np.full((round(1.4 * length_px), round(1.3 * length_px), 3), belt_rgb[::-1], np.uint8)
    for points, color in (shape, RED), (0.25 * shape + (0.5, 0), GREEN):
        cv2.fillPoly(
            patch, [np.round(16 * (points @ rotation.T + center_px)).astype(np.int32)], color[::-1], cv2.LINE_AA, 4
        )
    return FruitMeasurement((0, 0), patch, shape @ rotation.T + center_px, size, 1.1, (40, 20, 10))


def test_crop_is_rgb_with_the_blunt_end_up_on_the_background_color():
    pixels = crop_fruit(draw_egg(degrees=200, belt_rgb=(0, 0, 255)), CROP_CONFIG)
    assert [tuple(pixels[y, x]) for x, y in [(100, 50), (100, 150), (10, 100)]] == [GREEN, RED, WHITE]
    rows = np.flatnonzero((pixels[..., 2] < 128).any(axis=1))
    assert 3 <= rows[0] <= 6 and 193 <= rows[-1] <= 196


@deterministic
@given(st.floats(0, 360), st.integers(90, 1200), st.tuples(*[st.integers(0, 255)] * 3))
def test_crop_is_invariant_to_rotation_scale_and_belt_color(degrees, length_px, belt_rgb):
    difference = cv2.absdiff(
        crop_fruit(draw_egg(degrees, length_px, belt_rgb), CROP_CONFIG), crop_fruit(draw_egg(), CROP_CONFIG)
    )
    assert difference.mean() < 1.5


def test_crop_without_background_color_keeps_the_belt():
    assert tuple(crop_fruit(draw_egg(belt_rgb=(1, 2, 3)), CropConfig(side_px=64, background_rgb=None))[32, 2]) == (
        1,
        2,
        3,
    )


def test_fine_texture_is_averaged_and_not_aliased():
    measurement = draw_egg(degrees=17, length_px=1200)
    measurement.patch[:] = 200 * (np.indices(measurement.patch.shape[:2]).sum(axis=0) % 2)[..., None]
    assert np.ptp(crop_fruit(measurement, CROP_CONFIG)[80:120, 80:120]) <= 2


@deterministic
@given(st.lists(st.tuples(st.floats(-20, 40), st.floats(-20, 40)), min_size=1, max_size=6))
def test_degenerate_outline_gives_a_full_size_crop(points):
    measurement = FruitMeasurement((0, 0), np.zeros((9, 20, 3), np.uint8), np.array(points), None, 1, (0, 0, 0))
    assert crop_fruit(measurement, CROP_CONFIG).shape == (200, 200, 3)


def test_measures_follow_the_requested_order_and_sizes_are_zero_without_a_scale():
    measurements = [draw_egg(size=FruitSize(1, 2, 3, 4, 5)), draw_egg()]
    expected = [[1, 1, 2, 3, 4, 5, 1.1, 40, 20, 10], [0, 0, 0, 0, 0, 0, 1.1, 40, 20, 10]]
    np.testing.assert_allclose(compute_measures(measurements, get_args(MeasureName))[:, :10], expected)
    np.testing.assert_allclose(compute_measures(measurements, ["lab_b", "area_mm2"]), [[10, 3], [10, 0]])


def test_shape_measures_of_a_notched_box_match_analytic_values():
    """The box is 60 × 20, with a triangle of area 100 cut from a long side."""
    box = np.array([(0, 0), (20, 0), (30, 10), (40, 0), (60, 0), (60, 20), (0, 20)])
    compactness = (140 + 2 * 200**0.5) ** 2 / (4 * np.pi * 1100)
    expected = [np.log(3), 11 / 12, np.log(1.003 - 11 / 12), np.log(compactness - 0.99)]
    for degrees, scale in (0, 1), (37, 4):
        outline = box @ cv2.getRotationMatrix2D((0, 0), degrees, scale)[:, :2].T
        measurement = FruitMeasurement((0, 0), np.zeros((9, 9, 3), np.uint8), outline, None, 1, (0, 0, 0))
        actual = compute_measures([measurement], ["elongation", "boxiness", "dents", "raggedness"])
        np.testing.assert_allclose(actual[0], expected, atol=1e-3)
