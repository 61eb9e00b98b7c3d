"""How a logger finds the loggers of other ranks that it belongs with.

Loggers made by the same line for the same `log_dir` belong together. Folders may differ, as names that hold the
time do, and then the order in which the line made them decides.
"""

import hashlib
import os
import re
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import torch.distributed as dist

from tb_losscurves.capture.torch_private import collectives, job_store
from tb_losscurves.messages import caller
from tb_losscurves.ranks.mail import Mail

_PULSE_SECONDS = 1
_made: Counter[str] = Counter()


class Greeting(NamedTuple):
    """What rank 0 knows when it opens the run, and the other ranks do not."""

    asked_for: str
    folder: str
    run_id: str | None
    epoch: int
    step: int


def initialised() -> bool:
    return dist.is_available() and dist.is_initialized()


def names_the_rank(asked_for: str, rank: int, leaders: str) -> bool:
    """`runs/rank2` does beside `runs/rank0`, and `12-00-02` beside `12-00-00` does not."""
    own, theirs = (
        re.split(r"(\d+)", re.sub(r"(?i)(rank\W?_?)0+(?=\d)", r"\1", n)) for n in (asked_for, leaders)
    )
    differences = {pair for pair in zip(own, theirs, strict=False) if pair[0] != pair[1]}
    return len(own) == len(theirs) and (str(rank), "0") in differences


class Introductions:
    def __init__(self, rank: int, asked_for: str) -> None:
        self._rank = rank
        frame, _ = caller()
        site = f"{frame.f_code.co_name}:{frame.f_lineno}"
        folder = hashlib.sha256(os.fsencode(asked_for)).hexdigest()[:16]
        job = f"tb_losscurves/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
        _made.update(places := [f"{site}/{folder}", site])
        self._addresses = [f"{job}/{place}/{_made[place]}" for place in places]
        self._lines: list[Mail] = []
        self._greeting: Greeting | None = None
        self._connecting = threading.Lock()
        self._has_left = threading.Event()
        self._pulse = threading.Thread(target=self._publish, name="tb_losscurves pulse", daemon=True)
        self._made_at, self._collectives_then = time.monotonic(), collectives()

    @property
    def age(self) -> float:
        return time.monotonic() - self._made_at

    def has_met_the_job_since(self) -> bool:
        """After a collective, rank 0 is past the line that made this logger."""
        return self._collectives_then != collectives()

    def greet(self, greeting: Greeting | None) -> None:
        """Tell the others that this rank has a logger."""
        self._greeting = greeting
        self.lines()
        if not self._rank:
            self._pulse.start()

    def lines(self) -> list[Mail]:
        """By folder, and by order. Empty while there is no process group."""
        with self._connecting:
            if not self._lines and initialised() and (store := job_store()) is not None:
                lines = [Mail(dist.PrefixStore(address, store)) for address in self._addresses]
                for line in lines:
                    line.put(f"here/{self._rank}", self._greeting)
                self._lines = lines
        return self._lines

    def line_to(self, rank: int, by_order_too: bool = True) -> Mail | None:
        """None while that rank has no such logger."""
        lines = self.lines()[: 1 + by_order_too]
        return next((line for line in lines if line.is_greeted_by(rank)), None)

    def leave(self, with_batches: bool) -> None:
        self._has_left.set()
        if self._pulse.is_alive() and threading.current_thread() is not self._pulse:
            self._pulse.join(5 * _PULSE_SECONDS)
        for line in self.lines():
            line.put(f"closed/{self._rank}", with_batches)

    def _publish(self) -> None:
        """Rank 0 cannot say itself that it is blocked in a collective, or that its process group has come."""
        published = None
        with suppress(RuntimeError, ValueError):  # the job is ending
            while not self._has_left.wait(_PULSE_SECONDS):
                if self.lines() and (counts := collectives()) != published:
                    for line in self._lines:
                        line.put("collectives", counts)
                    published = counts
