"""A fake `tensorrt` module, which computes with ONNX Runtime in the fake GPU's memory.

test_tensorrt.py checks every public name and parameter against NVIDIA's bindings.
"""

import enum
import pickle

import numpy as np
import onnxruntime

from tests.inference import simulated_cuda as _cuda

__version__ = "10.16.0"


class NetworkDefinitionCreationFlag(enum.IntEnum):
    STRONGLY_TYPED = 5  # Its real value differs between versions.


class BuilderFlag(enum.Enum):
    TF32 = 0


class MemoryPoolType(enum.Enum):
    WORKSPACE = 0


class TensorIOMode(enum.Enum):
    INPUT = 1
    OUTPUT = 2


def nptype(trt_type):
    return {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}[trt_type]


def _create_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def _get_declared_shape(tensor):
    return tuple(size if isinstance(size, int) else -1 for size in tensor.shape)


class Logger:
    WARNING = 2

    def __init__(self, min_severity):
        assert _cuda.gpu.is_initialized, "TensorRT crashes without a driver"


class ITensor:
    name = shape = None


class INetworkDefinition:
    num_inputs = 0

    def get_input(self, index):
        tensor = ITensor()
        tensor.name, tensor.shape = self._inputs[index].name, _get_declared_shape(self._inputs[index])
        return tensor


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network._model, self._network._inputs = model, _create_session(model).get_inputs()
        self._network.num_inputs = len(self._network._inputs)
        return True


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        assert all(1 <= low <= optimal <= high for low, optimal, high in zip(min, opt, max, strict=True))
        self._ranges = getattr(self, "_ranges", {}) | {input: (min, max)}


class IBuilderConfig:
    def add_optimization_profile(self, profile):
        self._ranges = profile._ranges

    def clear_flag(self, flag):
        assert flag is BuilderFlag.TF32

    def set_memory_pool_limit(self, pool, pool_size):
        assert pool is MemoryPoolType.WORKSPACE


class Builder(_cuda.Resource):
    def __init__(self, logger):
        super().__init__()

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        _cuda.gpu.build_count += 1
        if "build" in _cuda.gpu.faults:
            return None
        return memoryview(pickle.dumps((_cuda.gpu.driver_version, config._ranges, network._model)))


class Runtime(_cuda.Resource):
    def __init__(self, logger):
        super().__init__()

    def deserialize_cuda_engine(self, serialized_engine):
        driver_version, ranges, model = pickle.loads(serialized_engine)
        return ICudaEngine(_create_session(model), ranges) if driver_version == _cuda.gpu.driver_version else None


class ICudaEngine(_cuda.Resource):
    num_io_tensors = 0

    def __init__(self, *args):
        super().__init__()
        self._session, self._ranges = args
        self._inputs = [tensor.name for tensor in self._session.get_inputs()]
        self._tensors = {tensor.name: tensor for tensor in self._session.get_outputs() + self._session.get_inputs()}
        self.num_io_tensors = len(self._tensors)

    def create_execution_context(self):
        return None if "context" in _cuda.gpu.faults else IExecutionContext(self)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_shape(self, name):
        return _get_declared_shape(self._tensors[name])

    def get_tensor_dtype(self, name):
        return self._tensors[name].type

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT


class IExecutionContext(_cuda.Resource):
    def __init__(self, *args):
        super().__init__()
        (self._engine,), self._addresses, self._shapes = args, {}, {}

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return type(memory) is int and memory % 256 == 0

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        low, high = self._engine._ranges[name]
        return bool((np.less_equal(low, shape) & np.less_equal(shape, high)).all())

    def get_tensor_shape(self, name):
        if name in self._shapes:
            return self._shapes[name]
        dtypes = {input: nptype(self._engine.get_tensor_dtype(input)) for input in self._shapes}
        zeros = {input: np.zeros(shape, dtypes[input]) for input, shape in self._shapes.items()}
        return self._engine._session.run([name], zeros)[0].shape

    def execute_async_v3(self, stream_handle):
        _cuda.gpu.streams[stream_handle].append(self._compute)
        return "execute" not in _cuda.gpu.faults

    def _compute(self):
        inputs = {name: self._get_tensor_view(name, shape) for name, shape in self._shapes.items()}
        for output, values in zip(self._engine._tensors, self._engine._session.run(None, inputs), strict=False):
            self._get_tensor_view(output, values.shape)[:] = _cuda.gpu.transform_output(values)

    def _get_tensor_view(self, name, shape):
        return np.ndarray(
            shape, nptype(self._engine.get_tensor_dtype(name)), _cuda.get_memory_view(self._addresses[name])
        )
