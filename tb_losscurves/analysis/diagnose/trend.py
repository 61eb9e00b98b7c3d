"""A loss curve's course, with its noise set apart."""

import math
from functools import cached_property

import numpy as np

from tb_losscurves.analysis.curve import Curve, Point

_MOST_BLOCKS = 50


def median(values: np.ndarray) -> float:
    # On short arrays np.median costs ten times as much, and a leaderboard takes thousands.
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def noise(levels: np.ndarray) -> float:
    """A robust standard deviation about the trend, from second differences."""
    if len(levels) < 5:
        return 0.0
    return median(np.abs(levels[2:] - 2 * levels[1:-1] + levels[:-2])) * 1.4826 / math.sqrt(6)


class Trend:
    """The finite points of a curve, from its first that is not zero.

    A level is the logarithm of a loss, so a difference of levels is a relative change at any scale. Losses
    that go negative are first shifted up. Long curves are cut into blocks, each standing for its median.
    """

    def __init__(self, curve: Curve) -> None:
        self.curve, is_finite = curve, np.isfinite(curve.values)
        self._indices = np.flatnonzero(is_finite & np.logical_or.accumulate(is_finite & (curve.values != 0)))
        self.values = np.clip(curve.values[self._indices], -1e150, 1e150)
        lowest, typical = float(self.values.min()), abs(median(self.values))
        self._shift = -lowest + max(typical, float(self.values[0]) - lowest) if lowest < 0 else 0.0
        self.levels = np.log(np.maximum(self.values + self._shift, max(min(typical, 1) * 1e-6, 1e-300)))

        self.block_size = -(-len(self.levels) // _MOST_BLOCKS)
        self._skipped = len(self.levels) % self.block_size
        blocks = np.sort(self.levels[self._skipped :].reshape(-1, self.block_size))
        self.blocks = (blocks[:, (self.block_size - 1) // 2] + blocks[:, self.block_size // 2]) / 2
        # Early training falls steeply, which would pass for noise.
        settled = self.blocks[len(self.blocks) // 4 :] if len(self.blocks) >= 8 else self.blocks
        self.noise = min(noise(self.blocks), noise(settled))

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def smooth(self) -> np.ndarray:
        """A running median of the blocks. The first is left as it is."""
        half = 0 if len(self.blocks) < 8 else 1 if len(self.blocks) < 25 else 2
        neighbours = np.arange(len(self.blocks))[:, None] + np.arange(-half, half + 1)
        last = len(self.blocks) - 1
        # Beyond the end the window folds back, so that one odd last point can't be the trend.
        smooth = np.sort(self.blocks[last - np.abs(last - np.maximum(neighbours, 0))])[:, half]
        smooth[-1] = median(self.blocks[-2 * half - 1 :])
        return smooth

    @cached_property
    def start(self) -> float:
        return median(self.levels[: min(self.block_size, 5)])

    def end(self, after_block: int = -1) -> float:
        """The level at which the curve ends, leaving out blocks up to the one given."""
        return median(self.blocks[after_block + 1 :][-max(3, len(self.blocks) // 8) :])

    def value(self, level: float) -> float:
        return math.exp(level) - self._shift

    def quote(self, level: float, since_block: int = 0) -> float:
        """The value nearest to a level that the curve really had."""
        first = self.first_index_of(since_block)
        return float(self.curve.values[self._indices[first + np.abs(self.levels[first:] - level).argmin()]])

    def quote_end(self, level: float, before: float) -> float:
        """The last value, unless noise has taken it half way back to the level from before."""
        if (
            abs(self.levels[-1] - level) <= abs(before - level) / 2
            or (self.levels[-1] - level) * (level - before) > 0
        ):
            return float(self.curve.values[self._indices[-1]])
        return self.quote(level, len(self.blocks) * 3 // 4)

    def point(self, index: int) -> Point:
        return self.curve.point(int(self._indices[index]))

    def first_index_of(self, block: int) -> int:
        return self._skipped + block * self.block_size if block else 0

    def block_at(self, fraction: float) -> int:
        """The block this far along the steps, which lines up curves that count in different units."""
        steps = self.curve.steps[self._indices]
        index = int(np.searchsorted(steps, fraction * float(self.curve.steps[-1])))
        return min(max(index - self._skipped, 0) // self.block_size, len(self.blocks) - 1)
