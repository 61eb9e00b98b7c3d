"""Everything that decides what a training learns. A recipe is also the run's hyperparameters."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """The defaults are the ResNet-50 baseline."""

    backbone: str = "resnet50"
    stages: int = 4  # how many of the ResNet's four stages are kept
    freeze_first_stage: bool = False
    last_stride: int = 2
    pooling: str = "average"
    stripes: int = 1  # horizontal bands, pooled apart
    dropout: float = 0.5

    scale: int = 2  # 2 makes the 128 × 64 images 256 × 128
    padding: int = 10
    erasing: float = 0.0  # chance that a rectangle is blanked
    brightness: float = 0.0

    epochs: int = 60
    batch_size: int = 32  # for each process
    group_size: int = 1  # images of one identity that enter a batch together
    label_smoothing: float = 0.0
    triplet_weight: float = 0.0

    optimizer: str = "sgd"
    head_lr: float = 0.05
    backbone_lr: float = 0.005
    weight_decay: float = 5e-4
    warm_up: float = 0.0  # share of all steps
    decay: str = "step"

    seed: int = 0
    validate: bool = True
    max_batches: int | None = None


PRESETS = {
    "baseline": Recipe(),
    "strong": Recipe(last_stride=1, label_smoothing=0.1, erasing=0.5, warm_up=5 / 60),
    "cpu": Recipe(
        backbone="resnet18",
        stages=3,
        freeze_first_stage=True,
        pooling="max",
        stripes=4,
        dropout=0.0,
        scale=1,
        padding=4,
        erasing=0.5,
        brightness=0.15,
        epochs=16,
        group_size=4,
        label_smoothing=0.1,
        triplet_weight=1.0,
        optimizer="adamw",
        head_lr=3e-3,
        backbone_lr=1e-3,
        weight_decay=0.05,
        warm_up=0.15,
        decay="linear",
    ),
}
