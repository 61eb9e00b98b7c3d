"""Which of a tag's points still stand after its steps have gone back."""

from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.naming import Name
from tb_losscurves.format.journal import still_standing
from tb_losscurves.reading.event_scalars import POINT


class Resolved(NamedTuple):
    current: np.ndarray
    restarts: np.ndarray = np.empty(0, np.int64)
    superseded: np.ndarray = np.empty(0, POINT)

    def curve(self, name: Name, tag: str, epochs: np.ndarray) -> Curve:
        steps, values, wall_times = (self.current[column].copy() for column in ("step", "value", "wall_time"))
        return Curve(*name, tag, steps, epochs, values, wall_times, self.restarts, self.superseded)


def resolve_restarts(launches: list[np.ndarray], is_ours: bool) -> Resolved:
    points = np.concatenate(launches) if len(launches) > 1 else launches[0]
    steps = points["step"]
    goes_back = steps[1:] < steps[:-1]
    if is_ours and len(launches) > 1:
        # A resumed LossLogger that repeats only its last epoch must not show that epoch twice.
        firsts = np.cumsum([len(launch) for launch in launches[:-1]])
        goes_back[firsts - 1] |= steps[firsts] == steps[firsts - 1]
    if not goes_back.any():
        return Resolved(points)
    stands = still_standing(steps, goes_back)
    return Resolved(points[stands], steps[1:][goes_back], points[~stands])
