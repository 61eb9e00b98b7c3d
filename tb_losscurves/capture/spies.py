"""Seeing every call of a Python function of torch's, under whichever name the script holds it.

The function's code is swapped, and the function stays the same object. Replacing the name in its module would
miss `from ... import`, break the pickling of models that hold the function, and show in compiled graphs.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

Around = Callable[[tuple, dict[str, Any]], Any]


def _spy(*args: Any, _plain: Any, _around: Around, **kwargs: Any) -> Any:
    # This runs with the globals of torch's own module, which imports torch too.
    if torch.compiler.is_compiling():
        return _plain(*args, **kwargs)
    return _around(args, kwargs)


def unwatched(function: Any) -> Any:
    """A twin that is never spied on."""
    if not isinstance(function, FunctionType):
        return function
    if function.__code__.co_code == _spy.__code__.co_code:
        return vars(function)["__wrapped__"]
    twin = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__, twin.__annotations__ = function.__kwdefaults__, function.__annotations__
    twin.__doc__ = function.__doc__
    return twin


def can_be_spied_on(function: Any) -> bool:
    return (
        isinstance(function, FunctionType)
        and function.__closure__ is None
        and function.__globals__.get("torch") is torch
    )


def start_spying(function: Any, around: Around) -> None:
    """`around` is given each call's arguments, and has to make the call itself, through `unwatched`."""
    plain = function.__wrapped__ = unwatched(function)  # for inspect, and so for TorchScript
    function.__kwdefaults__ = (plain.__kwdefaults__ or {}) | {
        "_plain": plain,
        "_around": torch.compiler.disable(around),
    }
    # Under torch's own file name, the compiler leaves the frame alone as it would the real one.
    function.__code__ = _spy.__code__.replace(co_name=plain.__name__, co_filename=plain.__code__.co_filename)


def stop_spying(function: Any) -> None:
    plain = unwatched(function)
    function.__code__, function.__kwdefaults__ = plain.__code__, plain.__kwdefaults__
    vars(function).pop("__wrapped__", None)
