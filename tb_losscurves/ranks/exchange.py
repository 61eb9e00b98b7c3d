"""How the ranks of a torch.distributed job meet when an epoch or a pass is ended.

They meet in the job's key-value store. Unlike a collective, that can notice a rank that is not coming, and
it cannot get in the way of training's own collectives. Each follower makes numbered calls, and the leader,
rank 0, answers each follower's next one.
"""

import os
import time
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

import torch.distributed as dist

from tb_losscurves.capture.torch_private import collectives
from tb_losscurves.ranks.introductions import (
    Greeting,
    Introductions,
    initialised,
    names_the_rank,
)
from tb_losscurves.ranks.mail import Mail, wait

JOIN_SECONDS = 10  # for another rank to make its logger
LATE_SECONDS = 30, 300  # for it to end the epoch: as long as the epoch took, within these bounds
SHORT_SECONDS = 3  # for rank 0, where something already suggests that it is not coming


class Round(NamedTuple):
    phase: str | None  # as given to end_phase
    epoch: int | None  # as given to end_epoch
    repeat: int  # how often it has been given


class Rank:
    """This logger's place in the job."""

    def __init__(self, rank: int, size: int, asked_for: str) -> None:
        self.rank, self.size, self.asked_for = rank, size, asked_for
        self.others = Introductions(rank, asked_for)
        self._repeats: Counter[tuple[str | None, int | None]] = Counter()
        self._epochs_ended = 0
        self._posts: Counter[int] = Counter()
        self._finished_calls: Counter[tuple[Mail, int]] = Counter()

    def _next_round(self, phase: str | None, epoch: int | None) -> Round:
        self._repeats[phase, epoch] += 1
        return Round(phase, epoch, self._repeats[phase, epoch])

    def _call_key(self, line: Mail, rank: int) -> str:
        return f"call/{rank}/{self._finished_calls[line, rank]}"


class Leader(Rank):
    def __init__(self, size: int, asked_for: str) -> None:
        super().__init__(0, size, asked_for)
        self.numbers_differ = False
        self._round, self._round_began = Round(None, None, 0), time.monotonic()
        self._absent: defaultdict[str | None, set[int]] = defaultdict(set)  # from the last round of each kind
        self._missed: dict[Round, set[int]] = {}
        self._to_answer: list[tuple[Mail, str]] = []

    def collect(self, epoch: int | None, phase: str | None = None) -> dict[int, Any]:
        """What each other rank sent. One that has closed counts as None; a missing one is left out."""
        self._round, start = self._next_round(phase, epoch), time.monotonic()
        if not self.others.lines():
            return {}
        if phase is None:  # a rank that ends a pass which rank 0 did not end must not wait for it
            self._epochs_ended += 1
            for line in self.others.lines():
                line.put("ending", self._epochs_ended)
        patience = min(max(start - self._round_began, LATE_SECONDS[0]), LATE_SECONDS[1])
        sent: dict[int, Any] = {}
        for rank in range(1, self.size):
            self._collect_from(rank, sent, start + JOIN_SECONDS, start + patience)
        self._absent[phase] = set(range(1, self.size)) - set(sent)
        return sent

    def take_posted(self) -> list[Any]:
        """What each rank has sent ahead of the next meeting. This never waits."""
        posted = []
        for rank in range(1, self.size):
            line = self.others.line_to(rank)
            while line is not None and line.has(key := f"post/{rank}/{self._posts[rank]}"):
                posted.append(line.get(key, delete=True))
                self._posts[rank] += 1
        return posted

    def announce(self, result: Any) -> None:
        """Give every rank the round's result. One that comes late finds it too."""
        while self._to_answer:
            line, key = self._to_answer.pop()
            line.put(f"{key}/answer", result)
        if absent := self._absent[self._round.phase]:
            self._missed[self._round] = absent
            for line in self.others.lines():
                line.put(f"missed/{self._round}", (absent, result))
        self._round_began = time.monotonic()

    def _collect_from(self, rank: int, sent: dict[int, Any], joined_by: float, called_by: float) -> None:
        # A rank that was waited for in vain is not waited for again until it shows itself.
        is_absent = rank in self._absent[self._round.phase]
        wait(lambda: self.others.line_to(rank) is not None, 0 if is_absent else joined_by - time.monotonic())
        if (line := self.others.line_to(rank)) is None:
            return
        if not is_absent or line.has(self._call_key(line, rank)):
            closed = f"closed/{rank}"
            wait(lambda: bool(self._waiting_in(line, rank)) or line.has(closed), called_by - time.monotonic())
        theirs = self._waiting_in(line, rank)
        # Ranks may count differently. But a number that only rank 0 repeats is a round of its own.
        is_theirs_too = theirs == self._round or self._round.epoch is None or self._round.repeat == 1
        if theirs and theirs.phase == self._round.phase and is_theirs_too:
            key = self._finish_call(line, rank)
            self.numbers_differ |= len({theirs.epoch, self._round.epoch} - {None}) > 1
            self._to_answer.append((line, key))
            sent[rank] = line.get(f"{key}/share", delete=True)
        elif line.has(f"closed/{rank}") and not line.get(f"closed/{rank}"):
            sent[rank] = None

    def _waiting_in(self, line: Mail, rank: int) -> Round | None:
        """The round of that rank's open call. Calls that were withdrawn, or came too late, are cleared away."""
        while line.has(key := self._call_key(line, rank)):
            theirs = line.get(key)
            if theirs is not None and rank not in self._missed.get(theirs, ()):
                return theirs if line.has(f"{key}/share") else None
            line.discard(f"{self._finish_call(line, rank)}/share")
        return None

    def _finish_call(self, line: Mail, rank: int) -> str:
        line.discard(key := self._call_key(line, rank))
        self._finished_calls[line, rank] += 1
        return key


class Follower(Rank):
    def __init__(self, rank: int, size: int, asked_for: str) -> None:
        super().__init__(rank, size, asked_for)
        self._waited_in_vain = self._was_left_behind = False
        self._greeting: Greeting | None = None

    def greeting(self) -> Greeting | None:
        """Rank 0's, or None if it has no such logger."""
        with suppress(dist.DistError):
            self._line(wait_for_it=True)
        return self._greeting

    def has_numbered_folder(self) -> bool:
        """Whether each rank was given a folder on purpose."""
        leader = self.greeting()
        return leader is not None and names_the_rank(self.asked_for, self.rank, leader.asked_for)

    def is_apart(self, wait_for_it: bool) -> bool | None:
        """Whether rank 0 leaves this logger's folder alone. None while it may yet come."""
        try:
            line = self._line(wait_for_it)
            by_order = self.others.line_to(0)
        except dist.DistError:  # the job is over
            return self._greeting is None or self._greeting.asked_for != self.asked_for
        if line is not None:
            return line.greetings[0].asked_for != self.asked_for
        if by_order and names_the_rank(self.asked_for, self.rank, by_order.greetings[0].asked_for):
            return True
        return True if wait_for_it or self._is_overdue() else None

    def wait_briefly_for_leader(self) -> None:
        with suppress(dist.DistError):
            wait(lambda: self.others.line_to(0) is not None, SHORT_SECONDS - self.others.age)

    def can_post(self) -> bool:
        """Whether rank 0 is there to take rows ahead of a meeting, and this rank has no run of its own for them."""
        line = self._line_by_now()
        return line is not None and not line.has("closed/0") and not self.has_numbered_folder()

    def post(self, payload: Any) -> None:
        if (line := self._line_by_now()) is not None:
            line.put(f"post/{self.rank}/{self._posts[self.rank]}", payload)
            self._posts[self.rank] += 1

    def submit(self, epoch: int | None, payload: Any, phase: str | None = None) -> Any:
        """Send this, and wait for rank 0's result. None if rank 0 takes no part."""
        this_round = self._next_round(phase, epoch)
        self._epochs_ended += phase is None
        if (line := self._line(wait_for_it=True)) is None:
            return None
        key, missed = self._call_key(line, self.rank), f"missed/{this_round}"
        self._finished_calls[line, self.rank] += 1
        doubt_from = time.monotonic() + (SHORT_SECONDS if self._was_left_behind else LATE_SECONDS[0])

        def is_late() -> bool:
            return line.has(missed) and self.rank in line.get(missed)[0]

        def is_over() -> bool:
            return (
                line.has(f"{key}/answer")
                or line.has("closed/0")
                or is_late()
                or (phase is not None and line.has("ending") and line.get("ending") > self._epochs_ended)
                or (time.monotonic() > doubt_from and _waits_in_a_collective(line))
            )

        line.put(key, this_round)
        line.put(f"{key}/share", payload)
        wait(is_over, line.job_timeout)  # rank 0 may be validating alone, and the summary is worth its wait
        self._was_left_behind = not line.has(f"{key}/answer")
        if not self._was_left_behind:
            return line.get(f"{key}/answer", delete=True)
        line.put(key, None)
        return line.get(missed)[1] if is_late() else None

    def _line_by_now(self) -> Mail | None:
        """The one that a meeting would use, if that is clear without waiting."""
        return self.others.line_to(0, by_order_too=self.others.age > SHORT_SECONDS)

    def _is_overdue(self) -> bool:
        shortest, longest = LATE_SECONDS
        return self.others.age > (shortest if self.others.has_met_the_job_since() else longest)

    def _line(self, wait_for_it: bool) -> Mail | None:
        """A logger for another folder counts only once rank 0 has had time to make one for this."""
        others = self.others
        if wait_for_it and not self._waited_in_vain and others.lines():
            self._waited_in_vain = not wait(
                lambda: others.line_to(0, others.age > SHORT_SECONDS) is not None,
                LATE_SECONDS[0] + SHORT_SECONDS,
            )
        line = others.line_to(0, wait_for_it or self._is_overdue())
        if line is not None:
            self._greeting = line.greetings[0]
        return line


def _waits_in_a_collective(leaders_line: Mail) -> bool:
    """Whether rank 0 has gone on to one that this rank has yet to join."""
    theirs = leaders_line.get("collectives") if leaders_line.has("collectives") else {}
    return any(theirs.get(group, 0) > count for group, count in collectives().items())


def find_rank(asked_for: str) -> Leader | Follower | None:
    """None outside a job of several processes. Under torchrun, the process group may still be to come."""
    if initialised():
        rank, size = dist.get_rank(), dist.get_world_size()
    elif "TORCHELASTIC_RUN_ID" in os.environ:
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        return None
    if size == 1:
        return None
    return Follower(rank, size, asked_for) if rank else Leader(size, asked_for)
