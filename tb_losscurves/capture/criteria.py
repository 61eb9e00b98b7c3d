"""Per-sample losses from one call of a criterion that reduced them."""

import copy
import inspect
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tb_losscurves.accumulate.form import Batch, Hints
from tb_losscurves.capture.cross_entropy import Settings, cross_entropy_by_position
from tb_losscurves.capture.randomness import generators_restored
from tb_losscurves.capture.waiting import OPTIONS, Recipe

_CLASSES, _VALUES, _NO_PREDICTION = Hints("multiclass", class_dim=1), Hints("regression"), Hints("none")
_LOGITS = Hints("binary", from_logits=True)

# Each torch.nn loss: its functional form, and what it says about the task.
KNOWN: dict[type, tuple[str, Hints]] = {
    nn.CrossEntropyLoss: ("cross_entropy", _CLASSES),
    nn.NLLLoss: ("nll_loss", _CLASSES),
    nn.MultiMarginLoss: ("multi_margin_loss", _CLASSES),
    nn.KLDivLoss: ("kl_div", _CLASSES._replace(class_dim=-1)),
    nn.BCEWithLogitsLoss: ("binary_cross_entropy_with_logits", _LOGITS),
    nn.BCELoss: ("binary_cross_entropy", Hints("binary", from_logits=False)),
    nn.SoftMarginLoss: ("soft_margin_loss", _LOGITS),
    nn.MultiLabelSoftMarginLoss: ("multilabel_soft_margin_loss", _LOGITS),
    nn.MSELoss: ("mse_loss", _VALUES),
    nn.L1Loss: ("l1_loss", _VALUES),
    nn.SmoothL1Loss: ("smooth_l1_loss", _VALUES),
    nn.HuberLoss: ("huber_loss", _VALUES),
    nn.GaussianNLLLoss: ("gaussian_nll_loss", _VALUES),
    nn.PoissonNLLLoss: ("poisson_nll_loss", _VALUES),
    nn.CTCLoss: ("ctc_loss", _NO_PREDICTION),
    nn.CosineEmbeddingLoss: ("cosine_embedding_loss", _NO_PREDICTION),
    nn.HingeEmbeddingLoss: ("hinge_embedding_loss", _NO_PREDICTION),
    nn.MarginRankingLoss: ("margin_ranking_loss", _NO_PREDICTION),
    nn.MultiLabelMarginLoss: ("multilabel_margin_loss", _NO_PREDICTION),
    nn.TripletMarginLoss: ("triplet_margin_loss", _NO_PREDICTION),
}
_BY_FORWARD = {module.forward: known for module, known in KNOWN.items()}  # type: ignore[attr-defined]
_BY_FUNCTION = {id(getattr(functional, known[0])): known for known in KNOWN.values()}


class Criterion:
    def __init__(self, criterion: Callable[..., Any], told: Hints) -> None:
        self._criterion = criterion
        self._is_module = isinstance(criterion, nn.Module)
        function = criterion.func if isinstance(criterion, partial) else criterion
        forward = getattr(type(criterion), "forward", None)
        known = _BY_FORWARD.get(forward) if self._is_module else _BY_FUNCTION.get(id(function))
        self._name, hints = known or ("", Hints())
        # A criterion with parameters, as in metric learning, is given features and not predictions.
        learns = isinstance(criterion, nn.Module) and not known and any(True for _ in criterion.parameters())
        self._predicts = hints is not _NO_PREDICTION and (told.task is not None or not learns)
        # A known criterion's ignore_index and class dimension are facts. The user's word settles the rest.
        self._hints = Hints(
            told.task or (hints.task if self._predicts else None),
            told.ignore_index,
            hints.class_dim or told.class_dim,
            told.from_logits if hints.from_logits is None else hints.from_logits,
        )
        try:
            signature = inspect.signature(criterion.forward if self._is_module else criterion)  # type: ignore[attr-defined]
            parameters = list(signature.parameters.values())
        except (TypeError, ValueError):  # built-in and scripted callables may have none
            parameters = []
        self._names = [parameter.name for parameter in parameters]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def read(self, args: tuple, kwargs: dict[str, Any], result: Any) -> tuple[Batch, Hints]:
        """Call with gradients off."""
        if not isinstance(result, Tensor):
            raise TypeError(f"the criterion returned a {type(result).__name__}, not a tensor")
        given = self._settings() | dict(zip(self._names, args, strict=False)) | kwargs
        inputs = (
            args if len(args) > 1 else [*args, *(kwargs[n] for n in self._names if n in kwargs), None, None]
        )
        if is_sharded(result):
            return Batch(_total_of_shards(result, given.get("reduction"), inputs)), self._hints
        targets = inputs[1] if self._predicts and isinstance(inputs[1], Tensor) else None
        outputs = inputs[0] if targets is not None and isinstance(inputs[0], Tensor) else None
        hints, ignored = self._hints, given.get("ignore_index")
        if isinstance(ignored, int) and ignored != hints.ignored:
            hints = hints._replace(ignore_index=ignored)

        if self._name in ("cross_entropy", "nll_loss"):
            assert outputs is not None and targets is not None
            return self._class_losses(args, kwargs, given, result, outputs, targets, hints), hints
        losses = result if result.ndim else self._unreduced(args, kwargs)
        reduction, weights = given.get("reduction"), None
        if not losses.ndim:
            losses = result
            if reduction == "sum":
                losses = result / len(next(value for value in inputs if isinstance(value, Tensor)))
        elif reduction == "batchmean" or (self._name == "kl_div" and reduction == "sum"):
            losses = losses.reshape(len(losses), -1).sum(1)
        elif self._name == "ctc_loss" and reduction == "mean":
            lengths = torch.as_tensor(given["target_lengths"]).to(losses.device, non_blocking=True)
            losses = losses / lengths.clamp(min=1)
        elif self._name in ("mse_loss", "l1_loss") and given.get("weight") is not None:
            weights = given["weight"]
        elif not self._name and not result.ndim and reduction != "sum":
            weights = _implied_weights(losses, result, targets, hints.ignored)
        return Batch(losses, outputs, targets, weights), hints

    def recipe(self) -> Recipe | None:
        """What it takes to make this call again later, for a loss that can wait and has no weights."""
        if self._name not in OPTIONS:
            return None
        held = vars(self._criterion) if self._is_module else self._defaults
        tensors = held.get("_buffers", held)
        has_weights = tensors.get("weight") is not None or tensors.get("pos_weight") is not None
        if has_weights or held.get("_parameters"):
            return None
        return self._name, *map(held.__getitem__, OPTIONS[self._name])

    def _settings(self) -> dict[str, Any]:
        """The criterion's options as they are now: a schedule may change them between calls."""
        criterion: Any = self._criterion
        if self._name and self._is_module:
            return vars(criterion) | criterion._parameters | criterion._buffers
        held = {
            name: getattr(criterion, name)
            for name in ("reduction", "ignore_index")
            if hasattr(criterion, name)
        }
        return held | self._defaults

    def _class_losses(
        self,
        args: tuple,
        kwargs: dict,
        given: dict,
        result: Tensor,
        logits: Tensor,
        targets: Tensor,
        hints: Hints,
    ) -> Batch:
        weight, by_index = given.get("weight"), not targets.is_floating_point()
        smoothing = given.get("label_smoothing", 0.0)
        if result.ndim:
            losses = result
        elif self._name == "cross_entropy" and by_index and logits.ndim > 1:
            settings = Settings(weight, hints.ignored, smoothing)
            losses = cross_entropy_by_position(result, logits, targets, settings)
        else:
            losses = self._unreduced(args, kwargs)
        if weight is None or not by_index:
            return Batch(losses, logits, targets)
        targets = targets.long()
        weights = weight[targets % len(weight)] * (targets != hints.ignored)
        if smoothing:
            # Smoothing charges a sample whose class weighs nothing, so the others carry its share.
            losses = losses + (losses * (weights == 0)).sum() * weights / weights.sum().clamp(min=1e-30)
        return Batch(losses, logits, targets, weights)

    def _unreduced(self, args: tuple, kwargs: dict[str, Any]) -> Tensor:
        """The same call with reduction="none". A single number if the criterion has no such setting."""
        criterion: Any = self._criterion
        if "reduction" in self._names:
            position = self._names.index("reduction")
            if position < len(args):
                args = (*args[:position], "none", *args[position + 1 :])
            else:
                kwargs = kwargs | {"reduction": "none"}
        elif not isinstance(getattr(criterion, "reduction", None), str):
            return _REDUCED
        if self._name and not self._is_module:
            return criterion(*args, **kwargs)
        if self._name:
            twin = object.__new__(type(criterion))  # another thread may be calling the user's module
            vars(twin).update(vars(criterion), reduction="none")
            return twin.forward(*args, **kwargs)
        return _call_again(criterion, args, kwargs)


_REDUCED = torch.zeros(())


def is_sharded(result: Any) -> bool:
    return type(result) is not Tensor and hasattr(result, "placements")


def _total_of_shards(result: Any, reduction: Any, inputs: Any) -> Tensor:
    """Almost any operation on a DTensor may wait for other ranks, so only a total that each rank has is taken."""
    if not all(placement.is_replicate() for placement in result.placements):
        raise TypeError("the loss is a DTensor of which this rank has only a part")
    total = result.to_local()
    return total / len(inputs[0]) if reduction == "sum" else total


def _call_again(criterion: Any, args: tuple, kwargs: dict[str, Any]) -> Tensor:
    """Run someone's own criterion a second time, leaving no trace in its state or in any generator."""
    if isinstance(criterion, nn.Module) and any(
        True for child in criterion.children() for _ in child.buffers()
    ):
        return _REDUCED
    twin = copy.copy(criterion)
    if twin is not criterion and hasattr(twin, "__dict__"):
        vars(twin).update({name: _copy_of_state(value) for name, value in vars(twin).items()})
    if isinstance(getattr(criterion, "reduction", None), str):
        twin.reduction = "none"
    with generators_restored(criterion):
        losses = (twin.forward if isinstance(twin, nn.Module) else twin)(*args, **kwargs)
    return losses if isinstance(losses, Tensor) else _REDUCED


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


def _implied_weights(losses: Tensor, mean: Tensor, targets: Tensor | None, ignored: int) -> Tensor:
    """An unknown criterion's mean may divide by anything. Its own result shows by what."""
    counted = torch.ones_like(losses, dtype=torch.float32)
    if targets is not None and targets.shape == losses.shape and not targets.is_floating_point():
        counted = counted * (targets != ignored)
    scale = losses.sum(dtype=torch.float32) / (mean.float() * counted.sum())
    is_plain = ((scale - 1).abs() <= 16 * torch.finfo(mean.dtype).eps) | ~scale.isfinite() | (scale <= 0)
    return counted * torch.where(is_plain, 1, scale)
