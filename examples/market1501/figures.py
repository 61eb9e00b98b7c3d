"""The CMC curve, and queries beside their top matches."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from tb_losscurves.figures.paper import COLOURS, NEUTRAL, label_axes, new_figure

from .data import identity_name
from .evaluation import Scores

QUERIES_SHOWN, MATCHES_SHOWN, RANKS_SHOWN = 6, 10, 20
RIGHT, WRONG = COLOURS[2], COLOURS[1]


class Match(NamedTuple):
    identity: int
    camera: int
    pixels: np.ndarray | None


def cmc_figure(scores: Scores) -> Figure:
    figure, (axes,) = new_figure(1, f"Cumulative matching, {len(scores.query):,} queries")
    figure.set_dpi(100)  # TensorBoard shrinks a larger picture without smoothing
    ranks = range(1, RANKS_SHOWN + 1)
    axes.plot(ranks, [scores.rank(k) for k in ranks], color=COLOURS[0], marker="o", markersize=3)
    for k in (1, 5, 10):
        axes.annotate(f"{scores.rank(k):.1%}", (k, scores.rank(k)), (6, -12), textcoords="offset points")
    label_axes(axes, "Rank", "Queries matched by this rank")
    axes.set_xticks([1, *range(5, RANKS_SHOWN + 1, 5)])
    axes.set_ylim(max(0, scores.rank(1) - 0.05), 1.005)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    return figure


def spread_of_queries(scores: Scores) -> np.ndarray:
    """Evenly spaced from the worst average precision to the best, so the figure neither flatters nor damns."""
    order = np.argsort(scores.ap_trapezoid, kind="stable")
    return order[np.linspace(0, len(order) - 1, min(QUERIES_SHOWN, len(order))).round().astype(int)]


def matches_figure(rows: list[tuple[float, list[Match]]]) -> Figure:
    """Each row is an average precision, and a query followed by its nearest gallery images."""
    tile_height = 0.5 if rows[0][1][0].pixels is None else 2.0
    row_height, column_width = tile_height + 0.55, 1.2
    width, height = column_width * (MATCHES_SHOWN + 1) + 1.6, row_height * len(rows) + 1
    figure = Figure(figsize=(0.6 * width, 0.6 * height), dpi=120)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.text(0, -0.65, "Queries from worst to best, with their top matches: identity and camera", size=11)
    for row, (precision, matches) in enumerate(rows):
        top = row * row_height
        bottom = top + tile_height
        axes.text(-0.15, top + tile_height / 2, f"AP {precision:.2f}", ha="right", va="center", size=9)
        for column, match in enumerate(matches):
            left = column * column_width + (0.3 if column else 0)
            mark, colour = ("✓", RIGHT) if match.identity == matches[0].identity else ("✗", WRONG)
            mark, colour = (mark, colour) if column else ("query", NEUTRAL)
            if match.pixels is not None:
                axes.imshow(match.pixels, extent=(left, left + 1, bottom, top))
            frame = Rectangle((left, top), 1, tile_height, fill=match.pixels is None, color=colour, lw=2.5)
            axes.add_patch(frame)
            badge = {"facecolor": colour, "linewidth": 0, "pad": 2}
            axes.text(left + 0.06, top + 0.06, mark, color="white", size=9, va="top", bbox=badge)
            caption = f"{identity_name(match.identity)} c{match.camera}"
            axes.text(left + 0.5, bottom + 0.1, caption, ha="center", va="top", size=7)
    axes.set(xlim=(-1.2, width - 1.2), ylim=(height - 1.1, -1.1))
    axes.set_axis_off()
    return figure
