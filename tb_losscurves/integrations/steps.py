"""What the adapters share. A framework owns its loop, so it says when each batch runs, in place of `track`."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from torch import Tensor, nn

from tb_losscurves.accumulate.shapes import as_batch
from tb_losscurves.capture.known_losses import is_sharded, known_as
from tb_losscurves.capture.lap import Lap
from tb_losscurves.capture.phase_data import Extras
from tb_losscurves.capture.tap import LoaderTap, Origin
from tb_losscurves.format.spellings import TRAIN, words
from tb_losscurves.format.tags import LOSS
from tb_losscurves.logger import LossLogger
from tb_losscurves.writing.lineage import Bookmark

_ADVICE = (
    "Return the loss from the step, or compute it with a torch.nn loss outside compiled code. On several GPUs, "
    "start the script with torchrun, since DataParallel hides it."
)


class Steps:
    def __init__(self, log: LossLogger, extras: Extras, step: int, optimizers: Sequence[Any] = ()) -> None:
        self.log, self._recorder, self.extras = log, log._recorder, extras
        self._laps: dict[str, Lap] = {}
        log.watch()
        for optimizer in optimizers:
            log.watch(optimizer)
        log.step, self._recorder.advice = step, _ADVICE

    def watch_criterion(self, criterion: nn.Module) -> None:
        if known_as(criterion) is None:
            self.log._session.watcher().watch(criterion, in_compiled_code=False)

    def note_start(self, within_an_epoch: bool) -> None:
        """Only the first call counts."""
        if (history := self.log._session.history).began_within_epoch is None:
            history.began_within_epoch = within_an_epoch

    def keep_up_with(self, step: int) -> None:
        """A framework also counts steps that a GradScaler skipped, and those of further optimizers."""
        if step > self.log.step:
            self.log.step = step

    def begin(
        self, phase: str, batch: Any, tap: LoaderTap | None, origin: Origin, shared_by: int = 0
    ) -> None:
        """`shared_by` counts the ranks, where the loss is divided by all the tokens of their whole step."""
        if (lap := self._laps.get(phase)) is None:
            lap = self._laps[phase] = Lap(self._recorder, phase, tap, self.extras)
        lap.end_batch()
        lap.begin_batch(batch, origin).shared_by = shared_by

    def add_named_losses(self, outputs: Any) -> None:
        """Each loss that a model or a step returns beside the total gets a curve."""
        recorder = self._recorder
        if (batch := recorder.tracked()) is None or not isinstance(outputs, Mapping):
            return
        for name, value in outputs.items():
            if not isinstance(name, str) or name == LOSS or LOSS not in words(name):
                continue
            if isinstance(value, Mapping):
                self.add_named_losses(value)
            elif isinstance(value, Tensor) and not value.ndim and not is_sharded(value):
                batch.asides[name] = recorder.planner.term(
                    name, as_batch(value), recorder.hints, batch.size or 1
                )

    def end(self, phase: str, mean_loss: Any = None) -> None:
        """`mean_loss` is what an evaluation step returned, which has no backward pass to show it."""
        if (lap := self._laps.get(phase)) is None:
            return
        batch, trained = self._recorder.tracked(), self._recorder.trained
        is_number = isinstance(mean_loss, Tensor) and not mean_loss.ndim and not is_sharded(mean_loss)
        if is_number and batch is not None and not batch.given and batch.total is None:
            # A lone term gives the exact mean, where a framework may count its tokens otherwise.
            trains_on_one = bool(batch.shared_by) if trained is None else not trained.totals
            if len(batch.terms) != 1 or not trains_on_one:
                self.log.add_batch(lap.phase, mean_loss.detach())
        lap.end_batch()

    def end_evaluations(self, are_final: bool) -> None:
        for phase in [phase for phase in self._laps if phase != TRAIN]:
            self._laps.pop(phase).end(is_whole=True)
            if are_final:  # or closing would make an epoch of it
                self.log.end_phase(phase)

    def add_metric(self, tag: str, value: Any) -> None:
        if isinstance(value, Real) or (isinstance(value, Tensor) and value.numel() == 1):
            self.log.add_scalar(tag, value, self.log.step)

    def end_epoch(self, epoch: int, is_last: bool) -> None:
        """A run of one epoch is left for `close`, which shows it by step if it was evaluated along the way."""
        had_batches = bool(self._laps) or bool(self._recorder.passes.open)
        while self._laps:
            self._laps.popitem()[1].end(is_whole=True)
        if had_batches and not (is_last and epoch == 0 and not self.log.epoch):
            self.log.end_epoch(epoch)

    def close(self) -> Bookmark:
        """Leaves an unfinished epoch off the curves. Gives the place where the run stopped."""
        while self._laps:
            self._laps.popitem()[1].end(is_whole=False)
        place = Bookmark(**self.log._bookmark())._replace(step=self.log.step)
        self.log.close()
        return place


def reopened(run: Bookmark, extras: Extras, options: Mapping[str, Any]) -> Steps:
    """For an evaluation after training, which may be of the best checkpoint or on other data."""
    kept = {name: value for name, value in options.items() if name not in ("resume", "purge_step", "hparams")}
    return Steps(LossLogger(**kept, _checkpoint=run), extras, run.step or 0)
