"""Mutated copies of a file that a LossLogger wrote. Set FUZZ_ROUNDS for a longer search."""

import os
import random
import time
import tracemalloc
import warnings

import numpy as np
import pytest

from tb_losscurves import leaderboard
from tb_losscurves.analysis.loading import RunCollection
from tb_losscurves.format.framing import frame
from tb_losscurves.reading.event_records import read_blocks
from tests.reading.helpers import quiet_logger

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 200))
AWKWARD = [b"\xff" * 9, bytes(8), b"null", b"1e999", b'"x"', b"[[[[", b"-1", b"\x80", b"9" * 30, b"NaN"]


@pytest.fixture
def event_file(tmp_path):
    rng = np.random.default_rng(0)
    with quiet_logger(tmp_path, hparams={"lr": 0.1, "net": "mlp"}, store_samples=False) as log:
        for epoch in range(12):
            for phase in ("train", "val"):
                log.add_batch(phase, rng.random(2) / (epoch + 1), rng.random((2, 3)), np.arange(2))
            for step in range(5 * epoch, 5 * epoch + 5):
                log.add_scalar("train_loss", rng.random(), step)
            log.add_scalar("epoch", epoch, step)
            log.add_scalar("accuracy/val", 0.5, epoch, new_style=True, double_precision=True)
            log.end_epoch()
    return next(tmp_path.glob("*tfevents*"))


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 3, 10])):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 1, 4, 100])
        awkward, copied = rng.choice(AWKWARD), data[rng.randrange(len(data) + 1) :][:size]
        replacement = rng.choice([rng.randbytes(size), awkward, copied, b""])
        data[at : at + rng.choice([len(replacement), len(replacement), 0, size])] = replacement
    return bytes(data)


def first_difference(one, other):
    size = min(len(one), len(other))
    return next((at for at in range(size) if one[at] != other[at]), size)


def use(folder):
    """Everything that a view asks of a run, within a budget of time."""
    started = time.process_time()
    collection = RunCollection(folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        collection.refresh()
        leaderboard(collection.runs)
        # A validation's point by step is in two events, in two precisions.
        tables = [run.all_points.query("tag != 'step_loss/val'") for run in collection.runs.values()]
    assert time.process_time() - started < 5
    return {
        row for table in tables for row in table[["tag", "step", "value"]].itertuples(index=False, name=None)
    }


def test_damaged_bytes_invent_no_point_and_cost_none_before_them(event_file):
    original, rng = event_file.read_bytes(), random.Random(0)
    real, spared = use(event_file.parent), 0
    for _ in range(ROUNDS):
        damaged = mutate(original, rng)
        event_file.write_bytes(original[: first_difference(original, damaged)])
        before_the_damage = use(event_file.parent)
        event_file.write_bytes(damaged)
        assert before_the_damage <= use(event_file.parent) <= real
        spared += len(before_the_damage)
    assert spared > ROUNDS * len(real) / 5 > 0


@pytest.mark.parametrize("as_another_tools", [False, True])
def test_nonsense_with_right_checksums_never_crashes(event_file, as_another_tools):
    data, rng = event_file.read_bytes(), random.Random(1)
    (block,) = read_blocks(lambda start, end: data[start:end], 0, len(data))
    payloads = [data[start:end] for start, end in zip(block.starts, block.ends, strict=True)]
    if as_another_tools:
        payloads = [payload for payload in payloads if b"_losscurves_" not in payload]
        (event_file.parent / "losscurves.json").unlink()
    real, spared = use(event_file.parent), 0
    for number in range(ROUNDS):
        event_file.write_bytes(b"".join(frame(mutate(p, rng) if rng.random() < 0.3 else p) for p in payloads))
        if number % 10 == 0:
            tracemalloc.start()
        spared += len(use(event_file.parent) & real)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10 * 2**20
    assert spared > ROUNDS * len(real) / 5 > 0
