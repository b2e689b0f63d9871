"""The detector file: a ZIP archive of the detector's and the segmenter's ONNX graphs, and their metadata."""

import json
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np

from sorter.detection import tensors
from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.frame import Array
from sorter.inference.backend import MAX_BATCH_SIZE, BackendName
from sorter.inference.cpu import CpuBackend
from sorter.inference.selection import select_backend
from sorter.inference.verification import BackendVerifier

FORMAT_VERSION = 1
MAX_FILE_BYTES = 100_000_000

_MEMBER_NAMES = ("detector.onnx", "segmenter.onnx", "metadata.json")
_FILE_HINT = "Give a complete file from `sorter adapt-detector`."


def get_shipped_detector_path() -> Path:
    return Path(str(files("sorter.engines") / "detector.zip"))


@dataclass(frozen=True)
class DetectorFile:
    detector_graph: bytes
    segmenter_graph: bytes
    provenance: dict[str, Any]
    """Training metadata. It does not affect any result."""
    label_scale: float = 1.0
    """The size of the labelled boxes that it was adapted on ÷ that of its outlines' boxes. Only evaluation uses it."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
                    raise InputError(f"{path}: unpacks to over {MAX_FILE_BYTES // 10**6} MB. {_FILE_HINT}")
                detector_graph, segmenter_graph, metadata_json = map(archive.read, _MEMBER_NAMES)
            metadata = json.loads(metadata_json)
            version, provenance = metadata["format"], metadata.get("provenance", {})
            label_scale = float(metadata.get("label_scale", 1))
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}). Check the detector's name.") from error
        except InputError:
            raise
        except Exception as error:  # A damaged archive raises the errors of whichever codec it names.
            raise InputError(f"{path}: is not a detector file, or is damaged. {_FILE_HINT}") from error
        if version != FORMAT_VERSION:
            raise InputError(f"{path}: has detector format {version}, expected {FORMAT_VERSION}. Upgrade sorter.")
        return cls(detector_graph, segmenter_graph, provenance, label_scale)

    def write(self, path: Path) -> None:
        metadata = {"format": FORMAT_VERSION, "label_scale": self.label_scale, "provenance": self.provenance}
        contents = (self.detector_graph, self.segmenter_graph, json.dumps(metadata, indent=2).encode())
        with write_atomically(path) as temporary_path, zipfile.ZipFile(temporary_path, "w") as archive:
            for name, content in zip(_MEMBER_NAMES, contents, strict=True):
                archive.writestr(zipfile.ZipInfo(name), content)


class DetectorModel:
    """The detector and segmenter networks on an inference back end. Thread-safe."""

    def __init__(self, path: Path | None = None, backend: BackendName = "auto") -> None:
        path = path or get_shipped_detector_path()
        file = DetectorFile.read(path)
        self.label_scale = file.label_scale
        images = [_create_test_images(1, *shape) for shape in ((64, 32), (96, 160))]
        crop_shape = (tensors.CROP_ROWS, tensors.CROP_COLUMNS)
        crops = [_create_test_images(count, *crop_shape) for count in (1, MAX_BATCH_SIZE)]
        detector_shapes = {tensors.MAPS_OUTPUT: (1, 6, 64 // tensors.STRIDE_PX, 32 // tensors.STRIDE_PX)}
        segmenter_shapes = {tensors.MASK_OUTPUT: (1, *crop_shape), tensors.SCORE_OUTPUT: (1,)}
        detector = _open_on_cpu(path, file.detector_graph, images, detector_shapes)
        segmenter = _open_on_cpu(path, file.segmenter_graph, crops, segmenter_shapes)
        with ExitStack() as stack:
            self.detector = select_backend(file.detector_graph, backend, detector, "Detecting")
            stack.callback(self.detector.close)
            self.segmenter = select_backend(file.segmenter_graph, backend, segmenter, "Segmenting")
            stack.callback(self.segmenter.close)
            self._backends = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._backends.close()


@cache
def load_shipped_detector() -> DetectorModel:
    """Load on the CPU, which needs no closing. For training photos, building GPU engines would take longer."""
    return DetectorModel(backend="onnxruntime")


def _open_on_cpu(
    path: Path, graph: bytes, test_inputs: list[dict[str, Array]], expected_shapes: Mapping[str, tuple[int, ...]]
) -> BackendVerifier:
    """Run the graph once, so that an invalid file is rejected at startup and not at the first frame."""
    try:
        cpu = CpuBackend(graph)
        outputs = cpu.run(test_inputs[0])
    except Exception as error:  # ONNX Runtime's errors have no base class of their own.
        raise InputError(f"{path}: holds a network that does not run. {_FILE_HINT}") from error
    shapes = {name: values.shape for name, values in outputs.items() if np.isfinite(values).all()}
    if shapes != expected_shapes:
        raise InputError(f"{path}: its network's finite outputs are {shapes}, not {expected_shapes}. {_FILE_HINT}")
    return BackendVerifier(cpu, test_inputs)


def _create_test_images(count: int, rows: int, columns: int) -> dict[str, Array]:
    """An ellipse on a plain background, in random colours."""
    rng = np.random.default_rng(count)
    images = np.empty((count, rows, columns, 3), np.uint8)
    for image in images:
        image[:] = rng.integers(256, size=3)
        box = ((columns / 2, rows / 2), (0.7 * columns, 0.6 * rows), 0)
        cv2.ellipse(image, box, rng.integers(256, size=3).tolist(), cv2.FILLED)
    return {tensors.IMAGE_INPUT: images}
