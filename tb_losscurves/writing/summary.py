"""What `end_epoch` returns, and how an epoch comes to count as the best."""

import math
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tb_losscurves.format.phases import held_out_in_epochs, role_of
from tb_losscurves.format.spellings import TRAIN


@dataclass(frozen=True, slots=True)
class PhaseSummary:
    loss: float
    top1_error: float | None
    count: int
    partial: str | None = None  # says which ranks are missing, where the numbers cover only some

    def __str__(self) -> str:
        error = "" if self.top1_error is None else f", top-1 error {self.top1_error:.2%}"
        return f"loss {self.loss:.4g}{error}" + (f" ({self.partial})" if self.partial else "")


@dataclass(frozen=True, slots=True, repr=False)
class EpochSummary(Mapping[str, PhaseSummary]):
    """Each phase's numbers, by name."""

    epoch: int
    phases: dict[str, PhaseSummary]
    is_best: bool

    def __getitem__(self, phase: str) -> PhaseSummary:
        if phase not in self.phases:
            raise KeyError(f"Epoch {self.epoch} has no phase {phase!r}. It has {list(self.phases)}.")
        return self.phases[phase]

    def __iter__(self) -> Iterator[str]:
        return iter(self.phases)

    def __len__(self) -> int:
        return len(self.phases)

    def __repr__(self) -> str:
        parts = [f"epoch {self.epoch}", *(f"{phase} {numbers}" for phase, numbers in self.phases.items())]
        return " | ".join(parts + ["best"] * self.is_best)


class BestSoFar:
    """Each phase's record lows. They are all kept, because a resumed run can take back its latest epochs."""

    def __init__(self, monitor: str | None) -> None:
        self._monitor = monitor
        self._lows: dict[str, tuple[array, array]] = {}
        self._spans: dict[str, tuple[int, int]] = {}

    def add(self, epoch: int, phase: str, loss: float) -> bool:
        """Whether this is the phase's lowest loss so far."""
        if phase not in self._lows:
            self._lows[phase], self._spans[phase] = (array("q"), array("d")), (epoch, epoch)
        self._spans[phase] = min(self._spans[phase][0], epoch), epoch
        epochs, lows = self._lows[phase]
        while epochs and epochs[-1] >= epoch:
            epochs.pop()
            lows.pop()
        is_low = math.isfinite(loss) and (not lows or loss < lows[-1])
        if is_low:
            epochs.append(epoch)
            lows.append(loss)
        return is_low

    def update(self, epoch: int, losses: Mapping[str, float]) -> bool:
        """Whether this epoch has the monitored phase's lowest loss so far."""
        lows = [phase for phase, loss in losses.items() if self.add(epoch, phase, loss)]
        return bool(lows) and self._monitored() in lows

    def _monitored(self) -> str:
        return (
            self._monitor
            or held_out_in_epochs(self._spans)
            or min(self._spans, key=lambda phase: role_of(phase) != TRAIN)
        )
