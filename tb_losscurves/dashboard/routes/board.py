"""The runs as last read, ranked, and the overview that the page starts from."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from tb_losscurves.analysis.groups import BOOKKEEPING, seed_groups
from tb_losscurves.analysis.leaderboard import GroupRow, RunRow, standings
from tb_losscurves.analysis.run import Run
from tb_losscurves.dashboard.parameters import MAX_RUNS, BadRequest
from tb_losscurves.dashboard.plain import Answer, plain
from tb_losscurves.format.journal import ABSENT
from tb_losscurves.format.spellings import ACCURACY, TRAIN, VAL
from tb_losscurves.format.tags import LOSS, TOP1_ERROR

MAX_HPARAMS = 40
MAX_PROBLEMS = 100
_HPARAM_CHARACTERS = 200


class Board:
    def __init__(self, runs: Mapping[str, Run], origin: str, problems: Sequence[str]) -> None:
        """`origin` says where the runs came from. A browser keeps the user's choices apart for each."""
        self._key = hashlib.sha256(origin.encode(errors="replace")).hexdigest()[:16]
        self.runs: dict[str, Run] = {}
        self._problems = list(problems)
        for name, run in runs.items():
            try:
                run.diagnose()
                self.runs[name] = run
            except Exception as error:  # Whatever is wrong with one run, the others are still shown.
                self._problems.append(f"Run {name!r} cannot be shown: {error}")
        self.ranking, self.rows, hparams = standings(self.runs)
        # Bookkeeping differs in every run, and would put paths and host names in a report.
        self._hparams = [key for key in hparams if key not in BOOKKEEPING][:MAX_HPARAMS]

    def run(self, name: str) -> Run:
        if name not in self.runs:
            raise BadRequest(
                f"There is no run {name!r}. Press TensorBoard's reload button to list them again."
            )
        return self.runs[name]

    def group(self, name: str) -> list[Run]:
        if name not in self._groups:
            raise BadRequest(f"There is no seed group {name!r}.")
        return [self.runs[member] for member in self._groups[name]]

    @cached_property
    def _groups(self) -> dict[str, list[str]]:
        return seed_groups(self.runs)

    @cached_property
    def overview(self) -> Answer:
        runs = {row.run: self._run_row(rank, row) for rank, row in enumerate(self.rows, 1)}
        has_seeds = len(self._groups) < len(self.runs)
        groups = standings(self.runs, group=True).rows if has_seeds else []
        metric, phase, _, note = self.ranking
        named = Counter(curve.phase for run in self.runs.values() if (curve := run.find(metric, phase)))
        phases = self._phases_by_metric()
        first = [name for name in dict.fromkeys([LOSS, TOP1_ERROR, metric]) if name in phases]
        if TOP1_ERROR in first and ACCURACY in first:
            first.remove(ACCURACY)
        roles = {run.resolve_phase(role): role for role in (VAL, TRAIN) for run in self.runs.values()}
        # A phase that only stands in for validation shares its dashes only if no run has the real thing.
        if any(VAL in listed for listed in phases.values()):
            roles = {name: role for name, role in roles.items() if role == TRAIN or name != "test"}
        order = {TRAIN: 0, VAL: 1}
        return {
            "key": self._key,
            "problems": self._problems[:MAX_PROBLEMS],
            "runs": list(runs.values()),
            "groups": [self._group_row(rank, row, runs) for rank, row in enumerate(groups, 1)],
            "hparams": self._hparams,
            "ranking": {"metric": metric, "phase": next(iter(named), phase), "note": note},
            "metrics": [
                {"name": name, "phases": sorted(listed, key=lambda each: order.get(roles.get(each, ""), 2))}
                for name, listed in sorted(phases.items())
            ],
            "first_metrics": (first or sorted(phases))[:2],
            "roles": list(roles.items()),
            "limits": {"runs": MAX_RUNS},
        }

    def _phases_by_metric(self) -> dict[str, dict[str, None]]:
        phases: dict[str, dict[str, None]] = defaultdict(dict)
        for run in self.runs.values():
            for metric, phase in run.series:
                phases[metric][phase] = None
                if metric == ACCURACY and run.find(TOP1_ERROR, phase):
                    phases[TOP1_ERROR][phase] = None
        return phases

    def _run_row(self, rank: int, row: RunRow) -> Answer:
        run = self.runs[row.run]
        curves = run.series.values()
        is_ranked = row.best_step is not None
        files = run.journal["file"]
        return {
            "name": row.run,
            "rank": rank if math.isfinite(row.best) else None,
            "best": plain(row.best) if is_ranked else None,
            "best_step": row.best_step,
            "best_epoch": plain(row.best_epoch),
            "last": plain(row.last) if is_ranked else None,
            "top1_error": _if_finite(row.top1_error),
            "duration": _if_finite(row.duration),
            "updated": _if_finite(run.wall_times[1], 3),
            "has_epochs": all(
                curve.has_epochs for curve in curves if curve.metric in (LOSS, self.ranking.metric)
            )
            and any(curve.has_epochs for curve in curves),
            "findings": [
                {"kind": finding.kind, "severity": finding.severity, "message": finding.message}
                for finding in run.diagnose()
            ],
            "hparams": self._settings(row.hparams),
            "data": _kind_of_data(run),
            "sample_phases": [
                phase
                for phase, rows in run.journal.by_phase.items()
                if files[rows].max() != ABSENT and run.store.stored_epochs(phase)
            ],
        }

    def _group_row(self, rank: int, row: GroupRow, runs: dict[str, Answer]) -> Answer:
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
            "updated": max(runs[name]["updated"] or 0 for name in row.runs),
            "has_epochs": all(runs[name]["has_epochs"] for name in row.runs),
            "hparams": self._settings(row.hparams),
        }

    def _settings(self, hparams: dict[str, Any]) -> Answer:
        def shown(value: Any) -> Any:
            is_number = type(value) in (int, float) and abs(value) < 2**53
            return value if is_number else str(value)[:_HPARAM_CHARACTERS]

        return {key: shown(hparams[key]) for key in self._hparams if key in hparams}


def _kind_of_data(run: Run) -> str | None:
    """Equal for runs that seem to share a data set, which are the ones worth showing side by side."""
    if not (passes := run.journal.passes):
        return None
    held_out = run.journal.entry(passes.get(run.resolve_phase(VAL), next(iter(passes.values())))[0])
    return f"{held_out.task} {held_out.classes} {held_out.count}"


def overview(board: Board) -> Answer:
    return board.overview


def _if_finite(value: float, decimals: int | None = None) -> float | None:
    if not math.isfinite(value):
        return None
    return plain(value) if decimals is None else round(value, decimals)
