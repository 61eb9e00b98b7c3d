"""Finding the folders that hold event files, on a local disk or through fsspec."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from tb_losscurves.format.event_names import is_event_file
from tb_losscurves.format.folder import MARKER, FormatError, RunFolder
from tb_losscurves.reading.foreign.conventions import SETTINGS_FILES
from tb_losscurves.reading.mirrors import drop_replaced_runs

_NEVER_LOGS = {".git", ".ipynb_checkpoints", "__MACOSX"}
_RUN_TABLES = {"samples", "previews", "added_previews", "metadata"}


class Stamp(NamedTuple):
    size: int
    modified: object


Listing = dict[str, dict[str, Stamp]]


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts `run2` before `run10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]{1,30})", name))]


def list_logs(root: RunFolder, problems: list[str]) -> Listing:
    """For each folder with events at or under `root`, its files of interest. `root` may be one event file."""
    listing: Listing = {}
    for path, stamp in _local_files(root.path, problems) if root.is_local else _remote_files(root):
        folder, _, name = path.rpartition("/")
        listing.setdefault(folder, {})[name] = stamp
    drop_replaced_runs(root.fs, listing, problems)
    return {folder: files for folder, files in listing.items() if files.keys() - SETTINGS_FILES}


@contextmanager
def as_os_error() -> Iterator[None]:
    """Each remote store has its own exceptions for missing credentials or a lost connection."""
    try:
        yield
    except (OSError, FormatError):
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


def _is_wanted(name: str) -> bool:
    return is_event_file(name) or name == MARKER or name in SETTINGS_FILES


def _remote_files(root: RunFolder) -> Iterator[tuple[str, Stamp]]:
    root.fs.invalidate_cache()
    with as_os_error():
        found = root.fs.find(root.path, detail=True)
    for path, info in found.items():
        *folders, name = path.removeprefix(root.path).split("/")
        if _is_wanted(name or path.rpartition("/")[2]) and _NEVER_LOGS.isdisjoint(folders):
            yield path, Stamp(info["size"], info.get("ETag") or info.get("mtime"))


def _local_files(root: str, problems: list[str]) -> Iterator[tuple[str, Stamp]]:
    if os.path.isfile(root) and is_event_file(os.path.basename(root)):
        yield root, _stamp(os.stat(root))
    folders = [(root, os.path.realpath(root))] if os.path.isdir(root) else []
    links: list[tuple[str, str]] = []
    visited = set()
    # Links come last, so that `latest -> run7` neither hides nor repeats run7, and a loop ends.
    while folders or links:
        folder, real = (folders or links).pop()
        if real in visited:
            continue
        visited.add(real)
        try:
            with os.scandir(folder) as scan:
                entries = {entry.name: entry for entry in scan}
            for name, entry in entries.items():
                if not entry.is_dir():
                    if _is_wanted(name) and entry.is_file():
                        # On Windows, entry.stat() lags behind a file that is held open.
                        yield f"{folder}/{name}", _stamp(os.stat(entry.path))
                elif name in _NEVER_LOGS or (name in _RUN_TABLES and MARKER in entries):
                    continue
                elif entry.is_symlink():
                    links.append((f"{folder}/{name}", os.path.realpath(entry.path)))
                else:
                    folders.append((f"{folder}/{name}", os.path.join(real, name)))
        except FileNotFoundError:
            continue  # Deleted while it was being listed.
        except OSError as error:
            problems.append(f"{folder} cannot be listed: {error}")


def _stamp(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns)
