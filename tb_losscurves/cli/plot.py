"""`tb-losscurves plot`: a figure for a paper."""

import argparse
from typing import Any

from tb_losscurves.cli import options
from tb_losscurves.cli.output import print_json, print_text

_EXAMPLES = """examples:
  tb-losscurves plot runs -o curves.pdf
  tb-losscurves plot runs --group --log -o seeds.svg
  tb-losscurves plot runs --metric loss --metric mAP --phase val
  tb-losscurves plot runs --x step --terms
  tb-losscurves plot runs/tuned --by source
  tb-losscurves plot runs --against lr -o sweep.png"""


def register(subparsers: Any) -> None:
    summary = "draw loss and top-1 error curves, or a metric against a hyperparameter"
    parser = options.add_command(subparsers, "plot", summary, _EXAMPLES)
    options.add_logdirs(parser)
    parser.add_argument(
        "-o", "--output", default="curves.png", help=".png, .jpg, .svg or .pdf (default: curves.png)"
    )
    parser.add_argument("--metric", action="append", help="one panel each (default: loss and top1_error)")
    parser.add_argument(
        "--phase", action="append", help="a phase to draw; may be repeated (default: train and val)"
    )
    parser.add_argument(
        "--x", choices=("epoch", "step"), help="(default: epoch, where every curve has epochs)"
    )
    parser.add_argument("--log", action="store_true", help="put the values on a log axis")
    parser.add_argument("--terms", action="store_true", help="add a panel for each term of the loss")
    parser.add_argument("--by", metavar="COLUMN", help="draw a line for each value of this metadata column")
    options.add_grouping(parser)
    options.add_together(parser)
    parser.add_argument(
        "--against", metavar="KEY", help="draw each run's best value against this hyperparameter"
    )
    parser.add_argument("--title", help="a title above the figure")
    options.add_json(parser)
    parser.set_defaults(handler=_plot)


def _plot(arguments: argparse.Namespace) -> None:
    from tb_losscurves.figures.curves import plot_curves
    from tb_losscurves.figures.paper import save
    from tb_losscurves.figures.slices import plot_slices
    from tb_losscurves.figures.sweep import plot_against

    path = options.output_path(arguments.output, (".png", ".jpg", ".jpeg", ".svg", ".pdf"))
    if arguments.against and (arguments.group or arguments.x):
        raise ValueError(
            "--against draws one point a run and their mean, so it takes neither --group nor --x."
        )
    if arguments.by and (arguments.group or arguments.against or arguments.terms):
        raise ValueError("--by draws each run's slices, so it takes none of --group, --against and --terms.")
    runs = options.load(arguments)
    shared = {
        "metrics": arguments.metric,
        "phases": arguments.phase,
        "log": arguments.log,
        "title": arguments.title,
    }
    if arguments.against:
        figure = plot_against(runs, arguments.against, together=arguments.together, **shared)
    elif arguments.by:
        figure = plot_slices(runs, arguments.by, x=arguments.x, **shared)
    else:
        figure = plot_curves(
            runs,
            x=arguments.x,
            group=arguments.group or False,
            terms=arguments.terms,
            together=arguments.together,
            **shared,
        )
    save(figure, path)
    if arguments.json:
        print_json({"output": str(path), "runs": list(runs)})
    else:
        print_text(f"Wrote {path}.")
