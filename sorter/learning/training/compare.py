"""Cross-validates several methods on the same folds, and tests whether their scores differ significantly."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import f_oneway

from sorter.classification.classifier import Classifier
from sorter.errors import InputError
from sorter.learning.training.config import TrainingConfig
from sorter.learning.training.evaluate import evaluate_classifier
from sorter.learning.training.examples import LabeledExample
from sorter.learning.training.split import Splits, split_block_folds
from sorter.learning.training.train import train_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CrossValidationResult:
    """Means over the folds. The field names are JSON keys."""

    arch: str
    balanced_accuracy_per_fold: list[float]
    balanced_accuracy: float
    accuracy: float
    ppv: float
    f_score: float
    parameters: float
    ms_per_image: float
    training_s: float


@dataclass(frozen=True)
class AnovaResult:
    """One-way ANOVA of the folds' balanced accuracies. Both fields are None if no score varies between folds."""

    f: float | None
    p: float | None


@dataclass(frozen=True)
class MethodComparison:
    methods: list[CrossValidationResult]  # By descending balanced accuracy.
    anova: AnovaResult

    def format_text(self) -> str:
        width = max(len("Method"), *(len(result.arch) for result in self.methods)) + 2
        lines = [f"{'Method':{width}}Balanced      ±  Accuracy     PPV  F-score   Parameters  ms/image  Training s"]
        for row in self.methods:
            std = np.std(row.balanced_accuracy_per_fold, ddof=1)
            scores = f"{row.balanced_accuracy:8.1%}{std:7.1%}{row.accuracy:10.1%}{row.ppv:8.1%}{row.f_score:9.1%}"
            costs = f"{row.parameters:13,.0f}{row.ms_per_image:10.2f}{row.training_s:12.0f}"
            lines.append(f"{row.arch:{width}}{scores}{costs}")
        if self.anova.p is None:
            return "\n".join([*lines, "", "ANOVA needs two methods, and scores that vary between folds."])
        conclusion = "the methods differ" if self.anova.p < 0.05 else "chance could explain the differences"
        return "\n".join([*lines, "", f"ANOVA: F = {self.anova.f:.2f}, p = {self.anova.p:.2g}: {conclusion}."])


def compare_methods(
    examples: Sequence[LabeledExample], configs: Sequence[TrainingConfig], fold_count: int
) -> MethodComparison:
    usable = [example for example in examples if example.measurement]
    names, labels, counts = np.unique([example.label for example in usable], return_inverse=True, return_counts=True)
    if counts.min() < fold_count:
        raise InputError(f"--folds: {names[counts.argmin()]} has only {counts.min()} fruit. Reduce it, or add photos.")
    results = [_cross_validate(config, usable, split_block_folds(labels, fold_count)) for config in configs]
    results.sort(key=lambda result: -result.balanced_accuracy)
    return MethodComparison(results, compute_anova([result.balanced_accuracy_per_fold for result in results]))


def compute_anova(groups: Sequence[Sequence[float]]) -> AnovaResult:
    if len(groups) < 2 or not np.ptp(groups, axis=1).any():
        return AnovaResult(None, None)
    f, p = f_oneway(*groups)
    return AnovaResult(float(f), float(p))


def _cross_validate(config: TrainingConfig, examples: list[LabeledExample], splits: Splits) -> CrossValidationResult:
    """Export each fold's model, and evaluate it with the line's inference code."""
    rows = []
    for fold, (train, held_out) in enumerate(splits, 1):
        log.info("%s, fold %d of %d", config.arch, fold, len(splits))
        start_s = time.perf_counter()
        model = train_model([examples[index] for index in train], "class", replace(config, fold_count=0))
        training_s = time.perf_counter() - start_s
        with TemporaryDirectory() as directory:
            (path := Path(directory) / "fold.onnx").write_bytes(model)
            with Classifier(path, "onnxruntime") as classifier:
                evaluation = evaluate_classifier(classifier, [examples[index] for index in held_out])
        scores = evaluation.scores
        costs = classifier.metadata.provenance["parameters"], evaluation.ms_per_image, training_s
        rows.append((scores.balanced_accuracy, scores.accuracy, scores.ppv, scores.f_score, *costs))
    table = np.array(rows, float)
    return CrossValidationResult(config.arch, table[:, 0].tolist(), *table.mean(axis=0).tolist())
