from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from sorter.capture.samples import read_sample, save_sample
from sorter.errors import InputError
from sorter.learning.training.examples import read_examples
from sorter.optics.mapping import Optics
from tests.learning.teaching.synthetic_nuts import draw_nut, measure_nut


@pytest.fixture
def sample_path(tmp_path):
    save_sample(measure_nut(draw_nut("large", np.random.default_rng(0))), tmp_path / "sample.png")
    return tmp_path / "sample.png"


def rewrite_sample(path, transform_metadata=str, transform_image=lambda image: image):
    with Image.open(path) as original:
        chunks, image = PngInfo(), transform_image(original.copy())
        chunks.add_text("sorter", transform_metadata(original.info["sorter"]))
    image.save(path, pnginfo=chunks)
    return path


@pytest.mark.parametrize("mm_per_px", [0.3, None])
def test_sample_round_trips_regardless_of_optics(tmp_path, mm_per_px):
    saved = measure_nut(draw_nut("large", np.random.default_rng(1)), mm_per_px)
    save_sample(saved, tmp_path / "é.png")
    loaded = read_examples({"large": [tmp_path / "é.png"]}, Optics.from_scale(5.0))[0].measurement
    assert np.array_equal(loaded.patch, saved.patch)
    assert np.array_equal(loaded.outline_px, saved.outline_px)
    assert replace(loaded, patch=None, outline_px=None) == replace(saved, patch=None, outline_px=None)


def test_plain_or_resized_image_is_not_a_sample(sample_path, tmp_path):
    for name in "plain.png", "plain.jpg":
        cv2.imwrite(str(tmp_path / name), cv2.imread(str(sample_path)))
        assert read_sample(tmp_path / name) is None
    assert read_sample(rewrite_sample(sample_path)) is not None
    assert read_sample(rewrite_sample(sample_path, transform_image=lambda image: image.reduce(2))) is None


@pytest.mark.parametrize(
    "transform_metadata", [lambda text: text[:50], lambda text: text.replace('"format":1', '"format":2')]
)
def test_corrupt_or_newer_metadata_raises_input_error(sample_path, transform_metadata):
    with pytest.raises(InputError, match=r"sample\.png: its outline and sizes"):
        read_sample(rewrite_sample(sample_path, transform_metadata))


@pytest.mark.parametrize("kept_fraction", [0, 0.002, 0.05, 0.7])
def test_truncated_sample_error_names_the_file(sample_path, kept_fraction):
    content = sample_path.read_bytes()
    sample_path.write_bytes(content[: int(kept_fraction * len(content))])
    with pytest.raises(InputError, match=r"sample\.png: (is not an image|cannot be read)"):
        read_examples({"large": [sample_path]}, Optics.from_scale(None))
