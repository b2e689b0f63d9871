"""Building a TensorRT engine from a model, and caching it on disk."""

import hashlib
import logging
import os
import re
from pathlib import Path
from typing import Any

from sorter.errors import InputError
from sorter.files import write_atomically
from sorter.inference.backend import MAX_BATCH_SIZE, BackendUnavailableError, get_shape_range

log = logging.getLogger(__name__)

_WORKSPACE_BYTES = 512 << 20  # A Jetson's GPU shares its memory with everything else.
_DIGEST_BYTES = hashlib.sha256().digest_size


def build_plan(trt: Any, logger: Any, model: bytes) -> bytes:
    """Return a serialized engine for `get_shape_range`. It is strongly typed, so it uses the model's precision."""
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(model):
        reasons = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendUnavailableError(f"TensorRT cannot read the model: {reasons}")

    profile = builder.create_optimization_profile()
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        profile.set_shape(tensor.name, *get_shape_range(tensor.shape))
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    config.clear_flag(trt.BuilderFlag.TF32)  # Its 10-bit mantissa causes errors that an LDA head amplifies.

    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BackendUnavailableError("TensorRT could not build an engine; see its log")
    return bytes(plan)


class CachedPlan:
    """An engine is valid for one model, GPU and TensorRT version, so all three are in the file's name."""

    def __init__(self, model: bytes, gpu_name: str, tensorrt_version: str) -> None:
        name = f"{hashlib.sha256(model).hexdigest()[:16]}-{gpu_name}-{tensorrt_version}-batch{MAX_BATCH_SIZE}"
        self.path = _get_cache_directory() / (re.sub(r"[^\w.]+", "-", name) + ".engine")

    def read(self) -> bytes | None:
        """Return None if the file is missing or corrupt. TensorRT does not validate a plan, and could crash."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        digest, plan = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return plan if hashlib.sha256(plan).digest() == digest else None

    def write(self, plan: bytes) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(self.path) as temporary_path:
                temporary_path.write_bytes(hashlib.sha256(plan).digest() + plan)
        except (OSError, InputError) as error:
            log.warning("The engine cannot be cached, so every start will build it again: %s", error)


def _get_cache_directory() -> Path:
    if service_directory := os.environ.get("CACHE_DIRECTORY"):  # systemd's CacheDirectory=
        return Path(service_directory.split(":")[0])
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sorter"
