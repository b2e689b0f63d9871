"""Trains and calibrates a classifier, and returns its model file."""

import logging
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from typing import Any

import numpy as np
import torch

from sorter.classification.metadata import CropConfig, ModelMetadata
from sorter.classification.preprocessing import compute_measures
from sorter.decision.recipe import MIN_CONFIDENCE
from sorter.errors import InputError
from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.learning.novelty import NoveltyDetector
from sorter.learning.training import split
from sorter.learning.training.backbones import build_network
from sorter.learning.training.config import BACKGROUND_COLORS, TrainingConfig
from sorter.learning.training.dataset import TrainingDataset
from sorter.learning.training.examples import LabeledExample, build_class_metadata, encode_examples
from sorter.learning.training.export import ClassifierGraph, FittedModel, export_onnx_model
from sorter.learning.training.geometry import GEOMETRY_MEASURES, GeometryClassifier
from sorter.learning.training.metrics import compute_classification_metrics, compute_confidence_metrics
from sorter.learning.training.network import compute_ood_margin, normalize_embeddings
from sorter.learning.training.score_calibration import HeldOutOutputs, ScoreCalibration, fit_score_calibration
from sorter.learning.training.training_loop import LearningCurves, fit_network, run_inference

log = logging.getLogger(__name__)

_PROVENANCE_KEYS = {"fold_count": "folds", "balance_classes": "balance", "augmentation_strength": "harshness"}


def train_model(examples: Sequence[LabeledExample], trait: str, config: TrainingConfig) -> bytes:
    """Every class must have a fruit. If all fruit have sizes, the model gets a geometry criterion."""
    names, measurements, labels = encode_examples(examples)
    dataset = _build_dataset(measurements, labels, config)
    counts = ", ".join(f"{count} {name}" for name, count in zip(names, np.bincount(dataset.labels), strict=True))
    log.info("%s: an imbalance rate of %.2f", counts, split.compute_imbalance_rate(dataset.labels))
    calibration, held_out_scores, curves = _calibrate_scores(dataset, names, config)
    log.info("Training %s on all %d fruit", config.arch, len(dataset.measurements))
    fitted = _fit_model(dataset, config, held_out=None)
    graph = ClassifierGraph(fitted, calibration, config.criterion)

    metadata = ModelMetadata(
        trait=trait,
        classes=tuple(build_class_metadata(names, dataset.measurements, dataset.labels)),
        framing=dataset.crop_config,
        measures=GEOMETRY_MEASURES if fitted.geometry else (),
        features=dataset.feature_type,
        provenance={
            **{_PROVENANCE_KEYS.get(name, name): value for name, value in asdict(config).items() if name != "method"},
            "epochs": config.method.epochs,
            "learning_rate": config.method.learning_rate,
            "sorter": version("sorter"),
            "torch": str(torch.__version__),
            "parameters": sum(weights.numel() for weights in graph.network.parameters()),
            "fruit": dict(zip(names, np.bincount(dataset.labels).tolist(), strict=True)),
            "imbalance_rate": round(split.compute_imbalance_rate(dataset.labels), 2),
            "left_out": held_out_scores,
            **dict[str, Any](curves | fitted.curves),
        },
    )
    return export_onnx_model(graph, metadata)


def validate_architecture(config: TrainingConfig) -> None:
    """Raise InputError if the network cannot be built, before any photo is read."""
    if not config.method.feature_type:
        side_px = config.method.side_px
        build_network(config, torch.zeros(1, side_px, side_px, 3, dtype=torch.uint8), class_count=2)


def _build_dataset(measurements: list[FruitMeasurement], labels: Array, config: TrainingConfig) -> TrainingDataset:
    if config.criterion in ("geometry", "higher") and not all(measurement.size for measurement in measurements):
        raise InputError(f"--criterion: {config.criterion} requires every fruit's size. Give --mm-per-px.")
    method, rate = config.method, config.imbalance_rate
    crop_config = CropConfig(side_px=method.side_px, background_rgb=BACKGROUND_COLORS[method.background])
    dataset = TrainingDataset(measurements, labels, crop_config, method.feature_type, config.augmentation_strength)
    return dataset.select_subset(split.undersample_classes(labels, rate)) if rate else dataset


def _fit_model(dataset: TrainingDataset, config: TrainingConfig, held_out: TrainingDataset | None) -> FittedModel:
    if config.method.learner == "network":
        network, curves = fit_network(dataset, config, held_out)
    else:
        from sorter.learning.training.classical import fit_classical_model  # scikit-learn is slow to import.

        network, curves = fit_classical_model(dataset, config), {}
    inputs, labels = dataset.build_clean_and_augmented(np.random.default_rng(config.seed))
    embeddings = normalize_embeddings(run_inference(network, inputs)[1])
    novelty_detector = NoveltyDetector.fit(embeddings.numpy(), labels)
    geometry = None
    if all(measurement.size for measurement in dataset.measurements):
        measures = torch.from_numpy(compute_measures(dataset.measurements, GEOMETRY_MEASURES))
        geometry = GeometryClassifier(measures, torch.from_numpy(dataset.labels))
    return FittedModel(network, novelty_detector, geometry, curves)


def _calibrate_scores(
    dataset: TrainingDataset, names: tuple[str, ...], config: TrainingConfig
) -> tuple[ScoreCalibration, dict[str, Any], LearningCurves]:
    """Return the calibration, the scores of the held-out fruit, and the first fold's learning curves."""
    if not config.fold_count:
        return ScoreCalibration(), {}, {}
    if np.bincount(dataset.labels).min() < (min_count := max(config.fold_count, split.SINGLE_FOLD_BLOCK_COUNT)):
        log.warning("A class has under %d fruit, so none are held out and confidence is not calibrated", min_count)
        return ScoreCalibration(), {}, {}

    fold_config = replace(config, method=replace(config.method, epochs=math.ceil(config.method.epochs / 2)))
    clean: list[HeldOutOutputs] = []
    degraded: list[HeldOutOutputs] = []
    curves: LearningCurves = {}
    splits = split.split_block_folds(dataset.labels, config.fold_count)
    for fold, (train_indices, held_out_indices) in enumerate(splits, 1):
        counts = len(train_indices), len(held_out_indices)
        log.info("Fold %d of %d: training on %d fruit, holding out %d", fold, config.fold_count, *counts)
        held_out = dataset.select_subset(held_out_indices)
        fitted = _fit_model(dataset.select_subset(train_indices), fold_config, held_out if fold == 1 else None)
        curves = fitted.curves | curves
        augmented_inputs = held_out.build_augmented_inputs(held_out.measurements, np.random.default_rng(fold))
        clean.append(_compute_outputs(fitted, held_out, held_out.build_clean_inputs()))
        degraded.append(_compute_outputs(fitted, held_out, augmented_inputs))

    calibration, scores = fit_score_calibration(_concatenate_outputs(clean + degraded)), {}
    for name, outputs in ("clean", clean), ("degraded", degraded):
        scores[name] = _compute_scores(_concatenate_outputs(outputs), calibration, names)
        log.info("Held-out fruit, %s: %.1f%% balanced accuracy", name, 100 * scores[name]["balanced_accuracy"])
    return calibration, scores, curves


def _compute_outputs(fitted: FittedModel, held_out: TrainingDataset, inputs: torch.Tensor) -> HeldOutOutputs:
    logits, embeddings = run_inference(fitted.network, inputs)
    measures = torch.from_numpy(compute_measures(held_out.measurements, GEOMETRY_MEASURES))
    geometry_logits = fitted.geometry(measures) if fitted.geometry else 0 * logits[:, :-1]
    # The OOD margin covers objects like the synthetic OOD samples. The distance needs no OOD example.
    distances = fitted.novelty_detector.compute_relative_scores(normalize_embeddings(embeddings).numpy())
    novelty_scores = torch.stack([compute_ood_margin(logits), torch.from_numpy(distances).float()], 1)
    return HeldOutOutputs(logits[:, :-1], geometry_logits, novelty_scores, torch.from_numpy(held_out.labels))


def _concatenate_outputs(folds: list[HeldOutOutputs]) -> HeldOutOutputs:
    return HeldOutOutputs(*map(torch.cat, zip(*(vars(outputs).values() for outputs in folds), strict=True)))


def _compute_scores(outputs: HeldOutOutputs, calibration: ScoreCalibration, names: Sequence[str]) -> dict[str, Any]:
    """Return the metrics of the fused criterion."""
    logits = calibration.fuse_logits(outputs.color_logits, outputs.geometry_logits, torch.ones(1))
    labels, probabilities = outputs.labels.numpy(), logits.softmax(1).numpy()
    is_known = (calibration.compute_inlier_score(outputs.novelty_scores) >= 0).numpy()
    accuracy = compute_classification_metrics(names, labels, probabilities.argmax(axis=1)).balanced_accuracy
    confidence_metrics = compute_confidence_metrics(labels, probabilities, is_known, MIN_CONFIDENCE)
    return {"fruit": len(labels), "balanced_accuracy": accuracy, **asdict(confidence_metrics)}
