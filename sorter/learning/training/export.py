"""Exports the criteria, their fusion and the novelty detector as one ONNX file."""

from dataclasses import dataclass, field

import onnx
import torch
from torch import Tensor, nn

from sorter.classification.metadata import ModelMetadata
from sorter.classification.preprocessing import build_model_inputs
from sorter.classification.synthetic_fruit import generate_synthetic_fruit
from sorter.classification.tensors import (
    CRITERION_OUTPUT_PREFIX,
    CROPS_INPUT,
    FEATURES_INPUT,
    MEASURES_INPUT,
    PROBABILITIES_OUTPUT,
)
from sorter.learning.novelty import NoveltyDetector
from sorter.learning.onnx_graph import serialize_classifier
from sorter.learning.tracing import trace_network
from sorter.learning.training.geometry import GeometryClassifier
from sorter.learning.training.network import ClassifierNetwork, compute_ood_margin, normalize_embeddings
from sorter.learning.training.score_calibration import ScoreCalibration

_KNOWN_SLOPE = 0.25  # Of the `known` output's logit. It is low, so that GPU rounding passes backend verification.
_EMBEDDING, _INLIER_BIAS, _INLIER_LIMIT = "unit_embedding", "inlier_bias", "inlier_limit"


@dataclass(frozen=True)
class FittedModel:
    network: ClassifierNetwork
    novelty_detector: NoveltyDetector
    geometry: GeometryClassifier | None = None
    curves: dict[str, list[float]] = field(default_factory=dict)


class ClassifierGraph(nn.Module):
    """Computes the probabilities, and the input tensors of the novelty detector's ONNX nodes."""

    def __init__(self, model: FittedModel, calibration: ScoreCalibration, criterion: str) -> None:
        super().__init__()
        self.network, self.novelty_detector = model.network.copy_for_export(), model.novelty_detector
        self.geometry_classifier, self.calibration, self.criterion = model.geometry, calibration, criterion

    def forward(self, inputs: Tensor, measures: Tensor) -> dict[str, Tensor]:
        logits, embeddings = self.network(inputs)
        # `ScoreCalibration.compute_inlier_score`, except for the distance term that the appended nodes subtract.
        margin_weight, distance_weight = self.calibration.novelty_weights
        threshold = self.calibration.novelty_threshold + distance_weight * self.novelty_detector.median_score
        inlier_bias = _KNOWN_SLOPE * (threshold - margin_weight * compute_ood_margin(logits))
        outputs = {_EMBEDDING: normalize_embeddings(embeddings), _INLIER_BIAS: inlier_bias}
        color_logits = logits[:, :-1]
        color = (self.calibration.color_only_weight * color_logits).softmax(1)
        if self.geometry_classifier is None:
            return outputs | {PROBABILITIES_OUTPUT: color}
        geometry_logits, scaled = self.geometry_classifier(measures), measures[:, :1]
        geometry = geometry_logits.softmax(1)
        higher = torch.maximum(color, scaled * geometry)
        criteria = {
            "colour": color,
            "geometry": geometry,
            "higher": higher / higher.sum(1, keepdim=True),  # The paper's rule: the more confident criterion decides.
            "fused": self.calibration.fuse_logits(color_logits, geometry_logits, scaled).softmax(1),
        }
        outputs[_INLIER_LIMIT] = _KNOWN_SLOPE * self.geometry_classifier.compute_inlier_score(measures)
        outputs[PROBABILITIES_OUTPUT] = criteria.pop(self.criterion)
        return outputs | {CRITERION_OUTPUT_PREFIX + name: probabilities for name, probabilities in criteria.items()}


def export_onnx_model(graph: ClassifierGraph, metadata: ModelMetadata) -> bytes:
    arrays = build_model_inputs(generate_synthetic_fruit(metadata)[:2], metadata)
    network_input = FEATURES_INPUT if metadata.features else CROPS_INPUT
    example_inputs = (torch.from_numpy(arrays[network_input]), torch.from_numpy(arrays[MEASURES_INPUT]))
    input_names = [network_input, MEASURES_INPUT] if metadata.measures else [network_input]
    dynamic_axes = {name: {0: "fruit"} for name in [*input_names, *graph.eval()(*example_inputs)]}
    model = trace_network(graph, example_inputs, input_names, dynamic_axes)
    _replace_spatial_means(model.graph)
    limit_name = _INLIER_LIMIT if graph.geometry_classifier else None
    score_weight = _KNOWN_SLOPE * graph.calibration.novelty_weights[1]
    graph.novelty_detector.append_known_output(model, _EMBEDDING, _INLIER_BIAS, score_weight, limit_name)
    while model.graph.output[0].name in (_EMBEDDING, _INLIER_BIAS, _INLIER_LIMIT):  # These are now internal tensors.
        del model.graph.output[0]
    return serialize_classifier(model, metadata)


def _replace_spatial_means(graph: onnx.GraphProto) -> None:
    """Use the equivalent GlobalAveragePool, because ONNX Runtime changes the memory layout before a ReduceMean."""
    for node in graph.node:
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type == "ReduceMean" and attributes == {"axes": [2, 3], "keepdims": 1}:
            node.op_type = "GlobalAveragePool"
            del node.attribute[:]
