"""Ranking a classifier's samples by how likely their labels are to be wrong.

The score is the model's case against the label, averaged over the epochs before it memorised the labels,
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
from tb_losscurves.analysis.samples.wrong_count import count_wrong_labels

_MARGIN_LIMIT = 15  # so that one diverged epoch cannot outweigh the rest
_LEAST_REJECTION = 0.1  # or on clean data all the weight would go to the untrained model
_LOSS_SHARE = 0.6  # of the score, beside the margin's
_ZERO = np.float32(0)


class _Evidence:
    """Weighted sums over each sample's visits, and a vote for its strongest rival class."""

    def __init__(self, cross_entropy: bool) -> None:
        self._cross_entropy = cross_entropy
        self.sums = PerSample(
            weight=_ZERO, margin=_ZERO, loss=_ZERO, label=_ZERO, rivals=_ZERO, lead=_ZERO, rival=np.int32(0)
        )

    def add(self, visits: Visits) -> None:
        self.sums.grow(visits.end)
        margins = np.clip(visits["margin"], -_MARGIN_LIMIT, _MARGIN_LIMIT)
        weights = visits["weight"]
        for_label = label_probability(visits, self._cross_entropy)
        for_rival = np.minimum(for_label * np.exp(-np.maximum(visits["margin"], -LOGIT_LIMIT)), 1) * weights
        losses = np.minimum(-np.log(for_label), _MARGIN_LIMIT)
        for_label *= weights
        if (unknown := np.isnan(for_rival)).any():
            margins, losses, weights, for_label, for_rival = (
                np.where(unknown, 0, each) for each in (margins, losses, weights, for_label, for_rival)
            )
        visits.fold(self.sums["weight"], weights)
        visits.fold(self.sums["margin"], margins * weights)
        visits.fold(self.sums["loss"], losses * weights)
        visits.fold(self.sums["label"], for_label)
        visits.fold(self.sums["rivals"], for_rival)
        visits.vote(self.sums["rival"], self.sums["lead"], visits["rival"], for_rival)


def _epoch_weights(epochs: Epochs, classes: int) -> np.ndarray:
    """High for an epoch in which the model is mostly right, yet firmly rejects some labels."""
    margins, starts, sizes = epochs.table["margin"].to_numpy(), epochs.starts, epochs.sizes
    accuracy = np.add.reduceat(margins > 0, starts, dtype=np.int32) / sizes
    skill = np.maximum((accuracy * classes - 1) / (classes - 1), 1e-2)
    rejection = np.add.reduceat(np.square(np.maximum(np.fmin(margins, 0), -5)), starts) / sizes
    return ((rejection + _LEAST_REJECTION) ** 3 * skill**3).astype(np.float32)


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
        loss = sums["loss"] / sums["weight"]
        # A vote's lead is the winner's share less the others'.
        rival_share = np.nan_to_num((1 + sums["lead"] / sums["rivals"]) / 2)
        for_rival = rival_share * sums["rivals"] / sums["weight"]

    outvoted = for_rival > for_label
    confidence = np.nan_to_num(np.maximum(for_label, for_rival)).clip(0, 1)
    transitions = estimate_transitions(labels, sums["rival"], outvoted, confidence, classes)
    odds = np.log1p(transitions.lift * rival_share) - margin
    # Without a usual wrong label to look for, it also tells against a label that several classes beat it.
    share = _LOSS_SHARE * (1 - transitions.prevalence)
    scores = ((1 - share) * odds + share * (loss - np.log(2))).astype(np.float32)
    order = largest_first(scores)
    likely_wrong = np.zeros(len(scores), bool)
    likely_wrong[order[: count_wrong_labels(margin, outvoted, confidence, transitions, classes)]] = True
    suggested = np.where((odds > 0) | likely_wrong, sums["rival"], labels)
    return stream.frame(
        {"score": scores, "target": labels, "suggested": suggested, "likely_wrong": likely_wrong}, order
    )
