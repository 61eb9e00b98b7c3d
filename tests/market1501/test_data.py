import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from examples.market1501.data import InputError, open_market
from tests.market1501.helpers import TRAIN_IDENTITIES, name, prepare


def assert_same_data(found, expected):
    for part in ("train", "val", "query", "gallery"):
        ours, theirs = getattr(found, part), getattr(expected, part)
        assert [record[:3] for record in ours] == [record[:3] for record in theirs]
        np.testing.assert_array_equal(found.decode(ours), expected.decode(theirs))


def test_counts_cover_double_extensions_junk_and_distractors(root):
    assert [" ".join(line.split()) for line in open_market(root).counts().splitlines()] == [
        "train 36 images of 6 identities",
        "val 6 images of 6 identities",
        "query 8 images of 4 identities",
        "gallery 22 images of 4 identities, with 3 junk and 3 distractors",
    ]


def test_parent_folder_and_zip_give_the_same_data(root, tmp_path):
    (root / "query" / f"._{name(1, 1, 0)}").write_bytes(b"macOS metadata")
    assert_same_data(open_market(root.parent), open_market(root))
    for label, folder in (("outer", root.parent), ("inner", root)):
        shutil.make_archive(tmp_path / label, "zip", folder)
        assert_same_data(open_market(tmp_path / f"{label}.zip"), open_market(root))


@pytest.mark.parametrize("train_all", [True, False])
def test_prepared_layout_gives_the_same_data(root, tmp_path, train_all):
    prepared = tmp_path / "Market [copy]" / "pytorch"
    prepare(root, prepared, train_all)
    for source in (prepared, prepared.parent):
        assert_same_data(open_market(source), open_market(root))


def test_validation_takes_one_image_an_identity_and_leaves_each_some_training(root):
    shutil.copy(root / "query" / name(1, 1, 0), root / "bounding_box_train" / name(99, 1, 0))
    market, whole = open_market(root), open_market(root, validate=False)
    assert tuple(record.identity for record in market.val) == TRAIN_IDENTITIES
    assert {record.identity for record in market.train} == {*TRAIN_IDENTITIES, 99}
    assert sorted(market.train + market.val) == whole.train
    assert whole.val == []


@pytest.mark.parametrize("kind", ["missing", "wrong folder", "cut zip"])
def test_a_wrong_source_is_named_with_where_to_get_the_data(tmp_path, kind):
    source = tmp_path / "source"
    if kind == "wrong folder":
        (source / "query").mkdir(parents=True)
    elif kind == "cut zip":
        source.write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=re.escape(str(source)) + ".*https://"):
        open_market(source)


@pytest.mark.parametrize("kept", [0, 900])
def test_an_unreadable_image_is_named(root, kept):
    path = root / "query" / name(1, 1, 0)
    path.write_bytes(path.read_bytes()[:kept])
    market = open_market(root)
    with pytest.raises(InputError, match=path.name):
        market.decode(market.query)


def test_a_damaged_image_in_a_zip_is_named(root, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "market", "zip", root))
    content = bytearray(archive.read_bytes())
    start = content.index(name(1488, 1, 6).encode()) + len(name(1488, 1, 6))
    content[start : start + 40] = b"\xff" * 40
    archive.write_bytes(content)
    market = open_market(archive)
    with pytest.raises(InputError, match=name(1488, 1, 6)):
        market.decode(market.query)


def test_a_foreign_image_or_an_empty_folder_is_named(root):
    (root / "query" / "holiday.jpg").touch()
    with pytest.raises(InputError, match=r"holiday\.jpg is not named like"):
        open_market(root)
    for path in (root / "query").glob("*.jpg"):
        path.unlink()
    with pytest.raises(InputError, match="query holds no"):
        open_market(root)
