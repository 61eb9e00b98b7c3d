import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from examples.market1501 import train as train_module
from examples.market1501.__main__ import main
from tb_losscurves import diff, load_run
from tests.market1501.helpers import write_market


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_market(tmp_path_factory.mktemp("data"))


def command(data, log_dir, *more):
    usual = ["--preset", "cpu", "--weights", "random", "--batch-size", "8", "--epochs", "2"]
    return ["--data", str(data), "--log-dir", str(log_dir), *usual, *more]


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    log_dir = tmp_path_factory.mktemp("runs") / "plain"
    main(command(data, log_dir))
    return log_dir


@pytest.fixture(scope="module")
def previewed(data, tmp_path_factory):
    log_dir = tmp_path_factory.mktemp("runs") / "previewed"
    main(command(data, log_dir, "--preview", "--train-all", "--seed", "1", "--evaluate-every", "1"))
    return log_dir


def events(log_dir):
    return EventAccumulator(str(log_dir)).Reload()


def last(log_dir, tag):
    return events(log_dir).Scalars(tag)[-1].value


def counts(log_dir, phase):
    return load_run(log_dir).samples(phase).groupby("epoch").size().to_dict()


def weights(log_dir):
    return torch.load(log_dir / "last.pt", weights_only=True)["model"]


def test_a_training_logs_curves_figures_and_checkpoints(trained):
    tags = events(trained).Tags()
    phases = ("train", "val", "query")
    assert {f"predictions/{phase}" for phase in phases} | {"cmc/query", "matches/query"} == set(
        tags["images"]
    )
    assert {f"sample_loss/{phase}" for phase in phases} == set(tags["histograms"])
    assert {f"rank{k}/query" for k in (1, 5, 10)} | {"mAP_stepwise/query"} < set(tags["scalars"])
    assert [counts(trained, phase) for phase in phases] == [{0: 32, 1: 32}, {0: 6, 1: 6}, {1: 8}]
    first, second = (point.value for point in events(trained).Scalars("loss/train"))
    assert second < first
    assert Image.open(trained / "train.jpg").format == "JPEG"
    assert torch.load(trained / "best.pt", weights_only=True)["epoch"] == load_run(trained).best().epoch


def test_query_samples_add_up_to_the_retrieval_scores(previewed):
    samples = load_run(previewed).samples("query", epoch=0)
    first = {tag: events(previewed).Scalars(f"{tag}/query")[0].value for tag in ("mAP", "rank1")}
    assert 0 < first["mAP"] < 1
    assert 1 - samples["loss"].mean() == pytest.approx(first["mAP"])
    assert (samples["target"] == samples["prediction"]).mean() == first["rank1"]
    names = load_run(previewed).class_names
    assert [names[target] for target in samples["target"][::2]] == ["0001", "0003", "0004", "1488"]


def test_two_models_can_be_compared_on_their_queries(trained, previewed):
    change = diff(load_run(trained), load_run(previewed), phase="query", epoch=1)
    assert change.loss_delta == pytest.approx(
        last(trained, "mAP/query") - last(previewed, "mAP/query"), abs=1e-6
    )
    assert len(load_run(trained).hardest("query", k=3)) == 3


def test_pictures_of_people_are_stored_only_on_request(trained, previewed):
    def colours_in_matches(log_dir):
        picture = Image.open(BytesIO(events(log_dir).Images("matches/query")[-1].encoded_image_string))
        return len(set(map(tuple, np.asarray(picture).reshape(-1, 3)[::7].tolist())))

    assert not (trained / "previews").exists()
    assert {path.name for path in (previewed / "previews").iterdir()} == {"phase=train", "phase=query"}
    assert colours_in_matches(trained) < 2000 < colours_in_matches(previewed)


def test_the_whole_loss_is_logged_with_its_terms_and_steps(trained):
    run = load_run(trained)
    total, *terms = (
        run.curve(f"step_{name}", "train") for name in ("loss", "loss.cross_entropy", "loss.triplet")
    )
    expected = terms[0].values + run.hparams["triplet_weight"] * terms[1].values
    assert total.values == pytest.approx(expected, rel=1e-5) and terms[1].values.min() > 0
    assert total.steps.tolist() == run.curve("lr", "train").steps.tolist() == list(range(1, 9))


def test_a_resumed_training_repeats_an_unbroken_one(data, trained, tmp_path, monkeypatch, capsys):
    save = train_module.save_checkpoint

    def interrupt_the_second_epoch(path, trainer, epoch):
        if epoch == 1:
            raise KeyboardInterrupt
        save(path, trainer, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train_module, "save_checkpoint", interrupt_the_second_epoch)
        main(command(data, tmp_path))
    with pytest.raises(SystemExit, match="seed was 0 and is now 5"):
        main(command(data, tmp_path, "--resume", "--seed", "5"))
    main(command(data, tmp_path, "--resume"))

    torch.testing.assert_close(weights(tmp_path), weights(trained), rtol=0, atol=0)
    resumed, unbroken = load_run(tmp_path), load_run(trained)
    assert resumed.samples("train").equals(unbroken.samples("train"))
    assert resumed.hparams == unbroken.hparams
    assert torch.load(tmp_path / "best.pt", weights_only=True)["epoch"] == unbroken.best().epoch
    main(command(data, tmp_path, "--resume"))
    assert "has finished" in capsys.readouterr().out


def test_a_trial_averages_what_it_saw_and_keeps_its_scores_apart(data, tmp_path):
    main(command(data, tmp_path, "--max-batches", "1", "--batch-size", "4", "--epochs", "1"))
    assert [counts(tmp_path, phase) for phase in ("train", "val", "trial_query")] == [{0: 4}] * 3
    assert last(tmp_path, "loss/train") == pytest.approx(np.log(6), abs=0.01)  # an untrained guess among six
    assert not [tag for tag in events(tmp_path).Tags()["scalars"] if tag.endswith("/query")]


def test_a_checkpoint_scores_as_it_did_in_training(data, trained, capsys):
    main(["--data", str(data), "--evaluate", str(trained / "last.pt")])
    assert f"mAP {last(trained, 'mAP/query'):.2%}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--resume"], r"Can't read .*last\.pt"),
        (["--batch-size", "64"], "36 images don't fill a batch of 64"),
        (["--weights", "missing.pth"], r"missing\.pth"),
    ],
)
def test_a_refused_training_leaves_no_run(data, tmp_path, more, message):
    with pytest.raises(SystemExit, match=message):
        main(command(data, tmp_path / "run", *more))
    assert not (tmp_path / "run").exists()


def test_without_data_it_says_where_to_get_it(capsys):
    with pytest.raises(SystemExit):
        main([])
    assert "project_reid.html" in capsys.readouterr().err


def test_two_processes_write_one_run_that_scores_the_saved_model(data, tmp_path, capsys):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "--", "examples.market1501"]
    log_dir = tmp_path / "run"
    arguments = command(data, log_dir, "--batch-size", "5", "--epochs", "1")
    subprocess.run([*torchrun, *arguments], check=True, timeout=300, cwd=Path(__file__).parents[2])
    assert list(tmp_path.iterdir()) == [log_dir]
    assert [counts(log_dir, phase) for phase in ("train", "val", "query")] == [{0: 30}, {0: 6}, {0: 8}]
    main(["--data", str(data), "--evaluate", str(log_dir / "last.pt")])
    assert f"mAP {1 - last(log_dir, 'loss/query'):.2%}" in capsys.readouterr().out
