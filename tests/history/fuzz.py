"""Mutate the sample and preview files of real runs: `python -m tests.history.fuzz FOLDER ROUNDS [SEED]`."""

import random
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from torch.utils.data import DataLoader

from tb_losscurves import LossLogger, load_run
from tb_losscurves.analysis.samples import NotRecorded
from tb_losscurves.format.folder import FormatError
from tb_losscurves.writing import sample_writer
from tests.history.helpers import log_epochs, random_epochs

QUESTIONS = ("samples", "hardest", "loss_quantiles", "by_class", "confused_pairs", "dynamics", "suspects")
HUGE_NUMBERS = (b"\xfe\xff\xff\xff\x07", b"\xff\xff\xff\xff\x0f", b"\xfe" + b"\xff" * 8 + b"\x01")
MOST_BYTES = 100_000_000


def ask_everything(run):
    """Each answer or refusal. Any other exception is a fault."""
    calls = [(name, ()) for name in QUESTIONS] + [("history", ([3, "3"],)), ("previews", ())]
    answers = []
    for name, arguments in calls:
        try:
            answers.append(getattr(run, name)("train", *arguments))
        except (FormatError, NotRecorded) as refusal:
            answers.append(refusal)
    return answers


def write_runs(folder):
    sample_writer.ROW_GROUP = 30  # several in a small file
    values = np.random.default_rng(0).normal(size=(2, 20, 3))
    regression = {"losses": values[0] ** 2, "outputs": values[0], "targets": values[1], "ids": range(20)}
    with LossLogger(folder / "previews", figure_every=0) as log:
        for pictures in log.track(DataLoader(np.ones((6, 4, 4)), 6), "train", preview=True):
            log.add_batch("train", pictures)
    return [
        log_epochs(folder / "integers", random_epochs(70, 3), flush_every=2),
        log_epochs(folder / "strings", random_epochs(70, 1, name=str)),
        log_epochs(folder / "regression", [regression] * 2, task="regression"),
        load_run(folder / "previews"),
    ]


def mutate(content, rng):
    """Mostly the footer and page headers, which no checksum covers."""
    content = bytearray(content)
    footer = int.from_bytes(content[-8:-4], "little")
    start = len(content) - 8 - footer
    in_footer = rng.random() < 0.6
    place = rng.randrange(start, len(content) - 8) if in_footer else rng.randrange(start)
    kind = rng.random()
    if kind < 0.03:
        return content[:place]
    if kind < 0.35:
        number = rng.choice(HUGE_NUMBERS)
        content[place : place + (1 if in_footer else len(number))] = number
        content[-8:-4] = (footer + in_footer * (len(number) - 1)).to_bytes(4, "little")
    elif kind < 0.7:
        content[place] ^= 1 << rng.randrange(8)
    else:
        content[place] = rng.randrange(256)
    return content


def main(folder, rounds, seed="0"):
    rng, runs, refused = random.Random(seed), write_runs(Path(folder)), 0
    for number in range(int(rounds)):
        run = rng.choice(runs)
        file = rng.choice(sorted(Path(run.folder.path).glob("*/*/*.parquet")))
        original = file.read_bytes()
        file.write_bytes(mutate(original, rng))
        refused += any(isinstance(answer, FormatError) for answer in ask_everything(run))
        assert pa.default_memory_pool().max_memory() < MOST_BYTES, (
            f"round {number} made Arrow allocate too much"
        )
        file.write_bytes(original)
    assert 0 < refused < int(rounds)


if __name__ == "__main__":
    main(*sys.argv[1:])
