"""Runs each page's Python blocks in order, beside a small training script and two finished runs."""

import re

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import LossLogger, load_runs
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def training_script(lr=0.1):
    """The names that the docs take for the reader's own."""
    torch.manual_seed(0)
    labels = torch.randint(3, (120,))
    images = torch.eye(3, 16)[labels].view(-1, 1, 4, 4) + 0.5 * torch.randn(120, 1, 4, 4)
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    return {
        "torch": torch,
        "model": model,
        "criterion": nn.CrossEntropyLoss(),
        "optimizer": torch.optim.SGD(model.parameters(), lr=lr),
        "train_loader": DataLoader(TensorDataset(images[:80], labels[:80]), 16, shuffle=True),
        "val_loader": DataLoader(TensorDataset(images[80:], labels[80:]), 16),
        "epochs": 2,
    }


def finished_run(folder, lr):
    script = training_script(lr)
    with LossLogger(folder, hparams={"lr": lr, "seed": 0}, figure_every=0) as log:
        criterion = log.watch(script["criterion"])
        for _ in range(5):
            for phase in ("train", "val"):
                for x, y in log.track(script[f"{phase}_loader"], phase):
                    script["optimizer"].zero_grad()
                    criterion(script["model"](x), y).backward()
                    if phase == "train":
                        script["optimizer"].step()
            log.end_epoch()


def frameworks(folder):
    from examples.lightning_classifier import Classifier
    from tests.hooks.test_frameworks import tiny

    model, data = tiny("classifier")
    points = DataLoader(TensorDataset(torch.randn(8, 2), torch.randint(2, (8,))), 4)
    return {"module": Classifier(0.1), "loader": points, "bert": model, "train_set": data, "eval_set": data}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finished_run("runs/baseline", 0.1), finished_run("runs/tuned", 0.5)
    names = training_script() | (frameworks(tmp_path) if page.name == "tasks.md" else {})
    for block in blocks(page):
        before = set(tmp_path.rglob("*tfevents*"))
        exec(compile(block, page.name, "exec"), names)
        if "LossLogger(" in block or "trainer.fit" in block or "trainer.train" in block:
            assert set(tmp_path.rglob("*tfevents*")) > before
    assert all(len(run.curves) for run in load_runs("runs").values())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
