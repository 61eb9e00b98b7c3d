"""The probability that a model gave a sample's label, rebuilt from the stored loss and margin."""

import numpy as np

from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.visits import Visits

LOGIT_LIMIT = 50  # keeps exponentials inside float32's range


def is_cross_entropy(records: Records) -> bool:
    """Whether the last epoch's losses are plain cross-entropy, which the margins bound on both sides."""
    if not records.has("loss"):
        return False
    table = records.one_epoch(["loss", "margin"])
    losses, margins = (column.to_numpy()[:: len(table) // 10_000 + 1] for column in table.columns)
    lowest, highest = (np.logaddexp(0, np.log(rivals) - margins) for rivals in (1, records.classes - 1))
    # The slack covers half-precision rounding.
    outside = (losses < 0.97 * lowest - 0.02) | (losses > 1.03 * highest + 0.02)
    return bool(outside.sum() <= 0.01 * len(outside))


def label_probability(visits: Visits, cross_entropy: bool) -> np.ndarray:
    """Exact under cross-entropy. Under other losses it is the probability against the strongest rival."""
    if cross_entropy:
        return np.exp(-np.minimum(visits["loss"], LOGIT_LIMIT))
    return 1 / (1 + np.exp(-np.maximum(visits["margin"], -LOGIT_LIMIT)))
