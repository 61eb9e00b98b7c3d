"""The tab against TensorBoard's own, and changing epoch against reading that epoch's file.

python -m benchmarks.dashboard                # every part
python -m benchmarks.dashboard opening-10     # one of them
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import urlopen

import numpy as np
import pyarrow.parquet as pq

from benchmarks.stored_runs import Shape, write_run
from benchmarks.timing import report, side_by_side
from tb_losscurves.dashboard import cache
from tb_losscurves.dashboard.live import LiveRuns
from tests.dashboard.browser import LAPTOP, chromium, tensorboard

EPOCHS = 1000

# Both of the tab's charts with their lines, ready to be zoomed.
_OURS_DRAWN = """() => {
    const frame = document.querySelector("iframe[src*=loss_curves]")?.contentDocument;
    return frame?.querySelectorAll(".curve-grid .chart:has(path.js-line)").length === %d;
}"""
# Two cards of Time Series, the train and the val loss. Their lines are pixels that a worker paints.
_THEIRS_DRAWN = """() => {
    const hasLines = (canvas) => {
        const copy = new OffscreenCanvas(64, 64).getContext("2d");
        copy.drawImage(canvas, 0, 0, 64, 64);
        return copy.getImageData(0, 0, 64, 64).data.some(Boolean);
    };
    const canvases = [...document.querySelectorAll("scalar-card:not(:has(mat-spinner)) line-chart canvas")];
    return canvases.length > 1 && canvases.slice(0, 2).every(hasLines);
}"""
_STOPWATCH = """window.stopwatch = window === top && (async () => {
    const reached = %s;
    while (!reached()) await new Promise((done) => setTimeout(done, 25));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() / 1000;
})();"""
_START = """
import sys
from tensorboard import default, program
if sys.argv[1] == "without":
    default.get_dynamic_plugins = lambda: []
board = program.TensorBoard(default.get_static_plugins() + default.get_dynamic_plugins())
board.configure(logdir=sys.argv[2], host="127.0.0.1", port=0, load_fast="false")
board.launch()
"""


def write_sweep(folder: Path, runs: int, epochs: int) -> None:
    """Ten LossLogger runs of noisy classifiers, and copies of them to make up the number."""
    import torch

    from tb_losscurves import LossLogger

    torch.manual_seed(0)
    targets = torch.arange(16) % 4
    for number in range(min(runs, 10)):
        with LossLogger(folder / f"run-{number}", hparams={"lr": 0.5**number}, figure_every=0) as log:
            for epoch in range(epochs):
                skill = np.log1p(epoch * (10 + number) / epochs) * torch.eye(4)[targets]
                for phase in ("train", "val"):
                    outputs = torch.randn(16, 4) + skill
                    losses = torch.nn.functional.cross_entropy(outputs, targets, reduction="none")
                    log.add_batch(phase, losses, outputs, targets, ids=torch.arange(16))
                log.end_epoch()
    for number in range(10, runs):
        shutil.copytree(folder / f"run-{number % 10}", folder / f"run-{number}")


def startup(folder: Path) -> None:
    def start(variant: str) -> None:
        subprocess.run([sys.executable, "-c", _START, variant, folder], check=True, capture_output=True)

    ours, theirs = side_by_side(
        partial(start, "with"), partial(start, "without"), rounds=9, clock=time.perf_counter
    )
    report("Starting TensorBoard", ours, "without the tab", theirs, round(1 / 1.1, 2))


def _wait_until_loaded(address: str, runs: int) -> None:
    """TensorBoard reads the logs before anyone opens its page, and is given the time for it."""
    query = f"{address}data/plugin/scalars/scalars?tag={quote('loss/val', safe='')}&run="
    for number in range(runs):
        while True:
            try:
                if json.load(urlopen(f"{query}run-{number}"))[-1][1] == EPOCHS - 1:
                    break
            except OSError:
                time.sleep(0.2)


def _open(browser: Any, address: str, condition: str) -> float:
    """Seconds by the wall clock from a new browser profile's first request until the condition is painted."""
    with browser.new_context(viewport=LAPTOP) as context:
        page = context.new_page()
        page.add_init_script(_STOPWATCH % condition)
        page.goto(address, wait_until="commit")
        return page.evaluate("stopwatch")


def opening(folder: Path, runs: int, target: float) -> None:
    write_sweep(folder, runs, EPOCHS)
    with tensorboard("--logdir", folder) as address, chromium() as browser:
        _wait_until_loaded(address, runs)
        rounds = [
            (
                _open(browser, f"{address}#timeseries", _THEIRS_DRAWN),
                _open(browser, f"{address}#loss_curves", _OURS_DRAWN % 2),
            )
            for _ in range(4)
        ]
    theirs, ours = np.median(rounds[1:], axis=0)
    work = f"Opening {runs} runs of {EPOCHS:,} epochs"
    report(f"{work}, until the charts can be zoomed", ours, "Time Series", theirs, target)
    # TensorBoard has read the logs by then, while the tab reads them when first opened.
    report(f"{work}, the first time", rounds[0][1], "Time Series", theirs, target)


def many_steps(folder: Path) -> None:
    from tb_losscurves import LossLogger

    seconds, losses = {}, np.random.default_rng(0).exponential(size=(1000, 4))
    for steps in (1000, 1_000_000):
        with LossLogger(folder / str(steps), figure_every=0, store_samples=False) as log:
            for step in range(steps):
                log.add_batch("train", losses[step % 1000] / np.log(step + 2))
                if (step + 1) % (steps // 20) == 0:
                    log.add_batch("val", losses[0] / np.log(step + 2))
                    log.end_phase("val")
        with tensorboard("--logdir", folder / str(steps)) as address, chromium() as browser:
            time.sleep(10)  # TensorBoard reads the log too, on the same cores.
            seconds[steps] = [_open(browser, f"{address}#loss_curves", _OURS_DRAWN % 1) for _ in range(4)]
    few, many = seconds.values()
    report(
        "Opening a million steps", float(np.median(many[1:])), "a thousand", float(np.median(few[1:])), 0.5
    )
    report("Opening a million steps, the first time", many[0], "a thousand", few[0], 0.5)


def changing_epoch(folder: Path) -> None:
    """What a view asks for as its slider moves to an epoch that is not cached, in CPU time."""
    for name, string_ids in (("integer ids", False), ("string ids", True)):
        write_run(folder / name, Shape(1_281_167, 2, string_ids=string_ids))
        change = partial(_change_epoch, LiveRuns([("", str(folder))]), name)
        *views, reading = side_by_side(
            partial(change, "histogram", "samples"),
            partial(change, "predictions", "samples"),
            partial(pq.read_table, min((folder / name).rglob("*.parquet"))),
            rounds=9,
        )
        for view, seconds in zip(("Samples", "Predictions"), views, strict=True):
            report(
                f"Changing epoch in {view}, 1.28 million {name}", seconds, "reading its file", reading, 0.5
            )


def _change_epoch(runs: LiveRuns, run: str, *routes: str) -> None:
    cache.store.clear()
    for route in routes:
        runs.answer(route, {"run": run, "phase": "train", "epoch": 0})


PARTS: dict[str, Callable[[Path], None]] = {
    "startup": startup,
    "opening-10": partial(opening, runs=10, target=1.5),
    "opening-200": partial(opening, runs=200, target=5),
    "steps": many_steps,
    "epoch": changing_epoch,
}


def main() -> None:
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
