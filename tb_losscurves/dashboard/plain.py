"""From NumPy's values to JSON's, which has no NaN, no infinity and no 64-bit integer."""

import base64
import json
import math
from typing import Any

import numpy as np

Answer = dict[str, Any]


def as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def plain(value: Any) -> Any:
    """A value to read. NaN and infinity become text, and floats keep the seven digits that a float32 has."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else "NaN" if math.isnan(value) else str(value)
    return value


def as_address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def drawable(values: np.ndarray) -> list[float | None]:
    """Values to draw. A null leaves a gap."""
    return [float(f"{value:.7g}") if math.isfinite(value) else None for value in values.tolist()]
