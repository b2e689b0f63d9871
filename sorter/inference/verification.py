"""Verification that a back end reproduces the CPU's outputs, before it is used for sorting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sorter.frame import Array
from sorter.inference.backend import Backend, BackendUnavailableError

OUTPUT_TOLERANCE = 0.02  # Of a probability or a logit: above rounding, and far below the difference between two fruit.


@dataclass(frozen=True)
class BackendVerifier:
    reference: Backend
    test_inputs: Sequence[dict[str, Array]]
    """Two or more batches of different shapes, so that stale output in a buffer is detected."""

    def check_backend(self, backend: Backend) -> None:
        for inputs in self.test_inputs:
            outputs = backend.run(inputs)
            for name, expected in self.reference.run(inputs).items():
                if name not in outputs or outputs[name].shape != expected.shape:
                    raise BackendUnavailableError(f"the engine's `{name}` is missing, or has the wrong shape")
                difference = np.abs(outputs[name] - expected).max()
                if not difference <= OUTPUT_TOLERANCE:  # NaN fails too.
                    message = f"the engine's `{name}` differs from ONNX Runtime's by {difference:.3f}"
                    raise BackendUnavailableError(message)
