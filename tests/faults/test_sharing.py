"""Several processes, threads and readers at one folder."""

import gc
import json
import multiprocessing
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch import nn

from tb_losscurves import LossLogger, load_run, load_runs
from tests.helpers import classified

needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")


@needs_fork
@pytest.mark.filterwarnings("ignore")
def test_twenty_processes_get_twenty_runs(tmp_path):
    context = multiprocessing.get_context("fork")
    barrier = context.Barrier(20)

    def train(number):
        barrier.wait()
        with LossLogger(tmp_path / "run") as log:
            log.add_batch("val", [float(number)])

    processes = [context.Process(target=train, args=(number,)) for number in range(20)]
    for step in ("start", "join"):
        for process in processes:
            getattr(process, step)()
    assert sorted(run.curves.value.item() for run in load_runs(tmp_path).values()) == list(range(20))


@needs_fork
def test_two_processes_cannot_both_resume(log, monkeypatch):
    monkeypatch.setattr("tb_losscurves.storage.claim._LOCK_SECONDS", 0.1)

    def resume():
        try:
            LossLogger(log.log_dir, resume=True)
        except RuntimeError as error:
            os._exit(7 if "Another process" in str(error) else 1)

    def exit_code():
        process = multiprocessing.get_context("fork").Process(target=resume)
        process.start(), process.join()
        return process.exitcode

    assert [exit_code(), exit_code()] == [7, 7]
    log.close()
    assert exit_code() == 0


def test_threads_lose_no_batch(log):
    batch, summaries = classified(), []

    def work(number):
        for step in range(300):
            log.add_batch(f"phase {number % 2}", *batch)
            log.add_scalar(f"thread{number}", step, step)
            if number == 0 and step % 50 == 0:
                summaries.append(log.end_epoch())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    summaries.append(log.end_epoch())
    results = [result for summary in summaries for result in summary.values()]
    assert sum(result.count for result in results) == 4 * 300 * 20
    assert all(result.loss == pytest.approx(batch[0].mean().item()) for result in results)
    log.close()
    assert load_run(log.log_dir).curves.metric.str.startswith("thread").sum() == 1200


@pytest.mark.filterwarnings("ignore::tb_losscurves.messages.LossCurvesWarning")
@pytest.mark.parametrize("resume", [False, True])
def test_a_notebook_cell_run_again_leaks_nothing(tmp_path, resume):
    psutil = pytest.importorskip("psutil")
    criterion, held = nn.CrossEntropyLoss(), []
    gc.collect()
    for _ in range(6):
        log = LossLogger(tmp_path / "run", resume=resume, figure_every=0)
        log.watch(criterion)
        for _, logits, targets in log.track([classified()], "train"):
            criterion(logits, targets)
        log.end_epoch(), log.flush()
        held.append(
            (threading.active_count(), len(psutil.Process().open_files()), len(criterion._forward_hooks))
        )
    log.close()
    assert held[1:] == held[:-1]
    assert sum(len(run.store.stored_epochs("train")) for run in load_runs(tmp_path).values()) == 6


def test_a_reader_never_sees_half_an_epoch(log):
    def write():
        for _ in range(150):
            for phase in ("train", "val"):
                log.add_batch(phase, *classified(), ids=range(20))
            log.end_epoch(), log.flush()

    with ThreadPoolExecutor(1) as pool, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        writing, sizes = pool.submit(write), set()
        while not writing.done():
            run = load_run(log.log_dir)
            count = len(run.store.stored_epochs("val"))
            sizes.add(count)
            if count:
                assert len(run.curves) == 4 * count and len(run.samples("train")) == 20 * count
        writing.result()
    assert len(sizes) > 1


def test_a_newer_format_is_not_resumed(tmp_path):
    Path(tmp_path, "losscurves.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(ValueError, match="format 2"):
        LossLogger(tmp_path, resume=True)
