import numpy as np
import pytest

pytest.importorskip("timm", reason="needs the train extra")

import torch

from sorter.learning.training.config import METHODS
from sorter.learning.training.geometry import GeometryClassifier
from sorter.learning.training.network import DateNet
from sorter.learning.training.score_calibration import HeldOutOutputs, fit_score_calibration

SMALL, LARGE = torch.tensor([1, 30, 20, 480, 80, 1.03]), torch.tensor([1, 45, 24, 850, 112, 1.03])


def test_datenet_has_the_published_parameter_count():
    folded = DateNet(METHODS["datenet"]).eval().fold_batch_norm().append(torch.nn.Linear(512, 5))
    assert sum(weights.numel() for weights in folded.parameters()) == 6_797_509


def test_batch_norm_folding_preserves_outputs():
    torch.manual_seed(0)
    network, images = DateNet(METHODS["tiny"]), torch.randn(8, 3, 46, 46)
    optimizer = torch.optim.Adam(network.parameters(), lr=0.3)  # High enough to make an unfrozen scale negative.
    for _ in range(12):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images), torch.randint(3, [8])).backward()
        optimizer.step()
    network.eval().double()
    torch.testing.assert_close(network.fold_batch_norm()(images.double()), network(images.double()))


@pytest.mark.parametrize("fruit_per_class", [1, 2, 50])
def test_geometry_predicts_the_nearest_class_for_any_sample_count(fruit_per_class):
    torch.manual_seed(0)
    measures = torch.stack([SMALL, LARGE]).repeat(fruit_per_class, 1)
    geometry = GeometryClassifier(
        measures * (1 + 0.03 * torch.randn_like(measures)), torch.tensor([0, 1] * fruit_per_class)
    )
    small, large, unscaled = geometry(torch.stack([SMALL, LARGE, torch.tensor([0, 0, 0, 0, 0, 1.0])])).softmax(1)
    assert small[0] > 0.95 and large[1] > 0.95
    np.testing.assert_array_equal(unscaled, [0.5, 0.5])


def test_size_far_from_every_class_has_low_confidence():
    geometry = GeometryClassifier(torch.stack([SMALL, LARGE]), torch.tensor([0, 1]))
    misscaled = LARGE * torch.tensor([1, 10, 10, 100, 10, 1])
    assert geometry(misscaled[None]).softmax(1).max() < 0.9


def test_out_of_range_size_is_an_outlier_and_missing_size_is_not():
    geometry = GeometryClassifier(torch.stack([SMALL, LARGE]), torch.tensor([0, 1]))
    pit, pair = torch.tensor([1, 24, 8, 150, 54, 1.03]), torch.tensor([1, 80, 24, 1500, 200, 1.03])
    unscaled = torch.tensor([0, 0, 0, 0, 0, 1.0])
    is_inlier = geometry.compute_inlier_score(torch.stack([SMALL, LARGE, unscaled, pit, pair])) > 0
    assert is_inlier.tolist() == [True, True, True, False, False]


def test_calibration_recovers_true_weights_and_false_unknown_rate():
    torch.manual_seed(0)
    color, geometry, novelty_scores = 2 * torch.randn(8000, 4), torch.randn(8000, 4), torch.randn(8000, 2)
    labels = torch.multinomial((color + geometry).softmax(1), 1)[:, 0]
    calibration = fit_score_calibration(HeldOutOutputs(3 * color, 4 * geometry, novelty_scores, labels))
    assert (calibration.color_weight, calibration.geometry_weight) == pytest.approx((1 / 3, 1 / 4), rel=0.08)
    assert calibration.color_only_weight < calibration.color_weight
    assert (calibration.compute_inlier_score(novelty_scores) < 0).float().mean() == pytest.approx(0.02, abs=0.002)
