"""A forward hook that stays out of its module's copies, pickles and TorchScript."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

_OVERRIDES = ("__reduce_ex__", "values")


class PrivateHook:
    """torch keeps hooks in plain OrderedDicts. Their methods are overridden in place, since the handles of the
    user's own hooks point to those very dicts.
    """

    def __init__(self, module: nn.Module, hook: Callable[..., None]) -> None:
        self.module = module
        self._handle = module.register_forward_hook(hook, with_kwargs=True)
        self._tables: list[Any] = [module._forward_hooks, module._forward_hooks_with_kwargs]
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
