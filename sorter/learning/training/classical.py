"""scikit-learn's support vector machine and random forest, tuned by grid search and converted to tensor operations.

TensorRT does not support ONNX's SVM and tree ensemble operators.
"""

import logging
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import SVC
from torch import Tensor, nn

from sorter.frame import Array
from sorter.learning.training.config import TrainingConfig
from sorter.learning.training.dataset import TrainingDataset
from sorter.learning.training.network import ClassifierNetwork
from sorter.learning.training.split import split_block_folds

log = logging.getLogger(__name__)

_SEARCH_FOLD_COUNT = 3
_OOD_LOGIT = -20.0  # Constant, because these models are not trained on out-of-distribution samples.


def fit_classical_model(dataset: TrainingDataset, config: TrainingConfig) -> ClassifierNetwork:
    inputs, labels = dataset.build_clean_and_augmented(np.random.default_rng(config.seed))
    scaler = FeatureScaler(inputs)
    class_weight = "balanced" if config.balance_classes else None
    grid: dict[str, list[Any]]
    if config.method.learner == "svm":
        learner = OneVsRestClassifier(SVC(C=10, gamma=0.01, class_weight=class_weight))
        grid = {"estimator__C": [3, 30], "estimator__gamma": [0.001, 0.004, 0.016]}
    else:
        learner = RandomForestClassifier(max_depth=14, class_weight=class_weight, random_state=config.seed)
        grid = {"max_features": [7, 20], "min_samples_leaf": [1, 4]}
    features = scaler(inputs).numpy()
    if np.bincount(dataset.labels).min() >= _SEARCH_FOLD_COUNT:
        count = len(dataset.labels)  # A fruit's clean and augmented views stay in the same subset.
        splits = split_block_folds(dataset.labels, _SEARCH_FOLD_COUNT)
        folds = [[np.r_[indices, indices + count] for indices in split] for split in splits]
        search = GridSearchCV(learner, grid, scoring="balanced_accuracy", cv=folds, refit=False).fit(features, labels)
        log.info("The grid search chose %s", search.best_params_)
        learner.set_params(**search.best_params_)
    learner.fit(features, labels)
    head = SvmHead(learner) if config.method.learner == "svm" else RandomForestHead(learner)
    return ClassifierNetwork(scaler, nn.Identity(), head).eval()


class FeatureScaler(nn.Module):
    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.mean, self.std = _to_parameter(features.mean(0).numpy()), _to_parameter(features.std(0).numpy() + 1e-3)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.std


class SvmHead(nn.Module):
    """A one-vs-rest SVM with a Gaussian kernel."""

    def __init__(self, learner: OneVsRestClassifier) -> None:
        super().__init__()
        svms = learner.estimators_
        support_indices, first_indices = np.unique(np.concatenate([svm.support_ for svm in svms]), return_index=True)
        weights = np.zeros((len(support_indices), len(svms)))
        for column, svm in zip(weights.T, svms, strict=True):
            column[np.searchsorted(support_indices, svm.support_)] = svm.dual_coef_[0]
        bias = np.concatenate([svm.intercept_ for svm in svms])
        if len(svms) == 1:  # Binary classification uses one SVM for both classes.
            weights, bias = weights * (-1, 1), bias * (-1, 1)
        self.support_vectors = _to_parameter(np.concatenate([svm.support_vectors_ for svm in svms])[first_indices])
        self.dual_coefficients, self.bias, self.gamma = _to_parameter(weights.T), _to_parameter(bias), svms[0].gamma

    def forward(self, features: Tensor) -> Tensor:
        # Subtract before squaring: the large coefficients nearly cancel, and would amplify rounding errors.
        differences = features[:, None] - self.support_vectors
        kernel = torch.exp(-self.gamma * (differences * differences).sum(2))
        return _append_ood_logit(((kernel[:, None] * self.dual_coefficients).sum(2) + self.bias).log_softmax(1))


class RandomForestHead(nn.Module):
    """All trees' nodes in one table, traversed one level per step. A leaf is its own child."""

    def __init__(self, learner: RandomForestClassifier) -> None:
        super().__init__()
        trees = [estimator.tree_ for estimator in learner.estimators_]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])

        def concatenate_attribute(name: str) -> Array:
            return np.concatenate([getattr(tree, name) for tree in trees])

        def get_child_indices(name: str) -> Array:
            children = concatenate_attribute(name)
            return np.where(children < 0, np.arange(len(children)), children + np.repeat(roots, sizes))

        self.left_children = _to_parameter(get_child_indices("children_left"), torch.int64)
        self.right_children = _to_parameter(get_child_indices("children_right"), torch.int64)
        self.root_indices = _to_parameter(roots, torch.int64)
        self.feature_indices = _to_parameter(concatenate_attribute("feature").clip(0), torch.int64)
        self.thresholds, votes = _to_parameter(concatenate_attribute("threshold")), concatenate_attribute("value")[:, 0]
        self.class_probabilities = _to_parameter(votes / votes.sum(1, keepdims=True))
        self.max_depth = max(1, *(tree.max_depth for tree in trees))

    def forward(self, features: Tensor) -> Tensor:
        nodes = self.root_indices.expand(features.shape[0], -1)
        for _ in range(self.max_depth):
            goes_right = features.gather(1, self.feature_indices[nodes]) > self.thresholds[nodes]
            nodes = torch.where(goes_right, self.right_children[nodes], self.left_children[nodes])
        return _append_ood_logit(torch.log(self.class_probabilities[nodes].mean(1) + 1e-3))


def _append_ood_logit(logits: Tensor) -> Tensor:
    return torch.cat([logits, 0 * logits[:, :1] + _OOD_LOGIT], 1)


def _to_parameter(values: Array, dtype: torch.dtype = torch.float32) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values, dtype=dtype).contiguous(), requires_grad=False)
