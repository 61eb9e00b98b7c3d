"""The answers behind the views."""

import csv
import io
import json
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.tensorboard import SummaryWriter

from tb_losscurves import LossLogger
from tb_losscurves.dashboard import cache
from tb_losscurves.dashboard.thinning import cloud_points, line_points
from tests.dashboard.helpers import asker, write_classifier, write_losses, write_regression


@given(st.lists(st.floats(width=32), min_size=1, max_size=300), st.integers(4, 40))
def test_a_thinned_line_keeps_its_ends_its_extremes_and_a_gap(numbers, most):
    values = np.array(numbers)
    kept = line_points(values, most)
    finite = np.isfinite(values)
    assert (kept[0], kept[-1]) == (0, len(values) - 1)
    assert len(kept) <= 1.5 * most + 2
    assert finite[kept].all() == finite.all()
    if finite.any():
        assert {values[finite].min(), values[finite].max()} <= set(values[kept])


def test_a_thinned_cloud_keeps_both_ends_of_each_axis():
    x, y = np.random.default_rng(1).normal(size=(2, 100_000))
    x[5] = np.nan
    kept = cloud_points(1000, x, y)
    assert len(kept) <= 1000
    assert {np.nanargmin(x), np.nanargmax(x), y.argmin(), y.argmax()} <= set(kept)


def test_another_tools_long_curve_is_thinned_until_zoomed(tmp_path):
    with SummaryWriter(tmp_path / "plain") as writer:
        for step in range(5000):
            writer.add_scalar("Loss/train", 99 if step == 1234 else 1 / (1 + step), step)
        for step in (0, 1, 2, 1, 2):
            writer.add_scalar("Accuracy/eval", 0.5 + step / 8, step)
    ask = asker(tmp_path)
    assert ask("overview")["first_metrics"] == ["loss", "top1_error"]
    question = {"axis": "step", "runs": ["plain"], "phases": ["train", "val"]}
    [whole] = ask("curves", metric="loss", **question)["curves"]
    assert len(whole["x"]) <= 702
    assert whole["y"][whole["x"].index(1234)] == 99
    [part] = ask("curves", metric="loss", window=[100, 200], **question)["curves"]
    assert part["x"] == list(range(99, 202))
    [error] = ask("curves", metric="top1_error", **question)["curves"]
    assert (error["y"], error["restarts"]) == ([0.5, 0.375, 0.25], [1])
    assert [line["x"] for line in error["superseded"]] == [[1, 2]]


def test_every_loss_has_one_bin_and_the_bin_lists_it(tmp_path):
    write_losses(tmp_path / "run", [[0, -1, np.nan, np.inf, 1, 1.7, 1.8, 1e-30, 3e38]])
    ask, where = asker(tmp_path), {"run": "run", "phase": "train", "epoch": 0}
    bins = ask("histogram", **where)["bins"]
    listed = {
        name: sorted(each["id"] for each in ask("samples", **where, bin=name)["samples"]) for name in bins
    }
    assert {name: len(ids) for name, ids in listed.items()} == bins
    assert sum(bins.values()) == 9
    assert [listed[name] for name in ("zero", "non_finite", "0", "1")] == [
        ["0", "1"],
        ["2", "3"],
        ["4", "5"],
        ["6"],
    ]
    assert [each["loss"] for each in ask("samples", **where)["samples"][:2]] == ["NaN", "inf"]


@pytest.mark.parametrize("spacing", [1, 100_000])
def test_many_classes_show_the_most_confused(tmp_path, spacing):
    targets = torch.arange(3000) % 500 * spacing
    predictions = torch.where((targets == 7 * spacing) & (torch.arange(3000) > 1000), 400 * spacing, targets)
    ids = torch.arange(3000) + 2**60
    with LossLogger(tmp_path / "run", task="multiclass", figure_every=0) as log:
        log.add_batch("val", (predictions != targets).float(), predictions, targets, ids=ids)
        log.end_epoch()
    ask, where = asker(tmp_path), {"run": "run", "phase": "val"}
    matrix = ask("predictions", **where, epoch=0)
    assert (matrix["classes"][:2], matrix["class_count"]) == ([7 * spacing, 400 * spacing], 500)
    assert (matrix["counts"][0][:2], matrix["totals"][:2], matrix["wrong"]) == ([2, 4], [6, 6], 4)
    worst = ask("samples", **where, epoch=0)["samples"][0]["id"]
    assert worst == str(2**60 + 1007)
    assert ask("details", **where, ids=[worst])["samples"][0]["y"] == [1]


def test_the_csv_joins_up_from_its_parts(tmp_path):
    write_losses(tmp_path / "run", [np.arange(25_000)] * 2)
    ask = asker(tmp_path)
    parts = [ask("suspects_csv", run="run", phase="train", page=page) for page in range(5)]
    assert parts[0]["pages"] == 5
    rows = list(csv.DictReader(io.StringIO("".join(part["text"] for part in parts))))
    assert [int(row["id"]) for row in rows] == list(range(24_999, -1, -1))
    assert len(json.dumps(ask("data_map", run="run", phase="train"))) < 100_000


def test_regressions_are_compared_by_loss(tmp_path):
    write_regression(tmp_path / "near", 0.9)
    write_regression(tmp_path / "far", 0.5)
    ask, pair = asker(tmp_path), {"a": "far", "b": "near", "phase": "val"}
    assert ask("compare", **pair)["test"] == "paired t-test"
    assert ask("changes", **pair, change="broken")["total"] == 0
    assert ask("changes", **pair, change="fixed", page=99)["samples"][-1]["id"] == "0"


def test_a_regression_with_several_outputs_lists_them_all(tmp_path):
    write_regression(tmp_path / "near", 0.9, outputs=3)
    write_regression(tmp_path / "far", 0.5, outputs=3)
    ask = asker(tmp_path)
    most_improved = ask("changes", a="far", b="near", phase="val", change="fixed")["samples"][0]
    assert (most_improved["id"], most_improved["target"]) == ("19", [2, 4, 6])
    suspect = ask("suspects", run="far", phase="val")["samples"][0]
    assert suspect["target"] == pytest.approx((1 + int(suspect["id"]) / 19) * np.array([1, 2, 3]))
    rows = csv.DictReader(io.StringIO(ask("suspects_csv", run="far", phase="val")["text"]))
    assert {row["id"]: row["target"] for row in rows}["19"] == "[2.0, 4.0, 6.0]"


def test_the_widest_regressions_answers_stay_under_2_mb(tmp_path):
    predictions, targets = np.random.default_rng(0).normal(size=(2, 12_000, 6))
    with LossLogger(tmp_path / "run", task="regression", figure_every=0) as log:
        log.add_batch("val", (predictions - targets) ** 2, predictions, targets, ids=range(12_000))
    ask, where = asker(tmp_path), {"run": "run", "phase": "val"}
    pair = {"a": "run", "b": "run", "phase": "val"}
    for answer in (
        ask("suspects_csv", **where),
        ask("predictions", **where, epoch=0),
        ask("compare", **pair),
    ):
        assert 100_000 < len(json.dumps(answer)) < 2_000_000


def test_a_run_written_anew_is_not_answered_from_the_cache(tmp_path):
    ask = asker(tmp_path)
    for values, hardest in (([1, 2], "1"), ([2, 1], "0")):
        write_losses(tmp_path / "run", [values])
        ask("overview")
        assert ask("samples", run="run", phase="train", epoch=0)["samples"][0]["id"] == hardest
        shutil.rmtree(tmp_path / "run")
        assert ask("overview")["runs"] == []


def test_a_damaged_sample_file_costs_only_its_run(tmp_path):
    for name in ("good", "bad"):
        write_classifier(tmp_path / name, [1], [3])
    for path in (tmp_path / "bad").rglob("*.parquet"):
        path.write_bytes(path.read_bytes()[:100])
    ask = asker(tmp_path)
    assert len(ask("overview")["runs"]) == 2
    assert "cannot be read" in ask("records", run="bad", phase="val")["unavailable"]
    assert ask("records", run="good", phase="val")["kind"] == "classes"


def test_the_cache_is_bounded_in_bytes():
    for number in range(10):
        cache.remembered(("block", number), lambda: {"rows": np.empty(cache.MAX_BYTES // 4, np.uint8)})
    assert [key for key in cache.store if key[0] == "block"] == [("block", 7), ("block", 8), ("block", 9)]
    cache.store.clear()


def test_a_result_larger_than_the_cache_is_not_worked_out_for_each_page():
    computed = []

    def rank(name):
        computed.append(name)
        return np.empty(2 * cache.MAX_BYTES, np.uint8)[1:]

    for page, name in enumerate("ababcca"):
        cache.remembered(("ranking", name), partial(rank, name))
        cache.remembered(("details", page), dict)
    assert computed == list("abca")
    cache.store.clear()


def test_an_epoch_larger_than_the_cache_is_read_once_for_all_its_pages():
    computed = []

    def read(name):
        computed.append(name)
        return pa.chunked_array([np.empty(cache.MAX_BYTES, np.uint8)])

    for name in "abcd" * 3:
        cache.remembered(("column", name), partial(read, name))
    assert computed == list("abcd")
    cache.store.clear()
