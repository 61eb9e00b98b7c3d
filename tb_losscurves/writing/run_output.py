"""Everything that one logger puts in a run's folder."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard.summary import custom_scalars, text

from tb_losscurves.capture.previews import PreviewBudget, Previewer
from tb_losscurves.format import tags
from tb_losscurves.format.folder import RunFolder
from tb_losscurves.format.framing import frame
from tb_losscurves.format.hparams import Flat, flatten
from tb_losscurves.format.journal import ROWS, TAGS
from tb_losscurves.format.monitor import Monitor
from tb_losscurves.format.record import Columns, PassRecord
from tb_losscurves.messages import warn
from tb_losscurves.reading.event_reader import FileContents, hparams_of, journal_of, read_event_files
from tb_losscurves.reading.sample_reader import SampleStore
from tb_losscurves.writing.claim import About, claim_free, claim_to_resume
from tb_losscurves.writing.descriptions import Descriptions
from tb_losscurves.writing.encoding import SHARED_CHARTS, hparams_summary, image_summary, scalar_events
from tb_losscurves.writing.figure_schedule import FigureSchedule
from tb_losscurves.writing.lineage import Bookmark
from tb_losscurves.writing.retention import Retention
from tb_losscurves.writing.run_files import Commit, RunFiles
from tb_losscurves.writing.run_writer import RunWriter
from tb_losscurves.writing.sample_writer import ROW_GROUP, encode_samples
from tb_losscurves.writing.tag_owners import TagOwners

if TYPE_CHECKING:
    from tb_losscurves.figures.card import Picture


@dataclass(frozen=True)
class Request:
    """What a logger asks of its folder."""

    folder: RunFolder
    is_named: bool  # by the user, and not by the time
    resume: bool
    checkpoint: Bookmark | None
    purge_step: int | None
    hparams: Flat
    class_names: Sequence[str] | None
    figure_every: int | None
    retention: Retention
    monitor: Monitor
    flush_secs: float
    suffix: str

    def run_to_continue(self) -> RunFolder | None:
        if self.checkpoint is None:
            return self.folder if self.resume else None
        return self.checkpoint.find_run(self.folder if self.is_named else None, self.resume)

    def about_a_new_run(self) -> About:
        about: dict[str, Any] = {"class_names": self.class_names}
        if any(self.monitor):
            about["monitor"] = self.monitor._asdict()
        if self.checkpoint is not None and self.checkpoint.step:
            about["parent"] = self.checkpoint.as_parent()
        return about


class RunOutput:
    def __init__(self, request: Request) -> None:
        self.figures = FigureSchedule(request.figure_every, request.class_names, self._add_figure)
        self._budgets: dict[str, PreviewBudget | None] = {}
        self.previewers: dict[str, Previewer] = {}  # of the phases that get previews
        self._descriptions: dict[str, Descriptions] = defaultdict(Descriptions)
        self._notes: set[tuple[str, str]] = set()
        self._declared: set[str] = set()
        self._moved_tags: set[str] = set()
        continued = request.run_to_continue()
        if continued is not None and (shared := RunWriter.join(continued)):
            self._writer, self._user = shared
            self._join(request)
        else:
            self._writer, self._user = self._open(request, continued), 0
        self.was_diverted = continued is None and self.folder != request.folder

    def _open(self, request: Request, continued: RunFolder | None) -> RunWriter:
        about = request.about_a_new_run()
        claim = claim_free(request.folder, about) if continued is None else claim_to_resume(continued, about)
        try:
            stored = read_event_files(claim.folder) if claim.resumed else []
            self._recall(stored)
            files = RunFiles(claim, about, request.suffix)
            preamble = _preamble(request.hparams, request.purge_step)
            files.append("", preamble)  # at once, so that a folder that cannot be written fails here
            _update_hparams_tab(files, stored, request.hparams)
            owners = TagOwners(self.earlier, {tag for file in stored for tag in file.tags})
            serial = int(self.earlier["serial"].max(initial=-1)) + 1
            return RunWriter(files, preamble, serial, owners, request.flush_secs)
        except BaseException:
            claim.release()
            raise

    def _join(self, request: Request) -> None:
        try:
            self._writer.flush()
            stored = read_event_files(self.folder)
            self._recall(stored)
            if request.hparams or request.purge_step is not None:
                self._writer.add_record(_preamble(request.hparams, request.purge_step))
                _update_hparams_tab(self._writer.files, stored, request.hparams)
        except BaseException:
            self._writer.close(self._user)
            raise

    def _recall(self, stored: list[FileContents]) -> None:
        self.earlier, self.earlier_files = journal_of(stored), stored

    @property
    def folder(self) -> RunFolder:
        return self._writer.files.claim.folder

    @property
    def run_id(self) -> str | None:
        return self._writer.files.claim.run_id

    @property
    def was_replaced(self) -> bool:
        """Whether a later logger of this process has the run now, as when a notebook cell is run again."""
        return max([self._writer.last_to_end, *self._writer.users]) > self._user

    def add_event(self, event: Event, subfolder: str = "") -> None:
        """One of the script's own."""
        moved = []
        for value in () if subfolder else event.summary.value[:]:  # a slice is quicker to go through
            if (tag := self._writer.owners.for_script(value.tag)) != value.tag:
                if tag not in self._moved_tags:
                    moved.append((value.tag, tag))
                value.tag = tag
        self._writer.add_record(frame(event.SerializeToString()), subfolder)
        for taken, tag in moved:
            self._moved_tags.add(tag)
            warn(f"The logger already writes {taken!r}, so your own values go to {tag!r}.")

    def add_points(self, metric: str, phase: str, steps: Sequence[int], values: Sequence[float]) -> None:
        """Scalars at training steps. The journal says that their tag is the logger's."""
        standard = tags.tag(metric, phase)
        own = self._writer.owners.for_logger(standard)
        if own not in self._declared:
            self._declared.add(own)
            self.commit([PassRecord(TAGS, "", 0, fields={"tags": {own: standard}})])
        self._writer.add_record(scalar_events(own, steps, values, time.time()))

    def commit(self, records: list[PassRecord], epoch: int | None = None, open_epoch: int = 0) -> None:
        serial, shown = self._writer.next_serial(), dict[str, Any]()
        open_epoch = open_epoch if epoch is None else epoch
        for record in records:
            record.trail.key = serial if record.trail.key is None else record.trail.key
            if record.kind == ROWS and len(record.samples.get("step", ())) > ROW_GROUP:
                # Encoded here, rows cannot come faster than they are written, and wait in a third of the memory.
                record.encoded = (
                    encode_samples([(open_epoch, serial, record.samples)]),
                    len(record.samples["step"]),
                )
                record.samples = {}
            if epoch is not None:
                values = record.numbers | ({tags.SAMPLE_LOSS: record.histogram} if record.histogram else {})
                owned = (self._writer.owners.for_logger(tags.tag(metric, record.phase)) for metric in values)
                shown.update(zip(owned, values.values(), strict=True))
        step = records[0].step if epoch is None else epoch
        self._writer.add_commit(Commit(serial, epoch, open_epoch, step, records, shown))
        self._writer.last_to_end = self._user

    def describe(self, record: PassRecord, facts: dict[str, Any]) -> None:
        """Adds to the record what is new about its data."""
        descriptions = self._descriptions[record.phase]
        record.fields |= descriptions.news(facts)
        record.metadata = descriptions.take_constant_metadata(record.samples)
        self.figures.class_names = self.figures.class_names or facts.get("class_names")

    def add_note(self, metric: str, phase: str, step: int, note: str) -> None:
        """For TensorBoard's Text tab, once."""
        if (phase, note) not in self._notes:
            self._notes.add((phase, note))
            self._writer.add_record(_record(text(tags.tag(metric, phase), note), step))

    def is_scripts(self, tag: str) -> bool:
        return self._writer.owners.for_script(tag) == tag

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        try:
            self.figures.draw_pending()
        finally:
            self._writer.close(self._user)

    def _add_figure(self, phase: str, unit: str, number: int, picture: "Picture") -> None:
        tag = self._writer.owners.for_logger(
            tags.BY_STEP * (unit == "step") + tags.tag(tags.PREDICTIONS, phase)
        )
        self._writer.add_record(_record(image_summary(tag, *picture), number))

    def add_previews(self, record: PassRecord, hardest: Columns, previewer: Previewer) -> None:
        phase = record.phase
        try:
            if phase not in self._budgets:
                stored = SampleStore(self.folder, self.earlier).attachments(phase).preview_ids()
                self._budgets[phase] = PreviewBudget(stored, len(self.earlier))
            if (budget := self._budgets[phase]) is not None:
                record.previews = previewer.fetch(budget.choose(hardest["id"], hardest["loss"]))
                self.previewers[phase] = previewer
        except Exception as error:  # the data set and the preview function are the user's code
            self._budgets[phase] = None
            self.previewers.pop(phase, None)
            warn(f"Phase {phase!r} gets no more previews: {error}.")


def _record(summary: Summary, step: int = 0) -> bytes:
    return frame(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())


def _preamble(hparams: Flat, purge_step: int | None) -> bytes:
    records = [_record(custom_scalars(SHARED_CHARTS))]
    if hparams:
        records.append(_record(hparams_summary(hparams, time.time())))
    if purge_step is not None:
        start = Event(wall_time=time.time(), step=purge_step, session_log=SessionLog(status=SessionLog.START))
        records.insert(0, frame(start.SerializeToString()))
    return b"".join(records)


def _update_hparams_tab(files: RunFiles, stored: list[FileContents], hparams: Flat) -> None:
    """The tab shows the first hyperparameters that it reads in a folder, so changed ones go ahead of all."""
    before = flatten(hparams_of(stored))
    if before and before | hparams != before:
        files.put_first(_record(hparams_summary(before | hparams, time.time())))
