import csv
import json

import cv2
import numpy as np
import pytest

from sorter.detection.ellipse import Ellipse
from sorter.detection.model import DetectorFile, DetectorModel, get_shipped_detector_path, load_shipped_detector
from sorter.detection.tensors import IMAGE_INPUT, MAPS_OUTPUT, MASK_OUTPUT
from sorter.learning.synthesis.scenes import SCENE_PX, SceneGenerator
from sorter.measurement.segmenter import _cut_crop
from tests.learning.cli_runner import invoke_cli

torch = pytest.importorskip("torch", reason="needs the train extra")

from sorter.detection.detector import _decode_maps  # noqa: E402
from sorter.learning.detector import losses  # noqa: E402
from sorter.learning.detector.batches import Batch  # noqa: E402
from sorter.learning.detector.export import load_networks  # noqa: E402
from sorter.learning.detector.proposals import Proposals, cut_crops  # noqa: E402


def test_scene_ellipses_match_the_scene_masks():
    generator, errors_px = SceneGenerator(np.random.default_rng(0)), []
    for scene in (generator.render_scene() for _ in range(40)):
        assert scene.masks[..., 0].max() <= len(scene.ellipses)
        for index, ellipse in enumerate(scene.ellipses):
            if 1.5 * ellipse.major < min(*ellipse[:2], SCENE_PX - ellipse.x, SCENE_PX - ellipse.y):
                mask = (scene.masks[..., 0] == index + 1) * scene.masks[..., 1]
                errors_px.append(np.subtract(Ellipse.from_moments(cv2.moments(mask))[:4], ellipse[:4]))
    assert len(errors_px) > 100
    assert np.percentile(np.abs(errors_px), 95) < 0.2


def test_decoding_inverts_the_training_targets():
    expected = [[40.3, 50.8, 20, 9, 0.5], [150, 180.5, 60, 50, -1.2]]
    targets = losses.encode_targets(torch.tensor([[*expected, [0] * 5]]), cell_count=64)
    maps = torch.cat([targets.score.logit(1e-6), targets.regression[0]]).numpy()
    assert _decode_maps(maps, min_score=0.5)[:, :5] == pytest.approx(np.array(expected), abs=1e-3)


def test_training_and_inference_cut_the_same_crop():
    image = cv2.resize(np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8), (256, 256))
    ellipse = Ellipse(200.4, 90.2, 60, 18, 2.2)
    images = torch.tensor(image).permute(2, 0, 1)[None].float()
    batch = Batch(images, torch.zeros(1, 2, 256, 256), torch.tensor([[ellipse]]))
    crops = cut_crops(batch, Proposals(batch.ellipses[0], torch.tensor([0]), torch.tensor([0])))
    crop = crops.images[0].permute(1, 2, 0)
    assert crops.scores.tolist() == [1]
    assert crop.numpy() == pytest.approx(_cut_crop(image, ellipse).pixels, abs=1.5)


def test_the_shipped_file_loads_into_the_trainable_networks():
    images = SceneGenerator(np.random.default_rng(1)).render_scene().image[None]
    maps = load_networks(DetectorFile.read(get_shipped_detector_path())).detector(
        torch.tensor(images).permute(0, 3, 1, 2).float()
    )
    np.testing.assert_allclose(
        maps.detach(), load_shipped_detector().detector.run({IMAGE_INPUT: images})[MAPS_OUTPUT], atol=2e-3
    )


def render_printed_belt(rng, with_fruit):
    """Green ovals are printed on this belt. Only brown ones are objects."""
    image, labels = np.full((192, 256, 3), 205, np.uint8), ""
    for index, cell in enumerate(rng.permutation(12)[: 6 if with_fruit else 4].tolist()):
        x, y = 32 + 64 * np.array(divmod(cell, 3)) + rng.integers(-8, 9, 2)
        cv2.ellipse(image, (x, y), (19, 13), 0, 0, 360, (40, 80, 150) if index >= 4 else (70, 170, 40), cv2.FILLED)
        labels += f"0 {x / 256} {y / 192} {39 / 256} {27 / 192}\n" * (index >= 4)
    return image, labels


def test_adaptation_suppresses_belt_print_and_preserves_masks(sorter, tmp_path):
    rng, adapted = np.random.default_rng(0), tmp_path / "line.zip"
    for name in ("empty", "images/train", "images/val", "labels/train", "labels/val"):
        (tmp_path / name).mkdir(parents=True)
    for index in range(6):
        cv2.imwrite(str(tmp_path / f"empty/{index}.png"), render_printed_belt(rng, with_fruit=False)[0])
        for split in ("train", "val"):
            image, labels = render_printed_belt(rng, with_fruit=True)
            cv2.imwrite(str(tmp_path / f"images/{split}/{index}.png"), image)
            (tmp_path / f"labels/{split}/{index}.txt").write_text(labels)
    arguments = ("--empty-belt", tmp_path / "empty", "--labels", tmp_path, "--mm-per-px", 1, "--steps", 60)
    # A subprocess, because training forks a worker, which is unsafe once other tests have started threads.
    report = json.loads(sorter("adapt-detector", *arguments, "--out", adapted, "--json").stdout)
    assert report["before"]["precision"] < 0.5
    assert min(report["after"][name] for name in ("map50", "recall", "precision")) > 0.9
    evaluation = invoke_cli("evaluate-detector", tmp_path, "--mm-per-px", 1, "--detector", adapted, "--json")
    assert json.loads(evaluation.stdout) == report["after"]
    rows = sorter("measure", tmp_path / "images/val", "--mm-per-px", 1, "--detector", adapted).stdout.splitlines()
    assert len(list(csv.DictReader(rows))) == 12
    crops = {IMAGE_INPUT: image[None, :96, :128].copy()}
    masks = [
        model.segmenter.run(crops)[MASK_OUTPUT]
        for model in (load_shipped_detector(), DetectorModel(adapted, "onnxruntime"))
    ]
    np.testing.assert_array_equal(*masks)


def test_adaptation_without_input_is_rejected(tmp_path):
    assert (
        "Give --empty-belt, --labels or both"
        in invoke_cli("adapt-detector", "--out", tmp_path / "a.zip", status=2).output
    )
    assert not list(tmp_path.iterdir())
