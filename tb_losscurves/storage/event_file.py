"""Appending records to a folder's event file, so that a failed append can be tried again."""

import os
import re
import time

from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves.storage.folder import RunFolder
from tb_losscurves.storage.framing import frame

_NAME = re.compile(r"events\.out\.tfevents\.(\d{10})(?:\.losscurves\.(\d{6})\.([0-9a-f]{8}))?")
_REMOTE_FILE_BYTES = 1 << 20  # object stores cannot append, so each write sends the whole file again


def launch_of(file_name: str) -> str:
    """Equal for the files that one launch wrote in turn."""
    return (match[3] if (match := _NAME.match(file_name)) else None) or file_name


class EventFileWriter:
    def __init__(self, folder: RunFolder, suffix: str) -> None:
        self._folder, self._suffix = folder, suffix
        self._name = ""
        # Tells this launch from others, a new run in a folder of the same name among them.
        self._token = os.urandom(4).hex()
        self._size = 0
        self._remote_content = b""

    def was_deleted(self) -> bool:
        return self._size > 0 and not self._folder.has(self._name)

    def append(self, records: bytes) -> None:
        """After a failure, call again with the same records first: they overwrite the torn tail."""
        if not self._name or len(self._remote_content) > _REMOTE_FILE_BYTES:
            self._start_file()
        path = self._folder.file(self._name)
        if not self._size:
            records = self._header + records
        if self._folder.is_local:
            with open(path, "r+b" if self._size else "wb") as file:
                file.seek(self._size)
                file.write(records)
        else:
            self._folder.fs.pipe_file(path, self._remote_content + records)
            self._remote_content += records
        self._size += len(records)

    def _start_file(self) -> None:
        """Readers go by name, so the new one sorts last even where a clock was ahead."""
        stamp, launch = int(time.time()), 0
        for name in self._folder.prepare():
            if match := _NAME.match(name):
                stamp = max(stamp, int(match[1]) + (match[2] is None))
                launch = max(launch, int(match[2] or -1) + 1)
        self._name = f"events.out.tfevents.{stamp}.losscurves.{launch:06d}.{self._token}{self._suffix}"
        self._header = frame(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        self._size, self._remote_content = 0, b""
