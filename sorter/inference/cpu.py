"""The ONNX Runtime back end."""

import numpy as np
import onnxruntime

from sorter.frame import Array

_CHUNK_SIZE = 2  # Larger batches are no faster, and their activation memory is never released.


class CpuBackend:
    description = f"ONNX Runtime {onnxruntime.__version__} on one CPU thread"

    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        # Run on the calling thread. A thread pool would busy-wait on cores that the camera needs.
        options.intra_op_num_threads = 1
        options.log_severity_level = 4  # Errors arrive as exceptions.
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._input_names = [tensor.name for tensor in self._session.get_inputs()]
        self._output_names = [tensor.name for tensor in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        chunks = [
            self._session.run(None, {name: inputs[name][start : start + _CHUNK_SIZE] for name in self._input_names})
            for start in range(0, len(inputs[self._input_names[0]]), _CHUNK_SIZE)
        ]
        return dict(zip(self._output_names, map(np.concatenate, zip(*chunks, strict=True)), strict=True))

    def close(self) -> None:
        """The session holds only memory, which is garbage collected."""
