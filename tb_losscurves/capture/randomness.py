"""Running users' code an extra time without moving any random number generator."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

_SEARCH_DEPTH = 8
_SEARCHED_ITEMS = 200  # a longer container holds data, not transforms


@contextmanager
def generators_restored(*owners: Any) -> Iterator[None]:
    """Put back the global generators, and those that `owners` or their parts hold."""
    restorers: list[Callable[[], Any]] = [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state()),
        partial(torch.set_rng_state, torch.get_rng_state()),
        *_held_generators(owners, _SEARCH_DEPTH, set()),
    ]
    for backend in (torch.cuda, torch.xpu):
        if backend.is_initialized():
            restorers.append(partial(backend.set_rng_state_all, backend.get_rng_state_all()))
    if torch.backends.mps.is_available():
        restorers.append(partial(torch.mps.set_rng_state, torch.mps.get_rng_state()))
    try:
        yield
    finally:
        for restore in restorers:
            restore()


def _held_generators(value: Any, depth: int, seen: set[int]) -> Iterator[Callable[[], Any]]:
    if isinstance(value, np.random.Generator):
        yield partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    elif isinstance(value, np.random.RandomState | torch.Generator):
        generator: Any = value
        yield partial(generator.set_state, generator.get_state())
    elif type(value) is random.Random:
        yield partial(value.setstate, value.getstate())
    elif depth and id(value) not in seen:
        seen.add(id(value))
        parts = _parts(value)
        if len(parts) <= _SEARCHED_ITEMS:
            for part in list(parts):
                yield from _held_generators(part, depth - 1, seen)


def _parts(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, FunctionType):
        enclosed = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                enclosed.append(cell.cell_contents)
        return enclosed + [value.__globals__.get(name) for name in value.__code__.co_names]
    if isinstance(value, type | ModuleType | torch.Tensor):
        return ()
    # A data set's __getitem__ may use a generator of its module's.
    return [getattr(type(value), "__getitem__", None), *getattr(value, "__dict__", {}).values()]
