"""Which hyperparameters differ, which runs differ only by seed, and what such runs do on average."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.run import Run
from tb_losscurves.format.spellings import words

CONFIDENCE = 0.95

Grouping = bool | str | Sequence[str]

_SEED_IN_NAME = re.compile(r"(?i)[-_/.,]?(?:(seed)[-_=]?|(?<![a-z0-9])s)([0-9]+)")
_REPEAT_IN_NAME = re.compile(r"(?i)[-_/.]?(?:run|rep|trial|version)[-_]?[0-9]+$")
_SIBLING = re.compile(r"-[0-9]+$")
_LOW_SEEDS = 8  # `s3` is a seed, and `s16` more likely a patch size
BOOKKEEPING = {
    "run_name",
    "run_id",
    "output_dir",
    "logging_dir",
    "log_dir",
    "logdir",
    "save_dir",
    "timestamp",
}


class Band(NamedTuple):
    x: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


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


def _is_seed(key: str) -> bool:
    spelled = words(key)
    return "seed" in spelled[:1] + spelled[-1:] or spelled[-2:] == ("random", "state")


def _stem(name: str, runs: Mapping[str, Run]) -> str:
    """The name less its seed. `-2` or `version_2` counts as one only where hyperparameters vouch for it."""
    hparams = runs[name].hparams

    def unless_a_seed(match: re.Match[str]) -> str:
        number = int(match[2])
        is_recorded = any(value == number and _is_seed(key) for key, value in hparams.items())
        return "" if match[1] or number < _LOW_SEEDS or is_recorded else match[0]

    stem = _SEED_IN_NAME.sub(unless_a_seed, name).strip("-_/.")
    if stem == name and hparams:
        # `baseline-2` is a second `baseline`, while `resnet-18` has no `resnet` beside it.
        stem = (
            first
            if (first := _SIBLING.sub("", name)) != name and first in runs
            else _REPEAT_IN_NAME.sub("", name)
        )
    return stem or "runs"


def seed_groups(runs: Mapping[str, Run], by: Grouping = True) -> dict[str, list[str]]:
    """Run names by group: those that differ only by seed, or those that agree on the hyperparameters `by`."""
    differing = differing_hparams(runs.values())
    seeds = [key for key in differing if _is_seed(key)]
    if isinstance(by, bool):
        # Ultralytics' `name` is its folder's, while someone else's may be the model's.
        is_folder_name = all(run.hparams.get("save_dir") for run in runs.values())
        ignored = {*seeds, *BOOKKEEPING, *["name"] * is_folder_name}
        keys = [key for key in differing if key not in ignored]
    else:
        keys = [by] if isinstance(by, str) else list(by)
        require_hparams(runs.values(), keys)

    alike = defaultdict(list)
    for name, run in runs.items():
        alike[tuple((key, _comparable(run.hparams[key])) for key in keys if key in run.hparams)].append(name)

    groups: dict[str, list[str]] = {}
    for settings, names in alike.items():
        described = ", ".join(f"{key}={value}" for key, value in settings)
        stems = defaultdict(list)
        for name in names:
            stems[_stem(name, runs)].append(name)
        # Runs that share a seed, or name none, differ in something unrecorded, which only their names show.
        seed_count = len({tuple(runs[name].hparams.get(key) for key in seeds) for name in names})
        if not isinstance(by, bool):
            labelled = {described or f"no {', '.join(keys)}": names}
        elif seed_count == len(names) and (settings or len(stems) > 1):
            labelled = {described if 0 < len(described) <= 60 else names[0]: names}
        else:
            labelled = {f"{stem} ({described})" if described else stem: some for stem, some in stems.items()}
        for label, members in labelled.items():
            groups[f"{label} ({members[0]})" if label in groups else label] = members
    return groups


def t_interval(mean: float, standard_error: float, count: int) -> tuple[float, float]:
    """Student's 95% interval. NaN for a single value."""
    from scipy.special import stdtrit

    half_width = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2)) * standard_error if count > 1 else math.nan
    return mean - half_width, mean + half_width


def band(curves: Sequence[Curve], by_epoch: bool) -> Band:
    """The mean, lowest and highest of several runs' curves, over the stretch that all of them cover."""
    axes = [curve.epochs if by_epoch else curve.steps for curve in curves]
    x = np.unique(np.concatenate(axes))
    x = x[(x >= max(axis[0] for axis in axes)) & (x <= min(axis[-1] for axis in axes))]
    values = np.empty((len(curves), len(x)))
    for row, axis, curve in zip(values, axes, curves, strict=True):
        distinct, places = np.unique(axis, return_inverse=True)
        row[:] = np.interp(x, distinct, np.bincount(places, curve.values) / np.bincount(places))
    with np.errstate(invalid="ignore"):
        return Band(x, values.mean(axis=0), values.min(axis=0), values.max(axis=0))
