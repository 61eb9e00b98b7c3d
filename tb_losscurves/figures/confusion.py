"""The confusion matrix, or the part of it that holds the most confused classes."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps

from tb_losscurves.analysis.confusion import count_confusions, most_confused
from tb_losscurves.analysis.short_names import shorten
from tb_losscurves.figures.card import INK, Picture, card, font_for, picture

MOST_CLASSES = 10  # more would not be legible in a card
_NAME_LENGTH = 12
_RIGHT, _WRONG = colormaps["Blues"], colormaps["Oranges"]


def confusion_figure(
    targets: np.ndarray,
    predictions: np.ndarray,
    classes: int | None,
    names: Sequence[str] | None,
    title: str,
    losses: np.ndarray | None = None,
) -> Picture:
    """`losses` decide between pairs of classes that are confused equally often, and show where outputs were NaN."""
    if losses is not None and (is_lost := np.isnan(losses)).any():
        title += f"\n{np.count_nonzero(is_lost):,} are not finite, and left out"
        targets, predictions, losses = targets[~is_lost], predictions[~is_lost], losses[~is_lost]
    with card() as figure:
        if not len(targets):
            figure.suptitle(title)
            return picture(figure)
        if classes is not None and classes <= MOST_CLASSES:
            shown, present = np.arange(classes), classes
        else:
            shown, present = most_confused(targets, predictions, losses, MOST_CLASSES)
            present = max(present, classes or 0)
            shown = np.sort(shown) if present <= MOST_CLASSES else shown
        title += f", {np.count_nonzero(targets != predictions):,} wrong"
        which = f" ({len(shown)} of {present:,} classes)" * (present > len(shown))
        counts = count_confusions(targets, predictions, shown)
        counts = counts if counts[:, -1].any() else counts[:, :-1]
        # Shaded by each row's share. The square root lets small confusions show beside the diagonal.
        depth = np.sqrt(counts / counts.sum(1, keepdims=True).clip(min=1))
        is_right = np.eye(len(counts), counts.shape[1], dtype=bool)[..., None]
        shades = np.where(is_right, _RIGHT(0.08 + 0.8 * depth), _WRONG(0.08 + 0.8 * depth))
        axes = figure.add_subplot(xlabel=f"prediction{which}", ylabel="target")
        axes.imshow(np.where(counts[..., None], shades, 1), aspect="auto", interpolation="nearest")
        for row, column in zip(*counts.nonzero(), strict=True):
            colour, size = "white" if depth[row, column] > 0.7 else INK, 9 if len(shown) > 6 else 11
            axes.text(
                column,
                row,
                _short(counts[row, column]),
                color=colour,
                size=size,
                ha="center",
                va="center",
                in_layout=False,
            )
        columns = [*map(str, shown.tolist()), "rest"][: counts.shape[1]]
        axes.set_xticks(range(len(columns)), columns, size=9, rotation=90 * (shown.max() > 999))
        labels = class_labels(shown.tolist(), names)
        axes.set_yticks(range(len(shown)), [text for text, _ in labels])
        for tick, (_, families) in zip(axes.get_yticklabels(), labels, strict=True):
            tick.set_fontfamily(families)
        axes.tick_params(length=0)
        figure.suptitle(title)
        return picture(figure)


def class_labels(numbers: list[int], names: Sequence[str] | None) -> list[tuple[str, list[str]]]:
    """Each with its fonts. The number always tells classes apart, and stands alone where no font has the name."""
    known = [
        " ".join(names[number].split()) if names and 0 <= number < len(names) else "" for number in numbers
    ]
    labels = []
    for number, name, short in zip(numbers, known, shorten(known, _NAME_LENGTH), strict=True):
        families = font_for(short) if name else None
        labels.append((f"{short} {number}" if families else str(number), families or ["DejaVu Sans"]))
    return labels


def _short(count: int) -> str:
    return str(count) if count < 1000 else f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:.0f}M"
