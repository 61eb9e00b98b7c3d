"""No value among the hyperparameters stops a logger."""

import dataclasses

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from tb_losscurves import load_run
from tests.helpers import bytes_under


@pytest.fixture
def stored(make_log):
    def store(hparams):
        with make_log(hparams=hparams) as log:
            log.add_batch("val", [1.0])
        return load_run(log.log_dir).hparams

    return store


class Unprintable:
    def __str__(self):
        raise RuntimeError


@dataclasses.dataclass
class Unfinished:
    depth: int = 3
    width: int = dataclasses.field(init=False)


def test_awkward_values(stored):
    ring, loop = [1], {"depth": 2}
    ring.append(ring)
    loop["again"] = loop
    given = {
        "ring": ring,
        "loop": loop,
        "meta": torch.empty(2, 3, device="meta"),
        "sparse": torch.eye(2).to_sparse(),
        "weights": np.zeros((2000, 2000)),
        "files": ["a"] * 5000,
        "steps": range(10**15),
        "huge": 10**5000,
        "object": Unprintable(),
        "net": Unfinished(),
        "path": "a\udcff",
        "a.b": 1,
        "a": {"b": 2},
    }
    assert stored(given) == {
        "ring": '[1, "..."]',
        "loop.depth": 2,
        "loop.again": "...",
        "meta": "Tensor of shape [2, 3]",
        "sparse": "<unreadable: RuntimeError>",
        "weights": "ndarray of shape [2000, 2000]",
        "files": "list of 5000 items",
        "steps": f"range(0, {10**15})",
        "huge": "<unreadable: OverflowError>",
        "object": "<unreadable: RuntimeError>",
        "net.depth": 3,
        "net.width": "<unreadable: AttributeError>",
        "path": "a\\udcff",
        "a.b": 1,
        "a.b'": 2,
    }


def test_a_tree_that_doubles_at_every_level_is_cut_short(stored):
    tree = 1
    for _ in range(5000):
        tree = dict.fromkeys("abcdefgh", tree)
    settings = stored({"lr": 0.1, "tree": tree})
    assert (settings["lr"], len(settings)) == (0.1, 10_000)


def test_omegaconf_follows_references_and_calls_no_resolver(stored, monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVATE", "hunter2")
    config = OmegaConf.create(
        {
            "lr": 0.1,
            "home": "${oc.env:PRIVATE}",
            "db": {"password": "hunter2"},
            "sizes": {"width": "${lr}"},
            "train": {
                "rate": "${lr}",
                "name": "run-${.rate}:${lr}",
                "net": "${sizes}",
                "folder": "${home}/data",
                "list": ["${oc.env:PRIVATE}", "${lr}"],
                "unset": "${oc.env:NO_SUCH_VARIABLE}",
                "word": "${db.password}",
                "checkpoint": "???",
                "broken": "${nowhere}",
                "circle": "${.circle}",
            },
        }
    )
    expected = {
        "rate": 0.1,
        "name": "run-0.1:0.1",
        "net.width": 0.1,
        "folder": "${oc.env:PRIVATE}/data",
        "list": '["${oc.env:PRIVATE}", 0.1]',
        "unset": "${oc.env:NO_SUCH_VARIABLE}",
        "word": "***",
        "checkpoint": "???",
        "broken": "${nowhere}",
        "circle": "${.circle}",
    }
    assert stored(config.train) == expected
    with pytest.warns(UserWarning, match="already holds"):
        assert stored({"cfg": config})["cfg.train.folder"] == expected["folder"]
    assert b"hunter2" not in bytes_under(tmp_path) and config.home == "hunter2"
