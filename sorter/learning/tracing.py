"""Converts a PyTorch module to an ONNX model that TensorRT can parse."""

import io
import warnings

import onnx
import torch
from torch import Tensor, nn

_OPSET, _IR_VERSION = 17, 8  # TensorRT's parser lags behind ONNX's defaults.


def trace_network(
    network: nn.Module,
    example_inputs: tuple[Tensor, ...],
    input_names: list[str],
    dynamic_axes: dict[str, dict[int, str]],
    fold_constants: bool = True,
) -> onnx.ModelProto:
    """The keys of `dynamic_axes` that are not in `input_names` name the outputs, in order."""
    content = io.BytesIO()
    # The tracing exporter warns that it is deprecated, but its successor requires opset 18.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            example_inputs,
            content,  # type: ignore[arg-type]
            input_names=input_names,
            output_names=[name for name in dynamic_axes if name not in input_names],
            dynamic_axes=dynamic_axes,
            opset_version=_OPSET,
            do_constant_folding=fold_constants,
            dynamo=False,
        )
    model = onnx.load_from_string(content.getvalue())
    model.ir_version = _IR_VERSION
    return model
