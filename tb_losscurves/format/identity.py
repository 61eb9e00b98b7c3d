"""Whether two phases saw the same data, and used the same loss, going by what their records say."""

from collections.abc import Mapping
from enum import Enum, auto
from itertools import product
from typing import Any, NamedTuple

import numpy as np

UNNAMED_LOSS = "an unnamed loss"  # of a regression, and none of these:
LOSSES_KNOWN_BY_VALUE = ("mse_loss", "l1_loss")
_FEWEST_STEPS = 8
_SURE, _LIKELY = 0.9, 0.7  # shares of agreeing steps, where chance gives a half


class Sameness(Enum):
    SAME = auto()
    DIFFERENT = auto()
    UNKNOWN = auto()


class DataIdentity(NamedTuple):
    """The `data` of a record. docs/format.md says what each part holds."""

    size: int | None = None
    listing: str | None = None
    subset: str | None = None
    renumbered: bool = False
    probes: tuple[int | str, ...] = ()
    ranks: Mapping[str, np.ndarray] = {}  # by statistic: a row for each tensor, and a column for each probe

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "DataIdentity":
        """Raises TypeError, ValueError or AttributeError if it is damaged."""
        probes = tuple(dict.fromkeys(stored.get("probes", ())))
        ranks = {
            name: np.array(rows, np.int64).reshape(len(rows), len(probes))
            for name, rows in stored.get("ranks", {}).items()
        }
        size, listing, subset = map(stored.get, ("size", "listing", "subset"))
        return cls(size, listing, subset, bool(stored.get("renumbered")), probes, ranks)


def compare_data(a: DataIdentity | None, b: DataIdentity | None, is_training: bool) -> Sameness:
    """Whether an id names the same sample in both. None is for a run from before data was described."""
    if a is None or b is None:
        # Such a run numbered a Subset's samples by their places in it.
        return Sameness.DIFFERENT if any(each and each.renumbered for each in (a, b)) else Sameness.UNKNOWN
    if (a.listing and a.listing == b.listing) or ((agreement := _agreement(a, b)) or 0) >= _SURE:
        return Sameness.SAME
    if (a.listing and b.listing) or (a.size and b.size and a.size != b.size):
        return Sameness.DIFFERENT
    # Augmentation can hide any likeness.
    return (
        Sameness.UNKNOWN if is_training or agreement is None or agreement >= _LIKELY else Sameness.DIFFERENT
    )


def _agreement(a: DataIdentity, b: DataIdentity) -> float | None:
    """How often a statistic moves the same way in both from one probe to the next, for the best pair of tensors.

    Normalising or resizing the inputs hardly changes that.
    """
    places = {probe: place for place, probe in enumerate(b.probes)}
    mine = [place for place, probe in enumerate(a.probes) if probe in places]
    theirs, shares = [places[a.probes[place]] for place in mine], []
    for name in a.ranks.keys() & b.ranks.keys():
        for one, other in product(a.ranks[name][:, mine], b.ranks[name][:, theirs]):
            moves = np.sign(np.diff(one)) * np.sign(np.diff(other))
            if np.count_nonzero(moves) >= _FEWEST_STEPS:
                shares.append(np.count_nonzero(moves > 0) / np.count_nonzero(moves))
    return max(shares, default=None)


def losses_differ(a: str | None, b: str | None) -> bool:
    """Of two records' `criterion`. False where it is not known."""
    if not a or not b or a == b:
        return False
    return UNNAMED_LOSS not in (a, b) or a in LOSSES_KNOWN_BY_VALUE or b in LOSSES_KNOWN_BY_VALUE
