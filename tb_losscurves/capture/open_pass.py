"""One phase's batches from the start of a pass to its end: a validation, or an epoch's training."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tb_losscurves.accumulate.accumulator import Accumulator
from tb_losscurves.accumulate.blocks import Piece
from tb_losscurves.accumulate.ids import are_same_ids, id_kind
from tb_losscurves.accumulate.mix import Mix
from tb_losscurves.accumulate.rows import LossSums, sums_by_step
from tb_losscurves.accumulate.shapes import Hints
from tb_losscurves.accumulate.share import Share
from tb_losscurves.accumulate.tally import Tally
from tb_losscurves.capture.alignment import Alignment
from tb_losscurves.capture.phase_data import PhaseData
from tb_losscurves.format.record import INDEX, Trail
from tb_losscurves.messages import as_reason

if TYPE_CHECKING:
    from tb_losscurves.capture.lap import Lap
    from tb_losscurves.capture.open_batch import OpenBatch


class OpenPass:
    def __init__(self, phase: str, number: int, trains: bool, hints: Hints) -> None:
        """`number` counts the phase's passes in this logger."""
        self.phase, self.number, self.step = phase, number, 0
        self.batches, self.tally = Accumulator(hints), Tally(phase, hints)
        self.first_step: int | None = None
        self.trains = trains
        self.watched = False  # some batches came through hooks
        self.is_by_steps = False  # the loop counts steps, and goes through no data set
        self.problem: str | None = None  # why its losses cannot be used
        self.laps: dict[Lap, None] = {}  # over tracked loaders
        self.alignment: Alignment | None = None
        self.source = PhaseData()
        self._contents: tuple[str, ...] = ()
        self.new_steps: list[LossSums] = []  # for the live curve
        self.was_shown = False  # as one rank's live point
        self.trail, self.lap, self._shares = Trail(), 0, 0
        self.stored_at = time.monotonic()  # when rows last went to disk

    @property
    def is_whole(self) -> bool:
        """Whether every loader that fed it was gone through to its end."""
        return all(lap.is_whole for lap in self.laps)

    @property
    def was_left(self) -> bool:
        """By a `break` or by an interruption. Only what the script does next tells which."""
        return any(lap.is_over and not lap.is_whole for lap in self.laps)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """A hook never stops training. It leaves the pass off the curves, and says why."""
        try:
            yield
        except Exception as error:
            if not self.watched:
                raise
            self.give_up(error)

    def give_up(self, error: Exception | str) -> None:
        self.problem = self.problem or as_reason(error)

    def note(self, batch: "OpenBatch") -> None:
        """A tracked batch is about to be added."""
        self.laps[batch.lap] = None
        self.trains |= batch.step is not None
        self.watched |= not batch.given
        self.source, self.is_by_steps = batch.lap.source, batch.size is None
        if batch.problem and not (batch.backwards or batch.given or batch.total is not None):
            self.give_up(batch.problem)

    def check_contents(self, piece: Piece) -> None:
        """Outside `track`, `add_batch` has to be given the same things throughout a pass."""
        plan = piece.terms[0].plan
        contents = id_kind(piece.ids), "weights" if plan.has_weights else "no weights", plan.task.description
        if contents != self._contents:
            for now, before in zip(contents, self._contents, strict=False):
                if now != before:
                    raise ValueError(
                        f"This {self.phase!r} batch has {now}, but earlier batches of the pass had {before}. Pass "
                        "the same arguments with every batch of a phase."
                    )
            self._contents = contents
        if self.alignment is not None and piece.ids is None:
            self.alignment.is_broken = True  # such as the last batch of a loop that fetches ahead

    def add(self, piece: Piece) -> None:
        self.step = piece.step
        if self.first_step is None:
            self.first_step = piece.step
        self.batches.add(piece)

    def describe_problem(self) -> str:
        return (
            f"Phase {self.phase!r} is not logged: {self.problem}. Call add_batch({self.phase!r}, losses, outputs, "
            "targets) with the loss that you train on; it takes precedence over the hooks."
        )

    def collect(self, trained: Mix | None, wait: bool, awaits_training: bool = False) -> None:
        with self.guarded():
            arrived = self.batches.collect(trained, wait, awaits_training)
            if self.trains:
                self.new_steps += sums_by_step(arrived)

    def take_share(self, is_last: bool, is_point: bool) -> Share:
        """The rows that have arrived since the last share."""
        share = Share(self.phase, self.step, self.batches.take(), self.trains, watched=self.watched)
        share.first_step, share.is_point = self.first_step or 0, is_point
        share.lap, share.is_whole, self._shares = self.lap, not self._shares, self._shares + 1
        if is_last:
            share.pairs, share.pairs_are_all = self.batches.pairs.to_host(), self.batches.pairs.is_whole
        if (alignment := self.alignment) is not None:
            share.tracked = bool(alignment.taps) and alignment.gives_ids
            share.shards = max((tap.shards for tap in alignment.taps.values()), default=1)
            if (doubt := alignment.doubt()) and (alignment.gives_ids or alignment.flattened):
                share.has_ids, share.per_sample = False, not alignment.flattened
                share.notes.append(
                    f"The {self.phase!r} samples are stored without ids, because {doubt}. For each sample's "
                    "history, call add_batch with ids=, or with only the losses if they are in the batch's order."
                )
            elif doubt:
                self._withdraw_indices(share, doubt)
        return share

    def _withdraw_indices(self, share: Share, doubt: str) -> None:
        """Ids that equal their indices bear them out."""
        for columns in (rows.columns for rows in share.rows if INDEX in rows.columns):
            if not are_same_ids(columns["id"], columns[INDEX]):
                del columns[INDEX]
                share.notes.append(
                    f"The {self.phase!r} ids cannot be traced to the data set, because {doubt}."
                )
