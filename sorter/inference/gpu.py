"""The TensorRT back end, with pycuda for memory and streams."""

import logging
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from sorter.frame import Array
from sorter.inference.backend import BackendUnavailableError, get_shape_range
from sorter.inference.engine import CachedPlan, build_plan
from sorter.inference.gpu_memory import TensorBuffer
from sorter.inference.verification import BackendVerifier

log = logging.getLogger(__name__)


class GpuBackend:
    """A CUDA context is bound to a thread, so one dedicated thread creates, uses and frees all GPU resources."""

    def __init__(self, model: bytes, verifier: BackendVerifier) -> None:
        try:
            import pycuda.driver as cuda
            import tensorrt as trt
        except (ImportError, OSError) as error:
            raise BackendUnavailableError(f"pycuda and tensorrt must both be installed ({error})") from error

        self._cuda, self._trt = cuda, trt
        self._engine: _Engine | None = None
        self._context: Any = None
        self._executor = ThreadPoolExecutor(1, "gpu")
        try:
            gpu_name = self._executor.submit(self._initialize_gpu).result()
            self.description = f"TensorRT {trt.__version__} on {gpu_name}"
            cache = CachedPlan(model, gpu_name, trt.__version__)
            self._engine = self._run_in_context(lambda: self._load_or_build_engine(model, cache, verifier))
        except (cuda.Error, RuntimeError, TypeError, ValueError) as error:  # TypeError: a constructor returned null.
            raise BackendUnavailableError(f"the GPU could not be set up ({error})") from error
        finally:
            if self._engine is None:
                self.close()

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        if (engine := self._engine) is None:
            raise RuntimeError("The back end is closed")
        return self._run_in_context(lambda: engine.run(inputs))

    def close(self) -> None:
        engine, self._engine = self._engine, None
        try:
            if engine is not None:
                self._run_in_context(engine.close)
        finally:
            if self._context is not None:
                self._executor.submit(self._context.detach).result()
                self._context = None
            self._executor.shutdown()

    def _initialize_gpu(self) -> str:
        # Initialize CUDA first: without a driver, creating a TensorRT object crashes the process.
        self._cuda.init()
        device = self._cuda.Device(0)
        self._context = device.retain_primary_context()  # The one that TensorRT's CUDA runtime uses.
        self._logger = self._trt.Logger(self._trt.Logger.WARNING)  # It must outlive every object that uses it.
        self._shared_memory = bool(device.get_attribute(self._cuda.device_attribute.INTEGRATED))
        major, minor = device.compute_capability()
        return f"{device.name()} (compute {major}.{minor})"

    def _run_in_context[Result](self, task: Callable[[], Result]) -> Result:
        def run_task() -> Result:
            self._context.push()
            try:
                return task()
            except Exception as error:
                traceback.clear_frames(error.__traceback__)  # Free the frames' locals while the context is current.
                raise
            finally:
                self._context.pop()  # pycuda aborts the process if a thread exits with a context pushed.

        return self._executor.submit(run_task).result()

    def _load_or_build_engine(self, model: bytes, cache: CachedPlan, verifier: BackendVerifier) -> "_Engine":
        if plan := cache.read():
            try:
                return self._load_verified_engine(plan, verifier)
            except BackendUnavailableError as reason:
                log.warning("%s is stale: %s", cache.path, reason)
        log.info("Building an engine for %s. This is done once, and can take minutes", self.description)
        plan = build_plan(self._trt, self._logger, model)
        engine = self._load_verified_engine(plan, verifier)
        cache.write(plan)
        return engine

    def _load_verified_engine(self, plan: bytes, verifier: BackendVerifier) -> "_Engine":
        with ExitStack() as cleanup:
            engine = cleanup.enter_context(closing(_Engine(self._cuda, self._trt)))
            engine.load(self._logger, plan, self._shared_memory)
            verifier.check_backend(engine)
            cleanup.pop_all()
        return engine


class _Engine:
    """A loaded engine with its stream and buffers. Every call needs the CUDA context."""

    description = "TensorRT"

    def __init__(self, cuda: Any, trt: Any) -> None:
        self._cuda, self._trt = cuda, trt
        self._buffers: list[TensorBuffer] = []
        self._stream = cuda.Stream()
        self._completion_event = cuda.Event(cuda.event_flags.BLOCKING_SYNC)  # A stream would busy-wait.

    def load(self, logger: Any, plan: bytes, shared_memory: bool) -> None:
        self._runtime = self._trt.Runtime(logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        _check_status(self._engine is not None, "load the engine")
        self._execution_context = self._engine.create_execution_context()
        _check_status(self._execution_context is not None, "allocate memory for the engine")
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        modes = {name: self._engine.get_tensor_mode(name) for name in names}
        self._input_names = [name for name in names if modes[name] == self._trt.TensorIOMode.INPUT]
        self._output_names = [name for name in names if modes[name] == self._trt.TensorIOMode.OUTPUT]
        self._set_shapes({name: get_shape_range(self._engine.get_tensor_shape(name)).max for name in self._input_names})
        self._buffers = [self._bind_buffer(names, shared_memory) for names in (self._input_names, self._output_names)]

    def _bind_buffer(self, names: list[str], shared_memory: bool) -> TensorBuffer:
        tensors = {
            name: (shape, np.dtype(self._trt.nptype(self._engine.get_tensor_dtype(name))))
            for name, shape in self._get_shapes(names).items()
        }
        buffer = TensorBuffer(self._cuda, tensors, shared_memory)
        for name, address in buffer.addresses.items():
            _check_status(self._execution_context.set_tensor_address(name, address), f"bind `{name}`")
        return buffer

    def _set_shapes(self, shapes: dict[str, tuple[int, ...]]) -> None:
        for name, shape in shapes.items():
            _check_status(self._execution_context.set_input_shape(name, shape), f"set `{name}` to the shape {shape}")

    def _get_shapes(self, names: list[str]) -> dict[str, tuple[int, ...]]:
        return {name: tuple(self._execution_context.get_tensor_shape(name)) for name in names}

    def run(self, inputs: dict[str, Array]) -> dict[str, Array]:
        input_buffer, output_buffer = self._buffers
        self._set_shapes({name: inputs[name].shape for name in self._input_names})
        input_buffer.upload(inputs, self._stream)
        _check_status(self._execution_context.execute_async_v3(self._stream.handle), "run the engine")
        outputs = output_buffer.download(self._get_shapes(self._output_names), self._stream)
        self._completion_event.record(self._stream)
        self._completion_event.synchronize()
        return {name: tensor.copy() for name, tensor in outputs.items()}

    def close(self) -> None:
        """Free all resources while the context is current, each before its dependencies."""
        try:
            self._stream.synchronize()
        finally:
            self._execution_context = self._engine = self._runtime = None
            self._buffers = []
            self._completion_event = self._stream = None


def _check_status(succeeded: bool, action: str) -> None:
    """TensorRT reports failure by its return values."""
    if not succeeded:
        raise BackendUnavailableError(f"TensorRT could not {action}")
