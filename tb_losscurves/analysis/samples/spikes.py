"""The samples behind each jump or NaN in the training loss."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.diagnose.jumps import RECENT, find_jumps
from tb_losscurves.analysis.samples.epoch import worst_rows
from tb_losscurves.analysis.samples.records import Records, to_frame

SAMPLE, BATCH, UNKNOWN = "sample", "whole batch", "not stored"
MOST_SPIKES = 100
_NOBODY = np.empty(0, np.intp), np.empty(0)
_GAP = 3  # steps, within which jumps are one event
_STANDS_OUT = 20  # times the next highest loss of its batch
_BLOWN = 100  # times the level, from which the model is at fault
_FEW = 1 / 8  # of a batch: any more are not single samples' doing
_COLUMNS = ["step", "id", "loss", "share", "cause", "step_loss", "epoch"]


def spikes(records: Records, curve: Curve) -> pd.DataFrame:
    """`records` include an unfinished epoch, and `curve` is the phase's loss by step."""
    places, levels, noise = find_jumps(curve.values)
    values, begins = curve.values[places], np.diff(places, prepend=-1 - _GAP) > _GAP
    is_lost = ~np.isfinite(values)
    begins |= is_lost & ~np.append(False, is_lost[:-1])
    rises = np.where(is_lost, np.inf, values - levels)
    # In a run of bad steps, the later ones mostly follow from the first.
    kept = np.lexsort((-rises, ~begins))[:MOST_SPIKES]
    kept = kept[begins[kept] | ~is_lost[kept]]
    steps = curve.steps[places[kept]].tolist()
    first_steps = [step for step in curve.steps[:RECENT].tolist() if step not in steps]
    stored = rows_at(records, first_steps + steps)
    parts = [
        part for step in first_steps if step in stored for part in _standing_out(stored[step], step, curve)
    ]
    for jump, step in zip(kept.tolist(), steps, strict=True):
        facts = {"step": step, "step_loss": values[jump], "_follows": not begins[jump], "_rise": rises[jump]}
        rows, shares = _blamed(stored[step], levels[jump], noise[jump]) if step in stored else _NOBODY
        if len(rows):
            parts.append(to_frame([stored[step].take(rows)]).assign(**facts, share=shares, cause=SAMPLE))
        elif begins[jump]:
            whole = {"loss": values[jump], "cause": BATCH if step in stored else UNKNOWN}
            epoch = stored[step]["epoch"][0].as_py() if step in stored else None
            parts.append(pd.DataFrame([facts | whole | {"epoch": epoch}]))
    return _in_order(parts)


def _standing_out(rows: pa.Table, step: int, curve: Curve) -> Iterator[pd.DataFrame]:
    """The first steps have no level to rise from, so a sample is measured against its batch."""
    losses = rows["loss"].to_numpy().astype(float)
    if len(losses) * _FEW >= 1 and np.isfinite(losses).all():
        first, second = order = worst_rows(losses, 2)
        if (
            losses[first] > _STANDS_OUT * losses[second] > 0
            and losses[first] / len(losses) > curve.values[0] / _STANDS_OUT
        ):
            facts = {"step": step, "step_loss": curve.values[curve.steps == step][0], "_follows": False}
            yield to_frame([rows.take(order[:1])]).assign(**facts, _rise=np.inf, share=1.0, cause=SAMPLE)


def rows_at(records: Records, steps: list[int]) -> dict[int, pa.Table]:
    """The rows of each of these steps whose samples' losses are all stored."""
    store, phase = records.store, records.phase
    found: dict[int, pa.Table] = {}
    by_epoch = defaultdict(list)
    for step, epoch in zip(steps, store.epochs_at(phase, steps), strict=True):
        by_epoch[epoch].append(step)
    for epoch, wanted in by_epoch.items():
        of_epoch = None if epoch is None else Records(records.run_name, store, phase, epoch)
        if (
            of_epoch is not None
            and of_epoch.has("step", "loss")
            and not store.is_thinned(phase, of_epoch.epoch)
        ):
            table = of_epoch.one_epoch()
            table = table.filter(np.isin(table["step"].to_numpy(), wanted))
            table, its_steps = of_epoch.metadata.joined(table), table["step"].to_numpy()
            found |= {step: table.filter(its_steps == step) for step in wanted if step in its_steps}
    return found


def _blamed(rows: pa.Table, level: float, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """The fewest samples without which the step would be ordinary, if they are few, and their shares of the rise."""
    losses = rows["loss"].to_numpy().astype(float)
    weights = (
        rows["weight"].to_numpy().astype(float) if "weight" in rows.column_names else np.ones(len(losses))
    )
    if len(lost := np.flatnonzero(~np.isfinite(losses))):
        others = np.delete(losses, lost)
        is_blown = len(losses) > 1 and (
            not len(others) or np.median(others) > _BLOWN * (abs(level) or np.inf)
        )
        return _NOBODY if is_blown else (lost, np.full(len(lost), 1 / len(lost)))
    excess = weights * (losses - level)
    order = worst_rows(excess, max(1, int(_FEW * len(losses))))
    with np.errstate(all="ignore"):
        rest = np.nan_to_num(
            (excess.sum() - excess[order].cumsum()) / (weights.sum() - weights[order].cumsum())
        )
    enough = np.flatnonzero(
        rest <= max(2 * noise, min(excess.sum() / weights.sum() / 4, _BLOWN * abs(level)))
    )
    order = order[: enough[0] + 1 if len(enough) and excess.sum() > 0 else 0]
    return order, np.minimum(excess[order] / excess.sum(), 1)


def _in_order(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Samples before whole batches, and causes before what followed them. Then the larger effect first."""
    frame = pd.concat(
        [pd.DataFrame(columns=_COLUMNS), *map(_nullable, parts)], ignore_index=True
    ).infer_objects()
    if parts:
        keys = -frame["_rise"] * frame["share"].fillna(1), frame["_follows"], frame["cause"] != SAMPLE
        frame = frame.iloc[np.lexsort([key.to_numpy(float) for key in keys])].drop(
            columns=["_rise", "_follows"]
        )
    types: dict[str, Any] = {"step": int, "loss": float, "share": float, "step_loss": float, "epoch": "Int64"}
    frame = frame.astype(types).reset_index(drop=True)
    return frame.assign(
        id=frame["id"].convert_dtypes() if frame["id"].isna().any() else frame["id"].infer_objects()
    )


def _nullable(part: pd.DataFrame) -> pd.DataFrame:
    """So that a row without a sample does not turn ids and classes into floats."""
    return part.astype(dict.fromkeys(_whole_columns(part), "Int64"))


def _whole_columns(part: pd.DataFrame) -> Iterator[str]:
    return (str(name) for name, kind in part.dtypes.items() if kind.kind == "i")
