"""A pair of axes on a Sketch, and clouds of points of any size within them."""

from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.ticker import MaxNLocator

from tb_losscurves.figures.sketch import GRID, INK, MUTED, Sketch

Limits = tuple[float, float]
MARGIN_LEFT, MARGIN_BELOW = 68, 42
_MOST_DOTS = 3000  # more are shown by their density
_CELL = 3  # pixels
_CHUNK = 1 << 15


def limits(*values: np.ndarray) -> Limits:
    filled = [array for array in values if len(array)] or [np.zeros(1)]
    low, high = min(float(array.min()) for array in filled), max(float(array.max()) for array in filled)
    pad = (high - low) * 0.04 if high > low else abs(high) * 0.1 or 1
    pad = max(pad, abs(high) * 1e-6, 1e-150)
    return low - pad, high + pad


def _ticks(span: Limits) -> list[tuple[float, str]]:
    values = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*span)
    step = values[1] - values[0]
    digits = max(4, int(np.log10(np.abs(values).max() / step)) + 2)
    return [(v, f"{0 if abs(v) < step / 1e3 else v:.{digits}g}") for v in values if span[0] <= v <= span[1]]


class Panel:
    def __init__(self, sketch: Sketch, box: tuple[int, int, int, int], x: Limits, y: Limits) -> None:
        """`box` is the left, top, width and height of the area inside the axes."""
        self._sketch, self._x, self._y = sketch, x, y
        self._left, self._top, self._width, self._height = box

    def draw_axes(self, x_label: str, y_label: str) -> None:
        sketch, left, top = self._sketch, self._left, self._top
        right, bottom = left + self._width, top + self._height
        across = [(self._column(value), label) for value, label in _ticks(self._x)]
        up = [(self._row(value), label) for value, label in _ticks(self._y)]
        sketch.lines([(x, top, x, bottom) for x, _ in across] + [(left, y, right, y) for y, _ in up], GRID)
        sketch.lines([(left, top, left, bottom), (left, bottom, right, bottom)], MUTED)
        for x, label in across:
            sketch.text(x, bottom + 11, label, 11, colour=MUTED)
        for y, label in up:
            sketch.text(left - 5, y, label, 11, align=1, colour=MUTED)
        sketch.text((left + right) / 2, bottom + 29, x_label)
        sketch.text(left - MARGIN_LEFT + 11, (top + bottom) / 2, y_label, turned=True)

    def line(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        segment = self._column(start[0]), self._row(start[1]), self._column(end[0]), self._row(end[1])
        self._sketch.lines([segment], INK)

    def cloud(self, x: np.ndarray, y: np.ndarray, colour: str) -> None:
        if len(x) > _MOST_DOTS:
            self._density(x, y, colour)
        elif len(x):
            radius, alpha = (3.5, 0.85) if len(x) <= 200 else (2.2, 0.45)
            self._sketch.dots(
                self._column(x.astype(float)), self._row(y.astype(float)), colour, radius, alpha
            )

    def _density(self, x: np.ndarray, y: np.ndarray, colour: str) -> None:
        """Darker with the logarithm of the count, and a lone outlier still shows."""
        columns, rows = self._width // _CELL, self._height // _CELL
        counts = np.zeros(rows * columns, np.intp)
        for start in range(0, len(x), _CHUNK):
            column = _cells(x[start : start + _CHUNK], self._x, columns)
            row = _cells(y[start : start + _CHUNK], self._y, rows)
            counts += np.bincount((rows - 1 - row) * columns + column, minlength=len(counts))
        filled = counts.nonzero()[0]
        depth = np.log(counts[filled]) / np.log(max(counts.max(), 2))
        base = np.array(to_rgb(colour))
        light, dark = 1 - (1 - base) * 0.45, base * 0.35
        shades = np.full((len(filled), 4), 255, np.uint8)
        shades[:, :3] = 255 * (light + depth[:, None] * (dark - light))
        canvas = self._sketch.pixels.view(np.uint32)[self._top :, self._left :, 0]
        row, column = np.divmod(filled, columns)
        for down, along in np.ndindex(_CELL, _CELL):
            canvas[row * _CELL + down, column * _CELL + along] = shades.view(np.uint32)[:, 0]

    def _column(self, x: Any) -> Any:
        return self._left + (x - self._x[0]) * (self._width / (self._x[1] - self._x[0]))

    def _row(self, y: Any) -> Any:
        return self._top + (self._y[1] - y) * (self._height / (self._y[1] - self._y[0]))


def _cells(values: np.ndarray, span: Limits, count: int) -> np.ndarray:
    scaled = np.subtract(values, span[0], dtype=np.float64)
    scaled *= count / (span[1] - span[0])
    return scaled.astype(np.intp)
