"""A loader's batch while the loop works on it, and who has reported its losses."""

from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Any

from tb_losscurves.capture.ordering import tensors_in
from tb_losscurves.capture.previews import Previewer
from tb_losscurves.capture.tap import LoaderTap, Origin


class Source(IntEnum):
    """Who reported a phase's losses. Of several, the first here counts."""

    ADDED = auto()
    WATCHED = auto()
    BY_NAME = auto()  # a loss of torch.nn.functional, seen through a stand-in there
    STEP = auto()  # the number that a framework's step returned


@dataclass(slots=True, eq=False)
class TrackedBatch:
    phase: str
    content: Any
    number: int  # within its pass over the loader
    tap: LoaderTap | None
    origin: Origin = field(default_factory=Origin)
    previewer: Previewer | None = None
    follows_unused: bool = False  # the batch before it was given no losses
    rows_given: dict[Source, int] = field(default_factory=dict)
    trained: bool = False  # a watched loss had a gradient

    @property
    def is_due_a_check(self) -> bool:
        return not self.number & (self.number - 1)  # 0, 1, 2, 4, 8 and so on

    @property
    def size(self) -> int | None:
        if self.origin.ids is not None:
            return len(self.origin.ids)
        return next((len(tensor) for tensor in tensors_in(self.content)), None)
