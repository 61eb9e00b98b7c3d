"""Lining up two runs' records of the same samples, and refusing where they aren't the same."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tb_losscurves.analysis.epoch_choice import ChosenEpoch, choose_epoch
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.matching import places_among
from tb_losscurves.analysis.samples.records import Records, to_array
from tb_losscurves.analysis.samples.sameness import sameness
from tb_losscurves.format.identity import Sameness
from tb_losscurves.format.record import Columns, take_rows
from tb_losscurves.reading.sample_reader import SampleStore


class Side(NamedTuple):
    run: Run
    phase: str
    epoch: int
    columns: Columns  # one row for each id, in their order
    chosen_on_itself: bool
    remarks: list[str]
    records: Records
    step: int | None  # where it was chosen by that

    @property
    def size(self) -> int:
        return len(self.columns["id"])


def read_side(run: Run, phase: str, choice: int | str, step: int | None = None) -> Side:
    """With a `step`, the pass that ended there."""
    phase, store = run.resolve_phase(phase), run.store if step is None else run.store.by_pass()
    epoch, chosen_on_itself, remarks = (
        choose_epoch(run, phase, choice) if step is None else _at_step(run, store, phase, step)
    )
    records = Records(run.name, store, phase, epoch).require("id", "loss")
    table = records.one_epoch(["id", "loss", "weight", "target", "prediction", "wrong", "positions"])
    ids, entry = table["id"].combine_chunks(), records.entry
    columns = {"id": ids} | {name: to_array(table[name]) for name in table.column_names[1:]}
    if records.has("classes"):
        columns["right"] = columns["target"] == columns["prediction"]
    elif entry.task == "multilabel" and records.has("wrong"):
        columns["right"] = columns["wrong"] == 0
    if store.is_thinned(phase, epoch):
        remarks.append(
            f"{run.name} stored {len(ids):,} of its {entry.count:,} samples, and only those count."
        )
    if entry.partial:
        remarks.append(f"Epoch {epoch} of {run.name} is partial: {entry.partial}.")
    is_last_visit = np.append(pc.not_equal(ids[:-1], ids[1:]).to_numpy(zero_copy_only=False), True)
    if not is_last_visit.all():
        # Repeats are not independent, and would make the interval too narrow.
        columns = take_rows(columns, np.flatnonzero(is_last_visit))
        remarks.append(f"{run.name} saw some samples more than once in the epoch. One record of each counts.")
    return Side(run, phase, epoch, columns, chosen_on_itself, remarks, records, step)


def _at_step(run: Run, store: SampleStore, phase: str, step: int) -> ChosenEpoch:
    Records(run.name, store, phase)
    if not len(places := np.flatnonzero((steps := store.last_steps(phase)) == step)):
        nearest = ", ".join(map(str, sorted(set(steps[np.abs(steps - step).argsort()[:3]].tolist()))))
        raise ValueError(f"{run.name} stored no {phase} pass at step {step}. The nearest are at {nearest}.")
    return ChosenEpoch(int(store.layout(phase).epoch[places[-1]]), False, [])


def check_same_data(a: Side, b: Side) -> list[str]:
    """Raises where the runs' records show that an id names different samples. Gives any caveat."""
    verdict = sameness(a.records.store, b.records.store, (a.phase, b.phase), (a.epoch, b.epoch))
    is_old = any(side.records.store.span(side.phase, side.epoch).data is None for side in (a, b))
    if verdict is Sameness.DIFFERENT:
        why = (
            "one numbers a Subset's samples by their places in it"
            if is_old
            else f"their {a.phase} inputs differ"
        )
        raise ValueError(
            f"{a.run.name} and {b.run.name} saw different data, so their samples can't be paired: {why}. If an id "
            "does name the same sample in both, pass assume_same=True, or --assume-same."
        )
    if verdict is Sameness.UNKNOWN:
        why = (
            "An earlier version stored no evidence of its data"
            if is_old
            else "The runs hold too little evidence of their data"
        )
        return [f"{why}, so it could not be checked that an id names the same sample in both."]
    return []


def pair_samples(a: Side, b: Side) -> Columns:
    """One row an id: `loss_a`, `loss_b`, and where known `target`, `prediction_*`, `right_*` and `weight_*`."""
    names, left, right = f"{a.run.name} and {b.run.name}", a.columns, b.columns
    if pa.types.is_integer(left["id"].type) != pa.types.is_integer(right["id"].type):
        raise ValueError(f"{names} can't be paired: one has integer sample ids and the other strings.")
    if not left["id"].equals(right["id"]):
        places = places_among(right["id"], left["id"])
        shared = np.flatnonzero(places >= 0)
        if not len(shared):
            raise ValueError(f"{names} share no sample ids in phase {a.phase!r}, so they saw different data.")
        left = take_rows(left, shared)
        right = take_rows({name: right[name] for name in right.keys() - {"id"}}, places[shared])

    ids, in_both = left["id"], left.keys() & right.keys()
    for name in sorted(in_both & {"positions", "target"}):
        if len(differing := np.flatnonzero(_differs(left[name], right[name]))):
            raise ValueError(
                f"{names} saw different data: {len(differing):,} of {len(ids):,} shared ids have different "
                f"targets, such as id {ids[differing[0]].as_py()!r}. Evaluate both on the same "
                "split, with ids that name the same samples."
            )
    samples, kept = {"id": ids}, ["loss", "weight", *in_both & {"right"}]
    for side, columns in (("a", left), ("b", right)):
        samples |= {f"{name}_{side}": columns[name] for name in kept if name in columns}
    if in_both >= {"target", "prediction"}:
        samples.update(
            target=left["target"], prediction_a=left["prediction"], prediction_b=right["prediction"]
        )
    return samples


def _differs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape != b.shape:
        return np.ones(len(a), bool)
    differs = a != b
    if a.dtype.kind == "f" and differs.any():
        # One run may have held its targets in single precision and the other in double.
        differs = ~np.isclose(a, b, rtol=1e-6, atol=0, equal_nan=True)
    return differs.reshape(len(a), -1).any(axis=1)
