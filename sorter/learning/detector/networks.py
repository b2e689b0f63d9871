"""The detector and the segmenter. Both take float BGR values from 0 to 255, as batch × 3 × rows × columns."""

from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from sorter.detection.tensors import CROP_COLUMNS, CROP_ROWS

BACKBONE = "mobilenetv3_small_100.lamb_in1k"
_STAGE_INDICES, _STAGE_WIDTHS = (5, 4, 2, 1), (96, 48, 24, 16)  # The last stage at strides 32, 16, 8 and 4.
_PYRAMID_WIDTHS = (64, 64, 32, 16)
_UNET_WIDTHS = (3, 16, 24, 48, 64, 96)


def _create_conv(input_count: int, output_count: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(input_count, output_count, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(output_count), nn.ReLU(inplace=True))


def _normalize(image: Tensor) -> Tensor:
    return (image - 115) / 58


def _upsample(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2, mode="bilinear")


class DetectorNetwork(nn.Module):
    """A feature pyramid that outputs `sorter.detection.tensors.MAPS_OUTPUT`."""

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        source = timm.create_model(BACKBONE, pretrained=pretrained)
        with torch.no_grad():
            kernel = source.get_parameter("conv_stem.weight")
            kernel.copy_(kernel.flip(1))  # From RGB to BGR.
        stem = nn.Sequential(source.get_submodule("conv_stem"), source.get_submodule("bn1"))
        self.backbone = nn.ModuleList([stem, *source.get_submodule("blocks").children()][: _STAGE_INDICES[0] + 1])
        lateral_widths = zip(_STAGE_WIDTHS, _PYRAMID_WIDTHS, strict=True)
        self.laterals = nn.ModuleList(_create_conv(*widths, 1) for widths in lateral_widths)
        self.merges = nn.ModuleList(
            nn.Sequential(_create_conv(coarse, coarse, 5, groups=coarse), _create_conv(coarse, fine, 1))
            for coarse, fine in pairwise(_PYRAMID_WIDTHS)
        )
        self.head = nn.Sequential(_create_conv(_PYRAMID_WIDTHS[-1], 24), nn.Conv2d(24, 6, 1))
        nn.init.constant_(self.head.get_parameter("1.bias")[:1], -4)  # Few cells are centres.

    def forward(self, image: Tensor) -> Tensor:
        features, stages = _normalize(image), []
        for stage in self.backbone:
            stages.append(features := stage(features))
        merged, *levels = (lateral(stages[index]) for lateral, index in zip(self.laterals, _STAGE_INDICES, strict=True))
        for merge, level in zip(self.merges, levels, strict=True):
            merged = level + _upsample(merge(merged))
        return self.head(merged)


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(
            nn.Sequential(_create_conv(fine, coarse, stride=2), _create_conv(coarse, coarse))
            for fine, coarse in pairwise(_UNET_WIDTHS)
        )
        self.reductions = nn.ModuleList(_create_conv(coarse, fine, 1) for coarse, fine in pairwise(_UNET_WIDTHS[:0:-1]))
        self.decoder = nn.ModuleList(_create_conv(width, width) for width in _UNET_WIDTHS[-2:0:-1])
        self.head = nn.Sequential(nn.Conv2d(_UNET_WIDTHS[1], 4, 1), nn.PixelShuffle(2))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mask's logits and the encoder's last feature map."""
        features, skips = _normalize(image), []
        for stage in self.encoder:
            skips.append(features := stage(features))
        for reduction, stage, skip in zip(self.reductions, self.decoder, skips[-2::-1], strict=True):
            features = stage(skip + _upsample(reduction(features)))
        return self.head(features)[:, 0], skips[-1]


class SegmenterNetwork(nn.Module):
    """Outputs the logits of `sorter.detection.tensors.MASK_OUTPUT` and `SCORE_OUTPUT`."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet()
        kernel = (CROP_ROWS // 32, CROP_COLUMNS // 32)  # The whole of the encoder's last feature map.
        self.score_head = nn.Sequential(nn.Conv2d(_UNET_WIDTHS[-1], 96, kernel), nn.ReLU(), nn.Conv2d(96, 1, 1))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        mask, features = self.unet(image)
        return mask, self.score_head(features)[:, 0, 0, 0]


class Networks(nn.Module):
    def __init__(self, pretrained: bool = False) -> None:
        """With `pretrained`, the detector's backbone starts from ImageNet weights, which are downloaded."""
        super().__init__()
        self.detector, self.segmenter = DetectorNetwork(pretrained), SegmenterNetwork()
