"""Answers from a run's per-sample records."""

from tb_losscurves.analysis.samples.queries import SampleQueries
from tb_losscurves.analysis.samples.records import NotRecorded, name_classes

__all__ = ["NotRecorded", "SampleQueries", "name_classes"]
