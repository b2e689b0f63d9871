"""One buffer for all inputs, or all outputs, of an engine, so that a batch needs one copy in each direction."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from sorter.frame import Array

_ALIGNMENT_BYTES = 256  # TensorRT requires this for every tensor's address.


class TensorBuffer:
    """With `shared` memory, as on a Jetson, the GPU accesses the host buffer directly and nothing is copied."""

    def __init__(self, cuda: Any, tensors: Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]], shared: bool) -> None:
        """`tensors` maps each name to (maximum shape, dtype)."""
        capacities = {name: math.prod(shape) * dtype.itemsize for name, (shape, dtype) in tensors.items()}
        self._dtypes = {name: dtype for name, (_, dtype) in tensors.items()}
        self._offsets, size = {}, 0
        for name in sorted(tensors, key=capacities.__getitem__):  # The largest last: its unused end is not copied.
            self._offsets[name] = size
            size += _ALIGNMENT_BYTES * math.ceil(capacities[name] / _ALIGNMENT_BYTES)
        self._cuda = cuda
        # Only pinned memory can be mapped, or copied asynchronously.
        self._host = cuda.pagelocked_empty(size, np.uint8, mem_flags=cuda.host_alloc_flags.DEVICEMAP if shared else 0)
        self._device = None if shared else cuda.mem_alloc(size)
        base = int(self._host.base.get_device_pointer() if self._device is None else self._device)
        self.addresses = {name: base + offset for name, offset in self._offsets.items()}

    def upload(self, values: Mapping[str, Array], stream: Any) -> None:
        tensors = self._get_tensors({name: values[name].shape for name in self.addresses})
        for name, tensor in tensors.items():
            tensor[...] = values[name]
        if self._device is not None:
            self._cuda.memcpy_htod_async(self._device, self._get_used_bytes(tensors), stream)

    def download(self, shapes: Mapping[str, tuple[int, ...]], stream: Any) -> dict[str, Array]:
        """Return views of the buffer, which hold the values once `stream` has run."""
        tensors = self._get_tensors(shapes)
        if self._device is not None:
            self._cuda.memcpy_dtoh_async(self._get_used_bytes(tensors), self._device, stream)
        return tensors

    def _get_tensors(self, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
        return {
            name: np.ndarray(shape, self._dtypes[name], self._host, self._offsets[name])
            for name, shape in shapes.items()
        }

    def _get_used_bytes(self, tensors: Mapping[str, Array]) -> Array:
        return self._host[: max(self._offsets[name] + tensor.nbytes for name, tensor in tensors.items())]
