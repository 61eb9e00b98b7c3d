"""Following each sample through a phase's epochs, in memory that does not grow with their number."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tb_losscurves.analysis.samples.constancy import require_history
from tb_losscurves.analysis.samples.matching import places_among
from tb_losscurves.analysis.samples.records import BLOCK_ROWS, Epochs, Records, to_array
from tb_losscurves.analysis.samples.visits import RepeatedVisits, Visits, take
from tb_losscurves.format.record import to_arrow
from tb_losscurves.reading.stretches import stretch_starts

_NEARLY_ALL = 0.8  # from this share of the samples, an epoch is padded to all of them


class SampleStream:
    """Reads a phase's visits in time order, any number of times. Samples are numbered as they first appear.

    Visits have their `epoch`. Given `weigh`, those read with margins also have their epoch's `weight`.
    """

    def __init__(self, records: Records, weigh: Callable[[Epochs], np.ndarray] | None = None) -> None:
        self.records, self._weigh = require_history(records), weigh
        self.ids: pa.Array = pa.array([], records.schema.field("id").type)
        self._lookup: pd.Index | np.ndarray | None = None

    def visits(self, names: Sequence[str], labels: np.ndarray | None = None) -> Iterator[Visits]:
        """With `labels`, only the visits whose target is their sample's label."""
        ids, samples = self.ids[:0], np.empty(0, np.intp)
        for epochs in self.records.all_epochs(["id", *names]):
            # Most epochs hold the very ids of the one before, and comparing is far cheaper than looking up.
            previous, ids = ids, epochs.table["id"].combine_chunks()
            if not ids.equals(previous):
                samples = self._number(ids, previous, samples)
            columns: dict[str, Any] = {name: to_array(epochs.table[name]) for name in names}
            columns["epoch"] = epochs.for_each_row(epochs.numbers)
            if self._weigh and "margin" in names:
                columns["weight"] = epochs.for_each_row(self._weigh(epochs))
            kept = samples
            if labels is not None:
                own = np.flatnonzero(columns["target"] == labels[samples])
                kept, columns = samples[own], take(columns, own)
            if len(kept) and len(epochs.numbers) > 1:
                yield RepeatedVisits(kept, columns)
            elif len(kept):
                yield from self._one_epoch(kept, columns)

    def frame(self, columns: dict[str, Any], order: np.ndarray | None = None) -> pd.DataFrame:
        """One row a sample, in the given order or else by id. `columns` is emptied, to save memory."""
        rows = pc.sort_indices(self.ids).to_numpy().view(np.int64) if order is None else order
        ordered = {name: _rows_of(columns.pop(name), rows) for name in list(columns)}
        return pd.DataFrame({"id": self.ids.take(rows).to_pandas(), **ordered}, copy=False)

    def _one_epoch(self, samples: np.ndarray, columns: dict[str, Any]) -> Iterator[Visits]:
        """An epoch is sorted by id, so a sample's repeats follow its first visit."""
        repeats = np.flatnonzero(samples[1:] == samples[:-1]) + 1
        known, later = (
            len(self.ids),
            RepeatedVisits(samples[repeats], take(columns, repeats)) if len(repeats) else None,
        )
        if later:
            firsts = stretch_starts(samples)
            samples, columns = samples[firsts], take(columns, firsts)
        # The last block goes first, so that per-sample arrays grow once.
        blocks = [slice(start, min(start + BLOCK_ROWS, known)) for start in range(0, known, BLOCK_ROWS)[::-1]]
        if len(samples) == known and (samples[1:] > samples[:-1]).all():
            yield from (Visits(block, take(columns, block)) for block in blocks)
        elif len(samples) >= _NEARLY_ALL * known:
            rows = np.full(known, -1)
            rows[samples] = np.arange(len(samples))
            for block in blocks:
                yield Visits(block, take(columns, rows[block]), np.flatnonzero(rows[block] < 0))
        else:
            yield from (
                Visits(samples[block], take(columns, block)) for block in blocks if block.start < len(samples)
            )
        if later:
            yield later

    def _number(self, ids: pa.Array, previous_ids: pa.Array, previous_samples: np.ndarray) -> np.ndarray:
        if not len(self.ids):
            samples = np.full(len(ids), -1, np.intp)
        elif pa.types.is_integer(ids.type):
            samples = self._find_integers(ids.to_numpy())
        else:
            samples = np.append(previous_samples, -1)[places_among(previous_ids, ids)]
        if len(missing := np.flatnonzero(samples < 0)):
            distinct, places = _distinct(ids.take(missing) if len(missing) < len(ids) else ids)
            samples[missing] = self._number_distinct(distinct)[places]
        return samples

    def _number_distinct(self, ids: pa.Array) -> np.ndarray:
        """They are usually few, so the hash table is made of them and not of the known ids."""
        samples = np.full(len(ids), -1, np.intp)
        if len(self.ids) and not pa.types.is_integer(ids.type):
            places = pc.index_in(self.ids, ids).fill_null(-1).to_numpy()
            samples[places[places >= 0]] = np.flatnonzero(places >= 0)
        if len(new := np.flatnonzero(samples < 0)):
            samples[new] = len(self.ids) + np.arange(len(new))
            self.ids = pa.concat_arrays([self.ids, ids.take(new) if len(new) < len(ids) else ids])
            self._lookup = None
        return samples

    def _find_integers(self, ids: np.ndarray) -> np.ndarray:
        """Each id's sample, or -1."""
        if self._lookup is None:
            self._lookup = _lookup_for(self.ids.to_numpy())
        if isinstance(self._lookup, pd.Index):
            return self._lookup.get_indexer(ids)
        return self._lookup.take(ids.clip(-1, len(self._lookup) - 1))


def _rows_of(column: Any, rows: np.ndarray) -> Any:
    """Several values a sample stay in one buffer, where an array for each would take ten times the memory."""
    return (
        column.take(rows)
        if column.ndim == 1
        else pd.arrays.ArrowExtensionArray(to_arrow(column.take(rows, axis=0)))
    )


def _distinct(ids: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct ids, and each row's place among them. A first epoch seldom needs the large hash table."""
    if pc.all(pc.less(ids[:-1], ids[1:])).as_py():
        return ids, np.arange(len(ids))
    coded = ids.dictionary_encode()
    return coded.dictionary, coded.indices.to_numpy()


def _lookup_for(ids: np.ndarray) -> pd.Index | np.ndarray:
    """A plain array, ending in -1, for ids that are data set indices. A hash table for any others."""
    if ids.min() < 0 or ids.max() > 4 * len(ids):
        return pd.Index(ids)
    lookup = np.full(ids.max() + 2, -1, np.intp)
    lookup[ids] = np.arange(len(ids))
    return lookup
