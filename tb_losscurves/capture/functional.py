"""Watching the losses of torch.nn.functional where they are called by name, as in `F.nll_loss(output, target)`."""

import weakref
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.nn import functional

from tb_losscurves.capture.criteria import KNOWN


def functional_losses() -> dict[str, Callable[..., Any]]:
    """As they are now, since kernel libraries put their own in their place."""
    return {name: plain_function(getattr(functional, name)) for name, _ in KNOWN.values()}


def plain_function(criterion: Any) -> Any:
    """During a tracked batch, `F.nll_loss` may be a stand-in."""
    return getattr(criterion, "stands_in_for", criterion)


class FunctionalStandIns:
    def __init__(self) -> None:
        self.in_compiled_code = False  # where a stand-in breaks the graph
        self._stand_ins: dict[str, Callable[..., Any]] = {}
        self._wrappers: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()

    def add(self, function: Callable[..., Any], call: Callable[[tuple, dict], Any], wrapper: Any) -> bool:
        """False for any other function. A script that keeps the `wrapper` calls that, and needs no stand-in."""
        name = next((name for name, loss in functional_losses().items() if loss is function), None)
        if name is None:
            return False

        @wraps(function)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() and not self.in_compiled_code:
                return function(*args, **kwargs)
            return call(args, kwargs)

        vars(stand_in)["stands_in_for"] = function
        self._stand_ins.setdefault(name, stand_in)
        self._wrappers.setdefault(name, wrapper)
        return True

    def put_in_place(self, wanted: bool) -> None:
        losses = vars(functional)
        for name, stand_in in self._stand_ins.items():
            if not wanted and losses[name] is stand_in:
                losses[name] = plain_function(stand_in)
            elif wanted and losses[name] is plain_function(stand_in) and name not in self._wrappers:
                losses[name] = stand_in
