"""The journal: one entry for each ended epoch, stored in the same event as that epoch's scalars.

Sample files are written before the event that points to them, so curves and samples agree after a crash.
"""

import json
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple, get_args, get_type_hints

from tb_losscurves.storage.folder import FormatError


class PhaseEntry(NamedTuple):
    count: int  # type: ignore[assignment]
    loss: float
    task: str | None  # "multiclass", "binary", "multilabel" or "regression"; None where it was not told
    classes: int | None = None
    file: int | None = None  # None where no samples were stored
    start: int = 0  # the epoch's first row in that file
    rows: int = 0  # fewer than `count` where storage was thinned
    previews: int | None = None  # the number of a preview file written with this epoch
    partial: str | None = None  # says which ranks are missing, where the numbers cover only some


_SOUND_ROWS = set(product(*(get_args(hint) or [hint] for hint in get_type_hints(PhaseEntry).values())))
_parse = json.JSONDecoder().raw_decode


class EpochEntry(NamedTuple):
    epoch: int
    serial: int  # counts every ended epoch of the run, superseded ones too
    phases: dict[str, PhaseEntry]

    def encode(self) -> bytes:
        return json.dumps(self, separators=(",", ":")).encode()

    @classmethod
    def decode(cls, payload: bytes) -> "EpochEntry":
        """Runs for every epoch of every run that is opened, so it avoids Python-level constructors."""
        try:
            (epoch, serial, phases), _ = _parse(payload.decode())
            is_sound = type(epoch) is type(serial) is int and 0 <= epoch < 1 << 63 and 0 <= serial < 1 << 63
            for name, row in phases.items():
                is_sound = is_sound and tuple(map(type, row)) in _SOUND_ROWS
                phases[name] = tuple.__new__(PhaseEntry, row)
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise FormatError(f"damaged journal entry: {error}") from error
        if not is_sound:
            raise FormatError("damaged journal entry: a field is missing or has the wrong type")
        return tuple.__new__(cls, (epoch, serial, phases))


def current_epochs(entries: Iterable[EpochEntry]) -> dict[str, dict[int, PhaseEntry]]:
    """Each phase's epochs that still count, in ascending order, from entries in the order written.

    An epoch logged again supersedes the phase's earlier record of it and of every later epoch, which is
    how TensorBoard rewinds a tag.
    """
    current: dict[str, dict[int, PhaseEntry]] = {}
    for entry in entries:
        for phase, record in entry.phases.items():
            epochs = current.setdefault(phase, {})
            while epochs and next(reversed(epochs)) >= entry.epoch:
                epochs.popitem()
            epochs[entry.epoch] = record
    return current
