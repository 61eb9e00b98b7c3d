"""Two trained models, sample by sample."""

import math
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import bdtr, stdtr

from tb_losscurves.analysis.compare.groups import t_interval
from tb_losscurves.analysis.compare.pairing import Side, check_same_data, pair_samples, read_side
from tb_losscurves.analysis.loading import Location, load_run
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples import name_classes
from tb_losscurves.analysis.samples.metadata import Metadata
from tb_losscurves.analysis.samples.records import Records, to_series
from tb_losscurves.analysis.samples.slices import BINS, Slicer, labelled, measures
from tb_losscurves.format.identity import losses_differ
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
    units: tuple[str, str]  # "epoch" or "step", or "pass" for a run without epochs
    has_one_loss: bool  # False where the loss functions differ, and the loss's statistics are NaN
    _records: tuple[Records, Records]

    @cached_property
    def samples(self) -> pd.DataFrame:
        return self._described.metadata.beside(
            pd.DataFrame({name: to_series(c) for name, c in self.columns.items()})
        )

    @property
    def metadata(self) -> Metadata:
        return self._described.metadata

    def by_slice(self, column: str, *, bins: int | None = BINS) -> pd.DataFrame:
        """One row a value of a metadata column, those that lost most first. The columns are `by_class`'s."""
        slicer, ids = Slicer(self._described, column, bins, None), self.columns["id"]
        table = self._described.with_metadata([], [slicer.stored])
        codes, labels, _ = slicer.levels(table)
        changes = _changes(
            self.columns, codes[pc.index_in(ids, table["id"].combine_chunks()).to_numpy()], self.has_one_loss
        )
        return _worst_first(labelled(changes, slicer.name, labels))

    @property
    def _described(self) -> Records:
        return max(reversed(self._records), key=lambda records: len(records.metadata.names))

    @property
    def summary(self) -> str:
        low, high = self.loss_interval
        when_a, when_b = f"{self.units[0]} {self.epoch_a}", f"{self.units[1]} {self.epoch_b}"
        text = (
            f"On {self.count:,} {self.phase} samples, the loss goes from {self.loss_a:.4g} ({self.a}, "
            f"{when_a}) to {self.loss_b:.4g} ({self.b}, {when_b})"
        )
        if not self.has_one_loss:
            text = f"On {self.count:,} {self.phase} samples, {self.a} ({when_a}) is compared with {self.b} ({when_b})"
        elif math.isfinite(low):
            verdict = "lower" if high < 0 else "higher" if low > 0 else "no clear difference"
            text += f": {verdict}, {self.loss_delta:+.3g} with a 95% interval of {low:+.3g} to {high:+.3g}"
        text += "."
        if self.error_a is not None:
            # The curve of a multi-label run counts labels.
            error = "error" if "target" in self.columns else "share of samples with any label wrong"
            p = "p < 0.0001" if self.p_value < 1e-4 else f"p = {self.p_value:.2g}"
            verdict = "more than" if self.p_value < _SIGNIFICANCE else "within what"
            text += (
                f" {self.b} fixes {len(self.fixed):,} samples and breaks {len(self.broken):,}, taking the "
                f"{error} from {self.error_a:.2%} to {self.error_b:.2%}. That change is {verdict} chance would "
                f"explain (exact McNemar {p})."
            )
        return text

    def __repr__(self) -> str:
        return "\n".join([self.summary, *self.caveats])


def diff(
    a: Run | Location,
    b: Run | Location,
    phase: str = VAL,
    epoch: EpochChoice | tuple[EpochChoice, EpochChoice] = "best",
    *,
    step: int | tuple[int | None, int | None] | None = None,
    assume_same: bool = False,
) -> Diff:
    """Compare two runs on the same samples, at each one's best or last epoch, or at numbered epochs or steps.

    Raises ValueError if a run has no sample ids, or if the two saw different data. Where their loss functions
    differ, only their errors are compared. `assume_same` passes over the stored evidence of both.
    """
    runs = _two_runs(a, b)
    choices = epoch if isinstance(epoch, tuple | list) else (epoch, epoch)
    steps = step if isinstance(step, tuple | list) else (step, step)
    one, other = (read_side(runs[side], phase, choices[side], steps[side]) for side in (0, 1))
    samples = pair_samples(one, other)
    doubts = [] if assume_same else check_same_data(one, other)
    criteria = [side.records.store.span(side.phase, side.epoch).criterion for side in (one, other)]
    has_one_loss = assume_same or not losses_differ(*criteria)
    if not has_one_loss:
        doubts.append(
            f"{one.run.name} logged {criteria[0]} and {other.run.name} {criteria[1]}, which can't be compared."
        )
        if "right_a" not in samples:
            raise ValueError(f"{doubts[-1]} Evaluate both with the same loss.")

    loss_a, influence_a = _mean_loss(samples, "a")
    loss_b, influence_b = _mean_loss(samples, "b")
    count, delta = len(samples["id"]), loss_b - loss_a if has_one_loss else math.nan
    with np.errstate(invalid="ignore", over="ignore"):
        error = float((influence_b - influence_a).std(ddof=1)) / math.sqrt(count) if count > 1 else math.nan
    loss_p_value = (
        float(delta == 0)
        if error == 0 and has_one_loss
        else 2 * float(stdtr(count - 1, -abs(delta) / (error or 1)))
    )

    is_graded = "right_a" in samples
    fixed = _ids_where(samples, samples["right_a"] < samples["right_b"]) if is_graded else []
    broken = _ids_where(samples, samples["right_a"] > samples["right_b"]) if is_graded else []
    return Diff(
        a=one.run.name,
        b=other.run.name,
        phase=one.phase,
        epoch_a=one.epoch if one.step is None else one.step,
        epoch_b=other.epoch if other.step is None else other.step,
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
        by_class=_by_class(samples, one.run.class_names or other.run.class_names, has_one_loss),
        columns=samples,
        units=(_unit(one), _unit(other)),
        caveats=doubts + _caveats(one, other, samples),
        has_one_loss=has_one_loss,
        _records=(one.records, other.records),
    )


def _unit(side: Side) -> str:
    return side.run.store.unit(side.phase) if side.step is None else "step"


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


def _by_class(samples: Columns, class_names: list[str] | None, has_one_loss: bool) -> pd.DataFrame:
    if "right_a" not in samples or "target" not in samples:
        return pd.DataFrame(columns=["target", "count", "fixed", "broken", "net", "loss_delta"])
    codes, classes = pd.factorize(samples["target"], sort=True)
    table = labelled(_changes(samples, codes, has_one_loss), "target", list(classes))
    if class_names:
        table.insert(1, "target_name", name_classes(table["target"], class_names))
    return _worst_first(table)


def _changes(samples: Columns, codes: np.ndarray, has_one_loss: bool) -> pd.DataFrame:
    """For each code that occurs."""
    size, means = codes.max() + 1, []
    for side in "ab":
        own = {name: samples[f"{name}_{side}"] for name in ("loss", "weight") if f"{name}_{side}" in samples}
        means.append(measures(pa.table(own), codes, size))
    table = means[0][["count"]].copy()
    if "right_a" in samples:
        was, now = samples["right_a"], samples["right_b"]
        fixed, broken = (
            np.bincount(codes[chosen], minlength=size)[table.index] for chosen in (was < now, was > now)
        )
        table = table.assign(fixed=fixed, broken=broken, net=fixed - broken)
    return table.assign(loss_delta=means[1]["loss"] - means[0]["loss"] if has_one_loss else np.nan)


def most_changed(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """Of `by_class` or `by_slice`, in its order. Gains never crowd out the losses, nor losses the gains."""
    if "net" in table:
        table = table[table["fixed"] + table["broken"] > 0]
    gain = (table["net"] if "net" in table else -table["loss_delta"]).astype(float)
    places = gain.abs().groupby(gain < 0).rank(method="first", ascending=False) + len(gain) * (gain == 0)
    return table[table.index.isin(places.nsmallest(count).index)]


def _worst_first(table: pd.DataFrame) -> pd.DataFrame:
    key = "net" if "net" in table else "loss_delta"
    return table.sort_values(key, ascending=key == "net", kind="stable", ignore_index=True)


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
