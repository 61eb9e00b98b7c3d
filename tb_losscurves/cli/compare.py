"""`tb-losscurves compare`: the leaderboard."""

import argparse
import math
from typing import Any

from tb_losscurves.cli import options
from tb_losscurves.cli.output import print_json, print_table, print_text

_EXAMPLES = """examples:
  tb-losscurves compare runs
  tb-losscurves compare runs --group
  tb-losscurves compare runs s3://bucket/runs --metric accuracy --top 5 --json"""
_MOST_HPARAMS = 8


def register(subparsers: Any) -> None:
    summary = "rank runs, or groups of seeds, by their best value"
    parser = options.add_command(subparsers, "compare", summary, _EXAMPLES)
    options.add_logdirs(parser)
    parser.add_argument(
        "--metric", help="what to rank by (default: loss, or a score where runs have no val loss)"
    )
    parser.add_argument("--phase", help="the metric's phase (default: val, or failing that train)")
    parser.add_argument(
        "--mode", choices=("min", "max"), help="which end is best (default: by the metric's name)"
    )
    options.add_grouping(parser)
    parser.add_argument("--top", type=options.positive_int, metavar="N", help="show only the first N rows")
    options.add_json(parser)
    parser.set_defaults(handler=_compare)


def _compare(arguments: argparse.Namespace) -> None:
    from tb_losscurves.analysis.leaderboard import standings

    runs = options.load(arguments)
    ranking, rows, keys = standings(
        runs, arguments.metric, arguments.phase, mode=arguments.mode, group=arguments.group or False
    )
    rows = rows[: arguments.top]
    if arguments.json:
        print_json({**ranking._asdict(), "groups" if arguments.group else "runs": rows})
        return

    lines = [_group_cells(row) if arguments.group else _run_cells(row) for row in rows]
    columns = [name for name in lines[0] if any(line[name] is not None for line in lines)]
    shown_keys = keys[:_MOST_HPARAMS]
    print_table(
        [*columns, *shown_keys],
        (
            [*(line[name] for name in columns), *map(row.hparams.get, shown_keys)]
            for line, row in zip(lines, rows, strict=True)
        ),
    )
    print()
    print_text(ranking.note)
    if arguments.group:
        print_text("Each run counts with its best value. The interval is Student's, for the mean over runs.")
    if keys[_MOST_HPARAMS:]:
        print_text(f"{len(keys) - _MOST_HPARAMS} more hyperparameters differ. --json lists them all.")
    if any(row.findings for row in rows):
        print_text("`tb-losscurves check` explains the findings.")


def _run_cells(row: Any) -> dict[str, Any]:
    is_ranked = row.best_step is not None
    return {
        "run": row.run,
        "best": row.best if is_ranked else None,
        "epoch": row.best_epoch,
        "step": None if row.best_step == row.best_epoch else row.best_step,
        "last": row.last if is_ranked else None,
        "top-1 error": _percent(row.top1_error),
        "train loss": _known(row.train_loss),
        "duration": _duration(row.duration),
        "findings": ", ".join(row.findings) or None,
    }


def _group_cells(row: Any) -> dict[str, Any]:
    return {
        "group": row.group,
        "n": row.n,
        "mean": _known(row.mean),
        "std": _known(row.std),
        "95% interval": None if math.isnan(row.low) else f"{row.low:.4g} to {row.high:.4g}",
        "failed": row.failed or None,
        "top-1 error": _percent(row.top1_error),
        "duration": _duration(row.duration),
        "findings": ", ".join(row.findings) or None,
    }


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


def _percent(fraction: float) -> str | None:
    return None if math.isnan(fraction) else f"{fraction:7.2%}"


def _duration(seconds: float) -> str | None:
    if not math.isfinite(seconds):
        return None
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    return f"{minutes}m{whole_seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"
