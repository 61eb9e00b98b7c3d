"""One training run, written by a LossLogger or by any other tool."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tb_losscurves.analysis.assembly import assemble
from tb_losscurves.analysis.axes import Axis, Placed, Timeline
from tb_losscurves.analysis.curve import Curve, Point
from tb_losscurves.analysis.diagnose.diagnosis import diagnose
from tb_losscurves.analysis.diagnose.findings import Finding
from tb_losscurves.analysis.points_frame import CURVE_COLUMNS, points_frame
from tb_losscurves.analysis.samples import SampleQueries
from tb_losscurves.format.credentials import mask_all
from tb_losscurves.format.folder import FormatError, RunFolder
from tb_losscurves.format.journal import Journal
from tb_losscurves.format.monitor import Mode, Monitor, resolve_mode
from tb_losscurves.format.phases import held_out_in_epochs, held_out_phase, role_of
from tb_losscurves.format.spellings import ACCURACY, TEST, TRAIN, VAL, meaning, phase_role
from tb_losscurves.format.tags import BY_STEP, LOSS, TOP1_ERROR
from tb_losscurves.messages import warn
from tb_losscurves.reading.event_folder import FolderContents
from tb_losscurves.reading.event_reader import journal_of
from tb_losscurves.reading.foreign.hparams import hparams_in_yaml
from tb_losscurves.reading.foreign.layout import Part
from tb_losscurves.reading.foreign.naming import Name

if TYPE_CHECKING:
    import pandas as pd

    from tb_losscurves.reading.sample_reader import SampleStore

_NOT_TRAINING = ("non_finite", "divergence", "not_learning")


class Run(SampleQueries):
    """A run as it was when loaded. Everything is worked out on first use and then kept."""

    def __init__(
        self,
        name: str,
        folder: RunFolder,
        parts: Sequence[tuple[Part, FolderContents]],
        overrides: Mapping[str, Name],
    ) -> None:
        self.name = name
        self.folder = folder
        self.peers: Callable[[], Iterable[Run]] = tuple  # the runs that were loaded with this one
        self._parts, self._overrides = parts, overrides
        self._marker = next((contents.marker for _, contents in parts if contents.marker), None)
        parent = (self._marker or {}).get("parent")
        self.parent = parent if isinstance(parent, dict) else None  # the run whose checkpoint this began from
        self.monitor = Monitor.stored_in(self._marker)
        self.problems = [problem for _, contents in parts for problem in contents.problems]

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: {self._curve_names()}>"

    @cached_property
    def hparams(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for _, contents in self._parts:
            found |= contents.hparams
        for _, contents in () if found else self._parts:
            for name in contents.settings_files:
                try:
                    found |= hparams_in_yaml(contents.folder, name)
                except FormatError as error:
                    warn(str(error))
        return mask_all(found)

    @cached_property
    def class_names(self) -> list[str] | None:  # type: ignore[override]
        """As given to the logger, or else as a data set had them."""
        if isinstance(names := (self._marker or {}).get("class_names"), list):
            return [str(name) for name in names]
        found = (self.journal.described(phase, "class_names") for phase in self.journal.by_phase)
        return next(filter(None, found), None)

    @cached_property
    def journal(self) -> Journal:
        """Every record of a LossLogger run. Empty for other tools' runs."""
        return journal_of(file for _, contents in self._parts for file in contents.files)

    @cached_property
    def store(self) -> SampleStore:  # type: ignore[override]
        from tb_losscurves.reading.sample_reader import SampleStore

        return SampleStore(self.folder, self.journal)

    @cached_property
    def series(self) -> dict[Name, Curve]:
        """Every curve as NumPy arrays, by metric and phase."""
        return {name: curve for name, curve in self.all_series.items() if len(curve.steps)}

    @cached_property
    def all_series(self) -> dict[Name, Curve]:
        """With those whose points were all superseded."""
        is_ours = self._marker is not None or bool(self.journal)
        return assemble(self._parts, self.journal, is_ours, self._overrides)

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.journal, self.series.values())

    def placed(self, metric: str, phase: str, axis: Axis, is_finest: bool = True) -> Placed | None:
        """A curve with every evaluation, and its points' places. Against steps, the finest has every step."""
        if (curve := self.find(metric, phase)) is None:
            return None
        by_step = self.series.get((BY_STEP + curve.metric, curve.phase)) if curve.is_ours else None
        curve = curve.every_pass or (by_step if axis == "step" and is_finest else None) or curve
        x = self.timeline.positions(curve, axis)
        return None if x is None else Placed(curve, x)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """Every current point: `metric, phase, step, epoch, value, wall_time`."""
        return points_frame([(self.name, self.all_series.values())], CURVE_COLUMNS)

    @cached_property
    def all_points(self) -> pd.DataFrame:
        """`curves` and the points that restarts replaced, with the columns `tag` and `superseded` too."""
        return points_frame([(self.name, self.all_series.values())], (*CURVE_COLUMNS, "tag", "superseded"))

    @cached_property
    def wall_times(self) -> tuple[float, float]:
        """Of the first current point and the last."""
        firsts = [float(curve.wall_times[0]) for curve in self.series.values()]
        lasts = [float(curve.wall_times[-1]) for curve in self.series.values()]
        return min(firsts, default=0.0), max(lasts, default=0.0)

    @property
    def duration(self) -> float:
        return self.wall_times[1] - self.wall_times[0]

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        phases = list(dict.fromkeys(phase for _, phase in self.series))
        by_role: dict[str | None, str] = {phase_role(phase): phase for phase in reversed(phases)}
        stand_ins = {role: phase for role, phase in by_role.items() if role} | {p: p for p in phases}
        if (LOSS, VAL) not in self.series and (held_out := self._held_out()):
            stand_ins[VAL] = held_out
        return stand_ins

    def _held_out(self) -> str | None:
        """The phase that `is_best` followed, or else one of the script's own that spans training."""
        epochs = self.journal["epoch"]
        spans = {phase: (epochs[rows[0]], epochs[rows[-1]]) for phase, rows in self.journal.current.items()}
        return held_out_in_epochs(spans) or held_out_phase(
            curve.phase
            for curve in self.series.values()
            if role_of(curve.phase) != TEST
            or (bool(self.journal) and len(self.journal) <= 1)
            or curve.steps[0] < curve.steps[-1]
        )

    def picture(self, tag: str, step: int) -> tuple[int, bytes] | None:
        """The step and PNG file of the logger's last figure by that step."""
        return next(filter(None, (contents.figure(tag, step) for _, contents in self._parts)), None)

    def resolve_phase(self, phase: str) -> str:
        """The run's own name for a phase: `val` may be its `valid`, or failing that its `test`."""
        return self._stand_ins.get(phase) or self._stand_ins.get(phase_role(phase) or phase, phase)

    def find(self, metric: str = LOSS, phase: str = VAL) -> Curve | None:
        """The curve with this name, under any usual spelling, or None.

        `top1_error` is always a fraction, and comes from the accuracy where only that was logged.
        """
        return self._find(metric, phase) or self._find(metric, self.resolve_phase(phase))

    def _find(self, metric: str, phase: str) -> Curve | None:
        if metric == ACCURACY and not self._logged(ACCURACY, phase):
            errors = self._find(TOP1_ERROR, phase)
            return errors and errors.with_values(ACCURACY, lambda values: 1 - values)
        if metric != TOP1_ERROR:
            return self._logged(metric, phase)
        curve = self._logged(TOP1_ERROR, phase) or self._logged(ACCURACY, phase)
        if curve is None:
            return None
        whole, is_error = 100 if self.is_in_percent(curve) else 1, meaning(curve.metric).metric == TOP1_ERROR
        return curve.with_values(
            TOP1_ERROR, lambda values: values / whole if is_error else 1 - values / whole
        )

    def is_in_percent(self, curve: Curve) -> bool:
        """Of an accuracy or an error. A run stuck at 1% looks like one at 100%, until its peers are asked."""
        if (curve.values > 1).any():
            return True
        if self.journal or not (
            np.ptp(curve.values) == 0 or any(finding.kind in _NOT_TRAINING for finding in self._findings)
        ):
            return False
        alike = (peer.series.get((curve.metric, curve.phase)) for peer in self.peers())
        return any(
            other is not None and other.tag == curve.tag and (other.values > 1).any() for other in alike
        )

    def _logged(self, metric: str, phase: str) -> Curve | None:
        if metric.startswith(BY_STEP) and self.journal:
            return self.series.get((metric, phase))
        return self.series.get((metric, phase)) or self._by_meaning.get((_plain(metric), phase))

    @cached_property
    def _by_meaning(self) -> dict[Name, Curve]:
        return {
            (_plain(metric), phase): curve
            for (metric, phase), curve in reversed(self.series.items())
            if not self._is_by_step(curve)
        }

    def _is_by_step(self, curve: Curve) -> bool:
        """Other tools' `step_loss` is a spelling of the loss. The logger's is a curve of its own."""
        return curve.metric.startswith(BY_STEP) and bool(self.journal)

    def curve(self, metric: str = LOSS, phase: str = VAL) -> Curve:
        if curve := self.find(metric, phase):
            return curve
        raise ValueError(
            f"Run {self.name!r} has no {metric} in phase {phase!r}. It has {self._curve_names()}."
        )

    def best(self, metric: str | None = None, phase: str | None = None, mode: Mode | None = None) -> Point:
        """The best raw value over every evaluation, by default of the run's monitor, with its step and epoch."""
        if metric is None and phase is None:
            metric, phase, stored = self.monitored
            mode = mode or stored
        return self.curve(metric or LOSS, VAL if phase is None else phase).best(mode)

    @cached_property
    def monitored(self) -> tuple[str, str, Mode]:
        """The metric, phase and direction that `is_best` followed. By default the validation loss."""
        phases = {phase: (LOSS, phase) in self.series for phase in self.journal.by_phase}
        metric, phase = self.monitor.target(phases, self.resolve_phase(VAL))
        own = (name for name, curve in self.series.items() if curve.tag == self.monitor.name)
        metric, phase = next(own, (metric, phase))
        if self.monitor.name is not None and not self.find(metric, phase):
            return LOSS, VAL, "min"
        return metric, phase, resolve_mode(metric, self.monitor.mode)

    @cached_property
    def _findings(self) -> list[Finding]:
        return diagnose(self.series, self.resolve_phase(TRAIN), self.resolve_phase(VAL), self.journal)

    def diagnose(self) -> list[Finding]:
        """What went wrong, most serious first. Each message cites the numbers and says what to try."""
        return list(self._findings)

    def _curve_names(self, most: int = 12) -> str:
        names = [f"{metric}/{phase}" if phase else metric for metric, phase in self.series]
        return (
            ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
            or "no curves"
        )


def _plain(metric: str) -> str:
    spelled = meaning(metric)
    return (
        (metric if spelled.phase else spelled.metric).lower().removeprefix("metrics/").removeprefix("epoch_")
    )
