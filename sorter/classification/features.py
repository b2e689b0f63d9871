"""Published handcrafted features of a crop, for models that do not take pixels as input."""

from collections.abc import Callable

import cv2
import numpy as np

from sorter.classification.metadata import CropConfig, FeatureType
from sorter.frame import Array

_GRID_SIZE = 5  # Cells per side.
_BIN_COUNT = 15  # Per channel.


def extract_color_edge_features(crop: Array, _: CropConfig) -> Array:
    """56 values: mean and standard deviation of each channel after 2-means quantization, and of each cell's edges."""
    pixels = crop.reshape(-1, 3).astype(np.float32)
    # Initializing k-means from a brightness split makes the result deterministic.
    sample = np.ascontiguousarray(pixels[::7])
    brightness = sample.sum(axis=1, keepdims=True)
    initial_labels = (brightness > brightness.mean()).astype(np.int32)
    criteria = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_MAX_ITER, 10, 1.0)
    centers = cv2.kmeans(sample, 2, initial_labels, criteria, 1, cv2.KMEANS_USE_INITIAL_LABELS)[2]
    dark, bright = sorted(centers, key=np.sum)
    mask = (pixels @ (bright - dark) < (bright @ bright - dark @ dark) / 2).reshape(crop.shape[:2]).astype(np.uint8)

    quantized = cv2.merge([mask * np.uint8(round(channel)) for channel in dark])  # The brighter cluster becomes black.
    cell_px = len(crop) // _GRID_SIZE
    edges = cv2.Canny(quantized, 50, 100)[: _GRID_SIZE * cell_px, : _GRID_SIZE * cell_px]
    density = np.count_nonzero(edges.reshape(_GRID_SIZE, cell_px, _GRID_SIZE, cell_px), axis=(1, 3)) / cell_px**2
    color_statistics = np.ravel(cv2.meanStdDev(quantized)) / 255
    return np.concatenate([color_statistics, density.ravel(), np.sqrt(density * (1 - density)).ravel()])


def compute_color_histogram(crop: Array, crop_config: CropConfig) -> Array:
    """45 values: the square root of the fraction of fruit pixels in each bin of red, green and blue."""
    color = crop_config.background_rgb
    mask = cv2.bitwise_not(cv2.inRange(crop, np.array(color), np.array(color))) if color else None
    counts = np.stack([cv2.calcHist([crop], [channel], mask, [_BIN_COUNT], [0, 256]).ravel() for channel in range(3)])
    return np.sqrt(counts / max(counts[0].sum(), 1)).ravel()


_EXTRACTORS: dict[FeatureType, Callable[[Array, CropConfig], Array]] = {
    "colour-edge": extract_color_edge_features,
    "colour-histogram": compute_color_histogram,
}


def extract_features(crops: Array, feature_type: FeatureType, crop_config: CropConfig) -> Array:
    return np.array([_EXTRACTORS[feature_type](crop, crop_config) for crop in crops], np.float32)
