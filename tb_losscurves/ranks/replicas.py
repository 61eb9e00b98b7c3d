"""Telling which ranks went through the same samples with the same model, so that those count once.

That is so under tensor parallelism, and where every rank validates on the whole set.
"""

import numpy as np

from tb_losscurves.accumulate.share import Share
from tb_losscurves.format.record import Columns
from tb_losscurves.ranks.merging import identifying_columns

_COMPARED_ROWS = 4096


class Replicas:
    """For one pass. A rank's first rows decide, since its later ones may come in other portions than the others'."""

    def __init__(self) -> None:
        self._originals: list[Columns] = []
        self._is_replica: dict[int, bool] = {}

    def is_replica(self, share: Share) -> bool:
        if share.rank not in self._is_replica and share.rows:
            table = {name: column[:_COMPARED_ROWS] for name, column in identifying_columns(share).items()}
            self._is_replica[share.rank] = any(_are_alike(table, other) for other in self._originals)
            self._originals += [] if self._is_replica[share.rank] else [table]
        return self._is_replica.get(share.rank, False)


def _are_alike(first: Columns, other: Columns) -> bool:
    if "id" not in first or first.keys() != other.keys():
        return False
    rows = slice(min(len(first["id"]), len(other["id"])))
    if not all(np.array_equal(first[name][rows], other[name][rows]) for name in first.keys() - {"loss"}):
        return False
    return np.allclose(first["loss"][rows], other["loss"][rows], rtol=1e-3, atol=1e-5, equal_nan=True)
