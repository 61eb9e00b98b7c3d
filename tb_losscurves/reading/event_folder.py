"""One folder of events, kept up to date."""

from dataclasses import dataclass, field
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves.format.event_names import is_event_file
from tb_losscurves.format.folder import MARKER, FormatError, RunFolder
from tb_losscurves.reading.event_listing import Stamp, as_os_error, natural_order
from tb_losscurves.reading.event_reader import (
    EventFileReader,
    FileContents,
    OnRead,
    hparams_of,
    refresh_files,
)
from tb_losscurves.reading.event_scalars import POINT
from tb_losscurves.reading.foreign.conventions import SETTINGS_FILES
from tb_losscurves.reading.foreign.layout import FolderFacts


@dataclass(frozen=True, eq=False)
class FolderContents:
    """A folder as it was at one moment."""

    folder: RunFolder
    files: list[FileContents] = field(default_factory=list)  # oldest first
    marker: dict[str, Any] | None = None
    settings_files: tuple[str, ...] = ()
    refusal: FormatError | None = None  # why nothing was read

    @property
    def hparams(self) -> dict[str, Any]:
        return hparams_of(self.files)

    @property
    def problems(self) -> list[str]:
        return (
            [str(self.refusal)] if self.refusal else [text for file in self.files for text in file.problems]
        )

    def figure(self, tag: str, step: int) -> tuple[int, bytes] | None:
        """The step and PNG file of the last one that the logger drew by that step."""
        drawn = [
            (place, file)
            for file in self.files
            for place in file.figures
            if place.tag == tag and place.step <= step
        ]
        if not drawn:
            return None
        place, file = max(reversed(drawn), key=lambda each: each[0].step)
        try:
            with as_os_error():
                event = Event.FromString(
                    self.folder.fs.cat_file(self.folder.file(file.name), start=place.start, end=place.end)
                )
                return place.step, event.summary.value[0].image.encoded_image_string
        except OSError as error:
            raise FormatError(f"{self.folder}/{file.name} has been moved, deleted or replaced.") from error

    def facts(self) -> FolderFacts:
        sizes = {tag: size for file in self.files for tag, size in file.sizes.items()}
        has_curve = any(size > POINT.itemsize for size in sizes.values())
        has_epochs = self.refusal is not None or any(file.journal_parts for file in self.files)
        is_ours = has_epochs or self.marker is not None
        return FolderFacts(sizes.keys(), is_ours, has_epochs, None if has_curve else self.hparams or None)


class EventFolder:
    def __init__(self, folder: RunFolder) -> None:
        self.contents = FolderContents(folder)
        self._stamps: dict[str, Stamp] = {}
        self._files: dict[str, EventFileReader] = {}

    def refresh(self, stamps: dict[str, Stamp], on_read: OnRead) -> bool:
        """Catch up with a new listing, and say whether `contents` changed."""
        if stamps == self._stamps:
            return False
        folder, marker = self.contents.folder, self.contents.marker
        try:
            if self.contents.refusal or stamps.get(MARKER) != self._stamps.get(MARKER):
                with as_os_error():
                    marker = folder.read_marker()
        except (FormatError, OSError) as error:
            self.contents, self._stamps = FolderContents(folder, refusal=FormatError(str(error))), {}
            return True

        names = sorted(filter(is_event_file, stamps), key=natural_order)
        self._files = {name: self._files.get(name) or EventFileReader(folder, name) for name in names}
        refresh_files(folder, self._files, stamps, on_read)
        files = [file.contents for file in self._files.values()]
        if marker is None:  # a LossLogger names its files in order, whatever the clocks say
            files.sort(key=lambda file: file.started)
        self.contents = FolderContents(folder, files, marker, tuple(n for n in SETTINGS_FILES if n in stamps))
        # A file that could not be read is tried again next time.
        self._stamps = {} if any(file.failure for file in self._files.values()) else stamps
        return True
