"""Histograms of losses, counted over the top bits of their float32 form.

Those bits are a logarithmic scale that needs no logarithm, and that has room for zero and negative values.
"""

import math

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto

_LARGEST = float(np.finfo(np.float32).max)
_COARSEST_SHIFT = 20  # eight buckets for each doubling
_BUCKET_BITS = 6  # a narrow distribution still gets 32 to 64 buckets
_CHUNK = 1 << 15  # stays in the processor's cache


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Turn float bits into integers of the same order, or back."""
    return bits ^ ((bits >> 31) & 0x7FFFFFFF)


def _keys(values: np.ndarray, signed: bool) -> np.ndarray:
    bits = np.add(values, 0, dtype=np.float32).view(np.int32)  # adding 0 turns -0.0 into 0.0
    return _flip_negatives(bits) if signed else bits


class Histogram:
    """Counts finite values. Buckets merge as the range grows, so the result does not depend on the order."""

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf
        self._shift = self._first = 0
        self._counts = np.zeros(0, np.intp)
        self._sum = self._sum_of_squares = 0.0

    def __bool__(self) -> bool:
        return len(self._counts) > 0

    def add(self, values: np.ndarray) -> None:
        low, high = float(values.min()), float(values.max())
        if not (math.isfinite(low) and math.isfinite(high)):
            if len(finite := values[np.isfinite(values)]):
                self.add(finite)
            return
        if max(-low, high) > _LARGEST:
            self.add(values.clip(-_LARGEST, _LARGEST))
            return
        self._widen(low, high)
        for start in range(0, len(values), _CHUNK):
            chunk = values[start : start + _CHUNK]
            buckets = (_keys(chunk, low < 0) >> self._shift) - self._first
            self._counts += np.bincount(buckets, minlength=len(self._counts))
            wide = chunk.astype(np.float64)
            self._sum += wide.sum()
            self._sum_of_squares += np.square(wide, out=wide).sum()

    def fill(self, proto: HistogramProto) -> None:
        counts = self._counts
        # A bucket starts at the limit before it, so an empty one stays wherever a full one follows.
        kept = ((counts[:-1] | counts[1:]) != 0).nonzero()[0]
        limits = _flip_negatives(((kept[:-1] + (self._first + 1)) << self._shift).astype(np.int32))
        proto.min, proto.max, proto.num = self.low, self.high, counts.sum()
        proto.sum, proto.sum_squares = self._sum, self._sum_of_squares
        proto.bucket_limit.extend([*limits.view(np.float32).tolist(), self.high])
        proto.bucket.extend(counts[kept].tolist())

    def _widen(self, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)
        low_key, high_key = _keys(np.array((self.low, self.high)), True).tolist()
        shift = min(_COARSEST_SHIFT, max(0, (high_key - low_key).bit_length() - _BUCKET_BITS))
        counts = np.zeros((high_key >> shift) - (low_key >> shift) + 2, np.intp)
        if len(full := self._counts.nonzero()[0]):
            np.add.at(
                counts,
                ((full + self._first) >> (shift - self._shift)) - (low_key >> shift),
                self._counts[full],
            )
        self._shift, self._first, self._counts = shift, low_key >> shift, counts
