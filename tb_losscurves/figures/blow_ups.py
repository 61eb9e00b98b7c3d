"""The axis range that leaves out a loss that blew up, which would flatten every other curve.

An offline report has to decide this in the browser, with `blow_ups.js`. A test holds the two to one answer.
"""

from collections.abc import Iterable
from statistics import median_low

import numpy as np

_BLOW_UP = 10  # times the curve's first value
_WILD_START = 1000  # times the usual first value


def range_without_blow_ups(curves: Iterable[np.ndarray]) -> tuple[float, float] | None:
    """None if no curve blew up."""
    lines = [finite for values in curves if len(finite := values[np.isfinite(values)])]
    ends = [(float(values[0]), float(values.max())) for values in lines]
    if not ends or (usual := median_low(start for start, _ in ends)) <= 0:
        return None
    low = min(float(values.min()) for values in lines)
    high = max(
        peak if peak <= _BLOW_UP * max(start, usual) else 2 * start
        for start, peak in ends
        if start <= _WILD_START * usual
    )
    if high <= low or all(peak <= 2 * high for _, peak in ends):
        return None
    return low - 0.05 * (high - low), high + 0.1 * (high - low)
