"""Hooks that put the losses that a script computes and back-propagates into its current batch."""

import operator
import sys
import threading
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from tb_losscurves.capture import spies
from tb_losscurves.capture.backward import begin_backward
from tb_losscurves.capture.known_losses import FUSED, KNOWN, KnownLoss, known_as
from tb_losscurves.capture.open_batch import OpenBatch
from tb_losscurves.capture.ordering import tensors_in
from tb_losscurves.capture.own_criteria import OwnCriterion
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.capture.torch_private import PrivateHook, is_being_traced, is_replaying, uncompiled
from tb_losscurves.messages import as_reason

Watched = TypeVar("Watched", bound=Callable[..., Any])

_MOST_TERMS = 1024  # of one batch; any more are part of the rest
_BY_HAND = (
    "For a loss of your own, or one in compiled code, call log.add_batch(PHASE, loss) in the loop. For predictions "
    "without a loss, call log.add_batch(PHASE, None, outputs, targets)."
)
_NOT_CALLED = (
    "The watched criterion was not called. log.watch(), with no argument, sees every torch.nn loss. A watched "
    "function of your own must be replaced: loss_fn = log.watch(loss_fn). "
)


class _Calls(threading.local):
    def __init__(self) -> None:
        self.depth = 0  # above 0 inside a loss, whose own calls are its parts
        self.fused = 0  # above 0 inside a loss that makes its own logits
        self.seen = 0
        self.reductions: set[str] = set()  # of the parts


_calls = _Calls()
_watchers: list["Watcher"] = []  # torch's functions are spied on while there is one
_BACKWARD = torch.autograd.backward
_plain_backward = spies.unwatched(_BACKWARD)


class Watcher:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.names: set[str] = set()  # of the functions whose every call counts
        self.missed_backward = False  # one came outside any tracked batch
        self._hooks: list[PrivateHook] = []
        self._latest: Any = None
        self.observe_watched = torch.compiler.disable(self._observe_watched)
        recorder.has_hooks = True
        recorder.advice = _NOT_CALLED + _BY_HAND
        if not _watchers:
            for function, around in _spied_functions():
                spies.start_spying(function, around)
        _watchers.append(self)

    def watch_everything(self) -> None:
        self.names.update(KNOWN)
        self.recorder.advice = _BY_HAND

    def watch(self, criterion: Watched, in_compiled_code: bool = True) -> Watched:
        """Seeing a module in compiled code breaks the graph."""
        if isinstance(criterion, type) or not callable(criterion):
            raise TypeError(
                f"watch needs nothing, an optimizer, or a loss such as nn.MSELoss(), and not {criterion!r}."
            )
        if isinstance(criterion, _WatchedFunction) and criterion.watcher is self:
            return criterion
        plain = uncompiled(criterion)
        is_partial = isinstance(plain, partial) and not plain.args
        known = known_as(plain.func if is_partial else plain)
        if known is not None and (known.name == FUSED or not (is_partial or isinstance(plain, nn.Module))):
            self.names.add(known.name)
            if known.name == FUSED:
                return criterion
        reader = known or OwnCriterion(plain, self.recorder.hints)
        if not isinstance(criterion, nn.Module):
            return cast(
                Watched, _WatchedFunction(criterion, self, reader, plain.keywords if is_partial else {})
            )
        if not any(hook.module is criterion for hook in self._hooks):
            self._hooks.append(PrivateHook(criterion, _CriterionHook(self, reader, in_compiled_code)))
        return criterion

    def close(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()
        if self in _watchers:
            _watchers.remove(self)
            for function, _ in () if _watchers else _spied_functions():
                spies.stop_spying(function)

    def observe(
        self, reader: KnownLoss | OwnCriterion, args: tuple, kwargs: dict, result: Any
    ) -> OpenBatch | None:
        """Gives the batch that the call became a term of."""
        recorder = self.recorder
        targets = args[1] if len(args) > 1 else kwargs.get("target")
        if (batch := recorder.owner_of(targets)) is None or is_replaying() or len(batch.terms) == _MOST_TERMS:
            return None
        if type(result) is not Tensor and (is_being_traced() or isinstance(result, torch.fx.Proxy)):
            return None
        if recorder.is_captured(result):
            return None
        if not torch.is_grad_enabled() and batch.lap.phase in recorder.back_propagated:
            return None  # an evaluation in the middle of a training step
        _calls.depth += 1
        try:
            if isinstance(reader, KnownLoss):
                term = reader.term(args, kwargs, result, recorder.planner, recorder.hints, batch.size)
            else:
                sums = _calls.reductions == {"sum"}
                term = reader.term(args, kwargs, result, recorder.planner, recorder.hints, batch.size, sums)
        except Exception as error:  # the criterion is the user's code, and has already worked for them
            batch.problem = batch.problem or as_reason(error)
            return None
        finally:
            _calls.depth -= 1
        if term.node is not None and batch.terms and batch.terms[-1].node is None:
            batch.terms.clear()  # those were evaluations too
        if term.plan.rows and (term.node is not None or not batch.terms or batch.terms[-1].node is None):
            term.is_in_order = batch.is_checked and any(each is targets for each in tensors_in(batch.content))
            batch.terms.append(term)
            self._latest = id(result), term
            return batch
        return None

    def _observe_watched(self, reader: Any, module: Any, args: tuple, kwargs: dict, result: Any) -> None:
        if _calls.depth:
            return
        if (batch := self.recorder.tracked()) is not None:
            is_seen = self.names and batch.terms and self._latest == (id(result), batch.terms[-1])
            if not is_seen and module is not None and isinstance(reader, KnownLoss):
                kwargs = reader.settings_of(uncompiled(module)) | kwargs
            if batch := batch if is_seen else self.observe(reader, args, kwargs, result):
                batch.terms[-1].is_watched = True
        _calls.reductions.clear()


def _spied_functions() -> list[tuple[Any, spies.Around]]:
    spied: list[tuple[Any, Any]] = [(loss.function, partial(_around_loss, loss)) for loss in KNOWN.values()]
    return [pair for pair in [*spied, (_BACKWARD, _around_backward)] if spies.can_be_spied_on(pair[0])]


def _around_loss(loss: KnownLoss, args: tuple, kwargs: dict[str, Any]) -> Any:
    calls = _calls
    is_fused, seen = loss.name == FUSED, calls.seen
    calls.fused += is_fused
    calls.depth += not is_fused
    try:
        result = loss.plain(*args, **kwargs)
    finally:
        calls.fused -= is_fused
        calls.depth -= not is_fused
    calls.seen += 1
    calls.reductions.add(kwargs.get("reduction", "mean"))
    if not calls.depth and not (is_fused and calls.seen > seen + 1):
        for watcher in _watchers:
            if loss.name in watcher.names or (calls.fused and FUSED in watcher.names):
                watcher.observe(loss, args, kwargs, result)
    return result


def _around_backward(args: tuple, kwargs: dict[str, Any]) -> None:
    begun = []
    for watcher in () if is_replaying() else _watchers:
        if (batch := watcher.recorder.tracked()) is None:
            watcher.missed_backward = True
        else:
            begun.append((batch, begin_backward(watcher.recorder, batch, args, kwargs, sys._getframe(1))))
    _plain_backward(*args, **kwargs)
    for batch, backwards in begun:  # only now, since one that fails may be tried again
        batch.backwards += backwards


class _CriterionHook:
    def __init__(self, watcher: Watcher, reader: KnownLoss | OwnCriterion, in_compiled_code: bool) -> None:
        self._watcher, self._reader, self._in_compiled_code = watcher, reader, in_compiled_code

    def __call__(self, module: nn.Module, args: tuple, kwargs: dict[str, Any], result: Any) -> None:
        if self._in_compiled_code or not torch.compiler.is_compiling():
            self._watcher.observe_watched(self._reader, module, args, kwargs, result)


class _WatchedFunction:
    def __init__(self, function: Callable[..., Any], watcher: Watcher, reader: Any, keywords: dict) -> None:
        update_wrapper(self, function, updated=())
        self._function, self.watcher, self._reader, self._keywords = function, watcher, reader, keywords

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _calls.reductions = set()  # the compiler of torch 2.3 fails on `clear`
        _calls.depth += 1
        try:
            result = self._function(*args, **kwargs)
        finally:
            _calls.depth -= 1
        kwargs = self._keywords | kwargs if isinstance(self._reader, KnownLoss) else kwargs
        self.watcher.observe_watched(self._reader, None, args, kwargs, result)
        return result

    def __reduce__(self) -> tuple:
        """Pickles and copies as the plain function."""
        return operator.getitem, ([self._function], 0)
