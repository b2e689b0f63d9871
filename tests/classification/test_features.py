import numpy as np
import pytest

from sorter.classification.features import compute_color_histogram, extract_color_edge_features
from sorter.classification.metadata import CropConfig

CROP_CONFIG = CropConfig(side_px=200, background_rgb=(255, 255, 255))


@pytest.fixture
def square_crop():
    """A square fruit inside the center cell that covers 1% of the crop."""
    crop = np.full((200, 200, 3), 255, np.uint8)
    crop[90:110, 90:110] = (150, 60, 20)
    return crop


def test_color_edge_features_of_a_square_match_analytic_values(square_crop):
    values = extract_color_edge_features(square_crop, CROP_CONFIG)
    assert values.shape == (56,)
    color = np.array([150, 60, 20]) / 255
    np.testing.assert_allclose(values[:6], [*0.01 * color, *np.sqrt(0.01 * 0.99) * color], atol=1e-4)
    assert np.flatnonzero(values[6:]).tolist() == [12, 37]
    assert values[6 + 12] == pytest.approx(80 / 1600, rel=0.1)


def test_histogram_counts_only_fruit_pixels(square_crop):
    assert np.flatnonzero(compute_color_histogram(square_crop, CROP_CONFIG) == 1).tolist() == [8, 15 + 3, 30 + 1]


@pytest.mark.parametrize("extract", [extract_color_edge_features, compute_color_histogram])
@pytest.mark.parametrize("level", [0, 255])
def test_uniform_crop_gives_finite_features(extract, level):
    assert np.isfinite(extract(np.full((200, 200, 3), level, np.uint8), CROP_CONFIG)).all()
