"""Making one point of each validation, where a tool logs more."""

from typing import NamedTuple

import numpy as np

from tb_losscurves.reading.stretches import stretch_starts

_REGULAR = 0.6  # the share of passes that must have equally many batches
_PAUSE = 5  # times as long as a batch, between two passes


class Split(NamedTuple):
    kept: np.ndarray
    set_aside: np.ndarray


def without_final_rescoring(points: np.ndarray) -> Split:
    """The Trainer and Ultralytics score the best checkpoint again at the last step, which is not where it was."""
    steps = points["step"]
    first_at_end = int(steps.searchsorted(steps[-1]))
    is_only_repeat = first_at_end > 0 and (np.diff(steps[: first_at_end + 1]) > 0).all()
    end = first_at_end + 1 if is_only_repeat else len(points)
    return Split(points[:end], points[end:])


def pass_means(points: np.ndarray, training: np.ndarray) -> np.ndarray | None:
    """Where these are validation batches, each pass's mean at the training step before it. Otherwise None."""
    steps, times = points["step"], points["wall_time"]
    if len(points) < 4 or (len(points) == len(training) and steps[-1] == training["step"][-1]):
        return None
    turns = np.maximum.accumulate(training["wall_time"]).searchsorted(times, "right")
    starts = stretch_starts(turns)
    sizes = np.diff(starts, append=len(points))
    usual = np.bincount(sizes).argmax()
    if len(starts) < 2 or usual < 2 or np.mean(sizes[:-1] == usual) < _REGULAR:
        return None
    # Training that is logged less often than validation also leaves several points between two of its own.
    bounds = np.concatenate([[-1], training["step"], [np.iinfo(np.int64).max]])
    is_in_step = (np.diff(steps) > 0).all() and (
        (bounds[turns] <= steps) & (steps <= bounds[turns + 1])
    ).all()
    waits = np.diff(times)
    if is_in_step and np.median(waits[starts[1:] - 1]) <= _PAUSE * np.median(
        np.delete(waits, starts[1:] - 1)
    ):
        return None
    means = points[starts + sizes - 1]
    means["value"], means["step"] = (
        np.add.reduceat(points["value"], starts) / sizes,
        bounds[turns[starts]].clip(0),
    )
    return means[: -1 if sizes[-1] < usual else None]  # the last pass may be unfinished


def mean_curve(curves: list[np.ndarray]) -> np.ndarray:
    """Of folds or validation sets, point by point. One that stopped early stays at its last value."""
    mean = max(curves, key=len).copy()
    padded = [np.pad(points["value"], (0, len(mean) - len(points)), "edge") for points in curves]
    with np.errstate(invalid="ignore"):
        mean["value"] = np.mean(padded, axis=0)
    return mean
