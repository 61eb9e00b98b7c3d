"""Reading a loss from its autograd graph as a weighted sum of terms."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from torch import Tensor, nn

from tb_losscurves.accumulate.arrays import Number, as_number
from tb_losscurves.accumulate.terms import Term
from tb_losscurves.capture.known_losses import is_sharded, own_copy_of_total
from tb_losscurves.capture.torch_private import saved

_MOST_NODES = 4096
_SUM_REDUCTION = 2  # as the nodes of torch.nn's losses number it
_RESHAPES = ("View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Alias")


class Path(NamedTuple):
    """The way from the loss to a node, which adds `weight` times the mean of its output to the loss."""

    weight: Number = 1.0
    sums_over_batch: bool | None = None  # the first reduction or division on the way decides
    passes_a_sum: bool = False
    is_reduced: bool = False  # below a reduction, only an unreduced term could be found


@dataclass(slots=True)
class Reading:
    value: Number  # without loss scaling
    divisors: list[float] = field(
        default_factory=list
    )  # outer constants, one of which may be for accumulation
    reciprocals: list[float] = field(default_factory=list)  # the same, where they are written as multipliers
    paths: dict[Term, Path] = field(default_factory=dict)
    has_rest: bool = False  # something that is not a term has a gradient
    has_constant: bool = False
    is_summed: bool = True  # but for the outer divisors

    @property
    def sums_over_batch(self) -> bool:
        return self.is_summed and not self.divisors

    @property
    def is_lone_term(self) -> bool:
        return len(self.paths) == 1 and not self.has_rest and not self.has_constant


def read_graph(loss: Tensor, terms: Mapping[Any, Term], drops_scaling: bool = False) -> Reading:
    """`terms` are by their nodes. Nothing here waits for a device."""
    reading = Reading(as_number(own_copy_of_total(loss)))
    node, path = _outer_factors(loss.grad_fn, terms, reading, drops_scaling)
    enters_reductions = any(term.reduction == "none" for term in terms.values())
    waiting, visits = [(node, path)], 0
    while waiting:
        (node, path), visits = waiting.pop(), visits + 1
        if (term := terms.get(node)) is not None:
            before = reading.paths.get(term)
            reading.paths[term] = (
                path if before is None else path._replace(weight=before.weight + path.weight)
            )
            sums = term.reduction == "sum"
        else:
            is_open = visits < _MOST_NODES and (enters_reductions or not path.is_reduced)
            if inputs := list(_linear_inputs(node, path)) if is_open else []:
                reading.has_constant |= _kind(node) == "Rsub" or any(child is None for child, _ in inputs)
                waiting += [(child, way) for child, way in inputs if child is not None]
                continue
            reading.has_rest, sums = True, saved(node, "reduction") == _SUM_REDUCTION
        reading.is_summed &= sums if path.sums_over_batch is None else path.sums_over_batch
    return reading


def _outer_factors(
    node: Any, terms: Mapping[Any, Term], reading: Reading, drops_scaling: bool
) -> tuple[Any, Path]:
    """A multiplier above 1, or one that is a tensor as GradScaler's is, only scales the gradients."""
    path = Path()
    while node not in terms:
        if _kind(node) in _RESHAPES:
            node = node.next_functions[0][0]
            continue
        if (found := _constant_factor(node)) is None:
            break
        node, constant, divides = found
        number = as_number(own_copy_of_total(constant))
        is_plain = constant.is_cpu and constant.dtype.itemsize == 8  # as Python's numbers are saved
        if drops_scaling and not divides and (not is_plain or number > 1) and not _is_zero(number):
            reading.value = reading.value / number
        elif not divides:
            path = path._replace(weight=path.weight * number)
            if is_plain and 0 < number < 0.5 and (1 / number).is_integer():
                reading.reciprocals.append(1 / number)
        elif isinstance(number, Tensor):
            path = path._replace(weight=path.weight / number, sums_over_batch=False)
        else:
            path = path._replace(weight=path.weight / (number or float("nan")))
            reading.divisors.append(number)
    return node, path


def _is_zero(number: Number) -> bool:
    return not isinstance(number, Tensor) and number == 0


def _kind(node: Any) -> str:
    return type(node).__name__.partition("Backward")[0]


def _constant_factor(node: Any) -> tuple[Any, Tensor, bool] | None:
    """The other input, the constant, and whether it divides."""
    if (kind := _kind(node)) not in ("Mul", "Div") or len(node.next_functions) != 2:
        return None
    (left, _), (right, _) = node.next_functions
    if (left is None) == (right is None) or (left is None and kind == "Div"):
        return None
    constant = saved(node, "self" if left is None else "other")
    if not isinstance(constant, Tensor) or constant.numel() != 1:
        return None
    if is_sharded(constant) and not all(each.is_replicate() for each in constant.placements):  # type: ignore[attr-defined]
        return None
    return left or right, constant, kind == "Div"


def _linear_inputs(node: Any, path: Path) -> Iterator[tuple[Any, Path]]:
    """Nothing, if the node is not a weighted sum of its inputs. A constant input is None."""
    kind, weight = _kind(node), path.weight
    inputs = [child for child, _ in node.next_functions] if node is not None else []
    if kind in _RESHAPES:
        yield inputs[0], path
    elif kind == "Neg":
        yield inputs[0], path._replace(weight=-weight)
    elif kind in ("Add", "Sub", "Rsub") and (alpha := saved(node, "alpha")) is not None:
        signs = {"Add": (1, alpha), "Sub": (1, -alpha), "Rsub": (-alpha, 1)}[kind]
        yield from (
            (child, path._replace(weight=weight * sign)) for child, sign in zip(inputs, signs, strict=False)
        )
    elif kind == "Stack":
        yield from ((child, path._replace(weight=weight / len(inputs))) for child in inputs)
    elif kind in ("Sum", "Mean") and (sizes := saved(node, "self_sym_sizes")) is not None:
        dims = [(dim - (dim >> 63 << 64)) % len(sizes) for dim in saved(node, "dim") or range(len(sizes))]
        if kind == "Sum":
            path = path._replace(weight=weight * prod(sizes[dim] for dim in dims))
        if sizes and not (len(sizes) == 1 and _kind(inputs[0]) == "Stack"):  # a stack of terms is no batch
            decides = path.sums_over_batch is None and 0 in dims
            sums = kind == "Sum" if decides else path.sums_over_batch
            path = Path(path.weight, sums, path.passes_a_sum or kind == "Sum", True)
        yield inputs[0], path
    elif found := _constant_factor(node):
        child, constant, divides = found
        number = as_number(own_copy_of_total(constant))
        if not divides:
            yield child, path._replace(weight=weight * number)
        elif not _is_zero(number):
            yield child, path._replace(weight=weight / number, sums_over_batch=bool(path.sums_over_batch))


def nearest_parameter(node: Any) -> Tensor | None:
    waiting = deque([node])
    for _ in range(_MOST_NODES):
        if not waiting:
            break
        if isinstance(leaf := getattr(node := waiting.popleft(), "variable", None), nn.Parameter):
            return leaf
        waiting.extend(child for child, _ in node.next_functions if child is not None)
    return None
