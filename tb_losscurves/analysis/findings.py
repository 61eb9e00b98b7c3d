"""What a diagnosis can find, and how much each kind matters."""

from typing import NamedTuple

SEVERITIES = ("serious", "warning", "note")
SEVERITY_OF_KIND = {
    "non_finite": "serious",
    "divergence": "serious",
    "not_learning": "serious",
    "overfitting": "serious",
    "spike": "warning",
    "partial": "warning",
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
