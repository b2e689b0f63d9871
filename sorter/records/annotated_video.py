"""Draws outlines and results on frames, and writes them as a video."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from sorter.detection.ellipse import Ellipse
from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.frame import Array, BgrImage
from sorter.fruit import FruitAttributes, Outcome
from sorter.records.outcome_tracker import FruitRecord

_CODECS = {".mp4": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_MIN_FREE_BYTES = 1 << 20
_TRACKED_BGR, _GRADED_BGR, _EXCLUDED_BGR = (230, 180, 60), (70, 190, 40), (0, 150, 255)
_BLEMISH_BGR = (255, 0, 255)  # No fruit has this color.


def annotate_image(
    source: BgrImage, outlines: Iterable[tuple[int | None, Array]], records: Mapping[int, FruitRecord]
) -> BgrImage:
    """Return a copy with each outline drawn, and the prediction and outlet of each fruit in `records`."""
    image = source.copy()
    scale = max(image.shape[:2]) / 2800
    for fruit_id, outline_px in outlines:
        record = records.get(fruit_id or 0)
        is_graded = record and record.decision.outcome in (Outcome.SORTED, Outcome.PASSED)
        color = _GRADED_BGR if is_graded else _EXCLUDED_BGR if record else _TRACKED_BGR
        cv2.polylines(image, [np.rint(outline_px).astype(np.int32)], True, color, 2, cv2.LINE_AA)
        if record and record.attributes:
            _draw_blemish(image, record.attributes, outline_px)
            prediction, size = record.attributes.prediction, record.attributes.measurement.size
            lines = (
                f"{prediction.variety} {prediction.confidence:.0%}" + (f" {size.length_mm:.1f} mm" if size else ""),
                f"#{fruit_id} > {record.decision.outlet if is_graded else record.decision.outcome.value}",
            )
            x, y = outline_px.min(axis=0).astype(int).tolist()
            for row, text in enumerate(lines):
                _draw_caption(image, text, x, y - round((50 - 38 * row) * scale), scale)
    return image


def annotate_patch(attributes: FruitAttributes) -> BgrImage:
    """Return a copy of the most blemished view's patch, with the blemish outlined."""
    patch, blemish = (attributes.blemish_view or attributes.measurement).patch.copy(), attributes.prediction.blemish
    _draw_blemish_outlines(patch, blemish.outlines_px if blemish else ())
    return patch


def _draw_blemish(image: BgrImage, attributes: FruitAttributes, outline_px: Array) -> None:
    """Outline the blemish on the fruit at `outline_px`. If the fruit has turned, draw that view beside it."""
    if not (blemish := attributes.prediction.blemish) or not blemish.outlines_px:
        return
    if attributes.blemish_view:
        left, top = max(0, int(outline_px[:, 0].max())), max(0, int(outline_px[:, 1].min()))
        patch = annotate_patch(attributes)
        target = image[top : top + patch.shape[0], left : left + patch.shape[1]]
        target[:] = patch[: target.shape[0], : target.shape[1]]
        return
    measured = Ellipse.from_moments(cv2.moments(attributes.measurement.outline_px))
    shift_px = outline_px.mean(axis=0) - (measured.x, measured.y)
    _draw_blemish_outlines(image, (contour_px + shift_px for contour_px in blemish.outlines_px))


def _draw_blemish_outlines(image: BgrImage, outlines_px: Iterable[Array]) -> None:
    contours = [np.rint(outline_px).astype(np.int32) for outline_px in outlines_px]
    cv2.polylines(image, contours, True, _BLEMISH_BGR, 2, cv2.LINE_AA)


def _draw_caption(image: BgrImage, text: str, x: int, y: int, scale: float) -> None:
    (width, height), descent = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    cv2.rectangle(image, (x - 2, y - height - 2), (x + width + 2, y + descent), (40, 40, 40), cv2.FILLED)
    cv2.putText(image, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255), 1, cv2.LINE_AA)


@contextmanager
def open_video_writer(path: Path, frames_per_s: float, first_image: BgrImage) -> Iterator[cv2.VideoWriter]:
    """`first_image` only sets the frame size; it is not written."""
    codec, size_px = _CODECS.get(path.suffix.lower()), first_image.shape[1::-1]
    if codec is None:
        raise InputError(f"--video {path}: the name must end in {', '.join(_CODECS)}.")
    with write_atomically(path) as temporary_path:
        writer = cv2.VideoWriter(str(temporary_path), cv2.VideoWriter.fourcc(*codec), frames_per_s, size_px)
        try:
            if not writer.isOpened():
                raise InputError(f"--video {path}: cannot be encoded at this size and frame rate. Try an .avi file.")
            yield writer
        finally:
            writer.release()
        if shutil.disk_usage(temporary_path).free < _MIN_FREE_BYTES:  # OpenCV does not report a failed write.
            raise InputError(f"--video {path}: its disk is full. Free space, or choose another directory.")
