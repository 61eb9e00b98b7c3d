"""Reading a run's per-sample records and previews."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tb_losscurves.storage.folder import FORMAT_KEY, FormatError, RunFolder, check_version
from tb_losscurves.storage.journal import EpochEntry, PhaseEntry, current_epochs

# A Parquet footer has no checksum, so the sizes that it states are checked before anything is allocated.
MAX_GROUP_ROWS = 1 << 20
MAX_GROUP_BYTES = 1 << 30

_FLOATS = (pa.float32(), pa.float64())
_VALUES = (pa.int32(), *_FLOATS, *(pa.list_(kind, size) for kind in _FLOATS for size in range(2, 7)))
_ID = (pa.int64(), pa.string(), pa.large_string())
_SAMPLE_TYPES = {
    "id": _ID,
    **dict.fromkeys(("epoch", "serial"), (pa.int64(),)),
    **dict.fromkeys(("loss", "weight", "margin"), _FLOATS),
    **dict.fromkeys(("target", "prediction"), _VALUES),
    **dict.fromkeys(("rival", "wrong", "positions"), (pa.int32(),)),
}
_PREVIEW_TYPES = {"id": _ID, "image": (pa.binary(), pa.null()), "text": (pa.string(), pa.null())}
_TOGETHER = ({"rival", "margin"}, {"wrong", "positions"})

Id = int | str


class Preview(NamedTuple):
    image: bytes | None  # a PNG file
    text: str | None


class SampleStore:
    """The sample rows that a run's journal points to. Superseded and unfinished epochs are left out."""

    def __init__(self, folder: RunFolder, journal: Sequence[EpochEntry]) -> None:
        self.folder = folder
        self.phases: dict[str, dict[int, PhaseEntry]] = current_epochs(journal)
        self._journal = journal

    def stored_epochs(self, phase: str) -> list[int]:
        return [epoch for epoch, entry in self.phases.get(phase, {}).items() if entry.file is not None]

    def schema(self, phase: str, epoch: int | None = None) -> pa.Schema:
        """A stored epoch's columns, by default the last one's. Empty if none is stored."""
        epochs = self.phases.get(phase, {})
        if epoch is None:
            epoch = next((each for each in reversed(epochs) if epochs[each].file is not None), None)
        if epoch is None:
            return pa.schema([])
        with self._open_samples(phase, epochs[epoch].file) as file:
            return file.schema_arrow

    def tables(
        self,
        phase: str,
        epochs: Iterable[int] | None = None,
        columns: Sequence[str] | None = None,
        ids: Sequence[Id] | None = None,
    ) -> Iterator[pa.Table]:
        """One table for each file that holds these stored epochs: a long epoch, or many short ones.

        Columns that a file lacks are left out. With `ids`, only the row groups that may hold them are read.
        """
        wanted = self.stored_epochs(phase) if epochs is None else epochs
        entries = (self.phases[phase][epoch] for epoch in wanted)
        chosen = None if ids is None else _ChosenIds(ids)
        for number, sharing in groupby(entries, key=lambda entry: entry.file):
            with self._open_samples(phase, number) as file:
                present = file.schema_arrow.names
                names = [name for name in columns or present if name in present]
                table = _read_spans(file, _spans(sharing, file.metadata.num_rows), names, chosen)
                if any(column.null_count for column in table.columns):
                    raise pa.ArrowInvalid("values are missing")
            yield table

    def previews(self, phase: str, ids: Sequence[Id] | None = None) -> dict[Any, Preview]:
        """The latest preview of each of these samples, by default of all that have one."""
        tables = self._preview_tables(phase, ["id", "image", "text"], ids)
        return {
            row["id"]: Preview(row["image"], row["text"]) for table in tables for row in table.to_pylist()
        }

    def preview_ids(self, phase: str) -> set[Any]:
        return {
            each for table in self._preview_tables(phase, ["id"], None) for each in table["id"].to_pylist()
        }

    def _preview_tables(self, phase: str, names: list[str], ids: Sequence[Id] | None) -> Iterator[pa.Table]:
        chosen = None if ids is None else _ChosenIds(ids)
        for entry in self._journal:
            if phase in entry.phases and (number := entry.phases[phase].previews) is not None:
                path = self.folder.preview_file(phase, self._file_number(number))
                with self._open(path, _PREVIEW_TYPES, required=set(_PREVIEW_TYPES)) as file:
                    table = _read_spans(file, [(0, file.metadata.num_rows)], names, chosen)
                yield table

    def _file_number(self, number: object) -> int:
        if not isinstance(number, int):
            raise FormatError(f"The journal of {self.folder} is damaged: an entry names no file.")
        return number

    @contextmanager
    def _open_samples(self, phase: str, number: int | None) -> Iterator[pq.ParquetFile]:
        path = self.folder.sample_file(phase, self._file_number(number))
        with self._open(path, _SAMPLE_TYPES, required={"epoch"}) as file:
            yield file

    @contextmanager
    def _open(self, path: str, types: dict[str, Any], required: set[str]) -> Iterator[pq.ParquetFile]:
        try:
            with pa.OSFile(path) if self.folder.is_local else self.folder.fs.open(path) as source:
                file = pq.ParquetFile(
                    source, pre_buffer=not self.folder.is_local, page_checksum_verification=True
                )
                version = (file.metadata.metadata or {}).get(FORMAT_KEY.encode(), b"")
                check_version(int(version) if version.isdigit() else None, path)
                _check_columns(file.schema_arrow, types, required)
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise FormatError(f"{path} cannot be read: {error}") from error


class _ChosenIds:
    """The ids that a caller asks for, ready to compare with a file's ids of either kind."""

    def __init__(self, ids: Sequence[Id]) -> None:
        self.strings = sorted(each for each in ids if isinstance(each, str))
        self.integers = sorted(
            int(each) for each in ids if not isinstance(each, str) and -(2**63) <= each < 2**63
        )

    def of_kind(self, kind: pa.DataType) -> list[Any]:
        return self.integers if kind == pa.int64() else self.strings

    def may_be_in(self, file: pq.ParquetFile, group: int) -> bool:
        if "id" not in file.schema_arrow.names:
            return False
        ids = self.of_kind(file.schema_arrow.field("id").type)
        paths = [column.path for column in file.schema]
        bounds = file.metadata.row_group(group).column(paths.index("id")).statistics
        if bounds is None or not bounds.has_min_max:
            return True
        first = bisect_left(ids, bounds.min)
        return first < len(ids) and ids[first] <= bounds.max

    def mask(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.is_in(ids, pa.array(self.of_kind(ids.type), ids.type))


def _check_columns(schema: pa.Schema, types: dict[str, Any], required: set[str]) -> None:
    names = set(schema.names)
    if len(names) < len(schema) or not required <= names or any(len(pair & names) == 1 for pair in _TOGETHER):
        raise pa.ArrowInvalid("a column is missing or repeated")
    for field in schema:
        if field.type not in types.get(field.name, ()):
            raise pa.ArrowInvalid(f"unexpected column {field.name!r} of type {field.type}")


def _spans(entries: Iterable[PhaseEntry], file_rows: int) -> list[tuple[int, int]]:
    """The entries' ranges of rows, with neighbours joined."""
    spans: list[tuple[int, int]] = []
    end = None
    for entry in entries:
        start, rows = entry.start, entry.rows
        if not (isinstance(start, int) and isinstance(rows, int) and 0 <= start <= start + rows <= file_rows):
            raise pa.ArrowInvalid("the journal points to rows that it does not hold")
        first = spans.pop()[0] if start == end else start
        end = start + rows
        spans.append((first, end))
    return spans


def _read_spans(
    file: pq.ParquetFile, spans: list[tuple[int, int]], names: list[str], chosen: _ChosenIds | None
) -> pa.Table:
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    for group in groups:
        if not (0 <= group.num_rows <= MAX_GROUP_ROWS and 0 <= group.total_byte_size <= MAX_GROUP_BYTES):
            raise pa.ArrowInvalid(f"a row group is past the limit of {MAX_GROUP_ROWS:,} rows and 1 GiB")
    edges = list(accumulate((group.num_rows for group in groups), initial=0))
    if edges[-1] != file.metadata.num_rows:
        raise pa.ArrowInvalid("its row counts disagree")

    needed = names if chosen is None or "id" in names else [*names, "id"]
    parts = []
    for index, (low, high) in enumerate(pairwise(edges)):
        inside = [(max(start, low), min(end, high)) for start, end in spans if start < high and end > low]
        if not inside or (chosen is not None and not chosen.may_be_in(file, index)):
            continue
        table = file.read_row_group(index, needed, use_threads=False)
        if table.num_rows != high - low:
            raise pa.ArrowInvalid("its row counts disagree")
        for start, end in inside:
            part = table.slice(start - low, end - start)
            parts.append((part if chosen is None else part.filter(chosen.mask(part["id"]))).select(names))
    return pa.concat_tables(parts) if parts else file.schema_arrow.empty_table().select(names)
