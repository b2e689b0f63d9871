"""Trains the shipped skin network, whose features each lot's model builds on. It needs PyTorch."""

import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from sorter.frame import Array
from sorter.learning.detector.batches import SceneBuffer
from sorter.learning.skin.views import SKIN_BACKGROUND, SKIN_CROP_CONFIG
from sorter.learning.synthesis.camera import apply_camera
from sorter.learning.synthesis.colors import sample_surface_color
from sorter.learning.synthesis.defects import paint_defects
from sorter.learning.synthesis.drawing import blend
from sorter.learning.synthesis.produce import render_produce
from sorter.learning.synthesis.sampling import sample_log_uniform
from sorter.learning.synthesis.scenes import Scene

log = logging.getLogger(__name__)

_SIDE_PX = SKIN_CROP_CONFIG.side_px
_ENCODER_WIDTHS = (16, 32, 48, 64, 96)  # At strides 2 to 32.
_LEARNING_RATE = 6e-3
_DRAWN_FRACTION = 0.35  # The rest are photographed dates.


def _create_conv(input_count: int, output_count: int, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(input_count, output_count, 3, stride, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(output_count), nn.ReLU(inplace=True))


class SkinNetwork(nn.Module):
    """A U-Net from BGR crops to features at stride 4. Its coarsest level sees the whole fruit."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = _create_conv(3, _ENCODER_WIDTHS[0], 2)
        self.encoder = nn.ModuleList(
            _create_conv(fine, coarse, 2) + _create_conv(coarse, coarse) for fine, coarse in pairwise(_ENCODER_WIDTHS)
        )
        self.decoder = nn.ModuleList(_create_conv(*widths) for widths in pairwise(_ENCODER_WIDTHS[:0:-1]))
        self.output = _create_conv(_ENCODER_WIDTHS[1], _ENCODER_WIDTHS[1])
        self.defect_head = nn.Conv2d(_ENCODER_WIDTHS[1], 1, 1)

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the decoder's features, then the encoder's from the finest level to the coarsest."""
        features, levels = self.stem((image - SKIN_BACKGROUND) / 58), []
        for stage in self.encoder:
            levels.append(features := stage(features))
        for stage, level in zip(self.decoder, levels[-2::-1], strict=True):
            features = level + functional.interpolate(stage(features), scale_factor=2, mode="bilinear")
        return [self.output(features), *levels]


def train_skin_network(date_sprites: Sequence[Array], batch_size: int, schedule: Iterable[float]) -> SkinNetwork:
    """Take one step per value of `schedule`, which is the progress from 0 to 1. It uses a GPU if there is one."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    device, worker_count = "cuda" if torch.cuda.is_available() else "cpu", max(1, len(os.sched_getaffinity(0)) - 2)
    source = partial(_generate_scenes, date_sprites)
    with closing(SceneBuffer(source, 0, worker_count, 400 * batch_size, device)) as buffer:
        network = SkinNetwork().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
        for step, progress in enumerate(schedule):
            warmup, decay = min(progress / 0.03, 1), (1 + math.cos(math.pi * progress)) / 2
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * warmup * decay
            images, masks, _ = buffer.sample_batch(batch_size)
            with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
                features = network(images.where(masks[:, :1] > 0, SKIN_BACKGROUND))[0]
            skin, coverage = functional.avg_pool2d(masks / 255, 4).chunk(2, 1)
            logits = network.defect_head(features.float())
            # Weighting by local contrast keeps a small defect from being outweighed by the large ones.
            weights = skin * (1 + 4 * (coverage - functional.avg_pool2d(coverage, 7, 1, 3)).clamp(min=0))
            loss = functional.binary_cross_entropy_with_logits(logits, coverage, weights) / skin.mean()
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            if step % 500 == 0:
                log.info("Step %d, %d scenes: loss %.4f", step, buffer.scene_count, loss.item())
    return network.cpu().eval()


def _generate_scenes(date_sprites: Sequence[Array], rng: Generator) -> Iterator[Scene]:
    """One fruit each. The masks are its skin and its defects."""
    while True:
        if rng.random() < _DRAWN_FRACTION:
            sprite = render_produce(rng, rng, has_marks=False)
        else:
            sprite = date_sprites[int(rng.integers(len(date_sprites)))] * np.float32(1 / 255)
            if rng.random() < 0.2:  # Real skin in the colors of other produce.
                sprite = sprite[..., [*rng.integers(3, size=3), 3]]
        for _ in range(2):  # Drawing a fruit costs as much as the rest.
            yield _render_scene(rng, sprite)


def _render_scene(rng: Generator, sprite: Array) -> Scene:
    x, y, width, height = cv2.boundingRect((sprite[..., 3] > 0.5).view(np.uint8))
    center = (x + width / 2, y + height / 2)
    transform = cv2.getRotationMatrix2D(center, rng.normal(0, 10), rng.uniform(0.88, 1) * _SIDE_PX / max(width, height))
    transform[:, 2] += _SIDE_PX / 2 - np.array(center)
    sprite = cv2.warpAffine(sprite, transform, (_SIDE_PX, _SIDE_PX))
    alpha = np.ascontiguousarray(sprite[..., 3])
    skin = cv2.erode((alpha > 0.5).view(np.uint8), None, iterations=int(rng.integers(3)))  # type: ignore[call-overload]
    image, coverage = paint_defects(rng, cv2.cvtColor(sprite, cv2.COLOR_BGRA2BGR), skin)
    image = blend(image, sample_surface_color(rng), 1 - alpha)
    side_px = min(_SIDE_PX, round(sample_log_uniform(rng, 56, 220)))  # The fruit's length on the sensor.
    recorded = apply_camera(
        rng, cv2.resize(image, (side_px, side_px), interpolation=cv2.INTER_AREA), 0.7, has_text=False
    )
    masks = cv2.merge([255 * skin, cv2.convertScaleAbs(coverage, alpha=255)])
    return Scene(cv2.resize(recorded, (_SIDE_PX, _SIDE_PX)), [], masks)
