"""Reading of photos, singly or from a directory."""

import logging
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from sorter.errors import InputError
from sorter.frame import BgrImage, Frame

log = logging.getLogger(__name__)

PHOTO_SUFFIXES = {".bmp", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
MAX_MEGAPIXELS = 80
Image.MAX_IMAGE_PIXELS = None  # MAX_MEGAPIXELS is lower, and has a clearer error message.
warnings.filterwarnings("ignore", module="PIL")  # Warnings about corrupt tags, which do not affect the pixels.
_UNSUPPORTED_SUFFIXES = {".avif", ".dng", ".gif", ".heic", ".heif"}
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")


def read_photo(path: Path) -> BgrImage:
    """Decode to 8-bit BGR, with the EXIF orientation applied and transparent pixels composited on white."""
    try:
        with Image.open(path, formats=_FORMATS) as photo:
            check_megapixel_limit(path, *photo.size)
            if photo.mode == "F":
                raise InputError(f"{path}: has floating-point pixels of unknown range. Save it with 8 or 16 bits.")
            ImageOps.exif_transpose(photo, in_place=True)
            if photo.mode.startswith("I"):  # 16-bit grey, which Pillow would clip.
                return cv2.cvtColor((np.asarray(photo) >> 8).astype(np.uint8), cv2.COLOR_GRAY2BGR)
            if photo.has_transparency_data:
                opaque = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
                return cv2.cvtColor(np.asarray(opaque), cv2.COLOR_RGBA2BGR)
            return cv2.cvtColor(np.asarray(photo if photo.mode == "RGB" else photo.convert("RGB")), cv2.COLOR_RGB2BGR)
    except UnidentifiedImageError as error:
        raise InputError(f"{path}: is not an image, or is damaged. Use JPEG, PNG, TIFF, BMP or WebP.") from error
    except (OSError, SyntaxError, ValueError) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"{path}: cannot be read ({reason}). Check the name and the permissions.") from error
        raise InputError(f"{path}: cannot be read, because it is damaged ({error}). Copy the file again.") from error


def check_megapixel_limit(path: Path, width_px: int, height_px: int) -> None:
    if width_px * height_px > MAX_MEGAPIXELS * 1e6:
        raise InputError(f"{path}: is {width_px}×{height_px}, over {MAX_MEGAPIXELS} megapixels. Save it smaller.")


def list_photos(paths: Iterable[Path]) -> list[Path]:
    """Expand each directory in `paths` recursively, in natural order: `frame2` precedes `frame10`."""
    return [photo for path in paths for photo in (_find_photos(path) if path.is_dir() else [path])]


def read_directory_frames(directory: Path, frames_per_s: float) -> Iterator[Frame]:
    first_shape = None
    for index, path in enumerate(list_photos([directory])):
        image = read_photo(path)
        first_shape = first_shape or image.shape
        if image.shape != first_shape:
            raise InputError(
                f"{path}: is {image.shape[1]}×{image.shape[0]}, and the frames before it are "
                f"{first_shape[1]}×{first_shape[0]}. Keep only one camera's frames in the directory."
            )
        yield Frame(index, index / frames_per_s, image)


def _find_photos(directory: Path) -> list[Path]:
    files = list(_walk_visible_files(directory))
    photos = [path for path in files if path.suffix.lower() in PHOTO_SUFFIXES and path.is_file()]
    if not photos:
        raise InputError(f"{directory}: holds no photos. Their names must end in {', '.join(sorted(PHOTO_SUFFIXES))}.")
    if skipped := [path for path in files if path.suffix.lower() in _UNSUPPORTED_SUFFIXES]:
        log.warning("%s: %d skipped, such as %s. Save them as JPEG or PNG.", directory, len(skipped), skipped[0].name)
    return sorted(photos, key=_get_natural_sort_key)


def _walk_visible_files(directory: Path) -> Iterator[Path]:
    """Follow symlinks, but visit each directory only once."""
    visited = set()
    for parent, subdirectories, files in os.walk(directory, followlinks=True):
        if (real_path := Path(parent).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if name[0] != ".")
        yield from (Path(parent, name) for name in files if name[0] != ".")


def _get_natural_sort_key(path: Path) -> list[str | int]:
    return [int(token) if i % 2 else token for i, token in enumerate(re.split(r"(\d+)", str(path).casefold()))]
