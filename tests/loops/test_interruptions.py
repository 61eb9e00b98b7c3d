"""An interrupted pass is no point, and rows are safe on disk long before their epoch ends."""

import signal
import subprocess
import sys
import time
import tracemalloc
from contextlib import suppress
from itertools import islice

import pytest
import torch
from pytest import approx

from tb_losscurves import load_run
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import classified, logged, run_code
from tests.loops.helpers import NO_WARNINGS, ROWS, closed, loader

pytestmark = NO_WARNINGS


def go(log, phase, value, fails_at=None):
    for number, (x, _) in enumerate(log.track(loader(), phase)):
        log.add_batch(phase, torch.full((len(x),), float(value)))
        if number == fails_at:
            raise KeyboardInterrupt


@pytest.mark.parametrize("phase", ["train", "val"])
def test_a_caught_interrupt(log, phase):
    with suppress(KeyboardInterrupt):
        for epoch in range(3):
            for each in ("train", "val"):
                go(log, each, 3 - epoch, fails_at=1 if (epoch, each) == (2, phase) else None)
            log.end_epoch()
    run = closed(log)
    assert (
        run.curve("loss", "train").values.tolist() == run.curve("step_loss", "val").values.tolist() == [3, 2]
    )


def test_a_caught_interrupt_in_a_loop_without_track(log):
    for batches in (3, 3, 1):
        for _ in range(batches):
            log.add_batch("val", [float(batches)])
        log.end_epoch() if batches == 3 else None
    with pytest.warns(LossCurvesWarning, match="taken as interrupted"):
        assert closed(log).curve().values.tolist() == [3, 3]


def test_exit_in_a_signal_handler(tmp_path):
    code = """
        import signal, sys
        from tb_losscurves import LossLogger
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        log = LossLogger("run")
        for epoch in range(3):
            for number in log.track(range(4), "val"):
                log.add_batch("val", [float(number)])
                if epoch == 1:
                    signal.raise_signal(signal.SIGTERM)
            log.end_epoch()
    """
    run_code(code, tmp_path)
    assert load_run(tmp_path / "run").curves.value.tolist() == [1.5]


@pytest.mark.parametrize("phase", ["train", "val"])
def test_a_cell_that_is_run_again(log, phase):
    with suppress(KeyboardInterrupt):
        for each in ("train", "val"):
            go(log, each, 100, fails_at=1 if each == phase else None)
    with pytest.warns(LossCurvesWarning, match="taken as interrupted"):
        go(log, "train", 1), go(log, "val", 1)
    assert [(each.loss, each.count) for each in log.end_epoch().values()] == [(1, ROWS)] * 2
    run = closed(log)
    assert run.samples("train").loss.tolist() == [1] * ROWS and run.curve(
        "step_loss", "val"
    ).values.tolist() == [1]


def test_a_deliberate_break_counts_when_the_epoch_ends_or_training_goes_on(log):
    for _ in islice(log.track(loader(), "train"), 3):
        log.add_batch("train", 1.0)
        for _ in islice(log.track(loader(), "val"), 2):
            log.add_batch("val", float(log.step))
    assert [each.count for each in log.end_epoch().values()] == [15, 10]
    assert closed(log).curve("step_loss", "val").values.tolist() == [1, 2, 3]


def test_rows_that_go_ahead_read_as_if_stored_at_once(make_log, monkeypatch):
    def logged_run(name):
        log = make_log(name, metrics=["macro_f1", "auc"], figure_every=1)
        for epoch in (1, 2):
            (losses, logits, _), targets = classified(500, seed=epoch), classified(500)[2]
            for ids in torch.randperm(500, generator=torch.Generator().manual_seed(0)).split(30):
                log.add_batch("train", {"a": losses[ids], "b": 1.0}, logits[ids], targets[ids], ids=ids)
            summary = log.end_epoch(epoch)["train"]
        return summary, closed(log)

    expected, whole = logged_run("whole")
    monkeypatch.setattr("tb_losscurves.capture.recorder.TICK_ROWS", 1)
    monkeypatch.setattr("tb_losscurves.writing.flow.STORE_ROWS", 100)
    summary, streamed = logged_run("streamed")
    assert streamed.journal.is_kind("rows").sum() == 8
    assert (summary.loss, summary.metrics) == (approx(expected.loss), approx(expected.metrics))
    for ask in (
        lambda run: run.samples("train"),
        lambda run: run.history("train", [3, 7]),
        lambda run: run.suspects(),
    ):
        assert ask(streamed).equals(ask(whole))
    for tag in ("sample_loss/train", "predictions/train"):
        first, second = (logged(run.folder.path, tag)[-1][1] for run in (whole, streamed))
        assert (first.histo.bucket, first.image) == (second.histo.bucket, second.image)


def test_memory_does_not_grow_with_an_epoch(log, monkeypatch):
    monkeypatch.setattr("tb_losscurves.capture.recorder.TICK_ROWS", 1 << 12)
    monkeypatch.setattr("tb_losscurves.writing.flow.STORE_ROWS", 1 << 14)
    losses = torch.rand(4096)
    tracemalloc.start()
    try:
        for start in range(0, 1 << 21, 4096):
            log.add_batch("train", losses, ids=torch.arange(start, start + 4096))
            log.flush() if not start % (1 << 16) else None
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 << 20 and log.end_epoch()["train"].count == 1 << 21  # the rows take 40 MiB


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs kill -9")
def test_a_kill_within_an_epoch_keeps_its_steps_and_rows(tmp_path):
    code = """if True:
        import time
        from tb_losscurves import LossLogger
        from tb_losscurves.writing import flow
        flow.STORE_SECONDS = 0.5
        log = LossLogger(".")
        log.add_batch("train", [1.0], ids=[0]), log.end_epoch()
        while True:
            log.add_batch("train", [float(log.step + 1)], ids=[log.step]), time.sleep(0.01)
    """
    job, deadline = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path), time.monotonic() + 120
    while len(list(tmp_path.glob("samples/*/*.parquet"))) < 4 and time.monotonic() < deadline:
        time.sleep(0.1)
    job.kill(), job.wait()
    run = load_run(tmp_path)
    rows = run.samples("train", unfinished=True)
    assert run.curve("loss", "train").steps.tolist() == run.samples("train").epoch.tolist() == [0]
    assert len(rows) > 10 and rows.loss.tolist() == rows.step.tolist() == list(range(1, len(rows) + 1))
    assert run.curve("step_loss", "train").steps[-1] >= len(rows)
