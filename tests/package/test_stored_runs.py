import json
import shutil
from pathlib import Path

import pytest
from pyarrow import parquet
from pytest import approx
from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
from tensorboard.compat.proto.event_pb2 import Event
from torch.nn import functional

from tb_losscurves import LossLogger, load_run
from tb_losscurves.format.framing import frame
from tb_losscurves.format.tags import JOURNAL
from tests.package.write_fixture import TARGETS, logits

FORMAT_1 = Path(__file__).with_name("stored") / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")
EVERY_FORMAT = pytest.mark.parametrize("stored", [FORMAT_1, FORMAT_2 / "epochs"], ids=["1", "2"])


@EVERY_FORMAT
def test_a_stored_run_opens_whole(stored):
    run = load_run(stored)
    assert (run.hparams, run.class_names) == ({"lr": 0.1, "net.name": "tiny"}, ["a", "b", "c"])
    curves = (
        run.curves.query("metric != 'step_loss'").groupby(["metric", "phase"]).value.apply(list).to_dict()
    )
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


def test_format_2s_steps_open_whole():
    run, losses = load_run(FORMAT_2 / "steps"), functional.cross_entropy(logits(0), TARGETS, reduction="none")
    assert run.curve("step_loss", "train").values.tolist() == approx(
        2 * (losses.view(2, 2).mean(1) + 1).tolist()
    )
    assert run.curve("loss.other", "train").values.tolist() == approx([1, 1])
    assert run.curve("grad_norm", "train").values.tolist() == approx([2] * 4)
    assert [run.curve(metric, "val").values.tolist() for metric in ("step_loss", "loss")] == [
        [1, 2, 3, 4],
        [2, 4],
    ]
    assert run.best() == (1, 3, 1, "macro_f1", "val")
    train = run.samples("train")
    assert (train.step.tolist(), train.epoch.tolist()) == ([1, 1, 2, 2, 3, 3, 4, 4], [0] * 4 + [1] * 4)
    assert train["loss.cross_entropy"].tolist() == approx(2 * losses.tolist())


def test_keys_kinds_and_columns_of_a_later_version_are_passed_over(tmp_path):
    shutil.copytree(FORMAT_2 / "steps", tmp_path / "run")
    (file,) = tmp_path.glob("run/*tfevents*")
    events = list(map(Event.FromString, RawEventFileLoader(str(file)).Load()))
    for text in (
        value.tensor.string_val for event in events for value in event.summary.value if value.tag == JOURNAL
    ):
        entry = json.loads(text[0])
        records = [record | {"new": [1]} for record in entry["records"]]
        text[0] = json.dumps(entry | {"new": 1, "records": [{"kind": "new", "step": "x"}, *records]}).encode()
    file.write_bytes(b"".join(frame(event.SerializeToString()) for event in events))
    for path in tmp_path.rglob("*.parquet"):
        table = parquet.ParquetFile(path).read()
        parquet.write_table(table.append_column("new", [["x"] * len(table)]), path)
    later, stored = load_run(tmp_path / "run"), load_run(FORMAT_2 / "steps")
    assert later.curves.equals(stored.curves) and later.samples("train").equals(stored.samples("train"))


@EVERY_FORMAT
def test_a_stored_run_can_be_resumed(tmp_path, stored):
    shutil.copytree(stored, tmp_path / "run")
    with LossLogger(tmp_path / "run", resume=True) as log:
        log.add_batch("val", [1.1], ids=["a"])
        summary = log.end_epoch()
    assert (summary.epoch, summary.is_best) == (3, False)
    assert load_run(tmp_path / "run").store.stored_epochs("val") == [0, 1, 2, 3]
    assert json.loads((tmp_path / "run/losscurves.json").read_text())["format"] == 2
