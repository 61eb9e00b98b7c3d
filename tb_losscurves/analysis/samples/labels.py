"""Each sample's own label, in runs where the stored target changes from visit to visit.

Mixup and CutMix store the larger share of a blend, which is often another sample's class. Labels may also be
corrected before a run is resumed. Either way, only the visits made under a sample's own label describe it.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import numpy as np

from tb_losscurves.analysis.samples.stream import SampleStream
from tb_losscurves.analysis.samples.visits import PerSample, Visits
from tb_losscurves.reading.stretches import stretch_starts

_UNSEEN = np.int32(np.iinfo(np.int32).min)
_PENDING_VOTES = 1 << 22
_CANDIDATES = 2


class Summary(Protocol):
    def add(self, visits: Visits) -> None: ...


S = TypeVar("S", bound=Summary)


def summarise(
    stream: SampleStream, columns: Sequence[str], start: Callable[[], S]
) -> tuple[S, np.ndarray | None]:
    """Feed a summary each sample's visits under its own label. Returns it and a classifier's labels."""
    summary = start()
    if not stream.records.has("classes"):
        for visits in stream.visits(columns):
            summary.add(visits)
        return summary, None

    columns = list(dict.fromkeys([*columns, "target"]))
    state = PerSample(label=_UNSEEN)
    for visits in stream.visits(columns):
        state.grow(visits.end)
        if _changes(visits, state["label"]).any():
            break
        summary.add(visits)
    else:
        return summary, state["label"]

    summary = start()
    labels = _own_labels(stream)
    for visits in stream.visits(columns, labels):
        summary.add(visits)
    return summary, labels


def _changes(visits: Visits, latest: np.ndarray) -> np.ndarray:
    previous = visits.shift(latest, visits["target"])
    return (previous != visits["target"]) & (previous != _UNSEEN)


def _own_labels(stream: SampleStream) -> np.ndarray:
    """The latest target if most that changed did so once, as in a correction. Otherwise the commonest."""
    state = PerSample(latest=_UNSEEN, changes=np.int32(0))
    votes = _Votes()
    for visits in stream.visits(["target"]):
        state.grow(visits.end)
        visits.fold(state["changes"], _changes(visits, state["latest"]))
        samples, columns = visits.rows()
        votes.add(samples, columns["target"])
    if np.sum(state["changes"] == 1) > np.sum(state["changes"] > 1):
        return state["latest"]
    return votes.winners()


class _Votes:
    """Counts (sample, class) pairs. When they pile up, only each sample's leading classes are kept."""

    def __init__(self) -> None:
        self._pairs, self._counts = np.empty(0, np.int64), np.empty(0, np.int32)
        self._pending: list[np.ndarray] = []
        self._pending_size = 0

    def add(self, numbers: np.ndarray, classes: np.ndarray) -> None:
        self._pending.append(numbers.astype(np.int64) << 32 | classes.view(np.uint32))
        self._pending_size += len(numbers)
        if self._pending_size > max(_PENDING_VOTES, 2 * len(self._pairs)):
            self._keep_leading(_CANDIDATES)

    def winners(self) -> np.ndarray:
        self._keep_leading(1)
        return self._pairs.astype(np.int32)

    def _keep_leading(self, places: int) -> None:
        pairs = np.concatenate([self._pairs, *self._pending])
        self._pending, self._pending_size = [], 0
        pairs.sort()  # in place, where np.unique would hold several copies
        starts = stretch_starts(pairs)
        pairs, counts = pairs[starts], np.diff(starts, append=len(pairs)).astype(np.int32)
        counts[np.searchsorted(pairs, self._pairs)] += self._counts - 1
        samples = (pairs >> 32).astype(np.int32)
        is_leading = np.ones(len(pairs), bool)
        is_leading[places:] = samples[places:] != samples[:-places]
        keep = np.sort(np.argsort((pairs >> 32 << 32) - counts, kind="stable")[is_leading])
        self._pairs, self._counts = pairs[keep], counts[keep]
