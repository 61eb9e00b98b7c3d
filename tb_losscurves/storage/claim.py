"""Taking a folder for one writer: a free one for a new run, or a run's own to resume it."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from filelock import BaseFileLock, FileLock, Timeout

from tb_losscurves.storage.folder import FORMAT_VERSION, LOCK, MARKER, TURN, RunFolder

_HEADER_ONLY_BYTES = 100  # an event file this small holds no data yet
_LOCK_SECONDS = 8  # a killed job's loader workers hold its lock for up to five


@dataclass
class Claim:
    """Without locks, as on an object store, nothing shows whether an earlier writer still lives.

    So each resumer takes the next numbered turn, and a writer that sees a later turn gives way.
    """

    folder: RunFolder
    lock: BaseFileLock | None
    resumed: bool = False
    turn: int = 0

    def was_taken_over(self) -> bool:
        return self.lock is None and self.folder.has(f"{TURN}{self.turn + 1}")

    def release(self) -> None:
        if self.lock is not None:
            self.lock.release()


def claim_free(wanted: RunFolder, class_names: Sequence[str] | None) -> Claim:
    """`wanted`, or its first free sibling if it holds a run."""
    for number in count(1):
        folder = wanted if number == 1 else RunFolder(wanted.fs, f"{wanted.path}-{number}")
        if not _holds_a_run(folder) and _mark(folder, class_names):
            break
    return Claim(folder, _lock(folder))


def claim_to_resume(folder: RunFolder, class_names: Sequence[str] | None) -> Claim:
    resumed = MARKER in folder.prepare() or not _mark(folder, class_names)
    folder.read_marker()  # refuses a newer format
    lock = _lock(folder)
    return Claim(folder, lock, resumed, _take_turn(folder) if resumed and lock is None else 0)


def _take_turn(folder: RunFolder) -> int:
    taken = sum(name.startswith(TURN) for name in folder.prepare())
    return next(turn for turn in count(taken + 1) if _create(folder, f"{TURN}{turn}", b"taken"))


def _holds_a_run(folder: RunFolder) -> bool:
    sizes = folder.prepare()
    return MARKER in sizes or any("tfevents" in name and sizes[name] > _HEADER_ONLY_BYTES for name in sizes)


def _mark(folder: RunFolder, class_names: Sequence[str] | None) -> bool:
    return _create(
        folder, MARKER, json.dumps({"format": FORMAT_VERSION, "class_names": class_names}).encode()
    )


def _create(folder: RunFolder, name: str, content: bytes) -> bool:
    """Of several processes that try at once, one succeeds."""
    try:
        with folder.fs.open(folder.file(name), "xb") as file:
            file.write(content)
    except FileExistsError:
        return False
    return True


def _lock(folder: RunFolder) -> BaseFileLock | None:
    if not folder.is_local:
        return None
    lock = FileLock(os.path.join(folder.path, LOCK), thread_local=False)
    try:
        lock.acquire(timeout=_LOCK_SECONDS)
    except Timeout:
        raise RuntimeError(
            f"Another process is writing to {folder}. Stop it, or leave out resume=True to start a new run."
        ) from None
    except NotImplementedError:  # some cluster file systems
        return None
    return lock
