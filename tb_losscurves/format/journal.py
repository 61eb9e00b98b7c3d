"""The journal: one entry for each ended epoch, stored in the same event as that epoch's scalars.

Sample files are written before the event that points to them, so curves and samples agree after a crash.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

ABSENT = -1  # in a column of whole numbers, where the entry has None
OPTIONAL_NUMBERS = ("classes", "file", "previews")


class PhaseEntry(NamedTuple):
    count: int  # type: ignore[assignment]
    loss: float
    task: str | None  # "multiclass", "binary", "multilabel" or "regression"; None where it was not told
    classes: int | None = None
    file: int | None = None  # None where no samples were stored
    start: int = 0  # the epoch's first row in that file
    rows: int = 0  # fewer than `count` where storage was thinned
    previews: int | None = None  # the number of a preview file written with this epoch
    partial: str | None = None  # says which ranks are missing, where the numbers cover only some


def encode_entry(epoch: int, serial: int, phases: Mapping[str, PhaseEntry]) -> bytes:
    """`serial` counts every ended epoch of the run, superseded ones too."""
    return json.dumps([epoch, serial, phases], separators=(",", ":")).encode()


# An array for each of these, with a row for each phase of each entry. `error` is NaN where there is none.
JournalColumns = dict[str, np.ndarray]
_NAMES = ("epoch", "serial", "phase", "wall_time", "error", *PhaseEntry._fields)


def still_standing(steps: np.ndarray, goes_back: np.ndarray) -> np.ndarray:
    """A step that goes back supersedes the earlier points from that step on, as TensorBoard rewinds a tag."""
    restarts = np.where(goes_back, steps[1:], np.iinfo(np.int64).max)
    return np.append(steps[:-1] < np.minimum.accumulate(restarts[::-1])[::-1], True)


class Journal:
    """A run's entries as columns, in the order written, which the serial gives even where clocks disagree."""

    def __init__(self, parts: Sequence[JournalColumns] = ()) -> None:
        if len(parts) > 1:
            self._columns = {name: np.concatenate([part[name] for part in parts]) for name in _NAMES}
        else:
            self._columns = parts[0] if parts else dict.fromkeys(_NAMES, np.empty(0, np.int64))
        serial = self["serial"]
        if (serial[1:] < serial[:-1]).any():
            order = serial.argsort(kind="stable")
            self._columns = {name: column[order] for name, column in self._columns.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __len__(self) -> int:
        """How many epochs were ended."""
        return len(self.first_rows)

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The row at which each entry begins."""
        serial = self["serial"]
        return np.flatnonzero(serial != np.append(ABSENT, serial[:-1]))

    @cached_property
    def logged(self) -> dict[str, np.ndarray]:
        """Each phase's rows."""
        names = self["phase"].tolist()
        numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
        codes = np.fromiter(map(numbers.__getitem__, names), np.min_scalar_type(len(numbers)), len(names))
        order, ends = codes.argsort(kind="stable"), np.bincount(codes).cumsum().tolist()
        return {name: order[start:end] for name, start, end in zip(numbers, [0, *ends], ends, strict=False)}

    @cached_property
    def current(self) -> dict[str, np.ndarray]:
        """Each phase's rows that still count. Their epochs ascend."""
        current = {}
        for phase, rows in self.logged.items():
            epochs = self["epoch"][rows]
            goes_back = epochs[1:] <= epochs[:-1]
            current[phase] = rows[still_standing(epochs, goes_back)] if goes_back.any() else rows
        return current

    def entry(self, row: int) -> PhaseEntry:
        values = {name: self[name].item(row) for name in PhaseEntry._fields}
        values.update((name, None) for name in OPTIONAL_NUMBERS if values[name] == ABSENT)
        return PhaseEntry(**values)
