"""Image types, resizing, and the timestamped frame."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cv2
from numpy.typing import NDArray

type Array = NDArray[Any]
type BgrImage = NDArray[Any]  # Rows × columns × (blue, green, red), uint8.
type ImageWindow = tuple[slice, slice]  # Rows, columns.


@dataclass(frozen=True)
class PlanarImage:
    """A YUV 4:2:0 image. Slicing converts only the requested window to BGR."""

    luma: Array
    chroma: tuple[Array, Array]  # Cb and Cr, one value per 2×2 pixels.
    bgr_matrix: Array  # 3×4, from (Y, Cb, Cr, 1) to BGR.

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.luma.shape, 3

    def __getitem__(self, window: ImageWindow) -> BgrImage:
        (top, bottom, _), (left, right, _) = map(slice.indices, window, self.luma.shape)
        chroma_window = (slice(top // 2, (bottom + 1) // 2), slice(left // 2, (right + 1) // 2))
        odd_offset_crop = (slice(top % 2, top % 2 + bottom - top), slice(left % 2, left % 2 + right - left))
        upsample = partial(cv2.resize, dsize=None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        chroma = (upsample(plane[chroma_window])[odd_offset_crop] for plane in self.chroma)
        return cv2.transform(cv2.merge([self.luma[window], *chroma]), self.bgr_matrix)


type FrameImage = BgrImage | PlanarImage


def downsample_window(image: FrameImage, window: ImageWindow, downsample: Callable[[Array], Array]) -> BgrImage:
    """Return `window` in BGR. `downsample` must return the same size for a full-size and a half-size plane."""
    if not isinstance(image, PlanarImage):
        return downsample(image[window])
    luma = image.luma[window]
    top, left = ((span.start or 0) // 2 for span in window)
    chroma_window = (slice(top, top + (len(luma) + 1) // 2), slice(left, left + (luma.shape[1] + 1) // 2))
    planes = [luma, *(plane[chroma_window] for plane in image.chroma)]
    return cv2.transform(cv2.merge([downsample(plane) for plane in planes]), image.bgr_matrix)


def resize_image(image: Array, size_px: tuple[int, int]) -> Array:
    """Resize to (width, height) without aliasing. Halving is OpenCV's fast path, 3 times as fast as INTER_AREA."""
    while image.shape[1] >= 2 * size_px[0] and image.shape[0] >= 2 * size_px[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image if image.shape[1::-1] == size_px else cv2.resize(image, size_px)


def resize_window(image: FrameImage, window: ImageWindow, size_px: tuple[int, int]) -> BgrImage:
    return downsample_window(image, window, lambda plane: resize_image(plane, size_px))


def resize_luma(image: FrameImage, window: ImageWindow, size_px: tuple[int, int]) -> Array:
    if isinstance(image, PlanarImage):
        return resize_image(image.luma[window], size_px)
    return cv2.cvtColor(resize_image(image[window], size_px), cv2.COLOR_BGR2GRAY)


@dataclass(frozen=True)
class Frame:
    index: int  # In decoding order, from 0.
    host_s: float  # The exposure time: `time.monotonic` for a camera, the timestamp for a file.
    image: FrameImage
    encoder_mm: float | None = None  # The encoder's position at `host_s`, if there is an encoder.

    @cached_property
    def bgr_image(self) -> BgrImage:
        return self.image[:, :]


@dataclass(frozen=True)
class FrameCrop:
    """The part of the frame at `host_s` whose top-left corner is (`x_px`, `y_px`)."""

    host_s: float
    x_px: int
    y_px: int
    image: BgrImage
