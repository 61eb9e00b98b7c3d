"""Reading every scalar, journal entry and hyperparameter of an event file, and then only what is new."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import compress
from operator import not_
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves.format import tags
from tb_losscurves.format.event_names import is_event_file
from tb_losscurves.format.folder import FormatError, RunFolder
from tb_losscurves.format.journal import Journal, JournalColumns
from tb_losscurves.format.journal_events import decode_journal
from tb_losscurves.reading.event_listing import Stamp, as_os_error, list_logs, natural_order
from tb_losscurves.reading.event_records import BLOCK_BYTES, MAX_RECORD_BYTES, RecordBlock, read_blocks
from tb_losscurves.reading.event_scalars import POINT, no_scalars, plain_scalars
from tb_losscurves.reading.foreign.conventions import LFS_POINTER
from tb_losscurves.reading.foreign.hparams import HPARAMS_TAGS, hparams_in_summary

_REMOTE_BLOCK_BYTES = 16 * BLOCK_BYTES
_REMOTE_READERS = 8
_SEAM_BYTES = 16
_JOURNAL_TAG = tags.JOURNAL_PREFIX.encode()
_FEW_RECORDS = 16  # protobuf parses these sooner than NumPy gets started

OnRead = Callable[[int], object]  # told how many bytes were read


class FigurePlace(NamedTuple):
    tag: str
    step: int
    start: int  # of its event, in the file
    end: int


@dataclass(frozen=True)
class FileContents:
    """A file as it was at one moment. It shares buffers that only grow, so it costs nothing to take."""

    name: str = ""
    started: float = 0.0
    sizes: dict[str, int] = field(default_factory=dict)
    buffers: dict[str, bytearray] = field(default_factory=dict)
    journal_parts: tuple[JournalColumns, ...] = ()
    hparams: dict[str, Any] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    other_tags: frozenset[str] = frozenset()  # of pictures, histograms and the like
    figures: tuple[FigurePlace, ...] = ()  # the logger's own

    @property
    def tags(self) -> frozenset[str]:
        """All but those in the journal's events."""
        return self.other_tags.union(self.sizes)

    def points(self, tag: str) -> np.ndarray:
        """The tag's points in the order written. Scalars that belong to a journal entry are not among them."""
        return np.frombuffer(self.buffers[tag][: self.sizes[tag]], POINT)


class EventFileReader:
    def __init__(self, folder: RunFolder, name: str) -> None:
        self._folder, self._name = folder, name
        self._stamp: Stamp | None = None
        self.contents = FileContents()
        self.failure: OSError | None = None
        self._forget()

    def _forget(self) -> None:
        self._offset, self._seam = 0, b""
        self._started: float | None = None
        self._buffers: dict[str, bytearray] = {}
        self._journal_parts: list[JournalColumns] = []
        self._hparams: dict[str, Any] = {}
        self._other_tags: set[str] = set()
        self._figures: list[FigurePlace] = []
        self._damaged_bytes = self._oversized = 0

    def refresh(self, stamp: Stamp, on_read: OnRead = lambda size: None) -> None:
        """Read what was added since the last call, and replace `contents`."""
        if stamp == self._stamp:
            return
        try:
            self._read_up_to(stamp.size, on_read)
            self._stamp, self.failure = stamp, None
            faults = self._faults(stamp.size)
        except OSError as error:
            self.failure = error
            faults = [f"cannot be read: {error.strerror or error}"]
        self.contents = FileContents(
            self._name,
            self._started or 0.0,
            {tag: len(buffer) for tag, buffer in self._buffers.items()},
            self._buffers,
            tuple(self._journal_parts),
            self._hparams,
            (f"{self._folder}/{self._name} {'; '.join(faults)}.",) if faults else (),
            frozenset(self._other_tags),
            tuple(self._figures),
        )

    def _faults(self, size: int) -> list[str]:
        faults = []
        if self._damaged_bytes and self._read(0, len(LFS_POINTER)) == LFS_POINTER:
            faults.append("is a Git LFS pointer, and not the log itself. Fetch that with `git lfs pull`")
        elif self._damaged_bytes:
            faults.append(f"has {self._damaged_bytes:,} damaged bytes, which were skipped")
        elif self._offset < size:
            faults.append("ends in an unfinished record, which was skipped")
        if self._oversized:
            limit = MAX_RECORD_BYTES >> 20
            faults.append(f"has {self._oversized} records over the limit of {limit} MiB, which were skipped")
        return faults

    def _read(self, start: int, end: int) -> bytes:
        path = self._folder.file(self._name)
        if self._folder.is_local:  # Opening through fsspec costs as much as decoding a small file.
            with open(path, "rb") as file:
                file.seek(start)
                return file.read(end - start)
        with as_os_error():
            return self._folder.fs.cat_file(path, start=start, end=end)

    def _read_up_to(self, size: int, on_read: OnRead) -> None:
        seam_start = self._offset - len(self._seam)
        if size < self._offset or (self._seam and self._read(seam_start, self._offset) != self._seam):
            self._forget()  # Another file has taken this name.
        block_bytes = BLOCK_BYTES if self._folder.is_local else _REMOTE_BLOCK_BYTES
        for block in read_blocks(self._read, self._offset, size, block_bytes):
            if block.starts:
                self._add(block)
            if block.consumed:
                self._seam = block.data[max(0, block.consumed - _SEAM_BYTES) : block.consumed]
            self._offset += block.consumed
            self._damaged_bytes += block.damaged_bytes
            self._oversized += block.oversized
            on_read(block.consumed)

    def _add(self, block: RecordBlock) -> None:
        if _JOURNAL_TAG in block.data:
            block = self._without_journal(block)
        taken, point_tags, points = (
            plain_scalars(block) if len(block.starts) > _FEW_RECORDS else no_scalars(block)
        )
        records = np.flatnonzero(taken)
        other_records, other_points = [], []
        for record in np.flatnonzero(~taken).tolist():
            payload = block.data[block.starts[record] : block.ends[record]]
            try:
                event = Event.FromString(payload)
                for tag, value in self._scalars_of(event, self._offset + block.starts[record], len(payload)):
                    point_tags.append(tag.encode())
                    other_records.append(record)
                    other_points.append((event.step, value, event.wall_time))
            except (DecodeError, ValueError):
                self._damaged_bytes += len(payload)
        if other_points:
            records = np.concatenate([records, other_records])
            points = np.concatenate([points, np.array(other_points, POINT)])
        if point_tags:
            self._file_by_tag(point_tags, records, points)

    def _without_journal(self, block: RecordBlock) -> RecordBlock:
        """Take the block's records into the journal, and give the rest of its events."""
        data, bounds = block.data, list(zip(block.starts, block.ends, strict=True))
        has_tag = [data.rfind(_JOURNAL_TAG, start, end) >= 0 for start, end in bounds]
        refused = self._take_journal(data, list(compress(bounds, has_tag)))
        rest = sorted([*compress(bounds, map(not_, has_tag)), *refused])
        return RecordBlock(data, [start for start, _ in rest], [end for _, end in rest])

    def _take_journal(self, data: bytes, bounds: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """Gives back the records that are damaged, or that only mention the tag."""
        try:
            if bounds:
                self._journal_parts.append(decode_journal([data[start:end] for start, end in bounds]))
        except FormatError:
            half = len(bounds) // 2
            return (
                self._take_journal(data, bounds[:half]) + self._take_journal(data, bounds[half:])
                if half
                else bounds
            )
        return []

    def _file_by_tag(self, point_tags: list[bytes], records: np.ndarray, points: np.ndarray) -> None:
        if self._started is None:
            self._started = float(points["wall_time"][records.argmin()])
        numbers = {tag: number for number, tag in enumerate(dict.fromkeys(point_tags))}
        tag_numbers = np.fromiter(map(numbers.__getitem__, point_tags), np.int64, len(point_tags))
        packed = memoryview(points.take(np.lexsort((records, tag_numbers))).tobytes())
        start = 0
        for tag, end in zip(
            numbers, (np.bincount(tag_numbers).cumsum() * POINT.itemsize).tolist(), strict=True
        ):
            self._buffers.setdefault(tag.decode(errors="backslashreplace"), bytearray()).extend(
                packed[start:end]
            )
            start = end

    def _scalars_of(self, event: Any, start: int, size: int) -> list[tuple[str, float]]:
        """The event's scalars. Its hyperparameters, and where its figures lie, are kept on the way."""
        scalars = []
        for value in event.summary.value[:]:  # Slicing a repeated field is quicker than iterating it.
            kind = value.WhichOneof("value")
            if kind == "simple_value":
                scalars.append((value.tag, value.simple_value))
            elif value.tag in (tags.JOURNAL, tags.JOURNAL_1):
                raise ValueError("its journal entry is damaged")
            elif value.tag in HPARAMS_TAGS:
                self._hparams = self._hparams | hparams_in_summary(value)
            elif kind == "tensor" and (number := _tensor_scalar(value)) is not None:
                scalars.append((value.tag, number))
            else:
                self._other_tags.add(value.tag)
                if kind == "image" and value.tag.removeprefix(tags.BY_STEP).startswith(tags.PREDICTIONS):
                    self._figures.append(FigurePlace(value.tag, event.step, start, start + size))
        return scalars


# TensorProto's number for each numeric type, with its list field and its layout as raw bytes.
_TENSOR_TYPES = {
    1: ("float_val", "<f4"),
    2: ("double_val", "<f8"),
    3: ("int_val", "<i4"),
    9: ("int64_val", "<i8"),
}


def _tensor_scalar(value: Any) -> float | None:
    # TensorBoard's make_ndarray would allocate whatever shape a damaged record claims.
    tensor = value.tensor
    if tensor.dtype not in _TENSOR_TYPES or any(axis.size != 1 for axis in tensor.tensor_shape.dim):
        return None
    list_field, layout = _TENSOR_TYPES[tensor.dtype]
    numbers = getattr(tensor, list_field) or np.frombuffer(tensor.tensor_content, layout)
    return float(numbers[0]) if len(numbers) == 1 else None


def journal_of(files: Iterable[FileContents]) -> Journal:
    by_name = sorted(files, key=lambda file: natural_order(file.name))
    return Journal([part for file in by_name for part in file.journal_parts])


def hparams_of(files: Iterable[FileContents]) -> dict[str, Any]:
    """Of files that are oldest first."""
    return {name: value for file in files for name, value in file.hparams.items()}


def refresh_files(
    folder: RunFolder, files: Mapping[str, EventFileReader], stamps: Mapping[str, Stamp], on_read: OnRead
) -> None:
    def refresh(name: str) -> None:
        files[name].refresh(stamps[name], on_read)

    if folder.is_local or len(files) == 1:
        for name in files:
            refresh(name)
    else:  # a long run on an object store has hundreds of files
        with ThreadPoolExecutor(_REMOTE_READERS) as pool:
            list(pool.map(refresh, files))


def read_event_files(folder: RunFolder) -> list[FileContents]:
    """Those of a run that is to be continued, oldest first. Damaged records are left out."""
    stamps = list_logs(folder, []).get(folder.path, {})
    names = sorted(filter(is_event_file, stamps), key=natural_order)
    files = {name: EventFileReader(folder, name) for name in names}
    refresh_files(folder, files, stamps, lambda size: None)
    for file in files.values():
        if file.failure is not None:
            raise file.failure
    return [file.contents for file in files.values()]
