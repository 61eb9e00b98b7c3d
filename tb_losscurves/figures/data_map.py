"""The data map: every sample placed by how well and how steadily the model learned it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from tb_losscurves.figures import paper
from tb_losscurves.figures.density import draw_density

_MOST_DOTS = 5_000
_CELLS = 150


def data_map(dynamics: pd.DataFrame, title: str | None = None) -> Figure:
    """Draw `Run.dynamics`: confidence against variability, or without class scores, loss against its spread.

    Large sets are drawn as a grid of counts, so that no sample is left out or hidden under others.
    """
    across, up = ("variability", "confidence") if "confidence" in dynamics else ("loss_std", "mean_loss")
    if up not in dynamics:
        raise ValueError(
            "A data map needs the table from Run.dynamics, with per-sample losses or class scores."
        )
    finite = np.isfinite(dynamics[across].to_numpy()) & np.isfinite(dynamics[up].to_numpy())
    x, y = dynamics[across].to_numpy()[finite], dynamics[up].to_numpy()[finite]

    figure, (axes,) = paper.new_figure(1, title)
    figure.set_size_inches(5.6, 4.4)
    dot_size = np.clip(10_000 / max(len(x), 1), 5, 25)
    if len(x) > _MOST_DOTS:
        figure.colorbar(draw_density(axes, x, y, _CELLS, "viridis"), label="samples")
    elif "error" in dynamics:
        errors = dynamics["error"].to_numpy()[finite]
        dots = axes.scatter(x, y, dot_size, errors, cmap="viridis_r", norm=Normalize(0, 1), linewidths=0)
        figure.colorbar(dots, label="error over training")
    else:
        axes.scatter(x, y, dot_size, paper.COLOURS[0], linewidths=0)

    if up == "confidence":
        _label_regions(axes)
    else:
        paper.label_axes(axes, "spread of the loss", "mean loss")
    missing = len(dynamics) - len(x)
    note = f"{len(x):,} samples" + (f"; {missing:,} more were never finite" if missing else "")
    axes.set_title(note, fontsize=9, color=paper.NEUTRAL)
    return figure


def _label_regions(axes: Axes) -> None:
    paper.label_axes(
        axes, "variability: spread of the label's probability", "confidence: mean probability of the label"
    )
    axes.set(xlim=(-0.01, max(1.3 * axes.dataLim.x1, 0.1)), ylim=(-0.08, 1.08))
    regions = (
        ("easy", 0.02, 1.04, "left"),
        ("ambiguous", 1, 0.5, "right"),
        ("hard or mislabelled", 0.02, -0.04, "left"),
    )
    for name, x, y, side in regions:
        axes.text(
            x,
            y,
            name,
            transform=axes.get_yaxis_transform(),
            ha=side,
            va="center",
            color=paper.NEUTRAL,
            size=9,
        )
