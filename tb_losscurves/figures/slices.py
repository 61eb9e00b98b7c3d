"""Each run's loss for each value of a metadata column, over time."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tb_losscurves.analysis.axes import Axis
from tb_losscurves.analysis.export import slice_frame
from tb_losscurves.analysis.loading import Runs, as_runs
from tb_losscurves.figures.paper import COLOURS, add_legend, label_axes, new_sections, use_log_values
from tb_losscurves.format.spellings import TRAIN, VAL
from tb_losscurves.format.tags import LOSS, TOP1_ERROR

_OTHERS = "#C8C8C8"


def plot_slices(
    runs: Runs,
    column: str,
    metrics: Sequence[str] | None = None,
    phases: Sequence[str] | None = None,
    *,
    x: Axis | None = None,
    log: bool = False,
    title: str | None = None,
) -> Figure:
    """A section for each run, a panel for each phase and metric, and a colour for each of the largest slices."""
    frame = slice_frame(as_runs(runs).values(), column, phases or (TRAIN, VAL))
    measures = [
        {TOP1_ERROR: "error"}.get(metric, metric)
        for metric in metrics or [LOSS if LOSS in frame else "error"]
    ]
    if unknown := set(measures) - ({LOSS, "error"} & set(frame)):
        raise ValueError(
            f"These slices have no {min(unknown)}. A slice has a loss, and for classes a top1_error."
        )
    by_run = dict(list(frame.groupby("run", sort=False)))
    figure, sections = new_sections(
        {str(run): rows["phase"].nunique() * len(measures) for run, rows in by_run.items()}, title
    )
    for (section, all_axes), rows in zip(sections, by_run.values(), strict=True):
        largest = rows.groupby("slice", sort=False)["count"].sum().nlargest(len(COLOURS)).index
        colours = dict(
            zip([each for each in rows["slice"].unique() if each in largest], COLOURS, strict=False)
        )
        panels = [
            (phase, part, measure)
            for phase, part in rows.groupby("phase", sort=False)
            for measure in measures
        ]
        for axes, (phase, part, measure) in zip(all_axes, panels, strict=True):
            is_one_an_epoch = part["epoch"].notna().all() and not part.duplicated(["epoch", "slice"]).any()
            axis = "epoch" if is_one_an_epoch and x != "step" else "step"
            for value, line in part.groupby("slice", sort=False):
                marker = "s" if len(line) == 1 else None
                axes.plot(
                    line[axis],
                    line[measure],
                    color=colours.get(value, _OTHERS),
                    marker=marker,
                    zorder=2 + (value in colours),
                )
            label_axes(axes, axis.title(), f"{phase} {measure}")
            axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
            if log:
                use_log_values(axes)
            elif measure == "error":
                axes.yaxis.set_major_formatter(PercentFormatter(1))
        legend = [
            (Line2D([], [], color=colour, linewidth=3), f"{column} {value}")
            for value, colour in colours.items()
        ]
        if others := rows["slice"].nunique() - len(colours):
            legend.append((Line2D([], [], color=_OTHERS, linewidth=3), f"{others:,} smaller slices"))
        add_legend(section, legend)
    return figure
