"""Which folder a logger's events go to, on any rank and after `close` too."""

import threading
from dataclasses import replace

from tensorboard.compat.proto.event_pb2 import Event
from torch.utils.tensorboard import FileWriter

from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.messages import warn
from tb_losscurves.ranks.exchange import Follower, Rank
from tb_losscurves.writing.lineage import Bookmark
from tb_losscurves.writing.run_output import Request, RunOutput


class EventRoute:
    """Rank 0 has its output from the start. Another rank opens one only for what rank 0 would not write."""

    def __init__(self, request: Request, recorder: Recorder, rank: Rank | None) -> None:
        self._request, self._recorder = request, recorder
        self._follower = rank if isinstance(rank, Follower) else None
        self.leads = self._follower is None
        self.output = RunOutput(request) if self.leads else None
        self._is_open = self.leads
        self._writes: bool | None = True if self.leads else None  # None until rank 0's logger shows
        self._undecided: list[tuple[Event, str]] = []
        self._lock = threading.RLock()

    def add(self, event: Event, subfolder: str) -> None:
        self._recorder.check_process()
        output = self.output if self._is_open else self.open(wait=False)
        if output is not None:
            output.add_event(event, subfolder)
        elif self._writes is None:
            self._undecided.append((event, subfolder))

    def open(self, wait: bool) -> RunOutput | None:
        """The output, if this rank is to have one. Without `wait`, None too while that is not known."""
        with self._lock:
            if self._writes is None and self._follower is not None:
                self._writes = self._follower.is_apart(wait)
            if self._writes is None:
                return None
            if self._writes and not self._is_open:
                self._open()
            waiting, self._undecided = self._undecided, []
            if self.output is None or not self._is_open:
                return None
            for event, subfolder in waiting:
                self.output.add_event(event, subfolder)
            return self.output

    def _open(self) -> None:
        request = self._request
        if (closed := self.output) is not None:  # like a SummaryWriter, it opens again when it is used
            same_run = Bookmark(str(closed.folder), closed.run_id)
            request = replace(
                request, folder=closed.folder, is_named=True, checkpoint=same_run, purge_step=None, hparams={}
            )
        try:
            self.output, self._is_open = RunOutput(request), True
        except Exception as error:  # training is under way by now
            self._writes = False
            warn(f"Cannot write to {request.folder}, so this logger's further events are dropped: {error}")

    def folder(self) -> str:
        return str(self._request.folder if self.output is None else self.output.folder)

    def flush(self) -> None:
        self._recorder.check_process()
        if self._undecided and self._follower is not None:
            self._follower.wait_briefly_for_leader()
            self.open(wait=False)
        if self._is_open and self.output is not None:
            self.output.flush()

    def close(self) -> None:
        with self._lock:
            if self._undecided:
                self.open(wait=True)
            was_open, self._is_open = self._is_open, False
        if was_open and self.output is not None:
            self.output.close()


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
