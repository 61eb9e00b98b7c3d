import json
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_losscurves import load_run, load_runs
from tb_losscurves.format.folder import MARKER, FormatError, RunFolder
from tb_losscurves.format.framing import frame
from tb_losscurves.format.tags import JOURNAL
from tb_losscurves.messages import LossCurvesWarning
from tb_losscurves.reading.event_reader import journal_of, read_event_files
from tb_losscurves.reading.event_records import read_blocks
from tb_losscurves.writing.claim import claim_to_resume
from tests.reading.helpers import append, log_losses, points, quiet_logger, scalar, write_curves


@given(st.lists(st.integers(0, 8), min_size=1, max_size=30))
def test_only_a_step_that_goes_back_supersedes(tmp_path_factory, steps):
    expected = []
    for number, step in enumerate(steps):
        if expected and step < expected[-1][0]:
            expected = [point for point in expected if point[0] < step]
        expected.append((step, number))
    folder = tmp_path_factory.mktemp("run")
    append(folder, [scalar("loss", step, number) for number, step in enumerate(steps)])
    run = load_run(folder)
    assert points(run) == expected
    assert sorted(run.all_points["value"]) == list(range(len(steps)))
    assert run.all_points["superseded"].sum() == len(steps) - len(expected)


def test_launches_go_by_their_clocks_and_a_restart_leaves_other_axes_alone(tmp_path):
    first = [scalar("loss", step, 1, wall_time=step) for step in range(100)]
    append(tmp_path, [*first, *(scalar("lr", step, 1, wall_time=99) for step in range(500))], "z.tfevents")
    append(tmp_path, [scalar("loss", 50, 2, wall_time=200)], "a.tfevents")
    run = load_run(tmp_path)
    assert points(run)[-2:] == [(49, 1), (50, 2)]
    assert run.curve("loss", "train").restarts.tolist() == [50]
    assert len(points(run, "lr", "")) == 500


def test_batches_get_the_epoch_that_was_validated_next(tmp_path):
    events = []
    for epoch in range(3):
        events += [scalar("train_loss", 20 * epoch + n, 1, wall_time=100 * epoch + n) for n in range(20)]
        events.append(scalar("val_loss", epoch + 1, 1, wall_time=100 * epoch + 50))
    append(tmp_path, events)
    assert load_run(tmp_path).curve("loss", "train").epochs.tolist() == [1] * 20 + [2] * 20 + [3] * 20


def test_validation_batches_are_not_passed_off_as_epochs(tmp_path):
    events = []
    for epoch in range(3):
        events += [scalar("train_loss", 20 * epoch + n, 1, wall_time=100 * epoch + n) for n in range(20)]
        events += [scalar("val_loss", 5 * epoch + n, 1, wall_time=100 * epoch + 50 + n) for n in range(5)]
    append(tmp_path, events)
    assert load_run(tmp_path).curves["epoch"].isna().all()


def test_iterations_are_not_passed_off_as_epochs(tmp_path):
    run = load_run(write_curves(tmp_path, {"train/loss": [1] * 300, "val/loss": {99: 2, 199: 1, 299: 3}}))
    assert run.curves["epoch"].isna().all()
    assert run.best()[:3] == (1, 199, None)


def test_our_losses_keep_double_precision(tmp_path):
    run = load_run(log_losses(tmp_path, [math.pi, 1e-60], hparams={"optimizer": {"lr": 0.1}, "seed": 3}))
    assert list(run.curves) == ["metric", "phase", "step", "epoch", "value", "wall_time"]
    assert run.curves.query("metric == 'loss'")[["epoch", "value"]].values.tolist() == [
        [0, math.pi],
        [1, 1e-60],
    ]
    assert run.hparams == {"optimizer.lr": 0.1, "seed": 3}


@pytest.mark.parametrize("again_from", [0, 1, 2])
def test_an_epoch_logged_again_never_shows_twice(tmp_path, again_from):
    for launch, epochs in enumerate([range(3), range(again_from, 4)]):
        with quiet_logger(tmp_path, resume=True) as log:
            for epoch in epochs:
                log.add_batch("val", np.array([launch + 1.0]), np.array([[0.0, 1, 0]]), np.array([launch]))
                log.add_scalar("mAP/val", launch, epoch)
                log.end_epoch(epoch)
    run = load_run(tmp_path)
    launches = [int(epoch >= again_from) for epoch in range(4)]
    assert points(run, "loss", "val") == [(epoch, n + 1) for epoch, n in enumerate(launches)]
    assert points(run, "top1_error", "val") == [(epoch, 1 - n) for epoch, n in enumerate(launches)]
    assert points(run, "mAP", "val") == list(enumerate(launches))
    assert run.curves["epoch"].tolist() == [0, 1, 2, 3] * 3
    assert run.all_points["superseded"].sum() == 3 * (3 - again_from)
    assert journal_of(read_event_files(RunFolder.at(tmp_path)))["epoch"].tolist() == [
        0,
        1,
        2,
        *range(again_from, 4),
    ]


def test_a_users_batch_scalars_survive_a_resume_without_false_epochs(tmp_path):
    for epochs in (range(6), [5]):
        with quiet_logger(tmp_path, resume=True) as log:
            for epoch in epochs:
                for step in range(5 * epoch, 5 * epoch + 5):
                    log.add_scalar("loss/train", 100 + step, step)
                    if step < 4:
                        log.add_scalar("warm-up", step, step)
                log.add_batch("train", np.array([1.0]))
                log.end_epoch(epoch)
    run = load_run(tmp_path)
    assert points(run) == [(epoch, 1) for epoch in range(6)]
    assert points(run, "loss/train") == [(step, 100 + step) for step in range(30)]
    assert run.curves.query("metric not in ('loss', 'step_loss')")["epoch"].isna().all()


def test_our_runs_keep_their_phase_names_and_never_join_other_folders(tmp_path):
    for name in ("train", "val"):
        with quiet_logger(tmp_path / name) as log:
            log.add_batch("valid", np.array([2.0]))
            log.add_batch("query", np.array([3.0]))
            log.add_scalar("rank1/query", 0.5, 0)
    runs = load_runs(tmp_path)
    assert list(runs) == ["train", "val"]
    assert runs["val"].best() == (2, 0, 0, "loss", "valid")
    assert runs["val"].best("rank1", "query")[:3] == (0.5, 0, 0)


def test_a_damaged_entry_or_a_mention_of_its_tag_costs_no_other_epoch(tmp_path):
    with quiet_logger(tmp_path) as log:
        for epoch in range(9):
            log.add_batch("val", [float(epoch)])
            log.add_batch("train", [1.0], [[0.0, 1]], [epoch % 2])
            log.add_text("notes", JOURNAL, epoch), log.add_scalar(f"{JOURNAL}s", epoch, epoch)
            log.end_epoch()
    file = next(tmp_path.glob("*tfevents*"))
    data = file.read_bytes()
    (block,) = read_blocks(lambda start, end: data[start:end], 0, len(data))
    payloads = (data[start:end] for start, end in zip(block.starts, block.ends, strict=True))
    file.write_bytes(b"".join(frame(payload.replace(b'"epoch":4,', b'"epoch":4[')) for payload in payloads))
    with pytest.warns(LossCurvesWarning, match="damaged bytes"):
        run = load_run(tmp_path)
    kept = [0, 1, 2, 3, 5, 6, 7, 8]
    assert points(run, "loss", "val") == [(epoch, epoch) for epoch in kept]
    assert points(run, "top1_error", "train") == [(epoch, 1 - epoch % 2) for epoch in kept]
    assert len(run.curves.query("metric != 'step_loss'")) == 3 * 8 + 9


def test_a_newer_format_is_refused_by_name(tmp_path):
    log_losses(tmp_path / "old", [1])
    (log_losses(tmp_path / "new", [1]) / MARKER).write_text(json.dumps({"format": 7}))
    for read in (load_run, lambda path: claim_to_resume(RunFolder.at(path), {})):
        with pytest.raises(FormatError, match="is in format 7"):
            read(tmp_path / "new")
    with pytest.warns(LossCurvesWarning, match="is in format 7"):
        assert list(load_runs(tmp_path)) == ["old"]


def test_reading_imports_no_torch_and_ranking_no_pandas(tmp_path):
    script = f"""
import sys
from tb_losscurves.cli import main
assert main(["compare", {str(log_losses(tmp_path, [2, 1], [3, 2]))!r}]) == 0
assert not {{"pandas", "pyarrow", "scipy", "matplotlib"}} & set(sys.modules)
from tb_losscurves import diff, leaderboard
import tb_losscurves.figures.sweep
leaderboard({str(tmp_path)!r})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
