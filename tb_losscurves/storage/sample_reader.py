"""Reading a run's per-sample records and previews."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tb_losscurves.storage.folder import FORMAT_KEY, FormatError, RunFolder, check_version
from tb_losscurves.storage.journal import EpochEntry, PhaseEntry, current_epochs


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

    def tables(
        self, phase: str, epochs: Iterable[int] | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.Table]:
        """One table for each file that holds these stored epochs: a long epoch, or many short ones.

        Columns that a file lacks are left out.
        """
        wanted = self.stored_epochs(phase) if epochs is None else epochs
        entries = (self.phases[phase][epoch] for epoch in wanted)
        for number, sharing in groupby(entries, key=lambda entry: entry.file):
            assert number is not None
            with self._open(self.folder.sample_file(phase, number)) as file:
                names = [name for name in columns or file.schema_arrow.names if name in file.schema_arrow.names]
                table = file.read(names)
            yield pa.concat_tables(table.slice(entry.start, entry.rows) for entry in sharing)

    def previews(self, phase: str) -> dict[Any, Preview]:
        found: dict[Any, Preview] = {}
        for entry in self._journal:
            number = entry.phases[phase].previews if phase in entry.phases else None
            if number is not None:
                with self._open(self.folder.preview_file(phase, number)) as file:
                    rows = file.read().to_pylist()
                found.update((row["id"], Preview(row["image"], row["text"])) for row in rows)
        return found

    @contextmanager
    def _open(self, path: str) -> Iterator[pq.ParquetFile]:
        try:
            with pa.OSFile(path) if self.folder.is_local else self.folder.fs.open(path) as source:
                file = pq.ParquetFile(source, page_checksum_verification=True)
                version = (file.metadata.metadata or {}).get(FORMAT_KEY.encode(), b"")
                check_version(int(version) if version.isdigit() else None, path)
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            raise FormatError(f"{path} cannot be read: {error}") from error
