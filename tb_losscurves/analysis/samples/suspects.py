"""Ranking a classifier's samples by how likely their labels are to be wrong."""

import numpy as np
import pandas as pd

from tb_losscurves.analysis.samples.labels import summarise
from tb_losscurves.analysis.samples.records import Records
from tb_losscurves.analysis.samples.visits import PerSample, SampleStream, Visits


class _Margins:
    def __init__(self) -> None:
        self.state = PerSample(total=0.0, count=0, rival=np.int32(0))

    def add(self, visits: Visits) -> None:
        self.state.grow(visits.end)
        finite = np.isfinite(visits["margin"])
        visits.fold(self.state["total"], np.where(finite, visits["margin"], 0))
        visits.fold(self.state["count"], finite)
        self.state["rival"][visits.samples] = visits.last(visits["rival"])


def wrong_labels(records: Records) -> pd.DataFrame:
    stream = SampleStream(records)
    summary, labels = summarise(stream, ["margin", "rival"], _Margins)
    with np.errstate(all="ignore"):
        scores = -summary.state["total"] / summary.state["count"]
    columns = {
        "score": scores,
        "target": labels,
        "suggested": summary.state["rival"],
        "likely_wrong": scores > 2,
    }
    return stream.frame(columns, np.argsort(-scores, kind="stable"))
