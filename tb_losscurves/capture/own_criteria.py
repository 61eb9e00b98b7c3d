"""Criteria that are not torch.nn's own: a per-sample loss where they offer one, and otherwise their number."""

import copy
import inspect
import re
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tb_losscurves.accumulate.shapes import Batch, Hints
from tb_losscurves.accumulate.terms import Planner, Term
from tb_losscurves.capture.graph import read_graph
from tb_losscurves.capture.known_losses import is_sharded, own_copy_of_total, term_of
from tb_losscurves.capture.randomness import generators_restored


class OwnCriterion:
    def __init__(self, criterion: Callable[..., Any], told: Hints) -> None:
        self._criterion, self._sums = criterion, False
        is_module = isinstance(criterion, nn.Module)
        spelled = getattr(criterion, "__name__", type(criterion).__name__)
        self.name = (
            re.sub(r"(?<=[a-z])(?=[A-Z])", "_", spelled).lower() if spelled.isidentifier() else "criterion"
        )
        # A criterion with parameters, as in metric learning, is given features and not predictions.
        learns = isinstance(criterion, nn.Module) and any(True for _ in criterion.parameters())
        self._predicts = told.task is not None or not learns
        try:
            signature = inspect.signature(criterion.forward if is_module else criterion)  # type: ignore[attr-defined]
            parameters = list(signature.parameters.values())
        except (TypeError, ValueError):  # built-in and scripted callables may have none
            parameters = []
        self._names = [parameter.name for parameter in parameters]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def term(
        self, args: tuple, kwargs: dict, result: Any, planner: Planner, hints: Hints, samples: Any, sums: bool
    ) -> Term:
        """`sums`: every torch.nn loss that it called summed over the batch."""
        if not isinstance(result, Tensor):
            raise TypeError(f"the criterion returned a {type(result).__name__}, not a tensor")
        held = {
            n: getattr(self._criterion, n)
            for n in ("reduction", "ignore_index")
            if hasattr(self._criterion, n)
        }
        given = held | self._defaults | dict(zip(self._names, args, strict=False)) | kwargs
        inputs = [*args, *(kwargs[name] for name in self._names if name in kwargs), None, None]
        if isinstance(given.get("ignore_index"), int):
            hints = hints._replace(ignore_index=given["ignore_index"])
        if result.grad_fn is not None and not result.ndim:  # training shows what validation cannot
            reading = read_graph(result, {})
            self._sums = reading.is_summed and not reading.divisors
        sums = given.get("reduction") == "sum" or self._sums or (sums and result.grad_fn is None)
        with torch.no_grad():
            term = term_of(
                self.name,
                self._batch(args, kwargs, inputs, result, hints, samples, sums),
                hints,
                planner,
                samples,
            )
        term.node, term.elements = result.grad_fn, result.numel()
        term.reduction = "none" if result.ndim else "sum" if sums else "mean"
        return term

    def _batch(
        self, args: tuple, kwargs: dict, inputs: list, result: Tensor, hints: Hints, samples: Any, sums: bool
    ) -> Batch:
        outputs, targets = (each if isinstance(each, Tensor) and each.ndim else None for each in inputs[:2])
        if not self._predicts or is_sharded(result) or targets is None:
            outputs = targets = None
        losses = result if result.ndim or is_sharded(result) else self._unreduced(args, kwargs)
        if losses is not None and losses.ndim:
            is_mean = not result.ndim and not sums
            return Batch(
                losses,
                outputs,
                targets,
                _implied_weights(losses, result, targets, hints) if is_mean else None,
            )
        if outputs is not None and targets is not None and len(outputs) != len(targets):
            outputs = targets = None
        total = own_copy_of_total(result)
        if not sums:
            return Batch(total, outputs, targets)
        rows = len(targets) if targets is not None else samples or len(next(filter(torch.is_tensor, inputs)))
        return Batch(total / rows, outputs, targets, total.new_ones(rows))

    def _unreduced(self, args: tuple, kwargs: dict[str, Any]) -> Tensor | None:
        """The same call with reduction="none", if the criterion has such a setting."""
        if "reduction" in self._names:
            position = self._names.index("reduction")
            if position < len(args):
                args = (*args[:position], "none", *args[position + 1 :])
            else:
                kwargs = kwargs | {"reduction": "none"}
        elif not isinstance(getattr(self._criterion, "reduction", None), str):
            return None
        return _call_again(self._criterion, args, kwargs)


def _call_again(criterion: Any, args: tuple, kwargs: dict[str, Any]) -> Tensor | None:
    """Run someone's own criterion a second time, leaving no trace in its state or in any generator."""
    if isinstance(criterion, nn.Module) and any(
        True for child in criterion.children() for _ in child.buffers()
    ):
        return None
    twin = copy.copy(criterion)
    if twin is not criterion and hasattr(twin, "__dict__"):
        vars(twin).update({name: _copy_of_state(value) for name, value in vars(twin).items()})
    if isinstance(getattr(criterion, "reduction", None), str):
        twin.reduction = "none"
    with generators_restored(criterion):
        losses = (twin.forward if isinstance(twin, nn.Module) else twin)(*args, **kwargs)
    return losses if isinstance(losses, Tensor) else None


def _copy_of_state(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value if isinstance(value, nn.Parameter) else value.clone()
    if not isinstance(value, list | dict | set | deque | np.ndarray):
        return value
    twin: Any = copy.copy(value)
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            twin[key] = _copy_of_state(item)
    return twin


def _implied_weights(losses: Tensor, mean: Tensor, targets: Tensor | None, hints: Hints) -> Tensor:
    """An unknown criterion's mean may divide by anything. Its own result shows by what."""
    counted = torch.ones_like(losses, dtype=torch.float32)
    if targets is not None and targets.shape == losses.shape and not targets.is_floating_point():
        counted = counted * (targets != hints.ignored)
    scale = losses.sum(dtype=torch.float32) / (mean.float() * counted.sum())
    is_plain = ((scale - 1).abs() <= 16 * torch.finfo(mean.dtype).eps) | ~scale.isfinite() | (scale <= 0)
    return counted * torch.where(is_plain, 1, scale)
