"""One metric of one phase over time, and which of its values is best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tb_losscurves.format.monitor import Mode, best_index, resolve_mode
from tb_losscurves.format.tags import BY_STEP
from tb_losscurves.reading.restarts import Resolved


class Point(NamedTuple):
    value: float
    step: int
    epoch: float | None  # None where the log doesn't tell; a fraction only where the log has fractions
    metric: str
    phase: str

    @property
    def place(self) -> str:
        return f"step {self.step}" if self.epoch is None else f"epoch {self.epoch:.6g}"


@dataclass(frozen=True, eq=False)
class Curve:
    """The current points, in the order written. Steps never fall, and may repeat."""

    metric: str
    phase: str  # empty where the tag names none
    tag: str  # as logged, after its sub-folder if it has one
    steps: np.ndarray
    epochs: np.ndarray  # NaN where the log doesn't tell
    values: np.ndarray
    wall_times: np.ndarray
    restarts: np.ndarray  # the steps at which logging began again
    superseded: np.ndarray  # the points that restarts replaced, with fields step, value and wall_time
    every_pass: "Curve | None" = None  # by step, where epochs had several evaluations
    holds: dict[str, float] | None = None  # the terms and factors of a loss that is not the training's
    rank_0_from: int | None = None  # the first step whose point is only rank 0's
    is_ours: bool = False  # a LossLogger worked it out

    @classmethod
    def of(cls, name: tuple[str, str], tag: str, points: Resolved, epochs: np.ndarray) -> "Curve":
        steps, values, wall_times = (
            points.current[column].copy() for column in ("step", "value", "wall_time")
        )
        return cls(*name, tag, steps, epochs, values, wall_times, points.restarts, points.superseded)

    @cached_property
    def counts_epochs(self) -> bool:
        """Whether its steps are epochs, and not training steps."""
        return not (self.is_ours and self.tag.startswith(BY_STEP)) and np.array_equal(self.steps, self.epochs)

    @property
    def has_epochs(self) -> bool:
        return not np.isnan(self.epochs).any()

    @property
    def epoch_axis(self) -> np.ndarray:
        """Points that share an epoch are spread over it, ending at its number, where its validation lies."""
        if (self.epochs[1:] > self.epochs[:-1]).all():
            return self.epochs
        _, first, which, counts = np.unique(
            self.epochs, return_index=True, return_inverse=True, return_counts=True
        )
        if np.median(counts) == 1:
            return self.epochs
        return self.epochs - 1 + (np.arange(len(which)) - first[which] + 1) / counts[which]

    def point(self, index: int) -> Point:
        epoch = float(self.epochs[index])
        known = None if np.isnan(epoch) else int(epoch) if epoch.is_integer() else epoch
        return Point(float(self.values[index]), int(self.steps[index]), known, self.metric, self.phase)

    def best(self, mode: Mode | None = None) -> Point:
        """Over every evaluation, those between the ends of epochs too."""
        curve = self.every_pass or self
        return curve.point(curve.best_index(mode))

    def best_index(self, mode: Mode | None = None) -> int:
        """Among this curve's own points."""
        return best_index(self.values, resolve_mode(self.metric, mode))

    def with_values(self, metric: str, convert: Callable[[np.ndarray], np.ndarray]) -> "Curve":
        every_pass = self.every_pass and self.every_pass.with_values(metric, convert)
        return replace(self, metric=metric, values=convert(self.values), every_pass=every_pass)
