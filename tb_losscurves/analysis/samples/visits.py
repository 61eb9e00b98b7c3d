"""Streaming a phase's rows so that each sample can be followed through time in constant memory.

A visit is one row: one sample, seen once. Samples are numbered in the order in which they first appear.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tb_losscurves.analysis.samples.records import BLOCK_ROWS, Records, to_array


class Visits:
    """A block of rows, grouped by sample and in time order within each group.

    `samples` indexes per-sample arrays and has no repeats. In a long epoch it is usually a slice, each
    group is one row, and every reduction here is free.
    """

    def __init__(self, numbers: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        self._starts: np.ndarray | None = None
        if not (numbers[1:] > numbers[:-1]).all():
            order = np.argsort(numbers.astype(np.min_scalar_type(numbers.max())), kind="stable")
            numbers = numbers[order]
            columns = {name: values[order] for name, values in columns.items()}
            self._starts = np.flatnonzero(np.r_[True, numbers[1:] != numbers[:-1]])
        self.numbers, self._columns = numbers, columns
        distinct = self.first(numbers)
        gapless = distinct[-1] - distinct[0] + 1 == len(distinct)
        self.samples = slice(distinct[0], distinct[-1] + 1) if gapless else distinct
        self.end = int(distinct[-1]) + 1

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def where(self, keep: np.ndarray) -> "Visits | None":
        if keep.all():
            return self
        if not keep.any():
            return None
        return Visits(self.numbers[keep], {name: values[keep] for name, values in self._columns.items()})

    def fold(self, into: np.ndarray, values: np.ndarray, how: np.ufunc = np.add) -> None:
        """Combine a value for each visit into a per-sample array."""
        if self._starts is not None:
            values = how.reduceat(values, self._starts, dtype=into.dtype)
        if isinstance(self.samples, slice):
            how(into[self.samples], values, out=into[self.samples])
        else:
            into[self.samples] = how(into[self.samples], values)

    def first(self, values: np.ndarray) -> np.ndarray:
        return values if self._starts is None else values[self._starts]

    def last(self, values: np.ndarray) -> np.ndarray:
        return values if self._starts is None else values[np.r_[self._starts[1:], len(values)] - 1]

    def spread(self, per_sample: np.ndarray) -> np.ndarray:
        """Each visit's entry in a per-sample array."""
        return per_sample[self.samples if self._starts is None else self.numbers]

    def shift(self, carried: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Each visit's previous value. The per-sample array `carried` holds it between blocks."""
        if self._starts is None:
            previous = carried[self.samples].copy()
        else:
            previous = np.roll(values, 1)
            previous[self._starts] = carried[self.samples]
        carried[self.samples] = self.last(values)
        return previous

    def vote(self, leaders: np.ndarray, leads: np.ndarray, choices: np.ndarray, weights: np.ndarray) -> None:
        """Advance each sample's weighted Boyer-Moore vote, which finds a majority choice with one counter."""
        if self._starts is None:
            leader, lead = leaders[self.samples], leads[self.samples]
            _cast_votes(leader, lead, choices, weights)
            leaders[self.samples], leads[self.samples] = leader, lead
            return
        # With the longest groups first, the samples that have an n-th visit are a prefix.
        sizes = np.diff(self._starts, append=len(choices))
        starts = self._starts[np.argsort(-sizes)]
        samples = self.numbers[starts]
        leader, lead = leaders[samples], leads[samples]
        for turn, voters in enumerate((len(sizes) - np.cumsum(np.bincount(sizes))[:-1]).tolist()):
            rows = starts[:voters] + turn
            _cast_votes(leader[:voters], lead[:voters], choices[rows], weights[rows])
        leaders[samples], leads[samples] = leader, lead


def _cast_votes(leader: np.ndarray, lead: np.ndarray, choices: np.ndarray, weights: np.ndarray) -> None:
    # Arithmetic, since np.where stalls on a condition that the CPU cannot predict.
    gaps = choices - leader
    lead += np.copysign(weights, -np.abs(gaps), dtype=weights.dtype, casting="unsafe")
    leader += gaps * (lead < 0)
    np.abs(lead, out=lead)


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
            self._capacity = max(size, self._capacity * 3 // 2)
            for name, value in self._initial.items():
                old = self._arrays[name]
                self._arrays[name] = np.full((self._capacity, *value.shape), value)
                self._arrays[name][: len(old)] = old


class SampleStream:
    """Reads a phase's visits in time order, any number of times, and numbers its samples.

    `weigh` takes a table of whole epochs with their margins, and gives the visits' `weight`.
    """

    def __init__(self, records: Records, weigh: Callable[[pa.Table], np.ndarray] | None = None) -> None:
        self._weigh = weigh
        self.records = records.require("id")
        self.ids: pa.Array = pa.array([], records.schema.field("id").type)
        self._last: tuple[pa.ChunkedArray, np.ndarray] | None = None
        self._lookup: pd.Index | None = None

    def visits(self, columns: Sequence[str]) -> Iterator[Visits]:
        for table in self.records.all_epochs(["id", *columns]):
            numbers = self._numbers(table["id"])
            if self._weigh and "margin" in columns:
                table = table.append_column("weight", pa.array(self._weigh(table)))
            for start in range(0, len(table), BLOCK_ROWS):
                block = table.slice(start, BLOCK_ROWS)
                values = {name: to_array(block[name]) for name in block.column_names[1:]}
                yield Visits(numbers[start : start + BLOCK_ROWS], values)

    def frame(self, columns: dict[str, Any], order: np.ndarray | None = None) -> pd.DataFrame:
        """One row a sample, in the given order or else by id."""
        frame = pd.DataFrame({"id": self.ids.to_pandas(), **columns}, copy=False)
        if order is None and frame["id"].is_monotonic_increasing:
            return frame
        rows = pc.sort_indices(self.ids).to_numpy() if order is None else order
        return frame.take(rows).reset_index(drop=True)

    def _numbers(self, ids: pa.ChunkedArray) -> np.ndarray:
        # Most epochs hold the very ids of the one before, and comparing is far cheaper than looking up.
        if self._last is not None and ids.equals(self._last[0]):
            return self._last[1]
        numbers = self._find(ids)
        if (unknown := numbers < 0).any():
            new = ids.filter(unknown).combine_chunks().dictionary_encode()
            numbers[unknown] = len(self.ids) + new.indices.to_numpy()
            self.ids = pa.concat_arrays([self.ids, new.dictionary])
            self._lookup = None
        self._last = ids, numbers
        return numbers

    def _find(self, ids: pa.ChunkedArray) -> np.ndarray:
        if not pa.types.is_integer(ids.type):
            return pc.index_in(ids, self.ids).fill_null(-1).to_numpy().astype(np.intp)
        if self._lookup is None:
            self._lookup = pd.Index(self.ids.to_numpy())
        return self._lookup.get_indexer(ids.to_numpy())
