"""Choosing which points to draw. Extremes are always among them."""

import numpy as np


def spread(count: int, most: int) -> np.ndarray:
    """At most `most` evenly spaced positions out of `count`, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def line_points(values: np.ndarray, most: int) -> np.ndarray:
    """The positions to draw.

    Each stretch keeps its lowest and highest value, and one non-finite value so that the line shows its gap.
    """
    count = len(values)
    if count <= most:
        return np.arange(count)
    width = -(-count // max(most // 2, 1))
    starts = np.arange(0, count, width)
    stretches = np.resize(values, (len(starts), width))
    stretches.ravel()[count:] = values[-1]
    finite = np.isfinite(stretches)
    lowest = np.where(finite, stretches, np.inf).argmin(axis=1)
    highest = np.where(finite, stretches, -np.inf).argmax(axis=1)
    gaps = (starts + finite.argmin(axis=1))[~finite.all(axis=1)]
    return np.unique(
        np.concatenate([[0, count - 1], starts + lowest, starts + highest, gaps]).clip(max=count - 1)
    )


def cloud_points(most: int, *extremes: np.ndarray) -> np.ndarray:
    """Rows for a scatter plot: the same random ones every time, and both ends of each of `extremes`."""
    count = len(extremes[0])
    if count <= most:
        return np.arange(count)
    each = most // (20 * len(extremes))
    rows = [np.random.default_rng(0).choice(count, most - 2 * each * len(extremes), replace=False)]
    for values in extremes:
        finite = np.flatnonzero(np.isfinite(values))
        if len(finite) > 2 * each:
            order = np.argpartition(values[finite], [each, -each])
            finite = finite[np.r_[order[:each], order[-each:]]]
        rows.append(finite)
    return np.unique(np.concatenate(rows))
