"""From a route's name and parameters to its answer. The tab and the report both go through here."""

import inspect
from importlib import import_module
from typing import Any

from tb_losscurves.dashboard.parameters import BadRequest
from tb_losscurves.dashboard.plain import Answer
from tb_losscurves.dashboard.routes.board import Board

# Each route's module. Those about samples need pandas and Arrow, which the opening view need not wait for.
_ROUTES = {
    "overview": "board",
    **dict.fromkeys(("curves", "outlines"), "curves"),
    **dict.fromkeys(("records", "samples", "step_samples"), "samples"),
    **dict.fromkeys(("distribution", "histogram"), "distribution"),
    **dict.fromkeys(("slices", "slice_curves", "worst_slices", "spikes"), "slices"),
    "details": "histories",
    **dict.fromkeys(("data_map", "suspects", "suspects_csv"), "dynamics"),
    **dict.fromkeys(("predictions", "mistakes"), "predictions"),
    **dict.fromkeys(("compare", "changes"), "compare"),
}
_RUN_PARAMETERS = ("run", "a", "b", "like")


def answer(board: Board, route: str, parameters: dict[str, Any]) -> Answer:
    """What a run did not store, or what cannot be read, is answered with `unavailable` and the reason."""
    if route not in _ROUTES:
        raise BadRequest(f"There is no route {route!r}.")
    function = getattr(import_module(f"{__package__}.routes.{_ROUTES[route]}"), route)
    signature = inspect.signature(function)
    arguments = {
        name: board.run(value) if name in _RUN_PARAMETERS else value for name, value in parameters.items()
    }
    if "board" in signature.parameters:
        arguments["board"] = board
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise BadRequest(f"{route}: {error}.") from error
    try:
        return function(**arguments)
    except ValueError as error:
        return {"unavailable": str(error)}
