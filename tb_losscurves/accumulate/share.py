"""One process's rows of one pass, on the host and ready to merge with other ranks'."""

from dataclasses import dataclass, field

import numpy as np

from tb_losscurves.accumulate.rows import Rows


@dataclass(slots=True)
class Share:
    phase: str
    step: int
    rows: list[Rows]
    trains: bool = False
    rank: int = 0
    first_step: int = 0
    lap: int = 0  # counts the trips through a loader, while a run has no epochs
    is_whole: bool = True  # False where earlier rows of the pass have gone ahead
    is_point: bool = True  # False for training that stopped within its pass
    has_ids: bool = True  # False where they could not be trusted
    per_sample: bool = True  # False where the rows are not known to be samples
    pairs: list[np.ndarray] | None = None  # dense targets and predictions
    pairs_are_all: bool = True
    watched: bool = False  # came through hooks, whose problems are warnings
    tracked: bool = False  # came from a tracked loader, so its padding is already out
    shards: int = 1  # how many ranks the loader's sampler splits the data between
    partial: str | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return sum(map(len, self.rows))
