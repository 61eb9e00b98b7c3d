"""The options that several commands share."""

from __future__ import annotations

import argparse
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tb_losscurves.analysis.run import Run

_QUIET_SECONDS = 1.0


def add_command(
    subparsers: Any, name: str, summary: str, examples: str, description: str | None = None
) -> argparse.ArgumentParser:
    description = description or summary[0].upper() + summary[1:]
    return subparsers.add_parser(name, help=summary, description=description, epilog=examples)


def add_logdirs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "logdirs", nargs="+", metavar="LOGDIR", help="a run, a folder of runs, or an fsspec URL"
    )
    parser.add_argument(
        "--tag",
        action="append",
        default=[],
        type=_tag_name,
        metavar="TAG=METRIC/PHASE",
        help="say what a tag means, as in objective=loss/val; may be repeated",
    )


def _tag_name(text: str) -> tuple[str, str]:
    tag, _, name = text.rpartition("=")
    if not tag or "/" not in name:
        raise argparse.ArgumentTypeError(f"{text!r} should look like objective=loss/val")
    return tag, name


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for other programs")


def add_grouping(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--group", action="store_true", default=None, help="join the runs that differ only by seed or fold"
    )
    choice.add_argument(
        "--group-by", action="append", dest="group", metavar="KEY", help="join the runs that agree on KEY"
    )


def add_together(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--together", action="store_true", help="treat all runs as one experiment, whatever their data"
    )


def positive_int(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def epoch_choice(text: str) -> int | str:
    if not (text.isdecimal() or text in ("best", "last")):
        raise argparse.ArgumentTypeError(f"{text!r} should be best, last or a number")
    return int(text) if text.isdecimal() else text


def output_path(text: str, suffixes: tuple[str, ...]) -> Path:
    """Checked before the runs are loaded, which may take a while."""
    path = Path(text)
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{text} should end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist.")
    return path


def load(arguments: argparse.Namespace) -> dict[str, Run]:
    """The runs that `add_logdirs` named, with a progress bar once loading has taken a second."""
    from tb_losscurves.analysis.loading import load_runs

    started = time.monotonic()
    bar: Any = None

    def progress(done: int, total: int) -> None:
        nonlocal bar
        if bar is None and time.monotonic() - started > _QUIET_SECONDS and sys.stderr.isatty():
            from tqdm import tqdm

            bar = tqdm(desc="Reading", total=total, initial=done, unit="B", unit_scale=True, leave=False)
        if bar is not None:
            bar.update(done - bar.n)
            if done == total:
                bar.close()

    return load_runs(*arguments.logdirs, tags=dict(arguments.tag), progress=progress)
