"""Find Market-1501 in a folder or zip file, split it, and decode its images."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.zip import ZipFileSystem
from PIL import Image

JUNK = -1
DISTRACTOR = 0
HEIGHT, WIDTH = 128, 64
NAME = re.compile(r"(-1|\d+)_c(\d+)s\d+_\d+_\d+(\.jpg)+", re.IGNORECASE)
WHERE_TO_GET = (
    "Download Market-1501-v15.09.15.zip, which is for research only, from "
    "https://zheng-lab-anu.github.io/Project/project_reid.html and pass it, zipped or not, as --data."
)
# Each layout lists its training folders, then its query folder, then its gallery folder.
LAYOUTS = (
    ("bounding_box_train", "query", "bounding_box_test"),
    ("train_all", "query", "gallery"),
    ("train", "val", "query", "gallery"),
)


class InputError(ValueError):
    """Something that the user passed can't be used. The message says what and why."""


class Record(NamedTuple):
    name: str
    identity: int
    camera: int
    path: str


@dataclass(frozen=True)
class Market:
    """Every list is sorted by name, so a sample has the same index in every layout."""

    source: Path
    files: AbstractFileSystem
    train: list[Record]
    val: list[Record]
    query: list[Record]
    gallery: list[Record]

    def decode(self, records: Sequence[Record]) -> np.ndarray:
        """The images as one uint8 array of shape [N, 128, 64, 3], at 24 KB each."""
        pixels = np.empty((len(records), HEIGHT, WIDTH, 3), np.uint8)
        for index, record in enumerate(records):
            try:
                with Image.open(BytesIO(self.files.cat_file(record.path))) as image:
                    pixels[index] = np.asarray(image.convert("RGB").resize((WIDTH, HEIGHT)))
            except (OSError, zipfile.BadZipFile, zlib.error) as error:
                raise InputError(f"Can't read the image {record.path} in {self.source}: {error}") from error
        return pixels

    def classes(self) -> dict[int, int]:
        """A class number for each identity. The training identities come first, as the classifier's."""
        identities = dict.fromkeys(record.identity for record in self.train + self.query + self.gallery)
        return {identity: number for number, identity in enumerate(identities)}

    def counts(self) -> str:
        lines = []
        for part in ("train", "val", "query", "gallery"):
            sizes = Counter(record.identity for record in getattr(self, part))
            total, junk, distractors = sizes.total(), sizes.pop(JUNK, 0), sizes.pop(DISTRACTOR, 0)
            extras = f", with {junk:,} junk and {distractors:,} distractors" if junk or distractors else ""
            lines.append(f"{part:<8}{total:>7,} images of {len(sizes):,} identities{extras}")
        return "\n".join(lines)


def names_and_cameras(records: Sequence[Record]) -> dict[str, list]:
    return {"file": [record.name for record in records], "camera": [record.camera for record in records]}


def identity_name(identity: int) -> str:
    return {JUNK: "junk", DISTRACTOR: "distractor"}.get(identity, f"{identity:04d}")


def open_market(source: Path, *, validate: bool = True) -> Market:
    if source.is_dir():
        files, root = LocalFileSystem(), source.resolve().as_posix()
    elif zipfile.is_zipfile(source):
        files, root = ZipFileSystem(str(source)), ""
    else:
        problem = "is neither a folder nor a whole zip file" if source.exists() else "does not exist"
        raise InputError(f"{source} {problem}. {WHERE_TO_GET}")

    *train_folders, query_folder, gallery_folder = find_folders(files, root, source)
    train = sorted(record for folder in train_folders for record in list_images(files, folder))
    train, val = split_validation(train) if validate else (train, [])
    query, gallery = list_images(files, query_folder), list_images(files, gallery_folder)
    return Market(source, files, train, val, query, gallery)


def find_folders(files: AbstractFileSystem, root: str, source: Path) -> list[str]:
    for parent in (root, *sorted(files.ls(root, detail=False))):
        for base in (parent, f"{parent}/pytorch"):
            for layout in LAYOUTS:
                folders = [f"{base}/{name}" for name in layout]
                if "__MACOSX" not in base and all(map(files.isdir, folders)):
                    return folders
    expected = "; or ".join(", ".join(layout) for layout in LAYOUTS)
    raise InputError(f"{source} does not hold Market-1501. Expected the folders {expected}. {WHERE_TO_GET}")


def list_images(files: AbstractFileSystem, folder: str) -> list[Record]:
    records = []
    for path in files.find(folder):
        name = PurePosixPath(path).name
        if name.startswith(".") or not name.lower().endswith(".jpg"):
            continue
        if not (parts := NAME.fullmatch(name)):
            raise InputError(
                f"{path} is not named like a Market-1501 image, such as 0001_c1s1_001051_00.jpg."
            )
        records.append(Record(name, int(parts[1]), int(parts[2]), path))
    if not records:
        raise InputError(f"{folder} holds no .jpg images.")
    return sorted(records)


def split_validation(records: list[Record]) -> tuple[list[Record], list[Record]]:
    """Hold out the first image of each identity that has more than one."""
    sizes = Counter(record.identity for record in records)
    first = {record.identity: record for record in reversed(records)}
    val = {record for identity, record in first.items() if sizes[identity] > 1}
    return [record for record in records if record not in val], sorted(val)
