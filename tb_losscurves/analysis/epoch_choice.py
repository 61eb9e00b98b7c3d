"""Which stored epoch "best" or "last" means."""

from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.axes import Axis
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.format.monitor import best_index
from tb_losscurves.format.tags import LOSS, TOP1_ERROR


class ChosenEpoch(NamedTuple):
    epoch: int
    chosen_on_itself: bool  # by a metric of this same phase, which flatters it
    remarks: list[str]


def choose_epoch(run: Run, phase: str, choice: int | str) -> ChosenEpoch:
    """The best is the checkpoint that a user would keep, so the monitor chooses it for every phase."""
    last, unit = Records(run.name, run.store, phase).epoch, run.store.unit(phase)
    if choice == "last" or isinstance(choice, int | np.integer):
        return ChosenEpoch(last if choice == "last" else int(choice), False, [])
    if choice != "best":
        raise ValueError(f"epoch must be 'best', 'last' or a number, not {choice!r}.")
    axis: Axis = "epoch" if unit == "epoch" else "step"
    stored = run.store.layout(phase).epoch
    places = stored if axis == "epoch" else run.store.last_steps(phase)
    for metric, judge, mode in (run.monitored, (LOSS, phase, "min"), (TOP1_ERROR, phase, "min")):
        if (placed := run.placed(metric, judge, axis, is_finest=False)) is None:
            continue
        (curve, x), is_stored = placed, np.isin(placed.x, places)
        best, is_own = curve.best_index(mode), curve.phase == phase and len(stored) > 1
        if is_stored[best]:
            return ChosenEpoch(int(stored[np.flatnonzero(places == x[best])[-1]]), is_own, [])
        if is_stored.any():
            place = x[is_stored][best_index(curve.values[is_stored], mode)]
            where = f"its best {axis}, {x[best]:.6g}" if x[best] % 1 == 0 else "its best evaluation"
            remark = f"{run.name} stored no samples at {where}, so its best stored one is used."
            return ChosenEpoch(int(stored[np.flatnonzero(places == place)[-1]]), is_own, [remark])
    return ChosenEpoch(last, False, [])
