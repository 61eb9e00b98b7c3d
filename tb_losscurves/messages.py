"""The package's warnings, which point at the user's own line."""

import sys
import warnings
from types import FrameType


class LossCurvesWarning(UserWarning):
    """Something about a run that its owner should know, and that is no reason to stop."""


def caller() -> tuple[FrameType, int]:
    """The first frame outside this package, and how many calls away it is."""
    frame, depth = sys._getframe(), 0
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("tb_losscurves."):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str) -> None:
    warnings.warn(message, LossCurvesWarning, stacklevel=caller()[1])


def as_reason(error: Exception | str) -> str:
    """The error as a part of a sentence."""
    return str(error).rstrip(".") or type(error).__name__
