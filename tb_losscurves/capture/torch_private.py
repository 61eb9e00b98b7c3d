"""Every use of a name that torch does not promise to keep. If one goes missing, its function does without."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

_MISSING = (AttributeError, RuntimeError)
_OVERRIDES = ("__reduce_ex__", "values")


def _or_else(fallback: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def guarded(*args: Any) -> Any:
            try:
                return function(*args)
            except _MISSING:
                return fallback

        return guarded

    return decorate


def is_replaying() -> bool:
    """Whether code runs again in a checkpoint's backward pass, or under a transform such as `vmap`."""
    try:  # spelled out, since it runs for every loss
        return torch._C._current_graph_task_id() != -1 or torch._C._are_functorch_transforms_active()
    except _MISSING:
        return False


@_or_else(False)
def is_being_traced() -> bool:
    """Whether the compiler is running code on tensors that have no values."""
    return torch._guards.TracingContext.try_get() is not None


def saved(node: Any, name: str) -> Any:
    """A setting that an autograd node keeps under a name, or None."""
    return getattr(node, "_saved_" + name, None)


@_or_else(None)
def saved_tensor(node: Any, name: str) -> Tensor | None:
    """One that is behind a checkpoint is not recomputed."""
    if getattr(getattr(node, "_raw_saved_" + name, None), "unpack_hook", None) is not None:
        return None
    return saved(node, name)


@_or_else(None)
def saved_log_softmax(node: Any, logits: Tensor) -> Tensor | None:
    """What a cross-entropy has kept for the backward pass, where reading it has no effect."""
    for _ in range(5):  # smoothing and reshaping put a few nodes before it
        if type(node).__name__ in ("NllLossBackward0", "NllLoss2DBackward0"):
            slot = node._raw_saved_self
            if slot.unpack_hook is not None or (kept := slot.data) is None:
                return None
            return kept.detach() if logits.ndim == 2 else kept.detach().view(logits.shape)
        node = node.next_functions[0][0] if node is not None and node.next_functions else None
    return None


@_or_else(None)
def gradient_norms(gradients: list[Tensor]) -> list[Tensor] | None:
    return list(torch._foreach_norm(gradients))


def is_flattened_shard(parameter: Tensor) -> bool:
    """FSDP gives each rank a plain tensor that holds a part of several parameters."""
    return hasattr(parameter, "_is_flat_param") or hasattr(parameter, "_fsdp_flattened")


def uncompiled(module: Any) -> Any:
    return getattr(module, "_orig_mod", module)


@_or_else(None)
def restart_workers_with(loader: Any) -> Any:
    """Give persistent workers the loader's present sampler. Returns their collate function, if they exist."""
    if (iterator := loader._iterator) is None:
        return None
    iterator._index_sampler = loader._index_sampler
    return iterator._collate_fn


@_or_else(None)
def batches_with_workers(iterator: Any) -> int | None:
    return iterator._send_idx - iterator._rcvd_idx


@_or_else(None)
def job_store() -> Any:
    return dist.distributed_c10d._get_default_store()


@_or_else({})
def collectives() -> dict[str, int]:
    """How many each of this rank's process groups has been given."""
    groups: list[tuple[Any, str]] = list(dist.distributed_c10d._world.pg_names.items())
    return {name: group._get_sequence_number_for_group() for group, name in groups}


@_or_else([])
def _hook_tables(module: nn.Module) -> list[Any]:
    return [module._forward_hooks, module._forward_hooks_with_kwargs]


class PrivateHook:
    """A forward hook that stays out of its module's copies, pickles and TorchScript.

    torch keeps hooks in plain OrderedDicts. Their methods are overridden in place, since the handles of the
    user's own hooks point to those very dicts.
    """

    def __init__(self, module: nn.Module, hook: Callable[..., None]) -> None:
        self.module = module
        self._handle = module.register_forward_hook(hook, with_kwargs=True)
        self._tables = _hook_tables(module)
        for table in self._tables:
            hidden = vars(table).setdefault("hidden", set())
            hidden.add(self._handle.id)
            # Pickle and copy ask for the first, and TorchScript for the second. A call uses `items`.
            table.__reduce_ex__ = partial(_reduce_without, table, hidden)
            table.values = partial(_values_without, table, hidden)

    def remove(self) -> None:
        self._handle.remove()
        for table in self._tables:
            table.hidden.discard(self._handle.id)
            for name in () if table.hidden else ("hidden", *_OVERRIDES):
                delattr(table, name)


def _values_without(table: OrderedDict, hidden: set[int]) -> list[Any]:
    return [value for key, value in table.items() if key not in hidden]


def _reduce_without(table: OrderedDict, hidden: set[int], protocol: int) -> tuple:
    return OrderedDict, (), None, None, (item for item in table.items() if item[0] not in hidden)
