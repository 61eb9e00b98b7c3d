"""How often `diagnose` and losslint find an induced fault, and how often they cry wolf.

The rules were tuned on seeds below 1000. A fault counts as induced whether or not it took effect.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import torch

from benchmarks.diagnosis_runs import FAULTS, HEALTHY, train
from benchmarks.diagnosis_steps import KINDS, train_by_steps
from benchmarks.timing import row
from tb_losscurves import Run, load_runs

LOSSLINT_KINDS = {
    "nan_inf": ["non_finite"],
    "divergence": ["divergence"],
    "loss_spike": ["spike"],
    "overfit_onset": ["overfitting"],
    "stagnation": ["plateau", "not_learning"],
}


def losslint_findings(runs: dict[str, Run], scratch: Path) -> dict[str, set[str]]:
    """losslint gets each run as a CSV file with the column names that it knows."""
    for name, run in runs.items():
        points = run.curves.query("metric == 'loss'")
        table = points.assign(value=points["value"].map(repr)).pivot(
            index="step", columns="phase", values="value"
        )
        # A step without a validation is left empty, and a NaN is written out.
        table.rename(columns={"train": "loss", "val": "eval_loss"}).to_csv(scratch / f"{name}.csv")
    command = [Path(sys.executable).with_name("losslint"), "check", "--format", "json", scratch]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    found: dict[str, set[str]] = {Path(run["source"]).stem: set() for run in report["runs"]}
    for each in report["findings"]:
        found[Path(each["source"]).stem].update(LOSSLINT_KINDS[each["check"]])
    return found


def share(hits: list[bool]) -> str:
    return f"{sum(hits)} of {len(hits)} ({sum(hits) / len(hits):.0%})"


def report(tools: list[dict[str, set[str]]]) -> None:
    def found(faults: tuple[str, ...]) -> list[str]:
        cases = [(name, name.split("-")[0]) for name in tools[0] if name.startswith(faults)]
        return [share([fault in tool[name] for name, fault in cases]) for tool in tools]

    print("| Induced | diagnose | losslint |\n|---|---|---|")
    for fault in FAULTS:
        row(fault, *found((fault,)))
    row("All faults", *found(FAULTS))
    row("All but still_improving, which losslint has no check for", *found(FAULTS[:-1]))
    healthy = [name for name in tools[0] if name.startswith(HEALTHY)]
    # A healthy run may well be still improving. Anything else said of it is a false alarm.
    row("False alarms", *(share([bool(tool[n] - {"still_improving"}) for n in healthy]) for tool in tools))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument(
        "--each", type=int, default=15, help="runs of each fault; there are 7 times as many healthy"
    )
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs and reuse them")
    parser.add_argument("--steps", choices=KINDS, help="train other models, without epochs")
    arguments = parser.parse_args()
    trainer = partial(train_by_steps, KINDS[arguments.steps]) if arguments.steps else train
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch, "runs")
        for condition in (*FAULTS, HEALTHY):
            count = arguments.each * (len(FAULTS) if condition == HEALTHY else 1)
            for seed in range(arguments.first_seed, arguments.first_seed + count):
                if not (folder / f"{condition}-{seed}").exists():
                    trainer(folder / f"{condition}-{seed}", condition, seed)
        runs = load_runs(folder)
        ours = {name: {finding.kind for finding in run.diagnose()} for name, run in runs.items()}
        tables = Path(scratch, "tables")
        tables.mkdir()
        report([ours, losslint_findings(runs, tables)])


if __name__ == "__main__":
    main()
