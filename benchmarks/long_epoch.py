"""The memory that one epoch of 100 million samples takes, with ids, predictions and storage."""

import tempfile
import threading
import time
from pathlib import Path

import psutil
import torch

from benchmarks.timing import row
from benchmarks.writing import classifier_batch
from tb_losscurves import LossLogger, load_run

SAMPLES, ROWS, LIMIT = 100_000_000, 4000, 200e6


def main() -> None:
    torch.manual_seed(0)
    batches, process, done = (
        [classifier_batch(ROWS, 10) for _ in range(16)],
        psutil.Process(),
        threading.Event(),
    )
    with tempfile.TemporaryDirectory() as folder:
        sizes = [process.memory_info().rss]

        def measure() -> None:
            while not done.wait(0.01):
                sizes.append(process.memory_info().rss)

        threading.Thread(target=measure).start()
        start = time.perf_counter()
        with LossLogger(folder) as log:
            for number in range(SAMPLES // ROWS):
                ids = torch.arange(number * ROWS, (number + 1) * ROWS) * 7919 % SAMPLES
                log.add_batch("train", *batches[number % len(batches)], ids=ids)
            log.end_epoch()
        seconds = time.perf_counter() - start
        done.set()
        assert load_run(folder).store.layout("train").rows.sum() == SAMPLES
        stored = sum(file.stat().st_size for file in Path(folder).rglob("*.parquet"))
    added = max(sizes) - sizes[0]
    verdict = "200 MB" + (", missed" if added > LIMIT else "")
    row("Memory added by an epoch of 100 million samples", f"{added / 1e6:.0f} MB", "", "", "", verdict)
    row(
        "The same epoch's time and disk",
        f"{seconds:.0f} s, {stored / SAMPLES:.1f} B a sample",
        "",
        "",
        "",
        "",
    )


if __name__ == "__main__":
    main()
