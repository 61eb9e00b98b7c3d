"""From decoded images to the model's input. Transforms work on whole batches, on the model's device."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Sampler

from .recipes import Recipe

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
GREY = 115  # about 0 once normalised


class IdentityBatches(Sampler[list[int]]):
    """Shuffled whole batches, dealt evenly to the ranks, in which an identity's images come in groups.

    No image is repeated within an epoch. Those that don't fill a batch on every rank sit the epoch out.
    """

    def __init__(self, labels: Tensor, recipe: Recipe, rank: int = 0, ranks: int = 1) -> None:
        self.labels, self.recipe, self.rank, self.ranks = labels, recipe, rank, ranks
        self.epoch = 0

    def __len__(self) -> int:
        whole = len(self.labels) // (self.recipe.batch_size * self.ranks)
        return min(whole, self.recipe.max_batches or whole)

    def __iter__(self) -> Iterator[list[int]]:
        generator = torch.Generator().manual_seed(hash((self.recipe.seed, self.epoch)))
        size, group = self.recipe.batch_size, self.recipe.group_size
        order = torch.randperm(len(self.labels), generator=generator)[: len(self.labels) // group * group]
        place_of_identity = torch.randperm(int(self.labels.max()) + 1, generator=generator)
        groups = order[place_of_identity[self.labels[order]].argsort(stable=True)].view(-1, group)
        order = groups[torch.randperm(len(groups), generator=generator)].flatten()
        return (batch.tolist() for batch in order.split(size)[self.rank :: self.ranks][: len(self)])


def plain_input(pixels: Tensor, recipe: Recipe) -> Tensor:
    """uint8 [B, 128, 64, 3] to normalised float [B, 3, H, W], stored channels last."""
    return normalise(enlarge(pixels, recipe.scale).float())


def training_input(pixels: Tensor, recipe: Recipe) -> Tensor:
    """The same, with each image mirrored, shifted, partly erased and brightened by its own random draw."""
    count, pad = len(pixels), recipe.padding
    mirrored = (torch.rand(count) < 0.5).tolist()
    pixels = torch.stack(
        [image.flip(1) if flip else image for image, flip in zip(pixels, mirrored, strict=True)]
    )
    pixels = enlarge(pixels, recipe.scale)
    _, height, width, _ = pixels.shape
    padded = functional.pad(pixels, (0, 0, pad, pad, pad, pad), value=GREY)
    corners = torch.randint(2 * pad + 1, (count, 2)).tolist()
    pixels = torch.stack([padded[i, y : y + height, x : x + width] for i, (y, x) in enumerate(corners)])
    for index in (torch.rand(count) < recipe.erasing).nonzero().flatten().tolist():
        erase_rectangle(pixels[index])
    images = pixels.float()
    if recipe.brightness:
        images *= images.new_empty(count, 1, 1, 1).uniform_(1 - recipe.brightness, 1 + recipe.brightness)
    return normalise(images)


def enlarge(pixels: Tensor, scale: int) -> Tensor:
    if scale == 1:
        return pixels
    images = pixels.permute(0, 3, 1, 2)
    if images.is_cpu:  # only the CPU has the much faster uint8 kernel
        images = functional.interpolate(images, scale_factor=scale, mode="bicubic")
    else:
        images = functional.interpolate(images.float(), scale_factor=scale, mode="bicubic").clamp_(0, 255)
    return images.permute(0, 2, 3, 1)


def erase_rectangle(image: Tensor) -> None:
    """Blank 2% to 30% of the image, in a shape from 1:3 to 3:1 that is cut to fit."""
    height, width, _ = image.shape
    size, shape, down, across = torch.rand(4).tolist()
    area, aspect = (0.02 + 0.28 * size) * height * width, 3 ** (2 * shape - 1)
    tall, wide = min(height, int((area * aspect) ** 0.5)), min(width, int((area / aspect) ** 0.5))
    top, left = round(down * (height - tall)), round(across * (width - wide))
    image[top : top + tall, left : left + wide] = GREY


def normalise(images: Tensor) -> Tensor:
    # Broadcasting over whole rows vectorises, and over three channels it does not.
    row = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).repeat(1, images.shape[2]).view(2, -1, 3)
    mean, std = row.to(images.device, non_blocking=True)
    return images.sub_(mean).div_(std).permute(0, 3, 1, 2)
