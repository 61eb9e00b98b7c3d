"""A loader that reports each batch's indices as it hands the batch over, to a framework that iterates it."""

import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from tb_losscurves.capture.stand_in import StandIn
from tb_losscurves.capture.tap import LoaderTap, Origin


class Delivery(NamedTuple):
    tap: LoaderTap
    origin: Origin


class ReportingLoader(StandIn):
    def __init__(self, loader: Any, deliveries: dict[int, Delivery]) -> None:
        """Its latest delivery is put into `deliveries`, under its own `id`."""
        vars(self).update(_wrapped=loader, _deliveries=deliveries)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._wrapped)

    def __len__(self) -> int:
        return len(self._wrapped)

    def __iter__(self) -> Iterator[Any]:
        with (tap := LoaderTap(self._wrapped)):
            batches = iter(self._wrapped)
        return self._reported(batches, tap)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        """Pickles as the plain loader."""
        return operator.getitem, ([self._wrapped], 0)

    def _reported(self, batches: Iterator[Any], tap: LoaderTap) -> Iterator[Any]:
        for batch in batches:
            self._deliveries[id(self)] = Delivery(tap, tap.next_origin())
            yield batch
