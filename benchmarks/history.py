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

import numpy as np
import pandas as pd

from benchmarks.stored_runs import Shape, write_run
from benchmarks.timing import duration, report, row, side_by_side
from tb_losscurves import load_run

SHAPES = {
    "200,000 samples × 30 epochs": Shape(200_000, 30),
    "100,000 × 30, 21,000 classes, drop_last": Shape(100_000, 30, 21_000, dropped=100),
    "100,000 × 20, string ids": Shape(100_000, 20, string_ids=True),
    "100,000 × 20, string ids, drop_last": Shape(100_000, 20, string_ids=True, dropped=100),
    "20 × 100,000": Shape(20, 100_000, 10),
    "2,000 × 10": Shape(2000, 10, 10),
}
IMAGENET = Shape(1_281_167, 90, dropped=143)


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


def compare(folder: Path, name: str, shape: Shape) -> None:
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
            f"`{question}`, {name}",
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
    row(
        f"`{question}`, 1,281,167 samples × 90 epochs",
        f"{duration(seconds)}, {peak / 1e6:.0f} MB",
        "",
        "",
        "",
        verdict,
    )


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
            for number, (name, shape) in enumerate(SHAPES.items()):
                compare(Path(scratch) / str(number), name, shape)


if __name__ == "__main__":
    main()
