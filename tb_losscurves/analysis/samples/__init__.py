"""Answers from a run's per-sample records. Importing this loads neither pandas nor Arrow."""

from tb_losscurves.analysis.samples.errors import NotRecorded
from tb_losscurves.analysis.samples.names import name_classes
from tb_losscurves.analysis.samples.queries import SampleQueries

__all__ = ["NotRecorded", "SampleQueries", "name_classes"]
