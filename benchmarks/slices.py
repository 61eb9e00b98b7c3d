"""Slices and spikes at 1.28 million samples, against pandas on the same files."""

import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import report, side_by_side
from tb_losscurves import LossLogger, load_run

SAMPLES, EPOCHS, BATCH = 1_281_167, 3, 256


def write_run(folder: str) -> None:
    rng = np.random.default_rng(0)
    table = {
        "source": rng.choice([f"source {number}" for number in range(12)], SAMPLES),
        "language": rng.choice(["en", "fr", "ja", "de"], SAMPLES),
        "camera": rng.integers(6, size=SAMPLES),
        "site": rng.choice([f"site {number}" for number in range(50)], SAMPLES),
        "length": rng.lognormal(4, 0.6, SAMPLES),
    }
    targets, scale = (
        rng.integers(100, size=SAMPLES),
        1 + 0.2 * ((table["camera"] == 2) & (table["language"] == "ja")),
    )
    scale[:3] = 3000
    with LossLogger(folder, figure_every=0) as log:
        for _ in range(EPOCHS):
            for ids in np.array_split(rng.permutation(SAMPLES), SAMPLES // BATCH):
                losses, metadata = (
                    rng.exponential(scale[ids]),
                    {name: column[ids] for name, column in table.items()},
                )
                predictions = np.where(losses > 2, 0, targets[ids])
                log.add_batch(
                    "train", losses.astype(np.float32), predictions, targets[ids], ids=ids, metadata=metadata
                )
            log.end_epoch()


def last_epoch(folder: str) -> pd.DataFrame:
    filters = [("epoch", "==", EPOCHS - 1)]
    rows = pd.read_parquet(
        Path(folder, "samples/phase=train"), columns=["id", "loss", "target"], filters=filters
    )
    return rows.merge(pd.read_parquet(Path(folder, "metadata/phase=train")), on="id")


def pandas_slices(folder: str) -> list[pd.DataFrame]:
    """Only the counts and means, with no test."""
    rows = last_epoch(folder)
    rows["metadata.length"] = pd.qcut(rows["metadata.length"], 10)
    columns = list(rows.columns.drop(["id", "loss"]))
    rows = rows.astype(dict.fromkeys(columns, "category"))
    groups = [*([column] for column in columns), *map(list, combinations(columns, 2))]
    return [rows.groupby(group, observed=True)["loss"].agg(["count", "mean"]) for group in groups]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_run(folder)
        searched, grouped, sliced, spiked = side_by_side(
            lambda: load_run(folder).worst_slices("train"),
            lambda: pandas_slices(folder),
            lambda: load_run(folder).by_slice("train", "source"),
            lambda: load_run(folder).spikes(),
            rounds=3,
            clock=time.perf_counter,
        )
        report("worst_slices, five columns and classes", searched, "pandas", grouped, 2)
        report("by_slice", sliced, "one second", 1, 1)
        report("spikes", spiked, "one second", 1, 1)


if __name__ == "__main__":
    main()
