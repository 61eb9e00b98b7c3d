"""`is_best` names the epoch that the readers call best."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_losscurves import LossLogger, leaderboard, load_run


@pytest.mark.parametrize(
    ("phases", "held_out"),
    [
        ("test", "test"),
        ("testset", "testset"),
        ("test valid", "valid"),
        ("test val_news val_code", "val_news"),
        ("val_news val", "val"),
        ("val_train val_test val_validation", "val_validation"),
        ("train_eval test_clean", "test_clean"),
    ],
)
def test_the_held_out_phase(make_log, phases, held_out):
    saved = []
    for launch in ([3, 1], [2, 4]):
        with make_log(resume=True) as log:
            for loss in launch:
                for phase in ["train", *phases.split()]:
                    log.add_batch(phase, [loss if phase == held_out else 1 / (log.epoch + 1)], ids=[0])
                log.add_scalar("mAP/val", log.epoch, log.epoch)
                summary = log.end_epoch()
                saved += [summary.epoch] * summary.is_best
    run = load_run(log.log_dir)
    assert (saved, run.best().epoch, run.best().phase) == ([0, 1], 1, held_out)
    assert leaderboard(run).best_epoch.item() == 1 and run.samples("val").loss.tolist() == [3, 1, 2, 4]
    assert run.best("mAP", "val").epoch == 3


def test_a_final_test_chooses_nothing(log):
    for loss in (2, 1):
        log.add_batch("train", [loss])
        assert log.end_epoch().is_best
    log.add_batch("test", [0.5])
    assert not log.end_epoch().is_best
    log.close()
    assert load_run(log.log_dir).find() is None


@given(
    st.lists(st.tuples(st.integers(1, 9), st.none() | st.integers(1, 9)), min_size=1, max_size=6), st.data()
)
def test_the_last_saved_epoch_is_the_best_one(tmp_path_factory, epochs, data):
    phase = data.draw(st.sampled_from(["val", "test", "val_a", "dev"]))
    with LossLogger(tmp_path_factory.mktemp("run"), figure_every=0, store_samples=False) as log:
        for epoch, (train, held_out) in enumerate(epochs):
            log.add_batch("train", [train])
            if held_out is not None:
                log.add_batch(phase, [held_out])
            if log.end_epoch().is_best:
                saved = epoch
    run = load_run(log.log_dir)
    assert saved == (run.find() or run.curve("loss", "train")).best().epoch
