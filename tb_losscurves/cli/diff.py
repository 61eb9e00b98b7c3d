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
        "--step", type=_steps, help="the evaluation at this step instead; or one each, as in 500,2000"
    )
    parser.add_argument(
        "--top",
        type=options.positive_int,
        default=10,
        metavar="N",
        help="classes and ids to list (default: 10)",
    )
    parser.add_argument(
        "--by",
        action="append",
        metavar="COLUMN",
        help="a metadata column to slice by (default: all but unique ones)",
    )
    parser.add_argument(
        "--assume-same",
        action="store_true",
        help="pair the samples even if the runs' data or losses seem to differ",
    )
    options.add_json(parser)
    parser.set_defaults(handler=_diff)


def _epochs(text: str) -> tuple[int | str, int | str]:
    choices = [options.epoch_choice(choice) for choice in text.split(",", 1)]
    return choices[0], choices[-1]


def _steps(text: str) -> tuple[int, int]:
    steps = [int(step) for step in text.split(",", 1)]
    return steps[0], steps[-1]


def _diff(arguments: argparse.Namespace) -> None:
    from tb_losscurves.analysis.compare.diff import diff
    from tb_losscurves.format.record import FILE

    result = diff(
        arguments.a,
        arguments.b,
        arguments.phase,
        arguments.epoch,
        step=arguments.step,
        assume_same=arguments.assume_same,
    )
    slices = {column: result.by_slice(column) for column in arguments.by or result.metadata.names}
    slices = {
        column: table
        for column, table in slices.items()
        if arguments.by or 1 < len(table) <= result.count / 2
    }
    if arguments.json:
        data = {
            field.name: getattr(result, field.name)
            for field in fields(result)
            if field.name not in ("columns", "_records")
        }
        by_slice = {column: table.to_dict("records") for column, table in slices.items()}
        print_json(
            data
            | {
                "by_class": result.by_class.to_dict("records"),
                "by_slice": by_slice,
                "summary": result.summary,
            }
        )
        return

    print_text(result.summary)
    _print_changes("The classes that changed most:", result.by_class, arguments.top)
    for column, table in slices.items():
        _print_changes(f"By {column}:", table, arguments.top)
    print()
    files = result.samples.set_index("id")[FILE] if FILE in result.metadata.names else {}
    for title, ids in (("Fixed", result.fixed), ("Broken", result.broken)):
        if ids:
            named = [
                f"{each} ({files[each]})" if each in files else str(each) for each in ids[: arguments.top]
            ]
            more = f" and {len(ids) - arguments.top:,} more" if len(ids) > arguments.top else ""
            print_text(f"{title}: {', '.join(named)}{more}")
    print()
    for caveat in result.caveats:
        print_text(caveat)


def _print_changes(title: str, table: Any, top: int) -> None:
    from tb_losscurves.analysis.compare.diff import most_changed

    if len(most := most_changed(table, top)):
        print()
        print_text(title)
        print_table(list(most), most.itertuples(index=False))
