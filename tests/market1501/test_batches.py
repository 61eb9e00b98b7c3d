from dataclasses import replace

import pytest
import torch
from PIL import Image
from torchvision import transforms

from examples.market1501.batches import IdentityBatches, plain_input, training_input
from examples.market1501.data import open_market
from examples.market1501.recipes import PRESETS, Recipe


def test_ranks_get_equally_many_whole_batches_and_no_image_twice():
    labels = torch.arange(203) % 17
    samplers = [IdentityBatches(labels, replace(PRESETS["cpu"], batch_size=8), rank, 3) for rank in range(3)]
    dealt = torch.tensor([list(sampler) for sampler in samplers])
    assert dealt.shape == (3, len(samplers[0]), 8) == (3, 8, 8)
    assert len(dealt.unique()) == dealt.numel()
    groups = labels[dealt].view(-1, 4)
    assert (groups[:, 0] == groups[:, 3]).float().mean() > 0.6
    assert list(samplers[0]) == dealt[0].tolist()
    samplers[0].epoch = 1
    assert list(samplers[0]) != dealt[0].tolist()


def test_plain_input_agrees_with_the_usual_transforms(root):
    market = open_market(root)
    usual = transforms.Compose(
        [
            transforms.Resize((256, 128), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        ]
    )
    expected = torch.stack([usual(Image.open(record.path)) for record in market.query])
    ours = plain_input(torch.from_numpy(market.decode(market.query)), PRESETS["baseline"])
    assert (ours - expected).abs().mean() < 0.01


def test_each_image_gets_its_own_shift_and_mirror():
    torch.manual_seed(0)
    pixels = torch.zeros(600, 128, 64, 3, dtype=torch.uint8)
    pixels[:, 50, 10] = 255
    images = training_input(pixels, Recipe(scale=1, padding=2))
    spots = {tuple(spot[1:]) for spot in (images[:, 0] > 2).nonzero().tolist()}
    assert spots == {(y, x) for y in range(48, 53) for x in (*range(8, 13), *range(51, 56))}


def test_erasing_hits_its_share_of_images_and_never_the_stored_pixels():
    torch.manual_seed(0)
    pixels = torch.full((400, 128, 64, 3), 255, dtype=torch.uint8)
    images = training_input(pixels, Recipe(scale=1, padding=0, erasing=0.25))
    erased = (images[:, 0] < 1).float().mean((1, 2))
    assert (erased > 0).float().mean() == pytest.approx(0.25, abs=0.06)
    assert erased.max() <= 0.3
    assert pixels.min() == 255
