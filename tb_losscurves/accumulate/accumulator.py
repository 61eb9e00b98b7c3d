"""One pass's settled batches, on their way to the host."""

from collections import deque

from tb_losscurves.accumulate.blocks import Block, Piece
from tb_losscurves.accumulate.mix import Mix
from tb_losscurves.accumulate.pairs import DENSE_LIMIT, EvenSample
from tb_losscurves.accumulate.rows import Rows
from tb_losscurves.accumulate.shapes import Hints
from tb_losscurves.accumulate.tasks import Task

_BLOCK_ROWS, _BLOCK_PIECES, _REDUCED_TERMS = 1 << 14, 128, 32


class Accumulator:
    def __init__(self, hints: Hints) -> None:
        self.seen = 0  # rows, in all
        self.held = 0  # those that have not been taken
        self.rows: list[Rows] = []  # those that have arrived
        self.pairs = EvenSample(DENSE_LIMIT)
        self._task = Task(hints, hints.task)
        self._pieces: list[Piece] = []
        self._layout: tuple = ()
        self._room = 0
        self._blocks: deque[Block] = deque()

    def add(self, piece: Piece) -> None:
        if (layout := piece.layout()) != self._layout or not self._room:
            self._seal()
            fills = [1 / _REDUCED_TERMS if term.reduced else term.plan.fill for term in piece.terms]
            self._layout, self._room = (
                layout,
                max(1, int(1 / max(piece.rows / _BLOCK_ROWS, sum(fills), 1 / _BLOCK_PIECES))),
            )
        self._pieces.append(piece)
        self.seen += piece.rows
        self.held += piece.rows
        self._room -= 1
        if not self._room:
            self._seal()

    def collect(self, trained: Mix | None, wait: bool, awaits_training: bool = False) -> list[Rows]:
        """The rows that have newly arrived. With `wait`, that is all that are left."""
        self._seal()
        before, blocks = len(self.rows), self._blocks
        while blocks and (
            wait or (blocks[0].is_ready() and not (awaits_training and blocks[0].needs_training))
        ):
            self.rows.append(blocks.popleft().to_rows(trained))
        return self.rows[before:]

    @property
    def has_arrived(self) -> bool:
        return not self._pieces and not self._blocks

    def peek(self, trained: Mix | None) -> Rows | None:
        """The latest rows that can be had without waiting."""
        if ready := next((block for block in reversed(self._blocks) if block.is_ready()), None):
            return ready.to_rows(trained)
        return self.rows[-1] if self.rows else None

    def take(self) -> list[Rows]:
        rows, self.rows = self.rows, []
        self.held = max(0, self.held - sum(map(len, rows)))
        return rows

    def _seal(self) -> None:
        pieces, self._pieces, self._room = self._pieces, [], 0
        if pieces:
            self._blocks.append(Block(pieces, self._task, self.pairs))
