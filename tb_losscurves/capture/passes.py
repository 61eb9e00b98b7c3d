"""Which passes are open, and when each is over. Training adds up until its epoch ends; an evaluation is one pass."""

from collections import Counter
from collections.abc import Iterator, Sized
from typing import Any

from tb_losscurves.accumulate.shapes import Hints
from tb_losscurves.capture.lap import Lap
from tb_losscurves.capture.open_pass import OpenPass
from tb_losscurves.format.spellings import TRAIN, phase_role

MAX_PHASES = 1000


class Passes:
    def __init__(self, hints: Hints) -> None:
        self.open: dict[str, OpenPass] = {}
        self.ended: list[OpenPass] = []  # each is a point
        self.dropped: list[OpenPass] = []  # interrupted
        self.trains: dict[str, bool] = {}  # whether each phase does, as far as is known
        self.counts: Counter[str] = Counter()
        self.fewest_rows: dict[str, int] = {}  # of each phase's ended passes
        self._hints = hints

    def __iter__(self) -> Iterator[OpenPass]:
        return iter([*self.dropped, *self.ended, *self.open.values()])

    def note_phase(self, phase: str) -> bool:
        """Whether it trains."""
        check_phase(phase)
        if phase not in self.trains and len(self.trains) == MAX_PHASES:
            raise ValueError(
                f"A run can have {MAX_PHASES} phases. Does the name {phase!r} hold a step number?"
            )
        return self.trains.setdefault(phase, phase_role(phase) == TRAIN)

    def begin(self, phase: str) -> OpenPass:
        self.open[phase] = OpenPass(phase, self.counts[phase], self.trains[phase], self._hints)
        self.counts[phase] += 1
        return self.open[phase]

    def end(self, phase: str) -> None:
        if (each := self.open.pop(phase, None)) is not None:
            self.ended.append(each)
            self.fewest_rows[phase] = min(self.fewest_rows.get(phase, each.batches.seen), each.batches.seen)

    def drop(self, phase: str) -> None:
        if (each := self.open.pop(phase, None)) is not None:
            self.dropped.append(each)

    def take_ended(self, phase: str | None = None) -> list[OpenPass]:
        taken = [each for each in self.ended if phase in (None, each.phase)]
        self.ended = [each for each in self.ended if each not in taken]
        return taken

    def end_evaluations(self, even_if_left: bool) -> bool:
        """Those over tracked loaders that are over. One that was left was meant to be, if training goes on."""
        over = [
            each.phase
            for each in self.open.values()
            if not each.trains and each.laps and all(lap.is_over for lap in each.laps)
            if even_if_left or each.is_whole
        ]
        for phase in over:
            self.end(phase)
        return bool(over)

    def start_lap(self, lap: Lap) -> list[str]:
        """Gives the phases found interrupted: a new start has followed where their ending should have."""
        earlier, trains = self.open.get(lap.phase), self.trains[lap.phase]
        left = [each.phase for each in self.open.values() if each.was_left and (trains or each is earlier)]
        for phase in [*left, lap.phase] if left else ():
            self.drop(phase)
        if not left and earlier is not None and earlier.laps and earlier.is_whole:
            if trains:
                earlier.laps = dict([earlier.laps.popitem()])  # a loop without epochs may make any number
            elif any(_may_be_the_same(each.dataset, lap.dataset) for each in earlier.laps):
                self.end(lap.phase)  # only another data set adds to a pass
        return left


def _may_be_the_same(first: Any, second: Any) -> bool:
    """A script may build its data set anew for each evaluation."""
    return not (isinstance(first, Sized) and isinstance(second, Sized)) or len(first) == len(second)


def check_phase(phase: str) -> None:
    if not isinstance(phase, str) or not phase:
        raise TypeError(
            f"The phase must be a name such as 'train', not {type(phase).__name__} {phase!r:.40}."
        )
