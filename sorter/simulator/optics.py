"""The ground-truth optics of the simulated camera."""

import numpy as np

from sorter.optics.mapping import Optics, build_camera_matrix, compute_plane_from_ray


def make_simulated_optics(
    size_px: tuple[int, int] = (1280, 720),
    height_mm: float = 480,
    focal_px: float = 1500,
    tilt_deg: tuple[float, float] = (1.5, -2.0),
    roll_deg: float = 0,
    k1: float = -0.12,
    k2: float = 0,
    center_offset_px: tuple[float, float] = (6, -4),
) -> Optics:
    """Return a tilted pinhole camera with radial distortion. Calibration cannot observe `roll_deg` and assumes 0."""
    center_px = ((size_px[0] - 1) / 2 + center_offset_px[0], (size_px[1] - 1) / 2 + center_offset_px[1])
    return Optics(
        compute_plane_from_ray(height_mm, tilt_deg, roll_deg),
        build_camera_matrix((focal_px, focal_px), center_px),
        np.array([k1, k2, 0, 0, 0.0]),
        height_mm,
        image_size_px=size_px,
        source_name="the simulated camera",
    )
