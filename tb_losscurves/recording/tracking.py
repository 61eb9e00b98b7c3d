"""A loader that tells the recorder which batch is being worked on."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, Generic, TypeVar

from tb_losscurves.recording.previews import Preview, Previewer
from tb_losscurves.recording.progress import Progress
from tb_losscurves.recording.recorder import Recorder, check_phase
from tb_losscurves.recording.stand_in import StandIn
from tb_losscurves.recording.tap import LoaderTap
from tb_losscurves.recording.tracked_batch import TrackedBatch

Item = TypeVar("Item")
_END: Any = object()


class TrackedLoader(StandIn, Generic[Item]):
    """Yields a loader's batches unchanged. Its other attributes, such as `dataset`, are the loader's."""

    def __init__(
        self, recorder: Recorder, loader: Iterable[Item], phase: str, preview: Preview, progress: bool | None
    ) -> None:
        check_phase(phase)
        dataset = LoaderTap(loader).dataset
        previewer = Previewer(dataset, preview) if preview and dataset is not None else None
        vars(self).update(
            _wrapped=loader, _recorder=recorder, _phase=phase, _progress=progress, _previewer=previewer
        )
        if preview and dataset is None:
            recorder.say_once(f"Phase {phase!r} gets no previews: they need a DataLoader that has indices.")

    def __len__(self) -> int:
        return len(self._wrapped)

    def __iter__(self) -> Iterator[Item]:
        self._recorder.check_usable()
        tap = LoaderTap(self._wrapped)
        # Started here, not at the first batch: a loader draws its seed when it is asked for an iterator.
        with tap:
            batches = iter(self._wrapped)
        return self._deliver(batches, tap)

    def _deliver(self, batches: Iterator[Any], tap: LoaderTap) -> Iterator[Item]:
        recorder, phase = self._recorder, self._phase
        bar = Progress.start(phase, self._wrapped, self._progress)
        unused = False
        try:
            for number in count():
                if number == 0 and tap.starts_late:
                    with tap:
                        content = next(batches, _END)
                else:
                    content = next(batches, _END)
                if content is _END:
                    return
                tracked = TrackedBatch(
                    phase, content, number, tap, tap.next_origin(), self._previewer, unused
                )
                recorder.enter(tracked)
                try:
                    yield content
                finally:
                    recorder.leave(tracked)
                unused = not tracked.rows_given
                if number == 0:
                    recorder.report_problem(phase)
                if bar is not None and bar.advance():
                    bar.show_loss(recorder.recent_loss(phase))
        finally:
            if bar is not None:
                bar.close()
