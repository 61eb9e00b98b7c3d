"""Where an epoch's numbers wait: a reused block of raw rows, growing columns, and a bounded sample."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Array
from tb_losscurves.accumulate.form import Batch, size
from tb_losscurves.format.record import join

_HOST_BLOCK_BYTES = 1 << 21  # stays in the processor's caches
_DEVICE_BLOCK_BYTES = 1 << 23  # large enough that kernel launches do not matter
_BLOCK_ROWS = 8192
_CHUNKS_TO_MERGE = 64


def block_rows(batch: Batch, rows: int) -> int:
    """How many rows of such a batch fit a block."""
    budget = _HOST_BLOCK_BYTES if isinstance(batch.losses, np.ndarray) else _DEVICE_BLOCK_BYTES
    batch_bytes = sum(size(array) * array.dtype.itemsize for array in batch if array is not None)
    return min(_BLOCK_ROWS, budget * rows // max(batch_bytes, 1))


class Stage:
    """Small batches are copied here and reduced a block at a time, which costs far less than one by one."""

    def __init__(self, like: Batch, capacity: int) -> None:
        self.capacity, self.rows = capacity, 0
        self._buffers: list[Array] = [
            None if array is None else arrays.empty_rows(array, capacity) for array in like
        ]

    def add(self, batch: Sequence[Array], rows: int) -> None:
        start = self.rows
        self.rows = stop = start + rows
        losses, outputs, targets, weights = self._buffers
        losses[start:stop] = batch[0]
        if outputs is not None:
            outputs[start:stop] = batch[1]
        if targets is not None:
            targets[start:stop] = batch[2]
        if weights is not None:
            weights[start:stop] = batch[3]

    def drain(self) -> Batch:
        rows, self.rows = self.rows, 0
        return Batch(*[None if buffer is None else buffer[:rows] for buffer in self._buffers])


class Column:
    """Chunks of one column, merged now and then so that their overhead stays small beside the data."""

    def __init__(self) -> None:
        self.rows = 0
        self._merged: list[Array] = []
        self._recent: list[Array] = []

    def append(self, chunk: Array) -> None:
        self.rows += len(chunk)
        self._recent.append(chunk)
        if len(self._recent) == _CHUNKS_TO_MERGE:
            for (device, _), alike in groupby(self._recent, _placement):
                self._merged.append((join if device is None else torch.cat)(list(alike)))
            self._recent = []

    def to_host(self) -> Any:
        """The whole column, or None if its rows differ in width."""
        if not self._merged and len(self._recent) == 1:
            return arrays.to_host(self._recent[0])
        chunks = [arrays.to_host(chunk) for chunk in self._merged + self._recent]
        return join_if_alike(chunks)


def _placement(chunk: Array) -> tuple:
    return chunk.device if isinstance(chunk, torch.Tensor) else None, getattr(chunk, "shape", ())[1:]


def join_if_alike(chunks: list[Any]) -> Any:
    return join(chunks) if len(chunks) == 1 or len({_placement(chunk) for chunk in chunks}) == 1 else None


class PairSample:
    """An even sample of dense targets and predictions, for the figure. It uses no random numbers."""

    LIMIT = 1 << 18
    _PRIME = 2_654_435_761

    def __init__(self) -> None:
        self.one_in = 1
        self._seen = 0
        self._chunks: list[tuple[Array, Array]] = []

    def add(self, targets: Array, predictions: Array) -> None:
        before, self._seen = self._seen, self._seen + len(targets)
        while self._seen > self.LIMIT * self.one_in:
            self.one_in *= 2
            self._chunks = [self._spread(*chunk, (len(chunk[0]) + 1) // 2) for chunk in self._joined()]
        count = self._seen // self.one_in - before // self.one_in
        self._chunks.append(self._spread(targets, predictions, count))
        if len(self._chunks) > _CHUNKS_TO_MERGE:
            self._chunks = self._joined()

    def to_host(self) -> tuple[np.ndarray, np.ndarray]:
        targets, predictions = zip(*[map(arrays.to_host, chunk) for chunk in self._chunks], strict=True)
        return np.concatenate(targets), np.concatenate(predictions)

    def _joined(self) -> list[tuple[Array, Array]]:
        joined = []
        for _, alike in groupby(self._chunks, lambda chunk: _placement(chunk[0])):
            targets, predictions = zip(*alike, strict=True)
            xp = arrays.namespace(targets[0])
            joined.append((xp.concatenate(targets), xp.concatenate(predictions)))
        return joined

    def _spread(self, targets: Array, predictions: Array, count: int) -> tuple[Array, Array]:
        # A prime step does not fall in with image widths or output counts, as a fixed stride would.
        chosen = (arrays.arange(count, targets) * self._PRIME + self._seen) % max(len(targets), 1)
        return arrays.cast(targets[chosen], "float32"), arrays.cast(predictions[chosen], "float32")
