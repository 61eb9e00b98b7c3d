"""The targets and predictions that a figure shows."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Array

DENSE_LIMIT, SAMPLE_LIMIT = 1 << 18, 1 << 21  # pairs of positions, and of whole samples
_CHUNKS_TO_MERGE = 64
_PRIME = 2_654_435_761

Chunk = tuple[Array, ...]


class Pairs(NamedTuple):
    targets: np.ndarray
    predictions: np.ndarray
    are_classes: bool
    classes: int | None
    are_all: bool
    losses: np.ndarray | None = None


class EvenSample:
    """At most `limit` rows of some columns, spread evenly over all that were added without random numbers."""

    def __init__(self, limit: int) -> None:
        self.one_in, self.is_whole = 1, True
        self._limit, self._seen = limit, 0
        self._chunks: list[Chunk] = []

    def add(self, *columns: Array) -> None:
        before, self._seen = self._seen, self._seen + len(columns[0])
        while self._seen > self._limit * self.one_in:
            self.one_in, self.is_whole = 2 * self.one_in, False
            self._chunks = [spread(chunk, (len(chunk[0]) + 1) // 2, before) for chunk in self._chunks]
        self._chunks.append(spread(columns, self._seen // self.one_in - before // self.one_in, before))
        if len(self._chunks) > _CHUNKS_TO_MERGE:
            alike = groupby(
                self._chunks, lambda chunk: (getattr(chunk[0], "device", None), chunk[0].shape[1:])
            )
            self._chunks = [tuple(map(arrays.concatenate, zip(*chunks, strict=True))) for _, chunks in alike]

    def to_host(self) -> list[np.ndarray] | None:
        """None if there are no rows, or they differ in width."""
        if len({chunk[0].shape[1:] for chunk in self._chunks}) != 1:
            return None
        return [arrays.concatenate(list(map(arrays.to_host, c))) for c in zip(*self._chunks, strict=True)]


def spread(columns: Chunk, count: int, start: int) -> Chunk:
    """Copies of `count` rows."""
    if count == len(columns[0]):
        return tuple(arrays.as_float(column, copy=True) for column in columns)
    # A prime step does not fall in with image widths or output counts, as a fixed stride would.
    chosen = (arrays.arange(count, columns[0]) * _PRIME + start) % len(columns[0])
    return tuple(arrays.as_float(column[chosen]) for column in columns)
