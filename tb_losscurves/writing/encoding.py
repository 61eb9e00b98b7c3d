"""The events that a LossLogger writes."""

import re
from collections.abc import Iterator, Mapping

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.proto.types_pb2 import DT_STRING
from tensorboard.plugins.hparams import metadata as hparams_metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

from tb_losscurves.format import tags
from tb_losscurves.format.histogram import fill_histogram
from tb_losscurves.format.hparams import Flat
from tb_losscurves.format.record import PhaseRecord

# For the Custom Scalars tab, which is where stock TensorBoard draws several tags on one chart.
SHARED_CHARTS = {
    "Loss curves": {
        title: ["Multiline", ["^" + re.escape(tags.tag(metric, ""))]]
        for title, metric in [("Loss", tags.LOSS), ("Top-1 error", tags.TOP1_ERROR)]
    }
}


def epoch_tags(records: Mapping[str, PhaseRecord]) -> Iterator[str]:
    for phase, record in records.items():
        for metric, value in zip(
            tags.OF_AN_EPOCH, (record.loss, record.top1_error, record.losses), strict=True
        ):
            if value is not None:
                yield tags.tag(metric, phase)


def epoch_event(
    epoch: int, entry: bytes, records: Mapping[str, PhaseRecord], wall_time: float, moved: Mapping[str, str]
) -> Event:
    """`moved` has another tag for each that the script used first."""
    event = Event(wall_time=wall_time, step=epoch)
    values = event.summary.value
    for phase, record in records.items():
        loss, error, histogram = (moved.get(tag := tags.tag(m, phase), tag) for m in tags.OF_AN_EPOCH)
        values.add(tag=loss, simple_value=record.loss)
        if record.top1_error is not None:
            values.add(tag=error, simple_value=record.top1_error)
        if record.losses is not None and not fill_histogram(values.add(tag=histogram).histo, record.losses):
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
