"""Storing only some of a very large job's samples."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np

from tb_losscurves.accumulate.ids import scrambled
from tb_losscurves.format.record import Columns, take_rows


@dataclass(frozen=True)
class Retention:
    fraction: float
    every: int

    def __post_init__(self) -> None:
        if not 0 <= self.fraction <= 1:
            raise ValueError(f"store_samples must be True, False or a fraction, not {self.fraction}.")
        if self.every < 1:
            raise ValueError(f"store_every must be at least 1, not {self.every}.")

    def keeps(self, epoch: int) -> bool:
        return bool(self.fraction) and not epoch % self.every

    def choose(self, columns: Columns) -> Columns:
        """The choice follows the id, so that a kept sample keeps its whole history."""
        rows = len(next(iter(columns.values())))
        if self.fraction == 1:
            return columns
        ids = columns.get("id", np.arange(rows))
        if not isinstance(ids, np.ndarray):
            ids = np.fromiter((crc32(one.encode()) for one in ids.to_pylist()), np.int64, rows)
        kept = np.flatnonzero(scrambled(ids) < self.fraction * 2.0**64)
        return take_rows(columns, kept) if len(kept) else {}
