"""The progress bar."""

import sys


class Progress:
    def __init__(self, phase: str, total: int | None) -> None:
        from tqdm.auto import tqdm

        self._bar = tqdm(desc=phase, total=total, unit="batch", leave=False, mininterval=0.25)

    @classmethod
    def start(cls, phase: str, total: int | None, wanted: bool | None) -> "Progress | None":
        """With `wanted` None, there is a bar on a terminal and in a notebook."""
        if wanted is None:
            wanted = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        return cls(phase, total) if wanted else None

    def advance(self) -> bool:
        """Count a batch. True if the bar was redrawn, which is when the loss is worth updating."""
        return bool(self._bar.update()) or self._bar.n == 1

    def show_loss(self, loss: float | None) -> None:
        if loss is not None:
            self._bar.set_postfix_str(f"loss {loss:.4g}")

    def close(self) -> None:
        self._bar.close()
