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


def fill_histogram(histogram: HistogramProto, values: np.ndarray) -> bool:
    """Count the finite values into `histogram`. False if there are none."""
    low, high = float(values.min()), float(values.max())
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = values[np.isfinite(values)]
        return len(finite) > 0 and fill_histogram(histogram, finite)
    if max(-low, high) > _LARGEST:
        return fill_histogram(histogram, values.clip(-_LARGEST, _LARGEST))

    signed = low < 0
    low_key, high_key = _keys(np.array((low, high)), signed).tolist()
    shift = min(_COARSEST_SHIFT, max(0, (high_key - low_key).bit_length() - _BUCKET_BITS))
    first = low_key >> shift
    counts = np.zeros((high_key >> shift) - first + 2, np.intp)
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        counts += np.bincount((_keys(chunk, signed) >> shift) - first, minlength=len(counts))
        wide = chunk.astype(np.float64)
        histogram.sum += wide.sum()
        histogram.sum_squares += np.square(wide, out=wide).sum()

    # A bucket starts at the limit before it, so an empty one stays wherever a full one follows.
    kept = ((counts[:-1] | counts[1:]) != 0).nonzero()[0]
    limits = ((kept[:-1] + (first + 1)) << shift).astype(np.int32)
    limits = _flip_negatives(limits) if signed else limits
    histogram.min, histogram.max, histogram.num = low, high, len(values)
    histogram.bucket_limit.extend([*limits.view(np.float32).tolist(), high])
    histogram.bucket.extend(counts[kept].tolist())
    return True
