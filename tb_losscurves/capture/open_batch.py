"""A loader's batch while the loop works on it. Hooks only append to it, and it is settled once, when it ends."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tb_losscurves.accumulate.blocks import Piece
from tb_losscurves.accumulate.mix import Window
from tb_losscurves.accumulate.terms import Term
from tb_losscurves.capture.graph import Reading
from tb_losscurves.capture.ordering import tensors_in
from tb_losscurves.capture.tap import Origin

if TYPE_CHECKING:
    from tb_losscurves.capture.lap import Lap


@dataclass(slots=True, eq=False)
class Backward:
    """One call of `backward`."""

    terms: list[Term]  # those that it holds
    reading: Reading
    node: Any
    site: Any  # the line that made it, where the batch has no known size
    window: Window
    update: int | None = None  # which optimizer step used its gradients
    optimizer: str = ""


@dataclass(slots=True, eq=False)
class OpenBatch:
    lap: "Lap"
    content: Any
    origin: Origin
    step: int | None = None  # None unless it trains
    terms: list[Term] = field(default_factory=list)
    backwards: list[Backward] = field(default_factory=list)
    given: list[Piece] = field(default_factory=list)  # through add_batch
    asides: dict[str, Term] = field(default_factory=dict)  # losses that only get a curve
    total: Any = None  # a lone number given to add_batch
    metadata: dict[str, Any] | None = None  # given with it
    problem: str | None = None  # why a loss could not be read
    size: int | None = None
    shared_by: int = 0  # as in Scale

    def __post_init__(self) -> None:
        if self.origin.ids is not None:
            self.size = len(self.origin.ids)
        else:
            self.size = next((len(tensor) for tensor in tensors_in(self.content)), None)

    def clear(self) -> None:
        self.terms, self.backwards, self.given, self.total, self.problem = [], [], [], None, None
        self.asides = {}

    @property
    def is_checked(self) -> bool:
        """Batches 1, 2, 4, 8 and so on are searched for evidence of their order."""
        return not self.lap.batches & (self.lap.batches - 1)

    @property
    def is_a_step(self) -> bool:
        return self.step is not None

    @property
    def has_a_loss(self) -> bool:
        return bool(self.terms or self.backwards or self.given or self.problem) or self.total is not None
