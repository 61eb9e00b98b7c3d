"""The runs as last read, and the overview of one experiment that the page starts from."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from tb_losscurves.analysis.compare.experiments import experiments
from tb_losscurves.analysis.compare.groups import seed_groups
from tb_losscurves.analysis.compare.leaderboard import GroupRow, RunRow, standings
from tb_losscurves.analysis.compare.ranking import Ranking, choose_ranking
from tb_losscurves.analysis.run import Run
from tb_losscurves.analysis.short_names import shorten
from tb_losscurves.dashboard.parameters import AXES, MAX_RUNS, SMOOTHING, BadRequest
from tb_losscurves.dashboard.placing import as_places, placed_on
from tb_losscurves.dashboard.plain import Answer, plain
from tb_losscurves.format.journal import ABSENT
from tb_losscurves.format.spellings import ACCURACY, TRAIN, VAL
from tb_losscurves.format.tags import BY_STEP, LOSS, TOP1_ERROR, is_term
from tb_losscurves.reading.foreign.conventions import BOOKKEEPING

MAX_HPARAMS = 40
MAX_PROBLEMS = 100
EVERY_RUN = ""  # in place of a run that stands for its experiment
_HPARAM_CHARACTERS, _NAME_CHARACTERS = 200, 48
_FEW_EPOCHS, _MANY_STEPS = 3, 20


class Board:
    def __init__(self, runs: Mapping[str, Run], origin: str, problems: Sequence[str]) -> None:
        """`origin` says where the runs came from. A browser keeps the user's choices apart for each."""
        self.key = hashlib.sha256(origin.encode(errors="replace")).hexdigest()[:16]
        self.runs: dict[str, Run] = {}
        self.problems = list(problems)
        for name, run in runs.items():
            try:
                run.diagnose()
                self.runs[name] = run
            except Exception as error:  # Whatever is wrong with one run, the others are still shown.
                self.problems.append(f"Run {name!r} cannot be shown: {error}")
        self.experiments = lru_cache(16)(lambda metric, grouped: experiments(self.runs, metric, grouped))
        self.overview = lru_cache(16)(lambda *choice: _Overview(self, *choice).answer())

    def run(self, name: str) -> Run:
        if name not in self.runs:
            raise BadRequest(
                f"There is no run {name!r}. Press TensorBoard's reload button to list them again."
            )
        return self.runs[name]

    def experiment(self, member: str | None, rank: Sequence[str] | None, grouped: bool) -> dict[str, Run]:
        """The one that holds this run, or else the one that was written last. Its title may change, as runs come."""
        if member == EVERY_RUN or not self.runs:
            return self.runs
        if member not in self.runs:
            member = max(self.runs, key=lambda name: self.runs[name].wall_times[1])
        found = self.experiments(rank[0] if rank else None, grouped)
        names = next(names for names in found.values() if member in names)
        return {name: self.runs[name] for name in names}

    @cached_property
    def group_of(self) -> dict[str, str]:
        return {run: group for group, runs in seed_groups(self.runs).items() for run in runs}

    @property
    def has_seeds(self) -> bool:
        return len(set(self.group_of.values())) < len(self.runs)


class _Overview:
    def __init__(self, board: Board, member: str | None, rank: tuple, grouped: bool) -> None:
        self._board, self._is_together, self._grouped = board, member == EVERY_RUN, grouped
        self._runs = board.experiment(member, rank, grouped)
        self._rank = rank if rank and any(run.find(*rank[:2]) for run in self._runs.values()) else None
        self._runs = board.experiment(member, self._rank, grouped)
        self._ranking = choose_ranking(self._runs.values(), *self._rank or ())

    def answer(self) -> Answer:
        board, ranking = self._board, self._ranking
        table = standings(self._runs, ranking)
        groups = standings(self._runs, ranking, True) if self._grouped and board.has_seeds else None
        # Bookkeeping differs in every run, and would put paths and host names in a report.
        hparams = [key for key in table.hparams if key not in BOOKKEEPING][:MAX_HPARAMS]
        runs = {row.run: self._run_row(rank, row, hparams) for rank, row in enumerate(table.rows, 1)}
        group_rows = [
            _group_row(rank, row, runs, hparams) for rank, row in enumerate(groups.rows if groups else (), 1)
        ]
        found = board.experiments(self._rank[0] if self._rank else None, self._grouped)
        named = [
            curve.phase for run in self._runs.values() if (curve := run.find(ranking.metric, ranking.phase))
        ]
        outside = [name for name in board.runs if name not in runs]
        names = [list(runs), outside, [row["name"] for row in group_rows]]
        return self._curves() | {
            "key": board.key,
            "problems": board.problems[:MAX_PROBLEMS],
            "experiments": [
                {"title": title, "member": its[0], "runs": len(its)} for title, its in found.items()
            ],
            "member": EVERY_RUN if self._is_together else next(iter(self._runs), None),
            "runs": list(runs.values()),
            "groups": group_rows,
            "has_seeds": board.has_seeds,
            "sampled": [_sampled(board.runs[name], name) for name in [*runs, *outside]],
            "labels": [
                pair for each in names for pair in zip(each, shorten(each, _NAME_CHARACTERS), strict=True)
            ],
            "hparams": hparams,
            "ranking": {
                "metric": ranking.metric,
                "phase": ranking.phase,
                "mode": ranking.mode,
                "phases": sorted(set(named)) or [ranking.phase],
                "note": ranking.note,
                "remarks": (groups or table).remarks,
                "is_chosen": self._rank is not None,
            },
            "limits": {"runs": MAX_RUNS, "smoothing": SMOOTHING},
        }

    def _curves(self) -> Answer:
        phases: dict[str, dict[str, None]] = defaultdict(dict)
        for run in self._runs.values():
            for (metric, phase), curve in run.series.items():
                # The logger's curves by step are drawn where the axis is steps.
                phases[metric.removeprefix(BY_STEP) if curve.is_ours else metric][phase] = None
                if metric == ACCURACY and run.find(TOP1_ERROR, phase):
                    phases[TOP1_ERROR][phase] = None
        ranked = TOP1_ERROR if self._ranking.metric == ACCURACY else self._ranking.metric
        first = [name for name in dict.fromkeys([LOSS, ranked, TOP1_ERROR]) if name in phases]
        roles = {run.resolve_phase(role): role for role in (VAL, TRAIN) for run in self._runs.values()}
        # A phase that only stands in for validation shares its dashes only if no run has the real thing.
        if any(VAL in listed for listed in phases.values()):
            roles = {name: role for name, role in roles.items() if role == TRAIN or name != "test"}
        order = {TRAIN: 0, VAL: 1}
        return {
            "metrics": [
                {"name": name, "phases": sorted(listed, key=lambda each: order.get(roles.get(each, ""), 2))}
                for name, listed in sorted(phases.items())
            ],
            "first_metrics": (first or sorted(phases))[:2],
            "terms": sorted(filter(is_term, phases)),
            "roles": list(roles.items()),
        }

    def _run_row(self, rank: int, row: RunRow, hparams: list[str]) -> Answer:
        run, is_ranked = self._runs[row.run], row.best_step is not None
        main = [curve for curve in run.series.values() if curve.metric in (LOSS, self._ranking.metric)]
        has_epochs = bool(main) and all(run.placed(each.metric, each.phase, "epoch") for each in main)
        steps = run.find(BY_STEP + LOSS, TRAIN) if run.journal else None
        return {
            "name": row.run,
            "group": self._board.group_of[row.run],
            "rank": rank if math.isfinite(row.best) else None,
            "best": plain(row.best) if is_ranked else None,
            "best_step": row.best_step,
            "best_epoch": plain(row.best_epoch),
            "best_at": _best_places(run, self._ranking) if math.isfinite(row.best) else None,
            "last": plain(row.last) if is_ranked else None,
            "top1_error": _if_finite(row.top1_error),
            "duration": _if_finite(row.duration),
            "updated": _if_finite(run.wall_times[1], 3),
            "has_epochs": has_epochs,
            "is_young": steps is not None
            and len(run.journal) < _FEW_EPOCHS
            and len(steps.steps) >= _MANY_STEPS,
            "findings": [
                {"kind": finding.kind, "severity": finding.severity, "message": finding.message}
                for finding in run.diagnose()
            ],
            "hparams": _settings(row.hparams, hparams),
        }


def _best_places(run: Run, ranking: Ranking) -> Answer:
    """Where the best value lies on each axis, and in which phase."""
    places: Answer = {}
    for axis in AXES:
        if (placed := placed_on(run, ranking.metric, ranking.phase, axis, is_finest=False)) is not None:
            best = placed.curve.best_index(ranking.mode)
            places |= {axis: as_places(placed.x[[best]])[0], "phase": placed.curve.phase}
    return places


def _sampled(run: Run, name: str) -> Answer:
    files = run.journal["file"]
    return {
        "name": name,
        "phases": [phase for phase, rows in run.journal.by_phase.items() if files[rows].max() != ABSENT],
    }


def _group_row(rank: int, row: GroupRow, runs: dict[str, Answer], hparams: list[str]) -> Answer:
    members, findings = [runs[name] for name in row.runs], defaultdict(list)
    for member in members:
        for finding in {each["kind"]: each for each in member["findings"]}.values():
            findings[finding["kind"], finding["severity"]].append(member["name"])
    return {
        "name": row.group,
        "rank": rank if row.n else None,
        "runs": row.runs,
        "n": row.n,
        "failed": row.failed or None,
        "best": _if_finite(row.mean),
        "spread": _if_finite(row.std),
        "low": _if_finite(row.low),
        "high": _if_finite(row.high),
        "top1_error": _if_finite(row.top1_error),
        "duration": _if_finite(row.duration),
        "updated": max(member["updated"] or 0 for member in members),
        "has_epochs": all(member["has_epochs"] for member in members),
        "is_young": all(member["is_young"] for member in members),
        "findings": [
            {
                "kind": kind,
                "severity": severity,
                "message": ", ".join(names),
                "share": f"{len(names)}/{len(members)}",
            }
            for (kind, severity), names in findings.items()
        ],
        "hparams": _settings(row.hparams, hparams),
    }


def _settings(hparams: dict[str, Any], keys: list[str]) -> Answer:
    def shown(value: Any) -> Any:
        if type(value) in (int, float) and abs(value) < 2**53:
            return value
        return text if len(text := str(value)) <= _HPARAM_CHARACTERS else text[: _HPARAM_CHARACTERS - 1] + "…"

    return {key: shown(hparams[key]) for key in keys if key in hparams}


def overview(
    board: Board, member: str | None = None, rank: list | None = None, grouped: bool = False
) -> Answer:
    """`member` is a run of the experiment to show. `rank` is a metric, a phase and perhaps a direction."""
    return board.overview(member, tuple(rank or ()), grouped)


def _if_finite(value: float, decimals: int | None = None) -> float | None:
    if not math.isfinite(value):
        return None
    return plain(value) if decimals is None else round(value, decimals)
