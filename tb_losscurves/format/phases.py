"""Which phase is the held-out one. `is_best` and every reader go by this."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from tb_losscurves.format.spellings import TEST, TRAIN, VAL, phase_role, words

FINAL = "final_"  # begins the name of an evaluation after all training
Spans = Mapping[str, tuple[int, int]]  # each phase's first and last epoch, in the order first logged


@lru_cache(maxsize=2**12)
def role_of(phase: str) -> str | None:
    """`val_news` is validation. `val_train` is the training set and `val_test` the test set, scored again."""
    roles = {phase_role(re.sub("(set|loader)$", "", word)) for word in words(phase)}
    return next((role for role in (TRAIN, TEST, VAL) if role in roles), None)


def is_held_out(phase: str) -> bool:
    return role_of(phase) in (VAL, TEST)


def held_out_phase(phases: Iterable[str]) -> str | None:
    """Validation, or else a test set. The plainest name wins, and then the first."""
    return min(
        (phase for phase in phases if is_held_out(phase)),
        key=lambda phase: (role_of(phase) != VAL, phase != VAL, phase_role(phase) is None),
        default=None,
    )


def held_out_in_epochs(spans: Spans) -> str | None:
    """A test that is scored once, in an epoch after all training, can choose no epoch."""
    trained_until = max((last for phase, (_, last) in spans.items() if role_of(phase) != TEST), default=None)
    return held_out_phase(
        phase
        for phase, (first, last) in spans.items()
        if trained_until is None or first < last or first <= trained_until
    )
