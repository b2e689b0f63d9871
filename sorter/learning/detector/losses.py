"""The detector's targets, and the losses of its maps and of the segmenter's masks.

Ellipses are tensors whose last axis holds the fields of `Ellipse`; padding has `major` 0.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from sorter.detection.tensors import STRIDE_PX

_SIGMA_FRACTION = 0.33  # Of a semi-axis.
_MIN_SIGMA_CELLS = 0.6
_MAX_PEAK_DISTANCE = 1.4  # Squared, in sigmas. The nearest cell's score is raised to 1 from up to this far.


class CellTargets(NamedTuple):
    score: Tensor
    regression: Tensor
    weight: Tensor  # The inverse of the object's area, so that all objects have the same total weight.
    object_index: Tensor


def compute_squared_distance(ellipses: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """Return the squared distance from the center in units of the semi-axes, which is 1 on the ellipse."""
    center_x, center_y, major, minor, angle = ellipses[..., None, None, :].unbind(-1)
    dx, dy, cosine, sine = x - center_x, y - center_y, angle.cos(), angle.sin()
    return (dx * (cosine / major) + dy * (sine / major)) ** 2 + (dy * (cosine / minor) - dx * (sine / minor)) ** 2


def get_cell_centers(cell_count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    centers_px = (torch.arange(cell_count, device=device) + 0.5) * STRIDE_PX - 0.5
    return centers_px[None], centers_px[:, None]


def encode_targets(ellipses: Tensor, cell_count: int) -> CellTargets:
    x, y = get_cell_centers(cell_count, ellipses.device)
    gaussians = ellipses.clone()
    gaussians[..., 2:4] = (ellipses[..., 2:4] * _SIGMA_FRACTION).clamp(min=_MIN_SIGMA_CELLS * STRIDE_PX)
    distance = compute_squared_distance(gaussians, x, y)
    peak_distance = distance.amin((2, 3), keepdim=True).clamp(max=_MAX_PEAK_DISTANCE)
    distance, index = (distance - torch.where(ellipses[..., 2, None, None] > 0, peak_distance, -math.inf)).min(1)
    scene_index = torch.arange(len(ellipses), device=ellipses.device)[:, None, None]
    center_x, center_y, major, minor, angle = ellipses[scene_index, index].unbind(-1)
    major, minor = major.clamp(min=0.5), minor.clamp(min=0.5)
    radius, stretch = (major * minor).sqrt(), (major / minor).log() / 2
    offsets = [(center_x - x) / radius, (center_y - y) / radius]
    shape = [(radius / STRIDE_PX).log(), stretch * (2 * angle).cos(), stretch * (2 * angle).sin()]
    score = functional.threshold((-distance / 2).exp(), 0.01, 0)
    weight = STRIDE_PX**2 / gaussians[scene_index, index][..., 2:4].prod(-1)
    return CellTargets(score, torch.stack(offsets + shape, 1), weight, index)


def compute_detector_loss(maps: Tensor, targets: CellTargets) -> Tensor:
    """Quality focal loss on the centres, and L1 on the ellipses."""
    score = targets.score
    object_count = (targets.weight * score).sum((1, 2), keepdim=True) / (2 * math.pi)
    weight = 3 * targets.weight * (object_count + 3).rsqrt()  # Dense scenes would otherwise dominate.
    cross_entropy = functional.binary_cross_entropy_with_logits(maps[:, 0], score, reduction="none")
    focal = cross_entropy * (maps[:, 0].sigmoid() - score) ** 2 * torch.where(score > 0, weight.clamp(min=0.05), 1)
    regression = (maps[:, 1:] - targets.regression).abs().sum(1) * weight * score
    return (4 * focal.sum() + regression.sum()) / ((weight * score).sum() + 1)


def compute_mask_loss(logits: Tensor, coverage: Tensor, weights: Tensor) -> Tensor:
    """`weights` has one entry per crop."""
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, coverage, reduction="none")
    errors = (cross_entropy + (logits.sigmoid() - coverage).abs()).mean((1, 2))
    return 10 * (weights * errors).sum() / weights.sum().clamp(min=1)
