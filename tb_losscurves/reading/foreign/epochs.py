"""The epoch of each point, wherever the log tells it, and NaN elsewhere."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tb_losscurves.format.spellings import EPOCH, TEST, TRAIN, VAL, phase_role, words
from tb_losscurves.reading.stretches import stretch_starts

_LONGEST_VALIDATION_GAP = 5
_MOST_INFERRED_EPOCHS = 10_000


class Series(NamedTuple):
    tag: str
    phase: str
    points: np.ndarray


def epochs_beside_journal(points: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """For a user's scalar in a LossLogger run. `ended` has a point for every ended epoch."""
    steps = points["step"]
    if not len(ended) or steps[0] < ended["step"].min() - 1 or steps[-1] > ended["step"].max() + 1:
        return _unknown(points)
    # A step that counts batches moves on several times between two ends of an epoch.
    ends_before = np.searchsorted(np.sort(ended["wall_time"]), points["wall_time"][stretch_starts(steps)])
    if np.bincount(ends_before, minlength=len(ended))[: len(ended)].max() > 2:
        return _unknown(points)
    return steps.astype(float)


def epochs_of_other_tools(series: Sequence[Series], counter: np.ndarray | None) -> list[np.ndarray]:
    """`counter` holds every point of the run's `epoch` tag, if it has one."""
    if counter is not None:
        # Where a step was logged twice, the later one stands.
        steps, latest = np.unique(counter["step"][::-1], return_index=True)
        epochs = counter["value"][::-1][latest]
        return [
            _by_counter(one.points, steps, np.where(np.isfinite(epochs), epochs, np.nan)) for one in series
        ]

    clocks = [one.points for one in series if steps_are_epochs(one) and not _comes_in_bursts(one, series)]
    if not clocks:
        return [_unknown(one.points) for one in series]
    clock = max(clocks, key=lambda points: points["step"][-1])
    return [_by_clock(one, clock) for one in series]


def _unknown(points: np.ndarray) -> np.ndarray:
    return np.full(len(points), np.nan)


def _by_counter(points: np.ndarray, steps: np.ndarray, epochs: np.ndarray) -> np.ndarray:
    following = np.minimum(np.searchsorted(steps, points["step"]), len(steps) - 1)
    spans_the_same_steps = steps[-1] / 2 <= points["step"][-1] <= 2.0 * steps[-1]
    if spans_the_same_steps or (steps[following] == points["step"]).all():
        return epochs[following]
    return _unknown(points)


def steps_are_epochs(series: Series) -> bool:
    """Validation at every step or every few means that steps are epochs. So does Keras's `epoch_` prefix."""
    steps = series.points["step"]
    says_epoch = EPOCH in words(series.tag)
    if not says_epoch and (phase_role(series.phase) not in (VAL, TEST) or steps[-1] > _MOST_INFERRED_EPOCHS):
        return False
    distinct = steps[stretch_starts(steps)]
    if len(distinct) == 1:
        return says_epoch and distinct[0] <= 1
    gaps = distinct[1:] - distinct[:-1]
    return gaps.max() <= _LONGEST_VALIDATION_GAP or (says_epoch and gaps.min() == 1)


def _comes_in_bursts(one: Series, series: Sequence[Series]) -> bool:
    """Whether several steps pass with no training between them, as when validation batches are counted."""
    steps, wall_times = one.points["step"], one.points["wall_time"]
    batches = [
        other.points for other in series if other.phase == TRAIN and other.points["step"][-1] > steps[-1]
    ]
    if not batches:
        return False
    firsts = wall_times[stretch_starts(steps)]
    turns = len(np.unique(np.searchsorted(max(batches, key=len)["wall_time"], firsts)))
    return (
        1 < turns < len(firsts) / 2
        and len(max(batches, key=len)) >= len(firsts)
        and EPOCH not in words(one.tag)
    )


def _by_clock(series: Series, clock: np.ndarray) -> np.ndarray:
    points = series.points
    if points["step"][-1] <= int(clock["step"][-1]) + _LONGEST_VALIDATION_GAP:
        return points["step"].astype(float)
    # A batch belongs to the epoch that was validated next, provided that the two were logged in turns.
    following = np.searchsorted(clock["wall_time"], points["wall_time"])
    each_epoch_in_turn = (np.diff(clock["step"]) == 1).all() and (np.diff(clock["wall_time"]) > 0).all()
    if series.phase == TRAIN and each_epoch_in_turn and len(np.unique(following)) >= max(2, len(clock) - 1):
        return following + float(clock["step"][0])
    return _unknown(points)
