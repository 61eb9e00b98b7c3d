"""What `end_epoch` returns, and how an epoch comes to count as the best."""

import math
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from tb_losscurves.storage.spellings import TRAIN, VAL, without_phase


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
        self._monitor, self._fixed = monitor, monitor is not None
        self._lows: dict[str, tuple[array, array]] = {}

    def update(self, epoch: int, losses: Mapping[str, float]) -> bool:
        """Whether this epoch has the monitored phase's lowest loss so far."""
        is_low = {}
        for phase, loss in losses.items():
            if phase not in self._lows:
                self._lows[phase] = array("q"), array("d")
                if not self._fixed:
                    self._monitor = min(self._lows, key=_preference)
            epochs, lows = self._lows[phase]
            while epochs and epochs[-1] >= epoch:
                epochs.pop()
                lows.pop()
            is_low[phase] = math.isfinite(loss) and (not lows or loss < lows[-1])
            if is_low[phase]:
                epochs.append(epoch)
                lows.append(loss)
        return self._monitor is not None and is_low.get(self._monitor, False)


def _preference(phase: str) -> tuple[bool, ...]:
    _, role = without_phase(phase)
    return phase != VAL, role != VAL, role != TRAIN
