"""Per-sample questions against reading the Parquet files into pandas and grouping.

python -m benchmarks.history             # side by side, at sizes that pandas can hold
python -m benchmarks.history --imagenet  # time and peak memory at 1.28 million samples and 90 epochs
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.timing import duration, report, row, side_by_side
from tb_losscurves import load_run
from tb_losscurves.storage.claim import claim_free
from tb_losscurves.storage.folder import RunFolder
from tb_losscurves.storage.record import PhaseRecord
from tb_losscurves.storage.run_files import QueuedEpoch, RunFiles

_FILE_ROWS = 50_000


class Shape(NamedTuple):
    name: str
    samples: int
    epochs: int
    classes: int = 1000
    string_ids: bool = False
    dropped: int = 0  # samples missing from each epoch, as with drop_last


SHAPES = (
    Shape("200,000 samples × 30 epochs", 200_000, 30),
    Shape("100,000 × 30, 21,000 classes, drop_last", 100_000, 30, 21_000, dropped=100),
    Shape("100,000 × 20, string ids", 100_000, 20, string_ids=True),
    Shape("100,000 × 20, string ids, drop_last", 100_000, 20, string_ids=True, dropped=100),
    Shape("20 × 100,000", 20, 100_000, 10),
    Shape("2,000 × 10", 2000, 10, 10),
)
IMAGENET = Shape("1,281,167 samples × 90 epochs", 1_281_167, 90, dropped=143)


def write_run(folder: Path, shape: Shape) -> None:
    """A classifier's records, through the logger's own file writer. Real logits would take hours to make."""
    rng = np.random.default_rng(0)
    files = RunFiles(claim_free(RunFolder.at(folder), None), None, "")
    names = pa.array([f"train/{each:08d}.JPEG" for each in range(shape.samples * shape.string_ids)])
    labels = rng.integers(shape.classes, size=shape.samples, dtype=np.int32)
    ease = rng.normal(1, 2, shape.samples)
    queued = []
    for epoch in range(shape.epochs):
        ids = np.delete(np.arange(shape.samples), rng.choice(shape.samples, shape.dropped, replace=False))
        margin = (ease[ids] + 2 * epoch / shape.epochs + rng.normal(size=len(ids))).astype(np.float32)
        target = labels[ids]
        rival = (target + rng.geometric(0.6, len(ids)).clip(1, 9).astype(np.int32)) % shape.classes
        loss = np.logaddexp(0, 0.3 - margin)
        columns = {"id": names.take(ids) if shape.string_ids else ids, "loss": loss, "target": target}
        columns |= {"rival": rival, "margin": margin, "prediction": np.where(margin > 0, target, rival)}
        record = PhaseRecord(
            len(ids), float(loss.mean()), None, "multiclass", shape.classes, None, None, columns
        )
        queued.append(QueuedEpoch(epoch, epoch, time.time(), {"train": record}))
        if len(queued) * shape.samples >= _FILE_ROWS or epoch == shape.epochs - 1:
            files.write_tables(queued)
            files.append("", b"".join(each.encode().data for each in queued))
            queued = []
    files.claim.release()


def pandas_dynamics(files: Path) -> pd.DataFrame:
    rows = pd.read_parquet(files, columns=["id", "epoch", "loss", "target", "margin"])
    rows["confidence"], rows["right"] = np.exp(-rows["loss"]), rows["margin"] > 0
    rows["learned"] = rows["epoch"].where(rows["right"])
    groups = rows.groupby("id")
    rows["forgotten"] = groups["right"].shift(fill_value=False) & ~rows["right"]
    return groups.agg(
        target=("target", "last"),
        mean_loss=("loss", "mean"),
        loss_std=("loss", "std"),
        mean_margin=("margin", "mean"),
        confidence=("confidence", "mean"),
        variability=("confidence", "std"),
        right=("right", "mean"),
        first_learned=("learned", "min"),
        forgotten=("forgotten", "sum"),
    )


def pandas_suspects(files: Path) -> pd.DataFrame:
    """Mean margin and loss, and the commonest rival: less than `suspects` works out."""
    rows = pd.read_parquet(files, columns=["id", "loss", "target", "rival", "margin"])
    table = rows.groupby("id").agg(
        target=("target", "last"), loss=("loss", "mean"), margin=("margin", "mean")
    )
    rivals = rows.groupby(["id", "rival"], sort=False).size().sort_values().reset_index()
    table["suggested"] = rivals.groupby("id")["rival"].last()
    return table.sort_values("margin")


def compare(folder: Path, shape: Shape) -> None:
    write_run(folder, shape)
    run, files = load_run(folder), folder / "samples" / "phase=train"
    one_id, last = run.hardest("train", 1)["id"].iloc[0], [("epoch", "==", shape.epochs - 1)]
    races = {
        "dynamics": (lambda: run.dynamics("train"), lambda: pandas_dynamics(files)),
        "suspects": (lambda: run.suspects("train"), lambda: pandas_suspects(files)),
        "hardest": (
            lambda: run.hardest("train"),
            lambda: pd.read_parquet(files, filters=last).nlargest(20, "loss"),
        ),
        "history": (
            lambda: run.history("train", one_id),
            lambda: pd.read_parquet(files, filters=[("id", "==", one_id)]),
        ),
    }
    for question, contenders in races.items():
        ours, theirs = side_by_side(*contenders, rounds=3)
        report(
            f"`{question}`, {shape.name}",
            ours,
            "pandas",
            theirs,
            2 if question in ("dynamics", "suspects") else None,
        )


def time_and_memory(folder: Path, question: str) -> None:
    import resource  # Unix only, like this measurement

    start = time.process_time()
    getattr(load_run(folder), question)("train")
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    verdict = "under 1 GB" + (", missed" if peak >= 1e9 else "")
    row(f"`{question}`, {IMAGENET.name}", f"{duration(seconds)}, {peak / 1e6:.0f} MB", "", "", "", verdict)


def in_new_process(function: object, *args: object) -> None:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(function, args)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--imagenet", action="store_true", help="writes 1.3 GB of temporary files")
    imagenet = parser.parse_args().imagenet
    with tempfile.TemporaryDirectory() as scratch:
        if imagenet:
            in_new_process(write_run, Path(scratch), IMAGENET)
            for question in ("dynamics", "suspects", "hardest"):
                in_new_process(time_and_memory, Path(scratch), question)
        else:
            for number, shape in enumerate(SHAPES):
                compare(Path(scratch) / str(number), shape)


if __name__ == "__main__":
    main()
