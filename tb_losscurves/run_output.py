"""Everything that the writing rank puts in a run's folder."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from torch.utils.tensorboard.summary import custom_scalars, text

from tb_losscurves.figure_schedule import FigureSchedule
from tb_losscurves.messages import warn
from tb_losscurves.recording.outcome import Outcome
from tb_losscurves.recording.previews import PreviewBudget, Previewer
from tb_losscurves.recording.thinning import Thinning
from tb_losscurves.storage import tags
from tb_losscurves.storage.claim import claim_free, claim_to_resume
from tb_losscurves.storage.encoding import SHARED_CHARTS, hparams_summary, image_summary
from tb_losscurves.storage.folder import RunFolder
from tb_losscurves.storage.framing import frame
from tb_losscurves.storage.hparams import Flat
from tb_losscurves.storage.journal import Journal
from tb_losscurves.storage.record import PhaseRecord
from tb_losscurves.storage.run_files import RunFiles
from tb_losscurves.storage.run_writer import RunWriter
from tb_losscurves.storage.sample_reader import SampleStore

if TYPE_CHECKING:
    from tb_losscurves.figures.sketch import Picture


class RunOutput:
    def __init__(
        self,
        wanted: RunFolder,
        *,
        resume: bool,
        hparams: Flat,
        class_names: Sequence[str] | None,
        figure_every: int | None,
        thinning: Thinning,
        purge_step: int | None,
        suffix: str,
    ) -> None:
        self._figures = FigureSchedule(figure_every, class_names, self._add_figure)
        self._thinning = thinning
        self._budgets: dict[str, PreviewBudget | None] = {}
        self._marked_partial: set[tuple[str, str]] = set()
        claim = (claim_to_resume if resume else claim_free)(wanted, class_names)
        try:
            self._files = RunFiles(claim, class_names, suffix)
            self.earlier = _read_journal(claim.folder) if claim.resumed else Journal()
            serial = int(self.earlier["serial"].max(initial=-1)) + 1
            self._writer = RunWriter(self._files, _preamble(hparams, purge_step), serial)
        except BaseException:
            claim.release()
            raise

    @property
    def folder(self) -> RunFolder:
        return self._files.claim.folder

    def add_event(self, event: Event, subfolder: str = "") -> None:
        self._writer.add_record(frame(event.SerializeToString()), subfolder)

    def add_epoch(self, epoch: int, outcomes: dict[str, Outcome], previewers: dict[str, Previewer]) -> None:
        records = {phase: outcome.record for phase, outcome in outcomes.items()}
        for phase, record in records.items():
            record.samples = self._thinning.apply(epoch, record.samples, record.count)
            if phase in previewers:
                self._add_previews(phase, record, previewers[phase])
            if record.partial is not None and (phase, record.partial) not in self._marked_partial:
                self._marked_partial.add((phase, record.partial))
                note = text(tags.tag(tags.PARTIAL, phase), f"These numbers cover {record.partial}.")
                self.add_event(Event(wall_time=time.time(), step=epoch, summary=note))
        self._writer.add_epoch(epoch, records)
        self._figures.offer(epoch, {phase: o.pairs for phase, o in outcomes.items() if o.pairs is not None})

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        try:
            self._figures.draw_pending()
        finally:
            self._writer.close()

    def _add_figure(self, phase: str, epoch: int, picture: "Picture") -> None:
        summary = image_summary(tags.tag(tags.PREDICTIONS, phase), *picture)
        self.add_event(Event(wall_time=time.time(), step=epoch, summary=summary))

    def _add_previews(self, phase: str, record: PhaseRecord, previewer: Previewer) -> None:
        if "id" not in record.samples or "loss" not in record.samples:
            return
        try:
            if phase not in self._budgets:
                stored = SampleStore(self.folder, self.earlier).preview_ids(phase)
                self._budgets[phase] = PreviewBudget(stored, len(self.earlier))
            if (budget := self._budgets[phase]) is not None:
                record.previews = previewer.fetch(budget.choose(record.samples["id"], record.samples["loss"]))
        except Exception as error:  # the data set and the preview function are the user's code
            self._budgets[phase] = None
            warn(f"Phase {phase!r} gets no more previews: {error}.")


def _read_journal(folder: RunFolder) -> Journal:
    from tb_losscurves.storage.event_reader import read_journal

    return read_journal(folder)


def _preamble(hparams: Flat, purge_step: int | None) -> bytes:
    now = time.time()
    events = [Event(wall_time=now, summary=custom_scalars(SHARED_CHARTS))]
    if hparams:
        events.append(Event(wall_time=now, summary=hparams_summary(hparams, now)))
    if purge_step is not None:
        events.insert(
            0, Event(wall_time=now, step=purge_step, session_log=SessionLog(status=SessionLog.START))
        )
    return b"".join(frame(event.SerializeToString()) for event in events)
