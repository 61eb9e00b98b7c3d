"""Evidence of which data a phase sees, taken from a few samples as they pass. No input can be rebuilt from it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tb_losscurves.accumulate import arrays
from tb_losscurves.accumulate.arrays import Array
from tb_losscurves.accumulate.ids import scrambled
from tb_losscurves.accumulate.shapes import size
from tb_losscurves.accumulate.transfer import Transfer

PROBES = 64
_MOST_TENSORS = 4
_STATISTICS = {
    "sum": lambda values: values,  # survives resizing
    "second": lambda values: values[:, 1:2],  # survives standardising each feature
    "start": lambda values: values[:, :16].cumsum(1),  # survives padding
}


class Fingerprint:
    def __init__(self, candidates: np.ndarray | None, shards: int = 1) -> None:
        """Runs choose the same probes among the same `candidates`. Without any, the first samples serve."""
        self._wanted: set | None = None
        if candidates is not None:
            count = min(PROBES * shards, len(candidates))
            self._wanted = set(candidates[np.argpartition(scrambled(candidates), count - 1)[:count]].tolist())
        self._room = PROBES * (1 if shards == 1 else 2)
        self._arriving: list[tuple[list, Transfer]] = []
        self._values: dict[tuple[int, str], dict[Any, float]] = defaultdict(dict)
        self._description: dict[str, Any] = {}

    def wants(self, ids: Sequence | None = None) -> bool:
        return self._room > 0 and (self._wanted is None or ids is None or not self._wanted.isdisjoint(ids))

    def note(self, ids: Sequence, tensors: Sequence[Array]) -> None:
        rows = {each: row for row, each in enumerate(ids) if self._wanted is None or each in self._wanted}
        rows = dict(list(rows.items())[: self._room])
        self._room -= len(rows)
        if self._wanted is not None:
            self._wanted -= rows.keys()
        # One whole number a sample is a class or an index, which other data has as well.
        telling = [t for t in tensors if len(t) == len(ids) and (size(t) > len(t) or arrays.is_float(t))]
        moving: dict[tuple[int, str], Array] = {}
        for place, tensor in enumerate(telling[:_MOST_TENSORS]):
            samples = [arrays.as_array(tensor[row], "data").reshape(-1) for row in rows.values()]
            values = arrays.as_float(arrays.namespace(samples[0]).stack(samples))
            moving |= {(place, name): arrays.row_sums(part(values)) for name, part in _STATISTICS.items()}
        self._arriving.append((list(rows), Transfer(moving)))

    def describe(self, wait: bool) -> dict[str, Any]:
        """The probes' ids, and their ranks by each statistic that tells most of them apart."""
        has_news = False
        while self._arriving and (wait or self._arriving[0][1].is_ready()):
            (ids, transfer), has_news = self._arriving.pop(0), True
            for key, values in transfer.result().items():
                self._values[key].update(zip(ids, values.tolist(), strict=True))
        if has_news:
            probes, ranks = (
                sorted({each for values in self._values.values() for each in values}),
                defaultdict(list),
            )
            for (_, name), by_id in self._values.items():
                distinct, places = np.unique(
                    [by_id.get(each, np.nan) for each in probes], return_inverse=True
                )
                if 2 * len(distinct) > len(probes):
                    ranks[name].append(places.tolist())
            self._description = {"probes": probes, "ranks": dict(ranks)} if ranks else {}
        return self._description
