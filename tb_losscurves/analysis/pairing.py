"""Lining up two runs' records of the same samples, and refusing where they aren't the same."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tb_losscurves.analysis.epoch_choice import choose_epoch
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.records import Records, to_array


class Side(NamedTuple):
    run: Run
    phase: str
    epoch: int
    rows: pd.DataFrame  # one for each id. `row` is its place in `labels`.
    labels: dict[str, np.ndarray]  # whichever of target, prediction and positions were stored
    chosen_on_itself: bool
    remarks: list[str]


def read_side(run: Run, phase: str, choice: int | str) -> Side:
    phase = run.resolve_phase(phase)
    epoch, chosen_on_itself, remarks = choose_epoch(run, phase, choice)
    records = Records(run.name, run.store, phase, epoch).require("id", "loss")
    table = records.one_epoch(["id", "loss", "weight", "target", "prediction", "wrong", "positions"])
    labels = {
        name: to_array(table[name]) for name in ("target", "prediction", "positions") if records.has(name)
    }
    rows = table.select([name for name in ("id", "loss", "weight") if records.has(name)]).to_pandas()
    rows["row"] = np.arange(len(rows))
    entry = records.entry
    if records.has("classes"):
        rows["right"] = labels["target"] == labels["prediction"]
    elif entry.task == "multilabel" and records.has("wrong"):
        rows["right"] = table["wrong"].to_numpy() == 0
    if entry.rows < entry.count:
        remarks.append(
            f"{run.name} stored {entry.rows:,} of its {entry.count:,} samples, and only those count."
        )
    if entry.partial:
        remarks.append(f"Epoch {epoch} of {run.name} is partial: {entry.partial}.")
    if not rows["id"].is_unique:
        # Repeats are not independent, and would make the interval too narrow.
        rows = rows.drop_duplicates("id", keep="last")
        remarks.append(f"{run.name} saw some samples more than once in the epoch. One record of each counts.")
    return Side(run, phase, epoch, rows, labels, chosen_on_itself, remarks)


def pair_samples(a: Side, b: Side) -> pd.DataFrame:
    """One row an id: `loss_a`, `loss_b`, and where known `target`, `prediction_*`, `right_*` and `weight_*`."""
    names = f"{a.run.name} and {b.run.name}"
    if pd.api.types.is_integer_dtype(a.rows["id"]) != pd.api.types.is_integer_dtype(b.rows["id"]):
        raise ValueError(f"{names} can't be paired: one has integer sample ids and the other strings.")
    left, right = (side.rows.set_index("id").add_suffix(suffix) for side, suffix in ((a, "_a"), (b, "_b")))
    samples = left.join(right, how="inner").reset_index()
    if samples.empty:
        raise ValueError(f"{names} share no sample ids in phase {a.phase!r}, so they saw different data.")
    rows_a, rows_b = samples.pop("row_a").to_numpy(), samples.pop("row_b").to_numpy()

    for column in sorted((a.labels.keys() & b.labels.keys()) - {"prediction"}):
        differs = _differs(a.labels[column][rows_a], b.labels[column][rows_b])
        if differs.any():
            raise ValueError(
                f"{names} saw different data: {differs.sum():,} of {len(samples):,} shared ids have different "
                f"targets, such as id {samples['id'][differs].tolist()[0]!r}. Evaluate both on the same "
                "split, with ids that name the same samples."
            )
    if "target" in a.labels.keys() & b.labels.keys():
        samples["target"] = _column(a.labels["target"][rows_a])
        samples["prediction_a"] = _column(a.labels["prediction"][rows_a])
        samples["prediction_b"] = _column(b.labels["prediction"][rows_b])
    if "right_a" not in samples or "right_b" not in samples:
        samples = samples.drop(columns=["right_a", "right_b"], errors="ignore")
    return samples


def _differs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape != b.shape:
        return np.ones(len(a), bool)
    if a.dtype.kind == b.dtype.kind == "i":
        return a != b
    # One run may have held its targets in single precision and the other in double.
    return ~np.isclose(a, b, rtol=1e-6, atol=0, equal_nan=True).reshape(len(a), -1).all(axis=1)


def _column(values: np.ndarray) -> np.ndarray | list[np.ndarray]:
    return values if values.ndim == 1 else list(values)
