"""What went wrong in a run, read from its loss curves."""

from collections.abc import Mapping, Sequence

import numpy as np

from tb_losscurves.analysis.curve import Curve
from tb_losscurves.analysis.findings import Finding
from tb_losscurves.storage.journal import EpochEntry


def loss_metrics(curves: Mapping[tuple[str, str], Curve]) -> list[str]:
    return [metric for metric, _ in curves if metric == "loss"]


def diagnose(
    curves: Mapping[tuple[str, str], Curve], train: str, val: str, journal: Sequence[EpochEntry]
) -> list[Finding]:
    findings = []
    for (metric, phase), curve in curves.items():
        if metric == "loss" and (bad := ~np.isfinite(curve.values)).any():
            point = curve.point(int(bad.argmax()))
            message = f"The {phase} loss is {point.value} at {point.place}. Lower the learning rate."
            findings.append(Finding("non_finite", point.step, message, point.epoch, phase, "serious"))
    return findings
