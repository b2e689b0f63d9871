"""A lot's model, taught from drawn dates among which two are blemished and one is a stone."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from sorter.capture.samples import save_sample
from sorter.classification.blemish import find_blemish
from sorter.classification.classifier import Classifier
from sorter.errors import InputError
from sorter.fruit import FruitMeasurement
from sorter.inference.engine import build_plan
from sorter.learning.skin import views
from sorter.learning.teaching.teach import teach_model
from sorter.measurement.contour import fill_outline
from sorter.simulator.sprites import render_date_sprite
from tests.inference.test_tensorrt import tensorrt_rtx  # noqa: F401

SPOT_CENTER_OFFSET_PX = (12, -5)


def make_date(rng):
    sprite = render_date_sprite("Deglet Nour", rng)
    outline_mm = np.column_stack([sprite.outline_mm.real, sprite.outline_mm.imag])
    outline_px = (sprite.center_px + outline_mm / sprite.mm_per_px).astype(np.float32)
    patch = sprite.pixels[..., :3].copy()
    lab_color = cv2.mean(cv2.cvtColor(patch / np.float32(255), cv2.COLOR_BGR2Lab), fill_outline(patch, outline_px))[:3]
    return FruitMeasurement((0, 0), patch, outline_px, None, 1.5, lab_color)


def get_spot_center(fruit):
    return fruit.outline_px.mean(axis=0) + SPOT_CENTER_OFFSET_PX


def add_spot(fruit, radius_px, bgr):
    center = np.rint(get_spot_center(fruit)).astype(int).tolist()
    return replace(fruit, patch=cv2.circle(fruit.patch.copy(), center, radius_px, bgr, cv2.FILLED))


def make_stone(rng):
    """It has a date's outline."""
    fruit = make_date(rng)
    gray = cv2.resize(rng.normal(130, 25, (40, 40)), fruit.patch.shape[1::-1]).clip(0, 255).astype(np.uint8)
    return replace(fruit, patch=cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR), lab_color=(54, 0, 0))


def write_samples(directory, samples):
    (directory / "Deglet Nour").mkdir()
    for index, sample in enumerate(samples):
        save_sample(sample, directory / "Deglet Nour" / f"{index:02}.png")


@pytest.fixture(scope="module")
def lot(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("lot"), np.random.default_rng(0)
    samples = [make_date(rng) for _ in range(30)]
    samples[4], samples[17] = add_spot(samples[4], 14, (20, 20, 20)), add_spot(samples[17], 18, (170, 185, 175))
    samples[25] = make_stone(rng)
    write_samples(directory, samples)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(views, "_TOTAL_VIEW_COUNT", 240)
        result = teach_model(directory, path := directory / "lot.onnx")
    with Classifier(path, "onnxruntime") as classifier:
        yield result, classifier, path


def test_bad_samples_are_reported(lot):
    mistaken = {path[-6:-4]: description for path, description in lot[0].mistaken.items()}
    assert mistaken.pop("25") == "a foreign object"
    assert {"04", "17"} <= mistaken.keys() and len(mistaken) <= 4


def test_sound_fruit_pass_and_stones_are_unknown(lot):
    rng = np.random.default_rng(1)
    predictions = lot[1].classify_fruit([make_date(rng) for _ in range(20)])
    assert all(prediction.known and prediction.confidence == 1 for prediction in predictions)
    assert sum(prediction.blemish.fraction > 0 for prediction in predictions) <= 1
    assert not any(prediction.known for prediction in lot[1].classify_fruit([make_stone(rng) for _ in range(5)]))


@pytest.mark.parametrize(("radius_px", "bgr"), [(12, (20, 20, 20)), (20, (170, 185, 175))])
def test_spot_is_outlined_with_its_area(lot, radius_px, bgr):
    fruit = make_date(np.random.default_rng(2))
    [prediction] = lot[1].classify_fruit([add_spot(fruit, radius_px, bgr)])
    expected_fraction = np.pi * radius_px**2 / cv2.contourArea(fruit.outline_px)
    assert prediction.blemish.fraction == pytest.approx(expected_fraction, rel=0.3)
    [outline_px] = prediction.blemish.outlines_px
    assert outline_px.mean(axis=0) == pytest.approx(get_spot_center(fruit), abs=4)


def test_color_that_no_sound_fruit_has_is_a_blemish(lot):
    fruit = make_date(np.random.default_rng(2))
    [prediction] = lot[1].classify_fruit([add_spot(fruit, 14, (30, 200, 30))])
    [outline_px] = prediction.blemish.outlines_px
    assert outline_px.mean(axis=0) == pytest.approx(get_spot_center(fruit), abs=4)


def test_failed_inference_is_not_sound_skin():
    fruit, logits = make_date(np.random.default_rng(0)), np.full((32, 32), np.nan, np.float32)
    assert find_blemish(logits, fruit, views.SKIN_CROP_CONFIG, 0).fraction == 1


def test_lot_model_builds_for_tensorrt(lot, tensorrt_rtx):  # noqa: F811
    graph = lot[2].read_bytes()
    assert len(build_plan(*tensorrt_rtx, graph)) > 0.5 * len(graph)


def test_too_few_samples_raise_input_error(tmp_path):
    write_samples(tmp_path, [make_date(np.random.default_rng(0))] * 9)
    with pytest.raises(InputError, match="needs 10 photos"):
        teach_model(tmp_path, tmp_path / "lot.onnx")
