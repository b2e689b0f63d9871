"""Joins the skin network and the first blocks of the teaching backbone into one feature graph. It needs PyTorch."""

import onnx
import torch
from onnx import compose, shape_inference
from onnx.utils import Extractor
from torch import Tensor, nn
from torch.nn import functional

from sorter.classification.metadata import get_shipped_model_path
from sorter.classification.tensors import CROPS_INPUT
from sorter.learning.onnx_graph import store_as_fp16
from sorter.learning.skin.pretraining import SkinNetwork
from sorter.learning.skin.views import SKIN_CROP_CONFIG, SKIN_EMBEDDING_OUTPUT, SKIN_FEATURES_OUTPUT
from sorter.learning.tracing import trace_network

_CREDIT = "Skin network: trained on drawn produce and on dates by W. Alhamdan and J. Howe (2021), with painted defects."
# The backbone's tensors: the crops as floats, and its last features at strides 2, 4 and 8.
_BACKBONE_TENSORS = (
    "/Cast_output_0",
    "/blocks.0/conv_pw/Conv_output_0",
    "/blocks.2/Add_output_0",
    "/blocks.4/Add_output_0",
)


class _FeatureGraph(nn.Module):
    """The skin network separates gloss and wrinkles from defects. The backbone adds the textures of real photos."""

    def __init__(self, network: SkinNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, crops: Tensor, fine: Tensor, middle: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        image = crops.permute(0, 3, 1, 2)[:, [2, 1, 0]]  # From RGB to BGR.
        decoded, *levels = self.network(image)
        log_colors = (functional.avg_pool2d(image, 4) + 10).log()
        relative_colors = log_colors - log_colors.mean((2, 3), keepdim=True)
        fine, upsampled = (
            functional.avg_pool2d(fine, 2),
            functional.interpolate(coarse, scale_factor=2, mode="bilinear"),
        )
        defect_logits = self.network.defect_head(decoded)
        features = torch.cat(
            [defect_logits, log_colors, decoded, levels[0], relative_colors, fine, middle, upsampled], 1
        )
        means = [level.mean((2, 3)) for level in (log_colors, *levels, fine, middle, coarse)]
        return features, torch.cat(means, 1)


def export_skin_graph(network: SkinNetwork) -> bytes:
    backbone, side_px = onnx.load(get_shipped_model_path("backbone")), SKIN_CROP_CONFIG.side_px
    for dimension in backbone.graph.input[0].type.tensor_type.shape.dim[1:3]:
        dimension.dim_value = side_px
    blocks = Extractor(shape_inference.infer_shapes(backbone)).extract_model([CROPS_INPUT], list(_BACKBONE_TENSORS))
    shapes = [[axis.dim_value for axis in output.type.tensor_type.shape.dim[1:]] for output in blocks.graph.output]
    input_names = [f"input_{index}" for index in range(len(shapes))]
    axes = {name: {0: "fruit"} for name in (*input_names, SKIN_FEATURES_OUTPUT, SKIN_EMBEDDING_OUTPUT)}
    head = trace_network(_FeatureGraph(network), tuple(torch.zeros(1, *shape) for shape in shapes), input_names, axes)
    store_as_fp16(head.graph, head.graph.initializer)
    blocks = compose.add_prefix(blocks, "backbone_")  # The two graphs have tensors of the same names.
    [first_node] = (node for node in blocks.graph.node if blocks.graph.input[0].name in node.input)
    first_node.input[0] = blocks.graph.input[0].name = CROPS_INPUT
    connections = [(output.name, name) for output, name in zip(blocks.graph.output, input_names, strict=True)]
    model = compose.merge_models(blocks, head, connections, doc_string=f"{_CREDIT} Backbone: {backbone.doc_string}")
    del model.graph.value_info[:], model.opset_import[1:]
    return model.SerializeToString()
