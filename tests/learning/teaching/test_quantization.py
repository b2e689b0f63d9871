import csv
import io
import math

import numpy as np
import pytest

from sorter.fruit import FruitMeasurement
from sorter.measurement.quantization import compute_quantization_scores
from tests.learning.cli_runner import invoke_cli
from tests.learning.teaching.synthetic_nuts import draw_nut, measure_nut


def make_two_tone_fruit():
    patch = np.full((30, 30, 3), (255, 0, 0), np.uint8)  # The belt, which the scores must ignore.
    patch[5:25, 5:15], patch[5:25, 15:25] = 100, 140
    return FruitMeasurement(
        (15, 15), patch, np.array([[5, 5], [24, 5], [24, 24], [5, 24]], np.float32), None, 1, (50, 0, 0)
    )


def test_two_gray_levels_quantized_to_one_match_analytic_scores():
    mse, rmse, psnr_db, delta_e = compute_quantization_scores(make_two_tone_fruit(), 1).values()
    assert (mse, rmse) == (400, 20)
    assert psnr_db == pytest.approx(20 * math.log10(255 / 20))
    assert delta_e == pytest.approx((58.25 - 42.37) / 2, abs=0.1)  # L* of sRGB 140 and 100.


@pytest.mark.parametrize("color_count", [2, 256])
def test_lossless_quantization_has_zero_error(color_count):
    assert list(compute_quantization_scores(make_two_tone_fruit(), color_count).values()) == [0, 0, None, 0]


def test_error_decreases_with_color_count_and_is_deterministic():
    measurement = measure_nut(draw_nut("large", np.random.default_rng(0)))
    errors = [compute_quantization_scores(measurement, color_count)["quantised_mse"] for color_count in (2, 4, 16, 4)]
    assert errors[0] > errors[1] == errors[3] > errors[2]


def test_measure_command_outputs_quantization_scores(photo_directory, taught_model):
    options = ("--mm-per-px", 0.25, "--model", taught_model[0], "--quantise", 4)
    process = invoke_cli("measure", photo_directory / "large" / "0.jpg", *options)
    (row,) = csv.DictReader(io.StringIO(process.stdout))
    assert 25 < float(row["quantised_psnr_db"]) < 60
    assert 0 < float(row["quantised_delta_e"]) < 5
