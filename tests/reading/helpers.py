"""Event files built record by record, and small LossLogger runs."""

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary

from tb_losscurves import LossLogger
from tb_losscurves.format.framing import frame

FILE = "events.out.tfevents.1700000000.host"


def scalar(tag, step, value, wall_time=None):
    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
    return Event(wall_time=1000.0 + step if wall_time is None else wall_time, step=step, summary=summary)


def keras_scalar(tag, step, value):
    event = Event(wall_time=1000.0 + step, step=step)
    entry = event.summary.value.add(tag=tag)
    entry.tensor.dtype = 1
    entry.tensor.tensor_shape.SetInParent()
    entry.tensor.tensor_content = np.float32(value).tobytes()
    entry.metadata.plugin_data.plugin_name = "scalars"
    return event


def records(events):
    return b"".join(frame(event.SerializeToString()) for event in events)


def append(folder, data, name=FILE):
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / name, "ab") as file:
        file.write(data if isinstance(data, bytes) else records(data))
    return folder / name


def write_curves(folder, curves, hparams=None, make=scalar):
    """`curves` maps a tag to its values, or to a dict of them by step."""
    events = [
        make(tag, step, value)
        for tag, values in curves.items()
        for step, value in (values.items() if isinstance(values, dict) else enumerate(values))
    ]
    if hparams:
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        events.append(Event(summary=Summary.FromString(hparams_pb(hparams).SerializeToString())))
    append(folder, sorted(events, key=lambda event: event.step))
    return folder


def quiet_logger(folder, **options):
    return LossLogger(folder, figure_every=0, **options)


def log_losses(folder, train, val=None, first_epoch=0, **options):
    with quiet_logger(folder, **options) as log:
        for index, loss in enumerate(train):
            log.add_batch("train", np.array([loss], np.float64))
            if val is not None:
                log.add_batch("val", np.array([val[index]], np.float64))
            log.end_epoch(first_epoch + index)
    return folder


def points(run, metric="loss", phase="train"):
    curve = run.series[metric, phase]
    return list(zip(curve.steps.tolist(), curve.values.tolist(), strict=True))
