"""From NumPy's values to JSON's, which has no NaN, no infinity and no 64-bit integer."""

import base64
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

Answer = dict[str, Any]


def as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def map_floats(value: Any, convert: Callable[[float], Any]) -> Any:
    """The value in JSON's own types, with each float in it converted."""
    if type(value) in (str, int, float):
        return convert(value) if isinstance(value, float) else value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): map_floats(item, convert) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_floats(item, convert) for item in value]
    return value


def plain(value: Any) -> Any:
    """A value to read. NaN and infinity become text, and floats keep the seven digits that a float32 has."""
    return map_floats(value, _readable)


def _readable(number: float) -> float | str:
    return float(f"{number:.7g}") if math.isfinite(number) else "NaN" if math.isnan(number) else str(number)


def as_address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def drawable(values: np.ndarray) -> list[float | None]:
    """Values to draw. A null leaves a gap."""
    return [float(f"{value:.7g}") if math.isfinite(value) else None for value in values.tolist()]
