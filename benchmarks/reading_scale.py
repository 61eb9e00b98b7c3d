"""How reading grows: each job against the same job at ten times the size, where linear is 10×."""

import contextlib
import io
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.reading_logs import FILE, image_log, run_sections, scalar_logs, scalar_records
from benchmarks.timing import duration, row, side_by_side
from tb_losscurves import diff, load_runs
from tb_losscurves.analysis.loading import RunCollection
from tb_losscurves.cli import main as cli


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


def logged(scratch: Path, runs: int, epochs: int, phases: int = 2, samples: int = 4) -> Path:
    from tb_losscurves import LossLogger

    folder, rng = scratch / f"logged{runs}x{epochs}x{phases}x{samples}", np.random.default_rng(0)
    names = ["train", "val", *(f"task{number}" for number in range(phases - 2))]
    ids = np.arange(samples)
    for number in range(0 if folder.exists() else runs):
        with LossLogger(
            folder / f"run{number}", hparams={"lr": number // 5, "seed": number % 5}, figure_every=0
        ) as log:
            for epoch in range(epochs):
                losses = rng.random(samples) + 2 * np.exp(-4 * epoch / epochs)
                for name in names:
                    log.add_batch(name, losses, rng.random((samples, 10), np.float32), ids % 10, ids=ids)
                log.end_epoch()
    return folder


def commands(work: str, small: Path, large: Path) -> None:
    def quietly(*arguments: object) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            assert cli([str(argument) for argument in arguments]) < 2

    jobs: dict[str, Callable[[Path], object]] = {
        "compare": lambda folder: quietly("compare", folder),
        "compare --group": lambda folder: quietly("compare", folder, "--group"),
        "check": lambda folder: quietly("check", folder),
        "plot": lambda folder: quietly("plot", folder, "-o", folder / "out.png"),
        "export": lambda folder: quietly("export", folder, "-o", folder / "out.csv"),
        "diff": lambda folder: quietly("diff", folder / "run0", folder / "run0", "--epoch", "0,last"),
    }
    for name, job in jobs.items():
        growth(f"`{name}`, {work}", job, small, large)


def samples(scratch: Path) -> None:
    folders = (logged(scratch, 2, 1, samples=count) for count in (128_000, 1_280_000))
    growth("`diff`, 128,000 samples", lambda folder: diff(folder / "run0", folder / "run1"), *folders)


SECTIONS: dict[str, Callable[[Path], None]] = {
    "sizes": sizes,
    "memory": memory,
    "refresh": refresh,
    "phases": lambda at: commands("5 phases of 200 epochs", logged(at, 1, 200, 5), logged(at, 1, 200, 50)),
    "epochs": lambda at: commands("10,000 epochs", logged(at, 1, 10**4), logged(at, 1, 10**5)),
    "runs": lambda at: commands("200 runs of 20 epochs", logged(at, 200, 20), logged(at, 2000, 20)),
    "samples": samples,
}


def main() -> None:
    run_sections(__doc__, SECTIONS)


if __name__ == "__main__":
    main()
