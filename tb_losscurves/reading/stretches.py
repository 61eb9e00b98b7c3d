"""Stretches of equal values in an array."""

import numpy as np


def stretch_starts(values: np.ndarray) -> np.ndarray:
    return np.flatnonzero(np.append(True, values[1:] != values[:-1]))
