"""Putting any of a run's curves against steps or against epochs."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.format.journal import Journal

Axis = Literal["epoch", "step"]


class Placed(NamedTuple):
    curve: Curve
    x: np.ndarray


class Timeline:
    """The step at which each of a run's epochs ended. Epoch 3 lies between 2 and 3, where its validation is."""

    def __init__(self, journal: Journal, curves: Iterable[Curve]) -> None:
        self._is_ours = bool(journal)
        self._steps = self._epochs = np.empty(0)
        if trained := [rows for rows in journal.current.values() if journal["trains"][rows].any()]:
            rows = max(trained, key=len)
            steps, epochs = np.maximum.accumulate(journal["step"][rows]), journal["epoch"][rows]
            self._steps = np.append(journal["first_step"][rows[0]] - 1, steps).astype(float)
            self._epochs = np.append(epochs[0] - 1, epochs).astype(float)
        elif counted := [
            curve for curve in curves if curve.has_epochs and not curve.counts_epochs and not journal
        ]:
            longest = max(counted, key=lambda curve: len(curve.steps))
            self._steps, self._epochs = longest.steps.astype(float), np.maximum.accumulate(longest.epoch_axis)

    def positions(self, curve: Curve, axis: Axis) -> np.ndarray | None:
        """None where nothing tells the epochs. Steps that cannot be converted stay as they were logged."""
        is_known = (
            len(self._steps) > 1 and self._steps[-1] > self._steps[0] and self._epochs[-1] > self._epochs[0]
        )
        if curve.counts_epochs:
            converts = axis == "step" and is_known
            return _along(curve.epochs, self._epochs, self._steps).round() if converts else curve.steps
        if axis == "step":
            return curve.steps
        if curve.has_epochs and not (self._is_ours and is_known):
            return curve.epoch_axis
        # A script's own scalar may count something else, such as samples.
        if is_known and (curve.has_epochs or curve.steps[-1] <= 2 * self._steps[-1]):
            return _along(curve.steps, self._steps, self._epochs)
        return None


def _along(values: np.ndarray, known: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Beyond what is known, epochs are taken to go on at their mean length."""
    beyond = values - np.clip(values, known[0], known[-1])
    return np.interp(values, known, theirs) + beyond * (theirs[-1] - theirs[0]) / (known[-1] - known[0])
