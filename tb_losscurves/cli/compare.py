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
        "--metric", help="what to rank by (default: the runs' monitor, or the val loss, or a score)"
    )
    parser.add_argument("--phase", help="the metric's phase (default: val, or failing that train)")
    parser.add_argument(
        "--mode", choices=("min", "max"), help="which end is best (default: by the metric's name)"
    )
    options.add_grouping(parser)
    options.add_together(parser)
    parser.add_argument(
        "--top", type=options.positive_int, metavar="N", help="show only the first N rows of each experiment"
    )
    options.add_json(parser)
    parser.set_defaults(handler=_compare)


def _compare(arguments: argparse.Namespace) -> None:
    from tb_losscurves.analysis.compare.leaderboard import by_experiment

    is_grouped = arguments.group or False
    tables = by_experiment(
        options.load(arguments),
        arguments.metric,
        arguments.phase,
        mode=arguments.mode,
        group=is_grouped,
        together=arguments.together,
    )
    tables = {title: each._replace(rows=each.rows[: arguments.top]) for title, each in tables.items()}
    if arguments.json:
        about = [
            {"name": title, **each.ranking._asdict(), "remarks": each.remarks}
            for title, each in tables.items()
        ]
        rows = [row._asdict() | {"experiment": title} for title, each in tables.items() for row in each.rows]
        first = next(iter(tables.values())).ranking
        print_json({**first._asdict(), "experiments": about, "groups" if is_grouped else "runs": rows})
        return
    for title, standings in tables.items():
        if len(tables) > 1:
            print_text(f"Experiment: {title}")
        _print_standings(standings, bool(is_grouped))
        print("\n" * (len(tables) > 1), end="")
    if len(tables) > 1:
        print_text(
            "Experiments differ in their loss or their data, so they are ranked apart. --together makes one table."
        )
    if is_grouped:
        print_text("Each run counts with its best value. The interval is Student's, for the mean over runs.")
    if any(row.findings for each in tables.values() for row in each.rows):
        print_text("`tb-losscurves check` explains the findings.")


def _print_standings(standings: Any, is_grouped: bool) -> None:
    ranking, rows, keys, remarks = standings
    lines = [_group_cells(row) if is_grouped else _run_cells(row) for row in rows]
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
    for row in rows if is_grouped else ():
        if row.runs != [row.group]:
            print_text(f"{row.group}: {', '.join(row.runs)}")
    for text in (ranking.note, *remarks):
        print_text(text)
    if keys[_MOST_HPARAMS:]:
        print_text(f"{len(keys) - _MOST_HPARAMS} more hyperparameters differ. --json lists them all.")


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
