import signal
import sys
from pathlib import Path

import pytest

from tb_losscurves import load_run
from tests.dashboard.helpers import asker
from tests.helpers import torchrun
from tests.writing.test_stock_tensorboard import tensorboard

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


def test_killed_runs_resume_whole(tmp_path):
    from tests.faults.killing import kill_and_check

    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL]
    for seed, number in enumerate(signals):
        # A busy test machine cannot be held to two seconds, so only flushes are promises here.
        run = kill_and_check(tmp_path / "run", seed, number, grace=60)
    epochs = run.store.stored_epochs("val")
    assert epochs
    shown = asker(tmp_path)("curves", metric="loss", axis="epoch", runs=["run"], phases=["val"])["curves"]
    assert shown[0]["x"] == sorted(set(shown[0]["x"])) and shown[0]["x"][-1] == epochs[-1]
    with tensorboard(tmp_path, "true") as ask:
        points = ask(
            "plugin/scalars/scalars?run=run&tag=loss/val", lambda points: points[-1][1] == epochs[-1]
        )
    steps = [step for _, step, _ in points]
    assert steps == sorted(set(steps))


def test_one_rank_dying_ends_the_job_and_keeps_its_whole_epochs(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        """
import os, torch.distributed as dist, tb_losscurves
dist.init_process_group("gloo")
with tb_losscurves.LossLogger("run") as log:
    for epoch in range(5):
        log.add_batch("val", [1.0], ids=[dist.get_rank()])
        if epoch == 3 and dist.get_rank():
            os._exit(1)
        log.end_epoch()
        log.flush()
        dist.barrier()
"""
    )
    assert torchrun(2, script, cwd=tmp_path, check=False).returncode
    assert load_run(Path(tmp_path, "run")).samples("val").groupby("epoch").size().to_dict() == {
        0: 2,
        1: 2,
        2: 2,
    }
