"""Putting queued epochs and events into a run's files, in an order that is safe to interrupt."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from tb_losscurves.format.folder import RunFolder
from tb_losscurves.format.framing import frame
from tb_losscurves.format.journal import PhaseEntry, encode_entry
from tb_losscurves.format.record import PhaseRecord
from tb_losscurves.writing.claim import About, Claim, claim_free
from tb_losscurves.writing.encoding import epoch_event
from tb_losscurves.writing.event_file import EventFileWriter
from tb_losscurves.writing.sample_writer import schema_of, write_previews, write_samples


class Record(NamedTuple):
    """An encoded event, for the run's own folder ("") or a sub-folder."""

    subfolder: str
    data: bytes


@dataclass(slots=True)
class QueuedEpoch:
    epoch: int
    serial: int
    wall_time: float
    phases: dict[str, PhaseRecord]
    moved_tags: dict[str, str] = field(default_factory=dict)
    # Where each phase's rows and previews went, so that a second attempt does not write them again.
    placed: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    preview_files: dict[str, int] = field(default_factory=dict)

    def encode(self) -> Record:
        entries = {}
        for phase, record in self.phases.items():
            file, start, rows = self.placed.get(phase) or (None, 0, 0)
            previews = self.preview_files.get(phase)
            entries[phase] = PhaseEntry(
                record.count,
                record.loss,
                record.task,
                record.classes,
                file,
                start,
                rows,
                previews,
                record.partial,
            )
        entry = encode_entry(self.epoch, self.serial, entries)
        event = epoch_event(self.epoch, entry, self.phases, self.wall_time, self.moved_tags)
        return Record("", frame(event.SerializeToString()))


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

    def write_tables(self, epochs: Sequence[QueuedEpoch]) -> None:
        """Write the sample and preview files that these epochs' events will point to."""
        folder = self.claim.folder
        sharing: dict[tuple, list[QueuedEpoch]] = defaultdict(list)
        for epoch in epochs:
            for phase, record in epoch.phases.items():
                if record.samples and phase not in epoch.placed:
                    sharing[phase, schema_of(record.samples)].append(epoch)
                if record.previews and phase not in epoch.preview_files:
                    number = next(self._file_numbers)
                    write_previews(folder, folder.preview_file(phase, number), record.previews)
                    epoch.preview_files[phase] = number
        for (phase, _), group in sharing.items():
            tables = [(epoch.epoch, epoch.serial, epoch.phases[phase].samples) for epoch in group]
            number, start = next(self._file_numbers), 0
            write_samples(folder, folder.sample_file(phase, number), tables)
            for epoch in group:
                rows = len(next(iter(epoch.phases[phase].samples.values())))
                epoch.placed[phase] = (number, start, rows)
                start += rows

    def append(self, subfolder: str, records: bytes) -> None:
        if subfolder not in self._event_files or (subfolder and self._event_files[subfolder].was_deleted()):
            folder = self.claim.folder
            folder = RunFolder(folder.fs, folder.file(subfolder)) if subfolder else folder
            self._event_files[subfolder] = EventFileWriter(folder, self.claim.run_id, self._suffix)
        self._event_files[subfolder].append(records)

    def put_first(self, records: bytes) -> None:
        """Write a file that readers take before all the others."""
        EventFileWriter(self.claim.folder, self.claim.run_id, self._suffix, sorts_first=True).append(records)
