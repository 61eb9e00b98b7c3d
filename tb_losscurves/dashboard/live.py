"""TensorBoard's log folders, followed as they grow."""

import threading
from collections.abc import Sequence
from typing import Any

from tb_losscurves.analysis.loading import RunCollection
from tb_losscurves.dashboard.api import answer
from tb_losscurves.dashboard.plain import as_json
from tb_losscurves.dashboard.routes.board import Board


class LiveRuns:
    def __init__(self, logdirs: Sequence[tuple[str, str]]) -> None:
        """`logdirs` holds each log folder after the prefix for its runs' names."""
        prefixes = [prefix for prefix, _ in logdirs]
        if any(prefixes):
            # A folder whose prefix is not its own goes by its path.
            named = {prefix if prefixes.count(prefix) == 1 else path: path for prefix, path in logdirs}
            self._collection = RunCollection(named)
        else:
            self._collection = RunCollection(*(path for _, path in logdirs))
        self._origin = repr(logdirs)
        self._lock = threading.Lock()
        self._board: Board | None = None

    def answer(self, route: str, parameters: dict[str, Any]) -> str:
        """Only the overview reads the folders again, so the answers that a view gets agree with it."""
        board = self._refreshed() if route == "overview" or self._board is None else self._board
        return as_json(answer(board, route, parameters))

    def _refreshed(self) -> Board:
        with self._lock:
            problems = self._collection.problems
            if self._collection.refresh() or self._collection.problems != problems or self._board is None:
                self._board = Board(self._collection.runs, self._origin, self._collection.problems)
            return self._board
