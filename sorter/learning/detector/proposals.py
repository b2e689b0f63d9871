"""The segmenter's training crops, around labeled objects and around the detector's false positives."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sorter.detection.tensors import CROP_COLUMNS, CROP_MARGIN, CROP_ROWS, MAX_CROP_ASPECT, STRIDE_PX
from sorter.learning.detector.batches import Batch
from sorter.learning.detector.losses import compute_squared_distance, encode_targets, get_cell_centers

_REJECTED_IOU, _ACCEPTED_IOU = 0.3, 0.55


class Proposals(NamedTuple):
    ellipses: Tensor
    scene_indices: Tensor
    object_indices: Tensor  # The index of the nearest object in each proposal's scene.


class Crops(NamedTuple):
    images: Tensor
    coverage: Tensor  # The mask of the nearest object.
    scores: Tensor  # From 0 to 1, by the IoU of the proposal and that object's ellipse.


def sample_true_proposals(batch: Batch, count: int) -> Proposals:
    """Objects' own ellipses, with noise. Large objects are preferred, and dense scenes do not dominate."""
    size_px = batch.images.shape[-1]
    weights = batch.ellipses[..., 2] * ((batch.ellipses[..., :2] - size_px / 2).abs() < size_px / 2).all(-1)
    probabilities = (weights / (weights.sum(1, keepdim=True) + 1)).flatten() + 1e-9
    indices = torch.multinomial(probabilities, count, replacement=True)
    x, y, major, minor, angle = batch.ellipses.flatten(0, 1)[indices].unbind(-1)
    noise = torch.randn(5, count, device=x.device) * (0.02 + 0.14 * torch.rand_like(x) ** 3)
    major, minor = major.clamp(min=3), minor.clamp(min=1.5)
    center, axes = [x + noise[0] * minor, y + noise[1] * minor], [major * noise[2].exp(), minor * noise[3].exp()]
    ellipses = torch.stack([*center, *axes, angle + 3 * noise[4] * (minor / major) ** 2], -1)
    return Proposals(ellipses, indices // weights.shape[1], indices % weights.shape[1])


def sample_detected_proposals(batch: Batch, maps: Tensor, count: int) -> Proposals:
    """Sample detections from `maps`, which may be of downscaled images. Confident false positives are preferred."""
    cell_count = maps.shape[-1]
    reduction = batch.images.shape[-1] / (cell_count * STRIDE_PX)
    targets = encode_targets(_scale_ellipses(batch.ellipses, 1 / reduction), cell_count)
    logits = maps[:, :1]
    scores = (logits.sigmoid() * (logits == functional.max_pool2d(logits, 3, 1, 1)))[:, 0]
    cells = torch.multinomial((scores**3 * (1.1 - targets.score) ** 2).flatten() + 1e-12, count)
    scene, row, column = torch.unravel_index(cells, scores.shape)
    _, dx, dy, log_radius, cosine, sine = maps[scene, :, row, column].unbind(-1)
    radius, stretch = STRIDE_PX * log_radius.clamp(-1, 4).exp(), cosine.hypot(sine).clamp(max=2).exp()
    centers_px = get_cell_centers(cell_count, maps.device)[0][0]
    center = [centers_px[column] + dx * radius, centers_px[row] + dy * radius]
    ellipses = torch.stack([*center, radius * stretch, radius / stretch, sine.atan2(cosine) / 2], -1)
    return Proposals(_scale_ellipses(ellipses, reduction), scene, targets.object_index[scene, row, column])


def cut_crops(batch: Batch, proposals: Proposals) -> Crops:
    """Crop each proposal with the same geometry as `sorter.measurement.segmenter`."""
    center_x, center_y, major, minor, angle = proposals.ellipses[:, None, None].unbind(-1)
    columns, rows = (
        CROP_MARGIN * ((torch.arange(count, device=major.device) + 0.5) * 2 / count - 1)
        for count in (CROP_COLUMNS, CROP_ROWS)
    )
    along, across = columns[None] * major, rows[:, None] * minor.maximum(major / MAX_CROP_ASPECT)
    x, y = center_x + along * angle.cos() - across * angle.sin(), center_y + along * angle.sin() + across * angle.cos()
    indices, alpha = batch.masks[proposals.scene_indices].unbind(1)
    masks = (indices == proposals.object_indices[:, None, None] + 1) * (alpha / 255)
    grid = (torch.stack([x, y], -1) + 0.5) * (2 / batch.images.shape[-1]) - 1
    sample_grid = partial(functional.grid_sample, grid=grid, padding_mode="border", align_corners=False)
    images, coverage = sample_grid(batch.images[proposals.scene_indices]), sample_grid(masks[:, None])
    nearest = batch.ellipses[proposals.scene_indices, proposals.object_indices]
    scores = _compute_scores(proposals.ellipses, nearest, x, y)
    return Crops(images.contiguous(memory_format=torch.channels_last), coverage[:, 0], scores)


def _compute_scores(proposed: Tensor, nearest: Tensor, x: Tensor, y: Tensor) -> Tensor:
    is_proposed, is_object = (compute_squared_distance(ellipses, x, y) < 1 for ellipses in (proposed, nearest))
    overlap = (is_proposed & is_object).sum((1, 2)) / is_proposed.sum((1, 2)).clamp(min=1)
    iou = overlap / (1 + nearest[:, 2:4].prod(-1) / proposed[:, 2:4].prod(-1) - overlap).clamp(min=1)
    return ((iou - _REJECTED_IOU) / (_ACCEPTED_IOU - _REJECTED_IOU)).clamp(0, 1)


def _scale_ellipses(ellipses: Tensor, scale: float) -> Tensor:
    return torch.cat([(ellipses[..., :2] + 0.5) * scale - 0.5, ellipses[..., 2:4] * scale, ellipses[..., 4:]], -1)
