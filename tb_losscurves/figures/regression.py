"""Predicted values against their targets, and against one input."""

from collections.abc import Mapping

import numpy as np

from tb_losscurves.figures.panel import MARGIN_BELOW, MARGIN_LEFT, Panel, limits
from tb_losscurves.figures.sketch import BLUE, GREEN, RED, Picture, Sketch

_TITLE, _GAP = 30, 16
_LARGEST = 1e150  # its square and its differences stay finite


def regression_figure(targets: np.ndarray, predictions: np.ndarray, title: str) -> Picture:
    """Prediction and residual against target: side by side for one output, a column each for several."""
    outputs = 1 if targets.ndim == 1 else targets.shape[1]
    side = 270 if outputs == 1 else 210
    across, down = MARGIN_LEFT + side + _GAP, side + MARGIN_BELOW + 4
    sketch = Sketch(across * max(outputs, 2), _TITLE + down * min(outputs, 2))
    hidden = 0
    for output in range(outputs):
        pair = (targets, predictions) if targets.ndim == 1 else (targets[:, output], predictions[:, output])
        target, prediction = _drawable(*pair)
        hidden += len(targets) - len(target)
        residual = np.subtract(prediction, target, dtype=np.float64)
        span, reach = limits(target, prediction), max(map(abs, limits(residual)))
        left, name = MARGIN_LEFT + across * output, "target" if outputs == 1 else f"target {output}"

        panel = Panel(sketch, (left, _TITLE, side, side), span, span)
        panel.draw_axes(name, "prediction")
        panel.cloud(target, prediction, BLUE)
        panel.line((span[0], span[0]), (span[1], span[1]))

        corner = (left + across, _TITLE) if outputs == 1 else (left, _TITLE + down)
        span = limits(target)
        panel = Panel(sketch, (*corner, side, side), span, (-reach, reach))
        panel.draw_axes(name, "prediction − target")
        panel.cloud(target, residual, BLUE)
        panel.line((span[0], 0), (span[1], 0))
    sketch.text(10, 14, title + (f", {hidden:,} not finite" if hidden else ""), 13, align=0)
    return sketch.picture()


def fit_figure(series: Mapping[str, tuple[np.ndarray, np.ndarray] | None]) -> Picture:
    """Up to three named sets of (x, y) points."""
    coloured = zip(series.items(), (BLUE, GREEN, RED), strict=True)
    shown = [(name, _drawable(*points), colour) for (name, points), colour in coloured if points is not None]
    sketch = Sketch(560, 400)
    box = MARGIN_LEFT, _TITLE, sketch.width - MARGIN_LEFT - _GAP, sketch.height - _TITLE - MARGIN_BELOW
    panel = Panel(sketch, box, *(limits(*(points[axis] for _, points, _ in shown)) for axis in (0, 1)))
    panel.draw_axes("x", "y")
    for position, (name, points, colour) in enumerate(shown):
        panel.cloud(*points, colour)
        sketch.dots([MARGIN_LEFT + 6 + 80 * position], [14], colour, 4.5)
        sketch.text(MARGIN_LEFT + 16 + 80 * position, 14, name, 13, align=0)
    return sketch.picture()


def _drawable(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if all(abs(bound) < _LARGEST for values in (x, y) for bound in limits(values)):
        return x, y
    kept = (np.abs(x, dtype=np.float64) < _LARGEST) & (np.abs(y, dtype=np.float64) < _LARGEST)
    return x[kept], y[kept]
