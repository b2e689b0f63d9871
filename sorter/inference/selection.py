"""The choice between TensorRT and ONNX Runtime."""

import logging

from sorter.errors import InputError
from sorter.inference.backend import Backend, BackendName, BackendUnavailableError
from sorter.inference.gpu import GpuBackend
from sorter.inference.verification import BackendVerifier

log = logging.getLogger(__name__)


def select_backend(graph: bytes, name: BackendName, verifier: BackendVerifier, activity: str) -> Backend:
    """Return a verified GPU back end or `verifier.reference`, and log which one does `activity`."""
    backend, reason = verifier.reference, "as asked"
    if name != "onnxruntime":
        try:
            backend, reason = GpuBackend(graph, verifier), "which agrees with ONNX Runtime on the test inputs"
        except BackendUnavailableError as error:
            if name == "tensorrt":
                hint = "Set up the GPU, or choose auto or onnxruntime."
                raise InputError(f"backend: tensorrt cannot run here: {error}. {hint}") from error
            reason = f"not TensorRT: {error}"
    log.info("%s with %s, %s", activity, backend.description, reason)
    return backend
