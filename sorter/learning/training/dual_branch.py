"""The default network (`--arch twin`): a fine-tuned branch and a frozen pretrained branch on a shared trunk.

Fine-tuning on a few hundred fruit discards the features that those fruit do not need. The frozen branch retains them,
so the two branches make different errors, and its embedding still separates foreign objects.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sorter.learning.training.network import ClassifierNetwork, ImageNormalizer

_TRUNK_BLOCK_COUNT = 3  # Their feature maps are the largest, so sharing them saves the most time.
_FROZEN_BLOCK_COUNT = 9  # Later blocks are specific to ImageNet's classes.
_DROPOUT = 0.5
_SHRINKAGE = 0.07  # Added to the covariance's diagonal. The features have a variance of about 1.
_DISCRIMINANT_WEIGHT = 0.17  # With this many features, LDA logits are about six times too large.
_BATCH_NORM_EPSILON = 1e-2  # Limits the gain of a channel that is nearly constant in the training set.


class PooledFeatureBlocks(nn.Module):
    """MobileNet blocks that also return the channel means of each block's expansion layer."""

    def __init__(self, blocks: Sequence[Any]) -> None:
        super().__init__()
        self.expansion_layers, self.projection_layers = nn.ModuleList(), nn.ModuleList()
        self.residual_flags = [block.has_skip for block in blocks]
        for block in copy.deepcopy(blocks):
            layers = list(block.children())
            self.expansion_layers.append(nn.Sequential(*layers[: layers.index(block.se)]))
            self.projection_layers.append(nn.Sequential(*layers[layers.index(block.se) :]))

    def forward(self, maps: Tensor) -> tuple[Tensor, list[Tensor]]:
        means = []
        for index, has_residual in enumerate(self.residual_flags):
            expanded = self.expansion_layers[index](maps)
            projected = self.projection_layers[index](expanded)
            maps = maps + projected if has_residual else projected
            means.append(nn.functional.adaptive_avg_pool2d(expanded, 1))
        return maps, means


class DualBranchNetwork(ClassifierNetwork):
    """Adds the logits of the fine-tuned branch and of LDA on the frozen branch, whose embedding it returns."""

    def __init__(self, normalizer: ImageNormalizer, mobilenet: Any, example_input: Tensor, class_count: int) -> None:
        blocks = [block for stage in mobilenet.blocks[:-1] for block in stage]
        super().__init__(normalizer, PooledFeatureBlocks(blocks[_TRUNK_BLOCK_COUNT:]).requires_grad_(), nn.Identity())
        self.stem = nn.Sequential(mobilenet.conv_stem, mobilenet.bn1).requires_grad_(False)
        self.trunk = PooledFeatureBlocks(blocks[:_TRUNK_BLOCK_COUNT]).requires_grad_(False)
        self.frozen_branch = PooledFeatureBlocks(blocks[_TRUNK_BLOCK_COUNT:_FROZEN_BLOCK_COUNT]).requires_grad_(False)

        maps, trunk_means = self.eval()._run_trunk(example_input)
        body_width = _compute_embedding(self.body, maps, trunk_means).shape[1]
        frozen_width = _compute_embedding(self.frozen_branch, maps, trunk_means).shape[1]
        batch_norm = nn.BatchNorm1d(body_width, _BATCH_NORM_EPSILON, affine=False)
        output_layer = nn.Linear(body_width, class_count + 1)
        self.head = nn.Sequential(batch_norm, nn.Dropout(_DROPOUT), output_layer)
        self.discriminant = nn.Linear(frozen_width, class_count).requires_grad_(False)
        for weights in *output_layer.parameters(), *self.discriminant.parameters():
            nn.init.zeros_(weights)
        self.feature_mean: Tensor = nn.Buffer(torch.zeros(frozen_width))
        self.feature_scale: Tensor = nn.Buffer(torch.ones(frozen_width))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        maps, trunk_means = self._run_trunk(inputs)
        logits = self.head(_compute_embedding(self.body, maps, trunk_means))
        if self.training:  # The branches are trained independently.
            return logits, torch.empty(0)
        embedding = (_compute_embedding(self.frozen_branch, maps, trunk_means) - self.feature_mean) * self.feature_scale
        lda_logits = self.discriminant(embedding)
        class_logits = logits[:, :-1] + lda_logits - lda_logits.amax(1, keepdim=True)
        return torch.cat([class_logits, logits[:, -1:]], 1), embedding

    def train(self, mode: bool = True) -> "DualBranchNetwork":
        super().train(mode)
        for frozen_module in self.stem, self.trunk, self.frozen_branch:
            frozen_module.eval()
        return self

    @torch.no_grad()
    def fit_discriminant(self, embeddings: Tensor, labels: Tensor) -> None:
        """Call once, with this network's `embeddings` of several views of each fruit."""
        std = embeddings.std(0)
        self.feature_mean, self.feature_scale = embeddings.mean(0), 1 / (std + 0.1 * std.median() + 1e-6)
        normalized = (embeddings - self.feature_mean) * self.feature_scale
        centroids = torch.stack([normalized[labels == label].mean(0) for label in range(int(labels.max()) + 1)])
        residuals = normalized - centroids[labels]
        covariance = residuals.T @ residuals / len(residuals) + _SHRINKAGE * torch.eye(len(std))
        weights = _DISCRIMINANT_WEIGHT * torch.linalg.solve(covariance, centroids.T).T
        self.discriminant.weight.copy_(weights)
        self.discriminant.bias.copy_(-(weights * centroids).sum(1) / 2)

    def copy_for_export(self) -> "DualBranchNetwork":
        """The copy stays in FP32, because the discriminant would amplify FP16 rounding errors."""
        return copy.deepcopy(self).eval().to(memory_format=torch.contiguous_format)

    def _run_trunk(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.trunk(self.stem(self.preprocessor(inputs)))


def _compute_embedding(branch: nn.Module, maps: Tensor, trunk_means: list[Tensor]) -> Tensor:
    return torch.cat(trunk_means + branch(maps)[1], 1).flatten(1)
