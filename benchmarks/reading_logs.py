"""Log folders for the reading benchmarks. One that exists already is kept."""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from tb_losscurves.format.framing import frame

FILE = "events.out.tfevents.1700000000.host"
TAGS = ("Loss/train", "Loss/val", "Accuracy/train", "Accuracy/val")


def scalar_records(steps: range, seed: int = 0) -> Iterator[bytes]:
    """What SummaryWriter.add_scalar writes for four tags at each step, made many times faster."""
    noise = np.random.default_rng(seed).lognormal(0, 0.05, len(steps))
    losses = (2 * np.exp(-4 * np.array(steps) / steps.stop) + 0.3) * noise
    events = [Event(summary={"value": [{"tag": tag}]}) for tag in TAGS]
    for step, loss in zip(steps, losses.tolist(), strict=True):
        for event, value in zip(events, (loss, loss + 0.1, 1 - loss / 4, 0.95 - loss / 4), strict=True):
            event.step, event.wall_time, event.summary.value[0].simple_value = step, 1.7e9 + step, value
            yield frame(event.SerializeToString())


def image_records(images: int) -> Iterator[bytes]:
    rng = np.random.default_rng(0)
    for step in range(images):
        image = {"tag": "samples", "image": {"encoded_image_string": rng.bytes(100_000)}}
        yield frame(Event(step=step, summary={"value": [image]}).SerializeToString())
        yield from scalar_records(range(step, step + 1))


def _write(folder: Path, records: Iterator[bytes]) -> Path:
    if not folder.exists():
        folder.mkdir(parents=True)
        with open(folder / FILE, "wb") as file:
            file.write(frame(Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString()))
            file.writelines(records)
    return folder


def scalar_logs(scratch: Path, runs: int, events: int) -> Path:
    folder = scratch / f"{runs}x{events}"
    for number in range(runs):
        _write(folder / f"run{number}", scalar_records(range(events // len(TAGS)), number))
    return folder


def image_log(scratch: Path, images: int) -> Path:
    return _write(scratch / f"images{images}" / "run", image_records(images)).parent


def run_sections(description: str | None, sections: Mapping[str, Callable[[Path], None]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the logs and reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            sections[name](arguments.keep or Path(scratch))
