"""One vocabulary for NumPy arrays and device tensors, so that each reduction is written once.

CPU tensors become NumPy views, which are several times cheaper to work on and wake no thread pool.
Nothing here but `to_host` waits for a device.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Any  # np.ndarray or Tensor
Number = Any  # a float, or a tensor without dimensions on an accelerator
_NUMPY_TYPES = {
    torch.float32,
    torch.float64,
    torch.int64,
    torch.int32,
    torch.int16,
    torch.int8,
    torch.uint8,
    torch.bool,
}
_NARROW_FLOAT_LIMIT = 1 << 22  # a larger bfloat16 tensor is not worth a float32 copy


def as_array(value: Any, name: str) -> Array:
    """`value` without its graph. The result may share memory with it."""
    if type(value) is Tensor and value.is_cpu:
        if value.dtype in _NUMPY_TYPES:
            return value.numpy(force=True)
        if value.is_floating_point() and value.numel() <= _NARROW_FLOAT_LIMIT:
            return value.detach().float().numpy()
    if isinstance(value, Tensor):
        value = value.detach()
        return value.float() if value.is_floating_point() and value.dtype.itemsize == 1 else value
    if value is None:
        return None
    if isinstance(value, list | tuple) and value and all(isinstance(v, Tensor) and not v.ndim for v in value):
        return as_array(torch.stack(value), name)
    is_tensors = isinstance(value, list | tuple) and any(isinstance(item, Tensor) for item in value)
    array = np.asarray(None if is_tensors else value)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must be one tensor, array or list of numbers, not a {type(value).__name__} of other "
            "things. Pass the tensor that the loss was computed from."
        )
    return array


def as_number(value: Tensor) -> Number:
    """A copy of a tensor's one value."""
    if type(value) is Tensor and value.is_cpu:
        return value.item()
    return value.detach().reshape(()).to(torch.float32, copy=True)


def stack_numbers(numbers: Sequence[Number]) -> Array:
    like = next((number for number in numbers if isinstance(number, Tensor)), None)
    if like is None:
        return np.array(numbers, np.float64)
    return torch.stack([n if isinstance(n, Tensor) else like.new_full((), n) for n in numbers])


def copy_of(array: Array) -> Array:
    return (
        array.copy() if isinstance(array, np.ndarray) else array.clone(memory_format=torch.contiguous_format)
    )


def concatenate(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else namespace(arrays[0]).concatenate(arrays)


def on_one_device(arrays: Sequence[Array]) -> list[Array]:
    """All as tensors, beside the largest that is on an accelerator."""
    tensors = [array for array in arrays if isinstance(array, Tensor)]
    device = max(tensors, key=lambda tensor: (not tensor.is_cpu, tensor.numel())).device
    return [None if array is None else _to_device(array, device) for array in arrays]


def _to_device(array: Array, device: torch.device) -> Tensor:
    if isinstance(array, np.ndarray):
        # A copy, since the transfer may outlast the caller's buffer.
        array = torch.from_numpy(np.array(array))
        array = array.to(_widest_float(device)) if array.dtype == torch.float64 else array
    return array.to(device, non_blocking=device.type == "cuda")  # on MPS, a freed source corrupts it


def to_host(array: Array) -> Any:
    if not isinstance(array, Tensor):
        return array
    return (as_float(array) if array.is_floating_point() else array).cpu().as_subclass(Tensor).numpy()


def _widest_float(device: torch.device) -> torch.dtype:
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32


def namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray | np.generic) else torch


def is_float(array: Array) -> bool:
    return array.dtype.kind == "f" if isinstance(array, np.ndarray) else array.is_floating_point()


def is_bool(array: Array) -> bool:
    return array.dtype == (np.bool_ if isinstance(array, np.ndarray) else torch.bool)


def cast(array: Array, dtype: str, copy: bool = False) -> Array:
    if isinstance(array, np.ndarray):
        return array.astype(dtype, copy=copy)
    return array.to(getattr(torch, dtype), copy=copy)


def float_name(array: Array) -> str:
    """float64 stays. Everything else fits float32, bfloat16's range included."""
    return "float64" if array.dtype.itemsize == 8 and is_float(array) else "float32"


def as_float(array: Array, copy: bool = False) -> Array:
    return cast(array, float_name(array), copy)


def row_sums(array: Array, widest: bool = False) -> Array:
    """On a device, a sum in a wider type would first copy all of the array into that type."""
    rows = array.reshape(len(array), -1)
    if isinstance(rows, np.ndarray):  # up to twice as fast as `sum` on short rows
        return np.einsum("ij->i", rows, dtype=np.float64, casting="same_kind")
    return rows.sum(1, dtype=_widest_float(rows.device) if widest else getattr(torch, float_name(rows)))


def row_counts(flags: Array) -> Array:
    if isinstance(flags, np.ndarray) and flags.shape[1] < 256:
        return np.einsum("ij->i", flags.view(np.uint8)).astype(np.int32)
    return flags.sum(1, dtype=namespace(flags).int32)


def class_counts(classes: Array, flags: Array, count: int) -> Array:
    """How many flagged positions of each row have each class."""
    classes = classes.clip(0, count - 1)
    if isinstance(classes, Tensor):
        counts = classes.new_zeros((len(classes), count), dtype=torch.int32)
        return counts.scatter_add_(1, classes.long(), flags.int())
    places = classes + arange(len(classes), classes)[:, None] * count
    return np.bincount(places[flags], minlength=len(classes) * count).reshape(-1, count)


def pick(scores: Array, classes: Array, dim: int) -> Array:
    """Each position's score for its class. `classes` has length 1 in `dim`."""
    return (
        scores.gather(dim, classes)
        if isinstance(scores, Tensor)
        else np.take_along_axis(scores, classes, dim)
    )


def surely_all(flags: Array) -> bool:
    """False on a device, which would have to be waited for."""
    return isinstance(flags, np.ndarray) and bool(flags.all())


def argmax(scores: Array, dim: int) -> Array:
    if isinstance(scores, Tensor) or scores.strides[dim] == scores.itemsize or scores.shape[dim] > 255:
        return scores.argmax(dim)
    # Across a mask's planes NumPy would first transpose it all. This takes a quarter of the time.
    planes = np.moveaxis(scores, dim, 0)
    countdown = np.arange(len(planes) - 1, -1, -1, dtype=np.uint8).reshape(-1, *[1] * (planes.ndim - 1))
    return len(planes) - 1 - ((planes == planes.max(0)) * countdown).max(0)


def arange(count: int, like: Array) -> Array:
    if isinstance(like, np.ndarray):
        return np.arange(count, dtype=np.int64)  # on Windows, NumPy 1 would choose 32 bits
    return torch.arange(count, device=like.device)


def filled(value: float, count: int, like: Array) -> Array:
    if isinstance(like, np.ndarray):
        return np.full(count, value, np.float32)
    return like.new_full((count,), value, dtype=torch.float32)


def strongest_rivals(scores: Array, targets: Array) -> tuple[Array, Array]:
    """Each row's best class other than its target, and the target's lead over it. Overwrites a NumPy array."""
    if isinstance(scores, Tensor):
        own, (best, classes) = scores.gather(1, targets[:, None])[:, 0], scores.topk(min(2, scores.shape[1]))
        is_first = classes[:, 0] == targets
        rivals, theirs = (torch.where(is_first, each[:, -1], each[:, 0]) for each in (classes, best))
        return rivals, as_float(own) - as_float(theirs)
    flat, starts = scores.reshape(-1), arange(len(scores), scores) * scores.shape[1]
    own = flat[starts + targets]
    flat[starts + targets] = -np.inf
    rivals = scores.argmax(1)
    return rivals, as_float(own) - as_float(flat[starts + rivals])
