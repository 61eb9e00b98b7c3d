"""The values of one metric so far, and which of them is the best."""

import math
from array import array

import numpy as np

from tb_losscurves.format.journal import ABSENT, stands_before
from tb_losscurves.format.monitor import Mode, best_index, is_better


class Evaluations:
    """All are kept, because a resumed run can take back its latest ones."""

    def __init__(self, mode: Mode) -> None:
        self._mode = mode
        self._steps, self._epochs, self._values = array("q"), array("q"), array("d")
        self._best = 0

    def __len__(self) -> int:
        return len(self._values)

    @property
    def since_best(self) -> int:
        return len(self) - 1 - self._best if self and math.isfinite(self._values[self._best]) else len(self)

    @property
    def is_latest_best(self) -> bool:
        return len(self) > 0 and not self.since_best

    def extend(self, steps: np.ndarray, epochs: np.ndarray, values: np.ndarray) -> None:
        self._steps.extend(steps.tolist())
        self._epochs.extend(epochs.tolist())
        self._values.extend(values.tolist())
        self._best = best_index(np.array(self._values), self._mode)

    def add(self, step: int, value: float) -> None:
        """Its epoch is not known until that ends."""
        self._steps.append(step)
        self._epochs.append(ABSENT)
        self._values.append(value)
        if is_better(value, self._values[self._best], self._mode):
            self._best = len(self) - 1

    def end_epoch(self, epoch: int) -> None:
        """It supersedes those of this epoch and later ones, and takes those that had no epoch."""
        ended = self.go_back_to(epoch)
        self._epochs[ended:] = array("q", [epoch]) * (len(self) - ended)

    def go_back_to(self, epoch: int) -> int:
        """Drops those of this epoch and later ones. Gives how many of the rest have an epoch."""
        ended = len(self)
        while ended and self._epochs[ended - 1] == ABSENT:
            ended -= 1
        if ended and self._epochs[ended - 1] >= epoch:
            ended -= self._keep(stands_before(np.array(self._epochs), epoch))
        return ended

    def rewind(self, step: int, even_ended: bool = False) -> None:
        """Training goes on from this step. Ended epochs stand until they are logged again."""
        if self and self._steps[-1] > step:
            is_ended = (np.array(self._epochs) != ABSENT) & (not even_ended)
            self._keep(stands_before(np.array(self._steps), step + 1) | is_ended)

    def _keep(self, stands: np.ndarray) -> int:
        """Gives how many were dropped."""
        columns = [np.array(column)[stands] for column in (self._steps, self._epochs, self._values)]
        self._steps, self._epochs, self._values = array("q"), array("q"), array("d")
        self.extend(*columns)
        return len(stands) - len(self)
