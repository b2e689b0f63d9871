"""From scenes to augmented batches on the training device."""

import math
import queue
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from sorter.frame import Array
from sorter.learning.synthesis.layout import MAX_OBJECT_COUNT
from sorter.learning.synthesis.scenes import Scene

SceneSource = Callable[[np.random.Generator], Iterator[Scene]]
"""Takes a random number generator and yields scenes indefinitely."""

_CHUNK_SIZE = 16


class Batch(NamedTuple):
    images: Tensor
    masks: Tensor
    ellipses: Tensor


class _SceneDataset(IterableDataset[tuple[Array, Array, Array]]):
    def __init__(self, source: SceneSource, seed: int) -> None:
        self._source, self._seed = source, seed

    def __iter__(self) -> Iterator[tuple[Array, Array, Array]]:
        worker = get_worker_info()
        for scene in self._source(np.random.default_rng([self._seed, worker.id if worker else 0])):
            ellipses = np.zeros((MAX_OBJECT_COUNT, 5), np.float32)
            ellipses[: len(scene.ellipses)] = np.reshape(scene.ellipses, (-1, 5))[:MAX_OBJECT_COUNT]
            yield scene.image, scene.masks, ellipses


class SceneBuffer:
    """The latest `capacity` scenes. A GPU consumes scenes faster than CPUs render them, so each is drawn repeatedly."""

    def __init__(self, source: SceneSource, seed: int, worker_count: int, capacity: int, device: str) -> None:
        cv2.setNumThreads(1)  # Its thread pool can deadlock a forked worker.
        dataset = _SceneDataset(source, seed)
        loader = DataLoader(dataset, _CHUNK_SIZE, num_workers=worker_count, multiprocessing_context="fork")
        chunks = iter(loader)
        self._queue: queue.Queue[list[Tensor] | Exception] = queue.Queue(4 * worker_count)
        self._queue.put(first_chunk := next(chunks))
        self._capacity = capacity // _CHUNK_SIZE * _CHUNK_SIZE
        self._tensors = [values.new_empty((self._capacity, *values.shape[1:]), device=device) for values in first_chunk]
        self._is_closed = False
        self.scene_count = 0
        self._reader = threading.Thread(target=self._read_chunks, args=(chunks,), daemon=True)
        self._reader.start()

    def sample_batch(self, batch_size: int) -> Batch:
        for _ in range(max(self._queue.qsize(), math.ceil((4 * batch_size - self.scene_count) / _CHUNK_SIZE))):
            if isinstance(chunk := self._queue.get(), Exception):
                raise chunk
            start = self.scene_count % self._capacity
            for tensor, values in zip(self._tensors, chunk, strict=True):
                tensor[start : start + _CHUNK_SIZE] = values
            self.scene_count += _CHUNK_SIZE
        indices = torch.randint(min(self.scene_count, self._capacity), (batch_size,), device=self._tensors[0].device)
        images, masks, ellipses = (tensor[indices] for tensor in self._tensors)
        object_count = int((ellipses[..., 2] > 0).sum(1).max())
        return _augment_batch(images, masks, ellipses[:, : max(object_count, 1)])

    def close(self) -> None:
        self._is_closed = True
        while self._reader.is_alive():
            if not self._queue.empty():
                self._queue.get()
            self._reader.join(0.05)

    def _read_chunks(self, chunks: Iterator[list[Tensor]]) -> None:
        try:
            while not self._is_closed:
                self._queue.put(next(chunks))
        except Exception as error:  # `sample_batch` raises it in the training thread.
            self._queue.put(error)


def _augment_batch(images: Tensor, masks: Tensor, ellipses: Tensor) -> Batch:
    x, y, major, minor, angle = ellipses.unbind(-1)
    planes, last_px = torch.cat([images, masks], -1), images.shape[1] - 1
    flip_x, flip_y, transpose = (torch.rand(3) < 0.5).tolist()
    if flip_x:
        planes, x, angle = planes.flip(2), last_px - x, -angle
    if flip_y:
        planes, y, angle = planes.flip(1), last_px - y, -angle
    if transpose:
        planes, x, y, angle = planes.transpose(1, 2), y, x, math.pi / 2 - angle
    planes = planes.permute(0, 3, 1, 2)
    images = _augment_colors(planes[:, :3] / 255).mul(255).contiguous(memory_format=torch.channels_last)
    return Batch(images, planes[:, 3:], torch.stack([x, y, major, minor, angle], -1))


def _augment_colors(images: Tensor) -> Tensor:
    def sample_normal(sigma: float, channel_count: int = 1) -> Tensor:
        return sigma * torch.randn(len(images), channel_count, 1, 1, device=images.device)

    gray = images.mean(1, keepdim=True)
    images = gray + (images - gray) * sample_normal(0.25).exp() * (sample_normal(1) < 1.4)
    images = images.clamp(1e-4, 1) ** sample_normal(0.2).exp() * (sample_normal(0.2) + sample_normal(0.06, 3)).exp()
    haze = sample_normal(0.14).clamp(0, 0.45)
    return (images * (1 - haze) + 0.6 * haze).clamp(0, 1)
