"""No fault of the disk ends training."""

import errno
import os
import shutil
import sys
import threading
import tracemalloc
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tb_losscurves import LossLogger, load_run
from tb_losscurves.messages import LossCurvesWarning
from tb_losscurves.writing.run_files import RunFiles


def epochs(log, count, rows=100, flush=True):
    for _ in range(count):
        log.add_batch("val", np.full(rows, log.epoch, np.float32), ids=range(rows))
        log.add_scalar("lr", 1, log.epoch)
        log.end_epoch()
        if flush:
            log.flush()


def whole_epochs(folder):
    run = load_run(folder)
    curve = run.curves.query("metric == 'loss'")
    assert (
        run.samples("val").groupby("epoch").loss.mean().tolist()
        == curve.value.tolist()
        == curve.epoch.tolist()
    )
    return curve.epoch.tolist()


@contextmanager
def files_limited_to(size):
    """The system then tears writes and refuses the rest, as on a full disk."""
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(_):
    """Permissions do not bind root, so the refusal comes from `open`."""

    def refuse(path, *_):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "open", refuse)
        patch.setattr("tb_losscurves.writing.event_file.open", refuse, raising=False)
        yield


@pytest.mark.parametrize(
    ("fault", "size"), [(files_limited_to, 200), (files_limited_to, 4000), (read_only, None)]
)
def test_writing_resumes_and_loses_nothing(log, fault, size):
    epochs(log, 2)
    with pytest.warns(LossCurvesWarning, match="Training goes on") as caught, fault(size):
        epochs(log, 30)
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        epochs(log, 1)
        log.close()
        assert whole_epochs(log.log_dir) == list(range(33))
    assert not list(Path(log.log_dir).rglob("*.tmp"))


def test_close_says_what_a_lasting_fault_cost(log):
    epochs(log, 2)
    with pytest.warns(LossCurvesWarning) as caught, files_limited_to(200):
        epochs(log, 3)
        log.close()
    assert "has lost 3 epochs" in str(caught[-1].message)
    assert whole_epochs(log.log_dir) == [0, 1]


@pytest.mark.parametrize("taken", [False, True])
def test_a_deleted_folder_is_made_again_and_never_shared(make_log, tmp_path, taken):
    log = make_log(hparams={"lr": 2})
    epochs(log, 2)
    if taken and sys.platform == "win32":
        pytest.skip("Windows keeps the lock file, so no other run can take the folder")
    shutil.rmtree(log.log_dir, ignore_errors=True)
    if taken:
        epochs(make_log(), 1)
    with pytest.warns(LossCurvesWarning) as caught:
        epochs(log, 2)
        log.close()
    assert ["was deleted" in str(caught[0].message), "lost 2 epochs" in str(caught[1].message)] == [
        True,
        True,
    ]
    assert Path(log.log_dir) == tmp_path / ("run-2" if taken else "run")
    assert whole_epochs(log.log_dir) == [2, 3] and load_run(log.log_dir).hparams == {"lr": 2}


def test_an_impossible_sub_run_costs_only_its_own_events(log):
    log.add_scalars("x" * 300, {"a": 1})
    epochs(log, 2)
    with pytest.warns(LossCurvesWarning, match="lost 1 events"):
        log.close()
    assert whole_epochs(log.log_dir) == [0, 1]


def test_a_deleted_sub_run_starts_again(log):
    log.add_scalars("rate", {"head": 1}, 0), log.flush()
    shutil.rmtree(f"{log.log_dir}/rate_head")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        log.add_scalars("rate", {"head": 2}, 1), log.close()
    assert load_run(log.log_dir).curves.value.tolist() == [2]


def test_chdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with LossLogger("run") as log:
        os.chdir(tmp_path.parent)
        epochs(log, 2)
    assert whole_epochs(tmp_path / "run") == [0, 1]


def test_a_stalled_disk_holds_up_nothing_and_memory_stays_bounded(log, monkeypatch):
    released, write = threading.Event(), RunFiles.write_tables
    monkeypatch.setattr(RunFiles, "write_tables", lambda *args: (released.wait(), write(*args)))
    monkeypatch.setattr("tb_losscurves.writing.run_writer.BACKLOG_BYTES", 1 << 20)
    tracemalloc.start()
    try:
        with pytest.warns(LossCurvesWarning, match="cannot keep up") as caught:
            epochs(log, 200, rows=10_000, flush=False)
        assert tracemalloc.get_traced_memory()[0] < 3 << 20 and len(caught) == 1
    finally:
        tracemalloc.stop()
        released.set()
    with pytest.warns(LossCurvesWarning, match="lost 194 epochs' sample records"):
        log.close()
    run = load_run(log.log_dir)
    assert len(run.curves.query("metric == 'loss'")) == 200 and len(run.store.stored_epochs("val")) == 6


def test_epochs_larger_than_the_backlog_cost_the_next_nothing(log, monkeypatch):
    released, write = threading.Event(), RunFiles.write_tables
    monkeypatch.setattr(RunFiles, "write_tables", lambda *args: (released.wait(), write(*args)))
    monkeypatch.setattr("tb_losscurves.writing.run_writer.BACKLOG_BYTES", 1 << 20)
    try:
        log.add_text("long", "x" * (3 << 20))
        epochs(log, 2, rows=200_000, flush=False)
        epochs(log, 3, flush=False)
    finally:
        released.set()
    log.close()
    assert (
        whole_epochs(log.log_dir) == load_run(log.log_dir).curve("lr", "").steps.tolist() == [0, 1, 2, 3, 4]
    )


def test_a_folder_that_cannot_be_written_fails_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="file"):
        LossLogger(tmp_path / "file/run")
    with pytest.raises(OSError), files_limited_to(50):
        LossLogger(tmp_path / "run")
