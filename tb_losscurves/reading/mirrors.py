"""Telling a run's files from those of an earlier run of the same name.

Copying without deleting, as rsync and scp do, leaves both in one folder. The marker and the sample files are
then those of the run that was copied last.
"""

from posixpath import dirname
from typing import Any

from fsspec import AbstractFileSystem

from tb_losscurves.format.event_names import EventName, parse_name
from tb_losscurves.format.folder import MARKER, RunFolder


def drop_replaced_runs(
    fs: AbstractFileSystem, listing: dict[str, dict[str, Any]], problems: list[str]
) -> None:
    """`listing` has each folder's files by name."""
    for path, files in listing.items():
        if MARKER not in files or len(files) < 3:
            continue
        firsts = sorted(name for name in map(parse_name, files) if name and name.number == 0)
        if len(firsts) < 2 or (current := _current_run(RunFolder(fs, path), firsts)) is None:
            continue
        strays = [
            (folder, file)
            for folder in listing
            if folder.startswith(path) and _belongs_to(folder, path, listing)
            for file in listing[folder]
            if _run_of(parse_name(file), firsts) not in (None, current)
        ]
        for folder, file in strays:
            del listing[folder][file]
        if strays:
            problems.append(
                f"{RunFolder(fs, path)} was copied over another run of the same name, whose {len(strays)} event "
                f"files are left out. TensorBoard's other tabs mix the two until you delete them, as "
                "`rsync --delete` does."
            )


def _current_run(folder: RunFolder, firsts: list[EventName]) -> str | int | None:
    try:
        marker = folder.read_marker() or {}
    except Exception:  # it is reported when the folder is read
        return None
    return marker.get("id") or max((first.stamp for first in firsts if not first.run_id), default=None)


def _run_of(name: EventName | None, firsts: list[EventName]) -> str | int | None:
    """A run without an id goes by the time of its first file, and has the files that follow it."""
    if name is None or name.number is None:
        return None
    begun = (first.stamp for first in firsts if not first.run_id and first.stamp <= name.stamp)
    return name.run_id or max(begun, default=None)


def _belongs_to(folder: str, run: str, listing: dict[str, dict[str, Any]]) -> bool:
    """The folders of `add_scalars` do, and a run inside another does not."""
    while len(folder) > len(run) and MARKER not in listing.get(folder, ()):
        folder = dirname(folder)
    return folder == run
