"""Writing sample, preview and metadata files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tb_losscurves.format.folder import FORMAT_KEY, FORMAT_VERSION, RunFolder
from tb_losscurves.format.record import Columns, PreviewRow, is_metadata, join, take_rows, to_arrow

ROW_GROUP = 65_536

# Arrow imports pandas when it first sees an array. A loader could fork half way through that import if
# the writing thread were the first.
pa.array([0])


def schema_of(columns: Columns) -> tuple:
    """Equal for epochs that can share a file."""
    return tuple(
        (name, (column.dtype, column.shape[1:]) if isinstance(column, np.ndarray) else column.type)
        for name, column in columns.items()
    )


def encode_samples(epochs: Sequence[tuple[int, int, Columns]]) -> pa.Buffer:
    """One file, from the (epoch, serial, columns) of passes that have the same schema."""
    numbers, serials, tables = zip(*epochs, strict=True)
    sizes = [len(next(iter(table.values()))) for table in tables]
    columns = {name: join([table[name] for table in tables]) for name in tables[0]}
    serial = np.repeat(np.array(serials, np.int64), sizes)
    if "id" in columns:
        columns = take_rows(columns, _order_by_id(columns["id"], serial))
    columns = {"epoch": np.repeat(np.array(numbers, np.int64), sizes), "serial": serial, **columns}
    arrays = {name: to_arrow(column) for name, column in columns.items()}
    schema = pa.schema(
        [pa.field(name, array.type, nullable=is_metadata(name)) for name, array in arrays.items()]
    )
    # Delta packing takes half the time of a dictionary. Floats hardly compress, so only text is compressed.
    encodings = {field.name: "DELTA_BINARY_PACKED" for field in schema if pa.types.is_integer(field.type)}
    is_text = "id" in columns and "id" not in encodings
    texts = [field.name for field in schema if field.type == pa.string()]
    return _encode(
        pa.table(list(arrays.values()), schema=schema),
        row_group_size=ROW_GROUP,
        column_encoding=encodings | ({"id": "DELTA_BYTE_ARRAY"} if is_text else {}),
        compression=dict.fromkeys(texts, "zstd") or "none",
        write_statistics=["epoch", "serial", "id"],
    )


def encode_previews(previews: Sequence[PreviewRow]) -> pa.Buffer:
    ids, images, texts = zip(*sorted(previews), strict=True)
    table = pa.table(
        {"id": ids, "image": pa.array(images, pa.binary()), "text": pa.array(texts, pa.string())}
    )
    return _encode(table, row_group_size=16, write_statistics=["id"])


def encode_metadata(columns: Columns) -> pa.Buffer:
    table = pa.table({name: to_arrow(column) for name, column in columns.items()}).sort_by("id")
    return _encode(table, row_group_size=ROW_GROUP, use_dictionary=table.column_names[1:], compression="zstd")


def _order_by_id(ids: np.ndarray | pa.Array, serial: np.ndarray) -> np.ndarray:
    if not isinstance(ids, np.ndarray):
        keys = pa.table({"serial": serial, "id": ids})
        return pc.sort_indices(keys, [("serial", "ascending"), ("id", "ascending")]).to_numpy()
    if serial[0] == serial[-1]:
        order = ids.argsort()  # several times faster than a stable sort, and the same unless ids repeat
        if np.diff(ids[order]).all():
            return order
    return np.lexsort((ids, serial))


def _encode(table: pa.Table, **options: object) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({FORMAT_KEY: str(FORMAT_VERSION)}),
        sink,
        write_page_checksum=True,
        **{"use_dictionary": False} | options,
    )
    return sink.getvalue()


def publish(folder: RunFolder, path: str, content: pa.Buffer) -> None:
    """Make the file appear whole or not at all."""
    if not folder.is_local:
        folder.fs.pipe_file(path, content.to_pybytes(), mode="create")
        return
    final = Path(path)
    unfinished = final.with_name(f".{final.stem}.tmp")  # hidden from Arrow, DuckDB and Spark
    final.parent.mkdir(parents=True, exist_ok=True)
    try:
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(final)
    except OSError:
        with suppress(OSError):
            unfinished.unlink()
        raise
