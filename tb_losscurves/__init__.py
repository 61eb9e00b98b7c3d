"""Exact loss curves, per-sample losses and prediction figures for PyTorch, in TensorBoard."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tb_losscurves.analysis.compare.diff import diff
    from tb_losscurves.analysis.compare.leaderboard import leaderboard
    from tb_losscurves.analysis.loading import RunCollection, load_run, load_runs
    from tb_losscurves.analysis.run import Run
    from tb_losscurves.logger import LossLogger
    from tb_losscurves.previews import add_previews
    from tb_losscurves.writing.summary import EpochSummary, PhaseSummary

# Imported on first use, so that readers never load torch and TensorBoard starts quickly.
_HOMES = {
    "EpochSummary": "writing.summary",
    "LossLogger": "logger",
    "PhaseSummary": "writing.summary",
    "Run": "analysis.run",
    "RunCollection": "analysis.loading",
    "add_previews": "previews",
    "diff": "analysis.compare.diff",
    "leaderboard": "analysis.compare.leaderboard",
    "load_run": "analysis.loading",
    "load_runs": "analysis.loading",
}
__all__ = [
    "EpochSummary",
    "LossLogger",
    "PhaseSummary",
    "Run",
    "RunCollection",
    "add_previews",
    "diff",
    "leaderboard",
    "load_run",
    "load_runs",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
