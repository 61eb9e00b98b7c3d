"""The name under which a pass's loss function is stored, so that readers compare only like with like."""

import numpy as np

from tb_losscurves.accumulate.rows import Rows
from tb_losscurves.accumulate.tasks import Values
from tb_losscurves.format.identity import LOSSES_KNOWN_BY_VALUE, UNNAMED_LOSS

_CHECKED_ROWS = 64


def describe_criterion(rows: Rows) -> str:
    """Such as "cross_entropy(label_smoothing=0.1)" or "mse_loss + 0.5 kl". Empty where nothing shows it."""
    parts = [term for term in rows.parts if term.name is not None]
    named = sorted(
        _factor(term.factors) * (len(parts) > 1) + term.name + rows.setups.get(term.name, "")
        for term in parts
        if term.name
    )
    if len(parts) == 1 and parts[0].is_own and isinstance(rows.task, Values) and "target" in rows.columns:
        return _by_value(rows) or "".join(named) or UNNAMED_LOSS
    return " + ".join(named)


def _factor(factors: float | np.ndarray) -> str:
    """Training has one for each batch, which mixup or a schedule keeps changing."""
    return "" if isinstance(factors, np.ndarray) or f"{factors:.3g}" == "1" else f"{factors:.3g} "


def _by_value(rows: Rows) -> str | None:
    losses = rows.losses()[:_CHECKED_ROWS]
    errors = (rows.columns["prediction"][: len(losses)] - rows.columns["target"][: len(losses)]).reshape(
        len(losses), -1
    )
    for name, expected in zip(LOSSES_KNOWN_BY_VALUE, (errors**2, abs(errors)), strict=True):
        # The slack covers half-precision rounding.
        if np.allclose(losses, expected.mean(1), 0.02, 1e-3 * np.nanmax(expected, initial=0), equal_nan=True):
            return name
    return None
