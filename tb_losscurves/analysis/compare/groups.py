"""Which hyperparameters differ, which runs differ only by seed, and what such runs do on average."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tb_losscurves.analysis.axes import Placed
from tb_losscurves.analysis.compare.stems import is_seed, stems_of
from tb_losscurves.analysis.run import Run
from tb_losscurves.reading.foreign.conventions import BOOKKEEPING, NAME_IS_THE_FOLDER_BESIDE

CONFIDENCE = 0.95
_LONGEST_LABEL = 60

Grouping = bool | str | Sequence[str]


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    runs: np.ndarray  # how many there are at each place


def _comparable(value: Any) -> Any:
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def differing_hparams(runs: Iterable[Run]) -> list[str]:
    """The keys, of any run, whose values are not the same in all of them."""
    settings = [run.hparams for run in runs]
    values = defaultdict(list)
    for hparams in settings:
        for key, value in hparams.items():
            values[key].append(_comparable(value))
    return sorted(key for key, seen in values.items() if len(seen) < len(settings) or len(set(seen)) > 1)


def require_hparams(runs: Iterable[Run], keys: Iterable[str]) -> None:
    known = sorted({key for run in runs for key in run.hparams})
    for key in keys:
        if key not in known:
            listed = ", ".join(known[:20]) + (", ..." if known[20:] else "")
            raise ValueError(f"No run has the hyperparameter {key!r}. They have {listed or 'none'}.")


def seed_groups(runs: Mapping[str, Run], by: Grouping = True) -> dict[str, list[str]]:
    """Run names by group: those that differ only by seed or fold, or those that agree on the hyperparameters `by`."""
    differing = differing_hparams(runs.values())
    if isinstance(by, bool):
        is_folder_name = all(run.hparams.get(NAME_IS_THE_FOLDER_BESIDE) for run in runs.values())
        ignored = {*BOOKKEEPING, *["name"] * is_folder_name}
        keys = [key for key in differing if key not in ignored and not is_seed(key)]
    else:
        keys = [by] if isinstance(by, str) else list(by)
        require_hparams(runs.values(), keys)

    alike = defaultdict(list)
    for name, run in runs.items():
        alike[tuple((key, _comparable(run.hparams[key])) for key in keys if key in run.hparams)].append(name)

    groups: dict[str, list[str]] = {}
    stem_of = stems_of(runs)
    for settings, names in alike.items():
        described = ", ".join(f"{key}={value}" for key, value in settings)
        stems = defaultdict(list)
        for name in names:  # names may show a difference that no hyperparameter records
            stems[stem_of[name] or "runs"].append(name)
        if not isinstance(by, bool):
            labelled = {described or f"no {', '.join(keys)}": names}
        elif len(stems) == 1 and described and (len(described) <= _LONGEST_LABEL or "runs" in stems):
            labelled = {described if len(described) <= _LONGEST_LABEL else names[0]: names}
        else:
            is_short = 0 < len(described) <= _LONGEST_LABEL
            labelled = {f"{stem} ({described})" if is_short else stem: some for stem, some in stems.items()}
        for label, members in labelled.items():
            groups[f"{label} ({members[0]})" if label in groups else label] = members
    return groups


def t_interval(mean: float, standard_error: float, count: int) -> tuple[float, float]:
    """Student's 95% interval. NaN for a single value."""
    if count < 2:
        return math.nan, math.nan
    from scipy.special import stdtrit

    half_width = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * standard_error
    return mean - half_width, mean + half_width


def band(curves: Sequence[Placed]) -> Band:
    """The mean, lowest and highest of several runs' curves, of those that have a finite value at each place."""
    x = np.unique(np.concatenate([placed.x for placed in curves]))
    values = np.empty((len(curves), len(x)))
    for row, (curve, axis) in zip(values, curves, strict=True):
        distinct, places = np.unique(axis, return_inverse=True)
        row[:] = np.interp(
            x, distinct, np.bincount(places, curve.values) / np.bincount(places), np.nan, np.nan
        )
    values[~np.isfinite(values)] = np.nan
    count = np.isfinite(values).sum(0)
    with np.errstate(invalid="ignore"):
        return Band(x, np.nansum(values, 0) / count, np.fmin.reduce(values), np.fmax.reduce(values), count)
