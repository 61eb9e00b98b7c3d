"""What a logger remembers of its run, earlier launches included."""

from collections.abc import Collection, Sequence

import numpy as np

from tb_losscurves.format.journal import ABSENT, Journal, stands_before
from tb_losscurves.format.monitor import Monitor, resolve_mode
from tb_losscurves.format.phases import held_out_in_epochs, held_out_phase, is_held_out, role_of
from tb_losscurves.format.record import PassRecord
from tb_losscurves.format.spellings import ACCURACY, TRAIN
from tb_losscurves.format.tags import LOSS, RANK_0_LOSS, STEP_LOSS, TOP1_ERROR
from tb_losscurves.reading.event_reader import FileContents
from tb_losscurves.writing.evaluations import Evaluations


class History:
    def __init__(self, monitor: Monitor, purge_step: int | None) -> None:
        self.monitor, self._purge_step = monitor, purge_step
        self.next_epoch: int | None = None  # None on a rank that has yet to learn it
        self.has_begun = self.was_resumed = False
        self.began_within_epoch: bool | None = None  # only an adapter can tell
        self.step = 0  # at which an earlier launch stopped
        self.spans: dict[str, tuple[int, int]] = {}  # each phase's first and last epoch
        self.has_training = False
        self._has_loss: dict[str, bool] = {}
        self._curves: dict[tuple[str, str], Evaluations] = {}
        self._own = Evaluations(resolve_mode(monitor.name or LOSS, monitor.mode))  # the script's scalar
        self._own_at: int | None = None  # the training step of its latest value
        self._earlier = Journal()
        self._first_given: int | None = None
        self._offset = 0

    def continue_from(self, earlier: Journal, files: Sequence[FileContents], stored: Monitor) -> None:
        """TensorBoard drops every event from `purge_step` on, so those epochs are to be done again."""
        self.monitor = self.monitor if any(self.monitor) else stored
        self._own = Evaluations(resolve_mode(self.monitor.name or LOSS, self.monitor.mode))
        self.has_begun, self.was_resumed, self._earlier = True, bool(earlier), earlier
        end = 1 << 62 if self._purge_step is None else max(self._purge_step, 0)
        for phase, rows in earlier.passes.items():
            epochs = np.nan_to_num(earlier.epochs_of(phase, rows), nan=ABSENT).astype(np.int64)
            epochs[rows > earlier.logged.get(phase, [ABSENT])[-1]] = ABSENT
            self._recall(phase, rows[stands := stands_before(epochs, end)], epochs[stands])
        for file in files:
            for step, value, _ in (
                file.points(self.monitor.name).tolist() if self.monitor.name in file.sizes else ()
            ):
                self.add_own(step, value, None)
        ended = earlier.first_rows[earlier["epoch"][earlier.first_rows] < end]
        if self.next_epoch is None:
            self.next_epoch = (
                min(int(earlier["epoch"][earlier.first_rows[-1]]) + 1, end) if len(earlier) else 0
            )
        # An epoch that did not end is done again, so its steps are too.
        stopped = earlier["step"][earlier["serial"] == earlier["serial"][ended[-1]]] if len(ended) else [0]
        self.step = int(max(0, *stopped)) if len(earlier) else _last_step(earlier, files)

    def _recall(self, phase: str, rows: np.ndarray, epochs: np.ndarray) -> None:
        earlier = self._earlier
        if not len(rows):
            return
        self._has_loss[phase] = bool(earlier["has_loss"][rows].any())
        self.has_training |= role_of(phase) == TRAIN or bool(earlier["trains"][rows].any())
        if len(ended := epochs[epochs != ABSENT]):
            self.spans[phase] = int(ended[0]), int(ended[-1])
        for metric in self._metrics(phase):
            having, values = earlier.values(metric, rows)
            self._curve(metric, phase).extend(earlier["step"][having], epochs[np.isin(rows, having)], values)

    def number_epoch(self, given: int | None, phases: Collection[str]) -> tuple[int, str | None]:
        """A count that starts over within one launch is a second stage, which follows the first. Gives a note too."""
        next_epoch = self.next_epoch or 0
        if given is None:
            return next_epoch, None
        first = self._first_given = given if self._first_given is None else self._first_given
        was_passed = any(
            self.spans[phase][1] > given + self._offset for phase in phases if phase in self.spans
        )
        if given != first or first > 1 or self.was_resumed or not was_passed:
            return given + self._offset, None
        self._offset = next_epoch - given
        return next_epoch, (
            f"The epoch count started again at {given}, so this stage is numbered on from {next_epoch}. For a fold "
            "or another model, make a LossLogger of its own."
        )

    def add_pass(self, record: PassRecord) -> None:
        numbers = record.numbers
        self._has_loss[record.phase] = self._has_loss.get(record.phase, False) or LOSS in numbers
        self.has_training |= record.fields["trains"]
        if TOP1_ERROR in numbers:
            numbers = {ACCURACY: 1 - numbers[TOP1_ERROR]} | numbers
        for metric in self._metrics(record.phase) & numbers.keys():
            self._curve(metric, record.phase).add(record.step, numbers[metric])

    def add_own(self, step: int, value: float, training_step: int | None) -> None:
        self._own.rewind(step - 1 if self.was_resumed else step, even_ended=True)
        self._own.add(step, value)
        self._own_at = training_step

    def end_epoch(self, epoch: int, records: Sequence[PassRecord]) -> None:
        self.next_epoch, self._first_given = (
            epoch + 1,
            epoch if self._first_given is None else self._first_given,
        )
        if any(each.fields["trains"] and self.spans.get(each.phase, (0, -1))[1] >= epoch for each in records):
            for curve in self._curves.values():  # training that is done again takes every phase back with it
                curve.go_back_to(epoch)
        for record in records:
            phase = record.phase
            self.spans[phase] = min(self.spans.get(phase, (epoch,))[0], epoch), epoch
            for metric in self._metrics(phase):
                self._curve(metric, phase).end_epoch(epoch)

    def rewind(self, step: int) -> None:
        for curve in self._curves.values():
            curve.rewind(step)

    def verdict(self, phases: Collection[str], step: int) -> tuple[bool, int]:
        """Whether these phases' latest passes hold the best value so far, and how many have followed the best."""
        if len(self._own):  # one that was logged before the model last changed is not this model's
            return self._own.is_latest_best and self._own_at == step, self._own.since_best
        metric, phase = self._target()
        curve = self._curve(metric, phase)
        return phase in phases and curve.is_latest_best, curve.since_best

    def missing_monitor(self) -> str | None:
        if self.monitor.name is None or len(self._own) or len(self._curve(*self._target())):
            return None
        return (
            f"monitor={self.monitor.name!r} has not been logged, so nothing can be the best. The phases are "
            f"{list(self._has_loss)}. Name one of them, or 'metric/phase', or a tag that you pass to add_scalar "
            "before end_epoch or end_phase."
        )

    def stored_in_full(self, epoch: int, record: PassRecord) -> int | None:
        """Training that resumes within an epoch sees only the rest of it, which must not replace the whole."""
        earlier, rows = self._earlier, self._earlier.current.get(record.phase)
        is_purged = self._purge_step is not None and epoch >= self._purge_step
        if rows is None or is_purged or self.began_within_epoch is False or is_held_out(record.phase):
            return None
        if self._first_given not in (None, epoch):
            return None
        stored = int(earlier["count"][rows[earlier["epoch"][rows] == epoch]].max(initial=0))
        return stored if stored > record.fields["count"] else None

    def _target(self) -> tuple[str, str]:
        phases = self._has_loss
        default = held_out_in_epochs(self.spans) or held_out_phase(p for p in phases if p not in self.spans)
        default = default or min(phases, key=lambda phase: role_of(phase) != TRAIN, default="")
        return self.monitor.target(phases, default)

    def _metrics(self, phase: str) -> set[str]:
        """Those that the monitor may turn out to mean."""
        return {LOSS if self._has_loss.get(phase, True) else TOP1_ERROR, self.monitor.metric}

    def _curve(self, metric: str, phase: str) -> Evaluations:
        if (metric, phase) not in self._curves:
            self._curves[metric, phase] = Evaluations(resolve_mode(metric, self.monitor.mode))
        return self._curves[metric, phase]


def _last_step(earlier: Journal, files: Sequence[FileContents]) -> int:
    """Of a run without epochs: that of the training loss that was written last."""
    live = {own for own, tag in earlier.own_tags.items() if tag.partition("/")[0] in (STEP_LOSS, RANK_0_LOSS)}
    for file in reversed(files):
        if steps := [int(file.points(tag)["step"][-1]) for tag in live & file.sizes.keys()]:
            return max(steps)
    return 0
