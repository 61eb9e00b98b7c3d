"""`tb-losscurves samples`: one run's hardest samples, wrong labels and training dynamics."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tb_losscurves.cli import options
from tb_losscurves.cli.output import print_json, print_table, print_text

if TYPE_CHECKING:
    import pandas as pd

    from tb_losscurves.analysis.run import Run
    from tb_losscurves.analysis.samples.records import Records

_EXAMPLES = """examples:
  tb-losscurves samples runs/baseline
  tb-losscurves samples runs/baseline --phase val --epoch best -o hardest.csv
  tb-losscurves samples runs/baseline --show suspects -o suspects.csv
  tb-losscurves samples runs/baseline --phase val --by source
  tb-losscurves samples runs/baseline --show spikes
  tb-losscurves samples runs/baseline --id 17 --id 42
  tb-losscurves samples runs/baseline --data-map map.png"""

_TITLES = {
    "hardest": "Hardest samples",
    "classes": "Classes, by error",
    "confused": "Most confused pairs",
    "suspects": "Likeliest wrong labels, over the whole run",
    "slices": "Slices that are significantly worse than the rest",
    "spikes": "Samples behind jumps in the loss, likeliest cause first",
    "dynamics": "Training dynamics, least well learned first",
    "quantiles": "Loss quantiles, latest epoch first",
}
_OTHER_TITLES = {"history": "History", "by": "Slices", "curves_by": "Slices over time"}
_CLASS_COLUMNS = ("target", "prediction", "suggested")
_OVERVIEW = ("hardest", "classes", "confused", "slices", "suspects", "spikes")
_OF_ONE_EPOCH = ("hardest", "classes", "confused", "slices", "by")
_PRINTED_ROWS = 10
_ALL_ROWS = 1 << 62


def register(subparsers: Any) -> None:
    summary = "show a run's hardest samples, wrong labels and training dynamics"
    parser = options.add_command(subparsers, "samples", summary, _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help="a LossLogger run's folder or fsspec URL")
    parser.add_argument("--phase", help="(default: train, or else the run's first phase)")
    parser.add_argument("--epoch", type=options.epoch_choice, help="last (default), best or a number")
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--show", choices=list(_TITLES), help="one table (default: an overview; with -o, hardest)"
    )
    which.add_argument(
        "--id", action="append", dest="ids", metavar="ID", help="a sample's history; may be repeated"
    )
    which.add_argument(
        "--by", metavar="COLUMN", help="the loss and error for each value of a metadata column"
    )
    which.add_argument("--curves-by", metavar="COLUMN", help="the same for every epoch, or by steps")
    parser.add_argument(
        "--top",
        type=options.positive_int,
        metavar="N",
        help=f"rows to give (default: {_PRINTED_ROWS}; in a file, all)",
    )
    parser.add_argument(
        "-o", "--output", "--csv", metavar="FILE", help="write the table to a .csv or .parquet file"
    )
    parser.add_argument("--data-map", metavar="FILE", help="draw the data map to a .png, .svg or .pdf file")
    options.add_json(parser)
    parser.set_defaults(handler=_samples)


def _samples(arguments: argparse.Namespace) -> None:
    from tb_losscurves.analysis.epoch_choice import choose_epoch
    from tb_losscurves.analysis.export import write_table
    from tb_losscurves.analysis.loading import load_run
    from tb_losscurves.analysis.samples.records import Records

    if arguments.epoch is not None and (
        arguments.ids or arguments.curves_by or arguments.show not in (None, *_OF_ONE_EPOCH)
    ):
        raise ValueError("That table covers every epoch, so --epoch does not apply.")
    output = arguments.output and options.output_path(arguments.output, (".csv", ".parquet"))
    picture = arguments.data_map and options.output_path(arguments.data_map, (".png", ".svg", ".pdf"))
    run = load_run(arguments.run)
    phase = run.resolve_phase(arguments.phase or "train")
    if arguments.phase is None and phase not in run.store.phases:
        phase = next(iter(run.store.phases), phase)
    epoch = choose_epoch(run, phase, "last" if arguments.epoch is None else arguments.epoch).epoch
    records = Records(run.name, run.store, phase, epoch)

    facts: dict[str, Any] = {"run": run.name, "phase": phase, "epoch": records.epoch}
    facts["unit"] = run.store.unit(phase)
    if picture:
        from tb_losscurves.figures.data_map import data_map
        from tb_losscurves.figures.paper import save

        save(data_map(run.dynamics(phase), f"{run.name}, {phase}"), picture)
        facts["data_map"] = str(picture)
    top = arguments.top or (
        _ALL_ROWS if output or arguments.ids or arguments.by or arguments.curves_by else _PRINTED_ROWS
    )
    if arguments.ids:
        tables = {"history": _history(records, arguments.ids).head(top)}
    elif arguments.by:
        tables = {"by": run.by_slice(phase, arguments.by, epoch).head(top)}
    elif arguments.curves_by:
        tables = {
            "curves_by": run.slice_curves(phase, arguments.curves_by).dropna(axis=1, how="all").head(top)
        }
    elif arguments.show or output:
        name = arguments.show or "hardest"
        tables = {name: _table(run, name, facts, top)}
    else:
        tables = {} if picture else _overview(run, facts, top)
    if output:
        (table,) = tables.values()
        write_table(table, output)
        tables, facts = {}, facts | {"output": str(output), "rows": len(table)}

    if arguments.json:
        print_json(facts | {name: table.to_dict("records") for name, table in tables.items()})
    else:
        _print(facts, tables)


def _overview(run: Run, facts: dict[str, Any], top: int) -> dict[str, pd.DataFrame]:
    """The tables that this run's records allow. A missing one that users would look for says why."""
    from tb_losscurves.analysis.samples import NotRecorded

    tables = {}
    for name in _OVERVIEW:
        try:
            if len(table := _table(run, name, facts, top)) or name not in ("slices", "spikes"):
                tables[name] = table
        except NotRecorded as refusal:
            if name in ("hardest", "suspects"):
                facts.setdefault("notes", []).append(str(refusal))
    return tables


def _table(run: Run, name: str, facts: dict[str, Any], top: int) -> pd.DataFrame:
    """The first rows of a table. What it shows about the whole phase is added to `facts`."""
    phase, epoch = facts["phase"], facts["epoch"]
    if name == "hardest":
        facts["loss_share"] = run.loss_share(phase, epoch=epoch)
        table = run.hardest(phase, top, epoch).drop(columns=["image", "epoch"], errors="ignore")
    elif name == "classes":
        table = run.by_class(phase, epoch).sort_values("error", ascending=False, kind="stable")
    elif name == "confused":
        table = run.confused_pairs(phase, top, epoch)
    elif name == "slices":
        table = run.worst_slices(phase, epoch)
    elif name == "spikes":
        table = run.spikes(phase)
    elif name == "suspects":
        table = run.suspects(phase)
        if "likely_wrong" in table:
            facts.update(estimated_wrong=int(table["likely_wrong"].sum()), samples=len(table))
    elif name == "dynamics":
        table = run.dynamics(phase)
        worst = "mean_loss" if "mean_loss" in table else "error"
        table = table.sort_values(worst, ascending=False, kind="stable", na_position="first")
    else:
        table = run.loss_quantiles(phase).rename(columns=str)[::-1].reset_index()
    return table.head(top)


def _history(records: Records, texts: list[str]) -> pd.DataFrame:
    from tb_losscurves.analysis.samples.constancy import history

    table = history(records, records.parse_ids(texts)).sort_values("id", kind="stable")
    if missing := set(texts) - set(map(str, table["id"])):
        raise ValueError(f"{records.title} has no sample with the id {min(missing)!r}.")
    return table


def _rows(table: pd.DataFrame) -> Iterator[list[Any]]:
    """Plain values: None where pandas has its own mark for a missing one, and lists for several outputs."""
    for row in table.to_dict("split", index=False)["data"]:
        yield [each.tolist() if hasattr(each, "tolist") else each for each in row]


def _print(facts: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        when = f", {facts['unit']} {facts['epoch']}" if name in _OF_ONE_EPOCH else ""
        print_text(f"{(_TITLES | _OTHER_TITLES)[name]} ({facts['run']}, {facts['phase']}{when})")
        # A terminal has no room for a class's number beside its name.
        named = {f"{column}_name": column for column in _CLASS_COLUMNS if f"{column}_name" in table}
        shown = table.drop(columns=[*named.values(), "rival"], errors="ignore").rename(columns=named)
        if len(shown) or name not in ("slices", "spikes"):
            print_table(list(shown), _rows(shown))
        else:
            print("There are none.")
        if name == "hardest" and all(share >= 0 for share in facts["loss_share"].values()):
            shares = (
                f"the worst {part:.0%} carry {share:.1%}" for part, share in facts["loss_share"].items()
            )
            print(f"Of the loss, {' and '.join(shares)}.")
        if name == "suspects" and "estimated_wrong" in facts:
            print(f"An estimated {facts['estimated_wrong']:,} of {facts['samples']:,} labels are wrong.")
        print()
    for note in facts.get("notes", ()):
        print_text(note)
    if "output" in facts:
        print_text(f"Wrote {facts['rows']:,} rows to {facts['output']}.")
    if "data_map" in facts:
        print_text(f"Drew the data map in {facts['data_map']}.")
