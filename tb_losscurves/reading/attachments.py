"""Reading what a run stores once for each sample: previews and metadata."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa

from tb_losscurves.format.folder import RunFolder
from tb_losscurves.format.journal import ABSENT, Journal
from tb_losscurves.reading.table_file import ChosenIds, Id, open_table


class Preview(NamedTuple):
    image: bytes | None  # a PNG file
    text: str | None


class Attachments:
    """Of one stretch of a phase's records, within which an id names one sample."""

    def __init__(self, folder: RunFolder, journal: Journal, phase: str, rows: range) -> None:
        self._folder, self._journal, self._phase, self._rows = folder, journal, phase, rows
        numbers = (number for row, number in journal.mentions(phase, "metadata") if row in rows)
        self._metadata_files = [folder.metadata_file(phase, number) for number in dict.fromkeys(numbers)]
        self._names: list[str] | None = None
        self._latest: tuple[list[str], pa.Table, pd.Index] | None = None

    def previews(self, ids: Sequence[Id] | None = None) -> dict[Any, Preview]:
        """The latest preview of each of these samples, by default of all that have one."""
        tables = self._preview_tables(["id", "image", "text"], ids)
        return {
            row["id"]: Preview(row["image"], row["text"]) for table in tables for row in table.to_pylist()
        }

    def preview_ids(self) -> set[Any]:
        return {each for table in self._preview_tables(["id"], None) for each in table["id"].to_pylist()}

    def preview_files(self) -> list[str]:
        """Superseded epochs count too, since a sample's preview is stored only once."""
        journal, folder, first = self._journal, self._folder, self._rows.start
        rows = journal.by_phase.get(self._phase, journal["serial"][:0])
        numbers = journal["previews"][rows[(rows >= first) & (rows < self._rows.stop)]]
        folder.fs.invalidate_cache(added := folder.added_previews(self._phase))
        by_serial = [
            (path.rpartition("/")[2].partition("-")[0], path) for path in sorted(folder.fs.find(added))
        ]
        serials = journal["serial"][first : self._rows.stop]
        return [
            folder.preview_file(self._phase, number) for number in numbers[numbers != ABSENT].tolist()
        ] + [path for serial, path in by_serial if serial.isdecimal() and int(serial) in serials]

    def metadata_names(self) -> list[str]:
        if self._names is None:
            names: dict[str, None] = {}
            for path in self._metadata_files:
                with open_table(self._folder, path, "metadata") as file:
                    names |= dict.fromkeys(file.schema.names)
            self._names = [name for name in names if name != "id"]
        return self._names

    def metadata(self, names: list[str]) -> tuple[pa.Table, pd.Index]:
        """A row for each id, and those ids. A resumed run stores them again, and its values count."""
        if self._latest is None or not set(names) <= set(self._latest[0]):
            names = list(dict.fromkeys([*names, *(self._latest[0] if self._latest else ())]))
            self._latest = names, *self._read_metadata(names)
        return self._latest[1:]

    def _read_metadata(self, names: list[str]) -> tuple[pa.Table, pd.Index]:
        tables = []
        for path in self._metadata_files:
            with open_table(self._folder, path, "metadata") as file:
                tables.append(file.read(["id", *names], None, None))
        tables = [
            table for table in tables if table.num_columns > 1 and table["id"].type == tables[-1]["id"].type
        ]
        table = concat_loosely(tables)
        index = pd.Index(table["id"].to_pandas())
        if not index.is_unique:
            is_latest = ~index.duplicated("last")
            table, index = table.filter(is_latest), index[is_latest]
        return table.combine_chunks(), index  # or each `take` of a few rows would join the chunks

    def _preview_tables(self, names: list[str], ids: Sequence[Id] | None) -> Iterator[pa.Table]:
        chosen = None if ids is None else ChosenIds(ids)
        for path in self.preview_files():
            with open_table(self._folder, path, "previews") as file:
                table = file.read(names, None, chosen)
            yield table


def concat_loosely(tables: Sequence[pa.Table]) -> pa.Table:
    """A column that some lack has missing values there. One that holds text anywhere becomes text."""
    texts = {field.name for table in tables for field in table.schema if field.type == pa.string()}
    schemas = [
        pa.schema([f.with_type(pa.string()) if f.name in texts else f for f in t.schema]) for t in tables
    ]
    alike = [table.cast(schema) for table, schema in zip(tables, schemas, strict=True)]
    return pa.concat_tables(alike, promote_options="permissive")
