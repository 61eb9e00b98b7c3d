"""A loader that reports each batch's indices as it hands the batch over, to a framework that iterates it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tb_losscurves.capture.stand_in import LoaderStandIn
from tb_losscurves.capture.tap import LoaderTap, Origin


class Delivery(NamedTuple):
    tap: LoaderTap
    origin: Origin


class ReportingLoader(LoaderStandIn):
    def __init__(self, loader: Any, deliveries: dict[int, Delivery]) -> None:
        """Its latest delivery is put into `deliveries`, under its own `id`."""
        vars(self).update(_wrapped=loader, _deliveries=deliveries)

    def __len__(self) -> int:
        return len(self._wrapped)

    def __iter__(self) -> Iterator[Any]:
        with (tap := LoaderTap(self._wrapped)):
            batches = iter(self._wrapped)
        return self._reported(batches, tap)

    def _reported(self, batches: Iterator[Any], tap: LoaderTap) -> Iterator[Any]:
        for batch in batches:
            self._deliveries[id(self)] = Delivery(tap, tap.next_origin())
            yield batch
