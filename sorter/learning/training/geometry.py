"""The geometry criterion: classifies a fruit by the distance of its sizes and shape from each class's mean."""

import torch
from torch import Tensor, nn

from sorter.classification.metadata import MeasureName
from sorter.learning.training.config import SIZE_DEGREES_OF_FREEDOM, SIZE_EPSILON_MM

_SIZE_MEASURES: tuple[MeasureName, ...] = ("length_mm", "diameter_mm", "area_mm2", "perimeter_mm")
GEOMETRY_MEASURES: tuple[MeasureName, ...] = ("scaled", *_SIZE_MEASURES, "eccentricity")

# Relative standard deviations of each measure on a line, which is less precise than a studio.
_INDEPENDENT_ERROR = (0.015, 0.025, 0.02, 0.03, 0.05)
_SCALE_ERROR = (0.02, 0.02, 0.04, 0.02, 0.0)  # Fully correlated: a scale error affects all sizes.

_POOLED_WEIGHT = 40  # In fruit. A class with fewer fruit mostly uses the pooled covariance.
_SIZE_TOLERANCE_FACTOR = 1.4  # A length or diameter this factor outside the training range is unknown.


class GeometryClassifier(nn.Module):
    """Student's t distribution over the logarithms of the measures, one for each class."""

    def __init__(self, measures: Tensor, labels: Tensor) -> None:
        super().__init__()
        groups = [_compute_log_measures(measures[labels == label]).double() for label in range(int(labels.max()) + 1)]
        means = torch.stack([group.mean(0) for group in groups])
        scatters = torch.stack([(group - group.mean(0)).T @ (group - group.mean(0)) for group in groups])
        counts = torch.tensor([len(group) for group in groups])[:, None, None]
        covariances = (scatters + _POOLED_WEIGHT * scatters.sum(0) / counts.sum()) / (counts + _POOLED_WEIGHT)
        scale_error = torch.tensor(_SCALE_ERROR)
        noise = torch.diag(torch.tensor(_INDEPENDENT_ERROR) ** 2) + torch.outer(scale_error, scale_error)
        whitening = torch.linalg.cholesky(covariances + noise).inverse()
        self.whitening = nn.Buffer(whitening.float())
        self.centroids = nn.Buffer(means.float())
        self.log_density = nn.Buffer(whitening.logdet().float())
        self.min_log_sizes = nn.Buffer(_compute_log_measures(measures / _SIZE_TOLERANCE_FACTOR)[:, :2].amin(0))
        self.max_log_sizes = nn.Buffer(_compute_log_measures(measures * _SIZE_TOLERANCE_FACTOR)[:, :2].amax(0))

    def forward(self, measures: Tensor) -> Tensor:
        """Return one logit per class. Without a scale they are all 0."""
        deviations = (_compute_log_measures(measures)[:, None] - self.centroids)[:, :, None] * self.whitening
        whitened = deviations.sum(3)
        distance = (whitened * whitened).sum(2)
        exponent = (SIZE_DEGREES_OF_FREEDOM + len(_INDEPENDENT_ERROR)) / 2
        return measures[:, :1] * (self.log_density - exponent * torch.log(1 + distance / SIZE_DEGREES_OF_FREEDOM))

    def compute_inlier_score(self, measures: Tensor) -> Tensor:
        """Negative for a size outside the range of all classes. Without a scale it is 20."""
        log_sizes = _compute_log_measures(measures)[:, :2]
        margin = torch.minimum(log_sizes - self.min_log_sizes, self.max_log_sizes - log_sizes).amin(1)
        return 20 * (measures[:, 0] * (margin - 1) + 1)


def _compute_log_measures(measures: Tensor) -> Tensor:
    return torch.log(measures[:, 1:] + SIZE_EPSILON_MM)
