import cv2
import pytest

from sorter.calibration.session import calibrate_from_images
from sorter.simulator.optics import make_simulated_optics
from sorter.simulator.target_renderer import render_target_photos


@pytest.fixture(scope="session")
def target_photos():
    """Return (handheld images, belt image) from the default simulated camera."""
    return render_target_photos(make_simulated_optics(), seed=1)


@pytest.fixture(scope="session")
def calibration_result(target_photos):
    return calibrate_from_images(*target_photos)


@pytest.fixture(scope="session")
def target_directory(target_photos, tmp_path_factory):
    directory = tmp_path_factory.mktemp("target é")
    images, belt_image = target_photos
    for name, image in [("belt", belt_image), *((f"view{index}", image) for index, image in enumerate(images))]:
        (directory / f"{name}.jpg").write_bytes(cv2.imencode(".jpg", image)[1].tobytes())
    return directory
