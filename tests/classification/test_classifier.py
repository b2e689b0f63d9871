import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from sorter.classification.classifier import Classifier
from sorter.classification.metadata import get_shipped_model_path
from sorter.classification.synthetic_fruit import generate_synthetic_fruit
from sorter.errors import InputError


@pytest.fixture(scope="module")
def classifier():
    with Classifier(backend="onnxruntime") as classifier:
        yield classifier


def test_shipped_datenet_has_the_published_architecture():
    model = onnx.load(get_shipped_model_path("datenet"))
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.name: value.type.tensor_type for value in graph.value_info}
    layers = [
        (node.op_type, *(side.dim_value for side in types[node.output[0]].shape.dim[1:]))
        for node in graph.node
        if node.op_type in ("Conv", "MaxPool", "Flatten", "Gemm", "BatchNormalization")
        and node.output[0] not in ("embedding", "whitened")  # These belong to the novelty detector.
    ]
    assert layers == [
        *[("Conv", 32, 198, 198), ("MaxPool", 32, 99, 99), ("Conv", 64, 97, 97), ("MaxPool", 64, 48, 48)],
        *[("Conv", 128, 46, 46), ("MaxPool", 128, 23, 23), ("Conv", 128, 21, 21), ("MaxPool", 128, 10, 10)],
        *[("Flatten", 12_800), ("Gemm", 512), ("Gemm", 9)],
    ]
    fp16_count = sum(
        np.prod(initializer.dims)
        for initializer in graph.initializer
        if initializer.data_type == onnx.TensorProto.FLOAT16
    )
    assert fp16_count == 6_797_509 + 4 * 513  # The count for five classes, and four more outputs.


def test_prediction_is_independent_of_the_batch(classifier):
    measurements = generate_synthetic_fruit(classifier.metadata)
    measurements += measurements[:3]
    batch_predictions = classifier.classify_fruit(measurements)
    assert batch_predictions == classifier.classify_fruit(measurements)
    for measurement, prediction in zip(measurements, batch_predictions, strict=True):
        (single,) = classifier.classify_fruit([measurement])
        assert (single.variety, single.confidence) == (
            prediction.variety,
            pytest.approx(prediction.confidence, abs=1e-3),
        )
    assert classifier.classify_fruit([]) == []


def test_color_criterion_decides_without_a_scale(classifier):
    outputs = classifier.compute_outputs(
        [replace(measurement, size=None) for measurement in generate_synthetic_fruit(classifier.metadata)]
    )
    for name in "probabilities", "criterion_higher":
        np.testing.assert_allclose(outputs[name], outputs["criterion_colour"], atol=1e-6)


def test_higher_criterion_selects_the_more_confident_criterion(classifier):
    outputs = classifier.compute_outputs(
        [measurement for measurement in generate_synthetic_fruit(classifier.metadata) if measurement.size]
    )
    color, geometry = outputs["criterion_colour"], outputs["criterion_geometry"]
    expected = np.where(color.max(axis=1) > geometry.max(axis=1), color.argmax(axis=1), geometry.argmax(axis=1))
    assert (color.argmax(axis=1) != geometry.argmax(axis=1)).any()
    assert outputs["criterion_higher"].argmax(axis=1).tolist() == expected.tolist()


def test_delta_e_is_the_distance_from_the_predicted_class_mean(classifier):
    measurement = generate_synthetic_fruit(classifier.metadata)[1]
    (prediction,) = classifier.classify_fruit([measurement])
    mean = classifier.metadata.classes[classifier.classes.index(prediction.variety)].mean_lab
    (shifted,) = classifier.classify_fruit([replace(measurement, lab_color=tuple(np.add(mean, (3, 0, -4))))])
    assert shifted.delta_e == pytest.approx(5)


def test_inference_imports_neither_pytorch_nor_onnx():
    program = (
        "import sys; sys.modules.update(torch=None, onnx=None); import sorter.learning.training.evaluate as evaluate;"
        "from sorter.classification.metadata import get_shipped_model_path;"
        "evaluate.Classifier(get_shipped_model_path('drawn'), 'onnxruntime');"  # This one is migrated.
        "print(evaluate.Classifier(backend='onnxruntime').classes[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Ajwa\n"


@pytest.mark.parametrize("content", [None, b"", b"version https://git-lfs", "truncated"])
def test_invalid_model_file_raises_input_error_with_its_path(tmp_path, content):
    path = tmp_path / "mine.onnx"
    if content is not None:
        path.write_bytes(get_shipped_model_path("drawn").read_bytes()[:20_000] if content == "truncated" else content)
    with pytest.raises(InputError, match=r"mine\.onnx: "):
        Classifier(path)


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda metadata: None, "does not name its classes"),
        (lambda metadata: [], "metadata is corrupt"),
        (lambda metadata: metadata | {"format": 2, "novelty": 1}, "format 2.*Upgrade"),
        (lambda metadata: metadata | {"novelty": 1}, "invalid at novelty"),
        (lambda metadata: metadata | {"measures": ["girth"]}, r"invalid at measures\.0"),
        (lambda metadata: metadata | {"classes": metadata["classes"][:1] * 5}, "same name"),
        (lambda metadata: metadata | {"classes": metadata["classes"][1:]}, "probability for each"),
        (lambda metadata: metadata | {"framing": {"side_px": 99}}, "not a model that runs"),
    ],
)
def test_invalid_metadata_raises_input_error(tmp_path, modify, message):
    model = onnx.load(get_shipped_model_path("drawn"))
    metadata = modify(json.loads(model.metadata_props[0].value))
    onnx.helper.set_model_props(model, {} if metadata is None else {"sorter": json.dumps(metadata)})
    onnx.save(model, tmp_path / "mine.onnx")
    with pytest.raises(InputError, match=message):
        Classifier(tmp_path / "mine.onnx")
