"""Appending records to a folder's event file, so that a failed append can be tried again."""

import os
import time

from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves.format.event_names import EventName, parse_name
from tb_losscurves.format.folder import RunFolder
from tb_losscurves.format.framing import frame

# Object stores cannot append, so each write sends the whole file again. A new file is begun before the bytes
# sent would pass this many times the file's size.
_MOST_UPLOADS = 2


class EventFileWriter:
    def __init__(self, folder: RunFolder, run_id: str | None, suffix: str, sorts_first: bool = False) -> None:
        """Readers go by name, so the file sorts last even where a clock was ahead, unless `sorts_first`."""
        self._folder, self._suffix = folder, suffix
        self._may_be_torn = False
        others = list(filter(None, map(parse_name, folder.prepare())))
        if sorts_first:
            stamp = min(other.stamp for other in others) - 1
        else:
            stamp = max([int(time.time()), *(other.stamp + (other.number is None) for other in others)])
        number = max((other.number for other in others if other.number is not None), default=-1) + 1
        self._start_file(EventName(stamp, number, os.urandom(4).hex(), run_id))

    def was_deleted(self) -> bool:
        return self._size > 0 and not self._folder.has(self._file_name)

    def append(self, records: bytes) -> None:
        """After a failure, call again with the same records first: they overwrite the torn tail."""
        size = self._size + len(records)
        if self._uploaded + size > _MOST_UPLOADS * size and not self._may_be_torn:
            stamp, number, *rest = self._name
            assert number is not None
            self._start_file(EventName(max(stamp, int(time.time())), number + 1, *rest))
        if not self._size:
            records = self._header + records
        path, self._may_be_torn = self._folder.file(self._file_name), True
        if self._folder.is_local:
            with open(path, "r+b" if self._size else "wb") as file:
                file.seek(self._size)
                file.write(records)
        else:
            self._folder.fs.pipe_file(path, self._remote_content + records)
            self._remote_content += records
            self._uploaded += len(self._remote_content)
        self._size += len(records)
        self._may_be_torn = False

    def _start_file(self, name: EventName) -> None:
        self._name, self._file_name = name, f"{name}{self._suffix}"
        self._header = frame(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
        self._size = self._uploaded = 0
        self._remote_content = b""
