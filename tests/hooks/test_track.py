import io
import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    WeightedRandomSampler,
    default_collate,
)

from tb_losscurves import load_run
from tb_losscurves.capture.previews import MAX_PREVIEWS, PreviewBudget
from tb_losscurves.capture.tap import LoaderTap
from tb_losscurves.messages import LossCurvesWarning

ROWS = 22
NUMBERED = [{"x": torch.tensor([float(number)]), "name": str(number)} for number in range(ROWS)]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(NUMBERED)


def relay(samples):
    return default_collate(samples)


def one_epoch(log, loader, stop=None):
    """Each sample's loss is its index, which shows whether its id is right."""
    seen = []
    for number, batch in enumerate(log.track(loader, "train")):
        log.add_batch("train", batch["x"][:, 0])
        seen.append(batch["name"])
        if number == stop:
            break
    log.end_epoch()
    return seen


def stored(log):
    log.close()
    return [table.to_pydict() for table in load_run(log.log_dir).store.tables("train")]


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4, "shuffle": True, "drop_last": True},
        {"batch_size": 4, "shuffle": True, "num_workers": 2, "collate_fn": relay},
        {"batch_size": 4, "shuffle": True, "num_workers": 1, "persistent_workers": True},
        {"batch_size": 4, "sampler": WeightedRandomSampler(range(1, ROWS + 1), 30)},
        {"batch_sampler": [np.array([5, 3]), [np.int64(7)], (9, 0, 21)]},
    ],
)
def test_the_same_batches_with_their_indices(log, options):
    def passes(go):
        torch.manual_seed(0)
        loader = DataLoader(NUMBERED, **options)
        untracked = [batch["name"] for batch in loader]
        return untracked, go(loader, None), go(loader, 1), go(loader, None), torch.rand(1), len(loader)

    def plain(loader, stop):
        return [
            batch["name"] for _, batch in zip(range(99 if stop is None else stop + 1), loader, strict=False)
        ]

    expected = passes(plain)
    assert passes(lambda loader, stop: one_epoch(log, loader, stop)) == expected
    assert len(log.track(DataLoader(NUMBERED, **options), "train")) == expected[-1]
    tables = stored(log)
    assert all(table["id"] == table["loss"] for table in tables)
    assert sum(len(table["id"]) for table in tables) == sum(
        len(batch) for seen in expected[1:4] for batch in seen
    )


def test_the_loader_is_left_as_it_was(log):
    loader = DataLoader(NUMBERED, 4, collate_fn=relay)
    before = dict(vars(loader))
    one_epoch(log, loader)
    assert vars(loader) == before and log.track(loader, "train").dataset is NUMBERED


@pytest.mark.parametrize(
    "make_loader",
    [
        lambda: DataLoader(Stream(), 4),
        pytest.param(
            lambda: DataLoader(NUMBERED, 4, num_workers=2, in_order=False),
            marks=pytest.mark.skipif(torch.__version__ < (2, 6), reason="needs in_order"),
        ),
        lambda: list(DataLoader(NUMBERED, 4)),
    ],
    ids=["stream", "out of order", "list"],
)
def test_no_ids_where_they_cannot_be_known(log, make_loader):
    one_epoch(log, make_loader())
    (table,) = stored(log)
    assert "id" not in table and len(table["loss"]) == ROWS


def sort_in_place(samples):
    samples.sort(key=lambda sample: -sample["x"])
    return default_collate(samples)


def sort_a_copy(samples):
    return sort_in_place(list(samples))


def drop_the_first(samples):
    return relay(samples[1:])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("collate", [sort_in_place, sort_a_copy, drop_the_first])
def test_no_ids_from_a_collate_function_that_sorts_or_drops(log, collate, workers):
    with pytest.warns(LossCurvesWarning, match="without ids"):
        one_epoch(log, DataLoader(NUMBERED, 4, collate_fn=collate, num_workers=workers))
    assert "id" not in stored(log)[0]


def test_no_ids_for_a_loop_that_fetches_ahead(log):
    batches = iter(log.track(DataLoader(NUMBERED, 2), "train"))
    current = next(batches)
    for following in batches:
        log.add_batch("train", current["x"][:, 0], current["x"], current["x"])
        current = following
    log.add_batch("train", current["x"][:, 0], current["x"], current["x"])
    with pytest.warns(LossCurvesWarning, match="without ids"):
        assert log.end_epoch()["train"].count == ROWS


def test_no_ids_for_a_loop_that_takes_several_batches_at_once(log):
    batches = iter(log.track(DataLoader(NUMBERED, 2), "train"))
    for batch in [next(batches) for _ in range(4)]:
        log.add_batch("train", batch["x"][:, 0], batch["x"], batch["x"])
    with pytest.warns(LossCurvesWarning, match="without ids"):
        log.end_epoch()


def test_unusual_samples_pass_through_the_checks(log):
    dataset = [(torch.eye(2).to_sparse(), np.array(["a"]), 1j * torch.ones(1), number) for number in range(6)]
    for batch in log.track(
        DataLoader(dataset, 2, collate_fn=lambda samples: [*zip(*samples, strict=True)]), "train"
    ):
        log.add_batch("train", batch[3], batch[3], batch[3])
    log.end_epoch()
    assert stored(log)[0]["id"] == list(range(6))


def test_settings_reach_the_loaders_parts_while_they_are_listened_to():
    collate = partial(relay)
    loader = DataLoader(NUMBERED, 4, collate_fn=collate)
    with LoaderTap(loader):
        loader.batch_sampler.batch_size, loader.collate_fn.mixup = 11, False
        assert len(list(loader)) == 2 and pickle.loads(pickle.dumps(loader.collate_fn)).mixup is False
    assert collate.mixup is False


def test_validation_inside_the_training_loop(log):
    criterion = log.watch(nn.L1Loss())
    for batch in log.track(DataLoader(NUMBERED, 11), "train"):
        for inner in log.track(DataLoader(NUMBERED[:3], 2), "val"):
            criterion(inner["x"], inner["x"])
        criterion(2 * batch["x"], batch["x"])
    summary = log.end_epoch()
    assert [(summary[phase].count, summary[phase].loss) for phase in ("train", "val")] == [(22, 10.5), (3, 0)]


def test_the_bar_shows_the_loss(log, capsys):
    for shown in (None, True):
        for _ in log.track(DataLoader(NUMBERED, 4), "train", progress=shown):
            log.add_batch("train", 1.25)
        printed = capsys.readouterr().err
        assert ("loss 1.25" in printed and "/6" in printed) if shown else not printed


class Augmented(Dataset):
    def __init__(self):
        self.images = torch.rand(ROWS, 3, 8, 8, generator=torch.Generator().manual_seed(0))
        self.transform = {"rng": np.random.default_rng(0)}

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        noise = random.random() + np.random.rand() + torch.rand(()) + self.transform["rng"].random()
        return self.images[index] + noise / 10, index % 3


@pytest.mark.parametrize("workers", [0, 1])
def test_training_is_bit_identical_with_the_hooks(make_log, workers):
    def train(log):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(192, 3))
        optimizer, criterion = torch.optim.Adam(model.parameters()), nn.CrossEntropyLoss(label_smoothing=0.1)
        batches = DataLoader(Subset(Augmented(), range(20)), 6, shuffle=True, num_workers=workers)
        if log is not None:
            log.watch(criterion)
            batches = log.track(batches, "train", preview=True, progress=True)
        for _ in range(3):
            for x, y in batches:
                optimizer.zero_grad()
                criterion(model(x), y).backward()
                optimizer.step()
            if log is not None:
                log.end_epoch()
        states = (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.rand(),
            torch.get_rng_state().tolist(),
        )
        return [parameter.tolist() for parameter in model.parameters()], states

    def train_logged():
        with make_log(figure_every=1) as log:
            return train(log), log

    result, log = train_logged()
    assert result == train(None)
    assert len(load_run(log.log_dir).previews("train", range(20))) == 20


def previews(log, dataset, preview):
    for _ in log.track(DataLoader(dataset, collate_fn=len), "val", preview=preview):
        log.add_batch("val", [1.0])
    log.close()
    return load_run(log.log_dir).previews("val", [0])


PIXELS = torch.randint(256, (3, 6, 5), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


@pytest.mark.parametrize(
    "image",
    [
        PIXELS,
        PIXELS / 255,
        PIXELS / 127.5 - 1,
        (PIXELS / 255 - MEAN) / STD,
        Image.fromarray(PIXELS.permute(1, 2, 0).numpy()),
    ],
)
def test_normalised_pictures_look_right(log, image):
    picture = Image.open(io.BytesIO(previews(log, [{"label": 1, "image": image}], True)[0].image))
    assert np.array_equal(picture, PIXELS.permute(1, 2, 0))


def test_text_previews_and_none_unless_asked(make_log):
    assert (
        previews(make_log(), [([1, 2], 0)], lambda sample: f"tokens {sample[0]}")[0].text == "tokens [1, 2]"
    )
    private = make_log("private")
    previews(private, [("secret", PIXELS)], None)
    assert not load_run(private.log_dir).folder.fs.exists(f"{private.log_dir}/previews")


def test_a_failing_preview_function_only_warns(log):
    with pytest.warns(LossCurvesWarning, match="no more previews"):
        assert previews(log, [0], lambda sample: 1 / sample) == {}


def test_previews_are_bounded_and_follow_the_hardest():
    budget, rng, chosen = PreviewBudget([], 0), np.random.default_rng(0), []
    for _ in range(300):
        losses = rng.random(5000)
        chosen += budget.choose(np.arange(5000), losses)
    assert len(chosen) == len(set(chosen)) <= MAX_PREVIEWS
    assert PreviewBudget([], 0).choose(np.arange(5000), losses)[:5] == np.argsort(-losses)[:5].tolist()
