"""Score calibration. It is fitted on held-out fruit, because a network is overconfident on its training set."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

FALSE_UNKNOWN_RATE = 0.02  # The fraction of held-out fruit that may be reported as unknown.
_MIN_NOVELTY_STD = (0.5, 0.05)  # For each column of `HeldOutOutputs.novelty_scores`.
_REGULARIZATION = 3.0  # Keeps the weights finite when there are few fruit or no errors.


@dataclass(frozen=True)
class HeldOutOutputs:
    color_logits: Tensor
    geometry_logits: Tensor
    novelty_scores: Tensor  # Fruit × (`compute_ood_margin`, novelty score minus its training median).
    labels: Tensor


@dataclass(frozen=True)
class ScoreCalibration:
    """The defaults apply to a training without held-out fruit."""

    color_only_weight: float = 1.0  # The inverse softmax temperature, used without a scale.
    color_weight: float = 1.0
    geometry_weight: float = 0.5  # Below 1, because the network's logits also depend on the shape.
    novelty_weights: tuple[float, ...] = (0.5, 0.0)
    novelty_threshold: float = 0.0

    def fuse_logits(self, color_logits: Tensor, geometry_logits: Tensor, scaled: Tensor) -> Tensor:
        color_weight = self.color_only_weight + scaled * (self.color_weight - self.color_only_weight)
        return color_weight * color_logits + self.geometry_weight * geometry_logits

    def compute_inlier_score(self, novelty_scores: Tensor) -> Tensor:
        """Negative for an unknown object."""
        return self.novelty_threshold - (novelty_scores * torch.tensor(self.novelty_weights)).sum(1)


def fit_score_calibration(held_out: HeldOutOutputs) -> ScoreCalibration:
    default, logits = ScoreCalibration(), [held_out.color_logits, held_out.geometry_logits]
    (color_only_weight,) = _fit_logit_weights(logits[:1], held_out.labels, [default.color_only_weight])
    color, geometry = _fit_logit_weights(logits, held_out.labels, [color_only_weight, default.geometry_weight])

    weights = 1 / held_out.novelty_scores.std(0).maximum(torch.tensor(_MIN_NOVELTY_STD))
    scores = held_out.novelty_scores @ weights
    # A small sample underestimates a high quantile, so the margin grows as the sample shrinks.
    threshold = scores.quantile(1 - FALSE_UNKNOWN_RATE) + 2 / (1 + (len(scores) * FALSE_UNKNOWN_RATE) ** 2)
    return ScoreCalibration(color_only_weight, color, geometry, tuple(weights.tolist()), float(threshold))


def _fit_logit_weights(logits: list[Tensor], labels: Tensor, initial_weights: list[float]) -> list[float]:
    """Return a positive weight for each tensor in `logits`, fitted by logistic regression."""
    stack, prior = torch.stack(logits, 2), torch.tensor(initial_weights)
    log_factors = torch.zeros(len(prior), requires_grad=True)
    optimizer = torch.optim.LBFGS([log_factors], max_iter=50, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        cross_entropy = nn.functional.cross_entropy(stack @ (prior * log_factors.exp()), labels, reduction="sum")
        loss = (cross_entropy + _REGULARIZATION * log_factors.square().sum()) / len(labels)
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    optimizer.step(compute_loss)  # type: ignore[no-untyped-call]
    return (prior * log_factors.exp()).tolist()
