"""Reading a run's per-sample records and previews."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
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


class Layout(NamedTuple):
    """Where a phase's stored epochs lie: an entry for each, in ascending order."""

    epoch: np.ndarray
    file: np.ndarray
    start: np.ndarray
    rows: np.ndarray

    def by_file(self) -> Iterator[tuple[int, int]]:
        """The ranges of entries that share a file."""
        return pairwise([*np.flatnonzero(np.diff(self.file, prepend=-1)).tolist(), len(self.file)])


class SampleStore:
    """The sample rows that a run's journal points to. Superseded and unfinished epochs are left out."""

    def __init__(self, folder: RunFolder, journal: Sequence[EpochEntry]) -> None:
        self.folder = folder
        self.phases: dict[str, dict[int, PhaseEntry]] = current_epochs(journal)
        self._journal = journal
        self._layouts: dict[str, Layout] = {}

    def stored_epochs(self, phase: str) -> list[int]:
        return self.layout(phase).epoch.tolist()

    def layout(self, phase: str) -> Layout:
        if phase not in self._layouts:
            stored = [
                (epoch, entry.file, entry.start, entry.rows)
                for epoch, entry in self.phases.get(phase, {}).items()
                if entry.file is not None
            ]
            numbers = np.array(stored or np.empty((0, 4), int), dtype=object)
            if numbers.shape[1:] != (4,) or not set(map(type, numbers.flat)) <= {int}:
                raise self._damaged()
            if (
                (abs(numbers[:, 0]) >= 2**62).any()
                or (numbers[:, 1:] < (0, 0, 1)).any()
                or (numbers[:, 1:] >= 2**40).any()
            ):
                raise self._damaged()
            self._layouts[phase] = Layout(*numbers.astype(np.int64).T.copy())
        return self._layouts[phase]

    def schema(self, phase: str, epoch: int | None = None) -> pa.Schema:
        """A stored epoch's columns, by default the last one's. Empty if none is stored."""
        files = self._layout_of(phase, None if epoch is None else [epoch]).file
        if not len(files):
            return pa.schema([])
        with self._open_samples(phase, files[-1]) as file:
            return file.schema_arrow

    def tables(
        self,
        phase: str,
        epochs: Iterable[int] | None = None,
        columns: Sequence[str] | None = None,
        ids: Sequence[Id] | None = None,
    ) -> Iterator[pa.Table]:
        """One table for each file that holds these stored epochs: a long epoch, or many short ones.

        `epochs` ascend. Columns that a file lacks are left out. With `ids`, only the row groups that
        may hold them are read.
        """
        layout = self._layout_of(phase, epochs)
        chosen = None if ids is None else _ChosenIds(ids)
        for first, end in layout.by_file():
            with self._open_samples(phase, layout.file[first]) as file:
                present = file.schema_arrow.names
                names = [name for name in columns or present if name in present]
                table = _read_spans(
                    file, _spans(layout.start[first:end], layout.rows[first:end]), names, chosen
                )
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
                if not isinstance(number, int):
                    raise self._damaged()
                path = self.folder.preview_file(phase, number)
                with self._open(path, _PREVIEW_TYPES, required=set(_PREVIEW_TYPES)) as file:
                    table = _read_spans(file, [(0, file.metadata.num_rows)], names, chosen)
                yield table

    def _layout_of(self, phase: str, epochs: Iterable[int] | None) -> Layout:
        layout = self.layout(phase)
        if epochs is None:
            return layout
        wanted = np.fromiter(epochs, np.int64)
        places = np.searchsorted(layout.epoch, wanted)
        if (places == len(layout.epoch)).any() or (layout.epoch[places] != wanted).any():
            raise KeyError(f"Phase {phase!r} has no stored samples for some of the epochs {wanted}.")
        return Layout(*(column[places] for column in layout))

    def _damaged(self) -> FormatError:
        return FormatError(f"The journal of {self.folder} is damaged: an entry cannot point to any rows.")

    @contextmanager
    def _open_samples(self, phase: str, number: int) -> Iterator[pq.ParquetFile]:
        path = self.folder.sample_file(phase, number)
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

    def row_groups(self, file: pq.ParquetFile) -> list[int]:
        """The row groups whose range of ids may hold one of these."""
        import pyarrow.dataset as ds

        schema = file.schema_arrow
        if "id" not in schema.names or not (ids := self.of_kind(schema.field("id").type)):
            return []
        if file.num_row_groups == 1:
            return [0]
        # Arrow's filter raises on damaged statistics, where reading them from Python aborts the process.
        footer, column = pa.BufferOutputStream(), pc.field("id")
        file.metadata.write_metadata_file(footer)
        wanted = (column >= ids[0]) & (column <= ids[-1]) & column.isin(ids)
        fragment = ds.ParquetFileFormat().make_fragment(footer.getvalue()).subset(wanted)
        return [group.id for group in fragment.row_groups]

    def mask(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.is_in(ids, pa.array(self.of_kind(ids.type), ids.type))


def _check_columns(schema: pa.Schema, types: dict[str, Any], required: set[str]) -> None:
    names = set(schema.names)
    if len(names) < len(schema) or not required <= names or any(len(pair & names) == 1 for pair in _TOGETHER):
        raise pa.ArrowInvalid("a column is missing or repeated")
    for field in schema:
        if field.type not in types.get(field.name, ()):
            raise pa.ArrowInvalid(f"unexpected column {field.name!r} of type {field.type}")


def _spans(starts: np.ndarray, rows: np.ndarray) -> list[tuple[int, int]]:
    """Ranges of rows, with neighbours joined."""
    ends = starts + rows
    if (starts[1:] < ends[:-1]).any():
        raise pa.ArrowInvalid("the journal points to the same rows twice")
    apart = starts[1:] > ends[:-1]
    return list(
        zip(starts[np.append(True, apart)].tolist(), ends[np.append(apart, True)].tolist(), strict=True)
    )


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
    if spans[-1][1] > edges[-1]:
        raise pa.ArrowInvalid("the journal points to rows that it does not hold")

    def inside(index: int) -> list[tuple[int, int]]:
        low, high = edges[index], edges[index + 1]
        return [(max(start, low), min(end, high)) for start, end in spans if start < high and end > low]

    wanted = [index for index in range(len(groups)) if inside(index)]
    if chosen is None:  # one read gives one contiguous array a column
        reads = [(range(wanted[0], wanted[-1] + 1), spans)] if wanted else []
    else:
        reads = [
            (range(index, index + 1), inside(index)) for index in chosen.row_groups(file) if index in wanted
        ]
    needed = names if chosen is None or "id" in names else [*names, "id"]
    parts = []
    for indices, ranges in reads:
        table, offset = file.read_row_groups(indices, needed, use_threads=False), edges[indices.start]
        if table.num_rows != edges[indices.stop] - offset:
            raise pa.ArrowInvalid("its row counts disagree")
        for start, end in ranges:
            part = table.slice(start - offset, end - start)
            parts.append((part if chosen is None else part.filter(chosen.mask(part["id"]))).select(names))
    return pa.concat_tables(parts) if parts else file.schema_arrow.empty_table().select(names)
