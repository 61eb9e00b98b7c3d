"""Optimizers' steps: which losses they used, and a watched one's count, learning rate and gradient norm."""

import sys
import time
from collections import deque
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from tb_losscurves.accumulate.arrays import Number, as_number
from tb_losscurves.capture import torch_private
from tb_losscurves.capture.known_losses import is_sharded
from tb_losscurves.capture.recorder import Recorder
from tb_losscurves.format.tags import GRAD_NORM, LEARNING_RATE

_MOST_GROUPS = 8
_FREE_SECONDS, _SHARE_OF_TIME = 0.1, 0.003  # what gradient norms may take


class Optimizers:
    """The hooks are torch's global ones, so nothing of the logger's ends up in an optimizer's pickle."""

    def __init__(self, recorder: Recorder, takes_values: bool) -> None:
        self.values: deque[tuple[str, int, Number]] = deque()  # a curve's name, a step, and its value
        self.takes_values = takes_values  # only the rank that writes does
        self._recorder = recorder
        self._watched: list[Optimizer] = []
        self._names: WeakKeyDictionary[Optimizer, str] = WeakKeyDictionary()
        self._updates, self._norm = 0, None
        self._began, self._spent = time.perf_counter(), 0.0
        self._handles = [
            register_optimizer_step_pre_hook(torch.compiler.disable(self._before_step)),
            register_optimizer_step_post_hook(torch.compiler.disable(self._after_step)),
        ]

    def watch(self, optimizer: Any, name: str | None) -> None:
        """A later optimizer for the same parameters, as in a second stage, takes the place of the earlier."""
        while isinstance(
            inner := getattr(optimizer, "optimizer", getattr(optimizer, "base_optimizer", None)), Optimizer
        ):
            optimizer = inner
        if name is not None:
            self._names[optimizer] = name
        own = set(map(id, _parameters(optimizer)))
        alike = [each for each in self._watched if not own.isdisjoint(map(id, _parameters(each)))]
        place = self._watched.index(alike[0]) if alike else len(self._watched)
        self._watched[place : place + 1] = [optimizer]
        self._recorder.clock.follows_optimizer = True

    def close(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def _before_step(self, optimizer: Optimizer, args: tuple, kwargs: dict[str, Any]) -> None:
        """Some optimizers change the gradients in place. With a closure, they do not exist yet."""
        if optimizer in self._watched and not _has_closure(args, kwargs):
            self._norm = self._gradient_norm(optimizer)

    def _after_step(self, optimizer: Optimizer, args: tuple, kwargs: dict[str, Any]) -> None:
        recorder = self._recorder
        recorder.clock.close_window()
        if (
            (batch := recorder.tracked()) is not None
            and batch.backwards
            and batch.backwards[-1].update is None
        ):
            self._updates += 1
            name = self._name(optimizer)
            for backward in batch.backwards:
                if backward.update is None:
                    backward.update, backward.optimizer = self._updates, name
            recorder.names_optimizers |= batch.backwards[0].optimizer != name
        if optimizer not in self._watched:
            return
        is_first = optimizer is self._watched[0]
        recorder.clock.step += is_first
        norm, self._norm = self._gradient_norm(optimizer) if _has_closure(args, kwargs) else self._norm, None
        if self.takes_values:
            suffix, step = "" if is_first else f".{self._name(optimizer)}", recorder.clock.step
            for place, group in enumerate(optimizer.param_groups[:_MOST_GROUPS]):
                if (rate := group.get("lr")) is not None:
                    rate = as_number(rate) if isinstance(rate, Tensor) else rate
                    self.values.append((LEARNING_RATE + suffix + f".group{place}" * bool(place), step, rate))
            if norm is not None:
                self.values.append((GRAD_NORM + suffix, step, norm))
            if batch is None:
                recorder.tick_if_due()

    def _name(self, optimizer: Optimizer) -> str:
        if optimizer not in self._names:
            name = _name_in_script(optimizer, sys._getframe()) or "optimizer"
            self._names[optimizer] = (
                f"{name}_{len(self._names) + 1}" if name in self._names.values() else name
            )
        return self._names[optimizer]

    def _gradient_norm(self, optimizer: Optimizer) -> Number:
        start = time.perf_counter()
        if not self.takes_values or self._spent > _FREE_SECONDS + _SHARE_OF_TIME * (start - self._began):
            return None
        try:
            if self._recorder.is_captured(optimizer.param_groups[0]["params"][0]):
                return None
            return _gradient_norm(optimizer)
        except RuntimeError:  # such as a layout or a device that has no norm
            return None
        finally:
            self._spent += time.perf_counter() - start


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _has_closure(args: tuple, kwargs: dict[str, Any]) -> bool:
    return callable(args[1] if len(args) > 1 else kwargs.get("closure"))


def _gradient_norm(optimizer: Optimizer) -> Number:
    """None for sharded gradients, whose norm would take a collective."""
    parameters = _parameters(optimizer)
    gradients = [gradient for parameter in parameters if (gradient := parameter.grad) is not None]
    if not gradients or is_sharded(gradients[0]) or torch_private.is_flattened_shard(parameters[0]):
        return None
    with torch.no_grad():
        gradients = [each.coalesce().values() if each.is_sparse else each for each in gradients]
        norms = torch_private.gradient_norms(gradients) or list(map(torch.linalg.vector_norm, gradients))
        if len({each.device for each in norms}) > 1:
            norms = [each.to(norms[0].device) for each in norms]
        norm = torch.linalg.vector_norm(torch.stack(norms).float())
        # GradScaler leaves the unscaling to a fused optimizer.
        scale = getattr(optimizer, "grad_scale", None)
        return as_number(norm if scale is None else norm / scale.to(norm.device))


def _name_in_script(optimizer: Optimizer, frame: FrameType | None) -> str | None:
    """The variable or attribute that holds it, in the innermost of the script's frames that has one."""
    while frame is not None:
        if not frame.f_globals.get("__name__", "").startswith(("torch.", "tb_losscurves.")):
            attributes = getattr(frame.f_locals.get("self"), "__dict__", {})
            for scope in (frame.f_locals, attributes, frame.f_globals):
                if name := next((name for name, value in scope.items() if value is optimizer), None):
                    return name
        frame = frame.f_back
    return None
