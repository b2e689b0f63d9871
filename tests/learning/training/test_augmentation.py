import numpy as np

from sorter.classification.metadata import CropConfig
from sorter.learning.training.augmentation import make_augmented_crop
from tests.classification.test_crop import RED, draw_egg


def test_color_deviation_grows_with_augmentation_strength():
    def measure_color_error(augmentation_strength):
        rng = np.random.default_rng(0)
        crops = [make_augmented_crop(draw_egg(), CropConfig(side_px=64), rng, augmentation_strength) for _ in range(30)]
        return np.abs(np.array(crops)[:, 32, 32] - np.array(RED)).max()

    assert measure_color_error(0) <= 1 < measure_color_error(0.2) < 30 < measure_color_error(1)
