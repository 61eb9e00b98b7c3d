"""One trip through a loader. `track`, or a framework's adapter, says when its batches begin and end."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tb_losscurves.accumulate.rows import LossSums, sums_by_step
from tb_losscurves.capture.open_batch import OpenBatch
from tb_losscurves.capture.phase_data import Extras
from tb_losscurves.capture.tap import LoaderTap, Origin
from tb_losscurves.format.tags import LOSS

if TYPE_CHECKING:
    from tb_losscurves.capture.recorder import Recorder


class Lap:
    def __init__(self, recorder: "Recorder", phase: str, tap: LoaderTap | None, extras: Extras) -> None:
        # Scoring the training set must not mix into the record of training on it.
        rescores = not torch.is_grad_enabled() and recorder.is_training(phase)
        self.phase = f"{phase}_eval" if rescores else phase
        self.asked_phase, self.tap, self.source = phase, tap, recorder.source_for(self.phase, tap, extras)
        self.dataset = None if tap is None else tap.dataset
        self.batches = 0
        self.is_over = self.is_whole = False
        self.follows_unused = False  # the batch before had no loss
        self._recorder, self.had_a_loss = recorder, False
        self._batch: OpenBatch | None = None

    @property
    def has_seen_a_loss(self) -> bool:
        """In the batch that is being worked on."""
        return self._batch is not None and self._batch.has_a_loss

    def begin_batch(self, content: Any, origin: Origin) -> OpenBatch:
        self.batches += 1
        self._batch = self._recorder.enter(self, content, origin)
        return self._batch

    def end_batch(self) -> bool:
        """False if there was none."""
        batch, self._batch = self._batch, None
        if batch is None:
            return False
        self.follows_unused = not self._recorder.leave(batch)
        return True

    def end(self, is_whole: bool) -> None:
        if self.is_over:
            return
        self.end_batch()
        self.is_over, self.is_whole = True, is_whole
        if is_whole and self.batches and not self.had_a_loss:
            self._recorder.report_no_loss(self.phase)

    def recent_loss(self) -> float | None:
        """Of the latest batches that can be read without waiting for a device."""
        rows = self._recorder.recent_rows(self.phase)
        if rows is None or not (sums := sums_by_step([rows])):
            return None
        with np.errstate(all="ignore"):
            curves = LossSums.merge(sums, by_step=False).compute()
        return float(curves[LOSS][1][0]) if LOSS in curves else None
