"""How the ranks of a torch.distributed job meet at an epoch's end.

They meet in the job's key-value store. Unlike a collective, that can notice a rank that is not coming, and
it cannot get in the way of training's own collectives.
"""

import os
import time
from collections import Counter
from typing import Any

import torch.distributed as dist

from tb_losscurves.messages import caller
from tb_losscurves.recording.mail import Mail, wait

JOIN_SECONDS = 10  # for another rank to make its logger
LATE_SECONDS = 30, 300  # for it to end the epoch: as long as the epoch took, within these bounds
_made_at: Counter[str] = Counter()


def _initialised() -> bool:
    return dist.is_available() and dist.is_initialized()


class Ranks:
    """This process's place in the job. Loggers made by the same line of a script belong together."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        frame, _ = caller()
        site = f"{frame.f_code.co_name}:{frame.f_lineno}"
        _made_at[site] += 1
        self._prefix = f"tb_losscurves/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{site}/{_made_at[site]}"
        self._mail: Any = None
        self._greeting: Any = None
        self._rounds: Counter[int | None] = Counter()
        self._round = self._finished_round = ""
        self._absent: set[int] = set()
        self._round_began = time.monotonic()

    @classmethod
    def find(cls) -> "Ranks | None":
        """None outside a job of several processes. Under torchrun, the process group may still be to come."""
        if _initialised():
            rank, size = dist.get_rank(), dist.get_world_size()
        elif "TORCHELASTIC_RUN_ID" in os.environ:
            rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        else:
            return None
        return cls(rank, size) if size > 1 else None

    def greet(self, greeting: Any) -> None:
        """Tell the others that this rank has a logger."""
        self._greeting = greeting
        self.connect()

    def connect(self) -> bool:
        if self._mail is None and _initialised():
            self._mail = Mail(dist.PrefixStore(self._prefix, dist.distributed_c10d._get_default_store()))
            self._mail.put(f"here/{self.rank}", self._greeting)
        return self._mail is not None

    def leader_greeting(self) -> Any:
        """Rank 0's, or None if it has no logger."""
        if 0 in self._absent and not self._mail.has("here/0"):
            return None
        if self.connect() and wait(lambda: self._mail.has("here/0"), LATE_SECONDS[0]):
            return self._mail.get("here/0")
        if self._mail is not None:
            self._absent.add(0)
        return None

    def collect(self, epoch: int | None) -> dict[int, Any]:
        """On rank 0: what each other rank sent. One that has closed counts as None; a missing one is left out."""
        self._next_round(epoch)
        if not self.connect():
            return {}
        start = time.monotonic()
        patience = min(max(start - self._round_began, LATE_SECONDS[0]), LATE_SECONDS[1])
        sent = {}
        for rank in range(1, self.size):
            key = f"{self._round}/from/{rank}"

            def has_answered(rank: int = rank, key: str = key) -> bool:
                return self._mail.has(key) or self._mail.has(f"closed/{rank}")

            def has_joined(rank: int = rank) -> bool:
                return self._mail.has(f"here/{rank}")

            # A rank that was waited for in vain is not waited for again until it shows itself.
            is_expected = rank not in self._absent or self._mail.has(f"{self._finished_round}/from/{rank}")
            if is_expected and wait(has_joined, start + JOIN_SECONDS - time.monotonic()):
                wait(has_answered, start + patience - time.monotonic())
            if self._mail.has(key):
                sent[rank] = self._mail.receive(key, rank)
            elif self._mail.has(f"closed/{rank}") and not self._mail.get(f"closed/{rank}"):
                sent[rank] = None
        self._absent = set(range(1, self.size)) - set(sent)
        return sent

    def announce(self, result: Any) -> None:
        """On rank 0: give every rank the round's result."""
        if self._mail is not None:
            self._mail.put(f"{self._round}/result", result)
            if self._finished_round and not self._absent:
                self._mail.get(f"{self._finished_round}/result", delete=True)
        self._finished_round, self._round_began = self._round, time.monotonic()

    def submit(self, epoch: int | None, payload: Any) -> Any:
        """On other ranks: send this, and wait for rank 0's result. None if rank 0 takes no part."""
        self._next_round(epoch)
        if self.leader_greeting() is None:
            return None
        key = f"{self._round}/result"

        def is_over() -> bool:
            return self._mail.has(key) or self._mail.has("closed/0")

        self._mail.send_to_leader(f"{self._round}/from/{self.rank}", payload, self.rank, is_over)
        # Rank 0 may be validating alone, so this waits as long as a collective would.
        wait(is_over, self._mail.job_timeout)
        return self._mail.get(key) if self._mail.has(key) else None

    def leave(self, with_batches: bool) -> None:
        if self.connect():
            self._mail.put(f"closed/{self.rank}", with_batches)

    def _next_round(self, epoch: int | None) -> None:
        self._rounds[epoch] += 1
        self._round = f"{epoch}.{self._rounds[epoch]}"
