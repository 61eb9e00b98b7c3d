"""An id names one sample, and two runs are paired only on evidence that it does."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset, random_split

from tb_losscurves import LossLogger, diff, load_run
from tb_losscurves.analysis.samples import NotRecorded
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import bytes_under
from tests.history.helpers import classified, log_epochs
from tests.loops.helpers import closed
from tests.package.test_stored_runs import FORMAT_1

GENERATOR = torch.Generator().manual_seed(0)
INPUTS, OTHER_INPUTS = torch.randn(2, 200, 4, generator=GENERATOR)
SORTED_CLASSES, NUMBERS = torch.arange(200) // 50, torch.arange(200.0)


class Opaque(Dataset):
    """Shows nothing of its samples until they are loaded."""

    def __init__(self, inputs, targets):
        self.load = lambda index: (inputs[index], targets[index])

    def __len__(self):
        return 200

    def __getitem__(self, index):
        return self.load(index)


def evaluated(folder, dataset, criterion=None, phase="val", predict=lambda x: x, **options):
    with LossLogger(folder, figure_every=0, **options) as log:
        log.watch()
        for x, y in log.track(DataLoader(dataset, 32), phase):
            (criterion or nn.CrossEntropyLoss())(predict(x), y)
    return load_run(folder)


def test_ids_index_the_underlying_data_set(log):
    whole = TensorDataset(NUMBERS, NUMBERS)
    log.watch()
    for _ in range(3):
        nested = Subset(random_split(whole, [150, 50])[0], torch.arange(-100, 0))
        for x, y in log.track(DataLoader(nested, 16, shuffle=True), "train"):
            nn.functional.mse_loss(x + 1, y)
        log.end_epoch()
    run = closed(log)
    rows = run.samples("train")
    assert len(rows) == 300 and (rows["id"] == rows["target"]).all()
    assert run.dynamics("train")["visits"].tolist() == rows.groupby("id").size().tolist()


REMAP = torch.randperm(4, generator=GENERATOR)
LABELS = torch.randint(4, (200,), generator=GENERATOR)
MADE_IN_THE_LOOP = {
    "scaled": (NUMBERS, lambda x, y: nn.functional.mse_loss(x[:, 0], y / 200)),
    "standardised by batch": (
        NUMBERS,
        lambda x, y: nn.functional.mse_loss(x[:, 0], (y - y.mean()) / y.std()),
    ),
    "a column": (NUMBERS, lambda x, y: nn.functional.mse_loss(y, x[:, 2])),
    "renumbered": (LABELS, lambda x, y: nn.functional.cross_entropy(x, REMAP[y])),
    "one-hot": (LABELS, lambda x, y: nn.functional.cross_entropy(x, nn.functional.one_hot(y, 4).float())),
    "thresholded": (
        NUMBERS,
        lambda x, y: nn.functional.binary_cross_entropy_with_logits(x[:, 0], (y > 99).float()),
    ),
}


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("name", MADE_IN_THE_LOOP)
def test_targets_made_in_the_loop_keep_their_ids_unless_it_reorders_them(log, name, is_sorted, recwarn):
    targets, loss = MADE_IN_THE_LOOP[name]
    torch.manual_seed(0)
    log.watch()
    for x, y in log.track(DataLoader(TensorDataset(INPUTS, targets), 10, shuffle=True), "train"):
        order = x[:, 1].argsort() if is_sorted else torch.arange(10)
        loss(x[order], y[order])
    assert ("id" in closed(log).samples("train")) != is_sorted
    assert any("without ids" in str(each.message) for each in recwarn) == is_sorted


@pytest.mark.parametrize("labelled_first", [True, False])
def test_of_zipped_loaders_the_loss_goes_to_the_one_with_its_targets(log, labelled_first):
    log.watch()
    labelled = log.track(DataLoader(TensorDataset(INPUTS, LABELS), 10, shuffle=True), "train")
    unlabelled = log.track(DataLoader(TensorDataset(OTHER_INPUTS), 10, shuffle=True), "unlabelled")
    for pair in zip(*[labelled, unlabelled][:: 1 if labelled_first else -1], strict=False):
        x, y = pair[not labelled_first]
        nn.functional.cross_entropy(x.requires_grad_(), y.clone()).backward()
    run = closed(log)
    assert run.store.phases == ["train"]
    assert run.samples("train")["target"].tolist() == LABELS.tolist()


def test_targets_that_are_unrelated_between_epochs_have_no_history(tmp_path):
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(5, size=400), rng.normal(size=(400, 5))
    shuffled = log_epochs(
        tmp_path / "a", [classified(logits, rng.permutation(labels), range(400)) for _ in range(4)]
    )
    for ask in (
        shuffled.suspects,
        lambda: shuffled.dynamics("train"),
        lambda: shuffled.history("train", range(9)),
    ):
        with pytest.raises(NotRecorded, match="has no history"):
            ask()
    mixed = [np.where(rng.random(400) < 0.5, labels, rng.permutation(labels)) for _ in range(4)]
    assert (
        len(log_epochs(tmp_path / "b", [classified(logits, each, range(400)) for each in mixed]).suspects())
        == 400
    )


@pytest.mark.parametrize("kind", [TensorDataset, Opaque])
def test_other_inputs_under_the_same_targets_are_not_paired(tmp_path, kind):
    one, other = (
        evaluated(tmp_path / str(i), kind(x, SORTED_CLASSES)) for i, x in enumerate([INPUTS, OTHER_INPUTS])
    )
    with pytest.raises(ValueError, match="saw different data"):
        diff(one, other)
    assert diff(one, other, assume_same=True).count == 200


@pytest.mark.parametrize("kind", [TensorDataset, Opaque])
def test_the_same_samples_prepared_differently_are_paired(tmp_path, kind):
    one = evaluated(tmp_path / "raw", kind(INPUTS, SORTED_CLASSES))
    scaled = evaluated(tmp_path / "scaled", kind(INPUTS * torch.tensor([9, 0.1, 3, 50]) + 4, SORTED_CLASSES))
    result = diff(one, scaled)
    assert result.count == 200 and not any("could not be checked" in each for each in result.caveats)


def test_two_splits_share_only_their_common_samples(tmp_path):
    whole = TensorDataset(INPUTS, SORTED_CLASSES)
    result = diff(
        *(evaluated(tmp_path / str(start), Subset(whole, range(start, start + 100))) for start in (0, 60))
    )
    assert (result.count, result.fixed, result.broken) == (40, [], [])


def test_masks_given_to_add_batch_tell_data_sets_apart(tmp_path):
    def run(name, seed):
        masks = torch.randint(3, (40, 6, 6), generator=torch.Generator().manual_seed(seed))
        with LossLogger(tmp_path / name, figure_every=0) as log:
            log.add_batch("val", torch.rand(40, 6, 6), torch.rand(40, 3, 6, 6), masks, ids=range(40))
        return tmp_path / name

    assert diff(run("a", 0), run("b", 0)).count == 40
    with pytest.raises(ValueError, match="saw different data"):
        diff(tmp_path / "a", run("c", 1))


def test_different_losses_are_compared_by_error_or_not_at_all(tmp_path):
    values = TensorDataset(INPUTS, OTHER_INPUTS)
    mse, huber = (
        evaluated(tmp_path / name, values, getattr(nn, name)()) for name in ("MSELoss", "HuberLoss")
    )
    by_hand = evaluated(tmp_path / "own", values, lambda x, y: nn.functional.mse_loss(x, y, reduction="none"))
    assert diff(mse, by_hand).loss_delta == pytest.approx(0, abs=1e-6)
    with pytest.raises(ValueError, match="mse_loss and HuberLoss huber_loss"):
        diff(mse, huber)
    classes = TensorDataset(INPUTS, LABELS)
    smoothed = evaluated(
        tmp_path / "smoothed", classes, nn.CrossEntropyLoss(label_smoothing=0.1), predict=torch.neg
    )
    result = diff(evaluated(tmp_path / "plain", classes), smoothed)
    assert np.isnan([result.loss_delta, result.loss_p_value, *result.loss_interval]).all()
    assert result.fixed and 0 < result.p_value <= 1 and "loss goes" not in result.summary
    assert "cross_entropy(label_smoothing=0.1)" in result.caveats[0]


def test_format_1_runs_say_that_sameness_was_not_checked(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "copy")
    assert "could not be checked" in diff(FORMAT_1, tmp_path / "copy", "train").caveats[0]


def test_a_history_ends_where_the_data_changes(tmp_path):
    for inputs in (INPUTS, OTHER_INPUTS, OTHER_INPUTS):
        run = evaluated(tmp_path, TensorDataset(inputs, SORTED_CLASSES), phase="train", resume=True)
    assert run.history("train", 5)["epoch"].tolist() == [1, 2]
    assert set(run.dynamics("train")["visits"]) == {2} and len(run.samples("train")) == 600
    with pytest.raises(ValueError, match="saw different data"):
        diff(run, run, "train", (0, 2))


def test_the_evidence_holds_no_input_and_loads_no_sample(tmp_path):
    loaded, dataset = [], Opaque(INPUTS, LABELS)
    dataset.load = lambda index: loaded.append(index) or (INPUTS[index], LABELS[index])
    data = evaluated(tmp_path, dataset, predict=torch.zeros_like).store.span("val").data
    assert loaded == list(range(200))
    assert all(sorted(row) == list(range(64)) for rows in data.ranks.values() for row in rows)
    assert json.dumps(INPUTS[data.probes[0], 1].item())[:7].encode() not in bytes_under(tmp_path)


def test_targets_that_the_batch_does_not_hold_give_no_ids(log):
    log.watch()
    for (x,) in log.track(DataLoader(TensorDataset(INPUTS), 10), "train"):
        nn.functional.mse_loss(x, torch.randn(10, 4, generator=GENERATOR))
    with pytest.warns(LossCurvesWarning, match="nothing shows which loss is whose"):
        log.end_epoch()
