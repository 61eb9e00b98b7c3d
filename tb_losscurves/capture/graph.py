"""Reading a loss from its autograd graph as a weighted sum of terms."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from torch import Tensor, nn

from tb_losscurves.accumulate.arrays import Number, as_number
from tb_losscurves.accumulate.terms import Term
from tb_losscurves.capture.known_losses import own_copy_of_total
from tb_losscurves.capture.torch_private import saved, saved_tensor

_MOST_NODES = 4096
_SUM_REDUCTION = 2  # as the nodes of torch.nn's losses number it
_RESHAPES = {"View", "UnsafeView", "Reshape", "Squeeze", "Unsqueeze", "Clone", "ToCopy", "Alias"}


class Way(NamedTuple):
    """What lies between the loss and a node."""

    sums_over_batch: bool | None = None  # the first reduction or division decides
    passes_a_sum: bool = False
    is_reduced: bool = False


# A node adds its weight times the mean of its output to the loss. A constant's node is None.
Branch = tuple[Any, Number, Way]
_DIRECT = Way()


@dataclass(slots=True)
class Reading:
    value: Number  # without loss scaling
    divisors: list[float] = field(default_factory=list)  # outer constants; one may be for accumulation
    reciprocals: list[float] = field(default_factory=list)  # the same, where they are written as multipliers
    weights: dict[Term, Number] = field(default_factory=dict)
    summed: set[Term] = field(default_factory=set)  # unreduced terms that the loop sums
    has_rest: bool = False  # something that is not a term has a gradient
    has_constant: bool = False
    is_summed: bool = True  # over the batch, but for the outer divisors

    @property
    def is_lone_term(self) -> bool:
        return len(self.weights) == 1 and not self.has_rest and not self.has_constant


def read_graph(loss: Tensor, terms: Mapping[Any, Term], drops_scaling: bool = False) -> Reading:
    """`terms` are by their nodes. Nothing here waits for a device."""
    reading = Reading(as_number(own_copy_of_total(loss)))
    waiting, visits = [_below_outer_factors(loss.grad_fn, terms, reading, drops_scaling)], 0
    while waiting:
        (node, weight, way), visits = waiting.pop(), visits + 1
        if node is None:
            reading.has_constant = True
            continue
        if (term := terms.get(node)) is not None:
            reading.weights[term] = reading.weights[term] + weight if term in reading.weights else weight
            if way.passes_a_sum:
                reading.summed.add(term)
            sums = term.reduction == "sum"
        else:
            may_hold_terms = not way.is_reduced or any(term.reduction == "none" for term in terms.values())
            if may_hold_terms and visits < _MOST_NODES and (inputs := _linear_inputs(node, weight, way)):
                waiting += inputs
                continue
            reading.has_rest, sums = True, saved(node, "reduction") == _SUM_REDUCTION
        reading.is_summed &= sums if way.sums_over_batch is None else way.sums_over_batch
    return reading


def _below_outer_factors(
    node: Any, terms: Mapping[Any, Term], reading: Reading, drops_scaling: bool
) -> Branch:
    """A multiplier above 1, or one that is a tensor as GradScaler's is, only scales the gradients."""
    weight, way = 1.0, _DIRECT
    while node not in terms:
        if (kind := _kind(node)) in _RESHAPES:
            node = node.next_functions[0][0]
            continue
        if (found := _constant_factor(node, kind)) is None:
            break
        node, number, is_plain = found
        if kind == "Div":
            weight = weight / number
            if isinstance(number, Tensor):
                way = Way(sums_over_batch=False)
            else:
                reading.divisors.append(number)
        elif drops_scaling and (isinstance(number, Tensor) or number > (1 if is_plain else 0)):
            reading.value = reading.value / number
        else:
            weight = weight * number
            if is_plain and 0 < number < 0.5 and (1 / number).is_integer():
                reading.reciprocals.append(1 / number)
    return node, weight, way


def _kind(node: Any) -> str:
    return type(node).__name__.partition("Backward")[0]


def _constant_factor(node: Any, kind: str) -> tuple[Any, Number, bool] | None:
    """A product's or quotient's other input, its constant, and whether that was one of Python's numbers."""
    if kind not in ("Mul", "Div") or len(inputs := node.next_functions) != 2:
        return None
    (left, _), (right, _) = inputs
    if (left is None) == (right is None) or (left is None and kind == "Div"):
        return None
    constant = saved_tensor(node, "self" if left is None else "other")
    if constant is None or constant.numel() != 1:
        return None
    number = as_number(own_copy_of_total(constant))
    if kind == "Div" and not isinstance(number, Tensor) and number == 0:
        return None
    return left or right, number, constant.is_cpu and constant.dtype.itemsize == 8


def _linear_inputs(node: Any, weight: Number, way: Way) -> list[Branch]:
    """Nothing, if the node is not a weighted sum of its inputs."""
    kind, inputs = _kind(node), node.next_functions
    if kind in ("Add", "Sub", "Rsub") and (alpha := saved(node, "alpha")) is not None:
        first, second = inputs[0][0], inputs[1][0] if len(inputs) > 1 else None
        first, second = (second, first) if kind == "Rsub" else (first, second)
        return [(first, weight, way), (second, weight * (alpha if kind == "Add" else -alpha), way)]
    if found := _constant_factor(node, kind):
        child, number, _ = found
        if kind == "Mul":
            return [(child, weight * number, way)]
        return [(child, weight / number, way._replace(sums_over_batch=bool(way.sums_over_batch)))]
    if kind in _RESHAPES or kind == "Neg":
        return [(inputs[0][0], -weight if kind == "Neg" else weight, way)]
    if kind == "Stack":
        return [(child, weight / len(inputs), way) for child, _ in inputs]
    if kind in ("Sum", "Mean") and (sizes := saved(node, "self_sym_sizes")) is not None:
        return [_reduced_input(node, kind == "Sum", sizes, weight, way)]
    return []


def _reduced_input(node: Any, sums: bool, sizes: tuple[int, ...], weight: Number, way: Way) -> Branch:
    child = node.next_functions[0][0]
    if not sizes:
        return child, weight, way
    # torch gives a negative dimension as an unsigned number.
    dims = [(dim - (dim >> 63 << 64)) % len(sizes) for dim in saved(node, "dim") or range(len(sizes))]
    weight = weight * prod(sizes[dim] for dim in dims) if sums else weight
    if len(sizes) == 1 and _kind(child) == "Stack":  # a stack of terms is no batch
        return child, weight, way
    decides = way.sums_over_batch is None and 0 in dims
    return child, weight, Way(sums if decides else way.sums_over_batch, way.passes_a_sum or sums, True)


def nearest_parameter(node: Any) -> Tensor | None:
    waiting = deque([node])
    for _ in range(_MOST_NODES):
        if not waiting:
            break
        if isinstance(leaf := getattr(node := waiting.popleft(), "variable", None), nn.Parameter):
            return leaf
        waiting.extend(child for child, _ in node.next_functions if child is not None)
    return None
