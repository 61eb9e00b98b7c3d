"""Every reading call, command and route of the tab, on each shape at three sizes.

A cell gives the time at the large size, and how many times as long ten times that size takes.

python -m benchmarks.scale                       # every shape, in about 35 minutes
python -m benchmarks.scale --only masks runs     # some of them
"""

import contextlib
import gc
import io
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.reading_logs import run_sections
from benchmarks.stored_runs import Shape, write_runs
from benchmarks.timing import duration, row
from tb_losscurves import RunCollection, diff, leaderboard, load_run, load_runs
from tb_losscurves.analysis.samples import NotRecorded
from tb_losscurves.cli import main as cli
from tb_losscurves.dashboard import cache
from tb_losscurves.dashboard.live import LiveRuns

# Each shape at its large size, and the dimension that grows.
SHAPES = {
    "samples": (Shape(1_281_167, 3), "samples"),
    "string-ids": (Shape(1_281_167, 3, string_ids=True, dropped=100), "samples"),
    "classes": (Shape(1_281_167, 3, classes=21_000), "samples"),
    "masks": (Shape(1_281_167, 3, classes=21, kind="masks"), "samples"),
    "outputs": (Shape(1_281_167, 3, kind="outputs"), "samples"),
    "phases": (Shape(20, 200, classes=10, phases=50), "phases"),
    "epochs": (Shape(20, 100_000, classes=10), "epochs"),
    "runs": (Shape(20, 30, classes=10, phases=2, runs=2000), "runs"),
}


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float | None] = {}  # None where the shape has no answer
        self.largest_answer = 0

    def time(self, label: str, job: Callable[..., Any], *arguments: Any) -> Any:
        gc.collect()
        self.seconds[label], start = None, time.process_time()
        with contextlib.suppress(NotRecorded):
            result = job(*arguments)
            self.seconds[label] = time.process_time() - start
            return result


def time_calls(watch: Stopwatch, folder: Path) -> None:
    """What a run works out once and keeps counts towards the first call that needs it."""
    watch.time("`leaderboard`", leaderboard, watch.time("`load_runs`", load_runs, folder))
    collection = RunCollection(folder)
    collection.refresh()
    watch.time("`refresh`, nothing new", collection.refresh)
    run, other = watch.time("`load_run`", load_run, folder / "run0"), collection.runs["run1"]
    del collection
    watch.time("`curves`", lambda: run.curves)
    watch.time("`best`", run.best, "loss", "train")
    watch.time("`diagnose`", run.diagnose)
    hardest = watch.time("`hardest`", run.hardest, "train")
    watch.time("`samples`, one epoch", run.samples, "train", 1)
    watch.time("`history`", run.history, "train", hardest["id"].iloc[0])
    for name in ("loss_share", "loss_quantiles", "by_class", "confused_pairs", "dynamics", "suspects"):
        watch.time(f"`{name}`", getattr(run, name), "train")
    watch.time("`diff`", diff, run, other, "train")


def command(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        assert cli([str(argument) for argument in arguments]) < 2


def time_commands(watch: Stopwatch, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        for label, arguments in {
            "compare": [folder],
            "compare --group": [folder],
            "check": [folder],
            "plot": [folder, "-o", f"{out}/curves.png"],
            "export": [folder, "-o", f"{out}/curves.csv"],
            "diff": [folder / "run0", folder / "run1", "--phase", "train"],
            "samples": [folder / "run0"],
            "report": [folder, "-o", f"{out}/report.html"],
        }.items():
            watch.time(f"`tb-losscurves {label}`", command, *label.split(), *arguments)


def ask_route(watch: Stopwatch, runs: LiveRuns, route: str, remark: str = "", /, **parameters: Any) -> Any:
    cache.store.clear()
    label = f"Route `{route}`{remark}"
    text = watch.time(label, runs.answer, route, parameters)
    watch.largest_answer = max(watch.largest_answer, len(text))
    answer = json.loads(text)
    if "unavailable" in answer:
        assert "no single class" in answer["unavailable"], answer
        watch.seconds[label] = None
    return answer


def time_routes(watch: Stopwatch, folder: Path) -> None:
    """In the order in which the views ask, with nothing cached."""
    ask = partial(ask_route, watch, LiveRuns([("", str(folder))]))
    overview = ask("overview")
    ask("overview", ", on reload")
    names = [run["name"] for run in overview["runs"]][:8]
    phases = next(metric["phases"] for metric in overview["metrics"] if metric["name"] == "loss")
    ask("curves", metric="loss", axis="epoch", runs=names, phases=phases)
    ask("outlines", metric="loss", axis="epoch")
    where = {"run": "run0", "phase": "train"}
    ask("records", **where)
    ask("distribution", **where)
    for route in ("histogram", "predictions", "mistakes"):
        ask(route, **where, epoch=1)
    ask("details", **where, ids=[sample["id"] for sample in ask("samples", **where, epoch=1)["samples"]])
    for route in ("data_map", "suspects", "suspects_csv"):
        ask(route, **where)
    pair = {"a": "run0", "b": "run1", "phase": "train"}
    ask("compare", **pair)
    ask("changes", **pair, change="fixed")


def time_all(warm_up: Path, folder: Path) -> Stopwatch:
    for place in (warm_up, folder):  # The first pass pays for the imports.
        watch = Stopwatch()
        for timer in (time_calls, time_commands, time_routes):
            timer(watch, place)
    return watch


def three_sizes(measured: dict[str, list[Stopwatch]], name: str, scratch: Path) -> None:
    large, dimension = SHAPES[name]
    count = getattr(large, dimension)
    small = large._replace(**{dimension: max(count // 1000, 2)})
    shapes = [small, large, large._replace(**{dimension: 10 * count})]
    folders = [scratch / f"{name}-{getattr(shape, dimension)}" for shape in shapes]
    watches = measured[name] = []
    for shape, folder in zip(shapes, folders, strict=True):
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            if not folder.exists():
                pool.apply(write_runs, (folder, shape))
            watches.append(pool.apply(time_all, (folders[0], folder)))

    print(f"Timed {name}.", file=sys.stderr)


def print_table(measured: dict[str, list[Stopwatch]]) -> None:
    row("Work", "Slowest small", *measured)
    row(*["---"] * (len(measured) + 2))
    for label in next(iter(measured.values()))[0].seconds:
        seconds = [[watch.seconds[label] for watch in watches] for watches in measured.values()]
        cells = [
            "" if large is None else f"{duration(large)}, ×{huge / large:.0f}" for _, large, huge in seconds
        ]
        row(label, duration(max(small or 0 for small, _, _ in seconds)), *cells)
    sizes = ([watch.largest_answer for watch in watches] for watches in measured.values())
    row("Largest answer", "", *(f"{large / 1e6:.2f} MB, ×{huge / large:.0f}" for _, large, huge in sizes))


def main() -> None:
    measured: dict[str, list[Stopwatch]] = {}
    run_sections(__doc__, {name: partial(three_sizes, measured, name) for name in SHAPES})
    print_table(measured)


if __name__ == "__main__":
    main()
