"""Each run's best value against one hyperparameter."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from tb_losscurves.analysis.compare.experiments import experiments
from tb_losscurves.analysis.compare.groups import require_hparams
from tb_losscurves.analysis.compare.leaderboard import standings
from tb_losscurves.analysis.compare.ranking import choose_ranking
from tb_losscurves.analysis.loading import Runs, as_runs
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.short_names import shorten
from tb_losscurves.figures.curves import metric_title
from tb_losscurves.figures.paper import (
    COLOURS,
    add_legend,
    label_axes,
    new_sections,
    use_log_scale,
    use_log_values,
)
from tb_losscurves.format.tags import TOP1_ERROR
from tb_losscurves.reading.event_listing import natural_order

_LOG_AXIS_RATIO = 20
_MOST_VALUES_JOINED = 15
_TICK_CHARACTERS = 32


def plot_against(
    runs: Runs,
    hparam: str,
    metrics: Sequence[str] | None = None,
    phases: Sequence[str] | None = None,
    *,
    log: bool = False,
    title: str | None = None,
    together: bool = False,
) -> Figure:
    """One point a run, and a line through the mean at each value. Values that span decades get a log axis."""
    by_name = as_runs(runs)
    require_hparams(by_name.values(), [hparam])
    having = {name: run for name, run in by_name.items() if hparam in run.hparams}
    panels: Sequence[str | None] = metrics or (None,)
    found = {"": list(having)} if together else experiments(having, panels[0], group=True)
    figure, sections = new_sections(dict.fromkeys(found, len(panels)), title)
    for (section, all_axes), names in zip(sections, found.values(), strict=True):
        legend: dict[str, Artist] = {}
        for axes, metric in zip(all_axes, panels, strict=True):
            legend |= _draw_panel(
                axes, {name: having[name] for name in names}, hparam, metric, phases or (None,)
            )
            if log:
                use_log_values(axes)
        add_legend(section, [(handle, label) for label, handle in legend.items()])
    return figure


def _draw_panel(
    axes: Axes, runs: Mapping[str, Run], hparam: str, metric: str | None, phases: Sequence[str | None]
) -> dict[str, Artist]:
    places, is_numeric = _lay_out_x(axes, [run.hparams[hparam] for run in runs.values()])
    place_of, legend = dict(zip(runs, places, strict=True)), dict[str, Artist]()
    for phase, colour in zip(phases, cycle(COLOURS)):
        ranking, at_place = choose_ranking(runs.values(), metric, phase), defaultdict(list)
        for row in standings(runs, ranking).rows:
            if row.best_step is not None:
                at_place[place_of[row.run]].append(row.best)
        if not at_place:
            raise ValueError(f"No run that has {hparam!r} has a loss or a score to draw. Name a metric.")
        name = next(iter(runs.values())).resolve_phase(ranking.phase)
        legend[f"{name} (one run)".strip()] = _draw_runs(axes, at_place, colour)
        # A random search has one run at each of many values, and a line through those shows nothing.
        if len(at_place) <= _MOST_VALUES_JOINED:
            legend[f"{name} (mean)".strip()] = _draw_means(axes, at_place, colour, is_numeric)
    label_axes(axes, hparam, f"{metric_title(ranking.metric)}, best of each run")
    if ranking.metric == TOP1_ERROR:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return legend


def _draw_runs(axes: Axes, at_place: dict[float, list[float]], colour: str) -> Line2D:
    xs, ys = zip(*((x, y) for x in sorted(at_place) for y in at_place[x]), strict=True)
    return axes.plot(xs, ys, "o", color=colour, alpha=0.6, markersize=5)[0]


def _draw_means(axes: Axes, at_place: dict[float, list[float]], colour: str, are_joined: bool) -> Line2D:
    xs = sorted(at_place)
    means = [np.mean(at_place[x]) for x in xs]
    return axes.plot(xs, means, "-" if are_joined else "_", color=colour, ms=22)[0]


def _lay_out_x(axes: Axes, values: list[Any]) -> tuple[list[float], bool]:
    """Each value's place on the axis, and whether the values are numbers."""
    if all(isinstance(value, int | float) and not isinstance(value, bool) for value in values):
        if min(values) > 0 and max(values) / min(values) >= _LOG_AXIS_RATIO:
            use_log_scale(axes, "x")
        return values, True
    places = {name: place for place, name in enumerate(sorted(set(map(str, values)), key=natural_order))}
    is_crowded = sum(map(len, places)) > 40
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
    axes.set_xticks(range(len(places)), shorten(list(places), _TICK_CHARACTERS), parse_math=False, **slant)
    axes.set_xlim(-0.5, len(places) - 0.5)
    return [places[str(value)] for value in values], False
