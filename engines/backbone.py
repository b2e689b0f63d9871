"""Build backbone.onnx for `sorter teach`. It needs the `train` extra and Hugging Face's hub."""

from pathlib import Path

import onnx
import timm
import torch
from torch import Tensor, nn

from sorter.classification.tensors import CROPS_INPUT
from sorter.learning.onnx_graph import store_as_fp16
from sorter.learning.teaching.augmented_features import BACKBONE_CROP_CONFIG, EMBEDDING_OUTPUT
from sorter.learning.tracing import trace_network

SOURCE = "efficientnet_b0.ra_in1k"
CREDIT = f"timm/{SOURCE} by Ross Wightman, trained on ImageNet-1k; Apache-2.0. Cut short, and rounded to FP16."
BLOCK_COUNT = 14  # Of 16. The last two hold a third of the weights and are specific to ImageNet.
EXPANSION_BLOCK_INDICES = (2, 4, 7, 10, 13)  # Each stage's last block also outputs its expansion layer.


class EmbeddingNetwork(nn.Module):
    """Outputs each block's channel means: color and texture from early blocks, parts and shapes from late ones."""

    def __init__(self) -> None:
        super().__init__()
        network = timm.create_model(SOURCE, pretrained=True)
        self.mean, self.std = (255 * torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
        self.stem = nn.Sequential(network.conv_stem, network.bn1)
        self.blocks = nn.ModuleList([block for stage in network.blocks for block in stage][:BLOCK_COUNT])
        self.means: list[Tensor] = []
        for index in EXPANSION_BLOCK_INDICES:
            self.blocks[index].se.conv_reduce.register_forward_pre_hook(lambda _, inputs: self.means.append(inputs[0]))

    def forward(self, crops: Tensor) -> Tensor:
        self.means = []
        maps = self.stem(((crops.float() - self.mean) / self.std).permute(0, 3, 1, 2))
        for block in self.blocks:
            maps = block(maps)
            self.means.append(maps.mean((2, 3), keepdim=True))
        return torch.cat(self.means, 1).flatten(1)


def main() -> None:
    crops = torch.zeros(1, BACKBONE_CROP_CONFIG.side_px, BACKBONE_CROP_CONFIG.side_px, 3, dtype=torch.uint8)
    dynamic_axes = {CROPS_INPUT: {0: "fruit"}, EMBEDDING_OUTPUT: {0: "fruit"}}
    model = trace_network(EmbeddingNetwork(), (crops,), [CROPS_INPUT], dynamic_axes)
    model.doc_string = CREDIT
    store_as_fp16(model.graph, model.graph.initializer)  # FP16 arithmetic is avoided: a taught head amplifies rounding.
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, Path(__file__).with_suffix(".onnx"))


if __name__ == "__main__":
    main()
