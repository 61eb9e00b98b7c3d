"""What the adapters share. A framework owns its loop and fetches ahead, so it says when each batch runs."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from tb_losscurves.capture.lap import Lap
from tb_losscurves.capture.previews import Preview, Previewer
from tb_losscurves.capture.tap import LoaderTap
from tb_losscurves.logger import LossLogger

_ADVICE = (
    "Compute it with a torch.nn loss, or return it from the step. On several GPUs, start the script with "
    "torchrun, since DataParallel hides it."
)


class Steps:
    def __init__(self, log: LossLogger, criteria: Sequence[nn.Module], preview: Preview) -> None:
        self.log, self._recorder, self._preview = log, log._recorder, preview
        log.watch()
        for criterion in criteria:
            log.watch(criterion)
        self._recorder.advice = _ADVICE
        self._laps: dict[str, Lap] = {}

    def begin_training(self, within_an_epoch: bool, step: int, optimizers: Sequence[Any]) -> None:
        history = self.log._session.history
        if history.began_within_epoch is None:
            history.began_within_epoch = within_an_epoch
            self.log.step = step
            for optimizer in optimizers:
                self.log.watch(optimizer)

    def begin(self, phase: str, batch: Any, tap: LoaderTap | None, shared_by: int = 0) -> None:
        """`shared_by` counts the ranks, where the loss is divided by all the tokens of their whole step."""
        if (lap := self._laps.get(phase)) is None:
            previewer = (
                Previewer(tap.dataset, self._preview) if self._preview and tap and tap.has_ids else None
            )
            lap = self._laps[phase] = Lap(self._recorder, phase, tap, previewer)
        lap.end_batch()
        lap.begin_batch(batch).shared_by = shared_by

    def end(self, phase: str, mean_loss: Any = None) -> None:
        """`mean_loss` is what an evaluation step returned, which has no backward pass to show it."""
        if (lap := self._laps.get(phase)) is None:
            return
        batch = self._recorder.tracked()
        is_number = isinstance(mean_loss, Tensor) and not mean_loss.ndim
        if is_number and batch is not None and not batch.given and batch.total is None:
            # A lone term gives the exact mean, where a framework may count its tokens otherwise.
            trained = self._recorder.trained
            if len(batch.terms) != 1 or (not batch.shared_by if trained is None else trained.totals):
                self.log.add_batch(lap.phase, mean_loss.detach())
        lap.end_batch()

    def end_pass(self, phase: str) -> None:
        if (lap := self._laps.pop(phase, None)) is not None:
            lap.end(is_whole=True)

    def end_evaluations(self) -> None:
        for phase in self._laps.keys() - {"train"}:
            self.end_pass(phase)

    def end_epoch(self, epoch: int) -> None:
        had_batches = bool(self._laps)
        for phase in list(self._laps):
            self.end_pass(phase)
        if had_batches:
            self.log.end_epoch(epoch)

    def close(self) -> None:
        """Leaves an unfinished epoch off the curves."""
        while self._laps:
            self._laps.popitem()[1].end(is_whole=False)
        self.log.close()
