"""Which run a checkpoint came from, and whether training from it continues that run or begins a branch."""

import re
from collections.abc import Mapping
from posixpath import basename, dirname
from typing import Any, NamedTuple

from tb_losscurves.format.folder import RunFolder


class Bookmark(NamedTuple):
    """What a checkpoint holds of its run. One from version 0.1 has only `log_dir`."""

    log_dir: str
    run_id: str | None = None
    asked_name: str | None = None  # `baseline`, where the run went to `baseline-2`
    step: int | None = None

    @classmethod
    def from_state(cls, state: Mapping[str, Any] | None, step: int) -> "Bookmark | None":
        if not state or not state.get("log_dir") or not step:
            return None
        return cls(state["log_dir"], state.get("run_id"), state.get("asked_name"), step)

    def as_parent(self) -> dict[str, Any]:
        return {"name": basename(self.log_dir), "id": self.run_id, "step": self.step}

    def find_run(self, named: RunFolder | None, told_to_resume: bool) -> RunFolder | None:
        """The folder to continue, if this run is where the user now asks for it. `named` is their `log_dir`."""
        if named is None:
            try:
                folder = RunFolder.at(self.log_dir)
                return folder if self._is_in(folder) else None
            except Exception:  # it may be any other machine's path or store
                return None
        name = basename(self.log_dir)
        beside = RunFolder(named.fs, f"{dirname(named.path)}/{name}")
        if self.run_id is not None:
            candidates = [named, beside] if self.asked_name == basename(named.path) else [named]
        # Without an id, only the path or the user's word can tell.
        elif re.fullmatch(re.escape(str(named)) + r"-\d+", self.log_dir):
            candidates = [beside]
        else:
            candidates = [named] if told_to_resume or str(named) == self.log_dir else []
        return next(filter(self._is_in, candidates), None)

    def _is_in(self, folder: RunFolder) -> bool:
        marker = folder.read_marker()
        return marker is not None and marker.get("id") == self.run_id
