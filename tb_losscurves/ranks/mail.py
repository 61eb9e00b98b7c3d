"""Passing values between the ranks of a job, through its key-value store."""

import pickle
import time
from collections.abc import Callable
from typing import Any

_CHUNK_BYTES = 4 << 20  # the store refuses values over 8 MiB


def wait(is_ready: Callable[[], bool], seconds: float) -> bool:
    start = time.monotonic()
    while not is_ready():
        waited = time.monotonic() - start
        if waited >= seconds:
            return False
        time.sleep(min(0.05, max(1e-4, waited / 20)))
    return True


class Mail:
    def __init__(self, store: Any) -> None:
        self._store = store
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
