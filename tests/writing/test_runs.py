"""A run's life: its folder, its closing, and its resuming."""

import gc
import time
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest
import torch

from tb_losscurves import LossLogger, load_run
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import classified, logged, run_code


def log_epochs(log, losses, first=None):
    summaries = []
    for number, loss in enumerate(losses):
        log.add_batch("val", [loss, loss], ids=[0, 1])
        summaries.append(log.end_epoch(first if number == 0 else None))
    return summaries


def curve(folder):
    run = load_run(folder)
    points = dict(zip(run.curves.epoch, run.curves.value, strict=True))
    assert len(points) == len(run.curves)
    assert run.samples("val").groupby("epoch").loss.mean().to_dict() == points
    return points


def test_an_occupied_folder_sends_the_run_to_a_sibling(make_log, tmp_path):
    with make_log() as first:
        log_epochs(first, [1])
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for number in (2, 3):
        with pytest.warns(LossCurvesWarning, match=f"run-{number}"), make_log() as log:
            log_epochs(log, [number])
        assert curve(tmp_path / f"run-{number}") == curve(log.log_dir) == {0: number}
    assert all(file.read_bytes() == content for file, content in before.items())


def test_another_tools_curves_are_not_mixed_in_but_checkpoints_are_no_obstacle(make_log, tmp_path):
    with torch.utils.tensorboard.SummaryWriter(tmp_path / "old") as stock:
        stock.add_scalar("loss", 1, 0)
    with pytest.warns(LossCurvesWarning):
        assert Path(make_log("old").log_dir).name == "old-2"
    (tmp_path / "new").mkdir()
    (tmp_path / "new/best.pt").write_bytes(bytes(999))
    assert Path(make_log("new").log_dir).name == "new"


def test_resume_continues_the_count_and_the_best(make_log):
    with make_log(resume=True) as log:
        log_epochs(log, [3, 1, 2])
    with make_log(resume=True) as log:
        summaries = log_epochs(log, [1.5, 0.5])
    assert [(summary.epoch, summary.is_best) for summary in summaries] == [(3, False), (4, True)]
    assert curve(log.log_dir) == {0: 3, 1: 1, 2: 2, 3: 1.5, 4: 0.5}


def test_an_epoch_logged_again_supersedes_and_the_old_stays_on_disk(make_log):
    with make_log() as log:
        log_epochs(log, [3, 1, 0.5])
    with make_log(resume=True) as log:
        assert log_epochs(log, [2], first=1)[0].is_best
        assert log_epochs(log, [2.5], first=1)[0].is_best
    assert curve(log.log_dir) == {0: 3, 1: 2.5}
    assert len(pd.read_parquet(Path(log.log_dir, "samples"))) == 10


def test_phases_can_be_ended_one_by_one(log):
    for phase in ("train", "../v al/é"):
        log.add_batch(phase, [1])
        log.end_epoch(0)
    log.close()
    assert (
        len(load_run(log.log_dir).curves.query("metric == 'loss'"))
        == len(list(Path(log.log_dir).glob("samples/*/*.parquet")))
        == 2
    )


def test_close_ends_the_open_epoch_but_an_exception_does_not(make_log):
    with make_log("normal") as log:
        log_epochs(log, [1])
        log.add_batch("val", [2, 2], ids=[0, 1])
    assert curve(log.log_dir) == {0: 1, 1: 2}
    with pytest.raises(RuntimeError, match="closed"):
        log.add_batch("val", [3])
    with pytest.raises(KeyboardInterrupt), make_log("stopped") as log:
        log_epochs(log, [1])
        log.add_batch("val", [2], ids=[0])
        raise KeyboardInterrupt
    assert curve(log.log_dir) == {0: 1}


def test_forgetting_close(tmp_path):
    code = """
        import gc, multiprocessing
        from tb_losscurves import LossLogger
        def train(name):
            log = LossLogger(name)
            log.add_batch("val", [1.0], [1.0], [1.0])
            log.end_epoch()
            log.add_batch("val", [2.0], [1.0], [1.0])
            kept.append(log)
        kept = []
        if multiprocessing.get_start_method() == "fork":
            child = multiprocessing.Process(target=train, args=("child",))
            child.start(), child.join()
        train("collected"), kept.clear(), gc.collect()
        train("exit")
    """
    run_code(code, tmp_path)
    run_code(code.replace('"exit")', '"crash"), 1 / 0'), tmp_path, check=False)
    for folder in tmp_path.iterdir():
        assert curve(folder) == ({0: 1} if folder.name == "crash" else {0: 1, 1: 2})
    assert [step for step, _ in logged(tmp_path / "exit", "predictions/val")] == [0, 1]


def test_an_ended_epoch_is_written_without_a_flush(log):
    log_epochs(log, [1])
    deadline = time.monotonic() + 30
    while not logged(log.log_dir, "loss/val") and time.monotonic() < deadline:
        time.sleep(0.05)
    assert curve(log.log_dir) == {0: 1}


def test_short_epochs_share_files_and_memory_does_not_grow(log):
    def held_after(epochs):
        for _ in range(epochs):
            log.add_batch("val", *batch, ids=range(20))
            log.end_epoch()
        log.flush()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    batch = classified()
    tracemalloc.start()
    try:
        early, late = held_after(200), held_after(3000)
    finally:
        tracemalloc.stop()
    assert late - early < 3000 * 60  # what it takes to know the best after any rewind
    assert len(list(Path(log.log_dir).rglob("*.parquet"))) < 320
    assert len(load_run(log.log_dir).samples("val")) == 3200 * 20


@pytest.mark.parametrize("ids", [list(range(0, 4000, 4)), [f"file {number}.jpg" for number in range(1000)]])
def test_thinning_keeps_the_same_ids_and_exact_curves(make_log, ids):
    with make_log(store_samples=0.1, store_every=2) as log:
        for order in (1, 1, -1):
            log.add_batch("val", torch.arange(1000.0), ids=ids[::order])
            assert log.end_epoch()["val"].loss == 499.5
    kept = load_run(log.log_dir).samples("val").groupby("epoch").id.apply(list)
    assert list(kept.index) == [0, 2] and kept[0] == kept[2] and 70 < len(kept[0]) < 130
    assert logged(log.log_dir, "sample_loss/val")[1][1].histo.num == 1000


def test_storage_can_be_off(make_log):
    with make_log(store_samples=False) as log:
        log_epochs(log, [1])
    assert not Path(log.log_dir, "samples").exists() and len(load_run(log.log_dir).curves) == 1


def test_a_remote_runs_next_file_is_no_restart(monkeypatch):
    monkeypatch.setattr("tb_losscurves.writing.event_file._MOST_UPLOADS", 1)
    with LossLogger("memory://rolling") as log:
        for value in range(3):
            log.add_scalar("norm", value, 0)
            log.flush()
    assert load_run(log.log_dir).curves.value.tolist() == [0, 1, 2]


def test_a_run_on_s3(s3_bucket, monkeypatch):
    monkeypatch.setattr("tb_losscurves.writing.event_file._MOST_UPLOADS", 1)
    with LossLogger(f"{s3_bucket}/run") as log:
        for loss in (3, 2):
            log_epochs(log, [loss])
            log.flush()
    with LossLogger(f"{s3_bucket}/run", resume=True) as log:
        log_epochs(log, [1])
    assert curve(log.log_dir) == {0: 3, 1: 2, 2: 1}
    with pytest.warns(LossCurvesWarning), LossLogger(f"{s3_bucket}/run") as log:
        assert log.log_dir == f"{s3_bucket}/run-2"
