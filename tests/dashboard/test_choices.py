"""Choosing an experiment, a ranking and an axis, and carrying the choices elsewhere."""

import math
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.dashboard.helpers import write_classifier, write_regression, write_steps
from tests.reading.helpers import write_curves


def test_the_tab_opens_on_the_newest_experiment_and_stays_on_it(open_tab, serve, tmp_path):
    write_regression(tmp_path / "line/near", 0.9)
    for name in ("a", "b"):
        write_classifier(tmp_path / "pets" / name, [1, 2], [0])
    tab = open_tab(serve("--logdir", tmp_path))
    expect(tab(".leaderboard .name")).to_have_text(["pets/a", "pets/b"])
    write_regression(tmp_path / "line/far", 0.5)
    tab.reload_data()
    expect(tab.control("Experiment")).to_contain_text("line (2 runs)")
    expect(tab(".verdict strong")).to_have_text("pets/a")
    tab.control("Experiment").select_option("line (2 runs)")
    expect(tab(".leaderboard .name")).to_have_text(["line/near", "line/far"])


def test_any_metric_ranks_and_numbers_filter_as_numbers(open_tab, serve, tmp_path):
    for name, lr, loss, score in (("a", 1e-4, 1, 0.2), ("b", 1.5e-4, 2, 0.6), ("c", 1e-5, 3, 0.4)):
        curves = {"loss/test": [5, loss], "mAP/test": [score, 0.1], "tokens": [9, 5 - loss]}
        write_curves(tmp_path / name, curves, {"lr": lr})
    tab = open_tab(serve("--logdir", tmp_path))
    names = tab(".leaderboard .name")
    expect(tab(".verdict")).to_contain_text("atest loss 1.000")
    tab.control("Rank by").select_option("test mAP")
    expect(names).to_have_text(["b", "c", "a"])
    assert tab.named("Best test mAP against lr")["b"]["y"] == [0.6]
    assert tab.named("mAP")["best epoch"]["y"] == [0.6, 0.4, 0.2]
    tab.control("Rank by").select_option("tokens")
    expect(names).to_have_text(["c", "b", "a"])
    tab.control("Rank by").select_option("test loss")
    expect(names).to_have_text(["a", "b", "c"])
    tab.control("Direction").select_option("highest")
    expect(tab(".verdict")).to_contain_text("5.000")
    for text, name in (("lr=0.0001", "a"), ("lr=1e-5", "c")):
        tab.control("Filter runs").fill(text)
        expect(names).to_have_text([name])


def test_a_group_shows_its_failed_seed_and_its_whole_length(open_tab, serve, tmp_path):
    for seed, values in enumerate([[4, 3, 2, 1], [6, 5], [5, math.nan]]):
        write_curves(tmp_path / f"wide_seed{seed}", {"loss/val": values}, {"seed": seed, "lr": 1})
    write_curves(tmp_path / "thin_seed0", {"loss/val": [9, 8]}, {"seed": 0, "lr": 2})
    tab = open_tab(serve("--logdir", tmp_path))
    tab.control("Group seeds").check()
    expect(tab(".leaderboard tbody tr").first).to_contain_text("non-finite 1/3")
    tab.wait_for("Loss", "data.some((trace) => trace.fill)")
    lines = tab.named("Loss")
    assert lines["lr=1 · val"]["y"] == [5, 4, 2, 1]
    assert lines["fewer seeds from here"]["text"] == ["2 seeds", "1 seed"]
    tab.control("Filter runs").fill("wide")
    expect(tab(".leaderboard .name")).to_have_text(["lr=1"])
    tab.control("Smoothing").fill("6")
    tab.wait_for("Loss", "data.some((trace) => trace.hovertemplate?.includes('smoothed'))")
    band = next(trace["y"] for trace in tab.traces("Loss") if "fill" in trace)
    mean = np.array(tab.named("Loss")["lr=1 · val"]["y"])
    assert (mean <= band[:4]).all() and (mean >= band[:3:-1]).all()
    assert re.search("Band: .* Smoothed with weight 0.9", tab.export("Loss", "SVG").decode())


def test_zooming_changes_neither_the_values_nor_the_axis(open_tab, serve, tmp_path):
    write_curves(tmp_path / "long", {"loss/val": 1 + np.sin(np.arange(3000) / 40) ** 2})
    tab = open_tab(serve("--logdir", tmp_path))
    tab.control("Smoothing").fill("9")
    tab.wait_for("Loss", "data[1]?.hovertemplate?.includes('smoothed')")
    whole = tab.named("Loss")["long · val"]
    tab.drag("Loss", (1000, 1.7), (1400, 1.2))
    tab.wait_for("Loss", "data[1].x[0] > 900")
    part = tab.named("Loss")["long · val"]
    before = dict(zip(whole["x"], whole["y"], strict=True))
    shared = [(before[x], y) for x, y in zip(part["x"], part["y"], strict=True) if x in before]
    assert len(shared) > 20 and all(one == other for one, other in shared)
    assert tab.layout("Loss")["yaxis"]["range"] == pytest.approx([1.2, 1.7], abs=0.02)

    write_curves(tmp_path / "stepped", {"loss/val": {0: 2, 50_000: 1}})
    tab.reload_data()
    expect(tab(".leaderboard .name")).to_have_count(2)
    expect(tab.frame.get_by_role("button", name="Epoch", exact=True)).to_have_attribute(
        "aria-pressed", "true"
    )
    tab.press("Reset zoom")
    tab.wait_for("Loss", "layout.xaxis.title.text === 'Step' && layout.yaxis.autorange")


def test_steps_terms_and_the_rate_share_either_axis(open_tab, serve, tmp_path):
    write_steps(tmp_path / "run", epochs=2)
    tab = open_tab(serve("--logdir", tmp_path))
    lines = tab.named("Loss")
    assert (lines["run · train"]["x"], lines["run · val"]["x"]) == (list(range(1, 61)), [30, 60])
    assert tab.named("loss.penalty")["run · train"]["y"] == [0.25] * 60
    tab.control("Add metric").select_option("lr")
    assert len(tab.named("lr")["run · train"]["x"]) == 60
    tab.press("Epoch")
    tab.wait_for("lr", "layout.xaxis.title.text === 'Epoch' && data[0].x.at(-1) === 1")
    tab.control("Terms").uncheck()
    expect(tab.chart("loss.penalty")).to_have_count(0)


def test_a_link_carries_the_choices_and_tabs_keep_their_own(open_tab, sweep_address):
    tab = open_tab(sweep_address)
    tab.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.view("Predictions")
    tab("input[type=range]:enabled").press("Home")
    tab.click_at("baseline, epoch 0", 2, 1)
    tab.expect_cards([19, 16, 13, 10, 4, 1])
    tab.press("Copy link")
    expect(tab("text=Copied")).to_be_visible()
    link = tab.frame.evaluate("navigator.clipboard.readText()")

    elsewhere = open_tab(link)
    elsewhere.expect_cards([19, 16, 13, 10, 4, 1])
    elsewhere.view("Compare")
    elsewhere.page.evaluate("history.back()")
    expect(elsewhere(".gallery h2")).to_have_text("dog predicted as fox")
    elsewhere.view("Curves")
    elsewhere.reload_page()
    expect(elsewhere(".leaderboard")).to_be_visible()

    beside = open_tab(sweep_address, tab.page.context)
    beside.view("Compare")
    tab.reload_page()
    tab.expect_cards([19, 16, 13, 10, 4, 1])
    expect(open_tab(link[:-9])(".problems")).to_contain_text("cut short")


def test_many_long_names_stay_apart_on_the_page_and_in_exports(open_tab, serve, tmp_path):
    for number in range(12):
        name = f"imagenet_resnet50_cosine_schedule_width{number:02d}_mixup_cutmix_label_smoothing_long"
        write_curves(tmp_path / name, {"loss/train": [3, 2], "loss/val": [3, number]}, {"width": number})
    tab = open_tab(serve("--logdir", tmp_path))
    tab.control("Show all").check()
    tab.wait_for("Loss", "data.length === 25")
    lines = [trace for name, trace in tab.named("Loss").items() if name.endswith("val")]
    assert len({trace["line"]["color"] for trace in lines}) == 12
    picture = ElementTree.fromstring(tab.export("Loss", "SVG"))
    assert sum("width" in text for text in picture.itertext()) == 24
    assert picture.find(".//*[@class='scrollbar']").get("height") == "0"
    legend = ElementTree.fromstring(tab.export("Best val loss against width", "SVG")).itertext()
    assert sum("width0" in text for text in legend) == 10

    tab.page.set_viewport_size({"width": 420, "height": 800})
    tab.frame.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
