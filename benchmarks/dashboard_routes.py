"""Every route of the tab on awkward shapes: CPU time with nothing cached, and the size of the answer.

python -m benchmarks.dashboard_routes                  # every shape
python -m benchmarks.dashboard_routes "string ids"     # one of them
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.dashboard import write_sweep
from benchmarks.history import Shape, write_run
from benchmarks.timing import duration, row
from tb_losscurves.dashboard import cache
from tb_losscurves.dashboard.live import LiveRuns


def _two_runs(folder: Path, **shape: Any) -> None:
    write_run(folder / "a", Shape("", **shape))
    shutil.copytree(folder / "a", folder / "b")


SHAPES: dict[str, Callable[[Path], None]] = {
    "small": partial(_two_runs, samples=2000, epochs=10, classes=10),
    "1.28M samples": partial(_two_runs, samples=1_281_167, epochs=5),
    "string ids": partial(_two_runs, samples=1_281_167, epochs=5, string_ids=True),
    "21,000 classes": partial(_two_runs, samples=1_281_167, epochs=5, classes=21_000),
    "50 phases": partial(
        write_sweep, runs=2, epochs=50, phases=("train", "val", *(f"set {n}" for n in range(48)))
    ),
    "100,000 epochs": partial(_two_runs, samples=20, epochs=100_000, classes=10),
    "2,000 runs": partial(write_sweep, runs=2000, epochs=30),
}


def time_routes(folder: Path) -> dict[str, tuple[float, int]]:
    """Seconds and bytes of each route, asked in the order in which the views ask."""
    runs, measured = LiveRuns([("", str(folder))]), {}

    def ask(route: str, label: str = "", **parameters: Any) -> Any:
        cache.store.clear()
        start = time.process_time()
        text = runs.answer(route, parameters)
        measured[label or route] = time.process_time() - start, len(text)
        answer = json.loads(text)
        assert "unavailable" not in answer, answer
        return answer

    overview = ask("overview")
    ask("overview", "overview, on reload")
    names = [run["name"] for run in overview["runs"]][:8]
    phases = next(metric["phases"] for metric in overview["metrics"] if metric["name"] == "loss")
    ask("curves", metric="loss", axis="epoch", runs=names, phases=phases)
    ask("outlines", metric="loss", axis="epoch")
    where = {"run": names[0], "phase": "train"}
    ask("records", **where)
    ask("distribution", **where)
    for route in ("histogram", "predictions", "mistakes"):
        ask(route, **where, epoch=1)
    ask("details", **where, ids=[sample["id"] for sample in ask("samples", **where, epoch=1)["samples"]])
    for route in ("data_map", "suspects", "suspects_csv"):
        ask(route, **where)
    pair = {"a": names[0], "b": names[1], "phase": "train"}
    ask("compare", **pair)
    ask("changes", **pair, change="fixed")
    return measured


def main() -> None:
    shapes = sys.argv[1:] or list(SHAPES)
    columns = []
    for name in ["small", *shapes]:  # The first pass pays for the imports.
        with tempfile.TemporaryDirectory() as folder:
            SHAPES[name](Path(folder))
            columns.append(time_routes(Path(folder)))
    row("Route", *shapes)
    row(*["---"] * (len(shapes) + 1))
    for route in columns[0]:
        row(route, *(duration(column[route][0]) for column in columns[1:]))
    row(
        "Largest answer",
        *(f"{max(size for _, size in column.values()) / 1e6:.2f} MB" for column in columns[1:]),
    )


if __name__ == "__main__":
    main()
