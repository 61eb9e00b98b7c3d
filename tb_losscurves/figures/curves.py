"""Runs' curves side by side, fit for a paper."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, Literal, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.groups import Grouping, band
from tb_losscurves.analysis.leaderboard import standings
from tb_losscurves.analysis.loading import Runs, as_runs
from tb_losscurves.analysis.ranking import Ranking, choose_ranking
from tb_losscurves.analysis.run import Run
from tb_losscurves.figures.blow_ups import range_without_blow_ups
from tb_losscurves.figures.paper import COLOURS, NEUTRAL, add_legend, label_axes, new_figure, use_log_scale
from tb_losscurves.format.monitor import known_mode
from tb_losscurves.format.spellings import ACCURACY, TRAIN, VAL
from tb_losscurves.format.tags import LOSS, TOP1_ERROR

_BACKGROUND = "#C8C8C8"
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
    x: Literal["epoch", "step"] | None = None,
    log: bool = False,
    group: Grouping = False,
    title: str | None = None,
) -> Figure:
    """One panel a metric, by default loss and top-1 error. One colour a run, validation dashed, best marked.

    With `group`, a colour is a group's mean, inside a band from its lowest run to its highest. The best nine
    runs or groups have colours, and the rest are grey.
    """
    by_name = as_runs(runs)
    every_run = list(by_name.values())
    first_choice = choose_ranking(every_run, metrics[0] if metrics else None, _ranked_phase(phases))
    panels = _panels(every_run, metrics, phases, first_choice)
    entries = _entries(by_name, first_choice, group)
    drawn = [
        curve
        for metric, its_phases in panels.items()
        for phase in its_phases
        for curve in _curves(every_run, metric, phase)
    ]
    has_epochs = all(curve.has_epochs for curve in drawn)
    if x == "epoch" and not has_epochs:
        raise ValueError("Some of these curves have no epochs in their logs. Draw them against the step.")
    by_epoch = has_epochs and x != "step"

    all_phases = list(dict.fromkeys(phase for its_phases in panels.values() for phase in its_phases))
    other_styles = cycle([":", "-.", (0, (5, 1, 1, 1, 1, 1))])
    styles = {
        phase: {TRAIN: "-", "": "-", VAL: "--"}.get(phase) or next(other_styles) for phase in all_phases
    }
    figure, all_axes = new_figure(len(panels), title)
    for axes, (metric, its_phases) in zip(all_axes, panels.items(), strict=True):
        for phase in its_phases:
            _draw_background(axes, entries[len(COLOURS) :], metric, phase, styles[phase], by_epoch)
            for entry, colour in zip(entries, COLOURS, strict=False):
                curves = _curves(entry.runs, metric, phase)
                _draw(axes, curves, by_epoch, color=colour, linestyle=styles[phase])
                if len(entry.runs) == 1 and curves and phase == first_choice.phase:
                    _mark_best(
                        axes, curves[0], first_choice.best_row(entry.runs[0], curves[0]), by_epoch, colour
                    )
        label_axes(axes, "Epoch" if by_epoch else "Step", metric_title(metric))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        if log:
            use_log_scale(axes, "y")
        elif known_mode(metric) == "min":
            _crop_blow_ups(
                axes, [curve for phase in its_phases for curve in _curves(every_run, metric, phase)]
            )
        if metric == TOP1_ERROR and not log:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, _legend(entries, styles, first_choice))
    return figure


def _ranked_phase(phases: Sequence[str] | None) -> str | None:
    return None if not phases else VAL if VAL in phases else next((p for p in phases if p != TRAIN), TRAIN)


def _curves(runs: Sequence[Run], metric: str, phase: str) -> list[Curve]:
    return [curve for run in runs if (curve := run.find(metric, phase))]


def _panels(
    runs: Sequence[Run], metrics: Sequence[str] | None, phases: Sequence[str] | None, ranking: Ranking
) -> dict[str, list[str]]:
    """Each panel's metric, and the phases that some run has for it."""
    panels: dict[str, list[str]] = {}
    defaults = [LOSS, TOP1_ERROR, *[ranking.metric] * (ranking.metric != ACCURACY)]
    for metric in metrics or defaults:
        found = [phase for phase in phases or (TRAIN, VAL) if _curves(runs, metric, phase)]
        if not found and (metrics or metric == ranking.metric != LOSS):
            chosen = choose_ranking(runs, metric, _ranked_phase(phases))
            metric, found = chosen.metric, [chosen.phase]
        if found:
            panels[metric] = list(dict.fromkeys(panels.get(metric, []) + found))
    if not panels:
        raise ValueError("No run has a loss or a score to draw. Name a metric.")
    return panels


def _entries(runs: Mapping[str, Run], ranking: Ranking, group: Grouping) -> list[_Entry]:
    if not group and len(runs) <= len(COLOURS):
        # In name order, so that a run keeps its colour when the ranking changes.
        return [_Entry(name, [run]) for name, run in runs.items()]
    rows = standings(runs, ranking.metric, ranking.phase, group=group).rows
    if group:
        return [_Entry(f"{row.group} (n={len(row.runs)})", [runs[n] for n in row.runs]) for row in rows]
    return [_Entry(row.run, [runs[row.run]]) for row in rows]


def _positions(curve: Curve, by_epoch: bool) -> np.ndarray:
    return curve.epoch_axis if by_epoch else curve.steps


def _draw(axes: Axes, curves: Sequence[Curve], by_epoch: bool, **style: Any) -> None:
    if len(curves) > 1:
        x, values, low, high = band(curves, by_epoch)
        axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
    elif curves:
        x, values = _positions(curves[0], by_epoch), curves[0].values
    else:
        return
    is_dense = len(x) > 500
    marker = "s" if len(x) == 1 else None
    axes.plot(
        x, values, linewidth=0.7 if is_dense else 1.5, alpha=0.6 if is_dense else 1, marker=marker, **style
    )
    if len(broken := np.flatnonzero(~np.isfinite(values))):
        # A line that merely stopped would pass for a short run.
        on_top = axes.get_xaxis_transform()
        axes.plot(x[broken[0]], 1, "x", color=style["color"], transform=on_top, clip_on=False)
        axes.annotate("not finite", (x[broken[0]], 1), (4, -8), on_top, "offset points", fontsize=7)


def _draw_background(
    axes: Axes, entries: Sequence[_Entry], metric: str, phase: str, style: Any, by_epoch: bool
) -> None:
    curves = [curve for entry in entries for curve in _curves(entry.runs, metric, phase)]
    if curves:
        lines = [np.column_stack([_positions(curve, by_epoch), curve.values]) for curve in curves]
        axes.add_collection(
            LineCollection(lines, colors=_BACKGROUND, linewidths=0.6, linestyles=style, zorder=1)
        )


def _crop_blow_ups(axes: Axes, curves: Sequence[Curve]) -> None:
    if limits := range_without_blow_ups(curve.values for curve in curves):
        highest = max(curve.values.max(initial=0, where=np.isfinite(curve.values)) for curve in curves)
        axes.set_ylim(limits)
        axes.set_title(f"Cut off: values reach {highest:.2g}", loc="right", fontsize=8)


def _mark_best(axes: Axes, curve: Curve, row: int | None, by_epoch: bool, colour: str) -> None:
    """Every panel marks the same checkpoint."""
    if row is not None:
        axes.plot(_positions(curve, by_epoch)[row], curve.values[row], color=colour, zorder=4, **_BEST_MARKER)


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
        legend.append((Patch(color=NEUTRAL, alpha=0.18, linewidth=0), "lowest to highest"))
    if any(len(entry.runs) == 1 for entry in entries):
        phase = entries[0].runs[0].resolve_phase(ranking.phase)
        legend.append((line(**_BEST_MARKER), " ".join(filter(None, ["best", phase, ranking.metric]))))
    return legend
