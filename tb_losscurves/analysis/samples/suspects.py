"""Ranking a classifier's samples by how likely their labels are to be wrong.

The score is the model's log-odds against the label, averaged over the epochs before it memorised the labels,
plus the log of how much likelier than chance that very mix-up is in this data set.
"""

from functools import partial

import numpy as np
import pandas as pd

from tb_losscurves.analysis.samples.epoch import largest_first
from tb_losscurves.analysis.samples.labels import summarise
from tb_losscurves.analysis.samples.outliers import loss_outliers, value_outliers
from tb_losscurves.analysis.samples.probability import LOGIT_LIMIT, is_cross_entropy, label_probability
from tb_losscurves.analysis.samples.records import Epochs, Records
from tb_losscurves.analysis.samples.stream import SampleStream
from tb_losscurves.analysis.samples.transitions import estimate_transitions
from tb_losscurves.analysis.samples.visits import PerSample, Visits

_MARGIN_LIMIT = 15  # so that one diverged epoch cannot outweigh the rest
_ZERO = np.float32(0)


class _Evidence:
    """Weighted sums over each sample's visits, and a vote for its strongest rival class."""

    def __init__(self, cross_entropy: bool) -> None:
        self._cross_entropy = cross_entropy
        self.sums = PerSample(
            weight=_ZERO, margin=_ZERO, label=_ZERO, rivals=_ZERO, lead=_ZERO, rival=np.int32(0)
        )

    def add(self, visits: Visits) -> None:
        self.sums.grow(visits.end)
        margins = np.clip(visits["margin"], -_MARGIN_LIMIT, _MARGIN_LIMIT)
        weights = visits["weight"]
        for_label = label_probability(visits, self._cross_entropy)
        for_rival = np.minimum(for_label * np.exp(-np.maximum(visits["margin"], -LOGIT_LIMIT)), 1) * weights
        for_label *= weights
        if (unknown := np.isnan(for_rival)).any():
            margins, weights, for_label, for_rival = (
                np.where(unknown, 0, each) for each in (margins, weights, for_label, for_rival)
            )
        visits.fold(self.sums["weight"], weights)
        visits.fold(self.sums["margin"], margins * weights)
        visits.fold(self.sums["label"], for_label)
        visits.fold(self.sums["rivals"], for_rival)
        visits.vote(self.sums["rival"], self.sums["lead"], visits["rival"], for_rival)


def _epoch_weights(epochs: Epochs, classes: int) -> np.ndarray:
    """High for an epoch in which the model is mostly right, yet firmly rejects some labels."""
    margins, starts, sizes = epochs.table["margin"].to_numpy(), epochs.starts, epochs.sizes
    accuracy = np.add.reduceat(margins > 0, starts, dtype=np.int32) / sizes
    skill = np.maximum((accuracy * classes - 1) / (classes - 1), 1e-2)
    rejection = np.add.reduceat(np.square(np.maximum(np.fmin(margins, 0), -5)), starts) / sizes
    return ((rejection + 1e-4) ** 3 * skill**4).astype(np.float32)


def suspects(records: Records) -> pd.DataFrame:
    if records.has("classes", "margin"):
        return _wrong_labels(records)
    return value_outliers(records) if records.has("values") else loss_outliers(records)


def _wrong_labels(records: Records) -> pd.DataFrame:
    classes = records.classes
    stream = SampleStream(records, weigh=partial(_epoch_weights, classes=classes))
    with np.errstate(all="ignore"):
        cross_entropy = is_cross_entropy(records)
        columns = ["margin", "rival", *(["loss"] if cross_entropy else [])]
        evidence, labels = summarise(stream, columns, partial(_Evidence, cross_entropy))
        assert labels is not None
        sums = evidence.sums
        margin, for_label = sums["margin"] / sums["weight"], sums["label"] / sums["weight"]
        # A vote's lead is the winner's share less the others'.
        rival_share = np.nan_to_num((1 + sums["lead"] / sums["rivals"]) / 2)
        for_rival = rival_share * sums["rivals"] / sums["weight"]

    outvoted = for_rival > for_label
    confidence = np.nan_to_num(np.maximum(for_label, for_rival)).clip(0, 1)
    transitions = estimate_transitions(labels, sums["rival"], outvoted, confidence, classes)
    scores = (np.log1p(transitions.lift * rival_share) - margin).astype(np.float32)
    scattered = _scattered_errors(
        margin[outvoted], 1 - transitions.systematic[outvoted], len(labels), classes
    )

    order = largest_first(scores)
    likely_wrong = np.zeros(len(scores), bool)
    likely_wrong[order[: round(transitions.wrong_labels + scattered)]] = True
    suggested = np.where((scores > 0) | likely_wrong, sums["rival"], labels)
    return stream.frame(
        {"score": scores, "target": labels, "suggested": suggested, "likely_wrong": likely_wrong}, order
    )


def _scattered_errors(margins: np.ndarray, weights: np.ndarray, samples: int, classes: int) -> float:
    """How many labels were changed at random, from the margins of the samples that the model rejects.

    If a share r was, their margins lie near log(r / (1 - r) / (classes - 1)), while honest mistakes lie near
    zero. So the samples past halfway are counted, and the count gives a new r. On clean data it
    dwindles away.
    """
    order = np.argsort(margins)
    margins, beyond = margins[order], np.append(0, np.cumsum(weights[order]))
    count, previous = min(beyond[-1], samples / 2), np.inf
    while 0 < count < previous:
        halfway = np.log(count / (samples - count) / (classes - 1)) / 2
        count, previous = min(count, beyond[np.searchsorted(margins, np.float32(halfway))]), count
    return float(count)
