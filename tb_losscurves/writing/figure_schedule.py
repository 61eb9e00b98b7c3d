"""Which epochs get a prediction figure, and the drawing of it."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tb_losscurves.accumulate.pairs import Pairs
from tb_losscurves.messages import warn

if TYPE_CHECKING:
    from tb_losscurves.figures.card import Picture

_SHARE_OF_TIME = 0.02


class FigureSchedule:
    def __init__(
        self,
        every: int | None,
        class_names: Sequence[str] | None,
        write: Callable[[str, str, int, "Picture"], None],
    ) -> None:
        if every is not None and every < 0:
            raise ValueError(
                f"figure_every must be None, 0 for no figures, or a number of epochs, not {every}."
            )
        self._every, self.class_names, self._write = every, class_names, write
        self._undrawn: dict[str, tuple[str, int, Pairs]] = {}  # any epoch may turn out to be the last
        self._drawn: set[str] = set()
        self._next_time = 0.0

    def offer(self, unit: str, number: int, ordinal: int, phases: dict[str, Pairs]) -> None:
        """`unit` is "epoch" or "step". `ordinal` counts the epochs or the passes."""
        if self._every == 0 or not phases:
            return
        self._undrawn.update((phase, (unit, number, pairs)) for phase, pairs in phases.items())
        is_due = time.perf_counter() >= self._next_time if self._every is None else ordinal % self._every == 0
        if is_due or not self._drawn.issuperset(phases):
            self.draw_pending()

    def draw_pending(self) -> None:
        start = time.perf_counter()
        while self._undrawn:
            phase = next(iter(self._undrawn))
            unit, number, pairs = self._undrawn.pop(phase)
            try:
                picture = draw(pairs, f"{phase}, {unit} {number}", self.class_names)
            except Exception as error:  # no picture is worth a training
                warn(f"The figure for {phase!r} could not be drawn: {error!r}")
            else:
                self._write(phase, unit, number, picture)
            self._drawn.add(phase)
        self._next_time = start + (time.perf_counter() - start) / _SHARE_OF_TIME


def draw(pairs: Pairs, heading: str, class_names: Sequence[str] | None) -> "Picture":
    from tb_losscurves.figures.confusion import confusion_figure
    from tb_losscurves.figures.regression import regression_figure

    title = f"{heading}: {'' if pairs.are_all else 'a sample of '}{len(pairs.targets):,} predictions"
    if pairs.are_classes:
        return confusion_figure(
            pairs.targets, pairs.predictions, pairs.classes, class_names, title, pairs.losses
        )
    return regression_figure(pairs.targets, pairs.predictions, title)
