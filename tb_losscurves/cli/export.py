"""`tb-losscurves export`: every point in one file."""

import argparse
from typing import Any

from tb_losscurves.cli import options
from tb_losscurves.cli.output import print_json, print_text

_EXAMPLES = """examples:
  tb-losscurves export runs -o curves.csv
  tb-losscurves export runs -o curves.parquet --superseded"""


def register(subparsers: Any) -> None:
    summary = "write all runs' points to one tidy CSV or Parquet file"
    parser = options.add_command(subparsers, "export", summary, _EXAMPLES)
    options.add_logdirs(parser)
    parser.add_argument(
        "-o", "--output", default="curves.csv", help="a .csv or .parquet file (default: curves.csv)"
    )
    parser.add_argument("--superseded", action="store_true", help="include the points that restarts replaced")
    parser.add_argument(
        "--by", metavar="COLUMN", help="write the loss and error for each value of this metadata column"
    )
    options.add_json(parser)
    parser.set_defaults(handler=_export)


def _export(arguments: argparse.Namespace) -> None:
    from tb_losscurves.analysis.export import write_points, write_slices

    path = options.output_path(arguments.output, (".csv", ".parquet"))
    runs = options.load(arguments)
    if arguments.by:
        points = write_slices(runs.values(), arguments.by, path)
    else:
        points = write_points(runs.values(), path, superseded=arguments.superseded)
    if arguments.json:
        print_json({"output": str(path), "runs": len(runs), "points": points})
    else:
        print_text(
            f"Wrote {points:,} points of {len(runs):,} {'run' if len(runs) == 1 else 'runs'} to {path}."
        )
