"""Refines the segmenter's outline by moving it to the nearby intensity edge, where there is one."""

import cv2
import numpy as np

from sorter.frame import Array, BgrImage
from sorter.measurement.contour import compute_normals, resample_contour, sample_profiles, smooth_contour, wrap_rows

_SPACING_PX = 2
_STEP_PX = 0.5
_PROFILE_PX = np.arange(-9, 9.01, _STEP_PX, dtype=np.float32)
_OFFSETS_PX = _PROFILE_PX[1:-1]
_PEAK_WINDOWS = (abs(_OFFSETS_PX - _OFFSETS_PX[:, None]) <= 1).astype(np.float32)
_PRIOR_SIGMA_PX = 2.5  # The segmenter's error.
_NOISE_GRADIENT = 4  # Levels per pixel. An edge this weak moves the outline halfway.
_OUTSET_PX = np.float32(0.17)  # Compensates for blur and smoothing, which shorten a fruit's tips.
_SMOOTHING_KERNEL = cv2.getGaussianKernel(5, 0.35, cv2.CV_32F).ravel()

# Converts BGR to luma and two chroma axes, scaled so that every colour fits in a byte.
_CHANNEL_SCALES = np.array([1, 0.7, 0.7])
_LUMA_CHROMA = np.array([[0.114, 0.587, 0.299], [0.7, -0.47, -0.23], [-0.12, -0.58, 0.7]])
_BGR_TO_LUMA_CHROMA = np.column_stack([_CHANNEL_SCALES[:, None] * _LUMA_CHROMA, [0, 128, 128]])
_SQUARED_CHANNEL_WEIGHTS = _CHANNEL_SCALES[None] ** -2

_BIN_COUNTS = (16, 20, 20)
_BIN_TABLE = np.dstack([np.arange(256) // 16, *[((np.arange(256) - 48) // 8).clip(0, 19)] * 2]).astype(np.uint8)
_BIN_STRIDES = np.array([[20 * 20, 20, 1]], np.float32)
_BAND_GAP_PX = 2  # Colours are sampled from this far inside and outside the outline.
# A colour in neither band more likely belongs to the object (a stalk, for example) than to the belt.
_OBJECT_PRIOR, _BELT_PRIOR = 8e-4, 4e-4
_MAX_LOG_RATIO = 2
_COLOR_WEIGHT = 0.38  # Weight of the colour log ratio per profile pixel, relative to the log gradient.


def refine_outline(patch: BgrImage, outline: Array) -> Array:
    """Move each point along its normal to a nearby edge with the object's colours inside and the belt's outside."""
    points = resample_contour(outline, _SPACING_PX)
    normals = compute_normals(points)
    profiles = sample_profiles(_convert_to_luma_chroma(patch), points, normals, _PROFILE_PX)
    differences = cv2.subtract(profiles[:, 2:], profiles[:, :-2], dtype=cv2.CV_32F)
    gradients = _smooth_along_outline(np.sqrt(cv2.transform(differences * differences, _SQUARED_CHANNEL_WEIGHTS)))
    color_scores = _smooth_along_outline(_score_colors(profiles))
    scores = np.log(gradients + 1) + color_scores - (_OFFSETS_PX / _PRIOR_SIGMA_PX) ** 2 / 2
    weights = _PEAK_WINDOWS[scores.argmax(axis=1)] * gradients * gradients
    offsets_px = weights @ _OFFSETS_PX / (weights.sum(axis=1) + np.float32(5 * _NOISE_GRADIENT**2))
    return smooth_contour(points + normals * (offsets_px + _OUTSET_PX), _SMOOTHING_KERNEL)


def _score_colors(profiles: Array) -> Array:
    """Per point and offset, the evidence that the samples inside it are the object and those outside it are not."""
    bins = cv2.transform(cv2.LUT(profiles, _BIN_TABLE).astype(np.float32), _BIN_STRIDES).astype(np.intp)
    inner, outer = (_compute_histogram(bins[:, sign * _PROFILE_PX >= _BAND_GAP_PX]) for sign in (-1, 1))
    log_ratios = np.log((inner + _OBJECT_PRIOR) / (outer + _BELT_PRIOR)).clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)[bins]
    return (log_ratios.cumsum(axis=1) - log_ratios / 2)[:, 1:-1] * (_STEP_PX * _COLOR_WEIGHT)


def _compute_histogram(bins: Array) -> Array:
    counts = np.bincount(bins.ravel(), minlength=np.prod(_BIN_COUNTS)).astype(np.float32)
    return cv2.GaussianBlur(counts.reshape(_BIN_COUNTS), (3, 3), 0.6).ravel() / bins.size


def _smooth_along_outline(values: Array) -> Array:
    return cv2.GaussianBlur(wrap_rows(values, 2), (3, 5), sigmaX=0.8, sigmaY=0.8)[2:-2]


def _convert_to_luma_chroma(patch: BgrImage) -> BgrImage:
    """Chroma is blurred, because the 2×2 blocks of chroma-subsampled video would be detected as edges."""
    converted = cv2.transform(patch, _BGR_TO_LUMA_CHROMA)
    return cv2.mixChannels([converted], [cv2.GaussianBlur(converted, (3, 3), 0)], [0, 0])[0]
