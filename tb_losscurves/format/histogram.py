"""Counting losses in bins of equal width on a log scale, for TensorBoard's histograms and for the tab's."""

import math
from collections import Counter
from functools import cache

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto

DECADES = 325  # either side of 1, which is all that a float64 can hold
_LARGEST = float(np.finfo(np.float32).max)


@cache
def log_edges(kind: np.dtype, per_decade: int, decades: int = DECADES) -> np.ndarray:
    """In the losses' own precision, so that a loss of 0.1 lies in the bin that starts at 0.1."""
    powers = np.arange(-decades * per_decade, decades * per_decade + 2) / per_decade
    with np.errstate(over="ignore", under="ignore"):
        return np.maximum((10.0**powers).astype(kind), np.finfo(kind).smallest_subnormal)


def count_in_bins(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The first count is of the values below all edges, and the last of those above."""
    return np.diff(np.concatenate([[0], np.sort(values).searchsorted(edges), [len(values)]]))


_POSITIVE = log_edges(np.dtype(float), per_decade=32, decades=12)
_LIMITS = np.concatenate([-_POSITIVE[::-1], [0], _POSITIVE])


class Histogram:
    """Counts finite values, a share at a time."""

    def __init__(self) -> None:
        self.low, self.high = math.inf, -math.inf
        self._counts: Counter[int] = Counter()
        self._sum = self._sum_of_squares = 0.0

    def __bool__(self) -> bool:
        return bool(self._counts)

    def add(self, values: np.ndarray) -> None:
        if not len(values := values[np.isfinite(values)].clip(-_LARGEST, _LARGEST)):
            return
        self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
        counts = count_in_bins(values, _LIMITS)
        self._counts.update({bucket: int(counts[bucket]) for bucket in counts.nonzero()[0].tolist()})
        self._sum += values.sum(dtype=float)
        self._sum_of_squares += np.square(values, dtype=float).sum()

    def fill(self, proto: HistogramProto) -> None:
        # A bucket starts at the limit before it, so an empty one stays wherever a full one follows.
        kept = sorted({*self._counts, *(bucket - 1 for bucket in self._counts)})[1:]
        proto.min, proto.max, proto.num = self.low, self.high, self._counts.total()
        proto.sum, proto.sum_squares = self._sum, self._sum_of_squares
        proto.bucket_limit.extend([*_LIMITS[kept[:-1]].tolist(), self.high])
        proto.bucket.extend(self._counts[bucket] for bucket in kept)
