"""How reading grows: each job against the same job at ten times the size, where linear is 10×."""

import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

from benchmarks.reading_logs import FILE, image_log, run_sections, scalar_logs, scalar_records
from benchmarks.timing import duration, row, side_by_side
from tb_losscurves import load_runs
from tb_losscurves.analysis.loading import RunCollection


def growth(work: str, job: Callable[[Path], object], small: Path, large: Path) -> None:
    (short,) = side_by_side(lambda: job(small), rounds=1)
    start = time.process_time()
    job(large)
    long = time.process_time() - start
    row(work, duration(short), "ten times the size", duration(long), f"{long / short:.1f}×", "")


def read(folder: Path) -> None:
    for run in load_runs(folder).values():
        assert run.series


def peak_megabytes(folder: Path) -> float:
    tracemalloc.start()
    read(folder)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def sizes(scratch: Path) -> None:
    growth("Read a million scalars", read, scalar_logs(scratch, 1, 10**6), scalar_logs(scratch, 1, 10**7))
    growth("Read 500 runs", read, scalar_logs(scratch, 500, 200), scalar_logs(scratch, 5000, 200))
    growth("Read 200 images", read, image_log(scratch, 200), image_log(scratch, 2000))


def memory(scratch: Path) -> None:
    for work, folders in {
        "Peak memory, 100,000 scalars": (scalar_logs(scratch, 1, 10**5), scalar_logs(scratch, 1, 10**6)),
        "Peak memory, 500 runs": (scalar_logs(scratch, 500, 200), scalar_logs(scratch, 5000, 200)),
        "Peak memory, 200 images": (image_log(scratch, 200), image_log(scratch, 2000)),
    }.items():
        small, large = map(peak_megabytes, folders)
        row(work, f"{small:.1f} MB", "ten times the size", f"{large:.1f} MB", f"{large / small:.1f}×", "")


def refresh_seconds(folder: Path, events: int) -> float:
    collection, path = RunCollection(folder), folder / "run0" / FILE
    collection.refresh()
    size = path.stat().st_size
    additions = iter(
        [b"".join(scalar_records(range(events + 25 * n, events + 25 * n + 25))) for n in range(21)]
    )
    with open(path, "ab", buffering=0) as file:
        (seconds,) = side_by_side(lambda: (file.write(next(additions)), collection.refresh()), rounds=20)
        file.truncate(size)
    return seconds


def refresh(scratch: Path) -> None:
    short, long = (refresh_seconds(scalar_logs(scratch, 1, events), events) for events in (10**5, 10**6))
    work = "Refresh after 100 new events, on 100,000"
    row(work, duration(short), "ten times the size", duration(long), f"{long / short:.1f}×", "")


SECTIONS: dict[str, Callable[[Path], None]] = {"sizes": sizes, "memory": memory, "refresh": refresh}


def main() -> None:
    run_sections(__doc__, SECTIONS)


if __name__ == "__main__":
    main()
