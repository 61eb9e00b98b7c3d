import multiprocessing
import pickle

import pytest
import torch

from tb_losscurves import LossLogger, load_run
from tests.helpers import classified

LOSSES, LOGITS, TARGETS = classified(6)
IDS = {"ids": range(6)}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((LOSSES[:5], LOGITS, TARGETS), IDS, "losses has 5, outputs has 6"),
        ((LOSSES, LOGITS, TARGETS), {"ids": range(4)}, "ids has 4"),
        ((LOSSES.mean(),), {}, "nothing shows the batch size"),
        ((torch.ones(6, 6), torch.ones(6, 1), torch.ones(6)), IDS, "broadcast.*squeeze"),
        ((LOSSES, LOGITS, TARGETS), {}, "has no ids, but earlier.*integer ids"),
        ((LOSSES, LOGITS, TARGETS), {"ids": list("abcdef")}, "string ids, but earlier"),
        ((LOSSES, LOGITS, TARGETS), {"ids": [0, "a", 2, 3, 4, 5]}, "all strings"),
        ((LOSSES, LOGITS, TARGETS), {"ids": torch.rand(6)}, "not floats"),
        ((LOSSES,), IDS, "no predictions, but earlier"),
        ((LOSSES, (LOGITS, LOGITS), TARGETS), IDS, "outputs must be one tensor"),
        ((LOSSES, {"logits": LOGITS}, TARGETS), IDS, "outputs must be one tensor"),
        ((LOSSES, LOGITS, torch.ones(6, 3, dtype=torch.long)), IDS, "cannot be compared"),
        ((torch.ones(6, 4),), {"weights": torch.ones(6, 3)}, "do not fit"),
        ((None,), {}, "losses is None"),
    ],
)
def test_a_refused_batch_leaves_the_epoch_intact(log, arguments, options, message):
    log.add_batch("train", LOSSES, LOGITS, TARGETS, **IDS)
    with pytest.raises((ValueError, TypeError), match=message):
        log.add_batch("train", *arguments, **options)
    log.add_batch("train", LOSSES, LOGITS, TARGETS, **IDS)
    result = log.end_epoch()["train"]
    assert (result.count, result.loss) == (12, pytest.approx(LOSSES.mean().item()))


def test_an_empty_epoch_is_an_error_that_does_not_count(log):
    log.add_batch("train", torch.empty(0), torch.empty(0, 4), torch.empty(0).long())
    with pytest.raises(ValueError, match="no batches"):
        log.end_epoch()
    log.add_batch("train", [1])
    assert log.end_epoch().epoch == 0


def test_impossible_targets_are_reported_at_the_end_and_the_loss_is_kept(log):
    log.add_batch("train", LOSSES, LOGITS, TARGETS + 4)
    with pytest.raises(ValueError, match="6 'train' samples have a target outside 0 to 3"):
        log.end_epoch()
    log.close()
    assert load_run(log.log_dir).curves.metric.tolist() == ["loss", "step_loss"]


def test_square_dense_outputs_ask_which_dimension_holds_the_classes(make_log):
    targets = torch.tensor([[1, 2, 0]])
    logits = torch.eye(3)[targets]
    with pytest.raises(ValueError, match="class_dim"):
        make_log().add_batch("train", torch.ones(1, 3), logits, targets)
    log = make_log("told", class_dim=-1)
    log.add_batch("train", torch.ones(1, 3), logits, targets)
    assert log.end_epoch()["train"].top1_error == 0


@pytest.mark.parametrize(
    "options",
    [{"task": "classify"}, {"figure_every": -1}, {"store_samples": 2}, {"hparams": 3}, {"class_names": "ab"}],
)
def test_a_bad_option_makes_no_folder(tmp_path, options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        LossLogger(tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_limits_on_phases_and_classes(log):
    with pytest.raises(ValueError, match="the limit is 16,777,216"):
        log.add_batch("train", [1], torch.empty(1, 1).expand(1, 2**33), [0])
    with pytest.raises(ValueError, match="1000 phases"):
        for step in range(1001):
            log.add_batch(f"step {step}", [1])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("use", [lambda log: log.add_batch("train", [9]), lambda log: log.add_scalar("x", 9)])
def test_a_forked_worker_is_refused(log, use):
    log.add_batch("train", [1])
    loader = torch.utils.data.DataLoader(
        [0], num_workers=1, collate_fn=lambda _: use(log), multiprocessing_context="fork"
    )
    with pytest.raises(RuntimeError, match="forked worker"):
        list(loader)
    assert log.end_epoch()["train"].loss == 1


def test_a_logger_says_that_it_cannot_be_pickled(log):
    with pytest.raises(TypeError, match="each process"):
        pickle.dumps(log)
