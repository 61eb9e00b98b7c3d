"""`tb-losscurves diff`: two runs, sample by sample."""

import argparse
from dataclasses import fields
from typing import Any

from tb_losscurves.cli import options
from tb_losscurves.cli.output import print_json, print_table, print_text

_EXAMPLES = """examples:
  tb-losscurves diff runs/baseline runs/tuned
  tb-losscurves diff runs/baseline runs/tuned --phase test --epoch last
  tb-losscurves diff runs/baseline runs/baseline --epoch 1,4 --json"""


def register(subparsers: Any) -> None:
    summary = "show which samples run B fixed and broke, and whether the change is real"
    parser = options.add_command(subparsers, "diff", summary, _EXAMPLES)
    parser.add_argument("a", metavar="A", help="the run to compare against")
    parser.add_argument("b", metavar="B", help="the new run")
    parser.add_argument("--phase", default="val", help="(default: val)")
    parser.add_argument(
        "--epoch",
        type=_epochs,
        default="best",
        help="best (default), last or a number; or one each, as in 1,4",
    )
    parser.add_argument(
        "--top",
        type=options.positive_int,
        default=10,
        metavar="N",
        help="classes and ids to list (default: 10)",
    )
    options.add_json(parser)
    parser.set_defaults(handler=_diff)


def _epochs(text: str) -> tuple[int | str, int | str]:
    choices = [options.epoch_choice(choice) for choice in text.split(",", 1)]
    return choices[0], choices[-1]


def _diff(arguments: argparse.Namespace) -> None:
    from tb_losscurves.analysis.diff import diff

    result = diff(arguments.a, arguments.b, arguments.phase, arguments.epoch)
    if arguments.json:
        data = {
            field.name: getattr(result, field.name) for field in fields(result) if field.name != "columns"
        }
        print_json(data | {"by_class": result.by_class.to_dict("records"), "summary": result.summary})
        return

    print_text(result.summary)
    classes = result.by_class[result.by_class["fixed"] + result.by_class["broken"] > 0]
    if len(classes):
        print("\nThe classes that changed most:")
        most = classes.loc[classes["net"].abs().nlargest(arguments.top).index].sort_index()
        print_table(list(most), most.itertuples(index=False))
        print()
    for title, ids in (("Fixed", result.fixed), ("Broken", result.broken)):
        if ids:
            more = f" and {len(ids) - arguments.top:,} more" if len(ids) > arguments.top else ""
            print_text(f"{title}: {', '.join(map(str, ids[: arguments.top]))}{more}")
    print()
    for caveat in result.caveats:
        print_text(caveat)
