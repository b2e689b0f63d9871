"""Migrates older model files to the current set of outputs when they are loaded.

The backend is wrapped and the graph is unchanged, so cached TensorRT engines stay valid and a line never imports onnx.
"""

from collections.abc import Collection

import numpy as np

from sorter.classification.tensors import KNOWN_OUTPUT, PROBABILITIES_OUTPUT
from sorter.frame import Array
from sorter.inference.backend import Backend


def migrate_backend(backend: Backend, output_names: Collection[str]) -> Backend:
    """Return a backend that has the KNOWN_OUTPUT. `output_names` are the outputs of `backend`."""
    return backend if KNOWN_OUTPUT in output_names else _AllKnownBackend(backend)


class _AllKnownBackend:
    """Runs a model without a novelty detector, and reports every fruit as known."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.description = backend, backend.description

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        outputs = self._backend.run(inputs)
        return outputs | {KNOWN_OUTPUT: np.ones(len(outputs[PROBABILITIES_OUTPUT]), np.float32)}

    def close(self) -> None:
        self._backend.close()
