import gzip
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from examples import fashion_mnist
from tb_losscurves import load_run
from tests.helpers import run_python

REAL_DATA = Path("/usr/share/datasets/fashion-mnist")


def write_idx_files(folder, packed):
    """Ten patterns under noise, in the files and format of the real data."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(128, size=(10, 28, 28))
    folder.mkdir(parents=True)
    for split, count in [("train", 2000), ("t10k", 300)]:
        labels = rng.integers(10, size=count)
        images = patterns[labels] + rng.integers(128, size=(count, 28, 28))
        for name, values in [(f"{split}-images-idx3-ubyte", images), (f"{split}-labels-idx1-ubyte", labels)]:
            header = np.array([0x800 + values.ndim, *values.shape], ">i4").tobytes()
            content = header + values.astype(np.uint8).tobytes()
            (folder / (name + ".gz" * packed)).write_bytes(gzip.compress(content, 1) if packed else content)


def test_it_logs_a_training_keeps_the_best_model_and_finds_flipped_labels(tmp_path):
    write_idx_files(tmp_path / "idx", packed=True)
    command = [sys.executable, fashion_mnist.__file__, "--data", "idx", "--epochs", "4", "--flip", "0.1"]
    printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert int(re.search(r"first 200 suspects hold (\d+)", printed)[1]) > 190

    folder = tmp_path / "runs" / "fashion_mnist"
    run = load_run(folder)
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    model.load_state_dict(torch.load(folder / "best.pt", weights_only=True))
    images, labels = fashion_mnist.read_split(tmp_path / "idx", "t10k")
    assert nn.functional.cross_entropy(model(images), labels).item() == pytest.approx(run.best().value, 1e-5)
    assert run.hardest("train")["image"].notna().all()
    assert (folder / "data_map.png").exists()


def test_it_reads_torchvisions_copy(tmp_path, monkeypatch):
    # With the files in place, torchvision downloads nothing.
    write_idx_files(tmp_path / "data" / "FashionMNIST" / "raw", packed=False)
    monkeypatch.chdir(tmp_path)
    images, labels = fashion_mnist.read_split(fashion_mnist.download(), "train", 50)
    assert (images.shape, labels.shape) == ((50, 1, 28, 28), (50,))
    with pytest.raises(SystemExit, match="holds neither"):
        fashion_mnist.read_split(tmp_path, "train")


@pytest.mark.parametrize("noise", fashion_mnist.NOISES)
def test_exactly_the_asked_fraction_is_flipped(noise):
    labels = torch.arange(1000) % 10
    assert (fashion_mnist.flip_labels(labels, 0.3, noise) != labels).sum() == 300
    with pytest.raises(SystemExit, match="can be from 0"):
        fashion_mnist.flip_labels(labels, 1.1, noise)


@pytest.mark.skipif(not REAL_DATA.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_a_half_trained_models_own_mistakes_are_not_counted_as_wrong_labels(tmp_path):
    options = ["--data", REAL_DATA, "--limit", "3000", "--epochs", "3", "--flip", "0.1"]
    run_python(fashion_mnist.__file__, *options, cwd=tmp_path)
    assert 150 < load_run(tmp_path / "runs" / "fashion_mnist").estimate_wrong_labels() < 600
