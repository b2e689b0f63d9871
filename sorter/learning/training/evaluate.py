"""Evaluates a model on labeled fruit. It does not need PyTorch."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from sorter.classification.classifier import Classifier
from sorter.classification.tensors import CRITERION_OUTPUT_PREFIX, KNOWN_OUTPUT, KNOWN_THRESHOLD, PROBABILITIES_OUTPUT
from sorter.decision.recipe import MIN_CONFIDENCE
from sorter.fruit import FruitMeasurement
from sorter.learning.training import metrics
from sorter.learning.training.examples import LabeledExample

_JSON_KEYS = {
    "confidence_metrics": "sureness",
    "ood_metrics": "strangers",
    "misclassifications": "mistakes",
    "photo_count": "photos",
    "empty_photo_count": "no_fruit",
}


@dataclass(frozen=True)
class Misclassification:
    example: LabeledExample
    predicted_class: str | None  # None if no fruit was detected.
    confidence: float
    is_known: bool

    def to_dict(self) -> dict[str, Any]:
        source = {"photo": str(self.example.photo_path), "label": self.example.label}
        return source | {"given": self.predicted_class, "confidence": self.confidence}


@dataclass(frozen=True)
class OodMetrics:
    """Results on out-of-distribution objects. The field names are JSON keys."""

    things: int  # The number of objects.
    unknown: float  # The fraction reported as unknown.
    sure: float  # The fraction that a line would sort as fruit.


@dataclass(frozen=True)
class EvaluationResult:
    classes: tuple[str, ...]
    scores: metrics.ClassificationMetrics
    criteria: dict[str, metrics.ClassificationMetrics]  # The scores of the model's other criteria.
    top_k: dict[int, float]
    confidence_metrics: metrics.ConfidenceMetrics
    ood_metrics: OodMetrics | None
    misclassifications: tuple[Misclassification, ...]  # By descending confidence.
    photo_count: int
    empty_photo_count: int  # Photos without a detected fruit. They count as errors.
    ms_per_image: float  # Cropping and inference, at batch size 1.
    backend: str

    def to_dict(self) -> dict[str, Any]:
        values = asdict(replace(self, misclassifications=()))
        values["misclassifications"] = [error.to_dict() for error in self.misclassifications]
        values = {_JSON_KEYS.get(name, name): value for name, value in values.items()}
        return values.pop("scores") | values | {"images_per_s": 1000 / self.ms_per_image}

    def format_text(self) -> str:
        width = max(map(len, [*self.classes, *self.criteria, "Criterion"])) + 4
        numbers = "".join(f"{number:5}" for number in range(1, len(self.classes) + 1))
        lines = [f"{'Class':{width}}Photos     PPV     TPR  F-score  Named{numbers}"]
        for number, (name, counts) in enumerate(zip(self.classes, self.scores.confusion, strict=True), 1):
            row = self.scores.per_class.get(name)
            cells = f"{row.photos:6}{row.ppv:8.1%}{row.tpr:8.1%}{row.f_score:9.1%}" if row else f"{0:6}"
            lines.append(f"{f'{number} {name}':{width}}{cells:38}" + "".join(f"{count:5}" for count in counts))
        lines += ["", f"{'Criterion':{width}}Accuracy  Balanced     PPV  F-score"]
        for name, scores in (self.criteria | {"Model": self.scores}).items():
            cells = f"{scores.accuracy:8.1%}{scores.balanced_accuracy:10.1%}{scores.ppv:8.1%}{scores.f_score:9.1%}"
            lines.append(f"{name:{width}}{cells}")
        return "\n".join([*lines, "", *self.format_summary()])

    def format_summary(self) -> list[str]:
        fractions, accuracy = self.confidence_metrics, self.confidence_metrics.right_when_sure
        accuracy_text = "none is sure" if accuracy is None else f"{accuracy:.1%} of the rest are right"
        unsure_text = f"{fractions.unsure:.1%} unsure (confidence under {fractions.min_confidence})"
        lines = [
            ", ".join(f"Top-{k} {fraction:.1%}" for k, fraction in self.top_k.items()) + ".",
            f"{fractions.unknown:.1%} unknown, {unsure_text}; {accuracy_text}.",
            f"{self.photo_count} photos, {self.empty_photo_count} of them with no fruit found (counted as wrong).",
            f"{self.ms_per_image:.2f} ms per image, {1000 / self.ms_per_image:.0f} images/s: {self.backend}.",
        ]
        if ood := self.ood_metrics:
            lines.append(f"Of {ood.things} strangers, {ood.unknown:.1%} are unknown and {ood.sure:.1%} pass for fruit.")
        return lines


def evaluate_classifier(
    classifier: Classifier,
    examples: Sequence[LabeledExample],
    ood_samples: Sequence[FruitMeasurement] = (),
    min_confidence: float = MIN_CONFIDENCE,
) -> EvaluationResult:
    """At least one of `examples` must contain a fruit."""
    measurements = [example.measurement for example in examples if example.measurement]
    cv2.setNumThreads(1)  # As on the line.
    classifier.compute_outputs(measurements[:1])  # Warm-up: the first run allocates memory.
    start_s = time.perf_counter()
    progress = tqdm(measurements, "Classifying", leave=False, disable=None)
    batches = [classifier.compute_outputs([measurement]) for measurement in progress]
    ms_per_image = 1000 * (time.perf_counter() - start_s) / len(measurements)

    true_labels = np.array([classifier.classes.index(example.label) for example in examples])
    has_fruit = np.array([example.measurement is not None for example in examples])

    outputs = {}
    for name, values in batches[0].items():
        outputs[name] = np.zeros((len(examples), *values.shape[1:]))  # An empty photo is unknown, with probability 0.
        outputs[name][has_fruit] = np.nan_to_num(np.concatenate([batch[name] for batch in batches]))
    probabilities, is_known = outputs[PROBABILITIES_OUTPUT], outputs[KNOWN_OUTPUT] >= KNOWN_THRESHOLD

    def compute_scores(output_name: str) -> metrics.ClassificationMetrics:
        predicted_labels = np.where(has_fruit, outputs[output_name].argmax(axis=1), -1)
        return metrics.compute_classification_metrics(classifier.classes, true_labels, predicted_labels)

    errors = []
    for example, row, is_inlier in zip(examples, probabilities, is_known.tolist(), strict=True):
        predicted_class = classifier.classes[row.argmax()] if example.measurement else None
        if predicted_class != example.label:
            errors.append(Misclassification(example, predicted_class, float(row.max()), is_inlier))
    criteria = [name for name in outputs if name.startswith(CRITERION_OUTPUT_PREFIX) and measurements[0].size]
    return EvaluationResult(
        classes=classifier.classes,
        scores=compute_scores(PROBABILITIES_OUTPUT),
        criteria={name.removeprefix(CRITERION_OUTPUT_PREFIX): compute_scores(name) for name in criteria},
        top_k=metrics.compute_top_k_accuracy(true_labels, probabilities),
        confidence_metrics=metrics.compute_confidence_metrics(true_labels, probabilities, is_known, min_confidence),
        ood_metrics=_compute_ood_metrics(classifier, ood_samples, min_confidence) if ood_samples else None,
        misclassifications=tuple(sorted(errors, key=lambda error: -error.confidence)),
        photo_count=len(examples),
        empty_photo_count=len(examples) - len(measurements),
        ms_per_image=ms_per_image,
        backend=classifier.backend.description,
    )


def _compute_ood_metrics(classifier: Classifier, samples: Sequence[FruitMeasurement], threshold: float) -> OodMetrics:
    confidences = [prediction.confidence for prediction in classifier.classify_fruit(samples) if prediction.known]
    count, accepted_count = len(samples), sum(confidence >= threshold for confidence in confidences)
    return OodMetrics(count, (count - len(confidences)) / count, accepted_count / count)
