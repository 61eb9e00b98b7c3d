"""Finding and loading runs, once or again and again while they grow."""

import posixpath
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import Any

from tb_losscurves.analysis.run import Run
from tb_losscurves.format.folder import FormatError, RunFolder
from tb_losscurves.messages import warn
from tb_losscurves.reading.event_folder import EventFolder, FolderContents
from tb_losscurves.reading.event_listing import Listing, list_logs, natural_order
from tb_losscurves.reading.foreign.layout import Part, group_into_runs
from tb_losscurves.reading.foreign.naming import TagNames, parse_overrides

Location = str | PathLike[str]
Runs = Run | Location | Mapping[str, Run] | Iterable[Run]
Progress = Callable[[int, int], object]

_REMOTE_READERS = 16


class _Tree:
    """Everything under one log folder."""

    def __init__(self, root: RunFolder, prefix: str) -> None:
        self.root, self.prefix = root, prefix
        self.listing: Listing = {}
        self.was_listed = False
        self.folders: dict[str, EventFolder] = {}

    def list(self, problems: list[str]) -> bool:
        """List the files again, and say whether a folder has gone."""
        try:
            self.listing, self.was_listed = list_logs(self.root, problems), True
        except OSError as error:
            self.was_listed = False  # The last listing stands, so a lost connection doesn't lose the runs.
            problems.append(f"{self.root} cannot be listed: {error}")
        known = self.folders
        self.folders = {
            path: known.get(path) or EventFolder(RunFolder(self.root.fs, path)) for path in self.listing
        }
        return bool(known.keys() - self.folders.keys())

    def read(self, on_read: Callable[[int], object]) -> bool:
        """Read what the listing shows to be new, and say whether there was any."""

        def refresh(path: str) -> bool:
            return self.folders[path].refresh(self.listing[path], on_read)

        if self.root.is_local:
            return sum(map(refresh, self.folders)) > 0
        with ThreadPoolExecutor(_REMOTE_READERS) as pool:
            return sum(pool.map(refresh, self.folders)) > 0

    def runs(self) -> Iterable[tuple[str, RunFolder, tuple[tuple[Part, FolderContents], ...]]]:
        top = min([self.root.path, *self.folders], key=len)  # An event file's run is its folder.
        facts = {path: folder.contents.facts() for path, folder in self.folders.items()}
        for path, parts in group_into_runs(facts, top).items():
            contents = tuple((part, self.folders[part.folder].contents) for part in parts)
            has_data = any(facts[part.folder].tags or facts[part.folder].is_ours for part in parts)
            if has_data and not contents[0][1].refusal:
                name = "/".join(filter(None, [self.prefix, path[len(top) + 1 :]])) or posixpath.basename(top)
                yield name, RunFolder(self.root.fs, path), contents


class RunCollection:
    """The runs under some log folders. `refresh()` reads only what is new, and is safe from any thread.

    `logdirs` are paths or fsspec URLs, or one mapping from a name prefix to each. `tags` names curves by
    hand, as in `{"objective": "loss/val"}`. A run that has changed becomes a new `Run` object, and one
    that hasn't stays the same object.
    """

    def __init__(self, *logdirs: Location | Mapping[str, Location], tags: TagNames | None = None) -> None:
        self._trees = _trees(logdirs)
        self._overrides = parse_overrides(tags)
        self._lock = threading.Lock()
        self._by_contents: dict[Any, Run] = {}
        self.runs: dict[str, Run] = {}
        self.problems: list[str] = []  # what could not be read, each naming its file

    def refresh(self, progress: Progress | None = None) -> bool:
        """Catch up with the folders, and say whether anything changed.

        `progress` is called with the bytes read so far and the size of all the files.
        """
        with self._lock:
            problems: list[str] = []
            changed = sum(tree.list(problems) for tree in self._trees)
            listings = (files for tree in self._trees for files in tree.listing.values())
            done, total = (
                0,
                sum(stamp.size for files in listings for stamp in files.values()) if progress else 0,
            )

            def on_read(size: int) -> None:
                nonlocal done
                done += size
                if progress:
                    progress(min(done, total), total)

            changed += sum(tree.read(on_read) for tree in self._trees)
            on_read(total)
            if changed:
                self._regroup()
            self.problems = problems + [text for contents in self._contents() for text in contents.problems]
            return bool(changed)

    def _contents(self) -> Iterable[FolderContents]:
        return (folder.contents for tree in self._trees for folder in tree.folders.values())

    def _regroup(self) -> None:
        by_contents = {}
        by_folder: dict[str, Run] = {}
        for tree in self._trees:
            for name, folder, contents in tree.runs():
                key = name, contents
                by_contents[key] = self._by_contents.get(key) or Run(name, folder, contents, self._overrides)
                # A run that two log folders both hold counts once.
                by_folder.setdefault(str(folder), by_contents[key])
        runs: dict[str, Run] = {}
        for run in sorted(by_folder.values(), key=lambda run: natural_order(run.name)):
            if run.name in runs:
                run.name = str(run.folder)
            runs[run.name], run.peers = run, runs.values
        self._by_contents, self.runs = by_contents, runs

    def require_runs(self) -> None:
        """Raise if a log folder is missing or there is no run at all, and say why."""
        for tree in self._trees:
            if not tree.folders and tree.was_listed and not tree.root.fs.exists(tree.root.path):
                raise FileNotFoundError(f"{tree.root} does not exist.")
        if self.runs:
            return
        if self.problems:
            raise FormatError(" ".join(self.problems[:3]))
        where = ", ".join(str(tree.root) for tree in self._trees)
        if any(tree.folders for tree in self._trees):
            raise ValueError(f"The event files under {where} hold no scalars yet.")
        raise FileNotFoundError(
            f"No TensorBoard event files (events.out.tfevents.*) were found under {where}."
        )


def _trees(logdirs: tuple[Any, ...]) -> list[_Tree]:
    if not logdirs:
        raise ValueError("Name at least one log folder.")
    if isinstance(logdirs[0], Mapping):
        return [_Tree(RunFolder.at(location), prefix) for prefix, location in logdirs[0].items()]
    roots = list({str(root): root for root in map(RunFolder.at, logdirs)}.values())
    # Runs are named from the point at which the folders' paths part.
    shared = len(posixpath.commonprefix([root.path.split("/") for root in roots]))
    paths = [root.path.split("/")[shared:] for root in roots]
    if shared <= 1 and len(roots) > 1:  # Whole paths would be long, and tell a report's readers too much.
        depths = range(1, max(map(len, paths)) + 1)
        depth = next((n for n in depths if len({tuple(path[-n:]) for path in paths}) == len(paths)), 0)
        paths = [path[-depth:] for path in paths]
    return [_Tree(root, "/".join(path).lstrip("/")) for root, path in zip(roots, paths, strict=True)]


def load_runs(
    *logdirs: Location, tags: TagNames | None = None, progress: Progress | None = None
) -> dict[str, Run]:
    """Every run at or under these paths or fsspec URLs, by name. What can't be read gives a warning."""
    collection = RunCollection(*logdirs, tags=tags)
    collection.refresh(progress)
    collection.require_runs()
    for problem in collection.problems:
        warn(problem)
    return collection.runs


def load_run(path: Location, *, tags: TagNames | None = None) -> Run:
    """The one run at this path or fsspec URL."""
    folder = RunFolder.at(path)
    runs = list(load_runs(path, tags=tags).values())
    chosen = [run for run in runs if run.folder.path == folder.path] or runs
    if len(chosen) > 1:
        names = ", ".join(run.name for run in runs[:5]) + (", ..." if runs[5:] else "")
        raise ValueError(f"{folder} holds {len(runs)} runs ({names}). Name one of them, or use load_runs.")
    return chosen[0]


def as_runs(runs: Runs) -> dict[str, Run]:
    """Runs by name, from whatever a caller has: runs, or the folder that holds them."""
    if isinstance(runs, str | PathLike):
        return load_runs(runs)
    if isinstance(runs, Mapping):
        return dict(runs)
    listed = [runs] if isinstance(runs, Run) else list(runs)
    by_name = {run.name: run for run in listed}
    return by_name if len(by_name) == len(listed) else {str(run.folder): run for run in listed}
