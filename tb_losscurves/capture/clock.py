"""Counting training steps, and the batches that accumulate into each."""

from tb_losscurves.accumulate.mix import Window


class Clock:
    def __init__(self) -> None:
        self.step = 0
        self.follows_optimizer = False
        self.has_trained = False  # in this logger
        self.window = Window([0])
        self._latest_label = 0

    def set(self, step: int) -> None:
        self.step = self._latest_label = step

    def label_batch(self) -> int:
        """The step that a training batch belongs to. Without an optimizer to follow, each batch is one."""
        self.has_trained = True
        if not self.follows_optimizer:
            self.step += 1
        # A step that has no batch yet was taken by a loop that logs after its update.
        self._latest_label = self.step + (self.step <= self._latest_label)
        return self._latest_label

    def close_window(self) -> None:
        """The gradients were used, or cleared."""
        self.window.is_closed = True
        self.window = Window(self.window.longest)
