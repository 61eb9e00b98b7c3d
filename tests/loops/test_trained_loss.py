"""`loss` is what the script back-propagates, averaged as if all the samples were one batch."""

import pickle

import pytest
import torch
from pytest import approx
from torch import nn
from torch.nn import functional
from torch.nn.functional import cross_entropy, l1_loss, mse_loss

from tb_losscurves.messages import LossCurvesWarning
from tests.loops.helpers import NO_WARNINGS, ROWS, VALUES, X, Y, closed, loader, model_and_optimizer, update

pytestmark = NO_WARNINGS
WEIGHT = torch.tensor([0.5, 1, 2, 3, 4])


def in_place(z, y):
    loss = cross_entropy(z, y)
    loss += 0.4 * cross_entropy(-z, y)
    loss -= z.mean()
    return loss


LOSSES = {
    "auxiliary head": lambda z, y: cross_entropy(z, y) + 0.4 * nn.CrossEntropyLoss()(-z, y),
    "halved": lambda z, y: (cross_entropy(z, y) + mse_loss(z, z.detach() + 1)) / 2,
    "sum of a dict": lambda z, y: sum(
        {"a": cross_entropy(z, y), "b": 2 * l1_loss(z, 0 * z.detach())}.values()
    ),
    "stack": lambda z, y: torch.stack([cross_entropy(z * k, y) for k in (1, 2, 3)]).mean(),
    "in place": in_place,
    "unreduced": lambda z, y: (cross_entropy(z, y, reduction="none") * 0.3 - z[:, 0]).mean(),
    "by hand": lambda z, y: -z.log_softmax(1)[range(len(y)), y].mean(),
    "half by hand": lambda z, y: 0.5 * z.square().mean(),
    "focal": lambda z, y: cross_entropy(z, y, reduction="none").square().mean(),
    "two denominators": lambda z, y: cross_entropy(z, y, WEIGHT) + mse_loss(z, 0 * z.detach()),
    "sums by the batch size": lambda z, y: (
        (mse_loss(z, 0 * z.detach(), reduction="sum") + z.abs().sum()) / len(y)
    ),
    "many calls": lambda z, y: sum(cross_entropy(z * k, y) for k in range(12)) / 12,
    "a constant": lambda z, y: cross_entropy(z, y) + 5,
}


@pytest.mark.parametrize("accumulation", [1, 3])
@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_batch_size_accumulation_and_scaling_change_nothing(log, name, scaled, accumulation):
    (model, optimizer), scaler = model_and_optimizer(), torch.amp.GradScaler("cpu", enabled=scaled)
    log.watch()
    for number, (x, y) in enumerate(log.track(loader(), "train"), 1):
        scaler.scale(LOSSES[name](model(x), y) / accumulation).backward()
        if number % accumulation == 0 or number == 5:
            scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    train = log.end_epoch()["train"]
    assert (train.loss, train.count) == (approx(LOSSES[name](model(X), Y).item(), rel=1e-5), ROWS)


def test_accumulation_shows_without_an_optimizer(log):
    model, _ = model_and_optimizer()
    log.watch()
    for number, (x, y) in enumerate(log.track(loader(4), "train"), 1):
        (LOSSES["halved"](model(x), y) / 3).backward()
        if number % 3 == 0:
            model.zero_grad()
    assert log.end_epoch()["train"].loss == approx(LOSSES["halved"](model(X), Y).item())


def test_a_lone_criterion_times_a_constant_keeps_its_value(log):
    model, optimizer = model_and_optimizer()
    log.watch()
    for x, y in log.track(loader(), "train"):
        update(optimizer, 0.1 * cross_entropy(model(x), y))
    train = log.end_epoch()["train"]
    assert (train.loss, train.terms) == (approx(cross_entropy(model(X), Y).item()), {})


def test_mixup_keeps_each_samples_loss_and_validates_on_the_same_one(log):
    (model, optimizer), expected = model_and_optimizer(), torch.empty(ROWS)
    log.watch()
    for x, y, ids in log.track(loader(5, X, Y, torch.arange(ROWS)), "train"):
        share, z = torch.rand(()).item(), model(x)
        update(optimizer, share * cross_entropy(z, y) + (1 - share) * cross_entropy(z, y.flip(0)))
        own, other = (cross_entropy(z.detach(), each, reduction="none") for each in (y, y.flip(0)))
        expected[ids] = share * own + (1 - share) * other
    with torch.no_grad():
        for x, y in log.track(loader(), "val"):
            cross_entropy(model(x), y)
    summary, plain = log.end_epoch(), cross_entropy(model(X), Y, reduction="none").detach()
    assert (summary["val"].loss, summary["val"].holds) == (approx(plain.mean().item()), None)
    samples = closed(log).samples("train")
    assert samples.loss.tolist() == approx(expected.tolist(), rel=1e-5)
    assert samples["loss.cross_entropy"].tolist() == approx(plain.tolist(), rel=1e-5)


def summed(z, values):
    return mse_loss(z, values, reduction="sum") + 0.5 * z.square().sum()


@pytest.mark.parametrize("rows", [4, 23])
@pytest.mark.parametrize("loss", [summed, lambda z, values: mse_loss(z, values, reduction="sum")])
def test_a_summed_total_is_per_sample(log, loss, rows):
    model, optimizer = model_and_optimizer()
    log.watch()
    for x, values in log.track(loader(rows, X, VALUES), "train"):
        update(optimizer, loss(model(x), values))
    assert log.end_epoch()["train"].loss == approx(loss(model(X), VALUES).item() / ROWS)


def test_a_watched_function_that_sums_is_per_sample_before_any_training(log):
    (model, optimizer), watched = model_and_optimizer(), log.watch(summed)
    for phase in ("val", "train", "test"):
        with torch.set_grad_enabled(phase == "train"):
            for x, values in log.track(loader(5, X, VALUES), phase):
                loss = watched(model(x), values)
                update(optimizer, loss) if phase == "train" else None
    assert [each.loss for each in log.end_epoch().values()] == approx(
        [summed(model(X), VALUES).item() / ROWS] * 3
    )


def evaluate(log, loss, model):
    with torch.no_grad():
        for x, y in log.track(loader(), "val"):
            loss(model(x), y)


def test_validation_takes_the_trainings_combination_even_before_training(log):
    (model, optimizer), loss = model_and_optimizer(), LOSSES["halved"]
    log.watch()
    evaluate(log, loss, model)
    for x, y in log.track(loader(), "train"):
        update(optimizer, loss(model(x), y))
    evaluate(log, loss, model)
    assert log.end_epoch()["val"].terms == approx(
        {"cross_entropy": cross_entropy(model(X), Y).item(), "mse_loss": 1}
    )
    curve = closed(log).curve("step_loss", "val")
    assert (curve.steps.tolist(), curve.values.tolist()) == ([0, 5], approx([loss(model(X), Y).item()] * 2))


def test_a_loss_computed_only_as_a_metric_is_not_added(log):
    model, optimizer = model_and_optimizer()
    log.watch()
    for x, y in log.track(loader(), "train"):
        l1_loss(model(x), x), update(optimizer, cross_entropy(model(x), y))
    evaluate(log, lambda z, y: (l1_loss(z, 0 * z), cross_entropy(z, y)), model)
    assert [each.loss for each in log.end_epoch().values()] == approx([cross_entropy(model(X), Y).item()] * 2)


def test_a_validation_that_lacks_a_term_says_so_and_is_compared_with_the_same_term(log):
    model, optimizer = model_and_optimizer()
    log.watch()
    with pytest.warns(
        LossCurvesWarning, match=r"holds only cross_entropy.*add_batch\('val', loss\)"
    ) as caught:
        for epoch in range(30):  # the hand-written part of the training loss falls, and nothing else does
            for x, y in log.track(loader(23), "train"):
                z = model(x)
                update(optimizer, cross_entropy(z, y) + (0 * z).exp().mean() * (30 - epoch))
            evaluate(log, cross_entropy, model)
            summary = log.end_epoch()
    assert len(caught) == 1 and "(cross_entropy only)" in str(summary)
    assert summary["train"].terms["other"] == approx(1)
    assert [finding.kind for finding in closed(log).diagnose()] == ["not_learning", "fewer_terms"]


def test_a_masked_loss_is_right_in_training_and_named_in_validation(log):
    def masked(z, y):
        kept = (y > 0)[:, None].expand_as(z)
        return (mse_loss(z, torch.where(kept, 0.0, -99), reduction="none") * kept).sum() / kept.sum()

    model, optimizer = model_and_optimizer()
    log.watch()
    own = [update(optimizer, masked(model(x), y)) for x, y in log.track(loader(23), "train")]
    evaluate(log, masked, model)
    with pytest.warns(LossCurvesWarning, match="holds only mse_loss|without ids") as said:
        assert log.end_epoch()["train"].loss == approx(own[0])
    assert "holds only mse_loss" in str(said[-1].message)


def test_two_optimizers_are_two_named_losses(log):
    (critic, critic_optimizer), (painter, other) = model_and_optimizer(0.1), model_and_optimizer(0.1)
    log.watch(), log.watch(other, name="painter")
    own = []
    for x, _ in log.track(loader(), "train"):
        critic_optimizer.zero_grad()
        parts = []
        for given, label in ((x, 1.0), (painter(x).detach(), 0.0)):
            parts.append(
                functional.binary_cross_entropy_with_logits(critic(given), torch.full_like(x, label))
            )
            parts[-1].backward()
        critic_optimizer.step()
        own.append((sum(parts).item(), update(other, -critic(painter(x)).mean())))
    run = closed(log)
    curves = (run.curve(f"step_loss.{name}", "train").values for name in ("critic_optimizer", "painter"))
    assert list(zip(*curves, strict=True)) == [approx(each) for each in own]


def test_one_loss_with_an_optimizer_for_each_part_is_one_loss(log):
    (encoder, first), (decoder, second) = model_and_optimizer(), model_and_optimizer()
    log.watch()
    for x, y in log.track(loader(), "train"):
        cross_entropy(decoder(encoder(x)), y).backward()
        first.step(), second.step()
    train = log.end_epoch()["train"]
    assert (train.loss, train.terms) == (approx(cross_entropy(decoder(encoder(X)), Y).item()), {})


class OutOfMemory(torch.autograd.Function):
    forward = staticmethod(lambda context, z: z * 9)
    backward = staticmethod(lambda context, gradient: [][0])


@pytest.mark.parametrize("disturbance", ["retry", "attack", "evaluation", "closure"])
def test_only_the_loss_that_reaches_the_optimizer_counts(log, disturbance):
    model, optimizer = model_and_optimizer()
    log.watch()
    for x, y in log.track(loader(), "train"):
        if disturbance == "retry":
            with pytest.raises(IndexError):
                cross_entropy(OutOfMemory.apply(model(x)), y).backward()
        elif disturbance == "attack":
            cross_entropy(9 * model(x), y).backward()
        elif disturbance == "evaluation":
            with torch.no_grad():
                cross_entropy(VALUES, Y)
        if disturbance == "closure":
            optimizer.step(lambda x=x, y=y: (optimizer.zero_grad(), cross_entropy(model(x), y).backward()))
        else:
            update(optimizer, cross_entropy(model(x), y))
    train = log.end_epoch()["train"]
    assert (train.loss, train.count) == (approx(cross_entropy(model(X), Y).item()), ROWS)


def test_slices_with_a_backward_pass_each_keep_their_ids(log):
    model, _ = model_and_optimizer()
    log.watch()
    for x, y in log.track(loader(8), "train"):
        for some_x, some_y in zip(x.split(3), y.split(3), strict=True):
            (cross_entropy(model(some_x), some_y) / 3).backward()
    assert closed(log).samples("train").loss.tolist() == approx(
        cross_entropy(model(X), Y, reduction="none").tolist()
    )


def test_a_compiled_step_gives_its_total_without_a_graph_break(log):
    model, optimizer = model_and_optimizer()
    log.watch()
    step = torch.compile(lambda x, y: in_place(model(x), y), backend="aot_eager", fullgraph=True)
    for x, y in log.track(loader(), "train"):
        update(optimizer, step(x, y))
    assert log.end_epoch()["train"].loss == approx(in_place(model(X), Y).item())


def test_the_older_way_to_choose_a_reduction(log):
    log.watch()
    with pytest.warns(UserWarning, match="size_average"):
        for x, values in log.track(loader(5, X, VALUES), "val"):
            mse_loss(x, values, size_average=False)
    assert log.end_epoch()["val"].loss == approx(mse_loss(X, VALUES).item())


@pytest.mark.skipif(not hasattr(nn, "LinearCrossEntropyLoss"), reason="needs a newer torch")
@pytest.mark.parametrize("chunked", [False, True])
def test_a_loss_with_its_own_head(log, chunked):
    options = nn.LinearCrossEntropyOptions(batch_chunk_size=2) if chunked else None
    criterion = log.watch(nn.LinearCrossEntropyLoss(5, 5, options=options))
    hidden, tokens = torch.stack([X, VALUES], 1), torch.stack([Y, Y.masked_fill(Y < 3, -100)], 1)
    for h, t in log.track(loader(5, hidden, tokens), "train"):
        criterion(h.flatten(0, 1), t.flatten()).backward()
    train = log.end_epoch()["train"]
    assert (train.loss, train.count) == (
        approx(criterion(hidden.flatten(0, 1), tokens.flatten()).item()),
        ROWS,
    )


def test_torchs_functions_stay_themselves_and_are_left_as_they_were(make_log):
    code, first, second = cross_entropy.__code__, make_log("a"), make_log("b")
    first.watch(), second.watch(), first.close()
    for x, y in second.track(loader(), "val"):
        assert pickle.loads(pickle.dumps(cross_entropy)) is functional.cross_entropy
        torch.func.vmap(cross_entropy)(x, y), torch.fx.symbolic_trace(nn.Sequential(nn.ReLU()))
        cross_entropy(x, y)
    assert second.end_epoch()["val"].loss == approx(cross_entropy(X, Y).item())
    second.close()
    assert cross_entropy.__code__ is code and not hasattr(cross_entropy, "__wrapped__")


def test_training_is_bit_identical(make_log):
    def train(log):
        (model, _), batches = model_and_optimizer(), loader()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, nesterov=True, foreach=True)
        if log is not None:
            log.watch(), log.watch(optimizer)
            batches = log.track(batches, "train")
        for loss in LOSSES.values():
            for x, y in batches:
                update(optimizer, loss(functional.dropout(model(x)), y))
        return model.weight.tolist(), torch.get_rng_state().tolist()

    assert train(None) == train(make_log(metrics=["auc"]))
