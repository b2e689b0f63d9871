"""Converts between the trainable networks and the detector file. The graphs keep each weight's name for reloading."""

from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from sorter.detection.model import DetectorFile
from sorter.detection.tensors import CROP_COLUMNS, CROP_ROWS, IMAGE_INPUT, MAPS_OUTPUT, MASK_OUTPUT, SCORE_OUTPUT
from sorter.learning.detector.networks import Networks
from sorter.learning.onnx_graph import FP16_SUFFIX, store_as_fp16
from sorter.learning.tracing import trace_network


class _InferenceGraph(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Any:
        outputs = self.network(image.float().permute(0, 3, 1, 2))  # TensorRT cannot transpose bytes.
        return outputs if isinstance(outputs, Tensor) else (outputs[0], outputs[1].sigmoid())


def export_networks(networks: Networks, provenance: dict[str, Any]) -> DetectorFile:
    detector_axes = {IMAGE_INPUT: {1: "rows", 2: "columns"}, MAPS_OUTPUT: {2: "cell_rows", 3: "cell_columns"}}
    segmenter_axes = {name: {0: "batch"} for name in (IMAGE_INPUT, MASK_OUTPUT, SCORE_OUTPUT)}
    detector_graph = _export_graph(networks.detector, detector_axes)
    return DetectorFile(detector_graph, _export_graph(networks.segmenter, segmenter_axes), provenance)


def load_networks(file: DetectorFile) -> Networks:
    networks = Networks()
    for network, graph in (networks.detector, file.detector_graph), (networks.segmenter, file.segmenter_graph):
        initializers = onnx.load_from_string(graph).graph.initializer
        arrays = {tensor.name.removesuffix(FP16_SUFFIX): numpy_helper.to_array(tensor) for tensor in initializers}
        _InferenceGraph(network).load_state_dict({name: torch.tensor(array).float() for name, array in arrays.items()})
    return networks.eval()


def _export_graph(network: nn.Module, dynamic_axes: dict[str, dict[int, str]]) -> bytes:
    image = torch.zeros(1, CROP_ROWS, CROP_COLUMNS, 3, dtype=torch.uint8)
    model = trace_network(_InferenceGraph(network), (image,), [IMAGE_INPUT], dynamic_axes, fold_constants=False)
    store_as_fp16(model.graph, [kernel for kernel in model.graph.initializer if len(kernel.dims) == 4])
    return model.SerializeToString()
