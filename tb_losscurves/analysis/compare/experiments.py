"""Which runs can be ranked against each other: those with the same loss on the same validation data."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain, takewhile
from typing import NamedTuple

from tb_losscurves.analysis.compare.groups import Grouping, seed_groups
from tb_losscurves.analysis.compare.stems import stems_of
from tb_losscurves.analysis.run import Run
from tb_losscurves.format.identity import DataIdentity, Sameness, compare_data, losses_differ
from tb_losscurves.format.monitor import known_mode
from tb_losscurves.format.spellings import ACCURACY, TRAIN, VAL, words
from tb_losscurves.format.tags import BY_STEP, LOSS, TOP1_ERROR
from tb_losscurves.reading.foreign.conventions import PLAIN_FOLDERS

ALL_RUNS = "all runs"
_SIZE_RATIO = 1.25  # drop_last and padding change a set's size by less


class _Stored(NamedTuple):
    """What a run stored about one phase."""

    data: DataIdentity | None
    criterion: str | None
    task: tuple[str | None, int | None]
    samples: int | None


class _Traits(NamedTuple):
    phases: dict[str, _Stored]  # by role
    folder: str
    metrics: set[str]
    scores: set[str]
    is_ranked_by_loss: bool


def experiments(
    runs: Mapping[str, Run], metric: str | None = None, group: Grouping = False
) -> dict[str, list[str]]:
    """Run names by experiment, the largest first. Ranking by a `metric` that is no loss, the loss may differ.

    With `group`, the experiments that a group of seeds or folds spans become one.
    """
    folders = _folders(runs)
    traits = {name: _traits(run, folders[name], metric) for name, run in runs.items()}
    clusters: list[list[str]] = []
    # Each run is held against the first of each experiment, so those that show most go first.
    for name in sorted(runs, key=lambda name: (VAL not in traits[name].phases, not traits[name].scores)):
        if home := next((names for names in clusters if _are_alike(traits[names[0]], traits[name])), None):
            home.append(name)
        else:
            clusters.append([name])
    for members in seed_groups(runs).values() if group and len(clusters) > 1 else ():
        spanned = [names for names in clusters if not set(names).isdisjoint(members)]
        if not any(
            losses_differ(*(_criterion(traits[each[0]]) for each in (spanned[0], names))) for names in spanned
        ):
            clusters = [*(names for names in clusters if names not in spanned), list(chain(*spanned))]
    order = {name: place for place, name in enumerate(runs)}
    clusters.sort(key=lambda names: (-len(names), order[names[0]]))
    return _named([sorted(names, key=order.__getitem__) for names in clusters], traits)


def depends_on_the_loss(metric: str) -> bool:
    return LOSS in words(metric)


def _traits(run: Run, folder: str, metric: str | None) -> _Traits:
    journal, phases = run.journal, {}
    for role in (VAL, TRAIN):
        if (rows := journal.by_phase.get(phase := run.resolve_phase(role))) is not None:
            entry, is_whole = journal.entry(rows[-1]), role == VAL and phase in journal.current
            described = (journal.described(phase, name) for name in ("data", "criterion"))
            count = entry.count if is_whole and not entry.partial else None
            phases[role] = _Stored(next(described), next(described), (entry.task, entry.classes), count)
    metrics = {ACCURACY if name == TOP1_ERROR else name.removeprefix(BY_STEP) for name, _ in run.series}
    metrics = {name for name in metrics if known_mode(name)}
    scores = {name for name in metrics if not depends_on_the_loss(name)}
    return _Traits(phases, folder, metrics, scores, depends_on_the_loss(metric or run.monitored[0]))


def _are_alike(a: _Traits, b: _Traits) -> bool:
    if role := next((role for role in (VAL, TRAIN) if role in a.phases and role in b.phases), None):
        one, other = a.phases[role], b.phases[role]
        by_loss = (a.is_ranked_by_loss or b.is_ranked_by_loss) and (VAL in a.phases) == (VAL in b.phases)
        if by_loss and losses_differ(one.criterion, other.criterion):
            return False
        if (verdict := _compare(one, other, role)) is not Sameness.UNKNOWN:
            return verdict is Sameness.SAME
    shares = (not (x and y) or not x.isdisjoint(y) for x, y in ((a.metrics, b.metrics), (a.scores, b.scores)))
    return a.folder == b.folder and all(shares)


def _compare(one: _Stored, other: _Stored, role: str) -> Sameness:
    if (
        one.samples
        and other.samples
        and max(one.samples / other.samples, other.samples / one.samples) > _SIZE_RATIO
    ):
        return Sameness.DIFFERENT
    if one.data is not None and other.data is not None:
        if role == VAL and one.data.size and other.data.size and one.data.subset != other.data.subset:
            return Sameness.DIFFERENT
        if (verdict := compare_data(one.data, other.data, role == TRAIN)) is not Sameness.UNKNOWN:
            return verdict
    differ = any(x and y and x != y for x, y in zip(one.task, other.task, strict=True))
    return Sameness.DIFFERENT if differ else Sameness.UNKNOWN


def _folders(runs: Mapping[str, Run]) -> dict[str, str]:
    """Each run's nearest folder that holds another recipe too. Seeds, settings and a tool's own folders are none."""
    paths = {}
    for name, stem in stems_of(runs, are_launches_repeats=True).items():
        *folders, last = [part for part in stem.split("/") if part not in PLAIN_FOLDERS] or [""]
        paths[name] = [*(folder for folder in folders if "=" not in folder), f"{last} {folders}"]
    beneath = defaultdict(set)
    for path in paths.values():
        for depth in range(len(path)):
            beneath["/".join(path[:depth])].add(tuple(path))

    def nearest_shared(path: list[str]) -> str:
        ancestors = ("/".join(path[:depth]) for depth in reversed(range(len(path))))
        return next((folder for folder in ancestors if len(beneath[folder]) > 1), "")

    return {name: nearest_shared(path) for name, path in paths.items()}


def _named(clusters: list[list[str]], traits: Mapping[str, _Traits]) -> dict[str, list[str]]:
    """By what the runs' names share, and where that does not tell experiments apart, by their loss or a run."""
    names = [_shared_start(members) for members in clusters]
    criteria, named = [_criterion(traits[members[0]]) for members in clusters], {}
    sharing_name, sharing_loss = Counter(names), Counter(zip(names, criteria, strict=True))
    for name, criterion, members in zip(names, criteria, clusters, strict=True):
        if sharing_name[name] == 1 and (name or len(clusters) == 1):
            named[name or ALL_RUNS] = members
        elif criterion and sharing_loss[name, criterion] == 1:
            named[f"{name} ({criterion})" if name else f"runs with {criterion}"] = members
        else:
            named[f"runs like {members[0]}"] = members
    return named


def _criterion(traits: _Traits) -> str | None:
    return next((each.criterion for each in traits.phases.values()), None)


def _shared_start(names: list[str]) -> str:
    if len(names) == 1:
        return names[0]
    start = "".join(
        chars[0] for chars in takewhile(lambda chars: len(set(chars)) == 1, zip(*names, strict=False))
    )
    if "/" in start:
        return posixpath.dirname(start)
    return start[: max(start.rfind(mark) for mark in "_-")] if any(mark in start for mark in "_-") else ""
