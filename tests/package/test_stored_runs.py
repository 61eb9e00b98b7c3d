import shutil
from pathlib import Path

from pytest import approx
from torch.nn import functional

from tb_losscurves import LossLogger, load_run
from tests.package.write_fixture import TARGETS, logits

FORMAT_1 = Path(__file__).with_name("stored") / "format-1"


def test_format_1_opens_whole():
    run = load_run(FORMAT_1)
    assert (run.hparams, run.class_names) == ({"lr": 0.1, "net.name": "tiny"}, ["a", "b", "c"])
    curves = run.curves.groupby(["metric", "phase"]).value.apply(list).to_dict()
    losses = [functional.cross_entropy(logits(epoch), TARGETS, reduction="none") for epoch in range(3)]
    assert curves == {
        ("loss", "train"): approx([epoch.mean().item() for epoch in losses]),
        ("loss", "val"): approx([1.25, 1.125, 13 / 12]),
        ("loss", "tokens"): [2, 2, 2],
        ("top1_error", "train"): [0.25] * 3,
        ("top1_error", "tokens"): approx([1 / 3] * 3),
        ("mAP", "val"): [0, 0.25, 0.5],
    }
    train = run.samples("train")
    assert train.loss.tolist() == approx([loss for epoch in losses for loss in epoch.tolist()])
    assert (train.id.tolist(), train.prediction.tolist()) == ([0, 1, 2, 3] * 3, [0, 1, 2, 0] * 3)
    assert run.hardest("train", 1).text.tolist() == ["sample 3"]
    assert [list(row) for row in run.samples("val", 2).set_index("id").prediction[["a", "b"]]] == [
        [1, 2],
        [3, 4],
    ]
    assert run.samples("tokens", 0).loss.tolist() == [2, 2]


def test_format_1_can_be_resumed(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "run")
    with LossLogger(tmp_path / "run", resume=True) as log:
        log.add_batch("val", [1.1], ids=["a"])
        summary = log.end_epoch()
    assert (summary.epoch, summary.is_best) == (3, False)
    assert load_run(tmp_path / "run").store.stored_epochs("val") == [0, 1, 2, 3]
