"""The look that figures of whole runs share: a page's width, safe colours, and names kept as text."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

# Okabe and Ito's colours for colour-blind readers, less the yellow, and two of Paul Tol's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255", "#999933")
NEUTRAL = "#555555"

_LONGEST_LABEL = 48
_LEGEND_CHARACTERS_AN_INCH = 15


class _PlainLogFormatter(LogFormatter):
    """0.02 rather than 2e-02, on the ticks that LogFormatter chooses to label."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def new_figure(panels: int, title: str | None) -> tuple[Figure, list[Axes]]:
    columns = panels if panels <= 3 else (2 if panels == 4 else 3)
    rows = -(-panels // columns)
    figure = Figure(figsize=(max(5.0, 3.9 * columns), 3.1 * rows), dpi=200, layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False, fontsize=11)
    all_axes = [figure.add_subplot(rows, columns, index + 1) for index in range(panels)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#E4E4E4", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(which="both", labelsize=9)
    return figure, all_axes


def label_axes(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(shortened(x), parse_math=False)
    axes.set_ylabel(shortened(y), parse_math=False)


def use_log_scale(axes: Axes, name: str) -> None:
    getattr(axes, f"set_{name}scale")("log", nonpositive="mask")
    axis = getattr(axes, f"{name}axis")
    axis.set_major_formatter(_PlainLogFormatter())
    axis.set_minor_formatter(_PlainLogFormatter(minor_thresholds=(1.5, 0.5)))


def shortened(label: str) -> str:
    label = "".join(char if char.isprintable() else " " for char in label)
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[: half - 1]}…{label[-half:]}"


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Below the panels, where it hides no data. The figure grows to make room."""
    labels = [shortened(label) for _, label in entries]
    width, height = figure.get_size_inches()
    fitting = max(1, int(width * _LEGEND_CHARACTERS_AN_INCH / (max(map(len, labels)) + 8)))
    rows = -(-len(entries) // fitting)
    # Matplotlib drops a label that starts with an underscore, so the real ones go in afterwards.
    legend = figure.legend(
        [handle for handle, _ in entries],
        ["label"] * len(entries),
        loc="outside lower center",
        ncols=-(-len(entries) // rows),
        frameon=False,
        fontsize=9,
        columnspacing=1.4,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    figure.set_size_inches(width, height + 0.2 * rows + 0.1)


def save(figure: Figure, path: str | PathLike[str]) -> None:
    """Write PNG, JPG, SVG or PDF. Publishers refuse the Type 3 fonts that a PDF would have by default."""
    settings: dict[Any, Any] = {"pdf.fonttype": 42, "agg.path.chunksize": 10_000}
    with rc_context(settings):
        figure.savefig(path, dpi=300)
