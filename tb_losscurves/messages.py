"""The package's warning category."""

import sys
import warnings
from types import FrameType


class LossCurvesWarning(UserWarning):
    """Something about a run that its owner should know, and that is no reason to stop."""


def warn(message: str) -> None:
    """Warn at the first line outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("tb_losscurves."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LossCurvesWarning, stacklevel=level)
