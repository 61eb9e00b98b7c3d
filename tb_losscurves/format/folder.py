"""A run's folder, local or remote: the names of its files, and its format version."""

import json
import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

FORMAT_VERSION = 2
FORMAT_KEY = "tb_losscurves.format"
MARKER = "losscurves.json"
LOCK = ".losscurves.lock"
TURN = ".losscurves.turn."  # followed by a number
HEARTBEAT = ".losscurves.alive"


class FormatError(ValueError):
    """A run's file is damaged, past a limit, or in a newer format."""


def check_version(version: object, source: str) -> None:
    if not isinstance(version, int):
        raise FormatError(f"{source} is damaged: it names no format version.")
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{source} is in format {version}, and this tb_losscurves reads up to format {FORMAT_VERSION}. "
            "Upgrade tb_losscurves."
        )


@dataclass(frozen=True)
class RunFolder:
    fs: AbstractFileSystem
    path: str

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "RunFolder":
        """Resolve a path or fsspec URL. A local path becomes absolute, so a later `chdir` is harmless."""
        protocols, separator, path = os.fspath(location).rpartition("://")
        if not separator:
            protocols, path = "file", os.path.abspath(os.path.expanduser(path))
        # fsspec takes every `::` to chain two protocols, even in the name of a folder.
        path, colons, rest = path.partition("::")
        fs, resolved = url_to_fs(f"{protocols}://{path}{'_' * bool(colons)}")
        path = resolved[:-1] + colons + rest if colons else resolved
        return cls(fs, path.rstrip("/") or "/")

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __str__(self) -> str:
        return self.path if self.is_local else self.fs.unstrip_protocol(self.path)

    def is_same(self, other: "RunFolder") -> bool:
        if self.is_local and other.is_local:
            return os.path.realpath(self.path) == os.path.realpath(other.path)
        return str(self) == str(other)

    def file(self, name: str) -> str:
        return f"{self.path}/{name}"

    def prepare(self) -> dict[str, int]:
        """Make the folder if it is missing, and give the size of each thing in it, by name."""
        if self.is_local or self.path.startswith("/"):  # an object store would make the bucket
            self.fs.makedirs(self.path, exist_ok=True)
        self.fs.invalidate_cache(self.path)
        try:
            listing = self.fs.ls(self.path, detail=True)
        except FileNotFoundError:  # an object store has no empty folders
            return {}
        return {item["name"].rpartition("/")[2]: item["size"] for item in listing}

    def has(self, name: str) -> bool:
        """Unlike `exists`, this raises if the store cannot be asked."""
        self.fs.invalidate_cache(self.path)
        try:
            self.fs.info(self.file(name))
        except FileNotFoundError:
            return False
        return True

    def next_file_number(self) -> int:
        """One past every numbered file, those of epochs that were never finished included."""
        names = [
            name for kind in ("samples", "previews", "metadata") for name in self.fs.find(self.file(kind))
        ]
        numbers = [int(match[1]) for name in names if (match := re.search(r"/(\d+)\.parquet$", name))]
        return max(numbers, default=-1) + 1

    def sample_file(self, phase: str, number: int) -> str:
        return self._table_file("samples", phase, number)

    def preview_file(self, phase: str, number: int) -> str:
        return self._table_file("previews", phase, number)

    def metadata_file(self, phase: str, number: int) -> str:
        return self._table_file("metadata", phase, number)

    def added_previews(self, phase: str) -> str:
        """The folder of those that no record points to. A name there begins with the serial of the time."""
        return self._phase_folder("added_previews", phase)

    def _table_file(self, kind: str, phase: str, number: int) -> str:
        # File numbers are unique in a run, so phases whose folder names coincide never collide.
        return f"{self._phase_folder(kind, phase)}/{number:08d}.parquet"

    def _phase_folder(self, kind: str, phase: str) -> str:
        return self.file(f"{kind}/phase={quote(phase, safe='')[:200]}")

    def read_marker(self) -> dict[str, Any] | None:
        """A LossLogger run's `format`, `id`, `class_names`, `monitor` and `parent`, or None for any other folder."""
        path = self.file(MARKER)
        try:
            # Empty for a moment while a new run claims the folder.
            marker = json.loads(self.fs.cat_file(path) or b'{"format": 1}')
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError as error:
            raise FormatError(f"{path} is damaged: {error}") from error
        check_version(marker.get("format") if isinstance(marker, dict) else None, path)
        return marker
