"""The calibration file, and the optics that it describes."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from sorter.errors import InputError
from sorter.optics.mapping import Optics, build_camera_matrix, compute_plane_from_ray
from sorter.settings.reader import StrictModel, read_yaml
from sorter.settings.versioned_model import VersionedModel

_SidePx = Annotated[int, Field(gt=0, le=65_535)]
_FocalLengthPx = Annotated[float, Field(ge=10, le=1e6)]
_TiltDeg = Annotated[float, Field(gt=-90, lt=90)]
_ColorGain = Annotated[float, Field(ge=0.1, le=10)]


class LensIntrinsics(StrictModel):
    """OpenCV's pinhole model."""

    focal_px: tuple[_FocalLengthPx, _FocalLengthPx]
    centre_px: tuple[float, float]
    distortion: tuple[float, float, float, float, float]  # k1, k2, p1, p2, k3.


class BeltPose(StrictModel):
    camera_height_mm: float = Field(gt=0, le=100_000)
    tilt_deg: tuple[_TiltDeg, _TiltDeg]  # About the image's x and y axes, from the vertical.
    target_at_mm: tuple[float, float]
    """The target's centre. With `target_turn_deg`, it lets a check detect a lateral move of the camera."""
    target_turn_deg: float


class FitSummary(StrictModel):
    """Statistics of the fit, for information only."""

    target: str
    printed_mm: tuple[float, float] | None = None
    thickness_mm: float = Field(default=0, ge=0)
    views: int = Field(gt=0)
    rms_px: float = Field(ge=0)
    held_out_mm: float = Field(ge=0)


class Calibration(VersionedModel):
    picture_size_px: tuple[_SidePx, _SidePx]
    lens: LensIntrinsics
    belt: BeltPose | None = None
    colour_gains: tuple[_ColorGain, _ColorGain, _ColorGain] = (1.0, 1.0, 1.0)  # Blue, green, red.
    fit: FitSummary

    def require_belt(self, source: str) -> BeltPose:
        if self.belt is None:
            raise InputError(
                f"{source}: holds the lens only, so it cannot measure. "
                "Calibrate again, adding --belt with a photo of the target lying flat on the belt."
            )
        return self.belt

    def build_optics(self, source: str = "the calibration") -> Optics:
        belt = self.require_belt(source)
        return Optics(
            compute_plane_from_ray(belt.camera_height_mm, belt.tilt_deg),
            build_camera_matrix(self.lens.focal_px, self.lens.centre_px),
            np.array(self.lens.distortion),
            belt.camera_height_mm,
            self.colour_gains,
            self.picture_size_px,
            source_name=source,
        )


def load_optics(path: Path) -> Optics:
    return read_yaml(path, Calibration).build_optics(str(path))


def resolve_optics(calibration: Path | None, mm_per_px: float | None) -> Optics:
    """Return the optics from `calibration` or `mm_per_px`, or without a scale if both are None."""
    if calibration is not None and mm_per_px is not None:
        raise InputError("Both a calibration and mm per pixel were given. Keep one; the calibration is more exact.")
    return Optics.from_scale(mm_per_px) if calibration is None else load_optics(calibration)
