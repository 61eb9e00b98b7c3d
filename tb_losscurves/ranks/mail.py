"""Passing values between the ranks of a job: small ones through its key-value store, large ones directly."""

import pickle
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.distributed as dist

_CHUNK_BYTES = 4 << 20  # the store refuses values over 8 MiB
DIRECT_BYTES = 1 << 20  # the store is five times slower than a connection of our own
_DIRECT_SECONDS = 30


def wait(is_ready: Callable[[], bool], seconds: float) -> bool:
    start = time.monotonic()
    while not is_ready():
        waited = time.monotonic() - start
        if waited >= seconds:
            return False
        time.sleep(min(0.05, max(1e-4, waited / 20)))
    return True


class _Parcel(NamedTuple):
    """A pickle whose arrays follow separately."""

    skeleton: bytes
    sizes: list[int]


class Mail:
    def __init__(self, store: Any) -> None:
        self._store = store
        self._lines: dict[int, Any] = {}  # to or from each rank; None where gloo cannot connect
        self.greetings: dict[int, Any] = {}

    @property
    def job_timeout(self) -> float:
        return self._store.timeout.total_seconds()

    def has(self, key: str) -> bool:
        return self._store.check([key])

    def is_greeted_by(self, rank: int) -> bool:
        """A greeting never changes, so it is kept."""
        if rank not in self.greetings and self.has(f"here/{rank}"):
            self.greetings[rank] = self.get(f"here/{rank}")
        return rank in self.greetings

    def discard(self, key: str) -> None:
        if self.has(key):
            self.get(key, delete=True)

    def put(self, key: str, value: Any) -> None:
        data = pickle.dumps(value, protocol=5)
        first, *rest = (data[start : start + _CHUNK_BYTES] for start in range(0, len(data), _CHUNK_BYTES))
        for part, chunk in enumerate(rest):
            self._store.set(f"{key}/{part}", chunk)
        self._store.set(key, len(rest).to_bytes(4, "little") + first)

    def get(self, key: str, delete: bool = False) -> Any:
        head = self._store.get(key)
        parts = [f"{key}/{part}" for part in range(int.from_bytes(head[:4], "little"))]
        data = b"".join([head[4:], *map(self._store.get, parts)])
        for name in [key, *parts] if delete else []:
            self._store.delete_key(name)
        return pickle.loads(data)

    def send_to_leader(self, key: str, value: Any, rank: int, is_too_late: Callable[[], bool]) -> None:
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        if sum(map(len, arrays)) < DIRECT_BYTES or self._lines.get(rank, True) is None:
            self.put(key, value)
            return
        self.put(key, _Parcel(skeleton, [len(array) for array in arrays]))
        # Rank 0 deletes the key when it is ready to receive.
        wait(lambda: not self.has(key) or is_too_late(), self.job_timeout)
        if not self.has(key) and not is_too_late() and not self._transfer(rank, arrays, sending=True):
            self.put(key, value)

    def receive(self, key: str, rank: int) -> Any:
        value = self.get(key, delete=True)
        if not isinstance(value, _Parcel):
            return value
        arrays = [np.empty(size, np.uint8) for size in value.sizes]
        if self._transfer(rank, arrays, sending=False):
            return pickle.loads(value.skeleton, buffers=[array.data for array in arrays])
        if not wait(lambda: self.has(key), 2 * _DIRECT_SECONDS):
            raise dist.DistError(f"rank {rank} stopped while sending")
        return self.get(key, delete=True)

    def _transfer(self, rank: int, arrays: list[np.ndarray], sending: bool) -> bool:
        """False where gloo fails, as it can on a network that was set up for NCCL alone."""
        tensors = [torch.from_numpy(np.require(array, requirements="W")) for array in arrays if len(array)]
        try:
            if rank not in self._lines:
                store = dist.PrefixStore(f"line/{rank}", self._store)
                self._lines[rank] = dist.ProcessGroupGloo(
                    store, int(sending), 2, timedelta(seconds=_DIRECT_SECONDS)
                )
            move = self._lines[rank].send if sending else self._lines[rank].recv
            for work in [move([tensor], int(not sending), tag) for tag, tensor in enumerate(tensors)]:
                work.wait()
        except RuntimeError:
            self._lines[rank] = None
            return False
        return True
