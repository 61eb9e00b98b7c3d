"""The curves that are written while training goes on: each step's loss, learning rate and gradient norm."""

from collections import defaultdict, deque
from dataclasses import replace
from typing import Any

import numpy as np

from tb_losscurves.accumulate.arrays import stack_numbers
from tb_losscurves.accumulate.rows import LossSums
from tb_losscurves.accumulate.transfer import Transfer
from tb_losscurves.format import tags
from tb_losscurves.format.spellings import TRAIN
from tb_losscurves.writing.run_output import RunOutput


class StepCurves:
    def __init__(self, output: RunOutput, is_one_of_several: bool) -> None:
        self._output, self._is_one_of_several = output, is_one_of_several
        self._unfinished: dict[str, LossSums] = {}  # steps that may get more batches
        self._arriving: deque[tuple[dict[str, list[int]], Transfer]] = deque()

    def add_losses(self, phase: str, sums: list[LossSums], finished: float) -> None:
        """Steps up to `finished` have all their batches."""
        if phase in self._unfinished:
            sums = [self._unfinished.pop(phase), *sums]
        if not sums:
            return
        merged = LossSums.merge(sums)
        if not (is_finished := merged.steps <= finished).all():
            self._unfinished[phase], merged = merged.take(~is_finished), merged.take(is_finished)
        self._write(phase, merged, is_exact=not self._is_one_of_several)

    def add_evaluation(self, phase: str, step: int, sums: LossSums) -> None:
        """This rank's share of one."""
        self._write(phase, replace(sums, steps=np.array([step])), is_exact=False)

    def _write(self, phase: str, sums: LossSums, is_exact: bool) -> None:
        with np.errstate(all="ignore"):
            curves = sums.compute()
        for metric, (steps, values) in curves.items():
            if len(steps) and (is_exact or metric == tags.LOSS):
                name = tags.BY_STEP + metric if is_exact else tags.RANK_0_LOSS
                self._output.add_points(name, phase, steps.tolist(), values.tolist())

    def add_values(self, values: deque[tuple[str, int, Any]], wait: bool) -> None:
        """Takes an optimizer's, which may still be on its device."""
        steps, numbers = defaultdict(list), defaultdict(list)
        while values:
            name, step, number = values.popleft()
            steps[name].append(step)
            numbers[name].append(number)
        if steps:
            self._arriving.append((steps, Transfer({name: stack_numbers(numbers[name]) for name in steps})))
        while self._arriving and (wait or self._arriving[0][1].is_ready()):
            their_steps, transfer = self._arriving.popleft()
            for name, arrived in transfer.result().items():
                self._output.add_points(name, TRAIN, their_steps[name], arrived.tolist())
