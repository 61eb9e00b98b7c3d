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


def write_run(folder: str | Path, samples: int = SAMPLES, batch: int = BATCH, seed: int = 0) -> None:
    """Every seed has the same data, in which one slice and three samples are worse than the rest."""
    data, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    table = {
        "source": data.choice([f"source {number}" for number in range(12)], samples),
        "language": data.choice(["en", "fr", "ja", "de"], samples),
        "camera": data.integers(6, size=samples),
        "site": data.choice([f"site {number}" for number in range(50)], samples),
        "length": data.lognormal(4, 0.6, samples),
    }
    targets = data.integers(100, size=samples)
    scale = 1 + 0.2 * ((table["camera"] == 2) & (table["language"] == "ja"))
    scale[:3] = 3000
    with LossLogger(folder, figure_every=0) as log:
        for _ in range(EPOCHS):
            for ids in np.array_split(rng.permutation(samples), samples // batch):
                losses = rng.exponential(scale[ids]).astype(np.float32)
                predictions = np.where(losses > 2, 0, targets[ids])
                metadata = {name: column[ids] for name, column in table.items()}
                log.add_batch("train", losses, predictions, targets[ids], ids=ids, metadata=metadata)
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
