"""What `end_epoch` and `end_phase` return."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tb_losscurves.format import tags
from tb_losscurves.format.record import PassRecord


@dataclass(frozen=True, slots=True)
class PhaseSummary:
    loss: float | None  # None for a pass that had only predictions
    top1_error: float | None
    count: int
    partial: str | None = None  # says which ranks are missing, where the numbers cover only some
    terms: dict[str, float] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    holds: tuple[str, ...] | None = None  # the loss's terms, where it is not the loss that is trained on

    @classmethod
    def of(cls, record: PassRecord) -> "PhaseSummary":
        numbers, fields = record.numbers, record.fields
        terms = {name.partition(".")[2]: value for name, value in numbers.items() if tags.is_term(name)}
        metrics = {
            name: value for name, value in numbers.items() if name != tags.LOSS and not tags.is_term(name)
        }
        holds = tuple(fields["holds"]) if fields["holds"] else None
        loss, error = numbers.get(tags.LOSS), numbers.get(tags.TOP1_ERROR)
        return cls(loss, error, fields["count"], fields["partial"], terms, metrics, holds)

    @property
    def accuracy(self) -> float | None:
        return None if self.top1_error is None else 1 - self.top1_error

    def __str__(self) -> str:
        terms = ", ".join(f"{name} {value:.4g}" for name, value in self.terms.items())
        detail = f"{' and '.join(self.holds)} only" if self.holds else terms
        parts = [terms] if self.loss is None else [f"loss {self.loss:.4g}" + f" ({detail})" * bool(detail)]
        parts += [] if self.top1_error is None else [f"top-1 error {self.top1_error:.2%}"]
        parts += [f"{name} {value:.4g}" for name, value in self.metrics.items() if name != tags.TOP1_ERROR]
        return ", ".join(filter(None, parts)) + (f" ({self.partial})" if self.partial else "")


@dataclass(frozen=True, slots=True, repr=False)
class EpochSummary(Mapping[str, PhaseSummary]):
    """Each phase's numbers, by name."""

    epoch: int | None  # None from `end_phase`
    phases: dict[str, PhaseSummary]
    is_best: bool
    since_best: int = 0  # evaluations of the monitored metric since its best
    step: int = 0

    @property
    def _place(self) -> str:
        return f"step {self.step}" if self.epoch is None else f"epoch {self.epoch}"

    def __getitem__(self, phase: str) -> PhaseSummary:
        if phase not in self.phases:
            raise KeyError(f"{self._place.capitalize()} has no phase {phase!r}. It has {list(self.phases)}.")
        return self.phases[phase]

    def __iter__(self) -> Iterator[str]:
        return iter(self.phases)

    def __len__(self) -> int:
        return len(self.phases)

    def __repr__(self) -> str:
        parts = [self._place, *(f"{phase} {numbers}" for phase, numbers in self.phases.items())]
        return " | ".join(parts + ["best"] * self.is_best)
