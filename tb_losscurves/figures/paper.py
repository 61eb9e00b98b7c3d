"""The look that figures of whole runs share: a page's width, safe colours, and names kept as text."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogFormatter

from tb_losscurves.analysis.short_names import shorten

# Okabe and Ito's colours for colour-blind readers, less the yellow, and two of Paul Tol's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255", "#999933")
NEUTRAL = "#555555"

MOST_SECTIONS = 12
_LONGEST_LABEL = 48
_LEGEND_CHARACTERS_AN_INCH = 15
Section = Figure | SubFigure


class _PlainLogFormatter(LogFormatter):
    """0.02 rather than 2e-02, on the ticks that LogFormatter chooses to label."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and f"{x:g}"


def new_figure(panels: int, title: str | None) -> tuple[Figure, list[Axes]]:
    figure, ((_, all_axes),) = new_sections({"": panels}, title)
    return figure, all_axes


def new_sections(
    panels: Mapping[str, int], title: str | None
) -> tuple[Figure, list[tuple[Section, list[Axes]]]]:
    """One beneath the other, each with its heading and that many panels. A lone one is the figure itself."""
    if len(panels) > MOST_SECTIONS:
        raise ValueError(
            f"That takes {len(panels)} sections, and {MOST_SECTIONS} fit. Name fewer runs, or draw them together."
        )
    columns = max(count if count <= 3 else (2 if count == 4 else 3) for count in panels.values())
    rows = [-(-count // columns) for count in panels.values()]
    height = 3.1 * sum(rows) + 0.3 * (len(rows) - 1)
    figure = Figure(figsize=(max(5.0, 3.9 * columns), height), dpi=200, layout="constrained")
    if title:
        figure.suptitle(title, parse_math=False, fontsize=11)
    parts: Any = figure.subfigures(len(rows), height_ratios=rows) if len(rows) > 1 else [figure]
    sections = []
    for part, (heading, count), its_rows in zip(parts, panels.items(), rows, strict=True):
        if part is not figure:
            part.suptitle(shortened(heading), parse_math=False, fontsize=10, fontweight="bold")
        sections.append((part, [part.add_subplot(its_rows, columns, index + 1) for index in range(count)]))
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#E4E4E4", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(which="both", labelsize=9)
    return figure, sections


def label_axes(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(shortened(x), parse_math=False)
    axes.set_ylabel(shortened(y), parse_math=False)


def use_log_scale(axes: Axes, name: str) -> None:
    getattr(axes, f"set_{name}scale")("log", nonpositive="mask")
    axis = getattr(axes, f"{name}axis")
    axis.set_major_formatter(_PlainLogFormatter())
    axis.set_minor_formatter(_PlainLogFormatter(minor_thresholds=(1.5, 0.5)))


def use_log_values(axes: Axes) -> None:
    """Call it after drawing. Where some values are not above zero, the scale is linear around zero."""
    lines = [
        np.asarray(line.get_ydata(), float) for line in axes.lines if line.get_transform() is axes.transData
    ]
    values = np.concatenate([*lines, [axes.dataLim.y0]])
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    if not (values[np.isfinite(values)] <= 0).any() or not len(sizes):
        use_log_scale(axes, "y")
        return
    linear = 10 ** np.floor(np.log10(max(sizes.min(), sizes.max() / 1000)))
    axes.set_yscale("symlog", linthresh=linear)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_title(f"Linear within {linear:g} of zero", loc="right", fontsize=8)


def shortened(label: str) -> str:
    return shorten([label], _LONGEST_LABEL)[0]


def add_legend(section: Section, entries: Sequence[tuple[Artist, str]]) -> None:
    """Below the panels, where it hides no data. The figure grows to make room."""
    labels = shorten([label for _, label in entries], _LONGEST_LABEL)
    figure: Any = section.figure
    width, height = figure.get_size_inches()
    fitting = max(1, int(width * _LEGEND_CHARACTERS_AN_INCH / (max(map(len, labels)) + 8)))
    rows = -(-len(entries) // fitting)
    # Matplotlib drops a label that starts with an underscore, so the real ones go in afterwards.
    legend = section.legend(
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
