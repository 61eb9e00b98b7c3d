"""The names of event files. A LossLogger's say which launch wrote them, and for which run."""

import re
from typing import NamedTuple

_NAME = re.compile(
    r"events\.out\.tfevents\.(\d{10})(?:\.losscurves\.(\d{6,})\.([0-9a-f]{8})(?:\.run-([0-9a-f]{8}))?)?"
)


class EventName(NamedTuple):
    stamp: int
    number: int | None  # counts a folder's files from 0; None for another tool's file
    launch: str | None
    run_id: str | None

    def __str__(self) -> str:
        run = f".run-{self.run_id}" if self.run_id else ""
        return f"events.out.tfevents.{self.stamp:010d}.losscurves.{self.number:06d}.{self.launch}{run}"


def parse_name(file_name: str) -> EventName | None:
    match = _NAME.match(file_name)
    return match and EventName(int(match[1]), int(match[2]) if match[2] else None, match[3], match[4])


def launch_of(file_name: str) -> str:
    """Equal for the files that one launch wrote in turn."""
    return (name.launch if (name := parse_name(file_name)) else None) or file_name


def is_event_file(name: str) -> bool:
    # Hidden names are the half-made copies of rsync and macOS.
    return "tfevents" in name and not name.startswith(".")
