"""Editing and serialization of ONNX graphs. It does not need PyTorch."""

from collections.abc import Iterable

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper, parser

from sorter.classification.metadata import METADATA_KEY, ModelMetadata

FP16_SUFFIX = ".half"


def declare_tensor(name: str, *shape: int) -> onnx.ValueInfoProto:
    """Describe a float32 input or output whose shape is the batch axis followed by `shape`."""
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["fruit", *shape])


def append_nodes(model: onnx.ModelProto, nodes: str, **constants: ArrayLike) -> None:
    """`nodes` is in ONNX's text syntax. Integer `constants` are stored as int64, and all others as float32."""
    model.graph.node.extend(parser.parse_graph(f"appended () => () {{ {nodes} }}").node)
    for name, values in constants.items():
        dtype = np.int64 if np.asarray(values).dtype.kind == "i" else np.float32
        model.graph.initializer.append(numpy_helper.from_array(np.array(values, dtype), name))


def store_as_fp16(graph: onnx.GraphProto, initializers: Iterable[onnx.TensorProto]) -> None:
    """Halve the stored size of `initializers`. They are cast back on loading, so the arithmetic stays FP32."""
    for initializer in initializers:
        name, values = initializer.name, numpy_helper.to_array(initializer).astype(np.float16)
        initializer.CopyFrom(numpy_helper.from_array(values, name + FP16_SUFFIX))
        graph.node.insert(0, helper.make_node("Cast", [initializer.name], [name], to=onnx.TensorProto.FLOAT))


def serialize_classifier(model: onnx.ModelProto, metadata: ModelMetadata) -> bytes:
    helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
    onnx.checker.check_model(model, full_check=True)
    return model.SerializeToString()
