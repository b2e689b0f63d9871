"""Fit the `known` output of datenet.onnx, replacing any existing one. It needs the `train` extra.

python engines/datenet.py data/dates9/train --mm-per-px 0.146
"""

from pathlib import Path

import click
import numpy as np
import onnx
import torch
from onnx.utils import Extractor

from sorter.classification.metadata import parse_model_metadata
from sorter.classification.preprocessing import compute_measures
from sorter.classification.tensors import CROPS_INPUT, KNOWN_OUTPUT, MEASURES_INPUT
from sorter.cli import options
from sorter.frame import Array
from sorter.inference.cpu import CpuBackend
from sorter.learning.novelty import NoveltyDetector
from sorter.learning.onnx_graph import append_nodes, serialize_classifier
from sorter.learning.training.config import SIZE_EPSILON_MM
from sorter.learning.training.dataset import TrainingDataset
from sorter.learning.training.examples import encode_examples, list_training_photos, read_examples
from sorter.learning.training.geometry import GeometryClassifier
from sorter.learning.training.score_calibration import FALSE_UNKNOWN_RATE
from sorter.learning.training.split import split_block_folds
from sorter.optics.mapping import Optics

MODEL_PATH = Path(__file__).with_suffix(".onnx")
EMBEDDING = "unit_embedding"
FOLD_COUNT = 5

EMBEDDING_NODES = f"""
    embedding = Flatten (channel_means)
    embedding_norm = ReduceL2 <axes = [1]> (embedding)
    positive_norm = Add (embedding_norm, norm_epsilon)
    {EMBEDDING} = Div (embedding, positive_norm)
"""
# Has the sign of `GeometryClassifier.compute_inlier_score`.
SIZE_LIMIT_NODES = f"""
    scaled = Gather <axis = 1> ({MEASURES_INPUT}, scaled_column)
    sizes_mm = Gather <axis = 1> ({MEASURES_INPUT}, size_columns)
    positive_sizes_mm = Add (sizes_mm, size_epsilon_mm)
    log_sizes = Log (positive_sizes_mm)
    lower_margins = Sub (log_sizes, min_log_sizes)
    upper_margins = Sub (max_log_sizes, log_sizes)
    size_margins = Min (lower_margins, upper_margins)
    size_margin = ReduceMin <axes = [1], keepdims = 0> (size_margins)
    margin_offset = Sub (size_margin, one)
    scaled_offset = Mul (scaled, margin_offset)
    scaled_margin = Add (scaled_offset, one)
    inlier_limit = Mul (scaled_margin, size_slope)
"""


def append_embedding(model: onnx.ModelProto) -> None:
    """Add the normalized channel means of all blocks. The dense layer discards what identifies a foreign object."""
    map_names = [node.output[0] for node in model.graph.node if node.op_type == "MaxPool"]
    for index, name in enumerate(map_names):
        model.graph.node.append(onnx.helper.make_node("Cast", [name], [f"maps_{index}"], to=onnx.TensorProto.FLOAT))
        append_nodes(model, f"means_{index} = GlobalAveragePool (maps_{index})")
    mean_names = ", ".join(f"means_{index}" for index in range(len(map_names)))
    append_nodes(model, f"channel_means = Concat <axis = 1> ({mean_names}) {EMBEDDING_NODES}", norm_epsilon=1e-6)


def compute_embeddings(model: onnx.ModelProto, dataset: TrainingDataset, measures: Array) -> Array:
    """Return (clean, augmented) × fruit × features."""
    model.graph.output.append(onnx.ValueInfoProto(name=EMBEDDING))
    network = CpuBackend(model.SerializeToString())
    model.graph.output.pop()
    crops = dataset.build_clean_and_augmented(np.random.default_rng(0))[0].numpy()
    embeddings = network.run({CROPS_INPUT: crops, MEASURES_INPUT: np.tile(measures, (2, 1))})[EMBEDDING]
    return embeddings.reshape(2, len(measures), -1)


def fit_detector(embeddings: Array, labels: Array) -> NoveltyDetector:
    return NoveltyDetector.fit(np.vstack(embeddings), np.tile(labels, 2))


@click.command(help=__doc__)
@click.argument("photo_directory", type=options.DIRECTORY)
@click.option("--mm-per-px", type=float, required=True)
def main(photo_directory: Path, mm_per_px: float) -> None:
    shipped = onnx.load(MODEL_PATH)
    metadata = parse_model_metadata({entry.key: entry.value for entry in shipped.metadata_props}, MODEL_PATH)
    output_names = [output.name for output in shipped.graph.output if output.name != KNOWN_OUTPUT]
    model = Extractor(shipped).extract_model([CROPS_INPUT, MEASURES_INPUT], output_names)
    append_embedding(model)

    examples = read_examples(list_training_photos(photo_directory), Optics.from_scale(mm_per_px))
    _, measurements, labels = encode_examples(examples)
    measures = compute_measures(measurements, metadata.measures)
    embeddings = compute_embeddings(model, TrainingDataset(measurements, labels, metadata.framing, None), measures)
    held_out_scores = [
        fit_detector(embeddings[:, train], labels[train]).compute_relative_scores(embeddings[:, held_out])
        for train, held_out in split_block_folds(labels, FOLD_COUNT)
    ]
    detector = fit_detector(embeddings, labels)
    geometry = GeometryClassifier(torch.from_numpy(measures), torch.from_numpy(labels))
    append_nodes(
        model,
        SIZE_LIMIT_NODES,
        scaled_column=metadata.measures.index("scaled"),
        size_columns=[metadata.measures.index("length_mm"), metadata.measures.index("diameter_mm")],
        size_epsilon_mm=SIZE_EPSILON_MM,
        min_log_sizes=geometry.min_log_sizes.numpy(),
        max_log_sizes=geometry.max_log_sizes.numpy(),
        one=1.0,
        size_slope=5.0,
        inlier_bias=detector.median_score + np.quantile(np.hstack(held_out_scores), 1 - FALSE_UNKNOWN_RATE),
    )
    detector.append_known_output(model, EMBEDDING, "inlier_bias", 1, "inlier_limit")
    MODEL_PATH.write_bytes(serialize_classifier(model, metadata))


if __name__ == "__main__":
    main()
