"""The `tb-losscurves` command. Each module here is one subcommand, added by its `register(subparsers)`.

A subcommand sets `handler` on its parser: a function of the parsed arguments that may return an exit status.
It imports heavy libraries only when it runs.
"""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from tb_losscurves.cli.output import printable

COMMANDS = ("compare", "diff", "check", "plot", "export", "samples", "report")
ERROR_STATUS = 2

_EXAMPLES = """examples:
  tb-losscurves compare runs
  tb-losscurves diff runs/baseline runs/tuned
  tb-losscurves plot runs -o curves.pdf

Each command has its own --help."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"formatter_class": argparse.RawDescriptionHelpFormatter, **options})

    def error(self, message: str) -> NoReturn:
        self.exit(ERROR_STATUS, f"{self.prog}: error: {printable(message)}. See {self.prog} --help.\n")


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog="tb-losscurves",
        description="Compare and diagnose the runs in TensorBoard log folders, whichever tool wrote them.",
        epilog=_EXAMPLES,
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        import_module(f"{__name__}.{name}").register(subparsers)
    arguments = parser.parse_args(argv)
    if "handler" not in arguments:
        parser.print_help()
        return ERROR_STATUS

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: _say("warning", message)
        try:
            status = arguments.handler(arguments) or 0
            sys.stdout.flush()
            return status
        except BrokenPipeError:
            # `| head` has seen enough. Python would otherwise fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except KeyboardInterrupt:
            return 130
        except (ValueError, OSError, ImportError) as error:
            _say("error", error)
            return ERROR_STATUS


def _say(kind: str, message: object) -> None:
    print(f"tb-losscurves: {kind}: {printable(str(message))}", file=sys.stderr)
