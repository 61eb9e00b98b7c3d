"""Class names as data sets give them."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from tb_losscurves.accumulate.shapes import MAX_CLASSES


def as_class_names(names: Iterable[Any] | None) -> list[str] | None:
    """From a sequence, or a mapping either way round, such as `class_to_idx` or `id2label`."""
    if names is None:
        return None
    if isinstance(names, str | set | frozenset):
        raise TypeError(
            f"class_names must give the classes in order, which a {type(names).__name__} does not."
        )
    if isinstance(names, Mapping):
        by_name = all(isinstance(number, numbers.Integral) for number in names.values())
        numbered = (
            {number: name for name, number in names.items()}
            if by_name
            else {int(k): v for k, v in names.items()}
        )
        if max(numbered, default=0) >= MAX_CLASSES:
            raise ValueError(f"class_names numbers a class past the limit of {MAX_CLASSES:,}.")
        names = [numbered.get(number, number) for number in range(max(numbered, default=-1) + 1)]
    return [str(name) for name in (names.tolist() if hasattr(names, "tolist") else names)]
