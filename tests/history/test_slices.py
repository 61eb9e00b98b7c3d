import json

import numpy as np
import pandas as pd
import pytest
import torch

from benchmarks.planted import comes_first, names_first, slice_problem, spike_trial
from tb_losscurves import diff
from tb_losscurves.analysis.samples import NotRecorded
from tb_losscurves.cli import main
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import classified
from tests.loops.helpers import closed

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"source": RNG.choice(["news", "code", "web"], 600), "length": RNG.lognormal(4, 1, 600)})


def test_a_slice_has_the_loss_and_error_that_its_samples_alone_would(make_log):
    losses, logits, targets = torch.rand(600, 7), torch.randn(600, 5, 7), torch.randint(5, (600, 7))
    targets[torch.arange(7) > torch.randint(7, (600, 1))] = -100
    log = make_log()
    log.add_batch("val", losses, logits, targets, metadata=TABLE)
    for source, rows in TABLE.groupby("source").indices.items():
        log.add_batch(source, losses[rows], logits[rows], targets[rows])
    alone = log.end_epoch()
    table = closed(log).by_slice("val", "source")
    assert list(table) == ["source", "count", "loss", "error"]
    for source, count, loss, error in table.itertuples(index=False):
        assert (count, loss, error) == pytest.approx(
            (alone[source].count, alone[source].loss, alone[source].top1_error)
        )


def test_numbers_are_binned_as_their_labels_say(log):
    log.add_batch("val", TABLE["length"].to_numpy(), metadata=TABLE)
    run = closed(log)
    table = run.by_slice("val", "length", bins=4)
    edges = [-np.inf, *(float(label.strip("[≥ ").split(",")[0]) for label in table["length"][1:]), np.inf]
    expected = TABLE["length"].groupby(pd.cut(TABLE["length"], edges, right=False), observed=True).mean()
    assert (
        table["loss"].tolist() == pytest.approx(expected.tolist()) and table["count"].between(135, 165).all()
    )
    assert len(run.by_slice("val", "length", bins=None)) == 600
    with pytest.raises(NotRecorded, match=r"Its columns are \['source', 'length'\]"):
        run.by_slice("val", "language")


def test_curves_have_every_validation_and_windows_of_training(log):
    sources = {"source": ["a", "b"]}
    for epoch in range(2):
        for _ in range(10):
            log.add_batch("train", np.array([log.step + 1.0, 0]), ids=[0, 1], metadata=sources)
            if log.step % 5 == 0:
                log.add_batch("val", np.array([log.step, -1.0]), ids=[0, 1], metadata=sources)
                log.end_phase("val")
        log.end_epoch(epoch)
    run = closed(log)
    val, train = run.slice_curves("val", "source"), run.slice_curves("train", "source", every=5)
    assert val[val["source"] == "a"][["epoch", "step", "loss"]].to_numpy().tolist() == [
        [0, 5, 5],
        [0, 10, 10],
        [1, 15, 15],
        [1, 20, 20],
    ]
    assert train[train["source"] == "a"]["loss"].tolist() == [3, 8, 13, 18]


def test_worst_slices_finds_what_was_planted_and_little_else():
    assert sum(names_first(*slice_problem(seed, True)) for seed in range(20)) >= 18
    assert sum(len(slice_problem(seed, False)[0]) > 0 for seed in range(20)) <= 1


def test_a_slice_that_only_overlaps_a_bad_one_is_not_reported(log):
    is_code = (TABLE["source"] == "code").to_numpy()
    losses = np.random.default_rng(1).exponential(size=600) + 2 * is_code
    log.add_batch(
        "val", losses, ids=range(600), metadata=TABLE.assign(indented=is_code ^ (np.arange(600) % 5 == 0))
    )
    ((name, count, loss, excess),) = closed(log).worst_slices("val").itertuples(index=False)
    assert (name, count) == ("source = code", is_code.sum())
    assert (loss, excess) == pytest.approx(
        (losses[is_code].mean(), losses[is_code].mean() - losses[~is_code].mean())
    )


def test_diff_and_the_commands_go_by_slice(make_log, capsys):
    _, logits, targets = classified(600)
    for name, wrong in (("a", "news"), ("b", "code")):
        outputs = (
            torch.eye(4)[(targets + torch.tensor((TABLE["source"] == wrong).to_numpy())) % 4] + logits / 20
        )
        log = make_log(name)
        log.add_batch(
            "val",
            -outputs.log_softmax(1)[range(600), targets],
            outputs,
            targets,
            ids=range(600),
            metadata=TABLE,
        )
        log.close()
    a, b, sizes = log.log_dir[:-1] + "a", log.log_dir, TABLE["source"].value_counts()
    assert diff(a, b).by_slice("source")[["source", "fixed", "broken"]].to_numpy().tolist() == [
        ["code", 0, sizes["code"]],
        ["web", 0, 0],
        ["news", sizes["news"], 0],
    ]
    for arguments, read, expected in [
        (["diff", a, b], lambda data: data["by_slice"]["source"][0]["broken"], sizes["code"]),
        (["samples", b, "--by", "source"], lambda data: data["by"][0]["error"], 1),
        (["samples", b, "--curves-by", "source"], lambda data: len(data["curves_by"]), 3),
        (["samples", b], lambda data: data["slices"][0]["slice"], "source = code"),
    ]:
        assert main(arguments) == 0 and "code" in capsys.readouterr().out
        assert main([*arguments, "--json"]) == 0 and read(json.loads(capsys.readouterr().out)) == expected


def test_a_corrupt_sample_comes_first():
    assert sum(comes_first(*spike_trial(seed, True)) for seed in range(40, 52)) == 12


def test_spikes_tell_a_sample_from_its_whole_batch_and_nan_names_its_step_and_term(log):
    rng = np.random.default_rng(0)
    for step in range(1, 101):
        losses, other = rng.exponential(size=32) * (20 if step == 30 else 1), np.zeros(32)
        losses[5] += 100 * (step == 50)
        other[slice(7, 8) if step == 80 else slice(None if step > 80 else 0)] = np.nan
        log.add_batch(
            "train",
            {"recon": losses, "kl": other},
            ids=np.arange(32) + 100 * step,
            metadata={"row": range(32)},
        )
    with pytest.warns(LossCurvesWarning, match=r"first at step 80, in kl: .* ids \[8007"):
        log.end_epoch()
    spikes = closed(log).spikes()
    assert list(spikes)[:4] == ["step", "id", "loss", "share"]
    assert spikes[["step", "cause"]].to_numpy().tolist() == [
        [80, "sample"],
        [50, "sample"],
        [30, "whole batch"],
    ]
    assert spikes["id"][:2].tolist() == [8007, 5005] and spikes["row"][:2].tolist() == [7, 5]
    assert pd.isna(spikes["id"][2]) and spikes["share"][1] > 0.85


def test_a_calm_run_has_no_spikes(log):
    for step in range(200):
        log.add_batch("train", np.random.default_rng(step).exponential(size=64) * (0.2 + 5 * 0.9**step))
    assert closed(log).spikes().empty
