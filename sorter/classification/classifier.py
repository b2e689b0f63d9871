"""Runs a classification model on measured fruit."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sorter.classification.blemish import find_blemish
from sorter.classification.metadata import ModelMetadata, get_shipped_model_path, parse_model_metadata
from sorter.classification.migration import migrate_backend
from sorter.classification.preprocessing import build_model_inputs
from sorter.classification.synthetic_fruit import generate_synthetic_fruit
from sorter.classification.tensors import KNOWN_OUTPUT, KNOWN_THRESHOLD, PROBABILITIES_OUTPUT, SKIN_OUTPUT
from sorter.errors import InputError
from sorter.frame import Array
from sorter.fruit import FruitMeasurement, Prediction
from sorter.inference.backend import MAX_BATCH_SIZE, BackendName
from sorter.inference.cpu import CpuBackend
from sorter.inference.selection import select_backend
from sorter.inference.verification import BackendVerifier


class Classifier:
    """A model on an inference backend. Any thread may call it, but not two concurrently."""

    def __init__(self, model: Path | None = None, backend: BackendName = "auto") -> None:
        path = model or get_shipped_model_path()
        try:
            graph = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}). Check the model's name.") from error
        cpu, self.metadata, inputs, outputs = _load_on_cpu(graph, path)
        self.classes, self.has_skin_model = self.metadata.class_names, self.metadata.blemish_threshold is not None
        last_input = {name: values[-1:] for name, values in inputs.items()}
        selected = select_backend(graph, backend, BackendVerifier(cpu, [inputs, last_input]), "Classifying")
        self.backend = migrate_backend(selected, outputs.keys())

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *_: object) -> None:
        self.backend.close()

    def classify_fruit(self, measurements: Sequence[FruitMeasurement]) -> list[Prediction]:
        if not measurements:
            return []
        outputs = self.compute_outputs(measurements)
        # Non-finite values become 0, because NaN would pass a `confidence < threshold` check.
        probabilities = np.nan_to_num(outputs[PROBABILITIES_OUTPUT], posinf=0, neginf=0)
        is_known = np.nan_to_num(outputs[KNOWN_OUTPUT], posinf=0) >= KNOWN_THRESHOLD
        skin_logits = outputs[SKIN_OUTPUT] if self.has_skin_model else probabilities[:, :0]
        return list(map(self._build_prediction, measurements, probabilities, is_known.tolist(), skin_logits))

    def _build_prediction(self, fruit: FruitMeasurement, probabilities: Array, known: bool, skin: Array) -> Prediction:
        threshold = self.metadata.blemish_threshold
        blemish = None if threshold is None else find_blemish(skin, fruit, self.metadata.framing, threshold)
        best = self.metadata.classes[probabilities.argmax()]
        by_name = dict(zip(self.classes, probabilities.tolist(), strict=True))
        delta_e = math.dist(fruit.lab_color, best.mean_lab)
        return Prediction(best.name, by_name[best.name], delta_e, known, by_name, blemish=blemish)

    def compute_outputs(self, measurements: Sequence[FruitMeasurement]) -> dict[str, Array]:
        """Return every graph output by name. `measurements` must not be empty."""
        batches = [
            self.backend.run(build_model_inputs(measurements[first : first + MAX_BATCH_SIZE], self.metadata))
            for first in range(0, len(measurements), MAX_BATCH_SIZE)
        ]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _load_on_cpu(graph: bytes, path: Path) -> tuple[CpuBackend, ModelMetadata, dict[str, Array], dict[str, Array]]:
    """Run the model on synthetic inputs, so that an invalid file fails at startup and not at the first fruit."""
    try:
        cpu = CpuBackend(graph)
        metadata = parse_model_metadata(cpu.metadata, path)
        inputs = build_model_inputs(generate_synthetic_fruit(metadata), metadata)
        outputs = cpu.run(inputs)
    except InputError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path}: is not a model that runs ({reason}). Use a file from `sorter train`.") from error
    scores = outputs.get(PROBABILITIES_OUTPUT, np.empty(0))
    if scores.shape != (MAX_BATCH_SIZE, len(metadata.classes)) or not ((scores >= 0) & (scores < 1.001)).all():
        raise InputError(f"{path}: does not output a probability for each of its classes. Train it again.")
    if KNOWN_OUTPUT in outputs and outputs[KNOWN_OUTPUT].shape != (MAX_BATCH_SIZE,):
        raise InputError(f"{path}: output `{KNOWN_OUTPUT}` is not one number per fruit. Train it again.")
    if metadata.blemish_threshold is not None and outputs.get(SKIN_OUTPUT, np.empty(0)).ndim != 3:
        raise InputError(f"{path}: output `{SKIN_OUTPUT}` is not one map per fruit. Teach it again.")
    return cpu, metadata, inputs, outputs
