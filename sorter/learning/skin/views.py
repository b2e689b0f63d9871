"""The skin network's features of each sample, as it is and with painted defects."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from tqdm import tqdm

from sorter.classification.blemish import create_skin_mask
from sorter.classification.metadata import CropConfig
from sorter.classification.preprocessing import crop_fruit
from sorter.classification.tensors import CROPS_INPUT
from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.inference.cpu import CpuBackend
from sorter.learning.synthesis.defects import paint_defects
from sorter.learning.training.ood_samples import generate_ood_sample

SKIN_BACKGROUND = 112
SKIN_CROP_CONFIG = CropConfig(side_px=128, background_rgb=(SKIN_BACKGROUND,) * 3, trim=0.008)
SKIN_FEATURES_OUTPUT = "skin_features"  # Fruit × channels × rows × columns, at stride 4.
GENERIC_LOGIT_CHANNEL = 0  # Of the features: the logit of a defect on any fruit, before a lot is taught.
COLOR_CHANNELS = slice(1, 4)  # The logarithm of the color.
SKIN_EMBEDDING_OUTPUT = "skin_embedding"  # Fruit × channels.

_TOTAL_VIEW_COUNT = 800  # Bounds the teaching time: with more fruit, each gets fewer views.
_PIXELS_PER_VIEW = 256
_FOREIGN_OBJECT_COUNT = 200


@dataclass(frozen=True)
class SkinViews:
    """The features of one fruit. Its first view is unmodified, and the others are augmented and painted."""

    mask: Array
    feature_map: Array  # Of the first view: rows × columns × channels.
    embeddings: Array  # Views × channels.
    pixel_features: Array  # Skin pixels sampled from all views × channels.
    pixel_coverage: Array  # The fraction of each of those pixels that a painted defect covers.


def extract_skin_views(
    network: CpuBackend, measurements: Sequence[FruitMeasurement], rng: Generator
) -> list[SkinViews]:
    view_count = int(np.clip(_TOTAL_VIEW_COUNT // len(measurements), 2, 24))
    progress = tqdm(measurements, "Learning", unit="photo", leave=False, disable=None)
    return [_extract_fruit_views(network, measurement, view_count, rng) for measurement in progress]


def embed_foreign_objects(network: CpuBackend, measurements: Sequence[FruitMeasurement], rng: Generator) -> Array:
    """Return the embeddings of synthetic objects that are not such fruit, though some have their color."""
    colors = np.array([measurement.lab_color for measurement in measurements])
    objects = (generate_ood_sample(measurements, colors, rng) for _ in range(_FOREIGN_OBJECT_COUNT))
    outputs = (network.run({CROPS_INPUT: crop_fruit(sample, SKIN_CROP_CONFIG)[None]}) for sample in objects)
    return np.concatenate([output[SKIN_EMBEDDING_OUTPUT] for output in outputs])


def _extract_fruit_views(network: CpuBackend, fruit: FruitMeasurement, view_count: int, rng: Generator) -> SkinViews:
    crop, mask = crop_fruit(fruit, SKIN_CROP_CONFIG), create_skin_mask(fruit, SKIN_CROP_CONFIG)
    views = [(crop, mask, np.zeros(mask.shape, np.float32))]
    views += [_paint_view(crop, mask, rng) for _ in range(view_count - 1)]
    outputs = network.run({CROPS_INPUT: np.stack([view[0] for view in views])})
    feature_maps = outputs[SKIN_FEATURES_OUTPUT].transpose(0, 2, 3, 1)
    map_size = feature_maps.shape[1:3]
    skin, coverage = (
        np.stack([cv2.resize(view[index].astype(np.float32), map_size, interpolation=cv2.INTER_AREA) for view in views])
        for index in (1, 2)
    )
    indices = tuple(rng.choice(np.argwhere(skin >= min(0.5, skin.max())), view_count * _PIXELS_PER_VIEW).T)
    embeddings = outputs[SKIN_EMBEDDING_OUTPUT]
    return SkinViews(mask, feature_maps[0].copy(), embeddings, feature_maps[indices], coverage[indices])


def _paint_view(crop: Array, mask: Array, rng: Generator) -> tuple[Array, Array, Array]:
    """Return the crop, the mask and the defects' coverage of a flipped, relit and painted copy."""
    row_step, column_step = rng.choice([-1, 1], 2)
    mask = mask[::row_step, ::column_step].copy()
    image = crop[::row_step, ::column_step, ::-1] * np.float32(1 / 255)
    painted, coverage = paint_defects(rng, image, mask)
    image += cv2.GaussianBlur(painted - image, (0, 0), rng.uniform(0.4, 1))  # The camera blurs a defect too.
    gains = 255 * np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.03, 3))
    view = cv2.convertScaleAbs(cv2.transform(image.clip(0), np.diag(gains)[::-1]))
    view[cv2.erode(mask, np.ones((3, 3), np.uint8)) == 0] = SKIN_BACKGROUND
    return view, mask, coverage
