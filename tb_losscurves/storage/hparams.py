"""Hyperparameters as users hold them, flattened to what the HParams tab can show."""

import dataclasses
import json
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

Flat = dict[str, bool | float | str]
_EXACT_INTEGERS = 2**53  # the tab holds numbers as float64


def flatten(hparams: Any) -> Flat:
    fields = _fields(hparams)
    if fields is None and not hasattr(hparams, "__dict__"):
        raise TypeError(f"hparams must be a dict, a dataclass or a namespace, not {type(hparams).__name__}.")
    flat: Flat = {}
    for name, value in _leaves(_public_attributes(hparams) if fields is None else fields, ""):
        if name in flat:
            raise ValueError(
                f"Two hyperparameters are both named {name!r} once nested keys are joined. Rename one."
            )
        flat[name] = value
    return flat


def _public_attributes(value: Any) -> dict[str, Any]:
    return {name: item for name, item in vars(value).items() if not name.startswith("_")}


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return value._asdict()
    return _public_attributes(value) if type(value).__name__.endswith("Namespace") else None


def _leaves(fields: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, bool | float | str]]:
    for key, value in fields.items():
        nested = _fields(value)
        if nested:
            yield from _leaves(nested, f"{prefix}{key}.")
            continue
        plain = _plain(value)
        if isinstance(plain, bool | str | float) or (
            isinstance(plain, int) and abs(plain) <= _EXACT_INTEGERS
        ):
            yield f"{prefix}{key}", plain
        else:
            yield f"{prefix}{key}", "None" if plain is None else json.dumps(plain, ensure_ascii=False)


def _plain(value: Any) -> Any:
    """The value as JSON could hold it, the same in every run that has an equal one."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, type) or (callable(value) and hasattr(value, "__name__")):
        return value.__name__
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if (fields := _fields(value)) is not None:
        return {str(key): _plain(item) for key, item in fields.items()}
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, Sequence):
        return [_plain(item) for item in value]
    # The default text holds a memory address, which would differ in every run.
    return type(value).__name__ if str(value) == object.__repr__(value) else str(value)
