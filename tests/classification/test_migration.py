from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.classification.migration import migrate_backend
from sorter.classification.preprocessing import build_model_inputs
from sorter.classification.synthetic_fruit import generate_synthetic_fruit
from sorter.classification.tensors import KNOWN_OUTPUT, PROBABILITIES_OUTPUT
from sorter.inference.cpu import CpuBackend

FORMAT_1_MODEL = Path(__file__).parents[1] / "records/format-1/recording/settings-1/model.onnx"


@pytest.mark.parametrize("path", [FORMAT_1_MODEL, get_shipped_model_path("drawn")], ids=lambda path: path.stem)
def test_model_without_known_output_gains_it_and_keeps_its_other_outputs(path):
    with Classifier(path, "onnxruntime") as classifier:
        measurements = generate_synthetic_fruit(classifier.metadata)[:3]
        outputs = classifier.compute_outputs(measurements)
        assert all(prediction.known for prediction in classifier.classify_fruit(measurements))
    assert outputs.pop(KNOWN_OUTPUT).tolist() == [1, 1, 1]
    original_outputs = CpuBackend(path.read_bytes()).run(build_model_inputs(measurements, classifier.metadata))
    np.testing.assert_equal(outputs, original_outputs)


def test_model_with_known_output_is_not_migrated():
    backend = Mock()
    assert migrate_backend(backend, [PROBABILITIES_OUTPUT, KNOWN_OUTPUT]) is backend


def test_migrated_backend_forwards_description_and_close():
    backend = Mock(description="GPU")
    migrated = migrate_backend(backend, [PROBABILITIES_OUTPUT])
    migrated.close()
    assert migrated.description == "GPU"
    backend.close.assert_called_once_with()
