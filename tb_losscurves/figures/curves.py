"""Runs' curves side by side, fit for a paper."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tb_losscurves.analysis.axes import Axis, Placed
from tb_losscurves.analysis.compare.groups import Grouping, band
from tb_losscurves.analysis.compare.leaderboard import Standings, by_experiment
from tb_losscurves.analysis.compare.ranking import Ranking, choose_ranking
from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.loading import Runs, as_runs
from tb_losscurves.analysis.run import Run
from tb_losscurves.figures.blow_ups import range_without_blow_ups
from tb_losscurves.figures.paper import COLOURS, NEUTRAL, add_legend, label_axes, new_sections, use_log_values
from tb_losscurves.format.monitor import known_mode
from tb_losscurves.format.spellings import ACCURACY, TRAIN, VAL
from tb_losscurves.format.tags import LOSS, TOP1_ERROR, is_term

_BACKGROUND = "#C8C8C8"
_MOST_COUNTS = 5  # of the places where a group loses a run
_BEST_MARKER: dict[str, Any] = {"marker": "o", "markersize": 6, "markeredgecolor": "white", "linestyle": ""}


class _Entry(NamedTuple):
    """What one colour stands for: a run, or a group of them."""

    label: str
    runs: list[Run]


def metric_title(metric: str) -> str:
    return {LOSS: "Loss", TOP1_ERROR: "Top-1 error", ACCURACY: "Accuracy"}.get(metric, metric)


def plot_curves(
    runs: Runs,
    metrics: Sequence[str] | None = None,
    phases: Sequence[str] | None = None,
    *,
    x: Axis | None = None,
    log: bool = False,
    group: Grouping = False,
    title: str | None = None,
    terms: bool = False,
    together: bool = False,
) -> Figure:
    """One panel a metric, by default loss and top-1 error. One colour a run, validation dashed, best marked.

    With `group`, a colour is a group's mean, inside a band from its lowest run to its highest. The best nine
    runs or groups have colours, and the rest are grey. Each experiment has its own panels, unless `together`.
    """
    by_name, first = as_runs(runs), metrics[0] if metrics else None
    tables = by_experiment(by_name, first, _ranked_phase(phases), group=group, together=together)
    drawings = {}
    for heading, table in tables.items():
        entries = _entries(by_name, table, group)
        its_runs = [run for entry in entries for run in entry.runs]
        if panels := _panels(its_runs, metrics, phases, table.ranking, terms):
            drawings[heading] = entries, panels, table.ranking
    for metric in (metrics or ())[1:]:
        choose_ranking(by_name.values(), metric, _ranked_phase(phases))  # it refuses one that no run has
    if not drawings:
        raise ValueError("No run has a loss or a score to draw. Name a metric.")
    figure, sections = new_sections(
        {heading: len(panels) for heading, (_, panels, _) in drawings.items()}, title
    )
    for (section, all_axes), (entries, panels, ranking) in zip(sections, drawings.values(), strict=True):
        axis, styles = _axis([run for entry in entries for run in entry.runs], panels, x), _styles(panels)
        for axes, (metric, its_phases) in zip(all_axes, panels.items(), strict=True):
            _draw_panel(
                axes, entries, metric, {phase: styles[phase] for phase in its_phases}, axis, ranking, log
            )
        add_legend(section, _legend(entries, styles, ranking))
    return figure


def _axis(runs: Sequence[Run], panels: Mapping[str, list[str]], asked: Axis | None) -> Axis:
    drawn = [(run, metric, phase) for metric, phases in panels.items() for phase in phases for run in runs]
    has_epochs = all(
        run.placed(metric, phase, "epoch") for run, metric, phase in drawn if run.find(metric, phase)
    )
    if asked == "epoch" and not has_epochs:
        raise ValueError("Some of these curves have no epochs in their logs. Draw them against the step.")
    return asked or ("epoch" if has_epochs else "step")


def _styles(panels: Mapping[str, list[str]]) -> dict[str, Any]:
    others = cycle([":", "-.", (0, (5, 1, 1, 1, 1, 1))])
    phases = dict.fromkeys(phase for its_phases in panels.values() for phase in its_phases)
    return {phase: {TRAIN: "-", "": "-", VAL: "--"}.get(phase) or next(others) for phase in phases}


def _draw_panel(
    axes: Axes,
    entries: Sequence[_Entry],
    metric: str,
    styles: Mapping[str, Any],
    axis: Axis,
    ranking: Ranking,
    log: bool,
) -> None:
    drawn: list[Placed] = []
    for phase, style in styles.items():
        placed = [
            [each for run in entry.runs if (each := run.placed(metric, phase, axis))] for entry in entries
        ]
        drawn += chain(*placed)
        _draw_background(axes, list(chain(*placed[len(COLOURS) :])), style)
        for entry, curves, colour in zip(entries, placed, COLOURS, strict=False):
            _draw(axes, curves, counts_runs=phase == list(styles)[-1], color=colour, linestyle=style)
            is_marked = (
                len(entry.runs) == 1
                and curves
                and (len(styles) == 1 or phase != TRAIN or ranking.phase == TRAIN)
            )
            # Every panel marks the same checkpoint.
            if is_marked and (row := ranking.best_row(entry.runs[0], curves[0], axis)) is not None:
                axes.plot(
                    curves[0].x[row], curves[0].curve.values[row], color=colour, zorder=4, **_BEST_MARKER
                )
    label_axes(axes, axis.title(), metric_title(metric))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if log:
        use_log_values(axes)
    elif known_mode(metric) == "min":
        _crop_blow_ups(axes, [each.curve for each in drawn])
    if metric == TOP1_ERROR and not log:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def _ranked_phase(phases: Sequence[str] | None) -> str | None:
    return None if not phases else VAL if VAL in phases else next((p for p in phases if p != TRAIN), TRAIN)


def _curves(runs: Sequence[Run], metric: str, phase: str) -> list[Curve]:
    return [curve for run in runs if (curve := run.find(metric, phase))]


def _panels(
    runs: Sequence[Run],
    metrics: Sequence[str] | None,
    phases: Sequence[str] | None,
    ranking: Ranking,
    terms: bool,
) -> dict[str, list[str]]:
    """Each panel's metric, and the phases that some run has for it."""
    panels: dict[str, list[str]] = {}
    defaults = [LOSS, TOP1_ERROR, *[ranking.metric] * (ranking.metric != ACCURACY)]
    parts = dict.fromkeys(metric for run in runs for metric, _ in run.series if terms and is_term(metric))
    for metric in [*(metrics or defaults), *parts]:
        found = [phase for phase in phases or (TRAIN, VAL) if _curves(runs, metric, phase)]
        if not found and (metrics or metric == ranking.metric != LOSS):
            with suppress(ValueError):  # another experiment has it
                chosen = choose_ranking(runs, metric, _ranked_phase(phases))
                metric, found = chosen.metric, [chosen.phase]
        if found:
            panels[metric] = list(dict.fromkeys(panels.get(metric, []) + found))
    return panels


def _entries(runs: Mapping[str, Run], table: Standings, group: Grouping) -> list[_Entry]:
    if group:
        return [_Entry(f"{row.group} (n={len(row.runs)})", [runs[n] for n in row.runs]) for row in table.rows]
    names = [row.run for row in table.rows]
    if len(names) <= len(COLOURS):  # in name order, so that a run keeps its colour when the ranking changes
        names.sort(key=list(runs).index)
    return [_Entry(name, [runs[name]]) for name in names]


def _draw(axes: Axes, curves: Sequence[Placed], counts_runs: bool, **style: Any) -> None:
    if len(curves) > 1:
        x, values, low, high, runs = band(curves)
        axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
        for place in (
            np.flatnonzero((np.diff(runs) < 0) & (runs[1:] > 0))[:_MOST_COUNTS] + 1 if counts_runs else ()
        ):
            point = x[place], values[place]
            axes.annotate(
                f"n={runs[place]}",
                point,
                (0, 4),
                textcoords="offset points",
                color=style["color"],
                fontsize=7,
            )
    elif curves:
        x, values = curves[0].x, curves[0].curve.values
    else:
        return
    is_dense = len(x) > 500
    marker = "s" if len(x) == 1 else None
    axes.plot(
        x, values, linewidth=0.7 if is_dense else 1.5, alpha=0.6 if is_dense else 1, marker=marker, **style
    )
    if broken := [
        each.x[~np.isfinite(each.curve.values)].min()
        for each in curves
        if not np.isfinite(each.curve.values).all()
    ]:
        # A line that merely stopped would pass for a short run.
        on_top = axes.get_xaxis_transform()
        axes.plot(min(broken), 1, "x", color=style["color"], transform=on_top, clip_on=False)
        axes.annotate("not finite", (min(broken), 1), (4, -8), on_top, "offset points", fontsize=7)


def _draw_background(axes: Axes, curves: Sequence[Placed], style: Any) -> None:
    if curves:
        lines = [np.column_stack([each.x, each.curve.values]) for each in curves]
        axes.add_collection(
            LineCollection(lines, colors=_BACKGROUND, linewidths=0.6, linestyles=style, zorder=1)
        )


def _crop_blow_ups(axes: Axes, curves: Sequence[Curve]) -> None:
    if limits := range_without_blow_ups(curve.values for curve in curves):
        highest = max(curve.values.max(initial=0, where=np.isfinite(curve.values)) for curve in curves)
        axes.set_ylim(limits)
        axes.set_title(f"Cut off: values reach {highest:.2g}", loc="right", fontsize=8)


def _legend(
    entries: Sequence[_Entry], styles: Mapping[str, Any], ranking: Ranking
) -> list[tuple[Artist, str]]:
    def line(**style: Any) -> Line2D:
        return Line2D([], [], **{"color": NEUTRAL, **style})

    legend: list[tuple[Artist, str]] = [
        (line(color=colour, linewidth=3), entry.label)
        for entry, colour in zip(entries, COLOURS, strict=False)
    ]
    if others := entries[len(COLOURS) :]:
        legend.append((line(color=_BACKGROUND, linewidth=3), f"{len(others):,} others"))
    for phase, style in styles.items():
        if phase:
            names = {run.resolve_phase(phase) for entry in entries for run in entry.runs}
            losses = _curves([run for entry in entries for run in entry.runs], LOSS, phase)
            held = " and ".join(dict.fromkeys(term for curve in losses for term in curve.holds or ()))
            legend.append(
                (line(linestyle=style), " or ".join(sorted(names)) + f" (loss: {held} only)" * bool(held))
            )
    if any(len(entry.runs) > 1 for entry in entries):
        legend.append((Patch(color=NEUTRAL, alpha=0.18, linewidth=0), "lowest to highest of n runs"))
    if any(len(entry.runs) == 1 for entry in entries):
        phase = entries[0].runs[0].resolve_phase(ranking.phase)
        legend.append((line(**_BEST_MARKER), " ".join(filter(None, ["best", phase, ranking.metric]))))
    return legend
