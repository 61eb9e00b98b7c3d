"""One process's share of one phase of one epoch, on the host and ready to merge."""

from dataclasses import dataclass, field

import numpy as np

from tb_losscurves.accumulate.form import Form, Hints
from tb_losscurves.format.record import Columns


@dataclass(slots=True)
class Share:
    columns: Columns
    form: Form
    hints: Hints
    per_sample: bool  # False where some losses are only their batch's mean
    pairs: tuple[np.ndarray, np.ndarray] | None = None
    pairs_are_all: bool = True
    watched: bool = False  # came through hooks, whose problems are warnings
    tracked: bool = False  # came from a tracked loader, so its padding is already out
    shards: int = 1  # how many ranks the loader's sampler splits the data between
    partial: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return len(self.columns["loss"])
