"""Where a loss by step leaps above its recent level."""

from typing import NamedTuple

import numpy as np

RECENT, _SURROUNDING = 15, 101  # steps, for the level and for the noise
_DEVIATIONS = 5
_LEAST_RISE = 0.25  # of the level
_LEAST_OF_START = 0.02  # near zero, a loss can double and still be of no interest
_MEDIAN_TO_DEVIATION = 1.4826


class Jumps(NamedTuple):
    places: np.ndarray  # in the curve
    levels: np.ndarray  # what the loss would have been there
    noise: np.ndarray


def find_jumps(values: np.ndarray) -> Jumps:
    """A step that is not finite counts too."""
    from scipy.ndimage import median_filter

    is_finite = np.isfinite(values)
    finite, levels, noise = values[is_finite].astype(float), np.zeros(len(values)), np.zeros(len(values))
    is_jump = ~is_finite
    if len(finite) > RECENT // 2:
        level = median_filter(finite, RECENT, mode="mirror", origin=RECENT // 2)
        level[:RECENT] = [np.median(finite[: max(place, 1)]) for place in range(len(level[:RECENT]))]
        first = np.median(np.abs(finite[:RECENT]))
        changes = np.abs(np.diff(finite, prepend=finite[1])) / np.sqrt(2)
        spread = _MEDIAN_TO_DEVIATION * median_filter(changes, min(_SURROUNDING, len(finite)), mode="mirror")
        least = np.maximum(
            _DEVIATIONS * spread, np.maximum(_LEAST_RISE * np.abs(level), _LEAST_OF_START * first)
        )
        is_jump[is_finite] = finite - level > least
        levels[is_finite], noise[is_finite] = level, spread
        levels = levels[np.maximum.accumulate(np.where(is_finite, np.arange(len(values)), 0))]
    places = np.flatnonzero(is_jump)
    return Jumps(places, levels[places], noise[places])
