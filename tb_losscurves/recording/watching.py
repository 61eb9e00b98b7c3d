"""Hooks that pass a criterion's calls to the recorder, and leave its result alone."""

import operator
import threading
from collections.abc import Callable
from functools import update_wrapper
from typing import Any, TypeVar, cast

import torch
from torch import nn
from torch.nn import functional
from torch.utils.hooks import RemovableHandle

from tb_losscurves.recording.criteria import KNOWN, Criterion
from tb_losscurves.recording.recorder import Recorder
from tb_losscurves.recording.tracked_batch import Source

Watched = TypeVar("Watched", bound=Callable[..., Any])


class _Calls(threading.local):
    def __init__(self) -> None:
        self.depth = 0  # above 0 inside a watched call: the losses that it calls are its parts


class Watcher:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._handles: list[RemovableHandle] = []
        self.calls = _Calls()
        self.observe = torch.compiler.disable(self._observe)

    def watch(self, criterion: Watched) -> Watched:
        if isinstance(criterion, type) or not callable(criterion):
            raise TypeError(
                f"watch needs a loss module or function, such as nn.MSELoss(), not {criterion!r}."
            )
        if isinstance(criterion, _WatchedFunction) and criterion.watcher is self:
            return criterion
        uncompiled = getattr(criterion, "_orig_mod", criterion)
        reader = Criterion(uncompiled, self._recorder.hints)
        if not isinstance(criterion, nn.Module):
            return cast(Watched, _WatchedFunction(criterion, self, reader))
        if not any(
            isinstance(hook, _Hook) and hook.watcher is self for hook in criterion._forward_hooks.values()
        ):
            self._handles.append(criterion.register_forward_hook(_Hook(self, reader), with_kwargs=True))
        return criterion

    def remove_hooks(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _observe(self, reader: Criterion, args: tuple, kwargs: dict[str, Any], result: Any) -> None:
        tracked = self._recorder.tracked()
        # A checkpoint calls the criterion again during the backward pass.
        if tracked is None or self.calls.depth or torch._C._current_graph_task_id() != -1:
            return
        gradients = torch.is_grad_enabled()
        if tracked.trained and not gradients:  # an evaluation in the middle of a training step
            return
        tracked.trained = gradients
        recipe = reader.recipe() if len(args) == 2 and not kwargs else None
        if recipe is not None and self._recorder.put_off(tracked, recipe, result, *args):
            return
        self.calls.depth += 1
        torch._C._set_grad_enabled(False)  # a third the cost of the context manager
        try:
            self._recorder.observe(tracked, Source.WATCHED, *reader.read(args, kwargs, result))
        except Exception as error:  # the criterion is the user's code, and has already worked for them
            self._recorder.give_up(tracked, str(error).rstrip("."))
        finally:
            torch._C._set_grad_enabled(gradients)
            self.calls.depth -= 1


class _Hook:
    def __init__(self, watcher: Watcher | None = None, reader: Criterion | None = None) -> None:
        self.watcher, self._reader = watcher, reader

    def __call__(self, module: nn.Module, args: tuple, kwargs: dict[str, Any], result: Any) -> None:
        if self.watcher is not None:
            self.watcher.observe(self._reader, args, kwargs, result)

    def __reduce__(self) -> tuple:
        """A pickled or copied criterion is not watched."""
        return _Hook, ()


class _WatchedFunction:
    def __init__(self, function: Callable[..., Any], watcher: Watcher, reader: Criterion) -> None:
        update_wrapper(self, function, updated=())
        self._function, self.watcher, self._reader = function, watcher, reader

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.watcher.calls.depth += 1
        try:
            result = self._function(*args, **kwargs)
        finally:
            self.watcher.calls.depth -= 1
        self.watcher.observe(self._reader, args, kwargs, result)
        return result

    def __reduce__(self) -> tuple:
        """Pickles and copies as the plain function."""
        return operator.getitem, ([self._function], 0)


class FunctionalWatch:
    """Watches the losses of torch.nn.functional for a while, for frameworks whose models call them inside."""

    def __init__(self, watcher: Watcher) -> None:
        self._plain = {name: getattr(functional, name) for name, _ in KNOWN.values()}
        self._watched = {name: watcher.watch(function) for name, function in self._plain.items()}

    def start(self) -> None:
        vars(functional).update(self._watched)

    def stop(self) -> None:
        vars(functional).update(self._plain)
