"""The Residual Attention Network of Wang et al. (2017), with the paper's p = 1, t = 2 and r = 1."""

import torch
from torch import Tensor, nn

from sorter.learning.training.config import MethodConfig

_BOTTLENECK_RATIO = 4


def _build_preactivated_convolution(
    channel_count: int, filter_count: int, kernel_px: int, stride: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(channel_count, filter_count, kernel_px, stride, kernel_px // 2, bias=False)
    return nn.Sequential(nn.BatchNorm2d(channel_count), nn.ReLU(), convolution)


class ResidualUnit(nn.Module):
    """A pre-activation bottleneck. `filter_count` defaults to `channel_count`."""

    def __init__(self, channel_count: int, filter_count: int | None = None, stride: int = 1) -> None:
        super().__init__()
        filter_count = filter_count or channel_count
        bottleneck_count = filter_count // _BOTTLENECK_RATIO
        self.residual = nn.Sequential(
            _build_preactivated_convolution(channel_count, bottleneck_count, 1),
            _build_preactivated_convolution(bottleneck_count, bottleneck_count, 3, stride),
            _build_preactivated_convolution(bottleneck_count, filter_count, 1),
        )
        self.shortcut: nn.Module = nn.Identity()
        if filter_count != channel_count or stride != 1:
            self.shortcut = _build_preactivated_convolution(channel_count, filter_count, 1, stride)

    def forward(self, maps: Tensor) -> Tensor:
        outputs: Tensor = self.shortcut(maps) + self.residual(maps)
        return outputs


class MaskEncoderDecoder(nn.Module):
    """Halves the resolution `pooling_count` times and restores it, with a skip connection at each inner level."""

    def __init__(self, channel_count: int, pooling_count: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.MaxPool2d(3, 2, 1), ResidualUnit(channel_count))
        self.inner = MaskEncoderDecoder(channel_count, pooling_count - 1) if pooling_count > 1 else None
        self.skip = ResidualUnit(channel_count) if pooling_count > 1 else nn.Identity()
        self.decoder = ResidualUnit(channel_count)

    def forward(self, maps: Tensor) -> Tensor:
        encoded = self.encoder(maps)
        merged = self.skip(encoded) + self.inner(encoded) if self.inner else encoded
        size_px = [int(side_px) for side_px in maps.shape[2:]]  # `int` makes the size a constant of the ONNX graph.
        upsampled: Tensor = nn.functional.interpolate(self.decoder(merged), size_px, mode="bilinear")
        return upsampled


class AttentionModule(nn.Module):
    """Multiplies the trunk's features by 1 + mask, so that a mask of 0 leaves them unchanged."""

    def __init__(self, channel_count: int, pooling_count: int) -> None:
        super().__init__()
        self.input_unit, self.output_unit = ResidualUnit(channel_count), ResidualUnit(channel_count)
        self.trunk = nn.Sequential(ResidualUnit(channel_count), ResidualUnit(channel_count))
        self.mask_logits = nn.Sequential(
            MaskEncoderDecoder(channel_count, pooling_count),
            _build_preactivated_convolution(channel_count, channel_count, 1),
            _build_preactivated_convolution(channel_count, channel_count, 1),
        )

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.input_unit(maps)
        outputs: Tensor = self.output_unit((1 + torch.sigmoid(self.mask_logits(maps))) * self.trunk(maps))
        return outputs


def build_residual_attention_network(method: MethodConfig) -> nn.Sequential:
    """Return the layers up to the embedding. `method.filter_counts` are those of the stem and of each stage."""
    channel_count, *stage_filter_counts, embedding_size = method.filter_counts
    stem = nn.Conv2d(3, channel_count, 7, 2, 3, bias=False)
    layers: list[nn.Module] = [stem, nn.BatchNorm2d(channel_count), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage, (filter_count, module_count) in enumerate(
        zip(stage_filter_counts, method.attention_counts, strict=True)
    ):
        layers.append(ResidualUnit(channel_count, filter_count, stride=2 if stage else 1))
        layers += [AttentionModule(filter_count, len(stage_filter_counts) - stage) for _ in range(module_count)]
        channel_count = filter_count
    layers += [
        ResidualUnit(channel_count, embedding_size, 2),
        ResidualUnit(embedding_size),
        ResidualUnit(embedding_size),
    ]
    return nn.Sequential(*layers, nn.BatchNorm2d(embedding_size), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
