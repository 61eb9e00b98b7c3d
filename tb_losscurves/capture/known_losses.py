"""The losses of torch.nn, and how to recover each sample's loss from a call that reduced them."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tb_losscurves.accumulate.shapes import Batch, Hints, ShapeError, as_batch
from tb_losscurves.accumulate.terms import Planner, Recipe, Term
from tb_losscurves.capture.cross_entropy import Settings, cross_entropy_by_position, from_log_probabilities
from tb_losscurves.capture.spies import unwatched
from tb_losscurves.capture.torch_private import saved_log_softmax

_CLASSES, _VALUES, _NO_PREDICTION = Hints("multiclass", class_dim=1), Hints("regression"), Hints("none")
_LOGITS = Hints("binary", from_logits=True)
_SHAPING = ("weight", "pos_weight", "label_smoothing", "delta", "beta", "margin", "p")
FUSED = "linear_cross_entropy"  # it calls cross_entropy, unless it works in chunks

# Each function's module, and what it says about the task.
_LOSSES = {
    "cross_entropy": ("CrossEntropyLoss", _CLASSES),
    "nll_loss": ("NLLLoss", _CLASSES),
    "multi_margin_loss": ("MultiMarginLoss", _CLASSES),
    "kl_div": ("KLDivLoss", _CLASSES._replace(class_dim=-1)),
    "binary_cross_entropy_with_logits": ("BCEWithLogitsLoss", _LOGITS),
    "binary_cross_entropy": ("BCELoss", Hints("binary", from_logits=False)),
    "soft_margin_loss": ("SoftMarginLoss", _LOGITS),
    "multilabel_soft_margin_loss": ("MultiLabelSoftMarginLoss", _LOGITS),
    "mse_loss": ("MSELoss", _VALUES),
    "l1_loss": ("L1Loss", _VALUES),
    "smooth_l1_loss": ("SmoothL1Loss", _VALUES),
    "huber_loss": ("HuberLoss", _VALUES),
    "gaussian_nll_loss": ("GaussianNLLLoss", _VALUES),
    "poisson_nll_loss": ("PoissonNLLLoss", _VALUES),
    "ctc_loss": ("CTCLoss", _NO_PREDICTION),
    "cosine_embedding_loss": ("CosineEmbeddingLoss", _NO_PREDICTION),
    "hinge_embedding_loss": ("HingeEmbeddingLoss", _NO_PREDICTION),
    "margin_ranking_loss": ("MarginRankingLoss", _NO_PREDICTION),
    "multilabel_margin_loss": ("MultiLabelMarginLoss", _NO_PREDICTION),
    "triplet_margin_loss": ("TripletMarginLoss", _NO_PREDICTION),
    FUSED: ("LinearCrossEntropyLoss", _NO_PREDICTION),
}


class KnownLoss:
    def __init__(self, name: str) -> None:
        self.name, self.function = name, getattr(functional, name)
        self.plain, self.hints = unwatched(self.function), _LOSSES[name][1]
        self.module = getattr(nn, _LOSSES[name][0])
        parameters = inspect.signature(self.plain).parameters.values()
        self._names = [parameter.name for parameter in parameters]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._settings = [name for name in self._defaults if name not in ("size_average", "reduce")]

    def settings_of(self, module: nn.Module) -> dict[str, Any]:
        """What the module passes to the function. A schedule may change it between calls."""
        return {name: getattr(module, name, self._defaults[name]) for name in self._settings}

    def arguments(self, args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
        given = self._defaults | dict(zip(self._names, args, strict=False)) | kwargs
        average, reduce = given.pop("size_average", None), given.pop("reduce", None)
        if average is not None or reduce is not None:  # the older way to choose a reduction
            given["reduction"] = "none" if reduce is False else "sum" if average is False else "mean"
        return given

    def term(
        self, args: tuple, kwargs: dict[str, Any], result: Tensor, planner: Planner, told: Hints, samples: Any
    ) -> Term:
        """A call like an earlier one keeps only copies, and its losses are worked out with its block's."""
        key = None
        if (
            len(args) > 1
            and isinstance(outputs := args[0], Tensor)
            and isinstance(targets := args[1], Tensor)
        ):
            shapes = outputs.shape, outputs.dtype, outputs.device, targets.shape, targets.dtype
            key = self, samples, shapes, args[2:], *kwargs.items()
            try:
                plan = planner.plans.get(key)
            except TypeError:  # a list of lengths
                key = plan = None
            if plan is not None:
                kept = Batch(
                    None,
                    self._kept(outputs, result),
                    (targets.detach() if targets.requires_grad else targets).clone(),
                )
                return Term(
                    self.name, plan, kept, None, result.grad_fn, plan.reduction, result.numel(), plan.setup
                )

        given = self.arguments(args, kwargs)
        recipe, hints = None if is_sharded(result) else self._recipe(given), self._hints(given, told)
        with torch.no_grad():
            if recipe is not None and self.hints is not _CLASSES and not result.ndim:
                outputs, targets = (given[name] for name in self._names[:2])
                term = planner.term(
                    self.name, as_batch(outputs, outputs, targets), hints, samples, recipe=recipe
                )
            else:
                term = term_of(self.name, self._unreduced(given, result), hints, planner, samples)
        term.node, term.elements, term.setup = result.grad_fn, result.numel(), self._setup(given)
        term.reduction = "mean" if given["reduction"] == "batchmean" else given["reduction"]
        if key is not None and term.plan.can_wait and recipe is not None and args[0].dtype is torch.float32:
            planner.remember(
                key, replace(term.plan, recipe=recipe, reduction=term.reduction, setup=term.setup)
            )
            return self.term(
                args, kwargs, result, planner, told, samples
            )  # rounded as the later ones will be
        return term

    def _setup(self, given: dict[str, Any]) -> str:
        """A tensor is only named, since its values may be on a device."""
        changed = [
            name if isinstance(value, Tensor) else f"{name}={value:g}"
            for name in _SHAPING
            if isinstance(value := given.get(name), Tensor) or value not in (None, self._defaults.get(name))
        ]
        return f"({', '.join(changed)})" if changed else ""

    def _kept(self, outputs: Tensor, result: Tensor) -> Tensor:
        if self.name != "cross_entropy":
            return outputs.detach().clone()
        kept = saved_log_softmax(result.grad_fn, outputs)
        return outputs.detach().log_softmax(1) if kept is None else kept

    def _recipe(self, given: dict[str, Any]) -> Recipe | None:
        """For a call that has only outputs, targets and plain settings."""
        settings = {name: value for name, value in given.items() if name not in self._names[:2]}
        outputs, targets = (given[name] for name in self._names[:2])
        if self.hints is _NO_PREDICTION or self.name == "kl_div":
            return None
        if any(isinstance(value, Tensor) for value in settings.values()) or not outputs.ndim:
            return None
        fits = (
            (outputs.ndim, targets.ndim) == (2, 1)
            if self.hints is _CLASSES
            else outputs.shape == targets.shape
        )
        if fits and self.name == "cross_entropy":
            chosen = Settings(None, given["ignore_index"], given["label_smoothing"])
            return partial(from_log_probabilities, settings=chosen)
        return partial(self.plain, **settings | {"reduction": "none"}) if fits else None

    def _hints(self, given: dict[str, Any], told: Hints) -> Hints:
        """A known loss's ignore_index and class dimension are facts. The user's word settles the rest."""
        own, ignored = self.hints, given.get("ignore_index")
        return told._replace(
            task=told.task or (None if own is _NO_PREDICTION else own.task),
            ignore_index=told.ignore_index if ignored is None else ignored,
            class_dim=own.class_dim or told.class_dim,
            from_logits=told.from_logits if own.from_logits is None else own.from_logits,
        )

    def _unreduced(self, given: dict[str, Any], result: Tensor) -> Batch:
        first, reduction = given[self._names[0]], given["reduction"]
        if is_sharded(result):
            return Batch(own_copy_of_total(result) / (len(first) if reduction == "sum" else 1))
        if self.name == FUSED:  # a second pass through the head would cost as much as the first
            counted = given["target"] != (-100 if given["ignore_index"] is None else given["ignore_index"])
            return Batch(result / counted.sum() if reduction == "sum" else result, None, given["target"])
        outputs, targets = (None, None) if self.hints is _NO_PREDICTION else (first, given[self._names[1]])
        weight = given.get("weight")
        by_class = self.name in ("cross_entropy", "nll_loss") and not given["target"].is_floating_point()
        if result.ndim:
            losses = result
        elif by_class and self.name == "cross_entropy" and first.ndim > 1:
            settings = Settings(weight, given["ignore_index"], given["label_smoothing"])
            losses = cross_entropy_by_position(result, first, given["target"], settings)
        else:
            losses = self.plain(**given | {"reduction": "none"})

        weights = None
        if by_class and weight is not None:
            targets = given["target"].long()
            weights = weight[targets % len(weight)] * (targets != given["ignore_index"])
            if given.get("label_smoothing"):
                # Smoothing charges a sample whose class weighs nothing, so the others carry its share.
                losses = losses + (losses * (weights == 0)).sum() * weights / weights.sum().clamp(min=1e-30)
        elif reduction == "batchmean" or (self.name == "kl_div" and reduction == "sum"):
            losses = losses.reshape(len(losses), -1).sum(1)
        elif self.name == "ctc_loss" and reduction == "mean":
            losses = losses / torch.as_tensor(given["target_lengths"]).to(
                losses.device, non_blocking=losses.is_cuda
            ).clamp(min=1)
        elif self.name in ("mse_loss", "l1_loss"):
            weights = weight
        return Batch(losses, outputs, targets, weights)


KNOWN = {name: KnownLoss(name) for name in _LOSSES if hasattr(functional, name)}
_BY_FORWARD = {loss.module.forward: loss for loss in KNOWN.values()}
_BY_FUNCTION = {id(loss.function): loss for loss in KNOWN.values()}


def known_as(criterion: Any) -> KnownLoss | None:
    if isinstance(criterion, nn.Module):
        return _BY_FORWARD.get(type(criterion).forward)
    return _BY_FUNCTION.get(id(criterion))


def term_of(name: str, given: Batch, hints: Hints, planner: Planner, samples: int | None) -> Term:
    """A hook cannot ask for other outputs, so it does without those that do not fit the targets."""
    batch = as_batch(*given)
    try:
        return planner.term(name, batch, hints, samples or (1 if _is_bare_number(batch) else None))
    except ShapeError:
        return planner.term(name, batch._replace(outputs=None), hints, samples)


def _is_bare_number(batch: Batch) -> bool:
    return not batch.losses.ndim and batch.targets is None


def is_sharded(result: Any) -> bool:
    return type(result) is not Tensor and hasattr(result, "placements")


def own_copy_of_total(result: Any) -> Tensor:
    """Almost any operation on a DTensor may wait for other ranks, so only a total that each rank has is taken."""
    if not is_sharded(result):
        return result
    if not all(placement.is_replicate() for placement in result.placements):
        raise TypeError("the loss is a DTensor of which this rank has only a part")
    return result.detach().to_local()
