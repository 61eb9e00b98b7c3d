"""Class names beside class numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


def name_classes(
    classes: Sequence[int] | np.ndarray | pd.Series, class_names: Sequence[str] | None
) -> list[str]:
    """Each class's name, or its number as text where it has none."""
    names = class_names or ()
    return [names[each] if 0 <= each < len(names) else str(each) for each in np.asarray(classes).tolist()]


def with_names(frame: pd.DataFrame, class_names: Sequence[str] | None, always: bool = False) -> pd.DataFrame:
    """Put `target_name` after `target`, and so on. Unless `always`, only where there are names."""
    import pandas as pd

    for column in ("target", "prediction", "suggested"):
        if (class_names or always) and column in frame and pd.api.types.is_integer_dtype(frame[column]):
            rows, classes = pd.factorize(frame[column])
            names = pd.Series(name_classes(classes, class_names)).array.take(rows, allow_fill=True)
            frame.insert(list(frame).index(column) + 1, f"{column}_name", names)
    return frame
