"""The interface of an inference back end, and the input shapes that every back end accepts."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from sorter.frame import Array

BackendName = Literal["auto", "tensorrt", "onnxruntime"]

MAX_BATCH_SIZE = 16
MAX_SIDE_PX = 1024

_BATCH_SIZES = (1, 4, MAX_BATCH_SIZE)
_SIDES_PX = (32, 320, MAX_SIDE_PX)


class Backend(Protocol):
    description: str

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """Return every output by name. Inputs that the graph does not declare are ignored."""

    def close(self) -> None: ...


class BackendUnavailableError(Exception):
    """A back end cannot run here. The message gives the reason."""


class ShapeRange(NamedTuple):
    min: tuple[int, ...]
    optimal: tuple[int, ...]
    max: tuple[int, ...]


def get_shape_range(shape: Sequence[int]) -> ShapeRange:
    """A dynamic axis, declared as -1, is the batch if it is the first, and otherwise an image's side."""
    sizes = [(size,) * 3 if size >= 0 else _SIDES_PX if axis else _BATCH_SIZES for axis, size in enumerate(shape)]
    return ShapeRange(*zip(*sizes, strict=True))
