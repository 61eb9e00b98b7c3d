"""What a logger remembers of its run's epochs, those of earlier launches included."""

from collections.abc import Mapping

import numpy as np

from tb_losscurves.accumulate.outcome import Outcome
from tb_losscurves.accumulate.share import Share
from tb_losscurves.format.journal import Journal
from tb_losscurves.format.phases import role_of
from tb_losscurves.format.spellings import TEST, VAL
from tb_losscurves.writing.summary import BestSoFar


class RunSoFar:
    def __init__(self, monitor: str | None, purge_step: int | None) -> None:
        self.next_epoch: int | None = None  # None on a rank that has yet to learn it
        self.has_begun = False
        self.began_within_epoch: bool | None = None  # only an adapter can tell
        self._best, self._purge_step = BestSoFar(monitor), purge_step
        self._earlier = Journal()
        self._standing: dict[str, np.ndarray] = {}
        self._first_ended: int | None = None

    def continue_from(self, earlier: Journal) -> None:
        """TensorBoard drops every event from `purge_step` on, so those epochs are to be done again."""
        epochs = earlier["epoch"]
        end = np.inf if self._purge_step is None else max(self._purge_step, 0)
        self.has_begun, self._earlier = True, earlier
        self._standing = {phase: rows[epochs[rows] < end] for phase, rows in earlier.current.items()}
        for phase, rows in self._standing.items():
            for epoch, loss in zip(epochs[rows].tolist(), earlier["loss"][rows].tolist(), strict=True):
                self._best.add(epoch, phase, loss)
        if self.next_epoch is None:
            self.next_epoch = int(min(int(epochs[-1]) + 1, end)) if earlier else 0

    def add(self, epoch: int, losses: Mapping[str, float]) -> bool:
        """Whether it is the best epoch so far."""
        self.next_epoch = epoch + 1
        return self._best.update(epoch, losses)

    def without_tails(
        self, epoch: int, outcomes: dict[str, Outcome], shares: dict[str, Share]
    ) -> dict[str, Outcome]:
        """Training that resumes within an epoch sees only the rest of it, which must not replace the whole."""
        if self._first_ended is None:
            self._first_ended = epoch
        if epoch != self._first_ended or self.began_within_epoch is False:
            self._standing = {}
        whole = dict(outcomes)
        for phase, rows in self._standing.items():
            stored = self._earlier["count"][rows[self._earlier["epoch"][rows] == epoch]].max(initial=0)
            if phase not in whole or role_of(phase) in (VAL, TEST) or whole[phase].record.count >= stored:
                continue
            seen = whole.pop(phase).record.count
            if self.began_within_epoch is None:
                shares[phase].notes.append(
                    f"Epoch {epoch} had {stored:,} {phase!r} samples before the run was resumed and has {seen:,} "
                    "now, so it is taken to have resumed part of the way through. The fuller record stays."
                )
        return whole
