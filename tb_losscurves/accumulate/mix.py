"""How a batch's terms combine into the loss that is trained on."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import isclose
from typing import NamedTuple

from tb_losscurves.accumulate.arrays import Number
from tb_losscurves.accumulate.terms import Term

REST = "other"  # the name of what no term accounts for
_MOST_NUMBERED = 8  # more calls of one loss, as for each time step, share one name


class Role(NamedTuple):
    name: str
    factor: Number
    as_sum: bool = False  # a sample's share is the sum of its elements' losses, not their mean
    total: int = 0  # which of the totals it is a part of


class Total(NamedTuple):
    """What was back-propagated. Whatever its terms leave over is a term of its own."""

    name: str
    value: Number
    has_rest: bool  # the graph shows that something is left over; otherwise it is rounding, or a constant


@dataclass(slots=True)
class Window:
    """The batches whose gradients go into one update."""

    longest: list[int]  # one number, shared by all of a logger's windows, since an epoch's last may be short
    batches: int = 0
    rows: int = 0
    is_closed: bool = False

    def add_batch(self, rows: int) -> None:
        self.batches, self.rows = self.batches + 1, self.rows + rows
        self.longest[0] = max(self.longest[0], self.batches)


class Scale(NamedTuple):
    """Whether an outer division was for accumulation is known only once its window has closed."""

    divisors: tuple[float, ...]  # outermost first
    window: Window
    rows: int
    is_summed: bool  # the terms are sums over the batch
    shared_by: int = 0  # ranks, where a framework makes each batch's loss its share of the whole step's

    @property
    def is_known(self) -> bool:
        is_past = not self.shared_by and self.window.batches > max(self.divisors, default=0)
        return self.window.is_closed or is_past

    @property
    def value(self) -> float:
        if self.shared_by:
            return self.shared_by * self.window.rows / self.rows
        counts = (self.window.batches, *self.window.longest)
        found = next((d for d in self.divisors if any(isclose(d, n, rel_tol=1e-6) for n in counts)), None)
        is_normalised = len(self.divisors) > (found is not None)
        return (found or 1) / (self.rows if self.is_summed and not is_normalised else 1)


class Makeup(NamedTuple):
    """What readers need to know of a loss besides its value."""

    shows_terms: bool = False
    holds: dict[str, float] | None = None  # the terms and factors of a loss that is not the training's
    may_lack_more: bool = False  # the loop may add to those terms by hand, where no hook can see it
    has_rivals: bool = False  # its terms are the losses of several optimizers


class Mix(NamedTuple):
    roles: tuple[Role, ...]  # one for each term
    totals: tuple[Total, ...] = ()
    scale: Scale | None = None
    makeup: Makeup = Makeup()

    @property
    def layout(self) -> tuple:
        """Equal for batches that can share a block."""
        return *[(r.name, r.as_sum, r.total) for r in self.roles], *[
            (t.name, t.has_rest) for t in self.totals
        ]


@lru_cache(maxsize=256)
def lone(name: str, as_sum: bool = False) -> Mix:
    return Mix((Role(name, 1.0, as_sum),))


def numbered(terms: Sequence[Term]) -> list[str]:
    """`mse_loss`, `mse_loss_2` and so on, in the order called."""
    called, names = [term.name for term in terms], []
    for place, name in enumerate(called):
        earlier = called[:place].count(name)
        names.append(f"{name}_{earlier + 1}" if earlier and called.count(name) <= _MOST_NUMBERED else name)
    return names


def without_graph(terms: Sequence[Term], names: Sequence[str], trained: Mix | None) -> Mix:
    """For a batch that was not back-propagated: the training's combination, as far as its terms go."""
    calls = Counter(filter(None, names))  # a term without a name only lends its predictions
    wanted = _roles_by_name(trained, calls) if trained is not None else {}
    if trained is not None and wanted and _is_covered(trained, calls):
        roles = tuple(wanted.get(name, Role(name, 0.0)) for name in names)
        return Mix(roles, makeup=Makeup(shows_terms=len(calls) > 1))

    may_lack_more = trained is None or not wanted or any(total.has_rest for total in trained.totals)
    watched = {name for name, term in zip(names, terms, strict=True) if term.is_watched}
    held = set(wanted) or watched or set(calls)
    if len(held) == 1:
        (name,) = held
        wanted = {name: Role(name, 1 / calls[name], name in wanted and wanted[name].as_sum)}
    roles = tuple(wanted.get(name, Role(name, 0.0)) for name in names)
    if trained is None:  # then nothing shows how the loop reduces a loss that it left unreduced
        is_whole = all(
            term.reduction != "none" for term, role in zip(terms, roles, strict=True) if role.factor
        )
    else:
        is_whole = len(held) == 1 and _is_a_mean_of(trained, *held)
    holds = None if is_whole and wanted else {name: r.factor * calls[name] for name, r in wanted.items()}
    return Mix(roles, makeup=Makeup(len(calls) > 1 or holds is not None, holds, may_lack_more))


def _roles_by_name(trained: Mix, calls: Counter[str]) -> dict[str, Role]:
    scale = 1 if trained.scale is None else trained.scale.value
    return {
        role.name: Role(role.name, float(role.factor) * scale, role.as_sum)
        for role in trained.roles
        if role.name in calls and float(role.factor)
    }


def _is_covered(trained: Mix, calls: Counter[str]) -> bool:
    needed = Counter(role.name for role in trained.roles if float(role.factor))
    has_rest = any(total.has_rest for total in trained.totals)
    return not has_rest and all(calls[name] == count for name, count in needed.items())


def _is_a_mean_of(trained: Mix, name: str) -> bool:
    """As with mixup, whose one loss on unmixed samples is the same loss."""
    roles = _roles_by_name(trained, Counter(role.name for role in trained.roles))
    return (
        not any(total.has_rest for total in trained.totals)
        and {re.sub(r"_\d+$", "", each) for each in roles} == {name}
        and isclose(sum(role.factor for role in roles.values()), 1, rel_tol=1e-4)
    )
