"""Taking a folder for one writer: a free one for a new run, or a run's own to resume it."""

import json
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from tb_losscurves.format.event_names import parse_name
from tb_losscurves.format.folder import FORMAT_VERSION, LOCK, MARKER, TURN, RunFolder
from tb_losscurves.writing import vacancy

_LOCK_SECONDS = 8  # a killed job's loader workers hold its lock for up to five

About = Mapping[str, Any]  # what a new run's marker says of it


@dataclass
class Claim:
    """Locks are missing on object stores, and may not reach another node of a cluster.

    So each later writer also takes the next numbered turn, and a writer that sees a later turn gives way.
    """

    folder: RunFolder
    lock: BaseFileLock | None
    run_id: str | None  # None for a run from before there were ids
    turn: int
    resumed: bool = False
    next_beat: float | None = 0.0  # None once the folder holds something

    def was_taken_over(self) -> bool:
        return self.folder.has(f"{TURN}{self.turn + 1}")

    def keep_alive(self) -> None:
        if self.next_beat is not None and time.monotonic() >= self.next_beat:
            self.next_beat = time.monotonic() + vacancy.HEARTBEAT_SECONDS
            with suppress(Exception):  # a fault is reported when there is something to write
                vacancy.beat(self.folder)

    def stop_beating(self) -> None:
        if self.next_beat is not None:
            self.next_beat = None
            vacancy.stop_beating(self.folder)

    def release(self) -> None:
        self.stop_beating()
        self.unlock()

    def unlock(self) -> None:
        if self.lock is not None:
            self.lock.release()


def claim_free(wanted: RunFolder, about: About) -> Claim:
    """`wanted`, or its first free sibling if it holds a run or is about to."""
    for number in count(1):
        folder = wanted if number == 1 else RunFolder(wanted.fs, f"{wanted.path}-{number}")
        if not vacancy.holds_nothing(folder):
            continue
        with suppress(Timeout):
            claim = Claim(folder, _lock(folder, 0), _new_id(), 0)
            try:
                if _begin_run(claim, about):
                    break
            except BaseException:
                claim.unlock()
                raise
            claim.unlock()
    return claim


def claim_to_resume(folder: RunFolder, about: About) -> Claim:
    folder.prepare()
    folder.read_marker()  # refuses a newer format
    try:
        claim = Claim(folder, _lock(folder, _LOCK_SECONDS), _new_id(), 0, resumed=True)
    except Timeout:
        raise RuntimeError(
            f"Another process is writing to {folder}. Stop it, or leave out resume=True to start a new run."
        ) from None
    names = folder.prepare()
    claim.turn = _last_turn(names)
    vacancy.beat(folder)
    if MARKER in names or not _create(folder, MARKER, _marker(claim, about)):
        claim.turn = next(turn for turn in count(claim.turn + 1) if _take_turn(folder, turn))
        marker = folder.read_marker() or {}
        claim.run_id = marker.get("id")
        changes = {"format": FORMAT_VERSION} | {key: about[key] for key in about.keys() & {"monitor"}}
        if marker | changes != marker:
            _replace(folder, MARKER, json.dumps(marker | changes).encode())
    return claim


def _replace(folder: RunFolder, name: str, content: bytes) -> None:
    """An object store writes whole files anyway."""
    path = folder.file(f".{name}.tmp" if folder.is_local else name)
    folder.fs.pipe_file(path, content)
    if folder.is_local:
        os.replace(path, folder.file(name))


def _begin_run(claim: Claim, about: About) -> bool:
    """False if another launch has the folder. Each beats before it takes one, so the next sees it."""
    folder = claim.folder
    names = folder.prepare()
    claim.turn = _last_turn(names)
    if MARKER not in names:
        vacancy.beat(folder)
        return _create(folder, MARKER, _marker(claim, about))
    if vacancy.is_beating(folder, claim.lock is not None) or not vacancy.holds_nothing(folder):
        return False
    vacancy.beat(folder)
    claim.turn += 1
    if not _take_turn(folder, claim.turn):
        return False
    try:
        for file in names:
            if (name := parse_name(file)) and name.launch:
                folder.fs.rm_file(folder.file(file))  # its hyperparameters would pass for the new run's
    except PermissionError:
        return False
    folder.fs.pipe_file(folder.file(MARKER), _marker(claim, about))
    return True


def _new_id() -> str:
    return os.urandom(4).hex()


def _marker(claim: Claim, about: About) -> bytes:
    return json.dumps({"format": FORMAT_VERSION, "id": claim.run_id, **about}).encode()


def _last_turn(names: Iterable[str]) -> int:
    numbers = (name.removeprefix(TURN) for name in names if name.startswith(TURN))
    return max((int(number) for number in numbers if number.isdecimal()), default=0)


def _take_turn(folder: RunFolder, turn: int) -> bool:
    return _create(folder, f"{TURN}{turn}", b"taken")


def _create(folder: RunFolder, name: str, content: bytes) -> bool:
    """Of several processes that try at once, one succeeds."""
    try:
        with folder.fs.open(folder.file(name), "xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def _lock(folder: RunFolder, seconds: float) -> BaseFileLock | None:
    if not folder.is_local:
        return None
    # A soft lock would outlive a killed job, and keep every other node out for good.
    lock = FileLock(os.path.join(folder.path, LOCK), thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire(timeout=seconds)
    except Timeout:
        raise
    except OSError:  # each cluster file system refuses locks with an error of its own
        return None
    return lock
