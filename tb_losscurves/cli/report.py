"""`tb-losscurves report`: the tab's views in one HTML file."""

import argparse
from typing import Any

from tb_losscurves.cli import options
from tb_losscurves.cli.output import print_text

_EXAMPLES = """examples:
  tb-losscurves report runs -o report.html
  tb-losscurves report runs/baseline runs/tuned --previews"""


def register(subparsers: Any) -> None:
    summary = "write the Loss Curves tab as one HTML file that works offline"
    parser = options.add_command(subparsers, "report", summary, _EXAMPLES)
    options.add_logdirs(parser)
    parser.add_argument("-o", "--output", default="report.html", help="an .html file (default: report.html)")
    parser.add_argument(
        "--previews", action="store_true", help="include the stored pictures and text from your data set"
    )
    parser.add_argument(
        "--metadata",
        action="store_true",
        help="include file names, other metadata, ids that are text, and a regression's true values",
    )
    parser.add_argument(
        "--sample-runs",
        type=int,
        choices=range(9),
        default=3,
        metavar="N",
        help="include the samples of the best N runs, from 0 to 8 (default: 3)",
    )
    parser.set_defaults(handler=_report)


def _report(arguments: argparse.Namespace) -> None:
    from tb_losscurves.dashboard.report import render_report

    path = options.output_path(arguments.output, (".html", ".htm"))
    page = render_report(
        options.load(arguments),
        previews=arguments.previews,
        metadata=arguments.metadata,
        sample_runs=arguments.sample_runs,
    )
    size = path.write_bytes(page.encode())
    print_text(f"Wrote {path} ({size / 1e6:.1f} MB, {'with' if arguments.previews else 'without'} previews).")
