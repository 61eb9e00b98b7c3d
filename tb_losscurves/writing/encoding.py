"""The events that a LossLogger writes."""

import re
from collections.abc import Iterable, Mapping

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from tb_losscurves.format import tags
from tb_losscurves.format.framing import frame
from tb_losscurves.format.histogram import Histogram
from tb_losscurves.format.hparams import Flat

# For the Custom Scalars tab, which is where stock TensorBoard draws several tags on one chart.
SHARED_CHARTS = {
    "Loss curves": {
        title: ["Multiline", ["^" + re.escape(tags.tag(metric, ""))]]
        for title, metric in [
            ("Loss", tags.LOSS),
            ("Top-1 error", tags.TOP1_ERROR),
            ("Loss by step", tags.STEP_LOSS),
        ]
    }
}


def journal_event(step: int, wall_time: float, entry: bytes, shown: Mapping[str, float | Histogram]) -> bytes:
    """One event, so that a reader sees both the curves' points and their journal entry, or neither."""
    event = Event(wall_time=wall_time, step=step)
    values = event.summary.value
    for tag, value in shown.items():
        if isinstance(value, Histogram):
            value.fill(values.add(tag=tag).histo)
        else:
            values.add(tag=tag, simple_value=value)
    journal = values.add(tag=tags.JOURNAL)
    journal.metadata.plugin_data.plugin_name = tags.JOURNAL_PLUGIN
    journal.tensor.dtype = DT_STRING
    journal.tensor.string_val.append(entry)
    return frame(event.SerializeToString())


def scalar_events(tag: str, steps: Iterable[int], values: Iterable[float], wall_time: float) -> bytes:
    event, records = Event(wall_time=wall_time), []
    scalar = event.summary.value.add(tag=tag)
    for event.step, scalar.simple_value in zip(steps, values, strict=True):
        records.append(frame(event.SerializeToString()))
    return b"".join(records)


def image_summary(tag: str, png: bytes, width: int, height: int) -> Summary:
    image = Summary.Image(encoded_image_string=png, width=width, height=height, colorspace=3)
    return Summary(value=[Summary.Value(tag=tag, image=image)])


def hparams_summary(hparams: Flat, start_time: float) -> Summary:
    """The session's start alone: an experiment summary would hide the columns of other runs."""
    data = HParamsPluginData()
    data.session_start_info.start_time_secs = start_time
    for name, value in hparams.items():
        kind = "bool" if isinstance(value, bool) else "string" if isinstance(value, str) else "number"
        setattr(data.session_start_info.hparams[name], f"{kind}_value", value)
    summary = Summary()
    summary.value.add(
        tag=hparams_metadata.SESSION_START_INFO_TAG, metadata=hparams_metadata.create_summary_metadata(data)
    )
    return summary
