import io
import json
import zipfile

import cv2
import numpy as np
import pytest

from sorter.detection.detector import detect_objects, remove_nested
from sorter.detection.ellipse import Ellipse
from sorter.detection.model import DetectorFile, DetectorModel, get_shipped_detector_path, load_shipped_detector
from sorter.detection.region import Rectangle
from sorter.errors import InputError
from sorter.measurement.photo import measure_photo
from sorter.optics.mapping import Optics
from sorter.settings.belt import BeltSettings

BROWN = (40, 80, 150)


def draw_ellipses(shape, ellipses):
    image = np.full((*shape, 3), 215, np.uint8)
    for x, y, major, minor, angle in ellipses:
        cv2.ellipse(image, ((x, y), (2 * major, 2 * minor), np.degrees(angle)), BROWN, cv2.FILLED, cv2.LINE_AA)
    return image


def detect_ellipses(image, scale):
    area = Rectangle(0, 0, *image.shape[1::-1])
    detections = remove_nested(detect_objects(load_shipped_detector().detector, image, area, scale, min_score=0.4))
    return sorted(detection.ellipse for detection in detections)


def test_from_moments_recovers_ellipse():
    expected = Ellipse(90, 70, 50, 20, 0.6)
    mask = (draw_ellipses((150, 200), [expected])[..., 0] < 128).astype(np.uint8)
    assert Ellipse.from_moments(cv2.moments(mask)) == pytest.approx(expected, rel=0.04)


def test_separation_is_one_for_touching_ellipses():
    assert Ellipse(0, 0, 20, 10, 0).compute_separation(Ellipse(25, 0, 30, 5, np.pi / 2)) == pytest.approx(1)


def test_each_object_is_detected_once_across_tile_borders():
    expected = [Ellipse(x, 60 + x % 3 * 20, 18, 12, x) for x in range(40, 2000, 47)]
    detected = detect_ellipses(draw_ellipses((160, 2040), expected), scale=1)
    assert np.array(detected)[:, :2] == pytest.approx(np.array(expected)[:, :2], abs=4)


def test_large_object_is_detected_at_coarser_level():
    expected = [Ellipse(60, 60, 14, 9, 0), Ellipse(400, 260, 210, 150, 0.3)]
    detected = detect_ellipses(draw_ellipses((520, 700), expected), scale=1)
    assert np.array(detected)[:, :4] == pytest.approx(np.array(expected)[:, :4], rel=0.15)


@pytest.mark.parametrize(("min_diameter_mm", "expected_mm"), [(1.5, [60, 8, 2.4]), (5, [60, 8]), (12, [60])])
def test_min_diameter_filters_small_objects(min_diameter_mm, expected_mm):
    image = draw_ellipses((420, 640), [(230, 210, 200, 150, 0), (520, 100, 30, 20, 1), (540, 300, 10, 6, 2)])
    measurements = measure_photo(
        load_shipped_detector(), image, Optics.from_scale(0.2), BeltSettings(min_diameter_mm=min_diameter_mm)
    )
    assert [measurement.size.diameter_mm for measurement in measurements] == pytest.approx(expected_mm, abs=0.5)


def replace_member(name, content):
    buffer = io.BytesIO()
    with (
        zipfile.ZipFile(get_shipped_detector_path()) as source,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for member in source.namelist():
            if member != name or content is not None:
                archive.writestr(member, content if member == name else source.read(member))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("create_content", "message"),
    [
        (lambda: b"", "is not a detector file"),
        (lambda: get_shipped_detector_path().read_bytes()[:100_000], "is not a detector file"),
        (lambda: replace_member("segmenter.onnx", None), "is not a detector file"),
        (lambda: replace_member("metadata.json", "[]"), "is not a detector file"),
        (lambda: replace_member("metadata.json", json.dumps({"format": 2})), "has detector format 2"),
        (lambda: replace_member("detector.onnx", b"damaged"), "does not run"),
        (
            lambda: replace_member("segmenter.onnx", DetectorFile.read(get_shipped_detector_path()).detector_graph),
            "outputs",
        ),
        (lambda: replace_member("detector.onnx", bytes(101_000_000)), "over 100 MB"),
    ],
    ids=["empty", "truncated", "member missing", "wrong metadata", "newer", "damaged graph", "wrong graph", "huge"],
)
def test_invalid_detector_file_raises_input_error(tmp_path, create_content, message):
    (path := tmp_path / "mine.zip").write_bytes(create_content())
    with pytest.raises(InputError, match=f"mine.zip: .*{message}"):
        DetectorModel(path, "onnxruntime")
