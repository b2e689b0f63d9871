from pathlib import Path

import numpy as np
import pytest

from sorter.errors import InputError
from sorter.optics.calibration import Calibration, load_optics, resolve_optics
from sorter.settings.reader import read_yaml
from sorter.simulator.optics import make_simulated_optics

EXAMPLE_PATH = Path(__file__).parents[2] / "calibration" / "simulated-camera.yaml"


def test_example_file_matches_simulated_camera():
    pixels = np.array([[0, 0], [1279, 0], [640, 360], [1279, 719]])
    assert load_optics(EXAMPLE_PATH).project_to_plane(pixels) == pytest.approx(
        make_simulated_optics().project_to_plane(pixels), abs=0.1
    )


def test_calibration_round_trips(tmp_path):
    calibration = read_yaml(EXAMPLE_PATH, Calibration)
    calibration.save(tmp_path / "copy.yaml")
    assert read_yaml(tmp_path / "copy.yaml", Calibration) == calibration


def test_wrong_image_size_error_names_the_file():
    with pytest.raises(InputError, match=r"simulated-camera.yaml: .*1280×720.*1920×1080"):
        load_optics(EXAMPLE_PATH).require_image_size(1920, 1080)


def test_lens_only_calibration_raises_input_error(tmp_path):
    read_yaml(EXAMPLE_PATH, Calibration).model_copy(update={"belt": None}).save(tmp_path / "lens.yaml")
    with pytest.raises(InputError, match=r"lens.yaml: holds the lens only.*--belt"):
        load_optics(tmp_path / "lens.yaml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 2\nshutter: global", "line 1: format: this version reads format 1 only"),
        ("format: 1\n", "", "format: is missing"),
        ("camera_height_mm: ", "camera_height_mm: -", "line 8: belt.camera_height_mm"),
        ("tilt_deg", "tilt", "Did you mean 'tilt_deg'"),
    ],
)
def test_invalid_file_raises_input_error(tmp_path, old, new, message):
    (tmp_path / "bad.yaml").write_text(EXAMPLE_PATH.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        load_optics(tmp_path / "bad.yaml")


def test_resolve_optics_accepts_calibration_or_scale_but_not_both():
    assert not resolve_optics(None, None).has_scale
    assert resolve_optics(None, 0.5).project_to_plane([[10, 4]]) == pytest.approx(np.array([[5, 2]]))
    assert resolve_optics(EXAMPLE_PATH, None).camera_height_mm == pytest.approx(480, abs=0.2)
    with pytest.raises(InputError, match="Keep one"):
        resolve_optics(EXAMPLE_PATH, 0.5)
