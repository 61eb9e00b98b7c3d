"""Runs, or groups of seeds, in order of merit."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from tb_losscurves.analysis.axes import Axis
from tb_losscurves.analysis.compare.experiments import ALL_RUNS, experiments
from tb_losscurves.analysis.compare.groups import Grouping, differing_hparams, seed_groups, t_interval
from tb_losscurves.analysis.compare.ranking import Ranking, choose_ranking
from tb_losscurves.analysis.compare.remarks import lead_within_spread, points_set_aside
from tb_losscurves.analysis.loading import Runs, as_runs
from tb_losscurves.analysis.run import Run
from tb_losscurves.format.monitor import Mode
from tb_losscurves.format.spellings import ACCURACY, TRAIN, VAL
from tb_losscurves.format.tags import LOSS, TOP1_ERROR

if TYPE_CHECKING:
    import pandas as pd


class RunRow(NamedTuple):
    run: str
    best: float
    best_step: int | None
    best_epoch: float | None
    last: float
    last_step: int | None
    last_epoch: float | None
    top1_error: float  # at the best step
    train_loss: float  # the last one
    duration: float
    findings: list[str]
    hparams: dict[str, Any]


class GroupRow(NamedTuple):
    group: str
    n: int
    mean: float  # of each run's best value
    std: float
    low: float
    high: float
    failed: int  # runs with no finite value, which `n` leaves out
    top1_error: float
    duration: float
    findings: list[str]
    runs: list[str]
    hparams: dict[str, Any]


class Standings(NamedTuple):
    """A leaderboard as plain data, best first. `hparams` are the keys that differ."""

    ranking: Ranking
    rows: list[Any]
    hparams: list[str]
    remarks: list[str]


def by_experiment(
    runs: Mapping[str, Run],
    metric: str | None = None,
    phase: str | None = None,
    *,
    mode: Mode | None = None,
    group: Grouping = False,
    together: bool = False,
) -> dict[str, Standings]:
    """Raises only if no run at all has the metric."""
    asked = choose_ranking(runs.values(), metric, phase, mode) if metric or phase else None
    found = {ALL_RUNS: list(runs)} if together else experiments(runs, asked and asked.metric, group)
    tables = {}
    for title, names in found.items():
        some = {name: runs[name] for name in names}
        try:
            ranking = choose_ranking(some.values(), metric, phase, mode)
        except ValueError:
            assert asked is not None
            ranking = asked._replace(note=f"These runs have no {asked.phase} {asked.metric}.")
        tables[title] = standings(some, ranking, group)
    return tables


def standings(runs: Mapping[str, Run], ranking: Ranking, group: Grouping = False) -> Standings:
    keys = differing_hparams(runs.values())
    sign = 1 if ranking.mode == "min" else -1
    rows = _in_one_unit([_run_row(name, run, ranking, keys) for name, run in runs.items()], runs, ranking)
    rows.sort(key=lambda row: (_nan_last(sign * row.best), _nan_last(row.train_loss)))
    by_name = {row.run: row for row in rows}
    groups = [
        _group_row(label, [by_name[name] for name in names])
        for label, names in seed_groups(runs, group or True).items()
    ]
    groups.sort(key=lambda row: _nan_last(sign * row.mean))
    set_aside = points_set_aside({name: _set_aside(run, ranking) for name, run in runs.items()})
    remarks = list(filter(None, [_lead_remark(rows, groups, bool(group)), set_aside]))
    if not group:
        return Standings(ranking, rows, keys, remarks)
    return Standings(
        ranking, groups, [key for key in keys if any(key in row.hparams for row in groups)], remarks
    )


def _lead_remark(rows: list[RunRow], groups: list[GroupRow], is_grouped: bool) -> str | None:
    """Of the first two groups, or of the best run and the best of another recipe."""
    best = {row.run: row.best for row in rows if math.isfinite(row.best)}
    seeds = {group.group: [best[name] for name in group.runs if name in best] for group in groups if group.n}
    if is_grouped:
        labels = list(seeds)[:2]
        leaders = [(label, seeds[label]) for label in labels]
    else:
        label_of = {name: group.group for group in groups for name in group.runs}
        first_of = {label_of[name]: name for name in reversed(best)}
        labels = list(dict.fromkeys(label_of[name] for name in best))[:2]
        leaders = [(first_of[label], [best[first_of[label]]]) for label in labels]
    theirs = [seeds[label] for label in labels if len(seeds[label]) > 1]
    return lead_within_spread(leaders, theirs or list(seeds.values()))


def _set_aside(run: Run, ranking: Ranking) -> tuple[int, int]:
    """Of the ranked curve, or else of the first loss that lost any."""
    ranked = run.find(ranking.metric, ranking.phase)
    for curve in filter(None, [ranked, *(each for each in run.all_series.values() if each.metric == LOSS)]):
        if len(curve.superseded):
            return len(curve.superseded), len(curve.superseded) + len(curve.steps)
    return 0, 0


def leaderboard(
    runs: Runs,
    metric: str | None = None,
    phase: str | None = None,
    *,
    mode: Mode | None = None,
    group: Grouping = False,
    together: bool = False,
) -> pd.DataFrame:
    """One row a run, by `experiment` and then best first. `runs` may also be the folder that holds them.

    The default metric is the runs' monitor, or the validation loss. The columns `metric` and `phase`, and
    `attrs["note"]`, say what was used. `group=True` gives one row for the runs that differ only by seed,
    and `group="lr"` or a list of keys one for the runs that agree on those. `together` ranks all runs as one.
    """
    import pandas as pd

    tables = by_experiment(as_runs(runs), metric, phase, mode=mode, group=group, together=together)
    listed = [(title, each.ranking, row) for title, each in tables.items() for row in each.rows]
    rows = [row for *_, row in listed]
    table = pd.DataFrame(rows, columns=GroupRow._fields if group else RunRow._fields).drop(columns="hparams")
    if not group:
        table = table.astype(
            {"best_step": "Int64", "last_step": "Int64", "best_epoch": float, "last_epoch": float}
        )
    table["findings"] = [", ".join(row.findings) for row in rows]
    table[["metric", "phase", "experiment"]] = [
        (ranking.metric, ranking.phase, title) for title, ranking, _ in listed
    ]
    keys = sorted({key for each in tables.values() for key in each.hparams})
    settings = {
        f"hparams.{key}" if key in table else key: [row.hparams.get(key) for row in rows] for key in keys
    }
    table = pd.concat([table, pd.DataFrame(settings)], axis="columns")
    notes = {title: " ".join([each.ranking.note, *each.remarks]) for title, each in tables.items()}
    table.attrs["note"] = " ".join(
        f"{title}: {note}" if len(notes) > 1 else note for title, note in notes.items()
    )
    return table


def _nan_last(value: float) -> float:
    return value if math.isfinite(value) else math.inf


def _run_row(name: str, run: Run, ranking: Ranking, keys: Sequence[str]) -> RunRow:
    curve, train = run.find(ranking.metric, ranking.phase), run.find(LOSS, TRAIN)
    best = curve.best(ranking.mode) if curve else None
    last = shown.point(-1) if (shown := curve or train) else None
    return RunRow(
        run=name,
        best=best.value if best else math.nan,
        best_step=best.step if best else None,
        best_epoch=best.epoch if best else None,
        last=last.value if curve and last else math.nan,
        last_step=last.step if last else None,
        last_epoch=last.epoch if last else None,
        top1_error=_error_at_best(run, ranking),
        train_loss=float(train.values[-1]) if train else math.nan,
        duration=run.duration,
        findings=list(dict.fromkeys(finding.kind for finding in run.diagnose())),
        hparams={key: run.hparams[key] for key in keys if key in run.hparams},
    )


def _error_at_best(run: Run, ranking: Ranking) -> float:
    for axis in get_args(Axis):
        errors = run.placed(TOP1_ERROR, ranking.phase or VAL, axis)
        if errors is not None and (row := ranking.best_row(run, errors, axis)) is not None:
            return float(errors.curve.values[row])
    return math.nan


def _in_one_unit(rows: list[RunRow], runs: Mapping[str, Run], ranking: Ranking) -> list[RunRow]:
    """Where some runs log accuracy in percent and others as a fraction, all become fractions."""
    if ranking.metric != ACCURACY:
        return rows
    in_percent = {
        name: run.is_in_percent(curve)
        for name, run in runs.items()
        if (curve := run.find(ACCURACY, ranking.phase))
    }
    if all(in_percent.values()):
        return rows
    return [
        row._replace(best=row.best / 100, last=row.last / 100) if in_percent.get(row.run) else row
        for row in rows
    ]


def _group_row(label: str, rows: list[RunRow]) -> GroupRow:
    scored = [row for row in rows if math.isfinite(row.best)]
    count, values = len(scored), np.array([row.best for row in scored])
    mean = float(values.mean()) if count else math.nan
    std = float(values.std(ddof=1)) if count > 1 else math.nan
    kinds = Counter(kind for row in rows for kind in row.findings)
    return GroupRow(
        label,
        count,
        mean,
        std,
        *t_interval(mean, std / math.sqrt(count or 1), count),
        failed=len(rows) - count,
        top1_error=sum(row.top1_error for row in scored) / count if count else math.nan,
        duration=sum(row.duration for row in rows) / len(rows),
        findings=[f"{kind} ({times}/{len(rows)})" for kind, times in kinds.items()],
        runs=[row.run for row in rows],
        hparams={k: v for k, v in rows[0].hparams.items() if all(row.hparams.get(k) == v for row in rows)},
    )
