"""Reading event files, against TensorBoard's EventAccumulator and tbparse. All three verify checksums."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import google_crc32c
from tbparse import SummaryReader
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.tensorflow_stub import pywrap_tensorflow

from benchmarks.reading_logs import image_log, run_sections, scalar_logs
from benchmarks.stored_runs import Shape, write_runs
from benchmarks.timing import report, side_by_side
from tb_losscurves import load_runs

TBPARSE_SCRIPT = """
import sys
from tbparse import SummaryReader

table = SummaryReader(sys.argv[1], extra_columns={"dir_name"}).scalars
val = table[table.tag == "Loss/val"]
print(val.loc[val.groupby("dir_name").value.idxmin()].sort_values("value"))
"""


def into_arrays(folder: Path) -> int:
    return sum(len(curve.values) for run in load_runs(folder).values() for curve in run.series.values())


def into_frames(folder: Path) -> int:
    return sum(len(run.curves) for run in load_runs(folder).values())


def with_accumulator(folder: Path) -> int:
    accumulators = (EventAccumulator(str(run), {"scalars": 0}).Reload() for run in folder.iterdir())
    return sum(len(each.Scalars(tag)) for each in accumulators for tag in each.Tags()["scalars"])


def with_c_checksum(folder: Path) -> int:
    """Without TensorFlow, TensorBoard works out checksums in Python, which is most of its time."""
    with patch.object(pywrap_tensorflow, "crc32c", google_crc32c.value):
        return with_accumulator(folder)


def with_tbparse(folder: Path) -> int:
    return len(SummaryReader(str(folder), extra_columns={"dir_name"}).scalars)


def compare_readers(work: str, folder: Path) -> None:
    """Ours are medians. The others are timed once, since each takes up to half a minute."""
    arrays, frames = side_by_side(lambda: into_arrays(folder), lambda: into_frames(folder), rounds=3)
    others: dict[str, Callable[[Path], int]] = {
        "EventAccumulator with a C checksum": with_c_checksum,
        "EventAccumulator": with_accumulator,
        "tbparse": with_tbparse,
    }
    for name, read in others.items():
        start = time.process_time()
        count = read(folder)
        theirs = time.process_time() - start
        assert count == into_arrays(folder), f"{name} read other points"
        if read is not with_tbparse:
            report(f"{work}, into arrays", arrays, name, theirs, 5)
        report(f"{work}, into DataFrames", frames, name, theirs, 5)


def own_runs(scratch: Path) -> None:
    for work, shape in {
        "A LossLogger run of 20,000 epochs": Shape(20, 20_000, classes=10, phases=2, runs=1),
        "500 LossLogger runs of 30 epochs": Shape(20, 30, classes=10, phases=2, runs=500),
    }.items():
        if not (folder := scratch / work).exists():
            write_runs(folder, shape)
        compare_readers(work, folder)


def command(scratch: Path) -> None:
    def process(*arguments: str | Path) -> Callable[[], object]:
        return lambda: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    for events in (400, 20_000):
        folder = scalar_logs(scratch, 10, events)
        contenders = (
            process("-m", "tb_losscurves.cli", "compare", folder),
            process("-c", TBPARSE_SCRIPT, folder),
        )
        ours, theirs = side_by_side(*contenders, rounds=5 if events < 1000 else 2, clock=time.perf_counter)
        report(f"`compare`, 10 runs of {events:,} events, wall time", ours, "a tbparse script", theirs, 2)


SECTIONS: dict[str, Callable[[Path], None]] = {
    "million": lambda scratch: compare_readers("A million scalars", scalar_logs(scratch, 1, 10**6)),
    "runs": lambda scratch: compare_readers("500 runs of 200 scalars", scalar_logs(scratch, 500, 200)),
    "images": lambda scratch: compare_readers("200 images of 100 kB, 800 scalars", image_log(scratch, 200)),
    "own": own_runs,
    "command": command,
}


def main() -> None:
    run_sections(__doc__, SECTIONS)


if __name__ == "__main__":
    main()
