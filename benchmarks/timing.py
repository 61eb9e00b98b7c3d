"""Timing and reporting that all benchmarks share."""

import statistics
import time
from collections.abc import Callable


def side_by_side(
    *contenders: Callable[[], object], rounds: int = 5, clock: Callable[[], float] = time.process_time
) -> list[float]:
    """Median seconds of each contender, taking turns after one warm-up. The default clock counts all threads."""
    seconds: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for contender, taken in zip(contenders, seconds, strict=True):
            if clock is time.process_time:
                time.sleep(0.15)  # idle threads spin for a while, which would count against the next in turn
            start = clock()
            contender()
            taken.append(clock() - start)
    return [statistics.median(taken[1:]) for taken in seconds]


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def report(work: str, ours: float, against: str, theirs: float, target: float | None = None) -> None:
    """Print one table row. `target` is how many times as fast ours should be."""
    ratio = theirs / ours
    verdict = "" if target is None else f"{target:g}×" + (", missed" if ratio < target else "")
    row(work, duration(ours), against, duration(theirs), f"{ratio:.1f}×", verdict)
