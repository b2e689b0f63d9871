"""The color criterion: networks that map a crop, or its features, to logits."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from sorter.learning.training.config import MethodConfig


class ClassifierNetwork(nn.Module):
    """The structure of every method: `body` computes an embedding, and `head` the logits from it."""

    def __init__(self, preprocessor: nn.Module, body: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.preprocessor, self.body, self.head = preprocessor, body, head
        self.is_fp16 = False

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return (logits, embedding). There is one logit per class, and a last one for out-of-distribution inputs."""
        preprocessed = self.preprocessor(inputs)
        embedding = self.body(preprocessed.half() if self.is_fp16 else preprocessed).float()
        return self.head(embedding), embedding

    def copy_for_export(self) -> "ClassifierNetwork":
        """Return a copy whose image backbone computes in FP16. The layers after it need FP32 precision."""
        network = copy.deepcopy(self).eval().to(memory_format=torch.contiguous_format)
        if isinstance(network.body, DateNet):
            network.body = network.body.fold_batch_norm()
        if isinstance(network.preprocessor, ImageNormalizer):
            network.body, network.is_fp16 = network.body.half(), True
        return network


def compute_ood_margin(logits: Tensor) -> Tensor:
    """Return the out-of-distribution logit minus the highest class logit."""
    return logits[:, -1] - logits[:, :-1].amax(1)


def normalize_embeddings(embeddings: Tensor) -> Tensor:
    return embeddings / torch.sqrt((embeddings * embeddings).sum(1, keepdim=True) + 1e-9)


class ImageNormalizer(nn.Module):
    """Converts uint8 NHWC crops to normalized float NCHW images."""

    def __init__(self, mean: Sequence[float] = (0.5, 0.5, 0.5), std: Sequence[float] = (0.5, 0.5, 0.5)) -> None:
        super().__init__()
        self.gain = nn.Buffer(1 / (255 * torch.tensor(std)[:, None, None]))
        self.offset = nn.Buffer((torch.tensor(mean) / torch.tensor(std))[:, None, None])

    def forward(self, crops: Tensor) -> Tensor:
        # The cast comes first, because TensorRT supports no other operation on uint8.
        return crops.float().permute(0, 3, 1, 2) * self.gain - self.offset


class ConvBlock(nn.Module):
    """Convolution, ReLU and max-pool, with a batch norm that is folded into the convolution on export."""

    def __init__(self, channel_count: int, filter_count: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(channel_count, filter_count, 3, bias=False)
        self.norm = nn.BatchNorm2d(filter_count)
        # A positive scale commutes with max-pooling, so the norm can run after it, on a quarter of the pixels,
        # and still be folded into the convolution. Freezing the scale keeps it positive.
        self.norm.weight.requires_grad_(False)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.relu(self.norm(torch.max_pool2d(self.convolution(maps), 2)))

    def fold_batch_norm(self) -> list[nn.Module]:
        return [fuse_conv_bn_eval(self.convolution, self.norm), nn.ReLU(), nn.MaxPool2d(2)]


class DateNet(nn.Module):
    """Blocks of unpadded 3×3 convolution, ReLU and 2×2 max-pool, then a dense layer."""

    def __init__(self, method: MethodConfig) -> None:
        super().__init__()
        side_px, channel_count, self.blocks = method.side_px, 3, nn.Sequential()
        for filter_count in method.filter_counts:
            self.blocks.append(ConvBlock(channel_count, filter_count))
            side_px, channel_count = (side_px - 2) // 2, filter_count
        self.dense = nn.Linear(side_px * side_px * channel_count, method.hidden_units, bias=False)
        self.norm = nn.BatchNorm1d(method.hidden_units)
        self.dropout = nn.Dropout(0.1)

    def forward(self, images: Tensor) -> Tensor:
        return torch.relu(self.norm(self.dense(self.dropout(self.blocks(images).flatten(1)))))

    def fold_batch_norm(self) -> nn.Sequential:
        """Return an equivalent network with only the published layers. Call `eval` first."""
        blocks = [layer for block in self.blocks if isinstance(block, ConvBlock) for layer in block.fold_batch_norm()]
        return nn.Sequential(*blocks, nn.Flatten(), fuse_linear_bn_eval(self.dense, self.norm), nn.ReLU())
