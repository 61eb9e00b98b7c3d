"""Train a person re-identification model on Market-1501, and score it by the official protocol."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tb_losscurves.cli.options import positive_int

from .checkpoints import read_checkpoint
from .data import WHERE_TO_GET, InputError, open_market
from .model import ReidModel, pretrained_resnet
from .processes import Process, this_process
from .recipes import PRESETS
from .retrieval import Retrieval
from .train import train

RECIPE_OPTIONS = ("epochs", "batch_size", "head_lr", "backbone_lr", "seed", "validate", "max_batches")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m examples.market1501", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help="the data set: a folder or zip file, as downloaded or as prepared")
    add("--preset", choices=PRESETS, help="default: baseline with a GPU, and cpu without")
    add("--weights", help='a file, a Hugging Face model or "random" (default: timm/<backbone>.tv_in1k)')
    add("--log-dir", type=Path, help="the run's folder (default: runs/market1501/<preset>)")
    add("--resume", action="store_true", help="continue from last.pt in the run's folder")
    add("--preview", action="store_true", help="store pictures: the hardest images and the top matches")
    add("--evaluate-every", type=positive_int, metavar="N", help="also score retrieval every N epochs")
    add("--evaluate", type=Path, metavar="CHECKPOINT", help="only print this checkpoint's retrieval scores")
    add = parser.add_argument_group("changes to the preset").add_argument
    add("--epochs", type=positive_int)
    add("--batch-size", type=positive_int, help="for each process")
    add("--head-lr", type=float)
    add("--backbone-lr", type=float)
    add("--seed", type=int)
    add("--train-all", dest="validate", action="store_false", default=None, help="hold out no validation")
    add("--max-batches", type=positive_int, metavar="N", help="a quick trial: end each phase after N batches")
    return parser


def run_training(args: argparse.Namespace, process: Process) -> None:
    preset = args.preset or ("baseline" if process.on_gpu else "cpu")
    changes = {name: value for name in RECIPE_OPTIONS if (value := getattr(args, name)) is not None}
    recipe = replace(PRESETS[preset], **changes)
    market = open_market(args.data, validate=recipe.validate)
    process.say(f"{market.counts()}\nPreset {preset}, {recipe.epochs} epochs")
    train(
        market,
        recipe,
        process,
        weights=args.weights or f"timm/{recipe.backbone}.tv_in1k",
        log_dir=args.log_dir or Path("runs/market1501", f"{preset}-trial" if recipe.max_batches else preset),
        resume=args.resume,
        preview=args.preview,
        evaluate_every=args.evaluate_every or recipe.epochs,
    )


def run_evaluation(args: argparse.Namespace, process: Process) -> None:
    recipe, checkpoint = read_checkpoint(args.evaluate)
    state = checkpoint["model"]
    model = ReidModel(pretrained_resnet(recipe.backbone, "random"), recipe, len(state["classifier.1.bias"]))
    model.load_state_dict(state)
    retrieval = Retrieval(open_market(args.data), replace(recipe, max_batches=args.max_batches), process)
    scores, _, _ = retrieval.search(model.to(process.device))
    process.say(f"After epoch {checkpoint['epoch']}: {retrieval.describe(scores)}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(arguments)
    if args.data is None:
        parser.error(f"--data is needed. {WHERE_TO_GET}")
    if args.batch_size == 1:
        parser.error("--batch-size must be at least 2, for batch norm.")
    try:
        with this_process() as process:
            (run_evaluation if args.evaluate else run_training)(args, process)
    except (InputError, FloatingPointError) as error:
        raise SystemExit(str(error)) from error


if __name__ == "__main__":
    main()
