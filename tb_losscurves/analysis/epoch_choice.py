"""Which stored epoch "best" or "last" means."""

from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.format.spellings import VAL
from tb_losscurves.format.tags import LOSS


class ChosenEpoch(NamedTuple):
    epoch: int
    chosen_on_itself: bool  # by the loss of this same phase, which flatters it
    remarks: list[str]


def choose_epoch(run: Run, phase: str, choice: int | str) -> ChosenEpoch:
    """The best is the checkpoint that a user would keep, so validation chooses it for every phase."""
    last = Records(run.name, run.store, phase).epoch
    if choice == "last" or isinstance(choice, int | np.integer):
        return ChosenEpoch(last if choice == "last" else int(choice), False, [])
    if choice != "best":
        raise ValueError(f"epoch must be 'best', 'last' or a number, not {choice!r}.")

    validation, stored = run.find(LOSS, VAL), run.store.layout(phase).epoch
    if validation is not None and validation.phase != phase and (epoch := validation.best().step) in stored:
        return ChosenEpoch(epoch, False, [])
    curve = run.curve(LOSS, phase)
    best, remarks = curve.best().step, []
    if best not in stored:
        losses = np.where(np.isfinite(curve.values), curve.values, np.inf)[np.isin(curve.steps, stored)]
        remarks = [f"{run.name} stored no samples at its best epoch, {best}, so its best stored one is used."]
        best = int(stored[losses.argmin()])
    return ChosenEpoch(best, len(stored) > 1, remarks)
