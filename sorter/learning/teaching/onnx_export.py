"""Combines the backbone and a taught head into one model file."""

import numpy as np
import onnx

from sorter.classification.metadata import COLOR_MEASURES, SHAPE_MEASURES, MeasureName, ModelMetadata
from sorter.classification.tensors import MEASURES_INPUT, PROBABILITIES_OUTPUT
from sorter.learning.novelty import TAUGHT_KNOWN_SLOPE
from sorter.learning.onnx_graph import append_nodes, declare_tensor, serialize_classifier
from sorter.learning.teaching.augmented_features import EMBEDDING_OUTPUT
from sorter.learning.teaching.head import MEMBERSHIP_SIZE_WEIGHT, MEMBERSHIP_SLOPE, MIN_CONFIDENCE_LIMIT, ClassifierHead
from sorter.learning.teaching.size_model import SIZE_MEASURES, STUDENT_T_EXPONENT
from sorter.learning.training.config import SIZE_DEGREES_OF_FREEDOM, SIZE_EPSILON_MM

_APPEARANCE_MEASURES = COLOR_MEASURES + SHAPE_MEASURES

_FEATURE_NODES = f"""
    appearance_measures = Gather <axis = 1> ({MEASURES_INPUT}, appearance_columns)
    all_features = Concat <axis = 1> ({EMBEDDING_OUTPUT}, appearance_measures)
    centered = Sub (all_features, feature_mean)
    lda_features = Mul (centered, lda_scale)
"""
# Equivalent to `KernelRidgeClassifier.compute_scores` and the formula of `ClassifierHead`.
_APPEARANCE_NODES = """
    lda_logits = Mul (log_distances, negative_lda_weight)
    ridge_features = Mul (centered, ridge_scale)
    squared_norm = ReduceSumSquare <axes = [1]> (ridge_features)
    center_terms = Gemm <alpha = -2.0> (ridge_features, kernel_centers, kernel_offsets)
    kernel_denominator = Add (squared_norm, center_terms)
    kernel = Reciprocal (kernel_denominator)
    ridge_scores = MatMul (kernel, ridge_coefficients)
    ridge_logits = Mul (ridge_scores, ridge_weight)
    appearance_logits = Add (ridge_logits, lda_logits)
"""
# Equivalent to `SizeModel.compute_logits`.
_SIZE_NODES = f"""
    scaled = Gather <axis = 1> ({MEASURES_INPUT}, scaled_column)
    sizes_mm = Gather <axis = 1> ({MEASURES_INPUT}, size_columns)
    positive_sizes_mm = Add (sizes_mm, size_epsilon_mm)
    log_sizes = Log (positive_sizes_mm)
    size_residuals = Sub (log_sizes, log_size_means)
    size_deviations = Div (size_residuals, log_size_scale)
    size_distances = ReduceSumSquare <axes = [2], keepdims = 0> (size_deviations)
    student_t_base = Add (size_distances, one)
    log_student_t_base = Log (student_t_base)
    size_exponent = Mul (scaled, negative_exponent)
    size_logits = Mul (log_student_t_base, size_exponent)
    weighted_size_logits = Mul (size_logits, size_weight)
    fused_logits = Add (appearance_logits, weighted_size_logits)
    size_scores = Mul (size_logits, membership_size_weight)
    fused_scores = Add (ridge_scores, size_scores)
"""
# Equivalent to the confidence limit of `ClassifierHead.compute_outputs`.
_OUTPUT_NODES = """
    softmax = Softmax ({logits_name})
    membership_score = ReduceMax <axes = [1]> ({scores_name})
    weighted_membership = Mul (membership_score, membership_slope)
    limit_logit = Add (weighted_membership, membership_bias)
    unbounded_limit = Sigmoid (limit_logit)
    confidence_limit = Max (unbounded_limit, min_confidence_limit)
    confidence = ReduceMax <axes = [1]> (softmax)
    limited_confidence = Min (confidence, confidence_limit)
    retained_fraction = Div (limited_confidence, confidence)
    deviations = Sub (softmax, uniform_probability)
    retained_deviations = Mul (deviations, retained_fraction)
    {output_name} = Add (retained_deviations, uniform_probability)
"""


def get_required_measures(head: ClassifierHead) -> tuple[MeasureName, ...]:
    return _APPEARANCE_MEASURES + SIZE_MEASURES if head.size_model else _APPEARANCE_MEASURES


def build_onnx_model(backbone: bytes, head: ClassifierHead, metadata: ModelMetadata) -> bytes:
    model, lda, ridge = onnx.load_from_string(backbone), head.lda, head.kernel_ridge
    model.graph.input.append(declare_tensor(MEASURES_INPUT, len(metadata.measures)))
    del model.graph.output[:]
    model.graph.output.append(declare_tensor(PROBABILITIES_OUTPUT, len(metadata.classes)))
    append_nodes(
        model,
        _FEATURE_NODES,
        appearance_columns=np.arange(len(_APPEARANCE_MEASURES)),
        feature_mean=lda.feature_mean,
        lda_scale=lda.feature_scale,
        inlier_bias=TAUGHT_KNOWN_SLOPE * head.novelty_threshold,
    )
    lda.novelty_detector.append_known_output(model, "lda_features", "inlier_bias", TAUGHT_KNOWN_SLOPE)
    append_nodes(
        model,
        _APPEARANCE_NODES,
        negative_lda_weight=-head.lda_weight,
        ridge_scale=ridge.feature_scale,
        kernel_centers=ridge.kernel_centers,
        kernel_offsets=1 + (ridge.kernel_centers**2).sum(axis=0),
        ridge_coefficients=ridge.coefficients,
        ridge_weight=head.kernel_ridge_weight,
    )
    if head.size_model:
        size_columns = len(_APPEARANCE_MEASURES) + np.arange(len(SIZE_MEASURES))
        append_nodes(
            model,
            _SIZE_NODES,
            scaled_column=size_columns[:1],
            size_columns=size_columns[None, 1:],
            size_epsilon_mm=SIZE_EPSILON_MM,
            log_size_means=head.size_model.log_means,
            log_size_scale=head.size_model.log_std * SIZE_DEGREES_OF_FREEDOM**0.5,
            one=1.0,
            negative_exponent=-STUDENT_T_EXPONENT,
            size_weight=head.size_weight,
            membership_size_weight=MEMBERSHIP_SIZE_WEIGHT,
        )
    logits_name = "fused_logits" if head.size_model else "appearance_logits"
    scores_name = "fused_scores" if head.size_model else "ridge_scores"
    append_nodes(
        model,
        _OUTPUT_NODES.format(logits_name=logits_name, scores_name=scores_name, output_name=PROBABILITIES_OUTPUT),
        membership_slope=float(MEMBERSHIP_SLOPE),
        membership_bias=head.membership_bias,
        min_confidence_limit=MIN_CONFIDENCE_LIMIT,
        uniform_probability=1 / len(metadata.classes),
    )
    return serialize_classifier(model, metadata)
