"""Hooks that pass a criterion's calls to the recorder, and leave its result alone."""

import operator
import threading
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast

import torch
from torch import nn

from tb_losscurves.capture.criteria import Criterion, is_sharded
from tb_losscurves.capture.functional import FunctionalStandIns, functional_losses, plain_function
from tb_losscurves.capture.module_hooks import PrivateHook
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.capture.tracked_batch import Source, TrackedBatch

Watched = TypeVar("Watched", bound=Callable[..., Any])

_WATCHED = Source.WATCHED  # looking it up on every batch is slow


class _Calls(threading.local):
    def __init__(self) -> None:
        self.depth = 0  # above 0 inside a watched call: the losses that it calls are its parts


class Watcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._hooks: list[PrivateHook] = []
        self.calls = _Calls()
        self.observe = torch.compiler.disable(self._observe)
        recorder.has_hooks = True
        self._stand_ins = FunctionalStandIns()

    def watch(self, criterion: Watched) -> Watched:
        if isinstance(criterion, type) or not callable(criterion):
            raise TypeError(
                f"watch needs a loss module or function, such as nn.MSELoss(), not {criterion!r}."
            )
        if isinstance(criterion, _WatchedFunction) and criterion.watcher is self:
            return criterion
        function = plain_function(criterion)
        reader = Criterion(getattr(function, "_orig_mod", function), self._recorder.hints)
        if not isinstance(criterion, nn.Module):
            watched = _WatchedFunction(function, self, reader)
            if self._stand_ins.add(function, partial(self.call, Source.BY_NAME, function, reader), watched):
                self._recorder.around_batches = self._stand_ins.put_in_place
            return cast(Watched, watched)
        if not any(hook.module is criterion for hook in self._hooks):
            self._hooks.append(PrivateHook(criterion, _Hook(self, reader)))
        return criterion

    def watch_functional(self) -> None:
        """For frameworks, whose models call the losses of torch.nn.functional inside."""
        self._stand_ins.in_compiled_code = True
        for function in functional_losses().values():
            self.watch(function)

    def remove_hooks(self) -> None:
        self._recorder.around_batches = None
        self._stand_ins.put_in_place(False)
        while self._hooks:
            self._hooks.pop().remove()

    def call(self, source: Source, function: Callable, reader: Criterion, args: tuple, kwargs: dict) -> Any:
        self.calls.depth += 1
        try:
            result = function(*args, **kwargs)
        finally:
            self.calls.depth -= 1
        self.observe(source, reader, args, kwargs, result)
        return result

    def _observe(self, source: Source, reader: Criterion, args: tuple, kwargs: dict, result: Any) -> None:
        tracked = self._recorder.tracked()
        if tracked is None or self.calls.depth:
            return
        gradients = torch.is_grad_enabled()
        if tracked.trained and not gradients:  # an evaluation in the middle of a training step
            return
        self.calls.depth += 1
        try:
            # A checkpoint calls the criterion again during the backward pass.
            if torch._C._current_graph_task_id() == -1:
                tracked.trained = gradients
                self._record(tracked, source, reader, args, kwargs, result)
        except Exception as error:  # the criterion is the user's code, and has already worked for them
            self._recorder.give_up(tracked.phase, source, error)
        finally:
            self.calls.depth -= 1

    def _record(
        self, tracked: TrackedBatch, source: Source, reader: Criterion, args: tuple, kwargs: dict, result: Any
    ) -> None:
        recipe = reader.recipe() if len(args) == 2 and not kwargs and not is_sharded(result) else None
        if recipe is not None and self._recorder.put_off(tracked, source, recipe, result, *args):
            return
        torch._C._set_grad_enabled(False)  # a third the cost of the context manager
        try:
            self._recorder.observe(tracked, source, *reader.read(args, kwargs, result))
        finally:
            torch._C._set_grad_enabled(tracked.trained)


class _Hook:
    """Models that version 0.1 pickled while they were watched name this class, and make one without arguments."""

    def __init__(self, watcher: Watcher | None = None, reader: Criterion | None = None) -> None:
        self._watcher, self._reader = watcher, reader

    def __call__(self, module: nn.Module, args: tuple, kwargs: dict[str, Any], result: Any) -> None:
        if self._watcher is not None:
            self._watcher.observe(_WATCHED, self._reader, args, kwargs, result)


class _WatchedFunction:
    def __init__(self, function: Callable[..., Any], watcher: Watcher, reader: Criterion) -> None:
        update_wrapper(self, function, updated=())
        self._function, self.watcher, self._reader = function, watcher, reader

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.watcher.call(_WATCHED, self._function, self._reader, args, kwargs)

    def __reduce__(self) -> tuple:
        """Pickles and copies as the plain function."""
        return operator.getitem, ([self._function], 0)
