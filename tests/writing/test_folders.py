"""Which folder a run gets, and what a folder is taken to hold."""

import errno
import os
import shutil
import time
from pathlib import Path

import fsspec
import pytest
import torch

from tb_losscurves import LossLogger, load_run, load_runs
from tb_losscurves.messages import LossCurvesWarning
from tb_losscurves.writing import run_writer, vacancy
from tests.helpers import refuse_locks, run_code
from tests.package.test_stored_runs import FORMAT_1
from tests.writing.test_runs import curve, log_epochs

pytestmark = pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")


@pytest.fixture(params=["locks", "no locks", "s3"])
def root(request, tmp_path, monkeypatch):
    if request.param == "no locks":
        refuse_locks(monkeypatch, errno.ENOLCK)
    return request.getfixturevalue("s3_bucket") if request.param == "s3" else tmp_path.as_posix()


def test_a_launch_that_logged_nothing_gives_its_name_back(root):
    with pytest.raises(NameError), LossLogger(f"{root}/run", hparams={"typo": 1}, class_names=["a"]) as dead:
        raise NameError
    with LossLogger(f"{root}/run", hparams={"lr": 1}) as log:
        log_epochs(log, [3, 2])
    with pytest.warns(LossCurvesWarning, match="holds a run"), LossLogger(f"{root}/run") as other:
        other.add_scalar("x", 1)
    dead.add_scalar("late", 1), dead.close()
    with LossLogger(f"{root}/run", resume=True) as log:
        log_epochs(log, [1])
    run = load_run(f"{root}/run")
    assert (curve(log.log_dir), run.hparams, run.class_names) == ({0: 3, 1: 2, 2: 1}, {"lr": 1}, None)


def test_a_launch_that_has_yet_to_log_keeps_its_name(root):
    with LossLogger(f"{root}/run") as slow:
        with pytest.warns(LossCurvesWarning, match="run-2"), LossLogger(f"{root}/run") as quick:
            log_epochs(quick, [2])
        log_epochs(slow, [1])
    assert (curve(f"{root}/run"), curve(f"{root}/run-2")) == ({0: 1}, {0: 2})


def test_a_long_first_epoch_keeps_beating(log, monkeypatch):
    heartbeat = Path(log.log_dir, ".losscurves.alive")
    monkeypatch.setattr(vacancy, "HEARTBEAT_SECONDS", 0)
    beats, deadline = set(), time.monotonic() + 60
    while len(beats - {b""}) < 3 and time.monotonic() < deadline:
        log.flush(), beats.add(heartbeat.read_bytes())
    log_epochs(log, [1]), log.flush()
    assert len(beats - {b""}) == 3 and not heartbeat.exists()


KILLED = """
    import errno, fcntl, os, socket, tb_losscurves
    def flock(*_):
        raise OSError(errno.ENOSYS, "no locks")
    if {elsewhere}:
        fcntl.flock, socket.gethostname = flock, lambda: "another node"
    log = tb_losscurves.LossLogger("run")
    for _ in range({epochs}):
        log.add_batch("val", [1.0], ids=[0]), log.end_epoch(), log.flush()
    os._exit(0)
"""


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_killed_launch_gives_its_name_back(tmp_path, monkeypatch, make_log, elsewhere):
    pytest.importorskip("fcntl")
    run_code(KILLED.format(elsewhere=elsewhere, epochs=0), tmp_path)
    monkeypatch.setattr(vacancy, "HEARTBEAT_SECONDS", 1000)
    if elsewhere:  # a lock says nothing of another node, so it takes missed heartbeats
        with pytest.warns(LossCurvesWarning, match="run-2"):
            make_log().close()
        monkeypatch.setattr(vacancy, "HEARTBEAT_SECONDS", 0.001)
    assert Path(make_log().log_dir).name == "run"


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_a_killed_job_resumes_on_another_node(tmp_path, monkeypatch, make_log, number):
    refuse_locks(monkeypatch, number)
    run_code(KILLED.format(elsewhere=True, epochs=1), tmp_path)
    with make_log(resume=True) as log:
        log_epochs(log, [2])
    assert curve(tmp_path / "run") == {0: 1, 1: 2}


@pytest.mark.parametrize(
    "use",
    [
        lambda log: log.add_text("note", "x"),
        lambda log: log.add_scalars("rate", {"a": 1}),
        lambda log: log.add_embedding(torch.eye(2)),
        lambda log: log.add_batch("val", 1.0, ids=[0]),
    ],
)
def test_anything_that_was_logged_keeps_the_folder(make_log, use):
    with make_log(store_samples=False) as log:
        use(log)
    with pytest.warns(LossCurvesWarning, match="run-2"):
        make_log()


def train_and_copy(tmp_path, name, losses):
    for launch, loss in enumerate(losses):
        with LossLogger(tmp_path / name, resume=True, hparams={name: 1}) as log:
            log_epochs(log, [loss])
            if not launch:
                log.add_hparams({f"{name} final": 1}, {"score": 1})
    shutil.copytree(tmp_path / name, tmp_path / "mirror/run", dirs_exist_ok=True)


def mirrored(tmp_path):
    with pytest.warns(LossCurvesWarning, match="copied over another run"):
        (run,) = load_runs(tmp_path / "mirror").values()
    assert run.samples("val").groupby("epoch").loss.mean().tolist() == run.curve().values.tolist()
    return run


def test_a_run_copied_over_another_is_read_and_resumed_alone(tmp_path):
    train_and_copy(tmp_path, "old", [0.5, 0.25, 0.125, 0.0625])
    train_and_copy(tmp_path, "new", [9, 8])
    assert mirrored(tmp_path).hparams == {"new": 1, "new final": 1}
    with LossLogger(tmp_path / "mirror/run", resume=True) as log:
        assert log_epochs(log, [7])[0].is_best
    assert mirrored(tmp_path).curve().values.tolist() == [9, 8, 7]
    shutil.copytree(tmp_path / "old", tmp_path / "mirror/run", dirs_exist_ok=True)
    assert mirrored(tmp_path).curve().values.tolist() == [0.5, 0.25, 0.125, 0.0625]


def test_runs_without_ids_are_told_apart_too(tmp_path):
    train_and_copy(tmp_path, "old", [9, 8, 7, 6, 5])
    for file in list((tmp_path / "mirror").rglob("*tfevents*")):
        launch = file.name.partition(".losscurves.")[2].partition(".run-")[0]
        file.rename(file.with_name(f"events.out.tfevents.1700000000.losscurves.{launch}"))
    shutil.copytree(FORMAT_1, tmp_path / "mirror/run", dirs_exist_ok=True)
    run = mirrored(tmp_path)
    assert run.curves.equals(load_run(FORMAT_1).curves) and run.hparams == load_run(FORMAT_1).hparams


def test_a_plain_loop_that_resumes_within_an_epoch_keeps_the_whole_one(make_log):
    def epoch(log, number, rows):
        log.add_batch("train", [float(rows)] * rows)
        return log.end_epoch(number)

    with make_log() as log:
        epoch(log, 0, 8), epoch(log, 1, 8)
    with make_log(resume=True) as log:
        with pytest.warns(LossCurvesWarning, match="part of the way"):
            summary = epoch(log, 0, 3)
        assert (summary["train"].count, summary.is_best) == (3, False)
        epoch(log, 1, 5)
    assert load_run(log.log_dir).curve("loss", "train").values.tolist() == [8, 5]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no colons in names")
@pytest.mark.parametrize("name", ["a::b", "runs/a::b/c", "memory::x", "data:set", "file:x", "a[1]*", "a::"])
def test_a_local_name_is_taken_as_it_is(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    LossLogger(name).close()
    with LossLogger(name) as log:
        log_epochs(log, [1])
    assert [path.parent for path in tmp_path.rglob("losscurves.json")] == [tmp_path / name]
    assert curve(name) == curve(f"file://{tmp_path}/{name}") == {0: 1}


def test_a_mistyped_bucket_is_not_made(s3_bucket):
    for resume in (False, True):
        with pytest.raises(FileNotFoundError, match=f"{s3_bucket}-typo/run.*bucket does not exist"):
            LossLogger(f"{s3_bucket}-typo/run", resume=resume)
    assert not fsspec.filesystem("s3").exists(f"{s3_bucket}-typo")
    with LossLogger(f"{s3_bucket}/a::b") as log:
        log_epochs(log, [1])
    assert log.log_dir == f"{s3_bucket}/a::b" and curve(log.log_dir) == {0: 1}


@pytest.fixture
def uploads(monkeypatch):
    """The size of each event file that is sent to the store in memory."""
    sizes, store = [], type(fsspec.filesystem("memory"))
    pipe_file = store.pipe_file

    def count(self, path, value, **options):
        sizes.extend([len(value)] * ("tfevents" in path))
        return pipe_file(self, path, value, **options)

    monkeypatch.setattr(store, "pipe_file", count)
    return sizes


def test_bytes_uploaded_grow_in_line_with_bytes_logged(uploads, tmp_path):
    with LossLogger(f"memory://{tmp_path.name}") as log:
        for step in range(2000):
            log.add_scalar("lr", step, step)
            if step % 20 == 0:
                log.flush()
    run = load_run(log.log_dir)
    assert run.curves.value.tolist() == list(range(2000))
    assert len(uploads) > 100 and sum(uploads) <= 2 * run.folder.fs.du(run.folder.path)


def test_a_remote_store_gets_epochs_at_once_and_other_events_in_batches(uploads, tmp_path, monkeypatch):
    monkeypatch.setattr(run_writer, "_TICK_SECONDS", 0.001)
    monkeypatch.setattr(run_writer, "_REMOTE_DELAY", 1e9)
    with LossLogger(f"memory://{tmp_path.name}") as log:
        for step in range(50):
            log.add_scalar("lr", step, step), time.sleep(0.002)
        assert len(uploads) == 1
        log_epochs(log, [1])
        deadline = time.monotonic() + 30
        while len(uploads) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert len(uploads) == 2
