"""Two trained models, sample by sample."""

import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import bdtr, stdtr

from tb_losscurves.analysis.groups import t_interval
from tb_losscurves.analysis.loading import Location, load_run
from tb_losscurves.analysis.pairing import Side, pair_samples, read_side
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import name_classes
from tb_losscurves.analysis.samples.records import to_series
from tb_losscurves.format.record import Columns
from tb_losscurves.format.spellings import VAL

EpochChoice = int | Literal["best", "last"]

_SIGNIFICANCE = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """Differences are b minus a, so a negative `loss_delta` favours b."""

    a: str
    b: str
    phase: str
    epoch_a: int
    epoch_b: int
    count: int  # the samples that both runs recorded
    loss_a: float
    loss_b: float
    loss_delta: float
    loss_interval: tuple[float, float]  # 95%
    loss_p_value: float  # of the paired t-test
    p_value: float  # of the exact McNemar test for classifiers, and otherwise `loss_p_value`
    error_a: float | None  # None unless each sample is either right or wrong
    error_b: float | None
    fixed: list  # wrong in a and right in b
    broken: list
    by_class: pd.DataFrame
    caveats: list[str]
    columns: Columns  # those of `samples`, as arrays
    units: tuple[str, str] = ("epoch", "epoch")  # "pass" for a run without epochs

    @cached_property
    def samples(self) -> pd.DataFrame:
        return pd.DataFrame({name: to_series(column) for name, column in self.columns.items()})

    @property
    def summary(self) -> str:
        low, high = self.loss_interval
        text = (
            f"On {self.count:,} {self.phase} samples, the loss goes from {self.loss_a:.4g} ({self.a}, "
            f"{self.units[0]} {self.epoch_a}) to {self.loss_b:.4g} ({self.b}, {self.units[1]} {self.epoch_b})"
        )
        if math.isfinite(low):
            verdict = "lower" if high < 0 else "higher" if low > 0 else "no clear difference"
            text += f": {verdict}, {self.loss_delta:+.3g} with a 95% interval of {low:+.3g} to {high:+.3g}"
        text += "."
        if self.error_a is not None:
            verdict = "more than" if self.p_value < _SIGNIFICANCE else "within what"
            text += (
                f" {self.b} fixes {len(self.fixed):,} samples and breaks {len(self.broken):,}, taking the "
                f"error from {self.error_a:.2%} to {self.error_b:.2%}. That change is {verdict} chance would "
                f"explain (exact McNemar p = {self.p_value:.2g})."
            )
        return text

    def __repr__(self) -> str:
        return "\n".join([self.summary, *self.caveats])


def diff(
    a: Run | Location,
    b: Run | Location,
    phase: str = VAL,
    epoch: EpochChoice | tuple[EpochChoice, EpochChoice] = "best",
) -> Diff:
    """Compare two runs on the same samples, at each one's best or last epoch, or at numbered ones.

    Raises ValueError if a run has no sample ids, or if the same id has different targets in the two.
    """
    runs = _two_runs(a, b)
    choices = epoch if isinstance(epoch, tuple | list) else (epoch, epoch)
    one, other = (read_side(run, phase, choice) for run, choice in zip(runs, choices, strict=True))
    samples = pair_samples(one, other)

    loss_a, influence_a = _mean_loss(samples, "a")
    loss_b, influence_b = _mean_loss(samples, "b")
    count, delta = len(samples["id"]), loss_b - loss_a
    with np.errstate(invalid="ignore", over="ignore"):
        error = float((influence_b - influence_a).std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan
    loss_p_value = float(delta == 0) if error == 0 else 2 * float(stdtr(count - 1, -abs(delta) / error))

    is_graded = "right_a" in samples
    fixed = _ids_where(samples, samples["right_a"] < samples["right_b"]) if is_graded else []
    broken = _ids_where(samples, samples["right_a"] > samples["right_b"]) if is_graded else []
    return Diff(
        a=one.run.name,
        b=other.run.name,
        phase=one.phase,
        epoch_a=one.epoch,
        epoch_b=other.epoch,
        count=count,
        loss_a=loss_a,
        loss_b=loss_b,
        loss_delta=delta,
        loss_interval=t_interval(delta, error, count),
        loss_p_value=loss_p_value,
        p_value=_mcnemar(len(fixed), len(broken)) if is_graded else loss_p_value,
        error_a=float((~samples["right_a"]).mean()) if is_graded else None,
        error_b=float((~samples["right_b"]).mean()) if is_graded else None,
        fixed=fixed,
        broken=broken,
        by_class=_by_class(samples, one.run.class_names or other.run.class_names),
        columns=samples,
        units=(one.run.store.unit(one.phase), other.run.store.unit(other.phase)),
        caveats=_caveats(one, other, samples),
    )


def _ids_where(samples: Columns, mask: np.ndarray) -> list[Any]:
    return samples["id"].take(np.flatnonzero(mask)).to_numpy(zero_copy_only=False).tolist()


def _two_runs(a: Run | Location, b: Run | Location) -> list[Run]:
    loaded = {run: run if isinstance(run, Run) else load_run(run) for run in {a, b}}
    runs = [loaded[a], loaded[b]]
    if runs[0].name == runs[1].name and runs[0].folder != runs[1].folder:
        runs = [copy(run) for run in runs]
        for run in runs:
            run.name = str(run.folder)
    return runs


def _mean_loss(samples: Columns, side: str) -> tuple[float, np.ndarray]:
    """The weighted mean, and each sample's pull on it. Without weights the pulls give the paired t-test."""
    losses, weights = samples[f"loss_{side}"].astype(float), samples.get(f"weight_{side}")
    with np.errstate(all="ignore"):
        if weights is None:
            return float(losses.mean()), losses - losses.mean()
        losses, weights = np.where(weights == 0, 0, losses), weights.astype(float)
        mean = float((losses * weights).sum() / weights.sum())
        return mean, weights * (losses - mean) / weights.mean()


def _mcnemar(fixed: int, broken: int) -> float:
    return min(1.0, 2 * float(bdtr(min(fixed, broken), fixed + broken, 0.5)))


def _by_class(samples: Columns, class_names: list[str] | None) -> pd.DataFrame:
    """One row a class, those that lost most first."""
    if "right_a" not in samples or "target" not in samples:
        return pd.DataFrame(columns=["target", "count", "fixed", "broken", "net", "loss_delta"])
    rows, classes = pd.factorize(samples["target"], sort=True)
    was, now, count = samples["right_a"], samples["right_b"], np.bincount(rows)
    fixed, broken = (np.bincount(rows[chosen], minlength=len(classes)) for chosen in (was < now, was > now))
    with np.errstate(invalid="ignore"):
        delta = np.bincount(rows, samples["loss_b"].astype(float) - samples["loss_a"]) / count
    table = pd.DataFrame({"target": classes, "count": count, "fixed": fixed, "broken": broken})
    table = table.assign(net=fixed - broken, loss_delta=delta)
    if class_names:
        table.insert(1, "target_name", name_classes(table["target"], class_names))
    return table.sort_values("net", kind="stable", ignore_index=True)


def _caveats(one: Side, other: Side, samples: Columns) -> list[str]:
    caveats = [
        "This compares two trained models, not two recipes: another seed can move the result further than "
        "this interval. To compare recipes, train several seeds of each."
    ]
    if one.chosen_on_itself or other.chosen_on_itself:
        caveats.append(
            f"The best {one.run.store.unit(one.phase)} was chosen on these same {one.phase} samples, so the values "
            "are optimistic."
        )
    if (count := len(samples["id"])) < max(one.size, other.size):
        caveats.append(
            f"Only the {count:,} samples in both runs count: {one.run.name} recorded "
            f"{one.size:,} and {other.run.name} {other.size:,}."
        )
    for side, column in ((one, "loss_a"), (other, "loss_b")):
        if bad := int((~np.isfinite(samples[column])).sum()):
            caveats.append(f"{side.run.name} has {bad:,} non-finite losses, so there is no loss interval.")
        caveats += side.remarks
    return caveats
