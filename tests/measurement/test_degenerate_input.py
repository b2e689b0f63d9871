"""Measurement with degenerate images, scales and belts."""

import weakref

import cv2
import numpy as np
import pytest

from sorter.detection.model import load_shipped_detector
from sorter.errors import InputError
from sorter.frame import Frame, PlanarImage
from sorter.measurement.photo import measure_photo
from sorter.measurement.vision_pipeline import VisionPipeline
from sorter.optics.mapping import Optics
from sorter.settings.belt import BeltSettings
from tests.synthetic_video import run_vision_pipeline

BROWN = (40, 80, 150)


def draw_random_shapes(rng, height, width):
    """Draw shapes from one pixel to the image's size, many of them crossing its border."""
    image = np.full((height, width, 3), rng.integers(0, 256, 3), np.uint8)
    for _ in range(20):
        center, color = rng.integers((width, height)), rng.integers(0, 256, 3).tolist()
        radii = np.exp(rng.uniform(0, np.log(min(height, width)), 2)).astype(int) - 1
        if rng.random() < 0.5:
            cv2.ellipse(image, center.tolist(), radii.tolist(), rng.uniform(0, 180), 0, 360, color, cv2.FILLED)
        else:
            cv2.fillPoly(image, [np.int32(center + rng.integers(-radii, radii + 1, (6, 2)))], color)
    return image


def convert_to_planar(image):
    return PlanarImage(image[..., 0], (image[::2, ::2, 1], image[::2, ::2, 2]), np.eye(3, 4, dtype=np.float32))


@pytest.mark.filterwarnings("error")
def test_random_shapes_give_finite_measurements():
    rng, photo_measurements, belt_measurements = np.random.default_rng(0), [], []
    for _ in range(12):
        height, width = rng.integers(40, 200, 2).tolist()
        optics, belt_image = Optics.from_scale(rng.uniform(0.3, 3)), draw_random_shapes(rng, height, 3 * width)
        photo_measurements += measure_photo(load_shipped_detector(), belt_image, optics)
        x, y = rng.integers(0, 20, 2).tolist()
        frames = (Frame(i, i / 30, convert_to_planar(belt_image[:, i * width // 15 :][:, :width])) for i in range(30))
        belt_measurements += [
            fruit.measurement for fruit in run_vision_pipeline(frames, optics, roi=(x, y, width - x, height - y))[0]
        ]
    assert photo_measurements and belt_measurements
    for measurement in photo_measurements + belt_measurements:
        assert np.isfinite(
            [*measurement.center_px, measurement.eccentricity, *measurement.lab_color, *measurement.outline_px.flat]
        ).all()
        assert all(0 < measure < np.inf for measure in vars(measurement.size).values())


def test_scale_in_meters_raises_input_error():
    with pytest.raises(InputError, match=r"0\.26 mm across"):
        VisionPipeline(
            load_shipped_detector(),
            Frame(0, 0, np.zeros((360, 640, 3), np.uint8)),
            Optics.from_scale(0.0004),
            BeltSettings(),
        )


def test_crossed_small_objects_do_not_retain_frames():
    belt_image = np.full((240, 1300, 3), 210, np.uint8)
    for x in range(700, 1300, 90):
        cv2.circle(belt_image, (x, 45), 30, BROWN, cv2.FILLED)
    for index, x in enumerate(range(700, 1300, 9)):
        cv2.circle(belt_image, (x, 110 + index % 4 * 30), 9, BROWN, cv2.FILLED)
    vision, frame_references, fruit_count = (
        VisionPipeline(
            load_shipped_detector(), Frame(0, 0, belt_image[:, :640]), Optics.from_scale(None), BeltSettings()
        ),
        {},
        0,
    )
    for index in range(110):
        frame = Frame(index, index / 50, belt_image[:, 6 * index :][:, :640])
        frame_references[index] = weakref.ref(frame)
        fruit_count += len(vision.process_frame(frame).fruit)
    assert fruit_count == 4
    assert sum(reference() is not None for reference in frame_references.values()) <= 4


def write_fruit_photo(path):
    cv2.imwrite(str(path), cv2.circle(np.full((200, 200, 3), 220, np.uint8), (100, 100), 50, BROWN, cv2.FILLED))
    return path


def test_tiny_image_is_reported_and_skipped(sorter, tmp_path):
    write_fruit_photo(tmp_path / "date.png")
    cv2.imwrite(str(tmp_path / "a dot.png"), np.zeros((1, 1, 3), np.uint8))
    result = sorter("measure", tmp_path, "--mm-per-px", 0.3)
    assert len(result.stdout.splitlines()) == 1 + 1
    assert "a dot.png: no fruit found" in result.stderr
