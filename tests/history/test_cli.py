import csv
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tb_losscurves.cli import main
from tests.history.helpers import log_epochs, random_epochs


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    epochs = random_epochs(name=lambda each: f"=cmd({each})\x1b[2J")
    return log_epochs(tmp_path_factory.mktemp("run"), epochs, class_names=["@a", "$b$", "c", "d"])


@pytest.fixture
def samples(capsys):
    def call(run, *arguments, status=0):
        assert main(["samples", run.folder.path, *map(str, arguments)]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return call


def test_overview(run, samples):
    text = samples(run)
    for title in ("Hardest samples", "Classes", "Most confused", "Likeliest wrong", "worst 5% carry"):
        assert title in text
    assert f"An estimated {run.estimate_wrong_labels()} of 40" in text
    assert "\x1b" not in text


@pytest.mark.parametrize("table", ["hardest", "classes", "confused", "suspects", "dynamics", "quantiles"])
def test_each_table_in_each_form(run, samples, tmp_path, table):
    rows = json.loads(samples(run, "--show", table, "--top", 3, "--json"))[table]
    assert len(rows) == 3
    assert len(samples(run, "--show", table, "--top", 3).splitlines()) >= 5
    samples(run, "--show", table, "-o", tmp_path / "out.csv")
    samples(run, "--show", table, "-o", tmp_path / "out.parquet")
    from_csv, from_parquet = pd.read_csv(tmp_path / "out.csv"), pd.read_parquet(tmp_path / "out.parquet")
    assert list(from_csv) == list(from_parquet) == list(rows[0])
    assert len(from_csv) == len(from_parquet) > 3


def test_csv_holds_every_sample_and_no_formula(run, samples, tmp_path):
    samples(run, "--show", "suspects", "--csv", tmp_path / "out.csv")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["id"] for row in rows] == [f"'{each}" for each in run.suspects()["id"]]
    assert "'@a" in {row["target_name"] for row in rows}


def test_epochs_and_histories(tmp_path, samples):
    run = log_epochs(tmp_path, random_epochs())
    assert json.loads(samples(run, "--epoch", "best", "--json"))["epoch"] == run.best(phase="train").epoch
    history = json.loads(samples(run, "--id", 3, "--json"))["history"]
    assert [row["loss"] for row in history] == run.history("train", 3)["loss"].tolist()
    assert "no sample with the id '99'" in samples(run, "--id", 3, "--id", 99, status=2)
    assert "from 0 to 5" in samples(run, "--epoch", 9, status=2)
    assert "does not apply" in samples(run, "--show", "suspects", "--epoch", 1, status=2)


def test_a_run_without_ids_still_has_an_overview(tmp_path, samples):
    run = log_epochs(tmp_path, [{"losses": np.arange(5.0)}])
    text = samples(run)
    assert "Hardest samples" in text
    assert "log.track" in text
    assert "log.track" in samples(run, "--show", "dynamics", status=2)


def test_several_outputs(tmp_path, samples):
    outputs, targets = np.random.default_rng(0).normal(size=(2, 30, 3))
    batch = {"losses": (outputs - targets) ** 2, "outputs": outputs, "targets": targets, "ids": range(30)}
    run = log_epochs(tmp_path / "run", [batch], task="regression")
    assert len(json.loads(samples(run, "--json"))["suspects"][0]["suggested"]) == 3
    samples(run, "--show", "suspects", "-o", tmp_path / "out.csv")
    first = pd.read_csv(tmp_path / "out.csv").iloc[0]
    assert json.loads(first["target"]) == targets[first["id"]].tolist()


def test_data_map(run, samples, tmp_path):
    samples(run, "--data-map", tmp_path / "map.png")
    assert Image.open(tmp_path / "map.png").width > 1000
