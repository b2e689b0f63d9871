"""The joint training loop of both networks. The segmenter is trained on the detector's false positives."""

import logging
import math
import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sorter.learning.detector import losses
from sorter.learning.detector.batches import Batch, SceneBuffer, SceneSource
from sorter.learning.detector.networks import Networks
from sorter.learning.detector.proposals import Proposals, cut_crops, sample_detected_proposals, sample_true_proposals

log = logging.getLogger(__name__)

_BACKBONE_RATE_FACTOR = 0.2  # Its features come from real photos, which the scenes only imitate.
_SIDES_PX = (128, 160, 192, 256)
_REDUCTIONS = (1, 2, 2, 4, 4)
_WARMUP_FRACTION = 0.03
_LOG_INTERVAL_STEPS = 500


@dataclass(frozen=True)
class TrainingConfig:
    learning_rate: float
    batch_size: int
    buffer_capacity: int
    seed: int = 0
    true_crop_count: int = 2  # Segmenter crops per scene around labeled objects.
    detected_crop_count: int = 1  # Segmenter crops per scene around detections.
    is_adaptation: bool = False  # Freezes the batch norm statistics and the mask network, so outlines do not change.


def train_networks(networks: Networks, source: SceneSource, config: TrainingConfig, schedule: Iterable[float]) -> None:
    """Take one step per value of `schedule`, which is the progress from 0 to 1. It uses a GPU if there is one."""
    torch.manual_seed(config.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    worker_count = max(1, len(os.sched_getaffinity(0)) - 2)
    with closing(SceneBuffer(source, config.seed, worker_count, config.buffer_capacity, device)) as buffer:
        networks.to(device, memory_format=torch.channels_last).train(not config.is_adaptation)  # type: ignore[call-overload]
        networks.segmenter.unet.requires_grad_(not config.is_adaptation)
        torch.backends.cudnn.benchmark = True
        optimizer = _create_optimizer(networks)
        for step, progress in enumerate(schedule):
            rate = config.learning_rate * min(progress / _WARMUP_FRACTION, 1) * (1 + math.cos(math.pi * progress)) / 2
            for group in optimizer.param_groups:
                group["lr"] = rate * group["factor"]
            batch = buffer.sample_batch(config.batch_size)
            detector_loss = _compute_detector_loss(networks, batch)
            terms = torch.stack([detector_loss, *_compute_segmenter_losses(networks, batch, config)])
            optimizer.zero_grad()
            torch.autograd.backward(terms.sum())
            for network in networks.children():
                nn.utils.clip_grad_norm_(network.parameters(), 5)
            optimizer.step()
            if step % _LOG_INTERVAL_STEPS == 0:
                message = "Step %d, %d scenes: detector loss %.3f, score loss %.3f, mask loss %.3f"
                log.info(message, step, buffer.scene_count, *terms.tolist())
    networks.cpu().eval()


def _create_optimizer(networks: Networks) -> torch.optim.Optimizer:
    parameters = [(name, value) for name, value in networks.named_parameters() if value.requires_grad]
    groups = [
        {"params": [value for name, value in parameters if ("backbone" in name) == is_backbone], "factor": factor}
        for is_backbone, factor in ((True, _BACKBONE_RATE_FACTOR), (False, 1))
    ]
    return torch.optim.AdamW(groups, weight_decay=0.02, fused=True)


def _compute_detector_loss(networks: Networks, batch: Batch) -> Tensor:
    """Some batches are cropped: the backbone pools over its whole input, and a pyramid's coarse levels are small."""
    side_px = _sample_value(_SIDES_PX)
    with _use_mixed_precision(batch.images):
        maps = networks.detector(batch.images[..., :side_px, :side_px]).float()
    return losses.compute_detector_loss(maps, losses.encode_targets(batch.ellipses, maps.shape[-1]))


def _compute_segmenter_losses(networks: Networks, batch: Batch, config: TrainingConfig) -> tuple[Tensor, Tensor]:
    was_training = networks.detector.training
    # As on the line, the detector gets a downscaled image and the segmenter the full-resolution one.
    with torch.no_grad(), _use_mixed_precision(batch.images):
        maps = networks.detector.eval()(functional.avg_pool2d(batch.images, _sample_value(_REDUCTIONS))).float()
    networks.detector.train(was_training)
    true_proposals = sample_true_proposals(batch, config.true_crop_count * config.batch_size)
    detected_proposals = sample_detected_proposals(batch, maps, config.detected_crop_count * config.batch_size)
    crops = cut_crops(batch, Proposals(*map(torch.cat, zip(true_proposals, detected_proposals, strict=True))))
    with _use_mixed_precision(batch.images):
        mask_logits, score_logits = networks.segmenter(crops.images)
    mask_loss = losses.compute_mask_loss(mask_logits.float(), crops.coverage, crops.scores * (not config.is_adaptation))
    return 2 * functional.binary_cross_entropy_with_logits(score_logits.float(), crops.scores), mask_loss


def _sample_value(values: tuple[int, ...]) -> int:
    return values[int(torch.randint(len(values), ()))]


def _use_mixed_precision(images: Tensor) -> torch.autocast:
    return torch.autocast(images.device.type, torch.bfloat16, enabled=images.is_cuda)
