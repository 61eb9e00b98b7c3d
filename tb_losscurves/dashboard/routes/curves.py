"""One metric's curves, thinned to what a chart can show."""

from collections.abc import Sequence

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.groups import band
from tb_losscurves.analysis.run import Run
from tb_losscurves.dashboard.plain import Answer, drawable
from tb_losscurves.dashboard.routes.board import Board
from tb_losscurves.dashboard.thinning import line_points, spread
from tb_losscurves.format.spellings import TRAIN

POINTS_IN_A_CURVE = 700
POINTS_IN_AN_ANSWER = 40_000
OUTLINED_RUNS = 300
POINTS_IN_OUTLINES = 12_000
MARKS_IN_A_CURVE = 30

Window = Sequence[float] | None


def curves(
    board: Board,
    metric: str,
    axis: str,
    runs: list[str],
    phases: list[str],
    grouped: bool = False,
    window: Window = None,
) -> Answer:
    """`runs` names runs, or seed groups if `grouped`. Zooming in sends a `window`, and so gets more detail."""
    found = []
    for name in dict.fromkeys(runs):
        members = board.group(name) if grouped else [board.run(name)]
        for phase in dict.fromkeys(phases):
            having = [(run, curve) for run in members if (curve := _find(run, metric, phase, axis))]
            if having:
                found.append((name, phase, having))
    most = _share(POINTS_IN_AN_ANSWER, len(found))
    return {
        "curves": [
            {"run": name, "phase": phase}
            | (
                _band(having, axis, window, most)
                if grouped
                else _single(board, *having[0], axis, window, most)
            )
            for name, phase, having in found
        ]
    }


def outlines(board: Board, metric: str, axis: str, window: Window = None) -> Answer:
    """One coarse curve for each run, to draw in grey behind the chosen ones."""
    found = []
    for row in board.rows:
        run = board.runs[row.run]
        phases = (run.resolve_phase(board.ranking.phase), run.resolve_phase(TRAIN), "")
        if curve := next(filter(None, (_find(run, metric, phase, axis) for phase in phases)), None):
            found.append((run, curve))
    kept = found[:OUTLINED_RUNS]
    most = _share(POINTS_IN_OUTLINES, len(kept))
    lines = []
    for run, curve in kept:
        x = _positions(run, curve, axis)
        rows, _ = _rows_to_draw(x, curve.values, window, most)
        lines.append(
            {"run": run.name, "phase": curve.phase, "x": _places(x[rows]), "y": drawable(curve.values[rows])}
        )
    note = f"Grey: the best {len(kept)} of {len(found):,} runs." if len(kept) < len(found) else None
    return {"curves": lines, "note": note}


def _share(points: int, curve_count: int) -> int:
    return min(POINTS_IN_A_CURVE, max(points // max(curve_count, 1), 4))


def _find(run: Run, metric: str, phase: str, axis: str) -> Curve | None:
    curve = run.find(metric, phase)
    return curve if curve and curve.phase == phase and (axis != "epoch" or curve.has_epochs) else None


def _positions(run: Run, curve: Curve, axis: str) -> np.ndarray:
    if axis == "time":
        return curve.wall_times - run.wall_times[0]
    return curve.epoch_axis if axis == "epoch" else curve.steps


def _places(x: np.ndarray) -> list[float]:
    """Positions keep every digit of a large step, and whole numbers stay short."""
    x = np.nan_to_num(x, posinf=0, neginf=0).clip(-(2**62), 2**62)
    return x.astype(np.int64).tolist() if (x % 1 == 0).all() else x.round(5).tolist()


def _rows_to_draw(
    x: np.ndarray, y: np.ndarray, window: Window, most: int
) -> tuple[np.ndarray, np.ndarray | None]:
    first, last = 0, len(x)
    if window:
        # One point beyond each edge carries the line to it.
        first = max(int(np.searchsorted(x, window[0])) - 1, 0)
        last = int(np.searchsorted(x, window[1], side="right")) + 1
    rows, means = line_points(y[first:last], most)
    return rows + first, means


def _line(x: np.ndarray, y: np.ndarray, window: Window, most: int, **alongside: np.ndarray) -> Answer:
    rows, means = _rows_to_draw(x, y, window, most)
    line = {"x": _places(x[rows])} | {
        name: drawable(values[rows]) for name, values in {"y": y, **alongside}.items()
    }
    return line if means is None else line | {"mean": drawable(means)}


def _marks(x: np.ndarray, window: Window, most: int) -> list[float]:
    inside = x[(x >= window[0]) & (x <= window[1])] if window else x
    return _places(inside[spread(len(inside), min(most, MARKS_IN_A_CURVE))]) if len(inside) else []


def _single(board: Board, run: Run, curve: Curve, axis: str, window: Window, most: int) -> Answer:
    x = _positions(run, curve, axis)
    restarts = np.searchsorted(curve.steps, curve.restarts).clip(max=len(x) - 1)
    line = _line(x, curve.values, window, most) | {
        "non_finite": _marks(x[~np.isfinite(curve.values)], window, most),
        "restarts": _marks(x[restarts], window, most),
        "superseded": _superseded(run, curve, axis, window, most),
    }
    if (best := _best_row(board, run, curve)) is not None and _marks(x[[best]], window, 1):
        line["best"] = {"x": _places(x[[best]])[0], "y": drawable(curve.values[[best]])[0]}
    return line


def _best_row(board: Board, run: Run, curve: Curve) -> int | None:
    """The curve's point at the run's best step, if it is of the phase that the leaderboard ranks."""
    row = (
        board.ranking.best_row(run, curve) if curve.phase == run.resolve_phase(board.ranking.phase) else None
    )
    return row if row is not None and np.isfinite(curve.values[row]) else None


def _superseded(run: Run, curve: Curve, axis: str, window: Window, most: int) -> list[Answer]:
    """A line for each launch that a restart replaced."""
    old = curve.superseded
    if not len(old) or (axis == "epoch" and not np.array_equal(curve.steps, curve.epochs)):
        return []
    old = old[np.argsort(old["wall_time"], kind="stable")]
    launches = np.split(old, np.flatnonzero(np.diff(old["step"]) <= 0) + 1)[-MARKS_IN_A_CURVE:]
    share = _share(most // 4, len(launches))
    return [
        _line(
            each["wall_time"] - run.wall_times[0] if axis == "time" else each["step"],
            each["value"],
            window,
            share,
        )
        for each in launches
    ]


def _band(seeds: list[tuple[Run, Curve]], axis: str, window: Window, most: int) -> Answer:
    x, mean, low, high = band([curve for _, curve in seeds], by_epoch=axis == "epoch")
    if axis == "time":
        x = np.mean([np.interp(x, curve.steps, _positions(run, curve, axis)) for run, curve in seeds], axis=0)
    line = _line(x, mean, window, most * 2 // 3, low=low, high=high)
    return line | {"non_finite": _marks(x[~np.isfinite(mean)], window, most)}
