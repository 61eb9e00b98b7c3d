import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from tb_losscurves import add_previews, load_runs
from tb_losscurves.cli import main
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import bytes_under
from tests.loops.helpers import closed

NUMBERED = TensorDataset(torch.arange(40.0), torch.arange(40.0))
NAMES = [f"n{number}" for number in range(40)]


@pytest.fixture
def pictures(tmp_path):
    """Each picture's brightness is its index."""
    for number in range(60):
        folder = tmp_path / "data" / ["cat", "dog", "犬"][number // 20]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (number,) * 3).save(folder / f"photo {number:02d}.png")
    return ImageFolder(tmp_path / "data", ToTensor())


def classify(log, dataset, phase="train", epochs=2, **options):
    log.watch()
    for _ in range(epochs):
        for x, y in log.track(DataLoader(dataset, 8, shuffle=True), phase, **options):
            nn.functional.cross_entropy(x[:, :, 0, 0] * torch.tensor([9, -9, 0]), y)
        log.end_epoch()
    return closed(log)


def regress(log, dataset, metadata, epochs=1):
    log.watch()
    for _ in range(epochs):
        for x, y in log.track(DataLoader(dataset, 8, shuffle=True), "train", metadata=metadata):
            nn.functional.mse_loss(2 * x, y)
        log.end_epoch()
    return closed(log)


def test_file_names_and_class_names_come_from_the_data_set(log, pictures, tmp_path):
    run = classify(log, random_split(pictures, [45, 15])[0], metadata=True)
    assert run.class_names == ["cat", "dog", "犬"]
    tables = run.samples("train"), run.hardest("train"), run.suspects(), run.dynamics("train")
    for table in (*tables, run.history("train", tables[0]["id"][:3])):
        assert table["file"].tolist() == [
            f"{run.class_names[i // 20]}/photo {i:02d}.png" for i in table["id"]
        ]
    assert len(list((tmp_path / "run/metadata").rglob("*.parquet"))) == 1
    assert str(tmp_path).encode() not in bytes_under(tmp_path / "run")
    assert main(["samples", log.log_dir, "--show", "suspects", "-o", str(tmp_path / "s.csv")]) == 0
    assert "photo" in pd.read_csv(tmp_path / "s.csv")["file"][0]


def test_no_file_name_is_stored_unless_asked_for(log, pictures, tmp_path):
    assert "file" not in classify(log, pictures).samples("train")
    assert b"photo" not in bytes_under(tmp_path / "run")


def test_file_names_of_joined_data_sets(log, pictures):
    files = classify(log, ConcatDataset([Subset(pictures, [30, 2]), pictures]), metadata=True).samples(
        "train", 0
    )["file"]
    assert files[:3].tolist() == ["dog/photo 30.png", "cat/photo 02.png", "cat/photo 00.png"]


@pytest.mark.parametrize(
    "table",
    [
        {"name": NAMES},
        pd.DataFrame({"name": NAMES}).sample(frac=1, random_state=0),
        pd.DataFrame({"name": pd.Categorical(NAMES)}, range(100, 140)),
        pd.Series(NAMES, name="name"),
        {"name": NAMES[39:19:-1]},
        pd.DataFrame({"name": NAMES})[20:],
        lambda dataset: {"name": NAMES[: len(dataset)]},
    ],
    ids=["dict", "shuffled", "other index", "series", "of the subset", "part", "function"],
)
def test_a_table_as_users_have_it(log, table):
    rows = regress(log, Subset(NUMBERED, range(39, 19, -1)), table).samples("train")
    assert rows["name"].tolist() == NAMES[20:]


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [
        ({"a": range(50)}, "50 rows, and the data set has 40"),
        (True, "lists no files"),
        (["a"], "no column 'a'"),
        (3, "DataFrame"),
    ],
)
def test_metadata_that_does_not_fit_is_named_and_stops_nothing(log, metadata, reason):
    with pytest.warns(LossCurvesWarning, match=reason):
        assert len(regress(log, NUMBERED, metadata).samples("train")) == 40


def test_missing_values_and_names_that_are_taken(log):
    table = {
        "loss": range(40),
        "size": [None, *range(39)],
        "kind": [None, "=a"] * 20,
        "new": [True, False] * 20,
    }
    run = regress(log, NUMBERED, table, epochs=2)
    rows = run.samples("train", 1)
    assert rows["loss"][3] == 9 and rows["metadata.loss"][3] == 3 and rows["size"].isna().sum() == 1
    assert run.by_slice("train", "kind")["kind"].tolist() == ["=a", "(missing)"]
    assert run.by_slice("train", "size")["count"].sum() == 40
    assert not any(name.startswith("metadata") for name in run.store.schema("train").names)


@pytest.mark.parametrize("ids", [None, np.arange(40), NAMES])
def test_a_batchs_columns_are_stored_once_unless_they_vary(log, ids, monkeypatch):
    monkeypatch.setattr("tb_losscurves.capture.recorder.TICK_ROWS", 1)
    monkeypatch.setattr("tb_losscurves.writing.flow.STORE_ROWS", 10)
    for epoch in range(3):
        for rows in (slice(start, start + 10) for start in range(0, 40, 10)):
            noise = torch.arange(40.0)[rows] + epoch * (rows.start >= 20)
            log.add_batch(
                "train",
                noise,
                ids=ids if ids is None else ids[rows],
                metadata={"name": NAMES[rows], "noise": noise},
            )
        log.end_epoch()
    run = closed(log)
    rows = run.samples("train")
    assert (rows["noise"] == rows["loss"]).all() and sorted(rows["name"]) == sorted(3 * NAMES)
    assert ("metadata.name" in run.store.schema("train").names) == (ids is None)


def test_a_batchs_columns_must_fit_it(log):
    with pytest.raises(ValueError, match="3 rows, and the batch has 2"):
        log.add_batch("train", torch.ones(2), metadata={"a": [1, 2, 3]})


def brightness(preview):
    return Image.open(io.BytesIO(preview.image)).getpixel((0, 0))[0]


def test_ids_of_your_own_keep_previews_and_file_names(log, pictures):
    for x, y in log.track(
        DataLoader(Subset(pictures, range(10, 60)), 8, shuffle=True), "val", preview=True, metadata=True
    ):
        numbers = (255 * x[:, 0, 0, 0]).round()
        log.add_batch("val", numbers, x[:, :, 0, 0], y, ids=[f"id{number:.0f}" for number in numbers])
    run = closed(log)
    assert {name: brightness(each) for name, each in run.previews("val").items()} == {
        f"id{i}": i for i in range(10, 60)
    }
    assert run.hardest("val", 1)["file"][0] == "犬/photo 59.png"


def test_previews_can_be_added_afterwards_and_are_shared(make_log, pictures, tmp_path):
    part = Subset(pictures, range(10, 60))
    classify(make_log("runs/a"), part), classify(make_log("runs/b"), part)
    classify(make_log("runs/other"), TensorDataset(torch.rand(60, 3, 4, 4), torch.arange(60) // 20))
    with pytest.raises(ValueError, match="another data set"):
        add_previews(tmp_path / "runs/a", "train", NUMBERED)
    assert add_previews(tmp_path / "runs/a", "train", part, [12, 13]) == 2
    assert add_previews(tmp_path / "runs/a", "train", part) == 48
    runs = load_runs(tmp_path / "runs")
    assert brightness(runs["b"].previews("train", [12])[12]) == 12
    assert "image" in runs["b"].hardest("train") and not runs["other"].previews("train", [12])


def test_previews_cover_the_suspects_and_the_worst_cells(log):
    torch.manual_seed(0)
    truth = torch.randint(6, (6000,))
    labels = torch.where((truth == 0) & (torch.rand(6000) < 0.3), 1, truth)
    logits = 3 * nn.functional.one_hot(truth) + torch.randn(6000, 6) * torch.where(truth < 2, 0.3, 3)[:, None]
    log.watch()
    for _ in range(2):
        for x, y in log.track(
            DataLoader(TensorDataset(logits, labels), 500), "train", preview=lambda sample: "text"
        ):
            nn.functional.cross_entropy(x, y)
        log.end_epoch()
    run = closed(log)
    stored, rows = set(run.previews("train")), run.samples("train", 1)
    assert set(run.suspects()["id"][:200]) <= stored and len(stored) < 1000
    for cell in run.confused_pairs("train").itertuples():
        inside = rows[(rows["target"] == cell.target) & (rows["prediction"] == cell.prediction)]
        assert set(inside.nlargest(16, "loss")["id"]) <= stored
