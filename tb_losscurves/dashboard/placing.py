"""Where a curve's points lie on the tab's three axes."""

import numpy as np

from tb_losscurves.analysis.axes import Placed
from tb_losscurves.analysis.run import Run


def placed_on(run: Run, metric: str, phase: str, axis: str, is_finest: bool = True) -> Placed | None:
    placed = run.placed(metric, phase, "epoch" if axis == "epoch" else "step", is_finest and axis == "step")
    if placed is None or axis != "time":
        return placed
    return Placed(placed.curve, placed.curve.wall_times - run.wall_times[0])


def as_places(x: np.ndarray) -> list[float]:
    """Positions keep every digit of a large step, and whole numbers stay short."""
    x = np.nan_to_num(x, posinf=0, neginf=0).clip(-(2**62), 2**62)
    return x.astype(np.int64).tolist() if (x % 1 == 0).all() else x.round(5).tolist()
