"""Tables and JSON for the terminal."""

import json
import math
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from tb_losscurves.dashboard.plain import map_floats

MISSING = "-"


def printable(text: str) -> str:
    """One line that the terminal can show, in which no name can move the cursor or change the colours."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_text(text: str, indent: str = "") -> None:
    """A paragraph, wrapped to the terminal if there is one."""
    text = indent + printable(text)
    if sys.stdout.isatty():
        text = textwrap.fill(text, min(shutil.get_terminal_size().columns, 110), subsequent_indent=indent)
    print(text)


def cell_text(value: Any) -> str:
    if value is None:
        return MISSING
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{float(value):.6g}"
    return printable(str(value))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Numbers go to the right of their column and text to the left. None shows as a dash."""
    values = [list(row) for row in rows]
    lines = [[printable(name) for name in columns], *([cell_text(value) for value in row] for row in values)]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    is_number = [any(isinstance(row[index], Real) for row in values) for index in range(len(columns))]
    for line in lines:
        cells = []
        for text, width, to_right in zip(line, widths, is_number, strict=True):
            padding = " " * (width - _width(text))
            cells.append(padding + text if to_right else text + padding)
        print("  ".join(cells).rstrip())


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


def print_json(data: Any) -> None:
    """Strict JSON, in which a number that isn't finite is null."""
    finite = map_floats(data, lambda number: number if math.isfinite(number) else None)
    print(json.dumps(finite, indent=2, allow_nan=False))
