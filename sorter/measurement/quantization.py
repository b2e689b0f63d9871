"""The DateNET paper's colour quantization scores: the error of a fruit's pixels reduced to a small palette."""

import math

import cv2
import numpy as np

from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.measurement.contour import fill_outline

QUANTIZATION_COLUMNS = ("quantised_mse", "quantised_rmse", "quantised_psnr_db", "quantised_delta_e")

_MAX_SAMPLE_SIZE = 20_000  # Pixels used to fit the palette.
_KMEANS_CRITERIA = (cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_MAX_ITER, 30, 0.5)


def compute_quantization_scores(measurement: FruitMeasurement, color_count: int) -> dict[str, float | None]:
    """Compute the scores over the pixels inside the outline. The PSNR is None if the error is 0."""
    pixels = measurement.patch[fill_outline(measurement.patch, measurement.outline_px) > 0].astype(np.float32)
    quantized = _quantize_pixels(pixels, color_count)
    mse = float(np.mean((pixels - quantized) ** 2))
    psnr_db = 10 * math.log10(255**2 / mse) if mse else None
    delta_e = float(np.linalg.norm(_convert_to_lab(pixels) - _convert_to_lab(quantized), axis=1).mean())
    return dict(zip(QUANTIZATION_COLUMNS, (mse, math.sqrt(mse), psnr_db, delta_e), strict=True))


def _quantize_pixels(pixels: Array, color_count: int) -> Array:
    """Replace each pixel with the nearest colour of a k-means palette."""
    sample = np.ascontiguousarray(pixels[:: len(pixels) // _MAX_SAMPLE_SIZE + 1])
    if len(sample) <= color_count:
        return pixels
    cv2.setRNGSeed(1)  # Makes the scores deterministic.
    labels = np.empty((len(sample), 1), np.int32)
    palette = np.rint(cv2.kmeans(sample, color_count, labels, _KMEANS_CRITERIA, 1, cv2.KMEANS_PP_CENTERS)[2])
    chunks = np.array_split(pixels, len(pixels) // _MAX_SAMPLE_SIZE + 1)  # Bounds the memory of pixels × palette.
    indices = [((palette**2).sum(axis=1) - 2 * chunk @ palette.T).argmin(axis=1) for chunk in chunks]
    return palette[np.concatenate(indices)]


def _convert_to_lab(pixels: Array) -> Array:
    return cv2.cvtColor(pixels[None] / np.float32(255), cv2.COLOR_BGR2Lab)[0]
