import copy
import pickle
import weakref
from functools import partial

import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

from tb_losscurves import load_run
from tb_losscurves.messages import LossCurvesWarning
from tests.helpers import classified

ROWS = 23
generator = torch.Generator().manual_seed(0)
SCORES, VALUES, OTHERS = torch.randn(3, ROWS, 5, generator=generator)
CLASSES = torch.randint(5, (ROWS,), generator=generator)
TOKENS = torch.randint(5, (ROWS, 4), generator=generator)
TOKEN_SCORES = torch.randn(ROWS, 4, 5, generator=generator)
PADDED = TOKENS.masked_fill(torch.arange(4) > CLASSES[:, None], -100)
FLAGS, SOFT, WEIGHT = (VALUES > 0).float(), VALUES.softmax(1), torch.tensor([0.5, 1, 2, 3, 4])
WRONG = (SCORES.argmax(1) != CLASSES).double()
CLASS_ERROR, SOFT_ERROR = WRONG.mean(), (SCORES.argmax(1) != SOFT.argmax(1)).double().mean()
FLAG_ERROR = ((SCORES > 0) != FLAGS).double().mean()


def weighted_focal(logits, targets, reduction="mean"):
    losses = functional.cross_entropy(logits, targets, reduction="none") ** 2 * WEIGHT[targets]
    return losses if reduction == "none" else losses.sum() / WEIGHT[targets].sum()


class OwnLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.reduction = "mean"
        self.register_buffer("calls", torch.zeros(()))
        self.counts = [torch.zeros(())]

    def forward(self, outputs, targets):
        self.calls += 1
        self.counts[0] += 1
        losses = (outputs - targets).abs() + 0 * torch.rand(1)
        return losses.mean() if self.reduction == "mean" else losses


CASES = {
    "plain": (nn.CrossEntropyLoss(), (SCORES, CLASSES), CLASS_ERROR),
    "weighted": (nn.CrossEntropyLoss(WEIGHT), (SCORES, CLASSES), CLASS_ERROR),
    "smoothed": (nn.CrossEntropyLoss(label_smoothing=0.2), (SCORES, CLASSES), CLASS_ERROR),
    "everything": (
        nn.CrossEntropyLoss(WEIGHT, ignore_index=2, label_smoothing=0.1),
        (SCORES, CLASSES),
        WRONG[CLASSES != 2].mean(),
    ),
    "weightless class": (
        nn.CrossEntropyLoss(WEIGHT - 0.5, label_smoothing=0.1),
        (SCORES, CLASSES),
        WRONG[CLASSES != 0].mean(),
    ),
    "soft": (nn.CrossEntropyLoss(WEIGHT), (SCORES, SOFT), SOFT_ERROR),
    "dense": (
        nn.CrossEntropyLoss(WEIGHT, label_smoothing=0.1),
        (TOKEN_SCORES.transpose(1, 2), PADDED),
        (TOKEN_SCORES.argmax(2) != PADDED)[PADDED >= 0].double().mean(),
    ),
    "nll": (nn.NLLLoss(WEIGHT), (SCORES.log_softmax(1), CLASSES), CLASS_ERROR),
    "margin": (nn.MultiMarginLoss(weight=WEIGHT), (SCORES, CLASSES), CLASS_ERROR),
    "batchmean": (nn.KLDivLoss(reduction="batchmean"), (SCORES.log_softmax(1), SOFT), SOFT_ERROR),
    "pos_weight": (nn.BCEWithLogitsLoss(pos_weight=WEIGHT), (SCORES, FLAGS), FLAG_ERROR),
    "bce": (nn.BCELoss(), (SCORES.sigmoid(), FLAGS), FLAG_ERROR),
    "binary": (
        nn.BCEWithLogitsLoss(),
        (SCORES[:, 0], FLAGS[:, 0]),
        ((SCORES > 0) != FLAGS)[:, 0].double().mean(),
    ),
    "multilabel": (nn.MultiLabelSoftMarginLoss(), (SCORES, FLAGS), FLAG_ERROR),
    "mse": (nn.MSELoss(), (SCORES, VALUES), None),
    "huber": (nn.HuberLoss(delta=0.3), (SCORES, VALUES), None),
    "gaussian": (nn.GaussianNLLLoss(), (SCORES, VALUES, OTHERS.exp()), None),
    "triplet": (nn.TripletMarginLoss(), (SCORES, VALUES, OTHERS), None),
    "function": (functional.cross_entropy, (SCORES, CLASSES), CLASS_ERROR),
    "partial": (partial(functional.cross_entropy, weight=WEIGHT), (SCORES, CLASSES), CLASS_ERROR),
    "own function": (weighted_focal, (SCORES, CLASSES), CLASS_ERROR),
    "own module": (OwnLoss(), (SCORES, VALUES), None),
    "scalar only": (lambda x, y: (x - y).abs().mean(), (SCORES, VALUES), None),
}


def loader(*tensors, rows=5):
    return DataLoader(TensorDataset(*tensors), rows, shuffle=True, generator=torch.Generator().manual_seed(1))


def samples(log, phase="train"):
    log.close()
    return load_run(log.log_dir).samples(phase)


@pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", CASES)
def test_the_epoch_is_the_criterion_on_all_samples(log, name, mode):
    plain, tensors, error = CASES[name]
    criterion = log.watch(copy.deepcopy(plain))
    with mode():
        for outputs, *rest in log.track(loader(*tensors), "train"):
            assert torch.equal(criterion(outputs.requires_grad_() * 1, *rest), plain(outputs * 1, *rest))
    result = log.end_epoch()["train"]
    assert result.loss == approx(plain(*tensors).item(), rel=1e-5)
    assert result.top1_error == (error and approx(error.item()))
    if name in ("plain", "smoothed", "soft", "batchmean", "pos_weight", "mse", "triplet", "own module"):
        alone = [plain(*(tensor[[row]] for tensor in tensors)).item() for row in range(ROWS)]
        assert samples(log).loss.tolist() == approx(alone, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_many_small_batches_whose_tensors_and_settings_change(log, mode):
    _, logits, targets = classified(1000)
    criterion, expected = log.watch(nn.CrossEntropyLoss()), []
    with mode():
        for step, (x, y) in enumerate(log.track(DataLoader(TensorDataset(logits, targets), 3), "train")):
            criterion.label_smoothing = 0.1 * (step // 200)
            expected += functional.cross_entropy(
                x, y, reduction="none", label_smoothing=0.1 * (step // 200)
            ).tolist()
            leaf = x.requires_grad_()
            criterion(leaf * 1, y)
            x.data.zero_(), y.zero_()
            if step == 6:
                sixth = weakref.ref(leaf)
            assert step != 7 or sixth() is None
    table = samples(log)
    assert (table.loss.tolist(), table.prediction.tolist()) == (
        approx(expected, rel=1e-5),
        logits.argmax(1).tolist(),
    )


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("make", "option"),
    [
        (nn.MSELoss, ""),
        (nn.L1Loss, ""),
        (nn.BCEWithLogitsLoss, ""),
        (nn.HuberLoss, "delta"),
        (nn.SmoothL1Loss, "beta"),
    ],
)
def test_many_small_batches_of_an_elementwise_loss(log, make, option, mode):
    outputs, targets = torch.rand(2, 901, 3, generator=generator)
    watched, plain, expected = log.watch(make()), make(reduction="none"), torch.empty(901)
    with mode():
        for step, (x, y, ids) in enumerate(
            log.track(loader(outputs, targets, torch.arange(901), rows=3), "train")
        ):
            for criterion in (watched, plain) if option else ():
                setattr(criterion, option, 0.1 + step // 150)
            watched(x.requires_grad_() * 1, y)
            expected[ids] = plain(x, y).detach().mean(1)
            x.detach().zero_(), y.zero_()
    table = samples(log)
    assert table.id.tolist() == list(range(901))
    assert table.loss.tolist() == approx(expected.tolist(), rel=1e-5)


def test_a_summed_loss_is_logged_as_its_mean_and_keywords_work(log):
    criterion = log.watch(functional.cross_entropy)
    for x, y in log.track(loader(SCORES, CLASSES), "train"):
        criterion(target=y, input=x, reduction="sum")
    assert log.end_epoch()["train"].loss == approx(functional.cross_entropy(SCORES, CLASSES).item())


def test_ctc(log):
    criterion, frames = log.watch(nn.CTCLoss()), TOKEN_SCORES.repeat(1, 3, 1).log_softmax(2)
    tensors = frames, TOKENS.clamp(min=1), torch.full((ROWS,), 12), CLASSES.clamp(1, 4)
    for x, *rest in log.track(loader(*tensors), "train"):
        criterion(x.transpose(0, 1), *rest)
    assert log.end_epoch()["train"].loss == approx(criterion(frames.transpose(0, 1), *tensors[1:]).item())


def test_a_criterion_with_state_runs_as_if_once(log):
    criterion = log.watch(OwnLoss())
    for x, y in log.track(loader(SCORES, VALUES), "train"):
        criterion(x, y)
    assert criterion.calls == criterion.counts[0] == 5


@pytest.mark.parametrize("shift", [0, 1])
def test_flattened_tokens_are_regrouped_by_sample(log, shift):
    criterion = log.watch(nn.CrossEntropyLoss())
    for x, y in log.track(loader(TOKEN_SCORES, PADDED.index_fill(1, torch.tensor(1), 2)), "train"):
        criterion(x.requires_grad_()[:, shift:].reshape(-1, 5), y[:, shift:].reshape(-1))
    tokens = PADDED.index_fill(1, torch.tensor(1), 2)[:, shift:]
    expected = [criterion(x[shift:], y).item() for x, y in zip(TOKEN_SCORES, tokens, strict=True)]
    table = samples(log)
    assert (table.id.tolist(), table.loss.tolist()) == (list(range(ROWS)), approx(expected, rel=1e-5))


def test_accumulation_over_slices_of_a_batch(log):
    criterion = log.watch(nn.CrossEntropyLoss())
    for x, y in log.track(loader(SCORES, CLASSES, rows=8), "train"):
        for part in zip(x.split(3), y.split(3), strict=True):
            criterion(*part).div_(3)
    assert samples(log).loss.tolist() == approx(functional.cross_entropy(SCORES, CLASSES, reduction="none"))


def sorted_in_the_loop(criterion, x, y):
    order = y[:, 0].argsort(descending=True)
    criterion(x[order].transpose(1, 2), y[order])


@pytest.mark.parametrize(
    "step",
    [
        sorted_in_the_loop,
        lambda criterion, x, y: criterion(x.transpose(0, 1).reshape(-1, 5), y.t().reshape(-1)),
        lambda criterion, x, y: criterion(x[y >= 0], y[y >= 0]),
    ],
    ids=["sorted", "time first", "masked"],
)
def test_rearranged_batches_keep_their_curve_and_get_no_ids(log, step):
    criterion = log.watch(nn.CrossEntropyLoss())
    for x, y in log.track(loader(TOKEN_SCORES, PADDED), "train"):
        step(criterion, x, y)
    with pytest.warns(LossCurvesWarning, match="without ids"):
        result = log.end_epoch()["train"]
    assert result.loss == approx(criterion(TOKEN_SCORES.transpose(1, 2), PADDED).item())
    log.close()
    assert "id" not in load_run(log.log_dir).store.schema("train").names


def test_rows_filtered_out_of_a_batch_of_one_class_get_no_ids(log):
    criterion = log.watch(nn.CrossEntropyLoss())
    for x, y in log.track(DataLoader(TensorDataset(SCORES[:20], torch.arange(20) // 5), 5), "train"):
        criterion(x[1:], y[1:])
    with pytest.warns(LossCurvesWarning, match="without ids"):
        assert log.end_epoch()["train"].count == 16


def test_features_given_to_a_criterion_that_learns_are_not_scores(log):
    class ProxyLoss(nn.Linear):
        def forward(self, features, labels):
            return functional.cross_entropy(super().forward(features), labels)

    criterion = log.watch(ProxyLoss(5, 5))
    for x, y in log.track(loader(SCORES, CLASSES), "train"):
        criterion(x, y)
    assert log.end_epoch()["train"].top1_error is None


def mixup_epoch(log, also=lambda *_: None):
    criterion = log.watch(nn.CrossEntropyLoss())
    for x, y in log.track(loader(SCORES, CLASSES), "train"):
        also(0.3 * criterion(x, y) + 0.7 * criterion(x, y.flip(0)), x, y)
    for x, y in log.track(loader(SCORES, CLASSES), "val"):
        criterion(x, y)
    return log.end_epoch()


def test_two_calls_without_a_backward_pass_log_nothing_wrong_and_say_what_to_do(log):
    with pytest.warns(LossCurvesWarning, match="no backward pass shows how they combine.*add_batch"):
        train = mixup_epoch(log)["train"]
    assert (train.loss, list(train.terms)) == (None, ["cross_entropy", "cross_entropy_2"])


@pytest.mark.filterwarnings("error::tb_losscurves.messages.LossCurvesWarning")
def test_add_batch_takes_precedence_and_gets_the_ids(log):
    summary = mixup_epoch(log, lambda loss, x, y: log.add_batch("train", x[:, 0], x, y))
    assert summary["train"].count == summary["val"].count == ROWS
    assert samples(log).loss.tolist() == SCORES[:, 0].tolist()


@pytest.mark.filterwarnings("ignore:Using a target size")
def test_a_broadcast_loss_is_named_and_training_goes_on(log):
    criterion = log.watch(nn.MSELoss())
    with pytest.warns(LossCurvesWarning, match="broadcast"):
        for x, y in log.track(loader(SCORES[:, :1], VALUES[:, 0]), "train"):
            criterion(x, y)
    assert not log.end_epoch()


def test_calls_outside_a_tracked_step_do_not_count(log):
    criterion = log.watch(nn.CrossEntropyLoss())
    for x, y in log.track(loader(SCORES, CLASSES), "train"):
        checkpoint(criterion, x.requires_grad_(), y, use_reentrant=False).backward()
        with torch.no_grad():
            criterion(VALUES, CLASSES)
    criterion(VALUES, CLASSES)
    assert log.end_epoch()["train"].loss == approx(criterion(SCORES, CLASSES).item())


@pytest.mark.parametrize("as_function", [False, True])
def test_autocast_scaler_and_compile(log, as_function):
    criterion = log.watch(functional.cross_entropy if as_function else nn.CrossEntropyLoss())
    model, scaler, total = nn.Linear(5, 5), torch.amp.GradScaler("cpu"), 0
    step = torch.compile(lambda x, y: criterion(model(x), y), backend="aot_eager")
    for x, y in log.track(loader(SCORES[:20], CLASSES[:20]), "train"):
        with torch.autocast("cpu", torch.bfloat16):
            loss = step(x, y)
        scaler.scale(loss).backward()
        total += loss.item() / 4
    result = log.end_epoch()["train"]
    assert (result.loss, result.count) == (approx(total), 20)


def test_a_compiled_criterion(log):
    criterion = log.watch(torch.compile(nn.CrossEntropyLoss(WEIGHT), backend="eager"))
    for x, y in log.track(loader(SCORES, CLASSES), "train"):
        criterion(x.requires_grad_(), y).backward()
    assert log.end_epoch()["train"].loss == approx(functional.cross_entropy(SCORES, CLASSES, WEIGHT).item())


def test_copies_are_unwatched_and_close_removes_the_hook(log):
    module, function = nn.CrossEntropyLoss(), log.watch(functional.cross_entropy)
    assert log.watch(log.watch(module)) is module
    copies = [
        how(one)
        for one in (module, function)
        for how in (copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c)))
    ]
    for x, y in log.track(loader(SCORES, CLASSES), "train"):
        loss = module(x, y)
        assert all(other(x, y) == loss for other in copies)
    assert log.end_epoch()["train"].count == ROWS
    log.close()
    assert not module._forward_hooks
