"""Which of a run's points still stand after its steps have gone back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tb_losscurves.format.journal import still_standing
from tb_losscurves.format.spellings import TRAIN, counts_epochs
from tb_losscurves.reading.event_scalars import POINT
from tb_losscurves.reading.foreign.conventions import FOLD
from tb_losscurves.reading.foreign.epochs import Series, steps_are_epochs


class Resolved(NamedTuple):
    current: np.ndarray
    restarts: np.ndarray = np.empty(0, np.int64)
    superseded: np.ndarray = np.empty(0, POINT)


class Rewind(NamedTuple):
    """What was logged from `since` until `until` was done again."""

    since: float
    until: float
    step: int  # from which
    stood_at: float  # the time of the last point that stands


class Track:
    """One tag's points, through all launches."""

    def __init__(self, tag: str, phase: str, launches: Sequence[np.ndarray], is_ours: bool) -> None:
        self.tag, self.phase, self.is_ours = tag, phase, is_ours
        self.points = np.concatenate(launches) if len(launches) > 1 else launches[0]
        self.begins = np.cumsum(
            [len(launch) for launch in launches[:-1]], dtype=np.intp
        )  # of the later launches
        steps = self.points["step"]
        self.goes_back = steps[1:] < steps[:-1]
        if is_ours:  # a resumed LossLogger that repeats only its last epoch must not show that epoch twice
            self.goes_back[self.begins - 1] |= steps[self.begins] == steps[self.begins - 1]
        self.is_undone = np.zeros(len(steps), bool)

    def around(self, time: float) -> int | None:
        """The first point after that time, if there are points on both sides of it."""
        place = int(self.points["wall_time"].searchsorted(time, "right"))
        return place if 0 < place < len(self.points) else None

    def undo(self, rewind: Rewind) -> None:
        steps, times = self.points["step"], self.points["wall_time"]
        if len(times) > 1 and times[0] == times[-1]:  # logged all at once, so it is no record of progress
            return
        first, end = times.searchsorted(rewind.since), times.searchsorted(rewind.until)
        while first and times[first - 1] > rewind.stood_at and steps[first - 1] == rewind.step:
            first -= 1  # it came just before the training's own point of that step
        own = np.flatnonzero(self.goes_back[first:end])  # it may have begun again a moment sooner
        self.is_undone[first : first + own[-1] + 1 if len(own) else end] = True

    def resolved(self) -> Resolved:
        steps = self.points["step"]
        if not self.goes_back.any() and not self.is_undone.any():
            return Resolved(self.points)
        stands = still_standing(steps, self.goes_back) & ~self.is_undone
        return Resolved(self.points[stands], steps[1:][self.goes_back], self.points[~stands])


def rewind_together(tracks: Sequence[Track], leads: Sequence[Track], launched: np.ndarray) -> None:
    """A restart of any of `leads`, which are of training, takes every track back with it.

    `launched` holds the time of each launch's first point, in order.
    """
    for lead in leads:
        for rewind in _rewinds(lead, tracks, launched) if lead.goes_back.any() else ():
            for track in tracks:
                if track is not lead:
                    track.undo(rewind)


def _rewinds(lead: Track, tracks: Sequence[Track], launched: np.ndarray) -> list[Rewind]:
    steps, times, rewinds = lead.points["step"], lead.points["wall_time"], list[Rewind]()
    places = np.flatnonzero(lead.goes_back) + 1
    for begin, place in zip([0, *places.tolist()], places.tolist(), strict=False):
        is_a_launch = place in lead.begins
        if not is_a_launch and any(
            _carries_on(other, times[place - 1]) for other in tracks if other is not lead
        ):
            return rewinds  # its step counts something that starts again as a matter of course
        first = begin + int(steps[begin:place].searchsorted(steps[place]))
        began = launched[launched.searchsorted(times[place], "right") - 1]
        until = began if is_a_launch and (began > times[place - 1] or not lead.is_ours) else times[place]
        since = -np.inf if steps[place] <= steps[0] and until >= times[place - 1] else times[first]
        rewinds.append(Rewind(since, until, int(steps[place]), times[first - 1] if first else -np.inf))
    return rewinds


def _carries_on(track: Track, time: float) -> bool:
    place = track.around(time)
    if place is None or FOLD.search(
        track.tag + "0"
    ):  # a summary of each fold goes on while the folds start again
        return False
    if counts_epochs(track.tag):
        values = track.points["value"]
        return bool(values[place] >= values[place - 1] and values[place:].max() > values[0])
    # Its next point may have been the last of the old stretch, as a validation is.
    steps = track.points["step"][place - 1 : place + 2]
    return bool((np.diff(steps) > 0).all())


def join_continuations(tracks: Sequence[Track]) -> None:
    """A step that starts again while the epoch carries on is numbered on from where it was."""
    if not (restarting := [track for track in tracks if track.goes_back.any()]):
        return
    clocks = [
        track
        for track in tracks
        if counts_epochs(track.tag)
        or (not track.goes_back.any() and steps_are_epochs(Series(track.tag, track.phase, track.points)))
    ]
    for track, shifts in [(track, _shifts(track, clocks, restarting)) for track in restarting]:
        track.points, track.goes_back = track.points.copy(), track.goes_back & (shifts[1:] == 0)
        track.points["step"] += shifts.cumsum()


def _shifts(track: Track, clocks: Sequence[Track], restarting: Sequence[Track]) -> np.ndarray:
    steps, times = track.points["step"], track.points["wall_time"]
    shifts, is_a_habit = np.zeros(len(steps), np.int64), False
    for place in (np.flatnonzero(track.goes_back & (steps[1:] <= steps[0])) + 1).tolist():
        is_a_launch = place in track.begins
        if (is_a_habit and not is_a_launch) or any(_carries_on(clock, times[place - 1]) for clock in clocks):
            is_a_habit, ends = not is_a_launch, [steps[place - 1]]
            for other in (
                restarting if is_a_launch else ()
            ):  # tags that share a step move on by the same amount
                begun = other.begins[other.points["wall_time"][other.begins - 1] < times[place]]
                ends += [end for end in other.points["step"][begun[-1:] - 1] if end <= 2 * ends[0]]
            shifts[place] = max(ends) + (steps[place] == 0)
    return shifts


def drop_earlier_jobs(tracks: Sequence[Track], launched: np.ndarray) -> None:
    """A launch that trains from the first epoch again is another job, even if its steps lie beyond the last one's."""
    trained = [t.points["wall_time"] for t in tracks if t.phase == TRAIN and not counts_epochs(t.tag)]
    for counter in (track for track in tracks if counts_epochs(track.tag)):
        epochs, times = counter.points["value"], counter.points["wall_time"]
        for place in counter.begins.tolist():
            until = launched[launched.searchsorted(times[place], "right") - 1]
            is_new = epochs[place] <= epochs[0] < epochs[place - 1] and times[place - 1] <= until
            if is_new and any(each[-1] >= until for each in trained):
                for track in tracks:
                    track.undo(Rewind(-np.inf, until, 0, -np.inf))
