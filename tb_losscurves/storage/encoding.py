"""The events that a LossLogger writes."""

import re
from collections.abc import Mapping

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from tb_losscurves.storage import tags
from tb_losscurves.storage.histogram import fill_histogram
from tb_losscurves.storage.hparams import Flat
from tb_losscurves.storage.record import PhaseRecord

# For the Custom Scalars tab, which is where stock TensorBoard draws several tags on one chart.
SHARED_CHARTS = {
    "Loss curves": {
        title: ["Multiline", ["^" + re.escape(tags.tag(metric, ""))]]
        for title, metric in [("Loss", tags.LOSS), ("Top-1 error", tags.TOP1_ERROR)]
    }
}


def epoch_event(epoch: int, entry: bytes, records: Mapping[str, PhaseRecord], wall_time: float) -> Event:
    event = Event(wall_time=wall_time, step=epoch)
    values = event.summary.value
    for phase, record in records.items():
        values.add(tag=tags.tag(tags.LOSS, phase), simple_value=record.loss)
        if record.top1_error is not None:
            values.add(tag=tags.tag(tags.TOP1_ERROR, phase), simple_value=record.top1_error)
        if record.losses is not None:
            histogram = values.add(tag=tags.tag(tags.SAMPLE_LOSS, phase)).histo
            if not fill_histogram(histogram, record.losses):
                del values[-1]
    journal = values.add(tag=tags.JOURNAL)
    journal.metadata.plugin_data.plugin_name = tags.JOURNAL_PLUGIN
    journal.tensor.dtype = DT_STRING
    journal.tensor.string_val.append(entry)
    return event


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
