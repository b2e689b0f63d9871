import numpy as np
import pytest

from sorter.classification.tensors import CROPS_INPUT
from sorter.inference.cpu import CpuBackend
from sorter.learning.skin.views import SKIN_FEATURES_OUTPUT

torch = pytest.importorskip("torch", reason="needs the train extra")

from sorter.learning.skin.export import export_skin_graph  # noqa: E402
from sorter.learning.skin.pretraining import SkinNetwork  # noqa: E402


def test_exported_features_match_pytorch():
    torch.manual_seed(0)
    network, crops = SkinNetwork().eval(), np.random.default_rng(0).integers(256, size=(2, 128, 128, 3), dtype=np.uint8)
    expected = network(torch.tensor(crops[..., ::-1].copy()).permute(0, 3, 1, 2).float())[0].detach()
    features = CpuBackend(export_skin_graph(network)).run({CROPS_INPUT: crops})[SKIN_FEATURES_OUTPUT]
    np.testing.assert_allclose(features[:, 4:36], expected, atol=2e-3)
