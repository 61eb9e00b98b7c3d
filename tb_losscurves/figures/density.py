"""Points that are too many for dots, as a grid of counts in which a lone outlier still shows."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, LogNorm


def draw_density(axes: Axes, x: np.ndarray, y: np.ndarray, cells: int, shades: Colormap | str) -> QuadMesh:
    axes.use_sticky_edges = False
    spans = [_span(x), _span(y)]
    counts, _, _, grid = axes.hist2d(
        x, y, bins=cells, range=spans, cmin=1, cmap=shades, zorder=2, rasterized=True
    )
    grid.set_norm(LogNorm(1, np.nanmax(counts, initial=10)))
    axes.autoscale()
    return grid


def _span(values: np.ndarray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    pad = max(1e-6 * max(abs(low), abs(high)), 1e-150) if high > low else abs(high) * 0.1 or 1
    return low - pad, high + pad
