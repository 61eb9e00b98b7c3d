"""The confusion matrix, or the part of it that holds the most confused classes."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps

from tb_losscurves.analysis.confusion import MOST_CLASSES, count_confusions, most_confused
from tb_losscurves.figures.sketch import GRID, INK, MUTED, Picture, Sketch

_NAME_LENGTH = 20
_RIGHT, _WRONG = colormaps["Blues"], colormaps["Oranges"]


def confusion_figure(
    targets: np.ndarray,
    predictions: np.ndarray,
    classes: int | None,
    names: Sequence[str] | None,
    title: str,
    losses: np.ndarray | None = None,
) -> Picture:
    """`losses` decide between pairs of classes that are confused equally often."""
    if classes is not None and classes <= MOST_CLASSES:
        shown, present = np.arange(classes), classes
    else:
        shown, present = most_confused(targets, predictions, losses)
        present = max(present, classes or 0)
        shown = np.sort(shown) if present <= MOST_CLASSES else shown
    title += f", {np.count_nonzero(targets != predictions):,} wrong"
    counts = count_confusions(targets, predictions, shown)
    labels = [_label(number, names) for number in shown.tolist()]
    if present > len(shown):
        title += f"; the {len(shown)} most confused of {present:,} classes"
    columns = [*labels, "other"] if counts[:, -1].any() else labels

    cell = int(np.clip(440 // len(shown), 30, 110))
    longest = 7 * max(map(len, columns))
    turned = longest > cell - 4
    left, top = longest + 36, 34
    right, bottom = left + cell * len(columns), top + cell * len(shown)
    sketch = Sketch(max(right + 14, 7 * len(title) + 30), bottom + 36 + (longest if turned else 12))
    sketch.text(10, 15, title, 13, align=0)
    sketch.text(13, (top + bottom) / 2, "target", turned=True)
    sketch.text((left + right) / 2, sketch.height - 13, "prediction")

    # Shaded by each row's share. The square root lets small confusions show beside the diagonal.
    depth = np.sqrt(counts / counts.sum(1, keepdims=True).clip(min=1))
    for row, column in zip(*counts.nonzero(), strict=True):
        x, y = left + column * cell, top + row * cell
        shade = (_RIGHT if row == column else _WRONG)(0.08 + 0.8 * depth[row, column], bytes=True)
        sketch.pixels[y : y + cell, x : x + cell] = shade
        colour = "white" if depth[row, column] > 0.7 else INK
        sketch.text(
            x + cell / 2, y + cell / 2, _short(counts[row, column]), 10 if cell < 40 else 12, colour=colour
        )
    rules = [(x, top, x, bottom) for x in range(left, right + 1, cell)]
    sketch.lines(rules + [(left, y, right, y) for y in range(top, bottom + 1, cell)], GRID)

    for row, label in enumerate(labels):
        sketch.text(left - 6, top + (row + 0.5) * cell, label, 11, align=1, colour=MUTED)
    for column, label in enumerate(columns):
        x, y = left + (column + 0.5) * cell, bottom + (6 if turned else 12)
        sketch.text(x, y, label, 11, align=1 if turned else 0.5, colour=MUTED, turned=turned)
    return sketch.picture()


def _label(number: int, names: Sequence[str] | None) -> str:
    if names is None or not 0 <= number < len(names):
        return str(number)
    name = " ".join(names[number].split())
    # The font has Latin, Greek and Cyrillic letters. Any other name gets its number too.
    name = name if all(ord(letter) < 0x530 for letter in name) else f"{number} {name}"
    return name if len(name) <= _NAME_LENGTH else name[: _NAME_LENGTH - 1] + "…"


def _short(count: int) -> str:
    return (
        str(count) if count < 10_000 else f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:.1f}M"
    )
