"""Carrying the events of SummaryWriter's own `add_*` methods to the run's writing thread."""

from collections.abc import Callable

from tensorboard.compat.proto.event_pb2 import Event
from torch.utils.tensorboard import FileWriter

from tb_losscurves.epochs import Epochs
from tb_losscurves.run_output import RunOutput
from tb_losscurves.storage.folder import RunFolder


class EventRoute:
    """Drops events on ranks that do not write. Like a SummaryWriter, it opens again if used after `close`."""

    def __init__(self, epochs: Epochs, reopen: Callable[[RunFolder], RunOutput]) -> None:
        self._epochs, self._reopen = epochs, reopen
        self._reopened: RunOutput | None = None

    def add(self, event: Event, subfolder: str) -> None:
        recorder, output = self._epochs.recorder, self._epochs.output
        recorder.check_process()
        if output is not None and recorder.closed:
            with recorder.lock:
                output = self._reopened = self._reopened or self._reopen(output.folder)
        if output is not None:
            output.add_event(event, subfolder)

    def folder(self) -> str:
        return str(self._epochs.output and self._epochs.output.folder)

    def flush(self) -> None:
        self._epochs.recorder.check_process()
        if output := self._reopened or self._epochs.output:
            output.flush()

    def close(self, end_open_epoch: bool) -> None:
        if self._epochs.recorder.forked:
            return
        self._epochs.close(end_open_epoch)
        reopened, self._reopened = self._reopened, None
        if reopened is not None:
            reopened.close()


class RoutedWriter(FileWriter):
    """torch's FileWriter, with the route in place of its event file."""

    def __init__(self, route: EventRoute, subfolder: str = "") -> None:
        self.event_writer = _Sink(route, subfolder)


class _Sink:
    def __init__(self, route: EventRoute, subfolder: str) -> None:
        self.get_logdir, self.flush = route.folder, route.flush
        self._route, self._subfolder = route, subfolder

    def add_event(self, event: Event) -> None:
        self._route.add(event, self._subfolder)
