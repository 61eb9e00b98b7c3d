"""A run's writing thread. Training never waits for it, and never sees its errors as exceptions."""

import errno
import os
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import count

from tb_losscurves.format.folder import RunFolder
from tb_losscurves.messages import warn
from tb_losscurves.writing.run_files import Commit, Encoded, RunFiles
from tb_losscurves.writing.tag_owners import TagOwners

BACKLOG_BYTES = 256 << 20  # for samples, and as much again for events
_LARGEST_IN_BACKLOG = 3  # one may take a healthy disk longer to write than the next takes to come
_BAD_NAME = {errno.ENAMETOOLONG, errno.EINVAL, errno.EEXIST, errno.ENOTDIR, errno.ENOENT}
_TICK_SECONDS = 1.0
_REMOTE_DELAY = 0.05  # of the launch's age, up to flush_secs: every few uploads make one more file
_PROMPT_BYTES = 1 << 20  # this much is written without waiting for the tick
_RECORD_OVERHEAD, _PHASE_OVERHEAD = 100, 2000  # bytes of Python objects

_running: dict["RunWriter", int] = {}  # with the process of each, since a fork copies no thread


class RunWriter:
    """The loggers of one process that continue the same run share one."""

    def __init__(
        self, files: RunFiles, preamble: bytes, next_serial: int, owners: TagOwners, flush_secs: float
    ) -> None:
        """`preamble` is written again wherever the run has to start anew."""
        self.files, self.owners = files, owners
        self.users, self.last_to_end = [0], 0  # loggers are numbered as they open the run
        self._user_numbers = count(1)
        self._preamble, self._serial, self._flush_secs = preamble, next_serial, flush_secs
        self._began = self._attempted = time.monotonic()
        self._lock = threading.RLock()  # the garbage collector may close a logger while it is held
        self._queue: list[Encoded | Commit] = []
        self._held: Counter[str] = Counter()  # bytes not yet on disk, as "samples" and "events"
        self._queued: Counter[str] = Counter()  # the part of that which the thread has not taken yet
        self._largest: Counter[str] = Counter()
        self._flushes: list[threading.Event] = []
        self._wake = threading.Event()
        self._closing = False
        self._news: deque[str] = deque()
        self._lost: Counter[str] = Counter()
        self._fault: Exception | None = None
        # The thread's own: taken from the queue, and kept across failed attempts.
        self._taken: list[Encoded | Commit] = []
        self._encoded: dict[str, list[bytes]] = defaultdict(list)
        self._encoded_epochs = self._written_epochs = 0
        self._thread = threading.Thread(target=self._run, name="tb_losscurves writer", daemon=True)
        self._thread.start()
        _running[self] = os.getpid()

    @staticmethod
    def join(folder: RunFolder) -> "tuple[RunWriter, int] | None":
        """This process's writer of that folder, if it has one, and the new user's number."""
        for writer, process in list(_running.items()):
            if process == os.getpid() and writer.files.claim.folder.is_same(folder):
                with writer._lock:
                    if not writer._closing and not writer.files.is_ousted():
                        writer.users.append(user := next(writer._user_numbers))
                        return writer, user
        return None

    def add_record(self, data: bytes, subfolder: str = "") -> None:
        with self._lock:
            if self._admit("events", len(data) + _RECORD_OVERHEAD):
                self._queue.append(Encoded(subfolder, data))
            else:
                self._lose("events")
        self._tell()

    def next_serial(self) -> int:
        with self._lock:
            self._serial += 1
            return self._serial - 1

    def add_commit(self, commit: Commit) -> None:
        records = commit.records
        with self._lock:
            # The curves matter most, so they may use the room that other events have left and more.
            if not self._admit("events", _PHASE_OVERHEAD * len(records), 2 * BACKLOG_BYTES):
                self._lose("epochs" if commit.epoch is not None else "passes")
            else:
                if not self._admit("samples", sum(record.nbytes for record in records)):
                    self._lose("epochs' sample records")
                    for record in records:
                        record.samples, record.encoded = {}, None
                self._queue.append(commit)
        self._tell()

    def flush(self) -> None:
        """Wait for one attempt to write everything added so far."""
        done = threading.Event()
        with self._lock:
            if self._closing or threading.current_thread() is self._thread:
                return
            self._flushes.append(done)
        self._wake.set()
        done.wait()
        self._tell()

    def close(self, user: int) -> None:
        with self._lock:
            self.users.remove(user)
            is_last = self._closing = not self.users
        if not is_last:
            self.flush()
            return
        _running.pop(self, None)
        self._wake.set()
        if threading.current_thread() is self._thread:  # the garbage collector can run on any thread
            return
        self._thread.join()
        unwritten = self._encoded_epochs + _epochs_in(self._taken)
        self._lost["epochs"] += unwritten
        losses = [f"{number} {what}" for what, number in self._lost.items() if number]
        if self._fault is not None:
            losses.append(f"whatever else was logged since writing failed ({self._fault})")
        if losses:
            self._news.append(f"The run in {self.files.claim.folder} has lost " + ", and ".join(losses) + ".")
        self._tell()

    def _admit(self, kind: str, size: int, limit: int | None = None) -> bool:
        if size > self._largest[kind]:
            self._largest[kind] = size
        held = self._held[kind]
        if held > (limit or BACKLOG_BYTES) and held > _LARGEST_IN_BACKLOG * self._largest[kind]:
            return False
        self._held[kind] += size
        self._queued[kind] += size
        if self._queued[kind] > _PROMPT_BYTES and self._fault is None:
            self._wake.set()
        return True

    def _lose(self, what: str) -> None:
        if not self._lost.total() and self._fault is None:
            self._news.append(
                f"The disk under {self.files.claim.folder} cannot keep up. Training goes on, and some "
                "records are dropped to bound memory. close() will say which."
            )
        self._lost[what] += 1

    def _tell(self) -> None:
        """Warnings are raised on the caller's thread, where filters and tests expect them."""
        while self._news:
            warn(self._news.popleft())

    def _run(self) -> None:
        closing = False
        taken_bytes: Counter[str] = Counter()
        while not closing:
            self._wake.wait(_TICK_SECONDS)
            self._wake.clear()
            with self._lock:
                self._taken += self._queue
                taken_bytes += self._queued
                flushes, closing = self._flushes, self._closing
                self._queue, self._queued, self._flushes = [], Counter(), []
            self.files.claim.keep_alive()
            if (flushes or closing or self._is_due(taken_bytes)) and self._attempt(closing):
                with self._lock:
                    self._held -= taken_bytes
                taken_bytes.clear()
            for done in flushes:
                done.set()
        self.files.claim.release()

    def _is_due(self, waiting: Counter[str]) -> bool:
        now = time.monotonic()
        return (
            self.files.claim.folder.is_local
            or now - self._attempted >= min(self._flush_secs, _REMOTE_DELAY * (now - self._began))
            or waiting.total() > _PROMPT_BYTES
            or _epochs_in(self._taken) > 0
        )

    def _attempt(self, last: bool) -> bool:
        try:
            if self._taken or self._encoded or last:
                self._attempted = time.monotonic()
                self._write()
        except Exception as error:  # each remote file system has errors of its own
            if self._fault is None:
                self._news.append(
                    f"Cannot write to {self.files.claim.folder}: {error}. Training goes on, and what is "
                    "logged waits in memory until writing works again."
                )
            self._fault = error.with_traceback(None)
            return False
        self._fault = None
        return True

    def _write(self) -> None:
        self._move_if_ousted()
        commits = [item for item in self._taken if isinstance(item, Commit)]
        self.files.write_tables(commits)
        if commits and self._move_if_ousted():  # tables can take long, and count only once an event follows
            self.files.write_tables(commits)
        for item in self._taken:
            subfolder, data = item.encode() if isinstance(item, Commit) else item
            self._encoded[subfolder].append(data)
        self._taken = []
        self._encoded_epochs += _epochs_in(commits)
        for subfolder in sorted(self._encoded):  # the run's own folder first
            try:
                self.files.append(subfolder, b"".join(self._encoded[subfolder]))
            except OSError as error:
                if not subfolder or error.errno not in _BAD_NAME:
                    raise
                self._lost["events whose sub-run cannot be a folder"] += len(self._encoded[subfolder])
            del self._encoded[subfolder]
            if not subfolder:
                self._written_epochs += self._encoded_epochs
                self._encoded_epochs = 0
        self.files.claim.stop_beating()

    def _move_if_ousted(self) -> bool:
        was_deleted, left = self.files.was_deleted(), self.files.claim.folder
        if not was_deleted and not self.files.claim.was_taken_over():
            return False
        self.files.start_again()
        cause = "deleted" if was_deleted else "resumed by another process"
        self._news.append(f"{left} was {cause}. The rest of the run goes to {self.files.claim.folder}.")
        self._lost["epochs, deleted with the folder"] += self._written_epochs * was_deleted
        self._lost["epochs"] += self._encoded_epochs  # their events point to the old folder's sample files
        self._written_epochs = self._encoded_epochs = 0
        self._encoded[""] = [self._preamble]
        for item in self._taken:
            if isinstance(item, Commit):
                item.placed.clear()
        return True


def _epochs_in(items: Sequence[Encoded | Commit]) -> int:
    return sum(isinstance(item, Commit) and item.epoch is not None for item in items)
