"""What a diagnosis can find, and how much each kind matters."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tb_losscurves.analysis.curve import Point

SEVERITIES = ("serious", "warning", "note")
SEVERITY_OF_KIND = {
    "non_finite": "serious",
    "divergence": "serious",
    "not_learning": "serious",
    "overfitting": "serious",
    "spike": "warning",
    "partial": "warning",
    "fewer_terms": "note",
    "one_rank": "note",
    "plateau": "note",
    "still_improving": "note",
}


class Finding(NamedTuple):
    kind: str
    step: int  # where it began
    message: str
    epoch: float | None
    phase: str
    severity: str

    @property
    def serious(self) -> bool:
        return self.severity == SEVERITIES[0]


def finding(kind: str, point: Point, message: str) -> Finding:
    return Finding(kind, point.step, message, point.epoch, point.phase, SEVERITY_OF_KIND[kind])
