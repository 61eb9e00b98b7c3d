"""Predicted values against their targets, and against one input."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgb
from matplotlib.lines import Line2D

from tb_losscurves.figures.card import BLUE, GREEN, INK, RED, Picture, card, picture
from tb_losscurves.figures.density import draw_density

_LARGEST = 1e150  # its square and its differences stay finite
_MOST_DOTS = 3000  # more are shown by their density
_CELLS = 80


def regression_figure(targets: np.ndarray, predictions: np.ndarray, title: str) -> Picture:
    """Prediction against target for each output, and beside it the residual where there is room."""
    targets, predictions = (each.reshape(len(each), -1).T for each in (targets, predictions))
    panels, hidden = [], 0
    for output, pair in enumerate(zip(targets, predictions, strict=True)):
        target, prediction = _drawable(*pair)
        hidden += targets.shape[1] - len(target)
        name = "target" if len(targets) == 1 else f"target {output}"
        panels.append((target, prediction, name, "prediction", 1))
        if len(targets) <= 2:
            panels.append((target, prediction - target, name, "residual", 0))
    with card() as figure:
        rows = 1 + (len(panels) > 2)
        columns = math.ceil(len(panels) / rows)
        for place, (target, values, name, label, slope) in enumerate(panels):
            axes = figure.add_subplot(rows, columns, place + 1)
            _cloud(axes, target, values, BLUE)
            ends = np.array([target.min(), target.max()] if len(target) else [])
            axes.plot(ends, slope * ends, color=INK, linewidth=1)
            _label(axes, name, label if len(targets) <= 2 or place % columns == 0 else "")
        figure.suptitle(title + (f"\n{hidden:,} not finite" if hidden else ""))
        return picture(figure)


def fit_figure(series: Mapping[str, tuple[np.ndarray, np.ndarray] | None]) -> Picture:
    """Up to three named sets of (x, y) points."""
    with card() as figure:
        axes, keys = figure.add_subplot(), []
        for (name, points), colour in zip(series.items(), (BLUE, GREEN, RED), strict=True):
            if points is not None:
                _cloud(axes, *_drawable(*points), colour)
                keys.append(Line2D([], [], marker="o", linestyle="", color=colour, label=name))
        _label(axes, "x", "y")
        figure.legend(
            handles=keys, loc="outside upper center", ncols=3, frameon=False, handletextpad=0, columnspacing=1
        )
        return picture(figure)


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    axes.tick_params(labelsize=9, length=2)
    axes.locator_params(nbins=3)
    axes.grid()


def _cloud(axes: Axes, x: np.ndarray, y: np.ndarray, colour: str) -> None:
    if len(x) <= _MOST_DOTS:
        size, alpha = (5, 0.85) if len(x) <= 200 else (3, 0.45)
        axes.plot(x, y, "o", color=colour, markersize=size, alpha=alpha, markeredgewidth=0)
        return
    base = np.array(to_rgb(colour))
    shades = LinearSegmentedColormap.from_list("", [1 - (1 - base) * 0.45, base * 0.35])
    draw_density(axes, x, y, _CELLS, shades)


def _drawable(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x, y = x.astype(float), y.astype(float)
    kept = (np.abs(x) < _LARGEST) & (np.abs(y) < _LARGEST)
    return x[kept], y[kept]
