"""Reading one Parquet file of a run, on the assumption that it may be damaged."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tb_losscurves.format.folder import FORMAT_KEY, FormatError, RunFolder, check_version
from tb_losscurves.format.record import METADATA, is_metadata
from tb_losscurves.format.tags import LOSS, is_term

# A Parquet footer has no checksum, so the sizes that it states are checked before anything is allocated.
MAX_GROUP_ROWS = 1 << 20
MAX_GROUP_BYTES = 1 << 30

_FLOATS = (pa.float32(), pa.float64())
_VALUES = (pa.int32(), *_FLOATS, *(pa.list_(kind, size) for kind in _FLOATS for size in range(2, 7)))
_ID = (pa.int64(), pa.string(), pa.large_string())
_SAMPLE_TYPES = {
    "id": _ID,
    **dict.fromkeys(("epoch", "serial", "step"), (pa.int64(),)),
    **dict.fromkeys(("loss", "weight", "margin"), _FLOATS),
    **dict.fromkeys(("target", "prediction"), _VALUES),
    **dict.fromkeys(("rival", "wrong", "positions"), (pa.int32(),)),
}
_PREVIEW_TYPES = {"id": _ID, "image": (pa.binary(), pa.null()), "text": (pa.string(), pa.null())}
_INTEGERS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
_METADATA_TYPES = {"id": _ID, METADATA: (pa.string(), pa.bool_(), *_FLOATS, *_INTEGERS)}
_LAYOUTS: dict[
    str, tuple[dict[str, Any], set[str]]
] = {  # the types of the columns, and those that must be there
    "samples": (_SAMPLE_TYPES | _METADATA_TYPES, {"epoch"}),
    "previews": (_PREVIEW_TYPES, set(_PREVIEW_TYPES)),
    "metadata": (_METADATA_TYPES, {"id"}),
}
_TOGETHER = ({"rival", "margin"}, {"wrong", "positions"})

Kind = Literal["samples", "previews", "metadata"]
Id = int | str
Spans = list[tuple[int, int]]  # ranges of rows, in ascending order


class ChosenIds:
    """The ids that a caller asks for, ready to compare with a file's ids of either kind."""

    def __init__(self, ids: Sequence[Id]) -> None:
        self._strings = sorted(each for each in ids if isinstance(each, str))
        integers = (int(each) for each in ids if not isinstance(each, str))
        self._integers = sorted(each for each in integers if -(2**63) <= each < 2**63)

    def of_kind(self, kind: pa.DataType) -> list[Any]:
        return self._integers if kind == pa.int64() else self._strings


class TableFile:
    def __init__(self, file: pq.ParquetFile, kind: Kind) -> None:
        types, required = _LAYOUTS[kind]
        # Columns that a later version adds are passed over.
        self._file, self.schema = file, pa.schema([f for f in file.schema_arrow if _types_of(f.name, types)])
        self._edges = self._group_edges()
        self._may_have_nulls = kind == "previews"
        _check_columns(self.schema, types, required)

    def read(
        self,
        columns: Sequence[str] | None,
        spans: Spans | None,
        chosen: ChosenIds | None,
        one_epoch: bool = False,
    ) -> pa.Table:
        """None stands for all columns, rows or ids. Columns that the file lacks are left out."""
        names = [name for name in columns or self.schema.names if name in self.schema.names]
        spans = spans or [(0, self._edges[-1])]
        if spans[-1][1] > self._edges[-1]:
            raise pa.ArrowInvalid("the journal points to rows that it does not hold")
        groups = [group for group, rows in enumerate(pairwise(self._edges)) if _overlap(spans, *rows)]

        parts = []
        if chosen is None and groups:
            # All in one read, which gives each column as one array.
            parts = self._read_groups(range(groups[0], groups[-1] + 1), names, spans)
        elif chosen is not None and "id" in self.schema.names:
            parts = self._read_chosen(groups, names, spans, chosen, one_epoch)
        return pa.concat_tables(parts) if parts else self.schema.empty_table().select(names)

    def _group_edges(self) -> list[int]:
        """The row at which each row group starts, and the end of the last."""
        metadata = self._file.metadata
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        for group in groups:
            if not (0 <= group.num_rows <= MAX_GROUP_ROWS and 0 <= group.total_byte_size <= MAX_GROUP_BYTES):
                raise pa.ArrowInvalid(f"a row group is past the limit of {MAX_GROUP_ROWS:,} rows and 1 GiB")
        edges = list(accumulate((group.num_rows for group in groups), initial=0))
        if edges[-1] != metadata.num_rows:
            raise pa.ArrowInvalid("its row counts disagree")
        return edges

    def _read_chosen(
        self, groups: list[int], names: list[str], spans: Spans, chosen: ChosenIds, are_sorted: bool
    ) -> list[pa.Table]:
        """Row groups are chosen by their ids, since Arrow aborts the process on a footer's damaged statistics."""

        @lru_cache(maxsize=8)
        def ids_in(group: int) -> pa.ChunkedArray:
            return pa.concat_tables(self._read_groups(range(group, group + 1), ["id"], spans))["id"]

        kind = self.schema.field("id").type
        ids = chosen.of_kind(kind)
        if are_sorted and len(ids) < len(groups):
            groups = _bisect(groups, ids, lambda group: ids_in(group)[-1].as_py())
        wanted, others = pa.array(ids, kind), [name for name in names if name != "id"]
        parts = []
        for group in groups:
            rows = pc.indices_nonzero(pc.is_in(ids_in(group), wanted))
            if len(rows):
                table = pa.concat_tables(self._read_groups(range(group, group + 1), others, spans))
                parts.append(
                    table.append_column(self.schema.field("id"), ids_in(group)).select(names).take(rows)
                )
        return parts

    def _read_groups(self, groups: range, names: list[str], spans: Spans) -> list[pa.Table]:
        low, high = self._edges[groups.start], self._edges[groups.stop]
        table = self._file.read_row_groups(groups, names, use_threads=False)
        if table.num_rows != high - low:
            raise pa.ArrowInvalid("its row counts disagree")
        if not self._may_have_nulls and any(
            table[name].null_count for name in names if not is_metadata(name)
        ):
            raise pa.ArrowInvalid("values are missing")
        return [table.slice(start - low, end - start) for start, end in _overlap(spans, low, high)]


@contextmanager
def open_table(folder: RunFolder, path: str, kind: Kind) -> Iterator[TableFile]:
    """Whatever goes wrong while the file is open becomes a FormatError that names it."""
    try:
        with pa.OSFile(path) if folder.is_local else folder.fs.open(path) as source:
            file = pq.ParquetFile(source, pre_buffer=not folder.is_local, page_checksum_verification=True)
            version = (file.metadata.metadata or {}).get(FORMAT_KEY.encode(), b"")
            check_version(int(version) if version.isdigit() else None, path)
            yield TableFile(file, kind)
    except FileNotFoundError as error:
        raise FormatError(f"{path} is gone. The run may have been moved or deleted.") from error
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise FormatError(f"{path} cannot be read: {error}") from error


def _bisect(groups: list[int], ids: list[Any], last_id: Callable[[int], Any]) -> list[int]:
    """The row groups of a sorted epoch that may hold these ids. One that repeats can run on into the next."""
    places = [[find(groups[:-1], each, key=last_id) for find in (bisect_left, bisect_right)] for each in ids]
    return sorted({group for first, last in places for group in groups[first : last + 1]})


def _overlap(spans: Spans, low: int, high: int) -> Spans:
    return [(max(start, low), min(end, high)) for start, end in spans if start < high and end > low]


def _types_of(name: str, types: dict[str, Any]) -> tuple:
    return types.get(LOSS if is_term(name) else METADATA if is_metadata(name) else name, ())


def _check_columns(schema: pa.Schema, types: dict[str, Any], required: set[str]) -> None:
    names = set(schema.names)
    if len(names) < len(schema) or not required <= names or any(len(pair & names) == 1 for pair in _TOGETHER):
        raise pa.ArrowInvalid("a column is missing or repeated")
    for field in schema:
        if field.type not in _types_of(field.name, types):
            raise pa.ArrowInvalid(f"unexpected column {field.name!r} of type {field.type}")
