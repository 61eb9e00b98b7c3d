"""Every call, command and route about metadata, steps and spikes, at a usual size and at ten times that."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.reading_logs import run_sections
from benchmarks.scale import Stopwatch, ask_route, command
from benchmarks.slices import write_run
from benchmarks.timing import duration, row
from tb_losscurves import add_previews, diff, load_run
from tb_losscurves.dashboard.live import LiveRuns

SAMPLES = 128_000
BATCH_SIZES = {"samples": 256, "steps": 16}


def time_calls(watch: Stopwatch, folder: Path, samples: int) -> None:
    run, other = load_run(folder / "run0"), load_run(folder / "run1")
    watch.time("`by_slice`", run.by_slice, "train", "source")
    watch.time("`slice_curves`", run.slice_curves, "train", "source")
    watch.time("`slice_curves`, by steps", partial(run.slice_curves, every=100), "train", "length")
    watch.time("`worst_slices`", run.worst_slices, "train")
    watch.time("`spikes`", run.spikes)
    watch.time("`diff` and its `by_slice`", lambda: diff(run, other, "train").by_slice("source"))
    pictures = np.broadcast_to(np.zeros((32, 32, 3), np.uint8), (samples, 32, 32, 3))
    watch.time("`add_previews`", add_previews, run, "train", pictures)


def time_commands(watch: Stopwatch, folder: Path) -> None:
    run, out = folder / "run0", folder.parent
    for label, arguments in {
        "samples": [run],
        "samples --by source": [run],
        "samples --curves-by source": [run],
        "samples --show spikes": [run],
        "compare": [folder],
        "plot --x step --metric step_loss": [folder, "-o", out / "steps.png"],
        "plot --by source": [folder, "-o", out / "slices.png"],
        "export --by source": [folder, "-o", out / "slices.csv"],
        "diff --by source": [run, folder / "run1", "--phase", "train"],
        "report --metadata": [folder, "-o", out / "report.html"],
    }.items():
        watch.time(f"`tb-losscurves {label}`", command, *label.split(), *arguments)


def time_routes(watch: Stopwatch, folder: Path) -> None:
    ask, where = partial(ask_route, watch, LiveRuns([("", str(folder))])), {"run": "run0", "phase": "train"}
    ask("overview")
    ask("curves", metric="loss", axis="step", runs=["run0", "run1"], phases=["train"])
    ask("records", **where)
    worst = ask("slices", **where, epoch=1, column="source")["rows"][0]
    ask("samples", ", of a slice", **where, epoch=1, conditions=worst["conditions"])
    ask("samples", ", by id", **where, epoch=1, search="77")
    ask("slice_curves", **where, column="source")
    ask("worst_slices", **where, epoch=1, columns=["source", "language", "camera", "site", "length"])
    ask("step_samples", **where, step=ask("spikes", **where)["spikes"][0]["step"])


def two_sizes(name: str, scratch: Path) -> None:
    watches = []
    for samples in (SAMPLES // 20, SAMPLES, 10 * SAMPLES):  # The first pays for the imports.
        if not (folder := scratch / f"{name}-{samples}").exists():
            for seed in range(2):
                write_run(folder / f"run{seed}", samples, BATCH_SIZES[name], seed)
        watches.append(watch := Stopwatch())
        time_calls(watch, folder, samples), time_commands(watch, folder), time_routes(watch, folder)
    row(f"Three epochs in batches of {BATCH_SIZES[name]}", f"{SAMPLES:,} samples", "Ten times as many")
    row("---", "---", "---")
    for label in watch.seconds:
        row(label, *(duration(each.seconds[label] or 0) for each in watches[1:]))


def main() -> None:
    run_sections(__doc__, {name: partial(two_sizes, name) for name in BATCH_SIZES})


if __name__ == "__main__":
    main()
