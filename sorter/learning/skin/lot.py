"""Teaches the model of a lot from its mostly sound fruit: what is sound skin, and what is no such fruit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from sorter.classification.blemish import label_regions
from sorter.classification.metadata import ModelMetadata
from sorter.classification.tensors import PROBABILITIES_OUTPUT, SKIN_OUTPUT
from sorter.frame import Array
from sorter.fruit import FruitMeasurement
from sorter.inference.cpu import CpuBackend
from sorter.learning.novelty import TAUGHT_KNOWN_SLOPE
from sorter.learning.onnx_graph import append_nodes, declare_tensor, serialize_classifier
from sorter.learning.skin.foreign_objects import ForeignObjectModel, exclude_samples, find_foreign_samples
from sorter.learning.skin.pixel_classifier import PixelClassifier
from sorter.learning.skin.views import (
    COLOR_CHANNELS,
    GENERIC_LOGIT_CHANNEL,
    SKIN_EMBEDDING_OUTPUT,
    SKIN_FEATURES_OUTPUT,
    SkinViews,
    embed_foreign_objects,
    extract_skin_views,
)
from sorter.learning.training.split import split_block_folds

_FOLD_COUNT = 3
_SOUND_PERCENTILE = 95  # Of the held-out samples' evidence. It is the blemish threshold.
_MAX_SOUND_EVIDENCE = 0.005  # A sample with more has a plain defect, and must not raise the threshold.
_MAX_TRAINING_EVIDENCE = 0.05  # Above that of a stem end, which must be learnt as sound.
_MAX_DEFECTIVE_FRACTION = 0.2  # Of the samples. A more common mark is taken to be normal for the lot.

_HEAD_NODES = f"""
    hidden_sums = Conv ({SKIN_FEATURES_OUTPUT}, hidden_weights, hidden_bias)
    hidden = Relu (hidden_sums)
    logit_maps = Conv (hidden, output_weights, output_bias)
    {SKIN_OUTPUT} = Squeeze (logit_maps, channel_axis)
    scaled_embedding = Mul ({SKIN_EMBEDDING_OUTPUT}, embedding_scale)
    fruit_logits = Gemm (scaled_embedding, fruit_weights, fruit_bias)
    fruit_logit = Squeeze (fruit_logits, channel_axis)
    {PROBABILITIES_OUTPUT} = Softmax (fruit_logits)
"""


@dataclass(frozen=True)
class LotModel:
    pixel_classifier: PixelClassifier
    blemish_threshold: float
    embedding_scale: Array
    foreign_object_model: ForeignObjectModel
    novelty_threshold: float
    is_blemished: Array  # For each sample, by the fold that held it out.
    is_foreign: Array


def fit_lot_model(graph: bytes, measurements: Sequence[FruitMeasurement]) -> LotModel:
    """`graph` is skin.onnx. Both thresholds come from samples that the model was not fitted on."""
    network, rng = CpuBackend(graph), np.random.default_rng(0)
    samples = extract_skin_views(network, measurements, rng)
    folds = split_block_folds(np.zeros(len(measurements), int), _FOLD_COUNT)
    embeddings = np.stack([views.embeddings for views in samples])
    embedding_std = embeddings.std(axis=(0, 1))
    scale = 1 / (embedding_std + 0.1 * np.median(embedding_std) + 1e-6)
    embeddings, foreign_embeddings = embeddings * scale, embed_foreign_objects(network, measurements, rng) * scale
    is_foreign, novelty_threshold = find_foreign_samples(embeddings, foreign_embeddings, folds)
    foreign_object_model = ForeignObjectModel.fit(embeddings[~is_foreign], foreign_embeddings)

    is_excluded = is_foreign | _find_plain_defects(samples)  # Training on them would teach their defects as sound.
    classifiers, evidence = [], np.zeros(len(samples))
    for train, held_out in folds:
        features, coverage = _gather_pixels(samples, exclude_samples(train, is_excluded))
        classifiers.append(classifier := PixelClassifier.fit(features, coverage, rng))
        for index in held_out:
            logits = classifier.compute_logits(samples[index].feature_map)
            evidence[index] = label_regions(logits, samples[index].mask)[1].max()
    sound_indices = exclude_samples(np.arange(len(samples)), is_foreign | (evidence > _MAX_SOUND_EVIDENCE))
    threshold = float(np.percentile(evidence[sound_indices], _SOUND_PERCENTILE))
    features, coverage = _gather_pixels(samples, sound_indices)
    classifier = PixelClassifier.average(classifiers).add_bounds(features[coverage == 0], COLOR_CHANNELS)
    is_blemished = evidence > threshold
    return LotModel(classifier, threshold, scale, foreign_object_model, novelty_threshold, is_blemished, is_foreign)


def _gather_pixels(samples: Sequence[SkinViews], indices: Array) -> tuple[Array, Array]:
    features = np.concatenate([samples[index].pixel_features for index in indices])
    return features, np.concatenate([samples[index].pixel_coverage for index in indices])


def _find_plain_defects(samples: Sequence[SkinViews]) -> Array:
    """Use the generic logits, because a fold's classifier has learnt any defect that recurs in its samples."""
    regions = (label_regions(views.feature_map[..., GENERIC_LOGIT_CHANNEL], views.mask) for views in samples)
    evidence = np.array([region_evidence.max() for _, region_evidence in regions])
    return evidence > max(_MAX_TRAINING_EVIDENCE, np.quantile(evidence, 1 - _MAX_DEFECTIVE_FRACTION))


def build_lot_graph(graph: bytes, lot: LotModel, metadata: ModelMetadata) -> bytes:
    model, classifier, foreign = onnx.load_from_string(graph), lot.pixel_classifier, lot.foreign_object_model
    map_shape = (metadata.framing.side_px // 4,) * 2
    del model.graph.output[:]
    model.graph.output.extend([declare_tensor(PROBABILITIES_OUTPUT, 1), declare_tensor(SKIN_OUTPUT, *map_shape)])
    append_nodes(
        model,
        _HEAD_NODES,
        hidden_weights=classifier.hidden_weights.T[..., None, None],
        hidden_bias=classifier.hidden_bias,
        output_weights=classifier.output_weights[None, :, None, None],
        output_bias=classifier.output_bias,
        channel_axis=[1],
        embedding_scale=lot.embedding_scale,
        fruit_weights=foreign.fruit_weights[:, None],
        fruit_bias=[foreign.fruit_bias],
        inlier_bias=TAUGHT_KNOWN_SLOPE * lot.novelty_threshold,
    )
    foreign.novelty_detector.append_known_output(
        model, "scaled_embedding", "inlier_bias", TAUGHT_KNOWN_SLOPE, "fruit_logit"
    )
    return serialize_classifier(model, metadata)
