"""Putting queued records and events into a run's files, in an order that is safe to interrupt."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from tb_losscurves.format.folder import RunFolder
from tb_losscurves.format.journal import encode_entry
from tb_losscurves.format.record import PassRecord
from tb_losscurves.writing.claim import About, Claim, claim_free
from tb_losscurves.writing.encoding import journal_event
from tb_losscurves.writing.event_file import EventFileWriter
from tb_losscurves.writing.sample_writer import (
    encode_metadata,
    encode_previews,
    encode_samples,
    publish,
    schema_of,
)


class Encoded(NamedTuple):
    """Events, for the run's own folder ("") or a sub-folder."""

    subfolder: str
    data: bytes


@dataclass(slots=True)
class Commit:
    """Records that enter the journal together."""

    serial: int
    epoch: int | None  # where they end one
    open_epoch: int  # for the sample files, where they do not
    step: int  # of the event
    records: list[PassRecord]
    shown: dict[str, Any]  # scalars and histograms, by tag
    wall_time: float = field(default_factory=time.time)
    # Where each record's rows and previews went, so that a second attempt does not write them again.
    placed: dict[int, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))

    def encode(self) -> Encoded:
        records = [
            {"kind": record.kind, "phase": record.phase, "step": record.step, "pass": record.trail.key}
            | record.fields
            | {"numbers": record.numbers}
            | self.placed[place]
            for place, record in enumerate(self.records)
        ]
        entry = encode_entry(self.serial, self.epoch, records)
        return Encoded("", journal_event(self.step, self.wall_time, entry, self.shown))


class RunFiles:
    def __init__(self, claim: Claim, about: About, suffix: str) -> None:
        self.claim, self._about, self._suffix = claim, about, suffix
        self._file_numbers = count(claim.folder.next_file_number() if claim.resumed else 0)
        self._event_files: dict[str, EventFileWriter] = {}

    def was_deleted(self) -> bool:
        return "" in self._event_files and self._event_files[""].was_deleted()

    def is_ousted(self) -> bool:
        return self.was_deleted() or self.claim.was_taken_over()

    def start_again(self) -> None:
        """Claim the folder anew, or a sibling if another run has it now."""
        self.claim.unlock()
        self.claim = claim_free(self.claim.folder, self._about)
        self._event_files.clear()

    def write_tables(self, commits: Sequence[Commit]) -> None:
        """Write the files that these commits' events will point to."""
        folder = self.claim.folder
        sharing: dict[tuple, list[tuple[Commit, PassRecord, dict[str, int]]]] = defaultdict(list)
        for commit in commits:
            for place, record in enumerate(commit.records):
                placed = commit.placed[place]
                if record.samples and "file" not in placed:
                    sharing[record.phase, schema_of(record.samples)].append((commit, record, placed))
                if record.encoded and "file" not in placed:
                    number, (content, rows) = next(self._file_numbers), record.encoded
                    publish(folder, folder.sample_file(record.phase, number), content)
                    placed.update(file=number, rows=rows)
                if record.metadata and "metadata" not in placed:
                    number = next(self._file_numbers)
                    publish(
                        folder, folder.metadata_file(record.phase, number), encode_metadata(record.metadata)
                    )
                    placed["metadata"] = number
                if record.previews and "previews" not in placed:
                    number = next(self._file_numbers)
                    publish(
                        folder, folder.preview_file(record.phase, number), encode_previews(record.previews)
                    )
                    placed["previews"] = number
        for (phase, _), group in sharing.items():
            tables = [(commit.open_epoch, commit.serial, record.samples) for commit, record, _ in group]
            number, start = next(self._file_numbers), 0
            publish(folder, folder.sample_file(phase, number), encode_samples(tables))
            for _, record, placed in group:
                placed.update(file=number, start=start, rows=len(record.samples["step"]))
                start += placed["rows"]

    def append(self, subfolder: str, records: bytes) -> None:
        if subfolder not in self._event_files or (subfolder and self._event_files[subfolder].was_deleted()):
            folder = self.claim.folder
            folder = RunFolder(folder.fs, folder.file(subfolder)) if subfolder else folder
            self._event_files[subfolder] = EventFileWriter(folder, self.claim.run_id, self._suffix)
        self._event_files[subfolder].append(records)

    def put_first(self, records: bytes) -> None:
        """Write a file that readers take before all the others."""
        EventFileWriter(self.claim.folder, self.claim.run_id, self._suffix, sorts_first=True).append(records)
