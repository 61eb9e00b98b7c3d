"""Several processes, threads and readers at one folder."""

import errno
import gc
import json
import multiprocessing
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
from torch import nn

from tb_losscurves import LossLogger, load_run, load_runs
from tb_losscurves.messages import LossCurvesWarning
from tb_losscurves.writing import run_writer
from tb_losscurves.writing.run_files import RunFiles
from tests.helpers import classified, refuse_locks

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
    monkeypatch.setattr("tb_losscurves.writing.claim._LOCK_SECONDS", 0.1)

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


def one_epoch(log, loss):
    log.add_batch("val", [loss], ids=[0])
    log.end_epoch(), log.flush()


def stored_losses(folder):
    run = load_run(folder)
    assert run.samples("val").loss.tolist() == run.curves.value.tolist()
    return run.curves.value.tolist()


@pytest.mark.parametrize("moment", ["between writes", "during a write"])
@pytest.mark.parametrize("store", ["s3", "a disk without locks"])
def test_without_locks_the_latest_resumer_has_the_run(request, tmp_path, monkeypatch, store, moment):
    folder = f"{request.getfixturevalue('s3_bucket') if store == 's3' else tmp_path.as_posix()}/run"
    if store != "s3":
        refuse_locks(monkeypatch, errno.ENOSYS)
    first, second = LossLogger(folder), []
    one_epoch(first, 1.0)
    run_writer._running.clear()  # or the second would share its writer, as one process does

    def resume():
        second.append(LossLogger(folder, resume=True))

    def write_and_resume(*arguments, write=RunFiles.write_tables):
        write(*arguments)
        monkeypatch.setattr(RunFiles, "write_tables", write)
        resume()

    if moment == "between writes":
        resume()
    else:
        monkeypatch.setattr(RunFiles, "write_tables", write_and_resume)
    with pytest.warns(LossCurvesWarning, match="resumed by another process") as caught:
        for loss in (2.0, 3.0):
            one_epoch(first, loss), one_epoch(second[0], 10 * loss)
        first.close(), second[0].close()
    assert len(caught) == 1
    assert (stored_losses(folder), stored_losses(f"{folder}-2")) == ([1, 20, 30], [2, 3])


def test_a_run_deleted_from_s3_starts_again(s3_bucket):
    with pytest.warns(LossCurvesWarning) as caught, LossLogger(f"{s3_bucket}/run") as log:
        one_epoch(log, 1.0)
        fsspec.filesystem("s3").rm(log.log_dir, recursive=True)
        one_epoch(log, 2.0)
    assert "lost 1 epochs" in str(caught[-1].message)
    assert stored_losses(log.log_dir) == [2]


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
                assert (
                    len(run.curves.query("metric != 'step_loss'")) == 4 * count
                    and len(run.samples("train")) == 20 * count
                )
        writing.result()
    assert len(sizes) > 1


def test_a_newer_format_is_not_resumed(tmp_path):
    Path(tmp_path, "losscurves.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(ValueError, match="format 3"):
        LossLogger(tmp_path, resume=True)
