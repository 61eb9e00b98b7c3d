import math

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import LossLogger, load_run
from tb_losscurves.analysis.samples import NotRecorded
from tests.history.helpers import classified, log_epochs, random_epochs


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return log_epochs(
        tmp_path_factory.mktemp("run"), random_epochs(200), flush_every=4, class_names=list("abcd")
    )


def losses_only(*epochs):
    return [{"losses": np.array(losses, np.float32), "ids": range(len(losses))} for losses in epochs]


def test_samples_returns_what_was_logged(run):
    logged = random_epochs(200)[4]
    rows = run.samples("train", 4).set_index("id").loc[logged["ids"]]
    assert list(run.samples("train"))[:5] == ["id", "epoch", "loss", "target", "prediction"]
    assert len(run.samples("train")) == 6 * 200
    np.testing.assert_array_equal(rows["loss"], logged["losses"])
    np.testing.assert_array_equal(rows["prediction"], logged["outputs"].argmax(1))


@pytest.mark.parametrize(("epoch", "k"), [(None, 20), (0, 3), (2, 1000), (5, 0)])
def test_hardest_is_the_top_of_an_epoch(run, epoch, k):
    expected = run.samples("train", 5 if epoch is None else epoch).nlargest(k, "loss")
    hardest = run.hardest("train", k, epoch)
    assert hardest["id"].tolist() == expected["id"].tolist()
    assert hardest["target_name"].tolist() == ["abcd"[target] for target in expected["target"]]


def test_non_finite_losses_are_hardest_and_left_out_of_shares_and_quantiles(tmp_path):
    with pytest.warns(UserWarning):
        run = log_epochs(tmp_path, losses_only([1, np.nan, 3, np.inf, 1], [np.nan] * 5))
    assert run.hardest("train", epoch=0)["id"].tolist() == [1, 3, 2, 0, 4]
    assert run.loss_share("train", [0.3], epoch=0) == {0.3: 0.6}
    assert math.isnan(run.loss_share("train")[0.01])
    np.testing.assert_array_equal(run.loss_quantiles("train", [0.5, 1]), [[1, 3], [np.nan, np.nan]])


def test_loss_share(tmp_path):
    run = log_epochs(tmp_path, losses_only([1] * 99 + [101], [-1, 5]))
    assert run.loss_share("train", epoch=0) == {0.01: 0.505, 0.05: 0.525}
    assert run.loss_share("train", [0.07], epoch=0) == {0.07: 0.535}
    assert math.isnan(run.loss_share("train", epoch=1)[0.05])


def test_loss_share_counts_weights(tmp_path):
    run = log_epochs(tmp_path, [{"losses": np.array([9.0, 2.0]), "weights": np.array([9.0, 1.0])}])
    assert run.loss_share("train", [0.5]) == {0.5: pytest.approx(9 / 11)}


def test_quantiles_by_class_and_pairs_match_pandas(run):
    rows = run.samples("train")
    expected = rows.groupby("epoch")["loss"].quantile([0.25, 0.5, 0.75, 0.95, 0.99]).unstack()
    np.testing.assert_allclose(run.loss_quantiles("train"), expected, rtol=1e-6)

    rows = rows[rows["epoch"] == 1].assign(error=lambda rows: rows["target"] != rows["prediction"])
    expected = rows.groupby("target")[["loss", "error"]].mean()
    np.testing.assert_allclose(run.by_class("train", 1)[["loss", "error"]], expected, rtol=1e-6)

    counts = rows[rows["error"]].value_counts(["target", "prediction"])
    pairs = run.confused_pairs("train", 5, 1)
    assert pairs["count"].tolist() == counts.head(5).tolist()
    for pair in pairs.itertuples():
        assert counts[pair.target, pair.prediction] == round(
            pair.share * (rows["target"] == pair.target).sum()
        )


def test_a_perfect_epoch_has_no_confused_pairs(tmp_path):
    run = log_epochs(tmp_path, [classified(np.eye(3), range(3), None)], class_names=["a", "b", "c"])
    assert run.confused_pairs("train").empty


def test_history_of_a_few_ids(run):
    rows = run.samples("train")
    expected = rows[rows["id"].isin([7, 199])].reset_index(drop=True)
    for ids in ([199, 7, 10**30], np.array([7, 199]), torch.tensor([7, 199]), pd.Series([7, 199])):
        pd.testing.assert_frame_equal(run.history("train", ids), expected)
    assert run.history("train", 7)["epoch"].tolist() == list(range(6))
    assert run.history("train", "7").empty


def test_hardest_carries_previews(tmp_path):
    data = TensorDataset(torch.rand(30, 1, 8, 8), torch.arange(30.0))
    with LossLogger(tmp_path, figure_every=0) as log:
        for phase, preview in [("pictures", True), ("texts", lambda sample: f"number {sample[1]:.0f}")]:
            for _, losses in log.track(DataLoader(data, 7, shuffle=True), phase, preview=preview):
                log.add_batch(phase, losses)
    run = load_run(tmp_path)
    assert run.hardest("texts", 2)["text"].tolist() == ["number 29", "number 28"]
    assert run.hardest("pictures", 1)["image"][0].startswith(b"\x89PNG")
    assert list(run.previews("texts", [3, 1000])) == [3]
    assert run.store.attachments("texts").preview_ids() == set(range(30))


@pytest.mark.parametrize(
    ("batch", "options", "question", "advice"),
    [
        ({"losses": np.ones(3)}, {}, "dynamics", r"log\.track.*ids="),
        ({"losses": np.ones(3)}, {}, "suspects", r"log\.track.*ids="),
        ({"losses": np.ones(3)}, {}, "by_class", "outputs and targets"),
        ({"losses": 1.0, "targets": np.ones(3), "ids": range(3)}, {}, "hardest", 'reduction="none"'),
        ({"losses": 1.0, "targets": np.ones(3), "ids": range(3)}, {}, "dynamics", 'reduction="none"'),
        ({"losses": np.ones(3), "ids": range(3)}, {}, "estimate_wrong_labels", "cannot be counted"),
        ({"losses": np.ones(3)}, {"store_samples": False}, "samples", "store_samples"),
    ],
)
def test_refusals_say_what_to_log(tmp_path, batch, options, question, advice):
    with pytest.raises(NotRecorded, match=advice):
        getattr(log_epochs(tmp_path, [batch], **options), question)("train")


def test_bad_arguments_are_named(run):
    with pytest.raises(NotRecorded, match=r"no phase 'tset'.*\['train'\]"):
        run.hardest("tset")
    with pytest.raises(NotRecorded, match=r"epoch 6.*from 0 to 5"):
        run.samples("train", 6)
    with pytest.raises(ValueError, match="cannot be -1"):
        run.hardest("train", -1)
    with pytest.raises(ValueError, match=r"0\.05 for 5%"):
        run.loss_share("train", [5])
    with pytest.raises(TypeError, match="integers or strings"):
        run.history("train", [1.5])
