"""JSON representations of images, fruit records and measures."""

import base64
from typing import Any

import cv2
import numpy as np

from sorter.frame import Array, BgrImage
from sorter.measures import CONDITION_MEASURES
from sorter.records.annotated_video import annotate_patch
from sorter.records.outcome_tracker import FruitRecord

_CROP_SIZE_PX = (480, 320)
_HISTOGRAM_BIN_COUNT = 32


def encode_data_url(image: BgrImage, max_size_px: int, jpeg_quality: int) -> str:
    """Images are embedded in the JSON, so that an image and its overlay arrive in the same response."""
    if (scale := max_size_px / max(image.shape[:2])) < 1:
        size_px = [max(1, round(side_px * scale)) for side_px in image.shape[1::-1]]
        image = cv2.resize(image, size_px, interpolation=cv2.INTER_LINEAR)
    jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"


def serialize_outline(outline_px: Array) -> list[Any]:
    """Return the convex hull, since rounding to whole pixels would leave visible steps."""
    return cv2.convexHull(np.rint(outline_px).astype(np.int32)).reshape(-1, 2).tolist()


def encode_thumbnail(patch: BgrImage, max_size_px: int = 112, jpeg_quality: int = 80) -> dict[str, str]:
    """`backdrop` is the belt's color in the top and bottom rows, which the page uses to pad the image."""
    blue, green, red, _ = (round(level) for level in cv2.mean(patch[:: len(patch) - 1]))
    data_url = encode_data_url(patch, max_size_px, jpeg_quality)
    return {"picture": data_url, "backdrop": f"#{red:02x}{green:02x}{blue:02x}"}


def serialize_record(record: FruitRecord) -> dict[str, Any]:
    attributes, size = record.attributes, record.fruit.measurement.size
    return {
        "id": record.fruit.id,
        "variety": attributes.prediction.variety if attributes else None,
        "confidence": attributes.prediction.confidence if attributes else None,
        "length_mm": round(size.length_mm, 1) if size else None,
        "outlet": record.decision.outlet,
        "outcome": record.decision.outcome.value,
    }


def serialize_gallery_item(record: FruitRecord) -> dict[str, Any]:
    patch = annotate_patch(record.attributes) if record.attributes else record.fruit.measurement.patch
    return serialize_record(record) | encode_thumbnail(patch)


def serialize_measures() -> list[dict[str, Any]]:
    """Return the measures that a rule can test, in display order. Limits can be suggested if `has_histogram`."""
    return [
        {"name": measure.name, "unit": measure.unit, "decimals": measure.display_decimals}
        | {"requires_scale": measure.requires_scale, "has_histogram": bool(measure.histogram_label)}
        for measure in sorted(CONDITION_MEASURES.values(), key=lambda measure: not measure.histogram_label)
    ]


def measure_image_quality(image: BgrImage, roi: tuple[int, int, int, int] | None) -> dict[str, Any]:
    """Return the exposure of `roi`, and a full-resolution crop of its center with that crop's sharpness."""
    x, y, width, height = roi or (0, 0, image.shape[1], image.shape[0])
    roi_image = image[y : y + height, x : x + width]
    left, top = max(0, (width - _CROP_SIZE_PX[0]) // 2), max(0, (height - _CROP_SIZE_PX[1]) // 2)
    center_crop = roi_image[top : top + _CROP_SIZE_PX[1], left : left + _CROP_SIZE_PX[0]]
    max_channel = roi_image[::4, ::4].max(axis=2)  # One clipped channel is enough to distort a color.
    histogram = np.bincount(max_channel.ravel(), minlength=256) / max_channel.size
    # Sharpness is the mean of the 200 strongest gradients over the contrast, so lighting and fruit count cancel out.
    gray = cv2.cvtColor(center_crop, cv2.COLOR_BGR2GRAY)
    gradients = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)).ravel()
    peak_gradient = np.partition(gradients, -min(200, gradients.size))[-200:].mean()
    contrast = int(gray.max()) - int(gray.min())
    clipped_fraction, highlight_level = float(histogram[253:].sum()), np.searchsorted(histogram.cumsum(), 0.999)
    return {
        "core": encode_data_url(center_crop, max(_CROP_SIZE_PX), jpeg_quality=90),
        "sharpness": round(float(peak_gradient) / contrast, 3) if contrast > 40 else None,
        "histogram": histogram.reshape(_HISTOGRAM_BIN_COUNT, -1).sum(axis=1).round(4).tolist(),
        "clipped": round(clipped_fraction, 4),
        "level": round(float(histogram @ np.arange(256))),
        "exposure": "bright" if clipped_fraction > 0.01 else "dark" if highlight_level < 100 else "good",
    }
