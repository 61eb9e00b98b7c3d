"""Which folders of events are really one run.

Keras splits a run into `train/` and `validation/`, an estimator adds `eval/`, `add_scalars` makes a folder
for each line and `add_hparams` one for each call.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from posixpath import basename, dirname
from typing import Any, NamedTuple

from tb_losscurves.format.spellings import TEST, TRAIN, VAL, meaning, phase_role, without_phase
from tb_losscurves.reading.foreign.conventions import CUSTOM_SCALARS_FOLDER, NAMED_EVALUATION_PREFIX


class FolderFacts(NamedTuple):
    tags: Collection[str]
    is_ours: bool
    has_epochs: bool  # ended by a LossLogger, which makes the folder a run by itself
    lone_hparams: dict[str, Any] | None  # set where the folder has hyperparameters and no curve


class Part(NamedTuple):
    """One folder's place in a run."""

    folder: str
    phase: str = ""  # what the folder's name says of its tags
    label: str = ""  # tells its tags from the same tags in the run's other folders
    is_line: bool = False  # made by add_scalars, so the label completes the tag
    is_result: bool = False  # made by add_hparams, so each tag is one final value


def group_into_runs(folders: Mapping[str, FolderFacts], root: str) -> dict[str, list[Part]]:
    """Each run's path and its parts. A path need not exist: `a_train` and `a_val` make the run `a`."""
    plain = {path: facts for path, facts in folders.items() if facts.tags and not facts.has_epochs}
    foreign = {path: facts for path, facts in folders.items() if not facts.is_ours}
    homes: dict[str, tuple[str, Part]] = {}
    # A LossLogger that is used as a SummaryWriter may write one phase of a run, but never a line or a result.
    for rule, candidates in ((_lines, foreign), (_hparams_calls, foreign), (_phase_folders, foreign | plain)):
        unplaced = {path: facts for path, facts in candidates.items() if path not in homes and path != root}
        homes.update((part.folder, (run, part)) for run, part in rule(unplaced, folders, root))

    runs: dict[str, list[Part]] = defaultdict(list)
    for path in sorted(folders):
        run, part = homes.get(path, (path, Part(path)))
        while run in homes:  # add_scalars inside `train/`
            run, outer = homes[run]
            part = part._replace(phase=part.phase or outer.phase, label=f"{outer.label}/{part.label}")
        is_apart = path == root or (path not in homes and f"{dirname(path)}/{TRAIN}" in folders)
        if is_apart and path in plain and phase_role(basename(path)) == VAL:
            part = part._replace(phase=VAL if _fits(VAL, plain[path]) else "")
        runs[run].append(part)
    return runs


def _lines(
    unplaced: Mapping[str, FolderFacts], folders: Mapping[str, FolderFacts], root: str
) -> Iterator[tuple[str, Part]]:
    """PyTorch names a line's folder `<tag>_<key>`, and tensorboardX `<tag>/<key>`."""
    found = []
    for path, facts in unplaced.items():
        if len(facts.tags) == 1:
            prefix = _plain(next(iter(facts.tags))).lstrip("_") + "_"
            run = path
            while len(run := dirname(run)) >= len(root) and run != dirname(run):
                inner = path[len(run) + 1 :]
                if _plain(inner).startswith(prefix):
                    key = inner[len(prefix) :]
                    found.append((run, Part(path, without_phase(key)[1], key, is_line=True)))
                    break
    # `loss_adam` and `loss_sgd` could as well be two runs, so something must show that a writer was here.
    with_phases = {run for run, part in found if part.phase}
    return ((run, part) for run, part in found if run in folders or run in with_phases)


def _plain(text: str) -> str:
    return re.sub(r"\W", "_", text)


def _hparams_calls(
    unplaced: Mapping[str, FolderFacts], folders: Mapping[str, FolderFacts], root: str
) -> Iterator[tuple[str, Part]]:
    calls = defaultdict(list)
    for path, facts in unplaced.items():
        if facts.lone_hparams is not None and dirname(path) in folders:
            calls[dirname(path)].append(path)
    for run, paths in calls.items():
        # Calls with different values are the trials of a sweep, and each is a run.
        if all(folders[path].lone_hparams == folders[paths[0]].lone_hparams for path in paths):
            yield from ((run, Part(path, label=basename(path), is_result=True)) for path in paths)


def _phase_folders(
    unplaced: Mapping[str, FolderFacts], folders: Mapping[str, FolderFacts], root: str
) -> Iterator[tuple[str, Part]]:
    candidates = defaultdict(list)
    for path, facts in unplaced.items():
        run, part = _without_phase_folder(path, folders, root)
        if part.phase and _fits(part.phase, facts):
            candidates[run].append(part)

    siblings = Counter(dirname(path) for path in folders if basename(path) != CUSTOM_SCALARS_FOLDER)
    for run, parts in candidates.items():
        phases = {part.phase for part in parts}
        are_children = all(dirname(part.folder) == run for part in parts)
        is_whole = TRAIN in phases and len(phases) > 1 and (are_children or run not in folders)
        # A lone `runs/test` is more likely a trial than a phase.
        is_alone = (
            phases != {TEST} and siblings[run] == len(parts) and all(phase_role(p.label) for p in parts)
        )
        if is_whole or (are_children and (run in folders or is_alone)):
            yield from ((run, part) for part in parts)
            if (custom := f"{run}/{CUSTOM_SCALARS_FOLDER}") in unplaced:
                yield run, Part(custom, label=CUSTOM_SCALARS_FOLDER)


def _without_phase_folder(path: str, folders: Mapping[str, FolderFacts], root: str) -> tuple[str, Part]:
    parent, name = dirname(path), basename(path)
    if parent in folders and name.startswith(NAMED_EVALUATION_PREFIX):
        return parent, Part(path, without_phase(name)[1], name)
    names = path[len(root) + 1 :].split("/")
    for index in reversed(range(len(names))):
        rest, phase = without_phase(names[index])
        if phase:
            kept = [root, *names[:index], *filter(None, [rest]), *names[index + 1 :]]
            return "/".join(kept), Part(path, phase, names[index])
    return path, Part(path)


def _fits(phase: str, facts: FolderFacts) -> bool:
    """False for a whole run that only happens to be called `train`, as Ultralytics' first run is."""
    named = {meaning(tag).phase for tag in facts.tags} - {""}
    return named <= ({TRAIN} if phase == TRAIN else {VAL, TEST})
