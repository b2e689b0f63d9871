"""From a skin model's logits to the outlines and the area of a fruit's blemishes."""

import cv2
import numpy as np

from sorter.classification.metadata import CropConfig
from sorter.classification.preprocessing import compute_crop_transform
from sorter.frame import Array
from sorter.fruit import Blemish, FruitMeasurement

_RIM_FRACTION = 0.03  # Of the crop's side. The rim is in shadow and mixed with the belt, so it gives no evidence.
_MAX_LOGIT = 6  # Interpolating larger ones would shift the outline into the neighboring cell.
_OUTLINE_LOGIT = -0.7  # Below 0, because most training pixels are sound, which makes faint edges look sound too.


def create_skin_mask(measurement: FruitMeasurement, config: CropConfig) -> Array:
    """Return 1 inside the fruit's outline in its crop, and 0 outside."""
    transform = compute_crop_transform(measurement.outline_px, config)
    outline_px = measurement.outline_px @ transform[:, :2].T + transform[:, 2]
    return cv2.fillPoly(np.zeros((config.side_px,) * 2, np.uint8), [np.rint(outline_px).astype(np.int32)], (1,))


def label_regions(logits: Array, mask: Array) -> tuple[Array, Array]:
    """Return each pixel's region label, and each label's evidence: its positive logits' sum ÷ the skin's area.

    Label 0 is the background, which has no evidence.
    """
    logits = cv2.resize(logits.clip(-_MAX_LOGIT, _MAX_LOGIT), mask.shape)
    label_count, labels = cv2.connectedComponents((logits > _OUTLINE_LOGIT).view(np.uint8) & mask)
    depth_px = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    is_evidence = (logits > 0) & (depth_px > _RIM_FRACTION * len(mask))
    logit_sums = np.bincount(labels[is_evidence].astype(int), logits[is_evidence], label_count)
    return labels, logit_sums / max(cv2.countNonZero(mask), 1)


def find_blemish(logits: Array, measurement: FruitMeasurement, config: CropConfig, threshold: float) -> Blemish:
    """The blemishes are the regions whose evidence exceeds `threshold`."""
    if not np.isfinite(logits).all():  # A failed inference must not pass as sound skin.
        return Blemish(1.0, (measurement.outline_px,))
    labels, evidence = label_regions(logits, mask := create_skin_mask(measurement, config))
    if evidence.max() <= threshold:
        return Blemish(0.0, ())
    region = (evidence > threshold).view(np.uint8)[labels]
    contours, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(region, contours, -1, (1,), cv2.FILLED)  # The network may see only the edge of a large defect.
    to_patch = cv2.invertAffineTransform(compute_crop_transform(measurement.outline_px, config))
    outlines_px = tuple(cv2.transform(contour.astype(np.float32), to_patch)[:, 0] for contour in contours)
    return Blemish(cv2.countNonZero(region) / cv2.countNonZero(mask), outlines_px)
