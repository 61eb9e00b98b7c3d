"""What the adapters share. A framework owns its loop and fetches ahead, so it says when each step runs."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from tb_losscurves.accumulate.form import Batch
from tb_losscurves.capture.previews import Preview, Previewer
from tb_losscurves.capture.tap import LoaderTap
from tb_losscurves.capture.tracked_batch import Source, TrackedBatch
from tb_losscurves.logger import LossLogger


class Steps:
    def __init__(self, log: LossLogger, criteria: Sequence[nn.Module], preview: Preview) -> None:
        """With no `criteria`, whichever torch.nn loss a step calls is watched."""
        self.log, self._recorder, self._preview = log, log._recorder, preview
        if not criteria:
            log._watcher().watch_functional()
        for criterion in criteria:
            log.watch(criterion)
        self._current: TrackedBatch | None = None
        self._numbers: Counter[str] = Counter()
        self._returned: Any = 0  # the training steps' losses, summed over this epoch's samples
        self._rows = 0

    def begin_training(self, within_an_epoch: bool) -> None:
        """Only the first call counts."""
        so_far = self.log._epochs.so_far
        if so_far.began_within_epoch is None:
            so_far.began_within_epoch = within_an_epoch

    def begin(self, phase: str, batch: Any, tap: LoaderTap | None) -> None:
        self.end()
        self._current = TrackedBatch(phase, batch, self._numbers[phase], tap)
        self._numbers[phase] += 1
        if tap is not None:
            self._current.origin = tap.next_origin()
            if self._preview and tap.has_ids:
                self._current.previewer = Previewer(tap.dataset, self._preview)
        self._recorder.enter(self._current)

    def end(self, mean_loss: Any = None) -> None:
        """`mean_loss` is what the step returned. It counts where no per-sample losses were seen."""
        tracked, self._current = self._current, None
        if tracked is None:
            return
        self._recorder.leave(tracked)
        if isinstance(mean_loss, Tensor) and not mean_loss.ndim and (rows := tracked.size):
            self._recorder.observe(tracked, Source.STEP, Batch(mean_loss), self._recorder.hints)
            if tracked.phase == "train":
                self._returned = self._returned + mean_loss.detach().float() * rows
                self._rows += rows

    def restart(self, phase: str) -> None:
        """Of several validations in one epoch, the last counts."""
        self._recorder.discard(phase)
        del self._numbers[phase]

    def end_epoch(self, epoch: int) -> None:
        if self._numbers and not self._recorder.has_batches():
            self._recorder.say_once(
                "No loss was seen in any step. Compute it with a torch.nn loss, or return it from the step. "
                "On several GPUs, start the script with torchrun, since DataParallel hides it."
            )
        elif self._numbers:
            summary = self.log.end_epoch(epoch)
            if self._rows and "train" in summary:
                logged, returned = summary["train"].loss, float(self._returned) / self._rows
                if math.isfinite(logged + returned) and not math.isclose(logged, returned, rel_tol=0.2):
                    self._recorder.say_once(
                        "The logged train loss differs by over a fifth from what the steps return, so it is "
                        "only one term of it. To log the whole, call add_batch in the step."
                    )
        self._numbers.clear()
        self._returned = self._rows = 0

    def close(self) -> None:
        """Leaves an unfinished epoch off the curves."""
        self.end()
        for phase in list(self._numbers):
            self.restart(phase)
        self.log.close()
