"""A small generated data set in Market-1501's layout: each identity wears two flat colours."""

import numpy as np
from PIL import Image

TRAIN_IDENTITIES = (2, 7, 10, 11, 12, 20)
TEST_IDENTITIES = (1, 3, 4, 1488)


def name(identity, camera, frame):
    label = "-1" if identity == -1 else f"{identity:04d}"
    return f"{label}_c{camera}s1_{frame:06d}_00.jpg" + (".jpg" if identity == 1488 else "")


def write_market(parent):
    """Train 6 x 7 images, query 4 x 2, and gallery 4 x 4 plus 3 junk and 3 distractors."""
    rng = np.random.default_rng(0)
    root = parent / "Market-1501-v15.09.15"
    clothes = {i: rng.integers(0, 256, (2, 1, 3)) for i in (-1, 0, *TRAIN_IDENTITIES, *TEST_IDENTITIES)}
    clothes[4] = clothes[3]  # look-alikes, so that no model scores perfectly
    shots = {
        "bounding_box_train": [(i, 1 + n % 3) for i in TRAIN_IDENTITIES for n in range(7)],
        "query": [(i, camera) for i in TEST_IDENTITIES for camera in (1, 2)],
        "bounding_box_test": [(i, camera) for i in (-1, 0, *TEST_IDENTITIES) for camera in (1, 2, 3)]
        + [(i, 3) for i in TEST_IDENTITIES],
    }
    for folder, people in shots.items():
        (root / folder).mkdir(parents=True)
        (root / folder / "Thumbs.db").write_bytes(b"not an image")
        for frame, (identity, camera) in enumerate(people):
            pixels = clothes[identity].repeat(64, axis=0) + rng.normal(0, 12, (128, 64, 3))
            image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            image.save(root / folder / name(identity, camera, frame))
    return root


def prepare(root, destination, train_all):
    """Copy to one folder an identity, as the common preparation script does."""
    for source, part in (
        ("bounding_box_train", "train"),
        ("query", "query"),
        ("bounding_box_test", "gallery"),
    ):
        for path in sorted((root / source).glob("*.jpg")):
            identity = path.name.split("_")[0]
            parts = [part]
            if part == "train":
                parts = ["train" if (destination / "val" / identity).exists() else "val"]
                parts += ["train_all"] * train_all
            for folder in (destination / each / identity for each in parts):
                folder.mkdir(parents=True, exist_ok=True)
                (folder / path.name).write_bytes(path.read_bytes())
