"""What records say about a phase's data. Whatever stays the same is stored once."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tb_losscurves.format.record import Columns, as_index, is_metadata, take_rows, to_arrow


class Descriptions:
    """Of one phase."""

    def __init__(self) -> None:
        self._said: dict[str, Any] = {}
        self._ids = pd.Index([])
        self._known: dict[str, pa.Array] = {}  # the metadata that those samples came with first
        self._varying: set[str] = set()

    def news(self, facts: dict[str, Any]) -> dict[str, Any]:
        changed = {name: value for name, value in facts.items() if value != self._said.get(name)}
        self._said |= changed
        return changed

    def take_constant_metadata(self, samples: Columns) -> Columns:
        """Removes the columns in which no sample's value has changed, and gives those of new samples."""
        names = [name for name in samples if is_metadata(name) and name not in self._varying]
        if not names or "id" not in samples:
            return {}
        ids, columns = (
            as_index(samples["id"]),
            {name: to_arrow(samples[name], from_pandas=True) for name in names},
        )
        places = self._ids.get_indexer(ids) if len(self._ids) else np.full(len(ids), -1)
        new = np.flatnonzero(places < 0)
        if len(new := new[~ids[new].duplicated()]):
            self._add(ids[new], take_rows(columns, new))
            places = self._ids.get_indexer(ids)
        for name, column in columns.items():
            if name in self._known and self._known[name].take(places).equals(column):
                del samples[name]
            else:
                self._varying.add(name)
                self._known.pop(name, None)
        constant = {name: columns[name] for name in self._known}
        return take_rows({"id": samples["id"]} | constant, new) if len(new) and constant else {}

    def _add(self, ids: pd.Index, columns: Columns) -> None:
        if not len(self._ids):
            self._ids, self._known = ids, columns
            return
        self._ids = self._ids.append(ids)
        self._known = {
            name: pa.concat_arrays([known, columns[name]])
            for name, known in self._known.items()
            if name in columns and known.type == columns[name].type
        }
