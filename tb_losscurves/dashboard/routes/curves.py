"""One metric's curves, thinned to what a chart can show."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tb_losscurves.analysis.axes import Placed
from tb_losscurves.analysis.compare.groups import band, seed_groups
from tb_losscurves.analysis.run import Run
from tb_losscurves.dashboard.parameters import BadRequest
from tb_losscurves.dashboard.placing import as_places, placed_on
from tb_losscurves.dashboard.plain import Answer, drawable
from tb_losscurves.dashboard.routes.board import Board
from tb_losscurves.dashboard.thinning import line_points, spread
from tb_losscurves.format.spellings import TRAIN, VAL

POINTS_IN_A_CURVE = 700
POINTS_IN_AN_ANSWER = 40_000
OUTLINED_RUNS = 300
POINTS_IN_OUTLINES = 12_000
MARKS_IN_A_CURVE = 30
Window = Sequence[float] | None


class _Detail(NamedTuple):
    """How much of a curve is wanted."""

    window: Window
    most: int
    smoothing: Sequence[float] = ()


def curves(
    board: Board,
    metric: str,
    axis: str,
    runs: list[str],
    phases: list[str],
    grouped: bool = False,
    window: Window = None,
    smoothing: Sequence[float] = (),
    member: str | None = None,
    rank: list | None = None,
) -> Answer:
    """`runs` names runs, or an experiment's seed groups. Zooming in sends a `window`, and so gets more detail."""
    groups, found = seed_groups(board.experiment(member, rank, True)) if grouped else {}, []
    for name in dict.fromkeys(runs):
        if grouped and name not in groups:
            raise BadRequest(f"There is no seed group {name!r}.")
        members = list(map(board.run, groups.get(name, [name])))
        for phase in dict.fromkeys(phases):
            if having := [(run, placed) for run in members if (placed := _find(run, metric, phase, axis))]:
                found.append((name, phase, having))
    detail = _Detail(window, _share(POINTS_IN_AN_ANSWER, len(found)), smoothing)
    return {
        "curves": [
            {"run": name, "phase": phase}
            | (_band(having, axis, detail) if grouped else _single(*having[0], axis, detail))
            for name, phase, having in found
        ]
    }


def outlines(
    board: Board,
    metric: str,
    axis: str,
    window: Window = None,
    member: str | None = None,
    rank: list | None = None,
) -> Answer:
    """One coarse curve for each run of an experiment, to draw in grey behind the chosen ones."""
    found = []
    for row in board.overview(member, tuple(rank or ()), False)["runs"]:
        run = board.runs[row["name"]]
        phases = (run.resolve_phase(VAL), run.resolve_phase(TRAIN), "")
        if placed := next(filter(None, (_find(run, metric, phase, axis) for phase in phases)), None):
            found.append((row["name"], placed))
    kept = found[:OUTLINED_RUNS]
    detail = _Detail(window, _share(POINTS_IN_OUTLINES, len(kept)))
    lines = [
        {"run": name, "phase": curve.phase} | _line(x, curve.values, detail) for name, (curve, x) in kept
    ]
    note = f"Grey: the best {len(kept)} of {len(found):,} runs." if len(kept) < len(found) else None
    return {"curves": lines, "note": note}


def _share(points: int, curve_count: int) -> int:
    return min(POINTS_IN_A_CURVE, max(points // max(curve_count, 1), 4))


def _find(run: Run, metric: str, phase: str, axis: str) -> Placed | None:
    placed = placed_on(run, metric, phase, axis)
    return placed if placed and placed.curve.phase == phase else None


def _line(x: np.ndarray, y: np.ndarray, detail: _Detail, **alongside: np.ndarray) -> Answer:
    first, last, series = 0, len(x), {"y": y, **alongside}
    if detail.window:
        # One point beyond each edge carries the line to it.
        first = max(int(np.searchsorted(x, detail.window[0])) - 1, 0)
        last = int(np.searchsorted(x, detail.window[1], side="right")) + 1
    rows = first + line_points(y[first:last], detail.most)
    line: Answer = {"x": as_places(x[rows])} | {
        name: drawable(values[rows]) for name, values in series.items()
    }
    if detail.smoothing:
        line["smoothed"] = {
            f"{weight:g}": {
                name: drawable(_smoothed(values, weight)[rows]) for name, values in series.items()
            }
            for weight in detail.smoothing
        }
    return line


def _smoothed(values: np.ndarray, weight: float) -> np.ndarray:
    """TensorBoard's debiased exponential average, over every point. Gaps stay gaps."""
    import pandas as pd

    finite = pd.Series(values).where(np.isfinite(values))
    return finite.ewm(alpha=1 - weight, ignore_na=True).mean().where(finite.notna()).to_numpy()


def _marks(x: np.ndarray, detail: _Detail) -> list[float]:
    inside = x[(x >= detail.window[0]) & (x <= detail.window[1])] if detail.window else x
    return as_places(inside[spread(len(inside), min(detail.most, MARKS_IN_A_CURVE))]) if len(inside) else []


def _single(run: Run, placed: Placed, axis: str, detail: _Detail) -> Answer:
    curve, x = placed
    restarts = np.searchsorted(curve.steps, curve.restarts).clip(max=len(x) - 1)
    return _line(x, curve.values, detail) | {
        "non_finite": _marks(x[~np.isfinite(curve.values)], detail),
        "restarts": _marks(x[restarts], detail),
        "superseded": _superseded(run, placed, axis, detail),
        "has_step_samples": axis == "step"
        and curve.is_ours
        and not curve.counts_epochs
        and _trains(run, curve.phase),
    }


def _trains(run: Run, phase: str) -> bool:
    return bool(run.journal["trains"][run.journal.by_phase.get(phase, [])].any())


def _superseded(run: Run, placed: Placed, axis: str, detail: _Detail) -> list[Answer]:
    """A line for each launch that a restart replaced, where its steps are this axis's."""
    old = placed.curve.superseded
    if not len(old) or (axis != "time" and not np.array_equal(placed.curve.steps, placed.x)):
        return []
    old = old[np.argsort(old["wall_time"], kind="stable")]
    launches = np.split(old, np.flatnonzero(np.diff(old["step"]) <= 0) + 1)[-MARKS_IN_A_CURVE:]
    each = _Detail(detail.window, _share(detail.most // 4, len(launches)))
    return [
        _line(
            points["wall_time"] - run.wall_times[0] if axis == "time" else points["step"],
            points["value"],
            each,
        )
        for points in launches
    ]


def _band(seeds: list[tuple[Run, Placed]], axis: str, detail: _Detail) -> Answer:
    x, mean, low, high, runs = band([placed for _, placed in seeds])
    drops = np.flatnonzero((np.diff(runs) < 0) & (runs[1:] > 0))[:MARKS_IN_A_CURVE] + 1
    lost = np.sort(np.concatenate([placed.x[~np.isfinite(placed.curve.values)][:1] for _, placed in seeds]))
    return _line(x, mean, detail._replace(most=detail.most * 2 // 3), low=low, high=high) | {
        "non_finite": _marks(lost, detail),
        "remaining": list(zip(as_places(x[drops]), drawable(mean[drops]), runs[drops].tolist(), strict=True)),
    }
