"""A torchvision ResNet that turns a person's picture into 512 values, and those into identity scores."""

from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models import ResNet, get_model

from .data import InputError
from .recipes import Recipe

FEATURES = 512


class ReidModel(nn.Module):
    def __init__(self, resnet: ResNet, recipe: Recipe, identities: int) -> None:
        super().__init__()
        stages = [resnet.layer1, resnet.layer2, resnet.layer3, resnet.layer4][: recipe.stages]
        convolutions = [module for module in stages[-1].modules() if isinstance(module, nn.Conv2d)]
        for convolution in convolutions:
            if convolution.stride == (2, 2):
                convolution.stride = (recipe.last_stride, recipe.last_stride)
        if recipe.freeze_first_stage:
            freeze_first_stage(resnet)
        # Pooling before the ReLU gives the same values for a quarter of the ReLU's work.
        self.backbone = nn.Sequential(resnet.conv1, resnet.bn1, resnet.maxpool, resnet.relu, *stages)

        pool = nn.AdaptiveMaxPool2d if recipe.pooling == "max" else nn.AdaptiveAvgPool2d
        pooled = convolutions[-1].out_channels * recipe.stripes
        bottleneck, scores = nn.Linear(pooled, FEATURES, bias=False), nn.Linear(FEATURES, identities)
        nn.init.kaiming_normal_(bottleneck.weight, mode="fan_out")
        nn.init.normal_(scores.weight, std=1e-4)
        nn.init.zeros_(scores.bias)
        self.neck = nn.Sequential(
            pool((recipe.stripes, 1)),
            nn.Flatten(),
            nn.BatchNorm1d(pooled) if recipe.pooling == "max" else nn.Identity(),  # maxima are far from 0
            bottleneck,
            nn.BatchNorm1d(FEATURES),
        )
        self.classifier = nn.Sequential(nn.Dropout(recipe.dropout), scores)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.neck(self.backbone(images))
        return features, self.classifier(features)


def freeze_first_stage(resnet: ResNet) -> None:
    """Fold the early batch norms into their convolutions, and end the backward pass before them."""
    resnet.eval()
    for block in (resnet, *resnet.layer1):
        for name, norm in list(block.named_children()):
            if isinstance(norm, nn.BatchNorm2d):
                convolution = name.replace("bn", "conv")
                setattr(block, convolution, fuse_conv_bn_eval(getattr(block, convolution), norm))
                setattr(block, name, nn.Identity())
    resnet.conv1.requires_grad_(False)
    resnet.layer1.requires_grad_(False)


def pretrained_resnet(backbone: str, weights: str) -> ResNet:
    """`weights` is a .safetensors or .pth file, a Hugging Face model name, or "random"."""
    resnet = get_model(backbone)
    if weights == "random":
        return resnet
    try:
        is_file = Path(weights).is_file() or weights.endswith((".safetensors", ".pth", ".pt"))
        path = weights if is_file else hf_hub_download(weights, "model.safetensors")
        state = (
            load_file(path) if path.endswith(".safetensors") else torch.load(path, "cpu", weights_only=True)
        )
        resnet.load_state_dict(state)
    except Exception as error:  # the hub, the two file formats and torch share no narrower class
        raise InputError(
            f"Can't load {backbone} weights from {weights}: {str(error)[:300]}\n"
            f"Pass --weights with a file or Hugging Face model that holds torchvision's {backbone}."
        ) from error
    return resnet
