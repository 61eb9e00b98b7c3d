"""A block of rows, arranged so that per-sample totals can be updated from it in a few array operations.

A visit is one row: one sample, seen once. Samples are numbered from 0, and a per-sample array is indexed so.
"""

from typing import Any

import numpy as np
import pandas as pd

from tb_losscurves.reading.stretches import stretch_starts

_NOBODY = np.empty(0, np.intp)


class Visits:
    """One visit each to some samples.

    `samples` is a slice where it can be, since slicing is several times as fast as indexing. A slice may span a
    few `absent` samples, given as positions within it: their rows are fillers, and change nothing.
    """

    def __init__(
        self, samples: slice | np.ndarray, columns: dict[str, Any], absent: np.ndarray = _NOBODY
    ) -> None:
        self._samples, self._columns, self._absent = samples, columns, absent
        self.end = samples.stop if isinstance(samples, slice) else int(samples.max()) + 1

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def fold(self, into: np.ndarray, values: np.ndarray, how: np.ufunc = np.add) -> None:
        """Combine a value for each visit into a per-sample array."""
        entries = into[self._samples]
        untouched = entries[self._absent]
        how(entries, values, out=entries)
        entries[self._absent] = untouched
        if not isinstance(self._samples, slice):
            into[self._samples] = entries

    def count(self, into: np.ndarray) -> None:
        Visits.fold(self, into, np.ones(1, into.dtype))

    def shift(self, latest: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each visit's previous value. The per-sample array `latest` carries it from block to block."""
        previous, values = latest[self._samples].copy(), values.copy()
        previous[self._absent], values[self._absent] = values[self._absent], previous[self._absent]
        latest[self._samples] = values
        return previous

    def vote(self, leaders: np.ndarray, leads: np.ndarray, choices: np.ndarray, weights: np.ndarray) -> None:
        """Advance each sample's weighted Boyer-Moore vote, which finds a majority choice with one counter."""
        # Arithmetic, since np.where stalls on a condition that the CPU cannot predict.
        gaps = choices - leaders[self._samples]
        Visits.fold(self, leads, np.copysign(weights, (-np.abs(gaps)).astype(weights.dtype)))
        lead = leads[self._samples]
        Visits.fold(self, leaders, gaps * (lead <= 0))
        leads[self._samples] = np.abs(lead)

    def rows(self) -> tuple[np.ndarray, dict[str, Any]]:
        """Each real visit's sample, and the columns."""
        if not isinstance(self._samples, slice):
            return self._samples, self._columns
        real = np.delete(np.arange(self.end - self._samples.start), self._absent)
        return self._samples.start + real, take(self._columns, real)


class RepeatedVisits(Visits):
    """Any number of visits to each sample, given in time order: many short epochs, or a sampler's repeats."""

    def __init__(self, samples: np.ndarray, columns: dict[str, Any]) -> None:
        order = np.argsort(samples.astype(np.min_scalar_type(samples.max())), kind="stable")
        self._each = samples[order]
        self._starts = stretch_starts(self._each)
        self._sizes = np.diff(self._starts, append=len(samples))
        super().__init__(self._each[self._starts], take(columns, order))

    def fold(self, into: np.ndarray, values: np.ndarray, how: np.ufunc = np.add) -> None:
        values = values if values.ndim else np.full(len(self._each), values)
        super().fold(into, how.reduceat(values, self._starts, dtype=into.dtype), how)

    def count(self, into: np.ndarray) -> None:
        super().fold(into, self._sizes)

    def shift(self, latest: np.ndarray, values: np.ndarray) -> np.ndarray:
        previous = np.roll(values, 1, axis=0)
        previous[self._starts] = super().shift(latest, values[self._starts + self._sizes - 1])
        return previous

    def vote(self, leaders: np.ndarray, leads: np.ndarray, choices: np.ndarray, weights: np.ndarray) -> None:
        """Each sample's votes here are counted exactly, and their winner then votes with its lead."""
        codes, ballots = pd.factorize(self._each << 32 | choices.view(np.uint32))
        totals, starts = np.bincount(codes, weights), codes[self._starts]
        most = np.maximum.reduceat(totals, starts)
        winners = np.flatnonzero(totals == np.repeat(most, np.diff(starts, append=len(totals))))
        winners = ballots[winners[np.searchsorted(winners, starts)]].astype(np.int32)
        lead = np.maximum(2 * most - np.add.reduceat(totals, starts), 0)
        super().vote(leaders, leads, winners, lead.astype(weights.dtype))

    def rows(self) -> tuple[np.ndarray, dict[str, Any]]:
        return self._each, self._columns


class PerSample:
    """Named arrays with an entry for each sample, which grow as samples appear."""

    def __init__(self, **initial: Any) -> None:
        self._initial = {name: np.asarray(value) for name, value in initial.items()}
        self._arrays = {name: value[None][:0] for name, value in self._initial.items()}
        self._size = self._capacity = 0

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name][: self._size]

    def grow(self, size: int) -> None:
        self._size = max(self._size, size)
        if size > self._capacity:
            self._capacity = size + size // 8
            for name, value in self._initial.items():
                old = self._arrays[name]
                self._arrays[name] = np.full((self._capacity, *value.shape), value)
                self._arrays[name][: len(old)] = old


def take(columns: dict[str, Any], rows: slice | np.ndarray) -> dict[str, Any]:
    """These rows of each column. A column may also be one number, which all rows share."""
    if isinstance(rows, slice):
        return {name: values[rows] if values.ndim else values for name, values in columns.items()}
    return {name: values.take(rows, axis=0) if values.ndim else values for name, values in columns.items()}
