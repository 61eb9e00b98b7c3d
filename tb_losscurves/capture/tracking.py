"""A loader that tells the recorder which batch is being worked on, and is otherwise the loader itself."""

import copy
import sys
from collections.abc import Iterable, Iterator
from functools import cache, partial, wraps
from typing import Any, Generic, TypeVar

from tb_losscurves.capture.lap import Lap
from tb_losscurves.capture.passes import check_phase
from tb_losscurves.capture.phase_data import Extras
from tb_losscurves.capture.progress import Progress
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.capture.stand_in import LoaderStandIn
from tb_losscurves.capture.tap import LoaderTap

Item = TypeVar("Item")


class TrackedLoader(LoaderStandIn, Generic[Item]):
    """Yields a loader's batches unchanged. Its other attributes, such as `dataset`, are the loader's."""

    def __new__(cls, recorder: Any = None, loader: Any = None, *args: Any, **kwargs: Any) -> "TrackedLoader":
        return object.__new__(_as_able_as(TrackedLoader, loader))

    def __init__(
        self, recorder: Recorder, loader: Iterable[Item], phase: str, extras: Extras, progress: bool | None
    ) -> None:
        check_phase(phase)
        recorder.has_hooks = True
        _keep_tracking_through_accelerate()
        vars(self).update(
            _wrapped=loader,
            _recorder=recorder,
            _phase=phase,
            _progress=progress,
            _extras=extras,
            _track_alike=partial(TrackedLoader, recorder, phase=phase, extras=extras, progress=progress),
        )
        if extras.preview and not LoaderTap(loader).has_ids:
            recorder.say_once(f"Phase {phase!r} gets no previews: they need a DataLoader that has indices.")

    def __getattr__(self, name: str) -> Any:
        # Lightning and Fabric ask for this to build a loader of the same type for each rank.
        if name == "__pl_saved_args":
            raise TypeError("A tracked loader cannot be rebuilt. Set the loader up first, and then track it.")
        return super().__getattr__(name)

    def __iter__(self) -> Iterator[Item]:
        self._recorder.check_usable()
        tap = LoaderTap(self._wrapped)
        # Started here, not at the first batch: a loader draws its seed when it is asked for an iterator.
        with tap:
            batches = iter(self._wrapped)
        return _as_able_as(TrackedPass, batches)(batches, self, tap)

    def __copy__(self) -> "TrackedLoader[Item]":
        return self._track_alike(copy.copy(self._wrapped))

    def _next(self) -> Item:
        """For a loader that is an iterator itself."""
        if "_own_pass" not in vars(self):
            vars(self)["_own_pass"] = iter(self)
        return next(self._own_pass)


class TrackedPass(Generic[Item]):
    """One pass over a loader. Unlike a generator, it goes on after an error if the loader's iterator does."""

    def __init__(self, batches: Iterator[Item], loader: TrackedLoader, tap: LoaderTap) -> None:
        self._bar: Progress | None = None
        self._wrapped, self._tap, self._length = batches, tap, _length(loader._wrapped)
        self._lap = Lap(loader._recorder, loader._phase, tap, loader._extras)
        self._bar = Progress.start(self._lap.phase, self._length, loader._progress)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_wrapped"), name)

    def __iter__(self) -> "TrackedPass[Item]":
        return self

    def __next__(self) -> Item:
        lap, tap = self._lap, self._tap
        if lap.end_batch() and self._bar is not None and self._bar.advance():
            self._bar.show_loss(lap.recent_loss())
        try:
            if tap.starts_late and not lap.batches:
                with tap:
                    content = next(self._wrapped)
            else:
                content = next(self._wrapped)
        except StopIteration:
            self._end(is_whole=True)
            raise
        except BaseException:
            tap.skip_failed_batch(self._wrapped)
            raise
        lap.begin_batch(content, tap.next_origin())
        return content

    def __del__(self) -> None:
        """A loop that is left early lets go of its pass. So does one that counts its batches, after the last."""
        if "_lap" in vars(self):
            self._end(is_whole=self._lap.batches == self._length and self._lap.has_seen_a_loss)

    def _end(self, is_whole: bool) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self._lap.end(is_whole)


def _length(loader: Any) -> int | None:
    try:
        return len(loader)
    except (TypeError, NotImplementedError):  # a loader over a stream has __len__ but no length
        return None


_FORWARDED = {
    "__len__": lambda self: len(self._wrapped),
    "__getitem__": lambda self, key: self._wrapped[key],
    "__next__": TrackedLoader._next,
}


def _as_able_as(base: type, wrapped: Any) -> type:
    """Python looks these methods up on the class, so a stand-in has only those that the real one has."""
    return _subclass(base, tuple(n for n in _FORWARDED if hasattr(type(wrapped), n) and not hasattr(base, n)))


@cache
def _subclass(base: type, methods: tuple[str, ...]) -> type:
    return type(base.__name__, (base,), {name: _FORWARDED[name] for name in methods})


def _keep_tracking_through_accelerate() -> None:
    """`prepare` builds a new loader from the parts of the one that it is given, and has no hook for that."""
    accelerator = getattr(sys.modules.get("accelerate"), "Accelerator", None)
    if accelerator is None or hasattr(plain := accelerator.prepare_data_loader, "keeps_tracking"):
        return

    @wraps(plain)
    def prepare_data_loader(self: Any, data_loader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(data_loader, TrackedLoader):
            return plain(self, data_loader, *args, **kwargs)
        prepared = plain(self, data_loader._wrapped, *args, **kwargs)
        # `prepare` marks only the loaders that it made, and would shard this one a second time.
        prepared._is_accelerate_prepared = True
        return data_loader._track_alike(prepared)

    vars(prepare_data_loader)["keeps_tracking"] = True
    accelerator.prepare_data_loader = prepare_data_loader
