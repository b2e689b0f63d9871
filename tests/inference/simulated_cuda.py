"""A fake `pycuda.driver`. As in CUDA, contexts are bound to threads and streams run asynchronously."""

import itertools
import threading
import weakref
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np


@dataclass
class Gpu:
    name: str = "Simulated Orin"
    integrated: bool = False
    copy_count: int = 0
    driver_version: int = 1
    """Engines built with another driver version do not load."""
    faults: set = field(default_factory=set)
    transform_output: object = np.asarray
    """Injects numerical errors into each output."""
    build_count: int = 0
    is_initialized: bool = False
    context_refcount: int = 0
    context_thread_ids: list = field(default_factory=list)
    resource_count: int = 0
    freed_without_context: list = field(default_factory=list)
    memory: dict = field(default_factory=weakref.WeakValueDictionary)
    pinned: dict = field(default_factory=weakref.WeakValueDictionary)
    streams: dict = field(default_factory=dict)

    def is_context_current(self):
        return threading.get_ident() in self.context_thread_ids


gpu = Gpu()
event_flags = SimpleNamespace(BLOCKING_SYNC=1)
host_alloc_flags = SimpleNamespace(DEVICEMAP=2)
device_attribute = SimpleNamespace(INTEGRATED=18)
_addresses = itertools.count(1 << 32, 1 << 32)


class Error(Exception):
    pass


class Resource:
    def __init__(self):
        self._gpu = gpu
        gpu.resource_count += 1
        assert gpu.is_context_current()

    def __del__(self):
        self._gpu.resource_count -= 1
        if not self._gpu.is_context_current():
            self._gpu.freed_without_context.append(type(self).__name__)


def init():
    if "driver" in gpu.faults:
        raise Error("cuInit failed: no CUDA-capable device is detected")
    gpu.is_initialized = True


class Device:
    def __init__(self, index):
        assert gpu.is_initialized

    def name(self):
        return gpu.name

    def compute_capability(self):
        return 8, 7

    def get_attribute(self, attribute):
        return {device_attribute.INTEGRATED: int(gpu.integrated)}[attribute]

    def retain_primary_context(self):
        gpu.context_refcount += 1
        return Context()


class Context:
    def push(self):
        gpu.context_thread_ids.append(threading.get_ident())

    def pop(self):
        gpu.context_thread_ids.remove(threading.get_ident())

    def detach(self):
        gpu.context_refcount -= 1


class Stream(Resource):
    def __init__(self):
        super().__init__()
        self.handle = next(_addresses)
        gpu.streams[self.handle] = []

    def synchronize(self):
        _run_jobs(gpu.streams[self.handle], None)


class Event(Resource):
    def __init__(self, flags):
        super().__init__()

    def record(self, stream):
        self._queue, self._job_count = gpu.streams[stream.handle], len(gpu.streams[stream.handle])

    def synchronize(self):
        _run_jobs(self._queue, self._job_count)


def _run_jobs(queue, count):
    assert gpu.is_context_current()
    for job in queue[:count]:
        job()
    del queue[:count]


class DeviceAllocation(Resource):
    def __init__(self, size):
        super().__init__()
        self._address = next(_addresses)
        self._bytes = gpu.memory[self._address] = np.zeros(size, np.uint8)

    def __int__(self):
        return self._address


def mem_alloc(size):
    if "memory" in gpu.faults and gpu.memory:
        raise Error("cuMemAlloc failed: out of memory")
    return DeviceAllocation(size)


class PagelockedHostAllocation(bytearray):
    address = None

    def get_device_pointer(self):
        assert self.address, "not mapped"
        return self.address


def pagelocked_empty(size, dtype, mem_flags=0):
    allocation, address = PagelockedHostAllocation([77] * size), next(_addresses)
    array = gpu.pinned[address] = np.ndarray(size, dtype, allocation)
    if mem_flags & host_alloc_flags.DEVICEMAP:
        allocation.address, gpu.memory[address] = address, array
    return array


def get_memory_view(address):
    return gpu.memory[address >> 32 << 32][address % (1 << 32) :]


def memcpy_htod_async(dest, src, stream):
    _enqueue_copy(np.ndarray(src.shape, src.dtype, dest._bytes), src, src, stream)


def memcpy_dtoh_async(dest, src, stream):
    _enqueue_copy(dest, np.ndarray(dest.shape, dest.dtype, src._bytes), dest, stream)


def _enqueue_copy(dest, src, host, stream):
    assert gpu.is_context_current()
    assert host.flags.c_contiguous
    assert any(np.shares_memory(host, pinned) for pinned in gpu.pinned.values())
    gpu.copy_count += 1
    gpu.streams[stream.handle].append(lambda: np.copyto(dest, src))
