"""Killing a logging process at random moments and resuming it.

`python -m tests.faults.killing FOLDER 0 100` does it a hundred times. The tests do a few.
"""

import multiprocessing
import os
import random
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch

from tb_losscurves import LossLogger, load_run
from tb_losscurves.writing import flow

PHASES = ("train", "val")


def rows_of(epoch):
    return 60_000 if epoch % 40 == 7 else 50  # some epochs are written at once, and others share a file


def train(folder, seed, pipe):
    """Logs until it is stopped. Now and then it goes back some epochs, as from an older checkpoint."""
    rng = random.Random(seed)
    torch.set_num_threads(1)
    if seed % 2:  # rows then go to disk within each epoch, as those of a long one do
        flow.STORE_ROWS = 20
    with LossLogger(folder, resume=True, hparams={"lr": 1}) as log:
        epoch = max(0, log.epoch - rng.choice([0, 0, 1, 5]))
        pipe.send(("began", epoch, time.time()))
        while True:
            for phase in PHASES:
                losses = torch.full((rows_of(epoch),), float(seed))
                for ids in torch.arange(len(losses)).chunk(2):
                    log.add_batch(phase, losses[ids], losses[ids], losses[ids], ids=ids)
                    time.sleep(0.002)
            log.add_scalar("lr", 1, 100 * epoch)
            log.end_epoch(epoch)
            pipe.send(("ended", epoch, time.time()))
            if rng.random() < 0.02:
                log.flush()
                pipe.send(("flushed", epoch, time.time()))
            epoch += 1


def kill_and_check(folder, seed, number=signal.SIGKILL, grace=2.0):
    """Returns the run, after checking everything that is promised of a killed one."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tb_losscurves.logger", "tb_losscurves.figures.regression", __name__])
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=train, args=(str(folder), seed, theirs))
    process.start()
    theirs.close()
    _, first, _ = ours.recv()
    time.sleep(random.Random(seed).uniform(0, 3))
    os.kill(process.pid, number)
    killed, promised = time.time(), first - 1
    process.join()
    while True:
        try:
            what, epoch, when = ours.recv()
        except EOFError:
            break
        if what == "flushed" or when < killed - grace or number == signal.SIGINT:
            promised = epoch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a torn last record is reported
        run = load_run(folder)
    for phase in PHASES:
        curve = run.curves.query("metric == 'loss' and phase == @phase")
        assert curve.epoch.tolist() == list(range(len(curve))) == run.store.stored_epochs(phase)
        assert len(curve) > promised and (curve.value.to_numpy()[first : promised + 1] == seed).all()
        recent = run.store.stored_epochs(phase)[max(0, first - 10) :]
        for table in run.store.tables(phase, recent):
            for epoch, rows in table.to_pandas().groupby("epoch"):
                assert np.array_equal(rows.id, np.arange(rows_of(epoch)))
                assert (rows.loss == curve.value.iloc[epoch]).all()
    return run


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[2:])):
        print(
            seed,
            len(kill_and_check(Path(sys.argv[1]), seed).store.stored_epochs("val")),
            "epochs",
            flush=True,
        )
