import cv2
import numpy as np
import pytest

from sorter.errors import InputError
from sorter.optics.mapping import Optics
from sorter.simulator.optics import make_simulated_optics


@pytest.mark.parametrize("seed", range(10))
def test_projection_matches_opencv_and_is_invertible(seed):
    rng = np.random.default_rng(seed)
    optics = make_simulated_optics(focal_px=rng.uniform(900, 2500), tilt_deg=rng.uniform(-20, 20, 2), roll_deg=seed)
    optics.distortion[:] = rng.uniform(-1, 1, 5) * (0.15, 0.02, 0.002, 0.002, 0.005)
    pixels = rng.uniform(0, 1, (50, 2)) * (1280, 720)
    plane_mm = optics.project_to_plane(pixels)
    rays = np.column_stack([plane_mm, np.ones(50)]) @ np.linalg.inv(optics.plane_from_ray).T
    projected = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), optics.camera_matrix, optics.distortion)[0]
    assert optics.project_to_image(plane_mm) == pytest.approx(projected.reshape(-1, 2), abs=1e-6)
    assert optics.project_to_image(plane_mm) == pytest.approx(pixels, abs=1e-3)


def test_plane_origin_is_below_camera_and_axes_follow_image():
    optics = make_simulated_optics(tilt_deg=(0, 10), k1=0, center_offset_px=(0, 0))
    center, right, below = optics.project_to_plane([[639.5, 359.5], [700, 359.5], [639.5, 400]])
    assert center == pytest.approx([480 * np.tan(np.radians(10)), 0])
    assert right[0] > center[0] and below[1] > center[1]


def test_empty_input_gives_empty_output():
    assert make_simulated_optics().project_to_image(np.empty((0, 2))).shape == (0, 2)


def test_only_calibrated_optics_require_an_image_size():
    Optics.from_scale(0.3).require_image_size(17, 5)
    with pytest.raises(InputError, match=r"1280×720, and these are 720×1280"):
        make_simulated_optics().require_image_size(720, 1280)
