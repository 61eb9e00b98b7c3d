"""Which stored epoch "best" or "last" means."""

from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.format.monitor import best_index
from tb_losscurves.format.tags import LOSS, TOP1_ERROR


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

    stored, (metric, judge, mode) = run.store.layout(phase).epoch, run.monitored
    validation = run.find(metric, judge)
    if validation is not None and validation.phase != phase and validation.has_epochs:
        epoch = int(validation.epochs[validation.best_index(mode)])
        if epoch in stored:
            return ChosenEpoch(epoch, False, [])
    if validation is None or validation.phase != phase:
        validation, mode = run.find(LOSS, phase) or run.curve(TOP1_ERROR, phase), "min"
    if validation.has_epochs:
        numbers = validation.epochs.astype(np.int64)
    elif len(validation.values) == len(stored):  # a run without epochs numbers its passes
        numbers = stored
    else:
        return ChosenEpoch(last, False, [])
    best, remarks = int(numbers[validation.best_index(mode)]), []
    if best not in stored:
        is_stored = np.isin(numbers, stored)
        remarks = [f"{run.name} stored no samples at its best epoch, {best}, so its best stored one is used."]
        best = (
            int(numbers[is_stored][best_index(validation.values[is_stored], mode)])
            if is_stored.any()
            else last
        )
    return ChosenEpoch(best, len(stored) > 1, remarks)
