"""Hyperparameters as users hold them, flattened to what the HParams tab can show. No value is an error."""

import dataclasses
import json
import math
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from itertools import islice
from typing import Any

from tb_losscurves.format.credentials import mask_all
from tb_losscurves.format.omegaconf_values import config_values, is_config

Flat = dict[str, bool | float | str]
MAX_HPARAMS, MAX_DEPTH = 10_000, 12
_MOST_VALUES = 10 * MAX_HPARAMS  # with the items of lists
_LONGEST_LIST = 1000  # a longer one is data, not a setting
_EXACT_INTEGERS = 2**53  # the tab holds numbers as float64
_LEFT_OUT = "..."

Fields = dict[Any, Callable[[], Any]]  # each is fetched by itself, since that may fail


def flatten(hparams: Any) -> Flat:
    hparams = config_values(hparams) if is_config(hparams) else hparams
    fields = _fields(hparams)
    if fields is None and not hasattr(hparams, "__dict__"):
        raise TypeError(f"hparams must be a dict, a dataclass or a namespace, not {type(hparams).__name__}.")
    plain = _Simplifier().mapping(_public_attributes(hparams) if fields is None else fields, (id(hparams),))
    flat: Flat = {}
    for name, value in islice(_leaves(plain, ""), MAX_HPARAMS):
        while name in flat:  # `a.b` beside `a: {b: ...}`
            name += "'"
        flat[name] = value
    return mask_all(flat)


def _public_attributes(value: Any) -> Fields:
    return {name: partial(vars(value).get, name) for name in vars(value) if not name.startswith("_")}


def _fields(value: Any) -> Fields | None:
    if isinstance(value, Mapping):
        return {key: partial(value.__getitem__, key) for key in islice(value, MAX_HPARAMS)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: partial(getattr, value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return _fields(value._asdict())
    return _public_attributes(value) if type(value).__name__.endswith("Namespace") else None


def _leaves(plain: dict[str, Any], prefix: str) -> Iterator[tuple[str, bool | float | str]]:
    for key, value in plain.items():
        if value and isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif isinstance(value, bool | str | float) or (
            isinstance(value, int) and abs(value) <= _EXACT_INTEGERS
        ):
            yield prefix + key, value
        else:
            yield prefix + key, "None" if value is None else json.dumps(value, ensure_ascii=False)


class _Simplifier:
    """Makes values what JSON could hold, the same in every run that has an equal one.

    `outer` holds the identities of the containers that a value lies in.
    """

    def __init__(self) -> None:
        self._values_left = _MOST_VALUES

    def mapping(self, fields: Fields, outer: tuple[int, ...]) -> dict[str, Any]:
        return {_text(key): self._attempt(fetch, outer) for key, fetch in fields.items()}

    def _attempt(self, fetch: Callable[[], Any], outer: tuple[int, ...]) -> Any:
        self._values_left -= 1
        try:
            return self._plain(fetch(), outer)
        except Exception as error:  # any object's code may run here
            return f"<unreadable: {type(error).__name__}>"

    def _plain(self, value: Any, outer: tuple[int, ...]) -> Any:
        if isinstance(value, Enum):
            return value.name
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, str | bytes | bytearray | range):
            return _text(value) if isinstance(value, str) else repr(value)
        if isinstance(value, numbers.Real):
            number = float(value)  # raises for an integer that is too long to write out
            return int(value) if isinstance(value, numbers.Integral) else number
        if isinstance(value, os.PathLike):
            return _text(os.fsdecode(value))
        if id(value) in outer or len(outer) >= MAX_DEPTH or self._values_left < 0:
            return _LEFT_OUT
        return self._composite(value, (*outer, id(value)))

    def _composite(self, value: Any, outer: tuple[int, ...]) -> Any:
        if is_config(value):
            return self._plain(config_values(value), outer)
        if not isinstance(value, type) and (fields := _fields(value)) is not None:
            return self.mapping(fields, outer)
        if isinstance(value, type) or (callable(value) and hasattr(value, "__name__")):
            return _text(value.__name__)
        if hasattr(value, "tolist"):
            shape = list(getattr(value, "shape", ()))
            if math.prod(shape) > _LONGEST_LIST or getattr(value, "is_meta", False):
                return f"{type(value).__name__} of shape {shape}"
            return self._plain(value.tolist(), outer)
        if isinstance(value, Sequence | set | frozenset):
            if len(value) > _LONGEST_LIST:
                return f"{type(value).__name__} of {len(value)} items"
            items = value if isinstance(value, Sequence) else sorted(value, key=str)
            return [self._attempt(partial(items.__getitem__, index), outer) for index in range(len(items))]
        # The default text holds a memory address, which would differ in every run.
        return type(value).__name__ if str(value) == object.__repr__(value) else _text(value)


def _text(value: Any) -> str:
    """A file name that is not UTF-8 holds lone surrogates, which protobuf refuses."""
    return str(value).encode(errors="backslashreplace").decode()
