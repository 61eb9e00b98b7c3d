"""Whether a folder is free for a new run: it is if nothing was logged there, and nobody is about to."""

import hashlib
import socket
import time
from contextlib import suppress

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.custom_scalar.metadata import CONFIG_SUMMARY_TAG
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG

from tb_losscurves.format.event_names import is_event_file, parse_name
from tb_losscurves.format.folder import HEARTBEAT, MARKER, FormatError, RunFolder
from tb_losscurves.reading.event_records import read_blocks

HEARTBEAT_SECONDS = 5
_MISSED_BEATS = 3
_HEADER_ONLY_BYTES = 100  # another tool's event file this small holds no data yet
_BLOCK_BYTES = 1 << 14
_PREAMBLE_TAGS = {CONFIG_SUMMARY_TAG, SESSION_START_INFO_TAG}


def holds_nothing(folder: RunFolder) -> bool:
    """True too for a run that has no more than its constructor wrote. Checkpoints are no obstacle."""
    sizes = folder.prepare()
    events = {name: size for name, size in sizes.items() if is_event_file(name)}
    if MARKER not in sizes:
        return all(size <= _HEADER_ONLY_BYTES for size in events.values())
    if "samples" in sizes or "projector_config.pbtxt" in sizes:
        return False
    try:
        folder.read_marker()
        if not all(_is_preamble(folder, name, size) for name, size in events.items()):
            return False
    except (OSError, FormatError, DecodeError):
        return False
    inner = (path.removeprefix(folder.file("")).rpartition("/") for path in folder.fs.find(folder.path))
    return not any(subfolder and is_event_file(name) for subfolder, _, name in inner)


def _is_preamble(folder: RunFolder, file_name: str, size: int) -> bool:
    if (name := parse_name(file_name)) is None or name.number is None:
        return size <= _HEADER_ONLY_BYTES

    def read(start: int, end: int) -> bytes:
        return folder.fs.cat_file(folder.file(file_name), start=start, end=end)

    for block in read_blocks(read, 0, size, _BLOCK_BYTES):
        if block.damaged_bytes or block.oversized:
            return False
        for start, end in zip(block.starts, block.ends, strict=True):
            event = Event.FromString(block.data[start:end])
            if event.WhichOneof("what") not in ("file_version", "session_log", "summary") or any(
                value.tag not in _PREAMBLE_TAGS for value in event.summary.value
            ):
                return False
    return True


def beat(folder: RunFolder) -> None:
    """Show that a launch lives, which a lock cannot on an object store or across some clusters."""
    try:
        folder.fs.pipe_file(folder.file(HEARTBEAT), f"{_machine()} {time.time()}".encode())
    except FileNotFoundError as error:  # the first write, so a mistyped bucket shows here
        raise FileNotFoundError(f"Cannot write to {folder}: {error}") from error


def stop_beating(folder: RunFolder) -> None:
    with suppress(Exception):  # it goes stale by itself
        folder.fs.rm_file(folder.file(HEARTBEAT))


def is_beating(folder: RunFolder, holds_lock: bool) -> bool:
    try:
        machine, when = folder.fs.cat_file(folder.file(HEARTBEAT)).decode().split()
        is_recent = time.time() - float(when) < _MISSED_BEATS * HEARTBEAT_SECONDS
    except FileNotFoundError:
        return False
    except ValueError:  # being written
        return True
    # A launch on this machine would have kept the lock.
    return is_recent and not (holds_lock and machine == _machine())


def _machine() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]
