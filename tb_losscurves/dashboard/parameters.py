"""What a request may hold. Its parameters come as one JSON object, and each name has one rule."""

import json
import re
from collections.abc import Callable
from typing import Any

MAX_QUERY_CHARACTERS = 32_768
MAX_RUNS = 50
MAX_PHASES = 100
MAX_IDS = 24
AXES = ("epoch", "step", "time")
SMOOTHING = (0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
BINS_PER_DECADE = (4, 8, 16, 32)

_Rule = tuple[Callable[[Any], bool], str]


class BadRequest(Exception):
    """The request is malformed, past a limit, or names something that is not listed."""


def _whole(low: int, high: int) -> _Rule:
    return lambda value: type(value) is int and low <= value <= high, f"a whole number from {low} to {high}"


def _one_of(*choices: Any) -> _Rule:
    return (
        lambda value: (type(value), value) in zip(map(type, choices), choices, strict=True),
        f"one of {', '.join(map(str, choices))}",
    )


def _list_of(check: Callable[[Any], bool], lengths: range, what: str) -> _Rule:
    return lambda value: type(value) is list and len(value) in lengths and all(map(check, value)), what


def _is_condition(value: Any) -> bool:
    return (
        type(value) is list
        and list(map(type, value)) == [str, int, int]
        and 0 <= value[1] <= value[2] < 2**31
    )


def _is_moment(value: Any) -> bool:
    return (
        bool(re.fullmatch(r"best|last|step [0-9]{1,18}", value))
        if type(value) is str
        else _whole(0, 2**62)[0](value)
    )


def _texts(most: int) -> _Rule:
    def check(value: Any) -> bool:
        return type(value) is list and len(value) <= most and all(type(item) is str for item in value)

    return check, f"a list of at most {most} strings"


def _is_window(value: Any) -> bool:
    is_pair = type(value) is list and len(value) == 2 and all(type(edge) in (int, float) for edge in value)
    return is_pair and -1e300 < value[0] <= value[1] < 1e300


_TEXT: _Rule = (lambda value: type(value) is str, "a string")
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("run", "a", "b", "like", "phase", "metric", "bin", "member", "column", "search"), _TEXT),
    **dict.fromkeys(("target", "prediction"), _whole(-(2**31), 2**31 - 1)),
    **dict.fromkeys(("epoch", "step"), _whole(-(2**63), 2**63 - 1)),
    "page": _whole(0, 10**9),
    "runs": _texts(MAX_RUNS),
    "phases": _texts(MAX_PHASES),
    "ids": _texts(MAX_IDS),
    "axis": _one_of(*AXES),
    "columns": _texts(MAX_PHASES),
    "per_decade": _one_of(*BINS_PER_DECADE),
    "rank": _list_of(_TEXT[0], range(2, 4), "a metric, a phase and perhaps a direction"),
    "smoothing": _list_of(SMOOTHING[1:].__contains__, range(2), "a list of one of the slider's weights"),
    "conditions": _list_of(_is_condition, range(3), "at most two of [column, first level, last level]"),
    "at": _list_of(_is_moment, range(2, 3), "two of best, last, an epoch or 'step N'"),
    "change": _one_of("fixed", "broken"),
    **dict.fromkeys(("grouped", "others"), (lambda value: type(value) is bool, "true or false")),
    "window": (_is_window, "two finite numbers, the lower first"),
}


def parse_query(query: str) -> dict[str, Any]:
    """The checked parameters. Null means the same as absent."""
    if len(query) > MAX_QUERY_CHARACTERS:
        raise BadRequest(f"The request is past the limit of {MAX_QUERY_CHARACTERS:,} characters.")
    try:
        parameters = json.loads(query)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"q is not JSON: {error}") from error
    if not isinstance(parameters, dict):
        raise BadRequest("q must be a JSON object.")
    given = {name: value for name, value in parameters.items() if value is not None}
    for name, value in given.items():
        if name not in _RULES:
            raise BadRequest(f"There is no parameter {name!r}.")
        check, expected = _RULES[name]
        if not check(value):
            raise BadRequest(f"{name} must be {expected}.")
    return given
